"""The `chanest` command. Each subcommand parses, calls one function and prints, and imports only when it runs."""

from typing import Any

import click

from chanest_xr.cli import analysis, datasets, exchange, releases, scoring, training
from chanest_xr.cli.output import write_utf8
from chanest_xr.errors import ChanestError
from chanest_xr.version import __version__


class _Group(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        write_utf8()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ChanestError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}." if error.filename else str(error)
            ) from None
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command again to go on.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Group,
    commands=[
        command for group in (datasets, analysis, training, scoring, releases, exchange) for command in group.COMMANDS
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="chanest_xr")
def main() -> None:
    """Generate, analyse and benchmark on the ChanEst channel-estimation dataset.

    DATA is a store's path or URL, a pipeline's name, or a recipe file.
    """
