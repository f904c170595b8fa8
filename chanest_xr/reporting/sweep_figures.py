"""The figures of a sweep."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import DataError
from chanest_xr.reporting.score_lines import Drawing, scale_metric_axis
from chanest_xr.reporting.score_tables import is_number, key_label, value_words
from chanest_xr.reporting.style import Axis, font_size, literal, starts_a_row
from chanest_xr.scoring.curves import AT_EACH_POINT, SNR_KEY, Curves
from chanest_xr.scoring.metric_table import INPUT, METRICS

_MOST_PANELS = 36


def curves(
    sweep: Curves,
    metric: str | Sequence[str] = "nmse_db",
    x: str | None = None,
    lines: str = "estimator",
    *,
    ax: Axes | Sequence[Axes] | None = None,
    estimators: Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    intervals: bool = True,
) -> Figure:
    """Draw a metric, or several side by side, over one swept key. `Curves.plot` explains the arguments."""
    metrics = [metric] if isinstance(metric, str) else list(metric)
    x = default_x(sweep, besides=sweep.rate_key if "envelope" in metrics else lines) if x is None else x
    names = list(dict.fromkeys(row for results in sweep.points.values() for row in results.rows))
    remarks = {name: " (fitted at each point)" for name in names if sweep.fitting(name) == AT_EACH_POINT}
    drawing = Drawing(names, estimators, labels, remarks)
    tables = [_arranged(sweep, name, intervals, drawing, x, lines) for name in metrics]
    plan = [(table, place) for table in tables for place in np.ndindex(table.shape[:-2])]
    if not 0 < len(plan) <= _MOST_PANELS:
        raise DataError(f"The figure would have {len(plan)} panels, but may have 1 to {_MOST_PANELS}.")

    for panel, (table, place) in zip(drawing.open(len(plan), ax, sharey=len(tables) == 1), plan, strict=True):
        drawing.draw(panel, _axis(sweep, x), table[place])
        scale_metric_axis(panel, str(table.name), table.to_numpy())
        if len(tables) > 1 or starts_a_row(panel) or ax is not None:
            panel.set_ylabel(METRICS[str(table.name)].label)
        if title := _panel_title(sweep, drawing, table, place):
            panel.set_title(title, fontsize=font_size("axes.titlesize", 8.5))
    return drawing.close(None if lines == "estimator" else key_label(lines, sweep.snr_kind))


def _arranged(sweep: Curves, metric: str, intervals: bool, drawing: Drawing, x: str, lines: str) -> xr.DataArray:
    """Return a metric as (panels…, line, x). Unless it is asked for, the input has no panel and no gain."""
    table = sweep.envelope(interval=intervals) if metric == "envelope" else sweep.curve(metric, interval=intervals)
    keys = list(map(str, table.dims[1:]))
    if x not in keys:
        raise DataError(f"x is {x!r}, which was not swept. Choose from {', '.join(keys)}.")
    choices = ["estimator", *(key for key in keys if key != x)]
    if lines not in choices:
        raise DataError(f"lines is {lines!r}, but with {x} on the x axis must be one of {', '.join(choices)}.")
    if (metric.endswith("gain_db") or lines != "estimator") and drawing.estimators is None:
        table = table.drop_sel(estimator=INPUT, errors="ignore")
    return drawing.chosen(table).transpose(..., lines, x)


def default_x(sweep: Curves, besides: str | None = None) -> str:
    def suitability(key: str) -> tuple[bool, bool, bool, bool, int]:
        values = sweep.axes[key].tolist()
        numeric = all(map(is_number, values))
        return key != besides, len(values) > 1, numeric, key == SNR_KEY, len(values)

    return max(sweep.keys, key=suitability)


def _axis(sweep: Curves, key: str) -> Axis:
    values = sweep.axes[key].tolist()
    title, labels = key_label(key, sweep.snr_kind), [value_words(value) for value in values]
    if not all(map(is_number, values)):
        return Axis(title, labels, None)
    positions = np.array(values, float)
    return Axis(title, labels, positions, log=not key.endswith("_db") and _grows_by_factors(positions))


def _grows_by_factors(values: FloatArray) -> bool:
    """Say whether values such as 10, 30, 100 and 300 lie more evenly on a log scale."""
    if len(values) < 3 or values.min() <= 0 or values.max() < 8 * values.min():
        return False
    linear, log = (np.diff(np.sort(places)) for places in (values, np.log(values)))
    return bool(log.std() / log.mean() < linear.std() / linear.mean())


def _panel_title(sweep: Curves, drawing: Drawing, table: xr.DataArray, place: tuple[int, ...]) -> str:
    texts = []
    for dim, index in zip(map(str, table.dims), place, strict=False):
        value = table[dim].to_numpy().tolist()[index]
        named = f"{key_label(dim, sweep.snr_kind)}: {value_words(value)}"
        texts.append(drawing.text(value) if dim == "estimator" else literal(textwrap.fill(named, 34, max_lines=3)))
    return "\n".join(texts)
