"""Opens a store lazily and strictly. Zarr alone reads a missing chunk as the fill value; here that is an error."""

from collections.abc import Iterable, Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from chanest_xr.dataset.lazy import SampleSource, sample_arrays, without_plan
from chanest_xr.dataset.schema import as_opened
from chanest_xr.errors import StoreError
from chanest_xr.store.arrays import Index, StoredArray, Tensor, holds_times
from chanest_xr.store.chunks import NO_CHECKSUMS, damaged_chunk, parse_table, table_damage, unpadded, view
from chanest_xr.store.fetching import Fetcher, TensorReader, open_snapshot, sample_index
from chanest_xr.store.inventory import checked_small_chunk
from chanest_xr.store.location import Location, Span
from chanest_xr.store.snapshot import Owner, Snapshot

_ZARR_ATTRS = ("coordinates", "_FillValue")


class _OwnArrays:
    """Reads the arrays that we wrote. All that opening needs of them is asked for at once."""

    def __init__(self, snapshot: Snapshot, owner: Owner, fetcher: Fetcher) -> None:
        self._snapshot = snapshot
        self._owner = owner
        self._fetcher = fetcher
        self._tensors = snapshot.written.tensors
        self._shared_recipe = None if snapshot.is_appended_to else snapshot.written.shared_recipe
        spans = [Span(key) for key in self._keys_to_open()]
        self._answers = dict(zip(spans, fetcher.read_spans(spans), strict=True))
        self._table = self._checksums() if owner.run else {}

    def _keys_to_open(self) -> Iterable[str]:
        if self._owner.run:
            yield self._owner.table_key
        for name in self._snapshot.written.arrays.keys() - self._tensors.keys():
            array = self._snapshot.arrays[name]
            if name != "recipe" or self._shared_recipe is None:
                yield from map(array.key, array.indices())

    def variable(self, name: str) -> xr.Variable:
        array = self._snapshot.arrays[name]
        values = self._lazy(Tensor(name, array.metadata)) if name in self._tensors else self._loaded(array)
        # Otherwise xarray passes text through pandas, which copies it.
        variable = xr.Variable(array.dims, values, array.attrs, fastpath=True)
        return xr.decode_cf(xr.Dataset({name: variable})).variables[name] if holds_times(array.attrs) else variable

    def _loaded(self, array: StoredArray) -> np.ndarray:
        if array.name == "recipe" and self._shared_recipe is not None:
            return np.broadcast_to(np.array(self._shared_recipe, object), array.shape)
        values = np.empty(array.shape, array.dtype)
        for index in array.indices():
            view(values, array.region(index))[...] = unpadded(array, index, self._small_chunk(array, index))
        return values

    def _small_chunk(self, array: StoredArray, index: Index) -> np.ndarray:
        key = array.key(index)
        values, problem = checked_small_chunk(self._snapshot, array.name, index, self._answers.pop(Span(key)))
        if problem:
            values, problem = checked_small_chunk(self._snapshot, array.name, index, self._fetcher.read_again(key))
        if values is None:
            raise damaged_chunk(self._snapshot.location, key, str(problem))
        return values

    def _checksums(self) -> dict[str, np.ndarray]:
        key = self._owner.table_key
        if table := parse_table(self._tensors, self._answers.pop(Span(key))):
            return table
        data = self._fetcher.read_again(key)
        if table := parse_table(self._tensors, data):
            return table
        raise damaged_chunk(self._snapshot.location, key, str(table_damage(self._tensors, data)))

    def _lazy(self, tensor: Tensor) -> da.Array:
        checksums = self._table.get(tensor.name, NO_CHECKSUMS)
        reads_ranges = self._fetcher.reads_ranges and len(checksums) == tensor.samples
        reader = TensorReader(self._fetcher, self._owner, tensor, len(checksums), reads_ranges)
        token = tokenize(str(self._snapshot.location), self._fetcher.version, tensor.name, reads_ranges)
        index = sample_index(tensor, checksums)
        source = SampleSource(token, tensor.chunk_samples, reader, index, whole_chunks=not reads_ranges)
        array = sample_arrays(source, {tensor.name: (tensor.shape[:-1], tensor.dtype)}, tensor.samples)[tensor.name]
        # As a plain Dask array, it no longer vouches for the attributes, which say nothing of appended samples.
        return without_plan(array) if self._snapshot.is_appended_to else array


def _variables(snapshot: Snapshot, fetcher: Fetcher) -> dict[str, xr.Variable]:
    variables = {}
    if snapshot.owner and snapshot.written.arrays:
        own = _OwnArrays(snapshot, snapshot.owner, fetcher)
        variables = {name: own.variable(name) for name in snapshot.written.arrays}
    if snapshot.added:
        from chanest_xr.store.added import open_added  # Only this needs Zarr, which is slow to import.

        variables |= open_added(snapshot)
    return variables


def _coordinate_names(snapshot: Snapshot) -> set[str]:
    arrays = [*snapshot.arrays.values(), *snapshot.written.arrays.values()]
    every_attrs = [snapshot.root.attrs, snapshot.written.attrs, *(array.attrs for array in arrays)]
    listed = {name for attrs in every_attrs for name in attrs.get("coordinates", "").split()}
    return listed | {array.name for array in arrays if array.name in array.dims}


def _own_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name not in _ZARR_ATTRS}


def open_store(location: Location) -> xr.Dataset:
    """Return a store's Dataset, with its coordinates loaded and its tensors lazy."""
    snapshot, fetcher = open_snapshot(location)
    variables = _variables(snapshot, fetcher)
    for variable in variables.values():
        variable.attrs = _own_attrs(variable.attrs)
    coordinate_names = _coordinate_names(snapshot)
    coordinates = {name: variable for name, variable in variables.items() if name in coordinate_names}
    data_variables = {name: variable for name, variable in variables.items() if name not in coordinate_names}
    try:
        dataset = xr.Dataset(data_variables, coordinates, _own_attrs(snapshot.attrs))
    except ValueError as error:
        raise StoreError(f"The arrays of {location} do not fit together: {error}.") from None
    return as_opened(dataset)
