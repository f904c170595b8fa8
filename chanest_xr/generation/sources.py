"""Finds the recipe that a user names: a pipeline, a file, or the one that a store or a release was made from."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from chanest_xr.dataset.identity import EDITED, known_identity
from chanest_xr.dataset.recipes import recipe_of, recipes_of
from chanest_xr.errors import RecipeError
from chanest_xr.opening import named_recipe
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import to_simulate, why_not_reproducible
from chanest_xr.store.location import Location
from chanest_xr.store.reader import open_store


class FoundRecipe(NamedTuple):
    recipe: Recipe
    caveat: str | None = None
    """How the recipe's dataset differs from the store that it came from, if it does."""


def find_recipe(
    source: Recipe | str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> FoundRecipe:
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
