"""Tells, without reading a tensor, that a Dataset's samples are still as they were opened."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.lazy import SampleArray, reading_of
from chanest_xr.dataset.recipes import stated_recipe
from chanest_xr.dataset.selection import columns_of
from chanest_xr.fields import CONDITIONS, IMPAIRMENTS, TENSORS
from chanest_xr.recipe.stored import StoredRecipe

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
OTHER_VERSIONS: deque[xr.Dataset] = deque(maxlen=8)
"""The last stores opened whose sources differ here. Only they can vouch for their samples in memory."""


def labels_of(dataset: xr.Dataset) -> list[str]:
    """Return the coordinates that define a sample and are known before its tensors are."""
    columns = columns_of(dataset)
    return [name for name in (*CONDITIONS, "position", "split", "seed") if name in columns and name != "timing_offset"]


def hashed_labels(dataset: xr.Dataset) -> list[str]:
    """Return the labels that a Dataset's checksums and fingerprint cover.

    Data with checksums lists them, so that a condition which a later version fills in does not look like an edit.
    """
    present = labels_of(dataset)
    if "hashed" not in dataset.attrs:
        return [name for name in present if "checksum" in dataset or has(dataset, name)]
    listed = [name for name in dataset.attrs["hashed"].split() if name in present]
    added = [name for name in present if name not in listed and has(dataset, name)]
    return listed + [name for name in added if name not in IMPAIRMENTS or dataset[name].any()]


def label_hashes(dataset: xr.Dataset, names: Iterable[str]) -> IntArray:
    """Return one number for each sample that changes with any of these coordinates."""
    hashes = np.zeros(dataset.sizes["sample"], np.uint64)
    for name in names:
        values = dataset[name].to_numpy()
        values = values[:1] if values.strides == (0,) else values
        hashes *= _ODD_MULTIPLIER
        hashes += pd.util.hash_array(values.astype(float if values.dtype.kind in "fiub" else object, copy=False))
    return hashes


@dataclass(frozen=True, eq=False)
class Original:
    """A whole Dataset, as a store or a recipe gave it."""

    attrs: Mapping[str, Any]
    labels: list[str]
    label_hashes: IntArray


def mark_original(dataset: xr.Dataset) -> None:
    """Let the lazy tensors of a Dataset that was just opened remember it."""
    labels = labels_of(dataset)
    original = Original(dict(dataset.attrs), labels, label_hashes(dataset, labels))
    for name, variable in dataset.variables.items():
        if name in TENSORS and (reading := reading_of(variable.data)):
            variable.data = SampleArray.of(replace(reading, original=original), variable.data)
    if (
        isinstance(stated_recipe(dataset.attrs), StoredRecipe)
        and dataset.attrs.get("source") == "simulated"
        and original_of(dataset)
    ):
        OTHER_VERSIONS.appendleft(dataset.copy(deep=True))


def original_of(dataset: xr.Dataset) -> Original | None:
    """Return the Dataset that this is a selection of, if no tensor and no condition has been touched since."""
    names = [name for name in TENSORS if name in dataset]
    readings = [reading_of(dataset.variables[name].data) for name in names]
    first = readings[0] if readings else None
    if first is None or first.original is None:
        return None
    original, rows = first.original, first.chosen.rows
    for name, reading in zip(names, readings, strict=True):
        if reading is None or reading.name != name or dataset[name].dims != TENSORS[name].dims:
            return None
        if reading.original is None or reading.original.attrs != original.attrs:
            return None
        if not np.array_equal(reading.chosen.rows, rows):
            return None
    if labels_of(dataset) != original.labels:
        return None
    return original if np.array_equal(label_hashes(dataset, original.labels), original.label_hashes[rows]) else None
