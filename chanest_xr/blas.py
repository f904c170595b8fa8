"""Keeps BLAS on one thread inside tasks. Its own threads would fight Dask's, and change the last bits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[Any] = []
_running = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit belongs to the whole process, so the first task to start sets it and the last to end lifts it."""
    global _running
    with _lock:
        if not _running:
            _limits.append(_controller().limit(limits=1, user_api="blas"))
        _running += 1
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _limits.pop().restore_original_limits()
