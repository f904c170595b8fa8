"""The sizes and times of an OFDM slot (TS 38.211, 5.3.1). Symbols, and times in samples, count from slot 0."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray

SPEED_OF_LIGHT_MPS = 299_792_458.0


@dataclass(frozen=True)
class Numerology:
    """A carrier's resource grid and sampling."""

    subcarrier_spacing_khz: int
    resource_blocks: int
    extended_prefix: bool = False

    @property
    def subcarriers(self) -> int:
        return 12 * self.resource_blocks

    @property
    def symbols(self) -> int:
        return 12 if self.extended_prefix else 14

    @property
    def spacing_hz(self) -> float:
        return 1e3 * self.subcarrier_spacing_khz

    @cached_property
    def fft_size(self) -> int:
        """The smallest power of two, at least 128, that the grid fills to at most 85%."""
        return max(128, 1 << math.ceil(math.log2(self.subcarriers / 0.85)))

    @property
    def sample_rate_hz(self) -> float:
        return self.fft_size * self.spacing_hz

    @property
    def slots_per_frame(self) -> int:
        return 10 * self.subcarrier_spacing_khz // 15

    @property
    def bins(self) -> IntArray:
        """Each subcarrier's offset from the carrier, in subcarrier spacings."""
        return np.arange(self.subcarriers) - self.subcarriers // 2

    @property
    def normal_prefix(self) -> int:
        return self.fft_size * 9 // 128

    @property
    def prefix(self) -> int:
        """The length of most symbols' prefix. With the normal prefix, one symbol each half millisecond has more."""
        return self.fft_size // 4 if self.extended_prefix else self.normal_prefix

    @cached_property
    def slot_length(self) -> int:
        return int(self.starts(np.array(self.symbols)))

    def starts(self, symbols: IntArray) -> IntArray:
        """Return when each symbol's prefix starts. Indices outside slot 0 reach into the neighbouring slots."""
        starts = symbols * (self.fft_size + self.prefix)
        if self.extended_prefix:
            return starts
        scale = self.subcarrier_spacing_khz // 15
        long_prefixes_before = -(-symbols // (7 * scale))
        return starts + long_prefixes_before * (self.fft_size * scale // 128)

    def prefixes(self, symbols: IntArray) -> IntArray:
        """Return each symbol's prefix length."""
        return self.starts(symbols + 1) - self.starts(symbols) - self.fft_size

    def useful_starts(self, symbols: IntArray) -> IntArray:
        """Return when each symbol's prefix ends."""
        return self.starts(symbols + 1) - self.fft_size

    def window_starts(self, symbols: IntArray, cp_fraction: float) -> IntArray:
        """Return when the receiver's FFT window opens: `cp_fraction` of the way into each prefix, rounded down."""
        return self.starts(symbols) + np.floor(cp_fraction * self.prefixes(symbols)).astype(np.int64)

    def middles(self, symbols: IntArray) -> FloatArray:
        """Return the middle of each symbol's useful part."""
        return self.useful_starts(symbols) + self.fft_size / 2

    @property
    def symbol_middles(self) -> FloatArray:
        """The `middles` of slot 0."""
        return self.middles(np.arange(self.symbols))

    def symbols_of(self, slot: int) -> IntArray:
        """Return the numbers of a slot's symbols."""
        return slot * self.symbols + np.arange(self.symbols)

    def symbols_at(self, times: IntArray) -> IntArray:
        """Return the symbol that is being sent at each time. Its prefix counts as part of it."""
        per_frame = self.symbols * self.slots_per_frame
        guess = times * per_frame // self.starts(np.array(per_frame))
        return guess - (self.starts(guess) > times) + (self.starts(guess + 1) <= times)
