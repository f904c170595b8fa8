"""Commands that publish and verify releases."""

import warnings
from typing import Any

import click


@click.command()
@click.argument("store")
@click.argument("root")
@click.option("--version", required=True, metavar="X.Y.Z", help="Three whole numbers, such as 1.0.0.")
@click.option("--name", help="The name in the catalog.  [default: the dataset's]")
@click.option("--license", metavar="ID", help="The data's licence: an SPDX identifier or a URL.")
@click.option("--creator", help="Who made the data, for the card and the citation.")
@click.option("--url", help="Where people will find the data.  [default: the release's own, on object storage]")
def publish(store: str, root: str, version: str, **details: Any) -> None:
    """Copy STORE to ROOT/NAME/VERSION.zarr as a release that never changes. An interrupted upload resumes."""
    from chanest_xr.releases import publishing
    from chanest_xr.releases.cards import IncompleteMetadata

    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", IncompleteMetadata)
        release = publishing.publish(store, root, version, **details)
    click.echo(f"Published {release.url}. It is the entry {release.entry} of {release.catalog_url}.")
    for note in notes:
        click.echo(f"Note: {note.message}", err=True)


@click.command()
@click.argument("store")
@click.option(
    "--resimulate",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Also make N samples again and compare them.",
)
def verify(store: str, resimulate: int) -> None:
    """Check every object of a store or a release, and name the damaged ones."""
    from chanest_xr.releases import verifying

    click.echo(str(verifying.verify(store, resimulate=resimulate)))


COMMANDS = [publish, verify]
