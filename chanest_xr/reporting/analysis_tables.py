"""An `Analysis` as tables. The terminal and the report show the same ones."""

import math
from collections.abc import Iterable

import pandas as pd
import xarray as xr

from chanest_xr.analysis import paper
from chanest_xr.analysis.conditions import axis_label, corner_limits, field_of, varying
from chanest_xr.analysis.overview import Analysis
from chanest_xr.fields import IMPAIRMENTS
from chanest_xr.reporting.rows import Table, number

PAPER_ROW = "  paper"
_MEASURES = {"correlation": "Correlation", "nmse": "NMSE (linear)", "nmse_db": "NMSE (dB)"}
_MOST_EMPTY_CELLS = 125


def _row(label: str, values: Iterable[float], form: str = ".2f") -> list[str]:
    return [label, *(number(value, form) for value in values)]


def heading(analysis: Analysis) -> str:
    identity = analysis.identity
    return f"{identity.title} ({identity.fingerprint}): {identity.part or f'{identity.samples:,} samples'}"


def summary(analysis: Analysis) -> Table:
    beside_paper = paper.has_paper_conditions(analysis.dataset, analysis.identity)
    rows = []
    for name, values in analysis.summary.dropna(how="all").iterrows():
        # An impairment that the recipe leaves out is there all the same, as zeros.
        if name in IMPAIRMENTS and values["min"] == values["max"] == 0:
            continue
        form = ".3g" if 0 < values.abs().max() < 0.5 else ".2f"
        rows.append(_row(_MEASURES.get(name) or axis_label(name, analysis.snr_kind), values, form))
        if beside_paper and name in paper.TABLE_2.index:
            rows.append(_row(PAPER_ROW, paper.TABLE_2.loc[name]))
    notes = [analysis.notes.get("nmse", "The mean of NMSE (dB) is a mean of dB values.")]
    if beside_paper and any(part.recipe and part.recipe.label == "all_paths" for part in analysis.parts):
        notes.append("These labels hold every path. The paper's heavier NMSE tail is matched by chanest_fr3_paper.")
    header = ["", "Mean", "Std", "Min", "P5", "P50", "P95", "Max"]
    return Table(header, rows, "Summary, as in Table 2 of the ChanEst paper", notes=notes)


def coverage(analysis: Analysis) -> Table:
    facts = {
        axis_label(name): ", ".join(f"{label} {count:,}" for label, count in counts.items())
        for name, counts in analysis.counts.items()
    }
    if "position" in analysis.samples:
        facts["Positions"] = " ".join(
            [f"{analysis.samples['position'].nunique():,} are in use.", *analysis.paths_files]
        )
    if (density := analysis.pilot_density) is not None:
        facts["Pilots"] = (
            f"{density['pilots_per_port']:.0f} a port, {density['share_per_port']:.2%} of the grid; "
            f"all ports use {density['share_of_all_ports']:.2%}"
        ) + (f", and {density['share_of_power']:.0%} of the power" if "share_of_power" in density else "")
    if analysis.joint_coverage is not None and analysis.joint_coverage.size > 1:
        facts["Joint coverage"] = _joint_coverage(analysis.joint_coverage)
    if analysis.hardest_corner is not None:
        facts |= _corner_facts(analysis.hardest_corner, corner_limits(analysis.conditions))
    return Table([], [list(fact) for fact in facts.items()], "Coverage")


def _joint_coverage(joint: xr.DataArray) -> str:
    sides = " × ".join(f"{size} of {field_of(str(name)).long_name}" for name, size in joint.sizes.items())
    return (
        f"{int((joint > 0).sum()):,} of {joint.size:,} cells ({sides}) are filled, "
        f"with {int(joint.min()):,} to {int(joint.max()):,} samples a cell"
    )


def _corner_facts(corner: pd.Series, limits: dict[str, float]) -> dict[str, str]:
    sides = [
        f"{field_of(name).long_name} {'≤' if name == 'snr' else '≥'} {limit:.5g} {field_of(name).units}"
        for name, limit in limits.items()
    ]
    facts = {"Hardest corner": f"{', '.join(sides)}: {corner['count']:,.0f} of the samples ({corner['share']:.1%})"}
    if not math.isnan(corner["db_of_mean_nmse"]):
        facts["Corner's NMSE"] = (
            f"{corner['db_of_mean_nmse']:.2f} dB (dB of the mean), {corner['mean_of_nmse_db']:.2f} dB (mean of dB)"
        )
    return facts


def empty_cells(analysis: Analysis) -> Table:
    cells = analysis.empty_cells
    rows = cells[:_MOST_EMPTY_CELLS].to_numpy().tolist()
    notes = [f"These are the first {len(rows)}. The JSON has them all."] if len(rows) < len(cells) else []
    header = [axis_label(name) for name in cells.columns]
    return Table(header, rows, f"Empty cells: {len(cells):,}", labels=len(header), notes=notes)


def late_power(analysis: Analysis) -> Table:
    shares = pd.DataFrame() if analysis.late_power is None else analysis.late_power
    rows = [_row(str(profile), values, ".1%") for profile, values in shares.iterrows()]
    header = ["Profile", "Mean share", "Largest share", "Samples affected"]
    return Table(header, rows, "Power that arrives after the cyclic prefix")


def sensitivities(analysis: Analysis) -> list[Table]:
    """Return the input's NMSE by each condition that varies."""
    names = varying(analysis.conditions) if analysis.scan.extremes else []
    return [_sensitivity(analysis, name) for name in names]


def _sensitivity(analysis: Analysis, name: str) -> Table:
    rows = [
        [str(label), *_row(f"{row['count']:,.0f}", row[["mean_of_db", "median_db", "db_of_mean"]])]
        for label, row in analysis.sensitivity[name].iterrows()
    ]
    header = [axis_label(name, analysis.snr_kind), "Samples", "Mean of dB", "Median (dB)", "dB of the mean"]
    return Table(header, rows, f"Input NMSE by {field_of(name).long_name}")


def predictability(analysis: Analysis) -> Table:
    title = "Predictability of NMSE in dB, on held-out samples"
    if (found := analysis.predictability) is None:
        return Table([], [["Not computed", analysis.notes["predictability"]]], title)
    models = ["ensemble", "tree"]
    scores = found.scores.loc[models].T
    header = ["", "Boosted trees", "Single tree"]
    rows = [_row(label, row, ".3f") for label, row in zip(["R²", "RMSE (dB)", "MAE (dB)"], scores.values, strict=True)]
    for name, falls in found.importance[models].iterrows():
        rows.append(_row(f"Importance of {field_of(name).long_name}", falls, ".3f"))
    if paper.has_paper_conditions(analysis.dataset, analysis.identity):
        header.append("Paper")
        theirs = [*paper.PREDICTABILITY.values(), *[math.nan] * len(found.importance)]
        rows = [[*row, number(value)] for row, value in zip(rows, theirs, strict=True)]
    return Table(header, rows, title)


def checks(analysis: Analysis) -> Table:
    return Table(["Check", "Status", "Detail"], analysis.checks.reset_index().to_numpy().tolist(), "Checks")
