"""Path gains that change with time, as sums of complex exponentials."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from chanest_xr.phy.ofdm import unit_phasors


def round_up(counts: IntArray, step: int) -> IntArray:
    """Round counts up to 1, 2, 3, 4, 6, 8, 12, 16 … steps, so that arrays come in few shapes."""
    steps = np.maximum(1, -(-counts // step))
    unit = np.maximum(1, 2 ** np.frexp(steps - 1)[1] // 4)
    return -(-steps // unit) * unit * step


def jakes_ray_count(doppler_in_spacings: FloatArray, slots: int = 1) -> IntArray:
    """Return how many rays keep a tap's autocorrelation near J0(x), x = 2π·fD·t, over some slots and their echoes.

    The error of n rays is about 2·J_2n(x). That is below 1e-3 over one slot, and below 1e-6 over several, where a
    predictor would profit from less.
    """
    if slots == 1:
        return np.where(doppler_in_spacings <= 0.1, 10, 32)
    # A slot lasts about 15 periods of the subcarrier spacing.
    x = 2 * np.pi * doppler_in_spacings * 15.1 * (slots + 1)
    return round_up(np.ceil((x + 6 * np.cbrt(x) + 4) / 2).astype(np.int64), 16)


def jakes_cosines(rays: int) -> FloatArray:
    """Return the directions from which rays with Gaussian amplitudes make a Rayleigh tap with Jakes' spectrum."""
    return np.cos(np.pi * (np.arange(rays) + 0.5) / rays)


@dataclass(frozen=True)
class Paths:
    """A batch of channels. A path's gain at time t is Σ_ray amplitude·exp(j2π·shift·t), with t in samples."""

    delays: FloatArray
    """(sample, path), in samples. If they differ by link, (sample, path, link)."""
    amplitudes: ComplexArray
    """(sample, path, link, ray). Link t·rx + r joins transmit antenna t to receive antenna r."""
    shifts: FloatArray
    """(sample, path, ray), in cycles per sample. The path axis has length one if all paths share their shifts.

    If the delays differ by link, (sample, path, link, ray).
    """

    @staticmethod
    def joined(parts: Sequence["Paths"], rows: Sequence[IntArray], paths: int = 0, rays: int = 0) -> "Paths":
        """Return one batch that has each part's samples at its rows, which ascend.

        Empty paths and rays pad it to the longest part, and to at least `paths` and `rays`.
        """
        first, samples = parts[0], sum(map(len, rows))
        paths = max(paths, *(part.amplitudes.shape[1] for part in parts))
        rays = max(rays, *(part.amplitudes.shape[3] for part in parts))
        if len(parts) == 1 and first.amplitudes.shape[1::2] == (paths, rays):
            return first
        by_link = first.delays.shape[2:]
        paths_share_shifts = all(part.shifts.shape[1] == 1 for part in parts)
        joined = Paths(
            np.zeros((samples, paths, *by_link)),
            np.zeros((samples, paths, first.amplitudes.shape[2], rays), complex),
            np.zeros((samples, 1 if paths_share_shifts else paths, *by_link, rays)),
        )
        for part, members in zip(parts, rows, strict=True):
            _, own_paths, _, own_rays = part.amplitudes.shape
            joined.delays[members, :own_paths] = part.delays
            joined.amplitudes[members, :own_paths, :, :own_rays] = part.amplitudes
            joined.shifts[members, :own_paths, ..., :own_rays] = part.shifts
        return joined

    @property
    def has_delays_by_link(self) -> bool:
        return self.delays.ndim == 3

    @cached_property
    def is_used(self) -> BoolArray:
        """Shaped like `delays`. An empty path has only amplitudes of zero, and any finite delay and shifts."""
        rays = self.amplitudes.reshape(*self.delays.shape, -1)
        return np.vecdot(rays, rays).real > 0

    def __getitem__(self, samples: IntArray | slice) -> "Paths":
        return Paths(self.delays[samples], self.amplitudes[samples], self.shifts[samples])

    def with_shared_delays(self) -> "Paths":
        """Return channels whose links share their delays: these, or else one for each link of each sample."""
        if not self.has_delays_by_link:
            return self
        _, paths, _, rays = self.amplitudes.shape
        return Paths(
            self.delays.swapaxes(1, 2).reshape(-1, paths),
            self.amplitudes.swapaxes(1, 2).reshape(-1, paths, 1, rays),
            self.shifts.swapaxes(1, 2).reshape(-1, paths, rays),
        )

    def in_order(self, samples: IntArray, count: int) -> "Paths":
        """Return some samples' channels as `count` paths: the used ones by delay, then empty ones."""
        is_used = self.is_used[samples]
        order = np.argsort(np.where(is_used, self.delays[samples], np.inf), axis=1, kind="stable")
        rows, places, *links = np.indices((len(samples), count, *is_used.shape[2:]), sparse=True)
        kept = places < is_used.sum(axis=1, keepdims=True)
        picked = samples[rows], np.take_along_axis(order, places * kept, axis=1), *links

        amplitudes = self.amplitudes[picked]
        amplitudes[~kept] = 0
        shifts = np.broadcast_to(self.shifts, (*self.delays.shape, self.shifts.shape[-1]))
        return Paths(self.delays[picked], amplitudes, shifts[picked])

    def combine(self, weights: ComplexArray) -> ComplexArray:
        """Return Σ_ray amplitude·weight, (sample, path, link, n), for weights shaped like `shifts` plus (n,).

        This and `gains` need links that share their delays.
        """
        samples, paths, links, rays = self.amplitudes.shape
        if weights.shape[1] > 1:
            return self.amplitudes.astype(weights.dtype, copy=False) @ weights
        # One set of weights serves all paths, so it pays to lay it out for a real product, which is twice as fast.
        real = weights.real.dtype
        both = np.ascontiguousarray(np.stack([weights, 1j * weights], axis=3)).view(real).reshape(samples, 2 * rays, -1)
        amplitudes = np.ascontiguousarray(self.amplitudes, weights.dtype).view(real).reshape(samples, -1, 2 * rays)
        return (amplitudes @ both).view(weights.dtype).reshape(samples, paths, links, -1)

    def gains(self, clocks: FloatArray, times: FloatArray) -> ComplexArray:
        """Return single-precision gains, (sample, path, link, time), at one slot's times after each sample's clock."""
        turns_at_first = self.shifts * (clocks + times[0])[:, None, None]
        turns_at_first -= np.rint(turns_at_first)
        # A ray turns a few times in a slot at most, so single precision leaves its phase right to 1e-5.
        angles = np.multiply.outer((2 * np.pi * self.shifts).astype(np.float32), (times - times[0]).astype(np.float32))
        angles += (2 * np.pi * turns_at_first).astype(np.float32)[..., None]
        return self.combine(unit_phasors(angles))
