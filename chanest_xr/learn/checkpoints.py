"""The files of a training run, in formats 1 and 2."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import torch

from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.lineage import Lineage, Training
from chanest_xr.learn.networks import Weights
from chanest_xr.learn.tensor_files import read_tensors, read_tree, write_tensors
from chanest_xr.store.location import Location

CHECKPOINT_FORMAT = 2
DESCRIPTION = "checkpoint.json"
BEST_WEIGHTS = "model.safetensors"
SAMPLES = "samples.safetensors"
RESUME_STATE = "resume.safetensors"
RETIRED_MODE = "label-free, by an objective that has been replaced"

Description = dict[str, Any]
History = list[dict[str, float]]


describe_grid, grid_from = Grid.to_dict, Grid.from_dict


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _from_format_1(old: Description) -> Description:
    """Say what format 1 left unsaid because it had no choice. What it cannot have known stays out."""
    grid = {"pattern" if key == "dmrs" else key: value for key, value in old["grid"].items()}
    settings = dict(old["settings"])
    group = {"lr": settings.pop("learning_rate"), "betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0}
    settings |= {
        "mode": "supervised" if settings["mode"] == "supervised" else RETIRED_MODE,
        "loss": None,
        "optimizer": {"name": "Adam", "groups": [group]},
        "scheduler": None,
        "clip_norm": None,
        "precision": "float32",
        "fresh": False,
        "ranks": 1,
    }
    run = digest([old["model"], old["settings"], old["data"]])
    return old | {"run": run, "grid": grid, "settings": settings, "earlier": [], "trained_on": old["data"]}


def read_description(folder: Location) -> Description | None:
    """Return a run's description in the terms of the current format, if there is one."""
    if (data := folder.read(DESCRIPTION)) is None:
        return None
    try:
        description = json.loads(data)
        version = description.pop("format_version")
        if version not in (1, CHECKPOINT_FORMAT):
            raise EstimatorError(
                f"{folder} has checkpoint format {version}, but this chanest_xr reads up to {CHECKPOINT_FORMAT}. "
                "Upgrade it."
            )
        description = _from_format_1(description) if version == 1 else description
        needed = {key: description[key] for key in ("run", "model", "settings", "data", "earlier", "trained_on")}
        return description | needed | {"grid": describe_grid(grid_from(description["grid"]))}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise EstimatorError(f"{folder / DESCRIPTION} is damaged, or is not a chanest_xr checkpoint.") from None


def write_description(folder: Location, description: Description) -> None:
    folder.write(DESCRIPTION, json.dumps({"format_version": CHECKPOINT_FORMAT, **description}, indent=2).encode())


def describe_lineage(lineage: Lineage) -> list[dict[str, Any]]:
    return [{"trained_on": each.trained_on, "budget": each.budget, "run": each.run} for each in lineage]


def _key_names(earlier: int) -> list[str]:
    return [*(f"earlier/{index}" for index in range(earlier)), "seed"]


def write_samples(folder: Location, lineage: Lineage) -> None:
    names = _key_names(len(lineage) - 1)
    write_tensors(folder, SAMPLES, {name: torch.tensor(each.keys) for name, each in zip(names, lineage, strict=True)})


def _budget(description: Description) -> str | None:
    if "budget" in description or "history" not in description:
        return description.get("budget")
    return f"epochs: {len(description['history'])}"


def read_lineage(folder: Location, description: Description) -> Lineage:
    own = {"trained_on": description["trained_on"], "budget": _budget(description), "run": description["run"]}
    keys, _ = read_tensors(folder, SAMPLES) or ({}, None)
    names = _key_names(len(description["earlier"]))
    if not set(names) <= set(keys):
        raise EstimatorError(f"{folder} does not say which samples its network saw: {SAMPLES} is missing or damaged.")
    records = zip([*description["earlier"], own], names, strict=True)
    return tuple(Training(**record, keys=keys[name].numpy().copy()) for record, name in records)


@dataclass(frozen=True)
class BestWeights:
    """The weights that validated best, with what they gave. Format 1 noted neither."""

    weights: Weights
    validation_loss: float | None = None
    response: list[float] | None = None

    def write(self, folder: Location) -> None:
        notes = {"validation_loss": self.validation_loss, "response": self.response}
        write_tensors(folder, BEST_WEIGHTS, self.weights, notes)

    @classmethod
    def read(cls, folder: Location) -> "BestWeights | None":
        found = read_tensors(folder, BEST_WEIGHTS)
        return found and cls(found[0], **found[1] or {})


def read_resume_state(folder: Location) -> dict[str, Any] | None:
    """Return the network's state as `model`, the `history`, and the state of the descent."""
    state = read_tree(folder, RESUME_STATE)
    if state and isinstance(state["history"], torch.Tensor):
        losses = state["history"].tolist()
        state["history"] = [{"train_loss": train, "validation_loss": validation} for train, validation in losses]
    return state
