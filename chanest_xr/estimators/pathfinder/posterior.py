"""Weighs all hypotheses on the delays and all Doppler spectra against each other, and averages their estimates."""

from dataclasses import dataclass

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.estimators.pathfinder import doppler
from chanest_xr.estimators.pathfinder.doppler import DopplerModel, Spectra
from chanest_xr.estimators.pathfinder.envelopes import EnvelopeHypothesis
from chanest_xr.estimators.pathfinder.evidence import Fit
from chanest_xr.estimators.pathfinder.geometry import Geometry
from chanest_xr.estimators.pathfinder.hypotheses import Channel, Hypothesis, PathHypothesis, Snapshots

WORTH_AVERAGING = 0.05
WORTH_WEIGHING_AGAIN = 1e-4
"""Both are odds against the likeliest hypothesis."""
LEAST_SPECTRUM_WEIGHT = 1e-3
MOST_UNRESOLVED = 0.5
MOST_ALIASED = 0.02
REFUTED = 12
REFUTED_SHARE = 0.15
"""A Doppler is not weighed again if its log posterior is so far below the likeliest one's, and by this share of it too.

On a strong signal the grid of Dopplers is coarse, so an alias may fit the pilots far better than the nearest true one.
"""
_NO_LOS = np.zeros((0, 0, 0), complex)


@dataclass(frozen=True)
class Member:
    """A hypothesis that has a part in the average."""

    hypothesis: Hypothesis
    fits: list[Fit]
    """One for each group of antenna modes."""
    weights: FloatArray
    """(spectrum, shift of the line of sight): those of all members sum to one."""


class Posterior:
    def __init__(
        self,
        geometry: Geometry,
        hypotheses: list[Hypothesis],
        groups: list[Snapshots],
        model: DopplerModel,
        favours_holding: bool,
        earlier: "Posterior | None" = None,
    ) -> None:
        """The first hypothesis suggests the frequency offset. An earlier posterior rules out some Dopplers."""
        self._geometry = geometry
        self._model = model
        self._hypotheses = hypotheses
        strongest = [Fit(hypothesis, groups[0], model.positions) for hypothesis in hypotheses]
        fits = [[fit, *(Fit(fit.hypothesis, group, model.positions, fit) for group in groups[1:])] for fit in strongest]
        self.spectra = spectra = self._propose_spectra(strongest[0], earlier)
        with_los = next((fit for fit in strongest if fit.hypothesis.los_power), None)
        self._los = with_los and model.los_shifts(_los_rows(with_los), spectra)

        log_priors = spectra.log_priors + np.array([[hypothesis.log_prior] for hypothesis in hypotheses])
        if favours_holding:
            floors = np.array(
                [[doppler.LS_NOISE * fit.noise + fit.snapshots.signal * fit.hypothesis.ls_error] for fit in strongest]
            )
            log_priors -= doppler.REGRET * np.log(floors + strongest[0].snapshots.signal * model.ls_errors(spectra))
        for row, fit in enumerate(strongest):
            if isinstance(fit.hypothesis, PathHypothesis) and fit.absorbed > MOST_UNRESOLVED:
                paths = fit.hypothesis.paths
                aliased = paths.powers @ ((paths.delays < geometry.delays[0]) | (paths.delays > geometry.delays[-1]))
                if aliased > MOST_ALIASED * paths.powers.sum():
                    log_priors[row] = -1e9
        self._scores = self._score(fits, log_priors[:, :, None])
        peak = max(score.max() for score in self._scores)
        weights = [np.exp(score - peak) for score in self._scores]
        self._odds = np.array([weight.sum() for weight in weights])
        worthy = np.flatnonzero(self._odds > WORTH_AVERAGING * self._odds.max())
        total = self._odds[worthy].sum()
        self.members = [Member(hypotheses[row], fits[row], weights[row] / total) for row in worthy]
        self.by_spectrum = sum(member.weights.sum(axis=1) for member in self.members)

    def _propose_spectra(self, fit: Fit, earlier: "Posterior | None") -> Spectra:
        snrs = fit.signals / fit.noise
        rows = fit.in_modes / fit.noise**0.5
        with_los = snrs
        if fit.hypothesis.los_power:
            with_los = (
                snrs + fit.snapshots.signal * fit.hypothesis.los_power / fit.noise * fit.hypothesis.los_steering[0] ** 2
            )
        signal = (rows * np.sqrt(with_los / (1 + with_los))[:, None, None]).reshape(-1, rows.shape[2])
        if earlier is None:
            return self._model.spectra(signal, None)
        spectra = self._model.spectra(signal, earlier._unrefuted())
        best = earlier.by_spectrum.argmax()
        fitted = (
            self._model.fitted(
                rows.reshape(signal.shape),
                with_los.repeat(rows.shape[1]),
                earlier.spectra.rows[best],
                earlier.spectra.offsets[best],
            )
            if self._model.positions > doppler.FITTED_ABOVE
            else None
        )
        return spectra + fitted if fitted else spectra

    def _score(self, fits: list[list[Fit]], log_priors: FloatArray) -> list[FloatArray]:
        """Return each hypothesis's log posterior, (spectrum, shift of the line of sight), but for a constant."""
        analysis, los = _side_by_side(self.spectra.analysis), self._los
        scores = []
        for hypothesis, by_group, score in zip(self._hypotheses, fits, log_priors, strict=True):
            if los and hypothesis.los_power:
                score = score + los.log_priors
            for fit in by_group:
                score += fit.evidence(analysis, self.spectra.powers, los and los.in_modes)
            scores.append(score)
        return scores

    @property
    def absorbed(self) -> float:
        """The share of the noise that the estimate takes in."""
        return sum(member.weights.sum() * member.fits[0].absorbed for member in self.members)

    def likeliest(self, most: int) -> list[Hypothesis]:
        """Return some of the hypotheses that may yet be right, the likeliest first."""
        least = WORTH_WEIGHING_AGAIN * self._odds.max()
        return [self._hypotheses[row] for row in np.argsort(-self._odds)[:most] if self._odds[row] >= least]

    def _unrefuted(self) -> BoolArray:
        """Return which of the model's Dopplers may yet be right."""
        allowed = np.zeros(len(self._model.dopplers), bool)
        for shifts in {score.shape[1] for score in self._scores}:
            scores = np.concatenate([score for score in self._scores if score.shape[1] == shifts], axis=1).max(axis=1)
            best = scores.max()
            allowed[self.spectra.rows[scores > best - REFUTED - REFUTED_SHARE * abs(best)]] = True
        return allowed

    def channel(self, targets: slice) -> Channel:
        """Return the posterior mean at some of the Doppler model's targets."""
        geometry = self._geometry
        likely = np.flatnonzero(self.by_spectrum > LEAST_SPECTRUM_WEIGHT * self.by_spectrum.max())
        estimator = _Estimator(self, likely, targets)
        delays, gains, unresolved = [np.zeros(0)], [], 0.0
        for member in self.members:
            hypothesis = member.hypothesis
            filtered, los = estimator(member)
            if isinstance(hypothesis, EnvelopeHypothesis):
                unresolved = unresolved + hypothesis.response(filtered)
            elif isinstance(hypothesis, PathHypothesis):
                delays.append(hypothesis.paths.delays)
                gains.append(hypothesis.gains(filtered.reshape(len(filtered), -1)))
                if los is not None:
                    gains[-1][:, 0] += los.reshape(geometry.ports, -1)
        times, pairs = filtered.shape[-1], len(geometry.first_ports)
        receivers = sum(fit.snapshots.values[:, :, 0, 0, 0].size for fit in member.fits)
        gains.append(np.zeros((geometry.ports, 0, receivers * pairs * times), np.complex64))
        all_delays = np.concatenate(delays)
        by_path = np.concatenate(gains, axis=1).reshape(geometry.ports, len(all_delays), receivers, pairs, times)
        return Channel(
            all_delays, geometry.at_first_subcarrier(by_path.transpose(2, 3, 0, 4, 1), all_delays), unresolved
        )


class _Estimator:
    """Takes members from the modes of time of the likely spectra to some targets."""

    def __init__(self, posterior: Posterior, likely: IntArray, targets: slice) -> None:
        spectra, los = posterior.spectra, posterior._los
        self._likely = likely
        self._powers = spectra.powers[likely]
        analysis = spectra.analysis[likely]
        self._analysis = _side_by_side(analysis)
        synthesis = analysis.conj().swapaxes(1, 2).astype(np.complex64) @ spectra.crosses[likely, :, targets]
        self._synthesis = synthesis.reshape(self._powers.size, -1)
        if los and any(member.hypothesis.los_power for member in posterior.members):
            self._los_in_modes = los.in_modes[likely]
            self._los_at_targets = posterior._model.steering(los.shifts[likely].ravel(), targets)

    def __call__(self, member: Member) -> tuple[ComplexArray, ComplexArray | None]:
        """Return the fading part, (mode, snapshot, target), and the line of sight's gains, (port, snapshot, target)."""
        weights = member.weights[self._likely]
        by_spectrum = weights.sum(axis=1)
        ports, targets = len(member.hypothesis.los_steering), self._synthesis.shape[1]
        fading, direct = [], []
        for fit in member.fits:
            los = _NO_LOS
            if ports:
                gains = fit.weighted_los_gains(self._likely, weights)
                los = gains @ self._los_in_modes
                direct.append((_side_by_side(gains) @ self._los_at_targets).reshape(ports, -1, targets))
            filtered = fit.filtered(self._analysis, self._powers, by_spectrum, los)
            fading.append((filtered @ self._synthesis).reshape(len(fit.signals), -1, targets))
        return np.concatenate(fading, axis=1), np.concatenate(direct, axis=1) if direct else None


def _side_by_side(by_spectrum: ComplexArray) -> ComplexArray:
    """Return (row, spectrum·column) from (spectrum, row, column)."""
    return by_spectrum.swapaxes(0, 1).reshape(by_spectrum.shape[1], -1)


def _los_rows(fit: Fit) -> ComplexArray:
    """Return the gains at the delay of the line of sight, (port·snapshot, observation), over noise of unit power."""
    steering = fit.hypothesis.los_steering
    modes, _, observations = fit.in_modes.shape
    scale = (fit.noise * steering[0] @ steering[0]) ** -0.5
    return (scale * steering @ fit.in_modes.reshape(modes, -1)).reshape(-1, observations)
