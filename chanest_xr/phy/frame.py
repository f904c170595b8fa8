"""What is sent: known + data_amplitude · data, for each layer, on the symbols of one or more slots."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.fft

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.patterns import EmbeddedPilot, pattern_from_dict
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.phy.precoding import Precoding


def to_delay_doppler(grid: ComplexArray) -> ComplexArray:
    """Return the unitary transform of (..., symbol, subcarrier) to (..., Doppler, delay). Both start at bin 0."""
    return scipy.fft.fft(scipy.fft.ifft(grid, norm="ortho"), axis=-2, norm="ortho", overwrite_x=True)


def from_delay_doppler(grid: ComplexArray) -> ComplexArray:
    """Invert `to_delay_doppler`."""
    return scipy.fft.ifft(scipy.fft.fft(grid, norm="ortho"), axis=-2, norm="ortho", overwrite_x=True)


@dataclass(frozen=True)
class Frame:
    """A sample's slots. They lie one after another along the axis `symbol`: those received, and then those ahead.

    Its arrays are shared, and must not be changed.
    """

    pilots: PilotPattern
    """Those of the first slot."""
    payload: str = "none"
    slots: tuple[int, ...] = (0,)
    """The numbers of the slots that are received."""
    ahead: tuple[int, ...] = ()
    """The numbers of later slots, which are only labelled."""
    precoding: Precoding | None = None

    @property
    def numerology(self) -> Numerology:
        return self.pilots.numerology

    @property
    def layers(self) -> int:
        return self.pilots.layers

    @property
    def waveform(self) -> str:
        return "otfs" if isinstance(self.pilots, EmbeddedPilot) else "ofdm"

    @property
    def slot_symbols(self) -> int:
        return self.pilots.shape[0]

    @property
    def received_symbols(self) -> int:
        return len(self.slots) * self.slot_symbols

    @property
    def shape(self) -> tuple[int, int]:
        """The symbols of all slots, and the subcarriers."""
        return len(self.slots + self.ahead) * self.slot_symbols, self.pilots.shape[1]

    def symbols_of(self, place: int) -> slice:
        """Return where the frame's first slot, its second and so on lie along `symbol`."""
        return slice(place * self.slot_symbols, (place + 1) * self.slot_symbols)

    @cached_property
    def symbol_numbers(self) -> IntArray:
        """Each symbol's number, counted from the start of slot 0 and through the slots that are skipped."""
        firsts = self.numerology.symbols * np.array(self.slots + self.ahead)
        return np.add.outer(firsts, np.arange(self.slot_symbols)).ravel()

    @cached_property
    def symbol_middles(self) -> FloatArray:
        """The time of each symbol's label, in samples."""
        return self.numerology.middles(self.symbol_numbers)

    @cached_property
    def scored(self) -> BoolArray:
        """Which symbols count in an error: the allocated ones, and with `ahead` only those of the slots ahead."""
        counts = np.repeat([not self.ahead, True], [len(self.slots), len(self.ahead)])
        return np.outer(counts, np.isin(np.arange(self.slot_symbols), self.pilots.allocated)).ravel()

    @cached_property
    def bundles(self) -> list[slice]:
        """The runs of subcarriers inside which the channel is smooth. A precoder changes between them."""
        subcarriers = self.shape[1]
        width = self.precoding.bundle if self.precoding else subcarriers
        return [slice(first, min(first + width, subcarriers)) for first in range(0, subcarriers, width)]

    @property
    def precoder_changes_by_slot(self) -> bool:
        return self.precoding is not None and not self.precoding.held

    @cached_property
    def pilot_symbols(self) -> IntArray:
        """Where each pilot lies along `symbol`, (pilot,). This is the order of `h_pilot`."""
        return np.add.outer(self.slot_symbols * np.arange(len(self.slots)), self.pilots.pilot_symbols).ravel()

    @cached_property
    def pilot_subcarriers(self) -> IntArray:
        """(layer, pilot)."""
        return np.tile(self.pilots.pilot_subcarriers, len(self.slots))

    @cached_property
    def pilot_values(self) -> ComplexArray:
        """(layer, pilot)."""
        return np.concatenate([self.pilots.in_slot(slot).pilot_values for slot in self.slots], axis=1)

    @cached_property
    def known(self) -> ComplexArray:
        """All that a receiver knows of what is sent, shaped (layer, symbol, subcarrier)."""
        known = np.zeros((self.layers, *self.shape), np.complex64)
        known[np.arange(self.layers)[:, None], self.pilot_symbols, self.pilot_subcarriers] = self.pilot_values
        return known

    @cached_property
    def data_amplitude(self) -> FloatArray:
        """What unit-power data is multiplied by, (symbol, subcarrier); for OTFS, (Doppler, delay)."""
        amplitudes = np.zeros(self.shape, np.float32)
        if self.payload != "none":
            amplitudes[: self.received_symbols] = np.tile(self.pilots.data_amplitude, (len(self.slots), 1))
        return amplitudes

    def spread(self, data: ComplexArray) -> ComplexArray:
        """Return a grid of data in time and frequency. OFDM's is there already."""
        return from_delay_doppler(data) if self.waveform == "otfs" else data

    def despread(self, grid: ComplexArray) -> ComplexArray:
        """Invert `spread`."""
        return to_delay_doppler(grid) if self.waveform == "otfs" else grid

    def data_of(self, sent: ComplexArray) -> ComplexArray:
        """Return the unit-power data in sent grids, (..., layer, symbol, subcarrier), and zero where there is none."""
        amplitudes = self.data_amplitude
        inverses = np.divide(1, amplitudes, out=np.zeros_like(amplitudes), where=amplitudes > 0)
        return self.despread(sent - self.known) * inverses

    def of_slots(self, places: Sequence[int]) -> "Frame":
        """Return the frame of some of the received slots, given by their places, with nothing ahead."""
        slots = tuple(self.slots[place] for place in places)
        return replace(self, pilots=self.pilots.in_slot(slots[0]), slots=slots, ahead=())

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that come back from JSON unchanged."""
        return {
            "pilots": self.pilots.to_dict(),
            "payload": self.payload,
            "slots": list(self.slots),
            "ahead": list(self.ahead),
            "precoding": self.precoding and asdict(self.precoding),
        }

    @classmethod
    def from_dict(cls, described: Mapping[str, Any]) -> "Frame":
        """Invert `to_dict`."""
        precoding = described["precoding"] and Precoding(**described["precoding"])
        slots, ahead = tuple(described["slots"]), tuple(described["ahead"])
        return cls(pattern_from_dict(described["pilots"]), described["payload"], slots, ahead, precoding)
