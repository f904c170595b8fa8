"""Hypotheses that a channel is diffuse: its power is spread over an *envelope* of delays, with no paths to find.

They serve where paths are too many to tell apart, or too weak to be seen. All envelopes are scored at once, at every
SNR, with Whittle's likelihood, which is linear in the pilots' periodogram. The best of each shape goes on to the exact
evidence. A wide grid is taken in overlapping windows, so the work is linear in its width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.estimators.pathfinder.evidence import Hypothesis, Projection, Snapshots
from chanest_xr.estimators.pathfinder.geometry import BINS_PER_SAMPLE, Geometry
from chanest_xr.phy.ofdm import phasors

WINDOW_PILOTS = 208
WINDOW_OVERLAP = 48
DIFFUSE_PRIOR = 0.05
SNRS = 10 ** (np.array([-26, -22, -18, -14, -10, -6, -2, 3, 8, 14, 21, 30]) / 10)
NARROWEST = 0.0007
EARLY_SHARE = 0.2
EARLY_SCALE = 0.4
"""A decaying envelope has that share of its power before its peak, and decays that much faster there."""
PEAK_SHARE = 0.55
"""A peaked envelope has that share of its power in the path that the clock is on, and the rest decays."""
WEAKEST_MODE = 1e-4
LEAST_SHAPE_ODDS = 0.01
"""A shape with less, beside the likeliest envelope, does not go on to the exact evidence."""
TEMPERING = 0.5
"""The envelopes' odds are raised to this power before they tell the pursuit where to look, since none fits exactly."""
SOFT_EDGE = 0.05
"""For the pursuit, an envelope is also blurred by a sample and by this share of its width."""


def _flat(turns: FloatArray) -> ComplexArray:
    return np.exp(-1j * np.pi * turns) * np.sinc(turns)


def _decaying(turns: FloatArray) -> ComplexArray:
    return (1 - EARLY_SHARE) / (1 + 2j * np.pi * turns) + EARLY_SHARE / (1 - 2j * np.pi * EARLY_SCALE * turns)


def _peaked(turns: FloatArray) -> ComplexArray:
    return PEAK_SHARE + (1 - PEAK_SHARE) * _decaying(turns)


@dataclass(frozen=True)
class _Profile:
    shape: Callable[[FloatArray], ComplexArray]
    """The covariance across frequency at unit width, by distance in subcarriers."""
    width: float
    start: float

    def covariance(self, lags: FloatArray | float) -> ComplexArray:
        return self.shape(np.multiply(lags, self.width)) * np.exp(-2j * np.pi * lags * self.start)


def _profiles() -> list[list[_Profile]]:
    """The clock is on a strong path, which may lie anywhere in a flat envelope, and lies early in a decaying one."""
    flat = [
        _Profile(_flat, width, -early * width)
        for width in np.geomspace(2 * NARROWEST, 0.55, 24)
        for early in np.linspace(0.04, 0.96, 8)
    ]
    decaying = [
        _Profile(_decaying, width, -early * width)
        for width in np.geomspace(NARROWEST, 0.16, 16)
        for early in (0, 0.3, 0.7)
    ]
    peaked = [_Profile(_peaked, width, 0) for width in np.geomspace(0.005, 0.16, 6)]
    return [flat, decaying, peaked]


def _windows(pilots: int) -> IntArray:
    """Return runs of a snapshot's pilots, (window, pilot). Each starts on an even pilot, as a DM-RS pair does."""
    if pilots <= WINDOW_PILOTS + WINDOW_OVERLAP:
        return np.arange(pilots)[None]
    width = WINDOW_PILOTS + pilots % 2
    count = 1 + int(np.ceil((pilots - width) / (width - WINDOW_OVERLAP)))
    return np.add.outer(2 * np.linspace(0, (pilots - width) // 2, count).round().astype(int), np.arange(width))


class _Modes:
    """The eigenvectors of a window's covariance, and what each says of the channel around the window."""

    def __init__(self, geometry: Geometry, windows: IntArray, profile: _Profile) -> None:
        self.geometry, self.windows = geometry, windows
        offsets = geometry.offsets[windows]
        # The second port of a pair has a channel like the first's, with alternating sign.
        signs = (-1) ** np.outer(np.arange(geometry.ports), np.arange(windows.shape[1]))
        among = profile.covariance(np.subtract.outer(offsets[0], offsets[0])) * (signs.T @ signs) / geometry.ports
        powers, vectors = np.linalg.eigh(among)
        self.eigenvalues, vectors = powers[powers > WEAKEST_MODE], vectors[:, powers > WEAKEST_MODE]
        self.analysis = vectors.conj().T.copy()

        # Every window is the first one, moved. A subcarrier takes its estimate from the window that is centred on it.
        centres = offsets.mean(axis=1)
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, geometry.from_first_pilot)
        from_window = geometry.from_first_pilot - offsets[nearest, 0]
        around = np.arange(from_window.min(), from_window.max() + 1)
        crosses = profile.covariance(np.subtract.outer(around, offsets[0])) / geometry.ports
        self.synthesis = np.concatenate(crosses @ (signs[:, :, None] * vectors)).T.astype(np.complex64, order="C")
        """(mode, port·subcarrier around a window)."""
        places = (geometry.pair_of[:, None], nearest, geometry.port_of[:, None], from_window - around[0])
        self.sources = np.ravel_multi_index(
            places, (len(geometry.first_ports), len(windows), geometry.ports, len(around))
        )


class Envelope(Hypothesis):
    """Each window of the pilots is a snapshot. A start is a phase ramp, so all of one width share their modes."""

    def __init__(self, modes: _Modes, profile: _Profile) -> None:
        geometry = modes.geometry
        self._modes, self.eigenvalues = modes, modes.eigenvalues
        self._advance = np.exp(2j * np.pi * profile.start * geometry.offsets)
        self._delay = phasors(-profile.start * geometry.from_first_pilot)[:, None]
        self.ls_error = min(1, 0.8 * (1 - profile.covariance(geometry.lattice.spacing / 2).real))

    def project(self, snapshots: Snapshots) -> Projection:
        geometry, windows = self._modes.geometry, self._modes.windows
        observations = snapshots.values.shape[-2]
        advanced = snapshots.values * self._advance
        rows = advanced.take(windows, axis=-1).swapaxes(-2, -3).reshape(-1, windows.shape[1])
        in_modes = (self._modes.analysis @ rows.T).reshape(len(self.eigenvalues), -1, observations)
        return Projection(in_modes, float(np.vdot(rows, rows).real), windows.shape[1], geometry.pilots / windows.size)

    def response(self, filtered: ComplexArray, times: int) -> ComplexArray:
        """Return (rx·patch, layer, time, subcarrier) from modes, (mode, snapshot·time), over their variance."""
        modes, geometry = self._modes, self._modes.geometry
        by_window = filtered.reshape(len(filtered), -1, len(geometry.first_ports) * len(modes.windows), times)
        rows = by_window.transpose(1, 3, 2, 0).reshape(-1, len(filtered)).astype(np.complex64) @ modes.synthesis
        by_layer = rows.reshape(by_window.shape[1], times, -1).take(modes.sources, axis=2)
        return by_layer.swapaxes(1, 2) * self._delay


class Envelopes:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._windows = _windows(geometry.pilots)
        self._cell = geometry.lattice.code_subcarriers
        by_shape = _profiles()
        self._profiles = [envelope for envelopes in by_shape for envelope in envelopes]
        counts = [len(envelopes) for envelopes in by_shape]
        self._shapes = [slice(end - count, end) for end, count in zip(np.cumsum(counts), counts, strict=True)]
        self._log_priors = np.log(DIFFUSE_PRIOR / len(counts) / np.repeat(counts, counts), dtype=np.float32)
        weights, log_determinants = self._tabulate()
        self._weights = weights.reshape(-1, weights.shape[-1])
        self._log_determinants = (log_determinants / self._windows.shape[1]).astype(np.float32)
        self._densities = self._blurred_densities()
        modes = cache(lambda shape, width: _Modes(geometry, self._windows, _Profile(shape, width, 0)))
        self._envelope = cache(lambda profile: Envelope(modes(profile.shape, profile.width), profile))

    def __call__(self, snapshots: ComplexArray) -> tuple[list[Hypothesis], float, FloatArray]:
        """Return the best envelopes for snapshots of unit power, and the share of that power which is signal.

        Also return where paths are to be expected: a density over the geometry's delays.
        """
        scores = self._scores(snapshots)
        odds = np.exp(np.maximum(scores - scores.max(), -60))
        by_envelope = odds.sum(axis=1)
        tempered = by_envelope**TEMPERING
        by_sample = self._densities @ (tempered / tempered.sum()).astype(np.float32)
        density = by_sample.repeat(BINS_PER_SAMPLE)[: self._geometry.period]
        return self._best_of_each_shape(odds, by_envelope), _signal_share(odds.sum(axis=0)), density

    def _blurred_densities(self) -> FloatArray:
        """Return the envelopes' shares of power in a bin, (delay, envelope), once for each sample of delay."""
        geometry = self._geometry
        lags = np.arange(geometry.circle // 2 + 1)
        by_a_sample = np.exp(-0.5 * (2 * np.pi * lags * BINS_PER_SAMPLE / geometry.circle) ** 2)
        by_width = np.exp(-2 * np.pi * SOFT_EDGE * np.outer([each.width for each in self._profiles], lags))
        covariances = np.array([envelope.covariance(lags) for envelope in self._profiles])
        round_the_circle = scipy.fft.irfft(covariances * by_a_sample * by_width)
        middles = geometry.bins[: geometry.period : BINS_PER_SAMPLE] + BINS_PER_SAMPLE // 2
        return round_the_circle.take(middles, axis=1, mode="wrap").T.clip(1e-12).astype(np.float32, order="C")

    def _expected_periodogram(self, gap: int) -> ComplexArray:
        """Return the covariance of two pilots of a cell, `gap` subcarriers apart, by envelope and delay bin."""
        bins = self._windows.shape[1] // self._cell
        lags = np.arange(-bins, bins)
        subcarriers = lags * self._geometry.lattice.spacing - gap
        tapered = np.array([envelope.covariance(subcarriers) for envelope in self._profiles]) * (1 - abs(lags) / bins)
        return scipy.fft.ifft(tapered[:, :bins] + tapered[:, bins:], norm="forward")

    def _tabulate(self) -> tuple[FloatArray, FloatArray]:
        """Return the weights on `_periodogram`, (envelope, SNR, ·), and the log determinants."""
        own = 1 + SNRS[:, None] * self._expected_periodogram(0).real[:, None]
        if self._cell == 1 or self._geometry.ports == 2:
            return (1 / own).astype(np.float32), self._cell * np.log(own).sum(axis=-1)
        mutual = SNRS[:, None] * self._expected_periodogram(self._geometry.stride)[:, None]
        determinants = own**2 - np.abs(mutual) ** 2
        weights = [part / determinants for part in (own, -2 * mutual.real, 2 * mutual.imag)]
        return np.concatenate(weights, axis=-1, dtype=np.float32), np.log(determinants).sum(axis=-1)

    def _periodogram(self, snapshots: ComplexArray) -> FloatArray:
        """Return the energy in each delay bin and, for a lone DM-RS port, the product of the two pilots of a cell."""
        cells = snapshots[..., self._windows].reshape(-1, self._windows.shape[1] // self._cell, self._cell)
        by_delay = np.fft.ifft(cells, axis=1, norm="ortho")
        energies = np.square(np.abs(by_delay)).sum(axis=(0, 2))
        if self._weights.shape[-1] == len(energies):
            return energies.astype(np.float32)
        products = np.vecdot(by_delay[..., 0].T, by_delay[..., 1].T)
        return np.concatenate([energies, products.real, products.imag], dtype=np.float32)

    def _scores(self, snapshots: ComplexArray) -> FloatArray:
        """Return the log posterior, (envelope, SNR), but for a constant."""
        misfits = (self._weights @ self._periodogram(snapshots)).reshape(-1, len(SNRS))
        by_value = np.log(misfits) + self._log_determinants
        return self._log_priors[:, None] - snapshots.size * by_value

    def _best_of_each_shape(self, odds: FloatArray, by_envelope: FloatArray) -> list[Hypothesis]:
        least = LEAST_SHAPE_ODDS * by_envelope.max()
        hypotheses: list[Hypothesis] = []
        for rows in self._shapes:
            best = rows.start + by_envelope[rows].argmax()
            if by_envelope[best] > least:
                # The best envelope of a shape stands for those near it.
                log_prior = self._log_priors[best] + np.log(by_envelope[rows].sum() / by_envelope[best])
                noise = 1 / (1 + SNRS[odds[best].argmax()])
                hypotheses.append(self._envelope(self._profiles[best]).of_sample(log_prior, noise))
        return hypotheses


def _signal_share(by_snr: FloatArray) -> float:
    """NMSE divides by the signal's power, so the odds of each SNR are divided by it too."""
    weights = by_snr * (1 + 1 / SNRS)
    snr = np.exp(weights @ np.log(SNRS) / weights.sum())
    return float(snr / (1 + snr))
