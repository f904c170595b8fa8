"""What a dataset covers, and how its input's NMSE depends on each condition."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis.conditions import CORNER_CONDITIONS, Conditions, corner_limits, in_corner
from chanest_xr.analysis.grouping import Bins, Groups, Scale, group, is_categorical
from chanest_xr.analysis.scanning import RecipeSamples, shared
from chanest_xr.metrics import decibels
from chanest_xr.phy.patterns import EmbeddedPilot, SuperimposedPilots
from chanest_xr.recipe import Recipe

STATISTICS = ("mean", "std", "min", "p5", "p50", "p95", "max")
JOINT_BINS = 5
_MOST_CELLS = 100_000
_SAMPLES_AT_ONCE = 10_000


def summary(samples: pd.DataFrame, conditions: Conditions) -> pd.DataFrame:
    """Return the paper's Table 2, with a row for each numeric condition. Values that are not finite are left out."""
    amounts = {name: condition for name, condition in conditions.items() if not is_categorical(condition)}
    measures = {name: samples[name] for name in ("correlation", "nmse", "nmse_db")}
    rows = {}
    for name, column in {**amounts, **measures}.items():
        numbers = column.to_numpy()
        values = pd.Series(numbers[np.isfinite(numbers)])
        rows[name] = [values.mean(), values.std(), values.min(), *values.quantile([0.05, 0.5, 0.95]), values.max()]
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(STATISTICS)).astype(float)


def counts(samples: pd.DataFrame, conditions: Conditions) -> dict[str, pd.Series]:
    """Return the samples of each category, flag and split."""
    categories = {name: condition for name, condition in conditions.items() if is_categorical(condition)}
    if "split" in samples:
        categories["split"] = xr.DataArray(samples["split"].to_numpy())
    grouped = {name: group(condition, 1) for name, condition in categories.items()}
    return {
        name: pd.Series(groups.counts, pd.Index(groups.labels, name=name), name="count")
        for name, groups in grouped.items()
    }


def pilot_density(parts: list[RecipeSamples]) -> pd.Series | None:
    """Return a port's pilots in a slot, their share of it, and that of all ports, if all samples share their pilots.

    OTFS has one pilot in the frame, and its ports use their guards too. Pilots that share elements with the data, as
    these and superimposed ones do, also have `share_of_power`.
    """
    frame = shared(part.frame and replace(part.frame, payload="none") for part in parts)
    if frame is None:
        return None
    pattern = frame.pilots
    per_port, elements, used = len(pattern.pilot_symbols), pattern.occupied.size, pattern.occupied.mean()
    if isinstance(pattern, EmbeddedPilot):
        per_port, elements, used = 1, prod(frame.shape), (pattern.data_amplitude == 0).mean()
    density = {"pilots_per_port": per_port, "share_per_port": per_port / elements, "share_of_all_ports": used}
    if isinstance(pattern, EmbeddedPilot | SuperimposedPilots):
        density["share_of_power"] = pattern.amplitude**2
    return pd.Series(density)


def joint_coverage(conditions: Conditions) -> xr.DataArray | None:
    """Count the samples by SNR, delay spread and Doppler: in fifths of a range, and at each listed value."""
    names = [name for name in CORNER_CONDITIONS if name in conditions]
    if not names:
        return None
    grouped = [group(conditions[name], JOINT_BINS, whole_scale=True) for name in names]
    if prod(len(groups.labels) for groups in grouped) > _MOST_CELLS:
        grouped = [_in_fifths(conditions[name], groups) for name, groups in zip(names, grouped, strict=True)]
    labels = {name: groups.labels for name, groups in zip(names, grouped, strict=True)}
    shape = tuple(map(len, labels.values()))
    codes = np.array([groups.members.codes for groups in grouped])
    cells = np.ravel_multi_index(tuple(codes[:, (codes >= 0).all(axis=0)]), shape)
    return xr.DataArray(np.bincount(cells, minlength=prod(shape)).reshape(shape), labels, names, "samples")


def _in_fifths(condition: xr.DataArray, groups: Groups) -> Groups:
    scale = Scale.of(condition)
    return groups if len(groups.labels) <= JOINT_BINS else group(condition, scale.edges(*scale.limits, JOINT_BINS))


def empty_cells(joint: xr.DataArray | None) -> pd.DataFrame:
    """Name the cells that hold no sample."""
    if joint is None:
        return pd.DataFrame()
    cells = joint.to_series()
    return cells[cells == 0].index.to_frame(index=False)


def hardest_corner(samples: pd.DataFrame, conditions: Conditions) -> pd.Series | None:
    """Return the corner's limits, count and NMSE, or None if the data has none of its conditions."""
    if not (limits := corner_limits(conditions)):
        return None
    inside = samples[in_corner(conditions, limits)]
    named = {f"{name}_at_{'most' if name == 'snr' else 'least'}": limit for name, limit in limits.items()}
    return pd.Series(
        named
        | {
            "count": len(inside),
            "share": len(inside) / len(samples),
            "db_of_mean_nmse": float(decibels(inside["nmse"].mean())),
            "mean_of_nmse_db": inside["nmse_db"].mean(),
        }
    )


def late_power(parts: list[RecipeSamples]) -> pd.DataFrame | None:
    """Return, by profile, the share of the mean power that arrives more than a cyclic prefix after the first path.

    Profiles whose paths differ from sample to sample are left out.
    """
    found = [shares for part in parts for shares in _late_shares(part)]
    if not found:
        return None
    by_profile = pd.concat(found).groupby(level=0)
    columns = {"mean_share": by_profile.mean(), "max_share": by_profile.max()}
    return pd.DataFrame(columns | {"samples_affected": by_profile.agg(lambda shares: (shares > 0).mean())})


def _late_shares(part: RecipeSamples) -> Iterator[pd.Series]:
    """Yield each sample's share, some at a time, with the profile's name as the index."""
    if part.numerology is None or not {"profile", "delay_spread"} <= set(part.conditions):
        return
    # Imported data names its profiles, and the default recipe has those that the authors' generator can draw.
    sources = (part.recipe or Recipe()).sources
    for name, spreads_ns in part.samples.groupby("profile")["delay_spread"]:
        if name in sources and (profile := sources[name].delay_profile):
            for some in np.array_split(spreads_ns.to_numpy(), -(-len(spreads_ns) // _SAMPLES_AT_ONCE)):
                delays = profile.delays_in_samples(some, part.numerology.sample_rate_hz)
                is_late = delays - delays.min(axis=1, keepdims=True) > part.numerology.prefix
                yield pd.Series(is_late @ profile.powers, [name] * len(some))


def sensitivity(samples: pd.DataFrame, condition: xr.DataArray, bins: Bins = 15) -> pd.DataFrame:
    """Return the count and three averages of NMSE, each named for what it is, for each group of a condition."""
    groups = group(condition, bins)
    grouped = samples[["nmse", "nmse_db"]].groupby(groups.members, observed=False)
    columns = {
        "count": groups.counts,
        "mean_of_db": grouped["nmse_db"].mean().to_numpy(),
        "median_db": grouped["nmse_db"].median().to_numpy(),
        "db_of_mean": decibels(grouped["nmse"].mean().to_numpy()),
    }
    if groups.centres is not None:
        columns["centre"] = groups.centres
    table = pd.DataFrame(columns, pd.Index(groups.labels, name=condition.name))
    table.attrs["log_axis"] = groups.log
    return table
