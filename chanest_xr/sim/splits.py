"""Training, validation and test splits that each cover the conditions evenly."""

from collections.abc import Sequence

import numpy as np

from chanest_xr.arrays import BoolArray, FloatArray, IntArray
from chanest_xr.draws import Stream, bits, blocks, permutation, uniform
from chanest_xr.recipe.fingerprints import SAMPLES_PER_CELL, bins_per_condition

SPLITS = ("train", "validation", "test")
_MOST_CANDIDATES = 100
_MOST_SAMPLES_DEALT = 500_000


def _counts(shares: Sequence[float], total: int) -> IntArray:
    """Round shares of a total to whole numbers that sum to it, by largest remainder."""
    exact = np.array(shares) / sum(shares) * total
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def line_up(groups: IntArray, ranks: IntArray) -> IntArray:
    """Return the samples in the order of their groups, and within each in that of their ranks, which are a shuffle."""
    keys = groups.astype(np.int64)
    keys <<= 32
    keys |= ranks
    keys.sort()
    keys &= 2**32 - 1
    sample_of_rank = np.empty(len(ranks), np.int32)
    sample_of_rank[ranks] = np.arange(len(ranks), dtype=np.int32)
    return sample_of_rank[keys]


def stratified_splits(
    seed: int, shares: Sequence[float], profile: IntArray, conditions: Sequence[FloatArray]
) -> IntArray:
    """Return each sample's index into `SPLITS`.

    Samples are lined up by profile, then by bins of each condition, and the splits are dealt evenly along the line.
    """
    total = len(profile)
    bins = bins_per_condition(total, profile.max() + 1, len(conditions))
    cell = profile.astype(np.int32)
    for values in conditions:
        edges = np.sort(values)[np.arange(1, bins) * total // bins]
        for block, _ in blocks(total):
            cell[block] = cell[block] * bins + np.searchsorted(edges, values[block], side="right")
    return _deal_along_cells(seed, cell, _counts(shares, total))


def balanced_splits(
    seed: int, shares: Sequence[float], profile: IntArray, conditions: Sequence[FloatArray]
) -> IntArray:
    """Return each sample's index into `SPLITS`, where samples are too few for `stratified_splits`.

    Each profile's samples are dealt at random several times. The deal that covers the conditions most evenly is kept.
    """
    total = len(profile)
    counts = _counts(shares, total)
    orders = [np.argsort(values, kind="stable") for values in conditions if (values != values[0]).any()]

    def deal(candidate_seed: int) -> IntArray:
        shuffled = permutation(candidate_seed, Stream.PROFILE, int(profile.max()) + 1)[profile]
        return _deal_along_cells(candidate_seed, shuffled, counts)

    def unevenness(splits: IntArray) -> int:
        return sum(_distance_from_even(splits[order] == split) for order in orders for split in np.flatnonzero(counts))

    candidates = np.arange(np.clip(_MOST_SAMPLES_DEALT // total, 1, _MOST_CANDIDATES))
    return min(map(deal, (bits(seed, Stream.SPLIT, candidates) >> 1).tolist()), key=unevenness)


def _distance_from_even(is_member: BoolArray) -> int:
    """Return how far some members of a line stand from evenly spaced places. Whole numbers compare alike everywhere."""
    places = np.flatnonzero(is_member)
    even = (2 * np.arange(len(places)) + 1) * len(is_member) // (2 * len(places))
    return int(np.abs(places - even).sum())


def spread_over(seed: int, splits: IntArray, count: int) -> IntArray:
    """Return `count` ascending indices of positions, with each split's share taken from all over the file."""
    edges = np.arange(count + 1) * len(splits) // count
    # A random place in each stretch: a fixed step could follow one column of a grid of receivers.
    places = edges[:-1] + (uniform(seed, Stream.POSITION, np.arange(count)) * np.diff(edges)).astype(np.int64)
    return np.sort(np.argsort(splits, kind="stable")[places])


def position_splits(shares: Sequence[float], positions: int) -> IntArray:
    """Return the index into `SPLITS` of each of a paths file's positions.

    No recipe's seed enters, so all datasets of one file and the same shares agree on which positions are for testing.
    """
    counts = _counts(shares, positions)
    for split in np.flatnonzero((counts == 0) & (np.array(shares) > 0)):
        if counts.max() > 1:
            counts[counts.argmax()] -= 1
            counts[split] = 1
    # Cells of neighbours give every stretch of the file its share of each split.
    return _deal_along_cells(0, np.arange(positions) // SAMPLES_PER_CELL, counts)


def _deal_along_cells(seed: int, cell: IntArray, counts: IntArray) -> IntArray:
    """Line the samples up by cell, at random within each, and spread each split's count evenly along the line."""
    total = len(cell)
    line = line_up(cell, permutation(seed, Stream.SPLIT, total, start=len(SPLITS)))
    phases = uniform(seed, Stream.SPLIT, np.arange(len(SPLITS)))
    places = np.concatenate([(np.arange(count) + phase) / count for count, phase in zip(counts, phases, strict=True)])
    splits = np.empty(total, np.int8)
    splits[line] = np.repeat(np.arange(len(SPLITS), dtype=np.int8), counts)[np.argsort(places, kind="stable")]
    return splits
