"""Complex links as real channels: real and imaginary parts alternate fastest, then rx, then tx.

Arrays here have the sample first. That is how stores hold their bytes, and it is the transpose of a Dataset's order.
"""

from typing import Any

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray


def channel_coordinates(tx: int, rx: int) -> dict[str, Any]:
    """Return the `tx`, `rx` and `part` of each channel."""
    transmit, receive, part = np.indices((tx, rx, 2)).reshape(3, -1)
    return {"tx": transmit, "rx": receive, "part": np.array(["real", "imag"], object)[part]}


def pack(values: ComplexArray, antenna_axes: int) -> FloatArray:
    """Return complex values, (sample, antennas…, grid…), as float32 shaped (sample, channel, grid…)."""
    parts = np.stack([values.real, values.imag], axis=1 + antenna_axes, dtype=np.float32)
    return parts.reshape(len(values), -1, *values.shape[1 + antenna_axes :])


def unpack(packed: FloatArray) -> ComplexArray:
    """Return (sample, channel, grid…) as complex values shaped (sample, link, grid…)."""
    values = np.empty(packed[:, 0::2].shape, np.complex64)
    values.real, values.imag = packed[:, 0::2], packed[:, 1::2]
    return values


def unpack_links(packed: FloatArray, tx: int, rx: int) -> ComplexArray:
    """Return (sample, channel, symbol, subcarrier) as (sample, rx, tx, subcarrier, symbol), and pilots likewise."""
    values = unpack(packed).reshape(len(packed), tx, rx, *packed.shape[2:])
    return values.transpose(0, 2, 1, *range(values.ndim - 1, 2, -1))


def pack_links(values: ComplexArray) -> FloatArray:
    """Invert `unpack_links`."""
    return pack(values.transpose(0, 2, 1, *range(values.ndim - 1, 2, -1)), antenna_axes=2)
