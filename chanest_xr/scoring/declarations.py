"""All that an estimator says of itself, read once from its optional attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.provenance import TrainedOn
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import SIDE_INFORMATION, Grid
from chanest_xr.fields import CONDITIONS


@dataclass(frozen=True, eq=False)
class Declarations:
    """Each field is the attribute of that name, which `estimators.protocol.Estimator` explains, or its default."""

    side_info: tuple[str, ...]
    optional_side_info: tuple[str, ...]
    reads: tuple[str, ...]
    needs_pilots: bool
    needs_received: bool
    whole_frame: bool
    thread_safe: bool
    fit_resets: bool
    parameters: int | None
    flops: int | None
    flops_on: Callable[[Grid], int | None] | None
    """Stands in for `flops`, if it serves several grids."""
    limits: Callable[[Grid], Mapping[str, float]] | None
    """The largest magnitude of each condition that it serves."""
    fingerprint: str
    """Stands for its code and state, in a sweep that goes on."""
    note: str
    model_name: str
    setup: str
    """Equal for runs of one model that differ only in their seed."""
    training_budget: str
    fitted_grid: Grid | None
    training_seeds: IntArray
    """The overlap keys of the samples that it has seen."""
    trained_on: TrainedOn

    @classmethod
    def of(cls, estimator: Any, name: str) -> Self:
        def declared(attribute: str, default: Any = None) -> Any:
            value = getattr(estimator, attribute, None)
            return default if value is None else value

        trained_on = declared("trained_on")
        return cls(
            side_info=_allowed_conditions(_names(declared("side_info", ())), name),
            optional_side_info=_allowed_conditions(_names(declared("optional_side_info", ())), name),
            reads=tuple(tensor for tensor in _names(declared("reads", ())) if tensor not in CONDITIONS),
            needs_pilots=bool(declared("needs_pilots")),
            needs_received=bool(declared("needs_received")),
            whole_frame=bool(declared("whole_frame")),
            thread_safe=bool(declared("thread_safe")),
            fit_resets=bool(declared("fit_resets")),
            parameters=_count(declared("parameters")),
            flops=_count(declared("flops")),
            flops_on=declared("flops_on"),
            limits=limits if callable(limits := declared("limits")) else None,
            fingerprint=str(declared("fingerprint", "")),
            note=str(declared("note", "")),
            model_name=str(declared("model_name", "")),
            setup=str(declared("setup", "")),
            training_budget=str(declared("training_budget", "")),
            fitted_grid=declared("fitted_grid"),
            training_seeds=np.asarray(declared("training_seeds", ()), np.int64),
            trained_on=trained_on if isinstance(trained_on, dict | None) else str(trained_on),
        )


def _names(declared: Any) -> tuple[str, ...]:
    return (declared,) if isinstance(declared, str) else tuple(declared)


def _count(declared: Any) -> int | None:
    """Anything but a number is no count: a network's `parameters`, for one, is a method."""
    is_number = isinstance(declared, int | float | np.integer | np.floating)
    return round(declared) if is_number and np.isfinite(declared) else None


def _allowed_conditions(side_info: tuple[str, ...], name: str) -> tuple[str, ...]:
    for condition in side_info:
        if condition not in SIDE_INFORMATION:
            raise EstimatorError(
                f"Estimator {name} declares {condition} in side_info, but may declare only "
                f"{', '.join(SIDE_INFORMATION)}. The rest would give the label away."
            )
    return side_info
