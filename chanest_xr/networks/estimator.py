"""A trained network as an estimator. A subclass runs it, with PyTorch or with ONNX Runtime."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.dataset import provenance
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.provenance import UNKNOWN, Lineage, Training
from chanest_xr.dataset.streaming import Block
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid, Observation, Output
from chanest_xr.networks.signature import Signature, make_field, variables_of, with_scale
from chanest_xr.opening import open_dataset
from chanest_xr.packing import pack, pack_links, unpack_links


class NetworkEstimator(ABC):
    """It owns its weights, and knows the grid and the samples that they were trained on."""

    pass_elements = 40_000
    """Resource elements, over all links, in one forward pass. On a CPU, wider batches leave the cache."""
    model_name: str | None = None
    setup: str | None = None
    """The same for runs that differ only in their seed."""
    limits_in_spacings: Mapping[str, float] = {}
    """The largest Doppler and frequency offset that it serves, as shares of the subcarrier spacing."""

    def __init__(self, name: str, signature: Signature, grid: Grid | None, lineage: Lineage, any_grid: bool) -> None:
        self.name = name
        self.signature = signature
        self.grid = grid
        self.lineage = lineage

        self.reads = signature.tensors
        self.side_info = signature.conditions
        self.needs_pilots = signature.needs_frame
        self.needs_received = "y_received" in variables_of(signature.reads)
        self.whole_frame = bool(grid and grid.frame and grid.symbols > grid.frame.slot_symbols)
        self.fitted_grid = None if any_grid else grid
        self.trained_on = provenance.summary_of(lineage)
        self.training_seeds = provenance.seen_keys(lineage)
        self.training_budget = provenance.budget_of(lineage)

    @abstractmethod
    def forward(self, arguments: list[np.ndarray], grid: Grid) -> FloatArray:
        """Return the network's output for a few samples."""

    def limits(self, grid: Grid) -> dict[str, float]:
        """Return the largest magnitude of each condition that it serves on a grid."""
        shares = self.limits_in_spacings.items()
        return {name: round(share * 1e3 * grid.numerology.subcarrier_spacing_khz, 3) for name, share in shares}

    def __call__(self, observation: Observation) -> ComplexArray | Output:
        grid, signature = observation.grid, self.signature
        block = with_scale(self._packed(observation), len(observation), signature.normalize)
        outputs = np.empty((len(observation), *signature.output_shape(grid)), np.float32)
        size = max(1, self.pass_elements // prod(grid.shape))
        for start in range(0, len(observation), size):
            rows = slice(start, start + size)
            some = {name: values[rows] for name, values in block.items()}
            output = self.forward([make_field(name, some, grid) for name in signature.reads], grid)
            signature.check_output(output.shape, outputs[rows].shape)
            outputs[rows] = output
        if signature.target == "bits":
            by_layer = outputs.reshape(len(outputs), grid.tx, -1, grid.symbols, grid.subcarriers)
            return Output(llr=by_layer.swapaxes(2, 4))
        outputs *= block["scale"][:, None, None, None]
        return unpack_links(outputs, grid.tx, grid.rx)

    def _packed(self, observation: Observation) -> Block:
        variables = variables_of(self.signature.reads, self.signature.normalize)
        block = {name: np.asarray(observation.side_info[name]) for name in self.side_info}
        if "h_input" in variables:
            block["h_input"] = pack_links(observation.h_input)
        if "h_pilot" in variables:
            block["h_pilot"] = pack_links(observation.h_pilot)
        if "y_received" in variables:
            block["y_received"] = pack(observation.received.swapaxes(2, 3), antenna_axes=1)
        return block


class TrainingData(NamedTuple):
    """What the argument `trained_on` says of a network that was trained elsewhere."""

    lineage: Lineage
    dataset: xr.Dataset | None
    normalized: bool

    @classmethod
    def of(cls, trained_on: Any) -> "TrainingData":
        """Read a Dataset, a loader, a list of them, or "unknown"."""
        given = list(trained_on) if isinstance(trained_on, list | tuple) else [trained_on]
        if trained_on is None or not given:
            raise EstimatorError(
                "Say what the network was trained on, so that no benchmark tests it on those samples: "
                f'trained_on=dataset_or_loader, or trained_on="{UNKNOWN}", which results then show.'
            )
        trainings, datasets, normalized = zip(*map(_one_source, given), strict=True)
        dataset = next((each for each in datasets if each is not None), None)
        return cls(provenance.distinct(trainings), dataset, any(normalized))

    @property
    def grid(self) -> Grid | None:
        return None if self.dataset is None else grid_of(self.dataset)


def _one_source(given: Any) -> tuple[Training, xr.Dataset | None, bool]:
    if isinstance(given, str) and given == UNKNOWN:
        return Training(UNKNOWN), None, False
    # Frameworks wrap a loader's dataset in their own.
    inner = given
    while hasattr(inner, "dataset") and not isinstance(inner, xr.Dataset):
        inner = inner.dataset
    if hasattr(inner, "training_record"):
        return inner.training_record(), inner.data, inner.plan.normalize
    if inner is not given:
        raise EstimatorError("trained_on is not one of our loaders, so give the Dataset that its samples came from.")
    dataset = open_dataset(given)
    return Training.on(dataset, np.ones(dataset.sizes["sample"], bool)), dataset, False
