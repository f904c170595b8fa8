"""Turns the `progress=` argument of a long call into a bar, calls of the user's function, or nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from chanest_xr.errors import ChanestError

Progress = bool | Callable[[int, int], None] | None
"""True shows a bar in a terminal or a notebook, and False hides it. A function is given the work done and the total."""


class ProgressBar:
    """Counts work. It is itself a function of the work done and the total, so it can be passed on as `progress=`."""

    def __init__(self, label: str, stream: TextIO | None, callback: Callable[[int, int], None] | None) -> None:
        self.done = 0
        self.total = 0
        self._label = label
        self._stream = stream
        self._callback = callback
        self._drawn: Any = None

    def __call__(self, done: int, total: int) -> None:
        """Set the count. The bar appears at the first call, and what is done by then does not count in its speed."""
        self.done, self.total = done, total
        if self._callback:
            self._callback(done, total)
        if self._stream and self._drawn is None:
            from tqdm import tqdm

            self._drawn = tqdm(desc=self._label, initial=done, total=total, file=self._stream, unit="", miniters=0)
        elif self._stream:
            self._drawn.total = total
            self._drawn.update(done - self._drawn.n)

    def advance(self, count: int = 1) -> None:
        self(self.done + count, self.total)

    def note(self, text: str) -> None:
        """Show a few words at the bar's end, such as the latest loss."""
        if self._drawn is not None:
            self._drawn.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        if self._drawn is not None:
            self._drawn.close()


def _watched_stream() -> TextIO | None:
    """Return where a person would see a bar. A notebook paints stderr red, and a pipe or a log has no use for one."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


@contextmanager
def progress_bar(progress: Progress, label: str, total: int | None = None) -> Iterator[ProgressBar]:
    """Yield a counter for a public call's `progress` argument. Given `total`, it starts at once, from zero."""
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise ChanestError(f"progress is {progress!r}, but must be True, False or a function of (done, total).")
    bar = ProgressBar(label, _watched_stream() if progress is True else None, progress if callable(progress) else None)
    try:
        if total is not None:
            bar(0, total)
        yield bar
    finally:
        bar.close()
