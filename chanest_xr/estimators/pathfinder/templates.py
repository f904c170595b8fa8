"""Proposes the 3GPP delay profiles, at any delay spread and with the clock on any likely path.

Tens of thousands of such templates are scored at once against the pilots' periodogram, with an approximate likelihood
that is linear in it. Only the few best go on to the exact evidence.
"""

from functools import cache

import numpy as np
from scipy import sparse

from chanest_xr.arrays import FloatArray
from chanest_xr.estimators.pathfinder.comb import LEAST_DIRECT_SHARE, STEPS_PER_SAMPLE, Comb, Proposal
from chanest_xr.estimators.windows import window_shares
from chanest_xr.phy.profiles import TDL_NAMES, Profile, standard_profile

KEPT = 10
KEPT_WITH_SIGHT = 6
WIDEST_SPREAD = 0.14
"""In FFT lengths: 2.3 µs at 60 kHz."""
SPREAD_STEP = 0.07
"""In units of the delay resolution, one over the bandwidth."""
MOST_SPREADS = 2400
LEVELS = np.array([2.0, 5, 15, 40, 100, 250, 600])
"""The ratios of a look's signal energy to the noise for which scores are tabulated."""
LEAST_TIMING_ODDS = 0.01


class _Bank:
    """The templates of some profiles. A line of sight is no part of their score."""

    def __init__(self, comb: Comb, profiles: list[Profile]) -> None:
        self._comb = comb
        count = int(np.clip(WIDEST_SPREAD * comb.grid.subcarriers / SPREAD_STEP, 8, MOST_SPREADS))
        spreads = (np.arange(count) + 0.5) / count * WIDEST_SPREAD * comb.size
        # Uniform, with extra weight on the short spreads that are common in practice.
        spread_prior = 0.8 / count + 0.2 / (np.arange(count) + 5) / np.sum(1 / (np.arange(count) + 5))
        paths = max(int(np.sum(~profile.line_of_sight)) for profile in profiles)

        delays, powers, direct, priors = [], [], [], []
        for profile in profiles:
            fading = ~profile.line_of_sight
            table = np.zeros((2, paths))
            table[:, : fading.sum()] = profile.delays[fading], profile.powers[fading]
            odds = profile.powers**2 / np.sum(profile.powers**2)
            locked = np.rint(np.outer(spreads, profile.delays))
            for path in np.flatnonzero((odds > LEAST_TIMING_ODDS) | (profile.delays == 0)):
                # Paths that round to one sample are one choice of timing, which the likeliest of them stands for.
                same = locked == locked[:, [path]]
                stands = np.argmax(same * odds, axis=1) == path
                delays.append(np.outer(spreads[stands], table[0]) - locked[stands, path, None])
                powers.append(np.tile(table[1], (stands.sum(), 1)))
                direct.append(np.full(stands.sum(), profile.powers[~fading].sum()))
                priors.append(((same @ odds) * spread_prior)[stands] / len(TDL_NAMES))
        self._delays, self._powers, self._direct = map(np.concatenate, (delays, powers, direct))
        self._log_priors = np.log(np.concatenate(priors)).astype(np.float32)

        seen = self._powers * window_shares(comb.grid, self._delays) ** 2
        steps = np.rint((self._delays - comb.delays[0]) % comb.unambiguous * STEPS_PER_SAMPLE).astype(np.int32)
        self._seen, self._steps = seen.astype(np.float32), steps % comb.period
        # The power that a path's periodogram value holds, its unresolved neighbours' and its aliases' included.
        overlap = (comb.kernel**2).astype(np.float32)
        self._pooled = sum(
            self._seen[:, [path]] * overlap[comb.span + self._steps - self._steps[:, [path]]] for path in range(paths)
        ) + np.float32(1e-12)
        self._scoring = cache(self._tabulate)

    def _tabulate(self, level: float) -> tuple[sparse.csr_array, FloatArray]:
        """Return each template's weights on the periodogram, and the log determinant of its covariance."""
        share, ratio = self._seen / self._pooled, np.float32(level) * self._pooled
        weights = share * ratio / (1 + ratio)
        rows, paths = np.nonzero(weights > 0.01)
        shape = len(share), self._comb.period
        matrix = sparse.csr_array((weights[rows, paths], (rows.astype(np.int32), self._steps[rows, paths])), shape)
        return matrix, np.sum(share * np.log1p(ratio), axis=1, where=weights > 0.01)

    def best(self, correlations: FloatArray, signal: float, noise: float, count: int) -> list[Proposal]:
        """Return the best templates, given the power of the signal and of the noise on a pilot."""
        comb, ports = self._comb, len(self._comb.port_steps)
        energy = comb.teeth * signal / ports
        # Far above the noise, sidelobes would swamp the approximation, so the noise is taken as higher than it is.
        noise = max(noise, energy * (1 - self._direct[0]) / LEVELS[-1])
        levels = LEVELS / (1 - self._direct[0])
        weights, log_determinants = self._scoring(levels[np.argmin(np.abs(np.log(levels * noise / energy)))])
        periodogram = comb.over_ports(np.einsum("ij,ij->j", correlations, correlations)) / np.float32(noise)
        scores = weights @ periodogram - len(correlations) // 2 * ports * log_determinants + self._log_priors
        best = np.argpartition(scores, -count)[-count:]
        return [Proposal(self._delays[i], self._powers[i], self._direct[i], self._log_priors[i]) for i in best]


class Templates:
    def __init__(self, comb: Comb) -> None:
        self._comb, profiles = comb, [standard_profile(name) for name in TDL_NAMES]
        self._scattered = _Bank(comb, [profile for profile in profiles if not profile.line_of_sight.any()])
        self._sighted = _Bank(comb, [profile for profile in profiles if profile.line_of_sight.any()])

    def __call__(self, correlations: FloatArray, noise: float) -> list[Proposal]:
        comb, signal = self._comb, max(1 - noise, 0.02)
        # A line of sight arrives at the timing point. Taking it out uncovers the weak paths under its sidelobes.
        rest, direct = correlations.copy(), 0.0
        for at in np.searchsorted(comb.delays, 0) + comb.port_steps:
            rest -= correlations[:, [at]] * comb.kernel[comb.span - at : 2 * comb.span - at].astype(np.float32)
            direct += 2 * np.mean(correlations[:, at] ** 2) / comb.teeth
        if direct < LEAST_DIRECT_SHARE * signal:
            return self._scattered.best(correlations, signal, noise, KEPT)
        proposals = self._scattered.best(correlations, signal, noise, KEPT // 2)
        return proposals + self._sighted.best(rest, signal, noise, KEPT_WITH_SIGHT)
