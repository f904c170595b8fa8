"""What the figures share. They are made without pyplot, so they need no display and leave no global state."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from chanest_xr.arrays import FloatArray

# Okabe and Ito's colours, which stay apart for colour-blind readers. Lines also differ by marker.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#F0E442",
    "#555555",
)
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW, GREY)


def literal(text: Any) -> str:
    """Return text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def line_styles(count: int) -> list[dict[str, Any]]:
    pairs = zip(range(count), cycle(COLOURS[:6]), cycle("osD^vPX"))
    return [{"color": colour, "marker": marker, "markersize": 4} for _, colour, marker in pairs]


def panels(rows: int, columns: int, height: float = 3.2, width: float = 10, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def name_ticks(axes: Axes, names: Sequence[Any]) -> None:
    """Put names along the x axis, slanted if they would collide."""
    texts = [str(name) if len(str(name)) <= 24 else f"{str(name)[:23]}…" for name in names]
    crowded = sum(map(len, texts)) > 28
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(texts)), [literal(text) for text in texts], fontsize=9, **slant)


def magnitude_panels(rows: Sequence[tuple[str, Sequence[tuple[str, FloatArray]]]]) -> Figure:
    """Draw titled rows. Each shows two named magnitudes, (symbol, subcarrier), as heat maps and as surfaces."""
    figure = Figure(figsize=(13, 3.3 * len(rows)), layout="constrained")
    for part, (title, grids) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
        part.suptitle(literal(title).replace(" -", " −"), fontsize=11)
        top = max(float(np.max(values)) for _, values in grids) or 1.0
        flat, solid = part.subfigures(1, 2)
        maps = flat.subplots(1, 2, sharey=True)
        for index, (name, values) in enumerate(grids):
            image = maps[index].imshow(
                values.T, origin="lower", aspect="auto", vmin=0, vmax=top, cmap="viridis", interpolation="nearest"
            )
            maps[index].set(xlabel="OFDM symbol", ylabel="" if index else "Subcarrier")
            maps[index].set_title(literal(name), fontsize=10)
            maps[index].xaxis.set_major_locator(MaxNLocator(7, integer=True))
            surface = solid.add_subplot(1, 2, index + 1, projection="3d")
            symbols, subcarriers = np.indices(values.shape)
            surface.plot_surface(
                subcarriers,
                symbols,
                values,
                cmap="viridis",
                vmin=0,
                vmax=top,
                ccount=204,
                linewidth=0,
                antialiased=False,
            )
            surface.set(zlim=(0, top))
            surface.set_title(literal(name), fontsize=10)
            for axis, label in zip(
                (surface.xaxis, surface.yaxis, surface.zaxis), ("Subcarrier", "OFDM symbol", "|H|"), strict=True
            ):
                axis.set_label_text(label, fontsize=8)
                axis.labelpad = -2
                axis.set_major_locator(MaxNLocator(4, integer=label != "|H|"))
            surface.tick_params(labelsize=8, pad=-1)
            surface.set_box_aspect(None, zoom=0.88)
        flat.colorbar(image, ax=maps, label="|H| (linear)")
    return figure
