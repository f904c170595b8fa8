"""A channel's magnitude over the grid, as heat maps and as surfaces."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from chanest_xr.arrays import FloatArray
from chanest_xr.reporting.style import font_size, literal, new_figure, short_name

Grids = list[tuple[str, FloatArray]]
"""Named magnitudes, each (symbol, subcarrier)."""
_MOST_SURFACE_COLUMNS = 102


def magnitude_panels(rows: Sequence[tuple[str, Grids]]) -> Figure:
    """Draw a row for each title, with all its grids on one scale."""
    # One symbol, or one subcarrier, makes no surface.
    has_surfaces = all(min(values.shape) > 1 for _, grids in rows for _, values in grids)
    figure = new_figure((11 if has_surfaces else 6, 2.9 * len(rows)))
    for row, (title, grids) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
        row.suptitle(literal(title).replace(" -", " −"), fontsize=font_size("figure.titlesize", 10), x=0.01, ha="left")
        top = max(float(np.max(values)) for _, values in grids) or 1.0
        halves = row.subfigures(1, 2) if has_surfaces else [row]
        _heat_maps(halves[0], grids, top)
        if has_surfaces:
            for index, (name, values) in enumerate(grids):
                _surface(halves[1], (1, len(grids), index + 1), name, values, top)
    return figure


def _heat_maps(parent: SubFigure, grids: Grids, top: float) -> None:
    maps = parent.subplots(1, len(grids), sharey=True)
    images = [_heat_map(axes, name, values, top) for axes, (name, values) in zip(maps, grids, strict=True)]
    maps[0].set_ylabel("Subcarrier", fontsize=font_size("axes.labelsize"))
    add_colour_bar(parent, images[0], maps, "|H| (linear)")


def add_colour_bar(parent: Figure | SubFigure, image: ScalarMappable, beside: Sequence[Axes], label: str) -> None:
    bar = parent.colorbar(image, ax=beside)
    bar.set_label(label, fontsize=font_size("axes.labelsize"))
    bar.ax.tick_params(labelsize=font_size("ytick.labelsize", 8))


def _heat_map(axes: Axes, name: str, values: FloatArray, top: float) -> AxesImage:
    axes.set_title(short_name(name), fontsize=font_size("axes.titlesize"))
    axes.set_xlabel("OFDM symbol", fontsize=font_size("axes.labelsize"))
    axes.tick_params(labelsize=font_size("xtick.labelsize", 8))
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    return axes.imshow(values.T, origin="lower", aspect="auto", vmin=0, vmax=top, interpolation="nearest")


def _surface(parent: SubFigure, place: tuple[int, int, int], name: str, values: FloatArray, top: float) -> None:
    axes = parent.add_subplot(*place, projection="3d")
    symbols, subcarriers = np.indices(values.shape)
    colours = {"cmap": "viridis", "vmin": 0, "vmax": top}
    axes.plot_surface(
        subcarriers, symbols, values, ccount=_MOST_SURFACE_COLUMNS, linewidth=0, antialiased=False, **colours
    )
    axes.set_zlim(0, top)
    axes.set_title(short_name(name), fontsize=font_size("axes.titlesize"))
    for axis, label in [(axes.xaxis, "Subcarrier"), (axes.yaxis, "OFDM symbol"), (axes.zaxis, "|H|")]:
        axis.set_label_text(label, fontsize=font_size("axes.labelsize", 8))
        axis.labelpad = -4
        axis.set_major_locator(MaxNLocator(3, integer=axis is not axes.zaxis))
    axes.tick_params(labelsize=font_size("xtick.labelsize", 7), pad=-2)
    axes.set_box_aspect(None, zoom=0.86)
