"""Loaders for PyTorch that stay right when a framework rebuilds them, starts its ranks later, or resumes."""

import multiprocessing
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.overlap import keys_of_positions
from chanest_xr.dataset.provenance import Training
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.selection import in_split
from chanest_xr.dataset.simulating import simulate_unseen
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.batching import Arrays, BatchPlan
from chanest_xr.learn.distributed import EpochCounter, Ranks, joined_ranks, under_accelerate
from chanest_xr.learn.modules import as_tensor
from chanest_xr.networks.signature import FROM_THE_FRAME, as_names, variables_of
from chanest_xr.opening import Data, open_dataset
from chanest_xr.recipe import Recipe
from chanest_xr.sim.scenarios import positions_of_split

PAIR = ("h_input", "h_true")
Batch = tuple[Any, ...]
_PREFETCHED = 2
_SHARED_MEMORY = "/dev/shm"


class BatchDataset(IterableDataset[Batch]):
    """A loader's dataset. It holds the epoch, since that is what a framework keeps when it rebuilds the loader."""

    def __init__(
        self, plan: BatchPlan, given_ranks: Ranks | None, data: xr.Dataset, training_record: Callable[[], Training]
    ) -> None:
        self.plan = plan
        self.data = data
        """The Dataset that the samples come from, or one like it."""
        self.training_record = training_record
        self.first_batch = 0
        """Of our own loader's next pass."""
        self.unfinished: tuple[int, int] | None = None
        """The epoch of our own loader's last pass and its next batch, if it has one."""
        self._given_ranks = given_ranks
        self._counter = EpochCounter()
        self._epochs_before: int | None = None
        self._parent: tuple[Ranks | None, bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parent": self._process()}

    def _process(self) -> tuple[Ranks | None, bool]:
        """Return the joined ranks, and whether Accelerate is in use. A spawned worker has to be told both."""
        if self._parent and get_worker_info():
            return self._parent
        return joined_ranks(), under_accelerate()

    @property
    def ranks(self) -> Ranks:
        return self._given_ranks or self._process()[0] or Ranks()

    @property
    def _shares(self) -> list[Ranks]:
        """The ranks whose batches a rebuilt loader gives. Accelerate deals them out itself, so it gets everybody's."""
        if self._process()[1] and not self._given_ranks:
            return [Ranks(rank, self.ranks.total) for rank in range(self.ranks.total)]
        return [self.ranks]

    @property
    def next_epoch(self) -> int:
        return self._counter.peek(self._process()[0])

    def start_at(self, epoch: int) -> None:
        if epoch != self.next_epoch:
            self.first_batch = 0
        self.unfinished = self._epochs_before = None
        self._counter.set(self._process()[0], epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Accelerate counts from 0 after resuming, and that goes on where we were."""
        if self._epochs_before is None:
            self._epochs_before = self.next_epoch if epoch == 0 and under_accelerate() else 0
        self._counter.set(self._process()[0], self._epochs_before + epoch)

    def take_epoch(self, worker: int = 0, workers: int = 1) -> int:
        return self._counter.take(self._process()[0], worker, workers)

    def __len__(self) -> int:
        return self.plan.steps(self.ranks.total) * len(self._shares)

    def __iter__(self) -> Iterator[Batch]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info and isinstance(self.plan.source, Stream) and self.plan.source.on_cluster:
            raise DataError("Data that is persisted on a Dask cluster cannot be read by workers. Use num_workers=0.")
        epoch = self.take_epoch(worker, workers)
        shares = [self.plan.batches(epoch, ranks, worker, workers) for ranks in self._shares]
        return (tuple(map(as_tensor, arrays)) for arrays in chain.from_iterable(zip(*shares, strict=True)))


class _Workers(IterableDataset[int]):
    """What forked workers run. Each writes its batches into a few files in memory, in turn, and names the file.

    PyTorch's own way takes new shared memory for each batch, whose page faults cost more than simulating it.
    """

    def __init__(self, plan: BatchPlan, workers: int) -> None:
        self._plan = replace(plan, threads=1)
        self.task = torch.zeros(4, dtype=torch.int64).share_memory_()
        """The next pass's epoch and first batch, and the ranks."""
        count = workers * (_PREFETCHED + 1)
        self._files = [tempfile.TemporaryFile(buffering=0, dir=_SHARED_MEMORY) for _ in range(count)]  # noqa: SIM115

    def __iter__(self) -> Iterator[int]:
        info = get_worker_info()
        assert info
        epoch, first, *ranks = self.task.tolist()
        # The first worker is asked first, so on resuming it stands in for the one whose turn it is.
        turn = (info.id + first) % info.num_workers
        batches = self._plan.batches(epoch, Ranks(*ranks), turn, info.num_workers, first)
        own_files = range(info.id, len(self._files), info.num_workers)
        for arrays, number in zip(batches, cycle(own_files)):
            self._files[number].seek(0)
            pickle.dump(arrays, self._files[number], protocol=5)
            yield number

    def read(self, number: int) -> Arrays:
        self._files[number].seek(0)
        return pickle.load(self._files[number])


def _only(batches: list[Batch]) -> Batch:
    return batches[0]


class Loader(DataLoader[Batch]):
    """A `DataLoader` whose every pass is a new epoch. It reads its rank when a pass starts."""

    dataset: BatchDataset

    def __init__(self, dataset: BatchDataset, **options: Any) -> None:
        # The dataset gives whole batches, but Accelerate needs a batch size to deal them out.
        ours: dict[str, Any] = {"batch_size": 1, "collate_fn": _only, "generator": torch.Generator()}
        super().__init__(dataset, **ours | options)
        self._idle_pools: list[Any] = []
        # Lightning, like the usual loop for `torchrun`, tells the epoch to the sampler.
        self.sampler.set_epoch = dataset.start_at  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pools": []}

    def __len__(self) -> int:
        return self.dataset.plan.steps(self.dataset.ranks.total)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch."""
        self.dataset.start_at(epoch)

    def state_dict(self) -> dict[str, int]:
        """Return the epoch and the batch that come next."""
        epoch, batch = self.dataset.unfinished or (self.dataset.next_epoch, self.dataset.first_batch)
        return {"epoch": epoch, "batch": batch}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a `state_dict`, even in the middle of an epoch."""
        self.set_epoch(state["epoch"])
        self.dataset.first_batch = state["batch"]

    def __iter__(self) -> Any:
        dataset = self.dataset
        epoch, first, steps = dataset.take_epoch(), dataset.first_batch, len(self)
        dataset.first_batch = 0
        make = self._from_workers if self.num_workers else dataset.plan.batches
        pinned = self.pin_memory and torch.cuda.is_available()
        for done, arrays in enumerate(make(epoch, dataset.ranks, first=first), first + 1):
            dataset.unfinished = (epoch, done) if done < steps else None
            yield tuple(as_tensor(values, pinned) for values in arrays)

    def _from_workers(self, epoch: int, ranks: Ranks, first: int) -> Iterator[Arrays]:
        """Workers are kept for the next pass if they finish this one. A pass inside another gets its own."""
        pool = self._idle_pools.pop() if self._idle_pools else self._new_pool()
        pool.dataset.task.copy_(torch.tensor([epoch, first, *ranks]))
        yield from map(pool.dataset.read, pool)
        self._idle_pools.append(pool)

    def _new_pool(self) -> Any:
        return DataLoader(
            _Workers(self.dataset.plan, self.num_workers),
            batch_size=None,
            num_workers=self.num_workers,
            prefetch_factor=_PREFETCHED,
            persistent_workers=True,
            multiprocessing_context="fork",
            # Its own generator keeps a pass from consuming the caller's random numbers.
            generator=self.generator,
        )


def _can_fork() -> bool:
    """A spawned process would run the user's script again, so elsewhere workers are threads."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return sys.platform == "linux" and chosen != "spawn" and os.access(_SHARED_MEMORY, os.W_OK)


def _given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise DataError(f"rank is {rank} and world_size is {world_size}. Give both, with 0 ≤ rank < world_size.")
    return Ranks(rank, world_size)


def _needs(dataset: xr.Dataset, fields: Sequence[str], normalize: bool) -> tuple[list[str], Grid | None]:
    """Return the variables that the fields are made from, and the grid if they need that too."""
    names = variables_of(fields, normalize)
    require(dataset, names, f"a loader of {', '.join(fields)}")
    if shared := [name for name in names if "sample" not in dataset[name].dims]:
        raise DataError(f"{shared[0]} is the same for every sample, so it is no field. Read it from the Dataset.")
    from_the_frame = [name for name in fields if name in FROM_THE_FRAME]
    grid = grid_of(dataset) if from_the_frame else None
    if grid and grid.frame is None:
        raise DataError(f"The field {from_the_frame[0]} needs the raw pilots, on the whole grid and from every layer.")
    return names or ["sample"], grid


def loader(
    data: Data,
    *,
    split: str | None = None,
    batch_size: int = 16,
    fields: Sequence[str] = PAIR,
    shuffle: bool = True,
    seed: int = 0,
    normalize: bool = False,
    drop_last: bool = False,
    workers: int = 0,
    pin_memory: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Loader:
    """Return a PyTorch loader of tuples, with one entry for each field.

    An epoch gives each sample once, over all workers and ranks, and ranks get equally many batches. The order follows
    from `seed`, the epoch, and the counts of processes and ranks. Chunks are shuffled and the samples of four are
    mixed, so each process holds about a dozen chunks.

    Parameters
    ----------
    data
        A Dataset or a selection, or anything that `open_dataset` takes.
    split
        Keep only this split. By default every sample of `data` is given.
    fields
        Grids come as (batch, channel, symbol, subcarrier), `h_pilot` as (batch, channel, pilot), and per-sample
        coordinates as (batch,), or as a list of strings. Besides the Dataset's variables there are `h_sparse`, `known`,
        `data_amplitude`, `bits`, the delay–Doppler views `h_input_dd`, `y_received_dd` and `h_true_dd`, and `scale`.
    normalize
        Divide each sample's tensors by the RMS of its `h_input`, which is the field `scale`.
    drop_last
        Give whole batches only. Otherwise the last is shorter, but never of one sample, which would stop batch
        normalisation. So at batch sizes up to 3, a batch may be longer instead.
    workers
        On Linux, processes that simulate. They are threads on other systems, and for stored data.
    rank, world_size
        By default those that `torch.distributed` has when a pass starts.
    """
    dataset = open_dataset(data, storage_options=storage_options)
    fields = as_names(fields)
    names, grid = _needs(dataset, fields, normalize)
    keep = np.ones(dataset.sizes["sample"], bool) if split is None else in_split(dataset, split)
    stream = Stream(dataset, names, keep)
    # Handing a batch from one process to another costs more than reading it, and a Dask client does not survive a fork.
    processes = workers if stream.simulates and not stream.on_cluster and _can_fork() else 0
    threads = max(2, workers - processes)
    plan = BatchPlan(stream, int(keep.sum()), fields, grid, batch_size, shuffle, seed, normalize, drop_last, threads)
    batches = BatchDataset(plan, _given_ranks(rank, world_size), dataset, partial(Training.on, dataset, keep))
    return Loader(batches, num_workers=processes, pin_memory=pin_memory)


def _unseen(recipe: Recipe, seed: int, epoch: int) -> xr.Dataset:
    recipe_seed = int(np.random.SeedSequence([recipe.seed, seed, epoch]).generate_state(1, np.uint64)[0]) >> 1
    return simulate_unseen(recipe, recipe_seed, split="train")


def _unseen_stream(recipe: Recipe, names: Sequence[str], seed: int, epoch: int) -> Stream:
    return Stream(_unseen(recipe, seed, epoch), names)


def fresh_training(recipe: Recipe) -> Training:
    """No dataset has the seeds of fresh samples, but it may have their positions."""
    keys = keys_of_positions(recipe, positions_of_split(recipe, "train"))
    return Training(f"fresh samples of {recipe.title} ({recipe.fingerprint})", keys)


def fresh_loader(
    recipe: Recipe | str | Path,
    *,
    batch_size: int = 16,
    fields: Sequence[str] = PAIR,
    seed: int = 0,
    normalize: bool = False,
    drop_last: bool = False,
    workers: int = 0,
    pin_memory: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
) -> Loader:
    """Return a loader that simulates `recipe.samples` new samples each epoch.

    Their seeds lie above 2⁵³, so none of them is in any dataset. With a paths file they keep to the positions of its
    training split. The other arguments are those of `loader`.
    """
    recipe = Recipe.load(recipe)
    fields = as_names(fields)
    example = _unseen(Recipe.load(recipe, {"samples": 1}), seed, 0)
    names, grid = _needs(example, fields, normalize)
    streams = partial(_unseen_stream, recipe, names, seed)
    processes = workers if _can_fork() else 0
    threads = max(2, workers - processes)
    plan = BatchPlan(streams, recipe.samples, fields, grid, batch_size, False, seed, normalize, drop_last, threads)
    batches = BatchDataset(plan, _given_ranks(rank, world_size), example, partial(fresh_training, recipe))
    return Loader(batches, num_workers=processes, pin_memory=pin_memory)
