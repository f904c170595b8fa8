"""Gray-coded square constellations of unit mean power (TS 38.211, 5.1), and hard decisions on them."""

from functools import cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray

BITS_PER_SYMBOL = {"qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8, "1024qam": 10}


@cache
def axis_levels(modulation: str) -> FloatArray:
    """Return the amplitude on one axis for each value of that axis's bits, the first bit highest."""
    bits = BITS_PER_SYMBOL[modulation] // 2
    words = np.arange(1 << bits)
    levels = np.zeros(len(words))
    for place in range(bits):
        levels = (1 - 2 * (words >> place & 1)) * ((1 << place) - levels)
    return levels / np.sqrt(2 * np.mean(levels**2))


@cache
def level_bits(modulation: str) -> IntArray:
    """Return the bits of each level of one axis, shaped (level, bit)."""
    bits = BITS_PER_SYMBOL[modulation] // 2
    return (np.arange(1 << bits)[:, None] >> np.arange(bits)[::-1] & 1).astype(np.uint8)


@cache
def constellation(modulation: str) -> ComplexArray:
    """Return the point of each word. A word holds the real axis's bits, then the imaginary axis's."""
    levels = axis_levels(modulation)
    return np.add.outer(levels, 1j * levels).ravel().astype(np.complex64)


def decide(values: ComplexArray, modulation: str) -> IntArray:
    """Return the word of the point nearest to each value."""
    levels = axis_levels(modulation)
    ascending = np.argsort(levels).astype(np.uint16)
    step = 2 * float(np.abs(levels).min())

    def on_axis(amplitudes: FloatArray) -> IntArray:
        rank = (amplitudes / step + len(levels) / 2).clip(0, len(levels))
        return ascending.take(rank.astype(np.intp), mode="clip")

    return on_axis(values.real) * np.uint16(len(levels)) + on_axis(values.imag)


def bits_of(words: IntArray, modulation: str) -> IntArray:
    """Return each word's bits, (..., bit), in the order of TS 38.211: those of the two axes alternate."""
    by_level = level_bits(modulation)
    real, imaginary = np.broadcast_arrays(by_level[:, None], by_level[None, :])
    by_word = np.stack([real, imaginary], axis=-1).reshape(-1, BITS_PER_SYMBOL[modulation])
    return by_word.take(words, axis=0)
