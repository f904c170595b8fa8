"""The optimiser with its schedule, gradient clipping and mixed precision."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from chanest_xr.errors import EstimatorError

PRECISIONS = ("float32", "bfloat16", "float16")
OptimizerSource = Optimizer | Callable[..., Optimizer] | None
SchedulerSource = LRScheduler | Callable[[Optimizer], Any] | None


def _optimizer(source: OptimizerSource, network: nn.Module, learning_rate: float) -> Optimizer:
    if isinstance(source, Optimizer):
        own = set(map(id, network.parameters()))
        if not all(id(parameter) in own for group in source.param_groups for parameter in group["params"]):
            raise EstimatorError(
                "The optimizer holds another network's parameters. Pass the module that it was made for, "
                "or a function that makes it, such as functools.partial(torch.optim.AdamW, weight_decay=0.01)."
            )
        return source
    make: Callable[..., Any] = source or torch.optim.Adam
    has_rate = isinstance(make, partial) and "lr" in make.keywords
    options = {"lr": learning_rate} if "lr" in inspect.signature(make).parameters and not has_rate else {}
    optimizer = make(list(network.parameters()), **options)
    if not isinstance(optimizer, Optimizer):
        raise EstimatorError(f"optimizer(parameters) must return a torch optimiser, not a {type(optimizer).__name__}.")
    return optimizer


def _plain(value: Any) -> Any:
    """Return a hyperparameter as JSON gives it back. A function or an object is known by its type."""
    if isinstance(value, Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | None) else type(value).__name__


class ScheduledOptimizer:
    """Takes the steps of a training run, and can be put back to the end of any epoch."""

    def __init__(
        self,
        network: nn.Module,
        device: torch.device,
        *,
        optimizer: OptimizerSource,
        learning_rate: float,
        scheduler: SchedulerSource,
        schedule_per: str | None,
        clip_norm: float | None,
        precision: str,
    ) -> None:
        for name, value in [("learning_rate", learning_rate), ("clip_norm", clip_norm)]:
            if value is not None and not 0 < value < math.inf:
                raise EstimatorError(f"{name} is {value}, but must be above zero.")
        if precision not in PRECISIONS:
            raise EstimatorError(f"precision is {precision}, but must be one of {', '.join(PRECISIONS)}.")
        self._parameters = list(network.parameters())
        self._device = device
        self._clip_norm = clip_norm
        self._precision = precision
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
        self._optimizer = _optimizer(optimizer, network, learning_rate)
        self._scheduler = self._scheduled(scheduler)
        self._per_update = self._steps_per_update(schedule_per)
        self.settings = {
            "optimizer": {"name": type(self._optimizer).__name__, "groups": self._hyperparameters()},
            "scheduler": self._scheduler and type(self._scheduler).__name__,
            "clip_norm": clip_norm,
            "precision": precision,
        }

    def _scheduled(self, source: SchedulerSource) -> Any:
        if isinstance(source, LRScheduler | ReduceLROnPlateau):
            if source.optimizer is not self._optimizer or source.last_epoch > 0:
                raise EstimatorError(
                    "The scheduler belongs to another optimiser, or has been used. Pass a function that makes it, "
                    "such as lambda optimizer: StepLR(optimizer, 10)."
                )
            return source
        return source and source(self._optimizer)

    def _steps_per_update(self, schedule_per: str | None) -> bool:
        if schedule_per not in (None, "epoch", "update"):
            raise EstimatorError(f"schedule_per is {schedule_per}, but must be epoch or update.")
        if schedule_per is None or isinstance(self._scheduler, ReduceLROnPlateau | None):
            return isinstance(self._scheduler, OneCycleLR | CyclicLR)
        return schedule_per == "update"

    def _hyperparameters(self) -> list[dict[str, Any]]:
        return [
            {key: len(value) if key == "params" else _plain(value) for key, value in group.items()}
            for group in self._optimizer.param_groups
        ]

    @property
    def learning_rate(self) -> float:
        return float(self._optimizer.param_groups[0]["lr"])

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self._precision != "float32"
        return torch.autocast(self._device.type, getattr(torch, self._precision) if mixed else None, enabled=mixed)

    def start_update(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def finish_update(self) -> None:
        if self._clip_norm:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._parameters, self._clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        if self._per_update:
            self._scheduler.step()

    def finish_epoch(self, validation_loss: float) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(validation_loss)
        elif self._scheduler and not self._per_update:
            self._scheduler.step()

    def replay(self, history: Sequence[Mapping[str, float]], updates: int) -> bool:
        """Bring the schedule to the end of `history`, and say whether it gave the learning rates that are noted there.

        That needs no pickle, and it shows a change even to a schedule that is a function.
        """
        same = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for epoch in history:
                for _ in range(updates if self._per_update else 0):
                    self._scheduler.step()
                self.finish_epoch(epoch["validation_loss"])
                same &= math.isclose(self.learning_rate, epoch["learning_rate"], rel_tol=1e-6)
        return same

    def state(self) -> dict[str, Any]:
        saved = self._optimizer.state_dict()
        groups = [
            {key: value for key, value in group.items() if isinstance(value, int | float | Tensor)}
            for group in saved["param_groups"]
        ]
        moments = {str(index): values for index, values in saved["state"].items()}
        return {"optimizer": moments, "groups": groups, "scaler": self._scaler.state_dict()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        groups = self._optimizer.state_dict()["param_groups"]
        for group, numbers in zip(groups, state["groups"], strict=True):
            group.update(numbers)
        moments = {int(index): values for index, values in state["optimizer"].items()}
        self._optimizer.load_state_dict({"state": moments, "param_groups": groups})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
