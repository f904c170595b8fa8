"""Finds the object that a user names as `module:name`."""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from chanest_xr.errors import EstimatorError


def import_named(name: str) -> Any:
    """Import `module` or `module:name`. As with `python -m`, the module may be a file in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    module, colon, attribute = name.partition(":")
    try:
        return resolve_name(module.removesuffix(".py") + colon + attribute)
    except Exception as error:  # The user's module can raise anything.
        raise EstimatorError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
