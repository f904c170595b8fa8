"""Saves any Dataset as a store, such that a failure leaves the finished store that was there.

S3 cannot rename. So a store that replaces another is written beside it, with Zarr's other spelling of the chunks' keys
wherever the usual one is taken, and takes its place when the owner's mark is written.
"""

import json
import os
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.dataset.identity import with_identity
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.schema import require
from chanest_xr.errors import DataError, StoreError
from chanest_xr.fields import TENSORS
from chanest_xr.progress import Progress
from chanest_xr.store import claims
from chanest_xr.store.claims import REPLACEMENT_KEY, Claim
from chanest_xr.store.location import Location, require_space
from chanest_xr.store.reader import open_store
from chanest_xr.store.snapshot import OWNER_KEY, ROOT_KEY, Contents, Owner, is_plain_name, parse_root, take_snapshot
from chanest_xr.store.urls import refuse_case_twins
from chanest_xr.store.writer import NUMBERS, StoreWriter, bytes_needed, is_tensor, plan_tensors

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
    dataset = _storable(dataset)
    check_may_write(location, overwrite)
    refuse_case_twins(map(str, dataset.variables), location.names())
    require_space(location, bytes_needed(plan_tensors(dataset)))
    location = location.patient()
    with ExitStack() as on_failure:
        with claims.locked(location):
            found = claims.mark_or_find(location, owner)
            if found != owner:
                _check_may_replace(location, found, overwrite)
            if location.read(ROOT_KEY) is not None:
                _replace(Claim(location, owner, REPLACEMENT_KEY), dataset, progress)
            else:
                on_failure.callback(_try_to, claims.abandon, Claim(location, owner))
                claim = claims.take(location, owner, afresh=found != owner)
                writer, contents = _write_all_but_the_root(claim, dataset, progress)
                writer.write_root(contents)
                claim.tidy()
        on_failure.pop_all()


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


def check_may_write(location: Location, overwrite: bool) -> None:
    """Refuse a place that `write_dataset` would, before any work is spent."""
    _check_may_replace(location, claims.find_owner(location), overwrite)


def _check_may_replace(location: Location, found: Owner | None, overwrite: bool) -> None:
    """The remains of a save that was killed count as nothing."""
    if found and not overwrite and (found.kind == "generated" or location.read(ROOT_KEY) is not None):
        raise claims.occupied_error(location, found, "from other data")


def _try_to(clean_up: Callable[[Claim], None], claim: Claim) -> None:
    """Cleaning up must not hide the error that called for it, nor wait again for storage that is down."""
    with suppress(StoreError):
        clean_up(replace(claim, location=replace(claim.location, retry_waits_s=())))


def _write_all_but_the_root(
    claim: Claim, dataset: xr.Dataset, progress: Progress, other_keys: Collection[str] = ()
) -> tuple[StoreWriter, Contents]:
    tensors = plan_tensors(dataset)
    tensors |= {name: tensors[name].with_other_keys() for name in tensors.keys() & other_keys}
    writer = StoreWriter(claim, tensors)
    claim.begin(map(str, dataset.variables))
    return writer, writer.write_contents(dataset, writer.write_tensors(dataset, {}, progress), other_keys)


def _replace(claim: Claim, dataset: xr.Dataset, progress: Progress) -> None:
    location = claim.location
    location.write(REPLACEMENT_KEY, claim.owner.to_bytes())
    claims.wait_for_others(location)
    _finish_earlier_switch(claim)
    before = location.sizes()
    try:
        writer, contents = _write_all_but_the_root(claim, dataset, progress, _arrays_with_usual_keys(location))
    except BaseException:
        _try_to(partial(_withdraw, keep=before), claim)
        raise
    _switch(writer, contents)
    keep = {claim.owner.contents_key, claim.owner.table_key}
    for array in contents.arrays.values():
        keep |= {array.metadata_key, *map(array.key, array.indices())}
    _withdraw(claim, keep)


def _finish_earlier_switch(claim: Claim) -> None:
    """A run that was killed as it switched left two stores that can be read. We need the keys of the older one."""
    try:
        snapshot = take_snapshot(claim.location)
    except StoreError:
        return  # Only Zarr can read this store, and it goes by the root.
    if snapshot.is_root_outdated:
        StoreWriter(claim, snapshot.written.tensors).write_root(snapshot.written)


def _arrays_with_usual_keys(location: Location) -> set[str]:
    root = location.read(ROOT_KEY) or b""
    try:
        return {name for name, array in parse_root(location, root).arrays.items() if array.has_usual_keys}
    except StoreError:
        return set()


def _switch(writer: StoreWriter, contents: Contents) -> None:
    """Our reader goes by the mark, and Zarr by the root, so each sees one whole store or the other."""

    def switch() -> None:
        with writer.claim.altering():
            writer.claim.location.write(OWNER_KEY, writer.claim.owner.to_bytes())
            writer.write_root(contents)

    try:
        switch()
    except KeyboardInterrupt:
        switch()
        raise


def _withdraw(claim: Claim, keep: Collection[str]) -> None:
    with claim.altering():
        claim.erase(keep)
        claim.delete([REPLACEMENT_KEY])
