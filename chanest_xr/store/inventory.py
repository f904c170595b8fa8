"""Every object that a finished store must hold, with a way to check each. No listing is needed, so HTTP will do."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from chanest_xr.errors import StoreError
from chanest_xr.fields import TENSORS
from chanest_xr.store import chunks
from chanest_xr.store.arrays import Index, StoredArray, Tensor
from chanest_xr.store.chunks import FOREIGN, MISSING, NO_CHECKSUMS, crc, damage, parse_table, table_damage
from chanest_xr.store.location import Data, Location
from chanest_xr.store.snapshot import ROOT_KEY, Snapshot, parse_contents, take_snapshot

Check = Callable[[bytes | None], str | None]
"""Takes an object's bytes, or None if it is absent, and says what is wrong with it, if anything is."""

_NEVER_BLANK = {*TENSORS, "split", "part", "rx_part", "tx_part", "pilot_value"}
_NEVER_BLANK_IF_SIMULATED = {
    "snr",
    "delay_spread",
    "doppler",
    "speed",
    "profile",
    "mimo_correlation",
    "nmse",
    "correlation",
}
_NEVER_ALL_ZERO = {"seed", "pilot_subcarrier"}


def _may_be_blank(attrs: Mapping[str, Any], array: StoredArray) -> bool:
    """Say whether a chunk of an array can hold only its fill value: zero, NaN or empty text."""
    if array.name in _NEVER_BLANK or (attrs.get("source") == "simulated" and array.name in _NEVER_BLANK_IF_SIMULATED):
        return False
    is_index = array.dims == (array.name,)
    return not (is_index or array.name in _NEVER_ALL_ZERO) or prod(array.shape) == 1


def unrecorded_damage(attrs: Mapping[str, Any], array: StoredArray, data: bytes | None) -> str | None:
    """Say what is wrong with a chunk that xarray may have written, if anything is."""
    if data is None:
        return None if _may_be_blank(attrs, array) else MISSING
    return damage(data) if array.codecs[-1] == "crc32c" else None


def checked_small_chunk(
    snapshot: Snapshot, name: str, index: Index, data: Data | None
) -> tuple[np.ndarray | None, str | None]:
    """Return the values of a chunk of one of our small arrays, with their padding, or else what is wrong with it."""
    written = snapshot.written.arrays[name]
    expected = snapshot.written.digests.get(written.key(index))
    is_promised = expected is not None or snapshot.promises_every_chunk
    if data is None and not is_promised and _may_be_blank(snapshot.attrs, written):
        return np.full(written.chunk_shape, written.metadata["fill_value"], written.dtype), None
    return chunks.decode_small_chunk(written, index, data, expected)


def _small_chunk_damage(snapshot: Snapshot, name: str, index: Index, data: bytes | None) -> str | None:
    return checked_small_chunk(snapshot, name, index, data)[1]


def _tensor_chunk_damage(tensor: Tensor, checksums: np.ndarray, data: bytes | None) -> str | None:
    """`checksums` are those of the chunk's first samples: all that we wrote to it."""
    if (problem := damage(data, tensor.chunk_bytes)) or data is None or not len(checksums):
        return problem
    return None if crc(memoryview(data)[: len(checksums) * tensor.sample_bytes]) == checksums[-1] else FOREIGN


def _metadata_damage(array: StoredArray, data: bytes | None) -> str | None:
    if data is None:
        return MISSING
    try:
        is_same = json.loads(data) == array.metadata
    except ValueError:
        is_same = False
    return None if is_same else f"differs from its copy in {ROOT_KEY}"


def _contents_damage(data: bytes | None) -> str | None:
    return MISSING if data is None else None if parse_contents(data) else "fails its checksum"


def small_object_checks(snapshot: Snapshot) -> dict[str, Check]:
    """Return a check, by key, of each object that we wrote, but for the root, the mark and the tensors' chunks."""
    tensors = snapshot.written.tensors
    checks: dict[str, Check] = {}
    if snapshot.run:
        checks[snapshot.run.contents_key] = _contents_damage
        checks[snapshot.run.table_key] = partial(table_damage, tensors)
    for name in snapshot.written.arrays:
        array = snapshot.arrays[name]
        checks[array.metadata_key] = partial(_metadata_damage, array)
        if name not in tensors:
            checks |= {array.key(at): partial(_small_chunk_damage, snapshot, name, at) for at in array.indices()}
    return checks


def object_checks(snapshot: Snapshot) -> dict[str, Check]:
    """Return a check of every object but the root and the mark. An absent object that passes need not be copied."""
    checks = small_object_checks(snapshot)
    table = sample_checksums(snapshot) or {}
    for name in snapshot.written.tensors:
        tensor = Tensor(name, snapshot.arrays[name].metadata)
        for number in range(tensor.chunk_count):
            checksums = table.get(name, NO_CHECKSUMS)[tensor.rows(number)]
            checks[tensor.chunk_key(number)] = partial(_tensor_chunk_damage, tensor, checksums)
    for array in snapshot.added.values():
        checks[array.metadata_key] = partial(_metadata_damage, array)
        checks |= dict.fromkeys(map(array.key, array.indices()), partial(unrecorded_damage, snapshot.attrs, array))
    return checks


def sample_checksums(snapshot: Snapshot) -> dict[str, np.ndarray] | None:
    """Return the samples' checksums by tensor, or None if they are damaged or were never recorded."""
    return (
        parse_table(snapshot.written.tensors, snapshot.location.read(snapshot.run.table_key)) if snapshot.run else None
    )


def settled_snapshot(location: Location) -> Snapshot:
    """Return the description of a store that is the same to every reader."""
    snapshot = take_snapshot(location)
    if snapshot.is_root_outdated:
        raise StoreError(
            f"Replacing {location} was stopped at its last step, so xarray still sees the store before. "
            "Save it again: cx.save(cx.open_dataset(store), store, overwrite=True)."
        )
    return snapshot
