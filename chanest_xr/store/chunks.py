"""The bytes of chunks: those of tensors, and those of the small arrays that are read whole when a store is opened.

Each ends in its CRC-32C. A sample's checksum is that of its chunk from the start up to the sample's end. Writing so
needs one pass, and any range of samples is checked in one call, given the checksums at its two ends.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import pandas as pd
from numcodecs import VLenUTF8, Zstd

from chanest_xr.errors import StoreError
from chanest_xr.store.arrays import CHECKSUM_BYTES, Index, StoredArray, Tensor
from chanest_xr.store.backends import Data, Parts
from chanest_xr.store.location import Location

CHECKSUM = np.dtype("<u4")
NO_CHECKSUMS = np.empty(0, CHECKSUM)
MISSING = "is missing"
FOREIGN = "was not written with this store: another run or program replaced it"

_TEXT_CHUNK_BYTES = 16_000_000
_BYTES_A_STRING = 56
"""What Python needs beside the text. A chunk's strings all exist for a moment, before equal ones are shared."""


def crc(data: Any, before: int = 0) -> int:
    """Return the checksum of some bytes, which follow others whose checksum is `before`."""
    return int(google_crc32c.extend(int(before), np.frombuffer(data, np.uint8)))


def as_trailer(checksum: int) -> bytes:
    return checksum.to_bytes(CHECKSUM_BYTES, "little")


def with_checksum(payload: bytes) -> bytes:
    return payload + as_trailer(crc(payload))


def payload_of(data: Data) -> memoryview:
    return memoryview(data)[:-CHECKSUM_BYTES]


def damage(data: Data | None, size: int | None = None) -> str | None:
    """Say what is wrong with an object that should end in its checksum, if anything is."""
    if data is None:
        return MISSING
    if size is not None and len(data) != size:
        return f"has {len(data):,} bytes instead of {size:,}"
    if len(data) <= CHECKSUM_BYTES or as_trailer(crc(payload_of(data))) != data[-CHECKSUM_BYTES:]:
        return "fails its checksum"
    return None


def damaged_chunk(location: Location, key: str, problem: str) -> StoreError:
    advice = "If you generated this store, delete the chunk and run the same `chanest generate` again."
    if problem == FOREIGN:
        advice += " To keep a change of your own: cx.save(xarray.open_zarr(store), another_store)."
    return StoreError(f"Chunk {key} of {location} {problem}. Restore it from a copy. {advice}")


def _padding(tensor: Tensor, samples: int) -> bytes:
    return bytes((tensor.chunk_samples - samples) * tensor.sample_bytes)


def trailer(tensor: Tensor, checksums: np.ndarray) -> bytes:
    """Return the last bytes of the chunk whose samples have these checksums."""
    return as_trailer(crc(_padding(tensor, len(checksums)), checksums[-1]))


def table_bytes(columns: Iterable[np.ndarray]) -> bytes:
    """Return the object that holds the checksums of every sample, one tensor after another."""
    return with_checksum(b"".join(column.astype(CHECKSUM, copy=False).tobytes() for column in columns))


def table_damage(tensors: Mapping[str, Tensor], data: Data | None) -> str | None:
    return damage(data, sum(tensor.samples for tensor in tensors.values()) * CHECKSUM.itemsize + CHECKSUM_BYTES)


def parse_table(tensors: Mapping[str, Tensor], data: Data | None) -> dict[str, np.ndarray] | None:
    """Return the checksums by tensor, or None if their table is damaged."""
    if data is None or table_damage(tensors, data):
        return None
    return dict(zip(tensors, np.frombuffer(payload_of(data), CHECKSUM).reshape(len(tensors), -1), strict=True))


def encode_tensor_chunk(tensor: Tensor, values: np.ndarray) -> tuple[Parts, np.ndarray]:
    """Return the bytes of a chunk whose values have their axes reversed, with no copy, and its samples' checksums."""
    rows = np.ascontiguousarray(values, tensor.dtype).reshape(len(values), -1).view(np.uint8)
    checksums = np.empty(len(rows), CHECKSUM)
    running = 0
    for number, row in enumerate(rows):
        checksums[number] = running = google_crc32c.extend(running, row)
    return [rows.ravel().data, _padding(tensor, len(rows)), trailer(tensor, checksums)], checksums


def is_uniform(text: np.ndarray) -> bool:
    return text.strides == (0,) or bool((text == text.flat[0]).all())


def _coded(text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some text as codes and labels."""
    if is_uniform(text):
        return np.zeros(text.size, np.intp), text.flat[:1]
    return pd.factorize(text.ravel())


def small_chunk_shape(values: np.ndarray) -> tuple[int, ...]:
    """Return the shape of an array's chunks. Only a long column of text has more than one."""
    if values.dtype != object or values.ndim != 1 or not values.size:
        return values.shape
    longest = max(map(len, _coded(values)[1]))
    chunks = -(-len(values) * (longest + _BYTES_A_STRING) // _TEXT_CHUNK_BYTES)
    return (-(-len(values) // chunks),)


def _digest(values: np.ndarray) -> int:
    """Hash the values and not the bytes, since xarray writes coordinates again when it adds to a store."""
    if values.dtype != object:
        return crc(np.ascontiguousarray(values).view(np.uint8))
    codes, labels = _coded(values)
    return crc(codes.astype("<u4"), crc(json.dumps(labels.tolist()).encode()))


def _text_bytes(text: np.ndarray) -> bytes:
    return with_checksum(bytes(Zstd(level=1).encode(VLenUTF8().encode(np.array(text, object).ravel()))))


@lru_cache(maxsize=4)
def _uniform_text_bytes(label: str, count: int) -> bytes:
    return _text_bytes(np.full(count, label, object))


def _chunk_bytes(array: StoredArray, values: np.ndarray) -> bytes:
    if not array.is_text:
        return with_checksum(values.astype(array.dtype, copy=False).tobytes())
    if values.shape != array.chunk_shape:
        padding = np.full(array.chunk_shape[0] - len(values), array.metadata["fill_value"], object)
        return _text_bytes(np.concatenate([values, padding]))
    return _uniform_text_bytes(values.flat[0], values.size) if is_uniform(values) else _text_bytes(values)


def view(values: np.ndarray, region: Sequence[slice]) -> np.ndarray:
    """Return a part of an array as an array, even if that has no dimension."""
    return values[tuple(region)] if region else values


def encode_small_array(array: StoredArray, values: np.ndarray) -> Iterator[tuple[str, bytes, int]]:
    """Yield each chunk's key, bytes and digest."""
    for index in array.indices():
        part = view(values, array.region(index))
        yield array.key(index), _chunk_bytes(array, part), _digest(part)


def _decode(array: StoredArray, data: Data) -> np.ndarray:
    """Return the values of a chunk whose checksum holds, padding included."""
    payload = payload_of(data)
    if not array.is_text:
        return np.frombuffer(payload, array.dtype).reshape(array.chunk_shape)
    codes, labels = _coded(VLenUTF8().decode(Zstd().decode(payload) if "zstd" in array.codecs else payload))
    return labels[codes].reshape(array.chunk_shape)


def unpadded(array: StoredArray, index: Index, chunk: np.ndarray) -> np.ndarray:
    return view(chunk, [slice(part.stop - part.start) for part in array.region(index)])


def decode_small_chunk(
    written: StoredArray, index: Index, data: Data | None, expected: int | None
) -> tuple[np.ndarray | None, str | None]:
    """Return a chunk's values with their padding, or else what is wrong with it. `expected` is its digest, if known."""
    if (problem := damage(data)) or data is None:
        return None, problem
    try:
        chunk = _decode(written, data)
    except (ValueError, RuntimeError):
        return None, FOREIGN
    if expected is not None and _digest(unpadded(written, index, chunk)) != expected:
        return None, FOREIGN
    return chunk, None
