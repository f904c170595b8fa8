"""Finds paths with no table: orthogonal least squares picks delays one by one, and EM gives their powers."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.pathfinder.comb import LEAST_DIRECT_SHARE, STEPS_PER_SAMPLE, Comb, Proposal
from chanest_xr.estimators.windows import window_shares

MOST_PATHS = 24
LEAST_NOISE = 1e-5
"""Relative to the pilots' power. Single-precision signatures resolve no less."""
PATH_COST = 3.0
"""The log evidence that a found path pays, beyond its delay's prior, for having been fitted to these very pilots."""
TYPICAL_DELAY = 0.05
"""In FFT lengths."""


class Pursuit:
    def __init__(self, comb: Comb) -> None:
        self._comb, self._kernel = comb, comb.kernel.astype(np.float32)
        # Paths crowd round the timing point, and more come after it than before.
        scale = np.where(comb.delays < 0, 0.4 * TYPICAL_DELAY, TYPICAL_DELAY) * comb.size
        density = (1 + np.abs(comb.delays) / scale) ** -2.5
        resolution = STEPS_PER_SAMPLE * comb.size / comb.grid.subcarriers
        self._log_prior = np.log(density / density.sum() * resolution).astype(np.float32)
        self._most = max(1, min(MOST_PATHS, comb.teeth // (2 * len(comb.port_steps))))

    def _pick(self, correlations: FloatArray, energy: float) -> tuple[list[int], float]:
        """Return the steps of the paths that stand out from the noise, and the noise that is left."""
        comb, ports, rows = self._comb, len(self._comb.port_steps), len(correlations) // 2
        residual, unexplained = correlations.copy(), np.ones(comb.span, np.float32)
        basis = np.empty((self._most * ports, comb.span), np.float32)
        picked: list[int] = []
        noise = max(energy / (comb.teeth * rows), LEAST_NOISE)
        while len(picked) < self._most:
            gains = comb.over_ports(np.einsum("ij,ij->j", residual, residual) / (unexplained + 0.003))
            step = int(np.argmax(gains + np.float32(noise) * self._log_prior))
            # The log of the likelihood ratio of a path with the power that fits best, less the price of its delay.
            ratio = max(float(gains[step]) / (noise * rows * ports), 1.0)
            odds = rows * ports * (ratio - 1 - np.log(ratio)) + self._log_prior[step]
            if picked and odds < 0:
                break
            for port, at in enumerate(step + comb.port_steps):
                row = len(picked) * ports + port
                length = np.sqrt(max(unexplained[at], np.float32(1e-4)))
                own = self._kernel[comb.span - at : 2 * comb.span - at]
                basis[row] = (own - basis[:row, at] @ basis[:row]) / length
                found = residual[:, at] / length
                residual -= found[:, None] * basis[row]
                unexplained -= basis[row] ** 2
                energy -= float(found @ found)
            np.maximum(unexplained, 0, out=unexplained)
            picked.append(step)
            noise = max(energy / ((comb.teeth - len(picked) * ports) * rows), LEAST_NOISE)
        return picked, noise

    def __call__(self, folded: ComplexArray, correlations: FloatArray) -> tuple[list[Proposal], float]:
        """Return the paths as all fading, and with the strongest as a line of sight. Also return the noise."""
        comb, ports = self._comb, len(self._comb.port_steps)
        picked, noise = self._pick(correlations, float(np.vdot(folded, folded).real))
        steps = np.add.outer(comb.port_steps, picked).ravel()
        gram, matched = comb.kernel[comb.span + np.subtract.outer(steps, steps)], correlations[:, steps].T.astype(float)

        powers = np.full(len(picked), comb.teeth / (ports * len(picked)))
        for _ in range(4):
            covariance = np.linalg.inv(gram + np.diag(noise / np.tile(powers, ports)))
            moments = 2 * np.mean((covariance @ matched) ** 2, axis=1) + noise * covariance.diagonal()
            powers = moments.reshape(ports, -1).mean(axis=0)

        order = np.argsort(-powers)
        delays = comb.delays[picked][order]
        powers = powers[order] / window_shares(comb.grid, delays) ** 2
        powers /= powers.sum()
        log_prior = float(self._log_prior[picked[1:]].sum()) - PATH_COST * len(picked)
        proposals = [Proposal(delays, powers, 0.0, log_prior)]
        if powers[0] > LEAST_DIRECT_SHARE:
            proposals.append(Proposal(delays, np.append(0.02 * powers[0], powers[1:]), 0.98 * powers[0], log_prior))
        return proposals, noise
