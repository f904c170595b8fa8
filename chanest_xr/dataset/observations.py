"""From a Dataset's samples to what an estimator may see of them."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from chanest_xr.dataset.labels import along, antennas_of
from chanest_xr.dataset.recipes import by_recipe, recipe_of
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.streaming import Block
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.packing import unpack, unpack_links
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import MaskedPilots
from chanest_xr.recipe import Recipe


def _has_whole_pilots(dataset: xr.Dataset, frame: Frame) -> bool:
    """Say whether the pilots, and all that they cover, are there."""
    whole = {"symbol": frame.shape[0], "subcarrier": frame.shape[1], "pilot": len(frame.pilot_symbols)}
    intact = all(dim in dataset.dims and np.array_equal(dataset[dim], np.arange(size)) for dim, size in whole.items())
    if not (intact and "h_pilot" in dataset and len(antennas_of(dataset)[0]) == frame.layers):
        return False
    places = {"pilot_symbol": frame.pilot_symbols, "pilot_subcarrier": frame.pilot_subcarriers[0]}
    return all(
        np.array_equal(along(dataset.variables[name], "pilot"), places[name]) for name in places if name in dataset
    )


def _masked_frame(dataset: xr.Dataset, layers: int) -> Frame | None:
    """Return the frame of the `pilot_mask` that `from_arrays` was given, if all its pilots are still on the grid."""
    if not {"h_pilot", "pilot_symbol", "pilot_subcarrier"} <= set(dataset.variables) or "pilot_value" in dataset:
        return None
    # Joining Datasets whose masks differ gives the pilots' places a sample axis.
    if "sample" in dataset["pilot_symbol"].dims + dataset["pilot_subcarrier"].dims:
        return None
    symbols, subcarriers = (
        dataset.get_index(dim).get_indexer_for(along(dataset.variables[f"pilot_{dim}"], "pilot"))
        for dim in ("symbol", "subcarrier")
    )
    if min(symbols.min(), subcarriers.min()) < 0:
        return None
    mask = np.zeros((dataset.sizes["symbol"], dataset.sizes["subcarrier"]), bool)
    mask[symbols, subcarriers] = True
    spacing_khz = dataset.attrs.get("spacing_khz", 30)
    return Frame(MaskedPilots.of(mask, spacing_khz, layers)) if mask.sum() == dataset.sizes["pilot"] else None


def _grid(dataset: xr.Dataset, recipe: Recipe | None) -> Grid:
    tx, rx = antennas_of(dataset)
    shape = dataset.sizes.get("subcarrier", 1), dataset.sizes.get("symbol", 1), len(rx), len(tx)
    if recipe is None:
        masked = _masked_frame(dataset, len(tx))
        return Grid(*shape, masked, interference=masked is None)
    frame = recipe.sent_frame if _has_whole_pilots(dataset, recipe.sent_frame) else None
    has_interferer = recipe.interferer is not None
    return Grid(*shape, frame, recipe.receiver.cp_fraction, recipe.label, recipe.interference, has_interferer)


def _whatever_is_sent(grid: Grid) -> Grid:
    """Return what the parts of a joined Dataset must share. Each is scored with its own payload and interference."""
    frame = grid.frame and replace(grid.frame, payload="none")
    return replace(grid, frame=frame, interference=True, interferer=False)


def grid_of(dataset: xr.Dataset) -> Grid:
    """Describe a Dataset's grid. Refuse one that joins several. It has a payload only if all parts have it."""
    recipes = [recipe for recipe, _ in by_recipe(dataset)] or [recipe_of(dataset)]
    first, *others = [_grid(dataset, recipe) for recipe in recipes]
    for recipe, grid in zip(recipes[1:], others, strict=True):
        if _whatever_is_sent(grid) != _whatever_is_sent(first):
            names = [each.title if each else "data without a recipe" for each in (recipes[0], recipe)]
            raise DataError(
                f"This Dataset joins {names[0]} and {names[1]}, whose grids, pilots or labels differ. "
                "Use each part alone."
            )
    grids = [first, *others]
    frame = first.frame if len({grid.payload for grid in grids}) == 1 else _whatever_is_sent(first).frame
    interference, interferer = any(grid.interference for grid in grids), any(grid.interferer for grid in grids)
    return replace(first, frame=frame, interference=interference, interferer=interferer)


class Observer:
    """Makes one estimator's observations. Each is a copy, so nothing that the estimator does to it reaches another."""

    def __init__(self, dataset: xr.Dataset, side_info: Sequence[str], needs_received: bool, purpose: str) -> None:
        require(dataset, ["h_input", *side_info], purpose)
        self.grid = grid_of(dataset)
        self._side_info = side_info
        self._shown_grid = copy.deepcopy(self.grid)
        recipe = recipe_of(dataset)
        sources = recipe.sources if recipe and "profile" in side_info else {}
        self._profiles = copy.deepcopy(
            {name: each.delay_profile for name, each in sources.items() if each.delay_profile}
        )
        self._priors = copy.deepcopy({name: each.prior for name, each in sources.items() if each.prior})
        self._rx_present = np.isin(np.arange(recipe.antennas.rx), antennas_of(dataset)[1]) if recipe else None
        self.names = ["h_input", *side_info]
        self.names += ["h_pilot"] if self.grid.pattern else []
        self.names += ["y_received"] if needs_received and "y_received" in dataset else []
        self._received_rows = received_rows(dataset) if "y_received" in self.names else None

    def __call__(self, block: Block) -> Observation:
        tx, rx = self.grid.tx, self.grid.rx
        received = None
        if self._received_rows is not None:
            received = unpack(block["y_received"])[:, self._received_rows].swapaxes(2, 3)
        return Observation(
            self._shown_grid,
            unpack_links(block["h_input"], tx, rx),
            unpack_links(block["h_pilot"], tx, rx) if "h_pilot" in self.names else None,
            received,
            {name: block[name].copy() for name in self._side_info},
            self._profiles,
            self._priors,
            self._rx_present,
        )


def received_rows(dataset: xr.Dataset) -> np.ndarray:
    """Return where the links' receive antennas are in `y_received`: a selection of channels leaves that whole."""
    return np.searchsorted(np.unique(dataset["rx_antenna"]), antennas_of(dataset)[1])
