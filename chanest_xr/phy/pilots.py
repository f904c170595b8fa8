"""What a slot's pilots are: their positions and values, and what they leave for data."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology

_DISCARDED_BITS = 1600


def gold_sequence(c_init: int, length: int) -> IntArray:
    """Return the first `length` bits of the length-31 Gold sequence (TS 38.211, 5.2.1)."""
    total = _DISCARDED_BITS + length
    x1, x2 = np.zeros((2, total + 59), np.int8)
    x1[0] = 1
    x2[:31] = (c_init >> np.arange(31)) & 1
    # The feedback looks at most three bits ahead, so 28 bits can be made at once.
    for n in range(0, total, 28):
        x1[n + 31 : n + 59] = x1[n + 3 : n + 31] ^ x1[n : n + 28]
        x2[n + 31 : n + 59] = x2[n + 3 : n + 31] ^ x2[n + 2 : n + 30] ^ x2[n + 1 : n + 29] ^ x2[n : n + 28]
    return (x1 ^ x2)[_DISCARDED_BITS:total]


@dataclass(frozen=True)
class PilotPattern(ABC):
    """Where each layer's pilots are in one slot, and what they send. Every layer has as many on each symbol."""

    numerology: Numerology
    cell_id: int = field(default=2, kw_only=True)
    """With the slot's number, it seeds the values."""
    slot: int = field(default=0, kw_only=True)
    allocation: tuple[int, int] | None = field(default=None, kw_only=True)
    """The first symbol that is sent, and the one after the last. None stands for the whole slot."""
    amplitude: float = field(default=1.0, kw_only=True)

    kind: ClassVar[str]

    @property
    @abstractmethod
    def layers(self) -> int: ...

    @property
    @abstractmethod
    def rows(self) -> dict[int, IntArray]:
        """By pilot symbol, ascending: each layer's ascending subcarriers, shaped (layer, pilot in the symbol)."""

    @property
    def shape(self) -> tuple[int, int]:
        """The slot's symbols and subcarriers."""
        return self.numerology.symbols, self.numerology.subcarriers

    @cached_property
    def allocated(self) -> IntArray:
        """The symbols that are sent."""
        return np.arange(*self.allocation or (self.shape[0],))

    @cached_property
    def pilot_symbols(self) -> IntArray:
        """Each pilot's symbol, (pilot,). Pilots are ordered by symbol, and then by subcarrier."""
        return np.repeat(list(self.rows), [row.shape[1] for row in self.rows.values()])

    @cached_property
    def pilot_subcarriers(self) -> IntArray:
        """(layer, pilot)."""
        return np.concatenate(list(self.rows.values()), axis=1)

    @cached_property
    def pilot_values(self) -> ComplexArray:
        """(layer, pilot)."""
        sequence = np.concatenate([self._sequence(symbol, row.shape[1]) for symbol, row in self.rows.items()])
        return self.amplitude * self._covers() * sequence

    def _sequence(self, symbol: int, length: int) -> ComplexArray:
        """Return a symbol's values of unit magnitude (TS 38.211, 7.4.1.1.1)."""
        in_frame = self.numerology.symbols * (self.slot % self.numerology.slots_per_frame) + symbol
        c_init = (2**17 * (in_frame + 1) * (2 * self.cell_id + 1) + 2 * self.cell_id) % 2**31
        signs = 1.0 - 2.0 * gold_sequence(c_init, 2 * length)
        return (signs[0::2] + 1j * signs[1::2]) / np.sqrt(2)

    def _covers(self) -> IntArray:
        """Return the signs, (layer, pilot), that tell layers apart where they share elements."""
        return np.ones(self.pilot_subcarriers.shape, np.int64)

    @cached_property
    def occupied(self) -> BoolArray:
        """The resource elements that hold a pilot of some layer, shaped (symbol, subcarrier)."""
        mask = np.zeros(self.shape, bool)
        mask[self.pilot_symbols, self.pilot_subcarriers] = True
        return mask

    @cached_property
    def data_amplitude(self) -> FloatArray:
        """What unit-power data is multiplied by, shaped (symbol, subcarrier). It is zero where there is no data."""
        amplitudes = np.zeros(self.shape, np.float32)
        amplitudes[self.allocated] = self._room_for_data()[self.allocated]
        return amplitudes

    def _room_for_data(self) -> FloatArray:
        """Return the data's amplitudes if the whole slot were allocated."""
        return ~self.occupied

    def grid(self) -> ComplexArray:
        """Return the slot with only its pilots, shaped (layer, symbol, subcarrier)."""
        grid = np.zeros((self.layers, *self.shape), complex)
        grid[np.arange(self.layers)[:, None], self.pilot_symbols, self.pilot_subcarriers] = self.pilot_values
        return grid

    def in_slot(self, slot: int) -> Self:
        """Return the pattern of the slot with another number."""
        return self if slot == self.slot else _in_slot(self, slot)

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that come back from JSON unchanged. `pattern_from_dict` reads them."""
        return {"kind": self.kind, **{name: _as_lists(value) for name, value in asdict(self).items()}}


@lru_cache(maxsize=256)
def _in_slot(pattern: Any, slot: int) -> Any:
    return replace(pattern, slot=slot)


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple) else value


@dataclass(frozen=True)
class Lattice(PilotPattern):
    """Pilots on the same evenly spaced subcarriers of each pilot symbol.

    A layer's pilots fall into *cells* of `code_symbols` adjacent symbols by `code_subcarriers` pilots. Layers of one
    code-division (CDM) *group* share their cells, and their signs there are orthogonal. Without code division a cell is
    one pilot, and each layer is a group.
    """

    @property
    @abstractmethod
    def symbols(self) -> IntArray:
        """The pilot symbols of a slot, ascending and counted from 0."""

    @property
    @abstractmethod
    def subcarriers(self) -> IntArray:
        """Each layer's subcarriers, ascending, shaped (layer, pilot in the symbol). The rows differ only by a shift."""

    @property
    @abstractmethod
    def spacing(self) -> int:
        """Subcarriers from one of a layer's cells to its next."""

    @property
    @abstractmethod
    def groups(self) -> IntArray:
        """Each layer's CDM group. The numbers need not be consecutive."""

    def group_label(self, layers: IntArray) -> str:
        """Return what a figure calls the pilots of one group's layers."""
        return f"Pilots, layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"

    @property
    def code_symbols(self) -> int:
        return 1

    @property
    def code_subcarriers(self) -> int:
        return 1

    @property
    def covers(self) -> IntArray:
        """The sign that tells the layers of a group apart, shaped (layer, pilot symbol, pilot in the symbol)."""
        return np.ones((self.layers, len(self.symbols), self.subcarriers.shape[1]), np.int64)

    def _covers(self) -> IntArray:
        return self.covers.reshape(self.layers, -1)

    @property
    def layers(self) -> int:
        return len(self.groups)

    @cached_property
    def rows(self) -> dict[int, IntArray]:
        return dict.fromkeys(self.symbols.tolist(), self.subcarriers)

    @cached_property
    def layers_by_group(self) -> list[IntArray]:
        """The layers of each group in use."""
        return [np.flatnonzero(self.groups == group) for group in np.unique(self.groups)]

    @cached_property
    def group_subcarriers(self) -> IntArray:
        """The subcarriers of each group in use, shaped (group, pilot in the symbol)."""
        return self.subcarriers[[layers[0] for layers in self.layers_by_group]]

    @cached_property
    def partners(self) -> IntArray:
        """Each layer's partner, or −1: the one whose channel `average_adjacent` leaves in, with alternating sign."""
        first_symbols = self.covers[:, : self.code_symbols, 0]
        same_in_time = (first_symbols[:, None] == first_symbols).all(axis=-1)
        shared = same_in_time & (self.groups[:, None] == self.groups) & ~np.eye(self.layers, dtype=bool)
        return np.where(shared.any(axis=1), shared.argmax(axis=1), -1)

    @cached_property
    def used(self) -> IntArray:
        """The subcarriers that carry some layer's pilots."""
        return np.unique(self.subcarriers)

    def values(self) -> ComplexArray:
        """Return the pilots, shaped (layer, pilot symbol, pilot in the symbol)."""
        return self.pilot_values.reshape(self.layers, len(self.symbols), -1).copy()

    def average_adjacent(self, raw: ComplexArray) -> ComplexArray:
        """Average raw pilots, (..., pilot symbol, pilot), over each cell's symbols: (..., position, pilot).

        What is left of a layer's pilots is its own channel, plus its partner's with alternating sign.
        """
        if self.code_symbols == 1:
            return raw
        if len(self.symbols) % 2:
            # The last symbol forms a cell with the one before it.
            raw = np.concatenate([raw, raw[..., -2:-1, :]], axis=-2)
        return (raw[..., 0::2, :] + raw[..., 1::2, :]) * 0.5

    def average_cells(self, raw: ComplexArray) -> ComplexArray:
        """Average raw pilots, (..., pilot symbol, pilot), over whole cells, which leaves a layer's own channel."""
        rows = self.average_adjacent(raw)
        return rows if self.code_subcarriers == 1 else (rows[..., 0::2] + rows[..., 1::2]) * 0.5
