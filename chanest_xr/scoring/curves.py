"""A sweep's results: those of a benchmark at each point, and the tables and curves across them."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.dataset.provenance import training_sentences, training_text, trainings
from chanest_xr.errors import DataError
from chanest_xr.recipe import Recipe
from chanest_xr.scoring import merging, saving
from chanest_xr.scoring.metric_table import COLUMNS, INPUT, METRICS, SWEEP, TARGET_BLER, TRUE_CHANNEL, stored_columns
from chanest_xr.scoring.results import CROSSING_COLUMNS, Results, RunGroups, ScoreTable, note_sentences
from chanest_xr.scoring.statistics import ErrorCurve
from chanest_xr.store.files import without_nan

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Label = bool | int | float | str
"""A swept value as tables show it. A list or a range becomes text."""
AT_EACH_POINT, ONCE = "at each point", "once"
SNR_KEY = "scenario.snr_db"
_THRESHOLD_COLUMNS = [f"bler10_{name}" for name in CROSSING_COLUMNS]


def point_text(keys: Sequence[str], labels: Sequence[Label]) -> str:
    return ", ".join(f"{key}={label}" for key, label in zip(keys, labels, strict=True))


@dataclass(frozen=True, repr=False, eq=False)
class Curves(ScoreTable):
    """The scores of a sweep: the `Results` of each point, and the tables, curves and figures across them.

    `cx.sweep` returns them. They print as a table, and a notebook shows one.

    Attributes
    ----------
    keys : tuple of str
        The swept keys.
    points : mapping
        The `Results` at each combination of the keys' values, such as `curves.points[2, 10]`.
    recipe, recipe_name, fingerprint
        The recipe's settings, title and fingerprint, before the swept keys were set.
    fitted : mapping
        How each estimator with `fit` was fitted: `at each point`, or `once`.
    options : mapping
        Those of `code_rate`, `mcs`, `mcs_table`, `harq` and `equalizer` that were given as arguments.

    Examples
    --------
    >>> over = {"scenario.snr_db": range(0, 21, 2)}
    >>> curves = cx.sweep("chanest_fr3_loaded", ["ls", "best"], over=over, code_rate=0.5)
    >>> curves.plot("bler").savefig("bler.pdf")
    >>> curves.gains("ls")
    """

    keys: tuple[str, ...]
    points: Mapping[tuple[Label, ...], Results]
    recipe: Mapping[str, Any]
    recipe_name: str
    fingerprint: str
    fitted: Mapping[str, str]
    options: Mapping[str, Any]
    kind = SWEEP

    @property
    def errors(self) -> dict[str, str]:
        return self._named_by_point({labels: results.errors for labels, results in self.points.items()})

    @property
    def skipped(self) -> dict[str, str]:
        return self._named_by_point({labels: results.skipped for labels, results in self.points.items()})

    @property
    def warnings(self) -> dict[str, str]:
        return {name: text for results in self.points.values() for name, text in results.warnings.items()}

    @property
    def code_rate(self) -> float | None:
        """The code rate, if every point has the same."""
        rates = {results.code_rate for results in self.points.values()}
        return rates.pop() if len(rates) == 1 else None

    @property
    def snr_kind(self) -> str | None:
        """With several layers, whose power the SNR counts: `per layer`, `all layers`, or both if that was swept."""
        return " or ".join(sorted({results.snr_kind or "" for results in self.points.values()} - {""})) or None

    @property
    def samples(self) -> int:
        """The most test samples that a point has. Where points differ, the table has the column `samples`."""
        return max(self._counts.values())

    @property
    def metrics(self) -> list[str]:
        """What `curve` and `plot` can show."""
        found = {name for results in self.points.values() for name in results.metrics}
        return [name for name in METRICS if name in found]

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values of each swept key."""
        # pandas leaves numbers among text as they are, where NumPy would turn them into text.
        columns = zip(self.keys, zip(*self.points, strict=True), strict=True)
        return {key: pd.Index(list(dict.fromkeys(values))).to_numpy() for key, values in columns}

    @property
    def sweeps_fixed_snrs(self) -> bool:
        """Whether the SNR was swept over numbers, which `snr_at_bler` and `gains` need."""
        return SNR_KEY in self.keys and self.axes[SNR_KEY].dtype.kind in "fi"

    @property
    def rate_key(self) -> str | None:
        """`mcs` or `code_rate`, if one was swept, which `envelope` needs."""
        return next((key for key in ("mcs", "code_rate") if key in self.keys), None)

    @property
    def notes(self) -> list[str]:
        """The caption's sentences that a table needs below it: which SNR it is, and how each row was trained."""
        return note_sentences(list(self.points.values())) + training_sentences(self._training_texts())

    @property
    def caption(self) -> str:
        counts = " to ".join(f"{count:,}" for count in sorted({min(self._counts.values()), self.samples}))
        draws = "" if "seed" in self.keys else ", with the same fading and noise draws at each"
        first, *others = (results.method_sentences for results in self.points.values())
        sentences = [
            f"{counts} unseen test samples of {self.recipe_name} ({self.fingerprint}) at each of "
            f"{len(self.points):,} settings of {' and '.join(self.keys)}{draws}.",
            *(sentence for sentence in first if all(sentence in each for each in others)),
        ]
        if "mcs" in self.keys and "mcs_table" not in self.keys:
            sentences.append(f"MCS indices are those of table {self.options.get('mcs_table', 1)}.")
        return " ".join(sentences + self.notes)

    @property
    def column_names(self) -> list[str]:
        present = {"fitted", *(name for results in self.points.values() for name in results.column_names)}
        if len(set(self._counts.values())) > 1:
            present.add("samples")
        return [name for name in stored_columns(list(COLUMNS)) if name in present]

    def records(self) -> list[dict[str, Any]]:
        """Return the table as plain values that are valid JSON, each row with its point and the data it holds for."""
        records = [
            record | dict(zip(self.keys, labels, strict=True))
            for labels, results in self.points.items()
            for record in results.records()
        ]
        across_points = self.table.filter(["fitted", "samples", *_THRESHOLD_COLUMNS]).to_dict("records")
        return [record | without_nan(more) for record, more in zip(records, across_points, strict=True)]

    def curve(self, metric: str = "nmse_db", *, interval: bool = True) -> xr.DataArray:
        """Return one of `metrics` by estimator and swept key.

        The input is included, and after equalisation the true channel too. A point that an estimator lacks has NaN.
        With `interval`, the coordinates `low` and `high` are the ends of each value's 95% interval.
        """
        if metric not in self.metrics:
            raise DataError(f"This sweep has no {metric}. Choose from {', '.join(self.metrics)}.")
        having = {labels: results for labels, results in self.points.items() if metric in results.metrics}
        curve = self._on_grid({labels: results.average(metric) for labels, results in having.items()}).rename(metric)
        for end in ("low", "high") if interval else ():
            curve[end] = self._on_grid({labels: results.overall(metric)[end] for labels, results in having.items()})
        return curve

    def envelope(self, *, interval: bool = True) -> xr.DataArray:
        """Return the throughput of ideal link adaptation in Mbit/s: at each point, that of the best MCS.

        It is shaped like `curve("throughput")` without the axis `mcs`, or `code_rate` if that was swept. The coordinate
        `chosen` gives the best value of that key. One MCS serves all of a point's samples.
        """
        key = self.rate_key
        if key is None:
            raise DataError('An envelope needs a sweep over mcs or code_rate, such as over={"mcs": range(0, 28, 3)}.')
        throughputs = self.curve("throughput", interval=interval)
        best = throughputs.fillna(-1).reset_coords(drop=True).argmax(key)
        return throughputs.isel({key: best}).rename({key: "chosen"})

    def snr_at_bler(self, level: float = TARGET_BLER, *, interval: bool = False) -> pd.Series | pd.DataFrame:
        """Return the SNR in dB at which each block error rate falls to `level`, by the other keys and the estimator.

        Each curve is made monotone, and the logarithm of its rate is interpolated between the two points around the
        level. A point without errors counts as half an error. The SNR is NaN where no two points enclose the level.

        Parameters
        ----------
        interval
            Return a DataFrame that also has `snr_low_db` and `snr_high_db`. This 95% interval covers both the choice of
            samples and the bend that the curve may have between the points, so a finer grid of SNRs narrows it.
        """
        return self._thresholds(self.curve("bler", interval=False), level, interval)

    def snr_at_throughput(self, share: float = 0.7, *, interval: bool = False) -> pd.Series | pd.DataFrame:
        """Return the SNR in dB at which each throughput reaches a `share` of its peak, as `snr_at_bler` does.

        The peak is reached when every first try decodes. What is interpolated is the share that is lost.
        """
        return self._thresholds(1 - self.curve("throughput_share", interval=False), 1 - share, interval)

    def gains(self, baseline: str, *, at: Mapping[str, Label] | None = None) -> pd.DataFrame:
        """Return the table of a 3GPP study: what each estimator gains on a baseline at 10% BLER, and what it costs.

        Parameters
        ----------
        baseline
            The name of an estimator.
        at
            Values of swept keys at which the baseline is held, such as its own pilots. By default each row is compared
            with the baseline at the same values.

        Returns
        -------
        pandas.DataFrame
            Indexed like `snr_at_bler`, with its `snr_db`, `snr_low_db` and `snr_high_db`. `snr_gain_db` is the SNR
            saved against the baseline, and `snr_loss_db` that lost against the true channel. `throughput_gain` is the
            relative gain at the baseline's SNR, so 0.05 is 5%. `parameters` and `flops` are as declared.
        """
        table = self._crossings(self.curve("bler", interval=False), TARGET_BLER)
        held = {"estimator": baseline, **(at or {})}
        for key, value in held.items():
            if key not in table.dims or value not in table[key].to_numpy().tolist():
                choices = map(str, table[key].to_numpy() if key in table.dims else table.dims)
                raise DataError(f"The baseline cannot have {key} {value}. Choose from {', '.join(choices)}.")
        snr_db = table["snr_db"]
        baseline_snr_db = snr_db.sel(held, drop=True)
        throughputs = self._throughput_at(baseline_snr_db)
        table["snr_gain_db"] = (baseline_snr_db - snr_db).round(2)
        table["snr_loss_db"] = (snr_db - snr_db.sel(estimator=TRUE_CHANNEL, drop=True)).round(2)
        table["throughput_gain"] = throughputs / throughputs.sel(held, drop=True) - 1
        for cost in ("parameters", "flops"):
            costs = self._on_grid({labels: results.columns(cost)[cost] for labels, results in self.points.items()})
            table[cost] = costs.max(SNR_KEY)
        return self._as_frame(table)

    def plot(
        self,
        metric: str | Sequence[str] = "nmse_db",
        x: str | None = None,
        lines: str = "estimator",
        *,
        ax: "Axes | Sequence[Axes] | None" = None,
        estimators: Sequence[str] | None = None,
        labels: Mapping[Any, str] | None = None,
        intervals: bool = True,
    ) -> "Figure":
        """Draw a metric against a swept key, and return the matplotlib Figure.

        It follows your `rcParams` for size and fonts, and its PDF embeds TrueType fonts. A logarithmic axis leaves out
        the points without errors.

        Parameters
        ----------
        metric
            One of `metrics`, `envelope`, or a list of them to draw side by side.
        x
            The key on the x axis. By default it is the SNR if that was swept, or else the numeric key with most values.
        lines
            What has a line each: the estimators, or another swept key. Each combination of the rest gets a panel.
        ax
            Axes of your own to draw on, one for each panel.
        estimators
            The rows to draw, in order. `(input)` and `(true channel)` are rows too.
        labels
            What the legend calls a row, or a value of `lines`. Between dollar signs, a label is mathematics.
        intervals
            Whether each point has a bar for its 95% interval.
        """
        from chanest_xr.reporting.sweep_figures import curves

        return curves(self, metric, x, lines, ax=ax, estimators=estimators, labels=labels, intervals=intervals)

    def group_runs(self, groups: RunGroups | None = None) -> Self:
        """Return these curves with several runs of one model as one, as `Results.group_runs` does."""
        scored = {name for results in self.points.values() for name in results.trained_on}
        points = {}
        for labels, results in self.points.items():
            failed_here = scored - set(results.trained_on)
            here = groups and {row: [run for run in runs if run not in failed_here] for row, runs in groups.items()}
            points[labels] = results.group_runs(here)
        return replace(self, points=points)

    def fitting(self, row: str) -> str:
        """Say how a row's estimators were fitted: `at each point`, `once`, or not at all."""
        runs = next((results.rows[row] for results in self.points.values() if row in results.rows), [row])
        return self.fitted.get(runs[0], "")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, per-sample scores included, as one JSON file that `Curves.load` reads."""
        points = [{"at": labels, "results": results.per_sample.to_dict()} for labels, results in self.points.items()]
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        saving.write(path, "sweep", content | {"points": points})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, in this or an earlier version, or the `scores.json` of a sweep's folder."""
        return saving.read(path, "sweep", cls._from_saved)

    @classmethod
    def merge(cls, several: Sequence["Curves"]) -> "Curves":
        """Return one sweep from several of the same recipe, keys and options, with other points or estimators.

        Where several have a point, it keeps the samples that all of them scored. An estimator that several have there
        must have the same scores in each.
        """
        if not several:
            raise DataError("There are no sweeps to merge.")
        first = several[0]
        places = []
        for curves in several:
            first._check_comparable(curves)
            places += [tuple(labels[curves.keys.index(key)] for key in first.keys) for labels in curves.points]
        scores = merging.without_outdated([each.per_sample for curves in several for each in curves.points.values()])
        parts = defaultdict(list)
        for labels, part in zip(places, scores, strict=True):
            parts[labels].append(part)
        points = {}
        for labels, at_point in parts.items():
            try:
                points[labels] = Results(merging.join_at_a_point(at_point))
            except DataError as error:
                raise DataError(f"Cannot merge the sweeps at {point_text(first.keys, labels)}. {error}") from None
        fitted = {name: how for curves in several for name, how in curves.fitted.items()}
        return replace(first, points=points, fitted=fitted)._in_rising_order()

    @classmethod
    def _from_saved(cls, saved: dict[str, Any], version: int) -> Self:
        points = {
            tuple(one["at"]): Results(saving.scores_from_dict(one["results"], version)) for one in saved["points"]
        }
        code_rate = next(iter(points.values())).code_rate
        options = saved.get("options", {"code_rate": code_rate} if code_rate else {})
        saved.update(keys=tuple(saved["keys"]), points=points, options=options)
        return cls(**saved)

    def _check_comparable(self, other: "Curves") -> None:
        if set(self.keys) != set(other.keys):
            raise DataError(f"Sweeps over {', '.join(self.keys)} and over {', '.join(other.keys)} cannot be merged.")
        if self.options != other.options:
            raise DataError(f"Sweeps with the options {self.options} and {other.options} cannot be merged.")
        if unlike := [name for name, how in self.fitted.items() if other.fitted.get(name, how) != how]:
            raise DataError(f"{unlike[0]} was fitted once in one sweep, and at each point in another. Rename one.")
        if self.fingerprint == other.fingerprint:
            return
        ours, theirs = Recipe.from_dict(self.recipe), Recipe.from_dict(other.recipe)
        if differing := ours.differences(theirs, ignoring=[*self.keys, "samples"]):
            raise DataError(f"The sweeps' recipes differ in {', '.join(differing)}, so they cannot be merged.")
        if (ours.fingerprint, theirs.fingerprint) != (self.fingerprint, other.fingerprint):
            raise DataError("An earlier version drew other samples for this recipe, so the sweeps cannot be merged.")

    def _in_rising_order(self) -> Self:
        """Numbers rise, and text stays in the order in which it came."""
        axes = [np.sort(axis) if axis.dtype.kind in "fi" else axis for axis in self.axes.values()]
        return replace(
            self, points={labels: self.points[labels] for labels in _combinations(axes) if labels in self.points}
        )

    @property
    def _counts(self) -> dict[tuple[Label, ...], int]:
        return {labels: results.per_sample.sizes["sample"] for labels, results in self.points.items()}

    def _on_grid(self, by_point: Mapping[tuple[Label, ...], pd.Series]) -> xr.DataArray:
        """Return each point's values by estimator as one array, (estimator, *keys), with the references last."""
        found = dict.fromkeys(name for values in by_point.values() for name in values.index)
        names = sorted(found, key=lambda name: name in (INPUT, TRUE_CHANNEL))
        axes, nothing = self.axes, pd.Series(dtype=float)
        rows = [by_point.get(labels, nothing).reindex(names) for labels in _combinations(list(axes.values()))]
        values = np.array(rows, float).T.reshape(len(names), *map(len, axes.values()))
        return xr.DataArray(values, {"estimator": names, **axes}, ("estimator", *axes))

    def _of_each_point(self, figure: Callable[[xr.Dataset], float]) -> xr.DataArray:
        by_point = {labels: pd.Series([figure(results.per_sample)]) for labels, results in self.points.items()}
        return self._on_grid(by_point).isel(estimator=0, drop=True)

    def _along_snr(self, function: Callable[..., Any], rates: xr.DataArray, *more: xr.DataArray, outputs: int) -> Any:
        """Return `function(curve, *more)` for each curve of error rates against SNR."""
        if not self.sweeps_fixed_snrs:
            raise DataError(f"The SNR of a block error rate or a throughput needs a sweep of {SNR_KEY} over numbers.")
        snr_db = self.axes[SNR_KEY].astype(float)
        return xr.apply_ufunc(
            lambda rates, counts, *more: function(ErrorCurve.of(snr_db, rates, counts), *more),
            rates,
            self._of_each_point(lambda scores: scores.sizes["sample"]),
            *more,
            input_core_dims=[[SNR_KEY], [SNR_KEY], *([] for _ in more)],
            output_core_dims=[[]] * outputs,
            vectorize=True,
        )

    def _crossings(self, rates: xr.DataArray, level: float) -> xr.Dataset:
        found = self._along_snr(lambda curve: tuple(curve.crossing(level)), rates, outputs=len(CROSSING_COLUMNS))
        return xr.Dataset(dict(zip(CROSSING_COLUMNS, found, strict=True)))

    def _thresholds(self, rates: xr.DataArray, level: float, interval: bool) -> pd.Series | pd.DataFrame:
        table = self._as_frame(self._crossings(rates, level))
        return table if interval else table["snr_db"]

    def _throughput_at(self, snr_db: xr.DataArray) -> xr.DataArray:
        lost = 1 - self.curve("throughput_share", interval=False)
        peaks = self._of_each_point(lambda scores: float(np.mean(scores.get("peak_throughput", np.nan))))
        return peaks.max(SNR_KEY) * (1 - self._along_snr(ErrorCurve.rate_at, lost, snr_db, outputs=1))

    def _as_frame(self, table: xr.Dataset) -> pd.DataFrame:
        return table.to_dataframe([*(key for key in self.keys if key != SNR_KEY), "estimator"])

    def _columns(self, names: list[str]) -> pd.DataFrame:
        tables = {}
        for labels, results in self.points.items():
            present = results.column_names
            table = results.columns([name for name in names if name in present])
            tables[labels] = table.assign(fitted=list(map(self.fitting, table.index)), samples=self._counts[labels])
        index = [(*labels, name) for labels, table in tables.items() for name in table.index]
        joined = pd.concat([table for table in tables.values() if len(table)] or tables.values())
        joined.index = pd.MultiIndex.from_tuples(index, names=[*self.keys, "estimator"])
        if set(names) & set(_THRESHOLD_COLUMNS) and self.sweeps_fixed_snrs:
            thresholds = self.snr_at_bler(interval=True).reindex(joined.index.droplevel(SNR_KEY))
            joined[_THRESHOLD_COLUMNS] = thresholds.to_numpy()
        return joined.reindex(columns=names)

    def _named_by_point(self, by_point: dict[tuple[Label, ...], dict[str, str]]) -> dict[str, str]:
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
                    steps[-1] = f"{trained_on['samples']:,} other samples at each point, so it knows the swept values"
                elif name in self.fitted:
                    steps[-1] += ", once for all points"
                texts[name] = ", then ".join(steps)
        return texts


def _combinations(axes: Sequence[np.ndarray]) -> list[tuple[Label, ...]]:
    return list(product(*(axis.tolist() for axis in axes)))
