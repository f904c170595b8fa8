import json
import shutil

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr import snr
from chanest_xr.errors import DataError
from chanest_xr.releases.cards import IncompleteMetadata
from chanest_xr.store.location import Location
from tests.support import chanest, files_of, small

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
SAVERS = {"to_zarr": lambda ds, path: ds.to_zarr(path), "save": cx.save}


def published(ds, folder, saver="save", **details):
    """Return the release's Dataset, card and Croissant metadata."""
    SAVERS[saver](ds, folder / "saved")
    release = cx.publish(folder / "saved", folder / "root", "1.0.0", name="mine", **details)
    metadata = json.loads((folder / "root/mine/1.0.0.croissant.json").read_text())
    return cx.open_dataset(release.url), (folder / "root/mine/1.0.0.md").read_text("utf-8"), metadata


@pytest.mark.parametrize("saver", SAVERS)
def test_edited_data_is_called_edited_and_measured(tmp_path, saver):
    ds = cx.simulate(small()).compute()
    released, card, metadata = published(ds.assign(h_true=ds.h_true / 2), tmp_path, saver)
    error, power = (((h.values.astype(float)) ** 2).sum((0, 1, 2)) for h in (ds.h_input - ds.h_true / 2, ds.h_true / 2))
    assert f"{10 * np.log10(np.mean(error / power)):.2f} dB (dB of the mean)" in card
    assert "**Edited**" in card and "Simulated, not measured" not in card and "edited" in metadata["citeAs"]
    assert ds.attrs["fingerprint"] not in card and released.attrs["fingerprint"] == metadata["identifier"]
    with pytest.raises(DataError, match="edited"):
        cx.verify(tmp_path / "root/mine/1.0.0.zarr", resimulate=1)


@pytest.mark.parametrize("saver", SAVERS)
def test_a_selection_says_which_part_it_is(tmp_path, saver):
    _, card, metadata = published(cx.simulate(small()).sel(snr > 20), tmp_path, saver)
    assert "15 of the 60 samples" in metadata["citeAs"] and "a part of a dataset: 15 of the 60 samples" in card
    assert metadata["identifier"].startswith(small().fingerprint + "/")
    assert cx.verify(tmp_path / "root/mine/1.0.0.zarr", resimulate=99).resimulated == 15


def test_joined_data_lists_every_recipe(tmp_path):
    joined = xr.concat([cx.simulate(small(seed=seed)) for seed in (71, 72)], "sample")
    _, card, _ = published(joined, tmp_path, "to_zarr")
    assert "seed: 71" in card and "seed: 72" in card
    assert cx.verify(tmp_path / "root/mine/1.0.0.zarr", resimulate=9).resimulated == 9


def test_own_data_is_published_with_its_own_conditions(tmp_path):
    truth = np.random.default_rng(0).standard_normal((20, 1, 1, 5, 3)) + 1j
    _, card, _ = published(cx.from_arrays(truth + 0.1, truth, room="hall | <b>"), tmp_path)
    assert "publisher's own data" in card and r"hall \| &lt;b&gt; 20" in card


def test_a_release_holds_no_path_of_this_machine(tmp_path):
    gains = np.ones((12, 1, 1, 1, 2, 1), complex)
    np.savez(tmp_path / "rays.npz", a=gains, tau=np.broadcast_to([0, 1e-7], (12, 1, 2)))
    ds = cx.simulate(small(samples=12, scenario__paths=str(tmp_path / "rays.npz")))
    released, _, _ = published(ds, tmp_path)
    assert released.attrs["fingerprint"] == ds.attrs["fingerprint"]
    assert not [name for name, data in files_of(tmp_path / "root").items() if str(tmp_path).encode() in data]


def test_an_interrupted_upload_of_what_xarray_saved_resumes(tmp_path, monkeypatch):
    cx.simulate(small()).sel(snr > 20).to_zarr(tmp_path / "saved")
    create = Location.create

    def create_until_the_card(location, key, data):
        if key.endswith(".md"):
            raise KeyboardInterrupt
        return create(location, key, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "create", create_until_the_card)
        cx.publish(tmp_path / "saved", tmp_path / "root", "1.0.0")
    assert cx.verify(cx.publish(tmp_path / "saved", tmp_path / "root", "1.0.0").url, resimulate=1).resimulated


def test_croissant_gets_what_it_requires_or_the_publisher_is_told(stored, tmp_path):
    details = {"license": "cc-by-4.0", "creator": "A lab", "url": "https://example.org/data"}
    _, _, metadata = published(cx.simulate(small(samples=2)), tmp_path, **details)
    assert (metadata["license"], metadata["url"]) == ("https://spdx.org/licenses/CC-BY-4.0.html", details["url"])
    shutil.rmtree(tmp_path / "root")
    with pytest.warns(IncompleteMetadata, match="--url.*--license"):
        cx.publish(tmp_path / "saved", tmp_path / "root", "1.0.0", license="ask us", creator="A lab")
    told = chanest("publish", tmp_path / "saved", tmp_path / "root", "--version", "2.0.0", "--license", "MIT")
    assert told.exit_code == 0 and "--creator" in told.stderr and "--license" not in told.stderr


@pytest.mark.parametrize("antennas", [slice(None), [4, 5, 10, 11]])
def test_the_card_s_own_lines_read_the_data(tmp_path, monkeypatch, antennas):
    ds = cx.simulate(small(samples=12, antennas={"tx": 2, "rx": 3}, payload="qpsk")).isel(channel=antennas)
    _, card, _ = published(ds, tmp_path)
    rx = len(np.unique(ds.rx))
    assert f"subcarrier (48) × symbol (14) × channel ({4 * rx}) × sample (12)" in card and f"({rx} × tx + rx)" in card
    lines, names = card.split("```python")[1].split("```")[0], {}
    monkeypatch.chdir(tmp_path / "root/mine")
    exec(lines, names)
    expected = ds.chanest.complex("h_true")[:10].transpose("subcarrier", "symbol", "tx", "rx", "sample")
    np.testing.assert_allclose(names["h"], expected, atol=1e-5)
    assert "chanest" not in lines


def test_a_card_claims_no_packing_that_an_edit_broke(tmp_path):
    _, card, _ = published(cx.simulate(small(samples=3, antennas__rx=2)).isel(channel=[1, 2]), tmp_path)
    assert "open_zarr" in card and "reshape" not in card and "× tx" not in card
