"""What the figures share. They are made without pyplot, so they need no display and leave no global state."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from chanest_xr.arrays import FloatArray

# Okabe and Ito's colours, and then four of Paul Tol's. Both sets stay apart for colour-blind readers.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
GREY = "#555555"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, "#CC79A7", "#332288", "#56B4E9", "#882255", "#999933", "#117733")
# In grey print a curve is known by its marker, its filling and its dashes. No combination recurs within 110 curves.
_MARKERS = "os^Dv*P<X>p"
_DASHES = ("-", (0, (5, 1.5)), "-", (0, (4, 1.2, 1, 1.2)), (0, (2, 1)))

TEXT_WIDTH = 7.2
"""In inches: both columns of a journal's page."""
_LONE_PANEL_WIDTH = 5.2
_PANEL_HEIGHT = 2.6
_FONT = 9
_LONGEST_NAME = 32
_LONGEST_LEGEND_ENTRY = 56
_MOST_ENTRIES_BESIDE = 16
_MOST_MARKERS = 21
_MOST_TICKS = 7


class _ShownFigure(Figure):
    """A notebook shows other figures only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=120)
        return png.getvalue()


def new_figure(size: tuple[float, float]) -> Figure:
    """Return a figure of this size in inches, or of the size that the user's `rcParams` give."""
    figure = _ShownFigure(figsize=None if user_set("figure.figsize") else size, layout="constrained")
    embed_truetype(figure)
    return figure


def embed_truetype(figure: Figure) -> None:
    """Keep Type 3 fonts, which IEEE's checks reject, out of a figure's files. They are chosen only on saving."""
    vars(figure).setdefault("savefig", partial(_save_with_truetype, figure))


def _save_with_truetype(figure: Figure, fname: Any, **options: Any) -> None:
    # `PdfPages` writes its fonts later, and would garble text that was drawn for another type.
    with matplotlib.rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def user_set(setting: Any) -> bool:
    return bool(matplotlib.rcParams[setting] != matplotlib.rcParamsDefault[setting])


def font_size(setting: Any, ours: float = _FONT) -> Any:
    """Return our size for one kind of text, such as `legend.fontsize`, unless the user's `rcParams` give one."""
    return matplotlib.rcParams[setting] if user_set(setting) or user_set("font.size") else ours


def literal(text: Any) -> str:
    """Return text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def short_name(name: Any, longest: int = _LONGEST_NAME) -> str:
    """Return a name as literal text. A long one loses its middle, since names often differ only at their ends."""
    text = " ".join(str(name).split())
    half = longest // 2
    return literal(text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}")


def line_style(index: int, colour: str | None = None) -> dict[str, Any]:
    colour = colour or COLOURS[index % len(COLOURS)]
    marker = _MARKERS[index % len(_MARKERS)]
    return {
        "color": colour,
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.3,
        "marker": marker,
        "markersize": {"*": 8, "D": 4.5, "P": 6, "X": 6}.get(marker, 5),
        "markerfacecolor": "white" if index % 2 else colour,
    }


def panels(count: int, *, height: float = _PANEL_HEIGHT, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Return a figure of `count` panels, in rows of two or three. `height` is a row's, in inches."""
    columns = min(count, 3 if count == 3 or count > 4 else 2)
    rows = -(-count // columns)
    size = (TEXT_WIDTH, rows * height) if count > 1 else (_LONE_PANEL_WIDTH, 1.3 * height)
    figure = new_figure(size)
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
        for name, axis in [("x", panel.xaxis), ("y", panel.yaxis)]:
            axis.set_tick_params(which="both", labelsize=font_size(f"{name}tick.labelsize", _FONT - 1))
            axis.label.set_fontsize(font_size("axes.labelsize"))
    return figure, axes[:count]


def label_x_axis(axes: Axes, text: str) -> None:
    """Label the x axis with literal text, wrapped to the panel's width."""
    axes.set_xlabel(literal(textwrap.fill(text, int(13 * _width_inches(axes)), max_lines=3)))


def _width_inches(axes: Axes) -> float:
    """Return about the width that a panel will have once the figure is laid out."""
    place = axes.get_subplotspec()
    columns = place.get_gridspec().ncols if place else 1
    return max(1, axes.figure.bbox.width / axes.figure.dpi / columns - 0.35)


def starts_a_row(axes: Axes) -> bool:
    place = axes.get_subplotspec()
    return place is None or place.is_first_col()


def label_rows(axes: Sequence[Axes], label: str) -> None:
    """Label the y axis of each row's first panel."""
    for panel in axes:
        if starts_a_row(panel):
            panel.set_ylabel(label)


def add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[Any], title: str | None = None) -> None:
    """Put a legend above the panels, or a long one beside a lone panel, and enlarge the figure to hold it."""
    place_legend(figure, handles, [legend_name(name) for name in names], title)


def legend_name(name: Any) -> str:
    return short_name(name, _LONGEST_LEGEND_ENTRY)


def place_legend(figure: Figure, handles: Sequence[Artist], texts: Sequence[str], title: str | None) -> None:
    """`add_legend`, for texts that are ready to draw. A figure of the user's own size keeps that size."""
    size = font_size("legend.fontsize", _FONT - 0.5)
    font = FontProperties(size=size)
    widths = [text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in texts]
    # The line and the gaps around it take five times the font's size.
    entry_inches = (np.array(widths) + 5 * font.get_size_in_points()) / 72
    width, height = figure.get_size_inches()
    fitting = [
        count for count in range(1, len(texts) + 1) if sum(map(max, np.array_split(entry_inches, count))) < width
    ]
    columns = max(fitting, default=1)
    rows = -(-len(texts) // columns)
    if len(figure.axes) == 1 and not user_set("figure.figsize") and rows > 2 and len(texts) <= _MOST_ENTRIES_BESIDE:
        place: dict[str, Any] = {"loc": "outside right upper"}
        width += max(entry_inches) - 0.4
    else:
        place = {"loc": "outside upper center", "ncols": columns}
        height += 0.19 * (rows + bool(title)) + 0.1
    if not user_set("figure.figsize"):
        figure.set_size_inches(width, height)
    fonts = {"fontsize": size, "title_fontsize": size}
    draw_legend(figure, handles, texts, title=title, frameon=False, columnspacing=1.2, **place, **fonts)


def draw_legend(parent: Figure | Axes, handles: Sequence[Artist], texts: Sequence[str], **options: Any) -> None:
    legend = parent.legend(handles, [""] * len(texts), handlelength=3, **options)
    # Given to `legend` itself, a name that starts with an underscore may be left out.
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)


def name_ticks(axes: Axes, names: Sequence[Any]) -> None:
    """Put names along the x axis: wrapped if their words fit side by side, and else slanted."""
    room = max(1, int(15 * _width_inches(axes) / len(names)) - 1)
    wrapped = [textwrap.wrap(str(name), room, break_long_words=False, break_on_hyphens=False) for name in names]
    if all(len(lines) <= 4 and all(len(line) <= room for line in lines) for lines in wrapped):
        axes.set_xticks(range(len(names)), [literal("\n".join(lines)) for lines in wrapped])
    else:
        step = -(-len(names) // int(5 * _width_inches(axes)))
        texts = [short_name(name) for name in names[::step]]
        axes.set_xticks(range(0, len(names), step), texts, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.grid(False, axis="x")


def log_x_axis(axes: Axes, values: FloatArray) -> None:
    """Make the x axis logarithmic, with plain numbers."""
    axes.set_xscale("log")
    if values.max() < 100 * values.min():
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


@dataclass(frozen=True)
class Axis:
    """What runs along the x axis."""

    title: str
    labels: Sequence[Any]
    positions: FloatArray | None
    """None for names, which have no order or distance, so that no line joins their points."""
    log: bool = False


@dataclass(frozen=True)
class Series:
    style: dict[str, Any]
    values: FloatArray
    interval: tuple[FloatArray, FloatArray] | None = None

    @property
    def handle(self) -> Line2D:
        """Its entry in a legend."""
        return Line2D([], [], **self.style)


def draw_series(axes: Axes, axis: Axis, series: Sequence[Series]) -> None:
    for index, one in enumerate(series):
        if axis.positions is None:
            # Side by side, so that equal scores do not hide each other.
            shift = min(0.1, 0.7 / len(series)) * (index - (len(series) - 1) / 2)
            _draw(axes, np.arange(len(axis.labels)) + shift, one, {"linestyle": "none"})
        else:
            step = -(-len(axis.positions) // _MOST_MARKERS)
            _draw(axes, axis.positions, one, {"markevery": (index % step, step)})
    label_x_axis(axes, axis.title)
    if axis.positions is None:
        name_ticks(axes, axis.labels)
    else:
        _number_ticks(axes, axis.positions[np.isfinite(axis.positions)], axis.log)


def _draw(axes: Axes, x: FloatArray, series: Series, changes: dict[str, Any]) -> None:
    order = np.argsort(x)
    axes.plot(x[order], series.values[order], **series.style | changes)
    if series.interval:
        low, high = series.interval
        axes.vlines(x, low, high, color=series.style["color"], linewidth=0.7, alpha=0.4, zorder=1.9)


def _number_ticks(axes: Axes, positions: FloatArray, log: bool) -> None:
    """A few whole numbers, such as counts of pilots, are ticks themselves."""
    if log:
        log_x_axis(axes, positions)
    if not 0 < len(positions) <= _MOST_TICKS or (positions != positions.round()).any():
        return
    places = np.sort(np.log(positions) if log else positions)
    if (np.diff(places) >= np.ptp(places) / (2 * _MOST_TICKS)).all():
        axes.set_xticks(positions)
