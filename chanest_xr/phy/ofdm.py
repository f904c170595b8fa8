"""OFDM modulation and demodulation, scaled so that a resource element keeps its value through both."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology


def to_time(grid: ComplexArray, fft_size: int) -> ComplexArray:
    """Return one period of Σ_k grid[..., k]·exp(j2π·(k − K/2)·n/N), for n from 0 to N − 1."""
    half = grid.shape[-1] // 2
    spectrum = np.zeros((*grid.shape[:-1], fft_size), grid.dtype)
    spectrum[..., :half] = grid[..., half:]
    spectrum[..., -half:] = grid[..., :half]
    return scipy.fft.ifft(spectrum, norm="forward", overwrite_x=True)


def to_frequency(period: ComplexArray, subcarriers: int) -> ComplexArray:
    """Invert `to_time`."""
    spectrum = scipy.fft.fft(period, norm="forward")
    half = subcarriers // 2
    return np.concatenate([spectrum[..., -half:], spectrum[..., :half]], axis=-1)


def window_slope(numerology: Numerology, symbols: IntArray, cp_fraction: float) -> ComplexArray:
    """Return the phase slope, (symbol, subcarrier), that opening the FFT window inside the prefix causes."""
    early = numerology.useful_starts(symbols) - numerology.window_starts(symbols, cp_fraction)
    return delay_ramps(early, numerology)


def phasors(turns: FloatArray) -> ComplexArray:
    """Return exp(j2π·turns) in single precision. Whole turns go first, so large arguments lose nothing."""
    within_turn = np.rint(turns)
    within_turn -= turns
    return unit_phasors(within_turn.astype(np.float32) * np.float32(-2 * np.pi))


def unit_phasors(angles: FloatArray) -> ComplexArray:
    """Return exp(j·angle) in single precision."""
    result = np.empty(angles.shape, np.complex64)
    result.real = np.cos(angles)
    result.imag = np.sin(angles)
    return result


@dataclass(frozen=True)
class Ramps:
    """The phase ramps exp(−j2π·f_k·delay) of delays in samples.

    The grid is cut into equal stretches. A ramp is kept as its values at their starts and the steps within one, which
    needs few sines. Whole ramps are real matrix products, several times faster than broadcasting over such short rows.
    """

    coarse: ComplexArray
    """(..., 2, stretch): the ramp, and j times the ramp, at the start of each stretch."""
    fine: ComplexArray
    """(..., 2, subcarrier in a stretch): the step from the start, and j times that."""
    subcarriers: int

    @classmethod
    def of(cls, delays: FloatArray, numerology: Numerology, period: int = 12) -> Self:
        """A stretch is a whole number of periods."""
        stretch = min(period * max(1, round(1.5 * numerology.subcarriers**0.5 / period)), numerology.subcarriers)
        bins = np.concatenate([np.arange(stretch), numerology.bins[::stretch]])
        values = phasors(np.multiply.outer(delays, bins / -numerology.fft_size))
        both = np.stack([values, values * np.complex64(1j)], axis=-2)
        return cls(np.ascontiguousarray(both[..., stretch:]), both[..., :stretch], numerology.subcarriers)

    def __getitem__(self, key: IntArray | slice | tuple[slice, slice]) -> Self:
        return type(self)(self.coarse[key], self.fine[key], self.subcarriers)

    def at(self, subcarriers: IntArray) -> ComplexArray:
        """Return the ramps, (..., subcarrier), on any subcarriers."""
        stretches, within = np.divmod(subcarriers, self.fine.shape[-1])
        distinct, columns = np.unique(within, return_inverse=True)
        reals = self.coarse[..., 0, :, None].view(np.float32) @ self.fine.take(distinct, axis=-1).view(np.float32)
        products = reals.view(np.complex64).reshape(*reals.shape[:-2], -1)
        places = stretches * len(distinct) + columns
        return products if np.array_equal(places, np.arange(products.shape[-1])) else products.take(places, axis=-1)

    def real_parts(self) -> FloatArray:
        """Return the real parts of each ramp and of j times it, (sample, 2·path, subcarrier), for (sample, path)."""
        samples, paths = self.fine.shape[:2]
        products = self._coarse_rows() @ np.ascontiguousarray(self.fine.real)
        return products.reshape(samples, 2 * paths, -1)[..., : self.subcarriers]

    def real_form(self, subcarriers: IntArray) -> FloatArray:
        """Return each ramp and j times it as reals, (sample, group, 2·path, 2·pilot), for (sample, path).

        `subcarriers`, (group, pilot), repeat with the period. Multiplying by the real and the imaginary part of each
        path's weight gives the complex sum over the paths.
        """
        samples, paths, _, stretch = self.fine.shape
        fine = self.fine.take(subcarriers[:, subcarriers[0] < stretch], axis=-1).transpose(0, 3, 1, 2, 4)
        products = np.matmul(self._coarse_rows()[:, None], fine.view(np.float32), order="C")
        return products.reshape(samples, len(subcarriers), 2 * paths, -1)[..., : 2 * subcarriers.shape[1]]

    def _coarse_rows(self) -> FloatArray:
        return self.coarse.view(np.float32).reshape(*self.coarse.shape[:-2], -1, 2)


def delay_ramps(delays: FloatArray, numerology: Numerology) -> ComplexArray:
    """Return exp(−j2π·f_k·delay), shaped (..., subcarrier), for delays in samples."""
    return Ramps.of(delays, numerology).at(np.arange(numerology.subcarriers))
