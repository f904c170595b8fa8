"""The command that trains a network."""

import sys
from typing import Any

import click

from chanest_xr.cli.options import data_options, open_data


@click.command()
@click.argument("data")
@click.option(
    "--model",
    required=True,
    help="paper_cnn, reesnet, helena, adafortitran, delay_net, deep_rx, or module:name of your own nn.Module.",
)
@click.option("-o", "--output", required=True, metavar="DIR", help="The checkpoint folder.")
@data_options
@click.option("--epochs", type=click.IntRange(min=1), default=20, show_default=True)
@click.option("--batch-size", type=click.IntRange(min=1), default=16, show_default=True, help="Of each rank.")
@click.option("--learning-rate", type=float, default=1e-3, show_default=True)
@click.option(
    "--target",
    type=click.Choice(["channel", "bits"]),
    help="Train a channel estimator, or a receiver that gives LLRs.  [default: the model's, or channel]",
)
@click.option(
    "--mode",
    type=click.Choice(["supervised", "pilot_consistency", "masked"]),
    default="supervised",
    help="The last two need no labels.",
)
@click.option("--fresh", is_flag=True, help="Simulate new training samples each epoch.")
@click.option("--crop", type=int, metavar="SUBCARRIERS", help="Train on random runs of this many subcarriers.")
@click.option(
    "--normalize/--no-normalize",
    default=None,
    help="Divide each sample by the RMS of its input.  [default: if the channels are far from unit power]",
)
@click.option("--clip-norm", type=float, help="Limit the gradient's norm.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--device", help="A torch device.  [default: cuda, mps or cpu]")
@click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16", "float16"]),
    default="float32",
    help="The last two are mixed precision.",
)
@click.option("--micro-batch", type=click.IntRange(min=1), help="The most samples in one pass, to save memory.")
@click.option("--workers", type=click.IntRange(min=0), default=0, help="Loader processes.")
def train(data: str, model: str, output: str, settings: tuple[str, ...], where: str | None, **options: Any) -> None:
    """Train a network, with the paper's settings by default. An interrupted run resumes."""
    from tqdm import tqdm

    from chanest_xr import learn
    from chanest_xr.learn.distributed import launched_ranks

    def on_epoch(epoch: int, losses: dict[str, float]) -> None:
        line = f"Epoch {epoch}: loss {losses['train_loss']:.4g}, validation {losses['validation_loss']:.4g}"
        tqdm.write(line, file=sys.stderr)

    estimator = learn.train(open_data(data, settings, where), model, output, on_epoch=on_epoch, **options)
    if launched_ranks().own == 0:
        click.echo(f"{output} holds the best weights ({estimator.parameters:,} parameters).")


COMMANDS = [train]
