"""Random numbers that are a pure function of a seed, a stream and a position.

Each is the output of SplitMix64 at that position. So any part of any sample can be drawn alone, a whole batch is drawn
in a few array operations, and no library upgrade changes a dataset: NumPy does not promise that of its distributions.
"""

import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 1 << 14
_PHASE_BITS = 12
PHASES = np.exp(2j * np.pi * (np.arange(1 << _PHASE_BITS) + 0.5) / (1 << _PHASE_BITS))
_SINGLE_PHASES = PHASES.astype(np.complex64)


class Stream(IntEnum):
    """Independent uses of one seed. The numbers are part of every dataset's definition."""

    SAMPLE_SEED = 1
    FADING = 2
    LINE_OF_SIGHT = 3
    NOISE = 4
    PAYLOAD = 5
    RAY_COUPLING = 6
    RAY_PHASE = 7
    TRAVEL = 8
    DROP = 9
    LARGE_SCALE = 10
    CLUSTERS = 11
    CROSS_POLARIZATION = 12
    PRECODER = 13
    INTERFERER = 14
    SNR = 16
    DELAY_SPREAD = 17
    MOTION = 18
    PROFILE = 19
    CORRELATION = 20
    EXTREME = 21
    SPLIT = 22
    POSITION = 23


def condition_stream(name: str) -> int:
    """Return the stream of a condition that `Stream` does not list. It lies above all that are listed."""
    return 2**32 + zlib.crc32(name.encode())


class Axis(NamedTuple):
    """One index of a stream's positions."""

    name: str
    size: int
    """It sets the strides of the axes before it, so it must never change."""
    pages: int = 1
    """Indices from `size` on continue in further copies of the whole shape."""
    page_step: int = 1
    """The copies from one of its pages to the next. It leaves room for the pages of the other axes."""


# A draw's position does not depend on how many antennas, paths or subcarriers a recipe has, so variants share draws.
SHAPES = {
    Stream.FADING: (
        Axis("path", 1024),
        Axis("tx", 8, pages=8, page_step=8),
        Axis("rx", 8, pages=8),
        Axis("ray", 32, pages=1024, page_step=64),
    ),
    Stream.NOISE: (Axis("rx", 1024), Axis("symbol", 16, pages=1024), Axis("subcarrier", 4096)),
    Stream.PAYLOAD: (Axis("symbol", 4096, pages=4), Axis("tx", 8), Axis("subcarrier", 4096)),
    Stream.PRECODER: (Axis("slot", 1024), Axis("bundle", 512), Axis("number", 512)),
}


def positions(stream: Stream, **indices: IntArray | int) -> IntArray:
    """Return a stream's positions for every combination of indices. The result's axes are in the arguments' order.

    A number n stands for the indices 0 to n − 1. An index outside the stream's shape would repeat another's draw, and
    raises IndexError.
    """
    shape = SHAPES[stream]
    listed = [np.arange(index) if isinstance(index, int) else index for index in indices.values()]
    grids = dict(zip(indices, np.ix_(*listed), strict=True))
    page, within_page, page_size = np.int64(0), np.int64(0), 1
    for axis in shape:
        index = grids[axis.name]
        if index.min() < 0 or index.max() >= axis.size * axis.pages:
            raise IndexError(f"The {axis.name} of {stream.name} must be from 0 to {axis.size * axis.pages - 1}.")
        page = page + axis.page_step * (index // axis.size)
        within_page = within_page * axis.size + index % axis.size
        page_size *= axis.size
    return np.asarray(page * page_size + within_page)


def _mix(state: IntArray) -> IntArray:
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def bits(seeds: IntArray | int, stream: int, positions: IntArray) -> IntArray:
    """Return 64 random bits for each seed and position, shaped `seeds.shape + positions.shape`."""
    keys = _mix(_mix(np.array(seeds, ndmin=1).astype(np.uint64) + _GOLDEN) + np.uint64(stream))
    states = np.add.outer(keys, positions.astype(np.uint64) * _GOLDEN)
    return _mix(states).reshape(np.shape(seeds) + positions.shape)


def uniform(seeds: IntArray | int, stream: int, positions: IntArray) -> FloatArray:
    """Return numbers that are uniform between 0 and 1, and equal to neither."""
    return ((bits(seeds, stream, positions) >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def complex_normal(
    seeds: IntArray | int, stream: int, positions: IntArray, variance: FloatArray | float = 1.0, *, single: bool = False
) -> ComplexArray:
    """Return circular Gaussian numbers: an exponential power, and one of 4,096 phases.

    `variance` is broadcast to the result. With `single` they are the same numbers in single precision, made faster.
    """
    drawn = bits(seeds, stream, positions)
    values = (_SINGLE_PHASES if single else PHASES).take(drawn.view(np.int64) & (len(PHASES) - 1))
    drawn >>= np.uint64(_PHASE_BITS)
    power = drawn.view(np.int64).astype(values.real.dtype)
    power += 0.5
    power *= 2.0**-52
    np.log(power, out=power)
    power *= -np.asarray(variance, power.dtype)
    values *= np.sqrt(power, out=power)
    return values


def permutation(seed: int, stream: int, count: int, start: int = 0) -> IntArray:
    """Return a shuffle of range(count): the order that sorts the bits at the stream's positions from `start` on."""
    # Sorting is many times faster than finding the order. So each index rides in the low bits of its key.
    index_mask = np.uint64((1 << int(count).bit_length()) - 1)
    keys = np.empty(count, np.uint64)
    for block, indices in blocks(count):
        keys[block] = bits(seed, stream, start + indices) & ~index_mask | indices.view(np.uint64)
    keys.sort()
    tied = np.flatnonzero((keys[1:] ^ keys[:-1]) <= index_mask)
    keys &= index_mask
    order = keys.view(np.int64)
    if len(tied):
        # The few keys that differ only in those low bits are sorted by all of them. Distinct positions never tie there.
        unsettled = np.union1d(tied, tied + 1)
        order[unsettled] = order[unsettled][np.argsort(bits(seed, stream, start + order[unsettled]))]
    return order


def blocks(count: int) -> Iterator[tuple[slice, IntArray]]:
    """Cut range(count) into runs whose draws stay in the cache. Yield each as a slice, and as its indices."""
    for first in range(0, count, _BLOCK):
        yield slice(first, first + _BLOCK), np.arange(first, min(first + _BLOCK, count))


def sample_seeds(recipe_seed: int, indices: IntArray) -> IntArray:
    """Return each sample's own seed. It is below 2⁵³, so a double holds it exactly."""
    return (bits(recipe_seed, Stream.SAMPLE_SEED, indices) >> np.uint64(11)).view(np.int64)
