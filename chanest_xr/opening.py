"""Opens whatever names a dataset."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from chanest_xr.bundled import pipelines
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.simulating import simulate
from chanest_xr.errors import DataError
from chanest_xr.recipe import Recipe
from chanest_xr.store.location import Location
from chanest_xr.store.reader import open_store
from chanest_xr.store.snapshot import OWNER_KEY, ROOT_KEY

Data = xr.Dataset | Recipe | str | os.PathLike[str]
PIPELINE_PREFIX = "pipeline:"


def _is_pipeline(name: str) -> bool:
    """Say whether a bare name means a pipeline. Refuse one that could also mean a store in the working folder."""
    if name in pipelines() and any(Path(name, key).is_file() for key in (ROOT_KEY, OWNER_KEY)):
        raise DataError(
            f"{name} is both a pipeline and a store in this folder. "
            f"Write ./{name} for the store, or {PIPELINE_PREFIX}{name} for the pipeline."
        )
    return name in pipelines()


def named_recipe(data: Recipe | str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Recipe | None:
    """Return the recipe of a pipeline's name or a recipe file. None means that `data` names a store."""
    if isinstance(data, Recipe):
        return Recipe.load(data, overrides) if overrides else data
    if not isinstance(data, str | os.PathLike):
        raise DataError(f"Data is a Dataset, a Recipe, a pipeline, a path or a URL, not a {type(data).__name__}.")
    if isinstance(data, str) and (data.startswith(PIPELINE_PREFIX) or _is_pipeline(data)):
        return Recipe.load(data.removeprefix(PIPELINE_PREFIX), overrides)
    if os.fspath(data).lower().endswith((".yaml", ".yml", ".json")):
        return Recipe.load(os.fspath(data), overrides)
    return None


def open_dataset(data: Data, *, storage_options: Mapping[str, Any] | None = None) -> xr.Dataset:
    """Return the lazy Dataset of a store's path or URL, a pipeline's name, a recipe, or a recipe's file.

    A Dataset of your own comes back with any labels that it lacks, such as `split`.
    """
    if isinstance(data, xr.Dataset):
        return completed(data)
    if recipe := named_recipe(data):
        return simulate(recipe)
    return completed(open_store(Location.of(data, storage_options)))  # type: ignore[arg-type]
