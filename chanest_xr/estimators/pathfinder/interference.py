"""Cancels the pilots' own ISI and ICI, and turns the ICI into information.

A gain that changes within the FFT window leaks each pilot into its neighbours, in proportion to its slope. So does a
path that the window cuts off. The pilots are known, so what a first estimate leaks is removed. A matched filter on what
that estimate leaves unexplained then gives *virtual pilots* of the slopes. A patch's neighbours count as noise.
"""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.estimators.pathfinder.geometry import Geometry
from chanest_xr.estimators.pathfinder.hypotheses import Channel
from chanest_xr.estimators.protocol import Grid

REACH = 1000


class Interference:
    def __init__(self, grid: Grid, geometry: Geometry, symbols: IntArray, starts: IntArray) -> None:
        """`symbols` are the places in the frame of the pilot symbols, (run, symbol). Bundles begin at the `starts`."""
        frame, lattice = grid.require_frame(), geometry.lattice
        self._geometry = geometry
        numerology, width = frame.numerology, geometry.subcarriers
        self._distances = np.arange(1 - width, width)
        self._length = scipy.fft.next_fast_len(2 * width)
        ramp = (np.arange(numerology.fft_size) + 0.5) / numerology.fft_size - 0.5
        self._leaks = np.fft.fft(ramp, norm="forward")[self._distances]
        self._leak_spectrum = self._spectrum(self._leaks)

        numbers = frame.symbol_numbers[symbols].repeat(len(starts), axis=0)
        opens = numerology.window_starts(numbers, grid.cp_fraction)

        def ramps(times: IntArray) -> ComplexArray:
            turns = np.multiply.outer(times - opens, np.arange(width) / numerology.fft_size)
            return np.exp(-2j * np.pi * turns)[:, None].astype(np.complex64)

        # Leakage is a product in time, counted from the window's start, so the pilots are taken with their phase there.
        known = frame.known[:, symbols[:, None, :, None], np.add.outer(starts, np.arange(width))[:, None]]
        known = known.reshape(len(known), *numbers.shape, width).swapaxes(0, 1) / np.float32(lattice.amplitude)
        self._sent = known * ramps(numerology.useful_starts(numbers))
        """(patch, layer, pilot symbol, subcarrier)."""
        # What a cut at the start of a symbol, or of the next, leaks, relative to the path's own response.
        late, early = ramps(numerology.starts(numbers)), ramps(numerology.starts(numbers + 1))
        self._at_late_cut = self._leak(self._sent * late.conj()) * late
        self._at_early_cut = self._leak(self._sent * early.conj()) * early

        self._places = np.add.outer(lattice.subcarriers, width * np.arange(numbers.shape[1])).swapaxes(1, 2)
        """(layer, pilot symbol, pilot): where each pilot lies among a patch's pilot symbols, end to end."""
        by_layer = self._sent.reshape(*self._sent.shape[:2], -1)
        self._sent_at_pilots = by_layer[:, np.arange(len(self._places))[:, None, None], self._places]
        self._used = lattice.occupied[lattice.symbols[0]].astype(np.float32)
        self._groups = lattice.group_subcarriers
        self._prepare_matching()

    def _prepare_matching(self) -> None:
        """Make the filter that is matched to what a slope leaks from the nearest pilots.

        Leaving out the farther ones makes it deaf to the window's borders, where the ISI is.
        """
        distances, leaks = self._distances, self._leaks
        pairs = np.correlate(self._used, self._used, "full") / self._used.sum()
        # Pilots of one number in different CDM groups have one value, so what they leak looks like a gain.
        between_groups = np.subtract.outer(self._groups[:, 0], self._groups[:, 0]) - distances[0]
        pairs -= np.bincount(between_groups.ravel(), minlength=len(pairs)) / len(self._groups)
        nearest = np.abs(distances[pairs > 1e-6]).min()
        matched = leaks * np.exp(-np.square(distances / (REACH * nearest)))
        matched /= np.sqrt(pairs @ np.abs(matched) ** 2)
        self._matched = self._spectrum(matched)
        self._between_groups = matched[between_groups].astype(np.complex64)
        self.slope_gain = float(pairs @ np.abs(matched * leaks))
        """The amplitude that a slope of one per FFT length gives the virtual pilots, whose noise is the real ones'."""

    def _spectrum(self, kernel: ComplexArray) -> ComplexArray:
        padded = np.zeros(self._length, complex)
        padded[self._distances] = kernel
        return np.fft.fft(padded).astype(np.complex64)

    def _convolve(self, values: ComplexArray, spectrum: ComplexArray) -> ComplexArray:
        product = scipy.fft.fft(values, self._length) * spectrum
        return scipy.fft.ifft(product, overwrite_x=True)[..., : values.shape[-1]]

    def _leak(self, values: ComplexArray) -> ComplexArray:
        """Return what subcarriers put on each other when the window is multiplied by a ramp from −½ to ½."""
        return self._convolve(values, self._leak_spectrum)

    def __call__(self, raw: ComplexArray, channel: Channel) -> ComplexArray:
        """Return (rx, patch, layer, 2·position, pilot): the pilots without their leakage, then the virtual pilots.

        `raw` is (rx, patch, layer, pilot symbol, pilot). The channel's times are the positions' gains and then slopes.
        """
        received = np.zeros((*raw.shape[:2], self._sent[0, 0].size), np.complex64)
        received[:, :, self._places] = raw * self._sent_at_pilots
        received = received.reshape(*raw.shape[:2], *self._sent.shape[2:])

        seen, late, early = self._through_window(channel, len(raw))
        gains, slopes = seen[..., 0, :, :], seen[..., 1, :, :]
        late, early = late[..., 0, :, :], early[..., 0, :, :]
        # A cut-off gain is its mean, plus a ramp from the window's border, less a ramp from the cut.
        from_border = self._leak(((slopes / np.float32(self.slope_gain) + late - early) * self._sent).sum(axis=2))
        from_cuts = (late * self._at_late_cut - early * self._at_early_cut).sum(axis=2)
        cleaned = received - from_border + from_cuts

        unexplained = (cleaned - (gains * self._sent).sum(axis=2)) * self._used
        matched = self._convolve(unexplained, self._matched)
        if len(self._groups) > 1:
            matched[..., self._groups] -= self._between_groups @ unexplained[..., self._groups]
        virtual = matched + (slopes * self._sent).sum(axis=2)
        return np.concatenate([self._at_pilots(cleaned), self._at_pilots(virtual)], axis=3, dtype=complex)

    def _through_window(self, channel: Channel, antennas: int) -> ComplexArray:
        """Return the channel as the window sees it, and its paths that are cut late and early.

        Each is shaped (rx, patch, layer, gain or slope, pilot symbol, subcarrier).
        """
        geometry, delays = self._geometry, channel.delays
        shares = geometry.window_shares(delays)
        is_cut = (shares > 0) & (shares < 1)
        parts = channel.of_paths(np.array([shares, is_cut & (delays > 0), is_cut & (delays < 0)]), geometry.subcarriers)
        parts[0] += channel.unresolved
        by_position = parts.reshape(3, antennas, *self._sent.shape[:2], 2, -1, geometry.subcarriers)
        return by_position.repeat(geometry.lattice.code_symbols, axis=-2)

    def _at_pilots(self, values: ComplexArray) -> ComplexArray:
        """Return (rx, patch, layer, position, pilot) from (rx, patch, pilot symbol, subcarrier)."""
        raw = values.reshape(*values.shape[:2], -1).take(self._places, axis=2) * self._sent_at_pilots.conj()
        return self._geometry.lattice.average_adjacent(raw)
