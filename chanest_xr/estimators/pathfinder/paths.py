"""The hypothesis that a channel is a few paths, and the pursuit that finds such paths with no table.

Orthogonal least squares picks their delays one by one, and expectation-maximisation (EM) gives their powers.
"""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.evidence import Hypothesis, Projection, Snapshots
from chanest_xr.estimators.pathfinder.geometry import Geometry

WEAKEST_MODE = 1e-8
LEAST_LOS_SHARE = 0.7
"""A path with less of the signal's power than this is not tried as a line of sight (LOS)."""
FADING_WITH_LOS = 0.02
"""The share of a line of sight's power that fades."""
MOST_PATHS = 24
LEAST_NOISE = 1e-5
"""Relative to the pilots' power. The pursuit works in single precision, which resolves no less."""
LEAST_ODDS = 1.0
"""The log odds that a further path must have."""
PATH_COST = 0.3
"""The log evidence that a found path pays, beyond its delay's prior, for having been fitted to these very pilots."""
FOUND_LOG_PRIOR = -4.0
LONE_PATH_LOG_PRIOR = -1.0
"""Of found paths as such, beside the templates and the envelopes. Flat channels are common."""
TYPICAL_DELAY = 0.05
ENVELOPE_WEIGHT = 0.8
"""The part of the delays' prior that follows the sample's own envelope. The rest follows `TYPICAL_DELAY`."""
WINDOW_EXPONENT = 4
"""A path that the window cuts off must be strong to be seen, so its prior falls with this power of its share."""
EM_ROUNDS = 4


class Paths(Hypothesis):
    """Paths at known delays, and perhaps a line of sight at the first of them."""

    def __init__(self, geometry: Geometry, delays: FloatArray, powers: FloatArray, los: float, found: bool) -> None:
        """The powers and that of the line of sight add up to one, before the FFT window cuts any off."""
        self.delays, self.powers = delays, powers
        self.found = found
        """Whether the paths were found in the pilots, and so may miss faint ones."""
        self.shares = geometry.window_shares(delays)
        steering = geometry.steering(delays)
        self._root, self._amplitudes, scale, self.ls_error = _weigh(
            steering, delays, powers, self.shares, los, geometry.lattice.spacing
        )
        self.eigenvalues, self._modes = _diagonalise(self._root.reshape(-1, geometry.pilots))
        if los:
            # A fading path shares its delay, so the line of sight lies among the modes.
            self.los_power = scale * los
            self.los_steering = self.shares[0] * steering[:, 0] @ self._modes.T

    def project(self, snapshots: Snapshots) -> Projection:
        in_modes = (self._modes @ snapshots.folded).view(complex)
        observations, pilots = snapshots.values.shape[-2:]
        return Projection(in_modes.reshape(len(in_modes), -1, observations), snapshots.energy, pilots)

    def gains(self, filtered: ComplexArray) -> ComplexArray:
        """Return (port, path, ·) from modes, (mode, ·), that are divided by their variance."""
        return (self._amplitudes * (self._root @ self._modes.T) @ filtered.view(float)).view(complex)


@compiled
def _weigh(
    steering: FloatArray, delays: FloatArray, powers: FloatArray, shares: FloatArray, los: float, spacing: int
) -> tuple[FloatArray, FloatArray, float, float]:
    """Return the steering vectors times what the window sees of each path, and the paths' amplitudes, (path, 1).

    Also return the scale of powers that gives the pilots unit power, and roughly the error of LS at their spacing.
    """
    ports, paths, pilots = steering.shape
    seen, ls_error = los * shares[0] ** 2, 0.0
    for path in range(paths):
        seen += powers[path] * shares[path] ** 2
        ls_error += powers[path] * min((2 * spacing * delays[path]) ** 2, 1)
    scale, root, amplitudes = pilots / (ports * seen), np.zeros_like(steering), np.empty((paths, 1))
    for port, path in np.ndindex((ports, paths)):
        amplitudes[path, 0] = np.sqrt(scale * powers[path])
        _add(root[port, path], amplitudes[path, 0] * shares[path], steering[port, path])
    return root, amplitudes, scale, ls_error


def _diagonalise(root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues of rootᵀ·root and its eigenvectors, (mode, pilot), from the smaller of its products."""
    has_few_paths = len(root) < root.shape[1]
    eigenvalues, vectors = np.linalg.eigh(root @ root.T if has_few_paths else root.T @ root)
    weak = eigenvalues.searchsorted(WEAKEST_MODE)
    eigenvalues, vectors = eigenvalues[weak:], vectors[:, weak:]
    return eigenvalues, (vectors / np.sqrt(eigenvalues)).T @ root if has_few_paths else vectors.T


class Pursuit:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._kernel = geometry.kernel.astype(np.float32)
        # Paths crowd round the timing point, and more come after it than before.
        scale = np.where(geometry.delays < 0, 0.4 * TYPICAL_DELAY, TYPICAL_DELAY)
        density = (1 + np.abs(geometry.delays) / scale) ** -2.5
        bins_resolved = geometry.circle / geometry.subcarriers
        chances = bins_resolved * geometry.window_shares(geometry.delays) ** WINDOW_EXPONENT
        self._by_envelope = (ENVELOPE_WEIGHT * chances).astype(np.float32)
        self._anyway = ((1 - ENVELOPE_WEIGHT) * chances * density / density.sum()).astype(np.float32)
        self._most = max(1, min(MOST_PATHS, geometry.pilots // (2 * geometry.ports)))

    def __call__(self, correlations: FloatArray, envelope: FloatArray) -> list[Paths]:
        """Return the paths as all fading, and with the strongest as a line of sight if it may be one.

        The correlations are those of snapshots of unit power. The envelope is a density over the geometry's delays.
        """
        geometry = self._geometry
        log_priors = np.log(np.minimum(self._by_envelope * envelope + self._anyway, 1))
        residual = correlations.copy()
        picked, noise = _pick(residual, self._kernel, log_priors, geometry.port_bins, geometry.pilots, self._most)
        powers = self._powers(picked, correlations, noise)
        order = np.argsort(-powers)
        delays = geometry.delays[picked[order]]
        powers = powers[order] / geometry.window_shares(delays) ** 2
        powers /= powers.sum()
        log_prior = LONE_PATH_LOG_PRIOR if len(picked) == 1 else FOUND_LOG_PRIOR
        log_prior += float(log_priors[picked].sum()) - PATH_COST * len(picked)
        found = [Paths(geometry, delays, powers, 0.0, found=True)]
        if powers[0] > LEAST_LOS_SHARE:
            fading = powers.copy()
            fading[0] *= FADING_WITH_LOS
            found.append(Paths(geometry, delays, fading, powers[0] - fading[0], found=True))
        return [paths.of_sample(log_prior, noise) for paths in found]

    def _powers(self, picked: IntArray, correlations: FloatArray, noise: float) -> FloatArray:
        geometry = self._geometry
        bins = np.add.outer(geometry.port_bins, picked).ravel()
        gram = geometry.kernel[geometry.span + np.subtract.outer(bins, bins)]
        matched = correlations[:, bins].T.astype(float)
        products = matched @ matched.T / (len(correlations) / 2)
        return _powers_by_em(gram, products, np.full(len(picked), geometry.pilots / len(bins)), noise)


@compiled
def _powers_by_em(gram: FloatArray, products: FloatArray, powers: FloatArray, noise: float) -> FloatArray:
    """Return the paths' powers, from a guess. Both matrices have a row for each path of one port, then of the other."""
    paths = len(powers)
    for _ in range(EM_ROUNDS):
        precision = gram.copy()
        for row in range(len(gram)):
            precision[row, row] += noise / powers[row % paths]
        covariance = _inverse(precision)
        powers = np.zeros(paths)
        for row in range(len(gram)):
            moment = noise * covariance[row, row]
            for left in range(len(gram)):
                for right in range(len(gram)):
                    moment += covariance[row, left] * products[left, right] * covariance[row, right]
            powers[row % paths] += moment * paths / len(gram)
    return powers


@compiled
def _inverse(matrix: FloatArray) -> FloatArray:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination. LAPACK's takes long to compile."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
        _add(matrix[pivot], scale - 1, matrix[pivot])
        for row in range(len(matrix)):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0
                _add(matrix[row], -factor, matrix[pivot])
    return matrix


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
        _add(energies[: len(log_priors)], np.float32(1), energies[port_bins[1] :])
    scores = energies[: len(log_priors)].copy()
    _add(scores, np.float32(noise), log_priors)
    best = int(scores.argmax())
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
    direction = basis[rank]
    direction[:] = 0
    _add(direction, scale, kernel[span - place :])
    for row in range(rank):
        _add(direction, -scale * basis[row, place], basis[row])
    for other in range(span):
        unexplained[other] -= direction[other] * direction[other]
    energy = 0.0
    for row in range(len(residual)):
        found = scale * residual[row, place]
        _add(residual[row], -found, direction)
        energy += found * found
    return energy


@compiled
def _add(values: FloatArray, factor: float | np.float32, others: FloatArray) -> None:
    for place in range(len(values)):
        values[place] += factor * others[place]
