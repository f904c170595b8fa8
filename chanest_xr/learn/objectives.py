"""What training minimises: the error against the label or the sent bits, or one of two losses that need neither.

A network that is asked to repeat its input learns to repeat the noise. So both label-free objectives hold the output
against evidence whose noise the network has not seen.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.errors import DataError, EstimatorError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import PilotLayout, is_one_smooth_slot, pilot_period
from chanest_xr.networks.signature import DELAY_DOPPLER, Signature, fixed_noise
from chanest_xr.packing import pack, unpack
from chanest_xr.phy.receivers import linear_interpolation, linear_receiver

Batch = dict[str, Any]
Loss = Callable[[Tensor, Tensor], Tensor]
MODES = ("supervised", "pilot_consistency", "masked")
_ADDED_NOISE = 0.5
_CASES = 4


class Supervised:
    """The loss of the estimate against `h_true`, on the symbols that are scored."""

    fields: tuple[str, ...] = ("h_true",)
    """What a batch needs besides the model's inputs."""

    def __init__(self, loss: Loss, scored: np.ndarray) -> None:
        self._loss = loss
        self._scored = None if scored.all() else torch.from_numpy(np.flatnonzero(scored))

    def prepare(self, batch: Batch) -> Batch:
        """Return a batch as the network and `loss` are to see it. It is on the CPU, and not yet cropped."""
        return batch

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self._compare(output, batch["h_true"])

    def loss_on_noise(self, shape: tuple[int, ...], device: torch.device) -> float:
        """Return a number that tells two losses of one name apart."""
        output, label = (torch.tensor(fixed_noise(seed, (2, *shape)), dtype=torch.float32) for seed in (0, 1))
        with torch.no_grad():
            return float(self._compare(output.to(device), (label > 0).to(device, torch.float32)).nan_to_num())

    def _compare(self, output: Tensor, label: Tensor) -> Tensor:
        value = self._loss(self._counted(output), self._counted(label))
        if not isinstance(value, Tensor) or value.ndim:
            raise EstimatorError("loss(output, label) must return one number as a tensor: the mean over the batch.")
        return value

    def _counted(self, values: Tensor) -> Tensor:
        if self._scored is None:
            return values
        self._scored = self._scored.to(values.device)
        return values.index_select(2, self._scored)


class SentBits(Supervised):
    """The loss of LLRs against the sent bits, on the data elements. Both are (batch, layer·bit, element)."""

    fields = ("bits",)

    def __init__(self, loss: Loss, grid: Grid) -> None:
        self._loss = loss
        self._has_data = grid.require_frame().data_amplitude > 0
        self._elements: dict[int, Tensor] = {}

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self._compare(output, batch["bits"])

    def _counted(self, values: Tensor) -> Tensor:
        # All crops of one width have their data in the same places.
        width = values.shape[-1]
        if width not in self._elements:
            self._elements[width] = torch.tensor(np.flatnonzero(self._has_data[:, :width]), device=values.device)
        return values.flatten(2).index_select(2, self._elements[width])


def cross_entropy(llr: Tensor, bits: Tensor) -> Tensor:
    """An LLR is log(P(0)/P(1)), and a logit is its negative."""
    return binary_cross_entropy_with_logits(-llr, bits)


class _FromPilots(Supervised):
    """What both label-free objectives do with the raw pilots."""

    def __init__(self, grid: Grid, receiver: str) -> None:
        super().__init__(mse_loss, grid.require_frame().scored)
        self._grid = grid
        self._layout = PilotLayout(grid)
        self._receiver = linear_receiver(receiver, grid.pilots)
        pilots = grid.pilots
        across_frequency = [linear_interpolation(row, grid.subcarriers) for row in pilots.subcarriers]
        self._across_frequency = torch.tensor(np.array(across_frequency), dtype=torch.float32)
        self._across_time = torch.tensor(linear_interpolation(pilots.symbols, grid.symbols).T, dtype=torch.float32)

    def _with_pilots(self, batch: Batch, h_pilot: Tensor) -> Batch:
        """Return the batch with other pilots, and with the fields that follow from them."""
        changed = batch | {"h_pilot": h_pilot}
        if "h_sparse" in batch:
            changed["h_sparse"] = self._layout.on_grid(h_pilot)
        if "h_input" in batch:
            change = unpack((h_pilot - batch["h_pilot"]).numpy())
            by_antenna = change.reshape(len(change), self._grid.tx, self._grid.rx, -1)
            changed["h_input"] = batch["h_input"] + torch.from_numpy(self._receiver(by_antenna))
        return changed

    def _interpolated(self, at_pilots: Tensor, subcarriers: int) -> Tensor:
        """Return the grid that is linear between values shaped (batch, channel, pilot symbol, pilot)."""
        self._across_frequency = self._across_frequency.to(at_pilots.device)
        self._across_time = self._across_time.to(at_pilots.device)
        matrices = self._across_frequency[:, : at_pilots.shape[-1], :subcarriers]
        # Past a crop's last pilot, the nearest value holds.
        missing = 1 - matrices.sum(dim=1, keepdim=True)
        by_antenna = at_pilots.unflatten(1, (self._grid.tx, -1))
        rows = torch.einsum("btcsp,tpk->btcsk", by_antenna, matrices) + by_antenna[..., -1:] * missing[:, None]
        return self._across_time @ rows.flatten(1, 2)


class PilotConsistency(_FromPilots):
    """The output should agree with a copy of the pilots whose noise is independent of the input's.

    With w new noise of the pilots' own variance, y + αw and y − w/α are two such copies. The second, interpolated,
    stands in for the label.
    """

    fields = ("h_pilot", "snr", "scale")

    def prepare(self, batch: Batch) -> Batch:
        deviation = 10 ** (batch["snr"] / -20) / batch["scale"]
        noise = self._unit_noise(len(deviation)) * deviation[:, None, None]
        target = self._layout.by_symbol(self._layout.least_squares(batch["h_pilot"] - noise / _ADDED_NOISE))
        shown = self._with_pilots(batch, batch["h_pilot"] + noise * _ADDED_NOISE)
        return shown | {"h_true": self._interpolated(target, self._grid.subcarriers)}

    def _unit_noise(self, samples: int) -> Tensor:
        """Return noise as `h_pilot` has it: antennas that share a resource element share its noise."""
        pilots = self._grid.pilots
        shape = (samples, self._grid.rx, len(pilots.symbols), len(pilots.used))
        received = torch.randn(shape, dtype=torch.complex64).numpy()
        by_antenna = received[..., np.searchsorted(pilots.used, pilots.subcarriers)].transpose(0, 3, 1, 2, 4)
        return torch.from_numpy(pack(by_antenna / pilots.values()[:, None], antenna_axes=2)).flatten(2)


class HeldOutPilots(_FromPilots):
    """A quarter of the pilots are replaced by their neighbours, and the output should predict them.

    Nothing measures the elements between pilots, so there the output should interpolate its own values at the pilots.
    """

    fields = ("h_pilot",)

    def prepare(self, batch: Batch) -> Batch:
        # Where a code tells antennas apart, only a whole cell says anything of one link.
        unit = self._grid.pilots.code_subcarriers if self._grid.tx > 1 else 1
        units = self._layout.by_symbol(batch["h_pilot"]).unflatten(-1, (-1, unit))
        own = torch.arange(units.shape[3])
        neighbours = (own ^ 1).clamp(max=len(own) - 1)
        # Each pair of units draws one of four cases: the first is hidden, the second, or twice neither.
        cases = torch.randint(_CASES, (len(units), len(own)))[:, own // 2]
        hidden = ((cases == own % 2) & (neighbours != own))[:, None, None, :, None].expand_as(units)
        shown = torch.where(hidden, units[:, :, :, neighbours], units).flatten(2)
        held_out = self._layout.least_squares(batch["h_pilot"])
        return self._with_pilots(batch, shown) | {"held_out": held_out, "hidden": hidden.flatten(2)}

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        layout = self._layout.to(output.device)
        at_pilots = output.flatten(2).gather(2, layout.places(batch["h_pilot"]))
        errors = (at_pilots - batch["held_out"]).square() * batch["hidden"]
        between = self._interpolated(layout.by_symbol(at_pilots.detach()), output.shape[-1])
        return _CASES * errors.mean() + self._compare(output, between)


def objective_for(mode: str, loss: Loss | None, signature: Signature, dataset: xr.Dataset, grid: Grid) -> Supervised:
    if mode not in MODES:
        raise EstimatorError(f"mode is {mode}, but must be one of {', '.join(MODES)}.")
    if mode == "supervised" and signature.target == "bits":
        return SentBits(loss or cross_entropy, grid)
    if mode == "supervised":
        return Supervised(loss or mse_loss, _scored_symbols(dataset, grid))
    if loss is not None or signature.target == "bits":
        raise EstimatorError(f"The mode {mode} has a loss of its own. Leave out loss and target, or train with labels.")
    if shown := {"y_received", *DELAY_DOPPLER} & set(signature.reads):
        raise EstimatorError(f"The mode {mode} hides the pilots' noise from the model, but {min(shown)} would show it.")
    receivers = {recipe.receiver.input for recipe in recipes_of(dataset)}
    if not is_one_smooth_slot(grid) or grid.interferer or len(receivers) != 1:
        raise DataError(
            f"The mode {mode} needs the raw pilots, h_pilot, of one whole slot with DM-RS or a comb, from every layer. "
            "It also needs one receiver for all samples, and no bundles or interferer."
        )
    return (PilotConsistency if mode == "pilot_consistency" else HeldOutPilots)(grid, receivers.pop())


def _scored_symbols(dataset: xr.Dataset, grid: Grid) -> np.ndarray:
    """A part of the grid has no frame, but its recipe still says which symbols count."""
    if grid.frame:
        return grid.frame.scored
    recipes = recipes_of(dataset)
    scored = recipes[0].sent_frame.scored[np.atleast_1d(dataset["symbol"])] if recipes else np.ones(grid.symbols, bool)
    if not scored.any():
        raise DataError("None of this selection's symbols is scored, so there is nothing to train for.")
    return scored


class Cropper:
    """Cuts the same random run of whole resource blocks from each of a batch's tensors."""

    def __init__(self, grid: Grid, subcarriers: int, fields: list[str], narrowest: int) -> None:
        follows_pilots = bool({"h_pilot", "bits"} & set(fields))
        self._period = pilot_period(grid) if follows_pilots else 12
        self._layout = PilotLayout(grid) if "h_pilot" in fields else None
        self.width = subcarriers
        self._starts = (grid.subcarriers - subcarriers) // self._period + 1
        narrowest = max(narrowest, self._period)
        if narrowest >= grid.subcarriers or DELAY_DOPPLER.keys() & fields:
            raise EstimatorError(f"crop is {subcarriers}, but this model and these pilots need the whole grid.")
        if subcarriers % self._period or not narrowest <= subcarriers <= grid.subcarriers:
            raise EstimatorError(
                f"crop is {subcarriers}, but must be a multiple of {self._period} "
                f"from {narrowest} to {grid.subcarriers}."
            )

    def __call__(self, batch: Batch) -> Batch:
        start = self._period * int(torch.randint(self._starts, ()))
        return {name: self._cropped(value, start, start + self.width) for name, value in batch.items()}

    def _cropped(self, value: Any, start: int, stop: int) -> Any:
        axes = getattr(value, "ndim", 1)
        if axes == 3 and self._layout:
            return self._layout.between(value, start, stop)
        return value[..., start:stop] if axes == 4 else value
