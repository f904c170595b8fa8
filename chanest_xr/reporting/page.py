"""One self-contained HTML page. Every text that is put in it is escaped."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from chanest_xr.errors import ChanestError, DataError
from chanest_xr.reporting.tables import Rows
from chanest_xr.version import __version__

_DPI = 140


def check_folder(path: Path) -> None:
    """Refuse a destination before the work that it waits for."""
    if not path.parent.is_dir():
        raise ChanestError(f"Cannot write {path}: there is no folder {path.parent}.")


class Page:
    def __init__(self, title: str) -> None:
        self._title = title
        self._blocks: list[tuple[str, Any]] = []

    def add(self, kind: str, text: str) -> None:
        """Add a `heading`, a `note`, an `alert` or `code`."""
        self._blocks.append((kind, text))

    def table(self, rows: Rows, title: str = "", *, numbers: bool = True, folded: bool = False) -> None:
        self._blocks.append(
            ("table", {"header": rows[0], "rows": rows[1:], "title": title, "numbers": numbers, "folded": folded})
        )

    def facts(self, facts: Mapping[str, str]) -> None:
        self.table([[], *map(list, facts.items())], numbers=False)

    def figure(self, draw: Callable[[], Figure], caption: str) -> None:
        """Add a figure, or the reason why this data has none."""
        try:
            figure = draw()
        except DataError as error:
            self.add("note", f"{caption} Not drawn: {error}")
            return
        figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
        image = {"png": base64.b64encode(png.getvalue()).decode(), "width": round(96 * figure.get_figwidth())}
        self._blocks.append(("figure", image | {"caption": caption}))

    def html(self) -> str:
        environment = Environment(loader=PackageLoader("chanest_xr.reporting"), autoescape=True, trim_blocks=True)
        return environment.get_template("page.html").render(title=self._title, blocks=self._blocks, version=__version__)
