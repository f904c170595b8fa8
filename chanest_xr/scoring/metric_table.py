"""The one table of what results can show: how each metric is averaged, and how each column is headed and written.

Tables, breakdowns, curves, pages and `--columns` all follow it. So a new metric is one row here, and its per-sample
score in `scores.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import DataError
from chanest_xr.metrics import decibels

INPUT, TRUE_CHANNEL = "(input)", "(true channel)"
"""The rows that are scored beside the estimators."""
TARGET_BLER = 0.1

# Where a column is shown unless the user chooses: a benchmark's table, a sweep's, the folded table of further scores,
# and the figures of a sweep's page.
BENCHMARK, SWEEP, FURTHER, FIGURES = "benchmark", "sweep", "further", "figures"
_TABLES = (BENCHMARK, SWEEP)
_EVERYWHERE = (*_TABLES, FIGURES)


@dataclass(frozen=True)
class Column:
    heading: str
    form: str | Callable[[Any], str] = ".2f"
    """The format of a number, or a function that words a value."""
    shown: tuple[str, ...] = ()
    meaning: str = ""
    """A sentence for below the table, if the heading does not say enough."""

    def text(self, value: Any) -> str:
        """Return a value as a table shows it. A missing one is empty."""
        if isinstance(value, float) and math.isnan(value):
            return ""
        return format(value, f"z{self.form}") if isinstance(self.form, str) else self.form(value)


@dataclass(frozen=True, kw_only=True)
class Metric(Column):
    """`of_mean(Σ weight · of_sample(score) / Σ weight · per)` over the samples. The names are per-sample variables."""

    label: str
    """What an axis calls it."""
    score: str
    per: str | None = None
    weight: str | None = None
    of_sample: Callable[[FloatArray], FloatArray] = np.asarray
    of_mean: Callable[[FloatArray], FloatArray] = np.asarray
    log_axis: bool = False
    binomial: bool = False
    """Whether it is a share of failures, which gets Wilson's interval. The others are bootstrapped."""


@dataclass(frozen=True, kw_only=True)
class Interval(Column):
    """The 95% interval of the column `of`. Results have its two `ends` as columns, and a table shows them as one."""

    of: str
    ends: tuple[str, str]


def _gain_db(ratio: FloatArray) -> FloatArray:
    return 0.0 - decibels(ratio)


def _milliseconds(seconds: float) -> str:
    return "<0.01" if seconds < 5e-6 else f"{1e3 * seconds:.2f}"


def _megaflops(flops: float) -> str:
    return format(flops / 1e6, ",.1f" if flops >= 1e6 else ".2g")


def _listed(names: str) -> str:
    return "; ".join(", ".join(run.split()) for run in names.split(";"))


COLUMNS: dict[str, Column] = {
    "nmse_db": Metric(
        "NMSE, dB of mean",
        label="NMSE (dB of the mean)",
        score="nmse",
        of_mean=decibels,
        shown=_EVERYWHERE,
        meaning="The dB of the mean follows the worst samples, and the mean of dB values follows typical ones.",
    ),
    "nmse_interval": Interval("95% interval", of="nmse_db", ends=("nmse_low_db", "nmse_high_db"), shown=(FURTHER,)),
    "nmse_std_db": Column(
        "Std over runs (dB)", shown=_TABLES, meaning="A row of several runs has the means of their figures."
    ),
    "runs": Column("Runs", ",.0f", _TABLES),
    "nmse_pooled_db": Metric(
        "NMSE, pooled (dB)",
        label="NMSE, pooled (dB)",
        score="mse",
        per="power",
        of_mean=decibels,
        shown=_EVERYWHERE,
        meaning="Pooled is all errors over all power, so faded samples count for little.",
    ),
    "nmse_mean_of_db": Metric(
        "NMSE, mean of dB", label="NMSE (mean of dB)", score="nmse", of_sample=decibels, shown=_EVERYWHERE
    ),
    "nmse_median_db": Column("Median (dB)", shown=(FURTHER,)),
    "nmse_p95_db": Column("P95 (dB)", shown=(FURTHER,)),
    "gain_db": Metric(
        "Gain (dB)",
        label="Gain over the input (dB)",
        score="nmse",
        per="input_nmse",
        of_mean=_gain_db,
        shown=_TABLES,
        meaning="Gain is the input's NMSE less the estimator's, both as dB of the mean.",
    ),
    "gain_interval": Interval(
        "Gain, 95% interval", of="gain_db", ends=("gain_low_db", "gain_high_db"), shown=(BENCHMARK,)
    ),
    "wins": Metric(
        "Wins",
        ".0%",
        label="Share of samples won",
        score="wins",
        shown=_TABLES,
        meaning="Wins is the share of samples on which it has the lowest NMSE of the estimators that are told nothing.",
    ),
    "mse": Metric("MSE", "#.3g", label="MSE per real element", score="mse", log_axis=True, shown=(FURTHER,)),
    "mse_gain_db": Metric("MSE gain (dB)", label="MSE gain (dB)", score="mse", per="input_mse", of_mean=_gain_db),
    "corner_nmse_db": Column(
        "Corner (dB)", shown=(FURTHER,), meaning="Corner is the NMSE in the hardest corner of the conditions."
    ),
    "corner_samples": Column("Corner samples", lambda count: f"{count:,.0f}" if count else "", (FURTHER,)),
    "ber": Metric("BER", "#.3g", label="Uncoded bit error rate", score="ber", log_axis=True, shown=_EVERYWHERE),
    "evm": Metric("EVM", ".1%", label="Error vector magnitude", score="evm_squared", of_mean=np.sqrt, shown=(FURTHER,)),
    "bler": Metric(
        "BLER", "#.3g", label="Block error rate", score="bler", log_axis=True, binomial=True, shown=_EVERYWHERE
    ),
    "residual_bler": Metric(
        "Residual BLER",
        "#.3g",
        label="Residual block error rate",
        score="residual_bler",
        log_axis=True,
        binomial=True,
        shown=_EVERYWHERE,
        meaning="BLER is that of the first try, and residual BLER that of the last.",
    ),
    "throughput": Metric(
        "Throughput (Mbit/s)", label="Throughput (Mbit/s)", score="throughput", weight="slots_used", shown=_EVERYWHERE
    ),
    "throughput_share": Metric(
        "Share of the peak",
        ".1%",
        label="Share of the peak throughput",
        score="throughput",
        per="peak_throughput",
        weight="slots_used",
    ),
    "bler10_snr_db": Column("SNR at 10% BLER (dB)", shown=(BENCHMARK,)),
    "bler10_interval": Interval(
        "SNR, 95% interval",
        of="bler10_snr_db",
        ends=("bler10_snr_low_db", "bler10_snr_high_db"),
        meaning="The SNR's interval covers the choice of samples, and the curve's unknown shape between the points.",
    ),
    "samples": Column("Samples", ",.0f", (SWEEP,)),
    "parameters": Column("Parameters", ",.0f", (BENCHMARK,)),
    "flops": Column("MFLOP a sample", _megaflops, (BENCHMARK,)),
    "seconds_per_sample": Column("ms a sample", _milliseconds, (BENCHMARK,)),
    "reads": Column("Reads", _listed, _TABLES, "Reads names the tensors that it used."),
    "uses_received": Column("Received grid", lambda used: "yes" if used else "no"),
    "side_info": Column(
        "Told",
        lambda names: _listed(names) or "nothing",
        _TABLES,
        "Told names the true conditions of each sample that it was given. A real receiver would have to estimate them, "
        "so only rows that are told nothing compete on equal terms.",
    ),
    "training_budget": Column("Training budget", str, (FURTHER,)),
    "trained_on": Column("Trained on", str),
    "note": Column("Note", str),
    "fitted": Column("Fitted", str),
}
METRICS = {name: column for name, column in COLUMNS.items() if isinstance(column, Metric)}
INTERVAL_ENDS = {end: column for column in COLUMNS.values() if isinstance(column, Interval) for end in column.ends}
COLUMNS |= {
    end: Column(f"{COLUMNS[interval.of].heading}, {'low' if end == interval.ends[0] else 'high'} end")
    for end, interval in INTERVAL_ENDS.items()
}


def stored_columns(names: Sequence[str]) -> list[str]:
    """Return the columns of results that these names stand for. An interval stands for its two ends."""
    return list(dict.fromkeys(end for name in names for end in getattr(COLUMNS.get(name), "ends", [name])))


def usual_columns(place: str) -> list[str]:
    return [name for name, column in COLUMNS.items() if place in column.shown]


def check_columns(names: Sequence[str] | None) -> None:
    """Refuse a choice of columns before the work that it is for."""
    if names is None:
        return
    if isinstance(names, str) or not names:
        raise DataError(f"columns is {names!r}, but must be a list of names, such as ['nmse_db', 'wins'].")
    if unknown := [name for name in names if name not in COLUMNS]:
        raise DataError(f"There is no column {unknown[0]!r}. Choose from {', '.join(COLUMNS)}.")
