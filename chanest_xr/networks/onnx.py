"""Scores networks from ONNX files: other people's, and those that `learn.export_onnx` wrote."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.provenance import Lineage, lineage_from_json
from chanest_xr.errors import EstimatorError, MissingExtra, NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.networks.estimator import NetworkEstimator, TrainingData
from chanest_xr.networks.signature import Signature, as_names

AXES = ("sample", "channel", "symbol", "subcarrier")
METADATA_KEY = "chanest_xr"


class Metadata(BaseModel):
    """What one of our files says of its network. Any normalisation is inside its graph."""

    format_version: Literal[1] = 1
    reads: tuple[str, ...]
    target: str
    grid: dict[str, Any]
    lineage: str
    holds_pilot_values: bool
    """Whether its graph is right only for the pilot values of the grid's own cell and slot."""
    limits_in_spacings: dict[str, float]
    parameters: int | None
    flops: int | None
    model_name: str | None
    setup: str | None
    training_budget: str | None


class OnnxEstimator(NetworkEstimator):
    """A network that ONNX Runtime runs on the CPU."""

    holds_pilot_values = False

    def __init__(
        self,
        name: str,
        model: bytes,
        axes: Sequence[str],
        signature: Signature,
        grid: Grid | None,
        lineage: Lineage,
        any_grid: bool,
    ) -> None:
        super().__init__(name, signature, grid, lineage, any_grid)
        if sorted(axes) != sorted(AXES) or axes[0] != "sample":
            raise EstimatorError(f"axes is {axes}, but must be sample, and then {', '.join(AXES[1:])} in any order.")
        self._model = model
        self._order = [AXES.index(axis) for axis in axes]
        inputs = [each.name for each in self._session.get_inputs()]
        if len(inputs) != len(signature.reads):
            raise EstimatorError(
                f"{name} has the inputs {', '.join(inputs)}, but reads is {', '.join(signature.reads)}. "
                "Name one field for each input, in their order."
            )

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Idle threads would otherwise spin, on the cores that simulate the next batch.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise EstimatorError(f"ONNX Runtime cannot run {self.name}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def forward(self, arguments: list[np.ndarray], grid: Grid) -> FloatArray:
        if self.holds_pilot_values and self.grid and not np.array_equal(grid.known, self.grid.known):
            raise NotApplicable("its graph holds the pilot values of another cell or slot. Score its checkpoint.")
        inputs = self._session.get_inputs()
        feeds = {each.name: self._as_input(values, each) for each, values in zip(inputs, arguments, strict=True)}
        samples = len(arguments[0])
        size = inputs[0].shape[0] if isinstance(inputs[0].shape[0], int) else samples
        # A file with a fixed batch size gets its last sample again and again, to fill the last batch.
        batches = np.arange(-(-samples // size) * size).clip(max=samples - 1).reshape(-1, size)
        outputs = [self._session.run(None, {name: each[rows] for name, each in feeds.items()})[0] for rows in batches]
        output = np.concatenate(outputs)[:samples]
        return output.transpose(np.argsort(self._order)) if output.ndim == len(AXES) else output

    def _as_input(self, values: np.ndarray, declared: Any) -> np.ndarray:
        """Return a field with the axes and the type of one of the file's inputs."""
        if values.ndim == len(AXES):
            values = values.transpose(self._order)
        elif values.ndim == 1:
            values = values.reshape(-1, *[1] * (len(declared.shape) - 1))
        sizes = zip(declared.shape[1:], values.shape[1:], strict=False)
        if len(declared.shape) != values.ndim or any(isinstance(own, int) and own != size for own, size in sizes):
            raise NotApplicable(
                f"its input {declared.name} is shaped {tuple(declared.shape[1:])} for a sample, but this data gives "
                f"{values.shape[1:]}. Check the grid, the antennas, and the arguments reads and axes of from_onnx."
            )
        kind = declared.type.removeprefix("tensor(").removesuffix(")")
        return values.astype({"float": np.float32, "string": object}.get(kind, kind), copy=False)


def from_onnx(
    path: str | os.PathLike[str],
    *,
    reads: str | Sequence[str] | None = None,
    axes: Sequence[str] = AXES,
    trained_on: Any = None,
    target: str = "channel",
    normalize: bool | None = None,
    name: str | None = None,
    any_grid: bool = False,
) -> OnnxEstimator:
    """Return the estimator of a network in an ONNX file. This needs the `onnx` extra, and no torch.

    A file from `learn.export_onnx` needs only its path. Of several outputs, the first is the estimate.

    Parameters
    ----------
    path
        A local file.
    reads
        The field for each of the file's inputs, in their order, such as `"h_sparse"`. By default `h_input`.
    axes
        The order of the axes of its grids, in its inputs and in its output. Along `channel`, real and imaginary parts
        alternate fastest, then receive antennas, then layers.
    trained_on
        A Dataset, a loader, a list of them, or "unknown". A benchmark refuses to test on those samples.
    target
        `channel`, or `bits` if it returns LLRs, log(P(0)/P(1)), with a channel for each layer and bit.
    normalize
        Divide each sample by the RMS of its `h_input`, and multiply the estimate by it. By default the loader says.
    name
        What results call it. By default the file's name.
    any_grid
        Let it run on other pilots than those that it was trained on, if the shapes fit.
    """
    path = Path(path).expanduser()
    model, notes = _read(path)
    name = name or path.name
    if notes is not None:
        if reads is not None or trained_on is not None or (tuple(axes), target, normalize) != (AXES, "channel", None):
            raise EstimatorError(f"{path} says itself what it reads and what it was trained on. Give only its path.")
        return estimator_of_export(name, model, notes, any_grid)
    if trained_on is None:
        raise EstimatorError(
            f"{path} was not written by export_onnx, so say what it reads and what it was trained on, as in "
            'from_onnx(path, reads="h_sparse", axes=("sample", "subcarrier", "symbol", "channel"), '
            'trained_on="unknown"). For the command line, put that estimator in a module and give module:name.'
        )
    data = TrainingData.of(trained_on)
    signature = Signature(as_names(reads or "h_input"), target, data.normalized if normalize is None else normalize)
    return OnnxEstimator(name, model, axes, signature, data.grid, data.lineage, any_grid)


def _read(path: Path) -> tuple[bytes, str | None]:
    """Return the model with any weights that lie beside it, and our metadata if it has any."""
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError:
        raise MissingExtra("Reading an ONNX file", "onnx") from None
    try:
        model = onnx.load(path, format="protobuf")
        notes = {entry.key: entry.value for entry in model.metadata_props}
        return model.SerializeToString(), notes.get(METADATA_KEY)
    except Exception as error:  # Those of the system, of protobuf and of onnx share no other base.
        raise EstimatorError(f"Cannot read {path} as an ONNX model: {error}") from None


def estimator_of_export(name: str, model: bytes, notes: str, any_grid: bool = False) -> OnnxEstimator:
    """Return the estimator of a model with our metadata."""
    try:
        metadata = Metadata.model_validate_json(notes)
        grid, lineage = Grid.from_dict(metadata.grid), lineage_from_json(metadata.lineage)
    except (ValueError, KeyError, TypeError):
        raise EstimatorError(f"The metadata of {name} is damaged, or is that of a newer chanest_xr.") from None
    estimator = OnnxEstimator(name, model, AXES, Signature(metadata.reads, metadata.target), grid, lineage, any_grid)
    vars(estimator).update(metadata.model_dump(exclude={"format_version", "reads", "target", "grid", "lineage"}))
    return estimator
