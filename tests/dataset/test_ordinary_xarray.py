"""Whatever works on a plain Dataset in memory works on ours, lazy, with the same values."""

import copy

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chanest_xr as cx
from tests.support import small

SOME = xr.DataArray(np.arange(5.0), {"sample": [9, 2, 30, 4, 77]})


def plain(data):
    """Return the same values and labels in xarray's own classes."""
    coords = {name: (label.dims, label.values) for name, label in data.coords.items()}
    if isinstance(data, xr.DataArray):
        return xr.DataArray(data.values, coords, data.dims)
    return xr.Dataset({name: (array.dims, array.values) for name, array in data.data_vars.items()}, coords)


def assigned_in_place(ds):
    ds = ds.compute().copy(deep=True)
    ds["h_true"][..., 3] = 0
    ds.h_input.values *= 2
    ds["h_pilot"] += 1
    return ds


def queried_then_used(ds):
    ds.query(sample="snr > 20")
    return ds.sel(sample=[1, 2])


OPERATIONS = {
    "isel": lambda d: d.isel(sample=[5, -1, 5], symbol=slice(2, 9, 3), subcarrier=[0, 7]),
    "one sample": lambda d: d.isel(sample=-4),
    "no sample": lambda d: d.isel(sample=[]),
    "sel": lambda d: d.sel(sample=slice(3, 9), symbol=2, drop=True),
    "sel by a dict": lambda d: d.sel({"sample": [4, 1]}),
    "sel the nearest": lambda d: d.sortby("snr").sel(snr=3.0, method="nearest"),
    "loc": lambda d: d.loc[{"sample": [3, 2]}],
    "pointwise": lambda d: d.isel(sample=xr.DataArray([1, 2], dims="p"), symbol=xr.DataArray([0, 5], dims="p")),
    "head, tail and thin": lambda d: d.head(sample=30).tail(sample=20).thin(sample=3),
    "drop_sel": lambda d: d.drop_sel(sample=[0, 5]),
    "query": lambda d: d.query(sample="snr > 20 and doppler < 4000"),
    "after a query": queried_then_used,
    "where": lambda d: d.where(d.snr > 10),
    "where, dropping": lambda d: d.where(d.snr > 10, drop=True),
    "sortby": lambda d: d.sortby(["profile", "snr"], ascending=False),
    "reindex": lambda d: d.reindex(sample=[3, 1, 999]),
    "reindex_like": lambda d: d.h_true.reindex_like(SOME),
    "align": lambda d: xr.align(d, SOME, join="outer")[0],
    "weights on the right": lambda d: d.h_true * SOME,
    "weights on the left": lambda d: SOME * d.h_true,
    "a Dataset on the left": lambda d: xr.Dataset({"h_true": SOME}) - d,
    "parts": lambda d: d.h_input.isel(sample=[7, 3, 20]) - d.h_true.roll(sample=4, roll_coords=True),
    "shift": lambda d: d.shift(sample=2),
    "swap_dims": lambda d: d.swap_dims(sample="snr").sortby("snr").sel(snr=slice(0, 9)),
    "set_index": lambda d: d.set_xindex("snr").sel(snr=d.snr.values[3]),
    "rename": lambda d: d.rename(sample="slot").isel(slot=[4, 2]),
    "stack": lambda d: d.h_true.stack(z=("sample", "symbol")).reset_index("z"),
    "unstack": lambda d: d.h_true.stack(z=("sample", "symbol")).unstack("z").mean("subcarrier"),
    "transpose": lambda d: d.h_true.T.isel(sample=[8, 1]).transpose("symbol", "sample", ...)[3, ::-1],
    "expand_dims": lambda d: d.expand_dims(run=2).isel(sample=[3]),
    "concat": lambda d: xr.concat([d.isel(sample=[9, 1]), d], "sample", data_vars="minimal").isel(sample=[5, 0, 9, 1]),
    "concat and renumber": lambda d: xr.concat([d.h_true, d.h_input], "sample").assign_coords(sample=range(80)) - SOME,
    "concat anew": lambda d: xr.concat([d.h_true, d.h_input], "kind").isel(sample=[2]),
    "merge": lambda d: xr.merge([d.h_true, d.h_input], compat="no_conflicts"),
    "groupby": lambda d: d.h_true.groupby("profile").mean(),
    "groupby_bins": lambda d: d.nmse.groupby_bins("snr", 3, labels=[0, 1, 2]).mean(),
    "rolling": lambda d: d.h_true.rolling(sample=3).mean(),
    "coarsen": lambda d: d.h_true.reset_coords(drop=True).coarsen(sample=4).mean(),
    "weighted": lambda d: d.h_true.weighted(d.doppler).mean("sample"),
    "reductions": lambda d: d.std("symbol") + d.max("symbol"),
    "cumsum and diff": lambda d: d.h_true.cumsum("sample").diff("sample"),
    "dot": lambda d: xr.dot(d.h_true, d.h_input, dim="subcarrier"),
    "map_blocks": lambda d: d.h_true.map_blocks(lambda block: block * 2),
    "map": lambda d: d.map(np.abs).clip(0, 1).round(1).notnull(),
    "apply_ufunc": lambda d: xr.apply_ufunc(np.hypot, d.h_true, d.h_input, dask="parallelized"),
    "mixed with Dask": lambda d: np.maximum(d.h_true * 1, d.h_input) + (d.h_input - d.h_true * 1),
    "chunk": lambda d: d.chunk(sample=7).isel(sample=[20, 3]),
    "persist": lambda d: d.persist().isel(sample=[20, 3]),
    "deep copy": lambda d: copy.deepcopy(d).isel(sample=[3]),
    "assignment in place": assigned_in_place,
    "to_dataarray": lambda d: d[["h_true", "h_input"]].to_dataarray(),
    "to_dataframe": lambda d: d.h_true.isel(subcarrier=0, symbol=0, channel=0).to_dataframe(),
}


@pytest.fixture(scope="module")
def pair():
    ours = cx.simulate(small(samples=40, carrier__resource_blocks=1))
    return ours, plain(ours.compute())


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_what_it_gives_on_plain_xarray(pair, name):
    found, expected = map(OPERATIONS[name], pair)
    if isinstance(expected, pd.DataFrame):
        assert {"snr", "doppler"} <= set(found.columns)
        pd.testing.assert_frame_equal(found[expected.columns], expected)
    else:
        xr.testing.assert_allclose(plain(found.compute()), plain(expected), atol=1e-5)


def test_xarray_itself_is_left_as_it_was(pair):
    ours, plain_dataset = pair
    assert ours.pipe(lambda _: plain_dataset) is plain_dataset and type(plain_dataset) is xr.Dataset
    assert list(ours.xindexes) == ["sample", "subcarrier", "symbol"]
