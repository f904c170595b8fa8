"""Commands that analyse a dataset."""

import json
from typing import TYPE_CHECKING

import click

from chanest_xr.cli.options import data_options, open_data
from chanest_xr.cli.output import print_text, show

if TYPE_CHECKING:
    from chanest_xr.analysis.overview import Analysis


def _print_analysis(analysis: "Analysis") -> None:
    from chanest_xr.reporting import analysis_tables as tables

    print_text(tables.heading(analysis))
    for table in (
        tables.summary(analysis),
        tables.coverage(analysis),
        tables.empty_cells(analysis),
        tables.late_power(analysis),
        *tables.sensitivities(analysis),
        tables.predictability(analysis),
        tables.checks(analysis),
    ):
        if table.rows:
            show(table)


@click.command()
@click.argument("data")
@data_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def stats(data: str, settings: tuple[str, ...], where: str | None, as_json: bool) -> None:
    """Show what a dataset covers and whether it is sound. It exits with 1 if a check fails."""
    from chanest_xr.analysis.overview import analyze

    analysis = analyze(open_data(data, settings, where))
    if as_json:
        click.echo(json.dumps(analysis.to_dict(), indent=2))
    else:
        _print_analysis(analysis)
    if analysis.failed_checks:
        raise click.ClickException(f"These checks failed: {', '.join(analysis.failed_checks)}.")


@click.command()
@click.argument("data")
@data_options
@click.option("-o", "--output", default="report.html", show_default=True, help="The page to write.")
def report(data: str, settings: tuple[str, ...], where: str | None, output: str) -> None:
    """Write one HTML page with a dataset's tables, checks and figures."""
    from chanest_xr.reporting.report import report

    failed = report(open_data(data, settings, where), output).failed_checks
    click.echo(f"Wrote {output}." + (f" These checks failed: {', '.join(failed)}." if failed else ""))


COMMANDS = [stats, report]
