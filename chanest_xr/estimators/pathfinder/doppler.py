"""Hypotheses on how the paths' gains change with time. Shifts are in subcarrier spacings, and times in FFT lengths.

A fading path has Jakes' spectrum, perhaps moved by a frequency offset. In a long frame it may instead have a spectrum
that is fitted to the sample. A line of sight has one shift.

A *position* is a pilot symbol, or a pair of them that share a code. The *observations* are the gains at the positions,
and perhaps then their slopes, times the `slope_gain`. The *targets* are the gains at the symbols' middles, and then the
gains and slopes at the positions.

Axes: spectrum d, observation s, mode of time j, target t, shift of a line of sight k.
"""

from dataclasses import dataclass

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
"""Spread evenly over the logarithm of the usual Dopplers. Nearly all the rest is spread evenly over them."""
FASTER_PRIOR = 0.01

OFFSET_PRIOR = 0.1
OFFSET_DEVIATION = 0.02
LEAST_OFFSET_ODDS = -3.0
"""A frequency offset is tried only if it has roughly these log odds."""

LOS_SHIFTS = np.array([LINE_OF_SIGHT_DOPPLER, 0.5, -0.5])
LOS_DEVIATIONS = np.array([0, 0.35, 0.35])
LOS_PRIORS = np.array([0.8, 0.1, 0.1])
"""A line of sight comes as in the TDL tables, or from ahead, or from behind. Its shift is a share of the Doppler."""

MOST_SHIFTS = 4096
MOST_ROWS = 8

FITTED_ABOVE = 5
"""So many positions are too few to fit a spectrum to."""
MOST_LINES = 160
FITTING_ROUNDS = 12
FITTED_LOG_PRIOR = -2.0
PARAMETER_COST = 0.7
FIT_PRIOR = 1.0
REGRET = 2.0
FAST_IF_UNSEEN = 0.01
LS_NOISE = 3


@dataclass(frozen=True)
class Spectra:
    """Covariances in time of a fading gain of unit power."""

    log_priors: FloatArray
    """(d,)."""
    rows: IntArray
    """(d,): which of the model's Dopplers each has."""
    offsets: FloatArray
    """(d,)."""
    powers: FloatArray
    """(d, j): the eigenvalues."""
    analysis: ComplexArray
    """(d, s, j): the conjugate eigenvectors."""
    crosses: ComplexArray
    """(d, s, t): the covariance of the targets with the observations."""

    @classmethod
    def of(
        cls, log_priors: FloatArray, rows: IntArray, offset: float, covariances: ComplexArray, crosses: ComplexArray
    ) -> "Spectra":
        powers, modes = np.linalg.eigh(covariances)
        offsets = np.full(len(rows), offset)
        analysis = modes.conj().astype(complex)
        return cls(log_priors, rows, offsets, np.maximum(powers, 0), analysis, crosses.astype(np.complex64))

    def __getitem__(self, chosen: BoolArray | IntArray) -> "Spectra":
        return Spectra(*(values[chosen] for values in vars(self).values()))

    def __add__(self, other: "Spectra") -> "Spectra":
        return Spectra(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class LosShifts:
    """The shifts that a line of sight may have beside each spectrum."""

    log_priors: FloatArray
    """(d, k)."""
    shifts: FloatArray
    """(d, k)."""
    in_modes: ComplexArray
    """(d, k, j): a line of sight of unit gain."""


class DopplerModel:
    """The spectra to try on some positions. With `reads_slopes` their slopes are observed too."""

    def __init__(
        self, positions: tuple[float, ...], symbols: tuple[float, ...], slope_gain: float, reads_slopes: bool
    ) -> None:
        self.positions = len(positions)
        self.symbols = len(symbols)
        self._slope_gain = slope_gain
        self._times = np.array(symbols + 2 * positions)
        self._slope_gains = np.repeat([0, slope_gain], [len(symbols + positions), len(positions)])
        """These two are by target. The gain is zero where the target is no slope."""
        self._observed = slice(self.symbols, self.symbols + self.positions * (1 + reads_slopes))
        self._is_slope = np.arange(len(self._times)) >= len(symbols + positions)
        self._span = float(np.ptp(self._times))
        self.extrapolates = (
            max(positions[0] - symbols[0], symbols[-1] - positions[-1]) > np.ptp(positions) and len(symbols) <= 14
        )
        self.dopplers, self._steps, prior = _doppler_grid(self._span, self.positions > FITTED_ABOVE, self.extrapolates)
        crosses = np.array([self._jakes(doppler) for doppler in self.dopplers])
        self._covariances = crosses[:, :, self._observed].swapaxes(1, 2).copy()
        self._table = Spectra.of(np.log(prior), np.arange(len(prior)), 0.0, self._covariances, crosses)
        self._ls_weights = self._weigh_ls_error()

    def _jakes(self, doppler: float) -> FloatArray:
        """Return the covariance of the targets with the observations, (s, t). Those of slopes are J0's derivatives."""
        radians = 2 * np.pi * doppler
        lags = radians * np.subtract.outer(self._times, self._times[self._observed]).T
        rate = self._slope_gain * radians
        gain, slope = j0(lags), -rate * j1(lags)
        bend = rate**2 * (gain - np.divide(j1(lags), lags, out=np.full_like(lags, 0.5), where=lags != 0))
        of_gain, of_slope = np.where(self._is_slope, slope, gain), np.where(self._is_slope, bend, -slope)
        return np.where(self._is_slope[self._observed, None], of_slope, of_gain)

    def steering(self, shifts: FloatArray, targets: slice) -> ComplexArray:
        """Return some targets, (..., t), of a path of unit gain with each shift."""
        radians = 2j * np.pi * shifts[..., None]
        waves = np.exp(radians * self._times[targets])
        return np.where(self._is_slope[targets], radians * self._slope_gain * waves, waves)

    def spectra(self, rows: ComplexArray, allowed: BoolArray | None) -> Spectra:
        """Return Jakes' spectra at the allowed Dopplers, also moved by the offset that rows (·, s) suggest, if any.

        The rows hold the signal, over noise of unit power.
        """
        table = self._table if allowed is None else self._table[allowed]
        peaks, still = self._peaks(rows)
        offset, log_prior, log_likelihood = _likeliest_shift(peaks, 0.0, OFFSET_DEVIATION)
        log_prior += np.log(OFFSET_PRIOR)
        if offset == 0 or log_prior + log_likelihood - still < LEAST_OFFSET_ODDS:
            return table
        fastest = min(table.rows[-1], self.dopplers.searchsorted(USUAL_DOPPLER))
        return table + self._moved(np.arange(0, fastest + 1, 2), offset, log_prior + np.log(2))

    def _moved(self, rows: IntArray, offset: float, log_prior: float) -> Spectra:
        """Return Jakes' spectra round a frequency offset. It turns each gain, and adds to its slope."""
        radians = 2j * np.pi * offset
        turns = np.exp(radians * self._times).astype(np.complex64)
        added = np.complex64(radians * self._slope_gain)
        crosses = self._table.crosses[rows]
        crosses[:, :, -self.positions :] += added * crosses[:, :, self.symbols : -self.positions]
        crosses[:, self.positions :] -= added * crosses[:, : crosses.shape[1] - self.positions]
        crosses *= turns * turns[self._observed, None].conj()

        mixing = np.diag(np.exp(radians * self._times[self._observed]))
        mixing += (
            radians * self._slope_gain * np.diag(mixing.diagonal()[self.positions :], -self.positions)
            if len(mixing) > self.positions
            else 0
        )
        covariances = mixing @ self._covariances[rows] @ mixing.conj().T
        return Spectra.of(self._table.log_priors[rows] + log_prior, rows, offset, covariances, crosses)

    def los_shifts(self, rows: ComplexArray, spectra: Spectra) -> LosShifts:
        """Return the likeliest shifts of a line of sight whose gains are rows (·, s), over noise of unit power."""
        peaks, _ = self._peaks(rows)
        shifts, log_priors = _los_shifts(peaks, self.dopplers[spectra.rows], self._steps[spectra.rows], spectra.offsets)
        log_priors += np.log([1e-9, 0.5, 0.5] if self.extrapolates else LOS_PRIORS)
        return LosShifts(log_priors, shifts, self.steering(shifts, self._observed) @ spectra.analysis)

    def _peaks(self, rows: ComplexArray) -> tuple[FloatArray, float]:
        """Return the peaks of the log likelihood of one shift, and its value at no shift."""
        count, energy = len(rows), np.vdot(rows, rows).real
        if count > 4 * MOST_ROWS:
            powers, vectors = np.linalg.eigh(rows.T @ rows.conj())
            rows = (vectors * np.sqrt(powers.clip(0))).T[-MOST_ROWS:].copy()
        times, gains = self._times[self._observed], self._slope_gains[self._observed]
        return _peaks(rows, times, gains, energy, count * max(len(times) - 1, 1))

    def ls_errors(self, spectra: Spectra) -> FloatArray:
        """Return the error of interpolating linearly between the positions, under each spectrum."""
        return np.maximum(1 + (spectra.crosses.reshape(len(spectra.rows), -1) @ self._ls_weights).real, 0)

    def _weigh_ls_error(self) -> FloatArray:
        """Return the weights on a spectrum's crosses that add up to the error of interpolating, less one."""
        symbols, positions = np.split(self._times[: -self.positions], [self.symbols])
        interpolation = np.array([np.interp(symbols, positions, unit) for unit in np.eye(self.positions)])
        weights = np.zeros(self._table.crosses.shape[1:], complex)
        weights[: self.positions, : -self.positions] = np.hstack([-2 * interpolation, interpolation @ interpolation.T])
        return weights.ravel() / self.symbols

    def fitted(self, rows: ComplexArray, snrs: FloatArray, row: int, offset: float) -> Spectra | None:
        """Return a spectrum fitted to rows (·, s) with these SNRs, within the band of one of Jakes'.

        It is a row of lines whose powers climb the likelihood. Return None if the positions are too few for that.
        """
        reach = 1.2 * self.dopplers[row] + 0.3 / self._span
        lines = int(6 * reach * self._span) + 8
        if self.positions <= FITTED_ABOVE or lines > MOST_LINES:
            return None
        at_targets = self.steering(offset + np.linspace(-reach, reach, lines), slice(None))
        steering = at_targets[:, self._observed]
        powers = np.full(lines, 1 / lines)
        for _ in range(FITTING_ROUNDS):
            eigenvalues, modes = np.linalg.eigh(steering.T * powers @ steering.conj())
            in_modes = steering @ modes.conj()
            precisions = 1 / (1 + np.outer(snrs, eigenvalues.clip(0)))
            seen = snrs @ np.abs((rows @ modes.conj() * precisions) @ in_modes.conj().T) ** 2
            expected = np.abs(in_modes) ** 2 @ (snrs @ precisions)
            powers = (powers * seen + FIT_PRIOR / lines / lines / powers) / (expected + FIT_PRIOR / lines / powers)
            powers = powers + 1e-12
        freedom = np.count_nonzero(eigenvalues * snrs.sum() > 1)
        log_prior = np.array([FITTED_LOG_PRIOR - PARAMETER_COST * freedom])
        weighted = steering.conj().T * powers / powers.sum()
        return Spectra.of(
            log_prior, np.array([row]), offset, (weighted @ steering).T[None], (weighted @ at_targets)[None]
        )


def _doppler_grid(span: float, is_long: bool, extrapolates) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return Dopplers up to half a spacing, the steps between them, and their prior. The first is zero."""
    dopplers = [0.0, 0.001 / span]
    while (last := dopplers[-1]) < 0.5:
        step = last * (2 if last * span < 0.02 else 0.2 if is_long else 0.6)
        dopplers.append(last + (min(step, USUAL_DOPPLER / USUAL_STEPS) if last < USUAL_DOPPLER else 0.25 * last))
    grid = np.array(dopplers)
    steps = np.gradient(grid)
    is_usual = grid < USUAL_DOPPLER
    by_logarithm = np.append(0, steps[1:] / grid[1:])
    parts = [
        (FAST_IF_UNSEEN if extrapolates else 1, steps * is_usual),
        (SLOW_PRIOR, by_logarithm * is_usual),
        (FASTER_PRIOR, by_logarithm * ~is_usual),
    ]
    prior = sum(weight * part / part.sum() for weight, part in parts) + STILL_PRIOR * (grid == 0)
    return grid, steps, prior / prior.sum()


@compiled
def _matched_energy(rows: ComplexArray, times: FloatArray, slope_gains: FloatArray, shift: float) -> float:
    """Return the energy of the rows that one shift explains."""
    matched = np.zeros(len(rows), np.complex128)
    length = 0.0
    for column in range(len(times)):
        wave = np.exp(-2j * np.pi * shift * times[column])
        if slope_gains[column]:
            wave *= -2j * np.pi * shift * slope_gains[column]
        length += wave.real**2 + wave.imag**2
        for row in range(len(rows)):
            matched[row] += wave * rows[row, column]
    energy = 0.0
    for value in matched:
        energy += value.real**2 + value.imag**2
    return energy / length


@compiled
def _peaks(
    rows: ComplexArray, times: FloatArray, slope_gains: FloatArray, energy: float, freedom: int
) -> tuple[FloatArray, float]:
    """Return each peak's shift, height and curvature, (peak, 3), and the height at no shift.

    What the best shift leaves of the rows' energy, over so many degrees of freedom, counts as noise.
    """
    step = 1 / (4 * max(times[-1] - times[0], 4))
    half = min(int(0.5 / step), MOST_SHIFTS // 2)
    by_shift = np.empty(2 * half + 1)
    for place in range(len(by_shift)):
        by_shift[place] = _matched_energy(rows, times, slope_gains, (place - half) * step)
    peaks = np.empty((half + 1, 3))
    count, most = 0, 0.0
    for value in by_shift:
        most = max(most, value)
    for place in range(1, 2 * half):
        before, at, after = by_shift[place - 1], by_shift[place], by_shift[place + 1]
        if at > before * (1 + 1e-12) and at >= after and at > 0.5 * most:
            shift, width, curvature = (place - half) * step, step, 0.0
            for _ in range(3):
                curvature = max(2 * at - before - after, 1e-30) / width**2
                shift += min(max((after - before) / (2 * width * curvature), -width), width)
                width /= 4
                before = _matched_energy(rows, times, slope_gains, shift - width)
                at = _matched_energy(rows, times, slope_gains, shift)
                after = _matched_energy(rows, times, slope_gains, shift + width)
            peaks[count, 0], peaks[count, 1], peaks[count, 2] = shift, at, curvature
            count, most = count + 1, max(most, at)
    noise = max((energy - most) / freedom, 1.0)
    for peak in range(count):
        peaks[peak, 1] /= noise
        peaks[peak, 2] /= noise
    return peaks[:count], by_shift[half] / noise


@compiled
def _likeliest_shift(peaks: FloatArray, mean: float, deviation: float) -> tuple[float, float, float]:
    """Return the likeliest shift under a Gaussian prior, by Laplace's method round each peak.

    Also return the log of the prior mass that it stands for, and roughly its log likelihood.
    """
    best = mean, 0.0, -1e30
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
    """Return the likeliest shifts of a line of sight and their log priors, (d, k). A Doppler is known to its step."""
    shifts, log_priors = np.empty((len(dopplers), len(LOS_SHIFTS))), np.empty((len(dopplers), len(LOS_SHIFTS)))
    for row in range(len(dopplers)):
        for side in range(len(LOS_SHIFTS)):
            mean = offsets[row] + LOS_SHIFTS[side] * dopplers[row]
            deviation = LOS_DEVIATIONS[side] * dopplers[row] + 0.35 * steps[row]
            shifts[row, side], log_prior, _ = _likeliest_shift(peaks, mean, deviation)
            log_priors[row, side] = log_prior
    return shifts, log_priors
