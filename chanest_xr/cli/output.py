"""Terminal output. Results go to stdout and progress to stderr. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click


def print_table(rows: Iterable[Sequence[str]], align_numbers: bool = False) -> None:
    """Print aligned columns. No cell is cut or wrapped, so the output can be searched and pasted."""
    rows = [["".join(c if c.isprintable() else "?" for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        padded = [
            cell.rjust(width) if align_numbers and i else cell.ljust(width) for i, (cell, width) in enumerate(cells)
        ]
        click.echo("  ".join(padded).rstrip())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the work done and the total. The bar appears at its first call."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn(label, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)

    def update(done: int, total: int) -> None:
        if not bar.task_ids:
            bar.add_task(label, completed=done, total=total)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield update
    finally:
        if bar.task_ids:
            bar.stop()
