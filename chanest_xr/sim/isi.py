"""ISI in an empty slot: which pilot symbols reach which FFT windows, and what it does when one is cut off inside.

The spectrum of such a *cut* is the path's phase ramp times a table that depends on the pilots and, smoothly, on the
delay's fraction of a sample. So it is a short series: each *term* pairs a derivative of the gain with a Chebyshev
polynomial of the fraction.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import bernoulli, comb

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels import MAX_PATH_DELAY_NS
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.ofdm import delay_ramps
from chanest_xr.phy.pilots import Lattice
from chanest_xr.sim.arrivals import Windows
from chanest_xr.sim.polynomials import FRACTIONS, TOLERANCE, compress, fraction_series


class CutTable(NamedTuple):
    """The terms' spectra, as mixtures of fewer rows: the smooth terms of all antennas are much alike."""

    mixing: FloatArray
    """(tx·term, row), or stacked, (window, tx·term, row)."""
    rows: ComplexArray
    """(row, subcarrier), or stacked, (group, window, row, pilot)."""


def bernoulli_waves(orders: int, x: FloatArray) -> FloatArray:
    """Return B_(d+1)(x)/(d+1)! for each order d. Repeated with period one, only its derivative d jumps, by −1."""
    degrees = range(1, orders + 1)
    return np.array([np.polyval(comb(n, np.arange(n + 1)) * bernoulli(n), x) / factorial(n) for n in degrees])


def _leakage(numerology: Numerology, orders: int) -> ComplexArray:
    """Return what a sawtooth moves from a tone to one `distance` higher: (degree, order, distance from 1 − K)."""
    size = numerology.fft_size
    distances = np.arange(1 - numerology.subcarriers, numerology.subcarriers)
    sampled = bernoulli_waves(orders, np.add.outer(FRACTIONS, np.arange(size)) / size).swapaxes(0, 1)
    spectra = scipy.fft.fft(sampled, norm="forward")[..., distances % size]
    return fraction_series(spectra * np.exp(-2j * np.pi * np.outer(FRACTIONS, distances) / size)[:, None])


class CutSeries:
    """The terms that matter on some subcarriers, for gains whose derivative d is at most `sizes[d]`."""

    def __init__(self, numerology: Numerology, subcarriers: IntArray, sizes: FloatArray) -> None:
        leakage = _leakage(numerology, len(sizes))
        is_used = np.bincount(subcarriers, minlength=numerology.subcarriers).astype(float)
        neighbours = np.correlate(is_used, is_used, "full") / len(subcarriers)
        typical = np.sqrt(np.abs(leakage) ** 2 @ neighbours) * sizes
        self.degrees, self.orders = np.nonzero(typical > TOLERANCE / 2)
        self._sizes = sizes[self.orders]
        self._spectra = scipy.fft.fft(leakage[self.degrees, self.orders], 2 * numerology.subcarriers)
        self._places = subcarriers + numerology.subcarriers - 1

    def table(self, tones: ComplexArray) -> CutTable:
        """Tabulate a cut at which the tones, (tx, subcarrier of the grid), have these values."""
        convolved = scipy.fft.ifft(scipy.fft.fft(tones, self._spectra.shape[-1])[:, None] * self._spectra)
        terms = convolved.take(self._places, axis=-1).reshape(-1, len(self._places))
        return CutTable(*compress(terms, np.tile(self._sizes, len(tones))))


def stack_tables(tables: list[CutTable], phases: ComplexArray) -> CutTable:
    """Stack the tables of some windows, turned by phases shaped (group, pilot)."""
    # NumPy rounds a lone product in place differently from many, so a second row keeps batches alike.
    most = max(2, *(len(table.rows) for table in tables))
    mixing = np.array([np.pad(table.mixing, [(0, 0), (0, most - len(table.rows))]) for table in tables])
    rows = np.array([np.pad(table.rows, [(0, most - len(table.rows)), (0, 0)]) for table in tables])
    turned = rows.reshape(len(tables), most, *phases.shape) * phases
    return CutTable(mixing, np.ascontiguousarray(np.moveaxis(turned, 2, 0)))


def sum_cuts(weighted: FloatArray, ramps: FloatArray, table: CutTable) -> ComplexArray:
    """Return Σ weight·ramp·spectrum over the paths and a stacked table's terms: (sample, group, window, rx, pilot).

    `weighted` is (sample, window, path, part·rx·tx, term), and `ramps` is (sample, group, 2·path, 2·pilot).
    """
    samples, windows, paths = weighted.shape[:3]
    groups, _, rows, pilots = table.rows.shape
    # The terms of all transmit antennas mix into the table's few rows.
    by_row = weighted.reshape(samples, windows, -1, table.mixing.shape[1]) @ table.mixing
    weights = by_row.reshape(samples, 1, windows, 2 * paths, -1).swapaxes(3, 4)
    over_paths = (weights @ ramps[:, :, None]).view(np.complex64)
    spectra = over_paths.reshape(samples, groups, windows, -1, rows, pilots)
    spectra *= table.rows[None, :, :, None]
    # A product sums the rows faster than `sum` does.
    return (np.ones(rows, np.float32) @ spectra.view(np.float32)).view(np.complex64)


@dataclass(frozen=True, eq=False)
class _Source:
    """One pilot symbol."""

    tones: ComplexArray
    """(tx, subcarrier of the grid)."""
    prefix_ramp: ComplexArray
    series: CutSeries

    @cached_property
    def cuts(self) -> tuple[CutTable, CutTable]:
        """The tables of its start and its end."""
        # A start is an end with the opposite sign, a prefix before the tones have their own values.
        return self.series.table(-self.tones * self.prefix_ramp), self.series.table(self.tones)


@dataclass(frozen=True, eq=False)
class Overlap:
    """The pairs of a window and a source in which the source lies at the same place, seen from the window."""

    pilots: Lattice
    bounds: tuple[int, int]
    """When the source starts and ends, in samples from the window's opening."""
    sources: dict[int, _Source]
    """By window."""

    @cached_property
    def windows(self) -> slice | list[int]:
        """Indexes the windows, with no copy if they are all there."""
        return slice(None) if len(self.sources) == len(self.pilots.symbols) else list(self.sources)

    def is_reached(self, earliest: float, latest: float) -> bool:
        """Say whether a delay between these can bring any of a source into its window."""
        start, end = self.bounds
        return start + earliest < self.pilots.numerology.fft_size and end + latest > 0

    @cached_property
    def tones(self) -> ComplexArray:
        """(group, window, tx, pilot): the sources' tones as the windows open."""
        tones = np.array([source.tones for source in self.sources.values()])[..., self.pilots.group_subcarriers]
        return np.ascontiguousarray(np.moveaxis(tones * self._phases(self.bounds[1]), 2, 0), np.complex64)

    @cached_property
    def cuts(self) -> list[CutTable]:
        """The sources' tables, stacked, for their starts and for their ends."""
        return [
            stack_tables([source.cuts[side] for source in self.sources.values()], self._phases(time))
            for side, time in enumerate(self.bounds)
        ]

    def _phases(self, time: int) -> ComplexArray:
        return delay_ramps(np.array(time), self.pilots.numerology)[self.pilots.group_subcarriers]


def find_overlaps(frame: Frame, windows: Windows, antennas: range, series: CutSeries) -> list[Overlap]:
    """Return every pair of a window and a symbol of these antennas' pilots that a path could join, in overlaps."""
    numerology, pilots = frame.numerology, frame.pilots
    assert isinstance(pilots, Lattice)
    # The clock can be as late as the last path, and half an FFT off.
    reach = MAX_PATH_DELAY_NS * 1e-9 * numerology.sample_rate_hz + numerology.fft_size
    heard = windows.symbols_heard(np.array([-reach, reach]))
    numbers = np.add.outer(numerology.symbols * np.array(frame.slots), pilots.symbols).ravel()

    by_bounds: dict[tuple[int, int], dict[int, _Source]] = defaultdict(dict)
    for symbol in numbers[(heard.start <= numbers) & (numbers < heard.stop)]:
        slot, within = divmod(int(symbol), numerology.symbols)
        tones = pilots.in_slot(slot).grid()[antennas, within]
        source = _Source(tones, delay_ramps(numerology.prefixes(symbol), numerology), series)
        for window, opens in enumerate(windows.starts):
            start, end = numerology.starts(symbol + np.arange(2)) - opens
            by_bounds[int(start), int(end)][window] = source
    return [Overlap(pilots, bounds, dict(sorted(by_window.items()))) for bounds, by_window in by_bounds.items()]
