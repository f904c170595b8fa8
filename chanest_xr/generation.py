"""Generates a store. Chunks that an earlier run finished are kept."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

from chanest_xr.dataset.simulating import simulate
from chanest_xr.errors import StoreError
from chanest_xr.opening import find_recipe
from chanest_xr.progress import Progress
from chanest_xr.recipe import Recipe
from chanest_xr.scheduling import task_runner
from chanest_xr.store.location import Location
from chanest_xr.store.reader import open_store
from chanest_xr.store.resuming import write_resumably


def default_store(recipe: Recipe) -> str:
    if not re.fullmatch(r"\w[\w .+-]*", recipe.name):
        raise StoreError(f"The recipe's name, {recipe.name}, is not a plain file name. Say where the store goes.")
    return f"{recipe.name}.zarr"


def generate(
    recipe: Recipe | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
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
    storage_options, source_options
        For fsspec, such as keys and endpoints: those of `store`, and those of `recipe` if that is a store.
    progress
        False hides the bar. A function is called with the samples done and their total.
    """
    recipe, caveat = find_recipe(recipe, storage_options=source_options)
    if caveat:
        warnings.warn(caveat, stacklevel=2)
    location = Location.of(default_store(recipe) if store is None else store, storage_options)
    with task_runner(scheduler, workers):
        write_resumably(simulate(recipe), location, overwrite, progress)
    return open_store(location)
