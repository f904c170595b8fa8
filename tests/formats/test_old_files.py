"""What users stored must open in every later version. Each archive was made once, and is never made again."""

import shutil
from pathlib import Path

import intake
import numpy as np
import pytest

import chanest_xr as cx


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version_1")
    shutil.unpack_archive(Path(__file__).parent / "version_1.zip", folder)
    return folder


@pytest.mark.parametrize("store", ["empty.zarr", "loaded_cdl.zarr", "root/old/1.0.0.zarr"])
def test_stores_open_whole_and_match_their_recipes(folder, store):
    assert cx.verify(folder / store, resimulate=10).resimulated == 10
    ds = cx.open_dataset(folder / store).load()
    assert set(ds.variables) == set(cx.simulate(ds.chanest.recipe).variables)


def test_an_imported_store_and_a_catalog_open(folder):
    released = intake.open_catalog(str(folder / "root/catalog.yaml")).old_v1_0_0.to_dask()
    assert (cx.open_dataset(folder / "imported.zarr").h_true.values == released.h_true.values).all()


def test_a_checkpoint_gives_the_saved_results(folder):
    pytest.importorskip("torch")
    saved = cx.Results.load(folder / "scores.json")
    merged = cx.Results.merge([saved, cx.benchmark(folder / "empty.zarr", {"again": folder / "reesnet"})])
    np.testing.assert_allclose(merged.table.loc["again", "nmse_db"], merged.table.loc["reesnet", "nmse_db"], atol=1e-3)
