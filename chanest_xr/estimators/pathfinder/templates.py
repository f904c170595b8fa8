"""Proposes the 3GPP delay profiles, at any delay spread and with the clock on or near any likely path.

Tens of thousands of such templates are scored at once against the pilots' periodogram, with an approximate likelihood
that is linear in it. Only the few best go on to the exact evidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.geometry import Geometry, highest
from chanest_xr.estimators.pathfinder.hypotheses import LEAST_LOS_SHARE, Paths
from chanest_xr.phy.profiles import TDL_NAMES, Profile, standard_profile

KEPT = 8
KEPT_WITH_LOS = 4
WIDEST_SPREAD = 0.14
"""In FFT lengths: 2.3 µs at 60 kHz."""
SPREAD_STEP = 0.1
"""In units of the delay resolution, one over the bandwidth."""
MOST_SPREADS = 2400
SNRS = np.array([2.0, 5, 15, 40, 100, 250, 600])
"""The ratios of a snapshot's signal energy to the noise for which scores are tabulated."""
LEAST_TIMING_ODDS = 0.01
LEAST_WEIGHT = 0.01

FARTHEST_MOVE = 11
"""In bins: how far a timing error may have moved a template. Some are moved coarsely, and the best of them finely."""
COARSE_MOVES = (-7, -3, 3, 7)
COARSE_SPREADS = 3
"""Only every third template is moved coarsely."""
REFINED = 48
MOVED_LOG_PRIOR = np.log(0.03)
KEPT_MOVED = 3
MOVED_MARGIN = 2
"""A moved template goes on unless its score is so far below the best one's in place."""
MARGIN = 8
RELATIVE_MARGIN = 0.04
"""Any template goes on only within a margin of the best. The score is approximate, so that grows with the energy."""
POLISHED_ABOVE = 300
"""The ratio of the signal's energy to the noise above which the grid of templates is too coarse."""
LONGEST_STEP = 0.3
"""Of the polishing, in units of the delay resolution, for the mean path."""
PEERS = 0.0


@dataclass(frozen=True)
class _Sample:
    """What is known of a sample's snapshots, which have unit power."""

    folded: FloatArray
    signal: float
    noise: float


class Templates:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._kernel = geometry.kernel.astype(np.float32)
        profiles = [standard_profile(name) for name in TDL_NAMES]
        self._without_los = _Bank(geometry, [profile for profile in profiles if not profile.line_of_sight.any()])
        self._with_los = _Bank(geometry, [profile for profile in profiles if profile.line_of_sight.any()])
        near_clock = (np.arange(-FARTHEST_MOVE, FARTHEST_MOVE + 1) - geometry.bins[0]) % geometry.period
        self._near_clock = np.add.outer(geometry.port_bins, near_clock)

    def __call__(self, folded: FloatArray, correlations: FloatArray, signal: float, noise: float) -> list[Paths]:
        geometry = self._geometry
        sample = _Sample(folded, signal, noise)
        peak, energy = _peak(np.square(correlations[:, self._near_clock]).sum(axis=(0, 1)))
        if 2 * energy / (len(correlations) * geometry.pilots) < LEAST_LOS_SHARE * signal:
            return self._without_los.best(sample, correlations, KEPT)

        # A line of sight arrives near the timing point. Taking it out uncovers the weak paths under its sidelobes.
        rest = correlations
        for place in self._near_clock[:, round(peak)]:
            rest = rest - correlations[:, place, None] * self._kernel[geometry.span - place : 2 * geometry.span - place]
        with_los = self._with_los.best(sample, rest, KEPT_WITH_LOS, peak - FARTHEST_MOVE)
        return self._without_los.best(sample, correlations, KEPT // 2) + with_los


class _Bank:
    """The templates of some profiles. A line of sight is no part of their score."""

    def __init__(self, geometry: Geometry, profiles: list[Profile]) -> None:
        self._geometry = geometry
        self._stretch(profiles)
        self._seen = (self._powers * geometry.window_shares(self._delays) ** 2).astype(np.float32)
        folded = (self._delays - geometry.delays[0]) % geometry.unambiguous
        bins = np.rint(folded * geometry.circle).astype(np.int32) % geometry.period
        self._bins = bins.astype(np.uint16)
        self._padding = np.arange(-FARTHEST_MOVE, geometry.period + FARTHEST_MOVE + 1) % geometry.period
        # The power that a path's periodogram value holds, its unresolved neighbours' and its aliases' included.
        overlap = (geometry.kernel**2).astype(np.float32)
        self._pooled = np.full_like(self._seen, 1e-12)
        for seen, own_bins in zip(self._seen.T, bins.T, strict=True):
            self._pooled += seen[:, None] * overlap[geometry.span + bins - own_bins[:, None]]
        self._table = cache(self._tabulate)

    def _stretch(self, profiles: list[Profile]) -> None:
        """Make a template of each profile at each spread and timing. One of fewer paths ends in empty ones."""
        spreads, spread_prior = _spreads(self._geometry)
        paths = max(int(np.sum(~profile.line_of_sight)) for profile in profiles)
        delays, powers, los_powers, priors = [], [], [], []
        for profile in profiles:
            fading = ~profile.line_of_sight
            padding = (0, paths - fading.sum())
            for rows, clocks, odds in _timings(profile, spreads, self._geometry.receiver.fft_size):
                delays.append(np.outer(spreads[rows], np.pad(profile.delays[fading], padding)) - clocks[:, None])
                powers.append(np.tile(np.pad(profile.powers[fading], padding), (len(rows), 1)))
                los_powers.append(np.full(len(rows), profile.powers[~fading].sum()))
                priors.append(odds * spread_prior[rows] / len(TDL_NAMES))
        self._delays = np.concatenate(delays)
        self._powers = np.concatenate(powers)
        self._counts = np.count_nonzero(self._powers, axis=1)
        self._los_powers = np.concatenate(los_powers)
        self._log_priors = np.log(np.concatenate(priors)).astype(np.float32)

    def _tabulate(self, snr: float) -> tuple[FloatArray, FloatArray]:
        """Return the weight of the periodogram at each path of each template, and the log determinants."""
        pooled = np.float32(snr) * self._pooled
        weights = np.float32(snr) * self._seen / (1 + pooled)
        weights[weights < LEAST_WEIGHT] = 0
        return weights, np.sum(self._seen / self._pooled * np.log1p(pooled), axis=1, where=weights > 0)

    def best(self, sample: _Sample, correlations: FloatArray, count: int, move: float | None = None) -> list[Paths]:
        """Return the best templates in place, and moved: by so many bins, or else as suits each best."""
        geometry = self._geometry
        snapshots = len(correlations) // 2
        snr, noise = self._snr_and_noise(sample)
        weights, log_determinants = self._table(snr)
        base = self._log_priors - snapshots * geometry.ports * log_determinants
        periodogram = geometry.over_ports(np.square(correlations).sum(axis=0))[self._padding] / np.float32(noise)

        scores = _scores(weights, self._bins, base, periodogram[FARTHEST_MOVE:])
        still = highest(scores, count)
        if move is None:
            coarse = _coarse_scores(weights, self._bins, base, periodogram)
            rows = np.array(list({*(COARSE_SPREADS * highest(coarse, REFINED)).tolist(), *still.tolist()}))
            moves, moved_scores = _fine_scores(weights, self._bins, base, periodogram, rows)
        else:
            by_row = _scores(weights, self._bins, base, periodogram[FARTHEST_MOVE + round(move) :])
            rows = highest(by_row, KEPT_MOVED)
            moves, moved_scores = np.full(len(rows), move), by_row[rows]

        top = scores[still[0]]
        kept = highest(moved_scores, KEPT_MOVED)
        least = max(top, moved_scores[kept[0]]) - MARGIN - RELATIVE_MARGIN * (top - base[still[0]])
        peers = PEERS * np.log(np.exp(scores - top).sum() / np.exp(scores[still] - top).sum())
        in_place = [self._paths(row, 0, peers) for row in still if scores[row] > least]
        least = max(least, top - MOVED_MARGIN)
        moved = [self._paths(rows[each], moves[each], peers) for each in kept if moved_scores[each] > least]
        if sample.signal * geometry.pilots * snapshots * (1 - self._los_powers[0]) > POLISHED_ABOVE * sample.noise:
            for guesses, may_move in ((in_place, False), (moved, True)):
                if guesses:
                    guesses[0] = _polished(geometry, guesses[0], sample, may_move)
        return in_place + moved

    def _snr_and_noise(self, sample: _Sample) -> tuple[float, float]:
        """Return the nearest tabulated SNR, and the noise to score with."""
        fading_share = 1 - self._los_powers[0]
        fading = self._geometry.pilots * sample.signal / self._geometry.ports * fading_share
        # Far above the noise, sidelobes would swamp the approximation, so the noise is taken as higher than it is.
        noise = max(sample.noise, fading / SNRS[-1])
        return SNRS[np.abs(np.log(SNRS * (noise / fading))).argmin()] / fading_share, noise

    def _paths(self, row: int, move: float, peers) -> Paths:
        count = self._counts[row]
        delays = self._delays[row, :count] + move / self._geometry.circle
        log_prior = float(self._log_priors[row]) + (MOVED_LOG_PRIOR if move else 0) + peers
        return Paths(delays, self._powers[row, :count], self._los_powers[row], log_prior)


def _spreads(geometry: Geometry) -> tuple[FloatArray, FloatArray]:
    """Return delay spreads, and their prior: uniform, with more on the short ones that are common."""
    count = int(np.clip(WIDEST_SPREAD * geometry.subcarriers / SPREAD_STEP, 8, MOST_SPREADS))
    short = 1 / (np.arange(count) + 5)
    return (np.arange(count) + 0.5) / count * WIDEST_SPREAD, 0.8 / count + 0.2 * short / short.sum()


def _timings(profile: Profile, spreads: FloatArray, fft_size: int) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    """For each path that the clock may lock on, yield some of the spreads, the clock at each, and its probability."""
    odds = profile.powers**2 / np.sum(profile.powers**2)
    clocks = np.rint(np.outer(spreads * fft_size, profile.delays))
    for path in np.flatnonzero((odds > LEAST_TIMING_ODDS) | (profile.delays == 0)):
        # Paths that round to one sample are one choice of timing, which the likeliest of them stands for.
        same = clocks == clocks[:, [path]]
        rows = np.flatnonzero(np.argmax(same * odds, axis=1) == path)
        yield rows, clocks[rows, path] / fft_size, same[rows] @ odds


@compiled
def _scores(weights: FloatArray, bins: IntArray, base: FloatArray, periodogram: FloatArray) -> FloatArray:
    scores = np.empty(len(base), np.float32)
    for row in range(len(base)):
        score = base[row]
        for path in range(weights.shape[1]):
            score += weights[row, path] * periodogram[bins[row, path]]
        scores[row] = score
    return scores


@compiled
def _coarse_scores(weights: FloatArray, bins: IntArray, base: FloatArray, padded: FloatArray) -> FloatArray:
    """Return the best score of some of the templates under the coarse moves. The periodogram is padded."""
    scores = np.empty((len(base) - 1) // COARSE_SPREADS + 1, np.float32)
    for index in range(len(scores)):
        row = index * COARSE_SPREADS
        best = np.float32(0)
        for move in COARSE_MOVES:
            moved, score = padded[FARTHEST_MOVE + move :], np.float32(0)
            for path in range(weights.shape[1]):
                score += weights[row, path] * moved[bins[row, path]]
            best = max(best, score)
        scores[index] = base[row] + best
    return scores


@compiled
def _fine_scores(
    weights: FloatArray, bins: IntArray, base: FloatArray, padded: FloatArray, rows: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the move that suits each of some templates best, and its score there. The periodogram is padded."""
    moves, scores = np.empty(len(rows)), np.empty(len(rows))
    for index, row in enumerate(rows):
        by_move = np.zeros(2 * FARTHEST_MOVE + 1, np.float32)
        for path in range(weights.shape[1]):
            weight, around = weights[row, path], padded[bins[row, path] :]
            for move in range(len(by_move)):
                by_move[move] += weight * around[move]
        peak, height = _peak(by_move)
        moves[index], scores[index] = peak - FARTHEST_MOVE, base[row] + height + MOVED_LOG_PRIOR
    return moves, scores


@compiled
def _peak(values: FloatArray) -> tuple[float, float]:
    """Return where values peak, between their entries, and how high: from a parabola through the highest three."""
    top = 1
    for place in range(2, len(values) - 1):
        if values[place] > values[top]:
            top = place
    before, at, after = values[top - 1], values[top], values[top + 1]
    offset = (after - before) / max(2 * (2 * at - before - after), 1e-9)
    return top + min(max(offset, -0.5), 0.5), at


def _polished(geometry: Geometry, paths: Paths, sample: _Sample, may_move: bool) -> Paths:
    """Return a template after a Gauss-Newton step on its stretch, and on its timing if it may move."""
    delays, noise = paths.delays, sample.noise
    powers = paths.powers * geometry.window_shares(delays) ** 2
    directions = np.array([delays - delays[0], np.ones(len(delays))][: 1 + may_move])
    resolutions = np.sqrt(directions**2 @ powers / powers.sum()) * geometry.subcarriers
    powers[0] += paths.los_power

    by_port = geometry.steering(delays)
    steering = by_port.reshape(-1, geometry.pilots)
    variances = powers * (geometry.pilots / (geometry.ports * powers.sum())) + 1e-12
    precision = steering @ steering.T
    precision.ravel()[:: len(precision) + 1] += np.concatenate([noise / variances] * geometry.ports)
    to_gains = np.linalg.inv(precision) @ steering
    gains = to_gains @ sample.folded
    residual = sample.folded - steering.T @ gains

    # What each direction changes, and how much of that the gains could not make up for.
    slopes = geometry.steering_slopes(by_port) * directions[:, None, :, None]
    changes = slopes.reshape(len(directions), -1, geometry.pilots).swapaxes(1, 2) @ gains
    unmatched = (changes - steering.T @ (to_gains @ changes)).reshape(len(directions), -1)
    changes = changes.reshape(unmatched.shape)
    damping = np.diag(noise * (resolutions / LONGEST_STEP) ** 2 + 1e-12)
    step = np.linalg.solve(changes @ unmatched.T + damping, changes @ residual.ravel())
    step /= max(1, (np.abs(step) * resolutions).max() / LONGEST_STEP)
    return replace(paths, delays=delays + step @ directions)
