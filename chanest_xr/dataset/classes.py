"""xarray's Dataset and DataArray, with a `sel` that also takes `snr > 20`. They hold no state of their own."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import xarray as xr

from chanest_xr.dataset.selection import columns_of, select

_BINARY_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge")
# These hand back whatever object the user gives them, which is not ours to change.
_PASS_THROUGH = ("pipe", "get")


class _Selects:
    __slots__ = ()

    def sel(
        self: Any,
        indexers: Any = None,
        method: str | None = None,
        tolerance: Any = None,
        drop: bool = False,
        **labels: Any,
    ) -> Any:
        """Select as xarray does, or by the samples' conditions.

        `ds.sel(snr > 20)`, `ds.sel(ds.snr > 20)`, `ds.sel("snr > 20 and profile = TDL-A")` and
        `ds.sel(snr=slice(20, None), profile=["TDL-A", "TDL-B"])` each keep the samples that match, in their order.
        The `sample` dimension stays, however few match.
        """
        tests = []
        if isinstance(indexers, Mapping):
            labels = {**indexers, **labels}
        elif indexers is not None:
            tests.append(indexers)
        columns = set() if method else columns_of(self).keys() - self.xindexes.keys()
        conditions = {name: label for name, label in labels.items() if name in columns}
        others = {name: label for name, label in labels.items() if name not in conditions}
        # xarray's part goes first, since it may be a mask or a list of all the samples.
        data = super().sel(others, method, tolerance, drop)  # type: ignore[misc]
        return select(data, tests, conditions) if tests or conditions else data


class Dataset(_Selects, xr.Dataset):
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        """Index as xarray does. A list of conditions leaves out other coordinates that only simulating would give."""
        found = as_ours(super().__getitem__(key))
        if isinstance(key, list) and all(name in columns_of(self) for name in key):
            return found.drop_vars([name for name, label in found.coords.items() if label.chunks and name not in key])
        return found

    @wraps(xr.Dataset.to_zarr)
    def to_zarr(self, *args: Any, **options: Any) -> Any:
        return xr.Dataset.to_zarr(_evenly_chunked(self), *args, **options)


class DataArray(_Selects, xr.DataArray):
    __slots__ = ()


def _evenly_chunked(dataset: xr.Dataset) -> xr.Dataset:
    """Zarr refuses uneven chunks, which joining leaves, and so does selecting after arithmetic."""
    evened = dataset.copy()
    for variable in evened.variables.values():
        sizes = variable.chunksizes.get("sample", (0,))
        if len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
            variable.data = variable.chunk({"sample": max(sizes)}).data
    return evened


def as_ours(result: Any) -> Any:
    """Turn a plain Dataset or DataArray into ours, in place. Anything else is returned as it is."""
    ours = {xr.Dataset: Dataset, xr.DataArray: DataArray}.get(type(result))
    if ours:
        # A copy would part `ds["h_true"]` from the Dataset's own variable, which xarray lets users change through it.
        result.__class__ = ours
    return result


def _keeping_class(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def keeping_class(*args: Any, **kwargs: Any) -> Any:
        return as_ours(method(*args, **kwargs))

    return keeping_class


def _reflected(base: type, operator: str) -> Callable[[Any, Any], Any]:
    """Python asks a subclass first in `plain + ours`, but the left side must still set the order of the labels."""

    def reflected(self: Any, other: Any) -> Any:
        if isinstance(other, base):
            return as_ours(getattr(base, f"__{operator}__")(other, self))
        return as_ours(getattr(base, f"__r{operator}__")(self, other))

    return reflected


def _keep_class_through_methods(ours: type, base: type) -> None:
    """Many of xarray's methods return a plain object, whose `sel` would refuse a predicate and misread a slice."""
    special = ["__getitem__", "__array_ufunc__", *(f"__{name}__" for name in (*_BINARY_OPERATORS, *_COMPARISONS))]
    for name, method in inspect.getmembers_static(base, inspect.isfunction):
        wanted = name in special or not (name.startswith("_") or name in _PASS_THROUGH)
        if wanted and getattr(ours, name) is method:
            setattr(ours, name, _keeping_class(method))
    for operator in _BINARY_OPERATORS:
        setattr(ours, f"__r{operator}__", _reflected(base, operator))


_keep_class_through_methods(Dataset, xr.Dataset)
_keep_class_through_methods(DataArray, xr.DataArray)
