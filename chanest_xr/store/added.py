"""Reads the arrays that xarray wrote: variables added to one of our stores, or the whole of a selection that it saved.

They have no checksums of ours, and xarray leaves out a chunk that holds only the fill value.
"""

import asyncio
import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import xarray as xr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage import MemoryStore, WrapperStore

from chanest_xr.errors import StoreError
from chanest_xr.store.arrays import METADATA, StoredArray
from chanest_xr.store.chunks import crc, damaged_chunk
from chanest_xr.store.inventory import unrecorded_damage
from chanest_xr.store.location import Location
from chanest_xr.store.snapshot import ROOT_KEY, Owner, Snapshot, read_owner, replaced_error, root_bytes


def _is_small(array: StoredArray) -> bool:
    return len(array.shape) < 2 or "sample" not in array.dims or not prod(array.shape)


@dataclass(frozen=True)
class _ReplacementCheck:
    """Notices that a store was saved again since it was opened, which would pair old conditions with new tensors."""

    location: Location
    owner: Owner | None
    checksums: tuple[tuple[slice, str, int | None], ...]
    """The samples, key and checksum of each chunk of the coordinates that tell samples apart."""

    @classmethod
    def of(cls, snapshot: Snapshot, objects: Mapping[str, bytes | None]) -> "_ReplacementCheck":
        columns = {name: array for name, array in snapshot.added.items() if array.dims == ("sample",)}
        # The input's NMSE differs whenever the tensors do.
        names = ["nmse"] if "nmse" in columns else [name for name in ("seed", "sample") if name in columns]
        checksums = tuple(
            (columns[name].region(index)[0], key := columns[name].key(index), _crc_or_none(objects[key]))
            for name in names
            for index in columns[name].indices()
        )
        return cls(snapshot.location.patient(), snapshot.owner, checksums)

    def check(self, rows: slice) -> None:
        if self.owner:
            is_same = self.owner.kind == "release" or read_owner(self.location) == self.owner
        else:
            is_same = all(
                _crc_or_none(self.location.read(key)) == checksum
                for samples, key, checksum in self.checksums
                if samples.start < rows.stop and rows.start < samples.stop
            )
        if not is_same:
            raise replaced_error(self.location)


def _crc_or_none(data: bytes | None) -> int | None:
    # Leaving out the end keeps apart objects that end in their own checksum, which all have the same one.
    return None if data is None else crc(data[:-4])


class _StrictStore(WrapperStore[MemoryStore]):
    """Gives Zarr the added arrays of a snapshot, and refuses damaged chunks by name."""

    def __init__(self, snapshot: Snapshot, small_objects: dict[str, bytes | None]) -> None:
        super().__init__(MemoryStore(read_only=True))
        self._location = snapshot.location.patient()
        self._arrays = snapshot.added
        self._attrs = snapshot.attrs
        self._small_objects = small_objects
        self._replacement = _ReplacementCheck.of(snapshot, small_objects)
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if byte_range is not None:
            raise StoreError(f"{self._location} is sharded, which chanest_xr does not read. Save it without shards.")
        data = await asyncio.to_thread(self._read, key)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _read(self, key: str) -> bytes | None:
        name, _, rest = key.partition("/")
        if key == ROOT_KEY:
            return root_bytes({}, self._arrays)
        array = self._arrays[name]
        if rest == METADATA:
            return json.dumps(array.metadata).encode()
        if key in self._small_objects:
            data = self._small_objects[key]
        else:
            data = self._location.read(key)
            region = array.region(tuple(map(int, re.findall(r"\d+", rest))))
            self._replacement.check(region[array.dims.index("sample")])
        if problem := unrecorded_damage(self._attrs, array, data):
            raise damaged_chunk(self._location, key, problem)
        return data


def open_added(snapshot: Snapshot) -> dict[str, xr.Variable]:
    """Return the added arrays. Tensors are lazy, and the rest are loaded."""
    small = {name: array for name, array in snapshot.added.items() if _is_small(array)}
    keys = [array.key(index) for array in small.values() for index in array.indices()]
    objects = snapshot.location.read_all(keys)
    try:
        store = _StrictStore(snapshot, objects)
        dataset = xr.open_zarr(store, zarr_format=3, consolidated=True, decode_coords=False)
        loaded = {name: dataset.variables[name].to_base_variable().compute(scheduler="synchronous") for name in small}
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise StoreError(f"{snapshot.location} is damaged ({error}). Restore it from a copy.") from None
    _check_channels_differ(snapshot, loaded, objects)
    objects.clear()  # The tensors' tasks carry the store, and need none of these.
    return {name: _plain(loaded.get(name, dataset.variables[name])) for name in snapshot.added}


def _plain(variable: xr.Variable) -> xr.Variable:
    is_text = variable.dtype.kind in "TU"
    return xr.Variable(variable.dims, variable.data.astype(object) if is_text else variable.data, variable.attrs)


def _check_channels_differ(
    snapshot: Snapshot, loaded: Mapping[str, xr.Variable], objects: Mapping[str, bytes | None]
) -> None:
    """An absent `rx` or `tx` stands for zeros, unless that leaves two channels with the same labels."""
    names = ("rx", "tx", "part")
    if not all(name in loaded and loaded[name].dims == ("channel",) for name in names):
        return
    labels = list(zip(*(loaded[name].to_numpy().tolist() for name in names), strict=True))
    absent = [key for key, data in objects.items() if data is None and key.partition("/")[0] in names]
    if absent and len(set(labels)) < len(labels):
        raise damaged_chunk(snapshot.location, " or ".join(absent), "is missing")
