"""A folder on any fsspec storage, with whole-object writes, retries, and errors that hold no secret."""

import errno
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar

from chanest_xr.credentials import without_credentials
from chanest_xr.errors import StoreError
from chanest_xr.sizes import readable_size
from chanest_xr.store import urls
from chanest_xr.store.backends import (
    PARTIAL_SUFFIX,
    Backend,
    Data,
    Disk,
    HuggingFace,
    NoConditionalWrites,
    ObjectStorage,
    Parts,
    Span,
    is_absence,
)

__all__ = ["PARTIAL_SUFFIX", "Data", "Location", "Span", "UnansweredDelete", "require_space"]

T = TypeVar("T")
QUICK_RETRIES_S = (0.2, 1.0)
PATIENT_RETRIES_S = (0.2, 1.0, 2.0, 4.0, 8.0, 15.0)
LONGEST_WAIT_S = 300
"""The most that we wait when a server asks us to, with `Retry-After`."""

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|signature|cookie|connection_string", re.IGNORECASE)
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
_MISTAKES = (FileNotFoundError, ValueError, TypeError, ImportError, NotImplementedError)


class UnansweredDelete(StoreError):
    """A delete timed out. It may still arrive, so it is not retried, and its key must not be written yet."""


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(name):
            yield value


def _is_denial(error: Exception) -> bool:
    return (
        isinstance(error, PermissionError)
        or type(error).__name__ in _NO_CREDENTIALS
        or getattr(error, "status", None) in (401, 403)
    )


def _may_pass(error: Exception) -> bool:
    is_final_ftp_reply = type(error).__name__ == "error_perm"
    return not (_is_denial(error) or is_final_ftp_reply or isinstance(error, _MISTAKES))


def _retry_after_s(error: BaseException) -> float:
    """Return how long the server asked us to wait. s3fs keeps the headers in the cause of its error."""
    of_s3 = getattr(error.__cause__, "response", None)
    headers = of_s3.get("ResponseMetadata", {}).get("HTTPHeaders") if isinstance(of_s3, dict) else None
    asked = (getattr(error, "headers", None) or headers or {}).get("retry-after", "0")
    try:
        return float(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return 0.0


def _as_parts(data: Data | Parts) -> Parts:
    return [data] if isinstance(data, Data) else data


@dataclass(frozen=True, repr=False)
class Location:
    """It holds no connection, so it can be sent to a worker or used after a fork. It answers from no cache."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)
    retry_waits_s: tuple[float, ...] = QUICK_RETRIES_S
    landmark: str = ""
    """An object whose being readable shows that a denied one is absent. To those who may not list, S3 says "denied"."""
    requests_at_once: int = urls.PARALLEL_REQUESTS

    @classmethod
    def of(cls, where: "str | os.PathLike[str]", storage_options: Mapping[str, Any] | None = None) -> "Location":
        return cls(urls.checked_url(where), dict(storage_options or {}))

    def __repr__(self) -> str:
        return without_credentials(self.url)

    def __truediv__(self, name: str) -> "Location":
        layers = self.url.split("::")
        # In a chain such as dir://folder::s3://bucket, the first layer with a path is the one that we are in.
        ours = next((place for place, layer in enumerate(layers) if "://" in layer), len(layers) - 1)
        layers[ours] += name if layers[ours].endswith("://") else f"/{name}"
        return Location("::".join(layers), self.options, self.retry_waits_s)

    def patient(self) -> "Location":
        """Return this location, set to outlast an outage of half a minute. Use it once the storage has answered."""
        return replace(self, retry_waits_s=PATIENT_RETRIES_S)

    def with_landmark(self, key: str) -> "Location":
        return replace(self, landmark=key)

    @property
    def local_path(self) -> Path | None:
        return urls.local_path(self.url)

    @property
    def serves_other_processes(self) -> bool:
        """Whether a fresh process finds the same objects here, as it would not in `memory://`."""
        return self.local_path is not None or self.url.startswith(("s3://", "s3a://"))

    def _backend(self) -> Backend:
        if path := self.local_path:
            return Disk(path)
        filesystem, root = urls.connect(self.url, self.options)
        if filesystem.protocol == "hf":
            return HuggingFace(filesystem, root)
        return (ObjectStorage if urls.innermost(filesystem).async_impl else Backend)(filesystem, root)

    def _attempt(self, verb: str, key: str, action: Callable[[Backend], T]) -> T:
        """Call `action`, and again after faults that may pass."""
        waits = list(self.retry_waits_s)
        while True:
            try:
                return action(self._backend())
            except Exception as error:  # Every kind of storage has exceptions of its own.
                if verb == "delete" and (isinstance(error, TimeoutError) or "ReadTimeout" in type(error).__name__):
                    raise UnansweredDelete(f"{self._explain(verb, key, error)} Run this again later.") from None
                asked_s = _retry_after_s(error)
                if not waits or not _may_pass(error) or self.local_path or asked_s > LONGEST_WAIT_S:
                    raise StoreError(self._explain(verb, key, error)) from None
            time.sleep(max(waits.pop(0), asked_s))

    def _explain(self, verb: str, key: str, error: Exception) -> str:
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
        for secret in [*_secrets(self.options), *map(os.environ.get, _SECRET_VARIABLES)]:
            cause = cause.replace(secret, "***") if secret else cause
        advice = ""
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = " Make room, then run the same command again."
        elif (asked_s := _retry_after_s(error)) > 0:
            advice = f" The server asks to be left alone for {asked_s:.0f} seconds. Try again then."
        elif _is_denial(error) and not self.local_path:
            advice = (
                " Access was denied: check the credentials, and the path, since S3 may say this of what is not there. "
                "A public bucket needs storage_options={'anon': True}, or FSSPEC_S3_ANON=true."
            )
        elif isinstance(error, NoConditionalWrites):
            cause = "this storage has no conditional writes (If-None-Match), so two writers could both succeed"
            advice = " Write to a local folder, and copy that."
        elif isinstance(error, NotImplementedError):
            cause = "this kind of storage does not support that"
        return without_credentials(f"Cannot {verb} {self / key if key else self}: {cause}.{advice}")

    def read(self, key: str) -> bytes | None:
        """Return an object's bytes, or None if there is no such object."""
        data = self._read(Span(key))
        return None if data is None else bytes(data)

    def _read(self, span: Span) -> Data | None:
        def read(backend: Backend) -> Data | None:
            try:
                return backend.read(span)
            except Exception as error:
                if is_absence(error) or (_is_denial(error) and self._landmark_is_readable(backend, span.key)):
                    return None
                raise

        return self._attempt("read", span.key, read)

    def _landmark_is_readable(self, backend: Backend, denied_key: str) -> bool:
        if self.landmark in ("", denied_key) or self.local_path:
            return False
        try:
            return bool(backend.read(Span(self.landmark, 0, 1)))
        except FileNotFoundError:
            return False

    def read_spans(self, spans: Sequence[Span]) -> list[Data | None]:
        """Read in parallel where that pays. An answer may be short, or the whole object if `Range` was ignored."""
        if not spans:
            return []
        answers = self._attempt("read", "", lambda backend: backend.read_together(spans, self.requests_at_once))
        if failures := [answer for answer in answers if isinstance(answer, Exception)]:
            asked_s = max(map(_retry_after_s, failures))
            time.sleep(asked_s if 0 < asked_s <= LONGEST_WAIT_S else 0)
        return [self._settled(span, answer) for span, answer in zip(spans, answers, strict=True)]

    def serves_ranges(self, key: str) -> bool:
        """Say whether a part of this object can be read for the cost of that part. A server may ignore `Range`."""
        if not self._attempt("read", "", lambda backend: backend.has_cheap_ranges):
            return False
        return bool(self.local_path) or len(self._read(Span(key, 0, 1)) or b"") == 1

    def read_all(self, keys: Collection[str]) -> dict[str, bytes | None]:
        answers = self.read_spans([Span(key) for key in keys])
        return {key: None if data is None else bytes(data) for key, data in zip(keys, answers, strict=True)}

    def _settled(self, span: Span, answer: Data | Exception) -> Data | None:
        if not isinstance(answer, Exception):
            return answer
        return None if is_absence(answer) else self._read(span)

    def write(self, key: str, data: Data | Parts) -> None:
        """Write an object. Readers see all of it or none."""
        self._attempt("write", key, lambda backend: backend.write(key, _as_parts(data)))

    def create(self, key: str, data: bytes) -> bytes:
        """Write an object unless it exists, and return what it then holds. Of several racers, exactly one writes.

        Object storage that cannot promise that is refused. On FTP and its like, racers within a moment can both win.
        """

        def create(backend: Backend) -> bytes:
            return data if backend.write_new(key, [data]) else bytes(backend.read(Span(key)))

        return self._attempt("write", key, create)

    def write_new(self, key: str, data: Data | Parts) -> bool:
        """Write an object unless it exists, and say whether it was written. It is `create` for any storage."""

        def write_new(backend: Backend) -> bool:
            try:
                return backend.write_new(key, _as_parts(data))
            except NoConditionalWrites:
                return backend.write_after_looking(key, _as_parts(data))

        return self._attempt("write", key, write_new)

    def names(self) -> list[str]:
        """Return the names directly inside this folder. A plain file holds its own name."""

        def names(backend: Backend) -> list[str]:
            try:
                found = backend.filesystem.ls(backend.root, detail=False)
            except FileNotFoundError as error:
                if is_absence(error):
                    return []
                raise
            # Consoles make an empty S3 folder as an object whose name ends in a slash.
            return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in found if entry != f"{backend.root}/")

        return self._attempt("list", "", names)

    def sizes(self) -> dict[str, int]:
        """Return the size of every object below this folder, by key."""

        def sizes(backend: Backend) -> dict[str, int]:
            found = backend.filesystem.find(backend.root, detail=True)
            return {
                name.removeprefix(backend.root).lstrip("/"): info["size"]
                for name, info in found.items()
                if not name.endswith("/")
            }

        return self._attempt("list", "", sizes)

    def delete(self, keys: Iterable[str]) -> None:
        """Delete objects, and the local folders that this leaves empty. Missing ones are passed over."""

        def delete(key: str) -> None:
            self._attempt("delete", key, lambda backend: backend.delete(key))

        keys = list(keys)
        self.in_parallel(delete, keys)
        if root := self.local_path:
            for folder in sorted({parent for key in keys for parent in Path(key).parents[:-1]}, reverse=True):
                with suppress(OSError):
                    (root / folder).rmdir()

    def in_parallel(self, action: Callable[[str], object], keys: Iterable[str]) -> None:
        """Act on each key, on as many threads as suit the storage. A server with folders gives each a connection."""
        threads = self._attempt("read", "", lambda backend: backend.threads)
        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(action, keys))


def require_space(location: Location, nbytes: int) -> None:
    """Refuse at once what cannot fit on a local disk."""
    if path := location.local_path:
        free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
        if nbytes > free:
            raise StoreError(
                f"{location} needs {readable_size(nbytes)} more, but its disk has {readable_size(free)} free. "
                "Make room, choose another place, or ask for fewer samples."
            )
