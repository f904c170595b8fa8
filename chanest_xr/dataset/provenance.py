"""What an estimator was trained on, as a record and in words."""

from typing import Any

from chanest_xr.dataset.description import in_words

Selection = dict[str, Any]
"""A record of `dataset.description.describe`."""
TrainedOn = Selection | str | None
"""The last training's samples, with any before it under `earlier`; or words; or None, if there was no training."""
UNKNOWN = "unknown"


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
    if isinstance(step, dict) and {"dataset", "fingerprint", "samples", "where"} <= set(step):
        return in_words(step, "training")
    return str(step)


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
