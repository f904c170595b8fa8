"""Exports and imports a file of any kind."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from chanest_xr.dataset.identity import IDENTITY_ATTRIBUTES, IMPORTED, with_identity
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.schema import require
from chanest_xr.errors import ChanestError
from chanest_xr.exchange.npz import read_npz, write_npz
from chanest_xr.opening import Data, open_dataset
from chanest_xr.progress import Progress, progress_bar
from chanest_xr.store.files import check_destination, replacing
from chanest_xr.store.location import Location, require_space
from chanest_xr.store.reader import open_store
from chanest_xr.store.saving import check_may_write, write_dataset

_SUFFIXES = (".h5", ".hdf5", ".mat", ".npz")


def export_file(
    data: Data,
    file: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Path:
    """Write every tensor and condition to one file, a chunk at a time. It appears only when it is whole.

    Parameters
    ----------
    data
        A Dataset, a store, a pipeline or a recipe.
    file
        Its suffix chooses the format. `.npz` holds complex tensors with the sample first. `.h5` and `.mat` (version
        7.3) have the ChanEst authors' layout, and need the `matlab` extra.
    overwrite
        Replace an existing file.
    """
    path = check_destination(file)
    suffix = Path(file).suffix.lower()
    if suffix not in _SUFFIXES:
        raise ChanestError(f"Cannot write {file}. Give a name that ends in .h5, .mat or .npz.")
    if path.exists() and not overwrite:
        raise ChanestError(f"{file} exists. Choose another name, or replace a file with --overwrite.")
    dataset = open_dataset(data, storage_options=storage_options)
    require(dataset, ["h_input", "h_true", "seed", "subcarrier", "symbol"], "the export")
    require_space(Location.of(path), sum(tensor.nbytes for tensor in dataset.values()))
    with replacing(file) as partial, progress_bar(progress, "Samples") as bar:
        if suffix == ".npz":
            write_npz(partial, dataset, bar)
        else:
            from chanest_xr.exchange.hdf5_writing import write_hdf5  # It needs an extra.

            write_hdf5(partial, dataset, bar, is_mat=suffix == ".mat")
    return Path(file).expanduser()


def import_file(
    file: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> xr.Dataset:
    """Make a store from a file, and return it opened. A failure changes nothing.

    Parameters
    ----------
    file
        One that `export_file` wrote; a `.h5` or version 7.3 `.mat` file in the ChanEst authors' layout; or an `.npz`
        file whose arrays are arguments of `from_arrays`. An `.npz` file is read whole, and the others by chunks.
    store
        A path or an fsspec URL.
    overwrite
        Replace one of our own stores.
    """
    path = Path(file).expanduser()
    location = Location.of(store, storage_options)
    check_may_write(location, overwrite)
    if path.suffix.lower() == ".npz":
        dataset = read_npz(path)
    else:
        from chanest_xr.exchange.hdf5_reading import read_hdf5  # It needs an extra.

        dataset = read_hdf5(path)
    attrs = {key: value for key, value in dataset.attrs.items() if key not in IDENTITY_ATTRIBUTES}
    dataset.attrs = attrs | {"name": path.stem, "source": IMPORTED}
    dataset = with_identity(completed(dataset.drop_vars("checksum", errors="ignore")))
    write_dataset(dataset, location, kind=IMPORTED, overwrite=overwrite, progress=progress)
    return open_store(location)
