"""Keeps BLAS on one thread inside tasks. Its own threads would fight Dask's, and change the last bits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_counts_before: list[int] = []
_running = 0


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    # Recent threadpoolctl silently ignores every thread but the first that sets OpenBLAS's limit. Tasks come on any
    # thread, and `_lock` already keeps them in order, so this goes to the setter behind that rule.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit may belong to the whole process, so only the last task to end lifts it."""
    global _running
    with _lock:
        if not _running:
            _counts_before[:] = [library.get_num_threads() for library in _libraries()]
        _running += 1
        for library in _libraries():
            _set_threads(library, 1)
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                for library, count in zip(_libraries(), _counts_before, strict=True):
                    _set_threads(library, count)
