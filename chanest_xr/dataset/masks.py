"""Which samples have a coordinate that meets one test. Every way of selecting comes down to these."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import BoolArray, TextArray
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.errors import DataError
from chanest_xr.sim.scenarios import category_names
from chanest_xr.sim.splits import SPLITS

Labelled = xr.Dataset | xr.DataArray
COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def sample_count(data: Labelled) -> int:
    if "sample" not in data.dims:
        raise DataError("There is no sample dimension to select from. Keep it by selecting with a list: sample=[3].")
    return data.sizes["sample"]


def columns_of(data: Labelled) -> dict[str, xr.Variable]:
    """Return the variables that hold one value a sample."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    return {str(name): variable for name, variable in variables.items() if variable.dims == ("sample",)}


def _column(data: Labelled, name: str) -> np.ndarray:
    columns = columns_of(data)
    if name not in columns or not has(data, name):
        known = ", ".join(column for column in columns if has(data, column))
        raise DataError(f"Cannot select by {name!r}. The samples have {known or 'no coordinates'}.")
    return columns[name].to_numpy()


def is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "fiub")


def _number(name: str, value: Any) -> float:
    try:
        number = float(_FLAGS.get(value.casefold(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = np.nan
    if np.isnan(number):
        raise DataError(f"{name} is a number, so it cannot be compared with {value!r}.")
    return number


def compare(data: Labelled, name: str, sign: str, limit: Any) -> BoolArray:
    values = _column(data, name)
    if not is_numeric(values):
        raise DataError(f"{name} is text, so it can be compared only with = or !=, not {sign}.")
    return COMPARISONS[sign](values, _number(name, limit))


def _in_range(data: Labelled, name: str, limits: slice) -> BoolArray:
    low = -np.inf if limits.start is None else _number(name, limits.start)
    high = np.inf if limits.stop is None else _number(name, limits.stop)
    if limits.step is not None or low > high:
        raise DataError(f"{name}={limits} is not a range. Give the lower end, then the upper end, and no step.")
    return compare(data, name, ">=", low) & compare(data, name, "<=", high)


def _known_labels(data: Labelled, name: str, values: TextArray) -> set[str]:
    """A label that an earlier selection removed is no mistake, but a misspelt one is."""
    known = {label for label in pd.unique(values) if isinstance(label, str)}
    known.update(SPLITS if name == "split" else ())
    for recipe in recipes_of(data):
        known.update(category_names(recipe).get(name, ()))
    return known


def _spelt_out(name: str, choice: Any, known: set[str]) -> str:
    if isinstance(choice, str) and choice in known:
        return choice
    for label in sorted(known):
        if label.casefold() == str(choice).casefold():
            return label
    raise DataError(f"There is no {name} {choice!r}. Choose from {', '.join(sorted(known))}.")


def matches(data: Labelled, name: str, wanted: Any) -> BoolArray:
    """Return which samples have a value, one of several, or one in a slice that includes both its ends."""
    if isinstance(wanted, slice):
        return _in_range(data, name, wanted)
    values = _column(data, name)
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str) and getattr(wanted, "ndim", 1) > 0
    choices = np.ravel(list(wanted) if several else wanted).tolist()
    if is_numeric(values):
        return np.isin(values, [_number(name, choice) for choice in choices])
    if values.dtype.kind in "OUT":
        known = _known_labels(data, name, values.astype(object, copy=False))
        choices = [_spelt_out(name, choice, known) for choice in choices] if known else choices
    return pd.Index(values, dtype=object, copy=False).isin(choices)


def as_mask(data: Labelled, mask: Any) -> BoolArray:
    """Return a user's mask as a plain array. One that was made on a larger Dataset still means the same samples."""
    if isinstance(mask, xr.DataArray) and mask.dims == ("sample",) and "sample" in mask.indexes:
        labels, wanted = mask.get_index("sample"), data.get_index("sample")
        if not labels.equals(wanted):
            if not labels.is_unique:
                raise DataError("The mask's sample labels repeat, so make it on the very Dataset that it selects from.")
            mask = mask.to_series().reindex(wanted)
    mask = np.asarray(mask)
    count = sample_count(data)
    if mask.dtype != bool or mask.shape != (count,):
        raise DataError(f"A mask must hold one true or false for each of the {count} samples: ds.snr > 20.")
    return mask
