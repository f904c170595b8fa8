"""Finds paths with no table: orthogonal least squares picks delays one by one, and EM gives their powers."""

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.geometry import Geometry
from chanest_xr.estimators.pathfinder.hypotheses import LEAST_LOS_SHARE, Paths

MOST_PATHS = 24
LEAST_NOISE = 1e-5
"""Relative to the pilots' power. Single precision resolves no less."""
PATH_COST = 0.3
"""The log evidence that a found path pays, beyond its delay's prior, for having been fitted to these very pilots."""
TYPICAL_DELAY = 0.05
FADING_WITH_LOS = 0.02
"""The share of a line of sight's power that fades."""
LEAST_ODDS = 1.0
"""The log odds that a further path must have."""
ENVELOPE_WEIGHT = 0.8
"""The part of the delays' prior that follows the sample's own envelope. The rest follows `TYPICAL_DELAY`."""
WINDOW_EXPONENT = 4
"""A path that the window cuts off must be strong to be seen, so its prior falls with this power of its share."""
FOUND_LOG_PRIOR = -4.0
"""Of found paths as such, beside the templates and the envelopes."""
EM_ROUNDS = 4


class Pursuit:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._kernel = geometry.kernel.astype(np.float32)
        # Paths crowd round the timing point, and more come after it than before.
        scale = np.where(geometry.delays < 0, 0.4 * TYPICAL_DELAY, TYPICAL_DELAY)
        density = (1 + np.abs(geometry.delays) / scale) ** -2.5
        bins_resolved = geometry.circle / geometry.subcarriers
        chances = bins_resolved * geometry.window_shares(geometry.delays) ** WINDOW_EXPONENT + 1e-9
        self._by_envelope = (ENVELOPE_WEIGHT * chances).astype(np.float32)
        self._anyway = ((1 - ENVELOPE_WEIGHT) * chances * density / density.sum()).astype(np.float32)
        self._most = max(1, min(MOST_PATHS, geometry.pilots // (2 * geometry.ports)))

    def __call__(self, correlations: FloatArray, envelope: FloatArray) -> tuple[list[Paths], float]:
        """Return the paths as all fading, and with the strongest as a line of sight. Also return the noise.

        The correlations are those of snapshots of unit power. The envelope is a density over the geometry's delays.
        """
        geometry = self._geometry
        log_priors = np.log(np.minimum(self._by_envelope * envelope + self._anyway, 1))
        picked, noise = _pick(
            correlations.copy(), self._kernel, log_priors, geometry.port_bins, geometry.pilots, self._most
        )
        powers = self._powers(picked, correlations, noise)
        order = np.argsort(-powers)
        delays = geometry.delays[picked[order]]
        powers = powers[order] / geometry.window_shares(delays) ** 2
        powers /= powers.sum()
        log_prior = FOUND_LOG_PRIOR + float(log_priors[picked].sum()) - PATH_COST * len(picked)
        guesses = [Paths(delays, powers, 0.0, log_prior, found=True)]
        if powers[0] > LEAST_LOS_SHARE:
            fading = powers.copy()
            fading[0] *= FADING_WITH_LOS
            guesses.append(Paths(delays, fading, powers[0] - fading[0], log_prior, found=True))
        return guesses, noise

    def _powers(self, picked: IntArray, correlations: FloatArray, noise: float) -> FloatArray:
        geometry = self._geometry
        bins = np.add.outer(geometry.port_bins, picked).ravel()
        gram = geometry.kernel[geometry.span + np.subtract.outer(bins, bins)]
        matched = correlations[:, bins].T.astype(float)
        products = matched @ matched.T / (len(correlations) / 2)
        return _powers_by_em(gram, products, len(picked), geometry.pilots / len(bins), noise)


@compiled
def _powers_by_em(gram: FloatArray, products: FloatArray, paths: int, start: float, noise: float) -> FloatArray:
    """Return the paths' powers. Both matrices have a row for each path of one port, and then of the other."""
    powers = np.full(paths, start)
    for _ in range(EM_ROUNDS):
        precision = gram.copy()
        for row in range(len(gram)):
            precision[row, row] += noise / powers[row % paths]
        covariance = np.ascontiguousarray(np.linalg.inv(precision))
        weighted = covariance @ products
        powers = np.zeros(paths)
        for row in range(len(gram)):
            moment = weighted[row] @ covariance[row] + noise * covariance[row, row]
            powers[row % paths] += moment * paths / len(gram)
    return powers


@compiled
def _pick(
    residual: FloatArray, kernel: FloatArray, log_priors: FloatArray, port_bins: IntArray, pilots: int, most: int
) -> tuple[IntArray, float]:
    """Return the bins of the paths that stand out from the noise, and the noise that is left.

    `residual` starts as the correlations, (·, span), and each picked steering vector is projected out of it.
    """
    ports, span, snapshots = len(port_bins), residual.shape[1], len(residual) // 2
    basis = np.empty((most * ports, span), np.float32)
    unexplained = np.ones(span, np.float32)
    picked = np.empty(most, np.int64)
    energy, noise = float(pilots * snapshots), 1.0
    for count in range(most):
        best, explained = _likeliest_bin(residual, unexplained, log_priors, port_bins, noise)
        # The log of the likelihood ratio of a path with the power that fits best, less the price of its delay.
        ratio = max(explained / (noise * snapshots * ports), 1.0)
        if count and snapshots * ports * (ratio - 1 - np.log(ratio)) + log_priors[best] <= LEAST_ODDS:
            return picked[:count], noise
        picked[count] = best
        for port in range(ports):
            energy -= _project_out(best + port_bins[port], residual, unexplained, kernel, basis, count * ports + port)
        noise = max(energy / (max(pilots - (count + 1) * ports, 1) * snapshots), LEAST_NOISE)
    return picked, noise


@compiled
def _likeliest_bin(
    residual: FloatArray, unexplained: FloatArray, log_priors: FloatArray, port_bins: IntArray, noise: float
) -> tuple[int, float]:
    """Return the bin of the likeliest further path, and the energy that it would explain."""
    energies = np.zeros(len(unexplained), np.float32)
    for row in range(len(residual)):
        for place in range(len(energies)):
            energies[place] += residual[row, place] * residual[row, place]
    for place in range(len(energies)):
        energies[place] /= abs(unexplained[place]) + np.float32(0.003)
    if len(port_bins) == 2:
        for place in range(len(log_priors)):
            energies[place] += energies[place + port_bins[1]]
    best, highest = 0, -1e30
    for place in range(len(log_priors)):
        score = energies[place] + noise * log_priors[place]
        if score > highest:
            best, highest = place, score
    return best, energies[best]


@compiled
def _project_out(
    place: int, residual: FloatArray, unexplained: FloatArray, kernel: FloatArray, basis: FloatArray, rank: int
) -> float:
    """Take a bin's steering vector out of the residual, and return the energy that goes with it.

    `basis` holds the products of all steering vectors with the first `rank` orthonormal directions, and gains a row.
    `unexplained` is the share of each steering vector that lies outside those directions.
    """
    span = len(unexplained)
    scale = np.float32(max(unexplained[place], 1e-4) ** -0.5)
    direction, overlaps = basis[rank], kernel[span - place : 2 * span - place]
    for other in range(span):
        direction[other] = scale * overlaps[other]
    for row in range(rank):
        _subtract(direction, scale * basis[row, place], basis[row])
    for other in range(span):
        unexplained[other] -= direction[other] * direction[other]
    energy = 0.0
    for row in range(len(residual)):
        found = scale * residual[row, place]
        _subtract(residual[row], found, direction)
        energy += found * found
    return energy


@compiled
def _subtract(values: FloatArray, factor: float, others: FloatArray) -> None:
    for place in range(len(values)):
        values[place] -= factor * others[place]
