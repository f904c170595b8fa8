"""Writes a claimed store: each chunk of the tensors once, then the small arrays, our records, and last the root."""

import io
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.lazy import plan_of, reading_of, without_plan
from chanest_xr.dataset.schema import Layout
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.errors import StoreError
from chanest_xr.progress import Progress, progress_bar
from chanest_xr.store import chunks
from chanest_xr.store.arrays import CHECKSUM_BYTES, StoredArray, Tensor, holds_times, new_small_array, new_tensor
from chanest_xr.store.claims import PROGRESS_FOLDER, Claim
from chanest_xr.store.location import Span
from chanest_xr.store.snapshot import ROOT_KEY, Contents, Snapshot, root_bytes

Record = Mapping[str, np.ndarray]
"""What is known of one chunk's samples: their checksums under each tensor's name, and their lazy columns."""
NUMBERS = "biufc"

_SMALL_BYTES_A_SAMPLE = 150


def is_tensor(variable: xr.Variable) -> bool:
    holds_numbers = variable.dtype.kind in NUMBERS and not holds_times(variable.attrs)
    return holds_numbers and "sample" in variable.dims and variable.ndim > 1 and variable.size > 0


def plan_tensors(dataset: xr.Dataset) -> dict[str, Tensor]:
    """Return how a Dataset's tensors are stored. They must have `sample` as their last dimension."""
    variables = {str(name): variable for name, variable in dataset.variables.items() if is_tensor(variable)}
    samples = dataset.sizes["sample"]
    # A layout counts in float32.
    widths = {name: (-(-variable.nbytes // samples // 4),) for name, variable in variables.items()}
    chunk_samples = Layout(samples, widths).chunk_samples
    return {
        name: new_tensor(name, list(map(str, v.dims)), v.shape, v.dtype, chunk_samples).with_attrs(v.attrs)
        for name, v in variables.items()
    }


def bytes_needed(tensors: Mapping[str, Tensor]) -> int:
    samples = next(iter(tensors.values())).samples
    return _SMALL_BYTES_A_SAMPLE * samples + sum(tensor.chunk_count * tensor.chunk_bytes for tensor in tensors.values())


def lazy_columns(dataset: xr.Dataset) -> list[str]:
    """Return the columns that are computed with the tensors, since one simulation may give both."""
    return [str(name) for name, column in dataset.variables.items() if column.dims == ("sample",) and column.chunks]


def _stream(dataset: xr.Dataset, names: Sequence[str]) -> Stream:
    """Stream variables by their places in `names`. Under our own names they would be given our axes and precision."""
    variables = [dataset.variables[name].to_base_variable() for name in names]
    readings = [reading_of(variable.data) for variable in variables if variable.chunks]
    if not all(reading and not reading.chosen.source.whole_chunks for reading in readings):
        # Only in one plain graph do derived variables share what they read with the others.
        variables = [each.copy(data=without_plan(each.data)) if plan_of(each.data) else each for each in variables]
    by_place = {str(place): variable for place, variable in enumerate(variables)}
    return Stream(xr.Dataset(by_place), list(by_place))


def _joined(records: Mapping[int, Record], name: str) -> np.ndarray:
    return np.concatenate([records[number][name] for number in sorted(records)])


@dataclass(frozen=True)
class StoreWriter:
    """It is small and holds no connection, so every task gets a copy. All its tensors are cut alike."""

    claim: Claim
    tensors: Mapping[str, Tensor]
    yields_to_twin: bool = False
    """Whether another run may write the same store, in which case the first to finish keeps its chunks."""

    @property
    def chunk_rows(self) -> list[slice]:
        tensor = next(iter(self.tensors.values()))
        return [tensor.rows(number) for number in range(tensor.chunk_count)]

    def write_tensors(self, dataset: xr.Dataset, done: Mapping[int, Record], progress: Progress) -> dict[int, Record]:
        """Compute and write the chunks that are not `done`, a task for each. Return the records of all chunks."""
        names = [*self.tensors, *lazy_columns(dataset)]
        stream = _stream(dataset, names)
        todo = {number: np.r_[rows] for number, rows in enumerate(self.chunk_rows) if number not in done}
        total = dataset.sizes["sample"]
        before = total - sum(map(len, todo.values()))
        with progress_bar(progress, "Samples") as bar:
            records = stream.run(
                partial(self._write_chunk, names),
                chunks=list(todo.values()),
                progress=lambda count, _: bar(before + count, total),
                portable=stream.simulates and self.claim.location.serves_other_processes,
            )
        return {**done, **dict(zip(todo, records, strict=True))}

    def _write_chunk(self, names: Sequence[str], positions: IntArray, block: Block) -> Record:
        self.claim.check()
        number = int(positions[0]) // self.tensors[names[0]].chunk_samples
        unless = self.claim.owner.contents_key if self.yields_to_twin else None
        record = {name: block[str(place)] for place, name in enumerate(names)}
        for name, tensor in self.tensors.items():
            data, record[name] = chunks.encode_tensor_chunk(tensor, record[name])
            self.claim.put(tensor.chunk_key(number), data, unless)
        if self.claim.owner.kind == "generated":
            self._keep_record(number, record)
        return record

    def _record_key(self, number: int) -> str:
        return f"{PROGRESS_FOLDER}/{number}.{self.claim.owner.run}"

    def _keep_record(self, number: int, record: Record) -> None:
        """Mark a chunk as done, for a run that has to go on from here."""
        columns = np.dtype([(name, values.dtype) for name, values in record.items()])
        stream = io.BytesIO()
        np.save(stream, np.rec.fromarrays(list(record.values()), columns))
        self.claim.location.write(self._record_key(number), chunks.with_checksum(stream.getvalue()))

    def kept_records(self) -> dict[int, Record]:
        """Return the records that earlier runs kept, of the chunks that are still as they say."""
        location = self.claim.location
        listed = {f"{PROGRESS_FOLDER}/{name}" for name in (location / PROGRESS_FOLDER).names()}
        objects = location.read_all(listed.intersection(map(self._record_key, range(len(self.chunk_rows)))))
        records: dict[int, Record] = {}
        for number, rows in enumerate(self.chunk_rows):
            data = objects.get(self._record_key(number))
            if data and not chunks.damage(data):
                table = np.load(io.BytesIO(chunks.payload_of(data)))
                if len(table) == rows.stop - rows.start:
                    records[number] = {column: table[column] for column in table.dtype.names}
        lost = self.problems(records)
        return {number: record for number, record in records.items() if number not in lost}

    def problems(self, records: Mapping[int, Record]) -> dict[int, dict[str, str]]:
        """Return the chunks that are not in the store as recorded, with what is wrong by key. It reads their ends."""
        wanted = [(number, tensor) for number in records for tensor in self.tensors.values()]
        sizes = self.claim.location.sizes()
        ends = self._ends([(number, tensor) for number, tensor in wanted if tensor.has_chunk(number, sizes)])
        found: dict[int, dict[str, str]] = {}
        for number, tensor in wanted:
            key = tensor.chunk_key(number)
            if ends.get(key) != chunks.trailer(tensor, records[number][tensor.name]):
                found.setdefault(number, {})[key] = chunks.FOREIGN if ends.get(key) else chunks.MISSING
        return found

    def _ends(self, wanted: Sequence[tuple[int, Tensor]]) -> dict[str, bytes]:
        spans = [
            Span(tensor.chunk_key(number), tensor.chunk_bytes - CHECKSUM_BYTES, tensor.chunk_bytes)
            for number, tensor in wanted
        ]
        answers = self.claim.location.read_spans(spans)
        return {span.key: bytes(data[-CHECKSUM_BYTES:]) for span, data in zip(spans, answers, strict=True) if data}

    def write_contents(
        self, dataset: xr.Dataset, records: Mapping[int, Record], other_keys: Collection[str] = ()
    ) -> Contents:
        """Check the tensors, then write all else that our reader needs but the root.

        The arrays in `other_keys` avoid the usual keys.
        """
        self._check_tensors(records)
        small = dataset.drop_vars(list(self.tensors)).copy()
        for name in lazy_columns(small):
            small.variables[name].data = _joined(records, name)
        contents, objects = _describe(self.tensors, small.compute(), other_keys)
        objects[self.claim.owner.table_key] = chunks.table_bytes(_joined(records, name) for name in self.tensors)
        self._put_all(objects)
        self._put_all({self.claim.owner.contents_key: contents.to_bytes()})
        return contents

    def _check_tensors(self, records: Mapping[int, Record]) -> None:
        problems = self.problems(records)
        self.claim.check()
        if problems:
            raise StoreError(
                f"{len(problems)} chunks were written but are not in {self.claim.location}, or another run wrote over "
                "them. If workers wrote them, they may not share that path with the client. Otherwise run the same "
                "command again."
            )

    def write_root(self, contents: Contents, earlier: Snapshot | None = None) -> None:
        """Write Zarr's metadata, which makes the store open. What xarray added to it `earlier` stays listed."""
        arrays = contents.arrays.values()
        self._put_all({array.metadata_key: json.dumps(array.metadata, indent=2).encode() for array in arrays})
        added_attrs, added_arrays = (earlier.attrs, earlier.added) if earlier else ({}, {})
        self._put_all({ROOT_KEY: root_bytes({**added_attrs, **contents.attrs}, {**contents.arrays, **added_arrays})})
        self.claim.check()

    def _put_all(self, objects: Mapping[str, bytes]) -> None:
        self.claim.check()
        self.claim.location.in_parallel(lambda key: self.claim.put(key, objects[key]), objects)


def _describe(
    tensors: Mapping[str, Tensor], small: xr.Dataset, other_keys: Collection[str]
) -> tuple[Contents, dict[str, bytes]]:
    """Return the record of a store of these tensors and small arrays, and the small arrays' chunks by key."""
    arrays: dict[str, StoredArray] = dict(tensors)
    objects = {}
    digests = {}
    for name in map(str, small.variables):
        variable = small.variables[name]
        values = variable.to_numpy()
        chunk_shape = chunks.small_chunk_shape(values)
        array = new_small_array(name, list(map(str, variable.dims)), values, chunk_shape)
        if name in other_keys:
            array = array.with_other_keys()
        arrays[name] = array.with_attrs(variable.attrs)
        for key, data, digest in chunks.encode_small_array(array, values):
            objects[key] = data
            digests[key] = digest
    attrs, arrays = _with_coordinates_listed(small, arrays)
    return Contents(attrs, arrays, digests, _shared_recipe(small)), objects


def _with_coordinates_listed(
    small: xr.Dataset, arrays: Mapping[str, StoredArray]
) -> tuple[dict[str, Any], dict[str, StoredArray]]:
    """Name the coordinates as xarray expects: on each data variable that they fit, or else on the whole."""
    labels = {str(name): set(label.dims) for name, label in small.coords.items() if name not in label.dims}
    listed = dict(arrays)
    loose = dict(labels)
    for name, array in arrays.items():
        fitting = [label for label, dims in labels.items() if dims <= set(array.dims)]
        if fitting and name not in small.coords:
            listed[name] = array.with_attrs({"coordinates": " ".join(fitting)})
            loose = {label: dims for label, dims in loose.items() if label not in fitting}
    return dict(small.attrs) | ({"coordinates": " ".join(loose)} if loose else {}), listed


def _shared_recipe(small: xr.Dataset) -> str | None:
    if "recipe" not in small.variables or small["recipe"].dtype != object:
        return None
    recipes = small["recipe"].to_numpy()
    return str(recipes.flat[0]) if chunks.is_uniform(recipes) else None
