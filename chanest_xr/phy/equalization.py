"""The standard equaliser: LMMSE over all layers, with a variance or a covariance that the receiver measures itself.

The variance stands for all that an estimate leaves unexplained in the received grid: noise, interference and its own
error. The pilots give the least that it can be, and the scatter of the equalised data raises it symbol by symbol.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.compiling import compiled
from chanest_xr.phy.demapping import data_order, log_likelihoods
from chanest_xr.phy.frame import Frame

# Single-precision grids carry rounding errors of about this power.
_LEAST_NOISE = 1e-12
_LEAST_SHARE = 1e-15
_CANDIDATES = np.linspace(0, 1, 16)
_ROUNDS = 4
_PROBES_PER_SYMBOL = 128
# The gain in log-likelihood that the data must show to overrule the pilots. Chance gives it in about 2% of symbols.
_EVIDENCE = 2.0
_PILOTS_PER_ANTENNA = 8
_TILE = 128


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
        most = np.maximum(least, len(received) * self._power_by_slot(received))
        if self._pilots_hold_data:
            received = self._without_pilots(received, channel)
        equalize = self._equalize_otfs if self._is_otfs else self._equalize_ofdm
        return Equalized(*map(data_order(self._frame).symbols, equalize(received, channel, least, most)))

    def _without_pilots(self, received: ComplexArray, channel: ComplexArray) -> ComplexArray:
        return received - (channel * self._frame.known).sum(axis=1)

    def _power_by_slot(self, received: ComplexArray) -> FloatArray:
        frame = self._frame
        by_symbol = np.vecdot(received, received).real.mean(axis=0)[: frame.received_symbols] / frame.shape[1]
        return by_symbol.reshape(len(frame.slots), -1)[:, frame.pilots.allocated].mean(axis=1)

    def _pilot_variances(self, received: ComplexArray, channel: ComplexArray, noise: float) -> FloatArray:
        """Return, by slot, the variance that the pilots predict for data next to them. Pilots under data predict none.

        A residual above the noise is error or interference. One below it shows noise that the estimate has taken for
        channel, which is an error on the data: an estimate that reproduces the pilots exactly doubles the variance.
        """
        if self._pilots_hold_data:
            return np.full(len(self._pilots), noise)
        sent = _at(self._frame.known, self._pilots)
        residuals = _at(received, self._pilots) - (_at(channel, self._pilots) * sent).sum(axis=1)
        residual_powers = np.square(np.abs(residuals), dtype=float).mean(axis=(0, 2))
        # Data comes from all layers at once, and a pilot element from only some, perhaps with a boost.
        return noise + np.abs(residual_powers - noise) / np.mean(np.abs(sent) ** 2)

    def _equalize_ofdm(
        self, received: ComplexArray, channel: ComplexArray, least: FloatArray, most: FloatArray
    ) -> Equalized:
        """Give each OFDM symbol a variance of its own, which a few of its elements choose."""

        def probe(symbols: np.ndarray, variances: FloatArray) -> Equalized:
            probes = self._probes[symbols]
            return lmmse(_at(received, probes), _at(channel, probes), _at(self._amplitudes, probes), variances)

        least, most = (bound.repeat(self._frame.slot_symbols) for bound in (least, most))
        variances = np.ones(self._frame.shape[0])
        variances[: len(least)] = self._likeliest(probe, least, most, rounds=_ROUNDS if channel.shape[1] > 1 else 1)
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

        return despread(self._likeliest(probe, least[:1], most.max(keepdims=True), _ROUNDS))

    def _likeliest(
        self, probe: Callable[[np.ndarray, FloatArray], Equalized], least: FloatArray, most: FloatArray, rounds: int
    ) -> FloatArray:
        """Return the variance of each row of probes. `probe(rows, variances)` equalises some, (layer, row, probe).

        With several layers the filters depend on the variance, and too small a one hides errors in the channel's
        strong directions behind the noise of its weak ones. So the search starts again from what it found.
        """
        variances, rows = least.copy(), np.arange(len(least))
        for _ in range(rounds):
            first = variances[rows]
            trial = Equalized(*(each.swapaxes(0, 1).reshape(len(rows), -1) for each in probe(rows, first)))
            candidates = first[:, None] * (most[rows] / first)[:, None] ** _CANDIDATES
            further = (candidates - first[:, None]).astype(np.float32)
            tried = trial.variances[:, None] + further[..., None] * trial.noise_gains[:, None]
            scores = log_likelihoods(trial.unbiased, tried, self._frame.payload)
            scores[:, 0] += _EVIDENCE
            best = scores.argmax(axis=1)
            variances[rows] = candidates[np.arange(len(rows)), best]
            rows = rows[best > 0]
            if not len(rows):
                break
        return variances

    def _whitened(
        self, received: ComplexArray, channel: ComplexArray, noise: float
    ) -> tuple[ComplexArray, ComplexArray]:
        """Return both grids with the antennas mixed, by slot and resource block, so that all that is left is noise."""
        frame = self._frame
        residuals = self._by_block(self._without_pilots(received, channel) * self._is_pilot).astype(complex)
        scatters = residuals @ residuals.conj().mT
        if self._pilots_hold_data:
            data = self._by_block(channel * np.sqrt(np.mean(frame.data_amplitude**2, axis=1, keepdims=True)))
            scatters -= data @ data.conj().mT
        by_block = self._by_block(self._is_pilot[None])[0].sum(axis=(1, 2))
        windows = pooling_windows(frame, by_block, _PILOTS_PER_ANTENNA * len(received))
        counts = np.maximum(windows @ by_block, 1)[:, None]
        covariances = (windows / counts @ scatters.reshape(*scatters.shape[:2], -1)).reshape(scatters.shape)
        mixing = whitening(covariances, counts, noise)
        return self._mixed(mixing, received), self._mixed(mixing, channel)

    def _by_block(self, grid: np.ndarray) -> np.ndarray:
        """Return (rx, ..., symbol, subcarrier) as (slot, resource block, rx, value)."""
        split = grid.reshape(len(grid), -1, *self._blocks)
        return split.transpose(2, 4, 0, 1, 3, 5).reshape(split.shape[2], split.shape[4], len(grid), -1)

    def _mixed(self, mixing: ComplexArray, grid: ComplexArray) -> ComplexArray:
        slots, symbols, blocks, width = self._blocks
        mixed = (mixing @ self._by_block(grid)).reshape(slots, blocks, len(grid), -1, symbols, width)
        return np.ascontiguousarray(mixed.transpose(2, 3, 0, 4, 1, 5)).reshape(grid.shape)

    @property
    def _blocks(self) -> tuple[int, int, int, int]:
        symbols, subcarriers = self._frame.shape
        return symbols // self._frame.slot_symbols, self._frame.slot_symbols, subcarriers // 12, 12


standard_equalizer = lru_cache(maxsize=64)(Equalizer)


def _at(grid: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return (..., symbol, subcarrier) at flat positions."""
    return grid.reshape(*grid.shape[:-2], -1).take(places, axis=-1)


def pooling_windows(frame: Frame, counts: np.ndarray, enough: int) -> FloatArray:
    """Return which resource blocks pool their residuals, (block, block): a bundle's nearest, until there are enough."""
    blocks = np.arange(len(counts))
    bundles = 12 * blocks // frame.bundles[0].stop
    reach = np.ceil((enough / counts.mean() - 1) / 2)
    return (bundles[:, None] == bundles) * (np.abs(blocks[:, None] - blocks) <= reach).astype(float)


def whitening(covariances: ComplexArray, counts: np.ndarray, noise: float) -> ComplexArray:
    """Return matrices that turn what has these covariances, each measured from `counts` values, into the noise.

    Noise alone gives eigenvalues up to the edge of the Marchenko–Pastur law, so those below that are taken as noise.
    """
    powers, directions = np.linalg.eigh(covariances)
    edge = noise * (1 + np.sqrt(powers.shape[-1] / counts)) ** 2
    powers = np.where(powers > edge, powers, noise)
    return (np.sqrt(noise / powers)[..., None] * directions.conj().mT).astype(np.complex64)


def lmmse(received: ComplexArray, channel: ComplexArray, amplitudes: FloatArray, variances: FloatArray) -> Equalized:
    """Return estimates of x, (layer, row, element), from y = amplitude·H·x + white noise of one variance a row.

    `received` is shaped (rx, row, element), `channel` (rx, layer, row, element) and `amplitudes` (row, element).
    """
    shape = channel.shape[1:]
    result = Equalized(np.empty(shape, np.complex64), np.empty(shape, np.float32), np.empty(shape, np.float32))
    _lmmse(received, channel, amplitudes, variances, result)
    return result


@compiled
def _lmmse(
    received: ComplexArray, channel: ComplexArray, amplitudes: FloatArray, variances: FloatArray, result: Equalized
) -> None:
    antennas, layers, rows, elements = channel.shape
    for row in range(rows):
        for start in range(0, elements, _TILE):
            tile = slice(start, min(start + _TILE, elements))
            # HᴴH and Hᴴy. Correlated layers make the first nearly singular, which needs double precision.
            sums = np.zeros((layers, layers + 1, tile.stop - start), np.complex128)
            for antenna in range(antennas):
                for layer in range(layers):
                    own = channel[antenna, layer, row, tile]
                    for other in range(layer, layers):
                        _add_products(own, channel[antenna, other, row, tile], sums[layer, other])
                    _add_products(own, received[antenna, row, tile], sums[layer, layers])
            _regularize(sums, amplitudes[row, tile], variances[row])
            _eliminate(sums, variances[row])
            for layer in range(layers):
                unbiased, spread, gains = (
                    result.unbiased[layer, row],
                    result.variances[layer, row],
                    result.noise_gains[layer, row],
                )
                _remove_bias(sums[layer], layer, variances[row], unbiased[tile], spread[tile], gains[tile])


@compiled
def _add_products(conjugated: ComplexArray, other: ComplexArray, total: ComplexArray) -> None:
    for n in range(len(total)):
        total[n] += np.complex128(conjugated[n]).conjugate() * other[n]


@compiled
def _scaled(value: complex, factor: float) -> complex:
    return complex(value.real * factor, value.imag * factor)


@compiled
def _regularize(sums: ComplexArray, amplitudes: FloatArray, variance: float) -> None:
    """Turn the upper triangle of [HᴴH, Hᴴy] into all of [a²·HᴴH + variance·I, a·Hᴴy]."""
    layers = len(sums)
    for layer in range(layers):
        for n in range(len(amplitudes)):
            sums[layer, layers, n] = _scaled(sums[layer, layers, n], amplitudes[n])
            sums[layer, layer, n] = sums[layer, layer, n].real * float(amplitudes[n]) ** 2 + variance
        for other in range(layer + 1, layers):
            for n in range(len(amplitudes)):
                sums[layer, other, n] = _scaled(sums[layer, other, n], float(amplitudes[n]) ** 2)
                sums[other, layer, n] = sums[layer, other, n].conjugate()


@compiled
def _eliminate(system: ComplexArray, least_pivot: float) -> None:
    """Turn [A, b] into [A⁻¹, A⁻¹b] by Gauss–Jordan steps. A is positive definite, so it needs no pivoting."""
    layers, columns, count = system.shape
    reciprocals, factors = np.empty(count), np.empty(count, np.complex128)
    for pivot in range(layers):
        for n in range(count):
            reciprocals[n] = 1 / max(system[pivot, pivot, n].real, least_pivot)
            system[pivot, pivot, n] = 1
        for column in range(columns):
            for n in range(count):
                system[pivot, column, n] = _scaled(system[pivot, column, n], reciprocals[n])
        for other in range(layers):
            if other != pivot:
                for n in range(count):
                    factors[n] = -system[other, pivot, n].conjugate()
                    system[other, pivot, n] = 0
                for column in range(columns):
                    _add_products(factors, system[pivot, column], system[other, column])


@compiled
def _remove_bias(
    solved: ComplexArray, layer: int, variance: float, unbiased: ComplexArray, spread: FloatArray, gains: FloatArray
) -> None:
    """Fill one layer's results from its row of [A⁻¹, A⁻¹b]."""
    squares = np.zeros(len(unbiased))
    for other in range(len(solved) - 1):
        for n in range(len(squares)):
            squares[n] += solved[other, n].real ** 2 + solved[other, n].imag ** 2
    for n in range(len(squares)):
        error = variance * solved[layer, n].real
        growth = 1 / max(1 - error, _LEAST_SHARE)
        unbiased[n] = _scaled(solved[-1, n], growth)
        spread[n] = max(error, _LEAST_SHARE) * growth
        # The squared norm of the layer's filter.
        gains[n] = max(solved[layer, n].real - variance * squares[n], 0.0) * growth**2
