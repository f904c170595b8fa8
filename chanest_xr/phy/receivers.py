"""The least-squares receivers that make a dataset's input, from the raw pilots of each slot and bundle alone."""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache

import numpy as np
from scipy.interpolate import CubicSpline

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.packing import pack
from chanest_xr.phy.frame import Frame, from_delay_doppler, to_delay_doppler
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.patterns import EmbeddedPilot
from chanest_xr.phy.pilots import Lattice, PilotPattern

_MARGIN = 24
"""Subcarriers added on each side of a band, so that a filter does not join its two edges."""
_LEAST_REPEATS = 4
"""Copies of each edge's value, which let a spline settle."""
_CELLS_AT_ONCE = 128
_NEGLIGIBLE = 1e-6
_THRESHOLD_DEVIATIONS = 3


def least_squares(kind: str, frame: Frame, h_pilot: ComplexArray, noise: FloatArray | float = 0.0) -> FloatArray:
    """Return the packed estimate of a frame, (sample, channel, symbol, subcarrier). Slots ahead hold its last value.

    Parameters
    ----------
    kind
        `ls` or `denoised_ls`. OTFS has one receiver.
    h_pilot : (sample, layer, rx, pilot)
    noise : (sample,)
        The noise's variance, from which OTFS sets its threshold.
    """
    if isinstance(frame.pilots, EmbeddedPilot):
        return pack(_inside_the_guard(frame.pilots, h_pilot, np.asarray(noise)), antenna_axes=2)
    receiver = linear_receiver(kind, frame.pilots.in_slot(0), frame.bundles[0].stop)
    samples, layers, rx, _ = h_pilot.shape
    estimate = np.empty((samples, 2 * layers * rx, *frame.shape), np.float32)
    for place, of_slot in enumerate(np.split(h_pilot, len(frame.slots), axis=-1)):
        np.matmul(receiver.across_time, receiver.at_positions(of_slot), out=estimate[:, :, frame.symbols_of(place)])
    estimate[:, :, frame.received_symbols :] = estimate[:, :, frame.received_symbols - 1, None]
    return estimate


def _inside_the_guard(pilots: EmbeddedPilot, h_pilot: ComplexArray, noise: FloatArray) -> ComplexArray:
    """Keep the delay–Doppler bins near the pilot that stand out of the noise: (sample, layer, rx, symbol, subcarrier).

    The window is as long as the guard. It opens a quarter early, for the paths that come before the receiver's clock.
    """
    subcarriers = pilots.numerology.subcarriers
    bins = to_delay_doppler(h_pilot.reshape(*h_pilot.shape[:3], -1, subcarriers))
    in_window = (np.arange(subcarriers) + pilots.guard // 4) % subcarriers <= pilots.guard
    thresholds = _THRESHOLD_DEVIATIONS * np.sqrt(noise).reshape(-1, 1, 1, 1, 1) / pilots.amplitude
    return from_delay_doppler(bins * (in_window & (np.abs(bins) > thresholds)))


def _interpolate(values: FloatArray, known: IntArray, size: int) -> FloatArray:
    return np.array([np.interp(np.arange(size), known, row) for row in values])


def linear_interpolation(known: IntArray, size: int) -> FloatArray:
    """Return the matrix, (known, size), that interpolates linearly and holds the nearest value past the edges."""
    return _interpolate(np.eye(len(known)), known, size)


def _without_subnormals(matrix: FloatArray) -> FloatArray:
    """Return it in single precision. Subnormal numbers would slow every product that they enter."""
    return np.ascontiguousarray(np.where(np.abs(matrix) < 1e-12, 0, matrix), np.float32)


def _spline(averages: FloatArray, centres: FloatArray, spacing: int, width: int) -> FloatArray:
    """Return rows of cells' averages on every subcarrier of a band and its margins."""
    repeats = max(_LEAST_REPEATS, -(-_MARGIN // spacing))
    beyond = spacing * np.arange(1, repeats + 1)
    knots = np.concatenate([centres[0] - beyond[::-1], centres, centres[-1] + beyond])
    spline = CubicSpline(knots, np.pad(averages, [(0, 0), (repeats, repeats)], mode="edge"), axis=1)
    return spline(np.arange(-_MARGIN, width + _MARGIN))


def _keep_short_delays(widened: FloatArray, numerology: Numerology) -> FloatArray:
    """Keep the delays within half a prefix, and taper them to zero at one and a half."""
    width = widened.shape[1]
    prefix = numerology.prefix * width // numerology.fft_size
    taper = (np.arange(width // 2 + 1) / prefix - 0.5).clip(0, 1)
    window = 0.5 + 0.5 * np.cos(np.pi * taper)
    # The window is even in delay, so the filter is real.
    return np.fft.irfft(np.fft.rfft(widened) * window, width)


class LinearReceiver(ABC):
    """Spreads one slot's pilots across frequency, at a few *positions* in time, and then across time."""

    across_time: FloatArray
    """(symbol, position)."""

    def __init__(self, kind: str, pilots: PilotPattern, bundle: int) -> None:
        self._kind = kind
        self._numerology = pilots.numerology
        self._width = pilots.shape[1]
        self._bundle = bundle

    @abstractmethod
    def at_positions(self, h_pilot: ComplexArray) -> FloatArray:
        """Return (sample, channel, position, subcarrier), packed, from (sample, layer, rx, pilot)."""

    @property
    @abstractmethod
    def frequency_weights(self) -> int:
        """How many real weights other than zero `at_positions` stands for, over all layers of one antenna."""

    def __call__(self, h_pilot: ComplexArray) -> FloatArray:
        """Return (sample, channel, symbol, subcarrier), packed."""
        return self.across_time @ self.at_positions(h_pilot)

    def _across_frequency(self, cells: IntArray, spacing: int) -> FloatArray:
        """Return the answer to each cell alone, (cell, subcarrier), from their subcarriers, (cell, pilot in it)."""
        answers = np.zeros((len(cells), self._width), np.float32)
        for start in range(0, self._width, self._bundle):
            bundle = answers[:, start : start + self._bundle]
            members = np.flatnonzero(cells[:, 0] // self._bundle * self._bundle == start)
            for first in range(0, len(members), _CELLS_AT_ONCE):
                some = members[first : first + _CELLS_AT_ONCE]
                units = np.eye(len(some), len(members), first)
                bundle[some] = self._spread(units, cells[members] - start, spacing, bundle.shape[1])
        return answers

    def _spread(self, averages: FloatArray, cells: IntArray, spacing: int, width: int) -> FloatArray:
        """Return rows of cells' averages on every subcarrier of their band."""
        if self._kind == "ls":
            at_pilots = averages.repeat(cells.shape[1], axis=1)
        else:
            widened = _spline(averages, cells.mean(axis=1), spacing, width)
            at_pilots = _keep_short_delays(widened, self._numerology)[:, _MARGIN + cells.ravel()]
        return _without_subnormals(_interpolate(at_pilots, cells.ravel(), width))


class _LatticeReceiver(LinearReceiver):
    """Averages each cell of pilots first. All positions share their matrices."""

    def __init__(self, kind: str, pilots: Lattice, bundle: int) -> None:
        super().__init__(kind, pilots, bundle)
        self.pilots = pilots
        self.across_frequency = {
            int(group): self._across_frequency(subcarriers.reshape(-1, pilots.code_subcarriers), pilots.spacing)
            for group, subcarriers in zip(np.unique(pilots.groups), pilots.group_subcarriers, strict=True)
        }
        """By group: (cell, subcarrier)."""
        positions = np.arange(len(pilots.symbols)) // pilots.code_symbols
        units = np.eye(positions[-1] + 1)[:, positions]
        self.across_time = _without_subnormals(_interpolate(units, pilots.symbols, pilots.shape[0]).T)

    def at_positions(self, h_pilot: ComplexArray) -> FloatArray:
        averages = self.pilots.average_cells(h_pilot.reshape(*h_pilot.shape[:3], len(self.pilots.symbols), -1))
        samples, layers, _, positions, cells = averages.shape
        to_shapes, shapes = self._factors
        shares = _real_parts(averages).reshape(samples, layers, -1, cells) @ to_shapes
        rows = shares.reshape(samples, layers, -1, shapes.shape[1]) @ shapes
        return rows.reshape(samples, -1, positions, self._width)

    @property
    def frequency_weights(self) -> int:
        by_layer = [np.count_nonzero(self.across_frequency[group]) for group in self.pilots.groups]
        return self.across_time.shape[1] * int(sum(by_layer))

    @cached_property
    def _factors(self) -> tuple[FloatArray, FloatArray]:
        """Each layer's `across_frequency` in two cheaper steps: over a few blocks, an estimate mixes a few shapes.

        They are (layer, cell, stretch·shape) and (layer, shape, subcarrier in a stretch).
        """
        blocks = next(count for count in (3, 4, 2, 5, 1) if self._numerology.resource_blocks % count == 0)
        matrices = np.stack([self.across_frequency[group] for group in self.pilots.groups], dtype=float)
        stretches = matrices.reshape(len(matrices), -1, 12 * blocks)
        powers, shapes = np.linalg.eigh(stretches.swapaxes(1, 2) @ stretches)
        shapes = shapes[..., (powers > _NEGLIGIBLE**2 * powers.max()).any(axis=0)]
        to_shapes = _without_subnormals(stretches @ shapes).reshape(*matrices.shape[:2], -1)
        return to_shapes, _without_subnormals(shapes.swapaxes(1, 2))


class _ScatteredReceiver(LinearReceiver):
    """Each pilot symbol is a position, with matrices of its own."""

    def __init__(self, kind: str, pilots: PilotPattern, bundle: int) -> None:
        super().__init__(kind, pilots, bundle)
        self._by_symbol = [np.stack([self._of_row(row) for row in rows]) for rows in pilots.rows.values()]
        """Each is (layer, pilot in the symbol, subcarrier)."""
        self.across_time = _without_subnormals(linear_interpolation(np.array(list(pilots.rows)), pilots.shape[0]).T)

    @property
    def frequency_weights(self) -> int:
        return int(sum(map(np.count_nonzero, self._by_symbol)))

    def _of_row(self, subcarriers: IntArray) -> FloatArray:
        widest_gap = np.diff(subcarriers, prepend=-1, append=self._width).max()
        return self._across_frequency(subcarriers[:, None], int(widest_gap))

    def at_positions(self, h_pilot: ComplexArray) -> FloatArray:
        samples, layers, _, count = h_pilot.shape
        parts = _real_parts(h_pilot).reshape(samples, layers, -1, count)
        ends = np.cumsum([matrices.shape[1] for matrices in self._by_symbol])
        rows = list(map(np.matmul, np.split(parts, ends[:-1], axis=-1), self._by_symbol))
        return np.stack(rows, axis=3).reshape(samples, -1, len(rows), self._width)


def _real_parts(values: ComplexArray) -> FloatArray:
    """Return (sample, layer, rx, part, …). The receivers' matrices are real, so they act on each part alone."""
    return np.stack([values.real, values.imag], axis=3, dtype=np.float32)


@lru_cache(maxsize=8)
def linear_receiver(kind: str, pilots: PilotPattern, bundle: int | None = None) -> LinearReceiver:
    """Return the receiver `ls` or `denoised_ls`. It treats each `bundle` of subcarriers as a band of its own."""
    bundle = bundle or pilots.shape[1]
    if isinstance(pilots, Lattice):
        return _LatticeReceiver(kind, pilots, bundle)
    return _ScatteredReceiver(kind, pilots, bundle)
