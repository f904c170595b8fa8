"""From equalised symbols to log-likelihood ratios (LLRs), and between a frame's grid and the order of sending."""

from functools import lru_cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.errors import DataError
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.modulation import BITS_PER_SYMBOL, axis_levels, level_bits

_F = np.float32
# A level this much less likely than the nearest one is as good as impossible. The floor avoids subnormal numbers.
_LEAST_LOG_RATIO = _F(-60)
_LN2 = _F(np.log(2))
_ROOT_HALF_BITS = int(_F(0.5**0.5).view(np.int32))
_TILE = 512
# A log-likelihood that has fallen by this much does not rise again.
_PAST_THE_PEAK = 5.0
_MOST_BITS_ON_AN_AXIS = max(BITS_PER_SYMBOL.values()) // 2


class DataOrder:
    """The order in which a frame's data is sent: layers alternate fastest, then subcarriers, then symbols.

    A *transmission* carries one transport block, or one try of it. It is a slot, or all of an OTFS frame.
    """

    def __init__(self, frame: Frame) -> None:
        symbols, subcarriers = frame.shape
        self.transmissions = 1 if frame.waveform == "otfs" else len(frame.slots)
        self.llr_shape = frame.layers, subcarriers, symbols, BITS_PER_SYMBOL[frame.payload]
        symbol, subcarrier = (index.reshape(self.transmissions, -1, 1) for index in frame.data_amplitude.nonzero())
        layer = np.arange(frame.layers)
        self.elements = symbol.shape[1]
        self._in_grid = ((layer * symbols + symbol) * subcarriers + subcarrier).reshape(self.transmissions, -1)
        self._in_llrs = ((layer * subcarriers + subcarrier) * symbols + symbol).reshape(self.transmissions, -1)

    def symbols(self, grid: np.ndarray) -> np.ndarray:
        """Return the data elements of a grid, (layer, symbol, subcarrier), as (transmission, element)."""
        return grid.take(self._in_grid)

    def streams(self, llr: FloatArray, samples: int) -> FloatArray:
        """Return a receiver's LLRs, (sample, layer, subcarrier, symbol, bit), as (sample, transmission, bit)."""
        llr, expected = np.asarray(llr), (samples, *self.llr_shape)
        if llr.shape != expected or np.iscomplexobj(llr):
            raise DataError(
                f"The LLRs are {llr.dtype} shaped {llr.shape}, but must be real and shaped {expected}: "
                "(sample, layer, subcarrier, symbol, bit)."
            )
        streams = llr.reshape(samples, -1, expected[-1]).take(self._in_llrs, axis=1).astype(_F, copy=False)
        if np.isnan(streams).any():
            raise DataError("The LLRs of some data elements are NaN.")
        return streams.reshape(samples, self.transmissions, -1)

    def on_grid(self, streams: FloatArray) -> FloatArray:
        """Invert `streams`. Elements without data get zeros."""
        llr = np.zeros((len(streams), *self.llr_shape), _F)
        by_element = llr.reshape(len(llr), -1, llr.shape[-1])
        by_element[:, self._in_llrs] = streams.reshape(len(llr), *self._in_llrs.shape, -1)
        return llr


data_order = lru_cache(maxsize=64)(DataOrder)


def demap(values: ComplexArray, variances: FloatArray, modulation: str) -> FloatArray:
    """Return log(P(0)/P(1)), (..., bit), of values that are unknown points plus complex Gaussian errors."""
    amplitudes = np.ascontiguousarray(values, np.complex64).view(_F).ravel()
    precisions = 1 / np.asarray(variances, _F).ravel()
    llrs = _demap(amplitudes, precisions, axis_levels(modulation).astype(_F), level_bits(modulation))
    return llrs.reshape(*values.shape, -1)


def soft_symbols(
    values: ComplexArray, variances: FloatArray, priors: FloatArray | None, modulation: str
) -> tuple[ComplexArray, FloatArray]:
    """Return the posterior mean and variance of the points behind such values, given their bits' LLRs, (bit, ...)."""
    amplitudes = np.stack([values.real, values.imag], dtype=_F).reshape(2, -1)
    shape = BITS_PER_SYMBOL[modulation] // 2, *amplitudes.shape
    priors = np.zeros(shape, _F) if priors is None else np.ascontiguousarray(priors, _F).reshape(shape)
    precisions = 1 / np.asarray(variances, _F).ravel()
    means, spreads = _soft_symbols(
        amplitudes, precisions, priors, axis_levels(modulation).astype(_F), level_bits(modulation)
    )
    return (means[0] + 1j * means[1]).reshape(values.shape), (spreads[0] + spreads[1]).reshape(values.shape)


def likeliest(
    values: ComplexArray,
    variances: FloatArray,
    gains: FloatArray,
    further: FloatArray,
    modulation: str,
    evidence: float,
) -> IntArray:
    """Return, for each row of such values, the candidate whose `variances + further * gains` explain it best.

    `further` is shaped (row, candidate), and the others (row, value). The first candidate wins unless another's
    log-likelihood is higher by `evidence`. The others ascend.
    """
    amplitudes = np.concatenate([values.real, values.imag], axis=1)
    return _likeliest(amplitudes, variances, gains, further.astype(_F), axis_levels(modulation).astype(_F), evidence)


def wrong_bits(values: ComplexArray, sent: ComplexArray, modulation: str) -> int:
    """Return in how many bits the points nearest to some values differ from the sent ones."""
    levels = axis_levels(modulation)
    return _wrong_bits(values.ravel().view(_F), sent.ravel().view(_F), len(levels), _F(0.5 / np.abs(levels).min()))


# The C library's exp and log would keep a loop from using vector instructions. These two are good to 4e-6.
@compiled
def _exp(x: np.float32) -> np.float32:
    x = max(x, _LEAST_LOG_RATIO)
    doublings = np.rint(x * (_F(1) / _LN2))
    rest = x - doublings * _LN2
    series = _F(1) + rest * (_F(1) + rest * (_F(1 / 2) + rest * (_F(1 / 6) + rest * (_F(1 / 24) + rest * _F(1 / 120)))))
    return series * np.int32(np.int32(doublings + _F(127)) << 23).view(_F)


@compiled
def _log(x: np.float32) -> np.float32:
    bits = _F(x).view(np.int32)
    doublings = np.int32(bits - _ROOT_HALF_BITS) >> 23
    near_one = np.int32(bits - (doublings << 23)).view(_F)
    ratio = (near_one - _F(1)) / (near_one + _F(1))
    squared = ratio * ratio
    return _F(np.int32(doublings)) * _LN2 + ratio * (_F(2) + squared * (_F(2 / 3) + squared * _F(2 / 5)))


@compiled
def _squared_distances(amplitudes: FloatArray, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return those from each level, (level, amplitude), and from the nearest."""
    distances = np.empty((len(levels), len(amplitudes)), _F)
    nearest = np.full(len(amplitudes), np.inf, _F)
    for level in range(len(levels)):
        for n in range(len(amplitudes)):
            distances[level, n] = (amplitudes[n] - levels[level]) ** 2
            nearest[n] = min(nearest[n], distances[level, n])
    return distances, nearest


@compiled
def _add_likelihoods(distances: FloatArray, nearest: FloatArray, precisions: FloatArray, total: FloatArray) -> None:
    """Add one level's likelihoods, as ratios to the nearest level's."""
    for n in range(len(total)):
        total[n] += _exp((nearest[n] - distances[n]) * precisions[n])


@compiled
def _demap(amplitudes: FloatArray, precisions: FloatArray, levels: FloatArray, labels: IntArray) -> FloatArray:
    """`amplitudes` are real and imaginary parts in turn. The result is (value, bit of an axis, axis)."""
    llrs = np.empty((len(precisions), labels.shape[1], 2), _F)
    for start in range(0, len(precisions), _TILE):
        tile = llrs[start : start + _TILE]
        distances, nearest = _squared_distances(amplitudes[2 * start : 2 * (start + _TILE)], levels)
        repeated, ratios = np.empty_like(nearest), np.empty_like(nearest)
        for n in range(len(tile)):
            repeated[2 * n] = repeated[2 * n + 1] = precisions[start + n]
        sums = np.zeros((labels.shape[1], 2, len(nearest)), _F)
        for level in range(len(levels)):
            ratios[:] = 0
            _add_likelihoods(distances[level], nearest, repeated, ratios)
            for bit in range(len(sums)):
                total = sums[bit, labels[level, bit]]
                for n in range(len(total)):
                    total[n] += ratios[n]
        for bit in range(len(sums)):
            for n in range(len(ratios)):
                ratios[n] = _log(sums[bit, 0, n] / sums[bit, 1, n])
            for n in range(len(tile)):
                tile[n, bit, 0], tile[n, bit, 1] = ratios[2 * n], ratios[2 * n + 1]
    return llrs


@compiled
def _soft_symbols(
    amplitudes: FloatArray, precisions: FloatArray, priors: FloatArray, levels: FloatArray, labels: IntArray
) -> tuple[FloatArray, FloatArray]:
    """`amplitudes` and the results are shaped (axis, value), and `priors` (bit of an axis, axis, value)."""
    count = len(precisions)
    means, spreads = np.zeros((2, count), _F), np.zeros((2, count), _F)
    costs, least, totals = np.empty((len(levels), count), _F), np.empty(count, _F), np.empty(count, _F)
    for axis in range(2):
        least.fill(np.inf)
        totals.fill(0)
        for level in range(len(levels)):
            for n in range(count):
                costs[level, n] = (amplitudes[axis, n] - levels[level]) ** 2 * precisions[n]
            for bit in range(len(priors)):
                for n in range(count * labels[level, bit]):
                    costs[level, n] += priors[bit, axis, n]
            for n in range(count):
                least[n] = min(least[n], costs[level, n])
        for level in range(len(levels)):
            for n in range(count):
                costs[level, n] = _exp(least[n] - costs[level, n])
                totals[n] += costs[level, n]
                means[axis, n] += costs[level, n] * levels[level]
        for n in range(count):
            totals[n] = _F(1) / totals[n]
            means[axis, n] *= totals[n]
        for level in range(len(levels)):
            for n in range(count):
                spreads[axis, n] += costs[level, n] * totals[n] * (levels[level] - means[axis, n]) ** 2
    return means, spreads


@compiled
def _log_likelihood(distances: FloatArray, nearest: FloatArray, variances: FloatArray) -> float:
    """Return, up to a constant, the joint log density of values whose real parts precede their imaginary ones."""
    count = len(variances)
    precisions, sums = np.empty(2 * count, _F), np.zeros(2 * count, _F)
    for n in range(count):
        precisions[n] = precisions[count + n] = _F(1) / variances[n]
    for level in range(len(distances)):
        _add_likelihoods(distances[level], nearest, precisions, sums)
    total = _F(0)
    for n in range(count):
        total += _log(sums[n] * sums[count + n] * precisions[n]) - (nearest[n] + nearest[count + n]) * precisions[n]
    return float(total)


@compiled
def _likeliest(
    amplitudes: FloatArray,
    variances: FloatArray,
    gains: FloatArray,
    further: FloatArray,
    levels: FloatArray,
    evidence: float,
) -> IntArray:
    best = np.zeros(len(amplitudes), np.int64)
    for row in range(len(best)):
        distances, nearest = _squared_distances(amplitudes[row], levels)
        highest = last = -np.inf
        for candidate in range(further.shape[1]):
            score = _log_likelihood(distances, nearest, variances[row] + further[row, candidate] * gains[row])
            if score > highest:
                best[row], highest = candidate, score if candidate else score + evidence
            elif candidate > 1 and score < min(last, highest - _PAST_THE_PEAK):
                break
            last = score
    return best


@compiled
def _rank(amplitude: np.float32, levels: int, per_step: np.float32) -> np.int32:
    return np.int32(min(max(amplitude * per_step + _F(levels / 2), _F(0)), _F(levels - 1)))


@compiled
def _wrong_bits(amplitudes: FloatArray, sent: FloatArray, levels: int, per_step: np.float32) -> int:
    """The levels of an axis, in ascending order, have the Gray code r ⊕ (r >> 1) of their ranks, but for a constant."""
    total = np.int32(0)
    for n in range(len(sent)):
        ranks = np.int32(_rank(amplitudes[n], levels, per_step) ^ _rank(sent[n], levels, per_step))
        differing = ranks ^ ranks >> 1
        for bit in range(_MOST_BITS_ON_AN_AXIS):
            total = np.int32(total + (differing >> bit & 1))
    return int(total)
