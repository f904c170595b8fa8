"""What training minimises: the error against the label, or one of two losses that need no label."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import least_squares, pilot_places

Batch = dict[str, Tensor]
MASKED_SHARE = 0.25


def reads(model: nn.Module) -> str:
    """Return the tensor that a model takes: `h_input`, unless it says `reads = "h_pilot"`."""
    name = getattr(model, "reads", "h_input")
    if name not in ("h_input", "h_pilot"):
        raise EstimatorError(f"The model reads {name!r}, but may read only h_input or h_pilot.")
    return str(name)


def _subcarriers(batch: Batch, grid: Grid) -> int:
    if "h_pilot" in batch:
        return batch["h_pilot"].shape[-1] // len(grid.pilots.symbols) * grid.pilots.pair_spacing // 2
    return batch["h_input"].shape[-1]


def _predict(model: nn.Module, batch: Batch, grid: Grid) -> Tensor:
    given = batch[reads(model)]
    expected = (*given.shape[:2], grid.symbols, _subcarriers(batch, grid))
    output = model(given)
    if (found := tuple(getattr(output, "shape", ()))) != expected:
        raise EstimatorError(
            f"The model returned the shape {found}, but (batch, channel, symbol, subcarrier) is {expected}."
        )
    return output


def _at_pilots(output: Tensor, grid: Grid) -> Tensor:
    places = pilot_places(grid, output.shape[-1], output.device)
    return output.flatten(2).gather(2, places.expand(len(output), -1, -1))


def supervised(model: nn.Module, batch: Batch, grid: Grid) -> Tensor:
    return mse_loss(_predict(model, batch, grid), batch["h_true"])


def pilot_consistency(model: nn.Module, batch: Batch, grid: Grid) -> Tensor:
    """The output should agree with the least-squares estimates at the pilots."""
    return mse_loss(_at_pilots(_predict(model, batch, grid), grid), least_squares(batch["h_pilot"], grid).flatten(2))


def masked_reconstruction(model: nn.Module, batch: Batch, grid: Grid) -> Tensor:
    """A quarter of the input is hidden, in whole code-division groups if it is pilots. The output should restore it."""
    name = reads(model)
    given = batch[name]
    if name == "h_input":
        hidden = torch.rand(len(given), 1, *given.shape[2:]) < MASKED_SHARE
    else:
        symbols, length = len(grid.pilots.symbols), grid.pilots.length
        hidden = torch.rand(len(given), 1, symbols // length, 1, given.shape[2] // symbols // 2, 1) < MASKED_SHARE
        hidden = hidden.expand(-1, -1, -1, length, -1, 2).flatten(2)
    hidden = hidden.to(given.device).expand_as(given)
    output = _predict(model, {name: given * ~hidden}, grid)
    error = output - given if name == "h_input" else _at_pilots(output, grid) - least_squares(given, grid).flatten(2)
    return (error * hidden).square().sum() / hidden.sum().clamp(min=1)


# Each loss, with the tensors that it needs besides the model's input.
OBJECTIVES: dict[str, tuple[Callable[[nn.Module, Batch, Grid], Tensor], list[str]]] = {
    "supervised": (supervised, ["h_true"]),
    "pilot_consistency": (pilot_consistency, ["h_pilot"]),
    "masked": (masked_reconstruction, []),
}


def random_crop(batch: Batch, grid: Grid, subcarriers: int) -> Batch:
    """Return the same run of whole resource blocks, drawn at random, from each of a batch's tensors."""
    start = 12 * int(torch.randint((grid.subcarriers - subcarriers) // 12 + 1, ()))
    cropped = {name: tensor[..., start : start + subcarriers] for name, tensor in batch.items()}
    if "h_pilot" in batch:
        stride, by_symbol = (
            grid.pilots.pair_spacing // 2,
            batch["h_pilot"].unflatten(-1, (len(grid.pilots.symbols), -1)),
        )
        cropped["h_pilot"] = by_symbol[..., start // stride : (start + subcarriers) // stride].flatten(2)
    return cropped
