"""Opens a store lazily and strictly. Zarr alone reads a missing chunk as the fill value; here that is an error."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import MemoryStore, WrapperStore

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import StoreError
from chanest_xr.store.chunks import CHECKSUM_BYTES, chunk_bytes, chunk_key, damage, damaged_chunk
from chanest_xr.store.location import Location
from chanest_xr.store.metadata import tensor_codecs
from chanest_xr.store.ownership import ROOT_KEY, Owner, check_format, read_owner
from chanest_xr.store.ranges import with_range_indexes
from chanest_xr.store.schema import TENSORS


class _StrictStore(WrapperStore[MemoryStore]):
    """Gives Zarr the objects of a `Location`, and refuses damaged chunks by name."""

    def __init__(self, location: Location, root: bytes, arrays: dict[str, Any]) -> None:
        super().__init__(MemoryStore(read_only=True))
        self._location, self._root, self._arrays = location, root, arrays
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in self._arrays if not prefix else ():
            yield name

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        name, _, rest = key.partition("/")
        if key == ROOT_KEY:
            return prototype.buffer.from_bytes(self._root)
        if rest == ROOT_KEY:
            return prototype.buffer.from_bytes(json.dumps(self._arrays[name]).encode())
        if byte_range is not None:
            raise StoreError(f"{self._location} is sharded, which chanest_xr does not read. Save it without shards.")
        data = await asyncio.to_thread(self._location.read, key)
        array = self._arrays[name]
        if array["codecs"][-1]["name"] == "crc32c":
            problem = damage(data)
        else:
            # A selection saved by xarray has no checksums, and omits chunks that hold only the fill value.
            problem = "is missing" if data is None and array["fill_value"] == "NaN" else None
        if problem:
            raise damaged_chunk(self._location, key, problem)
        return None if data is None else prototype.buffer.from_bytes(data)


@dataclass(frozen=True)
class _TensorReader:
    """Reads our own tensor chunks with no copy, several times faster than through Zarr's codecs."""

    location: Location
    owner: Owner | None
    name: str
    chunk_shape: tuple[int, ...]
    samples: int

    def __call__(self, block_id: tuple[int, ...]) -> FloatArray:
        *sample_shape, length = self.chunk_shape
        key = chunk_key(self.name, len(self.chunk_shape), block_id[-1])
        data = self.location.read(key)
        if self.owner and self.owner.kind != "release" and read_owner(self.location) != self.owner:
            raise StoreError(f"{self.location} was replaced or deleted after it was opened. Open it again.")
        if (problem := damage(data, chunk_bytes(length, tuple(sample_shape)))) or data is None:
            raise damaged_chunk(self.location, key, str(problem))
        values = np.frombuffer(memoryview(data)[:-CHECKSUM_BYTES], "<f4").reshape(self.chunk_shape[::-1])
        return values[: self.samples - block_id[-1] * length].T


def _not_openable(location: Location, owner: Owner | None) -> StoreError:
    if owner is None:
        return StoreError(f"There is no chanest_xr store at {location}. `chanest list` shows the pipelines' names.")
    command = {"generated": "generate", "imported": "import --overwrite", "release": "publish"}[owner.kind]
    return StoreError(
        f"{location} is unfinished. If nothing is writing it now, finish it by running the same "
        f"`chanest {command}` command again."
    )


def _array_metadata(location: Location, root: bytes) -> dict[str, Any]:
    """Return each array's Zarr metadata, by name."""
    try:
        group = json.loads(root)
        if "format_version" not in group.get("attributes", {}):
            raise StoreError(f"{location} is a Zarr store, but not one of chanest_xr: it has no format_version.")
        check_format(group["attributes"]["format_version"], location)
        if group.get("consolidated_metadata"):
            return dict(group["consolidated_metadata"]["metadata"])
        found = {name: location.read(f"{name}/{ROOT_KEY}") for name in location.names()}
        return {name: json.loads(text) for name, text in found.items() if text}
    except (ValueError, KeyError, AttributeError):
        raise StoreError(f"{location / ROOT_KEY} is damaged. Restore it from a copy.") from None


def open_store(location: Location) -> xr.Dataset:
    """Return a store's Dataset, with its coordinates loaded and its tensors lazy."""
    owner, root = read_owner(location), location.read(ROOT_KEY)
    if root is None:
        raise _not_openable(location, owner)
    arrays = _array_metadata(location, root)
    dataset = xr.open_zarr(
        _StrictStore(location, root, arrays),
        zarr_format=3,
        consolidated=None if b'"consolidated_metadata": {' in root else False,
    )

    for name, variable in dataset.variables.items():
        variable.encoding = {}
        if name not in TENSORS and name not in dataset.xindexes:
            values = variable.compute(scheduler="synchronous").to_numpy()
            variable.data = values.astype(object) if values.dtype.kind in "TU" else values
        elif name in TENSORS and _is_our_layout(array := arrays[str(name)]):
            chunk_shape = tuple(array["chunk_grid"]["configuration"]["chunk_shape"])
            reader = _TensorReader(location.patient(), owner, str(name), chunk_shape, variable.shape[-1])
            key = f"{name}-{tokenize(str(location), root, owner and owner.identity)}"
            variable.data = da.map_blocks(
                reader, chunks=variable.chunks, meta=np.empty((0,) * variable.ndim, "f4"), name=key
            )
    dataset.encoding = {}
    return with_range_indexes(dataset)


def _is_our_layout(array: dict[str, Any]) -> bool:
    codecs = json.loads(json.dumps([codec.to_dict() for codec in tensor_codecs(len(array["shape"]))]))
    return array["codecs"] == codecs and array["chunk_grid"]["configuration"]["chunk_shape"][:-1] == array["shape"][:-1]
