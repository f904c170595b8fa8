"""Commands that train and compare estimators."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from chanest_xr.cli.output import print_table, progress_bar

_EXAMPLE = "such as 'doppler < 2500 and profile = TDL-A'"


@click.command()
@click.argument("data")
@click.option("--model", required=True, help="paper_cnn, reesnet, helena, or module:name of your own nn.Module.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The checkpoint folder.")
@click.option("--epochs", type=click.IntRange(min=1), default=20, show_default=True)
@click.option("--batch-size", type=click.IntRange(min=1), default=16, show_default=True)
@click.option("--learning-rate", type=float, default=1e-3, show_default=True)
@click.option(
    "--mode",
    type=click.Choice(["supervised", "pilot_consistency", "masked"]),
    default="supervised",
    help="The last two need no labels.",
)
@click.option("--where", metavar="SELECTION", help=f"Use only these samples, {_EXAMPLE}.")
@click.option("--crop", type=int, metavar="SUBCARRIERS", help="Train on random runs of this many subcarriers.")
@click.option("--normalize", is_flag=True, help="Divide each sample by the RMS of its input.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--device", help="A torch device.  [default: cuda, mps or cpu]")
@click.option("--workers", type=click.IntRange(min=0), default=0, help="Loader processes.")
def train(data: str, model: str, output: str, where: str | None, **settings: Any) -> None:
    """Train a network, with the paper's settings by default. An interrupted run resumes."""
    from chanest_xr import learn
    from chanest_xr.generation.opening import open_dataset
    from chanest_xr.store import selection

    def on_epoch(epoch: int, losses: dict[str, float]) -> None:
        click.echo(
            f"Epoch {epoch}: loss {losses['train_loss']:.4g}, validation {losses['validation_loss']:.4g}", err=True
        )

    dataset = open_dataset(data)
    if where:
        dataset = dataset.isel(sample=selection.where(dataset, where))
    with progress_bar("Updates") as progress:
        estimator = learn.train(dataset, model, output, progress=progress, on_epoch=on_epoch, **settings)
    click.echo(f"{output} holds the best weights ({estimator.parameters:,} parameters).")


@click.command()
@click.argument("data")
@click.option(
    "-e",
    "--estimator",
    "estimators",
    multiple=True,
    help="A built-in or registered name, module:name, or a checkpoint folder.  [default: the built-in ones that apply]",
)
@click.option("--train-where", metavar="SELECTION", help=f"Fit only on these training samples, {_EXAMPLE}.")
@click.option("--test-where", metavar="SELECTION", help="Score only on these test samples.")
@click.option("--train-data", metavar="DATA", help="Fit on the training split of other data.")
@click.option(
    "--import", "modules", multiple=True, metavar="MODULE", help="Import the module of a checkpoint's own network."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="RESULTS",
    help="Write a .html, .csv, .tex or .json file, or a folder with all four and the per-sample results.",
)
def benchmark(
    data: str,
    estimators: tuple[str, ...],
    train_where: str | None,
    test_where: str | None,
    train_data: str | None,
    modules: tuple[str, ...],
    as_json: bool,
    outputs: tuple[Path, ...],
) -> None:
    """Score estimators on the test split. It exits with 1 if one fails, after reporting the others."""
    from chanest_xr.analysis import benchmarking
    from chanest_xr.plugins import import_named
    from chanest_xr.reporting.leaderboard import check_destination, to_json, write_results
    from chanest_xr.reporting.tables import leaderboard_rows, link_tables

    for output in outputs:
        check_destination(output)
    for module in modules:
        import_named(module)
    # Whatever an estimator prints must not end up in the JSON.
    with progress_bar("Test samples") as progress, redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", benchmarking.EstimatorWarning)
        results = benchmarking.benchmark(
            data,
            estimators or None,
            train=train_data,
            train_where=train_where,
            test_where=test_where,
            progress=progress,
        )
    for output in outputs:
        write_results(results, output)
    if as_json:
        click.echo(to_json(results))
    else:
        click.echo(results.caption)
        print_table(leaderboard_rows(results), align_numbers=True)
        for title, rows in link_tables(results).items():
            click.echo(f"\n{title}")
            print_table(rows, align_numbers=True)
    for message in results.skipped.values():
        click.echo(f"Skipped: {message}", err=True)
    if results.errors:
        raise click.ClickException("\n".join(results.errors.values()))


COMMANDS = [train, benchmark]
