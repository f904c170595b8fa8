"""Completes a user's Dataset, which may have little more than `h_input` and `h_true`."""

from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.classes import as_ours
from chanest_xr.dataset.contents import sample_digests
from chanest_xr.dataset.labels import in_stored_order
from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.errors import DataError
from chanest_xr.fields import CONDITIONS, FIELDS, TENSORS
from chanest_xr.packing import channel_coordinates
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.fingerprints import SPLIT_CONDITIONS, cells_are_too_small
from chanest_xr.sim.splits import SPLITS, balanced_splits, stratified_splits

COMPLEX_DIMS = ("sample", "rx", "tx", "subcarrier", "symbol")
_PAIR = ("h_input", "h_true")
LABELS = (*CONDITIONS, "split", "seed")


def _packed(links: xr.Variable) -> xr.Variable:
    """Return complex values on any of `COMPLEX_DIMS` as our real channels, lazily if they are lazy."""
    links = links.set_dims(COMPLEX_DIMS).transpose("sample", "tx", "rx", "symbol", "subcarrier")
    parts = np.stack([links.data.real, links.data.imag], axis=3).astype(np.float32, copy=False)
    return xr.Variable(TENSORS["h_input"].dims, parts.reshape(len(parts), -1, *parts.shape[4:]).T, links.attrs)


def _with_packed_tensors(dataset: xr.Dataset) -> xr.Dataset:
    names = [name for name in _PAIR if name in dataset and dataset[name].dtype.kind == "c"]
    if not names:
        return dataset
    for name in names:
        if not set(dataset[name].dims) <= set(COMPLEX_DIMS):
            raise DataError(f"{name} has the dimensions {dataset[name].dims}, but may have only {COMPLEX_DIMS}.")
    antennas = channel_coordinates(dataset.sizes.get("tx", 1), dataset.sizes.get("rx", 1))
    tensors = {name: _packed(dataset.variables[name]) for name in names}
    rest = dataset.drop_vars(names).drop_dims(["rx", "tx"], errors="ignore").drop_vars(antennas, errors="ignore")
    return rest.assign(tensors).assign_coords({name: ("channel", values) for name, values in antennas.items()})


def _missing_axes(dataset: xr.Dataset) -> dict[str, Any]:
    """Channels that have no labels are taken as the links from one transmit antenna."""
    axes = {dim: np.arange(dataset.sizes[dim]) for dim in ("sample", "subcarrier", "symbol")}
    if not {"tx", "rx", "part"} & set(dataset.variables) and dataset.sizes["channel"] % 2 == 0:
        axes |= channel_coordinates(1, dataset.sizes["channel"] // 2)
    return {name: values for name, values in axes.items() if name not in dataset.variables}


def _labels_to_mend(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the conditions that are given as data variables, or as one value for all samples."""
    return {
        name: np.broadcast_to(dataset[name].to_numpy(), dataset.sizes["sample"])
        for name in LABELS
        if name in dataset and (dataset[name].dims == () or (name in dataset.data_vars and dataset[name].ndim == 1))
    }


def _assigned(dataset: xr.Dataset, coordinates: dict[str, Any]) -> xr.Dataset:
    return dataset.assign_coords(
        {name: (FIELDS[name].dims, values, FIELDS[name].attrs) for name, values in coordinates.items()}
    )


def _label_digests(_: IntArray, block: Block) -> IntArray:
    return sample_digests(list(block.values())).astype(np.int64)


def _seeds(dataset: xr.Dataset) -> IntArray:
    """Equal seeds mean equal channels, so a hash of the label serves as one."""
    name = "h_true" if "h_true" in dataset else "h_input"
    return np.concatenate(Stream(dataset, [name]).run(_label_digests))


def with_splits(dataset: xr.Dataset, recipe: Recipe) -> xr.Dataset:
    """Deal a recipe's shares, unless there are splits, evenly over the conditions. Samples of a seed stay together."""
    if "split" in dataset:
        return dataset
    seeds = dataset["seed"].to_numpy()
    distinct, first, which = np.unique(seeds, return_index=True, return_inverse=True)
    firsts = np.sort(first)
    columns = {name: dataset[name].to_numpy()[firsts] for name in CONDITIONS if name in dataset}
    profiles = np.unique(columns.get("profile", np.zeros(len(distinct))).astype(str), return_inverse=True)[1]
    amounts = [columns[name] for name in SPLIT_CONDITIONS if name in columns] or [np.zeros(len(distinct))]
    shares = [getattr(recipe.split, name) for name in SPLITS]
    few = cells_are_too_small(len(distinct), profiles.max() + 1, len(amounts), shares)
    dealt = (balanced_splits if few else stratified_splits)(recipe.seed, shares, profiles, amounts)
    splits = np.array(SPLITS, object)[dealt[np.searchsorted(firsts, first)[which]]]
    return _assigned(dataset, {"split": splits})


def completed(dataset: xr.Dataset) -> xr.Dataset:
    """Return a Dataset with the labels that all our tools rely on. Only a missing `seed` costs a pass over it."""
    dataset = _with_packed_tensors(in_stored_order(as_ours(dataset.copy())))
    has_samples = "h_input" in dataset and set(dataset["h_input"].dims) == set(TENSORS["h_input"].dims)
    if not has_samples or not dataset.sizes["sample"]:
        return dataset
    dataset = _assigned(dataset, _missing_axes(dataset) | _labels_to_mend(dataset))
    # A simulated sample has a real seed, which one of our making would hide from the overlap guard.
    if "seed" not in dataset and not recipes_of(dataset):
        dataset = _assigned(dataset, {"seed": _seeds(dataset)})
    return with_splits(dataset, Recipe()) if "seed" in dataset else dataset
