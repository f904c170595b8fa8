"""Interference rejection combining (IRC): the antennas are mixed so that an interferer looks like the thermal noise."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.phy.frame import Frame

_BLOCK = 12


class Whitener:
    """Measures a covariance between the antennas for each slot and resource block of a frame, and undoes it.

    Parameters
    ----------
    measured : (symbol, subcarrier)
        The weight of each element's residual, from 0 to 1.
    neighbour_weight
        How much the next block of the bundle counts. The weights fall geometrically from there.
    """

    def __init__(self, frame: Frame, measured: FloatArray, neighbour_weight: float) -> None:
        self._split = frame.shape[0] // frame.slot_symbols, frame.slot_symbols, frame.shape[1] // _BLOCK, _BLOCK
        self._roots = np.sqrt(measured, dtype=np.float32)
        blocks = np.arange(self._split[2])
        bundles = _BLOCK * blocks // frame.bundles[0].stop
        weights = (bundles[:, None] == bundles) * neighbour_weight ** np.abs(blocks[:, None] - blocks)
        counts = self._by_block(measured[None]).sum(axis=(2, 3))[..., None]
        self._weights = weights / np.maximum(weights @ counts, np.finfo(float).tiny ** 0.25)
        self._inverse_counts = self._weights**2 @ counts

    def covariances(self, grid: ComplexArray) -> ComplexArray:
        """Return the covariances, (slot, block, rx, rx), of (rx, ..., symbol, subcarrier), summed over the dots."""
        values = self._by_block(grid * self._roots).astype(complex)
        scatters = values @ values.conj().mT
        return (self._weights @ scatters.reshape(*scatters.shape[:2], -1)).reshape(scatters.shape)

    def mixing(self, covariances: ComplexArray, noise: float) -> ComplexArray:
        """Return the matrices that turn what has these covariances into white noise of that variance.

        Noise alone gives eigenvalues up to the edge of the Marchenko–Pastur law, so those below it are taken as noise.
        """
        powers, directions = np.linalg.eigh(covariances)
        edge = noise * (1 + np.sqrt(powers.shape[-1] * self._inverse_counts)) ** 2
        powers = np.where(powers > edge, powers, noise)
        return (np.sqrt(noise / powers)[..., None] * directions.conj().mT).astype(np.complex64)

    def mixed(self, mixing: ComplexArray, grid: ComplexArray) -> ComplexArray:
        """Apply those matrices to (rx, ..., symbol, subcarrier)."""
        slots, symbols, blocks, width = self._split
        mixed = (mixing @ self._by_block(grid)).reshape(slots, blocks, len(grid), -1, symbols, width)
        return np.ascontiguousarray(mixed.transpose(2, 3, 0, 4, 1, 5)).reshape(grid.shape)

    def _by_block(self, grid: np.ndarray) -> np.ndarray:
        """Return (rx, ..., symbol, subcarrier) as (slot, block, rx, value)."""
        slots, _, blocks, _ = self._split
        split = grid.reshape(len(grid), -1, *self._split)
        return split.transpose(2, 4, 0, 1, 3, 5).reshape(slots, blocks, len(grid), -1)
