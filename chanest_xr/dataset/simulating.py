"""A recipe as a lazy Dataset, whose blocks of samples are simulated when they are asked for."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.blas import single_threaded_blas
from chanest_xr.dataset.lazy import SampleSource, sample_arrays
from chanest_xr.dataset.recipes import shared_recipe_column
from chanest_xr.dataset.schema import MEASURED, Layout, assemble, recipe_attributes, recipe_coordinates
from chanest_xr.recipe import Recipe
from chanest_xr.sim.scenarios import Scenarios, draw_scenarios, draw_unseen_scenarios, scenario_coordinates
from chanest_xr.sim.simulator import simulator_for


def simulate(recipe: Recipe | str | Path) -> xr.Dataset:
    """Return a recipe's Dataset with nothing stored. A sample is simulated each time that its values are asked for."""
    recipe = Recipe.load(recipe)
    return _lazy_dataset(recipe, draw_scenarios(recipe), recipe.fingerprint, recipe_attributes(recipe))


def simulate_unseen(
    recipe: Recipe, seed: int | None = None, *, split: str | None = None, seed_range: int = 1
) -> xr.Dataset:
    """Return new samples on a recipe's conditions, all in `split` if one is given.

    Their seeds lie in a range of their own above 2⁵³, where no dataset's do. `seed` stands in for the recipe's.
    """
    recipe = recipe if seed is None else Recipe.load(recipe, {"seed": seed})
    scenarios = draw_unseen_scenarios(recipe, split, seed_range)
    token = f"{recipe.fingerprint}-{split}-{seed_range}"
    return _lazy_dataset(recipe, scenarios, token, recipe_attributes(recipe) | {"source": "unseen"})


def _lazy_dataset(recipe: Recipe, scenarios: Scenarios, token: str, attrs: dict[str, Any]) -> xr.Dataset:
    layout = Layout.of(recipe)
    source = SampleSource(token, layout.chunk_samples, partial(simulate_block, recipe), items=scenarios, simulates=True)
    variables: dict[str, Any] = {name: (shape, np.float32) for name, shape in layout.shapes.items()}
    variables |= {name: ((), MEASURED[name]) for name in MEASURED.names or ()}
    coordinates = recipe_coordinates(recipe) | scenario_coordinates(recipe, scenarios)
    coordinates["recipe"] = shared_recipe_column(recipe, len(scenarios))
    return assemble(sample_arrays(source, variables, len(scenarios)) | coordinates, attrs)


@cache
def _keep_freed_memory() -> None:
    """Spare a page fault for each page of each temporary array, which costs a fifth of the time and stalls threads.

    glibc returns freed memory to the system once there is twice as much as in the largest block that it has freed, up
    to 32 MiB (see mallopt(3)). The block is never touched, so on any system it costs nothing.
    """
    np.empty(31 * 2**20, np.uint8)


def simulate_block(recipe: Recipe, scenarios: Scenarios) -> dict[str, np.ndarray]:
    """Return the samples' tensors and measured values by name, each with the sample first."""
    _keep_freed_memory()
    shapes = Layout.of(recipe).shapes
    block = {name: np.empty((len(scenarios), *shape[::-1]), np.float32) for name, shape in shapes.items()}
    block |= {name: np.empty(len(scenarios), MEASURED[name]) for name in MEASURED.names or ()}
    with single_threaded_blas():
        simulator_for(recipe)(scenarios, block)
    return block
