"""What the figures of benchmarks and of sweeps share: each estimator's look, each metric's axis, and the legend."""

import colorsys
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import DataError
from chanest_xr.reporting import style
from chanest_xr.reporting.score_tables import value_words
from chanest_xr.reporting.style import GREY, Axis, Series
from chanest_xr.scoring.metric_table import INPUT, METRICS, TARGET_BLER, TRUE_CHANNEL

_REFERENCES: dict[str, dict[str, Any]] = {
    INPUT: {"color": GREY, "linestyle": ":", "linewidth": 1.2, "marker": "x", "markersize": 4.5, "zorder": 1.95},
    TRUE_CHANNEL: {"color": "black", "linestyle": (0, (7, 2)), "linewidth": 1, "marker": "+", "markersize": 6},
}
_BUILT_IN_COLOURS = {
    "best": style.BLUE,
    "ls": style.ORANGE,
    "lmmse": style.GREEN,
    "genie_lmmse": "#999933",
    "robust_mmse": "#CC79A7",
    "denoised_ls": "#B5A58B",
    "turbo": "#004D40",
    "delay_net": "#56B4E9",
    "autoregressive": "#77889E",
}
_MOST_ENTRIES_INSIDE = 7


def estimator_style(name: str) -> dict[str, Any]:
    """Return the look of a row's line. It follows from the name alone, so it is the same in every figure."""
    if name in _REFERENCES:
        return _REFERENCES[name]
    if name in _BUILT_IN_COLOURS:
        return style.line_style(list(_BUILT_IN_COLOURS).index(name), _BUILT_IN_COLOURS[name])
    hue, lightness, marker = hashlib.sha256(name.encode()).digest()[:3]
    # From indigo through red to brown, which the built-in colours leave free.
    colour = colorsys.hls_to_rgb((0.65 + 0.43 * hue / 256) % 1, 0.24 + 0.13 * (lightness % 3), 0.85)
    return style.line_style(marker, to_hex(colour))


@dataclass
class Drawing:
    """A figure of scores as it is drawn: its panels, the rows and words that the user chose, and its legend."""

    names: Sequence[str]
    """All rows of the results."""
    estimators: Sequence[str] | None = None
    labels: Mapping[Any, str] | None = None
    remarks: Mapping[str, str] = field(default_factory=dict)
    """What follows a row's name, unless the user gave it a label."""
    panels: list[Axes] = field(default_factory=list)
    _is_users: bool = False
    _legend: dict[Any, Line2D] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.estimators = [self.estimators] if isinstance(self.estimators, str) else self.estimators
        known = [*self.names, *_REFERENCES]
        if unknown := [name for name in self.estimators or () if name not in known]:
            raise DataError(f"There is no estimator {unknown[0]}. Choose from {', '.join(known)}.")

    def open(self, count: int, ax: Axes | Sequence[Axes] | None = None, *, sharey: bool = False) -> list[Axes]:
        """Return the user's axes, or the panels of a new figure."""
        self._is_users = ax is not None
        self.panels = (
            list(np.ravel(cast(Any, ax))) if self._is_users else style.panels(count, height=2.8, sharey=sharey)[1]
        )
        if len(self.panels) != count:
            raise DataError(
                f"The figure has {count} panels, but ax has {len(self.panels)}. Pass one for each panel, "
                "or choose fewer with estimators= and lines=."
            )
        return self.panels

    def chosen(self, table: xr.DataArray) -> xr.DataArray:
        """Return the rows that were asked for and that hold anything."""
        filled = table.dropna("estimator", how="all")
        names = filled["estimator"].to_numpy().tolist()
        return filled.sel(estimator=[name for name in self.estimators or names if name in names])

    def text(self, name: Any) -> str:
        """Return what the figure calls a row, or a value of a swept key."""
        if self.labels and name in self.labels:
            return self.labels[name]
        return style.legend_name(value_words(name)) + self.remarks.get(name, "")

    def draw(self, axes: Axes, axis: Axis, table: xr.DataArray) -> None:
        """Draw a metric, (line, x), with bars if it has the coordinates `low` and `high`."""
        if METRICS[str(table.name)].log_axis:
            table = table.where(table > 0)
        series = []
        for index, row in enumerate(table):
            name = row[table.dims[0]].item()
            look = estimator_style(name) if table.dims[0] == "estimator" else style.line_style(index)
            ends = [row[end].where(row.notnull()).to_numpy() for end in ("low", "high") if end in row.coords]
            series.append(Series(look | {"label": self.text(name)}, row.to_numpy(), cast(Any, tuple(ends)) or None))
            self.enter(name, series[-1].handle)
        style.draw_series(axes, axis, series)

    def enter(self, name: Any, handle: Line2D) -> None:
        self._legend[name] = handle

    def close(self, legend_title: str | None = None) -> Figure:
        """Add the legend, inside the user's first panel or a roomy lone one, and else above. Return the figure."""
        first = self.panels[0]
        figure = cast(Figure, first.figure.figure)
        handles, texts = list(self._legend.values()), [self.text(name) for name in self._legend]
        if self._is_users:
            style.embed_truetype(figure)
            # The user's own lines keep their entries.
            entries = {label: line for line, label in zip(*first.get_legend_handles_labels(), strict=True)}
            entries |= dict(zip(texts, handles, strict=True))
            style.draw_legend(first, list(entries.values()), list(entries), title=legend_title, framealpha=0.5)
        elif len(self.panels) == 1 and len(texts) <= _MOST_ENTRIES_INSIDE and not style.user_set("figure.figsize"):
            size = style.font_size("legend.fontsize", 8)
            look = {"fontsize": size, "title_fontsize": size, "edgecolor": "none", "labelspacing": 0.3}
            style.draw_legend(first, handles, texts, title=legend_title, **look)
        elif texts:
            style.place_legend(figure, handles, texts, legend_title)
        return figure


def scale_metric_axis(axes: Axes, metric: str, all_values: FloatArray) -> None:
    """Set the y axis for a metric. Call it after drawing, with the values of all panels that share the axis."""
    values = all_values[np.isfinite(all_values)]
    if str(METRICS[metric].form).endswith("%"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if metric in ("wins", "throughput", "throughput_share", "evm"):
        top = 1 if metric == "wins" else values.max(initial=0) or 1
        axes.set_ylim(-0.03 * top, 1.1 * top)
    if METRICS[metric].log_axis:
        # The values set the range: the interval of a point with one error would stretch it by a decade.
        low, high = (values[values > 0].min(), values.max()) if values.any() else (0.01, 1)
        if METRICS[metric].binomial:
            low, high = min(low, TARGET_BLER), 0.65
        axes.set_ylim(low / 2, high * 2)
        axes.set_yscale("log")
    if metric == "bler":
        axes.axhline(TARGET_BLER, color=GREY, linewidth=0.6, zorder=1)
