"""The one definition of a dataset's arrays, coordinates and attributes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.errors import DataError
from chanest_xr.packing import channel_coordinates, pack
from chanest_xr.recipe import Recipe
from chanest_xr.store.ranges import with_range_indexes
from chanest_xr.version import __version__

FORMAT_VERSION = 1
MAX_CHUNK_BYTES = 18_000_000
MAX_CHUNK_SAMPLES = 16_384


@dataclass(frozen=True)
class Field:
    dims: tuple[str, ...]
    long_name: str
    units: str | None = None

    @property
    def attrs(self) -> dict[str, str]:
        return {"long_name": self.long_name} | ({"units": self.units} if self.units else {})


_GRID, _SAMPLE = ("subcarrier", "symbol"), ("sample",)
TENSORS = {
    "h_input": Field((*_GRID, "channel", "sample"), "receiver's channel estimate"),
    "h_true": Field((*_GRID, "channel", "sample"), "true channel"),
    "h_pilot": Field(("pilot", "channel", "sample"), "received value over sent pilot"),
    "y_received": Field((*_GRID, "rx_channel", "sample"), "received grid"),
    "x_sent": Field((*_GRID, "tx_channel", "sample"), "sent grid, data and pilots"),
}
COORDINATES = {
    "sample": Field(_SAMPLE, "sample index"),
    "subcarrier": Field(("subcarrier",), "subcarrier index"),
    "symbol": Field(("symbol",), "OFDM symbol index"),
    "tx": Field(("channel",), "transmit antenna"),
    "rx": Field(("channel",), "receive antenna"),
    "part": Field(("channel",), "part of the complex value"),
    "rx_antenna": Field(("rx_channel",), "receive antenna"),
    "rx_part": Field(("rx_channel",), "part of the complex value"),
    "tx_antenna": Field(("tx_channel",), "transmit antenna"),
    "tx_part": Field(("tx_channel",), "part of the complex value"),
    "pilot_subcarrier": Field(("pilot", "channel"), "subcarrier of the pilot"),
    "pilot_value": Field(("pilot", "channel"), "sent pilot"),
    "pilot_symbol": Field(("pilot",), "OFDM symbol of the pilot"),
    "snr": Field(_SAMPLE, "SNR", "dB"),
    "delay_spread": Field(_SAMPLE, "delay spread", "ns"),
    "doppler": Field(_SAMPLE, "Doppler", "Hz"),
    "speed": Field(_SAMPLE, "speed", "m/s"),
    "travel_azimuth": Field(_SAMPLE, "direction of travel", "degree"),
    "profile": Field(_SAMPLE, "delay profile"),
    "mimo_correlation": Field(_SAMPLE, "antenna correlation"),
    "split": Field(_SAMPLE, "split"),
    "seed": Field(_SAMPLE, "seed of the sample"),
    "nmse": Field(_SAMPLE, "linear NMSE of the input", "1"),
    "correlation": Field(_SAMPLE, "correlation of the input with the true channel", "1"),
    "timing_offset": Field(_SAMPLE, "receiver's timing offset", "samples"),
}
FIELDS = TENSORS | COORDINATES
MEASURED = np.dtype([("nmse", "<f8"), ("correlation", "<f8"), ("timing_offset", "<i8")])


@dataclass(frozen=True)
class Layout:
    """The tensors' shapes, and how they are cut into chunks along `sample`."""

    samples: int
    shapes: Mapping[str, tuple[int, ...]]
    """One sample of each tensor, in the order of its dimensions."""

    @classmethod
    def of(cls, recipe: Recipe) -> "Layout":
        numerology, pilots = recipe.numerology, recipe.pilots
        grid, channels = (numerology.subcarriers, numerology.symbols), 2 * recipe.antennas.tx * recipe.antennas.rx
        shapes = {
            "h_input": (*grid, channels),
            "h_true": (*grid, channels),
            "h_pilot": (len(pilots.symbols) * pilots.subcarriers.shape[1], channels),
        }
        if recipe.payload != "none":
            shapes |= {"y_received": (*grid, 2 * recipe.antennas.rx), "x_sent": (*grid, 2 * recipe.antennas.tx)}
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
    numerology, pilots, tx, rx = recipe.numerology, recipe.pilots, recipe.antennas.tx, recipe.antennas.rx
    coordinates = grid_coordinates(numerology.subcarriers, numerology.symbols, tx, rx)
    if recipe.payload != "none":
        for side, count in [("rx", rx), ("tx", tx)]:
            channels = channel_coordinates(count, 1)
            coordinates |= {f"{side}_antenna": channels["tx"], f"{side}_part": channels["part"]}
    values = pilots.values().reshape(1, tx, 1, -1).repeat(rx, axis=2)
    return coordinates | {
        "pilot_subcarrier": np.tile(pilots.subcarriers, len(pilots.symbols))[coordinates["tx"]].T,
        "pilot_value": pack(values, antenna_axes=2)[0].T,
        "pilot_symbol": pilots.symbols.repeat(pilots.subcarriers.shape[1]),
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
    return attributes(recipe.name, recipe.fingerprint, "simulated") | {"recipe": json.dumps(recipe.to_dict())}


def assemble(arrays: Mapping[str, Any], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Return the labelled Dataset of tensors and coordinates given by name."""
    variables = {name: (field.dims, arrays[name], field.attrs) for name, field in FIELDS.items() if name in arrays}
    tensors = {name: variables.pop(name) for name in TENSORS if name in variables}
    return with_range_indexes(xr.Dataset(tensors, variables, dict(attrs)))


@lru_cache(maxsize=16)
def _parse_recipe(text: str) -> Recipe:
    return Recipe.from_dict(json.loads(text), "the dataset's recipe")


def recipe_of(dataset: xr.Dataset) -> Recipe | None:
    """Return the recipe that made a Dataset. Imported data has none."""
    return _parse_recipe(dataset.attrs["recipe"]) if "recipe" in dataset.attrs else None


def require(dataset: xr.Dataset, names: list[str], purpose: str) -> None:
    """Refuse a Dataset that lacks samples, or any of the named variables."""
    if not dataset.sizes.get("sample"):
        how = "no samples" if "sample" in dataset.dims else "no sample dimension (select with a list: sample=[3])"
        raise DataError(f"The dataset or selection has {how}, so there is nothing for {purpose}.")
    if missing := [name for name in names if name not in dataset.variables]:
        raise DataError(f"The dataset has no {' and no '.join(missing)}, which {purpose} needs.")
