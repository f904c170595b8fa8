"""Weighs proposals and Dopplers by their exact Gaussian evidence, and averages their LMMSE estimates.

For one proposal the pilots' covariance is (across the comb) ⊗ (across time) + noise. Both factors are diagonalised, the
first once a proposal and the second once a Doppler, so each pairing costs a few operations per path. A line of sight
adds a term of rank one.
"""

import numpy as np
from scipy.special import j0, j1, jv

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.pathfinder.comb import Comb, Paths, Proposal
from chanest_xr.estimators.pathfinder.pursuit import LEAST_NOISE
from chanest_xr.estimators.windows import window_shares
from chanest_xr.phy.ofdm import delay_ramps
from chanest_xr.phy.profiles import LINE_OF_SIGHT_DOPPLER

USUAL_DOPPLER = 1 / 12
"""In subcarrier spacings: 5 kHz at 60 kHz."""
UNTIED_SIGHT_PRIOR = 0.1
WORTH_AVERAGING = 0.05
WORTH_ANOTHER_LOOK = 1e-4
"""Both are relative to the likeliest pairing of a proposal and a motion."""


class _Motions:
    """Hypotheses on the Doppler and on the line of sight's shift, in subcarrier spacings."""

    def __init__(self, comb: Comb, line_of_sight: bool, slope_gain: float | None) -> None:
        count = 40 if line_of_sight else 16
        usual = np.append(0, (np.arange(count) + 0.5) / count * USUAL_DOPPLER)
        usual_prior = np.append(0.25, np.ones(count)) / count
        faster = np.geomspace(1.06 * USUAL_DOPPLER, 0.5, count // 2)
        doppler, prior = np.append(usual, faster), np.append(usual_prior, np.full(len(faster), 0.02 / len(faster)))
        shift = LINE_OF_SIGHT_DOPPLER * doppler
        if line_of_sight:
            # The TDL tables tie the shift to the Doppler. Elsewhere the direct path can come from any side.
            free = np.linspace(-USUAL_DOPPLER, USUAL_DOPPLER, 41)
            doppler = np.append(doppler, np.minimum(USUAL_DOPPLER, 1.5 * np.abs(free) + 0.01))
            density = np.log(USUAL_DOPPLER * 1.2 / (np.abs(free) + 0.002))
            shift, prior = np.append(shift, free), np.append(prior, UNTIED_SIGHT_PRIOR * density / density.sum())
        self.log_prior = np.log(prior / prior.sum())

        # Estimates are wanted at the middle of each symbol, and then in each DM-RS position's window.
        wanted = np.append(comb.grid.numerology.symbol_middles / comb.size, comb.times)
        omega = 2 * np.pi * doppler[:, None, None]
        among, towards = (omega * np.subtract.outer(times, comb.times) for times in (comb.times, wanted))
        covariance, cross = j0(among), j0(towards)
        direct = np.exp(2j * np.pi * np.outer(shift, comb.times))
        if slope_gain is not None:
            # The gains' slopes are further observations. Their covariances are the derivatives of J0.
            rate = slope_gain * omega
            mixed, curved = rate * j1(among), rate**2 * (j0(among) - jv(2, among)) / 2
            covariance = np.block([[covariance, mixed], [-mixed, curved]])
            cross = np.concatenate([cross, rate * j1(towards)], axis=-1)
            direct = np.concatenate([direct, 2j * np.pi * slope_gain * shift[:, None] * direct], axis=-1)
        powers, self.modes = np.linalg.eigh(covariance)
        self.powers = powers.clip(0)
        self.to_symbols = cross @ self.modes
        self.direct_in_modes = np.einsum("ds,dsj->dj", direct, self.modes)
        self.direct_at_symbols = np.exp(2j * np.pi * np.outer(shift, wanted))


class _Family:
    """Proposals that all have a line of sight, or none has, fitted to one sample. Axes: proposal c, motion d,
    mode of the comb i, look r, mode of time j."""

    def __init__(self, comb: Comb, motions: _Motions, proposals: list[Proposal], folded: ComplexArray, noise: float):
        self.proposals, self._motions, ports = proposals, motions, len(comb.port_steps)
        paths = max(np.count_nonzero(proposal.powers) for proposal in proposals)
        self.delays, powers = np.zeros((2, len(proposals), paths))
        for row, proposal in enumerate(proposals):
            self.delays[row, : len(proposal.delays)] = proposal.delays[:paths]
            powers[row, : len(proposal.delays)] = proposal.powers[:paths]
        direct = np.array([proposal.direct_power for proposal in proposals])
        shares, (teeth, looks, positions) = window_shares(comb.grid, self.delays), folded.shape

        # The pilots have unit power, and what is not noise is the proposal's.
        scale = (
            teeth * max(1 - noise, 0.02) / (ports * (np.sum(powers * shares**2, axis=1) + direct * shares[:, 0] ** 2))
        )
        self._amplitudes = np.tile(np.sqrt(scale[:, None] * powers), ports)
        self._direct = scale * direct
        weights = self._amplitudes * np.tile(shares, ports)
        signatures = comb.signatures(self.delays).astype(float)
        gram = signatures @ signatures.swapaxes(1, 2)
        strengths, self._modes = np.linalg.eigh(gram * weights[:, :, None] * weights[:, None, :])
        strengths = strengths.clip(1e-9)
        self._roots = np.sqrt(strengths)
        onto_modes = (self._modes * weights[:, :, None] / self._roots[:, None, :]).swapaxes(1, 2)
        in_modes = (onto_modes @ (signatures @ folded.reshape(teeth, -1).view(float))).view(complex)

        energies = np.sum(np.abs(in_modes) ** 2, axis=-1)
        total = np.vdot(folded, folded).real
        noises = np.full((len(proposals), 1), noise)
        for _ in range(2):
            passed = strengths / (strengths + noises)
            misfit = total - np.sum(energies * passed * (2 - passed), axis=1)
            noises = np.maximum(misfit / (looks * positions * (teeth - passed.sum(axis=1))), LEAST_NOISE)[:, None]

        self._in_modes = in_modes.reshape(len(proposals), -1, looks, positions)
        outer = np.einsum("cirs,cirt->cist", self._in_modes, self._in_modes.conj()).real.reshape(
            len(proposals), -1, positions**2
        )
        pairs = np.einsum("dsj,dtj->stdj", motions.modes, motions.modes).reshape(positions**2, -1)
        # (c, i, d·j)
        self._precisions = 1 / (strengths[..., None] * motions.powers.ravel() + noises[..., None])
        fit = np.sum(looks * np.log(self._precisions) - (outer @ pairs) * self._precisions, axis=1)
        noise_left = noises[:, 0]
        outside = (
            looks * positions * (teeth - strengths.shape[1]) * np.log(noise_left)
            + (total - energies.sum(axis=1)) / noise_left
        )
        self.evidence = fit.reshape(len(proposals), -1, positions).sum(axis=-1) - outside[:, None]

        self._sight = None
        if direct.any():
            # (c, port, i): the direct path's signature, which lies among the modes, as a fading path shares its delay.
            self._sight = (onto_modes @ gram[:, :, ::paths]).swapaxes(1, 2) * shares[:, :1, None]
            shape = len(proposals), ports, -1, positions
            curvature = np.sum(
                (self._sight**2 @ self._precisions).reshape(shape) * np.abs(motions.direct_in_modes) ** 2, -1
            )
            seen = (self._sight[:, :, :, None] * in_modes[:, None]).view(float).swapaxes(2, 3) @ self._precisions[
                :, None
            ]
            seen = (seen[:, :, 0::2] + 1j * seen[:, :, 1::2]).reshape(
                len(proposals), ports, looks, positions, -1, positions
            )
            steer = (motions.modes * motions.direct_in_modes.conj()[:, None]).swapaxes(0, 1)
            matched = np.einsum("cprsdj,sdj->cpdr", seen, steer)
            stiffness = 1 / self._direct[:, None, None] + curvature
            self._direct_gains = matched / stiffness[..., None]
            gain = np.sum(np.abs(matched) ** 2, axis=-1) / stiffness - looks * np.log(
                stiffness * self._direct[:, None, None]
            )
            self.evidence += gain.sum(axis=1)
        self.evidence += motions.log_prior + np.array([[proposal.log_prior] for proposal in proposals])

    def gains(self, row: int, weights: FloatArray) -> ComplexArray:
        """Return one proposal's path gains, (port, path, look, symbol), averaged over motions with these weights."""
        motions, likely = self._motions, np.flatnonzero(weights > 1e-3 * weights.max())
        modes, looks, positions = self._in_modes.shape[1:]
        residual = self._in_modes[row].reshape(-1, positions) @ motions.modes[likely].swapaxes(0, 1).reshape(
            positions, -1
        )
        residual = residual.reshape(modes, looks, len(likely), positions)
        if self._sight is not None:
            direct = self._direct_gains[row][:, likely].swapaxes(1, 2)
            residual -= np.tensordot(self._sight[row].T, direct[..., None] * motions.direct_in_modes[likely], 1)
        residual *= self._precisions[row].reshape(modes, 1, -1, positions)[:, :, likely] * weights[likely, None]
        in_time = residual.reshape(modes * looks, -1) @ motions.to_symbols[likely].swapaxes(1, 2).reshape(
            -1, motions.to_symbols.shape[1]
        )
        to_paths = self._amplitudes[row, :, None] * self._modes[row] * self._roots[row]
        gains = (
            (to_paths @ in_time.reshape(modes, -1).view(float))
            .view(complex)
            .reshape(-1, self.delays.shape[1], looks, in_time.shape[1])
        )
        if self._sight is not None:
            gains[:, 0] += (direct * weights[likely]) @ motions.direct_at_symbols[likely]
        return gains


class Posterior:
    def __init__(self, comb: Comb, slope_gain: float | None = None) -> None:
        """With a `slope_gain`, each position's pilots are followed by virtual ones: its slopes times that gain."""
        self._comb = comb
        self._motions = {sight: _Motions(comb, sight, slope_gain) for sight in (False, True)}

    def __call__(self, folded: ComplexArray, proposals: list[Proposal], noise: float) -> tuple[Paths, list[Proposal]]:
        """Return the posterior mean of the paths, and the proposals that may yet be right, the likeliest first."""
        comb, grid = self._comb, self._comb.grid
        families = [
            _Family(comb, motions, members, folded, noise)
            for sight, motions in self._motions.items()
            if (members := [proposal for proposal in proposals if (proposal.direct_power > 0) == sight])
        ]
        peak = max(family.evidence.max() for family in families)
        delays, gains, total = [], [], 0.0
        ranked: list[tuple[float, Proposal]] = []
        for family in families:
            weights = np.exp(family.evidence - peak)
            ranked += zip(weights.sum(axis=1), family.proposals, strict=True)
            for row in np.flatnonzero(weights.sum(axis=1) > WORTH_AVERAGING):
                delays.append(family.delays[row])
                gains.append(family.gains(int(row), weights[row]))
                total += weights[row].sum()

        # A gain is that of a unit signature, whose phase is counted from the centre of its group's comb.
        all_delays, by_path = np.concatenate(delays), np.concatenate(gains, axis=1)
        by_path = by_path.reshape(*by_path.shape[:2], grid.rx, len(comb.first_ports), -1)
        own_centre = comb.centres - grid.pilots.subcarriers[comb.first_ports, 0]
        turns = (
            np.outer(all_delays, comb.centres - grid.subcarriers // 2) + np.outer(comb.port_delays, own_centre)[:, None]
        )
        by_path *= (np.exp(2j * np.pi * turns / comb.size) / (total * np.sqrt(comb.teeth)))[:, :, None, :, None]
        by_link = by_path.transpose(2, 3, 0, 4, 1).reshape(grid.rx, -1, by_path.shape[-1], len(all_delays))[
            :, : grid.tx
        ]
        paths = Paths(
            all_delays,
            delay_ramps(all_delays, grid.numerology),
            *np.split(by_link.astype(np.complex64), [grid.symbols], axis=2),
        )
        return paths, [
            proposal for weight, proposal in sorted(ranked, key=lambda pair: -pair[0]) if weight > WORTH_ANOTHER_LOOK
        ]
