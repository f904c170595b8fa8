"""ICI in an empty slot: multiplies pilot symbols by fixed functions of time, without leaving the frequency domain.

That is a convolution over subcarriers, and the pilots repeat in blocks. So what a block gives to itself and to its two
neighbours is one small matrix. What it gives to far blocks is smooth, and passes through a few numbers at each end.
"""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.phy.pilots import Lattice
from chanest_xr.sim.polynomials import TOLERANCE

_PILOTS_A_BLOCK = 16
_LEAST_BLOCK_WIDTH = 24


def _as_reals(matrix: ComplexArray) -> FloatArray:
    """Return the real matrix that does the same to rows whose real and imaginary parts alternate."""
    rows = np.stack([matrix, 1j * matrix], axis=-2).astype(np.complex64, order="C")
    return rows.view(np.float32).reshape(*matrix.shape[:-2], 2 * matrix.shape[-2], -1)


def _main_directions(columns: ComplexArray) -> ComplexArray:
    """Return an orthonormal basis, (n, rank), that spans the columns, (n, ·), to within the tolerance."""
    powers, directions = np.linalg.eigh(columns @ columns.conj().T)
    return directions[:, powers >= min(TOLERANCE**2, powers[-1])]


def _couplings(functions: FloatArray, block: IntArray, offsets: IntArray) -> ComplexArray:
    """Return what the subcarriers of a block give to those of the blocks some subcarriers away.

    The result is shaped (offset, function·subcarrier that gives, subcarrier that receives).
    """
    kernels = scipy.fft.fft(functions.astype(float), norm="forward")
    lags = np.add.outer(offsets, block - block[:, None])
    return kernels[:, lags % kernels.shape[1]].swapaxes(0, 1).reshape(len(offsets), -1, len(block))


class Leakage:
    """Gives Σ_function DFT(function · IDFT(its own spectrum)) on the pilots' subcarriers."""

    def __init__(self, pilots: Lattice, functions: FloatArray) -> None:
        """`functions` are shaped (function, time in the FFT window)."""
        groups, count = pilots.group_subcarriers.shape
        cells = max(_PILOTS_A_BLOCK // (groups * pilots.code_subcarriers), -(-_LEAST_BLOCK_WIDTH // pilots.spacing))
        per_block = min(cells * pilots.code_subcarriers, count)
        self._blocks = -(-count // per_block)
        self.padded_pilots = self._blocks * per_block

        farthest = max(self._blocks - 1, 1)
        distances = np.arange(-farthest, farthest + 1)
        first_block = pilots.group_subcarriers[:, :per_block].ravel()
        couplings = _couplings(functions, first_block, distances * cells * pilots.spacing)
        is_near = np.abs(distances) <= 1
        self._near = _as_reals(couplings[is_near])
        self._far = self._factor(couplings * ~is_near[:, None, None])

    def _factor(self, couplings: ComplexArray) -> list[FloatArray]:
        """Return the matrices that sum up each block, join all blocks, and spread each one's share."""
        giving = _main_directions(np.hstack(list(couplings)))
        receiving = _main_directions(np.vstack(list(couplings)).conj().T)
        between = giving.conj().T @ couplings @ receiving
        block = np.arange(self._blocks)
        joining = between[len(between) // 2 + block - block[:, None]].swapaxes(1, 2)
        joining = joining.reshape(self._blocks * giving.shape[1], -1)
        return [_as_reals(giving), _as_reals(joining), _as_reals(receiving.conj().T)]

    def __call__(self, spectra: ComplexArray) -> ComplexArray:
        """Return (sample, row, group, padded pilot) from (sample, row, function, group, padded pilot)."""
        samples, rows, functions, groups, _ = spectra.shape
        by_block = spectra.reshape(samples, rows, functions, groups, self._blocks, -1).transpose(0, 1, 4, 2, 3, 5)
        given = np.ascontiguousarray(by_block).view(np.float32).reshape(samples, rows * self._blocks, -1)

        summing, joining, sharing = self._far
        far = (given @ summing).reshape(samples, rows, -1) @ joining
        received = (far.reshape(samples, rows * self._blocks, -1) @ sharing).reshape(samples, rows, self._blocks, -1)
        down, own, up = (given @ self._near[:, None]).reshape(3, *received.shape)
        received += own
        received[:, :, :-1] += down[:, :, 1:]
        received[:, :, 1:] += up[:, :, :-1]
        by_group = received.view(np.complex64).reshape(samples, rows, self._blocks, groups, -1).swapaxes(2, 3)
        return by_group.reshape(samples, rows, groups, -1)
