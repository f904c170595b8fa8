"""The results of a benchmark or a sweep as files: a page, CSV, LaTeX and JSON. Names stay text in each."""

import json
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from chanest_xr.errors import ChanestError
from chanest_xr.reporting.rows import MISSING, Table
from chanest_xr.reporting.score_tables import Columns, Scores, gains, gains_of, leaderboard
from chanest_xr.scoring.curves import Curves
from chanest_xr.scoring.metric_table import check_columns, stored_columns
from chanest_xr.scoring.saving import SCORES_FILE, TABLE_SUFFIXES
from chanest_xr.store import files
from chanest_xr.store.files import without_nan

_TOO_WIDE_FOR_PRINT = ("nmse_pooled_db", "ber", "throughput", "flops", "seconds_per_sample")
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", MISSING: "--"}
    | {"…": r"\dots{}", "×": r"$\times$"}
    # After a row's end, a bracket or a star would be read as part of that command.
    | {"[": "{[}", "*": "{*}"}
)
_HEADING_WIDTH = 7
_TEXT_WIDTH = 20
_NOTE_WIDTHS = 60, 110
"""In characters. Headings, text cells and footnotes are wrapped, so that the table fits a page."""


def to_html(scores: Scores, columns: Columns = None, baseline: str | None = None) -> str:
    # Only a page needs matplotlib, which takes half a second to import.
    from chanest_xr.reporting.score_pages import benchmark_page, sweep_page

    page = sweep_page(scores, columns, baseline) if isinstance(scores, Curves) else benchmark_page(scores, columns)
    return page.html()


def to_csv(scores: Scores, columns: Columns = None, baseline: str | None = None) -> str:
    """Return the table at full precision. By default each row also names the data that it was scored and trained on."""
    check_columns(columns)
    if baseline is not None:
        table = gains_of(scores, baseline)
    elif columns is None:
        about = pd.DataFrame([_provenance(record) for record in scores.records()], scores.table.index)
        table = pd.concat([scores.table, about], axis=1)
    else:
        table = scores.table.reindex(columns=stored_columns(columns))
    counts = {name: table[name].round().astype("Int64") for name in ("parameters", "flops") if name in table}
    cells = table.assign(**counts).reset_index().astype(object)
    return str(cells.map(_as_text).astype(object).to_csv(index=False, lineterminator="\n"))


def _provenance(record: dict[str, Any]) -> dict[str, Any]:
    test = record["test"]
    train = record["train"] if isinstance(record["train"], dict) else {}
    return {
        "dataset": test["dataset"],
        "fingerprint": test["fingerprint"],
        "test_samples": test["samples"],
        "test_where": test["where"],
        "train_where": train.get("where"),
    }


def _as_text(cell: object) -> object:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def to_latex(scores: Scores, columns: Columns = None, baseline: str | None = None) -> str:
    """Return a `tabular` that needs no package. Footnotes say what each estimator was trained on."""
    if baseline is not None:
        return _tabular(gains(scores, baseline), scores.caption, scores.notes)
    if columns is None:
        columns = [name for name in scores.texts() if name not in _TOO_WIDE_FOR_PRINT]
    return _tabular(leaderboard(scores, columns), scores.caption, scores.notes)


def _tabular(table: Table, comment: str, footnotes: Sequence[str]) -> str:
    """Return the table's source. `comment` is only in the source, and the footnotes are printed below the rows."""
    sides = ["r" if numeric else "l" for numeric in table.numeric]
    widths = [max(map(len, column)) for column in zip(*table.rows or [table.header], strict=True)]
    for index in range(table.labels, len(sides)):
        if sides[index] == "l":
            widths[index] = min(widths[index], _TEXT_WIDTH)
    heading_widths = [max(width, _HEADING_WIDTH) for width in widths]
    lines = [
        *(f"% {' '.join(text.split())}" for text in (comment, *table.notes)),
        rf"\begin{{tabular}}{{{''.join(sides)}}}",
        r"\hline",
        _row(table.header, heading_widths, sides, "b"),
        r"\hline",
        *(_row(row, widths, sides, "t") for row in table.rows),
        r"\hline",
        *(row for note in footnotes for row in _footnote(note, widths)),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: list[str], widths: list[int], sides: list[str], baseline: str) -> str:
    texts = []
    for cell, width, side in zip(cells, widths, sides, strict=True):
        lines = textwrap.wrap(cell, max(width, 1), break_long_words=False, break_on_hyphens=False)
        text = r"\\".join(map(_escaped, lines))
        stacked = rf"\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
        texts.append(stacked if len(lines) > 1 else text)
    return " & ".join(texts) + r" \\"


def _footnote(note: str, widths: list[int]) -> list[str]:
    narrowest, widest = _NOTE_WIDTHS
    lines = textwrap.wrap(note, min(max(narrowest, sum(widths) + 3 * len(widths)), widest))
    return [rf"\multicolumn{{{len(widths)}}}{{l}}{{\footnotesize {_escaped(line)}}} \\" for line in lines]


def _escaped(text: str) -> str:
    one_line = " ".join(text.split())
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", one_line.translate(_ESCAPES))


def to_json(scores: Scores, columns: Columns = None, baseline: str | None = None) -> str:
    """Return every column, whatever `columns` is: a program can pick its own."""
    records = scores.records() if baseline is None else gains_of(scores, baseline).reset_index().to_dict("records")
    return json.dumps(without_nan(records), indent=2)


_FORMATS = dict(zip(TABLE_SUFFIXES, [to_html, to_csv, to_latex, to_json], strict=True))


def is_folder(output: str | os.PathLike[str]) -> bool:
    """Say whether a destination is a folder of results, and not one file. Refuse a name that is neither."""
    path = Path(output).expanduser()
    if path.suffix.lower() in _FORMATS and not path.is_dir():
        return False
    if not path.is_dir() and (path.suffix or path.exists()):
        raise ChanestError(f"Cannot write {path}. Give a name that ends in {', '.join(_FORMATS)}, or a folder.")
    return True


def check_destination(output: str | os.PathLike[str]) -> None:
    """Refuse what `write_results` would, before the work that it waits for."""
    path = Path(output).expanduser()
    names = [SCORES_FILE, *(f"leaderboard{suffix}" for suffix in _FORMATS)]
    for destination in [path / name for name in names] if is_folder(path) and path.is_dir() else [output]:
        files.check_destination(destination)


def write_results(
    results: Scores, output: str | os.PathLike[str], columns: Columns = None, *, baseline: str | None = None
) -> None:
    """Write the results of a benchmark or a sweep. A file is replaced whole or not at all.

    Parameters
    ----------
    output
        A name that ends in `.html`, `.csv`, `.tex` or `.json`. A folder gets all four, and `scores.json` to load again.
    columns
        Those of the page's leaderboard, of the CSV and of the LaTeX table.
    baseline
        An estimator of a sweep. A file then holds `Curves.gains` over it, and a folder also gets `gains.csv` and
        `gains.tex`. A page shows the gains beside the rest.
    """
    path = Path(output).expanduser()
    check_columns(columns)
    check_destination(path)
    baselines = {path: baseline}
    if is_folder(path):
        baselines = {path / f"leaderboard{suffix}": baseline if suffix == ".html" else None for suffix in _FORMATS}
        baselines |= {path / name: baseline for name in ("gains.csv", "gains.tex") if baseline is not None}
    # All are made first, so that a fault in one leaves no folder with the files of two runs.
    texts = {file: _FORMATS[file.suffix.lower()](results, columns, over) for file, over in baselines.items()}
    if is_folder(path):
        path.mkdir(exist_ok=True)
        results.save(path / SCORES_FILE)
    for file, text in texts.items():
        files.write_file(file, text.encode())
