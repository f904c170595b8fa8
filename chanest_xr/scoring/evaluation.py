"""One set of test samples as it is scored, piece by piece, and the `Results` that the pieces add up to."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.analysis.conditions import (
    RECEIVER_CONDITIONS,
    described_conditions,
    in_hardest_corner,
    receiver_condition,
    snr_kind_of,
)
from chanest_xr.arrays import IntArray
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError
from chanest_xr.phy.coding.transport import mcs_entry
from chanest_xr.scoring.detection import Detector
from chanest_xr.scoring.guarded import GuardedEstimator
from chanest_xr.scoring.measuring import Job, run_jobs
from chanest_xr.scoring.metric_table import INPUT, TRUE_CHANNEL
from chanest_xr.scoring.results import PREFIXES, Results
from chanest_xr.scoring.samples import Part, Samples
from chanest_xr.scoring.scores import Failure, ReadyEstimator, Scorer, Scores, attempt
from chanest_xr.version import __version__

SAMPLES_IN_A_PIECE = 32
"""Few, so that a test split is work for many cores. It never depends on their number, and so no result does."""
_OF_THE_SAMPLES = ("power", "peak_throughput")
"""What the true channel's scores hold of the samples themselves."""
_TEXT_FACTS = ("side_info", "reads", "trained_on", "training_budget", "model_name", "setup", "note")
_FACT_TYPES = dict.fromkeys(_TEXT_FACTS, object) | dict.fromkeys(("parameters", "flops", "seconds_per_sample"), float)
_FACT_TYPES["uses_received"] = bool
# A user's own coordinate gets the prefix `own_` if it has one of these names, or that of a score.
_USED_BY_RESULTS = ("example", "row", "count", "centre", "wins", "horizon")


@dataclass(frozen=True)
class LinkOptions:
    """How the payload is coded and received: the arguments of these names that `benchmark` and `sweep` have."""

    code_rate: float | None = None
    mcs: int | None = None
    mcs_table: int = 1
    harq: int | None = None
    equalizer: str | None = None

    def modulation_and_rate(self) -> tuple[str | None, float | None]:
        """Without an MCS, the modulation is the data's own."""
        if self.mcs is None:
            if self.mcs_table != 1:
                raise DataError(f"mcs_table is {self.mcs_table}, but has no effect without mcs.")
            return None, self.code_rate
        if self.code_rate is not None:
            raise DataError("mcs sets the code rate, so give either mcs or code_rate.")
        return mcs_entry(self.mcs, self.mcs_table)

    @property
    def overrides(self) -> dict[str, Any]:
        """What they change in a recipe."""
        modulation, _ = self.modulation_and_rate()
        return {"payload": modulation} if modulation else {}

    def detectors(self, parts: Sequence[Part]) -> list[Detector | None]:
        """Return each part's detector. In joined data, a part without a payload has none."""
        modulation, code_rate = self.modulation_and_rate()
        loaded = [part for part in parts if part.grid.payload != "none"] or parts
        for part in loaded:
            if modulation and part.grid.payload != modulation:
                raise DataError(
                    f"MCS {self.mcs} of table {self.mcs_table} is {modulation}, but this data has the payload "
                    f"{part.grid.payload}. Choose another MCS, or pass a recipe, whose payload then follows it."
                )
        settings: dict[str, Any] = {"code_rate": code_rate, "harq": self.harq, "equalizer": self.equalizer}
        return [Detector.of(part.dataset, part.grid, **settings) if part in loaded else None for part in parts]


class Evaluation:
    """Making one refuses what can be refused before any work.

    Attributes
    ----------
    pieces
        Each piece's part of the test samples, and its samples' positions.
    outcomes
        Each row's scores or failure, by the piece's number.
    facts
        What results say of each estimator.
    """

    def __init__(self, test: Samples, options: LinkOptions, examples: int = 0) -> None:
        require(test.dataset, ["h_input", "h_true"], "the benchmark")
        self.test = test
        self.options = options
        self._examples = np.flatnonzero(test.keep)[:examples]
        self._scorers = [
            Scorer(part, detector, options.harq is not None, self._examples)
            for part, detector in zip(test.parts, options.detectors(test.parts), strict=True)
        ]
        self.pieces = [
            (place, positions)
            for place, part in enumerate(test.parts)
            for positions in Stream(test.dataset, ["h_input", "h_true"], part.keep, SAMPLES_IN_A_PIECE).chunks
        ]
        self.outcomes: dict[str, dict[int, Scores | Failure]] = defaultdict(dict)
        self.facts: dict[str, dict[str, Any]] = {}
        self.ready: dict[str, list[ReadyEstimator]] = {}
        self.on_scores: Callable[[str, int, Scores], None] = lambda row, number, scores: None

    def can_serve(self, estimator: GuardedEstimator) -> bool:
        """Say whether an estimator is worth fitting. If it is not, it has failed."""
        return self.succeeded(estimator.name, attempt(self._observers, estimator))

    def admit(self, estimator: GuardedEstimator) -> None:
        """Make an estimator that needs no further fit ready to be scored, or record why it cannot be."""
        ready = attempt(self._checked, estimator)
        if not isinstance(ready, Failure):
            self.ready[estimator.name] = ready
        self.succeeded(estimator.name, ready)

    def succeeded(self, name: str, outcome: Any) -> bool:
        """Say whether a step before the scoring went well, and record its failure if not."""
        if isinstance(outcome, Failure):
            self.outcomes[name][0] = outcome
            self.ready.pop(name, None)
        return not isinstance(outcome, Failure)

    def has_failed(self, name: str) -> bool:
        return self._failure(name, len(self.pieces)) is not None

    def jobs(self, rows: Sequence[str], pieces: int) -> list[Job]:
        """Return the jobs that score what these rows still lack of the first pieces."""
        rows = [row for row in rows if not self.has_failed(row)]

        def lacking(number: int) -> tuple[int, list[str]]:
            return self.pieces[number][0], [row for row in rows if number not in self.outcomes[row]]

        return [
            self._job(place, names, Scorer.score, {number: self.pieces[number][1] for number in numbers}, self._record)
            for (place, names), numbers in groupby(range(pieces), lacking)
            if names
        ]

    def run_alone(self, work: Callable[..., Any], names: Iterable[str], samples: int) -> dict[str, Any]:
        """Return each estimator's outcome of a `Scorer`'s method on the first samples, while nothing else runs.

        One that does not apply has failed. Any other fault gives None, since it may come from so small a batch.
        """
        outcomes: dict[str, Any] = {}
        if ready := [name for name in names if name in self.ready]:
            place, positions = self.pieces[0]
            run_jobs([self._job(place, ready, work, {0: positions[:samples]}, lambda _, found: outcomes.update(found))])
        for name, outcome in outcomes.items():
            if isinstance(outcome, Failure):
                outcomes[name] = None
                self.succeeded(name, outcome if outcome.does_not_apply else None)
        return {name: outcome for name, outcome in outcomes.items() if name in self.ready}

    def describe(self, name: str, seconds_per_sample: float | None) -> None:
        """Note what results say of an estimator that is ready."""
        estimator, grid = self.ready[name][0].estimator, self.test.grid
        declared = estimator.declared
        notes = [declared.note]
        if estimator.is_by_slot(grid):
            notes.append("applied slot by slot" + ", holding its last value" * bool(grid.require_frame().ahead))
        told = dict.fromkeys(condition for part in self.test.parts for condition in estimator.told(part.dataset))
        self.facts[name] = {
            **{fact: getattr(declared, fact) for fact in ("training_budget", "model_name", "setup", "parameters")},
            "side_info": " ".join(told),
            "reads": " ".join(declared.reads),
            "uses_received": declared.needs_received,
            "trained_on": json.dumps(declared.trained_on, default=str),
            "note": "; ".join(filter(None, notes)),
            "flops": estimator.flops_on(grid),
            "seconds_per_sample": seconds_per_sample,
        }

    def results(self, names: Sequence[str], pieces: int, training: Samples | None, are_defaults: bool) -> Results:
        """Return the estimators' results on the first pieces. A default one that does not apply is no error."""
        failures = {name: failure for name in names if (failure := self._failure(name, pieces))}
        scored = [name for name in names if name not in failures]
        positions = np.concatenate([positions for _, positions in self.pieces[:pieces]])
        test = self.test.only(positions)
        by_row = {row: self._joined(row, pieces, positions) for row in (*scored, INPUT, TRUE_CHANNEL)}
        conditions = {
            name: by_row[TRUE_CHANNEL].pop(name) for name in RECEIVER_CONDITIONS if name in by_row[TRUE_CHANNEL]
        }
        variables = _variables(by_row, scored)
        coords = {
            name: ("estimator", np.array([self.facts[row][name] for row in scored], kind))
            for name, kind in _FACT_TYPES.items()
        }
        scores = xr.Dataset(variables, coords | {"estimator": np.array(scored, object)} | self._grid_coordinates())
        selections = {"test": test.record} | ({"train": training.record} if training else {})
        skipped = {name: each.message for name, each in failures.items() if each.does_not_apply and are_defaults}
        errors = {name: each.message for name, each in failures.items() if name not in skipped}
        attrs = {"selections": selections, "errors": errors, "skipped": skipped, **self.settings}
        return Results(_with_sample_labels(scores, test, conditions).assign_attrs(attrs))

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the scores, beyond the samples and the estimators."""
        _, code_rate = self.options.modulation_and_rate()
        has_mcs = self.options.mcs is not None
        equalizers = {scorer.detector.equalizer for scorer in self._scorers if scorer.detector}
        return {
            "shape": list(self.test.grid.shape),
            "code_rate": None if code_rate is None else float(code_rate),
            "mcs": int(self.options.mcs or 0) if has_mcs else None,
            "mcs_table": int(self.options.mcs_table) if has_mcs else None,
            "harq": self.options.harq and int(self.options.harq),
            "equalizer": " or ".join(sorted(equalizers)) or None,
            "snr_kind": snr_kind_of(part.recipe for part in self.test.parts),
            "outdated": [],
            "library_version": __version__,
        }

    def _observers(self, estimator: GuardedEstimator) -> list[ReadyEstimator]:
        return [ReadyEstimator(estimator, estimator.observer(part)) for part in self.test.parts]

    def _checked(self, estimator: GuardedEstimator) -> list[ReadyEstimator]:
        estimator.check_grid(self.test.grid)
        estimator.check_limits(self.test)
        return self._observers(estimator)

    def _job(
        self, place: int, names: Sequence[str], work: Callable[..., Any], pieces: Mapping[int, IntArray], record: Any
    ) -> Job:
        scorer = self._scorers[place]
        rows = {name: None if name in PREFIXES else self.ready[name][place] for name in names}
        stream = Stream(self.test.dataset, scorer.names(rows), self.test.parts[place].keep)
        return Job(stream, partial(work, scorer), rows, pieces, prod(self.test.grid.shape), record)

    def _record(self, number: int, outcomes: Mapping[str, Scores | Failure]) -> None:
        for row, outcome in outcomes.items():
            self.outcomes[row][number] = outcome
            if not isinstance(outcome, Failure):
                self.on_scores(row, number, outcome)

    def _failure(self, name: str, pieces: int) -> Failure | None:
        outcomes = map(self.outcomes[name].get, range(pieces))
        return next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None)

    def _joined(self, row: str, count: int, positions: IntArray) -> Scores:
        """Return a row's scores in the Dataset's order. A piece that lacks a score, having no payload, gets NaN."""
        pieces: list[Any] = [self.outcomes[row][number] for number in range(count)]
        sizes = [len(positions) for _, positions in self.pieces[:count]]
        joined = {}
        for name in dict.fromkeys(name for piece in pieces for name in piece):
            arrays = [piece.get(name, np.full(size, np.nan)) for piece, size in zip(pieces, sizes, strict=True)]
            if "_by_" in name:
                joined[name] = np.sum(arrays, axis=0, dtype=float) / len(positions)
            else:
                places = positions[np.isin(positions, self._examples)] if name == "magnitude" else positions
                joined[name] = np.concatenate(arrays)[np.argsort(places)]
        return joined

    def _grid_coordinates(self) -> dict[str, Any]:
        symbols = self._scorers[0].symbols
        coords: dict[str, Any] = {axis: self.test.dataset[axis].to_numpy() for axis in ("subcarrier", "symbol")}
        coords["slot"] = symbols.slots
        if (frame := symbols.frame) and np.isin(frame.ahead, symbols.slots).any():
            slot_ms = 10 / frame.numerology.slots_per_frame
            coords["horizon"] = "slot", symbols.slots - frame.slots[-1], {"slot_ms": slot_ms}
        return coords


def _dims(score: str) -> tuple[str, ...]:
    _, by, axis = score.partition("_by_")
    return (axis,) if by else ("example", "subcarrier", "symbol") if score == "magnitude" else ("sample",)


def _variables(by_row: Mapping[str, Scores], estimators: Sequence[str]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for score, of_input in by_row[INPUT].items():
        stacked = np.reshape([by_row[name][score] for name in estimators], (len(estimators), *of_input.shape))
        variables[score] = ("estimator", *_dims(score)), stacked
    for row, prefix in PREFIXES.items():
        for score, values in by_row[row].items():
            variables[score if score.startswith(_OF_THE_SAMPLES) else prefix + score] = _dims(score), values
    return variables


def _with_sample_labels(scores: xr.Dataset, test: Samples, of_receiver: Scores) -> xr.Dataset:
    labels = {name: test.dataset[name].to_numpy() for name in ("sample", "seed")}
    labels["hardest_corner"] = in_hardest_corner(test.dataset)
    coords: dict[str, Any] = {name: ("sample", values[test.keep]) for name, values in labels.items()}
    conditions = described_conditions(test.dataset, test.keep)
    conditions |= {name: receiver_condition(name, values) for name, values in of_receiver.items()}
    taken = {*scores.variables, *coords, *_USED_BY_RESULTS}
    coords |= {f"own_{name}" if name in taken else name: condition.variable for name, condition in conditions.items()}
    return scores.assign_coords(coords)
