"""Whole-object reads and writes, on each kind of storage. Errors are the storage's own."""

import errno
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import fsspec
import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from chanest_xr.store.urls import innermost

PARTIAL_SUFFIX = ".partial"
_FILLING_WAIT_S = 2.0

Data = bytes | memoryview
Parts = Sequence[Data]
"""An object's bytes, in pieces that a disk writes with no copy."""


class Span(NamedTuple):
    """Some bytes of an object; by default, all."""

    key: str
    start: int | None = None
    stop: int | None = None


class NoConditionalWrites(NotImplementedError):
    """The storage refused to write an object only if it is absent."""


def _partial_path(path: Path) -> Path:
    """Return a new name beside a file, to write under until the file is whole."""
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")


@contextmanager
def written_beside(path: Path, publish: Callable[[Path, Path], None] = os.replace) -> Iterator[Path]:
    """Yield a path to write to. It takes the file's place if the block ends well, and is deleted otherwise."""
    partial = _partial_path(path)
    try:
        yield partial
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def is_absence(error: BaseException) -> bool:
    """Say whether an error means that there is no such object, in storage that is there."""
    absent = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
    return absent and "bucket does not exist" not in str(error).lower()


class Backend:
    """A server with folders, such as FTP. The other kinds of storage change what they do better."""

    has_cheap_ranges = False
    threads = 1
    """How many objects to write or delete at once."""

    def __init__(self, filesystem: AbstractFileSystem, root: str) -> None:
        self.filesystem = filesystem
        self.root = root

    def path(self, key: str) -> str:
        return f"{self.root}/{key}" if self.root and key else self.root or key

    def read(self, span: Span) -> Data:
        # It reads on to the end, since FTP cannot stop a download cleanly.
        rest = bytes(self.filesystem.cat_file(self.path(span.key), start=span.start))
        return rest if span.start is None or span.stop is None else rest[: span.stop - span.start]

    def read_together(self, spans: Sequence[Span], at_once: int) -> Sequence[Data | Exception]:
        """Return each span's bytes or error."""
        return [self._read_or_fail(span) for span in spans]

    def _read_or_fail(self, span: Span) -> Data | Exception:
        try:
            return self.read(span)
        except Exception as error:
            return error

    def write(self, key: str, data: Parts) -> None:
        path = self.path(key)
        self._make_folder(path.rpartition("/")[0])
        can_rename = type(innermost(self.filesystem)).mv is not AbstractFileSystem.mv
        if not can_rename:
            self.filesystem.pipe_file(path, b"".join(data))
            return
        partial = self.path(_partial_path(Path(key)).as_posix())
        self.filesystem.pipe_file(partial, b"".join(data))
        try:
            self.filesystem.mv(partial, path)
        except Exception:  # Some servers rename onto no existing file.
            self.filesystem.rm_file(path)
            self.filesystem.mv(partial, path)

    def _make_folder(self, folder: str) -> None:
        # Another thread may make any one of its parents at the same moment, which FTP takes for an error.
        for parents_left in reversed(range(folder.count("/") + 2 if folder else 0)):
            try:
                self.filesystem.makedirs(folder, exist_ok=True)
                return
            except Exception:
                if not parents_left:
                    raise
                self.filesystem.invalidate_cache()

    def write_new(self, key: str, data: Parts) -> bool:
        """Write an object unless it exists, and say whether it was written."""
        return self.write_after_looking(key, data)

    def write_after_looking(self, key: str, data: Parts) -> bool:
        is_new = not self.filesystem.exists(self.path(key))
        if is_new:
            self.write(key, data)
        return is_new

    def delete(self, key: str) -> None:
        try:
            self.filesystem.rm_file(self.path(key))
        except Exception as error:  # FTP has one error for an absent file and for a forbidden one.
            if not is_absence(error) and self.filesystem.exists(self.path(key)):
                raise


class ObjectStorage(Backend):
    """S3 and its like, and HTTP. An object appears whole, and there are no folders to make."""

    has_cheap_ranges = True
    threads = 16

    def read(self, span: Span) -> Data:
        try:
            return self.filesystem.cat_file(self.path(span.key), start=span.start, end=span.stop)
        except Exception as error:
            is_past_the_end = getattr(error, "status", None) == 416 or getattr(error, "errno", None) == errno.EINVAL
            if span.start is None or not is_past_the_end:
                raise
            return b""

    def read_together(self, spans: Sequence[Span], at_once: int) -> Sequence[Data | Exception]:
        keys, starts, stops = map(list, zip(*spans, strict=True))
        paths = [self.path(key) for key in keys]
        return self.filesystem.cat_ranges(paths, starts, stops, on_error="return", batch_size=at_once)

    def write(self, key: str, data: Parts) -> None:
        self.filesystem.pipe_file(self.path(key), b"".join(data))

    def write_new(self, key: str, data: Parts) -> bool:
        try:
            self.filesystem.pipe_file(self.path(key), b"".join(data), mode="create")
        except FileExistsError:
            return False
        except (TypeError, NotImplementedError) as error:
            raise NoConditionalWrites from error
        except OSError as error:
            # S3 servers say "invalid argument" both of a failed condition and of one that they do not know.
            if error.errno not in (errno.EINVAL, errno.ENOSYS):
                raise
            if self.filesystem.exists(self.path(key)):
                return False
            raise NoConditionalWrites from error
        return True


class HuggingFace(Backend):
    """It is read over plain HTTP. Its own filesystem reads megabytes ahead, and asks a rationed API about each file."""

    has_cheap_ranges = True

    def read(self, span: Span) -> Data:
        return _over_http(self.filesystem, self.root).read(span)

    def read_together(self, spans: Sequence[Span], at_once: int) -> Sequence[Data | Exception]:
        return _over_http(self.filesystem, self.root).read_together(spans, at_once)


def _over_http(hub: AbstractFileSystem, root: str) -> ObjectStorage:
    url, headers = _hub_address(hub.endpoint, hub.token, root)
    return ObjectStorage(fsspec.filesystem("https", headers=headers), url)


@lru_cache(maxsize=256)
def _hub_address(endpoint: str, token: str | bool | None, root: str) -> tuple[str, dict[str, str]]:
    from huggingface_hub.utils import build_hf_headers

    # Only a file has an address that downloads.
    url = fsspec.filesystem("hf", endpoint=endpoint, token=token).url(f"{root}/zarr.json")
    return url.removesuffix("/zarr.json"), build_hf_headers(token=token)


class Disk(Backend):
    """This machine's file system."""

    has_cheap_ranges = True
    threads = 16

    def __init__(self, root: Path) -> None:
        super().__init__(LocalFileSystem(), root.as_posix())

    def read(self, span: Span) -> Data:
        # Without a buffer, no more is read than was asked for.
        with Path(self.path(span.key)).open("rb", buffering=0) as file:
            start = file.seek(span.start or 0)
            stop = os.fstat(file.fileno()).st_size if span.stop is None else span.stop
            # NumPy asks for huge pages, which make reading a chunk more than twice as fast as into `bytes`.
            data = np.empty(stop - start, np.uint8).data
            filled = 0
            while filled < len(data) and (count := file.readinto(data[filled:])):
                filled += count
        return data[:filled]

    def write(self, key: str, data: Parts) -> None:
        _write_file(Path(self.path(key)), data, os.replace)

    def write_new(self, key: str, data: Parts) -> bool:
        try:
            _write_file(Path(self.path(key)), data, _rename_unless_taken)
        except FileExistsError:
            if not Path(self.path(key)).exists():  # A file has the name of one of its folders.
                raise
            return False
        return True

    def delete(self, key: str) -> None:
        Path(self.path(key)).unlink(missing_ok=True)


def _write_file(path: Path, data: Parts, publish: Callable[[Path, Path], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_beside(path, publish) as partial, partial.open("wb") as file:
        if sys.platform == "linux":
            # Reserving the blocks at once takes a third off the cost of writing a chunk. It is only a hint.
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, sum(map(len, data)))
        file.writelines(data)


def _rename_unless_taken(source: Path, target: Path) -> None:
    # Storage without hard links says so with any of half a dozen errors. A real fault will show again below.
    with suppress(OSError, NotImplementedError):
        target.hardlink_to(source)
        return
    try:
        # Taking the name with an empty file still leaves one winner.
        target.touch(exist_ok=False)
    except FileExistsError:
        if _gets_filled(target):
            raise
    source.replace(target)


def _gets_filled(path: Path) -> bool:
    """Wait for whoever took a name to fill it. A name that stays empty was taken by a run that was killed."""
    deadline = time.monotonic() + _FILLING_WAIT_S
    while not path.stat().st_size and time.monotonic() < deadline:
        time.sleep(0.02)
    return path.stat().st_size > 0
