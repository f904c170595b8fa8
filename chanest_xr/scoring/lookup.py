"""Finds an estimator by what the user calls it."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.autoregressive import Autoregressive
from chanest_xr.estimators.genie import GenieLmmse
from chanest_xr.estimators.least_squares import LeastSquares
from chanest_xr.estimators.lmmse import Lmmse
from chanest_xr.estimators.pathfinder import Pathfinder
from chanest_xr.estimators.robust_mmse import RobustMmse
from chanest_xr.estimators.turbo import Turbo
from chanest_xr.networks.onnx import from_onnx
from chanest_xr.plugins import import_named


def _shipped_network(name: str) -> Any:
    from chanest_xr.learn import shipped_estimator

    return shipped_estimator(name)


ENTRY_POINT_GROUP = "chanest_xr.estimators"
BUILT_IN: dict[str, Callable[[], Any]] = {
    "ls": partial(LeastSquares, "ls"),
    "denoised_ls": partial(LeastSquares, "denoised_ls"),
    "robust_mmse": RobustMmse,
    "autoregressive": Autoregressive,
    "lmmse": Lmmse,
    "genie_lmmse": GenieLmmse,
    "best": Pathfinder,
    "pathfinder": Pathfinder,
    "best_no_tables": partial(Pathfinder, templates=False),
    "turbo": Turbo,
    "delay_net": partial(_shipped_network, "delay_net"),
    "delay_net_no_tables": partial(_shipped_network, "delay_net_no_tables"),
}
_BUILT_IN_PREFIX = "builtin:"
DEFAULTS = tuple(
    _BUILT_IN_PREFIX + name for name in ("ls", "denoised_ls", "robust_mmse", "lmmse", "best", "genie_lmmse")
)


def find_estimator(given: Any, any_grid: bool = False) -> tuple[str, Any]:
    """Return the name and the callable of an estimator, a class of one, a name, a checkpoint or an ONNX file.

    With `any_grid`, a checkpoint may run on other grids than it was trained for.
    """
    if isinstance(given, str | os.PathLike) and (path := os.fspath(given)).lower().endswith(".onnx"):
        return Path(path).name, from_onnx(path, any_grid=any_grid)
    if isinstance(given, os.PathLike):
        return _checkpoint(os.fspath(given), any_grid)
    if isinstance(given, str):
        return _by_name(given, any_grid)
    estimator = _checked(given)
    return str(getattr(estimator, "name", None) or getattr(estimator, "__name__", type(estimator).__name__)), estimator


def _by_name(name: str, any_grid: bool) -> tuple[str, Any]:
    if (plain := name.removeprefix(_BUILT_IN_PREFIX)) != name and plain in BUILT_IN:
        return plain, BUILT_IN[plain]()
    registered = sorted({entry.value for entry in entry_points(group=ENTRY_POINT_GROUP, name=name)})
    _refuse_ambiguous(name, registered)
    if name in BUILT_IN:
        return name, BUILT_IN[name]()
    if registered:
        return name, _checked(import_named(registered[0]))
    if "://" in name or Path(name).expanduser().is_dir():
        return _checkpoint(name, any_grid)
    if ":" in name and not name.startswith(_BUILT_IN_PREFIX):
        return name, _checked(import_named(name))
    known = [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]
    raise EstimatorError(
        f"There is no estimator {name}. Choose from {', '.join(known)}, "
        "or give module:name, an ONNX file, or the folder that `chanest train` wrote."
    )


def _refuse_ambiguous(name: str, registered: list[str]) -> None:
    spellings = [f"{_BUILT_IN_PREFIX}{name} for the built-in one"] if name in BUILT_IN else []
    spellings += [f"{value} for the one that a package registers" for value in registered]
    if spellings and (Path(name) / "checkpoint.json").exists():
        spellings.append(f"./{name} for the checkpoint in that folder")
    if len(spellings) > 1:
        raise EstimatorError(f"The estimator {name} is ambiguous. Write {', or '.join(spellings)}.")


def _checkpoint(folder: str, any_grid: bool) -> tuple[str, Any]:
    from chanest_xr.learn import load_checkpoint

    estimator = load_checkpoint(folder, any_grid=any_grid)
    if estimator.name not in BUILT_IN:
        return estimator.name, estimator
    # A row that is called `best` must be the built-in one.
    return f"./{folder}" if folder == estimator.name else folder, estimator


def _checked(given: Any) -> Any:
    """Return an estimator, made from its class if need be."""
    estimator = given
    if isinstance(given, type):
        try:
            estimator = given()
        except Exception as error:  # The user's constructor can raise anything.
            raise EstimatorError(f"Cannot make a {given.__name__}: {type(error).__name__}: {error}") from error
    if not callable(estimator):
        raise EstimatorError(f"{given} is not an estimator: it must be callable with an Observation.")
    if _is_bare_network(estimator):
        raise EstimatorError(
            f"{type(estimator).__name__} is a bare torch.nn.Module, but an estimator takes an Observation. Wrap it: "
            "chanest_xr.learn.as_estimator(module, trained_on=...). If it does take one, give it `side_info = ()`."
        )
    return estimator


def _is_bare_network(estimator: Any) -> bool:
    """Say whether this is a PyTorch module that declares nothing of the estimators' protocol."""
    # No module can exist before torch is imported.
    torch = sys.modules.get("torch")
    declares = any(hasattr(estimator, attribute) for attribute in ("side_info", "needs_pilots", "needs_received"))
    return torch is not None and isinstance(estimator, torch.nn.Module) and not declares
