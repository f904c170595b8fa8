"""Compiles loops with Numba. Importing it takes a while, so nothing that `import` or `generate` loads may use this."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    # Sums may be reordered and divisions are not checked, or no loop would use vector instructions.
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    # A call that is not inlined counts references to its arrays, which can cost as much as its loop.
    "forceinline": True,
}


def compiled(function: Function) -> Function:
    """Compile a function at its first call, to run without the GIL, and keep the result on disk if that is possible.

    Numba notices changes only in a function's own file, so compiled functions must not call those of another.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return cast(Function, numba.njit(**_OPTIONS)(function))
