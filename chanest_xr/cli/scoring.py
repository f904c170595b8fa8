"""Commands that compare estimators."""

import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from chanest_xr.cli.options import Command, data_options, open_data, set_option
from chanest_xr.cli.output import print_text, show
from chanest_xr.errors import DataError, RecipeError

if TYPE_CHECKING:
    from chanest_xr.scoring.curves import Curves
    from chanest_xr.scoring.results import Results

_EXAMPLE = "such as 'doppler < 2500 and profile = TDL-A'"
_SHARED_OPTIONS = [
    click.option(
        "-e",
        "--estimator",
        "estimators",
        multiple=True,
        help="A built-in or registered name, module:name, a checkpoint folder or an ONNX file.  "
        "[default: the built-in ones that apply]",
    ),
    click.option("--train-data", "train", metavar="DATA", help="Fit on the training split of this data."),
    click.option(
        "--code-rate", type=float, metavar="R", help="With a payload, score block errors and throughput at this rate."
    ),
    click.option("--mcs", type=int, metavar="INDEX", help="Take the code rate and the payload from TS 38.214."),
    click.option("--mcs-table", default=1, show_default=True, metavar="N", help="The table of the MCS index."),
    click.option("--harq", type=int, metavar="TRIES", help="Send a block again in the next slots until it decodes."),
    click.option(
        "--equalizer", type=click.Choice(["mmse", "irc"]), help="[default: irc with an interferer, and else mmse]"
    ),
    click.option(
        "--import", "modules", multiple=True, metavar="MODULE", help="Import the module of a checkpoint's own network."
    ),
    click.option("--any-grid", is_flag=True, help="Let checkpoints run on grids and pilots they were not trained for."),
    click.option("--columns", metavar="A,B", help="The tables' columns, such as nmse_db,gain_db,parameters."),
    click.option("--group-runs", is_flag=True, help="Show checkpoints that differ only in their seed as one row."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table."),
    click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        type=click.Path(),
        metavar="RESULTS",
        help="Write a .html, .csv, .tex or .json file, or a folder with all four and the per-sample results.",
    ),
]


def _shared_options(command: Command) -> Command:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


def _run(
    scoring: Callable[..., "Results | Curves"],
    if_stopped: str,
    *,
    modules: tuple[str, ...],
    columns: str | None,
    group_runs: bool,
    as_json: bool,
    outputs: tuple[str, ...],
    baseline: str | None = None,
    **arguments: Any,
) -> None:
    """Call a benchmark or a sweep with the options that are its arguments, and show its results as the others say."""
    from chanest_xr.plugins import import_named
    from chanest_xr.reporting.leaderboard import check_destination
    from chanest_xr.scoring.benchmarking import EstimatorWarning
    from chanest_xr.scoring.metric_table import check_columns

    names = (columns or "").replace(",", " ").split() or None
    check_columns(names)
    for output in outputs:
        check_destination(output)
    try:
        # Whatever an estimator or its module prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore", EstimatorWarning)
            for module in modules:
                import_named(module)
            scores = scoring(**arguments | {"estimators": arguments["estimators"] or None})
    except KeyboardInterrupt:
        click.echo(f"\nStopped. {if_stopped}", err=True)
        raise click.exceptions.Exit(130) from None
    _show(scores.group_runs() if group_runs else scores, names, baseline, as_json, outputs)


def _show(
    scores: "Results | Curves", columns: list[str] | None, baseline: str | None, as_json: bool, outputs: tuple[str, ...]
) -> None:
    """Print before writing, so that a full disk does not cost the user the results."""
    from chanest_xr.reporting.leaderboard import to_json, write_results
    from chanest_xr.reporting.score_tables import gains_of, overview

    problems = list(scores.errors.values())
    try:
        if baseline is not None:
            gains_of(scores, baseline)
    except DataError as error:  # The rest must not be lost for it.
        problems.append(str(error))
        baseline = None
    if as_json:
        click.echo(to_json(scores, columns, baseline))
    else:
        print_text(scores.caption)
        click.echo()
        for table in overview(scores, columns, baseline):
            show(table)
    for kind, messages in [("Skipped", scores.skipped), ("Warning", scores.warnings)]:
        for message in messages.values():
            click.echo(f"{kind}: {message}", err=True)
    for output in outputs:
        write_results(scores, output, columns, baseline=baseline)
    if problems:
        raise click.ClickException("\n".join(problems))


@click.command()
@click.argument("data")
@data_options
@click.option("--train-where", metavar="SELECTION", help=f"Fit only on these training samples, {_EXAMPLE}.")
@click.option("--test-where", metavar="SELECTION", help="Score only on these test samples.")
@_shared_options
def benchmark(data: str, settings: tuple[str, ...], **options: Any) -> None:
    """Score estimators on the test split. It exits with 1 if one fails, after reporting the others."""
    from chanest_xr.opening import named_recipe
    from chanest_xr.recipe import parse_overrides
    from chanest_xr.scoring import benchmarking

    source = named_recipe(data, parse_overrides(settings)) or open_data(data, settings)
    _run(partial(benchmarking.benchmark, source), "Nothing was kept.", **options)


@click.command()
@click.argument("recipe")
@click.option(
    "--over",
    "axes",
    multiple=True,
    required=True,
    metavar="KEY=[V,...]",
    help="A key of the recipe, mcs or code_rate, and its values, such as 'scenario.snr_db=[0,10,20]'. "
    "Several give every combination.",
)
@set_option
@click.option("--samples", default=500, show_default=True, help="Test samples at each point.")
@click.option(
    "--min-block-errors",
    type=int,
    metavar="N",
    help="Stop a point once every estimator has lost this many blocks. --samples is then the most.",
)
@click.option(
    "--baseline",
    metavar="NAME",
    help="Also give the gains over this estimator at 10% BLER. --json, and -o with a file, then give only those.",
)
@click.option(
    "--train-samples", default=2000, show_default=True, help="Samples to fit on at each point, without --train-data."
)
@_shared_options
def sweep(recipe: str, axes: tuple[str, ...], settings: tuple[str, ...], **options: Any) -> None:
    """Score estimators as keys of a recipe change, on the same draws at each point. It exits with 1 if one fails.

    With -o, each finished piece is kept, in that folder or in FILE.pieces. The same command then goes on after a kill,
    and one with more points or estimators does only what is new.
    """
    from chanest_xr.opening import find_recipe
    from chanest_xr.recipe import parse_overrides
    from chanest_xr.reporting.leaderboard import is_folder
    from chanest_xr.scoring import sweeping

    over = parse_overrides(axes)
    overrides = parse_overrides(settings)
    if both := sorted(set(over) & set(overrides)):
        raise RecipeError(f"{both[0]} is both swept and set. Keep one.")
    if "samples" in overrides:
        raise RecipeError("A sweep has its own number of samples. Give it with --samples.")
    base = find_recipe(recipe, overrides).recipe
    folders = [*filter(is_folder, options["outputs"]), *(f"{file}.pieces" for file in options["outputs"])]
    if_stopped = "Run the same command again to go on." if folders else "Nothing was kept. With -o, a sweep can go on."
    _run(partial(sweeping.sweep, base, over=over, output=next(iter(folders), None)), if_stopped, **options)


COMMANDS = [benchmark, sweep]
