"""The channel as a Gaussian process over delay and Doppler, whose two spectra are learned while it is fitted.

Each link, slot and patch of subcarriers has gains of its own: H = time_basis · C · frequency_basisᵀ, where C has the
link's power times a white prior. Grids are shaped (rx, layer, slot, symbol, subcarrier).
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.ofdm import phasors

_WIDEST_PATCH = 12 * 56
_MOST_TAPS = 96
_DOPPLER_BINS = 64
# A component counts if the observations could show it at this SNR.
_FAINTEST = 0.02
_MOST_STEPS = 30
# The start cannot show motion that the pilots miss. So a share of the power is spread over these turns a symbol.
_UNSEEN_SHARE = 0.1
_UNSEEN_DOPPLER = 0.06
# Each bin of a spectrum lends this share to its neighbours, so that a peak can move.
_SPILL = 0.003
# A new tap must stand this many standard deviations above the noise.
_BIRTH = 6.0


def power(values: np.ndarray) -> FloatArray:
    return np.square(np.abs(values))


class Evidence(NamedTuple):
    """A quadratic log-likelihood of the channel H: 2·Re⟨H, pull⟩ − ‖Σ_layer regressors·H‖² − Σ stiffness·|H|²."""

    regressors: ComplexArray
    """(layer, slot, symbol, subcarrier): the sent symbols as far as they are known, over the noise's amplitude."""
    stiffness: FloatArray
    pull: ComplexArray

    def curvature(self, channel: ComplexArray) -> ComplexArray:
        return (
            self.regressors.conj() * (self.regressors * channel).sum(axis=1, keepdims=True) + self.stiffness * channel
        )


class Patches:
    """The band in equal pieces with gains of their own: bundles, or stretches that are narrow enough to fit quickly."""

    def __init__(self, frame: Frame) -> None:
        numerology, subcarriers = frame.numerology, frame.shape[1]
        pieces = -(-subcarriers // _WIDEST_PATCH)
        self.width = frame.bundles[0].stop if len(frame.bundles) > 1 else 12 * -(-subcarriers // (12 * pieces))
        self.count = -(-subcarriers // self.width)
        self.size = scipy.fft.next_fast_len(max(2 * self.width, 96))
        """The number of taps, which lie evenly over one FFT period."""
        steps = (np.arange(self.size) + self.size // 3) % self.size - self.size // 3
        self._turns = steps / self.size
        self.delays = self._turns * numerology.fft_size
        """Of each tap, in samples."""
        self.ramps = phasors(-np.outer(self._turns, np.arange(self.width) - (self.width - 1) / 2))

    def overlaps(self, taps: IntArray) -> FloatArray:
        """Return the inner products of some taps' ramps. They are real, as the ramps are centred."""
        apart = np.subtract.outer(self._turns[taps], self._turns[taps])
        return self.width * np.sinc(self.width * apart) / np.sinc(apart)

    def response(self, gains: ComplexArray, ramps: ComplexArray) -> ComplexArray:
        """Return (..., subcarrier) from gains, (..., patch, tap), and their ramps, (tap, subcarrier in a patch)."""
        return (gains.reshape(-1, len(ramps)) @ ramps).reshape(*gains.shape[:-2], self.count * self.width)

    def delay_spectrum(self, grid: ComplexArray, window: FloatArray | float = 1) -> FloatArray:
        """Return the summed squares of all rows' inner products with each tap's ramp."""
        spectra = scipy.fft.ifft(grid.reshape(-1, self.width) * window, self.size, norm="forward")
        return power(spectra).sum(axis=0, dtype=float)


class ChannelModel:
    """One sample's channel. The spectra start as those of a first estimate, and improve with each fit."""

    def __init__(self, patches: Patches, times: FloatArray, start: ComplexArray) -> None:
        """`times` are those of a slot's symbols, in symbols."""
        self._patches, self._times = patches, times
        self._dopplers = np.fft.fftfreq(_DOPPLER_BINS)
        self._delay_powers = patches.delay_spectrum(start, np.hanning(patches.width + 2)[1:-1].astype(np.float32))
        self._delay_powers /= self._delay_powers.sum()
        rows = start.reshape(-1, *start.shape[-2:])
        covariance = (rows @ rows.conj().mT).sum(axis=0)
        waves = phasors(np.outer(times, self._dopplers)) * np.hanning(len(times) + 2)[1:-1, None]
        seen = (waves.conj() * (covariance @ waves)).real.sum(axis=0).clip(0)
        unseen = np.exp(-0.5 * (self._dopplers / _UNSEEN_DOPPLER) ** 2)
        self._doppler_powers = (1 - _UNSEEN_SHARE) * seen / seen.sum() + _UNSEEN_SHARE * unseen / unseen.sum()
        powers = power(start).mean(axis=(2, 3, 4), dtype=float)
        self.start_power = float(powers.mean())
        self._link_powers = (powers + 0.05 * powers.mean()).reshape(*powers.shape, 1, 1, 1)

    def error_variances(self, weights: FloatArray) -> FloatArray:
        """Choose the bases for observations of these precisions, and return the error's variance on each symbol.

        As far as variances go, the observations count as if they were spread evenly across the band.
        """
        weights = weights.mean(axis=-1, dtype=float)
        self._weights = weights[..., None].astype(np.float32)
        least = _FAINTEST / (self._link_powers.max() * weights.sum(axis=-1).max() * self._patches.width)
        self._choose_time_basis(least)
        self._choose_frequency_basis(least)
        informations, self._modes = np.linalg.eigh(self._time_basis.conj().T @ (weights[..., None] * self._time_basis))
        self._informations = informations.clip(0)[..., None]
        snrs = self._link_powers * self._informations * self._strengths
        self._doubts = 1 / (1 + snrs)
        by_mode = self._link_powers * self._doubts @ self._strengths[:, None] / self._patches.width
        return (power(self._time_basis @ self._modes) @ by_mode).astype(np.float32)

    def _choose_time_basis(self, least: float) -> None:
        roots = np.sqrt(self._doppler_powers)
        _, values, right = np.linalg.svd(phasors(np.outer(self._times, self._dopplers)) * roots, full_matrices=False)
        self._to_dopplers = right[: max(np.count_nonzero(values**2 > least * len(self._times)), 1)].conj().T
        self._doppler_gains = roots[:, None] * self._to_dopplers
        self._time_basis = self._basis_at(0)

    def _basis_at(self, offset: float, derivative: int = 0) -> ComplexArray:
        waves = phasors(np.outer(self._times + offset, self._dopplers)) * (2j * np.pi * self._dopplers) ** derivative
        return (waves @ self._doppler_gains).astype(np.complex64)

    def _choose_frequency_basis(self, least: float) -> None:
        count = np.clip(np.count_nonzero(self._delay_powers > least), 1, _MOST_TAPS)
        self.taps = np.sort(np.argpartition(-self._delay_powers, count - 1)[:count])
        roots = np.sqrt(self._delay_powers[self.taps])
        strengths, vectors = np.linalg.eigh(self._patches.overlaps(self.taps) * np.outer(roots, roots))
        kept = strengths >= min(least * self._patches.width, strengths[-1])
        self._strengths, self._to_taps = strengths[kept], vectors[:, kept]
        self._tap_gains = (roots[:, None] * self._to_taps).T.astype(np.float32)
        self._frequency_basis = (self._tap_gains @ self._patches.ramps[self.taps].view(np.float32)).view(np.complex64)

    def fit(self, evidence: Evidence, guess: ComplexArray) -> ComplexArray:
        """Return the posterior mean, by conjugate gradients from near a guess. Call `error_variances` first."""
        coefficients = self._precondition(self._project(self._weights * guess))
        residual = self._project(evidence.pull) - self._normal_product(evidence, coefficients)
        direction, size = np.zeros_like(residual), np.ones(1, np.float32)
        for _ in range(_MOST_STEPS):
            gradient = self._precondition(residual)
            size, last_size = _inner(residual, gradient), size
            # In these units, one is the error that the noise leaves in one coefficient.
            if size.mean() < 0.01 * residual[0].size * (1 - self._doubts).mean():
                break
            direction = gradient + size / last_size * direction
            product = self._normal_product(evidence, direction)
            step = size / _inner(direction, product)
            coefficients += step * direction
            residual -= step * product
        self._coefficients = coefficients
        return self._expand(coefficients)

    def _expand(self, coefficients: ComplexArray) -> ComplexArray:
        """Return the grid of coefficients, which are shaped (rx, layer, slot, time mode, patch, frequency mode)."""
        return self._time_basis @ self._patches.response(coefficients, self._frequency_basis)

    def _project(self, grid: ComplexArray) -> ComplexArray:
        """The adjoint of `_expand`."""
        by_time = self._time_basis.conj().T @ grid
        products = by_time.reshape(-1, self._patches.width) @ self._frequency_basis.conj().T
        return products.reshape(*by_time.shape[:-1], self._patches.count, -1)

    def _normal_product(self, evidence: Evidence, coefficients: ComplexArray) -> ComplexArray:
        prior = coefficients / self._link_powers[..., None].astype(np.float32)
        return self._project(evidence.curvature(self._expand(coefficients))) + prior

    def _precondition(self, coefficients: ComplexArray) -> ComplexArray:
        """Multiply by the posterior covariance that evenly spread observations would leave."""
        in_modes = self._modes.conj().mT @ coefficients.reshape(*coefficients.shape[:-2], -1)
        scaled = in_modes.reshape(coefficients.shape) * (self._link_powers * self._doubts)[..., None, :]
        return (self._modes @ scaled.reshape(in_modes.shape)).reshape(coefficients.shape).astype(np.complex64)

    def learn(self, gradient: ComplexArray) -> None:
        """Update the spectra and the links' powers, and add the taps that show in the log-likelihood's gradient."""
        white = self._coefficients / np.sqrt(self._link_powers[..., None])
        determined = self._patches.count * (1 - self._doubts)

        energies = power(white.reshape(-1, white.shape[-1]) @ self._to_taps.T).sum(axis=0)
        counts = self._to_taps**2 @ determined.sum(axis=(0, 1, 2, 3))
        by_delay = np.zeros_like(self._delay_powers)
        by_delay[self.taps] = self._delay_powers[self.taps] * _growth(energies, counts)
        self._delay_powers = _spilled(by_delay + self._missed_powers(gradient))

        by_mode = np.moveaxis(white, 3, 0).reshape(white.shape[3], -1)
        energies = np.vecdot(self._to_dopplers, self._to_dopplers @ (by_mode @ by_mode.conj().T)).real
        counts = power(self._to_dopplers @ self._modes) @ determined.sum(axis=(0, 4))[..., None]
        self._doppler_powers = _spilled(self._doppler_powers * _growth(energies, counts.sum(axis=(0, 1, 3))))

        growth = _growth(power(white).sum(axis=(2, 3, 4, 5)) + 1, determined.sum(axis=(2, 3, 4)) + 1)
        self._link_powers = self._link_powers * growth.reshape(self._link_powers.shape)

    def _missed_powers(self, gradient: ComplexArray) -> FloatArray:
        """Return by how much each tap's power should grow, if it alone had to explain the gradient."""
        scaled = np.sqrt(self._link_powers).astype(np.float32) * (self._time_basis.conj().T @ gradient)
        snrs = self._link_powers * self._informations * self._patches.width
        mean, variance = self._patches.count * snrs.sum(), self._patches.count * (snrs**2).sum()
        excess = self._patches.delay_spectrum(scaled) - mean
        return 0.5 * excess / variance * (excess > _BIRTH * np.sqrt(variance))

    def gains(self, offset: float = 0, derivative: int = 0) -> ComplexArray:
        """Return the taps' gains, (rx, layer, slot, symbol, patch, tap), some symbols after each symbol's time."""
        by_tap = self._coefficients @ self._tap_gains
        rows = self._basis_at(offset, derivative) @ by_tap.reshape(*by_tap.shape[:-2], -1)
        return rows.reshape(*rows.shape[:-1], *by_tap.shape[-2:])


def _inner(first: ComplexArray, second: ComplexArray) -> FloatArray:
    """Return one inner product for each receive antenna, whose problems are apart."""
    products = np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1)).real
    return np.maximum(products, 1e-30).reshape(-1, 1, 1, 1, 1, 1)


def _growth(energies: FloatArray, counts: FloatArray) -> FloatArray:
    """Return MacKay's factors: the white coefficients' energy over the number of them that the data determines."""
    return (energies / np.maximum(counts, 1e-30)).clip(0.2, 5)


def _spilled(powers: FloatArray) -> FloatArray:
    """Return a spectrum, a little smoothed, with a sum of one."""
    smoothed = powers + _SPILL * (np.roll(powers, 1) + np.roll(powers, -1))
    return smoothed / smoothed.sum()
