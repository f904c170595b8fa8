"""The ChanEst channel-estimation dataset: generate it, open it, analyse it and compare estimators on it."""

import sys
from importlib import import_module
from typing import Any

import lazy_loader

from chanest_xr.fields import CONDITIONS

# The names in `__init__.pyi` load on first use, so that `chanest --help` does not wait for xarray and Dask.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "learn"]  # `import *` must work without torch.


def _add_accessor_to_xarray() -> None:
    if "xarray" in sys.modules:
        import_module("chanest_xr.accessor")


def __getattr__(name: str) -> Any:
    # Every condition can be imported, as `snr` is. Only the best known are listed for editors.
    found = getattr(import_module("chanest_xr.dataset.selection"), name) if name in CONDITIONS else _load(name)
    _add_accessor_to_xarray()
    return found


_add_accessor_to_xarray()
