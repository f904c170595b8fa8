"""Describes samples: the record that results and checkpoints keep of them, and a summary for people."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import BoolArray
from chanest_xr.dataset.identity import Identity, identify, known_identity, seeds_digest, stated_identity
from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.dataset.schema import conditions_of
from chanest_xr.fields import CONDITIONS, FIELDS, IMPAIRMENTS
from chanest_xr.metrics import decibels
from chanest_xr.sizes import readable_size

_MOST_LABELS = 12
_SPANNED = ("split", "profile", "snr", "delay_spread", "doppler")


def _span(values: np.ndarray) -> list[Any]:
    values = values[pd.notna(values)]
    if values.dtype.kind in "fiu":
        return [float(values.min()), float(values.max())] if len(values) else []
    return sorted(set(values.tolist()))


def describe(dataset: xr.Dataset, keep: BoolArray, text: Any = None) -> dict[str, Any]:
    """Record a selection, however it was made: which data, which of its samples, and the conditions that they span.

    Edited data also has the key `edited`, which names what was found changed. A Dataset that is itself a selection
    has the key `part`.
    """
    chosen = dataset if keep.all() else dataset.isel(sample=np.flatnonzero(keep))
    identity = identify(chosen)
    record: dict[str, Any] = {
        "dataset": identity.title,
        "fingerprint": identity.fingerprint,
        "where": None if text is None else str(text),
        "samples": chosen.sizes["sample"],
        "seeds_sha256": seeds_digest(chosen),
    }
    record |= {name: _span(chosen[name].to_numpy()) for name in _SPANNED if name in chosen}
    if identity.part and dataset.sizes["sample"] < identity.samples:
        record["part"] = f"a selection of {dataset.sizes['sample']:,} of its {identity.samples:,} samples"
    return record | ({"edited": list(identity.edited)} if identity.edited else {})


def in_words(record: Mapping[str, Any], role: str = "") -> str:
    """Return a record as in "1,000 test samples of chanest_fr3 (4c7415f0c2a2e1c6) where snr > 20"."""
    samples = " ".join(filter(None, [f"{record['samples']:,}", role, "samples"]))
    narrowed = f" where {record['where']}" if record["where"] else ""
    part = f", from {record['part']}" if "part" in record else ""
    return f"{samples} of {record['dataset']} ({record['fingerprint']}){narrowed}{part}"


def _identity_lines(dataset: xr.Dataset, identity: Identity | None) -> dict[str, str]:
    confirmed = identity or known_identity(dataset)
    identity = confirmed or stated_identity(dataset)
    lines = {
        "name": identity.title if identity.edited else f"{identity.title} ({identity.source})",
        "fingerprint": identity.fingerprint + ("" if confirmed else " (as stated; the values were not checked)"),
        "edited": ", ".join(identity.edited),
        "part": identity.part or "",
    }
    if "library_version" in dataset.attrs:
        lines["made by"] = f"chanest_xr {dataset.attrs['library_version']}, format {dataset.attrs['format_version']}"
    return {label: text for label, text in lines.items() if text}


def _shape_lines(dataset: xr.Dataset) -> dict[str, str]:
    sizes = dataset.sizes
    size = readable_size(sum(tensor.nbytes for tensor in dataset.values()))
    return {
        "samples": f"{sizes.get('sample', 1):,}",
        "grid": " × ".join(f"{sizes.get(dim, 1)} {dim}s" for dim in ("subcarrier", "symbol", "channel")),
        **({"slots": ", ".join(map(str, np.unique(dataset["slot"])))} if "slot" in dataset else {}),
        "antennas": ", ".join(f"{len(np.unique(dataset[side]))} {side}" for side in ("tx", "rx") if side in dataset),
        "tensors": f"{', '.join(map(str, dataset.data_vars))}: {size}",
    }


def _paths_lines(dataset: xr.Dataset) -> dict[str, str]:
    files = [recipe.scenario.paths for recipe in recipes_of(dataset)]
    summaries = dict.fromkeys(file.summary for file in files if file)
    return {"paths": " ".join(summaries)} if summaries else {}


def _spread(name: str, values: pd.Series) -> str:
    """Return the range of an amount, or how many samples have each label."""
    condition = CONDITIONS.get(name)
    if values.dtype.kind in "fiu" and not (condition and condition.categorical):
        units = condition.units if condition else None
        return f"{values.min():.5g} to {values.max():.5g} {units or ''}".rstrip()
    if condition and condition.flag:  # Joining makes flags numbers, with NaN where they do not apply.
        values = values.dropna().astype(bool)
    counts = values.value_counts().sort_index(key=lambda labels: labels.astype(str))
    if len(counts) > _MOST_LABELS:
        return f"{len(counts):,} different values"
    return ", ".join(f"{label} {count:,}" for label, count in counts.items())


def _says_something(dataset: xr.Dataset, name: str) -> bool:
    """The receiver's timing is no setting, and an impairment of zero is none."""
    if name not in dataset or name == "timing_offset" or dataset[name].chunks is not None:
        return False
    return name not in IMPAIRMENTS or bool(dataset[name].any())


def _condition_lines(dataset: xr.Dataset) -> dict[str, str]:
    return {
        FIELDS[name].long_name if name in FIELDS else name: _spread(name, pd.Series(dataset[name].to_numpy()))
        for name in (*conditions_of(dataset), "split")
        if _says_something(dataset, name)
    }


def _quality_lines(dataset: xr.Dataset) -> dict[str, str]:
    if "nmse" not in dataset or "correlation" not in dataset or dataset["nmse"].chunks is not None:
        return {}
    nmse = dataset["nmse"].to_numpy()
    return {
        "input NMSE": f"{decibels(nmse.mean()):.2f} dB (dB of the mean), {decibels(nmse).mean():.2f} dB (mean of dB)",
        "input correlation": f"{dataset['correlation'].to_numpy().mean():.3f} (mean)",
    }


def summarize(dataset: xr.Dataset, identity: Identity | None = None) -> dict[str, str]:
    """Return labelled lines of text.

    The input's quality is left out where it would have to be simulated, or might no longer be that of the tensors.
    """
    lines = _identity_lines(dataset, identity) | _shape_lines(dataset) | _paths_lines(dataset)
    if not dataset.sizes.get("sample"):
        return lines
    return lines | _condition_lines(dataset) | (_quality_lines(dataset) if known_identity(dataset) else {})
