"""How the FFT windows of the pilot symbols see a channel. Times and delays are in samples, on the receiver's clock."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid
from chanest_xr.phy.ofdm import delay_ramps, to_frequency, to_time, window_slope


def window_knots(grid: Grid) -> tuple[FloatArray, FloatArray]:
    """Return the delays between which `window_shares` is linear, and its values there."""
    prefix, size = grid.numerology.prefix, grid.numerology.fft_size
    late = int(grid.cp_fraction * prefix)
    outside = 0.0 if grid.interference else 1.0
    return np.array([late - prefix - size, late - prefix, late, late + size]), np.array([outside, 1, 1, outside])


def window_shares(grid: Grid, delays: FloatArray) -> FloatArray:
    """Return the share of a window that a path fills with the right symbol."""
    return np.interp(delays, *window_knots(grid))


class PilotWindows:
    """Gives what known paths and gains put on the *elements*: every used subcarrier of every pilot symbol.

    A window has `times`. Without interference it has one, the middle of its symbol, at which all subcarriers are seen.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._pilots = pilots = grid.pilots
        self._numerology = numerology = grid.numerology
        self._sent = pilots.grid()[:, pilots.symbols].astype(np.complex64)
        self._values = pilots.values()
        self._opens = numerology.window_starts(pilots.symbols, grid.cp_fraction)
        self._slope = window_slope(numerology, pilots.symbols, grid.cp_fraction)
        whole_windows = np.add.outer(self._opens, np.arange(numerology.fft_size))
        self.times = whole_windows if grid.interference else numerology.symbol_middles[pilots.symbols, None]
        """(window, time)."""

    def received(self, raw: ComplexArray) -> ComplexArray:
        """Return the received values, (..., element), of raw pilots (..., tx, pilot symbol, pilot)."""
        pilots = self._pilots
        values = np.zeros((*raw.shape[:-3], len(pilots.symbols), len(pilots.used)), complex)
        for antenna, *_ in pilots.antennas_by_group:
            columns = np.searchsorted(pilots.used, pilots.subcarriers[antenna])
            values[..., columns] = raw[..., antenna, :, :] * self._values[antenna]
        return values.reshape(*raw.shape[:-3], -1)

    def through_responses(self, responses: ComplexArray) -> ComplexArray:
        """Return the arriving signals, (tx, response, window, ·), over responses (·, subcarrier) within the prefix."""
        spectra = self._sent[:, None] * responses[:, None].astype(np.complex64)
        return to_time(spectra * self._slope, self._numerology.fft_size) if self._grid.interference else spectra

    def through_paths(self, delays: FloatArray) -> ComplexArray:
        """Return the arriving signals, (tx, path, window, ·). A window also gets what other pilot symbols send."""
        numerology, symbols = self._numerology, self._pilots.symbols
        ramps = delay_ramps(delays, numerology)
        if not self._grid.interference:
            return self.through_responses(ramps)
        arrivals = np.zeros((self._grid.tx, len(delays), *self.times.shape), np.complex64)
        for window, times in enumerate(self.times):
            departures = times - delays[:, None]
            for source, symbol in enumerate(symbols):
                start, end = numerology.starts(symbol + np.arange(2))
                if start > departures.max() or end <= departures.min():
                    continue
                tones = self._sent[:, source] * delay_ramps(end - self._opens[window], numerology)
                within = (departures >= start) & (departures < end)
                arrivals[:, :, window] += to_time(tones[:, None] * ramps, numerology.fft_size) * within
        return arrivals

    def demodulate(self, arrivals: ComplexArray, gains: ComplexArray) -> ComplexArray:
        """Return (..., element) from arriving signals (..., window, ·) and their gains (..., window, time)."""
        spectra = arrivals * gains.astype(np.complex64, copy=False)
        if self._grid.interference:
            spectra = to_frequency(spectra, self._grid.subcarriers) * self._slope.conj()
        return spectra.take(self._pilots.used, axis=-1).reshape(*spectra.shape[:-2], -1).astype(complex)
