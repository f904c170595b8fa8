"""Demodulates the DM-RS symbols of an otherwise empty slot in closed form, interference included.

In one FFT window, a path delivers a periodic signal times its gain, cut off where the delayed symbol starts and ends.
With the gain a polynomial, that cut-off gain is exactly its mean plus one sawtooth for each derivative at each cut.
The mean scales each subcarrier. Cuts at the window's border are in the same place for all paths, so paths are summed
before any transform. A cut inside the window moves with its symbol, so its spectrum is the path's phase ramp times a
table that is made once. `docs/link.md` has the derivation.
"""

from dataclasses import dataclass
from math import factorial

import numpy as np
from scipy.special import bernoulli, comb

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.dmrs import Pilots
from chanest_xr.phy.ofdm import delay_ramps, to_frequency, to_time, window_slope
from chanest_xr.sim.polynomials import TOLERANCE, Nodes, integral_and_derivatives

_FRACTION_NODES = 10


def _sawtooth(order: int, x: FloatArray) -> FloatArray:
    """Return B_(order+1)(x)/(order+1)!. Repeated with period one, only its derivative of this order jumps, by −1."""
    degree = order + 1
    return np.polyval(comb(degree, np.arange(degree + 1)) * bernoulli(degree), x) / factorial(degree)


@dataclass(frozen=True, eq=False)
class _CutTable:
    """The spectrum that a cut adds, as a series in the gain's derivatives and in the delay's fraction of a sample."""

    orders: IntArray
    """(term,): the derivative that each term multiplies."""
    degrees: IntArray
    """(term,): the Chebyshev polynomial of the fraction that each term multiplies."""
    spectra: ComplexArray
    """(tx, 1, term, used subcarrier)."""


class EmptySlot:
    """Gives the noiseless received values on the subcarriers in `used`, for each DM-RS symbol."""

    def __init__(self, pilots: Pilots, cp_fraction: float, nodes: Nodes, doppler_hz: float) -> None:
        numerology = self._numerology = pilots.numerology
        self._nodes = nodes
        self._radians_per_window = 2 * np.pi * doppler_hz / numerology.spacing_hz
        self.symbols = pilots.symbols
        self.used = np.unique(pilots.subcarriers)
        self._windows = numerology.window_starts(self.symbols, cp_fraction)
        self._sent = pilots.grid()[:, self.symbols].swapaxes(0, 1)
        self._prefixes = numerology.prefixes(self.symbols)
        self._bounds = np.stack([numerology.starts(self.symbols), numerology.starts(self.symbols + 1)], axis=1)
        self._unslope = window_slope(numerology, self.symbols, cp_fraction).conj()[:, self.used]
        # (window, source, subcarrier): the phase, as a window opens, of each source's tones and of its two cuts.
        self._tone_phases = self._ramps(self._bounds[:, 1] - self._windows[:, None])
        self._cut_phases = self._ramps(self._bounds - self._windows[:, None, None])
        time = np.arange(numerology.fft_size) / numerology.fft_size
        self._sawteeth = np.array([_sawtooth(order, time) for order in range(len(nodes))], np.complex64)
        self._cuts = [
            (self._cut_table(sent * delay_ramps(prefix, numerology)), self._cut_table(sent))
            for sent, prefix in zip(self._sent, self._prefixes, strict=True)
        ]

    def _ramps(self, delays: IntArray) -> ComplexArray:
        return delay_ramps(delays, self._numerology)[..., self.used]

    def _cut_table(self, tones: ComplexArray) -> _CutTable:
        """Tabulate a cut at which the symbol's tones, (tx, subcarrier), have these values."""
        numerology, size = self._numerology, self._numerology.fft_size
        points = np.polynomial.chebyshev.chebpts1(_FRACTION_NODES)
        at_points = []
        for fraction in (points + 1) / 2:
            advance = np.exp(2j * np.pi * numerology.bins * fraction / size)
            time = (np.arange(size) + fraction) / size
            sawteeth = np.array([_sawtooth(order, time) for order in range(len(self._nodes))])
            product = sawteeth[:, None] * to_time(tones * advance, size)
            at_points.append((to_frequency(product, numerology.subcarriers) / advance)[..., self.used])
        to_series = np.linalg.inv(np.polynomial.chebyshev.chebvander(points, _FRACTION_NODES - 1))
        series = np.tensordot(to_series, np.array(at_points), 1)
        # A gain's derivative of order d is at most (radians per window)^d, which leaves about ten terms that matter.
        largest = np.sqrt(np.mean(np.abs(series) ** 2, axis=(2, 3))) * self._radians_per_window ** np.arange(
            len(self._nodes)
        )
        degrees, orders = np.nonzero(largest > TOLERANCE)
        return _CutTable(orders, degrees, series[degrees, orders].swapaxes(0, 1)[:, None].astype(np.complex64))

    def __call__(self, delays: FloatArray, ramps: ComplexArray, gains: ComplexArray) -> ComplexArray:
        """Return the received values, shaped (sample, rx, DM-RS symbol, used subcarrier).

        Parameters
        ----------
        delays : (sample, path)
            In samples, on the receiver's clock.
        ramps : (sample, path, subcarrier)
            The delays' phase ramps.
        gains : (sample, path, tx, rx, DM-RS symbol, node)
            At the nodes of each window.
        """
        samples, _, _, rx, windows, orders = gains.shape
        size, subcarriers = self._numerology.fft_size, self._numerology.subcarriers
        ramps = ramps.take(self.used, axis=-1)
        powers = (gains.reshape(-1, orders) @ self._nodes.to_powers.astype(np.complex64)).reshape(gains.shape)
        powers = np.ascontiguousarray(powers.transpose(4, 5, 0, 2, 3, 1))
        fraction = 2 * (np.ceil(delays) - delays) - 1
        chebyshev = np.polynomial.chebyshev.chebvander(fraction, _FRACTION_NODES - 1).astype(np.float32)
        chebyshev = np.moveaxis(chebyshev, -1, 0)[:, :, None, None]

        received = np.zeros((samples, rx, windows, len(self.used)), np.complex64)
        at_border = np.zeros((samples, rx, windows, orders, subcarriers), np.complex64)
        for window, source in np.ndindex(windows, windows):
            cuts = (self._bounds[source, :, None, None] - self._windows[window] + delays) / size
            if not ((cuts[0] < 1) & (cuts[1] > 0)).any():
                continue
            inside = ((cuts > 0) & (cuts < 1))[:, :, None, None]
            start, end = (integral_and_derivatives(powers[window], cut[:, None, None]) for cut in cuts.clip(0, 1))
            jumps = (-start[1:], end[1:])

            border = np.concatenate([end[:1] - start[:1], jumps[0] * ~inside[0] + jumps[1] * ~inside[1]])
            tones = (self._sent[source][:, self.used] * self._tone_phases[window, source]).astype(np.complex64)
            spectra = (_sum_paths(border, ramps) * tones[:, None, None]).sum(axis=1)
            received[:, :, window] += spectra[:, :, 0]
            at_border[:, :, window, :, self.used] += np.moveaxis(spectra[:, :, 1:], -1, 0)

            for side, table in enumerate(self._cuts[source]):
                cut = inside[side].any(axis=(1, 2, 3))
                if cut.any():
                    terms = (jumps[side] * inside[side])[table.orders] * chebyshev[table.degrees]
                    spectra = _sum_paths(terms[:, cut], ramps[cut])
                    spectra *= table.spectra
                    received[cut, :, window] += spectra.sum(axis=(1, 3)) * self._cut_phases[window, source, side]

        periods = to_time(at_border, size)
        periods *= self._sawteeth
        received += to_frequency(periods.sum(axis=-2), subcarriers).take(self.used, axis=-1)
        return received * self._unslope


def _sum_paths(weights: ComplexArray, ramps: ComplexArray) -> ComplexArray:
    """Return Σ_path weight·ramp, (sample, tx, rx, term, subcarrier), for weights (term, sample, tx, rx, path)."""
    weights = np.ascontiguousarray(np.moveaxis(weights, 0, -2))
    return (weights.reshape(len(ramps), -1, weights.shape[-1]) @ ramps).reshape(*weights.shape[:-1], -1)
