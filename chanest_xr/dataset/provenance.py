"""What an estimator was trained on: the samples that it must not be tested on, and what results say of them."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import BoolArray, IntArray
from chanest_xr.dataset.description import describe, in_words
from chanest_xr.dataset.overlap import sample_keys

Selection = dict[str, Any]
"""A record of `dataset.description.describe`. That of a network's training also counts its `validation_samples`."""
TrainedOn = Selection | str | None
"""The last training's samples, with any before it under `earlier`; or words; or None, if there was no training."""
UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Training:
    """One spell of a network's training."""

    trained_on: Selection | str
    keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The samples that it saw, for the overlap guard."""
    budget: str | None = None
    run: str | None = None
    """Tells the run of `train` that did it from every other."""

    @classmethod
    def on(cls, dataset: xr.Dataset, keep: BoolArray) -> "Training":
        return cls(describe(dataset, keep), np.unique(sample_keys(dataset, keep)))

    @property
    def record(self) -> dict[str, Any]:
        """All but the keys."""
        return {"trained_on": self.trained_on, "budget": self.budget, "run": self.run}


Lineage = tuple[Training, ...]
"""All of a network's training, the oldest first."""


def distinct(spells: Iterable[Training]) -> Lineage:
    return tuple({each.run or json.dumps(each.trained_on): each for each in spells}.values())


def seen_keys(lineage: Iterable[Training]) -> IntArray:
    return np.unique(np.concatenate([training.keys for training in lineage]))


def summary_of(lineage: Lineage) -> Selection | str:
    """Return what results keep of a lineage."""
    *earlier, last = (training.trained_on for training in lineage)
    if isinstance(last, str):
        return ", then ".join(map(_step_text, [*earlier, last]))
    return last | {"earlier": earlier} if earlier else last


def budget_of(lineage: Lineage) -> str | None:
    budgets = [training.budget for training in lineage]
    return ", then ".join(budget or UNKNOWN for budget in budgets) if any(budgets) else None


def lineage_as_json(lineage: Lineage) -> str:
    keys = [base64.b64encode(training.keys.astype("<i8").tobytes()).decode() for training in lineage]
    return json.dumps([training.record | {"keys": own} for training, own in zip(lineage, keys, strict=True)])


def lineage_from_json(text: str) -> Lineage:
    records = json.loads(text)
    return tuple(Training(**each | {"keys": np.frombuffer(base64.b64decode(each["keys"]), "<i8")}) for each in records)


def trainings(trained_on: TrainedOn) -> list[Selection | str]:
    """Return each training on its own, the oldest first."""
    if not isinstance(trained_on, dict):
        return [trained_on] if trained_on else []
    last = {key: value for key, value in trained_on.items() if key != "earlier"}
    return [*(step for earlier in trained_on.get("earlier", ()) for step in trainings(earlier)), last]


def followed_by(trained_on: TrainedOn, selection: Selection) -> Selection:
    """Return the record of an estimator that was trained once more."""
    earlier = [step for step in trainings(trained_on) if step != selection]
    return selection | {"earlier": earlier} if earlier else selection


def training_text(trained_on: TrainedOn) -> str:
    return ", then ".join(map(_step_text, trainings(trained_on)))


def _step_text(step: Selection | str) -> str:
    if not isinstance(step, dict) or not {"dataset", "fingerprint", "samples", "where"} <= set(step):
        return str(step)
    roles = {("validation",): "validation", ("train", "validation"): "training and validation"}
    text = in_words(step, roles.get(tuple(step.get("split", ())), "training"))
    return f"{text}, validated on {step['validation_samples']:,} more" if "validation_samples" in step else text


def training_sentences(texts: dict[str, str]) -> list[str]:
    """Return a sentence for each kind of training, from each estimator's `training_text`."""
    sentences = []
    for text in filter(None, dict.fromkeys(texts.values())):
        names = ", ".join(name for name, own in texts.items() if own == text)
        if text == UNKNOWN:
            sentences.append(f"{names}: training data unknown, so it may overlap the test samples.")
        else:
            sentences.append(f"{names}: fitted on {text}.")
    return sentences
