"""The figures of a dataset's report. Each takes an `Analysis`, or any data, which it then analyses.

Each returns a matplotlib Figure: save it with `figure.savefig("name.pdf")`. If the data cannot give one, a `DataError`
says why.
"""

from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from chanest_xr.analysis.conditions import CORNER_CONDITIONS, axis_label, long_name, varying
from chanest_xr.analysis.grouping import Scale, group, is_categorical
from chanest_xr.analysis.overview import Analysis, analyze
from chanest_xr.analysis.parts import shared, shared_pilots
from chanest_xr.analysis.predictability import Predictability
from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.errors import DataError
from chanest_xr.fields import FIELDS
from chanest_xr.metrics import decibels
from chanest_xr.opening import Data, open_dataset
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.reporting.magnitudes import magnitude_panels
from chanest_xr.reporting.style import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Axis,
    Series,
    add_legend,
    draw_series,
    label_rows,
    label_x_axis,
    line_style,
    log_x_axis,
    name_ticks,
    panels,
    short_name,
)

_MOST_POINTS = 4000
_HISTOGRAM_BINS = 20
_AVERAGES = {"mean_of_db": "Mean of dB values", "median_db": "Median", "db_of_mean": "dB of the mean"}


def pilot_pattern(data: Analysis | Data) -> Figure:
    """Where the pilots are, on the lowest subcarriers. The paper's Figure 2."""
    dataset = data.dataset if isinstance(data, Analysis) else open_dataset(data)
    recipes = [recipe for recipe, _ in by_recipe(dataset)]
    pattern = shared_pilots(recipes)
    if pattern is None:
        raise DataError("It needs one recipe's pilots, or joined recipes that share theirs.")
    groups = pattern.antennas_by_group
    colours = ["#F2F2F2", *islice(cycle(COLOURS), len(groups))]
    is_loaded = any(recipe and recipe.payload != "none" for recipe in recipes)
    figure, (axes,) = panels(1)
    _draw_pilots(axes, pattern, colours)
    names = ["Data" if is_loaded else "Empty", *map(pattern.group_label, groups)]
    names[1:] = [f"{number}: {name}" if len(groups) > 1 else name for number, name in enumerate(names[1:])]
    add_legend(figure, [Patch(color=colour) for colour in colours], names)
    return figure


def _draw_pilots(axes: Axes, pattern: PilotPattern, colours: list[str]) -> None:
    shown = min(max(24, 2 * pattern.spacing), pattern.numerology.subcarriers)
    cells = np.zeros(pattern.occupied.shape, int)
    for number, antennas in enumerate(pattern.antennas_by_group):
        cells[np.ix_(pattern.symbols, pattern.subcarriers[antennas[0]])] = 1 + number
    cells = cells[:, :shown]
    symbols, subcarriers = np.arange(len(cells)), np.arange(shown)
    palette: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(colours) - 1}
    axes.grid(False)
    axes.pcolormesh(symbols, subcarriers, cells.T, edgecolors="white", linewidth=min(0.8, 20 / shown), **palette)
    axes.set(xlabel="OFDM symbol", ylabel="Subcarrier", xticks=symbols, yticks=subcarriers[:: -(-shown // 8)])
    if len(colours) > 2 and shown <= 32:
        # Colours alone would not tell the groups apart in grey.
        for symbol, subcarrier in np.argwhere(cells):
            text = str(cells[symbol, subcarrier] - 1)
            axes.text(symbol, subcarrier, text, color="white", fontsize=6.5, ha="center", va="center_baseline")


def _varying(analysis: Analysis) -> list[str]:
    if not (names := varying(analysis.conditions)):
        raise DataError("No condition varies." if analysis.conditions else "The data has no conditions.")
    return names


def _require_nmse(analysis: Analysis) -> None:
    if not analysis.scan.extremes:
        raise DataError("No sample has a label and a finite NMSE.")


def condition_histograms(data: Analysis | Data) -> Figure:
    """How the samples spread over each condition that varies. The paper's Figure 3."""
    analysis = analyze(data)
    names = _varying(analysis)
    figure, axes = panels(len(names), height=2.2)
    for panel, name in zip(axes, names, strict=True):
        _draw_histogram(panel, analysis.conditions[name])
        label_x_axis(panel, axis_label(name))
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    label_rows(axes, "Samples")
    return figure


def _draw_histogram(axes: Axes, condition: xr.DataArray) -> None:
    if is_categorical(condition) or not (scale := Scale.of(condition)).span:
        groups = group(condition, _HISTOGRAM_BINS)
        axes.bar(range(len(groups.labels)), groups.counts, color=BLUE)
        name_ticks(axes, groups.labels)
        return
    values = condition.to_numpy()[np.isfinite(condition.to_numpy())]
    if not len(values):
        return
    low, high = values.min(), values.max()
    edges = scale.edges(low, high, _HISTOGRAM_BINS).tolist() if high > low else 1
    axes.hist(values, edges, color=BLUE, edgecolor="white", linewidth=0.5)
    if scale.log and low > 0:
        log_x_axis(axes, values)


def quality_distributions(data: Analysis | Data) -> Figure:
    """The input's correlation with the label, and its NMSE. The paper's Figure 4."""
    analysis = analyze(data)
    _require_nmse(analysis)
    figure, axes = panels(2)
    _draw_distribution(axes[0], analysis.samples["correlation"], "Correlation of input and label", (0, 1))
    _draw_distribution(axes[1], analysis.samples["nmse_db"], "Input NMSE (dB)", None)
    label_rows(axes, "Samples")
    return figure


def _draw_distribution(axes: Axes, values: pd.Series, label: str, limits: tuple[float, float] | None) -> None:
    values = values[np.isfinite(values)]
    if limits is None and len(values) and np.ptp(values) < 0.01:
        limits = values.min() - 0.5, values.max() + 0.5
    axes.hist(values, 40, range=limits, color=BLUE, edgecolor="white", linewidth=0.4)
    axes.set_xlabel(label)
    if len(values):
        axes.axvline(values.median(), color="black", linestyle="--", linewidth=1)
        axes.set_title(f"Median {values.median():.2f}".replace("-", "−"), fontsize=9)


def nmse_by_condition(data: Analysis | Data) -> Figure:
    """Three averages of the input's NMSE, by each condition that varies. The paper's Figure 5."""
    analysis = analyze(data)
    _require_nmse(analysis)
    names = _varying(analysis)
    figure, axes = panels(len(names), sharey=True)
    for panel, name in zip(axes, names, strict=True):
        table = analysis.sensitivity[name]
        table = table[table["count"] > 0]
        centres = table["centre"].to_numpy() if "centre" in table else None
        series = [Series(line_style(index), table[key].to_numpy()) for index, key in enumerate(_AVERAGES)]
        draw_series(panel, Axis(axis_label(name), list(table.index), centres, table.attrs["log_axis"]), series)
    label_rows(axes, "Input NMSE (dB)")
    add_legend(figure, [one.handle for one in series], list(_AVERAGES.values()))
    return figure


def predicted_nmse(data: Analysis | Data) -> Figure:
    """NMSE as boosted trees predict it for held-out samples, and what they rely on. The paper's Figure 6."""
    analysis = analyze(data)
    if (found := analysis.predictability) is None:
        raise DataError(analysis.notes["predictability"])
    figure, axes = panels(2, height=3)
    _draw_predictions(axes[0], found)
    _draw_importance(axes[1], found.importance.sort_values("ensemble"))
    return figure


def _draw_predictions(axes: Axes, found: Predictability) -> None:
    points, scores = found.held_out[:_MOST_POINTS], found.scores.loc["ensemble"]
    opacity = 0.4 if len(points) > 200 else 0.9
    axes.scatter(points["true"], points["ensemble"], s=7, alpha=opacity, color=BLUE, linewidths=0)
    ends = points["true"].min(), points["true"].max()
    axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="True NMSE (dB)", ylabel="Predicted NMSE (dB)")
    axes.set_title(f"R² = {scores['r2']:.3f}, RMSE = {scores['rmse_db']:.2f} dB".replace("-", "−"), fontsize=9)


def _draw_importance(axes: Axes, importance: pd.DataFrame) -> None:
    rows = np.arange(len(importance))
    axes.barh(rows + 0.2, importance["ensemble"], 0.4, color=BLUE, label="Boosted trees")
    axes.barh(rows - 0.2, importance["tree"], 0.4, color=ORANGE, label="Single tree")
    axes.set_yticks(rows, [short_name(long_name(name)) for name in importance.index])
    axes.set_xlabel("Importance (fall in R²)")
    axes.legend(frameon=False, fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, columnspacing=1)


def best_and_worst(data: Analysis | Data) -> Figure:
    """Input and label magnitude on the first link, at the lowest and highest NMSE. The paper's Figure 7."""
    analysis = analyze(data)
    _require_nmse(analysis)
    rows = []
    for which, (row, (h_input, h_true)) in analysis.scan.extremes.items():
        sample = {name: column.iloc[row] for name, column in analysis.samples.items()}
        about = [f"sample {sample['sample']}", f"NMSE {sample['nmse_db']:.1f} dB"]
        about += [str(sample["profile"])] if "profile" in sample else []
        for field in (FIELDS[name] for name in CORNER_CONDITIONS if name in sample):
            about.append(f"{field.long_name} {sample[field.name]:z.0f} {field.units}")
        rows.append((f"{which.title()}: {', '.join(about)}", [("Input", h_input), ("Label", h_true)]))
    return magnitude_panels(rows)


def power_delay_profile(data: Analysis | Data) -> Figure:
    """The labels' mean power by delay from the receiver's timing point, measured through a Hann window."""
    analysis = analyze(data)
    power = _delay_power(analysis)
    numerology = shared(part.numerology for part in analysis.parts)
    early = len(power) // 4
    step, unit = (1e6 / (len(power) * numerology.spacing_hz), "µs") if numerology else (1, "1 / bandwidth")
    levels = decibels(np.roll(power, early))
    figure, (axes,) = panels(1, height=2.2)
    axes.plot((np.arange(len(power)) - early) * step, levels, color=BLUE, label="Mean over samples and links")
    if numerology:
        prefix_us = 1e6 * numerology.prefix / numerology.sample_rate_hz
        axes.axvspan(0, prefix_us, color=ORANGE, alpha=0.25, linewidth=0, label="Length of the cyclic prefix")
    axes.set(xlabel=f"Delay from the timing point ({unit})", ylabel="Power per delay bin (dB)")
    axes.set_ylim(levels.max() - 60, levels.max() + 4)
    add_legend(figure, *axes.get_legend_handles_labels())
    return figure


def _delay_power(analysis: Analysis) -> FloatArray:
    steps = np.diff(analysis.dataset["subcarrier"].to_numpy())
    if analysis.scan.delay_power is None or not len(steps) or not np.allclose(steps, 1):
        raise DataError("It needs finite labels on a run of adjacent subcarriers.")
    return analysis.scan.delay_power
