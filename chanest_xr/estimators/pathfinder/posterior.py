"""Weighs all hypotheses on the delays and all Doppler spectra against each other, and averages their estimates.

An error counts relative to that of least squares (LS) under the same hypothesis. So where the pilots cannot tell, as
with one pilot symbol, the estimate is that for a slow and short channel, which LS serves well.
"""

from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.estimators.pathfinder.doppler import DopplerModel, Spectra, side_by_side
from chanest_xr.estimators.pathfinder.envelopes import Envelope
from chanest_xr.estimators.pathfinder.evidence import Fit, Hypothesis, Snapshots
from chanest_xr.estimators.pathfinder.geometry import Channel, Geometry
from chanest_xr.estimators.pathfinder.paths import Paths

LS_EXPONENT = 2
LS_EXPONENT_IF_SPARSE = 4
LS_NOISE = 5
"""An error is divided by a power of LS's, in which the noise counts so many times. At a low SNR all are alike."""
MOST_UNRESOLVED = 0.5
MOST_ALIASED = 0.02
"""Paths that absorb so much of the noise would fit any pilots, so they may put only this share of power on aliases."""
WORTH_AVERAGING = 0.05
WORTH_WEIGHING_AGAIN = 1e-4
"""Both are odds against the likeliest hypothesis."""
WEIGHED_AGAIN = 3
LEAST_OFFSET_WEIGHT = 0.05
"""A frequency offset with less is not weighed again."""
LEAST_SPECTRUM_ODDS = 1e-3
REFUTED = 12
REFUTED_SHARE = 0.15
"""A Doppler is not weighed again if its log posterior is so far below the likeliest one's, and by this share of it too.

On a strong signal the grid of Dopplers is coarse, so an alias may fit the pilots far better than the nearest true one.
"""
_NO_LOS = np.zeros((0, 0, 0), complex)


class Member(NamedTuple):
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
        model: DopplerModel,
        hypotheses: list[Hypothesis],
        groups: list[Snapshots],
        earlier: "Posterior | None",
    ) -> None:
        """The first hypothesis suggests the frequency offset. An earlier posterior rules out some Dopplers."""
        self._geometry, self._model, self._hypotheses = geometry, model, hypotheses
        strongest = [Fit(hypothesis, groups[0], model.positions, None) for hypothesis in hypotheses]
        fits = [[fit, *(Fit(fit.hypothesis, group, model.positions, fit) for group in groups[1:])] for fit in strongest]
        self.spectra = self._propose_spectra(strongest[0], earlier)
        with_los = next((fit for fit in strongest if fit.hypothesis.los_power), None)
        self._los = model.los_shifts(_los_rows(with_los), self.spectra) if with_los else None

        self._has_los = np.array([hypothesis.los_power > 0 for hypothesis in hypotheses])
        self._scores = self._log_priors(strongest)
        """The log posterior, (hypothesis, spectrum, shift of the line of sight), but for a constant."""
        for scores, by_group in zip(self._scores, fits, strict=True):
            for fit in by_group:
                fit.add_evidence(scores, self.spectra, self._los)
        weights = np.exp(np.maximum(self._scores - self._scores.max(), -100))
        self._odds = weights.sum(axis=(1, 2))
        (worthy,) = (self._odds > WORTH_AVERAGING * self._odds.max()).nonzero()
        weights = weights[worthy] / self._odds[worthy].sum()
        self.members = [Member(hypotheses[row], fits[row], own) for row, own in zip(worthy, weights, strict=True)]
        self._by_spectrum = weights.sum(axis=(0, 2))
        self.best = strongest[self._odds.argmax()]
        """The likeliest hypothesis's fit to the strongest antenna modes."""

    def _propose_spectra(self, fit: Fit, earlier: "Posterior | None") -> Spectra:
        model, snrs = self._model, fit.snrs
        if fit.hypothesis.los_power:
            snrs = snrs + fit.los_snr * fit.hypothesis.los_steering[0] ** 2
        snrs = snrs.repeat(fit.in_modes.shape[1])
        rows = fit.in_modes.reshape(len(snrs), -1) / fit.noise**0.5
        signal = rows * np.sqrt(snrs / (1 + snrs))[:, None]
        if not earlier:
            return model.jakes_spectra(signal, None, True)
        may_move = model.is_sparse or earlier._by_spectrum @ (earlier.spectra.offsets != 0) > LEAST_OFFSET_WEIGHT
        spectra = model.jakes_spectra(signal, earlier._unrefuted(), may_move)
        if model.is_long:
            return spectra + model.fitted_spectrum(
                rows, snrs, earlier.spectra[earlier._by_spectrum.argmax(keepdims=True)]
            )
        return spectra

    def _log_priors(self, fits: list[Fit]) -> FloatArray:
        """Return the log prior times the weight of an error, (hypothesis, spectrum, shift)."""
        log_priors = self.spectra.log_priors + [[fit.hypothesis.log_prior] for fit in fits]
        # A second weighing may have nothing else left.
        if not all(guessing := [self._guesses_aliases(fit) for fit in fits]):
            log_priors[guessing] = -np.inf
        if not self._model.predicts:
            across_frequency = [[LS_NOISE * fit.noise / fit.snapshots.signal + fit.hypothesis.ls_error] for fit in fits]
            log_priors -= (LS_EXPONENT_IF_SPARSE if self._model.is_sparse else LS_EXPONENT) * np.log(
                self._model.ls_errors(self.spectra) + across_frequency
            )
        if not self._los:
            return log_priors[:, :, None]
        # Without a line of sight, all its shifts are alike.
        of_shifts = np.where(self._has_los[:, None, None], self._los.log_priors, -np.log(self._los.shifts.shape[1]))
        return log_priors[:, :, None] + of_shifts

    def _guesses_aliases(self, fit: Fit) -> bool:
        paths, searched = fit.hypothesis, self._geometry.delays
        if not isinstance(paths, Paths) or paths.found or fit.absorbed <= MOST_UNRESOLVED:
            return False
        is_aliased = (paths.delays < searched[0]) | (paths.delays > searched[-1])
        return paths.powers @ is_aliased > MOST_ALIASED * paths.powers.sum()

    def likeliest(self) -> list[Hypothesis]:
        """Return the members, and a few more hypotheses that may yet be right. The likeliest comes first."""
        rows = (-self._odds).argsort()[: max(len(self.members), WEIGHED_AGAIN)]
        return [self._hypotheses[row] for row in rows if self._odds[row] >= WORTH_WEIGHING_AGAIN * self._odds[rows[0]]]

    def _unrefuted(self) -> BoolArray:
        """Return which of the model's Dopplers may yet be right, without a line of sight or with one."""
        allowed = np.zeros(len(self._model.dopplers), bool)
        by_hypothesis = self._scores.max(axis=2)
        for has_los in set(self._has_los):
            scores = by_hypothesis[self._has_los == has_los].max(axis=0)
            best = scores.max()
            allowed[self.spectra.dopplers[scores > best - REFUTED - REFUTED_SHARE * abs(best)]] = True
        return allowed

    def channel(self, targets: slice) -> Channel:
        """Return the posterior mean at some of the Doppler model's targets."""
        (likely,) = (self._by_spectrum > LEAST_SPECTRUM_ODDS * self._by_spectrum.max()).nonzero()
        spectra = self.spectra[likely]
        synthesis = spectra.synthesis(targets)
        channel, times = Channel(self._geometry), synthesis.shape[1]
        if self._los and any(member.hypothesis.los_power for member in self.members):
            los_in_modes = self._los.in_modes[likely]
            los_at_targets = self._model.steering(self._los.shifts[likely].ravel(), targets)
        for hypothesis, fits, weights in self.members:
            weights, fading, direct = weights[likely], [], []
            for fit in fits:
                los = _NO_LOS
                if hypothesis.los_power:
                    gains = fit.los_gains(likely, weights)
                    los = gains @ los_in_modes
                    direct.append((side_by_side(gains) @ los_at_targets).reshape(self._geometry.ports, -1))
                fading.append((fit.filtered(spectra, weights, los) @ synthesis).reshape(len(fit.snrs), -1))
            if isinstance(hypothesis, Envelope):
                channel.unresolved = channel.unresolved + hypothesis.response(_joined(fading), times)
            elif isinstance(hypothesis, Paths):
                gains = hypothesis.gains(_joined(fading))
                if direct:
                    gains[:, 0] += _joined(direct)
                channel.add_paths(hypothesis.delays, gains, times)
        return channel


def _joined(by_group: list[ComplexArray]) -> ComplexArray:
    return by_group[0] if len(by_group) == 1 else np.concatenate(by_group, axis=1)


def _los_rows(fit: Fit) -> ComplexArray:
    """Return the gains at the delay of the line of sight, (port·snapshot, observation), over noise of unit power."""
    steering = fit.hypothesis.los_steering
    modes, _, observations = fit.in_modes.shape
    scale = (fit.noise * steering[0] @ steering[0]) ** -0.5
    return (scale * steering @ fit.in_modes.reshape(modes, -1)).reshape(-1, observations)
