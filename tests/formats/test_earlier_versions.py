"""Stores that 0.2.0 made of recipes whose splits or channels have changed since. The archive is never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.channels import NAMED_PROFILES
from chanest_xr.channels.tdl import TappedDelayLine
from chanest_xr.dataset.identity import identify
from chanest_xr.dataset.recipes import parse_recipe
from chanest_xr.errors import DataError, RecipeError, StoreError
from tests.support import chanest, small

# Each store's fingerprint, and the second letter of each sample's split.
AS_STORED = {
    "few.zarr": ("45cb470c8c007f9d", "arerrrrrrr"),
    "urban.zarr": ("996095869061c477", "errrarrrrr"),
    "traced.zarr": ("38dd454f0194ba28", "rrraerrrrraerrr"),
}


@pytest.fixture(autouse=True)
def among_the_stores(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "earlier_versions.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("store", AS_STORED)
def test_a_store_keeps_its_splits_and_identity(store):
    fingerprint, splits = AS_STORED[store]
    cx.verify(store)
    ds = cx.open_dataset(store)
    assert "".join(split[1] for split in ds.split.values) == splits
    for form in (ds, ds.compute(), cx.save(ds.compute().sortby("snr"), "copy.zarr").compute()):
        found = identify(form)
        assert (found.fingerprint, found.source) == (fingerprint, "simulated")
        assert found.title.count("made by an earlier version") == 1
    assert identify(ds.assign(h_true=ds.h_true * 2, h_input=ds.h_input * 2).compute()).source == "edited"

    today = cx.Recipe.from_dict(ds.chanest.recipe.to_dict())
    assert today.fingerprint != fingerprint
    with pytest.raises(StoreError, match="earlier version"):
        cx.generate(today, store)
    joined = identify(xr.concat([ds, cx.simulate(today)], "sample").compute())
    assert joined.source == "joined" and joined.title.count("earlier version") == 1


@pytest.mark.parametrize("store", ["few.zarr", "traced.zarr"])
def test_earlier_splits_can_be_made_again(store):
    assert cx.verify(store, resimulate=4).resimulated == 4
    assert cx.generate(store, "again.zarr").attrs["fingerprint"] == AS_STORED[store][0]


def test_new_splits_move_no_channel():
    old = cx.open_dataset("few.zarr")
    new = cx.simulate(cx.Recipe.from_dict(old.chanest.recipe.to_dict()))
    assert (old.split != new.split).any()
    np.testing.assert_allclose(new.h_input, old.h_input, atol=1e-4)


def test_an_earlier_source_cannot_be_made_again():
    with pytest.raises(DataError, match="earlier version, with version 1 of the channel source UMi"):
        cx.verify("urban.zarr", resimulate=1)
    assert "made by an earlier version" in chanest("info", "urban.zarr").stdout
    with pytest.warns(UserWarning, match="will differ"):
        again = cx.generate("urban.zarr", "again.zarr")
    assert again.attrs["fingerprint"] == cx.open_dataset("urban.zarr").chanest.recipe.fingerprint
    assert again.attrs["fingerprint"] != AS_STORED["urban.zarr"][0]


def test_edited_data_keeps_its_identity_beside_conditions_that_came_later():
    ds = cx.open_dataset("edited.zarr")
    assert "inr" in ds.coords
    for form in (ds.compute(), xr.open_zarr("edited.zarr"), cx.save(ds.compute(), "copy.zarr").compute()):
        assert (identify(form).fingerprint, identify(form).edited) == ("953b01b86c6ae59d", ("h_true",))
    assert identify(ds.assign_coords(inr=ds.snr)).fingerprint != "953b01b86c6ae59d"


class Mine(TappedDelayLine):
    version = 3

    def __init__(self, recipe, name):
        super().__init__(recipe, "TDL-A")
        self.name = name


def test_a_store_serves_where_its_source_is_not_installed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(NAMED_PROFILES, "Mine", Mine)
        recipe = small(name="with a plug-in", scenario__profiles=["Mine", "TDL-C"])
        fingerprint, expected = recipe.fingerprint, cx.benchmark(cx.generate(recipe, "mine.zarr"), "ls")
    parse_recipe.cache_clear()

    found = cx.benchmark("mine.zarr", "ls")
    assert found.selections["test"]["fingerprint"] == fingerprint
    assert found.table.nmse_db["ls"] == expected.table.nmse_db["ls"]
    ds = cx.open_dataset("mine.zarr")
    assert cx.save(ds.sel(profile="Mine"), "part.zarr").attrs["fingerprint"] == fingerprint
    assert identify(ds.compute()).fingerprint == fingerprint
    assert cx.analyze(ds).identity.fingerprint == fingerprint
    with pytest.raises(DataError, match="Mine is not installed"):
        cx.verify("mine.zarr", resimulate=1)
    with pytest.raises(RecipeError, match="Mine is not installed"):
        cx.generate("mine.zarr", "again.zarr")
