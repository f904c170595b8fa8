"""A tensor chunk's bytes: float32 with the sample first, then their CRC-32C. That is what the Zarr metadata states."""

from math import prod

import google_crc32c
import numpy as np

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import StoreError
from chanest_xr.store.location import Location

CHECKSUM_BYTES = 4


def chunk_key(name: str, ndim: int, index: int) -> str:
    return f"{name}/c/{'0/' * (ndim - 1)}{index}"


def chunk_bytes(samples: int, sample_shape: tuple[int, ...]) -> int:
    return 4 * samples * prod(sample_shape) + CHECKSUM_BYTES


def _checksum(payload: np.ndarray) -> bytes:
    return google_crc32c.value(payload).to_bytes(CHECKSUM_BYTES, "little")


class Chunk:
    """A tensor chunk that is filled in place and written with no copy."""

    def __init__(self, samples: int, sample_shape: tuple[int, ...]) -> None:
        self._buffer = np.empty(chunk_bytes(samples, sample_shape), np.uint8)
        self.values: FloatArray = self._buffer[:-CHECKSUM_BYTES].view("<f4").reshape(samples, *sample_shape[::-1])

    def seal(self, samples: int) -> memoryview:
        """Return the bytes to store, given that the first `samples` rows are filled."""
        self.values[samples:] = 0
        self._buffer[-CHECKSUM_BYTES:] = list(_checksum(self._buffer[:-CHECKSUM_BYTES]))
        return self._buffer.data


def with_checksum(payload: bytes) -> bytes:
    return payload + _checksum(np.frombuffer(payload, np.uint8))


def damage(data: bytes | None, size: int | None = None) -> str | None:
    """Say what is wrong with an object that should end in its checksum, if anything is."""
    if data is None:
        return "is missing"
    if size is not None and len(data) != size:
        return f"has {len(data):,} bytes instead of {size:,}"
    if (
        len(data) <= CHECKSUM_BYTES
        or _checksum(np.frombuffer(data, np.uint8)[:-CHECKSUM_BYTES]) != data[-CHECKSUM_BYTES:]
    ):
        return "fails its checksum"
    return None


def damaged_chunk(location: Location, key: str, problem: str) -> StoreError:
    return StoreError(
        f"Chunk {key} of {location} {problem}. Restore it from a copy. "
        "If you generated this store, delete the chunk and run the same `chanest generate` again."
    )
