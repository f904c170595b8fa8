"""Reads any samples of an opened store, by ranges or through a local cache, and checks every byte that it reads."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from math import prod

import numpy as np

from chanest_xr.arrays import IntArray
from chanest_xr.errors import StoreError
from chanest_xr.store import urls
from chanest_xr.store.arrays import Tensor
from chanest_xr.store.chunks import CHECKSUM, FOREIGN, as_trailer, crc, damage, damaged_chunk
from chanest_xr.store.location import Data, Location, Span
from chanest_xr.store.snapshot import OWNER_KEY, ROOT_KEY, Owner, Snapshot, read_owner, replaced_error, take_snapshot

SPARE_SHARE = 0.4
"""How much may be read between the wanted samples, as a share of them, to save requests."""
GAP_BYTES = {"disk": 16_000, "network": 150_000}
"""What a request costs, in bytes. No wider gap is worth reading through."""

_ENTRY = np.dtype([("row", "<i8"), ("before", CHECKSUM), ("after", CHECKSUM)])
_REQUESTS_TO_A_SIMPLE_SERVER = 4
"""Python's own server, which ignores `Range`, queues five connections. Any more wait a second to try again."""


@cache
def _temporary_cache() -> str:
    folder = tempfile.mkdtemp(prefix="chanest-cache-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _cache_of(location: Location) -> Location | None:
    if (options := urls.cache_options(location.url, location.options)) is None:
        return None
    storage = options.get("cache_storage", "TMP")
    folder = storage if isinstance(storage, str | os.PathLike) else storage[-1]
    return Location.of(_temporary_cache() if folder == "TMP" else folder)


@dataclass(frozen=True)
class Fetcher:
    """Reads objects, through a cache if the URL asks for one.

    fsspec's own caches cannot tell that a store was replaced, and keep a cut download for ever. This one files objects
    under the version of the store that they belong to, and a reader that finds one wrong fetches it again.
    """

    location: Location
    cache: Location | None = None
    version: str = ""
    reads_ranges: bool = True

    def _cached_name(self, key: str) -> str:
        return hashlib.sha256(f"{self.location}\n{self.version}\n{key}".encode()).hexdigest()

    def read_spans(self, spans: Sequence[Span]) -> list[Data | None]:
        """The caller checks the bytes. A cache downloads the whole of each object."""
        if not self.cache:
            return self.location.read_spans(spans)
        cached = [span._replace(key=self._cached_name(span.key)) for span in spans]
        answers = self.cache.read_spans(cached)
        absent = {span.key for span, answer in zip(spans, answers, strict=True) if answer is None}
        if not absent:
            return answers
        self.location.in_parallel(self.read_again, absent)
        return self.cache.read_spans(cached)

    def read_again(self, key: str) -> bytes | None:
        """Return a whole object from the storage itself."""
        data = self.location.read(key)
        self.keep(key, data)
        return data

    def keep(self, key: str, data: bytes | None) -> None:
        if self.cache and data is not None:
            self.cache.write(self._cached_name(key), data)

    def kept(self, key: str) -> bytes | None:
        return self.cache.read(self._cached_name(key)) if self.cache else None


def open_snapshot(location: Location) -> tuple[Snapshot, Fetcher]:
    """Return a store's description, and what fetches the objects that we wrote to it."""
    cache = _cache_of(location)
    snapshot = _snapshot_that_works_offline(Fetcher(location, cache)) if cache else take_snapshot(location)
    location = snapshot.location.patient()
    reads_ranges = cache is not None or _serves_ranges(snapshot)
    if not reads_ranges:
        location = replace(location, requests_at_once=_REQUESTS_TO_A_SIMPLE_SERVER)
    version = hashlib.sha256((snapshot.owner.to_bytes() if snapshot.owner else b"") + snapshot.root.data).hexdigest()
    return snapshot, Fetcher(location, cache, version, reads_ranges)


def _serves_ranges(snapshot: Snapshot) -> bool:
    """Try the smallest chunk. JSON would not tell, since hosts that compress it ignore `Range` for it alone."""
    arrays = [array for array in snapshot.written.arrays.values() if prod(array.shape)]
    smallest = min(arrays, key=lambda array: prod(array.shape), default=None)
    return smallest is not None and snapshot.location.serves_ranges(smallest.key(next(smallest.indices())))


def _snapshot_that_works_offline(fetcher: Fetcher) -> Snapshot:
    """A release never changes, so the cache can describe it when the storage does not."""
    seen: dict[str, bytes | None] = {}
    location = fetcher.location.with_landmark(ROOT_KEY)

    def read_and_note(key: str) -> bytes | None:
        return seen.setdefault(key, location.read(key))

    try:
        snapshot = take_snapshot(location, read_and_note)
    except StoreError:
        if seen.get(OWNER_KEY) or not fetcher.kept(OWNER_KEY):
            raise
        return take_snapshot(location, fetcher.kept)
    if snapshot.owner and snapshot.owner.kind == "release":
        for key, data in seen.items():
            fetcher.keep(key, data)
    return snapshot


def sample_index(tensor: Tensor, checksums: np.ndarray) -> np.ndarray:
    """Return what a task needs to read each sample: its row, and its chunk's checksum before and after it."""
    entries = np.zeros(tensor.samples, _ENTRY)
    entries["row"] = np.arange(tensor.samples)
    entries["after"][: len(checksums)] = checksums
    entries["before"][1:] = entries["after"][:-1]
    entries["before"][:: tensor.chunk_samples] = 0
    return entries


def plan_ranges(rows: IntArray, chunk_samples: int, widest_gap: float, spare: float) -> list[slice]:
    """Cut sorted rows into groups that are each read with one request.

    The narrowest gaps are read through first, until `spare` rows have been spent on them.
    """
    gaps = np.maximum(np.diff(rows) - 1, 0)
    may_join = (np.diff(rows // chunk_samples) == 0) & (gaps <= widest_gap)
    candidates = np.flatnonzero(may_join)[np.argsort(gaps[may_join], kind="stable")]
    is_joined = np.zeros(len(gaps), bool)
    is_joined[candidates[np.cumsum(gaps[candidates]) <= spare]] = True
    return [slice(start, stop) for start, stop in pairwise([0, *np.flatnonzero(~is_joined) + 1, len(rows)])]


@dataclass(frozen=True)
class TensorReader:
    """Called with some entries of the `sample_index`, it returns those samples. It is sent to workers."""

    fetcher: Fetcher
    owner: Owner
    tensor: Tensor
    recorded_samples: int
    """How many samples have checksums of their own. Appended ones, and those of format 1, have only their chunk's."""
    reads_ranges: bool

    def __call__(self, entries: np.ndarray) -> dict[str, np.ndarray]:
        order = np.argsort(entries["row"], kind="stable")
        entries = entries[order]
        groups = self._plan(entries["row"])
        spans = [self._span(entries["row"][group]) for group in groups]
        answers = self.fetcher.read_spans(spans)
        if not self.owner.run:
            self._check_not_replaced()
        pieces = (
            self._samples(entries[group], span, data) for group, span, data in zip(groups, spans, answers, strict=True)
        )
        if len(groups) == 1 and (np.diff(order) > 0).all():
            return {self.tensor.name: next(pieces)}
        values = np.empty((len(entries), *self.tensor.shape[-2::-1]), self.tensor.dtype)
        for group, piece in zip(groups, pieces, strict=True):
            values[order[group]] = piece
        return {self.tensor.name: values}

    def _plan(self, rows: IntArray) -> list[slice]:
        if not self.reads_ranges:
            return plan_ranges(rows, self.tensor.chunk_samples, np.inf, np.inf)
        is_near = self.fetcher.cache or self.fetcher.location.local_path
        widest_gap = GAP_BYTES["disk" if is_near else "network"] / self.tensor.sample_bytes
        return plan_ranges(rows, self.tensor.chunk_samples, widest_gap, SPARE_SHARE * len(np.unique(rows)))

    def _bounds(self, rows: IntArray) -> tuple[int, int]:
        """Return where some sorted rows of one chunk start and stop in its bytes."""
        first, last = rows[[0, -1]] % self.tensor.chunk_samples
        return int(first) * self.tensor.sample_bytes, int(last + 1) * self.tensor.sample_bytes

    def _span(self, rows: IntArray) -> Span:
        key = self.tensor.chunk_key(int(rows[0]) // self.tensor.chunk_samples)
        if self.reads_ranges and rows[-1] - rows[0] + 1 < self.tensor.chunk_samples:
            return Span(key, *self._bounds(rows))
        return Span(key)

    def _samples(self, entries: np.ndarray, span: Span, data: Data | None) -> np.ndarray:
        rows = entries["row"]
        if span.start is None or data is None or not _matches(entries, data):
            data = self._sound_chunk(entries, span.key, data)[slice(*self._bounds(rows))]
        values = np.frombuffer(data, self.tensor.dtype).reshape(-1, *self.tensor.shape[-2::-1])
        return values if (np.diff(rows) == 1).all() else values[rows - rows[0]]

    def _sound_chunk(self, entries: np.ndarray, key: str, data: Data | None) -> memoryview:
        """Return a whole chunk. A download may have been cut, so the chunk is blamed only after a second look."""
        if self._problem(entries, data):
            data = self.fetcher.read_again(key)
            if problem := self._problem(entries, data):
                self._check_not_replaced()
                raise damaged_chunk(self.fetcher.location, key, problem)
        return memoryview(data or b"")

    def _problem(self, entries: np.ndarray, chunk: Data | None) -> str | None:
        """Say what is wrong with a whole chunk, if anything is."""
        if chunk is None or len(chunk) != self.tensor.chunk_bytes:
            return damage(chunk, self.tensor.chunk_bytes)
        recorded = entries[entries["row"] < self.recorded_samples]
        if not len(recorded):
            return damage(chunk)
        _, stop = self._bounds(recorded["row"])
        checksum = crc(memoryview(chunk)[:stop])
        rest = memoryview(chunk)[stop:]
        if as_trailer(crc(rest[: -CHECKSUM.itemsize], checksum)) != rest[-CHECKSUM.itemsize :]:
            return damage(chunk)
        return None if checksum == recorded["after"][-1] else FOREIGN

    def _check_not_replaced(self) -> None:
        if self.owner.kind != "release" and read_owner(self.fetcher.location) != self.owner:
            raise replaced_error(self.fetcher.location)


def _matches(entries: np.ndarray, data: Data) -> bool:
    """Say whether these are the bytes from the first entry's sample to the last one's."""
    return len(data) > 0 and crc(data, entries["before"][0]) == entries["after"][-1]
