"""OFDM modulation and demodulation, scaled so that a resource element keeps its value through both."""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology


def to_time(grid: ComplexArray, fft_size: int) -> ComplexArray:
    """Return one period of Σ_k grid[..., k]·exp(j2π·(k − K/2)·n/N), for n from 0 to N − 1."""
    half = grid.shape[-1] // 2
    spectrum = np.zeros((*grid.shape[:-1], fft_size), grid.dtype)
    spectrum[..., :half], spectrum[..., -half:] = grid[..., half:], grid[..., :half]
    return scipy.fft.ifft(spectrum, norm="forward", overwrite_x=True)


def to_frequency(period: ComplexArray, subcarriers: int) -> ComplexArray:
    """Invert `to_time`."""
    spectrum = scipy.fft.fft(period, norm="forward")
    half = subcarriers // 2
    return np.concatenate([spectrum[..., -half:], spectrum[..., :half]], axis=-1)


def modulate(grid: ComplexArray, numerology: Numerology, first_symbol: int = 0) -> ComplexArray:
    """Return the waveform, shaped (..., time), of a grid shaped (..., symbol, subcarrier)."""
    periods = to_time(grid, numerology.fft_size)
    pieces = []
    for index, prefix in enumerate(numerology.prefixes(first_symbol + np.arange(grid.shape[-2]))):
        pieces += [periods[..., index, -prefix:], periods[..., index, :]]
    return np.concatenate(pieces, axis=-1)


def window_slope(numerology: Numerology, symbols: IntArray, cp_fraction: float) -> ComplexArray:
    """Return the phase slope, (symbol, subcarrier), that opening the FFT window inside the prefix causes."""
    early = numerology.useful_starts(symbols) - numerology.window_starts(symbols, cp_fraction)
    return delay_ramps(early, numerology)


def phasors(turns: FloatArray) -> ComplexArray:
    """Return exp(j2π·turns) in single precision. Whole turns go first, so large arguments lose nothing."""
    angle = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    result = np.empty(angle.shape, np.complex64)
    result.real, result.imag = np.cos(angle), np.sin(angle)
    return result


def delay_ramps(delays: FloatArray, numerology: Numerology) -> ComplexArray:
    """Return exp(−j2π·f_k·delay), shaped (..., subcarrier), for delays in samples.

    It is the outer product of two short ramps, which needs few sines.
    """
    count = numerology.subcarriers
    step = max(size for size in range(12, 97, 12) if count % size == 0)
    turns = np.asarray(delays)[..., None] / -numerology.fft_size
    coarse, fine = phasors(turns * numerology.bins[::step]), phasors(turns * np.arange(step))
    return (coarse[..., None] * fine[..., None, :]).reshape(*turns.shape[:-1], count)
