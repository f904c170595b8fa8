"""Measures every sample in one pass over the tensors, and sorts the samples by their recipes."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import google_crc32c
import numpy as np
import pandas as pd
import scipy.fft
import xarray as xr

from chanest_xr.analysis.conditions import RECEIVER_CONDITIONS, Conditions, varying
from chanest_xr.arrays import BoolArray, FloatArray, IntArray
from chanest_xr.dataset.contents import SCORED, input_quality, with_scored_symbols
from chanest_xr.dataset.labels import antennas_of
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.schema import Layout, require
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.fields import CONDITIONS, TENSORS
from chanest_xr.metrics import decibels
from chanest_xr.packing import unpack
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.numerology import Numerology
from chanest_xr.progress import Progress
from chanest_xr.recipe import Recipe

T = TypeVar("T")
_STORED_METRICS = ("nmse", "correlation")
_PAYLOAD = {"y_received", "x_sent"}


@dataclass(frozen=True)
class Scan:
    measured: pd.DataFrame
    """One row a sample. Without labels, `nmse`, `nmse_db`, `correlation` and `power` are NaN."""
    extremes: dict[str, tuple[int, FloatArray]]
    """For "best" and "worst": the row, and the first link's magnitudes, (input and label, symbol, subcarrier)."""
    delay_power: FloatArray | None
    """The labels' mean power by delay, in steps of one over the bandwidth, in FFT order."""


def scan(dataset: xr.Dataset, progress: Progress) -> Scan:
    """Measure every sample. The tasks send back a few numbers a sample, and never a tensor."""
    require(dataset, ["h_input"], "the analysis")
    antennas_of(dataset)
    names = [name for name in (*TENSORS, *_STORED_METRICS, *RECEIVER_CONDITIONS) if name in dataset.variables]
    results = Stream(with_scored_symbols(dataset), [*names, SCORED]).run(_scan_block, progress=progress)
    blocks = [columns for columns, _ in results]
    measured = pd.DataFrame({name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})
    measured["finite"] &= measured.pop("payload_is_finite") | _lacks_payload(dataset)
    measured["nmse_db"] = decibels(measured["nmse"].to_numpy())
    usable = measured["nmse"][np.isfinite(measured["nmse"])]
    if usable.empty:
        return Scan(measured, {}, None)
    rows = {"best": int(usable.idxmin()), "worst": int(usable.idxmax())}
    delay_power = np.sum([power for _, power in results], axis=0) / len(usable)
    return Scan(measured, _magnitudes(dataset, rows), delay_power)


def _lacks_payload(dataset: xr.Dataset) -> BoolArray:
    """Say which samples never had a payload. Joining them with others that have one gave them NaN."""
    lacks = np.zeros(dataset.sizes["sample"], bool)
    for recipe, positions in by_recipe(dataset):
        lacks[positions] = recipe is not None and recipe.payload == "none"
    return lacks


def _scan_block(positions: IntArray, block: Block) -> tuple[dict[str, np.ndarray], FloatArray]:
    """Return the samples' measurements, and the sum of their labels' power by delay."""
    columns = {f"stored_{name}": block[name] for name in _STORED_METRICS if name in block}
    columns |= {name: block[name] for name in RECEIVER_CONDITIONS if name in block}
    columns["finite"] = _are_finite(block, TENSORS.keys() - _PAYLOAD)
    columns["payload_is_finite"] = _are_finite(block, _PAYLOAD)
    columns["h_input_digest"] = _digests(block["h_input"])
    columns["input_is_zero"] = ~np.any(block["h_input"].reshape(len(positions), -1), axis=1)
    if "h_true" not in block:
        return columns | dict.fromkeys(["nmse", "correlation", "power"], np.full(len(positions), np.nan)), np.zeros(0)

    h_true = block["h_true"]
    columns["h_true_digest"] = _digests(h_true)
    with np.errstate(all="ignore"):
        columns["nmse"], columns["correlation"] = input_quality(block)
        columns["power"] = 2 * np.vecdot(h_true, h_true).mean(axis=(1, 2), dtype=float) / h_true.shape[-1]
    middle_symbol = h_true[np.isfinite(columns["nmse"]), :, h_true.shape[2] // 2]
    return columns, _power_by_delay(middle_symbol).sum(axis=0, dtype=float)


def _are_finite(block: Block, names: Set[str]) -> BoolArray:
    samples = len(block["h_input"])
    by_tensor = [np.isfinite(block[name]).reshape(samples, -1).all(axis=1) for name in names & block.keys()]
    return np.all([np.ones(samples, bool), *by_tensor], axis=0)


def _digests(tensor: FloatArray) -> IntArray:
    """Return 64 bits a sample that tell it from any other: a checksum of each half of its values."""
    halves = tensor.reshape(2 * len(tensor), -1)
    return np.array([google_crc32c.value(half) for half in halves], np.uint32).view(np.int64)


def _power_by_delay(packed: FloatArray) -> FloatArray:
    """Turn (sample, channel, subcarrier) into the links' mean power, (sample, delay), through a Hann window."""
    window = np.hanning(packed.shape[-1] + 2)[1:-1].astype(np.float32)
    by_delay = scipy.fft.ifft(unpack(packed) * (window / np.sqrt(np.mean(window**2))))
    return np.mean(np.abs(by_delay) ** 2, axis=1)


def _magnitudes(dataset: xr.Dataset, rows: dict[str, int]) -> dict[str, tuple[int, FloatArray]]:
    """Read a few samples again, which costs less than having every task send its own candidates."""
    block = Stream(dataset, ["h_input", "h_true"]).read(np.array(list(rows.values())))
    first_links = [np.abs(unpack(block[name][:, :2])[:, 0]) for name in ("h_input", "h_true")]
    magnitudes = np.stack(first_links, axis=1)
    return {which: (row, magnitudes[index]) for index, (which, row) in enumerate(rows.items())}


@dataclass(frozen=True)
class RecipeSamples:
    """The samples of one recipe. Joined data has several, and what holds for one need not for another."""

    recipe: Recipe | None
    numerology: Numerology | None
    samples: pd.DataFrame
    conditions: Conditions
    cropped: bool
    """Whether it lacks some of the subcarriers, symbols or links that it was made with."""

    @property
    def name(self) -> str:
        return f"{self.recipe.title} ({self.recipe.fingerprint})" if self.recipe else "the samples without a recipe"

    @property
    def frame(self) -> Frame | None:
        return self.recipe.sent_frame if self.recipe else None

    @cached_property
    def varying(self) -> list[str]:
        """The conditions that vary, without a user's own: of those, no check knows what to expect."""
        return varying({name: condition for name, condition in self.conditions.items() if name in CONDITIONS})

    @cached_property
    def has_positions(self) -> bool:
        """Whether its channels are those of a file's positions, which many samples share."""
        return "position" in self.samples and bool(self.samples["position"].notna().all())


def samples_by_recipe(dataset: xr.Dataset, samples: pd.DataFrame, conditions: Conditions) -> list[RecipeSamples]:
    """Cut a Dataset's table of samples, and its conditions, by recipe."""
    found = by_recipe(dataset)
    parts = []
    for recipe, positions in found:
        rows = positions if len(found) > 1 else slice(None)
        numerology = recipe.numerology if recipe else _stated_numerology(dataset)
        own_conditions = {name: condition[rows] for name, condition in conditions.items()}
        parts.append(
            RecipeSamples(recipe, numerology, samples.iloc[rows], own_conditions, _is_cropped(dataset, recipe))
        )
    return parts


def shared(values: Iterable[T | None]) -> T | None:
    """Return what all the parts have in common, or None if they differ in it."""
    first, *others = values
    return first if all(other == first for other in others) else None


def _stated_numerology(dataset: xr.Dataset) -> Numerology | None:
    """An imported file may state one."""
    attrs = dataset.attrs
    if "subcarrier_spacing_khz" not in attrs:
        return None
    return Numerology(attrs["subcarrier_spacing_khz"], attrs["resource_blocks"], attrs["symbols"] == 12)


def _is_cropped(dataset: xr.Dataset, recipe: Recipe | None) -> bool:
    dims = ("subcarrier", "symbol", "channel")
    if recipe:
        whole = Layout.of(recipe).shapes["h_input"]
    else:
        whole = tuple(dataset.attrs.get(f"{dim}s", dataset.sizes[dim]) for dim in dims)
    return tuple(dataset.sizes[dim] for dim in dims) != whole
