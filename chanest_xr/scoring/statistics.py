"""Confidence intervals, wins, and the SNR at which a curve of error rates crosses a level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from chanest_xr.arrays import BoolArray, FloatArray
from chanest_xr.errors import DataError
from chanest_xr.metrics import decibels

_RESAMPLES = 2000
_DRAWS_AT_ONCE = 200_000
_Z_95 = 1.959964
_LEAST_RATE = 1e-30


def bootstrap_interval(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    """Return the 95% interval, (2, row), of Σ numerators / Σ denominators. Both are (row, sample)."""
    count = numerators.shape[1]
    random = np.random.default_rng(0)
    at_once = max(1, _DRAWS_AT_ONCE // count)
    ratios = []
    for start in range(0, _RESAMPLES, at_once):
        drawn = random.integers(count, size=(min(at_once, _RESAMPLES - start), count))
        # Weighing each sample by how often it was drawn is faster than gathering every row's scores.
        drawn += count * np.arange(len(drawn))[:, None]
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        ratios.append(np.inner(numerators, times) / np.inner(denominators, times))
    return np.quantile(np.hstack(ratios), [0.025, 0.975], axis=1)


def wilson_interval(rates: FloatArray, counts: FloatArray | int) -> FloatArray:
    """Return the 95% interval, (2, ...), of a share of failures. A bootstrap would be certain wherever none failed.

    A sample counts as one trial even if it has several blocks, since they fade together.
    """
    prior = _Z_95**2 / counts
    half_width = np.sqrt(prior * rates * (1 - rates) + prior**2 / 4)
    low, high = (rates + prior / 2 + np.multiply.outer([-1, 1], half_width)) / (1 + prior)
    return np.array([np.where(rates == 0, 0, low), np.where(rates == 1, 1, high)])


def wins(nmse: FloatArray, rows: np.ndarray, told: BoolArray) -> FloatArray:
    """Return, by estimator and sample, 1 where its row has the lowest NMSE. Rows that tie share the win.

    A row of several runs competes with the mean of their dB values. One that is told conditions, gives no channel or
    has no rival gets NaN.
    """
    competes = ~told & ~np.isnan(nmse).any(axis=1)
    rivals, places = np.unique(rows[competes].astype(str), return_inverse=True)
    won = np.full(nmse.shape, np.nan)
    if len(rivals) > 1:
        levels = np.array([decibels(nmse[competes][places == place]).mean(axis=0) for place in range(len(rivals))])
        lowest = levels == levels.min(axis=0)
        won[competes] = (lowest / lowest.sum(axis=0))[places]
    return won


@dataclass(frozen=True)
class ErrorCurve:
    """Error rates at rising SNRs, and the samples behind each.

    The rates are made monotone, so that a stray point cannot give a second crossing. Between two points their logarithm
    is taken as straight, for which a point without errors counts as having half of one.
    """

    snr_db: FloatArray
    rates: FloatArray
    counts: FloatArray

    @classmethod
    def of(cls, snr_db: FloatArray, rates: FloatArray, counts: FloatArray) -> Self:
        """Return the curve through points in any order. Those without a rate are left out."""
        usable = np.flatnonzero(np.isfinite(snr_db) & np.isfinite(rates))
        usable = usable[np.argsort(snr_db[usable])]
        return cls(snr_db[usable], np.clip(rates[usable], 0, 1), counts[usable])

    def rate_at(self, snr_db: float) -> float:
        """Return the rate at an SNR, or NaN outside the points."""
        if not len(self.rates):
            return np.nan
        return float(np.exp(np.interp(snr_db, self.snr_db, self._log_rates, np.nan, np.nan)))

    def crossing(self, level: float) -> FloatArray:
        """Return the SNR at which the rate falls to `level`, and the ends of its 95% interval, to 0.01 dB.

        All three are NaN unless two points enclose the level. The interval runs from the earliest that the rates' lower
        bounds can cross to the latest that their upper bounds can. An end that lies outside the points is infinite.
        """
        if not 0 < level < 1:
            raise DataError("The level must be a share between 0 and 1, such as 0.1 for 10%.")
        target = np.log(level)
        found = self._possible_crossings(self._log_rates, target)[0] if len(self.rates) else np.nan
        if not np.isfinite(found):
            return np.full(3, np.nan)
        lower, upper = map(self._falling_logs, wilson_interval(self.rates, self.counts))
        earliest = min(found, *self._possible_crossings(lower, target))
        latest = max(found, *self._possible_crossings(upper, target))
        return np.round([found, earliest, latest], 2)

    @property
    def _log_rates(self) -> FloatArray:
        return self._falling_logs(np.where(self.rates > 0, self.rates, 0.5 / self.counts))

    def _falling_logs(self, rates: FloatArray) -> FloatArray:
        falling = scipy.optimize.isotonic_regression(rates, weights=self.counts, increasing=False).x
        return np.log(np.maximum(falling, _LEAST_RATE))

    def _possible_crossings(self, logs: FloatArray, target: float) -> FloatArray:
        """Return where the straight line between two points crosses, and then where a bent curve could.

        A curve that bends one way lies between its chord and the two neighbouring chords, continued. Where a neighbour
        is missing or flat, the crossing may be as far away as the point on the other side.
        """
        after = int(np.sum(logs > target))
        if after in (0, len(logs)):
            return np.array([np.inf if after else -np.inf])
        before = after - 1
        slopes = np.pad(np.diff(logs) / np.diff(self.snr_db), 1)
        slopes = np.minimum(slopes[[after, before, after + 1]], -1e-12)
        through = [before, before, after]
        crossings = self.snr_db[through] + (target - logs[through]) / slopes
        return np.clip(crossings, self.snr_db[before], self.snr_db[after])
