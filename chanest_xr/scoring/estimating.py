"""Fits an estimator, and applies one to a Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.labels import ordered_like
from chanest_xr.dataset.observations import Observer
from chanest_xr.dataset.streaming import Block, derived_array
from chanest_xr.errors import EstimatorError
from chanest_xr.opening import Data, open_dataset
from chanest_xr.packing import pack_links
from chanest_xr.scoring.guarded import Fitted, GuardedEstimator
from chanest_xr.scoring.samples import Samples, training_samples, training_split

_PART = "part_of_the_dataset"


def fit(estimator: Any, data: Data, *, storage_options: Mapping[str, Any] | None = None) -> Fitted:
    """Fit a copy of an estimator on the training split of `data`, to apply it many times.

    Parameters
    ----------
    estimator
        A name, a class or an object, as `benchmark` takes them.
    data
        A Dataset, a recipe, a pipeline's name, or a store.

    Returns
    -------
    Fitted
        An estimator that is never fitted again. Its `estimator` is the fitted copy.
    """
    guarded = GuardedEstimator(estimator)
    if guarded.needs_fit:
        guarded = guarded.copy()
        guarded.fit(training_split(open_dataset(data, storage_options=storage_options)))
    return Fitted(guarded)


@dataclass(frozen=True)
class _BlockEstimator:
    """Estimates a block's samples, those of each recipe on their own."""

    estimator: GuardedEstimator
    observers: Sequence[Observer]

    def __call__(self, block: Block) -> FloatArray:
        parts = block[_PART]
        if (parts == parts[0]).all():
            return self._packed(parts[0], block)
        packed = np.empty_like(block["h_input"])
        for part in np.unique(parts):
            rows = parts == part
            packed[rows] = self._packed(part, {name: values[rows] for name, values in block.items()})
        return packed

    def _packed(self, part: int, block: Block) -> FloatArray:
        channel = self.estimator(self.observers[part](block)).channel
        if channel is None:
            raise EstimatorError(f"Estimator {self.estimator.name} returns only LLRs. Score it with cx.benchmark.")
        return pack_links(channel)


def estimate(
    data: Data, estimator: Any, *, train: Data | None = None, storage_options: Mapping[str, Any] | None = None
) -> xr.DataArray:
    """Return an estimator's lazy estimate of every sample, packed and labelled like `h_true`.

    It needs no label, and a selection of the estimate works out only the selected samples.

    Parameters
    ----------
    data
        A Dataset, a recipe, a pipeline's name, or a store.
    estimator
        A name, a class or an object, as `benchmark` takes them. One for a single slot is applied slot by slot.
    train
        An estimator with `fit` is fitted now: on all of this Dataset, or by default on the training split of `data`.
    """
    dataset = open_dataset(data, storage_options=storage_options)
    guarded = GuardedEstimator(estimator)
    samples = Samples.all_of(dataset, f"estimator {guarded.name}")
    observers = [guarded.observer(part) for part in samples.parts]
    if guarded.needs_fit:
        guarded.fit(training_split(dataset) if train is None else training_samples(train, storage_options))
    guarded.check_grid(samples.grid)
    guarded.check_limits(samples)

    numbered = dataset.assign_coords({_PART: ("sample", np.argmax([part.keep for part in samples.parts], axis=0))})
    like = dataset["h_input"].transpose("subcarrier", "symbol", "channel", "sample")
    names = dict.fromkeys(name for observer in observers for name in observer.names)
    packed = derived_array(numbered, [*names, _PART], _BlockEstimator(guarded, observers), like.shape[:-1])
    result = like.copy(deep=False, data=packed).rename("h_estimate")
    attrs = {"long_name": "channel estimate", "estimator": guarded.name, "side_info": list(guarded.told(dataset))}
    return ordered_like(result.assign_attrs(attrs), data)
