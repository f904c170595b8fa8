"""Linear minimum mean-square error estimation from statistics of the training set. It is told nothing of a sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.lmmse.from_input import InputFilter
from chanest_xr.estimators.lmmse.statistics import LEAST_SHARE, ROUND_OFF, Covariances, Training
from chanest_xr.estimators.protocol import Batches, Grid, Observation
from chanest_xr.estimators.wiener import Model, WienerFilter
from chanest_xr.estimators.windows import PilotWindows

MOST_TERMS = 768
"""Of all layers together."""
WEAKEST_TERM = 1e-10
MOST_ELEMENTS = 16_384
"""The model with ICI is tried for no more pilots than this."""


class Lmmse:
    """`lmmse`: a Wiener filter with one covariance for all conditions, which it learns from the training labels.

    It measures each sample's noise. It works from the raw pilots, or from the input if the training data has none;
    `reads` says which. Fitted on frames of several slots, it filters across them and predicts the slots ahead.
    """

    name = "lmmse"
    thread_safe = fit_resets = whole_frame = True
    reads: tuple[str, ...] = ("h_pilot",)

    def __init__(self) -> None:
        self._filter: _PilotFilter | InputFilter | None = None

    def fit(self, batches: Batches) -> None:
        self._filter = None
        grid = next((observation.grid for observation, _ in batches), None)
        if grid is None:
            raise EstimatorError("it was given no training samples.")
        self._filter = _PilotFilter(grid, batches) if grid.frame else InputFilter(grid, batches)
        self.reads = self._filter.reads
        self.whole_frame = grid.frame is None or grid.symbols > grid.frame.slot_symbols

    def __call__(self, observation: Observation) -> ComplexArray:
        if self._filter is None:
            raise EstimatorError("it has not been fitted.")
        return self._filter(observation)

    def flops_on(self, grid: Grid) -> int | None:
        """Return one sample's FLOPs in matrix products and FFTs, once it is fitted."""
        return self._filter.flops(grid) if self._filter else None


class _PilotFilter:
    """Of several models of the channel, it keeps the one that does best on held-out training samples."""

    reads = ("h_pilot",)

    def __init__(self, grid: Grid, batches: Batches) -> None:
        training = Training(grid, batches)
        candidates: list[Covariances | _Terms] = [*training.covariances(), *_Terms.worth_trying(grid, training)]
        filters = {candidate: WienerFilter(candidate.models(grid)) for candidate in candidates}
        self._statistics = min(candidates, key=lambda candidate: training.error(filters[candidate]))
        self._log_prior = filters[self._statistics].learn_prior(training.shown)
        self._filters = {self._key(grid): filters[self._statistics]}

    def __call__(self, observation: Observation) -> ComplexArray:
        return self._filter(observation.grid)(observation.h_pilot)

    def flops(self, grid: Grid) -> int:
        return self._filter(grid).flops(grid.rx)

    def _filter(self, grid: Grid) -> WienerFilter:
        """HARQ shows it the first slots of its frame, and each number of them needs a filter."""
        if (key := self._key(grid)) not in self._filters:
            self._filters[key] = WienerFilter(self._statistics.models(grid), self._log_prior)
        return self._filters[key]

    def _key(self, grid: Grid) -> Grid | int:
        """Only the model with ICI depends on the pilots' values."""
        return grid if isinstance(self._statistics, _Terms) else grid.symbols


@dataclass(frozen=True, eq=False)
class _Terms:
    """A link as a sum of terms, each a mode of the labels across frequency times one across time."""

    across_frequency: ComplexArray
    """(mode, subcarrier), with the modes' amplitudes."""
    across_time: ComplexArray
    """(mode, symbol), likewise."""
    frequency_modes: IntArray
    time_modes: IntArray
    """Both (term,)."""

    @classmethod
    def worth_trying(cls, grid: Grid, training: Training) -> list[Self]:
        """Return the strongest terms if they hold nearly all the power, as under one fixed condition."""
        frame, across_frequency = grid.require_frame(), training.frequency_modes
        # A mask's pilots have no known values, and the ICI of the other two is small beside their data.
        if across_frequency is None or frame.precoding or frame.pilots.kind in ("mask", "otfs", "superimposed"):
            return []
        time_powers, time_directions = np.linalg.eigh(training.across_time)
        shares = np.outer(time_powers / grid.symbols, np.mean(np.abs(across_frequency) ** 2, axis=0))
        strongest = np.argsort(-shares, axis=None)[: min(MOST_TERMS // grid.tx, np.sum(shares > WEAKEST_TERM))]
        if shares.flat[strongest].sum() < LEAST_SHARE or frame.known.any(axis=0).sum() > MOST_ELEMENTS:
            return []
        in_time, in_frequency = np.unravel_index(strongest, shares.shape)
        time_used, time_modes = np.unique(in_time, return_inverse=True)
        frequency_used, frequency_modes = np.unique(in_frequency, return_inverse=True)
        by_frequency = across_frequency[:, frequency_used].T.astype(np.complex64, order="C")
        by_time = (time_directions[:, time_used] * np.sqrt(time_powers[time_used])).T.astype(np.complex64, order="C")
        return [cls(by_frequency, by_time, frequency_modes, time_modes)]

    def models(self, grid: Grid) -> list[Model]:
        return [_IciModel(grid, self)]


class _IciModel:
    """What each term puts on the pilots is worked out in full. So their ICI counts as signal, and there is no floor."""

    log_determinant = 0.0

    def __init__(self, grid: Grid, terms: _Terms) -> None:
        self._terms = terms
        self._layers = grid.tx
        self._across_time = terms.across_time[:, : grid.symbols]
        self._windows = PilotWindows(grid)
        signatures = self._signatures(grid)
        powers, vectors = np.linalg.eigh(signatures.conj() @ signatures.T)
        seen = powers > ROUND_OFF * powers[-1]
        self._analysis = (signatures.T @ vectors[:, seen]).conj() / np.sqrt(powers[seen])
        self._to_terms = (vectors[:, seen] * np.sqrt(powers[seen])).T
        # The last mode stands for all the directions that hold only noise.
        self.powers = np.append(powers[seen], 0)
        self.looks = np.append(np.ones(seen.sum(), int), max(0, self._windows.is_pilot.sum() - seen.sum()))

    def _signatures(self, grid: Grid) -> ComplexArray:
        """Return what each term puts on the pilots, (layer·term, window·used subcarrier)."""
        windows, terms = self._windows, self._terms
        gains = CubicSpline(grid.require_frame().symbol_middles, self._across_time, axis=1)
        by_window = []
        for window, times in enumerate(windows.times):
            arrivals = windows.through_responses(window, terms.across_frequency)[:, terms.frequency_modes]
            by_window.append(windows.demodulate(window, arrivals, gains(times)[terms.time_modes]))
        return np.concatenate(by_window, axis=-1, dtype=complex).reshape(-1, windows.is_pilot.size)

    def analyse(self, h_pilot: ComplexArray) -> tuple[list[ComplexArray], FloatArray]:
        received = self._windows.received(h_pilot).reshape(*h_pilot.shape[:2], -1)
        in_modes = received @ self._analysis
        energies = np.sum(in_modes.real**2 + in_modes.imag**2, axis=1)
        outside = np.vecdot(received, received).real.sum(axis=1) - energies.sum(axis=1)
        return [in_modes], np.column_stack([energies, outside.clip(0)])

    def synthesise(self, in_modes: list[ComplexArray], noise_ratios: FloatArray) -> ComplexArray:
        terms = self._terms
        filtered = in_modes[0] / np.add.outer(noise_ratios, self.powers[:-1])[:, None]
        links = (*filtered.shape[:2], self._layers)
        weights = np.zeros((*links, len(terms.across_time), len(terms.across_frequency)), np.complex64)
        weights[..., terms.time_modes, terms.frequency_modes] = (filtered @ self._to_terms).reshape(*links, -1)
        rows = weights.reshape(len(weights), -1, weights.shape[-1]) @ terms.across_frequency
        return self._across_time.T @ rows.reshape(*weights.shape[:-1], -1)

    def products(self) -> tuple[int, int]:
        modes, subcarriers = self._terms.across_frequency.shape
        of_layer = subcarriers * (len(self._across_time) * modes + self._across_time.size)
        return self._analysis.size, self._to_terms.size + self._layers * of_layer
