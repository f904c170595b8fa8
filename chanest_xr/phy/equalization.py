"""The standard equaliser: LMMSE over all layers, with a variance or a covariance that the receiver measures itself.

The variance stands for all that an estimate leaves unexplained in the received grid: noise, interference and its own
error. The pilots give the least that it can be, and the scatter of the equalised data raises it symbol by symbol.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.compiling import compiled
from chanest_xr.phy.demapping import data_order, likeliest
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.whitening import Whitener

# Single-precision grids carry rounding errors of about this power.
_LEAST_NOISE = 1e-12
_LEAST_SHARE = 1e-15
_CANDIDATES = np.linspace(0, 1, 16)
_ROUNDS = 4
_PROBES_PER_SYMBOL = 128
# The gain in log-likelihood that the data must show to overrule the pilots. Chance gives it in about 2% of symbols.
_EVIDENCE = 2.0
_TILE = 64


class Equalized(NamedTuple):
    """Estimates of unit-power symbols."""

    unbiased: ComplexArray
    """On the constellation's own scale."""
    variances: FloatArray
    """Of `unbiased` around the sent symbols."""
    noise_gains: FloatArray
    """How much of any variance that the equaliser was not told of adds to `variances`."""

    @property
    def symbols(self) -> ComplexArray:
        """The LMMSE estimates, which are shrunk toward zero."""
        return self.unbiased * (1 / (1 + self.variances))


class Equalizer:
    """Equalises one kind of frame. It sees neither the true channel nor the sent data.

    With `irc` it first whitens the antennas by the covariance of the pilots' residuals, which makes it MMSE-IRC.
    """

    def __init__(self, frame: Frame, kind: str = "mmse") -> None:
        self.kind = kind
        self._frame = frame
        amplitudes = frame.data_amplitude
        self._is_otfs = frame.waveform == "otfs"
        # OTFS spreads its data over every element.
        self._amplitudes = np.full_like(amplitudes, amplitudes.max()) if self._is_otfs else amplitudes
        self._is_pilot = np.count_nonzero(frame.known, axis=0) > 0
        self._pilots_hold_data = bool(self._amplitudes[self._is_pilot].any())
        self._pilots = np.flatnonzero(self._is_pilot).reshape(len(frame.slots), -1)
        self._pilot_values = _at(frame.known, self._pilots)
        self._pilot_power = np.mean(np.abs(self._pilot_values) ** 2)
        # Multiples of the golden ratio cover the band evenly, and keep in step with no pilot pattern.
        priority = np.arange(frame.shape[1]) * (np.sqrt(5) - 1) / 2 % 1 + (amplitudes == 0)
        probes = np.argsort(priority)[:, : max(_PROBES_PER_SYMBOL // frame.layers, 32)]
        self._probes = (frame.shape[1] * np.arange(frame.shape[0])[:, None] + probes)[: frame.received_symbols]

    def __call__(self, received: ComplexArray, channel: ComplexArray, noise: float) -> Equalized:
        """Return one sample's data symbols in the order of sending, shaped (transmission, element).

        Parameters
        ----------
        received : (rx, symbol, subcarrier)
        channel : (rx, layer, symbol, subcarrier)
            The estimate.
        noise
            The variance of the thermal noise on each antenna.
        """
        received, channel = (np.ascontiguousarray(grid, np.complex64) for grid in (received, channel))
        noise = max(noise, _LEAST_NOISE)
        if self.kind == "irc":
            received, channel = self._whitened(received, channel, noise)
        least = self._pilot_variances(received, channel, noise)
        # At worst the estimate explains nothing, and its errors on all antennas add up in phase.
        most = np.maximum(least, len(received) * _power_by_slot(self._allocated(received)))
        if self._pilots_hold_data:
            received = self._without_pilots(received, channel)
        equalize = self._equalize_otfs if self._is_otfs else self._equalize_ofdm
        return Equalized(*map(data_order(self._frame).symbols, equalize(received, channel, least, most)))

    def _without_pilots(self, received: ComplexArray, channel: ComplexArray) -> ComplexArray:
        return received - (channel * self._frame.known).sum(axis=1)

    def _allocated(self, received: ComplexArray) -> ComplexArray:
        """Return the symbols that are sent, shaped (rx, slot, element)."""
        frame, symbols = self._frame, self._frame.pilots.allocated
        by_slot = received.reshape(len(received), -1, frame.slot_symbols * frame.shape[1])
        return by_slot[:, : len(frame.slots), symbols[0] * frame.shape[1] : (symbols[-1] + 1) * frame.shape[1]]

    def _pilot_variances(self, received: ComplexArray, channel: ComplexArray, noise: float) -> FloatArray:
        """Return, by slot, the variance that the pilots predict for data next to them. Pilots under data predict none.

        A residual above the noise is error or interference. One below it shows noise that the estimate has taken for
        channel, which is an error on the data: an estimate that reproduces the pilots exactly doubles the variance.
        """
        if self._pilots_hold_data:
            return np.full(len(self._pilots), noise)
        residuals = _at(received, self._pilots) - (_at(channel, self._pilots) * self._pilot_values).sum(axis=1)
        residual_powers = _power_by_slot(residuals.astype(complex))
        # Data comes from all layers at once, and a pilot element from only some, perhaps with a boost.
        return noise + np.abs(residual_powers - noise) / self._pilot_power

    def _equalize_ofdm(
        self, received: ComplexArray, channel: ComplexArray, least: FloatArray, most: FloatArray
    ) -> Equalized:
        """Give each OFDM symbol a variance of its own, which a few of its elements choose."""

        def probe(symbols: np.ndarray, variances: FloatArray) -> Equalized:
            probes = self._probes[symbols]
            return lmmse(_at(received, probes), _at(channel, probes), _at(self._amplitudes, probes), variances)

        least, most = (bound.repeat(self._frame.slot_symbols) for bound in (least, most))
        variances = np.ones(self._frame.shape[0])
        variances[: len(least)] = self._search(probe, least, most, rounds=_ROUNDS if channel.shape[1] > 1 else 1)
        return lmmse(received, channel, self._amplitudes, variances)

    def _equalize_otfs(
        self, received: ComplexArray, channel: ComplexArray, least: FloatArray, most: FloatArray
    ) -> Equalized:
        """Give the whole frame one variance, as despreading mixes all of its elements."""

        def despread(variance: FloatArray) -> Equalized:
            spread = lmmse(received, channel, self._amplitudes, variance.repeat(self._frame.shape[0]))
            shares = 1 / (1 + spread.variances)
            share, error, noise_gain = (
                np.broadcast_to(each.mean(axis=(1, 2), keepdims=True), each.shape)
                for each in (shares, spread.variances * shares, spread.noise_gains * shares**2)
            )
            return Equalized(self._frame.despread(spread.symbols) / share, error / share, noise_gain / share**2)

        def probe(_: np.ndarray, variance: FloatArray) -> Equalized:
            probes = self._probes[self._frame.data_amplitude.take(self._probes) > 0]
            return Equalized(*(_at(each, probes[None]) for each in despread(variance)))

        return despread(self._search(probe, least[:1], most.max(keepdims=True), _ROUNDS))

    def _search(
        self, probe: Callable[[np.ndarray, FloatArray], Equalized], least: FloatArray, most: FloatArray, rounds: int
    ) -> FloatArray:
        """Return the variance of each row of probes. `probe(rows, variances)` equalises some, (layer, row, probe).

        With several layers the filters depend on the variance, and too small a one hides errors in the channel's
        strong directions behind the noise of its weak ones. So the search starts again from what it found.
        """
        variances, rows = least.copy(), np.arange(len(least))
        for _ in range(rounds):
            first = variances[rows]
            values, spreads, gains = (each.swapaxes(0, 1).reshape(len(rows), -1) for each in probe(rows, first))
            candidates = first[:, None] * (most[rows] / first)[:, None] ** _CANDIDATES
            best = likeliest(values, spreads, gains, candidates - first[:, None], self._frame.payload, _EVIDENCE)
            variances[rows] = candidates[np.arange(len(rows)), best]
            rows = rows[best > 0]
            if not len(rows):
                break
        return variances

    @cached_property
    def _whitener(self) -> Whitener:
        # An interferer's channel changes from block to block. Data over the pilots takes more of them to average out.
        return Whitener(self._frame, self._is_pilot, neighbour_weight=0.5 if self._pilots_hold_data else 0.2)

    def _whitened(
        self, received: ComplexArray, channel: ComplexArray, noise: float
    ) -> tuple[ComplexArray, ComplexArray]:
        covariances = self._whitener.covariances(self._without_pilots(received, channel))
        if self._pilots_hold_data:
            data_power = np.mean(self._frame.data_amplitude[self._is_pilot] ** 2)
            covariances -= data_power * self._whitener.covariances(channel)
        mixing = self._whitener.mixing(covariances, noise)
        return self._whitener.mixed(mixing, received), self._whitener.mixed(mixing, channel)


standard_equalizer = lru_cache(maxsize=64)(Equalizer)


def _at(grid: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return (..., symbol, subcarrier) at flat positions."""
    return grid.reshape(*grid.shape[:-2], -1).take(places, axis=-1)


def _power_by_slot(values: ComplexArray) -> FloatArray:
    """Return the mean power of (rx, slot, element)."""
    return np.vecdot(values, values).real.sum(axis=0) / (len(values) * values.shape[-1])


def lmmse(received: ComplexArray, channel: ComplexArray, amplitudes: FloatArray, variances: FloatArray) -> Equalized:
    """Return estimates of x, (layer, row, element), from y = amplitude·H·x + white noise of one variance a row.

    `received` is shaped (rx, row, element), `channel` (rx, layer, row, element) and `amplitudes` (row, element).
    """
    shape = channel.shape[1:]
    result = Equalized(np.empty(shape, np.complex64), np.empty(shape, np.float32), np.empty(shape, np.float32))
    _lmmse(received.view(np.float32), channel.view(np.float32), amplitudes, variances, result)
    return result


# Below, each complex vector is shaped (real or imaginary part, element), which suits vector instructions. It has double
# precision, as correlated layers make HᴴH nearly singular.
@compiled
def _lmmse(
    received: FloatArray, channel: FloatArray, amplitudes: FloatArray, variances: FloatArray, result: Equalized
) -> None:
    antennas, layers = channel.shape[:2]
    columns, system = np.zeros((layers + 1, 2, _TILE)), np.empty((layers, layers + 1, 2, _TILE))
    ones = np.ones(_TILE, np.float32)
    for row in range(len(amplitudes)):
        for start in range(0, amplitudes.shape[1], _TILE):
            system.fill(0)
            scales = amplitudes[row, start : start + _TILE]
            for antenna in range(antennas):
                for layer in range(layers):
                    _split(channel[antenna, layer, row, 2 * start :], scales, columns[layer])
                _split(received[antenna, row, 2 * start :], ones[: len(scales)], columns[layers])
                for layer in range(layers):
                    for other in range(layer, layers + 1):
                        _add_products(columns[layer], columns[other], system[layer, other])
            _solve(system, variances[row])
            for layer in range(layers):
                _remove_bias(system[layer], variances[row], result, layer, row, start)


@compiled
def _split(values: FloatArray, scales: FloatArray, parts: FloatArray) -> None:
    for n in range(len(scales)):
        parts[0, n], parts[1, n] = values[2 * n] * scales[n], values[2 * n + 1] * scales[n]


@compiled
def _add_products(conjugated: FloatArray, other: FloatArray, total: FloatArray) -> None:
    for n in range(_TILE):
        a, b, c, d = conjugated[0, n], conjugated[1, n], other[0, n], other[1, n]
        total[0, n] += a * c + b * d
        total[1, n] += a * d - b * c


@compiled
def _solve(system: FloatArray, variance: float) -> None:
    """Turn the upper triangle of [HᴴH, Hᴴy] into [A⁻¹, A⁻¹Hᴴy], with A = HᴴH + variance·I, by Gauss–Jordan steps.

    A is positive definite, so it needs no pivoting.
    """
    layers = len(system)
    for layer in range(layers):
        for n in range(_TILE):
            system[layer, layer, 0, n] += variance
        for other in range(layer):
            for n in range(_TILE):
                system[layer, other, 0, n] = system[other, layer, 0, n]
                system[layer, other, 1, n] = -system[other, layer, 1, n]
    factors = np.empty((2, _TILE))
    for pivot in range(layers):
        for n in range(_TILE):
            factors[0, n] = 1 / max(system[pivot, pivot, 0, n], variance)
            system[pivot, pivot, 0, n], system[pivot, pivot, 1, n] = 1, 0
        for column in range(layers + 1):
            for n in range(_TILE):
                system[pivot, column, 0, n] *= factors[0, n]
                system[pivot, column, 1, n] *= factors[0, n]
        for other in range(layers):
            if other != pivot:
                for n in range(_TILE):
                    factors[0, n], factors[1, n] = -system[other, pivot, 0, n], system[other, pivot, 1, n]
                    system[other, pivot, 0, n] = system[other, pivot, 1, n] = 0
                for column in range(layers + 1):
                    _add_products(factors, system[pivot, column], system[other, column])


@compiled
def _remove_bias(solved: FloatArray, variance: float, result: Equalized, layer: int, row: int, start: int) -> None:
    """Fill one layer's results from its row of [A⁻¹, A⁻¹Hᴴy]."""
    tile = slice(start, start + _TILE)
    unbiased, variances = result.unbiased[layer, row, tile], result.variances[layer, row, tile]
    noise_gains = result.noise_gains[layer, row, tile]
    filter_norms = solved[layer, 0].copy()
    for other in range(len(solved) - 1):
        for n in range(_TILE):
            filter_norms[n] -= variance * (solved[other, 0, n] ** 2 + solved[other, 1, n] ** 2)
    for n in range(len(unbiased)):
        error = variance * solved[layer, 0, n]
        growth = 1 / max(1 - error, _LEAST_SHARE)
        unbiased[n] = complex(solved[-1, 0, n] * growth, solved[-1, 1, n] * growth)
        variances[n] = max(error, _LEAST_SHARE) * growth
        noise_gains[n] = max(filter_norms[n], 0.0) * growth**2
