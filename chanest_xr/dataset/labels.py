"""Goes by the labels of a user's arrays. Everything below a Dataset goes by position, in the stored order."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import xarray as xr

from chanest_xr.arrays import IntArray
from chanest_xr.errors import DataError
from chanest_xr.fields import CONDITIONS, IMPAIRMENTS
from chanest_xr.packing import channel_coordinates

Labelled = xr.Dataset | xr.DataArray
_Either = TypeVar("_Either", xr.Dataset, xr.DataArray)

_OF_EVERY_SAMPLE = ("snr", "delay_spread", "doppler", "speed", "profile", "mimo_correlation", "timing_offset")
OPTIONAL = [name for name in (*CONDITIONS, "position", "channel_id") if name not in (*_OF_EVERY_SAMPLE, *IMPAIRMENTS)]
"""What only some recipes give. The others have NaN there, since xarray joins only Datasets with equal coordinates."""

# The labels that order each dimension, the slowest first.
_ORDERED_BY = {
    **{dim: (dim,) for dim in ("subcarrier", "symbol", "rx", "tx", "bit")},
    "channel": ("tx", "rx", "part"),
    "rx_channel": ("rx_antenna", "rx_part"),
    "tx_channel": ("tx_antenna", "tx_part"),
    "pilot": ("pilot_symbol", "pilot_subcarrier"),
}


def _variables(data: Labelled) -> dict:
    return dict(data.variables if isinstance(data, xr.Dataset) else data.coords.variables)


def has(data: Labelled, name: str) -> bool:
    """Say whether the data has a variable, and not only the NaN that stands for a condition that does not apply."""
    variable = _variables(data).get(name)
    if variable is None or name not in OPTIONAL or variable.dtype.kind != "f" or not variable.size:
        return variable is not None
    values = variable.to_numpy()
    return not np.isnan(values[:1] if values.strides == (0,) else values).all()


def along(label: xr.Variable, dim: str) -> np.ndarray:
    """Return a label along one dimension, at the start of its others."""
    return label.isel({other: 0 for other in label.dims if other != dim}).to_numpy()


def _sort_key(label: xr.Variable, dim: str) -> np.ndarray:
    values = along(label, dim)
    return values == "imag" if "real" in values.tolist() else values


def _sorting(data: Labelled) -> dict[str, IntArray]:
    """Return what puts each dimension in order. Labels that are text, missing or repeated give no order."""
    variables, orders = _variables(data), {}
    for dim, names in _ORDERED_BY.items():
        if not all(name in variables and dim in variables[name].dims and variables[name].size for name in names):
            continue
        keys = np.array([_sort_key(variables[name], dim) for name in names])
        if keys.dtype.kind not in "fiub" or np.isnan(keys).any():
            continue
        order = np.lexsort(keys[::-1])
        if (np.diff(order) < 0).any() and (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).all():
            orders[dim] = order
    return orders


def in_stored_order(data: _Either) -> _Either:
    """Return the data with its subcarriers, symbols, antennas and pilots in the order that a store has."""
    orders = _sorting(data)
    return data.isel(orders) if orders else data


def ordered_like(array: xr.DataArray, data: object) -> xr.DataArray:
    """Return an array that is in the stored order in that of `data`, if that is a user's Dataset."""
    orders = _sorting(data) if isinstance(data, xr.Dataset) else {}
    undone = {dim: np.argsort(order) for dim, order in orders.items() if dim in array.dims}
    return array.isel(undone) if undone else array


def in_named_order(array: xr.DataArray, dims: Sequence[str], name: str) -> np.ndarray:
    """Return an array's values with these axes, each sorted by its labels. One that it lacks gets the length one."""
    if not set(array.dims) <= {*dims, *(["layer"] if "tx" in dims and "tx" not in array.dims else [])}:
        raise DataError(f"{name} has the dimensions {array.dims}, but may have only {tuple(dims)}.")
    array = array.sortby(list(array.indexes)) if array.indexes else array
    variable = xr.Variable(
        ["tx" if dim == "layer" and dim not in dims else dim for dim in array.dims], array.to_numpy()
    )
    return variable.set_dims(dims).transpose(*dims).to_numpy()


def antennas_of(data: Labelled) -> tuple[IntArray, IntArray]:
    """Return the labels of the transmit and of the receive antennas. Refuse channels that are not whole links."""
    if "channel" in data.dims and {"tx", "rx", "part"} <= set(data.coords):
        tx, rx = np.unique(data["tx"]), np.unique(data["rx"])
        expected = channel_coordinates(len(tx), len(rx))
        wanted = {"tx": tx[expected["tx"]], "rx": rx[expected["rx"]], "part": expected["part"]}
        if len(tx) and all(data[name].to_numpy().tolist() == labels.tolist() for name, labels in wanted.items()):
            return tx, rx
    raise DataError(
        "The channels must hold the real and the imaginary part of every link between the chosen antennas, "
        "in their stored order. Select whole antennas, such as ds.isel(channel=ds.rx == 0)."
    )
