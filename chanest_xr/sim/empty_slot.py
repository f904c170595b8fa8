"""Demodulates the pilot symbols of an otherwise empty slot in closed form, interference included.

In one FFT window, a path delivers a periodic signal times its gain, cut off where the delayed symbol starts and ends.
With the gain a polynomial, that cut-off gain is exactly its mean plus one periodic Bernoulli polynomial for each
derivative at each cut. The mean scales each subcarrier. Cuts at the window's border are in the same place for all
paths, so paths are summed before `ici.py` applies their polynomials. A cut inside the window has a table in `isi.py`.

Sums over paths are real matrix products: a path has two rows, for the real and the imaginary part of its weights.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.pilots import Lattice
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.ici import Leakage
from chanest_xr.sim.isi import CutSeries, Overlap, bernoulli_waves, find_overlaps, sum_cuts
from chanest_xr.sim.polynomials import compress, fraction_terms, nodes_for, running_products

_PATH_STEP = 8
"""Paths are taken in runs of this many, so that samples share their products."""


class _Crossing(NamedTuple):
    """A batch's paths, as they carry an overlap's sources into its windows. A side is a source's start or end."""

    delays: FloatArray
    """(sample, path)."""
    ramps: FloatArray
    """(sample, group, 2·path, 2·pilot)."""
    gains: FloatArray
    """(sample, window, path, part·rx·tx, node)."""
    inside: BoolArray
    """(side, sample, path): whether the cut lies inside the window."""
    powers: FloatArray
    """(side, sample, path, power): of the cut's distance from the window's middle, in windows and at most ½."""


class _Tables:
    """What all slots share. `turns` is the most that a ray turns in one window."""

    def __init__(self, pilots: Lattice, turns: float) -> None:
        size, nodes = pilots.numerology.fft_size, nodes_for(turns)
        derivative_sizes = (2 * np.pi * turns) ** np.arange(len(nodes))
        self.series = CutSeries(pilots.numerology, pilots.group_subcarriers.ravel(), derivative_sizes)
        to_waves, border_waves = compress(bernoulli_waves(len(nodes), np.arange(size) / size), derivative_sizes)
        self.leakage = Leakage(pilots, border_waves)

        # Polynomials, (power, node, term), that give each node's weight from a cut's place.
        integral, derivatives = nodes.integral_and_derivatives()
        self.border_weights = np.concatenate([integral[..., None], derivatives @ to_waves], axis=-1)
        self.cut_weights = derivatives[..., self.series.orders]
        self.cut_degrees = np.tile(self.series.degrees, (len(nodes), 1))


_tables_for = lru_cache(maxsize=4)(_Tables)


class EmptySlot:
    """Receives the pilots of some transmit antennas, in the windows of one slot."""

    def __init__(self, frame: Frame, windows: Windows, turns: float, antennas: range) -> None:
        assert isinstance(frame.pilots, Lattice)
        pilots = self._pilots = frame.pilots
        self._tables = _tables_for(pilots, turns)
        self._node_times = windows.node_times
        self._senders = [np.flatnonzero(np.isin(antennas, members)) for members in pilots.layers_by_group]
        """For each group, the places of its antennas among ours."""
        self._unslope = windows.slope.conj()[None, :, None].take(pilots.group_subcarriers, axis=-1)
        self._overlaps = find_overlaps(frame, windows, antennas, self._tables.series)

    def __call__(self, arrivals: Arrivals) -> ComplexArray:
        """Return the received values, (sample, rx, window, group·pilot)."""
        gains = _by_window(arrivals.gains(self._node_times))
        ramps = arrivals.ramps.real_form(self._pilots.group_subcarriers)
        terms = self._no_terms(arrivals)
        at_pilots = terms[..., : self._pilots.subcarriers.shape[1]]
        earliest, latest = arrivals.delays.min(), arrivals.delays.max()
        # To the samples that it does not reach, an overlap adds exactly zero.
        for overlap in (overlap for overlap in self._overlaps if overlap.is_reached(earliest, latest)):
            crossing = self._crossing(overlap, arrivals.delays, ramps, gains)
            self._add_means_and_borders(at_pilots, overlap, crossing)
            self._add_inner_cuts(at_pilots[:, :, :, 0], overlap, crossing)
        return self._received(terms)

    def _no_terms(self, arrivals: Arrivals) -> ComplexArray:
        """Return zeros, (sample, window, rx, term, group, padded pilot). Each term but the first has yet to leak."""
        samples, rx, windows = len(arrivals), arrivals.rx, len(self._node_times)
        terms = self._tables.border_weights.shape[-1]
        return np.zeros(
            (samples, windows, rx, terms, len(self._senders), self._tables.leakage.padded_pilots), np.complex64
        )

    def _crossing(self, overlap: Overlap, delays: FloatArray, ramps: FloatArray, gains: FloatArray) -> _Crossing:
        places = (delays + np.array(overlap.bounds)[:, None, None]) / self._pilots.numerology.fft_size
        from_middle = places.clip(0, 1) - 0.5
        powers = running_products([np.ones(1), *[from_middle] * (len(self._tables.cut_weights) - 1)])
        return _Crossing(delays, ramps, gains[:, overlap.windows], (places > 0) & (places < 1), powers)

    def _add_means_and_borders(self, terms: ComplexArray, overlap: Overlap, crossing: _Crossing) -> None:
        weights = _evaluate(self._tables.border_weights, crossing.powers)
        weights[crossing.inside, :, 1:] = 0
        at_start, at_end = weights
        weighted = crossing.gains @ (at_end - at_start)[:, None]
        for group, senders in enumerate(self._senders):
            if len(senders):
                own_terms = terms[..., group, :]
                for spectra in _sum_paths(weighted, senders, crossing.ramps[:, group], overlap.tones[group]):
                    own_terms[:, overlap.windows] += spectra

    def _add_inner_cuts(self, first_term: ComplexArray, overlap: Overlap, crossing: _Crossing) -> None:
        weights = _evaluate(self._tables.cut_weights, crossing.powers * crossing.inside[..., None])
        weights *= fraction_terms(crossing.delays, self._tables.cut_degrees)
        samples, _, rx, groups, pilots = first_term.shape
        leaks = np.zeros((samples, groups, len(overlap.sources), rx, pilots), np.complex64)
        for table, own_weights, inside in zip(overlap.cuts, weights, crossing.inside, strict=True):
            for rows, paths in _runs(inside):
                weighted = crossing.gains[rows, :, paths] @ own_weights[rows, None, paths]
                leaks[rows] += sum_cuts(weighted, crossing.ramps[rows, :, 2 * paths.start : 2 * paths.stop], table)
        first_term[:, overlap.windows] += leaks.transpose(0, 2, 3, 1, 4)

    def _received(self, terms: ComplexArray) -> ComplexArray:
        samples, windows, rx = terms.shape[:3]
        rows = terms.reshape(samples, windows * rx, *terms.shape[3:])
        spectra = self._tables.leakage(rows[:, :, 1:]) + rows[:, :, 0]
        spectra = spectra.reshape(samples, windows, rx, *terms.shape[4:])[..., : self._unslope.shape[-1]]
        return (spectra * self._unslope).reshape(samples, windows, rx, -1).swapaxes(1, 2)


def _by_window(gains: ComplexArray) -> FloatArray:
    """Return gains (sample, path, tx, rx, window, node) as reals, shaped (sample, window, path, part·rx·tx, node)."""
    samples, paths, tx, rx, windows, nodes = gains.shape
    parts = np.empty((samples, windows, paths, 2, rx, tx, nodes), np.float32)
    in_order = gains.transpose(0, 4, 1, 3, 2, 5)
    parts[:, :, :, 0] = in_order.real
    parts[:, :, :, 1] = in_order.imag
    return parts.reshape(samples, windows, paths, -1, nodes)


def _evaluate(polynomials: FloatArray, powers: FloatArray) -> FloatArray:
    """Return polynomials, (power, node, term), at places with these powers, (..., power)."""
    values = powers @ polynomials.reshape(len(polynomials), -1)
    return values.astype(np.float32).reshape(*powers.shape[:-1], *polynomials.shape[1:])


def _runs(inside: BoolArray) -> Iterator[tuple[IntArray, slice]]:
    """Yield samples, and the run of paths that holds all their cuts. A sample's run depends on that sample alone."""
    paths = inside.shape[1]
    first = inside.argmax(axis=1) // _PATH_STEP
    last = (paths - 1 - inside[:, ::-1].argmax(axis=1)) // _PATH_STEP
    runs = np.where(inside.any(axis=1), first * paths + last, -1)
    for run in set(runs.tolist()) - {-1}:
        start, end = divmod(run, paths)
        yield np.flatnonzero(runs == run), slice(start * _PATH_STEP, (end + 1) * _PATH_STEP)


def _sum_paths(weighted: FloatArray, senders: IntArray, ramps: FloatArray, tones: ComplexArray) -> ComplexArray:
    """Return Σ weight·ramp·tone over the paths, for one group's antennas: (antenna, sample, window, rx, term, pilot).

    `weighted` is (sample, window, path, part·rx·tx, term), and `ramps` is (sample, 2·path, 2·pilot).
    """
    samples, windows, paths, _, terms = weighted.shape
    _, tx, pilots = tones.shape
    by_antenna = weighted.reshape(samples, windows, 2 * paths, -1, tx, terms)
    weights = by_antenna.take(senders, axis=4).reshape(samples, windows, 2 * paths, -1)
    over_paths = (weights.swapaxes(2, 3) @ ramps[:, None]).view(np.complex64)
    # (sample, window, rx, antenna, term, pilot)
    spectra = over_paths.reshape(samples, windows, -1, len(senders), terms, pilots)
    spectra *= tones[None, :, None, senders, None]
    return np.moveaxis(spectra, 3, 0)
