"""Joins the per-sample scores of several benchmarks of the same samples."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.errors import DataError
from chanest_xr.scoring.saving import OUTDATED

_RECEIVER_SETTINGS = {"code_rate": "code rates", "equalizer": "equalisers", "harq": "numbers of HARQ tries"}
_TOLERANCE = 1e-3
"""Two machines' scores agree far better than this."""


def in_order_of(first: xr.Dataset, other: xr.Dataset) -> xr.Dataset | None:
    """Return `other` with its samples in the order of `first`, or None if they are not the same samples."""
    if first.attrs["shape"] != other.attrs["shape"] or first.sizes["sample"] != other.sizes["sample"]:
        return None
    # Joined variants of a recipe repeat their seeds. The input's error tells them apart, and also tells of edits.
    ours, theirs = (np.lexsort([scores["input_mse"], scores["seed"]]) for scores in (first, other))
    order = theirs[np.argsort(ours)]
    aligned = other.isel(sample=order)
    if not np.array_equal(aligned["seed"], first["seed"]):
        return None
    if not np.allclose(aligned["input_mse"], first["input_mse"], rtol=_TOLERANCE, atol=0):
        return None
    examples = np.arange(other.sizes.get("example", 0))
    return aligned if np.array_equal(order[examples], examples) else aligned.drop_dims("example")


def without_outdated(parts: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Drop the scores of an earlier version's receiver, if some part has those of a later one."""
    kept = list(parts)
    for version, outdated in OUTDATED.items():
        if not any(outdated.scores[0] in part and version not in part.attrs["outdated"] for part in parts):
            continue
        names = [prefix + name for prefix in ("", "input_", "true_") for name in outdated.scores]
        names += ["peak_throughput"] if "throughput" in names else []
        for place, part in enumerate(kept):
            if version in part.attrs["outdated"]:
                others = [each for each in part.attrs["outdated"] if each != version]
                kept[place] = part.drop_vars(names).assign_attrs(outdated=others)
    return kept


def join(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """Return one Dataset with every part's estimators. A score that a part lacks is NaN for its estimators."""
    names = Counter(name for part in parts for name in part["estimator"].to_numpy().tolist())
    if repeated := sorted(name for name, count in names.items() if count > 1):
        raise DataError(f"More than one run has {', '.join(repeated)}. Name estimators by passing a mapping.")
    attrs = _joined_attrs(parts, scored=set(names))
    parts = [part.drop_vars("row", errors="ignore") for part in parts]
    own = [part.drop_vars(_shared(part)) for part in parts if part.sizes["estimator"]] or [parts[0]]
    merged = xr.concat(own, "estimator", data_vars="all", coords="minimal", compat="override", join="override")
    for part in parts:
        lacking = [name for name in _shared(part) if name not in merged.variables]
        merged = merged.assign({name: part.variables[name] for name in lacking})
        merged = merged.set_coords([name for name in lacking if name in part.coords])
    merged.attrs = attrs
    return merged


def join_at_a_point(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """Join what several sweeps scored at one point, on the samples that all of them have.

    An estimator that several have is kept once, if its scores agree.
    """
    count = min(part.sizes["sample"] for part in parts)
    first, *others = sorted(parts, key=lambda part: part.sizes["sample"])
    for other in others:
        aligned = in_order_of(first, other.isel(sample=slice(count)))
        if aligned is None:
            raise DataError("They drew different samples there. Give them the same `samples`.")
        both = np.intersect1d(first["estimator"], aligned["estimator"])
        first = join([first, aligned.drop_sel(estimator=[name for name in both if _agree(first, aligned, name)])])
    return first


def _agree(first: xr.Dataset, other: xr.Dataset, estimator: str) -> bool:
    names = [name for name in ("nmse", "ber") if name in first and name in other]
    ours, theirs = (scores[names].sel(estimator=estimator).mean("sample").to_array() for scores in (first, other))
    return np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0, equal_nan=True)


def _shared(part: xr.Dataset) -> list[str]:
    """Return the names of what belongs to the samples, and not to an estimator."""
    return [str(name) for name, variable in part.variables.items() if "estimator" not in variable.dims]


def _joined_attrs(parts: Sequence[xr.Dataset], scored: set[str]) -> dict[str, Any]:
    attrs = dict(parts[0].attrs)
    for part in parts:
        attrs |= {name: value for name, value in part.attrs.items() if attrs.get(name) is None}
    for name, words in _RECEIVER_SETTINGS.items():
        # HARQ limits what an estimator sees, so a run without it does not go with one that has it.
        values = {part.attrs[name] or 0 for part in parts if part.attrs[name] or name == "harq"}
        if len(values) > 1:
            listed = " and ".join(map(str, sorted(values)))
            raise DataError(f"Results with the {words} {listed} cannot be ranked together.")
    for kind in ("errors", "skipped"):
        attrs[kind] = {name: text for part in parts for name, text in part.attrs[kind].items() if name not in scored}
    attrs["outdated"] = sorted({version for part in parts for version in part.attrs["outdated"]})
    # Each estimator keeps its own training selection, in `trained_on`.
    attrs["selections"] = {"test": attrs["selections"]["test"]}
    return attrs
