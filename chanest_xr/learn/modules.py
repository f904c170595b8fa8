"""Builds, places, copies and calls PyTorch modules, and reads and sets their weights."""

import copy
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid, Output
from chanest_xr.learn.distributed import launched_ranks
from chanest_xr.learn.models import MODELS
from chanest_xr.networks.signature import TARGETS, Signature, as_names, fixed_noise
from chanest_xr.plugins import import_named

Weights = dict[str, Tensor]
Device = str | torch.device | None
CPU = torch.device("cpu")
# `torch.compile` keeps the module or the function that it wraps under these names, and offers no public way back.
_COMPILED = "_orig_mod"
_COMPILED_FUNCTION = "_torchdynamo_orig_callable"
_PROJECTIONS = 32
# GPUs round convolutions to ten bits by default.
_RESPONSE_TOLERANCE = 5e-3


def pick_device(name: Device = None) -> torch.device:
    """Return the named device, or else CUDA, MPS or the CPU. Under `torchrun`, each rank has its own GPU."""
    # Ranks cannot exchange tensors that are on MPS.
    has_mps = torch.backends.mps.is_available() and launched_ranks().total == 1
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu")
    if str(name) == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise EstimatorError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from None


@contextmanager
def seeded(device: torch.device, *entropy: int) -> Iterator[None]:
    """Seed the CPU and one device for a while, and leave every random state as it was."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            getattr(torch, device.type).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def as_tensor(values: np.ndarray, pinned: bool = False) -> Any:
    """Return numbers as a tensor, and anything else as a list."""
    if values.dtype.kind not in "fiubc":
        return values.tolist()
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor.pin_memory() if pinned else tensor


def moved(value: Any, device: torch.device) -> Any:
    """Move a tensor, without waiting if it goes to a CUDA device. Lists of labels stay as they are."""
    return value.to(device, non_blocking=device.type == "cuda") if isinstance(value, Tensor) else value


def as_arguments(arrays: Sequence[np.ndarray], device: torch.device) -> list[Any]:
    return [moved(as_tensor(values), device) for values in arrays]


def forward(network: nn.Module, arguments: Sequence[Any], target: str) -> Tensor:
    """Return a network's output in single precision. It may have put that in an `Output`."""
    output = network(*arguments)
    if isinstance(output, Output):
        output = output.llr if target == "bits" else output.channel
    if not isinstance(output, Tensor) or output.is_complex():
        raise EstimatorError(f"The model must return one real tensor: its estimate of the {target}.")
    return output.float()


def signature_of(
    network: nn.Module, reads: str | Sequence[str] | None, target: str | None, normalize: bool = False
) -> Signature:
    """What is not given comes from the network's attributes `reads`, `side_info` and `target`."""
    network = unwrapped(network)
    declared = as_names(getattr(network, "reads", "h_input")) + as_names(getattr(network, "side_info", ()))
    own_target = getattr(network, "target", None)
    if isinstance(own_target, str) and own_target in TARGETS:
        if target not in (None, own_target):
            raise EstimatorError(f"target is {target}, but {type(network).__name__} gives {own_target}.")
        target = own_target
    reads = tuple(dict.fromkeys(declared)) if reads is None else as_names(reads)
    return Signature(reads, target or "channel", normalize)


def response(network: nn.Module, signature: Signature, grid: Grid, device: torch.device) -> list[float]:
    """Return a few numbers that sum up the network's answer to fixed noise. This leaves it in evaluation mode.

    Neither its class nor its weights' shapes say what a network computes, but this does.
    """
    expected = (1, *signature.output_shape(grid))
    with seeded(device, 0), torch.no_grad():
        output = forward(unwrapped(network).eval(), as_arguments(signature.made_up(grid, 1), device), signature.target)
    signature.check_output(output.shape, expected)
    values = output.cpu().numpy().ravel()
    weighted = values * fixed_noise(len(signature.reads), values.shape)
    return np.bincount(np.arange(len(values)) % _PROJECTIONS, weighted).tolist()


def nearly_equal(first: Any, second: Any) -> bool:
    """Say whether two answers differ by no more than another machine's rounding."""
    if np.shape(first) != np.shape(second):
        return False
    one, other = np.nan_to_num([first, second], posinf=0, neginf=0)
    return bool(np.linalg.norm(one - other) <= _RESPONSE_TOLERANCE * np.linalg.norm(one))


def find_model(model: Any) -> Any:
    """Return what a built-in name or a `module:name` stands for. Anything else is returned as it is."""
    if not isinstance(model, str):
        return model
    if model not in MODELS and ":" not in model:
        raise EstimatorError(f"There is no model {model}. Choose from {', '.join(MODELS)}, or give module:name.")
    return MODELS.get(model) or import_named(model)


def takes_grid(source: Any) -> bool:
    return callable(source) and not isinstance(source, nn.Module) and "grid" in inspect.signature(source).parameters


def build(source: Any, grid: Grid) -> nn.Module:
    """Return the network of a class or a factory, which gets the `grid` if it asks. An instance stays as it is."""
    network = source
    try:
        if callable(source) and not isinstance(source, nn.Module):
            network = source(grid=grid) if takes_grid(source) else source()
    except TypeError as error:
        raise EstimatorError(f"Cannot build {source}: {error}. Pass an instance instead.") from error
    if not isinstance(network, nn.Module):
        raise EstimatorError(f"{source} is not a torch.nn.Module.")
    return network


def unwrapped(network: nn.Module) -> nn.Module:
    """Return the network inside what `torch.compile` and data parallelism put around it."""
    if isinstance(network, DataParallel | DistributedDataParallel):
        return unwrapped(network.module)
    inner = dict(network.named_children()).get(_COMPILED)
    return network if inner is None else unwrapped(inner)


def model_name(network: nn.Module) -> str:
    """Return a built-in network's name, or `module:class`."""
    kind = type(unwrapped(network))
    return next((name for name, known in MODELS.items() if known is kind), f"{kind.__module__}:{kind.__qualname__}")


def copy_of(network: nn.Module) -> nn.Module:
    """Return a copy that is not compiled and shares no weights."""
    network = unwrapped(network)
    # Weight normalisation, and layers that keep their last output, hold tensors that cannot be copied with their past.
    kept = (value for layer in network.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    copies: dict[int, Any] = {id(value): value.detach().clone() for value in kept if not value.is_leaf}
    copied = copy.deepcopy(network, copies)
    for layer in list(copied.modules()):
        vars(layer).update({name: _rebound(value, copies) for name, value in vars(layer).items() if callable(value)})
        for name, child in layer.named_children():
            if _COMPILED in dict(child.named_children()):
                layer.register_module(name, unwrapped(child))
    return copied


def _rebound(value: Any, copies: dict[int, Any], depth: int = 3) -> Any:
    """Return what a copy of a network should hold in place of a value.

    `deepcopy` leaves functions as they are, so a compiled `forward` or a lambda would go on using the original.
    """
    if inspect.ismethod(value) and id(value.__self__) in copies:
        return copy.deepcopy(value, copies)
    if not inspect.isfunction(value) or not depth:
        return copies.get(id(value), value)
    if vars(value).get(_COMPILED_FUNCTION, value) is vars(value).get("__wrapped__"):
        return _rebound(vars(value)[_COMPILED_FUNCTION], copies, depth)
    enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    rebound = [_rebound(each, copies, depth - 1) for each in enclosed]
    used = {name: value.__globals__.get(name) for name in value.__code__.co_names}
    renamed = {name: copies[id(each)] for name, each in used.items() if id(each) in copies}
    if not renamed and list(map(id, enclosed)) == list(map(id, rebound)):
        return value
    cells = tuple(map(CellType, rebound))
    function = FunctionType(value.__code__, value.__globals__ | renamed, value.__name__, value.__defaults__, cells)
    function.__kwdefaults__ = value.__kwdefaults__
    return function


def _plain_name(name: str) -> str:
    return name.replace(f"{_COMPILED}.", "")


def weights_of(network: nn.Module) -> Weights:
    """Return the network's state, under the names that it has when no part of it is compiled."""
    return {_plain_name(name): value for name, value in unwrapped(network).state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], share: bool = False) -> None:
    network = unwrapped(network)
    names = {_plain_name(name): name for name in network.state_dict()}
    try:
        named = {names.get(_plain_name(name), name): value for name, value in weights.items()}
        network.load_state_dict(named, assign=share)
    except RuntimeError as error:
        raise EstimatorError(f"The checkpoint's weights do not fit the model: {' '.join(str(error).split())}") from None


def with_weights(source: Any, weights: Weights, grid: Grid, share: bool = False) -> nn.Module:
    """Return a network of its own, built for a grid. The caller's random state and any given instance are untouched."""
    with seeded(CPU, 0):
        network = copy_of(build(source, grid))
    load_weights(network, weights, share)
    return network
