"""What `lmmse` takes from a training set, in memory that does not grow with it.

Each sample is divided by its label's RMS, so that a fit minimises NMSE, and not MSE.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Batches, Grid
from chanest_xr.estimators.wiener import (
    TINY,
    FrequencyCovariance,
    Model,
    SeparableModel,
    Window,
    frequency_windows,
    is_lattice,
)
from chanest_xr.metrics import nmse
from chanest_xr.phy.frame import Frame

Item = TypeVar("Item")
ROUND_OFF = 1e-12
"""A mode with less than this share of the strongest one's power is the round-off of single precision."""
KEPT_LINKS = 1024
MOST_HELD_OUT = 64
CHECKED_SUBCARRIERS = 48
TAPER_SHAPES = (0.0, 9.0)
"""Of Kaiser windows. Without a taper, a periodogram's sidelobes pass noise as signal at a high SNR."""
MOST_MODES = 160
LEAST_SHARE = 0.995
"""A low-rank covariance is tried if it holds so much of the labels' power."""
WINDOW_PILOTS = 208
"""Of each pilot symbol, in a window. A wide band is taken in windows, so that the work is linear in its width."""
WINDOW_SCATTERED_PILOTS = 512
"""Of all pilot symbols, if they form no lattice."""
OTFS_NOISES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def scaled_samples(batches: Batches, *, from_pilots: bool) -> Iterator[tuple[ComplexArray, ComplexArray]]:
    """Yield what each sample shows, and its label, both over the label's RMS. A label of zeros teaches nothing."""
    taught = False
    for observation, labels in batches:
        shown = observation.h_pilot if from_pilots else observation.h_input
        for seen, label in zip(shown, labels, strict=True):
            if rms := float(np.sqrt(np.mean(np.square(np.abs(label), dtype=float)))):
                taught = True
                yield seen / rms, label / rms
    if not taught:
        raise EstimatorError("every training label is zero.")


class EvenChoice(Generic[Item]):
    """Keeps at most so many items of a sequence of unknown length, evenly spaced along it."""

    def __init__(self, most: int) -> None:
        self.items: list[Item] = []
        self._most = most
        self._stride = 1
        self.offered = 0

    def offer(self, item: Item) -> None:
        if self.offered % self._stride == 0:
            self.items.append(item)
        self.offered += 1
        if len(self.items) > self._most:
            self.items = self.items[::2]
            self._stride *= 2


def leading_modes(responses: ComplexArray, most: int) -> tuple[FloatArray, ComplexArray]:
    """Return the powers and the directions, (subcarrier, mode), that make up most of responses (·, subcarrier).

    Random mixtures of the responses span those directions, so the work is linear in the number of subcarriers.
    """
    mixtures = np.random.default_rng(0).standard_normal((len(responses), min(most, *responses.shape)), np.float32)
    span = np.linalg.qr(responses.T @ mixtures)[0]
    within = (responses @ span.conj()).astype(complex)
    powers, vectors = np.linalg.eigh(within.T @ within.conj() / len(responses))
    real = powers > ROUND_OFF * powers[-1]
    return powers[real], span @ vectors[:, real]


@dataclass(frozen=True, eq=False)
class Covariances:
    """One link's covariance, as that across time times that across frequency."""

    across_time: ComplexArray
    across_frequency: FrequencyCovariance

    def models(self, grid: Grid) -> list[Model]:
        """Return the models of the training frame, or of its first slots."""
        frame = grid.require_frame()
        windows = _windows(frame)
        across_time = self.across_time[: grid.symbols, : grid.symbols]
        noises = OTFS_NOISES if frame.waveform == "otfs" and frame.payload != "none" else (1.0,)
        return [SeparableModel(grid, windows, across_time, self.across_frequency, noise) for noise in noises]


def _windows(frame: Frame) -> list[Window]:
    """Return windows that share a quarter of their pilots. A band that is little wider than one is taken whole."""
    band = frame.numerology.resource_blocks
    pilots = WINDOW_SCATTERED_PILOTS
    if is_lattice(frame.pilots):
        pilots = WINDOW_PILOTS * len(frame.slots) * len(frame.pilots.rows)
    blocks = max(4, ceil(band * pilots / len(frame.pilot_symbols)))
    return frequency_windows(frame, blocks if band > 1.25 * blocks else max(band, blocks), blocks // 4)


def _stationary(by_lag: ComplexArray, subcarriers: IntArray, others: IntArray) -> ComplexArray:
    return by_lag[np.subtract.outer(subcarriers, others)]


def _low_rank(modes: ComplexArray, subcarriers: IntArray, others: IntArray) -> ComplexArray:
    return modes[subcarriers] @ modes[others].conj().T


class _Kept(NamedTuple):
    """One receive antenna of a training sample."""

    shown: ComplexArray
    """(1, layer, …): its pilots or its input."""
    responses: ComplexArray
    """(·, subcarrier in a bundle): its labels at two symbols."""
    checked: ComplexArray
    """(1, layer, checked subcarrier, scored symbol): its labels."""


class Training:
    """One pass over the training set: the labels' covariances, and some samples to choose between filters."""

    def __init__(self, grid: Grid, batches: Batches) -> None:
        frame = grid.frame
        self._band = frame.bundles[0].stop if frame else grid.subcarriers
        self._symbols = frame.pilot_symbols[[0, -1]] if frame else np.array([0, -1])
        self._slots = ceil(grid.symbols / 14)
        subcarriers = np.random.default_rng(0).permutation(grid.subcarriers)[:CHECKED_SUBCARRIERS]
        self._checked = subcarriers[:, None], np.flatnonzero(frame.scored) if frame else np.arange(grid.symbols)
        tapers = np.array([np.kaiser(self._band, shape) for shape in TAPER_SHAPES])
        self._tapers = tapers / np.linalg.norm(tapers, axis=1, keepdims=True)

        self._periodograms = np.zeros((len(tapers), scipy.fft.next_fast_len(2 * self._band)))
        self.across_time = np.zeros((grid.symbols, grid.symbols), complex)
        choice: EvenChoice[_Kept] = EvenChoice(KEPT_LINKS // min(grid.tx * self._slots, 8))
        for shown, label in scaled_samples(batches, from_pilots=frame is not None):
            responses = self._responses(label)
            self._periodograms += self._periodograms_of(responses)
            self.across_time += self._time_covariance(label)
            rx = len(choice.items) % grid.rx
            choice.offer(_Kept(shown[[rx]], responses[rx].copy(), label[rx][None, :, *self._checked]))
        self.across_time /= choice.offered
        self._periodograms /= choice.offered

        self.shown = np.array([kept.shown for kept in choice.items])
        stride = max(4, len(choice.items) // MOST_HELD_OUT)
        self._held_out, self._fitted_on = choice.items[::stride], choice.items
        del self._fitted_on[::stride]

    @cached_property
    def frequency_modes(self) -> ComplexArray | None:
        """The labels' leading modes with their amplitudes, (subcarrier, mode). None if they hold too little."""
        if not self._fitted_on:
            return None
        responses = np.concatenate([kept.responses for kept in self._fitted_on])
        # A mirrored and conjugated response has the same delays, so it counts as a further sample.
        powers, directions = leading_modes(np.concatenate([responses, responses[:, ::-1].conj()]), MOST_MODES)
        powers /= np.mean(np.abs(responses) ** 2) + TINY
        return directions * np.sqrt(powers) if powers.sum() > LEAST_SHARE * self._band else None

    def covariances(self) -> list[Covariances]:
        """Return those to choose from: a stationary one for each taper, and maybe a low-rank one."""
        across_frequency = [partial(_stationary, by_lag) for by_lag in scipy.fft.ifft(self._periodograms)]
        if self.frequency_modes is not None:
            across_frequency.append(partial(_low_rank, self.frequency_modes))
        return [Covariances(self.across_time, each) for each in across_frequency]

    def error(self, estimator: Callable[[ComplexArray], ComplexArray]) -> float:
        """Return the mean log NMSE of the held-out samples. A floor at a high SNR shows in it."""
        errors = [nmse(estimator(kept.shown[None])[..., *self._checked], kept.checked[None]) for kept in self._held_out]
        return float(np.mean(np.log(np.array(errors) + TINY)))

    def _responses(self, label: ComplexArray) -> ComplexArray:
        """Return a label's whole bundles at two symbols, (rx, ·, subcarrier in a bundle)."""
        whole = label.shape[2] // self._band * self._band
        return label.swapaxes(-1, -2)[:, :, self._symbols, :whole].reshape(len(label), -1, self._band)

    def _periodograms_of(self, responses: ComplexArray) -> FloatArray:
        spectra = scipy.fft.fft(responses[:, :, None] * self._tapers, self._periodograms.shape[1])
        return np.mean(spectra.real**2 + spectra.imag**2, axis=(0, 1))

    def _time_covariance(self, label: ComplexArray) -> ComplexArray:
        """A long frame gives fewer subcarriers, so that the work is linear in its slots."""
        by_symbol = np.moveaxis(label[:, :, :: self._slots], -1, 0).astype(complex, order="C")
        rows = by_symbol.reshape(len(by_symbol), -1)
        return rows @ rows.conj().T / rows.shape[1]
