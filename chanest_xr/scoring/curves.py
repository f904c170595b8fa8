"""A sweep's results: those of a benchmark at each point, and the tables and curves across them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis.json_values import without_nan
from chanest_xr.dataset.provenance import training_sentences, training_text, trainings
from chanest_xr.errors import DataError
from chanest_xr.scoring import averages, saving
from chanest_xr.scoring.averages import METRICS
from chanest_xr.scoring.points import Label, point_text
from chanest_xr.scoring.results import INPUT, TARGET_BLER, TRUE_CHANNEL, Results, chosen_columns, printed
from chanest_xr.scoring.runs import RunGroups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AT_EACH_POINT, ONCE = "at each point", "once"
SNR_KEY = "scenario.snr_db"


@dataclass(frozen=True, repr=False, eq=False)
class Curves:
    keys: tuple[str, ...]
    """The swept keys of the recipe."""
    points: Mapping[tuple[Label, ...], Results]
    """The results at each combination of the keys' values, in the order that they were given."""
    recipe: Mapping[str, Any]
    """The recipe's settings, before the swept keys were set."""
    recipe_name: str
    fingerprint: str
    fitted: Mapping[str, str]
    """How each estimator with `fit` was fitted: `at each point`, or `once`."""

    def __repr__(self) -> str:
        return printed(self.caption, self.table, [*self.errors.values(), *self.skipped.values()])

    @property
    def errors(self) -> dict[str, str]:
        """What went wrong, by estimator and point."""
        return self._messages({labels: results.errors for labels, results in self.points.items()})

    @property
    def skipped(self) -> dict[str, str]:
        """Why a default estimator does not apply, by estimator and point."""
        return self._messages({labels: results.skipped for labels, results in self.points.items()})

    @property
    def code_rate(self) -> float | None:
        return self._first.code_rate

    @property
    def samples(self) -> int:
        """Test samples at each point."""
        return self._first.per_sample.sizes["sample"]

    @property
    def metrics(self) -> list[str]:
        """What `curve` and `plot` can show."""
        return [name for name in METRICS if any(name in results.metrics for results in self.points.values())]

    @property
    def training_notes(self) -> list[str]:
        """The caption's sentences on which estimator was trained on what."""
        return training_sentences(self._training_texts())

    @property
    def caption(self) -> str:
        draws = "" if "seed" in self.keys else ", with the same fading and noise draws at each"
        sentences = [
            f"{self.samples:,} unseen test samples of {self.recipe_name} ({self.fingerprint}) at each of "
            f"{len(self.points):,} settings of {' and '.join(self.keys)}{draws}.",
            *self.training_notes,
        ]
        if self.code_rate is not None:
            sentences.append(f"The code rate is {self.code_rate:g}.")
        return " ".join(sentences)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The benchmark's table at each point, indexed by the swept keys and then the estimator."""
        tables = {labels: self._table_at(results) for labels, results in self.points.items()}
        index = [(*labels, name) for labels, table in tables.items() for name in table.index]
        joined = pd.concat([table for table in tables.values() if len(table)] or tables.values())
        joined.index = pd.MultiIndex.from_tuples(index, names=[*self.keys, "estimator"])
        if "bler" in joined and self._sweeps_fixed_snrs:
            joined["bler10_snr_db"] = self.snr_at_bler().reindex(joined.index.droplevel(SNR_KEY)).to_numpy()
        return joined

    def columns(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the named columns of the table."""
        return chosen_columns(self.table, names)

    def records(self) -> list[dict[str, Any]]:
        """Return the table as plain values that are valid JSON, each row with its point and the data it holds for."""
        records = [
            dict(zip(self.keys, labels, strict=True)) | record
            for labels, results in self.points.items()
            for record in results.records()
        ]
        across_points = self.table.filter(["fitted", "bler10_snr_db"]).to_dict("records")
        return [record | without_nan(more) for record, more in zip(records, across_points, strict=True)]

    def curve(self, metric: str = "nmse_db") -> xr.DataArray:
        """Return a metric by estimator and swept key, with the ends of its 95% interval in `low` and `high`.

        The input is included, and after equalisation the true channel too. Where an estimator failed, it has NaN.
        """
        if metric not in self.metrics:
            raise DataError(f"This sweep has no {metric}. Choose from {', '.join(self.metrics)}.")
        none = pd.DataFrame(columns=["value", "low", "high"], dtype=float)
        tables = [results.overall(metric) if metric in results.metrics else none for results in self.points.values()]
        found = dict.fromkeys(name for table in tables for name in table.index)
        names = sorted(found, key=lambda name: name in (INPUT, TRUE_CHANNEL))
        axes = {key: self._values_of(key) for key in self.keys}
        shape = (3, len(names), *map(len, axes.values()))
        value, low, high = np.transpose([table.reindex(names).to_numpy() for table in tables]).reshape(shape)
        dims = ("estimator", *self.keys)
        coords = {"estimator": names, **axes, "low": (dims, low), "high": (dims, high)}
        return xr.DataArray(value, coords, dims, metric)

    def snr_at_bler(self, level: float = TARGET_BLER) -> pd.Series:
        """Return the SNR at which each block error rate falls to `level`, by the other keys and the estimator.

        It is NaN where the swept SNRs do not enclose it.
        """
        if not self._sweeps_fixed_snrs:
            raise DataError(f"The SNR at a block error rate needs a sweep of {SNR_KEY} over numbers.")
        rates = self.curve("bler").transpose(..., "estimator", SNR_KEY)
        snr_db = rates[SNR_KEY].to_numpy().astype(float)
        rows = rates.to_numpy().reshape(-1, len(snr_db))
        found = [averages.crossing(snr_db, row, np.full(len(row), self.samples), level) for row in rows]
        return pd.Series(found, rates.isel({SNR_KEY: 0}).to_series().index, name="snr_db")

    def plot(self, metric: str = "nmse_db", x: str | None = None, lines: str = "estimator") -> "Figure":
        """Return the figure of a metric against the key `x`, with each point's interval.

        There is a line for each estimator, or for each value of the key `lines`. What is left makes panels.
        """
        from chanest_xr.reporting.sweep_figures import curves

        return curves(self, metric, x, lines)

    def group_runs(self, groups: RunGroups | None = None) -> Self:
        """Return these curves with several runs of one model as one, as `Results.group_runs` does."""
        scored = {name for results in self.points.values() for name in results.trained_on}
        points = {}
        for labels, results in self.points.items():
            failed_here = scored - set(results.trained_on)
            here = groups and {row: [run for run in runs if run not in failed_here] for row, runs in groups.items()}
            points[labels] = results.group_runs(here)
        return replace(self, points=points)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, per-sample scores included, as one JSON file that `Curves.load` reads."""
        points = [{"at": labels, "results": results.per_sample.to_dict()} for labels, results in self.points.items()]
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        saving.write(path, "sweep", content | {"points": points})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return saving.read(path, "sweep", cls._from_saved)

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Self:
        points = {tuple(each["at"]): Results(saving.scores_from_dict(each["results"])) for each in saved["points"]}
        keys = tuple(saved["keys"])
        return cls(keys, points, saved["recipe"], saved["recipe_name"], saved["fingerprint"], saved["fitted"])

    @property
    def _first(self) -> Results:
        return next(iter(self.points.values()))

    @property
    def _sweeps_fixed_snrs(self) -> bool:
        return SNR_KEY in self.keys and self._values_of(SNR_KEY).dtype.kind in "fi"

    def _values_of(self, key: str) -> np.ndarray:
        place = self.keys.index(key)
        # pandas leaves numbers among text as they are, where NumPy would turn them into text.
        return pd.Index(list(dict.fromkeys(labels[place] for labels in self.points))).to_numpy()

    def _table_at(self, results: Results) -> pd.DataFrame:
        return results.table.assign(fitted=[self.fitted.get(results.rows[row][0], "") for row in results.table.index])

    def _messages(self, by_point: dict[tuple[Label, ...], dict[str, str]]) -> dict[str, str]:
        """Name each message's point, unless it is the same at all."""
        messages = {}
        for labels, by_estimator in by_point.items():
            for name, message in by_estimator.items():
                if all(others.get(name) == message for others in by_point.values()):
                    messages[f"{name} at every point"] = f"At every point: {message}"
                else:
                    point = point_text(self.keys, labels)
                    messages[f"{name} at {point}"] = f"At {point}: {message}"
        return messages

    def _training_texts(self) -> dict[str, str]:
        texts = {}
        for results in self.points.values():
            for name, trained_on in results.trained_on.items():
                steps = [training_text(step) for step in trainings(trained_on)]
                if self.fitted.get(name) == AT_EACH_POINT and isinstance(trained_on, dict):
                    steps[-1] = f"{trained_on['samples']:,} other samples at each point"
                elif name in self.fitted:
                    steps[-1] += ", once for all points"
                texts[name] = ", then ".join(steps)
        return texts
