"""The figures of a dataset's report. Each takes an `Analysis`, or any data, which it then analyses.

Each returns a matplotlib Figure: save it with `figure.savefig("name.pdf")`. If the data cannot give one, a `DataError`
says why.
"""

from dataclasses import replace
from itertools import cycle, islice
from math import prod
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
from chanest_xr.analysis.predictability import Predictability
from chanest_xr.analysis.scanning import shared
from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError
from chanest_xr.fields import FIELDS
from chanest_xr.metrics import decibels
from chanest_xr.opening import Data, open_dataset
from chanest_xr.packing import unpack
from chanest_xr.phy.frame import Frame, to_delay_doppler
from chanest_xr.phy.patterns import EmbeddedPilot, SuperimposedPilots
from chanest_xr.phy.pilots import Lattice
from chanest_xr.reporting.magnitudes import add_colour_bar, magnitude_panels
from chanest_xr.reporting.style import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Axis,
    Series,
    add_legend,
    draw_series,
    font_size,
    label_rows,
    label_x_axis,
    line_style,
    literal,
    log_x_axis,
    name_ticks,
    panels,
    short_name,
)

_MOST_POINTS = 4000
_HISTOGRAM_BINS = 20
_FLOOR_DB = -50
_WITHOUT_PILOTS = ("#F2F2F2", "#C4C4C4")
_OTFS_TENSORS = {"y_received": "Received", "h_input": "Input", "h_true": "Label"}
_AVERAGES = {"mean_of_db": "Mean of dB values", "median_db": "Median", "db_of_mean": "dB of the mean"}


def pilot_pattern(data: Analysis | Data) -> Figure:
    """Pilots and data on the first slot's lowest subcarriers, or on OTFS's grid. The paper's Figure 2."""
    frame = _shared_frame(data.dataset if isinstance(data, Analysis) else open_dataset(data))
    is_otfs = frame.waveform == "otfs"
    frame = frame if is_otfs else frame.of_slots([0])
    groups = _pilot_groups(frame)
    # A cell is 0 if it is empty, 1 if it holds data, and from 2 up if it holds the pilots of a group.
    cells = (frame.data_amplitude > 0).astype(int)
    for number, layer in enumerate(groups.values()):
        magnitudes = np.abs(frame.despread(frame.known[layer].copy()))
        cells[magnitudes > magnitudes.max() / 2] = 2 + number
    colours = [*_WITHOUT_PILOTS, *islice(cycle(COLOURS), len(groups))]
    names = ["Guard" if is_otfs and frame.payload != "none" else "Empty", "Data", *groups]

    figure, (axes,) = panels(1)
    rows = _delay_bins(frame) if is_otfs else _lowest_subcarriers(frame)
    columns = _doppler_bins(frame) if is_otfs else np.arange(len(cells))
    _draw_cells(axes, columns, rows, cells[np.ix_(columns, rows)], colours)
    axes.set(xlabel="Doppler bin" if is_otfs else "OFDM symbol", ylabel="Delay bin" if is_otfs else "Subcarrier")
    present = np.unique(cells)
    add_legend(figure, [Patch(color=colours[kind]) for kind in present], [names[kind] for kind in present])
    return figure


def _shared_frame(dataset: xr.Dataset) -> Frame:
    """Return the frame of all samples. It has a payload if some of them do."""
    frames = [recipe.sent_frame if recipe else None for recipe, _ in by_recipe(dataset)]
    if shared(frame and replace(frame, payload="none") for frame in frames) is None:
        raise DataError("It needs one recipe's pilots, or joined recipes that share theirs.")
    return max(filter(None, frames), key=lambda frame: frame.payload != "none")


def _pilot_groups(frame: Frame) -> dict[str, int]:
    """Return a layer of each CDM group, by the group's name. Without code division, each layer is a group."""
    pattern = frame.pilots
    if isinstance(pattern, Lattice):
        groups = {pattern.group_label(layers): int(layers[0]) for layers in pattern.layers_by_group}
    else:
        groups = {f"Pilots, layer {layer}": layer for layer in range(frame.layers)}
    if isinstance(pattern, SuperimposedPilots):
        return {f"{name}: {pattern.amplitude**2:.0%} of the power, under data": layer for name, layer in groups.items()}
    numbered = {f"{number}: {name}": layer for number, (name, layer) in enumerate(groups.items())}
    return numbered if len(groups) > 1 else groups


def _lowest_subcarriers(frame: Frame) -> IntArray:
    """Return two resource blocks, or as many subcarriers as show the pattern repeat."""
    widest_step = max(np.diff(row[0]).max(initial=0) for row in frame.pilots.rows.values())
    return np.arange(min(max(24, 2 * widest_step, frame.pilot_subcarriers[:, 0].max() + 1), frame.shape[1]))


def _doppler_bins(frame: Frame) -> IntArray:
    return np.arange(frame.shape[0]) - frame.shape[0] // 2


def _delay_bins(frame: Frame) -> IntArray:
    """Return the bins of the pilots' guards, and of some data on either side. Negative ones lie at the grid's end."""
    assert isinstance(frame.pilots, EmbeddedPilot)
    reach = frame.pilots.guard * 3 // 2 + 2
    first = -min(reach, (frame.shape[1] - frame.pilots.delays[-1]) // 2)
    return np.arange(first, min(frame.pilots.delays[-1] + reach + 1, first + frame.shape[1]))


def _draw_cells(axes: Axes, x: IntArray, y: IntArray, cells: IntArray, colours: list[str]) -> None:
    palette: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(colours) - 1}
    is_coarse = max(len(x), len(y)) <= 64
    axes.grid(False)
    axes.pcolormesh(
        x, y, cells.T, edgecolors="white" if is_coarse else "face", linewidth=min(0.8, 20 / len(y)), **palette
    )
    axes.xaxis.set_major_locator(MaxNLocator(14, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    if len(colours) > 3 and len(y) <= 32:
        # Colours alone would not tell the groups apart in grey.
        for column, row in np.argwhere(cells >= 2):
            text = str(cells[column, row] - 2)
            axes.text(x[column], y[row], text, color="white", fontsize=6.5, ha="center", va="center_baseline")


def delay_doppler(data: Analysis | Data) -> Figure:
    """An OTFS sample of median NMSE, by delay and Doppler: what the first antenna received, the input and the label."""
    analysis = analyze(data)
    frame = _shared_frame(analysis.dataset)
    if frame.waveform != "otfs" or any(part.cropped for part in analysis.parts):
        raise DataError("It needs whole frames of OTFS.")
    _require_nmse(analysis)
    errors = analysis.samples["nmse"].dropna().sort_values()
    row = errors.index[len(errors) // 2]
    titles = {name: title for name, title in _OTFS_TENSORS.items() if name in analysis.dataset}
    block = Stream(analysis.dataset, list(titles)).read(np.array([row]))
    dopplers, delays = _doppler_bins(frame), _delay_bins(frame)
    numerology = frame.numerology
    doppler_step_khz = 1e-3 * numerology.sample_rate_hz / (len(dopplers) * np.diff(frame.symbol_middles).mean())
    delay_step_us = 1e6 / (frame.shape[1] * numerology.spacing_hz)

    figure, axes = panels(len(titles), sharey=True)
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        bins = to_delay_doppler(unpack(block[name][:, :2])[0, 0])[np.ix_(dopplers, delays)]
        # On this scale, a channel's path of unit gain is 0 dB.
        levels = decibels(np.abs(bins) ** 2 / prod(frame.shape)).clip(_FLOOR_DB)
        scale: dict[str, Any] = {"vmin": _FLOOR_DB, "vmax": 0, "rasterized": True}
        panel.grid(False)
        image = panel.pcolormesh(dopplers * doppler_step_khz, delays * delay_step_us, levels.T, **scale)
        panel.set_xlabel("Doppler (kHz)")
        _set_title(panel, title)
    label_rows(axes, "Delay (µs)")
    add_colour_bar(figure, image, axes, "Power per bin (dB)")
    figure.suptitle(literal(f"Median: {_about(analysis, row)}"), fontsize=font_size("figure.titlesize"))
    return figure


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title.replace("-", "−"), fontsize=font_size("axes.titlesize"))


def _about(analysis: Analysis, row: int) -> str:
    """Return a sample's number, NMSE and main conditions."""
    sample = {name: column.iloc[row] for name, column in analysis.samples.items()}
    about = [f"sample {sample['sample']}", f"NMSE {sample['nmse_db']:.1f} dB"]
    about += [str(sample["profile"])] if "profile" in sample else []
    for field in (FIELDS[name] for name in CORNER_CONDITIONS if name in sample):
        about.append(f"{field.long_name} {sample[field.name]:z.0f} {field.units}")
    return ", ".join(about).replace(" -", " −")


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
        label_x_axis(panel, axis_label(name, analysis.snr_kind))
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
        _set_title(axes, f"Median {values.median():.2f}")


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
        title = axis_label(name, analysis.snr_kind)
        draw_series(panel, Axis(title, list(table.index), centres, table.attrs["log_axis"]), series)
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
    _set_title(axes, f"R² = {scores['r2']:.3f}, RMSE = {scores['rmse_db']:.2f} dB")


def _draw_importance(axes: Axes, importance: pd.DataFrame) -> None:
    rows = np.arange(len(importance))
    axes.barh(rows + 0.2, importance["ensemble"], 0.4, color=BLUE, label="Boosted trees")
    axes.barh(rows - 0.2, importance["tree"], 0.4, color=ORANGE, label="Single tree")
    axes.set_yticks(rows, [short_name(long_name(name)) for name in importance.index])
    axes.set_xlabel("Importance (fall in R²)")
    above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.98), "ncols": 2, "columnspacing": 1}
    axes.legend(frameon=False, fontsize=font_size("legend.fontsize", 8), **above)


def best_and_worst(data: Analysis | Data) -> Figure:
    """Input and label magnitude on the first link, at the lowest and highest NMSE. The paper's Figure 7."""
    analysis = analyze(data)
    _require_nmse(analysis)
    rows = [
        (f"{which.title()}: {_about(analysis, row)}", [("Input", h_input), ("Label", h_true)])
        for which, (row, (h_input, h_true)) in analysis.scan.extremes.items()
    ]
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
    if any(part.frame and len(part.frame.bundles) > 1 for part in analysis.parts):
        raise DataError("The precoder changes between bundles, and its steps would look like long delays.")
    return analysis.scan.delay_power
