"""The ChanEst channel-estimation dataset: generate it, open it, analyse it and compare estimators on it."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from chanest_xr.version import __version__ as __version__

if TYPE_CHECKING:
    from chanest_xr.analysis import Results as Results
    from chanest_xr.analysis import analyze as analyze
    from chanest_xr.analysis import benchmark as benchmark
    from chanest_xr.analysis import estimate as estimate
    from chanest_xr.analysis import fit as fit
    from chanest_xr.bundled import catalog_path as catalog_path
    from chanest_xr.errors import ChanestError as ChanestError
    from chanest_xr.estimators.protocol import Estimator as Estimator
    from chanest_xr.estimators.protocol import Observation as Observation
    from chanest_xr.exchange.exporting import export_file as export_file
    from chanest_xr.exchange.importing import import_file as import_file
    from chanest_xr.exchange.publishing import publish as publish
    from chanest_xr.exchange.verifying import verify as verify
    from chanest_xr.generation.lazy import simulate as simulate
    from chanest_xr.generation.opening import open_dataset as open_dataset
    from chanest_xr.generation.run import generate as generate
    from chanest_xr.recipe import Recipe as Recipe
    from chanest_xr.reporting.report import report as report

# Names load on first use, so that `chanest --help` does not wait for xarray and Dask.
_HOMES = {
    "Results": "analysis",
    "analyze": "analysis",
    "benchmark": "analysis",
    "estimate": "analysis",
    "fit": "analysis",
    "export_file": "exchange.exporting",
    "import_file": "exchange.importing",
    "publish": "exchange.publishing",
    "verify": "exchange.verifying",
    "report": "reporting.report",
    "ChanestError": "errors",
    "Estimator": "estimators.protocol",
    "Observation": "estimators.protocol",
    "Recipe": "recipe",
    "catalog_path": "bundled",
    "generate": "generation.run",
    "open_dataset": "generation.opening",
    "simulate": "generation.lazy",
}
__all__ = sorted(_HOMES)

if "xarray" in sys.modules:
    import_module("chanest_xr.accessor")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chanest_xr' has no attribute {name!r}")
    import_module("chanest_xr.accessor")
    return getattr(import_module(f"chanest_xr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
