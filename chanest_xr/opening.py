"""Opens whatever names a dataset, or finds its recipe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from chanest_xr.bundled import pipelines
from chanest_xr.dataset.identity import EDITED, known_identity
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.recipes import recipe_of, recipes_of
from chanest_xr.dataset.simulating import simulate
from chanest_xr.errors import DataError, RecipeError
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import to_simulate, why_not_reproducible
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


class FoundRecipe(NamedTuple):
    recipe: Recipe
    caveat: str | None = None
    """How the recipe's dataset differs from the store that it came from, if it does."""


def find_recipe(
    source: Recipe | str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> FoundRecipe:
    """Return the recipe of a pipeline or a file, or the one that a store or a release was made from."""
    if recipe := named_recipe(source, overrides):
        return FoundRecipe(recipe)
    location = Location.of(source, storage_options)  # type: ignore[arg-type]
    if location.local_path and not location.local_path.is_dir():
        return FoundRecipe(Recipe.load(os.fspath(source), overrides))  # type: ignore[arg-type]
    dataset = open_store(location)
    recipe = _only_recipe(dataset, location)
    if obstacle := why_not_reproducible(recipe):
        if why_not_reproducible(today := to_simulate(recipe)):
            raise RecipeError(f"{location} cannot be made again: {obstacle}.")
        return FoundRecipe(Recipe.load(today, overrides), f"The samples will differ from {location}: {obstacle}.")
    return FoundRecipe(Recipe.load(recipe, overrides), _caveat(dataset, recipe, location))


def _only_recipe(dataset: xr.Dataset, location: Location) -> Recipe:
    if recipe := recipe_of(dataset):
        return recipe
    if titles := [recipe.title for recipe in recipes_of(dataset)]:
        raise RecipeError(f"No one recipe makes {location}: it joins samples of {'; '.join(titles)} with others.")
    raise RecipeError(f"{location} has no recipe: its samples were imported or measured, not simulated.")


def _caveat(dataset: xr.Dataset, recipe: Recipe, location: Location) -> str | None:
    identity = known_identity(dataset)
    if identity is None:
        holds = f"{dataset.sizes.get('sample', 1):,} samples that xarray wrote, which may be selected or edited"
    elif identity.source == EDITED:
        holds = f"edited data ({', '.join(identity.edited)})"
    elif identity.part:
        holds = f"only {identity.part}"
    elif identity.source != "simulated":
        holds = f"{identity.source} samples"
    else:
        return None
    return f"{location} holds {holds}. Its recipe makes all {recipe.samples:,} samples of {recipe.title}, unedited."
