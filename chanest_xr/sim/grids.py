"""Writes the two large tensors, the label and the receiver's estimate, and measures how they differ.

Their cost is in memory traffic. So they are written in place, and labels are measured while still in the cache.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.metrics import LEAST_NMSE_FROM_PRODUCTS, nmse, packed_inner, quality_from_products
from chanest_xr.phy.ofdm import Ramps
from chanest_xr.phy.receivers import LinearReceiver
from chanest_xr.sim.arrivals import Arrivals

_PIECE_BYTES = 750_000


def _pieces(rows: IntArray, most: int) -> Iterator[tuple[slice, slice]]:
    """Cut ascending rows into runs of adjacent ones. Yield each as a slice of `rows`, and of the array they index."""
    listed = rows.tolist()
    gaps = (np.flatnonzero(np.diff(rows) > 1) + 1).tolist()
    for start, end in pairwise([0, *gaps, len(rows)]):
        for first in range(start, end, most):
            count = min(most, end - first)
            yield slice(first, first + count), slice(listed[first], listed[first] + count)


def _response_weights(gains: ComplexArray) -> FloatArray:
    """Return gains, (sample, path, tx, rx, symbol), as (sample, link, part·symbol, 2·path).

    Their product with `Ramps.real_parts` is the packed response Σ_path gain·ramp.
    """
    samples, paths, tx, rx, symbols = gains.shape
    weights = np.empty((samples, paths, 2, tx, rx, 2, symbols), np.float32)
    of_ramp, of_turned_ramp = weights.transpose(2, 0, 1, 3, 4, 5, 6)
    of_ramp[..., 0, :] = gains.real
    of_ramp[..., 1, :] = gains.imag
    of_turned_ramp[..., 0, :] = gains.imag
    np.negative(gains.real, out=of_turned_ramp[..., 1, :])
    return weights.reshape(samples, 2 * paths, tx * rx, -1).transpose(0, 2, 3, 1)


def _write_responses(labels: FloatArray, weights: FloatArray, ramps: Ramps) -> None:
    """Fill labels, (sample, channel, symbol, subcarrier), from as many paths as have ramps."""
    real_parts = ramps.real_parts()
    by_link = labels.reshape(*weights.shape[:3], -1)
    np.matmul(weights[..., : real_parts.shape[1]], real_parts[:, None], out=by_link)


class GridWriter:
    """Fills rows of `h_true` and `h_input`, which are contiguous and shaped (sample, channel, symbol, subcarrier)."""

    def __init__(self, receiver: LinearReceiver, h_true: FloatArray, h_input: FloatArray) -> None:
        if not h_true.flags.c_contiguous:
            raise ValueError("h_true must be contiguous to be written in place.")
        self._receiver = receiver
        self._h_true = h_true
        self._h_input = h_input

    def write(
        self, rows: IntArray, arrivals: Arrivals, gains: ComplexArray, h_pilot: ComplexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Write both, and return the samples' NMSE and correlation. The label has the paths' `gains`."""
        across_time = self._receiver.across_time
        at_positions = self._receiver.at_positions(h_pilot)
        for own, place in _pieces(rows, len(rows)):
            np.matmul(across_time, at_positions[own], out=self._h_input[place])
        energy, projected = self._write_labels(rows, arrivals, _response_weights(gains))

        # The estimate is across_time @ at_positions, so its inner products need only that short factor.
        overlaps = np.vecdot(at_positions[:, :, :, None], at_positions[:, :, None]) * (across_time.T @ across_time)
        estimated = overlaps.reshape(len(rows), -1).sum(axis=1, dtype=np.float64)
        errors, correlations = quality_from_products(estimated, energy, packed_inner(at_positions, projected))
        if len(close := np.flatnonzero(errors < LEAST_NMSE_FROM_PRODUCTS)):
            errors[close] = nmse(self._h_input[rows[close]], self._h_true[rows[close]])
        return errors, correlations

    def _write_labels(self, rows: IntArray, arrivals: Arrivals, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the labels' energies, and their products with the receiver's interpolation across time."""
        to_positions = self._receiver.across_time.T
        _, channels, _, subcarriers = self._h_true.shape
        energies = np.empty((len(rows), channels), np.float32)
        projected = np.empty((len(rows), channels, len(to_positions), subcarriers), np.float32)

        ramp_bytes = 4 * weights.shape[-1] * subcarriers
        at_once = max(1, _PIECE_BYTES // (self._h_true[0].nbytes + ramp_bytes))
        for own, place in _pieces(rows, at_once):
            # A channel that always goes alone can skip its empty paths without depending on its batch.
            paths = np.flatnonzero(arrivals.paths.is_used[own.start]).max(initial=0) + 1 if at_once == 1 else None
            labels = self._h_true[place]
            _write_responses(labels, weights[own], arrivals.ramps[own, :paths])
            by_channel = labels.reshape(len(labels), channels, -1)
            np.vecdot(by_channel, by_channel, out=energies[own])
            np.matmul(to_positions, labels, out=projected[own])
        return energies.sum(axis=1, dtype=np.float64), projected
