"""PyTorch networks as estimators: from the user's own loop, from a checkpoint, or with the weights that we ship."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import nn

from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.provenance import Lineage, Training, distinct
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn import modules
from chanest_xr.learn.checkpoints import Checkpoint, read_tensors
from chanest_xr.learn.flops import count_flops
from chanest_xr.learn.lineage import lineage_of, mark, remember
from chanest_xr.learn.models import MODELS
from chanest_xr.learn.models.delay_net import DelayNet
from chanest_xr.learn.models.links import most_elements
from chanest_xr.learn.modules import CPU, Device, as_arguments, copy_of, with_weights
from chanest_xr.networks.estimator import NetworkEstimator, TrainingData
from chanest_xr.networks.signature import Signature
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.patterns import CombPilots
from chanest_xr.store.location import Location

SHIPPED_WEIGHTS = "delay_net.safetensors"
_SHIPPED_FOLDER = Location.of(Path(__file__).parent / "models")
_USES_TABLES = {"delay_net": True, "delay_net_no_tables": False}
# The Doppler is the most that the weights were trained for. With both at their limits they still beat `ls`.
_SHIPPED_LIMITS = {"doppler": 1 / 12, "frequency_offset": 1 / 30}
_MOST_GRIDS_KEPT = 64


class TorchEstimator(NetworkEstimator):
    """A copy of a PyTorch network. One that was built from a grid is built again for each other grid, cell and slot."""

    def __init__(
        self,
        name: str,
        network: nn.Module,
        signature: Signature,
        grid: Grid | None,
        lineage: Lineage,
        any_grid: bool,
        device: Device,
        source: Callable[..., nn.Module] | None = None,
    ) -> None:
        super().__init__(name, signature, grid, lineage, any_grid)
        self.device = modules.pick_device(device)
        self._network = copy_of(network).to(self.device).eval()
        self._factory = source if modules.takes_grid(source) else getattr(self._network, "for_grid", None)
        self._rebuilt: dict[Grid, nn.Module] = {}
        self.parameters = sum(parameter.numel() for parameter in self._network.parameters())
        on_cpu = getattr(self._network, "cpu_batch_elements", self.pass_elements)
        self.pass_elements = on_cpu if self.device.type == "cpu" else most_elements(self.device)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rebuilt": {}}

    @cached_property
    def model(self) -> nn.Module:
        """A copy of the network, to inspect or to train further. Changing it leaves this estimator as it is."""
        return self.copy_of_network()

    def copy_of_network(self, grid: Grid | None = None) -> nn.Module:
        network = copy_of(self.network_for(grid) if grid else self._network)
        remember(network, self.lineage)
        return network

    @cached_property
    def flops(self) -> int | None:
        """For one sample of the grid that it was trained on, if that is known."""
        return self.flops_on(self.grid) if self.grid else None

    def flops_on(self, grid: Grid) -> int | None:
        try:
            return count_flops(self.network_for(grid), as_arguments(self.signature.made_up(grid, 1), CPU))
        except Exception:  # A user's network may refuse made-up input in any way, and still serve real samples.
            return None

    def network_for(self, grid: Grid) -> nn.Module:
        """Return the network that serves a grid. All of them share this estimator's weights."""
        if self._factory is None or grid == self.grid:
            return self._network
        if grid not in self._rebuilt:
            if len(self._rebuilt) == _MOST_GRIDS_KEPT:
                self._rebuilt.popitem()
            try:
                network = with_weights(self._factory, modules.weights_of(self._network), grid, share=True)
            except NotApplicable:
                raise
            except EstimatorError as error:
                raise NotApplicable(f"its model cannot take this grid. {error}") from None
            self._rebuilt[grid] = network.to(self.device).eval()
        return self._rebuilt[grid]

    def forward(self, arguments: list[np.ndarray], grid: Grid) -> FloatArray:
        network = self.network_for(grid)
        with torch.no_grad():
            return modules.forward(network, as_arguments(arguments, self.device), self.signature.target).cpu().numpy()


def as_estimator(
    module: nn.Module,
    *,
    trained_on: Any = None,
    reads: str | Sequence[str] | None = None,
    target: str | None = None,
    name: str | None = None,
    normalize: bool | None = None,
    budget: str | None = None,
    any_grid: bool = False,
    device: Device = None,
) -> TorchEstimator:
    """Return the estimator of a network from your own loop. It keeps a copy of the weights as they are now.

    Parameters
    ----------
    module
        It takes what it `reads`, shaped as the loader gives it, and returns (batch, channel, symbol, subcarrier).
    trained_on
        A Dataset, a loader, a list of them, or "unknown". Every sample counts as seen, so name the validation data too.
    reads
        Fields and conditions, such as `("h_input", "snr")`. By default the module's `reads`, or else `h_input`.
    target
        `channel`, or `bits` if it returns LLRs. By default the module's `target`, or else `channel`.
    name
        What results call it. By default the name of its class.
    normalize
        Whether it was trained on normalised samples. By default the loader says.
    budget
        What results say of its training, such as "50 epochs".
    any_grid
        Let it run on other grids and pilots than those of `trained_on`.
    device
        By default the one that the module is on.
    """
    if not isinstance(module, nn.Module):
        raise EstimatorError(f"as_estimator needs a torch.nn.Module, not a {type(module).__name__}.")
    data = TrainingData.of(trained_on)
    network = modules.unwrapped(module)
    signature = modules.signature_of(network, reads, target, data.normalized if normalize is None else normalize)
    signature = signature if data.dataset is None else signature.with_examples(data.dataset)
    lineage = distinct([*lineage_of(network), *data.lineage])
    mark(network, lineage)
    device = device or next((parameter.device for parameter in network.parameters()), "cpu")
    name = name or type(network).__name__
    estimator = TorchEstimator(name, network, signature, data.grid, lineage, any_grid, device)
    estimator.training_budget = budget
    return estimator


def _known_model(name: str, folder: Location) -> Any:
    """A file must not decide what code runs, so a user's class is looked for only in modules already imported."""
    module, _, attribute = name.partition(":")
    found = MODELS.get(name) or getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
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
    """Layer t gets port t, unless the count of layers stays as it is."""
    frame = grid.frame
    if frame and tx != grid.tx:
        by_kind: dict[type, Any] = {Dmrs: {"ports": tuple(range(tx))}, CombPilots: {"antennas": tx}}
        frame = replace(frame, pilots=replace(frame.pilots, **by_kind.get(type(frame.pilots), {"layers": tx})))
    return replace(grid, rx=rx, tx=tx, frame=frame)


def estimator_of(
    checkpoint: Checkpoint, source: Any, device: Device, antennas: tuple[int, int] | None = None, any_grid: bool = False
) -> TorchEstimator:
    """Return a checkpoint's estimator. If `source` is an instance, it gets the weights too."""
    description, settings = checkpoint.description, checkpoint.description.settings
    trained_for = Grid.from_dict(description.grid)
    grid = _with_antennas(trained_for, *antennas) if antennas else trained_for
    device = modules.pick_device(device)
    network = with_weights(source, checkpoint.weights, grid).to(device)
    signature = modules.signature_of(network, description.reads, settings.target, settings.normalize)
    signature = replace(signature, examples=description.examples)
    noted = checkpoint.response if grid == trained_for else None
    if noted and not modules.nearly_equal(noted, modules.response(network, signature, grid, device)):
        raise EstimatorError(
            f"The weights in {checkpoint.folder} fit this model, but it computes something else with them than the one "
            "that was trained. Pass the model as it was then, as load_checkpoint(folder, model=...)."
        )
    if isinstance(source, nn.Module):
        modules.load_weights(source, checkpoint.weights)
        remember(source, checkpoint.lineage)
    name = folder_name(checkpoint.folder)
    estimator = TorchEstimator(name, network, signature, grid, checkpoint.lineage, any_grid, device, source)
    estimator.model_name = description.model.rpartition(":")[2]
    estimator.setup = checkpoint.setup
    return estimator


def load_checkpoint(
    folder: str | os.PathLike[str],
    model: Any = None,
    *,
    antennas: tuple[int, int] | None = None,
    any_grid: bool = False,
    device: Device = None,
) -> TorchEstimator:
    """Return the estimator of a run's best weights.

    A model that gives another answer to fixed noise than the one that was trained is refused.

    Parameters
    ----------
    folder
        What `train` wrote: a path or a URL.
    model
        The network to fill, if it is your own. The estimator keeps a copy.
    antennas
        As (rx, tx), moves a network whose links share their weights to data with other antenna counts.
    any_grid
        Let it run on any grid, pilots and antennas that the model can take with these weights.
    device
        By default CUDA, MPS or the CPU, whichever comes first.
    """
    checkpoint = Checkpoint.read(Location.of(folder))
    name = checkpoint.description.model
    source = _known_model(name, checkpoint.folder) if model is None else modules.find_model(model)
    return estimator_of(checkpoint, source, device, antennas, any_grid)


def _layout(grid: Grid) -> tuple[object, ...]:
    """Return all of a grid that the shipped weights depend on. They count delay and time in symbols."""
    pilots = grid.pilots
    return grid.subcarriers, grid.symbols, pilots.kind, pilots.spacing, tuple(pilots.symbols), pilots.code_symbols


def _shipped_delay_net(trained_for: Grid, tables: bool, grid: Grid) -> nn.Module:
    network = DelayNet(grid, tables=tables)
    if _layout(grid) != _layout(trained_for):
        symbols = " and ".join(map(str, trained_for.pilots.symbols))
        raise NotApplicable(
            f"its weights serve {trained_for.subcarriers} subcarriers by {trained_for.symbols} symbols, with the "
            f"type 2 DM-RS of chanest_fr3 on symbols {symbols}. Train it for this grid with "
            "`chanest train RECIPE --model delay_net --fresh --clip-norm 1 -o FOLDER`, and score that folder."
        )
    return network


def shipped_estimator(name: str = "delay_net", *, device: Device = None) -> TorchEstimator:
    """Return `delay_net` or `delay_net_no_tables` with the package's weights. They serve any number of antennas."""
    if name not in _USES_TABLES:
        raise EstimatorError(f"There are no shipped weights for {name}. Choose from {', '.join(_USES_TABLES)}.")
    if (found := read_tensors(_SHIPPED_FOLDER, SHIPPED_WEIGHTS)) is None:
        raise EstimatorError(f"{_SHIPPED_FOLDER / SHIPPED_WEIGHTS} is missing. Install chanest_xr again.")
    weights, notes = found
    grid = Grid.from_dict(notes["grid"])
    factory = partial(_shipped_delay_net, grid, _USES_TABLES[name])
    lineage = (Training(notes["trained_on"], budget=notes["budget"]),)
    network = with_weights(factory, weights, grid)
    estimator = TorchEstimator(name, network, Signature(("h_pilot",)), grid, lineage, True, device, factory)
    estimator.limits_in_spacings = _SHIPPED_LIMITS
    return estimator
