"""An epoch's batches, shared out among ranks and workers. Each reads only its own samples, a few chunks at a time.

An epoch lays its shuffled chunks end to end. Each rank takes a stretch of that line, and each of its workers a stretch
of the rank's. A batch is known by its *edges*: where it starts and ends on the line.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.streaming import Block, Stream, ahead
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.distributed import Ranks
from chanest_xr.networks.signature import make_field, with_scale

_CHUNKS_MIXED = 4

Sample = tuple[Block, int]
Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class BatchPlan:
    """Says what every batch holds. It has no state, so any process can make any part of any epoch."""

    source: Stream | Callable[[int], Stream]
    """The samples, or a function from an epoch to that epoch's."""
    samples: int
    fields: Sequence[str]
    grid: Grid | None
    batch_size: int
    shuffle: bool
    seed: int
    normalize: bool
    drop_last: bool
    threads: int
    """That read ahead."""

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise DataError(f"batch_size is {self.batch_size}, but must be at least 1.")

    @property
    def _smallest_batch(self) -> int:
        """Batch normalisation cannot train on one sample."""
        return min(2, self.batch_size)

    def steps(self, ranks: int) -> int:
        """Return how many batches each rank gets. Ranks wait for each other at every step, so it is one number."""
        fewest = self.samples // ranks
        if fewest < (self.batch_size if self.drop_last else 1):
            raise DataError(f"{self.samples} samples are too few to give each of {ranks} ranks a batch.")
        if self.drop_last:
            return fewest // self.batch_size
        needed = -(-self.samples // (ranks * self.batch_size))
        return max(1, min(needed, fewest // self._smallest_batch))

    def batches(self, epoch: int, ranks: Ranks, worker: int = 0, workers: int = 1, first: int = 0) -> Iterator[Arrays]:
        """Yield a rank's batches number `worker`, `worker + workers` and so on, but for those before `first`."""
        edges = _edges_of_worker(self._edges_of_rank(ranks), worker, workers)
        already_given = len(range(worker, first, workers))
        edges_to_come = edges[already_given:]
        if len(edges_to_come) < 2:
            return
        stream = self.source if isinstance(self.source, Stream) else self.source(epoch)
        chunks = _between(self._line_of_chunks(stream, epoch), edges[0], edges[-1])
        seed = [self.seed, epoch, ranks.own + 1, worker + 1]
        samples = self._mixed(stream, chunks, seed, skip=edges_to_come[0] - edges[0])
        for size in np.diff(edges_to_come):
            yield self._collate(list(islice(samples, size)))

    def _edges_of_rank(self, ranks: Ranks) -> IntArray:
        start = self.samples * ranks.own // ranks.total
        stop = self.samples * (ranks.own + 1) // ranks.total
        steps = self.steps(ranks.total)
        whole = start + self.batch_size * np.arange(steps + 1)
        if self.drop_last:
            return whole
        leaving_enough = stop - self._smallest_batch * np.arange(steps, 0, -1)
        return np.append(np.minimum(whole[:-1], leaving_enough).clip(start), stop)

    def _line_of_chunks(self, stream: Stream, epoch: int) -> list[IntArray]:
        chunks = list(stream.chunks)
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(chunks)
        return chunks

    def _mixed(self, stream: Stream, chunks: list[IntArray], seed: list[int], skip: int) -> Iterator[Sample]:
        """Yield the chunks' samples after the first `skip`, shuffled within each group of a few chunks."""
        together = _CHUNKS_MIXED if self.shuffle else 1
        first = 0
        while skip >= (in_group := sum(map(len, chunks[first : first + together]))):
            skip -= in_group
            first += together

        blocks = ahead(stream.read, chunks[first:], max(self.threads, together), self.threads)
        for start in range(first, len(chunks), together):
            group = zip(chunks[start : start + together], blocks, strict=False)
            samples = [(block, row) for chunk, block in group for row in range(len(chunk))]
            if self.shuffle:
                np.random.default_rng([*seed, start]).shuffle(samples)
            yield from samples[skip:]
            skip = 0

    def _collate(self, samples: list[Sample]) -> Arrays:
        block = {name: np.array([block[name][row] for block, row in samples]) for name in samples[0][0]}
        block = with_scale(block, len(samples), self.normalize)
        return tuple(make_field(name, block, self.grid) for name in self.fields)


def _edges_of_worker(edges: IntArray, worker: int, workers: int) -> IntArray:
    """Workers take turns to give a batch, which settles how many each makes."""
    counts = [len(range(each, len(edges) - 1, workers)) for each in range(workers)]
    before = sum(counts[:worker])
    return edges[before : before + counts[worker] + 1]


def _between(chunks: list[IntArray], start: int, stop: int) -> list[IntArray]:
    """Return the parts of the chunks, laid end to end, that lie from `start` to `stop`."""
    offsets = np.cumsum([0, *map(len, chunks)])
    parts = (chunk[max(start - at, 0) : max(stop - at, 0)] for chunk, at in zip(chunks, offsets, strict=False))
    return [part for part in parts if len(part)]
