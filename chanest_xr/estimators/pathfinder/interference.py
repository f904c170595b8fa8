"""Cancels the pilots' own ISI and ICI, and turns the ICI into information.

A gain that changes within the FFT window leaks each pilot into its neighbours, in proportion to its slope. So does a
path that the window cuts off. The pilots are known, so what a first estimate leaks is removed. A matched filter on what
that estimate leaves unexplained then gives *virtual pilots* of the slopes. What other patches leak counts as noise.
"""

from typing import Self

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.estimators.pathfinder.evidence import Hypothesis
from chanest_xr.estimators.pathfinder.geometry import Channel, Geometry
from chanest_xr.estimators.pathfinder.paths import Paths
from chanest_xr.estimators.pathfinder.posterior import Posterior
from chanest_xr.estimators.protocol import Grid

LEAST_SLOPE_GAIN = 0.01
"""Pilots that leak less into each other say nothing of the slopes."""
MOST_ABSORBED = 0.4
"""An estimate that takes in more of the noise has taken in the interference too, and leaves none to read."""
LEAST_SLOPE_ENERGY = 0.7
LEAST_SLOPE_ENERGY_IF_FEW_PILOTS = 10
MOST_FALSE_ENERGY = 0.1
"""Over the noise, in the virtual pilots: of a slope of one per FFT length, and of cuts that pass for slopes."""


class Interference:
    @classmethod
    def of(cls, grid: Grid, geometry: Geometry, symbols: IntArray, starts: IntArray) -> Self | None:
        """Return the interference among the pilots, or None if it is absent, or hidden under data.

        `symbols` are the places in the frame of the pilot symbols, (run, symbol). Bundles begin at the `starts`.
        """
        lattice = geometry.lattice
        if not grid.interference or lattice.data_amplitude[lattice.occupied].any():
            return None
        interference = cls(grid, geometry, symbols, starts)
        return interference if interference.slope_gain > LEAST_SLOPE_GAIN else None

    def __init__(self, grid: Grid, geometry: Geometry, symbols: IntArray, starts: IntArray) -> None:
        frame, numerology, lattice, width = (
            grid.require_frame(),
            grid.numerology,
            geometry.lattice,
            geometry.subcarriers,
        )
        self._geometry = geometry
        self._used = lattice.occupied[lattice.symbols[0]].astype(np.float32)
        self._prepare_leaking(numerology.fft_size)

        numbers = frame.symbol_numbers[symbols].repeat(len(starts), axis=0)
        opens = numerology.window_starts(numbers, grid.cp_fraction)
        times = np.array(
            [numerology.useful_starts(numbers), numerology.starts(numbers), numerology.starts(numbers + 1)]
        )
        turns = np.multiply.outer(times - opens, np.arange(width) / numerology.fft_size)
        to_window, late, early = np.exp(-2j * np.pi * turns)[:, :, None].astype(np.complex64)
        known = frame.known[:, symbols[:, None, :, None], np.add.outer(starts, np.arange(width))[:, None]]
        # Leakage is a product in time, counted from the window's start, so the pilots are taken with their phase there.
        self._sent = known.reshape(-1, *numbers.shape, width).swapaxes(0, 1) * to_window / np.float32(lattice.amplitude)
        """(patch, layer, pilot symbol, subcarrier)."""
        # What a cut at the start of a symbol, or of the next, leaks, relative to the path's own response.
        self._at_late_cut = self._leak(self._sent * late.conj()) * late
        self._at_early_cut = self._leak(self._sent * early.conj()) * early

        self._places = np.add.outer(lattice.subcarriers, width * np.arange(numbers.shape[1])).swapaxes(1, 2)
        """(layer, pilot symbol, pilot): where each pilot lies among a patch's pilot symbols, end to end."""
        self._sent_at_pilots = np.take_along_axis(self._sent, lattice.subcarriers[None, :, None], axis=3)

    def _prepare_leaking(self, fft_size: int) -> None:
        width = self._geometry.subcarriers
        by_distance = np.fft.fft((np.arange(fft_size) + 0.5) / fft_size - 0.5, norm="forward")
        distances, kernel = (
            np.arange(1 - width, width),
            np.zeros(min(fft_size, scipy.fft.next_fast_len(2 * width)), complex),
        )
        kernel[distances] = by_distance[distances]
        self._spectrum = np.fft.fft(kernel).astype(np.complex64)
        # Pilots of one number in different CDM groups have one value, so what they leak looks like a gain, not a slope.
        self._groups = self._geometry.lattice.group_subcarriers
        self._between_groups = by_distance[np.subtract.outer(self._groups[:, 0], self._groups[:, 0])]
        of_all = np.correlate(self._used, self._used, "full") @ np.abs(by_distance[distances]) ** 2 / self._used.sum()
        self.slope_gain = float(np.sqrt(abs(of_all - np.sum(np.abs(self._between_groups) ** 2) / len(self._groups))))
        """The amplitude that a slope of one per FFT length gives the virtual pilots, whose noise is the real ones'."""

    def _leak(self, values: ComplexArray) -> ComplexArray:
        """Return what subcarriers put on each other when the window is multiplied by a ramp from −½ to ½."""
        spectra = scipy.fft.fft(values, len(self._spectrum)) * self._spectrum
        return scipy.fft.ifft(spectra, overwrite_x=True)[..., : values.shape[-1]]

    def can_be_read(self, posterior: Posterior, found: Hypothesis, is_sparse: bool) -> bool:
        """Return whether the slopes can be told from the noise, from the estimate's misfit and from cut-off paths."""
        fit = posterior.best
        energy = self.slope_gain**2 * fit.snapshots.values.size * fit.snapshots.signal / fit.noise
        if is_sparse and isinstance(found, Paths):
            # A cut is a step in the gain. With no other position to correct it, its mean slope would pass for motion.
            false_slopes = 6 * found.shares * (1 - found.shares)
            if energy * (found.powers @ false_slopes**2) > MOST_FALSE_ENERGY:
                return False
        least = LEAST_SLOPE_ENERGY_IF_FEW_PILOTS if self._geometry.has_few_pilots else LEAST_SLOPE_ENERGY
        return energy > least and fit.absorbed < MOST_ABSORBED

    def __call__(self, raw: ComplexArray, channel: Channel) -> ComplexArray:
        """Return snapshots, (rx, patch, pair, 2·position, pilot): the pilots without leakage, then the virtual pilots.

        `raw` is (rx, patch, layer, pilot symbol, pilot). The channel's times are the positions' gains and then slopes.
        """
        received = np.zeros((*raw.shape[:2], *self._sent.shape[2:]), np.complex64)
        received.reshape(*raw.shape[:2], -1)[:, :, self._places] = raw * self._sent_at_pilots
        by_position = channel.through_window().reshape(3, *raw.shape[:3], 2, -1, self._geometry.subcarriers)
        seen, late, early = by_position.repeat(self._geometry.lattice.code_symbols, axis=-2)
        late, early = late[:, :, :, 0], early[:, :, :, 0]
        of_gains, of_slopes = (np.moveaxis(seen, 3, 0) * self._sent).sum(axis=3)

        # A cut-off gain is its mean, plus a ramp from the window's border, less a ramp from the cut.
        from_border = self._leak(of_slopes / np.float32(self.slope_gain) + ((late - early) * self._sent).sum(axis=2))
        cleaned = received - from_border + (late * self._at_late_cut - early * self._at_early_cut).sum(axis=2)

        unexplained = (cleaned - of_gains) * self._used
        matched = self._leak(unexplained)
        if len(self._groups) > 1:
            matched[..., self._groups] -= self._between_groups @ unexplained[..., self._groups]
        virtual = matched / np.float32(self.slope_gain) + of_slopes
        return np.concatenate([self._snapshots(cleaned), self._snapshots(virtual)], axis=3, dtype=complex)

    def _snapshots(self, values: ComplexArray) -> ComplexArray:
        """Return (rx, patch, pair, position, pilot) from (rx, patch, pilot symbol, subcarrier)."""
        raw = values.reshape(*values.shape[:2], -1).take(self._places, axis=2) * self._sent_at_pilots.conj()
        return self._geometry.lattice.average_adjacent(raw.take(self._geometry.first_ports, axis=2))
