"""The report on a dataset."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from chanest_xr.analysis.overview import Analysis, analyze
from chanest_xr.analysis.scanning import shared
from chanest_xr.dataset.labels import antennas_of
from chanest_xr.errors import ChanestError
from chanest_xr.opening import Data
from chanest_xr.phy.frame import Frame
from chanest_xr.progress import Progress
from chanest_xr.reporting import analysis_tables as tables
from chanest_xr.reporting import figures
from chanest_xr.reporting.page import Page
from chanest_xr.reporting.rows import Table
from chanest_xr.store.files import check_destination, write_file

FIGURES = {
    "pilot_pattern": ("Where the pilots and the data are, on a part of the grid.", 2),
    "condition_histograms": ("The conditions that vary.", 3),
    "power_delay_profile": ("The labels' power by delay. Delays that differ by a whole FFT length coincide.", None),
    "quality_distributions": ("How well the input matches the label, over all links.", 4),
    "nmse_by_condition": ("The input's NMSE by condition.", 5),
    "predicted_nmse": ("NMSE predicted from the conditions, on held-out samples.", 6),
    "best_and_worst": ("Magnitude on the first link, for the best and the worst input.", 7),
    "delay_doppler": ("One OTFS frame on the first link. The input comes from the pilot's echoes in the guard.", None),
}
"""Each function's caption, and its number in the ChanEst paper."""


def report(
    data: Data | Analysis,
    output: str | os.PathLike[str] = "report.html",
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Analysis:
    """Write a dataset's tables, checks and figures as one HTML file that works offline, and return its analysis.

    `data`, `storage_options` and `progress` are as for `analyze`. Given an `Analysis`, it does not scan the data again.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ChanestError(f"The report is a web page, so it needs a file name that ends in .html, not {path}.")
    check_destination(output)
    analysis = analyze(data, storage_options=storage_options, progress=progress)
    page = Page("Dataset report", analysis.identity.title)
    for add_section in (_add_facts, _add_checks, _add_coverage, _add_quality, _add_recipes):
        add_section(page, analysis)
    write_file(path, page.html().encode())
    return analysis


def _draw(page: Page, analysis: Analysis, *names: str) -> None:
    for name in names:
        page.figure(partial(getattr(figures, name), analysis), *FIGURES[name])


def _add_facts(page: Page, analysis: Analysis) -> None:
    identity, sizes = analysis.identity, analysis.dataset.sizes
    tx, rx = antennas_of(analysis.dataset)
    facts = {
        "Fingerprint": identity.fingerprint,
        "Source": f"{identity.source}: {', '.join(identity.edited)}" if identity.edited else identity.source,
        "Samples": identity.part or f"{len(analysis.samples):,}",
        "Grid": f"{sizes['subcarrier']} × {sizes['symbol']} (subcarriers × symbols)",
        "Antennas": f"{len(tx)} transmit, {len(rx)} receive",
    }
    if frame := shared(part.frame for part in analysis.parts):
        facts |= _frame_facts(frame, len(tx), len(rx))
    page.table(Table([], [list(fact) for fact in facts.items()]))


def _frame_facts(frame: Frame, layers: int, rx: int) -> dict[str, str]:
    """Return what sets a frame apart from one whole slot of OFDM without a precoder."""
    facts = {"Waveform": "OTFS"} if frame.waveform == "otfs" else {}
    if precoding := frame.precoding:
        facts["Antennas"] = f"{precoding.antennas} transmit, {rx} receive"
        facts["Precoding"] = f"{precoding.kind}, in bundles of {precoding.bundle} subcarriers; layers: {layers}"
    if len(frame.slots + frame.ahead) > 1:
        facts["Slots received"] = ", ".join(map(str, frame.slots))
    if frame.ahead:
        facts["Slots predicted"] = ", ".join(map(str, frame.ahead))
    if not frame.scored.all():
        facts["NMSE"] = f"on the {frame.scored.sum()} symbols that are scored"
    return facts


def _add_checks(page: Page, analysis: Analysis) -> None:
    page.add("heading", "Checks")
    if analysis.failed_checks:
        page.add("alert", f"Failed: {', '.join(analysis.failed_checks)}.")
    page.table(replace(tables.checks(analysis), title=""))


def _add_coverage(page: Page, analysis: Analysis) -> None:
    page.add("heading", "What it holds")
    page.table(tables.summary(analysis))
    page.table(tables.coverage(analysis))
    page.table(tables.empty_cells(analysis), folded=True)
    _draw(page, analysis, "pilot_pattern", "condition_histograms")
    page.table(tables.late_power(analysis))
    _draw(page, analysis, "power_delay_profile")


def _add_quality(page: Page, analysis: Analysis) -> None:
    page.add("heading", "Quality of the input")
    _draw(page, analysis, "quality_distributions", "nmse_by_condition")
    for table in tables.sensitivities(analysis):
        page.table(table, folded=True)
    page.table(tables.predictability(analysis))
    if analysis.predictability:
        _draw(page, analysis, "predicted_nmse")
    _draw(page, analysis, "best_and_worst")
    if any(part.frame and part.frame.waveform == "otfs" for part in analysis.parts):
        _draw(page, analysis, "delay_doppler")


def _add_recipes(page: Page, analysis: Analysis) -> None:
    page.add("heading", "Recipe" if len(analysis.parts) == 1 else "Recipes")
    if analysis.identity.edited:
        page.add("note", "The values were edited after they were made, so no recipe gives them.")
    for part in analysis.parts:
        count = f"{len(part.samples):,}"
        if part.recipe is None:
            page.add("note", f"{count} samples have no recipe.")
            continue
        page.add("note", f"{count} of the {part.recipe.samples:,} samples of {part.name}:")
        page.add("code", part.recipe.to_yaml())
