"""Commands that import and export `.h5`, `.mat` and `.npz` files."""

import click

import chanest_xr as cx
from chanest_xr.cli.datasets import print_summary
from chanest_xr.cli.options import data_options, open_data


@click.command("import")
@click.argument("file")
@click.argument("store")
@click.option("--overwrite", is_flag=True, help="Replace an existing chanest_xr store.")
def import_file(file: str, store: str, overwrite: bool) -> None:
    """Make a store from an .npz file, or a .h5 or .mat file in the ChanEst authors' layout."""
    print_summary(cx.import_file(file, store, overwrite=overwrite))


@click.command("export")
@click.argument("data")
@click.argument("file")
@data_options
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def export_file(data: str, file: str, settings: tuple[str, ...], where: str | None, overwrite: bool) -> None:
    """Write an .npz file, or a .h5 or .mat file in the ChanEst authors' layout."""
    cx.export_file(open_data(data, settings, where), file, overwrite=overwrite)
    click.echo(f"Wrote {file}.")


COMMANDS = [import_file, export_file]
