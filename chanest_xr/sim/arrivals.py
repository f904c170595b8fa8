"""A batch of channels as the receiver sees them: on its clock, and in its FFT windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.ofdm import Ramps, to_frequency, window_slope
from chanest_xr.phy.paths import Paths
from chanest_xr.phy.precoding import Precoders
from chanest_xr.sim.polynomials import Nodes


@dataclass(frozen=True, eq=False)
class Windows:
    """The FFT windows that the receiver opens in one slot."""

    numerology: Numerology
    symbols: IntArray
    """Their numbers, counted from slot 0."""
    subcarriers: IntArray
    """Those that are kept."""
    cp_fraction: float
    nodes: Nodes
    """Within a window, a path's gain is the polynomial through its values at these."""

    @cached_property
    def starts(self) -> IntArray:
        return self.numerology.window_starts(self.symbols, self.cp_fraction)

    @cached_property
    def node_times(self) -> FloatArray:
        """(window, node)."""
        return np.add.outer(self.starts, self.nodes.points * self.numerology.fft_size)

    @cached_property
    def node_weights(self) -> FloatArray:
        """(node, time): each node's weight in the gain at each time in a window."""
        size = self.numerology.fft_size
        return np.ascontiguousarray(self.nodes.weights(np.arange(size) / size).T, np.float32)

    @cached_property
    def slope(self) -> ComplexArray:
        """(window, subcarrier): the phases of a symbol's tones as its window opens."""
        return window_slope(self.numerology, self.symbols, self.cp_fraction)

    def symbols_heard(self, delays: FloatArray) -> range:
        """Return the symbols that paths with these delays bring into the windows, and the windows' own."""
        earliest = self.starts[0] - np.ceil(delays.max(initial=0))
        latest = self.starts[-1] + self.numerology.fft_size - 1 - np.ceil(delays.min(initial=0))
        first, last = self.numerology.symbols_at(np.array([earliest, latest], np.int64)).tolist()
        return range(first, last + 1)

    def demodulate(self, waveforms: ComplexArray) -> ComplexArray:
        """Return (..., window, subcarrier) from (..., window, time)."""
        received = to_frequency(waveforms, self.numerology.subcarriers)
        received *= self.slope.conj()
        return received


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Channels, for receivers whose clocks are late by `clocks` samples."""

    paths: Paths
    clocks: FloatArray
    """(sample,)."""
    rx: int
    numerology: Numerology
    pilot_spacing: int = 12
    """The phase ramps are laid out for pilots that repeat after so many subcarriers."""

    def __len__(self) -> int:
        return len(self.clocks)

    @property
    def tx(self) -> int:
        return self.paths.amplitudes.shape[2] // self.rx

    @cached_property
    def delays(self) -> FloatArray:
        """Shaped like those of the paths, in samples after the clock. That of an empty path is 0."""
        return np.where(self.paths.is_used, (self.paths.delays.T - self.clocks).T, 0)

    @cached_property
    def ramps(self) -> Ramps:
        """(sample, path). This and `gains` need links that share their delays."""
        return Ramps.of(self.delays, self.numerology, self.pilot_spacing)

    @cached_property
    def _in_single_precision(self) -> Paths:
        return replace(self.paths, amplitudes=np.ascontiguousarray(self.paths.amplitudes, np.complex64))

    def gains(self, times: FloatArray, earliest: FloatArray | None = None) -> ComplexArray:
        """Return (sample, path, tx, rx, time…), for times of any shape. Paths before the `earliest` delay have none."""
        gains = self._in_single_precision.gains(self.clocks, times.ravel())
        if earliest is not None:
            gains *= (self.delays >= earliest[:, None])[:, :, None, None]
        return gains.reshape(*self.delays.shape, self.tx, self.rx, *times.shape)

    def each_link(self) -> Iterator[tuple[int, int, "Arrivals"]]:
        """Yield each transmit and receive antenna with its own arrivals, where the delays differ by link."""
        paths = self.paths
        for link in range(self.tx * self.rx):
            alone = Paths(paths.delays[:, :, link], paths.amplitudes[:, :, link, None], paths.shifts[:, :, link])
            yield *divmod(link, self.rx), replace(self, paths=alone, rx=1)

    def response(
        self, times: FloatArray, precoders: Precoders | None, earliest: FloatArray | None = None
    ) -> ComplexArray:
        """Return the channel that the layers see, (sample, layer, rx, time, subcarrier).

        Paths before a sample's `earliest` delay are left out.
        """
        if self.paths.has_delays_by_link:
            return self._response_link_by_link(times, precoders, earliest)
        return self.response_of(self.gains(times, earliest), precoders)

    def response_of(self, gains: ComplexArray, precoders: Precoders | None) -> ComplexArray:
        """Return (sample, layer, rx, time…, subcarrier) from the paths' `gains`."""
        samples, paths, tx = gains.shape[:3]
        ramps = self.ramps.at(np.arange(self.numerology.subcarriers))
        by_path = gains.reshape(samples, paths, -1).swapaxes(1, 2)
        if precoders is None:
            response = by_path @ ramps
        else:
            # Precoding the few paths first makes the cost across the band follow the layers.
            by_layer = precoders.of_gains(by_path.reshape(samples, tx, -1))
            response = precoders.join(by_layer.reshape(samples, precoders.bundles, -1, paths) @ precoders.split(ramps))
        return response.reshape(samples, -1, *gains.shape[3:], ramps.shape[-1])

    def _response_link_by_link(
        self, times: FloatArray, precoders: Precoders | None, earliest: FloatArray | None
    ) -> ComplexArray:
        response = np.empty((len(self), self.tx, self.rx, len(times), self.numerology.subcarriers), np.complex64)
        for tx, rx, link in self.each_link():
            response[:, tx, rx] = link.response(times, None, earliest)[:, 0, 0]
        return response if precoders is None else precoders.of_response(response)
