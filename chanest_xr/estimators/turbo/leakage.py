"""Inter-symbol and inter-carrier interference (ISI and ICI), computed in the frequency domain.

Whatever happens to a subcarrier k′ between the times a and b of the FFT window reaches subcarrier k with the weight
C(k′ − k)·[ω^((k′−k)·b) − ω^((k′−k)·a)], where ω = exp(j2π/N) and C(Δ) = 1/(2jN·sin(πΔ/N)). For a path that arrives
too late or too early, one of those times follows its delay, and that term is the path's own ramp at k. So all such
paths need only their summed response and a few convolutions with C. A gain's slope in time gives the same kernel.
"""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid
from chanest_xr.estimators.turbo.channel import ChannelModel, Patches
from chanest_xr.phy.ofdm import phasors


class Leakage:
    """What a link's time-domain operator adds to H·X. It leaves out what crosses the edge of a patch or of a slot."""

    def __init__(self, grid: Grid, patches: Patches) -> None:
        frame = grid.require_frame()
        numerology, size = frame.numerology, frame.numerology.fft_size
        symbols = frame.symbol_numbers.reshape(-1, frame.slot_symbols)
        prefixes = numerology.prefixes(symbols)
        early = numerology.useful_starts(symbols) - numerology.window_starts(symbols, grid.cp_fraction)
        self._patches, self._is_real = patches, grid.interference
        self._window = size / (size + numerology.prefix)
        """The FFT window's length, in symbols."""
        self._to_middle = early.min() / (size + numerology.prefix)

        # The share of the window in which a tap carries the previous symbol, or the next: (slot, symbol, 1, tap).
        lateness, earliness = patches.delays - (prefixes - early)[..., None], -early[..., None] - patches.delays
        self._late, self._early = (
            (each.clip(0) / size)[:, :, None].astype(np.float32) for each in (lateness, earliness)
        )
        self._kept = 1 - grid.interference * (self._late + self._early)[0, -1, 0]

        bins = np.arange(patches.count * patches.width) - numerology.subcarriers // 2

        def ramps(samples: FloatArray | float) -> ComplexArray:
            return phasors(np.multiply.outer(samples, bins / size))

        self._from_previous, self._from_next = ramps(prefixes), ramps(-numerology.prefixes(symbols + 1))
        # Each boundary lies half a sample before the first sample after it.
        self._window_start, self._symbol_start, self._symbol_end = (
            ramps(-early - 0.5),
            ramps(-prefixes - 0.5),
            ramps(-0.5),
        )
        apart = np.arange(1, patches.width)
        kernel = np.zeros(patches.size, np.complex64)
        kernel[-apart] = 1 / (2j * size * np.sin(np.pi * apart / size))
        kernel[apart] = -kernel[-apart]
        self._kernel = scipy.fft.fft(kernel)

    def label(self, model: ChannelModel) -> ComplexArray:
        """Return the channel as it is labelled: at each symbol's middle, and with all of each tap's gain."""
        gains = model.gains(self._to_middle * self._is_real) / self._kept[model.taps]
        return self._patches.response(gains, self._patches.ramps[model.taps])

    def __call__(self, model: ChannelModel, sent: ComplexArray) -> ComplexArray | float:
        """Return the interference, (rx, slot, symbol, subcarrier), of sent grids, (layer, slot, ...)."""
        if not self._is_real:
            return 0.0
        previous, following = np.zeros_like(sent), np.zeros_like(sent)
        previous[:, :, 1:], following[:, :, :-1] = sent[:, :, :-1], sent[:, :, 1:]
        slopes = self._patches.response(model.gains(derivative=1), self._patches.ramps[model.taps]) * self._window
        at_edge, direct = slopes * sent, np.zeros_like(slopes)
        for sign, shares, neighbour, boundary in [
            (-1, self._late, previous * self._from_previous, self._symbol_start),
            (1, self._early, following * self._from_next, self._symbol_end),
        ]:
            is_cut = shares[0, -1, 0, model.taps] > 0
            if is_cut.any():
                taps, change = model.taps[is_cut], neighbour - sent
                gains = model.gains(sign * self._window / 2)[..., is_cut] / self._kept[taps]
                response = sign * self._patches.response(gains * (shares[..., taps] > 0), self._patches.ramps[taps])
                at_edge += response * change
                direct -= response * self._spread(change, boundary)
                direct += self._patches.response(gains * shares[..., taps], self._patches.ramps[taps]) * neighbour
        return direct.sum(axis=1) + self._spread(at_edge.sum(axis=1), self._window_start)

    def _spread(self, grid: ComplexArray, ramps: ComplexArray) -> ComplexArray:
        """Return Σ C(k′ − k)·ω^((k′−k)·t)·grid[k′] over each patch, for the ramps ω^(k·t)."""
        width = self._patches.width
        spectra = scipy.fft.fft((grid * ramps).reshape(-1, width), self._patches.size) * self._kernel
        return scipy.fft.ifft(spectra, overwrite_x=True)[:, :width].reshape(grid.shape) * ramps.conj()
