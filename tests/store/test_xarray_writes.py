"""Stores that xarray added to, appended to, or saved."""

import shutil

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import DamagedStore, StoreError
from tests.support import ROOT, files_of, small

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def store(tmp_path, short_chunks):
    """It has 25 samples in chunks of 9, so the last chunk is padded."""
    cx.generate(small(samples=25), tmp_path / "s.zarr")
    return tmp_path / "s.zarr"


@pytest.fixture
def old_store(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/version_1.zip", tmp_path / "old")
    return tmp_path / "old/empty.zarr"


def add_estimate(store, **options):
    estimate = (cx.open_dataset(store).h_input * 2).rename("estimate")
    estimate.to_zarr(store, mode="a", **options)
    return estimate.compute()


@pytest.mark.parametrize("consolidated", [True, False])
def test_an_added_variable_opens_and_outlives_generate(store, consolidated):
    before = cx.open_dataset(store).load()
    estimate = add_estimate(store, consolidated=consolidated)
    assert "estimate" in str(cx.verify(store, resimulate=2))
    (store / "h_true/c/0/0/0/1").unlink()
    for _ in range(2):
        ds = cx.generate(small(samples=25), store).load()
        xr.testing.assert_identical(ds.drop_vars("estimate"), before)
        np.testing.assert_array_equal(ds.estimate, estimate)
    assert "estimate" in xr.open_zarr(store)

    cx.generate(small(samples=25), store, overwrite=True)
    assert not (store / "estimate").exists()


def test_an_added_variable_is_published(store, tmp_path):
    estimate = add_estimate(store)
    release = cx.publish(store, tmp_path / "root", "1.0.0")
    cx.verify(release.url)
    np.testing.assert_array_equal(cx.open_dataset(release.url).estimate, estimate)


def test_format_1_opens_with_an_added_variable(old_store):
    before = cx.open_dataset(old_store).load()
    estimate = add_estimate(old_store)
    np.testing.assert_array_equal(cx.open_dataset(old_store).estimate, estimate)
    cx.verify(old_store)
    np.testing.assert_array_equal(cx.open_dataset(old_store).h_true, before.h_true)


def test_appended_samples_open_and_outlive_generate(store):
    first, more = cx.open_dataset(store).load(), cx.simulate(small(samples=14, seed=1)).compute()
    more.to_zarr(store, append_dim="sample")
    before = files_of(store)
    ds = cx.generate(small(samples=25), store)
    assert files_of(store) == before
    xr.testing.assert_equal(ds, xr.concat([first, more], "sample"))
    assert ds.chanest.recipe is None and cx.verify(store).objects

    (store / "h_true/c/0/0/0/0").unlink()
    with pytest.raises(StoreError, match="another program has added to it"):
        cx.generate(small(samples=25), store)


def test_a_changed_coordinate_is_neither_believed_nor_undone(store):
    cx.open_dataset(store).sortby("snr").h_input.rename("sorted").to_zarr(store, mode="a")
    before = files_of(store)
    for attempt in (cx.open_dataset, lambda path: cx.generate(small(samples=25), path)):
        with pytest.raises(StoreError, match="another run or program replaced it"):
            attempt(store)
    assert files_of(store) == before


def test_a_selection_opens_without_the_chunks_that_xarray_leaves_out(tmp_path):
    ds = cx.simulate(small(samples=12, scenario__profiles=["TDL-A", "CDL-A"])).chanest.sel(profile="TDL-A")
    ds.to_zarr(tmp_path / "part")
    assert not (tmp_path / "part/rx/c/0").exists() and not (tmp_path / "part/travel_azimuth/c/0").exists()
    xr.testing.assert_equal(cx.open_dataset(tmp_path / "part"), ds)
    assert "no checksums" in str(cx.verify(tmp_path / "part"))


def test_a_selection_that_lost_a_coordinate_is_refused(tmp_path):
    cx.simulate(small(samples=4, antennas__rx=2)).to_zarr(tmp_path / "part")
    for name in ("seed", "sample", "snr", "split", "rx"):
        chunk = tmp_path / f"part/{name}/c/0"
        kept = chunk.rename(tmp_path / "kept")
        for attempt in (cx.open_dataset, cx.verify):
            with pytest.raises((StoreError, DamagedStore), match=f"{name}/c/0"):
                attempt(tmp_path / "part")
        kept.rename(chunk)


def test_a_selection_that_was_saved_again_is_not_paired_with_old_conditions(stored, tmp_path):
    ds = cx.open_dataset(stored)
    ds.isel(sample=slice(10)).to_zarr(tmp_path / "part")
    opened = cx.open_dataset(tmp_path / "part")
    add_estimate(tmp_path / "part")
    np.testing.assert_array_equal(opened.h_true, ds.h_true[..., :10])
    ds.isel(sample=slice(10, 20)).to_zarr(tmp_path / "part", mode="w")
    with pytest.raises(StoreError, match="replaced or deleted after it was opened"):
        opened.h_true.load()


def test_a_store_that_lost_our_record_is_not_remade_over_an_added_variable(store):
    add_estimate(store)
    next(store.glob("chanest/*/contents.json")).unlink()
    with pytest.raises(StoreError, match="another program has added to it"):
        cx.generate(small(samples=25), store)


def test_a_root_that_describes_another_array_is_refused(store):
    root = store / "zarr.json"
    root.write_text(root.read_text().replace('"float64"', '"int64"'))
    with pytest.raises(StoreError, match="no longer describes"):
        cx.open_dataset(store)


def test_a_replaced_store_of_format_1_is_noticed(old_store):
    opened = cx.open_dataset(old_store)
    cx.generate(cx.Recipe.load(opened.chanest.recipe, {"seed": 9}), old_store, overwrite=True)
    with pytest.raises(StoreError, match="replaced"):
        opened.h_true.load()
