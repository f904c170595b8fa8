"""Saves any Dataset as a full store, with checksums."""

import json
import os
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.dataset.identity import with_identity
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.schema import require
from chanest_xr.errors import DataError
from chanest_xr.fields import TENSORS
from chanest_xr.progress import Progress
from chanest_xr.store.location import Location
from chanest_xr.store.reader import open_store
from chanest_xr.store.replacing import check_may_write, write_whole
from chanest_xr.store.snapshot import Owner, is_plain_name
from chanest_xr.store.writer import NUMBERS, is_tensor

_TIME_CODERS = {"M": xr.coders.CFDatetimeCoder(), "m": xr.coders.CFTimedeltaCoder()}


def save(
    data: xr.Dataset,
    store: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> xr.Dataset:
    """Write a Dataset to a path or an fsspec URL, and return it opened. A failure leaves the place as it was.

    The Dataset may be selected, joined, cropped, edited or your own, and its attributes are made true of it. Tensors
    are stored with `sample` as their last dimension.

    Parameters
    ----------
    data
        It may hold numbers, times and text. Missing text is stored as empty.
    store
        A folder, or a URL such as `s3://bucket/name.zarr`.
    overwrite
        Replace one of our own stores, even the one that `data` is read from. The new store is written beside the old
        one, so it needs room for both. Nothing else is ever replaced, and your own files in the folder stay.
    storage_options
        For fsspec, such as keys and endpoints.
    progress
        False hides the bar. A function is called with the samples done and their total.
    """
    if not isinstance(data, xr.Dataset):
        raise DataError(f"save needs a Dataset, not a {type(data).__name__}. Add an array to one with ds.assign.")
    location = Location.of(store, storage_options)
    check_may_write(location, overwrite)
    dataset = completed(data)
    require(dataset, [], "saving")
    write_dataset(with_identity(dataset), location, overwrite=overwrite, progress=progress)
    return open_store(location)


def write_dataset(
    dataset: xr.Dataset,
    location: Location,
    *,
    kind: str = "saved",
    overwrite: bool = False,
    progress: Progress = False,
    run: str | None = None,
) -> None:
    """Write a Dataset with the attributes that it has. Its lazy variables are computed together, once.

    `run` names this writing, and is random by default. The same Dataset and `run` give the same bytes in a new place.
    """
    run = run or uuid.uuid4().hex
    owner = Owner(kind, str(dataset.attrs.get("name", "data")), run, run)
    write_whole(_storable(dataset), location, owner, overwrite, progress)


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    """Return a Dataset as it will be stored. Refuse what cannot be, before anything is written."""
    if "sample" not in dataset.variables:
        dataset = dataset.assign_coords(sample=np.arange(dataset.sizes["sample"]))
    variables = {name: _storable_variable(name, variable) for name, variable in dataset.variables.items()}
    if not any(map(is_tensor, variables.values())):
        raise DataError("The dataset has no tensor along `sample`, such as h_true, so there is nothing for saving.")
    coordinates = {name: variables.pop(name) for name in dataset.coords}
    return xr.Dataset(variables, xr.Coordinates(coordinates, indexes={}), _plain_attrs(dataset.attrs, "the dataset"))


def _storable_variable(name: Any, variable: xr.Variable) -> xr.Variable:
    if not is_plain_name(name) or not all(isinstance(dim, str) for dim in variable.dims):
        raise DataError(f"A store cannot hold a variable named {name!r}. Rename it, with letters, digits, _ and -.")
    variable = variable.to_base_variable().drop_encoding()
    variable.attrs = _plain_attrs(variable.attrs, name)
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in _TIME_CODERS:
        return _TIME_CODERS[variable.dtype.kind].encode(variable.compute())
    if not isinstance(variable.dtype, np.dtype) or variable.dtype.kind not in NUMBERS:
        return xr.Variable(variable.dims, _as_text(name, variable.to_numpy()), variable.attrs, fastpath=True)
    if not is_tensor(variable):
        return variable
    has_usual_dims = name in TENSORS and set(variable.dims) == set(TENSORS[name].dims)
    return variable.transpose(*TENSORS[name].dims) if has_usual_dims else variable.transpose(..., "sample")


def _as_text(name: str, values: np.ndarray) -> np.ndarray:
    """Missing text, as `concat` and `where` leave it, is stored as empty."""
    if values.strides == (0,) and type(values[0]) is str:
        return values.astype(object, copy=False)
    text = values.astype(str).astype(object) if values.dtype.kind == "S" else values.astype(object)
    text[pd.isna(text)] = ""
    if text.size and pd.api.types.infer_dtype(text.ravel()) != "string":
        raise DataError(
            f"{name} holds Python objects, but a store holds numbers, times and text. "
            "Convert it with astype, drop it, or if it is a MultiIndex, call reset_index."
        )
    # The codec takes only Python's own strings, and not NumPy's.
    return np.array([str(label) for label in text.flat], object).reshape(text.shape)


def _plain_attrs(attrs: Mapping[Any, Any], of: str) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"{type(value).__name__} is not JSON")
        return value.tolist()

    try:
        return dict(json.loads(json.dumps(dict(attrs), default=plain)))
    except (TypeError, ValueError) as error:
        raise DataError(f"An attribute of {of} cannot be stored: {error}. Use numbers, text or lists.") from None
