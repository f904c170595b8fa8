"""How the FFT windows of the DM-RS symbols see a channel."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid, Observation


def overlaps(grid: Grid, delays: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the share of each DM-RS symbol's window that a path fills with that symbol, and the middle of that part.

    Delays are in samples, on the receiver's clock. Both results are shaped (..., DM-RS symbol).
    """
    numerology, symbols = grid.numerology, grid.pilots.symbols
    opens = numerology.window_starts(symbols, grid.cp_fraction)
    start, end = (
        np.clip(numerology.starts(symbols + side) + delays[..., None], opens, opens + numerology.fft_size)
        for side in (0, 1)
    )
    return (end - start) / numerology.fft_size, (start + end) / 2


def pilots_by_position(observation: Observation) -> ComplexArray:
    """Return the raw pilots, (sample, rx, tx, DM-RS position, pilot), with adjacent DM-RS symbols averaged.

    Averaging removes the ports that differ only in their cover across time. What is left of a port's pilots is its own
    channel, plus that of its neighbour (ports 2n and 2n + 1 are neighbours) with alternating sign.
    """
    raw = observation.pilots_by_symbol
    return raw.reshape(*raw.shape[:3], -1, observation.grid.pilots.length, raw.shape[-1]).mean(axis=-2)
