"""Reads any Dataset chunk by chunk, with the sample first, in memory that does not grow with its size."""

import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.optimization import cull

from chanest_xr.arrays import BoolArray, IntArray
from chanest_xr.dataset.lazy import (
    Reading,
    SampleArray,
    as_it_is_now,
    per_sample,
    plan_of,
    reading_of,
    sources_of,
    take_rows,
)
from chanest_xr.dataset.schema import Layout
from chanest_xr.errors import DataError
from chanest_xr.fields import FIELDS, TENSORS
from chanest_xr.progress import Progress, progress_bar
from chanest_xr.scheduling import task_runner

T = TypeVar("T")
U = TypeVar("U")
Block = dict[str, np.ndarray]
Graph = dict[Any, Any]
_VARIABLE = "variable"


def ahead(function: Callable[[T], U], items: Iterable[T], depth: int = 2, threads: int = 2) -> Iterator[U]:
    """Map on threads, in order, never more than `depth` results ahead of the consumer."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > depth:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _in_stored_order(dataset: xr.Dataset, name: str) -> Any:
    """Return a variable's array with its axes as in a store, the sample last."""
    variable = dataset[name].variable
    dims = FIELDS[name].dims if name in FIELDS else (*(dim for dim in variable.dims if dim != "sample"), "sample")
    if set(dims) != set(variable.dims):
        raise DataError(f"{name} has the dimensions {variable.dims}, but needs {dims}. Select with lists or slices.")
    return as_it_is_now((variable if variable.dims == dims else variable.transpose(*dims)).data)


def _usual_chunk_samples(arrays: Iterable[Any], samples: int) -> int:
    return Layout(max(samples, 1), {str(place): array.shape[:-1] for place, array in enumerate(arrays)}).chunk_samples


def _chunk_alike(arrays: Sequence[Any]) -> list[dask.array.Array]:
    """Return arrays whose last axis is the sample as Dask arrays, all cut alike and along that axis only."""
    usual = _usual_chunk_samples(arrays, arrays[0].shape[-1])
    existing = [array.chunks[-1] for array in arrays if dask.is_dask_collection(array)]
    sizes = existing[0] if existing and max(existing[0]) <= 4 * usual else usual
    return [_chunked(array, (*array.shape[:-1], sizes)) for array in arrays]


def _by_sample(dataset: xr.Dataset, names: Sequence[str]) -> dict[str, Any]:
    """Return the variables' arrays, lazy or not, with their axes as in a store."""
    return {name: _in_stored_order(dataset, name) for name in names}


def _chunked(array: Any, chunks: tuple[Any, ...]) -> dask.array.Array:
    if dask.is_dask_collection(array):
        return array.rechunk(chunks)
    # Naming an array in memory at random spares Dask hashing all of it.
    return dask.array.from_array(_Uncopied(array), chunks, name=False, meta=array[..., :0])


class _Uncopied:
    """Keeps Dask from copying an array."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.shape = values.shape
        self.dtype = values.dtype
        self.ndim = values.ndim

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.values[key]


def _take(rows: IntArray, *pieces: np.ndarray) -> np.ndarray:
    """Return some rows of sample-last pieces, laid end to end, with the sample first."""
    values = np.concatenate([piece.T for piece in pieces]) if len(pieces) > 1 else np.asarray(pieces[0]).T
    return take_rows(values, rows)


class _RowsInMemory:
    """A task that takes rows of an array. On its way to a worker it leaves the other rows behind."""

    def __init__(self, array: np.ndarray, rows: IntArray) -> None:
        self._array = array
        self._rows = rows

    def __call__(self) -> np.ndarray:
        return _take(self._rows, self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowsInMemory, (self().T, np.arange(len(self._rows)))


class _Chunks:
    """A Dask array that is cut along its last axis only, and its tasks."""

    def __init__(self, array: dask.array.Array) -> None:
        self.graph = dict(array.dask)
        self._prefix = (array.name, *[0] * (array.ndim - 1))
        self.starts = np.cumsum([0, *array.chunks[-1]])

    def tasks(self, key: Any, positions: IntArray) -> Graph:
        """Return the tasks that put the samples at these positions under `key`."""
        owners = np.searchsorted(self.starts, positions, side="right") - 1
        needed, places = np.unique(owners, return_inverse=True)
        offsets = np.cumsum([0, *np.diff(self.starts)[needed]])
        rows = positions - self.starts[owners] + offsets[places]
        keys = [(*self._prefix, index) for index in needed.tolist()]
        return cull(self.graph, keys)[0] | {key: (partial(_take, rows), *keys)}


def _direct_tasks(reading: Reading, key: Any, positions: IntArray) -> Graph:
    """Return tasks that ask a source itself, which spares building a Dask array for each chunk."""
    source = reading.chosen.source
    rows = reading.chosen.rows[positions]
    # A source's variables share this key, so that they are made together.
    loaded = (f"load-{source.token}", rows.tobytes())
    return {loaded: source.task(rows), key: (itemgetter(reading.name), loaded)}


def _comes_in_whole_chunks(array: Any) -> bool:
    return any(source is None or source.whole_chunks for source in sources_of(array))


def _as_block(arrays: Mapping[str, np.ndarray]) -> Block:
    """Return contiguous arrays, with the tensors in single precision."""
    return {
        name: np.ascontiguousarray(values, np.float32 if name in TENSORS else None) for name, values in arrays.items()
    }


def _block(tasks: Graph, given: Mapping[str, np.ndarray]) -> Block:
    """Return the variables that are given, and those that are the keys `("variable", name)` of the tasks."""
    keys = [key for key in tasks if key[0] == _VARIABLE]
    made = {name: values for (_, name), values in zip(keys, dask.get(tasks, keys), strict=True)}
    return _as_block({**made, **given})


@dataclass(frozen=True, repr=False)
class _ChunkTask:
    """Reads or simulates a chunk and works on it in one task, so that no tensor travels between workers."""

    positions: IntArray
    tasks: Graph
    given: Sequence[str]

    def __call__(self, function: Callable[[IntArray, Block], T], *given: np.ndarray) -> T:
        return function(self.positions, _block(self.tasks, dict(zip(self.given, given, strict=True))))


def _itself(value: T) -> T:
    return value


def _only_block(_: IntArray, block: Block) -> Block:
    return block


class Stream:
    """Some variables of the samples that `keep` marks. Blocks have the sample first, and are to be left unchanged.

    `most_samples` shortens the chunks, unless that would read something twice.
    """

    def __init__(
        self, dataset: xr.Dataset, names: Sequence[str], keep: BoolArray | None = None, most_samples: int | None = None
    ) -> None:
        self._arrays = _by_sample(dataset, names)
        fixed = {
            name: array for name, array in self._arrays.items() if dask.is_dask_collection(array) and not plan_of(array)
        }
        alike = _chunk_alike(list(fixed.values())) if fixed else []
        self._fixed = dict(zip(fixed, map(_Chunks, alike), strict=True))
        """The lazy variables that can be made only in whole chunks."""
        kept = np.arange(dataset.sizes["sample"]) if keep is None else np.flatnonzero(keep)
        self.chunks: list[IntArray] = [chunk for chunk in np.split(kept, self._cuts(kept, most_samples)) if len(chunk)]
        """The kept samples' positions in the Dataset, in the groups that are cheapest to read together."""

    def _cuts(self, kept: IntArray, most_samples: int | None) -> IntArray:
        for chunks in self._fixed.values():
            return np.searchsorted(kept, chunks.starts)
        length = _usual_chunk_samples(self._arrays.values(), len(kept))
        for array in filter(plan_of, self._arrays.values()):
            if _comes_in_whole_chunks(array):
                return np.cumsum(array[..., kept].chunks[-1])
            length = max(array.chunks[-1])
        return np.arange(0, len(kept), max(1, min(length, most_samples or length)))

    @cached_property
    def _client(self) -> Any:
        """The client of the cluster that some of the data was persisted on."""
        future_type = getattr(sys.modules.get("distributed"), "Future", ())
        tasks = (task for chunks in self._fixed.values() for task in chunks.graph.values())
        return next((task.client for task in tasks if isinstance(task, future_type)), None)

    @property
    def on_cluster(self) -> bool:
        """Whether the data has to come through a Dask client, which another process cannot use."""
        return self._client is not None

    @property
    def is_portable(self) -> bool:
        """Whether each chunk's task can run alone, in another process."""
        return not self._fixed

    @property
    def simulates(self) -> bool:
        """Whether reading is known to run the simulator."""
        return any(source and source.simulates for array in self._arrays.values() for source in sources_of(array))

    def _own_tasks(self, name: str, positions: IntArray) -> Graph:
        array = self._arrays[name]
        if not plan_of(array):
            return {(_VARIABLE, name): (_RowsInMemory(array, positions),)}
        if (reading := reading_of(array)) and not _comes_in_whole_chunks(array):
            return _direct_tasks(reading, (_VARIABLE, name), positions)
        chosen = array[..., positions]
        whole_samples = chosen.rechunk((*chosen.shape[:-1], chosen.chunks[-1]))
        return _Chunks(whole_samples).tasks((_VARIABLE, name), np.arange(len(positions)))

    def graph(self, name: str, function: Callable[[IntArray, Block], Any], chunks: Sequence[IntArray]) -> Graph:
        """Return the tasks that put `function(positions, block)` of each chunk under the key (name, index)."""
        function_key = f"function-{name}"
        graph: Graph = {function_key: (partial(_itself, function),)}
        for index, positions in enumerate(chunks):
            given = {variable: (f"{variable}-{name}", index) for variable in self._fixed}
            own: Graph = {}
            for variable in self._arrays:
                if variable in given:
                    graph |= self._fixed[variable].tasks(given[variable], positions)
                else:
                    own |= self._own_tasks(variable, positions)
            graph[name, index] = (_ChunkTask(positions, own, list(given)), function_key, *given.values())
        return graph

    def read(self, positions: IntArray) -> Block:
        """Return the samples at any positions. The work is done in this thread, so a forked process can do it."""
        name = f"read-{uuid.uuid4().hex}"
        get = self._client.get if self._client else dask.get
        return dict(get(self.graph(name, _only_block, [np.asarray(positions)]), (name, 0)))

    def map(self, function: Callable[[IntArray, Block], T]) -> Iterator[T]:
        """Yield `function(positions, block)` for each chunk, in order, working a little ahead in this process."""
        return ahead(lambda positions: function(positions, self.read(positions)), self.chunks)

    def __iter__(self) -> Iterator[tuple[IntArray, Block]]:
        return self.map(lambda positions, block: (positions, block))

    def run(
        self,
        function: Callable[[IntArray, Block], T],
        *,
        chunks: Sequence[IntArray] | None = None,
        progress: Progress = False,
        portable: bool = True,
    ) -> list[T]:
        """Return `function(positions, block)` for each chunk, run as Dask tasks on the cluster or on all cores.

        `chunks` picks some of the stream's. `portable` promises that the function pickles and changes nothing.
        """
        chunks = self.chunks if chunks is None else chunks
        name = f"chunk-{uuid.uuid4().hex}"
        keys = [(name, index) for index in range(len(chunks))]
        results: dict[tuple[str, int], T] = {}

        def on_result(key: tuple[str, int], result: T) -> None:
            results[key] = result
            bar.advance(len(chunks[key[1]]))

        with task_runner() as run, progress_bar(progress, "Samples", sum(map(len, chunks))) as bar:
            run(self.graph(name, function, chunks), keys, on_result, portable=portable and self.is_portable)
        return [results[key] for key in keys]


def derived_array(
    dataset: xr.Dataset, names: Sequence[str], function: Callable[[Block], np.ndarray], shape: tuple[int, ...]
) -> SampleArray:
    """Return a lazy float32 array, the sample last, of a function from a block to values with the sample first.

    Choosing samples of it reads and works out only those.
    """
    # A function's state cannot be told from its pickle, if it has one, so its tasks get a name of their own.
    job = _BlockFunction(function, names, shape, uuid.uuid4().hex)
    return per_sample(job.lazily, *_by_sample(dataset, names).values())


@dataclass(frozen=True, repr=False)
class _BlockFunction:
    function: Callable[[Block], np.ndarray]
    names: Sequence[str]
    shape: tuple[int, ...]
    token: str

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        if not arrays[0].shape[-1]:
            return np.empty((*self.shape, 0), np.float32)
        return self.function(_as_block({name: array.T for name, array in zip(self.names, arrays, strict=True)})).T

    def lazily(self, *arrays: Any) -> dask.array.Array:
        chunked = _chunk_alike(arrays)
        arguments: list[Any] = []
        for name, array in zip(self.names, chunked, strict=True):
            arguments += [array, (*(f"{name}{axis}" for axis in range(array.ndim - 1)), "sample")]
        new_axes = {f"result{axis}": size for axis, size in enumerate(self.shape)}
        return dask.array.blockwise(
            self,
            (*new_axes, "sample"),
            *arguments,
            new_axes=new_axes,
            concatenate=True,
            meta=np.empty((0,) * (len(self.shape) + 1), np.float32),
            name=f"derived-{tokenize(self.token, [array.name for array in chunked])}",
        )
