"""What is sent in a slot, and which of its resource elements the receiver demodulates."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.draws import Stream, bits, positions
from chanest_xr.phy.modulation import constellation
from chanest_xr.phy.pilots import Lattice as PilotPattern
from chanest_xr.sim.arrivals import Arrivals

# Keeps the draws' positions positive in the slots before slot 0.
_SYMBOL_ORIGIN = 1024


@lru_cache(maxsize=16)
def _pilot_grid(pilots: PilotPattern, slot: int) -> ComplexArray:
    return pilots.in_slot(slot).grid().astype(np.complex64)


@dataclass(frozen=True)
class Slot:
    pilots: PilotPattern
    payload: str
    cp_fraction: float

    @property
    def is_loaded(self) -> bool:
        return self.payload != "none"

    @cached_property
    def symbols(self) -> IntArray:
        """The symbols that are demodulated, one FFT window each."""
        return np.arange(self.pilots.numerology.symbols) if self.is_loaded else self.pilots.symbols

    @cached_property
    def subcarriers(self) -> IntArray:
        """The subcarriers that are kept: all, or those of one group of pilots after another."""
        if self.is_loaded:
            return np.arange(self.pilots.numerology.subcarriers)
        return self.pilots.group_subcarriers.ravel()

    @cached_property
    def pilot_rows(self) -> IntArray:
        """Where the pilot symbols are among `symbols`."""
        return np.searchsorted(self.symbols, self.pilots.symbols)

    @cached_property
    def pilot_columns(self) -> IntArray:
        """Where each antenna's pilots are among `subcarriers`, shaped (tx, pilot)."""
        ascending = np.argsort(self.subcarriers)
        return ascending[np.searchsorted(self.subcarriers[ascending], self.pilots.subcarriers)]

    @cached_property
    def window_starts(self) -> IntArray:
        return self.pilots.numerology.window_starts(self.symbols, self.cp_fraction)

    def sent(self, seeds: IntArray, symbols: IntArray, antennas: IntArray) -> ComplexArray:
        """Return samples' data and pilots, (sample, antenna, symbol, subcarrier).

        With a payload, symbols outside slot 0 lie in its neighbours. Without one, all samples send the same.
        """
        pilots = self.pilots
        numerology = pilots.numerology
        if not self.is_loaded:
            return _pilot_grid(pilots, 0)[None, antennas[:, None], symbols]
        points = constellation(self.payload)
        drawn_at = positions(
            Stream.PAYLOAD, tx=antennas, symbol=symbols + _SYMBOL_ORIGIN, subcarrier=numerology.subcarriers
        )
        grid = points.take(bits(seeds, Stream.PAYLOAD, drawn_at).view(np.int64) & (len(points) - 1))
        slots, within = np.divmod(symbols, numerology.symbols)
        for row in np.flatnonzero(pilots.occupied[within].any(axis=1)):
            values = _pilot_grid(pilots, int(slots[row]))[antennas, within[row]]
            np.copyto(grid[:, :, row], values, where=pilots.occupied[within[row]])
        return grid


class Propagation(Protocol):
    """Sends a slot from some of the transmit antennas through channels, and demodulates it."""

    def __call__(self, arrivals: Arrivals) -> tuple[ComplexArray, ComplexArray]:
        """Return the noiseless received values and what was sent, both on the slot's symbols.

        They are shaped (sample, rx, symbol, kept subcarrier) and like the result of `Slot.sent`.
        """
