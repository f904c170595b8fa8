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
    # Recent threadpoolctl ignores every thread but the one that controls OpenBLAS. Tasks come on any thread, and
    # `_lock` keeps them in order, so each takes control and then gives it up.
    give_up_control = getattr(library, "clear_controlling_thread", lambda force: None)
    give_up_control(force=True)
    library.set_num_threads(count)
    give_up_control(force=True)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit may belong to the whole process, so only the last task to end lifts it."""
    global _running
    with _lock:
        if not _running:
            _counts_before[:] = [library.get_num_threads() for library in _libraries()]
        _running += 1
    try:
        with _lock:
            for library in _libraries():
                _set_threads(library, 1)
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                for library, count in zip(_libraries(), _counts_before, strict=True):
                    _set_threads(library, count)
