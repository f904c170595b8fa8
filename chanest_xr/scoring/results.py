"""A benchmark's per-sample scores, and the tables that are averaged from them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis.grouping import Bins, group
from chanest_xr.analysis.json_values import without_nan
from chanest_xr.dataset.description import in_words
from chanest_xr.dataset.provenance import TrainedOn, training_sentences, training_text
from chanest_xr.dataset.schema import conditions_of
from chanest_xr.errors import DataError
from chanest_xr.metrics import decibels
from chanest_xr.scoring import averages, merging, saving
from chanest_xr.scoring.averages import METRICS
from chanest_xr.scoring.runs import RunGroups, alike_runs, row_names

INPUT, TRUE_CHANNEL = "(input)", "(true channel)"
TARGET_BLER = 0.1
_PRINTED = ("nmse_db", "gain_db", "gain_low_db", "gain_high_db", "nmse_mean_of_db", "wins", "bler", "throughput")
_PRINTED_LAST = ("runs", "nmse_std_db", "reads", "side_info")
_SAMPLES_IN_AN_SNR_BIN = 50
_MOST_SNR_BINS = 20


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    per_sample: xr.Dataset
    """`nmse` and `mse` by estimator and sample, with `ber` and `evm_squared` on data with a payload, and `bler` and
    `throughput` at a code rate. The input's and the true channel's have the prefixes `input_` and `true_`."""

    def __repr__(self) -> str:
        return printed(self.caption, self.table, [*self.errors.values(), *self.skipped.values()])

    @property
    def errors(self) -> dict[str, str]:
        """What went wrong, by estimator."""
        return dict(self.per_sample.attrs["errors"])

    @property
    def skipped(self) -> dict[str, str]:
        """Why a default estimator does not apply, by estimator."""
        return dict(self.per_sample.attrs["skipped"])

    @property
    def selections(self) -> dict[str, dict[str, Any]]:
        """The dataset, fingerprint, samples and conditions of the `test` side, and of the `train` side if used."""
        return dict(self.per_sample.attrs["selections"])

    @property
    def code_rate(self) -> float | None:
        return self.per_sample.attrs["code_rate"]

    @property
    def conditions(self) -> list[str]:
        """The conditions that the test samples have."""
        return conditions_of(self.per_sample.drop_vars("hardest_corner").coords.to_dataset())

    @property
    def metrics(self) -> list[str]:
        """What `by` and `overall` can average."""
        return [name for name, metric in METRICS.items() if metric.variable in self.per_sample or name == "wins"]

    @cached_property
    def rows(self) -> dict[str, list[str]]:
        """The estimators behind each row: one, unless `group_runs` has joined several."""
        return {str(row): list(names) for row, names in self._row_of.groupby(self._row_of, sort=False).groups.items()}

    @property
    def trained_on(self) -> dict[str, TrainedOn]:
        """What each estimator was trained on: the record of a selection, words such as `unknown`, or None."""
        return {name: json.loads(text) for name, text in self.per_sample["trained_on"].to_series().items()}

    @property
    def training_notes(self) -> list[str]:
        """The caption's sentences on which estimator was trained on what."""
        return training_sentences(self._facts["trained_on"].to_dict())

    @property
    def caption(self) -> str:
        level = float(decibels(self.per_sample["input_nmse"].to_numpy().mean()))
        sentences = [
            f"{in_words(self.selections['test'], 'test')}.",
            f"The input's NMSE is {level:.2f} dB (dB of the mean).",
            *self.training_notes,
        ]
        if self.code_rate is not None:
            sentences.append(f"The code rate is {self.code_rate:g}.")
        if self.per_sample.attrs["old_equaliser"]:
            sentences.append("Bit errors and EVM are those of the equaliser of version 0.1.0.")
        return " ".join(sentences)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per estimator, the best first. `nmse_db` is the dB of the mean linear NMSE."""
        parts = [self._accuracy(), self._detection(), self._facts]
        if "row" in self.per_sample.coords:
            parts.append(self._spread())
        table = pd.concat([part.reindex(list(self.rows)) for part in parts], axis=1)
        return table.rename_axis("estimator").sort_values("nmse_db", kind="stable")

    def columns(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the named columns of the table."""
        return chosen_columns(self.table, names)

    def records(self) -> list[dict[str, Any]]:
        """Return the table as plain values that are valid JSON, each row with the data that it holds for."""
        return [self._record(row) for row in self.table.reset_index().to_dict("records")]

    def overall(self, metric: str = "nmse_db") -> pd.DataFrame:
        """Return a metric's `value` and the `low` and `high` end of its 95% interval, for the rows that `by` has."""
        scores = self._scores(metric)
        ends = averages.interval(METRICS[metric], scores.to_numpy())
        table = pd.DataFrame(ends, scores.index, ["low", "high"])
        table.insert(0, "value", self._averages(metric))
        return self._mean_of_runs(table)

    def by(self, condition: str, metric: str = "nmse_db", bins: Bins = 5) -> xr.DataArray:
        """Return one of `metrics` by estimator and by group of a condition.

        A category or a listed value is a group of its own. Other values fall into `bins`: a number, or their edges.
        The input is included, and after equalisation the true channel too. The coordinate `count` gives each group's
        samples, and `centre` their mean.
        """
        breakdown = self._breakdown(condition, metric, bins)
        references = [name for name in breakdown["estimator"].to_numpy() if name not in self.rows]
        return breakdown.sel(estimator=[*self.table.index, *references])

    def snr_at_bler(self, level: float = TARGET_BLER) -> pd.Series:
        """Return the SNR at which each row's block error rate falls to `level`: NaN, if the data does not show it."""
        bins = int(np.clip(self.per_sample.sizes["sample"] // _SAMPLES_IN_AN_SNR_BIN, 2, _MOST_SNR_BINS))
        rates = self._breakdown("snr", "bler", bins)
        snr_db, counts = rates["centre"].to_numpy(), rates["count"].to_numpy()
        found = [averages.crossing(snr_db, row, counts, level) for row in rates.to_numpy()]
        return pd.Series(found, rates.indexes["estimator"], name="snr_db")

    def group_runs(self, groups: RunGroups | None = None) -> Self:
        """Return these results with several runs of one model as one row, whose figures are the means of theirs.

        `groups` gives each such row's estimators. By default they are the checkpoints that differ only in their seed.
        """
        rows = row_names(self.per_sample, alike_runs(self.per_sample) if groups is None else groups)
        return type(self)(self.per_sample.assign_coords(row=("estimator", np.array(rows, object))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, per-sample scores included, as one JSON file that `Results.load` reads."""
        saving.write(path, "results", self.per_sample.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls(saving.read(path, "results", saving.scores_from_dict))

    @classmethod
    def merge(cls, several: Sequence["Results"]) -> Self:
        """Return one leaderboard of several runs. Runs on different data, or on other test samples, are refused."""
        if not several:
            raise DataError("There are no results to merge.")
        first, *others = several
        for other in others:
            if not merging.same_samples(first.per_sample, other.per_sample):
                raise DataError(
                    f"Results from different data cannot be ranked together.\n{first.caption}\n{other.caption}"
                )
        return cls(merging.join([results.per_sample for results in several]))

    @cached_property
    def _row_of(self) -> pd.Series:
        scores = self.per_sample
        names = scores["estimator"].to_numpy().astype(object)
        return pd.Series(scores["row"].to_numpy() if "row" in scores.coords else names, names)

    def _mean_of_runs(self, by_estimator: pd.DataFrame) -> pd.DataFrame:
        rows = [self._row_of.get(name, name) for name in by_estimator.index]
        return by_estimator.groupby(pd.Index(rows, object, name="estimator"), sort=False).mean()

    def _scores(self, metric: str) -> pd.DataFrame:
        """Return the scores behind a metric, by estimator and sample. Those of the references come last."""
        if metric not in self.metrics:
            raise DataError(f"These results have no {metric}. Choose from {', '.join(self.metrics)}.")
        scores, variable = self.per_sample, METRICS[metric].variable
        if metric == "wins":
            told = scores["side_info"].to_numpy().astype(bool)
            won = averages.wins(scores["nmse"].to_numpy(), self._row_of.to_numpy(), told)
            return pd.DataFrame(won, self._row_of.index)
        spellings = {INPUT: f"input_{variable}", TRUE_CHANNEL: f"true_{variable}"}
        references = {name: scores[spelling] for name, spelling in spellings.items() if spelling in scores}
        values = np.vstack([scores[variable], *references.values()]).astype(float)
        return pd.DataFrame(values, [*self._row_of.index, *references])

    def _averages(self, metric: str) -> pd.Series:
        """Return a metric over all samples, by estimator."""
        scores = self._scores(metric)
        means = METRICS[metric].of_sample(scores.to_numpy()).mean(axis=1)
        return pd.Series(averages.finish(METRICS[metric], means), scores.index)

    def _breakdown(self, condition: str, metric: str, bins: Bins) -> xr.DataArray:
        scores = self._scores(metric)
        if condition not in self.per_sample.coords or self.per_sample[condition].dims != ("sample",):
            choices = f"Choose from {', '.join(self.conditions)}." if self.conditions else "The data has no conditions."
            raise DataError(f"Cannot break results down by {condition}. {choices}")
        groups = group(self.per_sample[condition], bins)
        by_sample = pd.DataFrame(METRICS[metric].of_sample(scores.to_numpy()).T)
        means = by_sample.groupby(groups.members, observed=False).mean().to_numpy().T
        table = self._mean_of_runs(pd.DataFrame(averages.finish(METRICS[metric], means), scores.index))
        coords: dict[str, Any] = {"estimator": list(table.index), condition: groups.labels}
        coords["count"] = condition, groups.counts
        if groups.centres is not None:
            coords["centre"] = condition, groups.centres
        return xr.DataArray(table.to_numpy(), coords, ("estimator", condition), metric, {"log_axis": groups.log})

    def _accuracy(self) -> pd.DataFrame:
        nmse, mse = self._scores("nmse_db"), self._averages("mse")
        level, gain = self.overall("nmse_db"), self.overall("gain_db")
        corner = self.per_sample["hardest_corner"].to_numpy()
        by_estimator = {
            "nmse_mean_of_db": self._averages("nmse_mean_of_db"),
            "nmse_median_db": decibels(np.median(nmse, axis=1)),
            "nmse_p95_db": decibels(np.quantile(nmse, 0.95, axis=1)),
            "wins": self._averages("wins"),
            "mse": mse,
            "mse_gain_db": averages.finish(METRICS["gain_db"], mse.to_numpy()),
            "corner_nmse_db": decibels(nmse.to_numpy()[:, corner].mean(axis=1)) if corner.any() else np.nan,
        }
        return pd.concat(
            [
                level.set_axis(["nmse_db", "nmse_low_db", "nmse_high_db"], axis=1),
                gain.set_axis(["gain_db", "gain_low_db", "gain_high_db"], axis=1),
                self._mean_of_runs(pd.DataFrame(by_estimator, nmse.index)).assign(corner_samples=int(corner.sum())),
            ],
            axis=1,
        )

    def _detection(self) -> pd.DataFrame:
        names = [name for name in ("ber", "evm", "bler", "throughput") if name in self.metrics]
        table = self._mean_of_runs(pd.DataFrame({name: self._averages(name) for name in names}))
        return table.assign(bler10_snr_db=self.snr_at_bler()) if "bler" in names else table

    @cached_property
    def _facts(self) -> pd.DataFrame:
        """Return what each row costs, what it was given, and what it was trained on."""
        scores, names = self.per_sample, self._row_of.index
        costs = {name: scores[name].to_numpy() for name in ("parameters", "flops", "seconds_per_sample")}
        facts = self._mean_of_runs(pd.DataFrame(costs, names, dtype=float))
        given = {name: scores[name].to_series() for name in ("side_info", "uses_received", "reads", "training_budget")}
        given["trained_on"] = pd.Series({name: training_text(record) for name, record in self.trained_on.items()})
        for column, values in given.items():
            joined = any if column == "uses_received" else _distinct_texts
            facts[column] = [joined(values[self.rows[row]]) for row in facts.index]
        return facts

    def _spread(self) -> pd.DataFrame:
        levels = self._averages("nmse_db")[self._row_of.index].groupby(self._row_of)
        return pd.DataFrame({"runs": levels.size(), "nmse_std_db": levels.std()})

    def _record(self, row: dict[str, Any]) -> dict[str, Any]:
        trainings = [self.trained_on[name] for name in self.rows[row["estimator"]]]
        return without_nan(row) | {
            "side_info": row["side_info"].split(),
            "reads": row["reads"].split(),
            **{name: None if np.isnan(row[name]) else int(row[name]) for name in ("parameters", "flops")},
            "code_rate": self.code_rate,
            "fingerprint": self.selections["test"]["fingerprint"],
            "test": self.selections["test"],
            "train": trainings[0] if all(training == trainings[0] for training in trainings) else trainings,
        }


def _distinct_texts(texts: pd.Series) -> str:
    return "; ".join(dict.fromkeys(texts))


def chosen_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in table.columns]:
        raise DataError(f"These results have no column {unknown[0]}. Choose from {', '.join(table.columns)}.")
    return table[names]


def printed(caption: str, table: pd.DataFrame, messages: list[str]) -> str:
    """Return the text that Python shows for a benchmark's or a sweep's results."""
    shown = table[[name for name in (*_PRINTED, *_PRINTED_LAST) if name in table.columns]]
    return "\n".join([caption, shown.round(3).to_string(), *messages])
