"""Writes a trained network as an ONNX file that needs neither torch nor its checkpoint."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.provenance import lineage_as_json
from chanest_xr.errors import EstimatorError, MissingExtra
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.estimators import TorchEstimator, load_checkpoint
from chanest_xr.learn.modules import CPU, as_arguments, copy_of, forward, nearly_equal
from chanest_xr.networks.onnx import METADATA_KEY, Metadata, estimator_of_export
from chanest_xr.networks.signature import FOLLOWS_SCALE, Signature
from chanest_xr.opening import Data, open_dataset
from chanest_xr.store.location import Location


class _Standalone(nn.Module):
    """A network with its normalisation inside. That needs `h_input`, which follows its own inputs if they lack it."""

    def __init__(self, network: nn.Module, signature: Signature) -> None:
        super().__init__()
        self.network = copy_of(network).cpu()
        self.inner = signature
        reads = dict.fromkeys([*signature.reads, *["h_input"] * signature.normalize])
        self.outer = replace(signature, reads=tuple(reads), normalize=False)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        fields = dict(zip(self.outer.reads, inputs, strict=True))
        if not self.inner.normalize:
            return forward(self.network, inputs, self.inner.target)
        rms = (2 * fields["h_input"].square().mean(dim=(1, 2, 3), keepdim=True)).sqrt()
        scale = torch.where(rms > 0, rms, 1)
        for name in fields.keys() & FOLLOWS_SCALE:
            fields[name] = fields[name] / (scale[..., 0] if name == "h_pilot" else scale)
        output = forward(self.network, [fields[name] for name in self.inner.reads], self.inner.target)
        return output if self.inner.target == "bits" else output * scale


def export_onnx(
    estimator: TorchEstimator | str | os.PathLike[str], path: str | os.PathLike[str], *, like: Data | None = None
) -> None:
    """Write a network as one ONNX file, with its normalisation and a free batch axis.

    The file's inputs are named and shaped as the loader's fields. Its metadata holds its grid and what it was trained
    on, so `from_onnx(path)` and `-e mine.onnx` need nothing more. Before it is written, its answer is checked against
    the network's. This needs the `onnx` extra and a recent torch; it is tested with 2.13.

    Parameters
    ----------
    estimator
        What `train`, `load_checkpoint`, `as_estimator` or `shipped_estimator` returned, or a checkpoint's folder.
    path
        A file that is there already is replaced.
    like
        Data whose grid and antennas the file is to serve. By default those that the network was trained on.
    """
    if isinstance(estimator, str | os.PathLike):
        estimator = load_checkpoint(estimator, device="cpu")
    if not isinstance(estimator, TorchEstimator):
        raise EstimatorError(f"export_onnx needs a network's estimator, not a {type(estimator).__name__}.")
    grid = estimator.grid if like is None else grid_of(open_dataset(like))
    if grid is None:
        raise EstimatorError(f"{estimator.name} does not know its grid. Give data that it is to serve, as like=.")
    if estimator.fitted_grid not in (None, grid):
        raise EstimatorError(f"{estimator.name} was trained for another grid. Load it with any_grid=True.")

    network = _Standalone(estimator.network_for(grid), estimator.signature).eval()
    model = _traced(network, grid, estimator.name)
    metadata = _metadata(estimator, network, grid).model_dump_json()
    model.metadata_props.add(key=METADATA_KEY, value=metadata)
    content = model.SerializeToString()

    # With another batch size than it was traced with, since a frozen one gives no error on export.
    arguments = network.outer.made_up(grid, 3)
    answer = estimator_of_export(estimator.name, content, metadata).forward(arguments, grid)
    if not nearly_equal(_answer(network, arguments), answer):
        raise EstimatorError(f"The ONNX graph of {estimator.name} computes something else than the network.")
    Location.of(Path(path).parent).write(Path(path).name, content)


def _answer(network: _Standalone, arguments: list[Any]) -> Any:
    with torch.no_grad():
        return network(as_arguments(arguments, CPU)).numpy()


def _traced(network: _Standalone, grid: Grid, name: str) -> Any:
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise MissingExtra("Writing an ONNX file", "onnx") from None
    arguments = as_arguments(network.outer.made_up(grid, 2), CPU)
    if not all(isinstance(each, Tensor) for each in arguments):
        raise EstimatorError(f"{name} reads a condition that is text, which torch cannot export.")
    try:
        with _quiet():
            free_batch = [{0: torch.export.Dim.DYNAMIC}] * len(arguments)
            program = torch.export.export(network, (arguments,), dynamic_shapes=(free_batch,), strict=False)
            names: Any = {"input_names": network.outer.reads, "output_names": [network.outer.target]}
            exported = torch.onnx.export(program, verbose=False, **names)
    except Exception as error:  # Tracing the user's code can raise anything.
        raise EstimatorError(
            f"torch {torch.__version__} cannot export {name} with a free batch axis. Usual causes are an old torch, "
            "and len(x) in place of x.shape[0]. "
            f"It says: {str(error.__cause__ or error).strip().splitlines()[0]}"
        ) from error
    assert exported
    for node in exported.model.graph.all_nodes():
        # These hold the stack traces of the export, with the paths of this machine's files.
        node.metadata_props.clear()
    return exported.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports at length on its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _metadata(estimator: TorchEstimator, network: _Standalone, grid: Grid) -> Metadata:
    copied = ("limits_in_spacings", "parameters", "model_name", "setup", "training_budget")
    return Metadata(
        reads=network.outer.reads,
        target=network.outer.target,
        grid=grid.to_dict(),
        lineage=lineage_as_json(estimator.lineage),
        holds_pilot_values=_holds_pilot_values(estimator, network, grid),
        flops=estimator.flops_on(grid),
        **{name: getattr(estimator, name) for name in copied},
    )


def _holds_pilot_values(estimator: TorchEstimator, network: _Standalone, grid: Grid) -> bool:
    if grid.frame is None:
        return False
    pilots = grid.frame.pilots
    other_cell = replace(grid, frame=replace(grid.frame, pilots=replace(pilots, cell_id=pilots.cell_id + 1)))
    other = _Standalone(estimator.network_for(other_cell), estimator.signature).eval()
    arguments = network.outer.made_up(grid, 1)
    return not (_answer(network, arguments) == _answer(other, arguments)).all()
