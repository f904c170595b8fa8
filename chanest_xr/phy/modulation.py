"""Gray-coded square constellations of unit mean power (TS 38.211, 5.1), and hard and soft decisions on them."""

from functools import cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray

BITS_PER_SYMBOL = {"qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8, "1024qam": 10}
# A level this much less likely than the nearest one is as good as impossible. The floor avoids subnormal numbers.
_LEAST_LOG_RATIO = -60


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
def _level_bits(modulation: str) -> IntArray:
    """Return the bits of each level of one axis, shaped (level, bit)."""
    bits = BITS_PER_SYMBOL[modulation] // 2
    return (np.arange(1 << bits)[:, None] >> np.arange(bits)[::-1] & 1).astype(np.uint8)


@cache
def constellation(modulation: str) -> ComplexArray:
    """Return the point of each word. A word holds the real axis's bits, then the imaginary axis's."""
    levels = _levels(modulation)
    return np.add.outer(levels, 1j * levels).ravel().astype(np.complex64)


def decide(values: ComplexArray, modulation: str) -> IntArray:
    """Return the word of the point nearest to each value."""
    levels = _levels(modulation)
    ascending = np.argsort(levels).astype(np.uint16)
    step = 2 * np.abs(levels).min()

    def on_axis(amplitudes: FloatArray) -> IntArray:
        rank = (amplitudes / step + len(levels) / 2).clip(0, len(levels))
        return ascending.take(rank.astype(np.intp), mode="clip")

    return on_axis(values.real) * np.uint16(len(levels)) + on_axis(values.imag)


def bits_of(words: IntArray, modulation: str) -> IntArray:
    """Return each word's bits, (..., bit), in the order of TS 38.211: those of the two axes alternate."""
    by_level = _level_bits(modulation)
    real, imaginary = np.broadcast_arrays(by_level[:, None], by_level[None, :])
    by_word = np.stack([real, imaginary], axis=-1).reshape(-1, BITS_PER_SYMBOL[modulation])
    return by_word.take(words, axis=0)


def _level_likelihoods(values: ComplexArray, variances: FloatArray, modulation: str) -> tuple[FloatArray, FloatArray]:
    """Return exp(−distance²/variance) as two factors: the log of the nearest level's, and each level's ratio to that.

    They are shaped (axis, ...) and (level, axis, ...). `variances` may have more leading axes than `values`.
    """
    values = np.expand_dims(values, tuple(range(variances.ndim - values.ndim)))
    amplitudes = np.stack([values.real, values.imag], dtype=np.float32)
    squared_distances = np.subtract.outer(_levels(modulation).astype(np.float32), amplitudes) ** 2
    nearest = squared_distances.min(axis=0)
    precisions = (1 / variances).astype(np.float32)
    log_ratios = (nearest - squared_distances) * precisions
    np.maximum(log_ratios, _LEAST_LOG_RATIO, out=log_ratios)
    return -nearest * precisions, np.exp(log_ratios, out=log_ratios)


def log_likelihood(values: ComplexArray, variances: FloatArray, modulation: str) -> FloatArray:
    """Return, up to a constant, the log density of values that are unknown points plus complex Gaussian errors."""
    of_nearest, ratios = _level_likelihoods(values, variances, modulation)
    return (of_nearest + np.log(ratios.sum(axis=0))).sum(axis=0) - np.log(variances)


def soft_bits(values: ComplexArray, variances: FloatArray, modulation: str) -> FloatArray:
    """Return log(P(0)/P(1)) of each value's bits, (value, bit), in the order of `bits_of`."""
    _, ratios = _level_likelihoods(values, variances, modulation)
    by_level = ratios.reshape(len(ratios), -1)
    is_one = _level_bits(modulation).T.astype(np.float32)
    soft = np.log(((1 - is_one) @ by_level) / (is_one @ by_level))
    return soft.reshape(BITS_PER_SYMBOL[modulation], -1).T
