"""A benchmark's per-sample scores, and the tables that are averaged from them."""

import html
import json
import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis.grouping import Bins, group
from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.description import in_words
from chanest_xr.dataset.provenance import TrainedOn, training_sentences, training_text
from chanest_xr.dataset.schema import conditions_of
from chanest_xr.errors import DataError
from chanest_xr.metrics import decibels
from chanest_xr.scoring import merging, saving, statistics
from chanest_xr.scoring.metric_table import (
    BENCHMARK,
    COLUMNS,
    INPUT,
    INTERVAL_ENDS,
    METRICS,
    TARGET_BLER,
    TRUE_CHANNEL,
    Metric,
    stored_columns,
    usual_columns,
)
from chanest_xr.store.files import without_nan

RunGroups = Mapping[str, Sequence[str]]
"""The estimators of each row, by the row's name."""
GRID_AXES = ("slot", "symbol", "subcarrier")
CROSSING_COLUMNS = ["snr_db", "snr_low_db", "snr_high_db"]
PREFIXES = {INPUT: "input_", TRUE_CHANNEL: "true_"}
_SAMPLES_IN_AN_SNR_BIN = 50
_MOST_SNR_BINS = 20
_BER_OF_A_WRONG_SIGN = 0.6
_SNR_SENTENCES = {
    "per layer": "The SNR is per layer; that of all layers, which 3GPP and MATLAB give, is 3 dB higher at two layers.",
    "all layers": "With transmit_power: total, the SNR is that of all layers together, as 3GPP and MATLAB give it.",
}


class ScoreTable(ABC):
    """What the results of a benchmark and of a sweep have in common."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def caption(self) -> str:
        """A paragraph that says what was scored, on which data, and how."""

    @property
    @abstractmethod
    def errors(self) -> dict[str, str]:
        """What went wrong, by estimator, and in a sweep by point."""

    @property
    @abstractmethod
    def skipped(self) -> dict[str, str]:
        """Why a default estimator does not apply, by estimator, and in a sweep by point."""

    @property
    @abstractmethod
    def warnings(self) -> dict[str, str]:
        """What looks wrong in a row that was kept, by estimator."""

    @property
    @abstractmethod
    def column_names(self) -> list[str]:
        """The columns of `table`."""

    @abstractmethod
    def _columns(self, names: list[str]) -> pd.DataFrame: ...

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every column, with a row for each estimator, the best first. A sweep's index starts with the swept keys."""
        return self._columns(self.column_names)

    def columns(self, names: Sequence[str]) -> pd.DataFrame:
        """Return some columns of `table`, and work out no others."""
        stored = stored_columns([names] if isinstance(names, str) else names)
        if unknown := [name for name in stored if name not in self.column_names]:
            raise DataError(f"These results have no column {unknown[0]}. Choose from {', '.join(self.column_names)}.")
        return self._columns(stored)

    def texts(self, names: Sequence[str] | None = None, place: str | None = None) -> pd.DataFrame:
        """Return columns as text, with both ends of an interval in one cell. A missing value is empty.

        By default they are the usual columns, but for those that are empty throughout.
        """
        wanted = usual_columns(place or self.kind) if names is None else names
        stored = stored_columns(wanted)
        present = self.column_names
        values = self._columns([name for name in stored if name in present]).reindex(columns=stored)
        cells = {}
        for name in wanted:
            ends = zip(*(map(COLUMNS[name].text, values[end]) for end in stored_columns([name])), strict=True)
            cells[name] = [" to ".join(filter(None, texts)) for texts in ends]
        kept = [name for name in wanted if names is not None or any(cells[name])] or ["nmse_db"]
        return pd.DataFrame(cells, values.index, kept, dtype=object)

    @property
    def _messages(self) -> list[str]:
        return [*self.errors.values(), *self.warnings.values(), *self.skipped.values()]

    def __repr__(self) -> str:
        # Plain text has no room for the costs, whose units only their headings give.
        table = self.texts().drop(columns=["parameters", "flops", "seconds_per_sample"], errors="ignore")
        return "\n".join([self.caption, table.to_string(max_colwidth=24), *self._messages])

    def _repr_html_(self) -> str:
        caption, *messages = (f"<p>{html.escape(text)}</p>" for text in [self.caption, *self._messages])
        table = self.texts().rename(columns=lambda name: COLUMNS[name].heading).to_html()
        # The classes keep a notebook from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{caption}{table}{"".join(messages)}</div>'


@dataclass(frozen=True, repr=False, eq=False)
class Results(ScoreTable):
    """The scores of a benchmark: each estimator's on each test sample, and the averages that are made from them.

    `cx.benchmark` returns them. They print as a table, and a notebook shows one.

    Attributes
    ----------
    per_sample : xarray.Dataset
        Linear `nmse` and `mse` by estimator and sample, with the samples' conditions as coordinates. A payload adds
        `ber` and `evm_squared`; a code rate adds `bler`, `throughput` (Mbit/s) and `slots_used`; HARQ adds
        `residual_bler`. The scores of the input and of the true channel have the prefixes `input_` and `true_`.

    Examples
    --------
    >>> results = cx.benchmark("chanest_tiny", ["ls", "lmmse"])
    >>> results.table["nmse_db"]
    >>> results.by("snr", "gain_db")
    """

    per_sample: xr.Dataset
    kind = BENCHMARK
    _averages: dict[str, pd.Series] = field(default_factory=dict, init=False)
    _intervals: dict[str, pd.DataFrame] = field(default_factory=dict, init=False)

    @property
    def errors(self) -> dict[str, str]:
        return dict(self.per_sample.attrs["errors"])

    @property
    def skipped(self) -> dict[str, str]:
        return dict(self.per_sample.attrs["skipped"])

    @property
    def warnings(self) -> dict[str, str]:
        rates = self.average("ber") if "ber" in self.per_sample else {}
        return {
            row: f"{row} gets over {_BER_OF_A_WRONG_SIGN:.0%} of the bits wrong, so check its sign: our LLRs are "
            "log(P(0)/P(1)), and Sionna's are the opposite."
            for row in self.rows
            if rates.get(row, 0) > _BER_OF_A_WRONG_SIGN
        }

    @property
    def selections(self) -> dict[str, dict[str, Any]]:
        """The dataset, fingerprint, samples and conditions of the `test` side, and of the `train` side if used."""
        return dict(self.per_sample.attrs["selections"])

    @property
    def code_rate(self) -> float | None:
        """The rate of the LDPC code, or None if no blocks were decoded."""
        return self.per_sample.attrs["code_rate"]

    @property
    def snr_kind(self) -> str | None:
        """With several layers, whose power the SNR counts: `per layer` or `all layers`."""
        return self.per_sample.attrs["snr_kind"]

    @property
    def conditions(self) -> list[str]:
        """The conditions that the test samples have."""
        return conditions_of(self.per_sample.drop_vars("hardest_corner").coords.to_dataset())

    @property
    def metrics(self) -> list[str]:
        """What `by` and `overall` can average."""
        return [name for name, metric in METRICS.items() if metric.score in self.per_sample or name == "wins"]

    @cached_property
    def rows(self) -> dict[str, list[str]]:
        """The estimators behind each row: one, unless `group_runs` has joined several."""
        return {str(row): list(names) for row, names in self._row_of.groupby(self._row_of, sort=False).groups.items()}

    @cached_property
    def ranking(self) -> list[str]:
        """The rows, the best first: by `nmse_db`, or by block and bit errors if a row gives only LLRs."""
        figures = {name: self.average(name) for name in ("bler", "ber", "nmse_db") if name in self.metrics}
        table = pd.DataFrame(figures).reindex(list(self.rows))
        order = list(figures) if table["nmse_db"].isna().any() else ["nmse_db"]
        return list(table.sort_values(order, kind="stable").index)

    @property
    def trained_on(self) -> dict[str, TrainedOn]:
        """What each estimator was trained on: the record of a selection, words such as `unknown`, or None."""
        return {name: json.loads(text) for name, text in self.per_sample["trained_on"].to_series().items()}

    @property
    def notes(self) -> list[str]:
        """The caption's sentences that a table needs below it: which SNR it is, and how each row was trained."""
        return note_sentences([self]) + training_sentences(self._facts["trained_on"].to_dict())

    @property
    def caption(self) -> str:
        test = self.selections["test"]
        drawn = ", drawn anew because its test split shares channels with training data" if "unseen" in test else ""
        sentences = [
            f"{in_words(test, 'unseen test' if drawn else 'test')}{drawn}.",
            f"The input's NMSE is {self.average('nmse_db')[INPUT]:.2f} dB (dB of the mean).",
            *self.method_sentences,
            *self.notes,
        ]
        return " ".join(sentences)

    @property
    def method_sentences(self) -> list[str]:
        """The caption's sentences on what is scored, and on the receiver."""
        scores, attrs = self.per_sample, self.per_sample.attrs
        sentences = []
        if "horizon" in scores.coords:
            sentences.append("NMSE and MSE are those of the predicted slots.")
        if "input_ber" in scores and (loaded := int(scores["input_ber"].count())) < scores.sizes["sample"]:
            sentences.append(f"Bit and block errors are those of the {loaded:,} samples with a payload.")
        if attrs["equalizer"] == "irc":
            sentences.append("The equaliser is MMSE-IRC.")
        if attrs["mcs"] is not None:
            sentences.append(f"The MCS is {attrs['mcs']} of table {attrs['mcs_table']}.")
        if self.code_rate is not None:
            sentences.append(f"The code rate is {self.code_rate:.3g}.")
        if attrs["harq"]:
            sentences.append(f"HARQ has up to {attrs['harq']} tries, each estimated from the slots up to its own.")
        return sentences + [saving.OUTDATED[version].sentence for version in attrs["outdated"]]

    @property
    def column_names(self) -> list[str]:
        present = {*self.metrics, *self._facts, *self._other_figures}
        present.update(end for end, interval in INTERVAL_ENDS.items() if interval.of in present)
        return [name for name in stored_columns(list(COLUMNS)) if name in present]

    def records(self) -> list[dict[str, Any]]:
        """Return the table as plain values that are valid JSON, each row with the data that it holds for."""
        return [self._record(row) for row in self.table.reset_index().to_dict("records")]

    def average(self, metric: str = "nmse_db") -> pd.Series:
        """Return one of `metrics` over all samples, by row. The input and the true channel come last, if scored."""
        if metric not in self._averages:
            above, below = self._terms(metric)
            ratios = _ratio(above.to_numpy().sum(axis=1), below.to_numpy().sum(axis=1))
            self._averages[metric] = self._mean_of_runs(pd.Series(METRICS[metric].of_mean(ratios), above.index))
        return self._averages[metric].copy()

    def overall(self, metric: str = "nmse_db") -> pd.DataFrame:
        """Return `average` as the column `value`, beside the `low` and `high` end of its 95% interval.

        The interval is Wilson's for block error rates, and otherwise a bootstrap over the samples.
        """
        if metric not in self._intervals:
            self._intervals[metric] = self._interval(metric)
        return pd.concat([self.average(metric).rename("value"), self._intervals[metric]], axis=1)

    def by(self, condition: str, metric: str = "nmse_db", bins: Bins = 5) -> xr.DataArray:
        """Return a metric by estimator, and by group of a condition or by place in the grid.

        Parameters
        ----------
        condition
            One of `conditions`. A category or a listed value is a group of its own, and other values fall into bins.
            Or `slot`, `symbol` or `subcarrier`, which cover the whole frame. A symbol's NMSE is its error over the mean
            power of its slot, and a subcarrier's is over that of the frame. Symbols outside the allocation have NaN.
        metric
            One of `metrics`. Places in the grid have those that are plain means of NMSE or MSE.
        bins
            A number of bins, or their edges.

        Returns
        -------
        xarray.DataArray
            It includes the input, and after equalisation the true channel. For a condition, the coordinate `count`
            gives each group's samples, and `centre` their mean.
        """
        on_grid = condition in GRID_AXES
        breakdown = self._by_place(condition, metric) if on_grid else self._by_condition(condition, metric, bins)
        references = [name for name in breakdown["estimator"].to_numpy() if name not in self.rows]
        return breakdown.sel(estimator=[*self.ranking, *references])

    def snr_at_bler(self, level: float = TARGET_BLER, *, interval: bool = False) -> pd.Series | pd.DataFrame:
        """Return the SNR in dB at which each row's block error rate falls to `level`, as `Curves.snr_at_bler` does.

        A range of SNR is cut into at most 20 bins of about 50 samples, so a sweep gives the sharper figure.
        """
        bins = int(np.clip(self.per_sample.sizes["sample"] // _SAMPLES_IN_AN_SNR_BIN, 2, _MOST_SNR_BINS))
        rates = self._by_condition("snr", "bler", bins)
        snr_db, counts = rates["centre"].to_numpy(), rates["count"].to_numpy()
        found = [statistics.ErrorCurve.of(snr_db, row, counts).crossing(level) for row in rates.to_numpy()]
        table = pd.DataFrame(found, rates.indexes["estimator"], CROSSING_COLUMNS)
        return table if interval else table["snr_db"]

    def group_runs(self, groups: RunGroups | None = None) -> Self:
        """Return these results with several runs of one model as one row, whose figures are the means of theirs.

        `groups` gives each such row's estimators. By default they are the checkpoints that differ only in their seed.
        The columns `runs` and `nmse_std_db` are added. Intervals still cover only the choice of test samples.
        """
        rows = _row_names(self.per_sample, _alike_runs(self.per_sample) if groups is None else groups)
        return type(self)(self.per_sample.assign_coords(row=("estimator", np.array(rows, object))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, per-sample scores included, as one JSON file that `Results.load` reads."""
        saving.write(path, "results", self.per_sample.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, in this or an earlier version, or the `scores.json` of a folder."""
        return cls(saving.read(path, "results", saving.scores_from_dict))

    @classmethod
    def merge(cls, several: Sequence["Results"]) -> Self:
        """Return one leaderboard of several benchmarks of the same samples, in any order.

        Other data, another code rate, HARQ or equaliser, and a name that occurs twice are refused. Scores from an
        earlier version's equaliser or decoder are left out where they would stand beside newer ones.
        """
        if not several:
            raise DataError("There are no results to merge.")
        first, *others = several
        parts = [first.per_sample]
        for other in others:
            same_data = first.selections["test"]["fingerprint"] == other.selections["test"]["fingerprint"]
            if not same_data or (aligned := merging.in_order_of(first.per_sample, other.per_sample)) is None:
                raise DataError(
                    f"Results from different data cannot be ranked together.\n{first.caption}\n{other.caption}"
                )
            parts.append(aligned)
        return cls(merging.join(merging.without_outdated(parts)))

    @cached_property
    def _row_of(self) -> pd.Series:
        scores = self.per_sample
        names = scores["estimator"].to_numpy().astype(object)
        return pd.Series(scores["row"].to_numpy() if "row" in scores.coords else names, names)

    def _mean_of_runs(self, by_estimator: Any) -> Any:
        rows = pd.Index([self._row_of.get(name, name) for name in by_estimator.index], object, name="estimator")
        return by_estimator.set_axis(rows) if rows.is_unique else by_estimator.groupby(rows, sort=False).mean()

    def _metric(self, name: str) -> Metric:
        if name not in self.metrics:
            raise DataError(f"These results have no {name}. Choose from {', '.join(self.metrics)}.")
        return METRICS[name]

    def _scores(self, variable: str) -> pd.DataFrame:
        """Return a variable with a row for each estimator, and then for each reference that has it."""
        stored = self.per_sample.variables
        if variable == "wins":
            told = stored["side_info"].to_numpy().astype(bool)
            won = statistics.wins(stored["nmse"].to_numpy(), self._row_of.to_numpy(), told)
            return pd.DataFrame(won, self._row_of.index)
        references = {row: stored[prefix + variable] for row, prefix in PREFIXES.items() if prefix + variable in stored}
        values = np.vstack([stored[variable], *references.values()]).astype(float)
        return pd.DataFrame(values, [*self._row_of.index, *references])

    def _terms(self, name: str, suffix: str = "") -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return what a metric adds up above and below its fraction bar, by estimator and sample."""
        metric = self._metric(name)
        scores = self._scores(metric.score + suffix)
        weights = self._scores(metric.weight).to_numpy() if metric.weight else np.ones(scores.shape)
        per = self.per_sample.variables[metric.per + suffix].to_numpy() if metric.per else 1.0
        above = pd.DataFrame(weights * metric.of_sample(scores.to_numpy()), scores.index)
        below = pd.DataFrame(weights * per, scores.index)
        # Joined data may have samples without a payload, on which nothing was detected.
        scored = scores.loc[INPUT].notna().to_numpy() if INPUT in scores.index and not suffix else slice(None)
        return above.loc[:, scored], below.loc[:, scored]

    def _interval(self, name: str) -> pd.DataFrame:
        above, below = self._terms(name)
        count = above.shape[1]
        if count < 2:
            ends = np.full((2, len(above)), np.nan)
        elif METRICS[name].binomial:
            ends = statistics.wilson_interval(above.to_numpy().mean(axis=1), count)
        else:
            with np.errstate(all="ignore"):
                ends = statistics.bootstrap_interval(above.to_numpy(), below.to_numpy())
        # `of_mean` keeps or reverses the order.
        return self._mean_of_runs(pd.DataFrame(np.sort(METRICS[name].of_mean(ends.T)), above.index, ["low", "high"]))

    def _by_condition(self, condition: str, metric: str, bins: Bins) -> xr.DataArray:
        above, below = self._terms(metric)
        if condition not in self.per_sample.coords or self.per_sample[condition].dims != ("sample",):
            choices = ", ".join([*self.conditions, *GRID_AXES])
            lacking = "" if self.conditions else " The data has no conditions."
            raise DataError(f"Cannot break results down by {condition}.{lacking} Choose from {choices}.")
        groups = group(self.per_sample[condition][above.columns.to_numpy()], bins)
        sums = [
            terms.T.groupby(groups.members, observed=False).sum(min_count=1).to_numpy().T for terms in (above, below)
        ]
        table = self._mean_of_runs(pd.DataFrame(METRICS[metric].of_mean(_ratio(*sums)), above.index))
        coords: dict[str, Any] = {"estimator": list(table.index), condition: groups.labels}
        coords["count"] = condition, groups.counts
        if groups.centres is not None:
            coords["centre"] = condition, groups.centres
        return xr.DataArray(table.to_numpy(), coords, ("estimator", condition), metric, {"log_axis": groups.log})

    def _by_place(self, axis: str, metric: str) -> xr.DataArray:
        suffix = f"_by_{axis}"
        known = [name for name, row in METRICS.items() if row.score + suffix in self.per_sample]
        known = [name for name in known if METRICS[name].of_sample is np.asarray]
        if metric not in known:
            choices = f"Choose from {', '.join(known)}." if known else "Results from before version 0.3.0 have none."
            raise DataError(f"These results have no {metric} by {axis}. {choices}")
        above, below = self._terms(metric, suffix)
        values = METRICS[metric].of_mean(_ratio(above.to_numpy(), below.to_numpy()))
        table = self._mean_of_runs(pd.DataFrame(values, above.index))
        coords = {"estimator": list(table.index), **self.per_sample[axis].coords}
        return xr.DataArray(table.to_numpy(), coords, ("estimator", axis), metric)

    def _columns(self, names: list[str]) -> pd.DataFrame:
        index = pd.Index(self.ranking, object, name="estimator")
        return pd.DataFrame({name: self._column(name).reindex(index) for name in names}, index)

    def _column(self, name: str) -> pd.Series:
        if name in METRICS:
            return self.average(name)
        if (interval := INTERVAL_ENDS.get(name)) and interval.of in METRICS:
            return self.overall(interval.of)["low" if name == interval.ends[0] else "high"]
        return self._facts[name] if name in self._facts else self._other_figures[name]

    @cached_property
    def _other_figures(self) -> pd.DataFrame:
        """The columns that are no means over all samples."""
        nmse = self._scores("nmse")
        corner = self.per_sample["hardest_corner"].to_numpy()
        by_estimator = {
            "nmse_median_db": decibels(np.median(nmse, axis=1)),
            "nmse_p95_db": decibels(np.quantile(nmse, 0.95, axis=1)),
            "corner_nmse_db": decibels(nmse.to_numpy()[:, corner].mean(axis=1)) if corner.any() else np.nan,
        }
        table = self._mean_of_runs(pd.DataFrame(by_estimator, nmse.index)).assign(corner_samples=int(corner.sum()))
        if "bler" in self.metrics:
            table = table.join(self.snr_at_bler(interval=True).add_prefix("bler10_"))
        if "row" in self.per_sample.coords:
            levels = pd.Series(decibels(nmse.to_numpy().mean(axis=1)), nmse.index).groupby(self._row_of)
            table = table.assign(runs=levels.size(), nmse_std_db=levels.std())
        return table

    @cached_property
    def _facts(self) -> pd.DataFrame:
        """What each row costs, what it was given, and what it was trained on."""
        scores, names = self.per_sample.variables, self._row_of.index
        costs = {name: scores[name].to_numpy() for name in ("parameters", "flops", "seconds_per_sample")}
        facts = self._mean_of_runs(pd.DataFrame(costs, names, dtype=float))
        declared = ("reads", "uses_received", "side_info", "training_budget", "note")
        given = {name: dict(zip(names, scores[name].to_numpy(), strict=True)) for name in declared}
        given["trained_on"] = {name: training_text(record) for name, record in self.trained_on.items()}
        for column, values in given.items():
            joined: Any = any if column == "uses_received" else "; ".join
            facts[column] = [joined(dict.fromkeys(map(values.get, self.rows[row]))) for row in facts.index]
        return facts

    def _record(self, row: dict[str, Any]) -> dict[str, Any]:
        trainings = [self.trained_on[name] for name in self.rows[row["estimator"]]]
        return without_nan(row) | {
            "side_info": row["side_info"].split(),
            "reads": row["reads"].split(),
            **{name: None if np.isnan(row[name]) else int(row[name]) for name in ("parameters", "flops")},
            **{name: self.per_sample.attrs[name] for name in ("code_rate", "harq", "equalizer", "snr_kind")},
            "fingerprint": self.selections["test"]["fingerprint"],
            "test": self.selections["test"],
            "train": trainings[0] if all(training == trainings[0] for training in trainings) else trainings,
        }


def _ratio(above: FloatArray, below: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return above / below


def note_sentences(several: Sequence[Results]) -> list[str]:
    """Return a sentence on the SNR, and one for each note that some rows have, with the names of those rows."""
    rows: dict[str, dict[str, None]] = defaultdict(dict)
    for results in several:
        for row, notes in results._facts["note"].items():
            for note in filter(None, notes.split("; ")):
                rows[note][row] = None
    kinds = " ".join(results.snr_kind or "" for results in several)
    on_snr = [sentence for kind, sentence in _SNR_SENTENCES.items() if kind in kinds]
    return on_snr + [f"{', '.join(names)}: {note}." for note, names in rows.items()]


def _alike_runs(scores: xr.Dataset) -> RunGroups:
    """Return the estimators that declare the same `setup`, each group named after its model."""
    runs: dict[tuple[str, str], list[str]] = defaultdict(list)
    names = scores["estimator"].to_numpy().tolist()
    for name, model, setup in zip(names, scores["model_name"].to_numpy(), scores["setup"].to_numpy(), strict=True):
        if setup:
            runs[str(model), str(setup)].append(name)
    repeated = [(model, members) for (model, _), members in runs.items() if len(members) > 1]
    models = Counter(model for model, _ in repeated)
    groups = {}
    for model, members in repeated:
        is_free = model and models[model] == 1 and model not in set(names) - set(members)
        groups[model if is_free else " + ".join(members)] = members
    return groups


def _row_names(scores: xr.Dataset, groups: RunGroups) -> list[str]:
    """Return the row of each estimator. One that is in no group keeps its own name."""
    told = scores["side_info"].to_series()
    rows: dict[str, str] = {}
    for row, members in groups.items():
        for name in members:
            if name not in told.index:
                raise DataError(f"These results have no estimator {name}. They have {', '.join(told.index)}.")
            if rows.setdefault(name, row) != row:
                raise DataError(f"{name} is in the groups {rows[name]} and {row}, but can be in only one.")
        if told[list(members)].nunique() > 1:
            raise DataError(f"The estimators of {row} are told different conditions, so they are not one model.")
    if taken := set(groups) & set(told.index) - set(rows):
        raise DataError(f"A group is called {taken.pop()}, and so is an estimator outside it. Rename the group.")
    return [rows.get(name, name) for name in told.index]
