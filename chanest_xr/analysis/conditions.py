"""The conditions that a Dataset has, how each was drawn, and the hardest corner."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.analysis.grouping import Scale, is_categorical, looks_logarithmic
from chanest_xr.arrays import BoolArray, FloatArray
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.schema import MEASURED, conditions_of
from chanest_xr.fields import CONDITIONS, FIELDS, Field
from chanest_xr.recipe import Recipe, Span, bounds, hardest_fifth

Conditions = dict[str, xr.DataArray]
CORNER_CONDITIONS = ("snr", "delay_spread", "doppler")
"""The three that the ChanEst paper spans: its hardest corner and the joint coverage are of these."""
RECEIVER_CONDITIONS = [name for name in MEASURED.names or () if name in CONDITIONS]
"""What the receiver arrives at. In a lazy simulation, knowing these costs as much as the tensors do."""
_MOST_OWN_LABELS = 25


def field_of(name: str) -> Field:
    """Return a coordinate's row of the table. A user's own goes by its name."""
    return FIELDS.get(name) or Field(name, name)


def long_name(name: str) -> str:
    """Return a coordinate's name as it starts a line, as in "Delay spread"."""
    words = field_of(name).long_name
    return words[0].upper() + words[1:] if name in FIELDS else words


def axis_label(name: str, snr_kind: str | None = None) -> str:
    """Return a coordinate's name and unit, as in "Delay spread (ns)" or "SNR, per layer (dB)"."""
    words = f"{long_name(name)}, {snr_kind}" if name == "snr" and snr_kind else long_name(name)
    units = field_of(name).units
    return f"{words} ({units})" if units else words


def snr_kind_of(recipes: Iterable[Recipe | None]) -> str | None:
    """Say whose power the SNR counts, if there are several layers."""
    layered = [recipe for recipe in recipes if recipe and recipe.layers > 1]
    kinds = {"all layers" if recipe.antennas.transmit_power == "total" else "per layer" for recipe in layered}
    return " or ".join(sorted(kinds)) or None


def described_conditions(dataset: xr.Dataset, keep: BoolArray | slice = slice(None)) -> Conditions:
    """Return each condition that a Dataset has, for the kept samples, in memory and ready for `group`.

    A numeric one has its `Scale` in its attributes. They are plain values, so they survive in saved results.
    `RECEIVER_CONDITIONS` are left out: read them along with the tensors, and pass them to `receiver_condition`.
    """
    parts = by_recipe(dataset)
    described = {}
    for name in conditions_of(dataset):
        if name in RECEIVER_CONDITIONS:
            continue
        condition = xr.DataArray(dataset[name].to_numpy(), dims="sample", name=name, attrs=field_of(name).attrs)
        if not is_categorical(condition):
            values = condition.to_numpy().astype(float)
            scales = [_scale(dataset, name, values[positions], recipe) for recipe, positions in parts]
            condition.attrs |= _joined(scales).attrs
        described[name] = condition[keep]
    return described


def receiver_condition(name: str, values: np.ndarray) -> xr.DataArray:
    """Return the values of one of `RECEIVER_CONDITIONS`, ready for `group`."""
    scale = Scale.guess(values.astype(float), name, may_be_listed=False)
    return xr.DataArray(values, dims="sample", name=name, attrs={**FIELDS[name].attrs, **scale.attrs})


def _scale(dataset: xr.Dataset, name: str, values: FloatArray, recipe: Recipe | None) -> Scale:
    """Return the scale of one recipe's values. The recipe is believed only as far as the values bear it out."""
    values = values[np.isfinite(values)]
    drawn = recipe.conditions.get(name) if recipe else None
    if isinstance(drawn, tuple) and len(levels := np.unique(values)) <= len(drawn):
        listed = np.unique(drawn) if np.isin(levels, drawn).all() else levels
        return Scale(listed.tolist(), [], looks_logarithmic(listed, name))
    # What is measured from a file's paths repeats when the positions do, but is no list.
    is_of_a_position = drawn is None and recipe is not None and recipe.scenario.paths is not None
    guessed = Scale.guess(values, name, may_be_listed=not is_of_a_position)
    span = bounds(drawn) if isinstance(drawn, Span) else dataset.attrs.get(f"{name}_range")
    if span is None or span[0] == span[1]:
        return guessed
    contradicted = len(guessed.listed) > 1 or ((values < span[0]) | (values > span[1])).any()
    if contradicted:
        return guessed
    log = drawn.scale == "log" if isinstance(drawn, Span) else guessed.log
    return Scale([], [float(end) for end in span], log)


def _joined(scales: list[Scale]) -> Scale:
    listed = sorted({value for scale in scales for value in scale.listed})
    ends = [end for scale in scales for end in scale.span]
    if ends:
        return Scale(listed, [min(ends), max(ends)], all(scale.log for scale in scales if scale.span))
    return Scale(listed, [], any(scale.log for scale in scales))


def varying(conditions: Mapping[str, xr.DataArray]) -> list[str]:
    """Name the conditions that are worth a panel or a table.

    Left out are the receiver's, fixed ones, identifiers, and those that restate an earlier one, as speed does Doppler.
    """
    names: list[str] = []
    for name, condition in conditions.items():
        if name in RECEIVER_CONDITIONS or len(pd.unique(condition.to_numpy())) < 2 or is_identifier(condition):
            continue
        if not any(_restates(condition, conditions[earlier]) for earlier in names):
            names.append(name)
    return names


def is_identifier(condition: xr.DataArray) -> bool:
    """Say whether a user's own coordinate has too many labels to tabulate, as file names and dates do."""
    is_own_category = condition.name not in CONDITIONS and is_categorical(condition)
    return is_own_category and len(pd.unique(condition.to_numpy())) > _MOST_OWN_LABELS


def _restates(condition: xr.DataArray, other: xr.DataArray) -> bool:
    """Say whether two amounts are in one fixed ratio."""
    if is_categorical(condition) or is_categorical(other):
        return False
    first, second = condition.to_numpy().astype(float), other.to_numpy().astype(float)
    with np.errstate(all="ignore"):
        return bool(np.allclose(first / np.abs(first).max(), second / np.abs(second).max(), rtol=1e-6, atol=0))


def corner_limits(conditions: Conditions) -> dict[str, float]:
    """Return where the hardest fifth of each condition's range begins, for those of the corner that the data has."""
    limits = {}
    for name in filter(conditions.__contains__, CORNER_CONDITIONS):
        scale = Scale.of(conditions[name])
        if np.isfinite(scale.limits).all():
            low, high = scale.limits
            whole = Span(min=low, max=high, scale="log" if scale.log and scale.span and low > 0 else None)
            fifth = bounds(hardest_fifth(whole, lowest=name == "snr"))
            limits[name] = fifth[1] if name == "snr" else fifth[0]
    return limits


def in_hardest_corner(dataset: xr.Dataset) -> BoolArray:
    """Say which samples have an SNR in the lowest fifth of its range, and delay spread and Doppler in the highest.

    Joined data has the ranges of all its parts. A condition that the data lacks is left out; with none of the three,
    there is no corner.
    """
    conditions = described_conditions(dataset)
    limits = corner_limits(conditions)
    return in_corner(conditions, limits) if limits else np.zeros(dataset.sizes["sample"], bool)


def in_corner(conditions: Conditions, limits: Mapping[str, float]) -> BoolArray:
    values = {name: conditions[name].to_numpy() for name in limits}
    sides = [values[name] <= limit if name == "snr" else values[name] >= limit for name, limit in limits.items()]
    return np.all(sides, axis=0)
