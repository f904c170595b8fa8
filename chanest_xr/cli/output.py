"""Terminal output. Results go to stdout and progress to stderr. Users' text is never read as markup."""

import io
import shutil
import sys
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

import click

from chanest_xr.reporting.rows import Table

_GAP = 2


def write_utf8() -> None:
    """Make stdout UTF-8, as our files are. On Windows a pipe has a code page, which lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _line_width() -> int:
    """A pipe has no width, so nothing in it is wrapped, and its lines can be searched."""
    return shutil.get_terminal_size(fallback=(sys.maxsize, 1)).columns


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)


def print_text(text: str) -> None:
    """Print a paragraph within the terminal's width."""
    click.echo("\n".join(_wrapped(_printable(text), _line_width())))


def show(table: Table) -> None:
    """Print a table within the terminal's width.

    Headings and text are wrapped. Columns that still do not fit follow below, with the labels repeated.
    """
    if table.title:
        click.echo()
        print_text(table.title)
    limit = _line_width()
    widths = _column_widths(table, limit)
    for index, columns in enumerate(_column_groups(widths, table.labels, limit)):
        if index:
            click.echo()
        _print_columns(table, columns, widths)
    for note in table.notes:
        print_text(note)


def _column_widths(table: Table, limit: int) -> list[int]:
    """Return the natural widths if they fit. Otherwise wrap the headings, and then any long text."""
    natural = [max(map(len, column)) for column in zip(*filter(None, [table.header, *table.rows]), strict=True)]
    if _span(natural) <= limit:
        return natural
    headings = table.header or [""] * len(natural)
    columns = [[*heading.split(), *(row[index] for row in table.rows)] for index, heading in enumerate(headings)]
    widths = [max(map(len, [" ", *cells])) for cells in columns]
    numeric = table.numeric
    # Beside numbers, text may have a part of the line. In a table of text, the last column has what is left of it.
    for index in range(len(widths)):
        if _span(widths) > limit and not numeric[index]:
            longest_word = max(map(len, " ".join(columns[index]).split()), default=1)
            is_last_text = not any(numeric) and index == len(widths) - 1
            room = limit - _span(widths[:index]) - _GAP if is_last_text else limit // 4
            widths[index] = min(widths[index], max(room, min(longest_word, limit // 2)))
    return widths


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _column_groups(widths: list[int], labels: int, limit: int) -> list[list[int]]:
    """Return runs of columns that fit side by side, each starting with the label columns."""
    groups = [list(range(min(labels, len(widths))))]
    for column in range(labels, len(widths)):
        if len(groups[-1]) > labels and _span([widths[index] for index in (*groups[-1], column)]) > limit:
            groups.append(list(range(labels)))
        groups[-1].append(column)
    return groups


def _print_columns(table: Table, columns: list[int], widths: list[int]) -> None:
    numeric = table.numeric
    for row in filter(None, [table.header, *table.rows]):
        cells = [_wrapped(_printable(row[column]), widths[column]) for column in columns]
        if row is table.header:
            height = max(map(len, cells))
            cells = [[""] * (height - len(lines)) + lines for lines in cells]
        for line in zip_longest(*cells, fillvalue=""):
            padded = [
                text.rjust(widths[column]) if numeric[column] else text.ljust(widths[column])
                for column, text in zip(columns, line, strict=True)
            ]
            click.echo((" " * _GAP).join(padded).rstrip())
