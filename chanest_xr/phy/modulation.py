"""Gray-coded square constellations of unit mean power (TS 38.211, 5.1)."""

from functools import cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray

BITS_PER_SYMBOL = {"qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8}


@cache
def _levels(modulation: str) -> FloatArray:
    """Return the amplitude on one axis for each value of that axis's bits, the first bit highest."""
    bits = BITS_PER_SYMBOL[modulation] // 2
    words = np.arange(1 << bits)
    levels = np.zeros(len(words))
    for place in range(bits):
        levels = (1 - 2 * (words >> place & 1)) * ((1 << place) - levels)
    return levels / np.sqrt(2 * np.mean(levels**2))


@cache
def constellation(modulation: str) -> ComplexArray:
    """Return the point of each word. A word holds the real axis's bits, then the imaginary axis's."""
    levels = _levels(modulation)
    return np.add.outer(levels, 1j * levels).ravel().astype(np.complex64)


def decide(values: ComplexArray, modulation: str) -> IntArray:
    """Return the word of the point nearest to each value."""
    levels = _levels(modulation)
    ascending, step = np.argsort(levels).astype(np.uint8), 2 * np.abs(levels).min()

    def on_axis(amplitudes: FloatArray) -> IntArray:
        return ascending[(amplitudes / step + len(levels) / 2).clip(0, len(levels) - 1).astype(np.intp)]

    return on_axis(values.real) * np.uint8(len(levels)) + on_axis(values.imag)
