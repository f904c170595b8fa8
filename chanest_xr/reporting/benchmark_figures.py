"""The figures of a benchmark. Each takes `Results` and returns a matplotlib Figure.

`bins` is a number of bins, or their edges. A listed value or a category is a point of its own. `ax`, `estimators` and
`labels` are as in `Curves.plot`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from chanest_xr.analysis.conditions import axis_label
from chanest_xr.analysis.grouping import Bins
from chanest_xr.arrays import FloatArray
from chanest_xr.errors import DataError
from chanest_xr.metrics import decibels
from chanest_xr.reporting.magnitudes import magnitude_panels
from chanest_xr.reporting.score_lines import Drawing, estimator_style, scale_metric_axis
from chanest_xr.reporting.score_tables import varying_conditions
from chanest_xr.reporting.style import Axis, label_rows
from chanest_xr.scoring.metric_table import INPUT, METRICS
from chanest_xr.scoring.results import GRID_AXES, Results


def error_by_condition(
    results: Results,
    metric: str = "nmse_db",
    bins: Bins = 8,
    conditions: Sequence[str] | None = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
    estimators: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """A metric by each of `conditions`, which are what `Results.by` takes, or by each condition that varies.

    With `mse`, this is the paper's Figure 8.
    """
    names = varying_conditions(results) if conditions is None else conditions
    if not names:
        raise DataError("No condition varies." if results.conditions else "The data has no conditions.")
    drawing = Drawing(results.ranking, estimators, labels)
    tables = [drawing.chosen(results.by(name, metric, bins)) for name in names]
    all_values = np.concatenate([table.to_numpy().ravel() for table in tables])
    for panel, table in zip(drawing.open(len(tables), ax, sharey=True), tables, strict=True):
        _draw(drawing, panel, table, results.snr_kind)
        scale_metric_axis(panel, metric, all_values)
    label_rows(drawing.panels, METRICS[metric].label)
    return drawing.close()


def error_by_horizon(
    results: Results,
    metric: str = "nmse_db",
    *,
    ax: Axes | None = None,
    estimators: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """The error of a prediction against how far ahead it is. At zero is that of the last received slot."""
    if "horizon" not in results.per_sample.coords:
        raise DataError("The data has no slots to predict. Its recipe needs frame.ahead.")
    drawing = Drawing(results.ranking, estimators, labels)
    by_slot = results.by("slot", metric)
    table = drawing.chosen(by_slot.isel(slot=by_slot["horizon"] >= 0))
    (panel,) = drawing.open(1, ax)
    title = f"Horizon (slots of {table['horizon'].attrs['slot_ms']:g} ms)"
    drawing.draw(panel, Axis(title, [], table["horizon"].to_numpy().astype(float)), table)
    scale_metric_axis(panel, metric, table.to_numpy())
    panel.set_ylabel(METRICS[metric].label)
    return drawing.close()


def wins_by_snr(results: Results, bins: Bins = 8) -> Figure:
    """The mean of NMSE's dB values, and the share of samples that each estimator wins, by SNR."""
    return _by_snr(results, ["nmse_mean_of_db", *(["wins"] if results.average("wins").notna().any() else [])], bins)


def errors_by_snr(results: Results, bins: Bins = 8) -> Figure:
    """Uncoded bit error rate and error vector magnitude by SNR, beside those with the true channel."""
    return _by_snr(results, ["ber", "evm"], bins)


def block_errors_by_snr(results: Results, bins: Bins = 8) -> Figure:
    """Block error rate and throughput by SNR, beside those with the true channel. It needs a `code_rate`."""
    return _by_snr(results, ["bler", "throughput"], bins)


def _by_snr(results: Results, metrics: list[str], bins: Bins) -> Figure:
    drawing = Drawing(results.ranking)
    for panel, metric in zip(drawing.open(len(metrics)), metrics, strict=True):
        table = drawing.chosen(results.by("snr", metric, bins))
        _draw(drawing, panel, table, results.snr_kind)
        scale_metric_axis(panel, metric, table.to_numpy())
        panel.set_ylabel(METRICS[metric].label)
    return drawing.close()


def _draw(drawing: Drawing, axes: Axes, table: xr.DataArray, snr_kind: str | None) -> None:
    """Draw what `Results.by` gives."""
    condition = str(table.dims[1])
    positions: FloatArray | None
    if condition in GRID_AXES:
        positions = table[condition].to_numpy().astype(float)
    else:
        table = table[:, table["count"].to_numpy() > 0]
        positions = table["centre"].to_numpy() if "centre" in table.coords else None
    names = table[condition].to_numpy().tolist()
    drawing.draw(
        axes, Axis(axis_label(condition, snr_kind), names, positions, table.attrs.get("log_axis", False)), table
    )


def nmse_distribution(results: Results) -> Figure:
    """The distribution of each estimator's NMSE over the test samples. It needs no conditions."""
    scores = results.per_sample
    nmse = {row: scores["nmse"].sel(estimator=results.rows[row]) for row in results.ranking}
    nmse = {row: values for row, values in nmse.items() if values.notnull().all()} | {INPUT: scores["input_nmse"]}
    shares = np.linspace(0.005, 0.995, 199)
    drawing = Drawing(results.ranking)
    (axes,) = drawing.open(1)
    for index, (row, values) in enumerate(nmse.items()):
        markers = (10 + 7 * index % 30, 30)
        (line,) = axes.plot(decibels(np.quantile(values, shares)), shares, markevery=markers, **estimator_style(row))
        drawing.enter(row, line)
    axes.set(xlabel="NMSE of a sample (dB)", ylabel="Share of samples below it", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return drawing.close()


def predictions(results: Results, estimator: str | None = None) -> Figure:
    """Truth and estimate on the first link of the first two test samples. The paper's Figure 9.

    By default the estimate is the best of those that are told nothing.
    """
    scores = results.per_sample
    runs = {row: scores.sel(estimator=results.rows[row][0]) for row in results.ranking if "magnitude" in scores}
    runs = {row: run for row, run in runs.items() if run["magnitude"].notnull().all()}
    name = estimator or min(runs, key=lambda row: bool(runs[row]["side_info"].item()), default=None)
    if name not in runs:
        raise DataError(f"These results have no example of {estimator or 'any estimator'}.")
    rows = []
    for index in range(scores.sizes["example"]):
        one = runs[name].isel(sample=index, example=index)
        after, before = (decibels(one[key].item()) for key in ("nmse", "input_nmse"))
        title = f"Sample {one['sample'].item()}: NMSE {after:.1f} dB, against the input's {before:.1f} dB"
        grids = {"True channel": one["true_magnitude"], one["estimator"].item(): one["magnitude"]}
        rows.append((title, [(label, grid.to_numpy().T) for label, grid in grids.items()]))
    return magnitude_panels(rows)
