"""Builds a network from its name, and makes a trained one an estimator."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.learn.models import MODELS
from chanest_xr.learn.objectives import reads
from chanest_xr.metrics import rms_scale
from chanest_xr.packing import pack_links, unpack_links
from chanest_xr.plugins import import_named

# Resource elements in one forward pass. Wider batches leave the cache on a CPU.
_BATCH_ELEMENTS = 40_000


def pick_device(name: str | None = None) -> torch.device:
    """Return the named device, or else CUDA, MPS or the CPU: the first that there is."""
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise EstimatorError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from None


def build(model: Any, grid: Grid) -> nn.Module:
    """Return the network of a built-in name, a `module:name`, a class or a factory. An instance is returned as it is.

    A class or a factory with a parameter `grid` is given the `Grid`.
    """
    source = model
    if isinstance(model, str):
        if model not in MODELS and ":" not in model:
            raise EstimatorError(f"There is no model {model}. Choose from {', '.join(MODELS)}, or give module:name.")
        source = MODELS.get(model) or import_named(model)
    try:
        if callable(source) and not isinstance(source, nn.Module):
            source = source(**{"grid": grid} if "grid" in inspect.signature(source).parameters else {})
    except NotApplicable as error:
        raise NotApplicable(f"Cannot build {model}: {error}") from None
    except TypeError as error:
        raise EstimatorError(f"Cannot build {model}: {error}. Pass an instance instead.") from error
    if not isinstance(source, nn.Module):
        raise EstimatorError(f"{model} is not a torch.nn.Module.")
    return source


class NetworkEstimator:
    """A trained network. It knows the samples that it was trained and validated on, so no benchmark tests on them."""

    def __init__(
        self, name: str, model: nn.Module, grid: Grid, normalize: bool, seeds: IntArray, trained_on: dict[str, Any]
    ) -> None:
        self.name, self.fitted_grid, self.training_seeds, self.trained_on = name, grid, seeds, trained_on
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.needs_pilots = reads(model) == "h_pilot"
        self.device, self._normalize = pick_device(), normalize
        self.model = model.to(self.device).eval()

    def __call__(self, observation: Observation) -> ComplexArray:
        grid = observation.grid
        given = pack_links(observation.h_pilot if self.needs_pilots else observation.h_input)
        scale = rms_scale(observation.h_input).ravel() if self._normalize else np.ones(len(given), np.float32)
        inputs = torch.from_numpy(np.ascontiguousarray((given.T / scale).T))
        with torch.inference_mode():
            parts = inputs.split(max(1, _BATCH_ELEMENTS // int(np.prod(grid.shape))))
            outputs = torch.cat([self.model(part.to(self.device)).cpu() for part in parts])
        return unpack_links(outputs.numpy() * scale[:, None, None, None], grid.tx, grid.rx)
