"""Chooses samples by predicates such as `snr > 20`, by masks, by keywords or by a line of text."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_, or_
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import BoolArray, TextArray
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.recipes import recipes_of
from chanest_xr.errors import DataError
from chanest_xr.fields import COORDINATES
from chanest_xr.sim.scenarios import category_names
from chanest_xr.sim.splits import SPLITS

Labelled = xr.Dataset | xr.DataArray
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SPELLING = "Join tests with & and |, each in parentheses, and negate with ~: (snr > 0) & (snr < 9)."
DatasetOrArray = TypeVar("DatasetOrArray", xr.Dataset, xr.DataArray)

# A joining word counts only before another test, since a profile's name may hold one.
_BEFORE_A_TEST = r"(?=\s*\w+\s*[<>=!])"
_OR = re.compile(rf"(?:\s+or\s+|\|+){_BEFORE_A_TEST}", re.IGNORECASE)
_AND = re.compile(rf"(?:\s+and\s+|&+|,){_BEFORE_A_TEST}", re.IGNORECASE)
_TEST = re.compile(r"\s*([^\W\d]\w*)\s*(<=|>=|!=|==|<|>|=)\s*(\S.*?)\s*")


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
    return _COMPARISONS[sign](values, _number(name, limit))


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


@dataclass(frozen=True, repr=False)
class Predicate:
    """A test of each sample. Calling it on a Dataset or an array gives the mask."""

    text: str
    mask: Callable[[Any], BoolArray]

    __array_ufunc__ = None  # NumPy then leaves `array & predicate` to us.

    def __repr__(self) -> str:
        return self.text

    def __call__(self, data: xr.Dataset | xr.DataArray) -> xr.DataArray:
        return xr.DataArray(self.mask(data), dims="sample")

    def _joined(self, sign: str, join: Callable[[Any, Any], Any], other: Any) -> "Predicate":
        if isinstance(other, Term) or not (isinstance(other, Predicate) or np.ndim(other) == 1):
            raise DataError(_SPELLING)
        if not isinstance(other, Predicate):
            other = Predicate("a mask", partial(as_mask, mask=other))
        return Predicate(f"({self}) {sign} ({other})", partial(_join, join, self.mask, other.mask))

    def __and__(self, other: Any) -> "Predicate":
        return self._joined("&", operator.and_, other)

    def __or__(self, other: Any) -> "Predicate":
        return self._joined("|", operator.or_, other)

    def __invert__(self) -> "Predicate":
        return Predicate(f"~({self})", partial(_negate, self.mask))

    def __rand__(self, other: Any) -> NoReturn:
        raise DataError(f"Put the mask last: ({self}) & mask." if np.ndim(other) else _SPELLING)

    __ror__ = __rand__

    def __bool__(self) -> NoReturn:
        raise DataError(f"Python cannot apply `and`, `or`, `not` or 0 < x < 9 to {self}. {_SPELLING}")


def _join(join: Callable[[Any, Any], Any], left: Callable[[Any], Any], right: Callable[[Any], Any], data: Any) -> Any:
    return join(left(data), right(data))


def _negate(mask: Callable[[Any], BoolArray], data: Any) -> BoolArray:
    return ~mask(data)


class Term:
    """Stands for a coordinate of the samples. Comparing it gives a `Predicate`."""

    __array_ufunc__ = None  # NumPy then leaves `np.float64(20) < snr` to us.

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def compared(self, sign: str, value: Any) -> Predicate:
        """Return the test with one of the signs <, <=, > and >=."""
        return Predicate(f"{self} {sign} {value}", partial(compare, name=self.name, sign=sign, limit=value))

    def isin(self, values: Any) -> Predicate:
        """Return the test for a value, for any of several, or for a slice that includes both its ends."""
        return Predicate(f"{self}.isin({values!r})", partial(matches, name=self.name, wanted=values))

    def __lt__(self, value: Any) -> Predicate:
        return self.compared("<", value)

    def __le__(self, value: Any) -> Predicate:
        return self.compared("<=", value)

    def __gt__(self, value: Any) -> Predicate:
        return self.compared(">", value)

    def __ge__(self, value: Any) -> Predicate:
        return self.compared(">=", value)

    def __eq__(self, value: Any) -> Predicate:  # type: ignore[override]
        return Predicate(f"{self} == {value}", self.isin(value).mask)

    def __ne__(self, value: Any) -> Predicate:  # type: ignore[override]
        return Predicate(f"{self} != {value}", (~self.isin(value)).mask)

    __hash__ = object.__hash__

    def _needs_comparing(self, *_: Any) -> NoReturn:
        raise DataError(f"{self} must be compared with a value. {_SPELLING}")

    __and__ = __rand__ = __or__ = __ror__ = __invert__ = __bool__ = _needs_comparing


def __getattr__(name: str) -> Term:
    """Give the term of each coordinate in the table, so that `from chanest_xr import snr` follows it."""
    if name not in COORDINATES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Term(name)


def _parse_test(test: str, text: str) -> Predicate:
    if not (match := _TEST.fullmatch(test)):
        raise DataError(
            f"Cannot read the selection {text!r}. Write it like 'snr > 0 and snr < 9 and profile = TDL-A,TDL-B', "
            "with no parentheses."
        )
    name, sign, value = match.groups()
    if sign in _COMPARISONS:
        return Term(name).compared(sign, value)
    listed = Term(name).isin([choice.strip(" '\"") for choice in value.split(",")])
    return ~listed if sign == "!=" else listed


def _parse(text: str) -> Predicate:
    """Read a text such as `doppler < 2500 and profile = TDL-A,TDL-B`. `and` binds before `or`. It is never run."""
    alternatives = [reduce(and_, [_parse_test(test, text) for test in _AND.split(part)]) for part in _OR.split(text)]
    return reduce(or_, alternatives)


def where(data: Labelled, test: Any) -> BoolArray:
    """Return which samples meet a predicate, a text or a mask."""
    sample_count(data)
    if isinstance(test, Term):
        raise DataError(f"{test} must be compared with a value, as in snr > 20.")
    if isinstance(test, str):
        test = _parse(test)
    return test.mask(data) if isinstance(test, Predicate) else as_mask(data, test)


def select(data: DatasetOrArray, tests: Sequence[Any], conditions: Mapping[str, Any]) -> DatasetOrArray:
    """Return the samples that meet every test and condition. A condition is a value, a list or an inclusive slice."""
    keep = np.ones(sample_count(data), bool)
    for test in tests:
        keep &= where(data, test)
    for name, wanted in conditions.items():
        keep &= matches(data, name, wanted)
    return data.isel(sample=np.flatnonzero(keep))


def in_split(dataset: xr.Dataset, split: str) -> BoolArray:
    """Return which samples are in a split. Refuse a split that has none."""
    keep = matches(dataset, "split", split)
    if not keep.any():
        raise DataError(f"The dataset or selection has no samples in its {split} split.")
    return keep
