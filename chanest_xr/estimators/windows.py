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
    """Gives what known paths and gains put on the pilots, in each *window*: a symbol of the frame that has pilots.

    Results lie on the `used` subcarriers, and are zero where a window has no pilot. A window has `times`. Without
    interference it has one, the middle of its symbol, at which all subcarriers are seen.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._frame = frame = grid.require_frame()
        self._numerology = numerology = frame.numerology
        symbols, self._rows = np.unique(frame.pilot_symbols, return_inverse=True)
        self.used = np.unique(frame.pilot_subcarriers)
        self._sent = frame.known[:, symbols]
        self.is_pilot = np.any(self._sent[..., self.used], axis=0)
        """(window, used subcarrier)."""
        numbers = frame.symbol_numbers[symbols]
        self._starts, self._ends = numerology.starts(numbers), numerology.starts(numbers + 1)
        self._opens = numerology.window_starts(numbers, grid.cp_fraction)
        self._slope = window_slope(numerology, numbers, grid.cp_fraction)
        whole_windows = np.add.outer(self._opens, np.arange(numerology.fft_size))
        self.times = whole_windows if grid.interference else frame.symbol_middles[symbols, None]
        """(window, time)."""

    def received(self, h_pilot: ComplexArray) -> ComplexArray:
        """Return the received values, (..., window, used subcarrier), of raw pilots (..., layer, pilot)."""
        values = np.zeros((*h_pilot.shape[:-2], *self.is_pilot.shape), complex)
        columns = np.searchsorted(self.used, self._frame.pilot_subcarriers)
        values[..., self._rows, columns] = h_pilot * self._frame.pilot_values
        return values

    def through_responses(self, window: int, responses: ComplexArray) -> ComplexArray:
        """Return the arriving signals, (layer, response, ·), over responses (·, subcarrier) within the prefix."""
        spectra = self._sent[:, window, None] * responses
        if not self._grid.interference:
            return spectra
        return to_time(spectra * self._slope[window], self._numerology.fft_size)

    def through_paths(self, window: int, delays: FloatArray, ramps: ComplexArray) -> ComplexArray:
        """Return the arriving signals, (layer, path, ·), given the delays' ramps. Other pilot symbols may reach in."""
        if not self._grid.interference:
            return self.through_responses(window, ramps)
        departures = self.times[window] - delays[:, None]
        arrivals = np.zeros((self._frame.layers, *departures.shape), np.complex64)
        for source in np.flatnonzero((self._starts <= departures.max()) & (self._ends > departures.min())):
            start, end = self._starts[source], self._ends[source]
            lead = end - self._opens[window]
            slope = self._slope[window] if source == window else delay_ramps(lead, self._numerology)
            tones = self._sent[:, source] * slope
            within = (departures >= start) & (departures < end)
            arrivals += to_time(tones[:, None] * ramps, self._numerology.fft_size) * within
        return arrivals

    def demodulate(self, window: int, arrivals: ComplexArray, gains: ComplexArray | FloatArray) -> ComplexArray:
        """Return (..., used subcarrier) from arriving signals (..., ·) and their gains (..., time)."""
        spectra = arrivals * gains.astype(np.complex64, copy=False)
        if not self._grid.interference:
            return spectra.take(self.used, axis=-1) * self.is_pilot[window]
        level = self._slope[window, self.used].conj() * self.is_pilot[window]
        return to_frequency(spectra, self._grid.subcarriers).take(self.used, axis=-1) * level
