"""A Dataset means what its labels say, in whatever order it holds them."""

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.dataset.identity import identify
from chanest_xr.dataset.labels import in_named_order, ordered_like
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.schema import conditions_of
from chanest_xr.errors import DataError
from tests.support import small

DIMS = ["subcarrier", "symbol", "channel", "pilot", "rx_channel", "tx_channel"]


@pytest.fixture(scope="module")
def loaded():
    return cx.simulate(small(samples=20, carrier__resource_blocks=2, antennas={"tx": 3, "rx": 2}, payload="qpsk"))


def shuffled(ds, dims):
    return ds.isel({dim: np.random.default_rng(1).permutation(ds.sizes[dim]) for dim in dims})


@pytest.mark.parametrize("dims", [*([dim] for dim in DIMS), DIMS])
def test_any_order_along_any_axis_is_the_same_data(loaded, dims):
    mixed = shuffled(loaded, dims)
    opened = cx.open_dataset(mixed)
    xr.testing.assert_identical(opened, loaded)
    assert identify(opened).fingerprint == loaded.attrs["fingerprint"]
    np.testing.assert_array_equal(ordered_like(opened.h_true, mixed), mixed.h_true)
    for name in ("h_true", "h_pilot", "y_received"):
        np.testing.assert_array_equal(mixed.chanest.complex(name), loaded.chanest.complex(name))


def test_a_shuffled_dataset_gets_the_same_scores(loaded):
    right, found = (cx.benchmark(ds, "ls").table for ds in (loaded, shuffled(loaded, DIMS).transpose("sample", ...)))
    assert found.nmse_db["ls"] == right.nmse_db["ls"] and found.ber["ls"] == right.ber["ls"]


def test_pilots_that_are_not_the_recipes_are_not_used(loaded):
    repeated = loaded.isel(pilot=[0, *range(loaded.sizes["pilot"] - 1)])
    assert grid_of(cx.open_dataset(repeated)).frame is None


def test_padding_is_not_sorted(loaded):
    for mode in ("constant", "wrap"):
        padded = loaded[["h_input", "h_true"]].pad(subcarrier=2, mode=mode)
        np.testing.assert_array_equal(cx.open_dataset(padded).h_true, padded.h_true)


def test_a_labelled_array_is_read_by_its_names():
    values = np.arange(24).reshape(2, 1, 3, 4)
    array = xr.DataArray(values[:, 0, ::-1], {"layer": [2, 1, 0]}, ("sample", "layer", "symbol")).T
    np.testing.assert_array_equal(in_named_order(array, ("sample", "rx", "tx", "symbol"), "it"), values)
    with pytest.raises(DataError, match="may have only"):
        in_named_order(array, ("sample", "tx"), "it")


def test_a_condition_that_does_not_apply_is_not_offered(loaded):
    assert "distance" not in conditions_of(loaded) and "position" not in loaded.chanest.conditions()
    with pytest.raises(DataError, match="Cannot select by 'indoor'"):
        loaded.sel(indoor=True)


def test_pipelines_of_one_grid_join_and_are_scored(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "paths.npz", a=rng.normal(size=(20, 1, 1, 1, 3, 2)).view(complex), tau=rng.random((20, 1, 3)) / 1e7
    )
    changes = [{}, {"payload": "qpsk", "seed": 1}, {"scenario__profiles": "CDL-B"}, {"scenario__profiles": "UMa"}]
    changes.append({"scenario__paths": tmp_path / "paths.npz"})
    parts = [cx.simulate(small(samples=20, **change)) for change in changes]
    alone = np.concatenate([cx.benchmark(part, "ls").per_sample.nmse.sel(estimator="ls") for part in parts])

    joined = xr.concat(parts, "sample")
    stored = cx.save(joined, tmp_path / "joined.zarr")
    assert stored.attrs["source"] == "joined" and cx.verify(tmp_path / "joined.zarr", resimulate=10).resimulated == 10
    for form in (joined, stored):
        results = cx.benchmark(form, ["ls", "lmmse"])
        np.testing.assert_allclose(results.per_sample.nmse.sel(estimator="ls"), alone, rtol=1e-5)
        assert not results.errors and results.selections["test"]["fingerprint"] == stored.attrs["fingerprint"]
    assert joined.sel(indoor=True).sizes["sample"] == parts[3].indoor.sum()


def test_the_delay_doppler_view_puts_a_path_in_its_bin():
    subcarrier, symbol = np.ogrid[:24, :14]
    truth = np.exp(2j * np.pi * (-5 * subcarrier / 24 + 3 * symbol / 14)) * np.ones((4, 2, 1, 1, 1))
    ds = cx.from_arrays(truth, truth).chunk(sample=3, subcarrier=10)
    view = ds.chanest.delay_doppler("h_true")
    assert view.dims == ("sample", "rx", "tx", "delay_bin", "doppler_bin") and view.chunks
    expected = np.zeros(truth.shape)
    expected[..., 5, 3] = np.sqrt(24 * 14)
    np.testing.assert_allclose(view, expected, atol=1e-4)
    np.testing.assert_allclose(ds.h_true.compute().isel(sample=0).chanest.delay_doppler(), expected[0], atol=1e-4)
    with pytest.raises(DataError, match="evenly spaced"):
        ds.isel(subcarrier=[0, 1, 5]).chanest.delay_doppler("h_true")
