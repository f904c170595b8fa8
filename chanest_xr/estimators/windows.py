"""How the FFT windows of the DM-RS symbols see a channel."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid


def window_shares(grid: Grid, delays: FloatArray) -> FloatArray:
    """Return the share of a window that a path fills with the right symbol. Delays are on the receiver's clock."""
    prefix = grid.numerology.prefix
    late = int(grid.cp_fraction * prefix)
    return (1 - np.maximum(np.maximum(delays - late, late - prefix - delays), 0) / grid.numerology.fft_size).clip(0)


def average_adjacent(raw: ComplexArray, length: int) -> ComplexArray:
    """Return pilots, (..., DM-RS symbol, pilot), as (..., DM-RS position, pilot): adjacent symbols are averaged.

    That removes the ports which differ only in their cover across time. What is left of a port's pilots is its own
    channel, plus that of its partner (ports 2n and 2n + 1 are partners) with alternating sign.
    """
    return raw if length == 1 else (raw[..., 0::2, :] + raw[..., 1::2, :]) / 2
