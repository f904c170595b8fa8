"""The pseudo-random sequence behind the pilots (TS 38.211, 5.2.1)."""

import numpy as np

from chanest_xr.arrays import ComplexArray, IntArray

_DISCARDED = 1600


def gold_sequence(c_init: int, length: int) -> IntArray:
    """Return the first `length` bits of the length-31 Gold sequence."""
    total = _DISCARDED + length
    x1, x2 = np.zeros((2, total + 59), np.int8)
    x1[0] = 1
    x2[:31] = (c_init >> np.arange(31)) & 1
    # The feedback looks at most three bits ahead, so 28 bits can be made at once.
    for n in range(0, total, 28):
        x1[n + 31 : n + 59] = x1[n + 3 : n + 31] ^ x1[n : n + 28]
        x2[n + 31 : n + 59] = x2[n + 3 : n + 31] ^ x2[n + 2 : n + 30] ^ x2[n + 1 : n + 29] ^ x2[n : n + 28]
    return (x1 ^ x2)[_DISCARDED:total]


def qpsk_sequence(c_init: int, length: int) -> ComplexArray:
    """Return `length` unit-magnitude values, each made of two bits of the Gold sequence."""
    signs = 1.0 - 2.0 * gold_sequence(c_init, 2 * length)
    return (signs[0::2] + 1j * signs[1::2]) / np.sqrt(2)
