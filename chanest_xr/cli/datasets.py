"""Commands that make and describe datasets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from chanest_xr.bundled import pipelines
from chanest_xr.cli.options import set_option
from chanest_xr.cli.output import show
from chanest_xr.reporting.rows import Table

if TYPE_CHECKING:
    import xarray as xr

    from chanest_xr.recipe import Recipe


@click.command("list")
def list_pipelines() -> None:
    """List the bundled pipelines."""
    rows = [[name, path.read_text("utf-8").splitlines()[0].lstrip("# ")] for name, path in pipelines().items()]
    show(Table([], rows))


def _find_recipe(source: str, settings: Sequence[str]) -> "Recipe":
    from chanest_xr.opening import find_recipe
    from chanest_xr.recipe import parse_overrides

    found = find_recipe(source, parse_overrides(settings))
    if found.caveat:
        click.echo(f"Note: {found.caveat}", err=True)
    return found.recipe


@click.command()
@click.argument("source")
@set_option
def recipe(source: str, settings: tuple[str, ...]) -> None:
    """Print a recipe with every key, ready to save and edit.

    SOURCE is a pipeline's name, a recipe file, a store or a release.
    """
    click.echo(_find_recipe(source, settings).to_yaml(), nl=False)


@click.command()
@click.argument("source")
@click.argument("store", required=False)
@set_option
@click.option("--workers", type=click.IntRange(min=1), help="Cores to use.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, such as tcp://10.0.0.1:8786.")
@click.option("--overwrite", is_flag=True, help="Replace an existing chanest_xr store.")
def generate(
    source: str,
    store: str | None,
    settings: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
    overwrite: bool,
) -> None:
    """Write a dataset to STORE, a folder or URL (default: NAME.zarr). An interrupted run resumes.

    SOURCE is a pipeline's name, a recipe file, or a store or a release whose recipe is to be made again.
    """
    from chanest_xr import generation

    found = _find_recipe(source, settings)
    store = generation.default_store(found) if store is None else store
    _announce(found, store)
    print_summary(generation.generate(found, store, workers=workers, scheduler=scheduler, overwrite=overwrite))


def _announce(recipe: "Recipe", store: str) -> None:
    from chanest_xr.dataset.schema import Layout
    from chanest_xr.sizes import readable_size
    from chanest_xr.store.location import Location

    layout = Layout.of(recipe)
    shape = " × ".join(map(str, layout.shapes["h_true"]))
    size = readable_size(layout.nbytes)
    click.echo(f"{recipe.title}: {recipe.samples:,} samples of {shape}, {size}, in {Location.of(store)}", err=True)
    if recipe.scenario.paths:
        click.echo(recipe.scenario.paths.summary, err=True)


@click.command()
@click.argument("data")
def info(data: str) -> None:
    """Describe a dataset without reading its tensors."""
    from chanest_xr.opening import open_dataset

    print_summary(open_dataset(data))


def print_summary(dataset: "xr.Dataset") -> None:
    from chanest_xr.dataset.description import summarize

    show(Table([], [list(line) for line in summarize(dataset).items()]))


COMMANDS = [list_pipelines, recipe, generate, info]
