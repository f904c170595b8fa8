"""Path gains that change with time, as sums of complex exponentials."""

from dataclasses import dataclass

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.phy.ofdm import phasors

# With Gaussian amplitudes, rays from these directions make a Rayleigh process whose autocorrelation is J0(2π·fD·t)
# to 1e-4 for fD·t up to 8: a whole slot at the highest Doppler that a recipe may have.
JAKES_COSINES = np.cos(np.pi * (np.arange(32) + 0.5) / 32)


@dataclass(frozen=True)
class Fading:
    """A batch of channels. A path's gain at time t is Σ_ray amplitude·exp(j2π·shift·t), with t in samples."""

    delays: FloatArray
    """(sample, path), in samples."""
    amplitudes: ComplexArray
    """(sample, path, link, ray). Link t·rx + r joins transmit antenna t to receive antenna r."""
    shifts: FloatArray
    """(sample, path, ray), in cycles per sample. The path axis has length one if all paths share their shifts."""

    def combine(self, weights: ComplexArray) -> ComplexArray:
        """Return Σ_ray amplitude·weight, (sample, path, link, n), for weights shaped like `shifts` plus (n,)."""
        samples, paths, links, rays = self.amplitudes.shape
        amplitudes = self.amplitudes.astype(weights.dtype, copy=False).reshape(samples, weights.shape[1], -1, rays)
        return (amplitudes @ weights).reshape(samples, paths, links, -1)

    def gains(self, times: FloatArray) -> ComplexArray:
        """Return single-precision gains, (sample, path, link, time), at times shaped (sample, time)."""
        return self.combine(phasors(self.shifts[..., None] * times[:, None, None, :]))
