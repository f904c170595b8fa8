"""`ds.chanest`: selection by conditions, and complex views, on any Dataset or DataArray."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.classes import as_ours
from chanest_xr.dataset.labels import antennas_of, has, in_stored_order
from chanest_xr.dataset.lazy import per_sample
from chanest_xr.dataset.recipes import recipe_of
from chanest_xr.dataset.schema import MEASURED, conditions_of
from chanest_xr.dataset.selection import select
from chanest_xr.errors import DataError
from chanest_xr.phy.frame import to_delay_doppler
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import to_simulate

_COMPLEX_ORDER = ("sample", "rx", "tx", "subcarrier", "symbol", "pilot")


class _Accessor:
    def __init__(self, data: Any) -> None:
        self._data = data

    @property
    def recipe(self) -> Recipe | None:
        """The recipe that made every sample. Measured and joined data have none.

        If an earlier version of a channel source made the samples, it gives today's channels and fingerprint.
        """
        recipe = recipe_of(self._data)
        return recipe and to_simulate(recipe)

    def sel(self, *tests: Any, **conditions: Any) -> Any:
        """Return the samples that meet every predicate, mask, text and condition.

        A condition is a value, a list of values, or a slice that includes both its ends:
        `ds.chanest.sel(snr > 20, profile=["TDL-D", "TDL-E"], doppler=slice(3000, None))`.
        """
        return as_ours(select(self._data, tests, conditions))


@xr.register_dataset_accessor("chanest")
class DatasetAccessor(_Accessor):
    def conditions(self) -> pd.DataFrame:
        """Return a table with a row for each sample: its conditions, split and seed. Nothing is simulated or read."""
        labels = [name for name in ("position", "split", "seed") if has(self._data, name)]
        names = [name for name in conditions_of(self._data) if name not in (MEASURED.names or ())] + labels
        return pd.DataFrame({name: self._data[name].to_numpy() for name in names}, self._data.get_index("sample"))

    def complex(self, name: str) -> xr.DataArray:
        """Return a tensor as lazy complex values: (sample, rx, tx, subcarrier, symbol), or (sample, rx, tx, pilot)."""
        packed_names = [str(key) for key, variable in self._data.variables.items() if _channel_of(variable)]
        if name not in packed_names:
            raise DataError(f"{name!r} is not a packed tensor. Choose from {', '.join(packed_names)}.")
        return _as_complex(self._data[name])

    def delay_doppler(self, name: str) -> xr.DataArray:
        """Return a tensor on the delay–Doppler grid, by the unitary transform that OTFS uses.

        The result is lazy and complex: (sample, rx, tx, delay_bin, doppler_bin), less an antenna axis that the tensor
        lacks. Both axes start at bin 0 and wrap around, so their last bins are negative delays and shifts.
        """
        return _as_delay_doppler(self.complex(name))


@xr.register_dataarray_accessor("chanest")
class DataArrayAccessor(_Accessor):
    def complex(self) -> xr.DataArray:
        """Return a packed array, such as an estimate, as complex values: (sample, rx, tx, subcarrier, symbol)."""
        if not _channel_of(self._data.variable):
            raise DataError("This array is not a packed tensor: it needs real values and a channel dimension.")
        return _as_complex(self._data)

    def delay_doppler(self) -> xr.DataArray:
        """Return a packed array as complex values on the delay–Doppler grid, as the Dataset's method does."""
        return _as_delay_doppler(self.complex())


def _channel_of(variable: xr.Variable) -> str | None:
    """Return the dimension along which real and imaginary parts alternate, if there is one."""
    channels = [str(dim) for dim in variable.dims if str(dim).endswith("channel")]
    return channels[0] if channels and variable.dtype.kind == "f" else None


def _antennas(packed: xr.DataArray, channel: str) -> dict[str, IntArray]:
    if channel == "channel":
        return dict(zip(("tx", "rx"), antennas_of(packed), strict=True))
    side = channel.removesuffix("_channel")
    return {side: np.unique(packed[f"{side}_antenna"])}


def _unpack(packed: Any, antennas: tuple[int, ...]) -> Any:
    """Return (antennas…, …) from (channel, …)."""
    values = packed[0::2] + np.complex64(1j) * packed[1::2]
    return values.reshape(*antennas, *packed.shape[1:])


def _as_complex(packed: xr.DataArray) -> xr.DataArray:
    packed = in_stored_order(packed)
    channel = str(_channel_of(packed.variable))
    antennas = _antennas(packed, channel)
    variable = packed.variable.transpose(channel, ..., "sample", missing_dims="ignore")
    unpack = partial(_unpack, antennas=tuple(map(len, antennas.values())))
    is_lazy = is_dask_collection(variable.data) and "sample" in variable.dims
    values = per_sample(unpack, variable.data) if is_lazy else unpack(variable.data)
    labels = packed.drop_vars([name for name, label in packed.coords.items() if channel in label.dims]).coords
    links = xr.DataArray(values, dims=(*antennas, *variable.dims[1:]), name=packed.name, attrs=packed.attrs)
    links = links.assign_coords(labels).assign_coords(antennas)
    return as_ours(links.transpose(*_COMPLEX_ORDER, ..., missing_dims="ignore"))


def _transformed(grids: Any) -> Any:
    """Return (Doppler, delay, …) from (symbol, subcarrier, …)."""
    if is_dask_collection(grids):
        return grids.rechunk({0: -1, 1: -1}).map_blocks(_transformed, meta=grids._meta)
    return np.moveaxis(to_delay_doppler(np.moveaxis(grids, (0, 1), (-2, -1))), (-2, -1), (0, 1))


def _as_delay_doppler(links: xr.DataArray) -> xr.DataArray:
    bins = {"symbol": "doppler_bin", "subcarrier": "delay_bin"}
    if not set(bins) <= set(links.dims):
        raise DataError(f"{links.name} needs subcarriers and symbols for a view in delay and Doppler.")
    steps = [np.diff(links[name]) for name in ("subcarrier", "symbol")]
    if any(np.ptp(each) for each in steps if each.size) or (
        "slot" in links.coords and (np.diff(links["slot"]) > 1).any()
    ):
        raise DataError(
            "A view in delay and Doppler needs evenly spaced subcarriers and symbols, of consecutive slots."
        )
    variable = links.variable.transpose(*bins, ..., "sample", missing_dims="ignore")
    is_lazy = is_dask_collection(variable.data) and "sample" in variable.dims
    values = per_sample(_transformed, variable.data) if is_lazy else _transformed(variable.data)
    labels = {name: label for name, label in links.coords.items() if not set(bins) & set(label.dims)}
    labels |= {ours: np.arange(links.sizes[dim]) for dim, ours in bins.items()}
    view = xr.DataArray(values, labels, (*bins.values(), *variable.dims[2:]), links.name, links.attrs)
    return as_ours(view.transpose(*(bins.get(str(dim), dim) for dim in links.dims)))
