import json

import intake
import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.bundled import pipelines
from chanest_xr.errors import StoreError
from tests.support import ROOT, flip_bit, http_server, small


@pytest.fixture(params=["stored", "simulated"])
def ds(request, stored):
    return cx.open_dataset(stored) if request.param == "stored" else cx.simulate(small(samples=600))


def test_the_contract(tmp_path):
    ds = cx.generate(small(antennas={"tx": 3, "rx": 2}), tmp_path / "s.zarr")
    assert ds.h_input.dims == ds.h_true.dims == ("subcarrier", "symbol", "channel", "sample")
    assert ds.h_pilot.dims == ("pilot", "channel", "sample") and ds.h_true.dtype == np.float32
    assert list(zip(ds.tx.values, ds.rx.values, ds.part.values, strict=True))[:5] == [
        (0, 0, "real"), (0, 0, "imag"), (0, 1, "real"), (0, 1, "imag"), (1, 0, "real"),
    ]  # fmt: skip
    assert ds.pilot_subcarrier.values[:4, [0, 8]].T.tolist() == [[0, 1, 6, 7], [2, 3, 8, 9]]
    assert ds.pilot_symbol.values.tolist() == [2] * 16 + [11] * 16
    np.testing.assert_allclose(
        ds.chanest.complex("pilot_value").values[0, 1, :2] * 2**0.5, [-1 - 1j, 1 + 1j], rtol=1e-6
    )
    assert all("long_name" in ds[name].attrs for name in ds.coords) and ds.delay_spread.units == "ns"
    assert json.loads(ds.attrs["recipe"])["antennas"]["tx"] == 3 and ds.attrs["format_version"] == 2
    assert ds.profile.dtype == object

    a, b = (ds.chanest.complex(name).values.reshape(60, -1).astype(complex) for name in ("h_input", "h_true"))
    norm = np.linalg.norm
    np.testing.assert_allclose(ds.nmse, (norm(a - b, axis=1) / norm(b, axis=1)) ** 2, rtol=1e-4)
    np.testing.assert_allclose(
        ds.correlation, np.abs(np.sum(a.conj() * b, axis=1)) / norm(a, axis=1) / norm(b, axis=1), rtol=1e-5
    )


def test_plain_xarray_reads_the_same(stored):
    plain, ours = xr.open_zarr(stored), cx.open_dataset(stored)
    assert set(plain.data_vars) == {"h_input", "h_true", "h_pilot"}
    for name in ours.variables:
        assert plain[name].shape == ours[name].shape
        np.testing.assert_array_equal(plain[name].values, ours[name].values)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("consolidated", [True, False])
def test_a_selection_can_be_saved_and_opened(ds, tmp_path, consolidated):
    chosen = ds.chanest.sel(snr=slice(-5, None))
    chosen.to_zarr(tmp_path / "part.zarr", consolidated=consolidated)
    xr.testing.assert_equal(cx.open_dataset(tmp_path / "part.zarr"), chosen)
    (tmp_path / "part.zarr/h_true/c/0/0/0/0").unlink()
    with pytest.raises(StoreError, match="h_true/c/0/0/0/0"):
        cx.open_dataset(tmp_path / "part.zarr").load()


@pytest.mark.parametrize(
    "key", ["h_true/c/0/0/0/1", "h_pilot/c/0/0/3", "snr/c/0", "profile/c/0", "sample/c/0", "tx/c/0"]
)
@pytest.mark.parametrize("harm", [lambda p: p.unlink(), lambda p: p.write_bytes(p.read_bytes()[:-7]), flip_bit])
def test_a_damaged_chunk_is_named(store_copy, key, harm):
    harm(store_copy / key)
    with pytest.raises(StoreError, match=key):
        cx.open_dataset(store_copy).load()


def test_over_http_opening_reads_no_tensor_and_a_404_is_an_error(store_copy):
    (store_copy / "h_true/c/0/0/0/0").unlink()
    with http_server(store_copy.parent) as (url, requests):
        ds = cx.open_dataset(f"{url}/copy.zarr")
        assert not [path for path in requests if "/h_" in path]
        ds.isel(sample=400).load()
        assert len([path for path in requests if "/h_" in path]) == 3
        with pytest.raises(StoreError, match=r"h_true/c/0/0/0/0 .* missing"):
            ds.h_true.load()


def test_what_is_not_our_store_is_refused(store_copy, tmp_path):
    with pytest.raises(StoreError, match="no chanest_xr store"):
        cx.open_dataset(tmp_path / "nothing")
    root = store_copy / "zarr.json"
    root.write_text(root.read_text().replace('"format_version": 2', '"format_version": 3'))
    with pytest.raises(StoreError, match=r"format version 3.*Upgrade"):
        cx.open_dataset(store_copy)
    root.write_text("{")
    with pytest.raises(StoreError, match="damaged"):
        cx.open_dataset(store_copy)


def test_a_dataset_never_reads_the_store_that_replaced_its_own(store_copy):
    old = cx.open_dataset(store_copy)
    cx.generate(small(samples=150, seed=1), store_copy, overwrite=True)
    with pytest.raises(StoreError, match="replaced"):
        old.h_true[..., 0].load()


def test_the_catalog_lists_every_pipeline_and_equals_a_store(tmp_path):
    catalog = intake.open_catalog(str(ROOT / "catalogs/chanest.yaml"))
    assert set(catalog) == set(intake.open_catalog(cx.catalog_path())) == set(pipelines())
    assert all(catalog[name].to_dask().attrs["name"] == name for name in catalog)
    xr.testing.assert_identical(catalog.chanest_tiny.read(), cx.generate("chanest_tiny", tmp_path / "t.zarr").load())
    with pytest.raises(cx.ChanestError, match="version"):
        catalog.chanest_tiny(version="1.0.0")
