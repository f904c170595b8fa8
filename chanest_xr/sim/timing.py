"""Where the receiver sets its clock, once a frame. It works in double precision, so that every machine agrees."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.paths import Paths
from chanest_xr.recipe import Recipe
from chanest_xr.sim.polynomials import running_products

_SINCS_AT_ONCE = 1_000_000
_TIE = 1e-12
"""Of powers as close as this the earliest wins, so that rounding never decides."""


class TimingRule:
    """Gives each sample's offset: the rounded delay of the path that the recipe's rule picks. No empty path counts."""

    def __init__(self, recipe: Recipe) -> None:
        numerology, frame = recipe.numerology, recipe.sent_frame
        self._rule = recipe.receiver.timing
        longest = int(np.ceil(recipe.longest_delay_ns * 1e-9 * numerology.sample_rate_hz))
        end = int(numerology.starts(frame.symbol_numbers[frame.received_symbols - 1] + 1))
        self._duration = end + numerology.fft_size + longest
        middles = frame.symbol_middles[: frame.received_symbols]
        self._intervals, self._which = np.unique(np.diff(middles, prepend=0), return_inverse=True)

    def __call__(self, paths: Paths) -> IntArray:
        samples = len(paths.delays)
        paths = paths.with_shared_delays()
        candidates = _candidates(paths, samples)
        if self._rule == "first_path":
            return candidates[:, 0].astype(np.int64)
        gains = self._gains_at_symbols(paths) if self._rule == "strongest_path" else self._mean_gains(paths)
        powers = _response_powers(candidates, paths.delays, gains)
        best = (powers >= (1 - _TIE) * powers.max(axis=1, keepdims=True)).argmax(axis=1)
        return candidates[np.arange(samples), best].astype(np.int64)

    def _gains_at_symbols(self, paths: Paths) -> ComplexArray:
        # Symbols come at only a few distinct intervals, so a running product needs few exponentials.
        steps = np.exp(np.multiply.outer(2j * np.pi * self._intervals, paths.shifts))
        return paths.combine(running_products([steps[which] for which in self._which]))

    def _mean_gains(self, paths: Paths) -> ComplexArray:
        """Return each gain's mean over the received slots, one more FFT length and the recipe's longest delay."""
        shifts = paths.shifts[..., None]
        at_centre = np.exp(1j * np.pi * shifts * (self._duration - 1))
        return paths.combine(at_centre * np.sinc(shifts * self._duration) / np.sinc(shifts))


def _candidates(paths: Paths, samples: int) -> FloatArray:
    """Return each sample's distinct rounded delays, ascending. Shorter rows go on with their first."""
    rounded = np.where(paths.is_used, np.rint(paths.delays), np.inf).reshape(samples, -1)
    rounded.sort(axis=1)
    rounded[:, 1:][rounded[:, 1:] == rounded[:, :-1]] = np.inf
    rounded.sort(axis=1)
    is_real = np.isfinite(rounded)
    return np.where(is_real, rounded, rounded[:, :1])[:, : is_real.sum(axis=1).max()]


def _response_powers(candidates: FloatArray, delays: FloatArray, gains: ComplexArray) -> FloatArray:
    """Return the power of the band-limited impulse response at each candidate, over all links and times."""
    samples = len(candidates)
    delays = delays.reshape(samples, -1, delays.shape[1])
    parts = gains.reshape(*delays.shape, -1).view(np.float64)
    step = max(1, _SINCS_AT_ONCE // delays.size)
    powers = []
    for first in range(0, candidates.shape[1], step):
        response = _sinc_between(candidates[:, None, first : first + step], delays) @ parts
        powers.append(np.vecdot(response, response).sum(axis=1))
    return np.concatenate(powers, axis=1)


def _sinc_between(candidates: FloatArray, delays: FloatArray) -> FloatArray:
    """Return sinc(candidate − delay), (..., candidate, path), but for a sign for each candidate.

    Candidates are whole numbers, so one sine a path serves them all.
    """
    nearest = np.rint(delays)
    # A tiny offset stands for none, so that no division is by zero.
    offsets = np.where(delays == nearest, 1e-100, delays - nearest)
    sines = (1 - 2 * (nearest.astype(np.int64) & 1)) * np.sin(np.pi * offsets) / np.pi
    return sines[..., None, :] / (candidates[..., None] - nearest[..., None, :] - offsets[..., None, :])
