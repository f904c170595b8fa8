"""Wiener filters of raw pilots, for `robust_mmse` and `lmmse`. They measure each sample's noise themselves.

A *model* of the channel splits the pilots into uncorrelated *modes* of known power. The energy in the modes tells how
likely each model and noise level is, and each mode over its variance gives the estimate. Every matrix product is one
sample's, so that no bit of a result depends on the batch.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, starmap
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
import scipy.linalg
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.estimators.protocol import Grid
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import EmbeddedPilot
from chanest_xr.phy.pilots import Lattice, PilotPattern

NOISE_RATIOS = np.logspace(-10, 4, 113)
"""The ratios of noise to signal among which each sample takes the likeliest."""
UNSEEN_NOISE_PRIOR = 0.01
LEAST_GAPS = 3
"""A window spans at least so many of the widest gap between pilots."""
MOST_SCATTERED_PILOTS = 768
"""Pilots that form no lattice are diagonalised all together, so a window takes no more than this at a time."""
COMPLEX_FLOPS = 8
"""Of one complex multiply-add."""
TINY = np.finfo(float).tiny

FrequencyCovariance = Callable[[IntArray, IntArray], ComplexArray]
"""Gives the mean of h[k]·conj(h[l]) between two lists of subcarriers, counted from the start of a window."""


class Model(Protocol):
    """Its modes come in groups. A group is seen in several independent *looks*: at each antenna, in each window."""

    powers: FloatArray
    """Of all groups' modes, (mode,)."""
    looks: IntArray
    """How often one receive antenna sees each, (mode,)."""
    log_determinant: float
    """Of the noise's covariance at one antenna, if that is not white."""

    def analyse(self, h_pilot: ComplexArray) -> tuple[list[ComplexArray], FloatArray]:
        """Return the pilots in each group's modes, (sample, …), and the energy of all looks, (sample, mode)."""

    def synthesise(self, in_modes: list[ComplexArray], noise_ratios: FloatArray) -> ComplexArray:
        """Return the estimate, (sample, rx, layer, symbol, subcarrier)."""

    def products(self) -> tuple[int, int]:
        """Return the complex multiply-adds of `analyse` and of `synthesise`, for one receive antenna."""


class WienerFilter:
    """Filters each sample with the likeliest of some models, at the likeliest noise level."""

    def __init__(self, models: Sequence[Model], log_prior: FloatArray | float = 0.0) -> None:
        """`log_prior` is that of each model and noise level, as `learn_prior` gives it."""
        self._models = models
        self._precisions = [1 / (model.powers[:, None] + NOISE_RATIOS) for model in models]
        self._log_determinants = [
            model.log_determinant - model.looks @ np.log(precisions)
            for model, precisions in zip(models, self._precisions, strict=True)
        ]
        self._log_prior = log_prior

    def __call__(self, h_pilot: ComplexArray) -> ComplexArray:
        """Return (sample, rx, layer, subcarrier, symbol) from (sample, rx, layer, pilot)."""
        in_modes, likelihoods = self._analyse(h_pilot)
        chosen, levels = np.divmod(np.argmax(likelihoods + self._log_prior, axis=1), len(NOISE_RATIOS))
        parts = []
        for number in np.unique(chosen):
            members = chosen == number
            own = [group[members] for group in in_modes[number]]
            parts.append(self._models[number].synthesise(own, NOISE_RATIOS[levels[members]]))
        places = np.argsort(np.argsort(chosen, kind="stable"))
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)[places]).swapaxes(-1, -2)

    def likeliest_models(self, h_pilot: ComplexArray) -> IntArray:
        """Return each sample's place in the list of models."""
        return np.argmax(self._analyse(h_pilot)[1] + self._log_prior, axis=1) // len(NOISE_RATIOS)

    def learn_prior(self, h_pilot: ComplexArray) -> FloatArray:
        """Fit the prior of the noise level to training pilots, by EM. A narrow grid alone says little of its noise."""
        _, likelihoods = self._analyse(h_pilot)
        for _ in range(8):
            shares = softmax(likelihoods + self._log_prior, axis=1).mean(axis=0)
            self._log_prior = np.log(shares + UNSEEN_NOISE_PRIOR / len(shares))
        return np.asarray(self._log_prior)

    def flops(self, rx: int, analyses: int = 1) -> int:
        """Return one sample's FLOPs in matrix products, if its pilots are analysed so many times."""
        to_analyse, to_synthesise = zip(*(model.products() for model in self._models), strict=True)
        analysis = COMPLEX_FLOPS * rx * sum(to_analyse) + 2 * sum(each.size for each in self._precisions)
        return analyses * analysis + COMPLEX_FLOPS * rx * max(to_synthesise)

    def _analyse(self, h_pilot: ComplexArray) -> tuple[list[list[ComplexArray]], FloatArray]:
        """Return each model's modes, and the log likelihoods, (sample, model·noise ratio), at the best scale."""
        in_modes, likelihoods = [], []
        for model, precisions, determinants in zip(self._models, self._precisions, self._log_determinants, strict=True):
            groups, energies = model.analyse(h_pilot)
            misfits = (energies[:, None] @ precisions)[:, 0]
            in_modes.append(groups)
            likelihoods.append(-h_pilot.shape[1] * (model.looks.sum() * np.log(misfits + TINY) + determinants))
        return in_modes, np.concatenate(likelihoods, axis=1)


class Window(NamedTuple):
    """Subcarriers that are filtered together."""

    start: int
    stop: int
    kept: slice
    """Those that take their estimate from this window."""


def frequency_windows(frame: Frame, blocks: int, shared_blocks: int) -> list[Window]:
    """Cover each bundle with windows of so many resource blocks, of which neighbours share at least `shared_blocks`."""
    widest_gap = np.diff(np.unique(frame.pilots.pilot_subcarriers[0]), prepend=-1, append=frame.shape[1]).max()
    width = 12 * max(blocks, -(-LEAST_GAPS * int(widest_gap) // 12))
    windows = []
    for bundle in frame.bundles:
        spare = max(0, bundle.stop - bundle.start - width)
        hops = -(-spare // (width - 12 * shared_blocks))
        # Windows that start with a block have alike pilots, and split no CDM pair.
        starts = bundle.start + np.minimum(12 * np.ceil(np.linspace(0, spare / 12, hops + 1)).astype(int), spare)
        borders = [bundle.start, *(starts[:-1] + starts[1:] + width) // 2, bundle.stop]
        for start, kept in zip(starts.tolist(), pairwise(borders), strict=True):
            windows.append(Window(start, min(start + width, bundle.stop), slice(*kept)))
    return windows


def is_lattice(pilots: PilotPattern) -> bool:
    """Say whether all pilot symbols have the same subcarriers."""
    first, *others = pilots.rows.values()
    return all(np.array_equal(row, first) for row in others)


def _time_segments(frame: Frame, width: int) -> Iterator[slice]:
    """Yield the runs of symbols that are filtered together. None goes on past a change of precoder."""
    length = frame.slot_symbols if frame.precoder_changes_by_slot else frame.shape[0]
    for start in range(0, frame.shape[0], length):
        pilots = frame.pilot_symbols[frame.pilot_symbols // length == start // length]
        symbols = np.unique(pilots)
        count = 1 if is_lattice(frame.pilots) else ceil(len(pilots) * width / frame.shape[1] / MOST_SCATTERED_PILOTS)
        runs = np.array_split(symbols, min(count, len(symbols)))
        borders = [start, *((earlier[-1] + later[0] + 1) // 2 for earlier, later in pairwise(runs)), start + length]
        yield from starmap(slice, pairwise(borders))


class _TimeModes:
    """The eigenvectors of the channel's covariance at the pilot symbols of one segment."""

    def __init__(self, grid: Grid, segment: slice, across_time: ComplexArray) -> None:
        frame = grid.require_frame()
        self.segment = segment
        self.symbols = np.intersect1d(frame.pilot_symbols, np.arange(segment.start, segment.stop))
        seen = np.eye(len(across_time))[self.symbols]
        if frame.waveform == "otfs" and grid.interference:
            # The pilot is an impulse at the start of a symbol, and the label is that of its middle.
            seen = CubicSpline(frame.symbol_middles, seen)(frame.numerology.useful_starts(frame.symbol_numbers))
        averaging = np.eye(len(self.symbols))
        if isinstance(frame.pilots, Lattice):
            # This separates the layers that CDM tells apart in time. Orthonormal rows keep the noise white.
            of_slot = np.linalg.qr(frame.pilots.average_adjacent(np.eye(len(frame.pilots.symbols))).T)[0].T
            averaging = np.kron(np.eye(len(self.symbols) // of_slot.shape[1]), of_slot)
        cross = across_time @ (averaging @ seen).T
        self.covariance = averaging @ seen @ cross
        powers, vectors = np.linalg.eigh(self.covariance)
        self.powers = powers.clip(0)
        self.analysis = vectors.conj().T @ averaging
        """(time mode, pilot symbol)."""
        self.synthesis = (cross[segment] @ vectors).astype(np.complex64)
        """(symbol, time mode)."""


class _Modes(NamedTuple):
    """Those of one layer's pilots in a window. A *row* of pilots is one symbol of a lattice, or else all of them."""

    powers: FloatArray
    """(mode across rows, 1, mode)."""
    across_rows: ComplexArray
    """(mode across rows, row)."""
    analysis: ComplexArray
    """(pilot in the row, mode)."""
    synthesis: ComplexArray
    """(mode, subcarrier) on a lattice, whose modes across rows are time modes. Else (mode, time mode·subcarrier)."""
    log_determinant: float = 0.0


def _lattice_modes(time: _TimeModes, cross: ComplexArray, signal: ComplexArray, noise: ComplexArray | None) -> _Modes:
    """`cross` is the covariance of the window's channel with a row of pilots. The others are among that row."""
    powers, vectors = scipy.linalg.eigh(signal, noise, driver="evd" if noise is None else "gvd")
    synthesis = (cross @ vectors).T.astype(np.complex64, order="C")
    determinant = 0.0 if noise is None else len(time.powers) * np.linalg.slogdet(noise)[1]
    return _Modes(time.powers[:, None, None] * powers.clip(0), time.analysis, vectors.conj(), synthesis, determinant)


def _scattered_modes(time: _TimeModes, cross: ComplexArray, signal: ComplexArray, symbols: IntArray) -> _Modes:
    """`symbols` counts each pilot's symbol among the segment's pilot symbols."""
    powers, vectors = np.linalg.eigh(time.covariance[np.ix_(symbols, symbols)] * signal)
    by_time_mode = np.concatenate([(cross * weights) @ vectors for weights in time.analysis[:, symbols]])
    synthesis = by_time_mode.T.astype(np.complex64, order="C")
    return _Modes(powers.clip(0)[None, None], np.ones((1, 1)), vectors.conj(), synthesis)


def _sharers(pilots: PilotPattern, layer: int) -> tuple[float, ...]:
    """Return the other layers that are left in a layer's pilots, each as its turns from one pilot to the next."""
    if isinstance(pilots, EmbeddedPilot):
        return tuple((pilots.delays[layer] - np.delete(pilots.delays, layer)) / pilots.shape[1])
    return (0.5,) if isinstance(pilots, Lattice) and pilots.partners[layer] >= 0 else ()


def guard_covariance(pilots: EmbeddedPilot, count: int) -> ComplexArray:
    """Return the covariance of one layer's OTFS data among `count` adjacent subcarriers. The guards shape it."""
    return scipy.linalg.toeplitz(np.fft.fft(pilots.data_amplitude[0].astype(float) ** 2, norm="forward")[:count])


@dataclass(frozen=True)
class _Prior:
    """What the modes of every window follow from."""

    frame: Frame
    width: int
    across_frequency: FrequencyCovariance
    otfs_noise: float

    def modes(self, time: _TimeModes, layer: int, offsets: IntArray, symbols: IntArray) -> _Modes:
        pilots = self.frame.pilots
        cross = self.across_frequency(np.arange(self.width), offsets)
        among = cross[offsets]
        if not is_lattice(pilots):
            return _scattered_modes(time, cross, among, symbols)
        codes = np.exp(2j * np.pi * np.outer(np.arange(len(offsets)), [0, *_sharers(pilots, layer)]))
        noise = None
        if isinstance(pilots, EmbeddedPilot) and self.frame.payload != "none":
            sent = pilots.pilot_values[layer, : len(offsets)] / pilots.amplitude
            data = pilots.layers * guard_covariance(pilots, len(offsets)) * np.outer(sent.conj(), sent)
            noise = np.eye(len(offsets)) + among * data / self.otfs_noise
        return _lattice_modes(time, cross, among * (codes @ codes.conj().T), noise)


@dataclass(frozen=True)
class _Group:
    """The windows in which one layer's pilots lie alike."""

    layer: int
    modes: _Modes
    pilots: IntArray
    """Their places in `h_pilot`, (row, window, pilot in the row)."""
    windows: list[Window]

    def analyse(self, h_pilot: ComplexArray) -> ComplexArray:
        """Return (sample, rx, mode across rows, window, mode)."""
        rows, windows, count = self.pilots.shape
        across = self.modes.across_rows @ h_pilot[:, :, self.layer].take(self.pilots.reshape(rows, -1), axis=-1)
        in_modes = across.reshape(len(h_pilot), -1, count) @ self.modes.analysis
        return in_modes.reshape(*h_pilot.shape[:2], -1, windows, count)

    def synthesise(self, in_modes: ComplexArray, noise_ratios: FloatArray, out: ComplexArray) -> None:
        """Write its windows' estimates into (sample, rx, layer, time mode, subcarrier)."""
        samples, rx, rows, windows, count = in_modes.shape
        filtered = (in_modes * (1 / np.add.outer(noise_ratios, self.modes.powers))[:, None]).astype(np.complex64)
        by_window = filtered.reshape(samples, -1, count) @ self.modes.synthesis
        by_window = np.moveaxis(by_window.reshape(samples, rx, rows, windows, -1), 3, 0)
        for (start, _, kept), estimate in zip(self.windows, by_window, strict=True):
            rows_of_window = estimate.reshape(samples, rx, out.shape[3], -1)
            out[:, :, self.layer, :, kept] = rows_of_window[..., kept.start - start : kept.stop - start]


def _groups(prior: _Prior, time: _TimeModes, windows: list[Window]) -> Iterator[_Group]:
    """Yield the groups of one segment. Layers whose pilots lie alike share their modes."""
    frame = prior.frame
    in_segment = np.isin(frame.pilot_symbols, time.symbols)
    symbols = np.searchsorted(time.symbols, frame.pilot_symbols)
    rows = len(time.symbols) if is_lattice(frame.pilots) else 1
    modes: dict[Hashable, _Modes] = {}
    for layer, subcarriers in enumerate(frame.pilot_subcarriers):
        alike = defaultdict(list)
        for window in windows:
            inside = in_segment & (subcarriers >= window.start) & (subcarriers < window.stop)
            if not inside.any():
                continue
            pilots = np.flatnonzero(inside).reshape(rows, -1)
            offsets = subcarriers[pilots[0]] - window.start
            key = _sharers(frame.pilots, layer), offsets.tobytes(), symbols[pilots[0]].tobytes()
            if key not in modes:
                modes[key] = prior.modes(time, layer, offsets, symbols[pilots[0]])
            alike[key].append((pilots, window))
        for key, members in alike.items():
            places, own_windows = zip(*members, strict=True)
            yield _Group(layer, modes[key], np.stack(places, axis=1), list(own_windows))


class SeparableModel:
    """Links are independent, and each has a covariance across time times one across frequency.

    Parameters
    ----------
    across_time : (symbol, symbol)
        The mean of h·hᴴ. Here and across frequency, the channel has unit power.
    otfs_noise
        OTFS's pilot is disturbed by data and noise, whose spectra differ. This is the noise's power in that mixture.
    """

    def __init__(
        self,
        grid: Grid,
        windows: list[Window],
        across_time: ComplexArray,
        across_frequency: FrequencyCovariance,
        otfs_noise: float = 1.0,
    ) -> None:
        self._frame = frame = grid.require_frame()
        prior = _Prior(frame, max(window.stop - window.start for window in windows), across_frequency, otfs_noise)
        self._times = [_TimeModes(grid, each, across_time) for each in _time_segments(frame, prior.width)]
        self._groups = [list(_groups(prior, time, windows)) for time in self._times]

        groups = list(chain(*self._groups))
        counts = np.array([len(group.windows) for group in groups])
        self.powers = np.concatenate([group.modes.powers.ravel() for group in groups])
        self.looks = counts.repeat([group.modes.powers.size for group in groups])
        self.log_determinant = float(counts @ [group.modes.log_determinant for group in groups])

    def analyse(self, h_pilot: ComplexArray) -> tuple[list[ComplexArray], FloatArray]:
        in_modes = [group.analyse(h_pilot) for group in chain(*self._groups)]
        energies = [np.sum(own.real**2 + own.imag**2, axis=(1, 3)).reshape(len(own), -1) for own in in_modes]
        return in_modes, np.concatenate(energies, axis=1)

    def synthesise(self, in_modes: list[ComplexArray], noise_ratios: FloatArray) -> ComplexArray:
        links = (*in_modes[0].shape[:2], self._frame.layers)
        estimate = np.empty((*links, *self._frame.shape), np.complex64)
        remaining = iter(in_modes)
        for time, groups in zip(self._times, self._groups, strict=True):
            by_time_mode = np.zeros((*links, len(time.powers), self._frame.shape[1]), np.complex64)
            for group in groups:
                group.synthesise(next(remaining), noise_ratios, by_time_mode)
            np.matmul(time.synthesis, by_time_mode, out=estimate[..., time.segment, :])
        return estimate

    def products(self) -> tuple[int, int]:
        analysis = synthesis = 0
        for group in chain(*self._groups):
            modes, windows = group.modes, len(group.windows)
            analysis += len(modes.across_rows) * (group.pilots.size + windows * modes.analysis.size)
            synthesis += len(modes.across_rows) * windows * modes.synthesis.size
        across_time = sum(time.synthesis.size for time in self._times) * self._frame.layers * self._frame.shape[1]
        return analysis, synthesis + across_time
