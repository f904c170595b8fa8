"""Scores estimators on test samples that none of them has seen."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from chanest_xr.dataset.schema import require
from chanest_xr.dataset.selection import Predicate, in_split
from chanest_xr.opening import Data, named_recipe, open_dataset
from chanest_xr.progress import Progress, progress_bar
from chanest_xr.recipe import Recipe
from chanest_xr.scheduling import task_runner
from chanest_xr.scoring.evaluation import Evaluation, LinkOptions
from chanest_xr.scoring.guarded import GuardedEstimator, guard_all
from chanest_xr.scoring.lookup import DEFAULTS
from chanest_xr.scoring.measuring import run_jobs
from chanest_xr.scoring.metric_table import INPUT, TRUE_CHANNEL
from chanest_xr.scoring.results import Results, ScoreTable
from chanest_xr.scoring.samples import Samples, training_samples, training_split
from chanest_xr.scoring.scores import Scorer, attempt

TIMED_SAMPLES = 16
_EXAMPLES = 2


class EstimatorWarning(UserWarning):
    """An estimator failed and was left out, or its scores look like a mistake."""


def warn_of(scores: ScoreTable) -> None:
    """Warn at the line that called our caller."""
    for message in [*scores.errors.values(), *scores.warnings.values()]:
        warnings.warn(message, EstimatorWarning, stacklevel=3)


def benchmark(
    data: Data,
    estimators: Any = None,
    *,
    train: Data | None = None,
    test: xr.Dataset | None = None,
    where: str | Predicate | None = None,
    train_where: str | Predicate | None = None,
    test_where: str | Predicate | None = None,
    code_rate: float | None = None,
    mcs: int | None = None,
    mcs_table: int = 1,
    harq: int | None = None,
    equalizer: str | None = None,
    any_grid: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Results:
    """Fit estimators on the training split of `data`, and score them on its test split.

    The work runs on the active Dask cluster, or else on all cores. An estimator that fails is listed in the results'
    `errors`, with a warning, and the others are kept.

    Parameters
    ----------
    data
        A Dataset, a store, a recipe or a pipeline's name. Test samples that an estimator was trained on are refused.
        Given a recipe or a pipeline, as many unseen samples are drawn in their place, and the caption says so.
    estimators
        One, a list, or a mapping from names. Each is a callable, a class, a built-in name, `module:name` or a
        checkpoint. By default they are the built-in ones that apply.
    train, test
        Datasets to use whole instead of the splits. A path or a name for `train` means its training split.
    where, train_where, test_where
        Narrow both sides or one, as in `"doppler < 2500 and profile = TDL-A"` or `cx.snr > 20`.
    code_rate
        On data with a payload, also score the block error rate and throughput of an LDPC code of this rate.
    mcs, mcs_table
        An index into a table of TS 38.214, which sets the code rate and a recipe's payload. A Dataset must have that
        modulation already.
    harq
        The most tries of a block, one in each slot of a sample. A try is estimated from the slots up to its own.
    equalizer
        `mmse` or `irc`. By default it is `irc` if the data has an interferer.
    any_grid
        Let checkpoints run on grids and pilots that they were not trained for, if their models can take them.
    progress
        Whether to show a bar, or a function of the test samples that are done and their total.
    """
    options = LinkOptions(code_rate, mcs, mcs_table, harq, equalizer)
    recipe = None if isinstance(data, xr.Dataset) else named_recipe(data, options.overrides)
    dataset = open_dataset(recipe or data, storage_options=storage_options)
    guarded = guard_all(DEFAULTS if estimators is None else estimators, any_grid)
    whole = _test_samples(dataset, test)
    tested = whole.narrowed(where, "test").narrowed(test_where, "test")
    training = None
    if train is not None or train_where is not None or any(estimator.needs_fit for estimator in guarded):
        training = training_split(dataset) if train is None else training_samples(train, storage_options)
        training = training.narrowed(where, "training").narrowed(train_where, "training")
    if recipe and test is None and _is_seen(tested, guarded, training):
        tested = _in_place_of_test_split(recipe, len(whole)).narrowed(where, "test").narrowed(test_where, "test")

    evaluation = Evaluation(tested, options, _EXAMPLES)
    refuse_overlap(tested, guarded, training)
    for estimator in guarded:
        if not estimator.needs_fit:
            estimator.check_grid(tested.grid)
    results = _scored(evaluation, guarded, training, progress, are_defaults=estimators is None)
    warn_of(results)
    return results


def refuse_overlap(test: Samples, estimators: Sequence[GuardedEstimator], training: Samples | None) -> None:
    for estimator in estimators:
        estimator.check_unseen(test)
    if training is not None:
        test.refuse_overlap(training.overlap_keys, "the training samples")


def _test_samples(dataset: xr.Dataset, test: xr.Dataset | None) -> Samples:
    if test is not None:
        return Samples.all_of(open_dataset(test), "the benchmark")
    require(dataset, [], "the benchmark")
    return Samples(dataset, in_split(dataset, "test"))


def _is_seen(test: Samples, estimators: Sequence[GuardedEstimator], training: Samples | None) -> bool:
    seen = [estimator.declared.training_seeds for estimator in estimators]
    return any(map(test.overlaps, seen + ([training.overlap_keys] if training else [])))


def _in_place_of_test_split(recipe: Recipe, count: int) -> Samples:
    remarks = {"dataset": recipe.title, "fingerprint": recipe.fingerprint, "unseen": True}
    return replace(Samples.unseen(recipe, "test", count), remarks=remarks)


def _scored(
    evaluation: Evaluation,
    estimators: Sequence[GuardedEstimator],
    training: Samples | None,
    progress: Progress,
    are_defaults: bool,
) -> Results:
    names = [estimator.name for estimator in estimators]
    pieces = len(evaluation.pieces)
    with task_runner(), progress_bar(progress, "Test samples", len(evaluation.test)) as bar:
        for estimator in filter(evaluation.can_serve, estimators):
            if estimator.needs_fit:
                bar.note(f"fitting {estimator.name}")
                bar.advance(0)
            if not estimator.needs_fit or evaluation.succeeded(estimator.name, attempt(estimator.fit, training)):
                evaluation.admit(estimator)
        bar.note("")
        jobs = evaluation.jobs([INPUT, TRUE_CHANNEL, *names], pieces)
        run_jobs(jobs, lambda job, number: bar.advance(len(job.pieces[number])))
        # Timing comes last, so that its calls cannot change the scores of an estimator that has a state.
        scored = [name for name in names if not evaluation.has_failed(name)]
        for name, seconds in evaluation.run_alone(Scorer.time, scored, TIMED_SAMPLES).items():
            evaluation.describe(name, seconds)
    was_used = any(estimator.needs_fit and estimator.name in scored for estimator in estimators)
    return evaluation.results(names, pieces, training if was_used else None, are_defaults)
