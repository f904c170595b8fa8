"""Dask arrays that plan again when samples are chosen, so that a selection costs only what it holds.

Dask's own indexing makes a whole chunk to keep one sample of it. A `SampleArray` remembers how it was made, and makes
the same of fewer samples.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.base import is_dask_collection, tokenize

from chanest_xr.arrays import IntArray
from chanest_xr.scheduling import Installation


@dataclass(frozen=True, eq=False)
class SampleSource:
    """Reads or simulates any of a dataset's samples."""

    token: str
    """Equal only for sources that give the same values."""
    chunk_samples: int
    load: Callable[[Any], Mapping[str, np.ndarray]]
    """Takes some rows, or their `items`, and returns arrays with the sample first. It is sent to workers."""
    items: np.ndarray | None = None
    """What `load` needs to know of each sample, if that is more than its row."""
    whole_chunks: bool = False
    """Whether a row costs its whole chunk. No two tasks then share one."""
    simulates: bool = False
    """Whether loading is work for the CPU, and not waiting for storage."""
    installation: Installation = field(default_factory=Installation.here)

    def task(self, rows: IntArray) -> tuple[Callable[[], Mapping[str, np.ndarray]]]:
        """Return a Dask task that loads some rows."""
        load = partial(self.load, rows if self.items is None else take_rows(self.items, rows))
        return (partial(_with_same_sources, self.installation, load) if self.simulates else load,)


def _with_same_sources(installation: Installation, simulate: Callable[[], Any]) -> Any:
    installation.check(Installation.here(), "The process that simulates")
    return simulate()


class _Rows:
    """Some rows of a source, in blocks that all its variables share."""

    def __init__(self, source: SampleSource, rows: IntArray) -> None:
        self.source = source
        self.rows = rows
        self._last_choice: tuple[IntArray, _Rows] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rows, (self.source, self.rows)

    def choose(self, positions: IntArray) -> "_Rows":
        # xarray indexes each variable in turn with the same positions.
        last = self._last_choice
        if last is None or not np.array_equal(last[0], positions):
            last = self._last_choice = positions, _Rows(self.source, self.rows[positions])
        return last[1]

    def _block_ends(self) -> IntArray:
        step = self.source.chunk_samples
        if self.source.whole_chunks:
            return np.cumsum(np.unique_counts(self.rows // step).counts)
        return np.minimum(np.arange(step, len(self.rows) + step, step), len(self.rows))

    @cached_property
    def blocks(self) -> da.Array:
        """One task a block, whose value holds all the source's variables."""
        name = f"samples-{tokenize(self.source.token, self.rows)}"
        edges = [0, *self._block_ends().tolist()]
        graph = {
            (name, index): self.source.task(self.rows[start:stop])
            for index, (start, stop) in enumerate(pairwise(edges))
        }
        return da.Array(graph, name, (tuple(np.diff(edges).tolist()),), meta=np.empty(0, object))


def take_rows(values: np.ndarray, rows: IntArray) -> np.ndarray:
    """Return `values[rows]`, with no copy if the rows follow each other."""
    is_a_run = len(rows) and (np.diff(rows) == 1).all()
    return values[rows[0] : rows[-1] + 1] if is_a_run else values[rows]


class Plan(Protocol):
    @property
    def axis(self) -> int:
        """Where the samples lie."""

    @property
    def inputs(self) -> Sequence[Any]:
        """The arrays that it is made of."""

    def build(self) -> da.Array: ...

    def choose(self, positions: IntArray) -> da.Array: ...


@dataclass(frozen=True, eq=False)
class Reading:
    """One variable of some rows of a source, just as the source gives it."""

    chosen: _Rows
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    original: Any = None
    """What is known of the whole Dataset that the variable was opened in."""

    @property
    def axis(self) -> int:
        return len(self.shape)

    @property
    def inputs(self) -> Sequence[Any]:
        return ()

    def build(self) -> da.Array:
        if not len(self.chosen.rows):
            return da.from_array(np.empty((*self.shape, 0), self.dtype), chunks=-1)
        blocks = self.chosen.blocks
        return da.blockwise(
            partial(_sample_last, variable=self.name),
            tuple(range(self.axis + 1)),
            blocks,
            (self.axis,),
            new_axes=dict(enumerate(self.shape)),
            meta=np.empty((0,) * (self.axis + 1), self.dtype),
            name=f"{self.name}-{blocks.name.removeprefix('samples-')}",
        )

    def choose(self, positions: IntArray) -> da.Array:
        if self.chosen.source.whole_chunks and (np.diff(positions) < 0).any():
            return _in_order(self.choose, positions, np.argsort(positions, kind="stable"), self.axis)
        return SampleArray.of(replace(self, chosen=self.chosen.choose(positions)))


def _sample_last(block: Mapping[str, np.ndarray], variable: str) -> np.ndarray:
    return block[variable].T


def _in_order(choose: Callable[[IntArray], da.Array], positions: IntArray, order: IntArray, axis: int) -> da.Array:
    """Choose the positions in a convenient order, and let Dask put them back in theirs."""
    return da.Array.__getitem__(choose(positions[order]), _along(axis, np.argsort(order)))


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def as_it_is_now(array: Any) -> Any:
    """Return a lazy array that assigning into this one will not change. Only its name and graph are copied."""
    return array.copy() if isinstance(array, da.Array) else array


class _Derived:
    """The result of a function that treats each sample alone."""

    def __init__(self, function: Callable[..., da.Array], inputs: Sequence[Any], input_axis: int, axis: int) -> None:
        self.function = function
        self.inputs = list(map(as_it_is_now, inputs))
        self.input_axis = input_axis
        self.axis = axis

    def build(self) -> da.Array:
        return self.function(*self.inputs)

    def choose(self, positions: IntArray) -> da.Array:
        inputs = [array[_along(self.input_axis % array.ndim, positions)] for array in self.inputs]
        return SampleArray.of(_Derived(self.function, inputs, self.input_axis, self.axis))


class _Joined:
    """Arrays whose samples follow each other."""

    def __init__(self, inputs: Sequence[da.Array], axis: int) -> None:
        self.inputs = list(map(as_it_is_now, inputs))
        self.axis = axis

    def build(self) -> da.Array:
        return da.concatenate(self.inputs, self.axis)

    def choose(self, positions: IntArray) -> da.Array:
        starts = np.cumsum([0, *(part.shape[self.axis] for part in self.inputs)])
        owners = np.searchsorted(starts, positions, side="right") - 1
        if (np.diff(owners) < 0).any():
            return _in_order(self.choose, positions, np.argsort(owners, kind="stable"), self.axis)
        parts = [
            self.inputs[owner][_along(self.axis, positions[owners == owner] - starts[owner])]
            for owner in (np.unique(owners) if len(owners) else [0])
        ]
        return parts[0] if len(parts) == 1 else SampleArray.of(_Joined(parts, self.axis))


class _CountsAsDaskArray(type):
    """xarray puts its arrays' types in a set, and refuses to compute if there are two. This makes ours equal Dask's."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is da.Array

    def __hash__(cls) -> int:
        return hash(da.Array)


class SampleArray(da.Array, metaclass=_CountsAsDaskArray):
    """It stays one through indexing, transposing, copying and joining. Other steps give a plain Dask array."""

    _plan: Plan
    _planned_name: str

    @classmethod
    def of(cls, plan: Plan, built: da.Array | None = None) -> "SampleArray":
        built = plan.build() if built is None else built
        array = cls(built.dask, built.name, built.chunks, meta=built)
        array._plan = plan
        array._planned_name = built.name
        return array

    @property
    def plan(self) -> Plan | None:
        """None once values were assigned into the array, which gives it a new name."""
        return self._plan if self.name == self._planned_name else None

    def copy(self) -> da.Array:
        return SampleArray.of(self.plan, self) if self.plan else super().copy()

    def __reduce__(self) -> Any:
        return (SampleArray.of, (self.plan,)) if self.plan else super().__reduce__()

    def transpose(self, *axes: Any) -> da.Array:
        transposed = super().transpose(*axes)
        if transposed is self or not self.plan:
            return transposed
        order = np.ravel(axes) % self.ndim if axes else np.arange(self.ndim)[::-1]
        step = partial(da.transpose, axes=tuple(order.tolist()))
        return SampleArray.of(_Derived(step, [self], self.plan.axis, order.tolist().index(self.plan.axis)), transposed)

    def __getitem__(self, key: Any) -> da.Array:
        indexers = _one_for_each_axis(key, self.ndim)
        if not self.plan or indexers is None:
            return super().__getitem__(key)
        axis = self.plan.axis
        samples = indexers[axis]
        if not _is_whole(samples):
            positions = np.arange(self.shape[axis])[samples if np.size(samples) else slice(0)]
            indexers[axis] = slice(None) if positions.ndim else 0
            chosen = self.plan.choose(np.atleast_1d(positions))
            return chosen[tuple(indexers)] if positions.ndim else da.Array.__getitem__(chosen, tuple(indexers))
        if all(map(_is_whole, indexers)):
            return self
        dropped = sum(not isinstance(index, slice) and np.ndim(index) == 0 for index in indexers[:axis])
        return SampleArray.of(_Derived(partial(_plain_index, key=tuple(indexers)), [self], axis, axis - dropped))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function is np.concatenate and self.plan and kwargs.get("axis") == self.plan.axis:
            parts = list(args[0])
            if all(isinstance(part, da.Array) and part.dtype == result.dtype for part in parts):
                return SampleArray.of(_Joined(parts, self.plan.axis), result)
        return result


def _plain_index(array: da.Array, key: tuple[Any, ...]) -> da.Array:
    return da.Array.__getitem__(array, key)


def _is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index == slice(None)


def _one_for_each_axis(key: Any, ndim: int) -> list[Any] | None:
    """Return a key as one number, slice or list for each axis. None stands for a key that only Dask can judge."""
    indexers = list(key) if isinstance(key, tuple) else [key]
    if any(index is None or is_dask_collection(index) for index in indexers):
        return None
    gap = next((place for place, index in enumerate(indexers) if index is Ellipsis), None)
    if gap is None:
        gap = len(indexers)
    else:
        del indexers[gap]
    indexers[gap:gap] = [slice(None)] * (ndim - len(indexers))
    return indexers if len(indexers) == ndim and sum(map(np.ndim, indexers)) <= 1 else None


def sample_arrays(
    source: SampleSource, variables: Mapping[str, tuple[tuple[int, ...], Any]], samples: int
) -> dict[str, SampleArray]:
    """Return a source's variables, given one sample's shape and the type of each. The sample is their last axis."""
    every_row = _Rows(source, np.arange(samples))
    return {
        name: SampleArray.of(Reading(every_row, name, tuple(shape), np.dtype(dtype)))
        for name, (shape, dtype) in variables.items()
    }


def per_sample(function: Callable[..., da.Array], *arrays: Any, axis: int = -1) -> SampleArray:
    """Return `function(*arrays)`, such that choosing samples of it chooses them of the arrays.

    The function treats each sample alone. The samples are the arrays' last axis, and `axis` of the result.
    """
    # One in memory is copied, as Dask would copy it, so that later edits do not reach the result.
    arrays = tuple(array if is_dask_collection(array) else np.array(array) for array in arrays)
    built = function(*arrays)
    return SampleArray.of(_Derived(function, arrays, -1, axis % built.ndim), built)


def without_plan(array: da.Array) -> da.Array:
    return da.Array(array.dask, array.name, array.chunks, meta=array)


def plan_of(array: Any) -> Plan | None:
    return array.plan if isinstance(array, SampleArray) else None


def reading_of(array: Any) -> Reading | None:
    """Return where an array comes from, if it is still just as its source gives it."""
    plan = plan_of(array)
    return plan if isinstance(plan, Reading) else None


def sources_of(array: Any) -> list[SampleSource | None]:
    """Return the sources behind an array. None stands for a plain Dask array, and one in memory has none."""
    if reading := reading_of(array):
        return [reading.chosen.source]
    if plan := plan_of(array):
        return [source for part in plan.inputs for source in sources_of(part)]
    return [None] if is_dask_collection(array) else []
