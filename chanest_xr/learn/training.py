"""Trains a network, keeps the weights that validate best, and resumes from the last whole epoch."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from chanest_xr.dataset.description import describe
from chanest_xr.dataset.identity import SIMULATED, identify, seeds_digest
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.provenance import Training, seen_keys
from chanest_xr.dataset.recipes import recipe_of
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.selection import in_split
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from chanest_xr.learn import modules
from chanest_xr.learn.checkpoints import Checkpoint, storable
from chanest_xr.learn.distributed import join_ranks, on_first_rank
from chanest_xr.learn.estimators import TorchEstimator, estimator_of
from chanest_xr.learn.lineage import lineage_of, mark
from chanest_xr.learn.loading import Loader, fresh_loader, fresh_training, loader
from chanest_xr.learn.models import MODELS
from chanest_xr.learn.modules import Device
from chanest_xr.learn.objectives import Cropper, Loss, objective_for
from chanest_xr.learn.optimizer import OptimizerSource, ScheduledOptimizer, SchedulerSource
from chanest_xr.learn.runs import Run, claimed, layers_hash
from chanest_xr.learn.train_loop import TrainLoop
from chanest_xr.networks.signature import rms, variables_of
from chanest_xr.opening import Data, open_dataset
from chanest_xr.progress import Progress, ProgressBar, progress_bar
from chanest_xr.recipe import Recipe
from chanest_xr.store.location import Location

OnEpoch = Callable[[int, dict[str, float]], None]
_USUAL_RMS = (0.25, 4.0)
_SAMPLES_FOR_RMS = 32
_VALUES_FOR_RMS = 4_000_000
# Showing a loss waits for the device.
_UPDATES_PER_NOTE = 20


def train(
    data: Data,
    model: Any,
    output: str | os.PathLike[str],
    *,
    epochs: int = 20,
    batch_size: int = 16,
    learning_rate: float = 1e-3,
    target: str | None = None,
    mode: str = "supervised",
    loss: Loss | None = None,
    optimizer: OptimizerSource = None,
    scheduler: SchedulerSource = None,
    schedule_per: str | None = None,
    clip_norm: float | None = None,
    reads: str | Sequence[str] | None = None,
    fresh: bool = False,
    normalize: bool | None = None,
    crop: int | None = None,
    seed: int = 0,
    device: Device = None,
    precision: str = "float32",
    micro_batch: int | None = None,
    workers: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
    on_epoch: OnEpoch | None = None,
) -> TorchEstimator:
    """Train on the training split of `data`, and return the best network by its validation split.

    The defaults are the ChanEst paper's. Calling it again with the same arguments resumes; `epochs` may be raised.

    Parameters
    ----------
    model
        A built-in name, `module:name`, or an `nn.Module` or its class. A class with a parameter `grid` is given the
        `Grid`. An instance is trained in place, and ends with the best weights. An estimator is fine-tuned, as a copy.
    output
        The checkpoint's folder.
    batch_size
        Of each rank.
    target
        What the model returns, as (batch, channel, symbol, subcarrier): the `channel`, or for `bits` their LLRs, with
        a channel for each layer and bit. By default the model's attribute `target`, or else `channel`.
    mode
        `supervised`, or one of the label-free modes `pilot_consistency` and `masked`.
    loss
        `loss(estimate, h_true)` on the scored symbols, or `loss(llr, bits)` on the data elements. It returns a mean
        over the batch, and also picks the best epoch. By default the mean squared error, or the cross-entropy.
    optimizer
        An optimiser, or its class, or a function of the parameters that makes it. By default Adam. It gets
        `learning_rate` unless it has a rate of its own. Those that need a closure, such as L-BFGS, are not served.
    scheduler
        A function of the optimiser that makes one. `ReduceLROnPlateau` gets the validation loss.
    schedule_per
        When it steps: each `epoch` or each `update`. By default each epoch, but for `OneCycleLR` and `CyclicLR`.
    reads
        The model's arguments, such as `("h_input", "snr")`. By default its attribute `reads`, or else `h_input`.
    fresh
        Simulate new training samples each epoch, as many as the training split has.
    normalize
        Divide each sample by the RMS of its `h_input`. By default that is done if the channels' typical RMS is below
        0.25 or above 4, and in fine-tuning an estimator that does it.
    crop
        Train on random runs of this many subcarriers, a multiple of 12. Validation uses the whole grid.
    precision
        `bfloat16` or `float16` for mixed precision. Estimates are always made in single precision.
    micro_batch
        The most samples in one pass. By default a pass holds a million resource elements, or 4 million on a GPU, and
        eight times that with batch normalisation, which sees one pass at a time.
    progress
        Whether to show a bar with the losses, or a function of the updates done and their total.
    on_epoch
        A function of each finished epoch's number and its losses.
    """
    _check_counts(epochs=epochs, batch_size=batch_size, micro_batch=micro_batch)
    dataset = open_dataset(data, storage_options=storage_options)
    require(dataset, [], "training")
    grid = grid_of(dataset)
    device = modules.pick_device(device)
    ranks = join_ranks(device)
    if isinstance(model, TorchEstimator):
        reads, target = reads or model.signature.reads, target or model.signature.target
        normalize = (model.signature.normalize or None) if normalize is None else normalize
        model = model.copy_of_network(grid)
    source = modules.find_model(model)
    try:
        with modules.seeded(device, seed):
            network = modules.build(source, grid).to(device)
        signature = modules.signature_of(network, reads, target).with_examples(dataset)
        _check_inputs(dataset, variables_of(signature.reads), grid.rx)
        # This refuses a wrong shape before any work, and gives lazy layers their weights.
        modules.response(network, signature, grid, device)
    except NotApplicable as error:
        raise NotApplicable(f"Cannot train {getattr(source, '__name__', 'this model')} on this data: {error}") from None
    storable(modules.weights_of(network))

    objective = objective_for(mode, loss, signature, dataset, grid)
    fields = list(dict.fromkeys([*signature.reads, *objective.fields]))
    require(dataset, variables_of(fields), f"{mode} training of this model")
    signature = replace(signature, normalize=_has_unusual_scale(dataset, fields) if normalize is None else normalize)
    stepper = ScheduledOptimizer(
        network,
        device,
        optimizer=optimizer,
        learning_rate=learning_rate,
        scheduler=scheduler,
        schedule_per=schedule_per,
        clip_norm=clip_norm,
        precision=precision,
    )
    narrowest = getattr(modules.unwrapped(network), "narrowest_crop", 0)
    cropper = None if crop is None else Cropper(grid, crop, fields, narrowest)

    options: dict[str, Any] = {"batch_size": batch_size, "fields": fields, "normalize": signature.normalize}
    options["pin_memory"] = device.type == "cuda"
    training, seen = _training_samples(dataset, fresh, options | {"seed": seed, "workers": workers})
    # A label-free loss draws random numbers batch by batch, so its validation needs the batches in one order.
    validation = loader(dataset, split="validation", shuffle=False, workers=workers * (mode == "supervised"), **options)
    loop = TrainLoop(
        network, signature, objective, stepper, training, validation, grid, device, ranks, seed, cropper, micro_batch
    )
    settings = {
        "batch_size": batch_size,
        "ranks": ranks.total,
        "target": signature.target,
        "mode": mode,
        "loss": None if loss is None else getattr(loss, "__name__", type(loss).__name__),
        "fresh": fresh,
        "normalize": signature.normalize,
        "crop": crop,
        "seed": seed,
        **stepper.settings,
    }
    if loss is not None:
        with modules.seeded(device, 0):
            settings["loss_on_noise"] = objective.loss_on_noise(signature.output_shape(grid), device)

    folder = Location.of(output)
    is_first = ranks.own == 0
    with claimed(folder), progress_bar(progress if is_first else False, "Training") as bar:
        run = Run(folder, loop, _describe(model, loop, dataset, fresh, settings), lineage_of(network), seen, epochs)
        mark(network, run.lineage)
        _run_epochs(run, loop, epochs, settings, bar, on_epoch if is_first else None)
        checkpoint = on_first_rank(lambda: Checkpoint.read(folder))
    return estimator_of(checkpoint, source if modules.takes_grid(source) else network, device)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise EstimatorError(f"{name} is {count}, but must be at least 1.")


def _check_inputs(dataset: xr.Dataset, variables: list[str], rx: int) -> None:
    require(dataset, variables, "this model")
    if "y_received" in variables and dataset.sizes["rx_channel"] != 2 * rx:
        raise DataError("y_received has other receive antennas than the channels. Select rx_channel likewise.")


def _has_unusual_scale(dataset: xr.Dataset, fields: Sequence[str]) -> bool:
    """Initial weights and learning rates suit channels of about unit power. The input's power also holds the noise."""
    if "h_input" not in dataset:
        return False
    name = "h_true" if "h_true" in dataset and {"h_true", "bits"} & set(fields) else "h_input"
    samples = np.clip(_VALUES_FOR_RMS * dataset.sizes["sample"] // dataset[name].size, 1, _SAMPLES_FOR_RMS)
    first = np.flatnonzero(in_split(dataset, "train"))[:samples]
    typical = np.median(rms(Stream(dataset, [name]).read(first)[name]))
    return not _USUAL_RMS[0] <= typical <= _USUAL_RMS[1]


def _training_samples(dataset: xr.Dataset, fresh: bool, options: dict[str, Any]) -> tuple[Loader, Training]:
    """Return the loader, and the record of its samples. Validation picks the weights, so its samples count as seen."""
    in_training, in_validation = in_split(dataset, "train"), in_split(dataset, "validation")
    validated = Training.on(dataset, in_validation)
    if fresh:
        recipe = _whole_recipe(dataset)
        batches = fresh_loader(Recipe.load(recipe, {"samples": int(in_training.sum())}), **options)
        trained = fresh_training(recipe)
    else:
        batches = loader(dataset, split="train", **options)
        trained = Training.on(dataset, in_training)
    record = trained.trained_on
    if isinstance(record, dict):
        record = record | {"validation_samples": int(in_validation.sum())}
    return batches, Training(record, seen_keys([trained, validated]))


def _whole_recipe(dataset: xr.Dataset) -> Recipe:
    recipe = recipe_of(dataset)
    identity = identify(dataset)
    if recipe is None or identity.source != SIMULATED or identity.part:
        raise DataError(
            "Fresh samples follow one recipe, so they cannot keep to a selection, or to edited, joined or measured "
            "data. Give a whole dataset, and narrow its recipe instead: --set scenario.doppler_hz='{min: 5, max: 500}'."
        )
    return recipe


def _describe(
    model: Any, loop: TrainLoop, dataset: xr.Dataset, fresh: bool, settings: dict[str, Any]
) -> dict[str, Any]:
    """Return what tells a run from any other, as the fields of its `Description`."""
    in_training, in_validation = in_split(dataset, "train"), in_split(dataset, "validation")
    data = describe(dataset, in_validation if fresh else in_training | in_validation)
    # A built-in network's code may be rewritten between versions. Its response shows whether that changed anything.
    by_name = isinstance(model, str) and model in MODELS
    return {
        "model": modules.model_name(loop.network),
        "layers": None if by_name else layers_hash(loop.network),
        "reads": loop.signature.reads,
        "examples": loop.signature.examples,
        "grid": loop.grid.to_dict(),
        "settings": settings,
        "data": data | {"training_sha256": seeds_digest(dataset.isel(sample=np.flatnonzero(in_training)))},
    }


def _budget(settings: Mapping[str, Any], updates: int) -> str:
    crops = f", cropped to {settings['crop']} subcarriers" if settings["crop"] else ""
    labels = "" if settings["mode"] == "supervised" else ", no labels"
    return f"{updates:,} updates of {settings['batch_size'] * settings['ranks']}{crops}{labels}"


def _run_epochs(
    run: Run, loop: TrainLoop, epochs: int, settings: dict[str, Any], bar: ProgressBar, on_epoch: OnEpoch | None
) -> None:
    updates = len(loop.training)

    def show(loss: Tensor | float) -> None:
        validated = f", validation {run.history[-1]['validation_loss']:.4g}" if run.history else ""
        bar.note(f"loss {loss:.4g}{validated}")

    def on_update(number: int, loss: Tensor) -> None:
        if number % _UPDATES_PER_NOTE == 1:
            show(loss)
        bar(len(run.history) * updates + number, epochs * updates)

    for epoch in range(len(run.history), epochs):
        losses = {"train_loss": loop.train(epoch, on_update), "validation_loss": loop.validate()}
        loop.optimizer.finish_epoch(losses["validation_loss"])
        losses["learning_rate"] = loop.optimizer.learning_rate
        run.save_epoch(losses, _budget(settings, (epoch + 1) * updates))
        show(losses["train_loss"])
        if on_epoch:
            on_epoch(epoch + 1, dict(losses))
