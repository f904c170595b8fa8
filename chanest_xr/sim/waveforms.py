"""Sends any grid through channels in the time domain, with ISI and ICI.

A delay is a whole number of samples less a fraction. The fraction never moves a sample into another symbol. So each
path's waveform is a mixture of a few fixed waveforms, the *branches*, shifted. The paths' waveforms are summed with
their gains at each node of an FFT window, and the sums are interpolated.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.ofdm import to_time
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.polynomials import FRACTIONS, TOLERANCE, fraction_series, fraction_terms
from chanest_xr.sim.transmitter import Sent

# The waveforms of so many paths, over so long a stretch, stay in the cache.
_PATHS_AT_ONCE = 24
_SAMPLES_AT_ONCE = 4096
_PATHS_A_PRODUCT = 12
_ROW_GAP = 16
"""Reals between the rows of a matrix. Rows a power of two apart would push each other out of the cache."""


class _Taps(NamedTuple):
    """Some of one sample's paths from one transmit antenna."""

    shifts: IntArray
    """(path,): the delays, rounded up."""
    mixtures: FloatArray
    """(path, branch)."""
    gains: FloatArray
    """(path, window, part·rx·node)."""


def received_waveforms(windows: Windows, arrivals: Arrivals, sent: Sent) -> ComplexArray:
    """Return what arrives in the windows, (sample, rx, window, time), of what the antennas send."""
    numerology, branches = windows.numerology, branches_of(windows.numerology)
    shifts = np.ceil(arrivals.delays).astype(np.int64)
    mixtures = branches.mixtures(arrivals.delays)
    gains = _by_antenna(arrivals.gains(windows.node_times))
    # Each time comes twice: for the real and the imaginary part.
    node_weights = windows.node_weights.repeat(2, axis=1)

    waveforms = np.zeros((len(arrivals), arrivals.rx, len(windows.symbols), numerology.fft_size), np.complex64)
    for sample, delays in enumerate(arrivals.delays):
        heard = windows.symbols_heard(delays)
        starts = windows.starts - numerology.starts(np.array(heard.start))
        used = np.flatnonzero(arrivals.paths.is_used[sample])
        for antenna, grid in enumerate(sent.grid[sample, :, heard.start - sent.first : heard.stop - sent.first]):
            advanced = branches.of(grid, heard.start)
            for first in range(0, len(used), _PATHS_AT_ONCE):
                paths = used[first : first + _PATHS_AT_ONCE]
                taps = _Taps(shifts[sample, paths], mixtures[sample, paths], gains[sample, antenna, paths])
                _add_paths(waveforms[sample], advanced, starts, taps, node_weights)
    return waveforms


def _by_antenna(gains: ComplexArray) -> FloatArray:
    """Return gains (sample, path, tx, rx, window, node) as reals, shaped (sample, tx, path, window, part·rx·node)."""
    in_order = gains.transpose(0, 2, 1, 4, 3, 5)
    return np.ascontiguousarray(np.stack([in_order.real, in_order.imag], axis=4)).reshape(*in_order.shape[:4], -1)


def _add_paths(
    waveforms: ComplexArray, branches: ComplexArray, starts: IntArray, taps: _Taps, node_weights: FloatArray
) -> None:
    """Add Σ_path gain(time)·waveform to the windows, (rx, window, time), which open at `starts` in the branches."""
    rx, windows, size = waveforms.shape
    by_window = taps.gains.transpose(1, 2, 0)
    ones = np.ones(len(node_weights), np.float32)
    by_part = np.empty((windows, 2 * rx, 2 * size), np.float32)
    delay_line = _DelayLine(branches.view(np.float32), 2 * taps.shifts, taps.mixtures, 2 * size)
    for some in _neighbouring_windows(starts.tolist()):
        delayed = delay_line.read(2 * starts[some])
        at_nodes = (by_window[some] @ delayed).reshape(len(delayed), 2 * rx, -1, 2 * size)
        at_nodes *= node_weights
        np.matmul(ones, at_nodes, out=by_part[some])
    by_real, by_imaginary = by_part.view(np.complex64).reshape(windows, 2, rx, size).transpose(1, 2, 0, 3)
    by_imaginary *= 1j
    waveforms += by_real
    waveforms += by_imaginary


def _neighbouring_windows(starts: list[int]) -> Iterator[slice]:
    """Cut the windows into runs that open within one short stretch."""
    first = 0
    while first < len(starts):
        end = bisect_left(starts, starts[first] + _SAMPLES_AT_ONCE)
        yield slice(first, end)
        first = end


class _DelayLine:
    """Delays a waveform by each path's delay. All counts are of reals.

    A few paths at a time are mixed in one product, over the stretch of the branches that any of them needs.
    """

    def __init__(self, branches: FloatArray, shifts: IntArray, mixtures: FloatArray, length: int) -> None:
        self._branches, self._mixtures, self._length = branches, mixtures, length
        listed = shifts.tolist()
        groups = [slice(first, first + _PATHS_A_PRODUCT) for first in range(0, len(listed), _PATHS_A_PRODUCT)]
        self._groups = [(paths, min(listed[paths]), max(listed[paths])) for paths in groups]
        """Paths, with their least and greatest shift."""

        widest_spread = max(most - least for _, least, most in self._groups)
        row = 2 * _SAMPLES_AT_ONCE + length + widest_spread + _ROW_GAP
        self._mixed = np.empty((len(listed), row), np.float32)
        self._runs = _runs_of(self._mixed.ravel(), length + _ROW_GAP)
        greatest = np.repeat([most for _, _, most in self._groups], _PATHS_A_PRODUCT)[: len(listed)]
        self._run_of_first_window = row * np.arange(len(listed)) + greatest - shifts

    def read(self, starts: IntArray) -> FloatArray:
        """Return what each path brings to some neighbouring windows before its gain, (window, path, length)."""
        first, end = int(starts[0]), int(starts[-1]) + self._length
        for paths, least, most in self._groups:
            stretch = self._branches[:, first - most : end - least]
            np.matmul(self._mixtures[paths], stretch, out=self._mixed[paths, : stretch.shape[1]])
        return self._runs[(starts - first)[:, None] + self._run_of_first_window][..., : self._length]


def _runs_of(values: np.ndarray, length: int) -> np.ndarray:
    """Return every run of the last axis of a contiguous array, (..., first, length), without a copy.

    This is `sliding_window_view`, whose checks take as long as the work between two calls.
    """
    shape = (*values.shape[:-1], values.shape[-1] - length + 1, length)
    return np.ndarray(shape, values.dtype, values, strides=(*values.strides, values.itemsize))


def _fit(numerology: Numerology, advances: FloatArray) -> tuple[FloatArray, float]:
    """Return the best mixture of these advances for each of `FRACTIONS`, (fraction, advance), and the worst error."""

    def tones(times: FloatArray) -> FloatArray:
        angles = 2 * np.pi * np.outer(numerology.bins, times) / numerology.fft_size
        return np.concatenate([np.cos(angles), np.sin(angles)]) / np.sqrt(numerology.subcarriers)

    mixtures = np.linalg.lstsq(tones(advances), tones(FRACTIONS))[0]
    return mixtures.T, np.linalg.norm(tones(advances) @ mixtures - tones(FRACTIONS), axis=0).max()


def _advances(count: int) -> FloatArray:
    """Return advances half a sample apart around the fractions' middle, (2, count). A row goes up by whole samples."""
    return (np.arange(2 * count).reshape(count, 2).T + 1.5 - count) / 2


class Branches:
    """A waveform advanced in steps of half a sample, each symbol within its own period. Two inverse FFTs give all."""

    def __init__(self, numerology: Numerology) -> None:
        self._numerology = numerology
        self._count = next(n for n in range(1, 20) if _fit(numerology, _advances(n).ravel())[1] < TOLERANCE)
        advances = _advances(self._count)
        self._series = fraction_series(_fit(numerology, advances.ravel())[0]).astype(np.float32)
        turns = np.outer(advances[:, 0], numerology.bins) / numerology.fft_size
        self._first_of_rows = np.exp(2j * np.pi * turns)[:, None].astype(np.complex64)

    def mixtures(self, delays: FloatArray) -> FloatArray:
        """Return the branches' weights, (..., branch), in waveforms that are then shifted by ceil(delay) samples."""
        return fraction_terms(delays) @ self._series

    def of(self, grid: ComplexArray, first_symbol: int) -> ComplexArray:
        """Return the branches, (branch, time), of a grid shaped (symbol, subcarrier)."""
        size = self._numerology.fft_size
        prefixes = self._numerology.prefixes(first_symbol + np.arange(len(grid))).tolist()
        longest = max(prefixes)
        periods = to_time(grid * self._first_of_rows, size)
        extended = np.concatenate([periods[..., -longest:], periods, periods[..., : self._count - 1]], axis=-1)
        advanced = _runs_of(extended, longest + size)
        pieces = [advanced[:, symbol, :, longest - prefix :] for symbol, prefix in enumerate(prefixes)]
        branches = np.empty((2, self._count, sum(prefixes) + size * len(grid)), np.complex64)
        return np.concatenate(pieces, axis=-1, out=branches).reshape(2 * self._count, -1)


branches_of = lru_cache(maxsize=8)(Branches)
