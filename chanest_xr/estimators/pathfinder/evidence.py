"""The exact Gaussian evidence of a hypothesis on the delays under each Doppler spectrum, and its LMMSE estimate.

The pilots' covariance is (across frequency) ⊗ (across time) + noise. Both factors are diagonalised, so each pairing
costs a few operations a mode. A line of sight (LOS) adds a term of rank one.

Axes: port p, mode of frequency i, snapshot r, observation s, spectrum d, mode of time j, shift of the LOS k, target t.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.doppler import LosShifts, Spectra
from chanest_xr.estimators.pathfinder.geometry import Geometry

LEAST_NOISE = 1e-6
MEASURABLE_ENERGY = 20
"""Below this energy of the signal, in units of one pilot's power, its level is too faint to refine."""
CAUTION = 0.8
"""The level is taken as so much lower, because NMSE weighs the errors of a faded channel most."""
LEAST_LEVEL = 0.05
"""Relative to the level that was expected."""
NOISE_MARGIN = 3
"""In standard deviations. Weak antenna modes with more power than that above the strongest one's noise hold signal."""


class Snapshots:
    """Pilots, (rx, patch, pair, s, pilot), in which a signal of one power is expected."""

    def __init__(self, geometry: Geometry, values: ComplexArray, signal: float) -> None:
        self.values = values
        self.signal = signal
        self.folded = geometry.fold(values)
        self.energy = float(np.vdot(self.folded, self.folded))


class Projection(NamedTuple):
    """Snapshots in the eigenvectors of a hypothesis."""

    in_modes: ComplexArray
    """(i, r, s)."""
    energy: float
    """Of all the snapshots, inside the modes or not."""
    pilots: int
    """In one snapshot."""
    weight: float = 1.0
    """Below one if the snapshots overlap."""


class Hypothesis(ABC):
    """A covariance across the pilots, diagonalised, for a signal of unit power on them."""

    log_prior: float
    eigenvalues: FloatArray
    noise: float
    """A first guess, as a share of the pilots' power."""
    ls_error: float
    """Roughly the error of interpolating such a channel linearly across frequency."""
    los_power: float = 0.0
    los_steering: FloatArray = np.zeros((0, 0))
    """(p, i)."""

    def of_sample(self, log_prior: float, noise: float) -> Self:
        """Return a copy for one sample. All else in a hypothesis may serve many."""
        own = object.__new__(type(self))
        own.__dict__ = vars(self) | {"log_prior": log_prior, "noise": noise}
        return own

    @abstractmethod
    def project(self, snapshots: Snapshots) -> Projection: ...


class Fit:
    """A hypothesis, with the levels of signal and noise that suit some snapshots."""

    def __init__(self, hypothesis: Hypothesis, snapshots: Snapshots, positions: int, strongest: "Fit | None") -> None:
        """`strongest` is the fit of the strongest antenna modes, if these snapshots are of weaker ones."""
        self.hypothesis, self.snapshots = hypothesis, snapshots
        self._projection = projection = hypothesis.project(snapshots)
        self.in_modes = projection.in_modes
        self.level, self.noise = snapshots.signal, hypothesis.noise
        """The power of the signal that the fading part stands for, and of the noise."""
        if strongest:
            self._guess_beside(strongest, positions)
        is_measurable = strongest is not None or snapshots.signal * snapshots.values.size > MEASURABLE_ENERGY
        self.level, self.noise, self.snrs, self.absorbed = _level_and_noise(
            projection,
            hypothesis.eigenvalues,
            hypothesis.los_steering,
            self.level,
            self.noise,
            positions * is_measurable,
        )
        """Also each mode's SNR, (i,), and the share of the noise that the estimate takes in."""

    def _guess_beside(self, strongest: "Fit", positions: int) -> None:
        values = self.snapshots.values
        self.noise = strongest.noise
        excess = self.snapshots.energy / values.size - self.noise * (1 + NOISE_MARGIN / values.size**0.5)
        self.level = max(self.level, excess * values.shape[-2] / positions)
        if self.hypothesis.los_power:
            # The LOS lies in the strongest mode, so all the signal here fades.
            self.level *= self._projection.pilots / self.hypothesis.eigenvalues.sum()

    @property
    def los_snr(self) -> float:
        return self.snapshots.signal * self.hypothesis.los_power / self.noise

    def _in_time_modes(self, spectra: Spectra) -> ComplexArray:
        """Return (i, r, d·j)."""
        modes, snapshots, observations = self.in_modes.shape
        return (self.in_modes.reshape(-1, observations) @ spectra.analysis).reshape(modes, snapshots, -1)

    def add_evidence(self, scores: FloatArray, spectra: Spectra, los: LosShifts | None) -> None:
        """Add the log likelihood, less that of white noise, to scores (d, k)."""
        in_time = self._in_time_modes(spectra)
        _add_fading(scores, self._projection, in_time, self.snrs, spectra.powers, self.noise)
        if los and self.hypothesis.los_power:
            matched, lengths = _match(in_time, self.snrs, spectra.powers, self.hypothesis.los_steering)
            self._los_gains = _add_los(scores, matched, lengths, los.in_modes, self.los_snr, self.noise)

    def los_gains(self, rows: IntArray, weights: FloatArray) -> ComplexArray:
        """Return the gains of the LOS, (d, p·r, k), under some rows of the spectra, times their weights (d, k)."""
        return self._los_gains[rows] * weights[:, None]

    def filtered(self, spectra: Spectra, weights: FloatArray, los: ComplexArray) -> ComplexArray:
        """Return the fading part's modes over their variance, (i·r, d·j), times the weights, (d, k), of each spectrum.

        `los` is what the LOS puts in the modes of time, already weighted: (d, p·r, j).
        """
        in_time, steering = self._in_time_modes(spectra), self.hypothesis.los_steering
        return _filter(in_time, self.snrs, spectra.powers, weights, steering, los, self.level / self.noise)


@compiled
def _energy(value: Any) -> float:
    return value.real * value.real + value.imag * value.imag


@compiled
def _level_and_noise(
    projection: Projection, eigenvalues: FloatArray, los: FloatArray, level: float, guess: float, positions: int
) -> tuple[float, float, FloatArray, float]:
    """Return the level, noise, SNRs and absorbed share of a `Fit`, from guesses. Without positions the level stays."""
    modes, snapshots, observations = projection.in_modes.shape
    fading, free = _without_los(projection.in_modes, los)
    outside, energies, of_gains = projection.energy, np.zeros(modes), np.zeros(modes)
    for mode, row, column in np.ndindex(fading.shape):
        outside -= _energy(projection.in_modes[mode, row, column])
        energies[mode] += _energy(fading[mode, row, column])
        of_gains[mode] += _energy(fading[mode, row, column]) * (column < positions)

    for refines in (positions > 0, False):
        # The noise is what the hypothesis leaves unexplained, over the degrees of freedom that it leaves.
        noise = guess
        for _ in range(2):
            misfit, freedom = outside, float(projection.pilots)
            for mode in range(modes):
                stopped = noise / (level * eigenvalues[mode] + noise)
                misfit += energies[mode] * stopped**2
                freedom -= 1 - free[mode] * stopped
            noise = max(misfit / (snapshots * observations * max(freedom, 0.1)), LEAST_NOISE)
        if refines:
            level = _refined_level(of_gains, eigenvalues, free, snapshots * positions, level, noise)
    level *= CAUTION
    snrs, absorbed = np.empty(modes), 0.0
    for mode in range(modes):
        snrs[mode] = level * eigenvalues[mode] / noise
        absorbed += snrs[mode] / (1 + snrs[mode]) / projection.pilots
    return level, noise, snrs, absorbed


@compiled
def _without_los(in_modes: ComplexArray, los: FloatArray) -> tuple[ComplexArray, FloatArray]:
    """Return the snapshots with the LOS's steering vectors, (p, i), projected out, and each mode's share that stays."""
    rest, free = in_modes.copy(), np.ones(len(in_modes))
    for steering in los:
        length, gains = 0.0, np.zeros(in_modes.shape[1:], np.complex128)
        for mode in range(len(steering)):
            length += steering[mode] ** 2
        for mode in range(len(steering)):
            free[mode] = max(free[mode] - steering[mode] ** 2 / length, 0.0)
        for mode, row, column in np.ndindex(in_modes.shape):
            gains[row, column] += steering[mode] / length * in_modes[mode, row, column]
        for mode, row, column in np.ndindex(in_modes.shape):
            rest[mode, row, column] -= steering[mode] * gains[row, column]
    return rest, free


@compiled
def _refined_level(
    energies: FloatArray, eigenvalues: FloatArray, free: FloatArray, rows: int, level: float, noise: float
) -> float:
    """Return the level after a step of Fisher scoring. Its prior has the present level as mean and as deviation."""
    excess, information = 1 / level, 1 / level**2
    for mode in range(len(energies)):
        weight = eigenvalues[mode] / (level * eigenvalues[mode] + noise) ** 2
        excess += weight * (energies[mode] - rows * free[mode] * noise)
        information += rows * weight * eigenvalues[mode] * free[mode]
    return max(excess / information, LEAST_LEVEL * level)


@compiled
def _add_fading(
    scores: FloatArray,
    projection: Projection,
    in_time: ComplexArray,
    snrs: FloatArray,
    powers: FloatArray,
    noise: float,
) -> None:
    """Add the log likelihood of fading paths and noise, less that of white noise, to scores (d, k)."""
    modes, snapshots, columns = in_time.shape
    by_column, values = powers.ravel(), projection.pilots * snapshots * powers.shape[1]
    white = max(projection.energy / values, LEAST_NOISE)
    evidence = np.full(len(powers), values * (1 + np.log(white / noise)) - projection.energy / noise)
    explained, determinants = np.zeros(columns), np.ones(columns)
    for mode in range(modes):
        snr = snrs[mode]
        for row in range(snapshots):
            of_row = in_time[mode, row]
            for column in range(columns):
                explained[column] += _energy(of_row[column]) * (1 - 1 / (1 + snr * by_column[column]))
        for column in range(columns):
            determinants[column] *= 1 + snr * by_column[column]
        # Logarithms are slow, so one serves as many factors as cannot overflow.
        if mode % 24 == 23 or mode == modes - 1:
            for column in range(columns):
                gained = explained[column] / noise - snapshots * np.log(determinants[column])
                evidence[column // powers.shape[1]] += gained
                explained[column], determinants[column] = 0, 1
    for spectrum, shift in np.ndindex(scores.shape):
        scores[spectrum, shift] += projection.weight * evidence[spectrum]


@compiled
def _match(
    in_time: ComplexArray, snrs: FloatArray, powers: FloatArray, los: FloatArray
) -> tuple[ComplexArray, FloatArray]:
    """Return the products of the LOS's steering vectors with the snapshots, (p, r, d·j), and with themselves, (p, d·j).

    Both are weighted by the noise over the variance of the fading part and the noise.
    """
    modes, snapshots, columns = in_time.shape
    by_column = powers.ravel()
    matched, lengths = np.zeros((len(los), snapshots, columns), np.complex128), np.zeros((len(los), columns))
    for port, mode, column in np.ndindex((len(los), modes, columns)):
        weight = los[port, mode] / (1 + snrs[mode] * by_column[column])
        lengths[port, column] += weight * los[port, mode]
        for row in range(snapshots):
            matched[port, row, column] += weight * in_time[mode, row, column]
    return matched, lengths


@compiled
def _add_los(
    scores: FloatArray, matched: ComplexArray, lengths: FloatArray, waves: ComplexArray, snr: float, noise: float
) -> ComplexArray:
    """Add the LOS's log likelihood to scores (d, k), and return the posterior mean of its gains, (d, p·r, k).

    `waves` holds a LOS of unit gain in the modes of time, (d, k, j), and the rest comes from `_match`.
    """
    ports, snapshots, _ = matched.shape
    spectra, shifts, modes = waves.shape
    gains = np.empty((spectra, ports * snapshots, shifts), np.complex128)
    for port, spectrum, shift in np.ndindex((ports, spectra, shifts)):
        first, precision = spectrum * modes, 1 / snr
        for mode in range(modes):
            precision += lengths[port, first + mode] * _energy(waves[spectrum, shift, mode])
        scores[spectrum, shift] -= snapshots * np.log(precision * snr)
        for row in range(snapshots):
            product = 0j
            for mode in range(modes):
                product += matched[port, row, first + mode] * waves[spectrum, shift, mode].conjugate()
            gains[spectrum, port * snapshots + row, shift] = product * (1 / precision)
            scores[spectrum, shift] += _energy(product) / (precision * noise)
    return gains


@compiled
def _filter(
    in_time: ComplexArray, snrs: FloatArray, powers: FloatArray, weights: FloatArray, steering: FloatArray,
    los: ComplexArray, scale: float,
) -> ComplexArray:  # fmt: skip
    modes, snapshots, columns = in_time.shape
    filtered = np.empty((modes * snapshots, columns), np.complex128)
    for mode, row, spectrum in np.ndindex((modes, snapshots, len(powers))):
        weight = weights[spectrum].sum()
        for time_mode in range(powers.shape[1]):
            column = spectrum * powers.shape[1] + time_mode
            fading = weight * in_time[mode, row, column]
            for port in range(len(steering)):
                fading -= steering[port, mode] * los[spectrum, port * snapshots + row, time_mode]
            filtered[mode * snapshots + row, column] = fading * (scale / (1 + snrs[mode] * powers[spectrum, time_mode]))
    return filtered
