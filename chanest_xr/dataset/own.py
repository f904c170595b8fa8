"""Other people's data: arrays, or a Dataset that has little more than `h_input` and `h_true`."""

from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import IntArray, TextArray
from chanest_xr.dataset.classes import as_ours
from chanest_xr.dataset.contents import sample_digests
from chanest_xr.dataset.identity import OWN_NAME, with_identity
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
_LABELS = (*CONDITIONS, "split", "seed")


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
        for name in _LABELS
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


def _splits(dataset: xr.Dataset) -> TextArray:
    """Deal 80, 10 and 10%, evenly over the conditions that there are. Samples of one seed stay together."""
    seeds = dataset["seed"].to_numpy()
    distinct, first, which = np.unique(seeds, return_index=True, return_inverse=True)
    firsts = np.sort(first)
    columns = {name: dataset[name].to_numpy()[firsts] for name in CONDITIONS if name in dataset}
    profiles = np.unique(columns.get("profile", np.zeros(len(distinct))).astype(str), return_inverse=True)[1]
    amounts = [columns[name] for name in SPLIT_CONDITIONS if name in columns] or [np.zeros(len(distinct))]
    default = Recipe()
    shares = [getattr(default.split, name) for name in SPLITS]
    few = cells_are_too_small(len(distinct), profiles.max() + 1, len(amounts), shares)
    dealt = (balanced_splits if few else stratified_splits)(default.seed, shares, profiles, amounts)
    return np.array(SPLITS, object)[dealt[np.searchsorted(firsts, first)[which]]]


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
    if "split" not in dataset and "seed" in dataset:
        dataset = _assigned(dataset, {"split": _splits(dataset)})
    return dataset


def _links(name: str, values: Any) -> np.ndarray:
    links = np.asarray(values)
    if links.ndim != len(COMPLEX_DIMS) or links.dtype.kind != "c" or not links.size:
        raise DataError(
            f"{name} is {links.dtype} {links.shape}, but must be complex and shaped ({', '.join(COMPLEX_DIMS)}). "
            "For one link, add the two antenna axes: values[:, None, None]."
        )
    return links


def _condition(name: str, given: Any, samples: int) -> xr.Variable:
    values = np.asarray(given)
    if name in FIELDS and name not in _LABELS:
        raise DataError(f"{name} is not a condition, and the Dataset needs that name. Give it another.")
    if values.shape not in ((), (samples,), (samples, 1), (1, samples)):
        raise DataError(f"{name} is shaped {values.shape}, but needs one value, or one for each of {samples} samples.")
    is_text = values.dtype.kind in "OUST"
    values = np.resize(values.astype(str).astype(object) if is_text else values, samples)
    if name == "split" and (unknown := set(values.tolist()) - set(SPLITS)):
        raise DataError(f"split holds {unknown.pop()!r}, but may hold only {', '.join(SPLITS)}.")
    if name == "seed" and values.dtype.kind not in "iu":
        raise DataError(f"seed is {values.dtype}, but must be whole numbers: equal for samples of one channel.")
    if name in CONDITIONS and not CONDITIONS[name].categorical:
        if values.dtype.kind not in "fiu":
            raise DataError(f"{name} is {values.dtype}, but must be real numbers, in {CONDITIONS[name].units}.")
        values = values.astype(float)
    return xr.Variable("sample", values, FIELDS[name].attrs if name in FIELDS else {})


def from_arrays(h_input: Any, h_true: Any, *, name: str = OWN_NAME, **conditions: Any) -> xr.Dataset:
    """Return the Dataset of estimates and true channels, both complex and (sample, rx, tx, subcarrier, symbol).

    Each condition, such as `snr=`, `profile=` or a name of your own, is one value or one a sample. Without `split=`,
    the samples are dealt 80, 10 and 10%, and those that have the same true channel stay together.
    """
    inputs, labels = _links("h_input", h_input), _links("h_true", h_true)
    if inputs.shape != labels.shape:
        raise DataError(f"h_input is shaped {inputs.shape} and h_true {labels.shape}, but they must be alike.")
    tensors = {"h_input": (COMPLEX_DIMS, inputs), "h_true": (COMPLEX_DIMS, labels)}
    given = {key: _condition(key, values, len(inputs)) for key, values in conditions.items() if values is not None}
    dataset = completed(xr.Dataset(tensors, given, {"name": name}))
    for key in _PAIR:
        dataset[key].attrs = TENSORS[key].attrs
    return with_identity(dataset)
