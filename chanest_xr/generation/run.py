"""Generates a store. Chunks that an earlier run finished are kept."""

import os
import re
import uuid
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.dataset.blocks import fill_block
from chanest_xr.dataset.recipes import shared_recipe_column
from chanest_xr.dataset.schema import MEASURED, Layout, assemble, recipe_attributes, recipe_coordinates
from chanest_xr.errors import StoreError
from chanest_xr.fields import TENSORS
from chanest_xr.generation.sources import find_recipe
from chanest_xr.recipe import Recipe
from chanest_xr.scheduling import Graph, Installation, task_runner
from chanest_xr.sim.scenarios import Scenarios, draw_scenarios, scenario_coordinates
from chanest_xr.store import resuming
from chanest_xr.store.arrays import Tensor, new_tensor
from chanest_xr.store.location import Location
from chanest_xr.store.ownership import Owner
from chanest_xr.store.reader import open_store
from chanest_xr.store.writer import Progress, Record, StoreWriter, Tally, joined

_MEASURED_NAMES = list(MEASURED.names or ())


@dataclass(frozen=True, repr=False)
class _ChunkJob:
    """Simulates one chunk and writes it. Only its record goes back to the client."""

    recipe: Recipe
    writer: StoreWriter
    installation: Installation

    def __call__(self, number: int, scenarios: Scenarios) -> Record:
        self.installation.check(Installation.here())  # A worker may join after the run has begun.
        chunks = self.writer.new_chunks()
        measured = fill_block(self.recipe, scenarios, {name: chunk.values for name, chunk in chunks.items()})
        record = self.writer.write_chunk(number, chunks) | {name: measured[name] for name in _MEASURED_NAMES}
        resuming.keep_record(self.writer.claim, number, record)
        return record


def owner_for(recipe: Recipe) -> Owner:
    """Runs of one recipe share their records, so that each can go on with another's chunks."""
    return Owner("generated", recipe.name, identity=recipe.fingerprint, run=recipe.fingerprint)


def tensors_for(recipe: Recipe) -> dict[str, Tensor]:
    layout = Layout.of(recipe)
    return {
        name: new_tensor(
            name, TENSORS[name].dims, (*shape, layout.samples), np.dtype(np.float32), layout.chunk_samples
        ).with_attrs(TENSORS[name].attrs)
        for name, shape in layout.shapes.items()
    }


def chunk_graph(recipe: Recipe, writer: StoreWriter, scenarios: Scenarios, numbers: Iterable[int]) -> Graph:
    """Return one independent task for each chunk."""
    job = _ChunkJob(recipe, writer, Installation.here())
    name = f"generate-{uuid.uuid4().hex}"
    chunks = writer.chunks
    return {(name, number): (partial(job, number, scenarios[chunks[number]]),) for number in numbers}


def default_store(recipe: Recipe) -> str:
    if not re.fullmatch(r"\w[\w .+-]*", recipe.name):
        raise StoreError(f"The recipe's name, {recipe.name}, is not a plain file name. Say where the store goes.")
    return f"{recipe.name}.zarr"


def _all_but_tensors(recipe: Recipe, scenarios: Scenarios, records: Mapping[int, Record]) -> xr.Dataset:
    coordinates = recipe_coordinates(recipe) | scenario_coordinates(recipe, scenarios)
    coordinates |= {name: joined(records, name) for name in _MEASURED_NAMES}
    coordinates["recipe"] = shared_recipe_column(recipe, recipe.samples)
    return assemble(coordinates, recipe_attributes(recipe))


def generate(
    recipe: Recipe | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Write a recipe's dataset to a path or an fsspec URL, and return it opened. An interrupted run resumes.

    Parameters
    ----------
    recipe
        A Recipe, a pipeline's name, a recipe's file, or a store or a release whose recipe is to be made again.
    store
        By default `NAME.zarr`.
    workers
        How many chunks are made at once on this machine; by default one a core. A cluster decides its own number.
    scheduler
        A Dask scheduler's address. By default the active client is used, if there is one.
    overwrite
        Replace one of our own stores. Nothing else is ever replaced.
    source_options
        The storage options of `recipe`, if that is a store. `storage_options` are those of `store` alone.
    """
    recipe, caveat = find_recipe(recipe, storage_options=source_options)
    if caveat:
        warnings.warn(caveat, stacklevel=2)
    location = Location.of(default_store(recipe) if store is None else store, storage_options)
    tensors = tensors_for(recipe)
    with (
        task_runner(scheduler, workers) as run,
        resuming.claimed(location, owner_for(recipe), tensors, overwrite) as claim,
    ):
        remaining = resuming.survey(claim, tensors, _MEASURED_NAMES, recipe_attributes(recipe))
        tally = Tally(remaining.writer, remaining.chunks, progress)
        if remaining.chunks or remaining.needs_finishing:
            scenarios = draw_scenarios(recipe)
            graph = chunk_graph(recipe, remaining.writer, scenarios, remaining.chunks)
            run(graph, list(graph), tally.add, portable=location.serves_other_processes)
        if remaining.needs_finishing:
            records = {**remaining.records, **tally.records}
            remaining.finish(_all_but_tensors(recipe, scenarios, records), records)
        claim.tidy()
    return open_store(location)
