"""A run in its folder: starting it, telling it from every other run, and saving each epoch."""

import json
import math
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from chanest_xr.dataset.provenance import Lineage, Training
from chanest_xr.errors import EstimatorError
from chanest_xr.learn import checkpoints
from chanest_xr.learn.checkpoints import BEST_WEIGHTS, DESCRIPTION, RESUME_STATE, Checkpoint, Description, Earlier
from chanest_xr.learn.distributed import on_first_rank
from chanest_xr.learn.modules import copy_of, load_weights, nearly_equal, response, weights_of, with_weights
from chanest_xr.learn.train_loop import TrainLoop
from chanest_xr.store.location import PARTIAL_SUFFIX, Location
from chanest_xr.version import __version__

_LOCK = ".lock"
_DATA_IDENTITY = ("fingerprint", "seeds_sha256", "training_sha256")


def layers_hash(network: nn.Module) -> str:
    """Return a hash of what a network's answer cannot show, such as its dropout, or which weights are frozen."""
    layers = []
    for layer in copy_of(network).modules():
        public = {name: value for name, value in vars(layer).items() if name[0] != "_" and name != "forward"}
        numbers = {name: value for name, value in public.items() if isinstance(value, float)}
        functions = {name: getattr(value, "__name__", "") for name, value in public.items() if callable(value)}
        layers.append([type(layer).__name__, numbers, functions])
    return checkpoints.digest([layers, [(each.shape, each.requires_grad) for each in network.parameters()]])


def _differs(found: Any, wanted: Any) -> bool:
    """Keys that only one side has are no difference: an older version, ours or torch's, did not know them."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return any(_differs(found[key], wanted[key]) for key in found.keys() & wanted.keys())
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) != len(wanted) or any(map(_differs, found, wanted))
    if isinstance(found, float) and isinstance(wanted, float):
        return not math.isclose(found, wanted, rel_tol=1e-4)
    return bool(found != wanted)


def _differences(found: Description, wanted: Description) -> list[str]:
    """Return in words how a folder's run differs from the wanted one."""
    theirs, ours = (json.loads(json.dumps(each.settings.model_dump())) for each in (found, wanted))
    settings = [key for key in ours if _differs(theirs.get(key, ours[key]), ours[key])]
    other_layers = found.layers and wanted.layers and found.layers != wanted.layers
    differs = {
        "another model": (found.model, found.reads) != (wanted.model, wanted.reads) or other_layers,
        "another grid": found.grid != wanted.grid,
        f"other settings ({', '.join(settings)})": settings,
        "other data": any(found.data.get(key) != wanted.data[key] for key in _DATA_IDENTITY),
        "other starting weights": found.earlier != wanted.earlier,
    }
    return [words for words, holds in differs.items() if holds]


def _locked(folder: Location) -> FileLock:
    if folder.local_path is None:
        raise EstimatorError(f"Checkpoints go in a local folder, not in {folder}.")
    names = [name for name in folder.names() if name != _LOCK and not name.endswith(PARTIAL_SUFFIX)]
    if names and DESCRIPTION not in names:
        raise EstimatorError(f"{folder} exists and is not a checkpoint, so it is left alone. Choose another folder.")
    lock = FileLock(folder.local_path / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise EstimatorError(f"Another run is training in {folder}.") from None
    except OSError as error:
        raise EstimatorError(f"Cannot write in {folder}: {error.strerror}.") from None
    return lock


@contextmanager
def claimed(folder: Location) -> Iterator[None]:
    """Hold a folder that is empty or has a run in it. Only the first rank touches it."""
    with ExitStack() as stack:

        def claim() -> None:
            stack.callback(_locked(folder).release)

        on_first_rank(claim)
        yield


class Run:
    """Starts a run, or takes up the folder's at its last whole epoch. A folder without weights has nothing to lose."""

    def __init__(
        self,
        folder: Location,
        loop: TrainLoop,
        wanted: dict[str, Any],
        earlier: Lineage,
        training: Training,
        epochs: int,
    ) -> None:
        self._folder = folder
        self._loop = loop
        found = on_first_rank(lambda: Checkpoint.read(folder) if BEST_WEIGHTS in folder.names() else None)
        run = found.description.run if found else on_first_rank(lambda: uuid.uuid4().hex[:16])
        # A module that has been in this very run is resumed, and not fine-tuned.
        earlier = tuple(each for each in earlier if each.run != run)
        self.lineage = (*earlier, replace(training, run=run))
        records = [Earlier(**each.record) for each in earlier]
        self._description = Description(run=run, trained_on=training.trained_on, earlier=records, **wanted)
        self.history: list[dict[str, float]] = []
        if found:
            self._check(found)
            self._resume(found.description, epochs)
        else:
            on_first_rank(lambda: self._description.write(folder))
            on_first_rank(lambda: checkpoints.write_samples(folder, self.lineage))

    def _check(self, found: Checkpoint) -> None:
        if found.description.format_version == 1:
            raise self._cannot_go_on("was trained by chanest_xr 0.1.0")
        if differences := _differences(found.description, self._description):
            raise self._another_run(" and ".join(differences))
        loop = self._loop
        try:
            network = with_weights(loop.network, found.weights, loop.grid)
        except EstimatorError:
            raise self._another_run("another model") from None
        if found.response and not nearly_equal(found.response, self._response(network)):
            raise self._another_run("a model that computes something else")

    def _resume(self, found: Description, epochs: int) -> None:
        state = on_first_rank(lambda: checkpoints.read_tree(self._folder, RESUME_STATE))
        self.history = state["history"] if state else found.history
        if not state and len(self.history) < epochs:
            if len(self.history) > 1:
                raise self._cannot_go_on(f"has lost its {RESUME_STATE}")
            # A kill came before the first state was written.
            self.history = []
        if not self._loop.optimizer.replay(self.history, len(self._loop.training)):
            raise self._another_run("another schedule of learning rates")
        if state:
            load_weights(self._loop.network, state["model"])
            self._loop.optimizer.load_state(state)

    def save_epoch(self, losses: dict[str, float], budget: str) -> None:
        if not all(map(math.isfinite, losses.values())):
            raise EstimatorError(
                f"The loss is not finite in epoch {len(self.history) + 1}. Check the data, or lower the learning rate."
            )
        self.history.append(losses)
        on_first_rank(lambda: self._write_epoch(budget))

    def _write_epoch(self, budget: str) -> None:
        """The state for resuming goes last: after a kill in between, the epoch is run again to the same files."""
        network = self._loop.network
        weights = weights_of(network)
        losses = [epoch["validation_loss"] for epoch in self.history]
        best_epoch = 1 + losses.index(min(losses))
        if best_epoch == len(losses):
            notes = {"validation_loss": losses[-1], "response": self._response(network)}
            checkpoints.write_tensors(self._folder, BEST_WEIGHTS, weights, notes)
        progress = {"library_version": __version__, "budget": budget, "best_epoch": best_epoch, "history": self.history}
        self._description.model_copy(update=progress).write(self._folder)
        state = {"model": weights, "history": self.history, **self._loop.optimizer.state()}
        checkpoints.write_tree(self._folder, RESUME_STATE, state)

    def _response(self, network: nn.Module) -> list[float]:
        return response(network, self._loop.signature, self._loop.grid, self._loop.device)

    def _another_run(self, difference: str) -> EstimatorError:
        return EstimatorError(
            f"{self._folder} holds a run with {difference}: see its {DESCRIPTION}. "
            "Repeat that run's arguments to resume it, or choose another folder."
        )

    def _cannot_go_on(self, reason: str) -> EstimatorError:
        return EstimatorError(
            f"{self._folder} {reason}, so it cannot be trained further. "
            "Fine-tune it into another folder: train(data, load_checkpoint(folder), other)."
        )
