"""The pilots of a patch as an instrument that measures delays. Delays are in FFT lengths, on the receiver's clock.

Where two layers share their pilots by code, they are a pair of *ports*, and the second looks like the first with all
its paths delayed by a fixed amount. The first port of each pair, or a lone one, gives a *snapshot* at each receive
antenna and in each patch. All snapshots have the same delays and mean powers, and gains of their own.

The pilots are symmetric about their centre, so in a basis of cosines and sines a path's steering vector is real.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.protocol import Grid
from chanest_xr.estimators.windows import window_knots
from chanest_xr.phy.ofdm import phasors
from chanest_xr.phy.pilots import Lattice

BINS_PER_SAMPLE = 4
"""Delays are searched in bins. The samples are those of an FFT that just holds the patch."""
FEW_PILOTS = 32
"""So few resolve little, and the finer steps of the estimator gain nothing on them."""
EARLY_SHARE = 0.3
"""Of the delays that are searched, so many lie before the timing point."""


class Receiver(NamedTuple):
    """What the whole carrier's receiver does to a path."""

    fft_size: int
    knots: tuple[float, ...]
    shares: tuple[float, ...]
    """Of the FFT window that a path fills, if its delay is one of the knots. Between them it is linear."""
    earliest_labelled: float
    """The label leaves out earlier paths."""

    @classmethod
    def of(cls, grid: Grid) -> "Receiver":
        size, (knots, shares) = grid.numerology.fft_size, window_knots(grid)
        earliest = -grid.numerology.normal_prefix / 2 / size if grid.label == "drop_precursors" else -np.inf
        return cls(size, tuple(knots / size), tuple(shares), earliest)


class Geometry:
    def __init__(self, lattice: Lattice, receiver: Receiver) -> None:
        self.lattice = lattice
        self.receiver = receiver
        self.subcarriers = lattice.numerology.subcarriers
        self.circle = lattice.numerology.fft_size * BINS_PER_SAMPLE
        """The bins in one FFT length, after which every steering vector repeats."""
        self._knots, self._shares = np.array([receiver.knots, receiver.shares])
        self._find_ports()
        self._lay_bins()

    def _find_ports(self) -> None:
        lattice = self.lattice
        self.offsets = lattice.subcarriers[0] - lattice.subcarriers[0, 0]
        """Each pilot's distance from the first, in subcarriers."""
        self.pilots = len(self.offsets)
        self.has_few_pilots = self.pilots <= FEW_PILOTS
        self.centre = float(self.offsets.mean())
        self.stride = int(self.offsets[1])
        self._upper = self.offsets[self.pilots - self.pilots // 2 :] - self.centre

        layers = np.arange(lattice.layers)
        is_second = (lattice.partners >= 0) & (lattice.partners < layers)
        self.first_ports = layers[~is_second]
        self.ports = 2 if is_second.any() else 1
        self.port_delays = np.arange(self.ports) / (2 * self.stride)
        self.port_bins = np.rint(self.port_delays * self.circle).astype(int)
        self.pair_of = np.searchsorted(self.first_ports, np.where(is_second, lattice.partners, layers))
        self.port_of = is_second.astype(int)
        self.from_first_pilot = np.arange(self.subcarriers) - lattice.subcarriers[:, :1]
        """(layer, subcarrier). The two before are by layer too."""

    def _lay_bins(self) -> None:
        """Paths are sought over the delays that the pilots tell apart.

        A lone DM-RS port tells aliases apart by the phase within a pair of pilots. Two ports use that phase up.
        """
        self.unambiguous = 1 / (self.stride if self.ports == 1 else self.lattice.spacing)
        self.period = int(np.ceil(self.unambiguous * self.circle))
        self.span = int(self.period + self.port_bins[-1])
        self.bins = -int(np.ceil(EARLY_SHARE * self.period)) + np.arange(self.span)
        self.delays = self.bins[: self.period] / self.circle
        self._centring = phasors(-self.centre * self.bins / self.circle)
        self.overlaps = self.by_bin(np.ones(self.pilots)) / self.pilots**0.5
        """The product of two steering vectors whose phase is zero on the first pilot, by their distance in bins."""
        distances = np.arange(-self.span, self.span + 1)
        centring = np.exp(-2j * np.pi * self.centre * distances / self.circle)
        self.kernel = (self.overlaps[distances % self.circle] * centring).real
        """The product of two real steering vectors, by their distance in bins, counted from −span."""

    def window_shares(self, delays: FloatArray) -> FloatArray:
        """Return the share of the FFT window that each path fills with the right symbol."""
        return np.interp(delays, self._knots, self._shares)

    def fold(self, snapshots: ComplexArray) -> FloatArray:
        """Return snapshots (..., pilot) in the real basis, shaped (pilot, ·), with real and imaginary parts in turn."""
        return _fold(snapshots.reshape(-1, self.pilots)).view(float)

    def steering(self, delays: FloatArray) -> FloatArray:
        """Return the paths' steering vectors, of unit length and in the real basis: (port, path, pilot)."""
        return _steering(delays, self.port_delays, self._upper, self.pilots)

    def steering_slopes(self, steering: FloatArray) -> FloatArray:
        """Return the derivatives of real steering vectors, (..., pilot), with respect to their delays."""
        half, radians = len(self._upper), 2 * np.pi * self._upper
        slopes = np.zeros_like(steering)
        slopes[..., :half] = -radians * steering[..., half : 2 * half]
        slopes[..., half : 2 * half] = radians * steering[..., :half]
        return slopes

    def by_bin(self, snapshots: ComplexArray) -> ComplexArray:
        """Return the products of snapshots (..., pilot) with the steering vector of every bin round the circle."""
        spectrum = np.zeros((*snapshots.shape[:-1], self.circle), np.result_type(snapshots, np.complex64))
        spectrum[..., self.offsets] = snapshots / self.pilots**0.5
        return scipy.fft.ifft(spectrum, norm="forward", overwrite_x=True)

    def correlations(self, snapshots: ComplexArray) -> FloatArray:
        """Return the products of the snapshots' real and imaginary parts with the real steering vectors: (·, span)."""
        round_the_circle = self.by_bin(snapshots.reshape(-1, self.pilots).astype(np.complex64))
        values = round_the_circle.take(self.bins, axis=1, mode="wrap") * self._centring
        return np.concatenate([values.real, values.imag])

    def over_ports(self, values: FloatArray) -> FloatArray:
        """Add up, for each of `delays`, what its steering vector gives on each port of a pair."""
        return values if self.ports == 1 else values[: self.period] + values[self.port_bins[1] :]


class Channel:
    """An estimate at some times: paths, and what is not resolved into paths."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._delays: list[FloatArray] = []
        self._gains: list[ComplexArray] = []
        self.unresolved: ComplexArray = np.zeros((1, 1, 1, 1), np.complex64)
        """(rx·patch, layer, time, subcarrier), or zero."""

    def add_paths(self, delays: FloatArray, gains: ComplexArray, times: int) -> None:
        """The gains are those of real steering vectors, shaped (port, path, rx·patch·pair·time)."""
        self._delays.append(delays)
        self._gains.append(gains.reshape(*gains.shape[:2], -1, len(self._geometry.first_ports), times))

    def as_labelled(self) -> ComplexArray:
        """Return the response, (rx·patch, layer, time, subcarrier), of the paths that the label holds."""
        if not self._delays:
            return self.unresolved
        delays = np.concatenate(self._delays)
        return self._response(delays, delays[None] >= self._geometry.receiver.earliest_labelled)[0]

    def through_window(self) -> ComplexArray:
        """Return three responses: as the FFT window sees it, and of the paths that it cuts late and early."""
        if not self._delays:
            return np.multiply.outer(np.array([1, 0, 0], np.float32), self.unresolved)
        delays = np.concatenate(self._delays)
        shares = self._geometry.window_shares(delays)
        is_cut = (shares > 0) & (shares < 1)
        return self._response(delays, np.array([shares, is_cut & (delays > 0), is_cut & (delays < 0)]))

    def _response(self, delays: FloatArray, weights: FloatArray) -> ComplexArray:
        """Return a response for each set of weights, (set, path). The first includes what is unresolved."""
        geometry = self._geometry
        by_layer = np.concatenate(self._gains, axis=1, dtype=np.complex64).transpose(2, 0, 3, 4, 1)[
            :, geometry.port_of, geometry.pair_of
        ]
        # A real steering vector's phase is zero at the centre of its pilots, and a ramp's on the first subcarrier.
        centres = geometry.centre - geometry.from_first_pilot[:, :1]
        turns = centres * delays + geometry.centre * geometry.port_delays[geometry.port_of, None]
        factors = np.exp(2j * np.pi * turns) * (weights[:, None] / geometry.pilots**0.5)
        gains = by_layer * factors.astype(np.complex64)[:, None, :, None]
        responses = gains.reshape(-1, len(delays)) @ _phase_ramps(delays, geometry.subcarriers)
        responses = responses.reshape(*gains.shape[:-1], -1)
        if self.unresolved.size > 1:
            responses[0] += self.unresolved
        return responses


@compiled
def _phase_ramps(delays: FloatArray, subcarriers: int) -> ComplexArray:
    """Return exp(−j2π·k·delay), (path, k). Each stretch is all before it, turned."""
    ramps = np.empty((len(delays), subcarriers), np.complex64)
    for path in range(len(delays)):
        ramps[path, 0], turn, done = 1, np.exp(-2j * np.pi * delays[path]), 1
        while done < subcarriers:
            earlier, later, single = ramps[path, :done], ramps[path, done : 2 * done], np.complex64(turn)
            for k in range(len(later)):
                later[k] = earlier[k] * single
            turn *= turn
            done *= 2
    return ramps


@compiled
def _fold(snapshots: ComplexArray) -> ComplexArray:
    count, pilots = snapshots.shape
    half = pilots // 2
    folded = np.empty((pilots, count), np.complex128)
    for row in range(count):
        folded[pilots - 1, row] = snapshots[row, half]
        for pilot in range(half):
            upper, lower = snapshots[row, pilots - half + pilot], snapshots[row, half - 1 - pilot]
            folded[pilot, row] = (upper + lower) * 0.5**0.5
            folded[half + pilot, row] = 1j * (upper - lower) * 0.5**0.5
    return folded


@compiled
def _steering(delays: FloatArray, port_delays: FloatArray, upper: FloatArray, pilots: int) -> FloatArray:
    """`upper` holds the upper half's distances from the centre. Every second of them is evenly spaced."""
    half = len(upper)
    steering = np.full((len(port_delays), len(delays), pilots), pilots**-0.5)
    spacing = upper[2] - upper[0] if half > 2 else 0.0
    for port in range(len(port_delays)):
        for path in range(len(delays)):
            radians = 2j * np.pi * (delays[path] + port_delays[port])
            step = np.exp(radians * spacing)
            for first in range(min(half, 2)):
                wave = np.exp(radians * upper[first]) * (2 / pilots) ** 0.5
                for pilot in range(first, half, 2):
                    steering[port, path, pilot] = wave.real
                    steering[port, path, half + pilot] = wave.imag
                    wave *= step
    return steering
