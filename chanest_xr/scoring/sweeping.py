"""Scores estimators while keys of a recipe change, on the same draws at every point."""

import math
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.errors import DataError, RecipeError
from chanest_xr.opening import Data, find_recipe
from chanest_xr.progress import Progress, ProgressBar, progress_bar
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.model import MAX_SAMPLES
from chanest_xr.scheduling import task_runner
from chanest_xr.scoring.benchmarking import TIMED_SAMPLES, refuse_overlap, warn_of
from chanest_xr.scoring.curves import AT_EACH_POINT, ONCE, Curves, Label, point_text
from chanest_xr.scoring.evaluation import Evaluation, LinkOptions
from chanest_xr.scoring.guarded import GuardedEstimator, guard_all
from chanest_xr.scoring.lookup import DEFAULTS
from chanest_xr.scoring.measuring import Job, run_jobs
from chanest_xr.scoring.metric_table import INPUT, TRUE_CHANNEL
from chanest_xr.scoring.results import Results
from chanest_xr.scoring.resuming import KeptRow, SweepFolder
from chanest_xr.scoring.samples import Samples, training_samples
from chanest_xr.scoring.saving import SCORES_FILE
from chanest_xr.scoring.scores import Failure, Scorer, attempt

MAX_POINTS = 1000
_POINTS_AT_ONCE = 16
"""Their pieces share the cores, and their fitted estimators are all in memory."""
_SAMPLES_FOR_EACH_TIMED_ONE = 100
"""Timing runs on one core, so it gets a small share of a point's samples."""
_PROBED_SAMPLES = 2
_EXAMPLE = '{"scenario.snr_db": [0, 10, 20]}'
_WITHOUT_EFFECT = {
    "name": "it changes no sample",
    "samples": "a sweep has its own number of samples",
    "split": "all of a sweep's samples are test samples",
}


def sweep(
    recipe: Recipe | str | Path,
    estimators: Any = None,
    *,
    over: Mapping[str, Iterable[Any]],
    samples: int = 500,
    min_block_errors: int | None = None,
    train: Data | None = None,
    train_samples: int = 2000,
    code_rate: float | None = None,
    mcs: int | None = None,
    mcs_table: int = 1,
    harq: int | None = None,
    equalizer: str | None = None,
    any_grid: bool = False,
    output: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Curves:
    """Score estimators at every combination of the values of some recipe keys.

    Every point has the same fading and noise draws, at seeds that no dataset or loader has. An estimator that fails at
    a point is listed in the curves' `errors`, with a warning, and keeps its other points.

    Parameters
    ----------
    recipe
        A recipe, a pipeline's name, a recipe file, or a store whose recipe is meant.
    estimators, code_rate, mcs, mcs_table, harq, equalizer, any_grid, progress
        As for `benchmark`.
    over
        The values of each dotted key, such as `{"scenario.snr_db": range(-10, 31, 5)}`. `mcs`, `code_rate`,
        `mcs_table`, `harq` and `equalizer` can be swept too. There may be up to 1,000 combinations.
    samples
        Test samples at each point; with `min_block_errors`, the most.
    min_block_errors
        Stop a point after the first piece of up to 32 samples by which every estimator has lost a block in this many
        samples. With HARQ, first tries count.
    train, train_samples
        An estimator with `fit` is fitted once on `train`, as in `benchmark`. Without that, a new copy of it is fitted
        at each point, on `train_samples` other samples of that point.
    output
        A folder that keeps each finished piece, and at the end gets `scores.json`, which `Curves.load` reads. A later
        call with the same folder does only what is new. Scores are kept for the point's recipe, `samples` and
        settings, for this version of the library, and for the estimator's code, state and answer to two samples. An
        estimator's own `fingerprint`, if it has one, stands for its code and state.
    """
    if isinstance(recipe, xr.Dataset):
        raise DataError("A sweep simulates samples of its own, so it takes a recipe. Pass ds.chanest.recipe.")
    base = find_recipe(recipe, storage_options=storage_options).recipe
    options = LinkOptions(code_rate, mcs, mcs_table, harq, equalizer)
    given = {name: _plain(value) for name, value in asdict(options).items() if value != getattr(LinkOptions, name)}
    points = _points(base, _axes(over, given), _checked_count(samples, "samples"), options)
    guarded = guard_all(DEFAULTS if estimators is None else estimators, any_grid)
    training = None if train is None else training_samples(train, storage_options)
    to_fit = [estimator for estimator in guarded if estimator.needs_fit]
    if min_block_errors is not None:
        _checked_count(min_block_errors, "min_block_errors")
    for point in points:
        # A sweep's seeds are its own, but the positions of a paths file can have been seen.
        refuse_overlap(point.evaluation.test, guarded, training)
        if min_block_errors and point.evaluation.settings["code_rate"] is None:
            raise DataError("min_block_errors needs blocks to count. Give code_rate or mcs.")
    if to_fit and training is None:
        _refuse_unfit(points, to_fit, _checked_count(train_samples, "train_samples"))
    folder = None if output is None else SweepFolder(output)

    with task_runner(), progress_bar(progress, "Test samples", len(points) * samples) as bar:
        results = _Run(guarded, training, train_samples, min_block_errors, folder, bar).score(
            points, estimators is None
        )
    fitting = {estimator.name: AT_EACH_POINT if training is None else ONCE for estimator in to_fit}
    curves = Curves(tuple(over), results, base.to_dict(), base.title, base.fingerprint, fitting, given)
    if folder:
        curves.save(folder.path / SCORES_FILE)
    warn_of(curves)
    return curves


def _checked_count(count: Any, name: str) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 1 <= count <= MAX_SAMPLES:
        raise DataError(f"{name} is {count!r}, but must be a whole number from 1 to {MAX_SAMPLES:,}.")
    return int(count)


@dataclass(eq=False)
class _Point:
    """One combination of the swept values, and how far its scoring is."""

    labels: tuple[Label, ...]
    recipe: Recipe
    evaluation: Evaluation
    kept: dict[str, KeptRow] = field(default_factory=dict)
    pieces_done: int = 0
    samples_counted: int = 0
    """Its share of the progress."""

    def pieces_wanted(self, names: Sequence[str], min_block_errors: int | None) -> int:
        """Update `pieces_done`, and return how many of the first pieces to have next: no more if the point is done.

        Pieces count in their order, whichever ended first, so where a point stops does not depend on the cores.
        """
        pieces, outcomes = self.evaluation.pieces, self.evaluation.outcomes
        lost = dict.fromkeys(names, 0)
        self.pieces_done = 0
        for number in range(len(pieces)):
            found: dict[str, Any] = {row: outcomes[row].get(number) for row in (INPUT, TRUE_CHANNEL, *lost)}
            if any(outcome is None for outcome in found.values()):
                break
            self.pieces_done += 1
            working = [name for name in lost if not isinstance(found[name], Failure)]
            lost = {name: lost[name] + int(np.count_nonzero(found[name].get("bler", ()))) for name in working}
            if min_block_errors and min(lost.values(), default=min_block_errors) >= min_block_errors:
                return self.pieces_done
        if min_block_errors is None:
            return len(pieces)
        fewest = min(lost.values(), default=0)
        at_least = (min_block_errors - fewest) / len(pieces[0][1])
        # The pace of the errors so far is trusted for twice as many pieces again.
        at_this_pace = self.pieces_done * min(2, min_block_errors / max(fewest, 1) - 1)
        return min(len(pieces), self.pieces_done + math.ceil(max(at_least, at_this_pace)))

    def restore(self, row: str, kept: KeptRow) -> None:
        """Take over a row's kept scores, and keep its new ones."""
        self.kept[row] = kept
        if kept.facts or row in (INPUT, TRUE_CHANNEL):
            self.evaluation.outcomes[row] |= kept.pieces
        if kept.facts:
            self.evaluation.facts[row] = kept.facts
        self.evaluation.on_scores = lambda row, number, scores: self.kept[row].add_piece(number, scores)

    def close(self, names: Sequence[str], training: Samples | None, are_defaults: bool) -> Results:
        """Return its results, and let go of its pieces and fitted estimators."""
        results = self.evaluation.results(names, self.pieces_done, training, are_defaults)
        for held in (self.kept, self.evaluation.outcomes, self.evaluation.ready):
            held.clear()
        return results


@dataclass
class _Run:
    """Scores a sweep's points, some at a time. Only an estimator that has pieces left is fitted at a point."""

    estimators: Sequence[GuardedEstimator]
    training: Samples | None
    train_samples: int
    min_block_errors: int | None
    folder: SweepFolder | None
    bar: ProgressBar

    def score(self, points: Sequence[_Point], are_defaults: bool) -> dict[tuple[Label, ...], Results]:
        for estimator in self.estimators:
            if estimator.needs_fit and self.training is not None:
                self._show(f"fitting {estimator.name}")
                outcome = attempt(estimator.fit, self.training)
                for point in points:
                    point.evaluation.succeeded(estimator.name, outcome)
        identities = {each.name: self.folder.identity_of(each) for each in self.estimators} if self.folder else {}
        training = self.training if any(estimator.needs_fit for estimator in self.estimators) else None
        results: dict[tuple[Label, ...], Results] = {}
        try:
            for start in range(0, len(points), _POINTS_AT_ONCE):
                group = points[start : start + _POINTS_AT_ONCE]
                for point in group:
                    self._open(point, identities)
                self._finish(group)
                results |= {point.labels: point.close(self._names, training, are_defaults) for point in group}
        finally:
            if self.folder:
                for estimator in self.estimators:
                    self.folder.note_use(estimator, identities[estimator.name])
        return results

    @property
    def _names(self) -> list[str]:
        return [estimator.name for estimator in self.estimators]

    def _is_fitted_at_each_point(self, estimator: GuardedEstimator) -> bool:
        return estimator.needs_fit and self.training is None

    def _open(self, point: _Point, identities: Mapping[str, str]) -> None:
        """Admit the estimators that need no fit here, and take over the scores that were kept."""
        evaluation = point.evaluation
        for estimator in self.estimators:
            if self._is_fitted_at_each_point(estimator):
                evaluation.can_serve(estimator)
            elif not evaluation.has_failed(estimator.name):
                evaluation.admit(estimator)
        if self.folder is None:
            return
        place = [point.recipe.fingerprint, evaluation.settings, len(evaluation.pieces)]
        for row in (INPUT, TRUE_CHANNEL):
            point.restore(row, self.folder.row([*place, row]))
        probes = evaluation.run_alone(Scorer.probe, identities, _PROBED_SAMPLES)
        for estimator in self.estimators:
            name = estimator.name
            if not evaluation.has_failed(name):
                train_samples = int(self.train_samples) if self._is_fitted_at_each_point(estimator) else None
                point.restore(name, self.folder.row([*place, identities[name], train_samples], probes.get(name)))

    def _finish(self, points: Sequence[_Point]) -> None:
        while wanted := self._unfinished(points):
            self._fit(wanted)
            jobs: dict[Job, _Point] = {}
            for point, pieces in wanted.items():
                self._time(point)
                jobs |= dict.fromkeys(point.evaluation.jobs([INPUT, TRUE_CHANNEL, *self._names], pieces), point)
            self._show("")
            run_jobs(list(jobs), partial(self._count_piece, jobs))

    def _unfinished(self, points: Sequence[_Point]) -> dict[_Point, int]:
        """Return the pieces that each unfinished point is to have next, and bring the progress up to date."""
        wanted = {}
        for point in points:
            pieces = point.pieces_wanted(self._names, self.min_block_errors)
            if pieces > point.pieces_done:
                wanted[point] = pieces
            done = point.evaluation.pieces[: point.pieces_done if point in wanted else None]
            self._count(point, max(0, sum(len(positions) for _, positions in done) - point.samples_counted))
        return wanted

    def _fit(self, wanted: Mapping[_Point, int]) -> None:
        """Fit and admit copies. Points with one recipe share theirs. Built-in ones are fitted as tasks."""
        waiting: dict[tuple[str, str], list[_Point]] = {}
        fits = {}
        job = f"fit-{uuid.uuid4().hex}"
        for estimator in filter(self._is_fitted_at_each_point, self.estimators):
            for point, pieces in wanted.items():
                evaluation, name = point.evaluation, estimator.name
                has_work = any(number not in evaluation.outcomes[name] for number in range(pieces))
                if has_work and name not in evaluation.ready and not evaluation.has_failed(name):
                    key = (job, f"{name} {point.recipe.fingerprint}")
                    waiting.setdefault(key, []).append(point)
                    fits[key] = estimator, partial(_fitted_copy, estimator, point.recipe, self.train_samples)

        def admit(key: tuple[str, str], fitted: Any) -> None:
            for point in waiting.pop(key):
                if point.evaluation.succeeded(fits[key][0].name, fitted):
                    point.evaluation.admit(fitted)
            self._show(f"fitted {len(fits) - len(waiting)} of {len(fits)}")

        self._show("fitting" if fits else "")
        if graph := {key: (fit,) for key, (estimator, fit) in fits.items() if estimator.is_built_in}:
            with task_runner() as run:
                run(graph, list(graph), admit, portable=True)
        for key in list(waiting):
            admit(key, fits[key][1]())

    def _time(self, point: _Point) -> None:
        """Time the estimators that are new at a point. One that does not apply fails here, before any piece."""
        evaluation = point.evaluation
        samples = int(np.clip(len(evaluation.test) // _SAMPLES_FOR_EACH_TIMED_ONE, 2, TIMED_SAMPLES))
        new = [name for name in evaluation.ready if name not in evaluation.facts]
        for name, seconds in evaluation.run_alone(Scorer.time, new, samples).items():
            evaluation.describe(name, seconds)
            if self.folder:
                point.kept[name].add_facts(evaluation.facts[name])

    def _count_piece(self, points: Mapping[Job, _Point], job: Job, number: int) -> None:
        self._count(points[job], len(job.pieces[number]))

    def _count(self, point: _Point, samples: int) -> None:
        samples = min(samples, len(point.evaluation.test) - point.samples_counted)
        point.samples_counted += samples
        self.bar.advance(samples)

    def _show(self, text: str) -> None:
        self.bar.note(text)
        self.bar.advance(0)


def _fitted_copy(estimator: GuardedEstimator, recipe: Recipe, train_samples: int) -> GuardedEstimator | Failure:
    twin = estimator.copy()
    return attempt(twin.fit, Samples.unseen(recipe, "train", train_samples)) or twin


def _refuse_unfit(points: list[_Point], estimators: Sequence[GuardedEstimator], train_samples: int) -> None:
    """Refuse now what would stop the fitting at a later point: training samples, or a copy, that cannot be had."""
    for estimator in estimators:
        estimator.copy()
    for point in points:
        if point.recipe.scenario.paths:
            Samples.unseen(point.recipe, "train", train_samples)


def _points(recipe: Recipe, axes: Mapping[str, dict[Label, Any]], samples: int, options: LinkOptions) -> list[_Point]:
    """Return the points, the last key changing fastest. Refuse the sweep if any of them cannot be scored."""
    points = []
    for labels in product(*axes.values()):
        settings = {key: axes[key][label] for key, label in zip(axes, labels, strict=True)}
        swept: dict[str, Any] = {key: settings.pop(key) for key in asdict(options) if key in settings}
        swept |= {key: _label(value) for key, value in swept.items() if value is not None}
        try:
            own_options = replace(options, **swept)
            own_recipe = Recipe.load(recipe, settings | own_options.overrides | {"samples": samples})
            evaluation = Evaluation(Samples.unseen(own_recipe, "test", samples), own_options)
        except (DataError, RecipeError) as error:
            raise type(error)(f"Cannot sweep through {point_text(list(axes), labels)}. {error}") from None
        points.append(_Point(labels, own_recipe, evaluation))
    return points


def _axes(over: Mapping[str, Iterable[Any]], given: Mapping[str, Any]) -> dict[str, dict[Label, Any]]:
    """Return each key's values by their labels. `given` has the options that are arguments."""
    if not isinstance(over, Mapping) or not over:
        raise RecipeError(f"A sweep needs recipe keys and their values, such as over={_EXAMPLE}.")
    if both := [key for key in over if key in given]:
        raise RecipeError(f"{both[0]} is both swept and set. Keep one.")
    if "payload" in over and "mcs" in {*over, *given}:
        raise RecipeError("Cannot sweep payload: mcs sets it.")
    axes = {key: _axis(key, values) for key, values in over.items()}
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        raise RecipeError(f"A sweep may have at most {MAX_POINTS:,} points. Sweep fewer values.")
    return axes


def _axis(key: str, values: Any) -> dict[Label, Any]:
    if not isinstance(key, str):
        raise RecipeError(f"A swept key is text, such as scenario.snr_db, and not {key!r}.")
    if reason := _WITHOUT_EFFECT.get(key.partition(".")[0]):
        raise RecipeError(f"Cannot sweep {key}: {reason}.")
    if isinstance(values, str | Mapping) or not np.iterable(values):
        raise RecipeError(f"The values of {key} must be a list, such as [0, 10, 20], and not {values!r}.")
    axis: dict[Label, Any] = {}
    for value in map(_plain, islice(values, MAX_POINTS + 1)):
        if (label := _label(value)) in axis:
            raise RecipeError(f"The values of {key} hold {label} twice. Keep one.")
        axis[label] = value
    if not axis:
        raise RecipeError(f"There are no values to sweep {key} over.")
    return axis


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _label(value: Any) -> Label:
    if isinstance(value, str):
        # The command line gives numbers as text.
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
    return value if isinstance(value, Label) else _text(value)


def _text(value: Any) -> str:
    """Return a value as a recipe file would spell it on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(_text, value)) + "]"
    return "null" if value is None else str(value)
