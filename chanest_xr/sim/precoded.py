"""The waveform of a few layers from many antennas, at a cost that follows the layers.

A path that stays within the cyclic prefix brings a periodic signal into the FFT window. So all paths are first summed
in the frequency domain, precoder included, at each node of the gains' polynomial. Then each path that is too late or
too early is corrected, on just the samples in which it brings another symbol.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.ofdm import delay_ramps, phasors, to_time
from chanest_xr.phy.precoding import Precoders
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.transmitter import Sent

_SAMPLES_AT_ONCE = 256


def precoded_waveforms(
    windows: Windows, arrivals: Arrivals, sent: Sent, precoders: Callable[[int], Precoders]
) -> ComplexArray:
    """Return what arrives in the windows, (sample, rx, window, time). `precoders` gives those of any slot."""
    numerology = windows.numerology
    gains = arrivals.gains(windows.node_times)
    own = precoders(int(windows.symbols[0]) // numerology.symbols)
    response = arrivals.response_of(gains, own)
    response *= (sent.at(windows.symbols) * windows.slope)[:, :, None, :, None]
    at_nodes = to_time(response.sum(axis=1), numerology.fft_size)
    at_nodes *= windows.node_weights
    waveforms = at_nodes.sum(axis=3)

    for sample, delays in enumerate(arrivals.delays):
        antennas = _Antennas(windows, sent, precoders, sample)
        for path, times in _outside_the_prefix(windows, delays):
            surplus = antennas.beyond_their_own_symbols(times, delays[path])
            waveforms[sample, :, :, times[0] : times[-1] + 1] += _faded(surplus, gains[sample, path], windows, times)
    return waveforms


def _outside_the_prefix(windows: Windows, delays: FloatArray) -> Iterator[tuple[int, IntArray]]:
    """Yield paths, each with a run of the times within a window at which it can bring another symbol."""
    numerology = windows.numerology
    latest_start = (numerology.starts(windows.symbols) - windows.starts).max()
    earliest_end = (numerology.starts(windows.symbols + 1) - windows.starts).min()
    for path, shift in enumerate(np.ceil(delays).astype(np.int64).tolist()):
        times = range(numerology.fft_size)
        run = times[: max(0, latest_start + shift)] if shift > 0 else times[max(0, earliest_end + shift) :]
        for first in run[::_SAMPLES_AT_ONCE]:
            yield path, np.arange(first, min(first + _SAMPLES_AT_ONCE, run.stop))


def _faded(waveforms: ComplexArray, gains: ComplexArray, windows: Windows, times: IntArray) -> ComplexArray:
    """Return (rx, window, time) from waveforms, (window, antenna, time), and gains, (antenna, rx, window, node)."""
    antennas, rx, count, nodes = gains.shape
    at_nodes = gains.transpose(2, 1, 3, 0).reshape(count, -1, antennas) @ waveforms
    return (at_nodes.reshape(count, rx, nodes, -1) * windows.node_weights[:, times]).sum(axis=2).swapaxes(0, 1)


class _Antennas:
    """The waveforms that one sample's antennas send, on a few samples of each window."""

    def __init__(self, windows: Windows, sent: Sent, precoders: Callable[[int], Precoders], sample: int) -> None:
        self._windows = windows
        self._sent = Sent(sent.grid[sample, None], sent.first)
        self._precoders = precoders
        self._sample = sample
        self._own = precoders(int(windows.symbols[0]) // windows.numerology.symbols)
        self._symbols = cache(self._symbols_at_distance)

    def beyond_their_own_symbols(self, times: IntArray, delay: float) -> ComplexArray:
        """Return the delayed waveforms, less what each window's own symbol would give: (window, antenna, time)."""
        windows = self._windows
        sent_at = np.add.outer(windows.starts, times - int(np.ceil(delay)))
        distances = windows.numerology.symbols_at(sent_at) - windows.symbols[:, None]
        tones = self._tones(times - delay)
        surplus = self._continued(0, tones) * np.float32(-1) * (distances != 0)[:, None]
        for distance in np.unique(distances[distances != 0]).tolist():
            surplus += self._continued(distance, tones) * (distances == distance)[:, None]
        return surplus

    def _tones(self, times: FloatArray) -> tuple[ComplexArray, ComplexArray]:
        """Return the subcarriers' tones as two factors: (bundle, time), and (subcarrier in a bundle, time)."""
        numerology, width = self._windows.numerology, self._own.width
        turns = times / numerology.fft_size
        return phasors(np.outer(numerology.bins[::width], turns)), phasors(np.outer(np.arange(width), turns))

    def _continued(self, distance: int, tones: tuple[ComplexArray, ComplexArray]) -> ComplexArray:
        """Return the symbol so far from each window's own, continued as a periodic signal: (window, antenna, time)."""
        spectra, matrices = self._symbols(distance)
        of_bundles, within_bundles = tones
        windows, bundles, layers, width = spectra.shape
        by_layer = (spectra.reshape(-1, width) @ within_bundles).reshape(windows, bundles, layers, -1)
        by_layer *= of_bundles[:, None]
        return matrices @ by_layer.reshape(windows, bundles * layers, -1)

    def _symbols_at_distance(self, distance: int) -> tuple[ComplexArray, ComplexArray]:
        """Return their tones as the windows open, (window, bundle, layer, subcarrier), and their precoders.

        Those are (window, antenna, bundle·layer).
        """
        numerology, own = self._windows.numerology, self._own
        # A window that does not hear so far takes any symbol, and ignores it.
        last = self._sent.first + self._sent.grid.shape[2] - 1
        symbols = (self._windows.symbols + distance).clip(self._sent.first, last)
        tones = self._sent.at(symbols) * delay_ramps(
            numerology.useful_starts(symbols) - self._windows.starts, numerology
        )
        spectra = own.split(tones).reshape(own.bundles, -1, len(symbols), own.width).transpose(2, 0, 1, 3)
        slots = (symbols // numerology.symbols).tolist()
        matrices = np.stack([self._precoders(slot).matrices[self._sample].swapaxes(0, 1) for slot in slots])
        return np.ascontiguousarray(spectra), matrices.reshape(*matrices.shape[:2], -1)
