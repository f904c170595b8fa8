"""Which recipe made each sample.

xarray keeps only the first Dataset's attributes when it joins several, so the recipe also travels along `sample`, as
the coordinate `recipe`.
"""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import IntArray, TextArray
from chanest_xr.draws import sample_seeds
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.sections import default_input
from chanest_xr.recipe.stored import stored_recipe


def _changes(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in defaults or value != defaults[key]}


@lru_cache(maxsize=64)
def recipe_label(recipe: Recipe) -> str:
    """Return a recipe as short JSON: its name, the keys that are not at their defaults, and its versions."""
    defaults = Recipe().to_dict()
    defaults["receiver"]["input"] = default_input(recipe.to_dict())
    sections = {
        key: _changes(value, defaults.get(key, {})) if isinstance(value, dict) else value
        for key, value in _changes(recipe.portable().to_dict(), defaults).items()
    }
    return json.dumps({"name": recipe.name} | sections | ({"versions": recipe.versions} if recipe.versions else {}))


def shared_recipe_column(recipe: Recipe, samples: int) -> TextArray:
    """Return the coordinate `recipe` of samples that all come from one. It takes no memory."""
    return np.broadcast_to(np.array(recipe_label(recipe), object), samples)


@lru_cache(maxsize=64)
def parse_recipe(text: str, versions: str = "{}") -> Recipe:
    """Return the recipe of a label, or of the attributes `recipe` and `versions`."""
    settings = json.loads(text)
    return stored_recipe(settings, settings.pop("versions", None) or json.loads(versions))


def stated_recipe(attrs: Mapping[Any, Any]) -> Recipe | None:
    """Return the recipe that a Dataset's attributes name."""
    return parse_recipe(attrs["recipe"], attrs.get("versions", "{}")) if "recipe" in attrs else None


def _labels(data: xr.Dataset | xr.DataArray) -> TextArray:
    """Return each sample's recipe as text, or something else where it has none."""
    count = data.sizes.get("sample", 1)
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    if "recipe" in variables:
        return np.broadcast_to(variables["recipe"].to_numpy().astype(object, copy=False), count)
    recipe = stated_recipe(data.attrs)
    labels = np.full(count, recipe and recipe_label(recipe), object)
    if recipe and "seed" in variables:
        # The attribute says nothing of samples that were joined on from elsewhere.
        labels[~np.isin(np.ravel(variables["seed"]), sample_seeds(recipe.seed, np.arange(recipe.samples)))] = None
    return labels


def _recipe(label: Any, data: xr.Dataset | xr.DataArray) -> Recipe | None:
    """The attribute is preferred where it is the same recipe, since it also says where a paths file lies."""
    if not isinstance(label, str) or not label:
        return None
    stated = stated_recipe(data.attrs)
    return stated if stated and recipe_label(stated) == label else parse_recipe(label)


def by_recipe(data: xr.Dataset | xr.DataArray) -> list[tuple[Recipe | None, IntArray]]:
    """Return each recipe with the positions of its samples. Imported and measured samples have the recipe None."""
    labels = _labels(data)
    if labels.strides == (0,):
        codes, texts = np.zeros(len(labels), np.int8), labels[:1]
    else:
        codes, texts = pd.factorize(labels, use_na_sentinel=False)
    return [(_recipe(text, data), np.flatnonzero(codes == code)) for code, text in enumerate(texts)]


def parts_of(dataset: xr.Dataset) -> Iterator[tuple[Recipe | None, IntArray, xr.Dataset]]:
    """Yield each recipe, the positions of its samples, and those samples without a payload that only others have."""
    found = by_recipe(dataset)
    for recipe, positions in found:
        part = dataset.isel(sample=positions) if len(found) > 1 else dataset
        if recipe and recipe.payload == "none":
            part = part.drop_dims(["rx_channel", "tx_channel"], errors="ignore")
        yield recipe, positions, part


def recipe_column(dataset: xr.Dataset) -> TextArray:
    """Return the coordinate `recipe` of a Dataset that has only the attribute."""
    parts = by_recipe(dataset)
    if len(parts) == 1 and parts[0][0]:
        return shared_recipe_column(parts[0][0], dataset.sizes["sample"])
    labels = np.full(dataset.sizes["sample"], "", object)
    for recipe, positions in parts:
        labels[positions] = recipe_label(recipe) if recipe else ""
    return labels


def recipes_of(data: xr.Dataset | xr.DataArray) -> list[Recipe]:
    """Return the recipes of the samples. A selection of no samples still has that of its attributes."""
    if not data.sizes.get("sample", 1):
        return [recipe] if (recipe := stated_recipe(data.attrs)) else []
    return [recipe for recipe, _ in by_recipe(data) if recipe]


def recipe_of(data: xr.Dataset | xr.DataArray) -> Recipe | None:
    """Return the recipe that made every sample, if there is one."""
    recipes = [recipe for recipe, _ in by_recipe(data)] or recipes_of(data)
    fingerprints = {recipe and recipe.fingerprint for recipe in recipes}
    return recipes[0] if len(fingerprints) == 1 else None
