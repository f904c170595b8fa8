"""A user's own output files, such as pages and tables. Each appears whole or not at all."""

import math
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chanest_xr.credentials import without_credentials
from chanest_xr.errors import ChanestError
from chanest_xr.store.backends import written_beside
from chanest_xr.store.snapshot import OWN_FOLDER, OWNER_KEY, ROOT_KEY

_RELEASE_RECORD = ".release.json"


def _is_part_of_a_store(path: Path) -> bool:
    """A store's top folder may hold users' files too, but not under its own names or inside its arrays."""
    for folder in path.parents:
        if (folder / ROOT_KEY).is_file() or (folder / OWNER_KEY).is_file():
            is_an_array = (folder.parent / ROOT_KEY).is_file()
            if is_an_array or path.relative_to(folder).parts[0].casefold() in (ROOT_KEY, OWN_FOLDER):
                return True
    return False


def _is_part_of_a_release(path: Path) -> bool:
    if path.name == "catalog.yaml":
        return any(path.parent.glob(f"*/*{_RELEASE_RECORD}"))
    version = ".".join(path.name.split(".")[:3])
    return path.exists() and path.with_name(version + _RELEASE_RECORD).is_file()


def check_destination(file: str | os.PathLike[str]) -> Path:
    """Return where a file will go. Refuse a bad place before the work that the file waits for."""
    if "://" in os.fspath(file):
        raise ChanestError(f"Cannot write {without_credentials(os.fspath(file))}: give a path on this machine.")
    path = Path(file).expanduser().resolve()
    if not path.parent.is_dir():
        raise ChanestError(f"Cannot write {file}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise ChanestError(f"Cannot write {file}: it is a folder or a device. Give a file's name.")
    if _is_part_of_a_store(path) or _is_part_of_a_release(path):
        raise ChanestError(f"Cannot write {file}: that place belongs to a store or a release. Choose another.")
    return path


def _exit(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot. As an exception, it lets `finally` blocks run."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    is_ours = in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def replacing(file: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to. It takes the file's place if the block ends well, and is deleted otherwise."""
    path = check_destination(file)
    try:
        with _cleaning_up_when_terminated(), written_beside(path) as partial:
            yield partial
            if path.exists():
                shutil.copymode(path, partial)
    except OSError as error:
        if not error.errno:
            raise
        kept = " The earlier file is unchanged." if path.exists() else ""
        raise ChanestError(f"Cannot write {file}: {os.strerror(error.errno)}.{kept}") from None


def write_file(file: str | os.PathLike[str], data: bytes) -> None:
    with replacing(file) as partial:
        partial.write_bytes(data)


def without_nan(value: Any) -> Any:
    """Return nested dicts and lists with None for each number that is not finite, which JSON cannot write."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
