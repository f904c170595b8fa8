"""The patterns of pilots other than DM-RS, and every kind of pattern as files hold it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.pilots import Lattice, PilotPattern


def _side_by_side(first_layer: IntArray, layers: int, subcarriers: int) -> IntArray:
    """Move layer t up by t subcarriers. Each keeps as many pilots as the last one has room for."""
    return np.add.outer(np.arange(layers), first_layer[first_layer + layers <= subcarriers])


@dataclass(frozen=True)
class CombPilots(Lattice):
    """Every few subcarriers of some symbols. Layer t starts at subcarrier t."""

    on_symbols: tuple[int, ...]
    subcarrier_step: int
    antennas: int = 1
    """The layers: no more than the step, or than the subcarriers."""

    kind = "comb"

    @cached_property
    def symbols(self) -> IntArray:
        return np.unique(self.on_symbols)

    @cached_property
    def subcarriers(self) -> IntArray:
        width = self.numerology.subcarriers
        return _side_by_side(np.arange(0, width, self.subcarrier_step), self.antennas, width)

    @property
    def spacing(self) -> int:
        return self.subcarrier_step

    @cached_property
    def groups(self) -> IntArray:
        return np.arange(self.antennas)


@dataclass(frozen=True)
class ElementPilots(PilotPattern):
    """Any resource elements, repeated across the band. Layer t is moved up by t subcarriers."""

    elements: tuple[tuple[int, int], ...]
    """(symbol, subcarrier within the period)."""
    period: int
    layers: int = 1

    kind = "elements"

    @cached_property
    def rows(self) -> dict[int, IntArray]:
        width = self.numerology.subcarriers
        rows = {}
        for symbol, elements in groupby(sorted(self.elements), key=itemgetter(0)):
            repeated = np.add.outer(np.arange(0, width, self.period), [subcarrier for _, subcarrier in elements])
            rows[symbol] = _side_by_side(repeated.ravel(), self.layers, width)
        return rows


@dataclass(frozen=True)
class SuperimposedPilots(Lattice):
    """Pilots under the data on every element, with the share amplitude² of its power. Covers span 2×2 elements."""

    layers: int = 1
    """No more than 4."""

    kind = "superimposed"
    spacing = code_symbols = code_subcarriers = 2

    @property
    def symbols(self) -> IntArray:
        return self.allocated

    @cached_property
    def subcarriers(self) -> IntArray:
        return np.tile(np.arange(self.numerology.subcarriers), (self.layers, 1))

    @cached_property
    def groups(self) -> IntArray:
        return np.zeros(self.layers, np.int64)

    @cached_property
    def covers(self) -> IntArray:
        layer, symbol, subcarrier = np.ogrid[: self.layers, : len(self.symbols), : self.numerology.subcarriers]
        return (-1) ** (layer % 2 * subcarrier + layer // 2 * symbol)

    def _room_for_data(self) -> FloatArray:
        return np.full(self.shape, np.sqrt(1 - self.amplitude**2))


@dataclass(frozen=True)
class EmbeddedPilot(PilotPattern):
    """OTFS: one pilot for each layer on the delay–Doppler grid, with the share amplitude² of the frame's energy.

    Its guard spans every Doppler bin. In time and frequency it covers every element, with one magnitude.
    `data_amplitude` is shaped (Doppler, delay).
    """

    guard: int
    """Delay bins without data on each side of a pilot."""
    layers: int = 1

    kind = "otfs"

    @property
    def delays(self) -> IntArray:
        """The delay bin of each layer's pilot."""
        return np.arange(self.layers) * (2 * self.guard + 1)

    @cached_property
    def rows(self) -> dict[int, IntArray]:
        symbols, subcarriers = self.shape
        return dict.fromkeys(range(symbols), np.tile(np.arange(subcarriers), (self.layers, 1)))

    @cached_property
    def pilot_values(self) -> ComplexArray:
        symbols, subcarriers = self.shape
        # The cell chooses the Doppler bin, among those that repeat in every slot.
        by_doppler = self.cell_id * self.pilot_symbols / symbols
        by_delay = self.delays[:, None] * self.pilot_subcarriers / subcarriers
        return self.amplitude * np.exp(2j * np.pi * (by_doppler - by_delay))

    def _room_for_data(self) -> FloatArray:
        has_data = np.ones(self.shape, bool)
        has_data[:, np.add.outer(self.delays, np.arange(-self.guard, self.guard + 1))] = False
        return has_data * np.sqrt((1 - self.amplitude**2) / has_data.mean())


@dataclass(frozen=True)
class MaskedPilots(PilotPattern):
    """The pilots of other people's data, on a grid of any shape. Their values are unknown, and stand as ones."""

    subcarriers_by_symbol: tuple[tuple[int, ...], ...]
    width: int
    layers: int = 1

    kind = "mask"

    @classmethod
    def of(cls, mask: BoolArray, spacing_khz: int, layers: int = 1) -> "MaskedPilots":
        """Return the pattern in which each layer has a pilot wherever `mask`, (symbol, subcarrier), is true."""
        width = mask.shape[1]
        by_symbol = tuple(tuple(np.flatnonzero(row).tolist()) for row in mask)
        return cls(Numerology(spacing_khz, -(-width // 12)), by_symbol, width, layers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.subcarriers_by_symbol), self.width

    @cached_property
    def rows(self) -> dict[int, IntArray]:
        return {symbol: np.tile(row, (self.layers, 1)) for symbol, row in enumerate(self.subcarriers_by_symbol) if row}

    @cached_property
    def pilot_values(self) -> ComplexArray:
        return np.ones(self.pilot_subcarriers.shape, complex)


_KINDS: dict[str, type[PilotPattern]] = {
    kind.kind: kind for kind in (Dmrs, CombPilots, ElementPilots, SuperimposedPilots, EmbeddedPilot, MaskedPilots)
}


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def pattern_from_dict(described: Mapping[str, Any]) -> PilotPattern:
    """Invert `PilotPattern.to_dict`. Version 1 checkpoints name no kind: they hold DM-RS, with a count of ports."""
    if "kind" not in described:
        described = {**described, "kind": Dmrs.kind, "ports": list(range(described["ports"]))}
    fields = {name: _as_tuples(value) for name, value in described.items()}
    fields["numerology"] = Numerology(**described["numerology"])
    return _KINDS[fields.pop("kind")](**fields)
