"""Everything that `chanest stats` and the report say about a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis import coverage
from chanest_xr.analysis.checks import FAILED, run_checks
from chanest_xr.analysis.conditions import (
    RECEIVER_CONDITIONS,
    Conditions,
    described_conditions,
    is_identifier,
    receiver_condition,
    snr_kind_of,
)
from chanest_xr.analysis.predictability import Predictability, feature_names, predictability, why_unpredictable
from chanest_xr.analysis.scanning import RecipeSamples, Scan, samples_by_recipe, scan
from chanest_xr.dataset.identity import Identity, identify
from chanest_xr.dataset.labels import has
from chanest_xr.opening import Data, open_dataset
from chanest_xr.progress import Progress
from chanest_xr.store.files import without_nan

_LABELS = ("split", "seed", "position")


@dataclass(frozen=True, repr=False)
class Analysis:
    """What `analyze` found. A part that the data cannot give is None, and `notes` says why.

    NMSE is that of `h_input`, measured from the tensors on the symbols that are scored.

    Attributes
    ----------
    identity
        What the samples are, with any overrides, selections, edits and joins.
    samples
        One row a sample, with its conditions, NMSE and correlation.
    summary
        The ChanEst paper's Table 2: mean, standard deviation, extremes and percentiles of each numeric condition.
    counts
        The samples of each category, flag and split.
    pilot_density
        The pilots' share of the grid.
    joint_coverage, empty_cells
        The samples by SNR, delay spread and Doppler, in fifths of each range, and the cells that have none. A range is
        the recipe's, on its own scale. Where no recipe states one, it is the observed range.
    hardest_corner
        The limits, count and NMSE of the lowest fifth of SNR with the highest fifths of delay spread and Doppler.
    late_power
        The share of power that arrives more than a cyclic prefix after the first path, for profiles with fixed paths.
    sensitivity
        By condition: count and NMSE in 15 bins. `mean_of_db` follows typical samples, and `db_of_mean` the worst.
    checks
        Each check's status and detail.
    """

    dataset: xr.Dataset
    identity: Identity
    parts: list[RecipeSamples]
    conditions: Conditions
    scan: Scan
    samples: pd.DataFrame
    summary: pd.DataFrame
    counts: dict[str, pd.Series]
    pilot_density: pd.Series | None
    joint_coverage: xr.DataArray | None
    empty_cells: pd.DataFrame
    hardest_corner: pd.Series | None
    late_power: pd.DataFrame | None
    sensitivity: dict[str, pd.DataFrame]
    checks: pd.DataFrame
    notes: dict[str, str]
    seed: int

    def __repr__(self) -> str:
        return f"{self.identity.title}\n{self.summary.round(2)}\n\n{self.checks['status'].to_string()}"

    @cached_property
    def predictability(self) -> Predictability | None:
        """How well a single tree and boosted trees predict NMSE in dB from the conditions.

        They are fitted when first asked for, on at most 100,000 samples, and scored on a 20% hold-out: of whole
        positions, if the data has them. It is None below 100 samples, or when nothing varies.
        """
        return None if "predictability" in self.notes else predictability(self.samples, self.conditions, self.seed)

    @property
    def failed_checks(self) -> list[str]:
        return list(self.checks.index[self.checks["status"] == FAILED])

    @property
    def snr_kind(self) -> str | None:
        """With several layers, whose power the SNR counts: `per layer` or `all layers`."""
        return snr_kind_of(part.recipe for part in self.parts)

    @property
    def paths_files(self) -> list[str]:
        """A sentence on each file of paths behind the samples, which says how many of its positions were skipped."""
        files = [part.recipe.scenario.paths for part in self.parts if part.recipe]
        return list(dict.fromkeys(file.summary for file in files if file))

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that are valid JSON. What is missing or not finite is None."""
        plain = {
            "name": self.identity.title,
            "fingerprint": self.identity.fingerprint,
            "edited": self.identity.edited,
            "part": self.identity.part,
            "samples": len(self.samples),
            "snr_kind": self.snr_kind,
            "summary": self.summary.to_dict("index"),
            "counts": {name: counts.to_dict() for name, counts in self.counts.items()},
            "paths_files": self.paths_files,
            "pilot_density": None if self.pilot_density is None else self.pilot_density.to_dict(),
            "empty_cells": self.empty_cells.to_dict("records"),
            "hardest_corner": None if self.hardest_corner is None else self.hardest_corner.to_dict(),
            "late_power": None if self.late_power is None else self.late_power.to_dict("index"),
            "sensitivity": {name: _records(table) for name, table in self.sensitivity.items()},
            "predictability": self._predictability_dict(),
            "checks": self.checks.to_dict("index"),
            "notes": self.notes,
        }
        return dict(without_nan(plain))

    def _predictability_dict(self) -> dict[str, Any]:
        if (found := self.predictability) is None:
            importance = dict.fromkeys(feature_names(self.conditions))
            return {"r2": None, "rmse_db": None, "mae_db": None, "importance": importance}
        by_model = {
            name: scores.to_dict() | {"importance": found.importance[name].to_dict()}
            for name, scores in found.scores.iterrows()
        }
        return {**by_model["ensemble"], "single_tree": by_model["tree"], "held_out": len(found.held_out)}


def analyze(
    data: Data | Analysis,
    *,
    seed: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Analysis:
    """Analyse a dataset in one pass over its tensors, on the active Dask cluster or on all cores.

    Parameters
    ----------
    data
        A Dataset, which may be selected, joined, edited or your own; or a store, a pipeline or a recipe.
    seed
        Picks the regression trees' hold-out.
    storage_options
        For fsspec, if `data` is a URL.
    progress
        False hides the bar. A function is called with the samples done and their total.
    """
    if isinstance(data, Analysis):
        return data
    dataset = open_dataset(data, storage_options=storage_options)
    scanned = scan(dataset, progress)
    conditions = {name: one for name, one in described_conditions(dataset).items() if not is_identifier(one)}
    for name in filter(scanned.measured.__contains__, RECEIVER_CONDITIONS):
        conditions[name] = receiver_condition(name, scanned.measured[name].to_numpy())
    samples = _sample_table(dataset, conditions, scanned)
    parts = samples_by_recipe(dataset, samples, conditions)
    joint = coverage.joint_coverage(conditions)
    notes = {} if "h_true" in dataset else {"nmse": "The data has no h_true, so there is no NMSE to measure."}
    if obstacle := why_unpredictable(samples, conditions):
        notes["predictability"] = obstacle
    return Analysis(
        dataset=dataset,
        identity=identify(dataset),
        parts=parts,
        conditions=conditions,
        scan=scanned,
        samples=samples,
        summary=coverage.summary(samples, conditions),
        counts=coverage.counts(samples, conditions),
        pilot_density=coverage.pilot_density(parts),
        joint_coverage=joint,
        empty_cells=coverage.empty_cells(joint),
        hardest_corner=coverage.hardest_corner(samples, conditions),
        late_power=coverage.late_power(parts),
        sensitivity={name: coverage.sensitivity(samples, condition) for name, condition in conditions.items()},
        checks=run_checks(dataset, samples, parts),
        notes=notes,
        seed=seed,
    )


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(table.index.name): label} | row for label, row in table.to_dict("index").items()]


def _sample_table(dataset: xr.Dataset, conditions: Conditions, scanned: Scan) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {"sample": dataset["sample"].to_numpy()}
    columns |= {name: condition.to_numpy() for name, condition in conditions.items()}
    columns |= {name: dataset[name].to_numpy() for name in _LABELS if has(dataset, name)}
    return pd.DataFrame(columns | dict(scanned.measured.items()), copy=False)
