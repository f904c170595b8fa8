"""Proposes the 3GPP delay profiles, at any delay spread and with the clock on or near any likely path.

Tens of thousands of such templates are scored at once against the pilots' periodogram, with an approximate likelihood
that is linear in it. Only the few best go on to the exact evidence.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.geometry import Geometry
from chanest_xr.estimators.pathfinder.paths import LEAST_LOS_SHARE, Paths
from chanest_xr.phy.profiles import TDL_NAMES, Profile, standard_profile

KEPT = 7
"""With a line of sight, half as many are kept of each kind."""
SURE_LOS_SHARE = 0.8
SURE_ENERGY = 100
"""A peak with that share of a signal of this energy, over the noise, is tried only as a line of sight."""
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
"""In bins: how far a timing error may have moved a template."""
FINE_MOVES = np.arange(-FARTHEST_MOVE, FARTHEST_MOVE + 1)
COARSE_MOVES = (0, -8, -4, 4, 8)
COARSE_SPREADS = 3
COARSE_PATHS = 13
REFINED = 6
"""Every third template is first scored coarsely, by its strongest paths. For each that is kept, so many go on."""
MOVED_LOG_PRIOR = np.log(0.03)
MOVED_MARGIN = 2
"""A moved template goes on unless its score is so far below the best one's in place."""
MARGIN = 8
RELATIVE_MARGIN = 0.04
"""Any template goes on only within a margin of the best. The score is approximate, so that grows with the energy."""
CACHED_PILOTS = 2**15
"""Templates are kept diagonalised until their pilots add up to this. That is all of a narrow grid's."""
POLISHED_ABOVE = 300
"""The ratio of the signal's energy to the noise above which the grid of templates is too coarse."""
LONGEST_STEP = 0.3
"""Of the polishing, in units of the delay resolution, for the mean path."""


class _Sample(NamedTuple):
    """What is known of a sample's snapshots, which have unit power."""

    snapshots: ComplexArray
    signal: float
    noise: float


class _Table(NamedTuple):
    """The approximate likelihood at one SNR."""

    weights: FloatArray
    bins: IntArray
    """Both are (template, path): the weight of the periodogram at a path, and where it is read."""
    log_determinants: FloatArray
    log_priors: FloatArray


class Templates:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._kernel = geometry.kernel.astype(np.float32)
        profiles = [standard_profile(name) for name in TDL_NAMES]
        self._without_los = _Bank(geometry, [profile for profile in profiles if not profile.line_of_sight.any()])
        self._with_los = _Bank(geometry, [profile for profile in profiles if profile.line_of_sight.any()])
        near_clock = (FINE_MOVES - geometry.bins[0]) % geometry.period
        self._near_clock = np.add.outer(geometry.port_bins, near_clock)

    def __call__(self, snapshots: ComplexArray, correlations: FloatArray, signal: float, noise: float) -> list[Paths]:
        geometry = self._geometry
        sample = _Sample(snapshots, signal, noise)
        peak, energy = _peak(np.square(correlations[:, self._near_clock]).sum(axis=(0, 1)))
        peak_share = 2 * energy / (len(correlations) * geometry.pilots * signal)
        if peak_share < LEAST_LOS_SHARE:
            return self._without_los.best(sample, correlations, KEPT)

        # A line of sight arrives near the timing point. Taking it out uncovers the weak paths under its sidelobes.
        rest = correlations
        for place in self._near_clock[:, round(peak)]:
            rest = rest - correlations[:, place, None] * self._kernel[geometry.span - place : 2 * geometry.span - place]
        with_los = self._with_los.best(sample, rest, (KEPT + 1) // 2, peak - FARTHEST_MOVE)
        if peak_share > SURE_LOS_SHARE and signal * snapshots.size > SURE_ENERGY * noise:
            return with_los
        return self._without_los.best(sample, correlations, KEPT // 2) + with_los


class _Bank:
    """The templates of some profiles. A line of sight is no part of their score."""

    def __init__(self, geometry: Geometry, profiles: list[Profile]) -> None:
        self._geometry = geometry
        self._stretch(profiles)
        self._seen = (self._powers * geometry.window_shares(self._delays) ** 2).astype(np.float32)
        folded = (self._delays - geometry.delays[0]) % geometry.unambiguous
        bins = np.rint(folded * geometry.circle).astype(np.int32) % geometry.period
        self._padding = np.arange(-FARTHEST_MOVE, geometry.period + FARTHEST_MOVE) % geometry.period
        # The power that a path's periodogram value holds, its unresolved neighbours' and its aliases' included.
        overlap = (geometry.kernel**2).astype(np.float32)
        self._pooled = np.full_like(self._seen, 1e-12)
        for seen, own_bins in zip(self._seen.T, bins.T, strict=True):
            self._pooled += seen[:, None] * overlap[geometry.span + bins - own_bins[:, None]]
        self._bins = bins.astype(np.uint16)
        self._tables = cache(self._tabulate)
        self._in_place = lru_cache(CACHED_PILOTS // geometry.pilots)(self._template)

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

    def _tabulate(self, snr: float) -> tuple[_Table, _Table]:
        """Return a coarse table of every few templates, and a fine one of all."""
        pooled = np.float32(snr) * self._pooled
        weights = np.float32(snr) * self._seen / (1 + pooled)
        weights[weights < LEAST_WEIGHT] = 0
        log_determinants = self._seen / self._pooled * np.log1p(pooled) * (weights > 0)
        rows = np.arange(1, len(weights) - 1, COARSE_SPREADS)
        some = rows[:, None], np.argsort(-self._seen[rows], axis=1)[:, :COARSE_PATHS]
        return (
            _Table(weights[some], self._bins[some], log_determinants[some].sum(axis=1), self._log_priors[rows]),
            _Table(weights, self._bins, log_determinants.sum(axis=1), self._log_priors),
        )

    def best(self, sample: _Sample, correlations: FloatArray, count: int, move: float | None = None) -> list[Paths]:
        """Return the best templates in place, and perhaps one that is moved: by so many bins, or as suits it best."""
        resolves = not self._geometry.has_few_pilots
        rows, by_move, explained, peers = self._shortlist(sample, correlations, REFINED * count, move)
        in_place = by_move[FARTHEST_MOVE]
        moved = by_move.max(axis=0) + MOVED_LOG_PRIOR if move is None else by_move[FARTHEST_MOVE + round(move)]
        still, best_moved = _highest(in_place, count), moved.argmax()
        top, top_moved = in_place[still[0]], moved[best_moved]
        least = max(top, top_moved) - MARGIN - RELATIVE_MARGIN * explained

        fading_energy = sample.signal * sample.snapshots.size * (1 - self._los_powers[0])
        polishes = resolves and fading_energy > POLISHED_ABOVE * sample.noise
        chosen = [(rows[each], 0.0, polishes and each == still[0]) for each in still if in_place[each] > least]
        if top_moved > max(least, top - MOVED_MARGIN * resolves):
            move = _peak(by_move[:, best_moved])[0] - FARTHEST_MOVE if move is None else move
            chosen.append((rows[best_moved], move, polishes and top_moved > top))
        # The templates that go on stand for all that are nearly as good.
        log_peers = np.log(max(peers / np.exp(in_place[still] - top).sum(), 1))
        return [self._paths(sample, *each, log_peers) for each in chosen]

    def _shortlist(
        self, sample: _Sample, correlations: FloatArray, count: int, move: float | None
    ) -> tuple[IntArray, FloatArray, float, float]:
        """Return the rows round the best templates of the coarse table, and their scores, (fine move, row).

        Also return the energy that the best in place explains, and the odds of all in place over its own.
        """
        geometry = self._geometry
        snapshots = len(correlations) // 2 * geometry.ports
        snr, noise = self._snr_and_noise(sample)
        coarse_table, table = self._tables(snr)
        padded = geometry.over_ports(np.square(correlations).sum(axis=0))[self._padding] / np.float32(noise)

        moves, moved_log_prior = (COARSE_MOVES, MOVED_LOG_PRIOR) if move is None else ((0, round(move)), 0)
        coarse = _scores(coarse_table, np.arange(len(coarse_table.bins)), moves, padded, snapshots)
        likely = _highest(np.maximum(coarse[0], coarse[1:].max(axis=0) + moved_log_prior), count)
        rows = np.add.outer(COARSE_SPREADS * likely, np.arange(COARSE_SPREADS)).ravel()
        best = coarse[0].argmax()
        explained = abs(coarse[0, best] + snapshots * coarse_table.log_determinants[best])
        peers = COARSE_SPREADS * np.exp(np.maximum(coarse[0] - coarse[0, best], -40)).sum()
        return rows, _scores(table, rows, FINE_MOVES, padded, snapshots), explained, peers

    def _snr_and_noise(self, sample: _Sample) -> tuple[float, float]:
        """Return the nearest tabulated SNR, and the noise to score with."""
        fading_share = 1 - self._los_powers[0]
        fading = self._geometry.pilots * sample.signal / self._geometry.ports * fading_share
        # Far above the noise, sidelobes would swamp the approximation, so the noise is taken as higher than it is.
        noise = max(sample.noise, fading / SNRS[-1])
        return SNRS[np.abs(np.log(SNRS * (noise / fading))).argmin()] / fading_share, noise

    def _paths(self, sample: _Sample, row: int, move: float, polishes: bool, log_peers: float) -> Paths:
        log_prior = float(self._log_priors[row] + log_peers) + (MOVED_LOG_PRIOR if move else 0)
        paths = self._template(row, move, sample if polishes else None) if move or polishes else self._in_place(row)
        return paths.of_sample(log_prior, sample.noise)

    def _template(self, row: int, move: float = 0, polished_on: _Sample | None = None) -> Paths:
        geometry, count, los = self._geometry, self._counts[row], self._los_powers[row]
        delays, powers = self._delays[row, :count] + move / geometry.circle, self._powers[row, :count]
        if polished_on:
            delays = _polished(geometry, delays, powers, los, polished_on, bool(move))
        return Paths(geometry, delays, powers, los, found=False)


def _highest(scores: FloatArray, count: int) -> IntArray:
    """Return where the highest scores are, the highest first."""
    rows = scores.argpartition(-min(count, len(scores)))[-count:]
    return rows[(-scores[rows]).argsort()]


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
def _scores(table: _Table, rows: IntArray, moves: Any, padded: FloatArray, snapshots: int) -> FloatArray:
    """Return the scores, (move, row), of some templates. The periodogram is padded for the farthest moves.

    Moves in a tuple are unrolled, which is several times as fast as an array of them.
    """
    weights, bins, log_determinants, log_priors = table
    scores, by_move = np.empty((len(moves), len(rows)), np.float32), np.empty(len(moves), np.float32)
    for index in range(len(rows)):
        row = np.uintp(rows[index])  # Unsigned indices spare the check for negative ones.
        for move in range(len(moves)):
            by_move[move] = log_priors[row] - snapshots * log_determinants[row]
        for path in range(weights.shape[1]):
            weight, place = weights[row, path], FARTHEST_MOVE + bins[row, path]
            for move in range(len(moves)):
                by_move[move] += weight * padded[np.uintp(place + moves[move])]
        for move in range(len(moves)):
            scores[move, index] = by_move[move]
    return scores


def _peak(values: FloatArray) -> tuple[float, float]:
    """Return where values peak, between their entries, and how high: from a parabola through the highest three."""
    top = int(values[1:-1].argmax()) + 1
    before, at, after = values[top - 1 : top + 2].tolist()
    offset = (after - before) / max(2 * (2 * at - before - after), 1e-9)
    return top + min(max(offset, -0.5), 0.5), at


def _polished(
    geometry: Geometry, delays: FloatArray, fading: FloatArray, los: float, sample: _Sample, may_move: bool
) -> FloatArray:
    """Return a template's delays after a Gauss-Newton step on its stretch, and on its timing if it may move."""
    noise, folded = sample.noise, geometry.fold(sample.snapshots)
    powers = fading * geometry.window_shares(delays) ** 2
    directions = np.array([delays - delays[0], np.ones(len(delays))][: 1 + may_move])
    resolutions = np.sqrt(directions**2 @ powers / powers.sum()) * geometry.subcarriers
    powers[0] += los

    by_port = geometry.steering(delays)
    steering = by_port.reshape(-1, geometry.pilots)
    variances = powers * (geometry.pilots / (geometry.ports * powers.sum())) + 1e-12
    precision = steering @ steering.T
    precision.ravel()[:: len(precision) + 1] += np.concatenate([noise / variances] * geometry.ports)
    to_gains = np.linalg.inv(precision) @ steering
    gains = to_gains @ folded
    residual = folded - steering.T @ gains

    # What each direction changes, and how much of that the gains could not make up for.
    slopes = geometry.steering_slopes(by_port) * directions[:, None, :, None]
    changes = slopes.reshape(len(directions), -1, geometry.pilots).swapaxes(1, 2) @ gains
    unmatched = (changes - steering.T @ (to_gains @ changes)).reshape(len(directions), -1)
    changes = changes.reshape(unmatched.shape)
    damping = np.diag(noise * (resolutions / LONGEST_STEP) ** 2 + 1e-12)
    step = np.linalg.solve(changes @ unmatched.T + damping, changes @ residual.ravel())
    step /= max(1, (np.abs(step) * resolutions).max() / LONGEST_STEP)
    return delays + step @ directions
