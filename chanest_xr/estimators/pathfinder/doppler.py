"""Hypotheses on how the paths' gains change with time. Shifts are in subcarrier spacings, and times in FFT lengths.

A fading path has Jakes' spectrum, perhaps moved by a carrier frequency offset. In a long frame it may instead have a
spectrum that is fitted to the sample. A line of sight (LOS) has one shift.

A *position* is a pilot symbol, or a pair of them that share a code. The *observations* are the gains at the positions,
and perhaps then their slopes, times the slope gain. The *targets* are the gains at the symbols' middles, and then the
gains and the slopes at the positions.

Axes: spectrum d, observation s, mode of time j, target t, shift of the LOS k.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import j0, j1

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.phy.profiles import LINE_OF_SIGHT_DOPPLER

USUAL_DOPPLER = 1 / 12
"""5 kHz at 60 kHz."""
USUAL_STEPS = 16
STILL_PRIOR = 0.01
SLOW_PRIOR = 0.04
FASTER_PRIOR = 0.01
"""Beside a prior of one that is spread evenly over the usual Dopplers. The last two are even in the logarithm."""
USUAL_PRIOR_IF_SPARSE = 0.01
"""Takes the place of that one if the pilots span little of a slot, since only slow users are given such pilots."""
OFFSET_PRIOR = 0.03
OFFSET_DEVIATION = 0.02

LOS_SHIFTS = np.array([LINE_OF_SIGHT_DOPPLER, 0.5, -0.5])
LOS_DEVIATIONS = np.array([0, 0.35, 0.35])
LOS_PRIORS = np.array([0.8, 0.1, 0.1])
"""A LOS comes as in the TDL tables, or from ahead, or from behind. Its shift is a share of the Doppler."""
MOST_SHIFTS = 4096
MOST_ROWS = 32
"""So many shifts are searched, and more rows than this are first reduced to their strongest eigenvectors."""

MOST_SLOT_POSITIONS = 5
"""With more positions, the grid of Dopplers is finer, and a spectrum is fitted."""
MOST_LINES = 160
FITTING_ROUNDS = 6
FITTING_PRIOR = 3.0
"""The weight, in observations, that holds a fitted spectrum to a flat one."""
PARAMETER_COST = 1.5
"""The log evidence that a fitted spectrum pays for each degree of freedom."""


@dataclass(frozen=True)
class Timing:
    """When a patch's pilots see the channel, and when it is wanted."""

    positions: tuple[float, ...]
    symbols: tuple[float, ...]
    """The middles of the symbols of its slots, and of the slots ahead."""
    slots: int
    allocated: tuple[int, ...]
    """The symbols of a slot that are sent."""
    predicts: bool
    slope_gain: float


class Spectra:
    """Covariances in time of a fading gain of unit power."""

    def __init__(self, *fields: np.ndarray) -> None:
        self._fields = fields
        self.log_priors, self.dopplers, self.offsets, self.crosses, self.powers, self._modes = fields
        """The first three are (d,), and `dopplers` are places in the model's grid. `crosses`, (d, t, s), is the
        covariance of the targets with the observations. Among these it has the eigenvalues `powers`, (d, j)."""
        self.analysis = side_by_side(self._modes).conj().astype(complex, copy=False)
        """(s, d·j): takes observations into the modes."""

    def __getitem__(self, chosen: BoolArray | IntArray) -> "Spectra":
        return Spectra(*[values[chosen] for values in self._fields])

    def __add__(self, other: "Spectra") -> "Spectra":
        return Spectra(*map(np.concatenate, zip(self._fields, other._fields, strict=True)))

    def in_modes(self, observations: ComplexArray) -> ComplexArray:
        """Return (d, ·, j) from (d, ·, s)."""
        return observations @ self._modes.conj()

    def synthesis(self, targets: slice) -> ComplexArray:
        """Return the covariance of some targets with the modes: (d·j, t)."""
        return side_by_side(self.crosses[:, targets] @ self._modes).T


def side_by_side(by_spectrum: ComplexArray) -> ComplexArray:
    """Return (row, d·column) from (d, row, column)."""
    return by_spectrum.swapaxes(0, 1).reshape(by_spectrum.shape[1], -1)


class LosShifts(NamedTuple):
    """The shifts that a LOS may have beside each spectrum, (d, k)."""

    shifts: FloatArray
    log_priors: FloatArray
    in_modes: ComplexArray
    """(d, k, j): a LOS of unit gain."""


class DopplerModel:
    """Proposes the spectra to try on some positions. With `reads_slopes`, their slopes are observed too."""

    def __init__(self, timing: Timing, reads_slopes: bool) -> None:
        self.positions, self.symbols, self.predicts = len(timing.positions), len(timing.symbols), timing.predicts
        self.is_long = self.positions > MOST_SLOT_POSITIONS
        self._slope_gain = timing.slope_gain
        self._times = np.array(timing.symbols + 2 * timing.positions)
        self._is_slope = np.arange(len(self._times)) >= self.symbols + self.positions
        self._observed = slice(self.symbols, self.symbols + self.positions * (1 + reads_slopes))
        self._span = float(np.ptp(self._times))

        in_slot, allocated = timing.positions[: self.positions // timing.slots], self._times[list(timing.allocated)]
        farthest = max(in_slot[0] - allocated[0], allocated[-1] - in_slot[-1])
        self.is_sparse = farthest > in_slot[-1] - in_slot[0] and not timing.predicts
        """Whether a slot's positions span less time than lies beyond them."""
        self._los_log_priors = np.log([1e-9, 0.5, 0.5] if self.is_sparse else LOS_PRIORS)
        self.dopplers, self._steps, log_priors = self._doppler_grid()
        crosses = np.array([self._jakes(doppler) for doppler in self.dopplers])
        self._table = self._spectra(log_priors, np.arange(len(crosses)), 0.0, crosses)
        self._ls_weights = self._weigh_ls_error(timing)

    def _doppler_grid(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return Dopplers from zero to half a spacing, the steps between them, and their log prior."""
        dopplers = [0.0, 0.001 / self._span]
        while (last := dopplers[-1]) < 0.5:
            growth = 2 if last * self._span < 0.02 else 0.2 if self.is_long else 0.6
            dopplers.append(
                last + min(growth * last, USUAL_DOPPLER / USUAL_STEPS) if last < USUAL_DOPPLER else 1.25 * last
            )
        grid, steps = np.array(dopplers), np.gradient(dopplers)
        is_usual, log_steps = grid < USUAL_DOPPLER, np.append(0, steps[1:] / grid[1:])
        parts = [grid == 0, log_steps * is_usual, steps * is_usual, log_steps * ~is_usual]
        usual = USUAL_PRIOR_IF_SPARSE if self.is_sparse else 1
        prior = np.array([STILL_PRIOR, SLOW_PRIOR, usual, FASTER_PRIOR]) @ [part / part.sum() for part in parts]
        return grid, steps, np.log(prior / prior.sum())

    def _jakes(self, doppler: float) -> FloatArray:
        """Return the covariance of the targets with the observations, (t, s). Those of slopes are J0's derivatives."""
        radians = 2 * np.pi * doppler * np.subtract.outer(self._times, self._times[self._observed])
        rate = 2 * np.pi * doppler * self._slope_gain
        value, first = j0(radians), -rate * j1(radians)
        second = rate**2 * (np.divide(j1(radians), radians, out=np.full_like(value, 0.5), where=radians != 0) - value)
        of_gains, of_slopes = np.where(self._is_slope[self._observed], [-first, -second], [value, first])
        return np.where(self._is_slope[:, None], of_slopes, of_gains)

    def _spectra(self, log_priors: FloatArray, dopplers: IntArray, offset: float, crosses: ComplexArray) -> Spectra:
        powers, modes = np.linalg.eigh(crosses[:, self._observed])
        return Spectra(log_priors, dopplers, np.full(len(dopplers), offset), crosses, np.maximum(powers, 0), modes)

    def _weigh_ls_error(self, timing: Timing) -> FloatArray:
        """Return the weights on a spectrum's crosses that add up to `ls_errors`, less one. One slot stands for all."""
        count, allocated = self.positions // timing.slots, list(timing.allocated)
        by_position = np.array(
            [np.interp(self._times[allocated], timing.positions[:count], unit) for unit in np.eye(count)]
        )
        weights = np.zeros(self._table.crosses.shape[1:])
        weights[allocated, :count] = -2 * by_position.T
        weights[self.symbols : self.symbols + count, :count] = by_position @ by_position.T
        return weights.ravel() / len(allocated)

    def ls_errors(self, spectra: Spectra) -> FloatArray:
        """Return the error of interpolating linearly between a slot's positions, under each spectrum."""
        return np.abs(1 + spectra.crosses.reshape(len(spectra.powers), -1).real @ self._ls_weights)

    def steering(self, shifts: FloatArray, targets: slice) -> ComplexArray:
        """Return some targets, (shift, t), of a path of unit gain with each shift."""
        return _steering(shifts, self._times[targets], self._is_slope[targets], self._slope_gain)

    def jakes_spectra(self, rows: ComplexArray, allowed: BoolArray | None, may_move: bool) -> Spectra:
        """Return Jakes' spectra at the allowed Dopplers, and moved ones too if rows (·, s) suggest a frequency offset.

        The rows hold the signal, over noise of unit power.
        """
        spectra = self._table if allowed is None else self._table[allowed]
        if not may_move:
            return spectra
        peaks, without_offset = self._peaks(rows)
        offset, log_prior, log_likelihood = _likeliest_shift(peaks, 0.0, OFFSET_DEVIATION)
        log_prior += np.log(OFFSET_PRIOR)
        if log_prior + log_likelihood < without_offset:
            return spectra
        every_second = np.arange(0, min(spectra.dopplers[-1], self.dopplers.searchsorted(USUAL_DOPPLER)) + 1, 2)
        log_priors = self._table.log_priors[every_second] + log_prior + np.log(2)
        return spectra + self._spectra(log_priors, every_second, offset, self._moved(every_second, offset))

    def _moved(self, dopplers: IntArray, offset: float) -> ComplexArray:
        """Return the crosses of Jakes' spectra round a frequency offset. It turns each gain, and adds to its slope."""
        crosses, count = self._table.crosses[dopplers].astype(complex), self.positions
        added, turns = 2j * np.pi * offset * self._slope_gain, np.exp(2j * np.pi * offset * self._times)
        crosses[:, -count:] += added * crosses[:, -2 * count : -count]
        crosses[:, :, count:] -= added * crosses[:, :, :-count]
        return crosses * (turns[:, None] * turns[self._observed].conj())

    def fitted_spectrum(self, rows: ComplexArray, snrs: FloatArray, jakes: Spectra) -> Spectra:
        """Return a spectrum of lines that is fitted to rows (·, s) with these SNRs, in the band of one of Jakes'.

        Return none if that band is too wide for the frame's span.
        """
        reach = 1.2 * self.dopplers[jakes.dopplers[0]] + 0.3 / self._span
        lines = int(6 * reach * self._span) + 8
        if lines > MOST_LINES:
            return self._table[jakes.dopplers[:0]]
        at_targets = self.steering(jakes.offsets[0] + np.linspace(-reach, reach, lines), slice(None))
        steering, powers = at_targets[:, self._observed], np.full(lines, 1 / lines)
        for _ in range(FITTING_ROUNDS):
            # At the likelihood's peak, the whitened rows put as much on each line as the spectrum expects.
            eigenvalues, modes = np.linalg.eigh(steering.T * powers @ steering.conj())
            in_modes, precisions = steering @ modes.conj(), 1 / (1 + np.outer(snrs, eigenvalues.clip(0)))
            seen = snrs @ np.abs((rows @ modes.conj() * precisions) @ in_modes.conj().T) ** 2
            expected = np.abs(in_modes) ** 2 @ (snrs @ precisions)
            pull = FITTING_PRIOR / (lines * powers)
            powers = (powers * seen + pull / lines) / (expected + pull)
        log_prior = -PARAMETER_COST * (1 + np.sum(eigenvalues * snrs.sum() > 1, keepdims=True))
        crosses = at_targets.T * (powers / powers.sum()) @ steering.conj()
        return self._spectra(log_prior, jakes.dopplers, jakes.offsets[0], crosses[None])

    def los_shifts(self, rows: ComplexArray, spectra: Spectra) -> LosShifts:
        """Return the likeliest shifts of a LOS whose gains are rows (·, s), over noise of unit power."""
        dopplers, steps = self.dopplers[spectra.dopplers], self._steps[spectra.dopplers]
        shifts, log_priors = _los_shifts(self._peaks(rows)[0], dopplers, steps, spectra.offsets)
        observations = self.steering(shifts.ravel(), self._observed).reshape(*shifts.shape, -1)
        return LosShifts(shifts, log_priors + self._los_log_priors, spectra.in_modes(observations))

    def _peaks(self, rows: ComplexArray) -> tuple[FloatArray, float]:
        """Return each peak of the log likelihood of one shift, and the log likelihood of no shift.

        A peak is its shift, its height and its curvature. What the highest leaves of the rows counts as noise.
        """
        energies = np.vecdot(rows, rows).real
        energy = energies.sum()
        freedom = energy**2 / (energies @ energies + 1e-300) * max(rows.shape[1] - 1, 1)
        if len(rows) > MOST_ROWS:
            powers, vectors = np.linalg.eigh(rows.T @ rows.conj())
            rows = (vectors * np.sqrt(powers.clip(0))).T[-MOST_ROWS // 4 :].copy()
        peaks, at_zero = _peaks(rows, self._times[self._observed], self._is_slope[self._observed], self._slope_gain)
        noise = max((energy - peaks[:, 1].max(initial=at_zero)) / freedom, 1)
        peaks[:, 1:] /= noise
        return peaks, at_zero / noise


@compiled
def _steering(shifts: FloatArray, times: FloatArray, is_slope: BoolArray, slope_gain: float) -> ComplexArray:
    waves = np.empty((len(shifts), len(times)), np.complex128)
    for row, column in np.ndindex(waves.shape):
        radians = 2 * np.pi * shifts[row]
        wave = complex(np.cos(radians * times[column]), np.sin(radians * times[column]))
        waves[row, column] = 1j * radians * slope_gain * wave if is_slope[column] else wave
    return waves


@compiled
def _explained(rows: ComplexArray, waves: ComplexArray) -> FloatArray:
    """Return the energy of rows (·, s) that each of some waves (·, s) explains."""
    energies = np.zeros(len(waves))
    for wave, row in np.ndindex((len(waves), len(rows))):
        product, length = 0j, 0.0
        for column in range(rows.shape[1]):
            product += waves[wave, column].conjugate() * rows[row, column]
            length += waves[wave, column].real ** 2 + waves[wave, column].imag ** 2
        energies[wave] += (product.real**2 + product.imag**2) / length
    return energies


@compiled
def _peaks(rows: ComplexArray, times: FloatArray, is_slope: BoolArray, slope_gain: float) -> tuple[FloatArray, float]:
    """Return the shift, height and curvature of the high peaks of the rows' periodogram, and its height at zero."""
    step = 1 / (4 * max(times[-1] - times[0], 4))
    half = min(int(0.4 / step), MOST_SHIFTS // 2)
    shifts = np.arange(-half, half + 1) * step
    heights = _explained(rows, _steering(shifts, times, is_slope, slope_gain))
    peaks, count, least = np.empty((half, 3)), 0, 0.5 * heights.max()
    for place in range(1, 2 * half):
        before, at, after = heights[place - 1], heights[place], heights[place + 1]
        if at > before * (1 + 1e-12) and at >= after and at > least:
            # Parabolas through ever closer points climb the peak.
            shift, width, curvature = shifts[place], step, 0.0
            for _ in range(3):
                curvature = max(2 * at - before - after, 1e-30) / width**2
                shift += min(max((after - before) / (2 * width * curvature), -width), width)
                width /= 4
                around = np.array([shift - width, shift, shift + width])
                before, at, after = _explained(rows, _steering(around, times, is_slope, slope_gain))
            peaks[count, 0], peaks[count, 1], peaks[count, 2] = shift, at, curvature
            count += 1
    return peaks[:count], heights[half]


@compiled
def _likeliest_shift(peaks: FloatArray, mean: float, deviation: float) -> tuple[float, float, float]:
    """Return the likeliest shift under a Gaussian prior, by Laplace's method round each peak.

    Also return the log of the prior mass that it stands for, and roughly its log likelihood.
    """
    best = mean, 0.0, -np.inf
    for peak in range(len(peaks)):
        place, height, curvature = peaks[peak, 0], peaks[peak, 1], peaks[peak, 2]
        narrowing = 1 + curvature * deviation**2
        shift = place + (mean - place) / narrowing
        log_prior = -0.5 * (np.log(narrowing) + ((shift - mean) / deviation) ** 2)
        log_likelihood = height - 0.5 * curvature * (shift - place) ** 2
        if log_prior + log_likelihood > best[1] + best[2]:
            best = shift, log_prior, log_likelihood
    return best


@compiled
def _los_shifts(
    peaks: FloatArray, dopplers: FloatArray, steps: FloatArray, offsets: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the likeliest shifts of a LOS and their log priors, (d, k). A Doppler is known only to within its step."""
    shifts, log_priors = np.empty((len(dopplers), len(LOS_SHIFTS))), np.empty((len(dopplers), len(LOS_SHIFTS)))
    for row, side in np.ndindex(shifts.shape):
        mean = offsets[row] + LOS_SHIFTS[side] * dopplers[row]
        deviation = LOS_DEVIATIONS[side] * dopplers[row] + 0.35 * steps[row]
        shifts[row, side], log_priors[row, side], _ = _likeliest_shift(peaks, mean, deviation)
    return shifts, log_priors
