"""The one definition of a dataset's arrays, coordinates and attributes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.dataset.classes import as_ours
from chanest_xr.dataset.labels import OPTIONAL, has
from chanest_xr.dataset.originals import hashed_labels, mark_original
from chanest_xr.dataset.recipes import recipe_column
from chanest_xr.dataset.selection import columns_of
from chanest_xr.errors import DataError
from chanest_xr.fields import CONDITIONS, FIELDS, IMPAIRMENTS, TENSORS
from chanest_xr.packing import channel_coordinates, pack
from chanest_xr.phy.frame import Frame
from chanest_xr.recipe import Recipe
from chanest_xr.version import __version__

FORMAT_VERSION = 2
MAX_CHUNK_BYTES = 18_000_000
MAX_CHUNK_SAMPLES = 16_384

MEASURED = np.dtype([("nmse", "<f8"), ("correlation", "<f8"), ("timing_offset", "<i8")])


@dataclass(frozen=True)
class Layout:
    """The tensors' shapes, and how they are cut into chunks along `sample`."""

    samples: int
    shapes: Mapping[str, tuple[int, ...]]
    """One sample of each tensor, in the order of its dimensions."""

    @classmethod
    def of(cls, recipe: Recipe) -> "Layout":
        frame, rx = recipe.sent_frame, recipe.antennas.rx
        grid, channels = frame.shape[::-1], 2 * frame.layers * rx
        shapes = {
            "h_input": (*grid, channels),
            "h_true": (*grid, channels),
            "h_pilot": (len(frame.pilot_symbols), channels),
        }
        if frame.payload != "none":
            shapes |= {"y_received": (*grid, 2 * rx), "x_sent": (*grid, 2 * frame.layers)}
        return cls(recipe.samples, shapes)

    @property
    def chunk_samples(self) -> int:
        """Stored chunks are all this long, so the samples are spread evenly to leave little padding in the last."""
        most = min(MAX_CHUNK_SAMPLES, max(1, MAX_CHUNK_BYTES // (4 * max(map(prod, self.shapes.values())))))
        return -(-self.samples // -(-self.samples // most))

    @property
    def chunks(self) -> list[slice]:
        step = self.chunk_samples
        return [slice(start, min(start + step, self.samples)) for start in range(0, self.samples, step)]

    @property
    def nbytes(self) -> int:
        """The tensors' size."""
        return 4 * self.samples * sum(map(prod, self.shapes.values()))


def grid_coordinates(subcarriers: int, symbols: int, tx: int, rx: int) -> dict[str, Any]:
    return {"subcarrier": np.arange(subcarriers), "symbol": np.arange(symbols), **channel_coordinates(tx, rx)}


def recipe_coordinates(recipe: Recipe) -> dict[str, Any]:
    """Return the coordinates that are the same for every sample of a recipe."""
    return frame_coordinates(recipe.sent_frame, recipe.antennas.rx)


def frame_coordinates(frame: Frame, rx: int) -> dict[str, Any]:
    """Return the coordinates of a frame's grid and pilots, as `rx` antennas receive it."""
    symbols, subcarriers = frame.shape
    coordinates = grid_coordinates(subcarriers, symbols, frame.layers, rx)
    if symbols > frame.slot_symbols:
        coordinates["slot"] = np.repeat(frame.slots + frame.ahead, frame.slot_symbols)
        coordinates["time"] = frame.symbol_middles / frame.numerology.sample_rate_hz
    if frame.payload != "none":
        for side, count in [("rx", rx), ("tx", frame.layers)]:
            channels = channel_coordinates(count, 1)
            coordinates |= {f"{side}_antenna": channels["tx"], f"{side}_part": channels["part"]}
    values = frame.pilot_values[None, :, None].repeat(rx, axis=2)
    return coordinates | {
        "pilot_subcarrier": frame.pilot_subcarriers[coordinates["tx"]].T,
        "pilot_value": pack(values, antenna_axes=2)[0].T,
        "pilot_symbol": frame.pilot_symbols.copy(),
    }


def attributes(name: str, fingerprint: str, source: str) -> dict[str, Any]:
    return {
        "name": name,
        "source": source,
        "fingerprint": fingerprint,
        "format_version": FORMAT_VERSION,
        "library_version": __version__,
    }


def recipe_attributes(recipe: Recipe) -> dict[str, Any]:
    attrs = attributes(recipe.name, recipe.fingerprint, "simulated") | {"recipe": json.dumps(recipe.to_dict())}
    if recipe.versions:
        attrs["versions"] = json.dumps(recipe.versions)
    if paths := recipe.scenario.paths:
        attrs["skipped_positions"] = paths.skipped
    return attrs | ({"title": recipe.title} if recipe.title != recipe.name else {})


def labelled(arrays: Mapping[str, Any], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Return the Dataset of tensors and coordinates given by name."""
    variables = {name: (field.dims, arrays[name], field.attrs) for name, field in FIELDS.items() if name in arrays}
    tensors = {name: variables.pop(name) for name in TENSORS if name in variables}
    return xr.Dataset(tensors, variables, dict(attrs))


def assemble(arrays: Mapping[str, Any], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Return the Dataset of a recipe's arrays, whose attributes are to be believed."""
    return as_opened(labelled(arrays, attrs))


def _add_absent_conditions(dataset: xr.Dataset) -> None:
    """xarray joins only Datasets that have the same coordinates. These take no memory."""
    if "checksum" in dataset.variables:
        dataset.attrs.setdefault("hashed", " ".join(hashed_labels(dataset)))
    for name, value in (dict.fromkeys(IMPAIRMENTS, 0.0) | dict.fromkeys(OPTIONAL, np.float32("nan"))).items():
        if not has(dataset, name):
            dataset.coords[name] = "sample", np.broadcast_to(value, dataset.sizes["sample"]), FIELDS[name].attrs


def as_opened(dataset: xr.Dataset) -> xr.Dataset:
    """Make a Dataset that was just read or planned one of ours, in place.

    Its attributes are believed as long as its tensors stay the `sample_arrays` that they are now.
    """
    if "sample" in dataset.dims:
        if "recipe" in dataset.attrs and "recipe" not in dataset.variables:
            dataset.coords["recipe"] = "sample", recipe_column(dataset), FIELDS["recipe"].attrs
        if "recipe" in dataset.variables:
            _add_absent_conditions(dataset)
        mark_original(dataset)
    return as_ours(dataset)


def conditions_of(dataset: xr.Dataset) -> list[str]:
    """Return the conditions that the samples have: those of the table, then the user's own coordinates."""
    columns = [name for name in columns_of(dataset) if name in dataset.coords and has(dataset, name)]
    return [name for name in CONDITIONS if name in columns] + [name for name in columns if name not in FIELDS]


def require(dataset: xr.Dataset, names: list[str], purpose: str) -> None:
    """Refuse a Dataset that lacks samples, or any of the named variables."""
    if not dataset.sizes.get("sample"):
        how = "no samples" if "sample" in dataset.dims else "no sample dimension (select with a list: sample=[3])"
        raise DataError(f"The dataset or selection has {how}, so there is nothing for {purpose}.")
    if missing := [name for name in names if not has(dataset, name)]:
        raise DataError(f"The dataset has no {' and no '.join(missing)}, which {purpose} needs.")
