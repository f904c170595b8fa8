"""Makes an estimator of a run's folder."""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

import torch
from torch import nn

from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn import checkpoints
from chanest_xr.learn.checkpoints import BestWeights, Description
from chanest_xr.learn.computation import response, same_response
from chanest_xr.learn.estimator import NetworkEstimator
from chanest_xr.learn.inputs import Inputs, names_read
from chanest_xr.learn.lineage import Lineage, remember
from chanest_xr.learn.models import MODELS
from chanest_xr.learn.networks import Device, load_weights, pick_device, with_weights
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.patterns import CombPilots
from chanest_xr.store.location import Location


def _known_model(name: str, folder: Location) -> Any:
    """A file must not decide what code runs, so a user's class is looked for only in modules already imported."""
    if name in MODELS:
        return name
    module, _, attribute = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if isinstance(found, nn.Module) or (isinstance(found, type) and issubclass(found, nn.Module)):
        return found
    raise EstimatorError(
        f"{folder} holds the weights of {name}, and a checkpoint never imports code. Import that class's module first "
        f"(--import {module} on the command line), or call load_checkpoint(folder, model=...)."
    )


def folder_name(folder: Location) -> str:
    """Return the last part of a path or URL, after either kind of slash."""
    return PureWindowsPath(str(folder).rsplit("://", 1)[-1]).name


def _with_antennas(grid: Grid, rx: int, tx: int) -> Grid:
    """Antenna t gets port t, unless the count of transmit antennas stays as it is."""
    pattern = grid.pattern
    if isinstance(pattern, Dmrs) and tx != grid.tx:
        pattern = replace(pattern, ports=tuple(range(tx)))
    elif isinstance(pattern, CombPilots):
        pattern = replace(pattern, antennas=tx)
    return replace(grid, rx=rx, tx=tx, frame=replace(grid.frame, pilots=pattern) if grid.frame and pattern else None)


def _on_grid(model: Any, best: BestWeights, grid: Grid) -> nn.Module:
    try:
        return with_weights(model, best.weights, grid)
    except EstimatorError as error:
        raise NotApplicable(f"its model cannot take this grid. {error}") from None


@dataclass(frozen=True)
class Checkpoint:
    """All that a folder says of its best network."""

    folder: Location
    description: Description
    best: BestWeights
    lineage: Lineage

    @classmethod
    def read(cls, folder: Location) -> "Checkpoint":
        description = checkpoints.read_description(folder)
        if description is None:
            raise EstimatorError(f"{folder} is not a checkpoint: it has no {checkpoints.DESCRIPTION}.")
        best = BestWeights.read(folder)
        if best is None:
            raise EstimatorError(f"{folder} has no weights yet. Run the same `chanest train` again.")
        return cls(folder, description, best, checkpoints.read_lineage(folder, description))

    @property
    def grid(self) -> Grid:
        return checkpoints.grid_from(self.description["grid"])

    @property
    def _setup(self) -> str:
        shared = {key: self.description.get(key) for key in ("model", "operations", "reads", "data", "budget")}
        earlier = [training.trained_on for training in self.lineage[:-1]]
        return checkpoints.digest([shared, earlier, self.description["settings"] | {"seed": None}])

    def _check_response(self, network: nn.Module, inputs: Inputs, device: torch.device) -> None:
        if self.best.response and not same_response(self.best.response, response(network, inputs, self.grid, device)):
            raise EstimatorError(
                f"The weights in {self.folder} fit this model, but it computes something else with them than the one "
                "that was trained. Pass the model as it was then, as load_checkpoint(folder, model=...)."
            )

    def estimator(
        self, model: Any, grid: Grid | None = None, any_grid: bool = False, device: Device = None
    ) -> NetworkEstimator:
        """Return the estimator. If `model` is an instance, it gets the weights too."""
        description = self.description
        source = _known_model(description["model"], self.folder) if model is None else model
        grid = grid or self.grid
        target = pick_device(device)
        network = with_weights(source, self.best.weights, grid).to(target)
        names = names_read(network, description.get("reads"))
        inputs = Inputs(names, description["settings"]["normalize"], description.get("examples", {}))
        if grid == self.grid:
            self._check_response(network, inputs, target)
        if isinstance(model, nn.Module):
            load_weights(model, self.best.weights)
            remember(model, self.lineage)

        for_grid = partial(_on_grid, network if isinstance(source, nn.Module) else source, self.best)
        name = folder_name(self.folder)
        estimator = NetworkEstimator(name, network, inputs, grid, self.lineage, target, for_grid if any_grid else None)
        estimator.model_name = description["model"].rpartition(":")[2]
        estimator.setup = self._setup
        return estimator


def load_checkpoint(
    folder: str | os.PathLike[str],
    model: Any = None,
    *,
    antennas: tuple[int, int] | None = None,
    any_grid: bool = False,
    device: Device = None,
) -> NetworkEstimator:
    """Return the estimator of a run's best weights.

    Parameters
    ----------
    model
        The network to fill, if it is your own. The estimator keeps a copy.
    antennas
        As (rx, tx), moves a network whose links share their weights to data with other antenna counts.
    any_grid
        Let it run on any grid, pilots and antennas that the model can take with these weights.
    """
    checkpoint = Checkpoint.read(Location.of(folder))
    grid = _with_antennas(checkpoint.grid, *antennas) if antennas else None
    return checkpoint.estimator(model, grid, any_grid, device)
