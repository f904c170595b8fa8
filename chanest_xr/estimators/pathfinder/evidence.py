"""The exact Gaussian evidence of a hypothesis on the delays under each Doppler spectrum, and its LMMSE estimate.

The pilots' covariance is (across frequency) ⊗ (across time) + noise. Both factors are diagonalised, so each pairing
costs a few operations a mode. A line of sight (LOS) adds a term of rank one.

Axes: port p, mode of frequency i, snapshot r, observation s, spectrum d, mode of time j, shift of the LOS k.
"""

import math

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.hypotheses import Hypothesis, Snapshots

LEAST_NOISE = 1e-6
MEASURABLE_ENERGY = 20
"""Below this energy of the signal, in units of one pilot's power, its level is too faint to refine."""
MARGIN = 3
LEAST_LEVEL = 0.05
"""Relative to the level that was expected."""


class Fit:
    """A hypothesis, with the levels of signal and noise that suit some snapshots."""

    def __init__(self, hypothesis: Hypothesis, snapshots: Snapshots, positions: int, strongest=None) -> None:
        self.hypothesis = hypothesis
        self.snapshots = snapshots
        self._projection = projection = hypothesis.project(snapshots)
        self.in_modes = projection.in_modes
        """(i, r, s)."""
        expected = snapshots.signal
        noise = hypothesis.noise
        if strongest:
            size = snapshots.values.size
            noise = strongest.noise
            expected = max(
                expected,
                (snapshots.energy / size - noise * (1 + MARGIN / size**0.5)) * snapshots.values.shape[-2] / positions,
            )
        if hypothesis.los_power and not snapshots.is_strongest:
            expected *= projection.pilots / hypothesis.eigenvalues.sum()
        is_measurable = not snapshots.is_strongest or snapshots.signal * snapshots.values.size > MEASURABLE_ENERGY
        self.level, self.noise = _level_and_noise(
            self.in_modes, hypothesis.eigenvalues, hypothesis.los_steering, projection.energy, projection.pilots,
            expected, noise, positions * is_measurable,
        )  # fmt: skip
        self.signals = self.level * hypothesis.eigenvalues
        """(i,): the power of the fading part."""

    @property
    def absorbed(self) -> float:
        """The share of the noise that the estimate takes in."""
        return (self.signals / (self.signals + self.noise)).sum() / self._projection.pilots

    def _in_time_modes(self, analysis: ComplexArray) -> ComplexArray:
        """Return (i, r, d·j) for an analysis (s, d·j)."""
        modes, snapshots, observations = self.in_modes.shape
        return (self.in_modes.reshape(-1, observations) @ analysis).reshape(modes, snapshots, -1)

    def evidence(self, analysis: ComplexArray, powers: FloatArray, los: ComplexArray | None) -> FloatArray:
        """Return the log likelihood, (d, k), less that of white noise.

        The spectra come as their analysis (s, d·j), their eigenvalues (d, j), and a LOS in their modes (d, k, j).
        """
        projection, hypothesis = self._projection, self.hypothesis
        in_time = self._in_time_modes(analysis)
        values = projection.pilots * self.in_modes[0].size
        white = max(projection.energy / values, LEAST_NOISE)
        of_noise = values * (1 + math.log(white / self.noise)) - projection.energy / self.noise
        evidence = _fading_evidence(in_time, self.signals, powers, self.noise) + of_noise
        if hypothesis.los_power:
            power = self.snapshots.signal * hypothesis.los_power
            self._los_gains, gained = _fit_los(
                in_time, self.signals, powers, self.noise, hypothesis.los_steering, los, power
            )
            evidence = evidence + gained
        return projection.weight * evidence

    def weighted_los_gains(self, likely: IntArray, weights: FloatArray) -> ComplexArray:
        """Return the gains of the LOS, (d, p·r, k), under the likely spectra, times their weights (d, k)."""
        return self._los_gains[likely] * weights[:, None]

    def filtered(
        self, analysis: ComplexArray, powers: FloatArray, weights: FloatArray, los: ComplexArray
    ) -> ComplexArray:
        """Return the fading part's modes over their variance, (i·r, d·j), times the weight of each spectrum.

        `los` is what the LOS puts in the modes of time, already weighted: (d, p·r, j).
        """
        in_time = self._in_time_modes(analysis)
        filtered = _filter(in_time, self.signals, powers, self.noise, weights, self.hypothesis.los_steering, los)
        return np.float32(self.level) * filtered.reshape(-1, powers.size)


@compiled
def _level_and_noise(
    in_modes: ComplexArray, eigenvalues: FloatArray, los_steering: FloatArray, energy: float, pilots: int,
    level: float, noise: float, positions: int,
) -> tuple[float, float]:  # fmt: skip
    """Return the power of the fading signal and of the noise, from guesses. Without positions the level stays."""
    modes, snapshots, observations = in_modes.shape
    fading, free = _without_los(in_modes, los_steering)
    outside = energy
    energies, at_positions = np.zeros(modes), np.zeros(modes)
    for mode in range(modes):
        for row in range(snapshots):
            for column in range(observations):
                outside -= _power(in_modes[mode, row, column])
                energies[mode] += _power(fading[mode, row, column])
                at_positions[mode] += _power(fading[mode, row, column]) * (column < positions)
    rows = snapshots * observations
    first_noise = _noise(energies, eigenvalues, free, outside, pilots, rows, level, noise)
    if not positions:
        return level, first_noise
    level = _refined_level(at_positions, eigenvalues, free, snapshots * positions, level, first_noise)
    return level, _noise(energies, eigenvalues, free, outside, pilots, rows, level, noise)


@compiled
def _power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@compiled
def _without_los(in_modes: ComplexArray, los_steering: FloatArray) -> tuple[ComplexArray, FloatArray]:
    """Return the snapshots with the LOS projected out, and the share of each mode that stays."""
    modes, snapshots, observations = in_modes.shape
    rest, free = in_modes.copy(), np.ones(modes)
    for steering in los_steering:
        length = 0.0
        for mode in range(modes):
            length += steering[mode] ** 2
        for mode in range(modes):
            free[mode] = max(free[mode] - steering[mode] ** 2 / length, 0.0)
        for row in range(snapshots):
            for column in range(observations):
                gain = 0j
                for mode in range(modes):
                    gain += steering[mode] * in_modes[mode, row, column]
                for mode in range(modes):
                    rest[mode, row, column] -= gain * (steering[mode] / length)
    return rest, free


@compiled
def _noise(
    energies: FloatArray, eigenvalues: FloatArray, free: FloatArray, outside: float, pilots: int, rows: int,
    level: float, noise: float,
) -> float:  # fmt: skip
    """Return what the hypothesis leaves unexplained, over the degrees of freedom that it leaves."""
    for _ in range(2):
        misfit, freedom = outside, float(pilots)
        for mode in range(len(energies)):
            stopped = noise / (level * eigenvalues[mode] + noise)
            misfit += energies[mode] * stopped**2
            freedom -= 1 - free[mode] * stopped
        noise = max(misfit / (rows * max(freedom, 0.1)), LEAST_NOISE)
    return noise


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
def _fading_evidence(in_time: ComplexArray, signals: FloatArray, powers: FloatArray, noise: float) -> FloatArray:
    """Return the log likelihood that the fading part adds to that of the noise alone: (d, 1)."""
    modes, snapshots, columns = in_time.shape
    flat_powers = powers.ravel()
    gained, determinants = np.zeros(columns), np.ones(columns)
    for mode in range(modes):
        snr = signals[mode] / noise
        for row in range(snapshots):
            values = in_time[mode, row]
            for column in range(columns):
                gained[column] += _power(values[column]) * (1 - 1 / (1 + snr * flat_powers[column])) / noise
        for column in range(columns):
            determinants[column] *= 1 + snr * flat_powers[column]
        # Logarithms are slow, so one serves as many factors as cannot overflow.
        if mode % 16 == 15 or mode == modes - 1:
            for column in range(columns):
                gained[column] -= snapshots * np.log(determinants[column])
                determinants[column] = 1
    evidence = np.zeros((len(powers), 1))
    for column in range(columns):
        evidence[column // powers.shape[1], 0] += gained[column]
    return evidence


@compiled
def _fit_los(
    in_time: ComplexArray, signals: FloatArray, powers: FloatArray, noise: float, steering: FloatArray,
    los: ComplexArray, los_power: float,
) -> tuple[ComplexArray, FloatArray]:  # fmt: skip
    """Return the posterior mean of the LOS's gains, (d, p·r, k), and the log likelihood that it adds, (d, k)."""
    spectra, shifts, time_modes = los.shape
    snapshots = in_time.shape[1]
    gains = np.zeros((spectra, len(steering) * snapshots, shifts), np.complex128)
    gained = np.zeros((spectra, shifts))
    for port in range(len(steering)):
        matched, information = _match_delay(in_time, signals, powers.ravel(), noise, steering[port])
        for spectrum in range(spectra):
            first = spectrum * time_modes
            for shift in range(shifts):
                wave = los[spectrum, shift]
                precision = 1 / los_power
                for mode in range(time_modes):
                    precision += information[first + mode] * _power(wave[mode])
                gained[spectrum, shift] -= snapshots * np.log(precision * los_power)
                for row in range(snapshots):
                    total = 0j
                    for mode in range(time_modes):
                        total += matched[row, first + mode] * wave[mode].conjugate()
                    gains[spectrum, port * snapshots + row, shift] = total * (1 / precision)
                    gained[spectrum, shift] += _power(total) / precision
    return gains, gained


@compiled
def _match_delay(
    in_time: ComplexArray, signals: FloatArray, powers: FloatArray, noise: float, steering: FloatArray
) -> tuple[ComplexArray, FloatArray]:
    """Return a steering vector's products with the snapshots, (r, d·j), and with itself, (d·j), both whitened."""
    modes, snapshots, columns = in_time.shape
    matched, information = np.zeros((snapshots, columns), np.complex128), np.zeros(columns)
    for mode in range(modes):
        for column in range(columns):
            weight = steering[mode] / (signals[mode] * powers[column] + noise)
            information[column] += weight * steering[mode]
            for row in range(snapshots):
                matched[row, column] += weight * in_time[mode, row, column]
    return matched, information


@compiled
def _filter(
    in_time: ComplexArray, signals: FloatArray, powers: FloatArray, noise: float, weights: FloatArray,
    steering: FloatArray, los: ComplexArray,
) -> ComplexArray:  # fmt: skip
    modes, snapshots, _ = in_time.shape
    spectra, time_modes = powers.shape
    filtered = np.empty((modes, snapshots, spectra, time_modes), np.complex64)
    for mode in range(modes):
        for row in range(snapshots):
            for spectrum in range(spectra):
                for time_mode in range(time_modes):
                    fading = weights[spectrum] * in_time[mode, row, spectrum * time_modes + time_mode]
                    for port in range(len(steering)):
                        fading -= steering[port, mode] * los[spectrum, port * snapshots + row, time_mode]
                    precision = 1 / (signals[mode] * powers[spectrum, time_mode] + noise)
                    filtered[mode, row, spectrum, time_mode] = fading * precision
    return filtered
