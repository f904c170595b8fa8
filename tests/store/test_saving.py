import shutil
import signal
import sys

import numpy as np
import pytest
import xarray as xr
from distributed import Client

import chanest_xr as cx
from chanest_xr import snr
from chanest_xr.dataset import simulating
from chanest_xr.errors import DataError, StoreError
from chanest_xr.store.location import Location
from chanest_xr.store.writer import StoreWriter
from tests.support import ROOT, file_size_limit, files_of, flip_bit, small, start

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def ds(stored, short_chunks):
    return cx.open_dataset(stored).isel(sample=slice(140, 165))


def assert_holds(store, expected):
    """Our reader and Zarr's must both find the values."""
    cx.verify(store)
    for opened in (cx.open_dataset(store), xr.open_zarr(store)):
        assert set(opened.data_vars) == set(expected.data_vars) and set(opened.coords) >= set(expected.coords)
        for name in expected.variables.keys() - {"nmse", "correlation"}:
            found = opened[name].transpose(*expected[name].dims).to_numpy()
            np.testing.assert_array_equal(found.astype(expected[name].dtype), expected[name], err_msg=name)


STEPS = {
    "selected": (lambda ds: ds.sel(snr > 0).sortby("doppler"), "simulated"),
    "loaded and transposed": (lambda ds: ds.compute().transpose("sample", ...), "simulated"),
    "rechunked": (lambda ds: ds.chunk(subcarrier=7, sample=4), "simulated"),
    "joined": (lambda ds: xr.concat([ds, cx.simulate(small(samples=7, seed=1))], "sample"), "joined"),
    "cropped": (lambda ds: ds.isel(subcarrier=slice(12), symbol=[2, 11]).drop_vars("h_pilot"), "edited"),
    "edited": (lambda ds: ds.assign(h_true=ds.h_true / 2), "edited"),
}


@pytest.mark.parametrize("step", STEPS)
def test_any_dataset_is_saved_with_attributes_that_are_true_of_it(ds, tmp_path, step):
    change, source = STEPS[step]
    saved = cx.save(change(ds), tmp_path / "s")
    assert_holds(tmp_path / "s", change(ds))
    assert saved.attrs["source"] == source
    assert (saved.attrs["fingerprint"] == ds.attrs["fingerprint"]) == (source == "simulated")


def test_added_variables_of_every_type_survive_saving_and_xarray(ds, tmp_path):
    count = ds.sizes["sample"]
    rich = ds.assign(
        estimate=(("sample", "tap"), np.arange(3 * count).reshape(count, 3) * 1j),
        mask=ds.h_true.isel(channel=0, drop=True) > 0,
        error=ds.h_input.mean(("subcarrier", "symbol", "channel")),
        gain=2.5,
    ).assign_coords(
        {
            "taken": ("sample", np.datetime64("2026-01-01", "ns") + np.arange(count) * np.timedelta64(1, "h")),
            "lasted": ("sample", np.arange(count) * np.timedelta64(1500, "ms")),
            "site": ("sample", np.array(["", "Zürich"] * count, object)[:count]),
            "room": ("sample", np.array(list(np.array(["hall", "lab"] * count)), object)[:count]),
            "flag": ("sample", np.zeros(count, bool)),
            "blank": ("sample", np.full(count, np.nan)),
            "unused": ("other", np.int8([1, 2])),
            "lab": "ours",
        }
    )
    saved = cx.save(rich.assign_attrs(level=np.float32(2)), tmp_path / "s")
    assert_holds(tmp_path / "s", rich)
    assert saved.attrs["level"] == 2 and saved.taken.dtype == rich.taken.dtype

    saved.h_true.rename("again").to_zarr(tmp_path / "s", mode="a")
    cx.verify(tmp_path / "s")
    xr.testing.assert_identical(cx.open_dataset(tmp_path / "s").drop_vars("again"), saved)


def test_own_data_is_saved_with_checksums(tmp_path):
    links = np.random.default_rng(0).normal(size=(2, 20, 1, 1, 12, 4, 2)).view(complex)[..., 0]
    own = cx.from_arrays(*links, snr=np.arange(20))
    assert cx.save(own, tmp_path / "s").attrs["fingerprint"] == own.attrs["fingerprint"]
    assert_holds(tmp_path / "s", own)
    flip_bit(tmp_path / "s/seed/c/0")
    with pytest.raises(StoreError, match="seed/c/0"):
        cx.open_dataset(tmp_path / "s")


def test_long_text_is_cut_into_chunks(ds, tmp_path, monkeypatch):
    monkeypatch.setattr("chanest_xr.store.chunks._TEXT_CHUNK_BYTES", 500)
    joined = STEPS["joined"][0](ds)
    cx.save(joined, tmp_path / "s")
    assert (tmp_path / "s/profile/c/2").exists()
    assert_holds(tmp_path / "s", joined)


def test_a_lazy_simulation_is_simulated_once(tmp_path, short_chunks, monkeypatch):
    counts, simulate = [], simulating.simulate_block
    monkeypatch.setattr(simulating, "simulate_block", lambda *given: counts.append(len(given[1])) or simulate(*given))
    saved = cx.save(cx.simulate(small()).isel(sample=slice(3, 26)), tmp_path / "s")
    assert sum(counts) == 23 and saved.nmse.notnull().all()
    lazy = cx.simulate(small(samples=23))
    counts.clear()
    cx.save(lazy.assign(h_ls=cx.estimate(lazy, "ls")), tmp_path / "with_estimate")
    assert sum(counts) == 23


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda ds: ds.h_true, "needs a Dataset"),
        (lambda ds: ds.isel(sample=[]), "no samples"),
        (lambda ds: ds.assign({"../up": ds.snr}), "cannot hold a variable named"),
        (lambda ds: ds.assign(notes=("sample", [{}] * 25)), "holds Python objects"),
        (lambda ds: ds.assign_attrs(model=object()), "attribute of the dataset"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_writing(ds, tmp_path, change, words):
    with pytest.raises(DataError, match=words):
        cx.save(change(ds), tmp_path / "s")
    assert not list(tmp_path.iterdir())


def test_names_that_differ_only_in_case_are_refused(ds, tmp_path):
    with pytest.raises(StoreError, match="one folder on macOS"):
        cx.save(ds.assign(SNR=ds.snr), tmp_path / "s")
    with pytest.raises(DataError, match="cannot hold a variable named"):
        cx.save(ds.assign(Chanest=ds.snr), tmp_path / "s")
    cx.save(ds.assign(gain=ds.snr), tmp_path / "s")
    with pytest.raises(StoreError, match="one folder on macOS"):
        cx.save(ds.assign(Gain=ds.snr), tmp_path / "s", overwrite=True)
    cx.publish(tmp_path / "s", tmp_path / "root", "1.0.0")
    with pytest.raises(StoreError, match="one folder on macOS"):
        cx.publish(tmp_path / "s", tmp_path / "root", "2.0.0", name="Small")


def test_a_zarr_group_inside_a_store_outlives_its_replacement(ds, tmp_path):
    cx.save(ds, tmp_path / "s")
    for key in ("mine/zarr.json", "mine/a/zarr.json", "mine/0"):
        Location.of(tmp_path / "s").write(key, b"{}")
    cx.save(ds, tmp_path / "s", overwrite=True)
    assert len(files_of(tmp_path / "s/mine")) == 3


def test_a_chunk_that_vanishes_while_saving_is_noticed(ds, tmp_path):
    def lose_a_chunk(done, total):
        if done == total:
            (tmp_path / "s/h_true/c/0/0/0/1").unlink()

    with pytest.raises(StoreError, match="1 chunks were written but are not in"):
        cx.save(ds.assign(extra=ds.h_true), tmp_path / "s", progress=lose_a_chunk)
    assert not (tmp_path / "s").exists()


def test_a_replacement_that_another_overtakes_does_not_switch(ds, tmp_path, monkeypatch):
    cx.save(ds, tmp_path / "s")
    write_contents, mark = StoreWriter.write_contents, (tmp_path / "s/chanest/owner.json").read_bytes()

    def write_and_be_overtaken(*given):
        contents = write_contents(*given)
        (tmp_path / "s/chanest/replacement.json").write_bytes(mark)
        return contents

    monkeypatch.setattr(StoreWriter, "write_contents", write_and_be_overtaken)
    with pytest.raises(StoreError, match="Another run replaced"):
        cx.save(ds.isel(sample=[1]), tmp_path / "s", overwrite=True)
    assert_holds(tmp_path / "s", ds)


def test_a_store_is_saved_over_itself_again_and_again(ds, tmp_path):
    store = tmp_path / "s"
    opened = cx.save(ds, store)
    (store / "notes.txt").write_text("mine")
    (opened.h_input * 2).rename("estimate").to_zarr(store, mode="a")
    with pytest.raises(StoreError, match="overwrite=True"):
        cx.save(opened, store)
    for _ in range(3):
        old = cx.open_dataset(store)
        part = old.isel(sample=slice(None, 3, -1))
        expected = part.compute()
        cx.save(part, store, overwrite=True)
        assert_holds(store, expected)
        with pytest.raises(StoreError, match="replaced"):
            old.h_true.load()
    cx.save(expected, tmp_path / "fresh")
    assert len(files_of(store)) == len(files_of(tmp_path / "fresh")) + 1 and (store / "notes.txt").exists()


def test_a_store_that_we_refuse_can_be_saved_over_itself_through_xarray(ds, tmp_path):
    cx.save(cx.save(ds, tmp_path / "s"), tmp_path / "s", overwrite=True)
    next((tmp_path / "s/chanest").glob("*/contents.json")).unlink()
    cx.save(xr.open_zarr(tmp_path / "s").isel(sample=slice(None, None, -1)), tmp_path / "s", overwrite=True)
    assert_holds(tmp_path / "s", ds.isel(sample=slice(None, None, -1)))


def test_saving_upgrades_a_store_of_format_1_in_place(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/version_1.zip", tmp_path)
    old = cx.open_dataset(tmp_path / "empty.zarr")
    expected = old.compute()
    new = cx.save(old, tmp_path / "empty.zarr", overwrite=True)
    assert_holds(tmp_path / "empty.zarr", expected)
    assert new.attrs["format_version"] == 2 and new.attrs["fingerprint"] == old.attrs["fingerprint"]


def test_a_full_disk_leaves_what_was_there(ds, store_copy, tmp_path):
    before = files_of(store_copy)
    for store in (store_copy, tmp_path / "new"):
        with file_size_limit(20_000), pytest.raises(StoreError, match="Make room"):
            cx.save(ds, store, overwrite=True)
    assert files_of(store_copy) == before and not (tmp_path / "new").exists()


class Killed(BaseException):
    pass


def save_until_killed(data, store, fatal_key):
    """Nothing reaches the storage from the first write of this key on, or from just after that of the claim."""
    attempt, dead = Location._attempt, []

    def attempt_until_killed(location, verb, key, action):
        is_fatal = verb == "write" and key.endswith(fatal_key)
        if dead or (is_fatal and (store / "chanest/replacement.json").exists()):
            dead.append(True)
            raise Killed
        result = attempt(location, verb, key, action)
        dead.extend([True] * (is_fatal and fatal_key == "replacement.json"))
        return result

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Location, "_attempt", attempt_until_killed)
        cx.save(data, store, overwrite=True)


@pytest.mark.parametrize(
    "fatal_key", ["replacement.json", "h_true/0.0.0.1", "contents.json", "owner.json", "zarr.json"]
)
def test_a_kill_at_any_step_of_a_replacement_leaves_one_whole_store(ds, tmp_path, fatal_key):
    old, new = ds.compute(), ds.isel(sample=slice(20, 0, -1)).compute()
    cx.save(ds, tmp_path / "s")
    save_until_killed(ds.isel(sample=slice(20, 0, -1)), tmp_path / "s", fatal_key)
    xr.testing.assert_equal(cx.open_dataset(tmp_path / "s"), new if fatal_key == "zarr.json" else old)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "s").h_true, old.h_true)
    if fatal_key == "zarr.json":
        with pytest.raises(StoreError, match="stopped at its last step"):
            cx.publish(tmp_path / "s", tmp_path / "root", "1.0.0")
    cx.save(ds.isel(sample=[1]), tmp_path / "s", overwrite=True)
    assert_holds(tmp_path / "s", old.isel(sample=[1]))
    assert len(list((tmp_path / "s/chanest").glob("*/*"))) == 2


@pytest.mark.parametrize("second_key", ["zarr.json", "contents.json"])
def test_a_second_kill_leaves_one_whole_store_too(ds, tmp_path, second_key):
    cx.save(ds, tmp_path / "s")
    save_until_killed(ds.roll(sample=1, roll_coords=True), tmp_path / "s", "zarr.json")
    save_until_killed(ds.roll(sample=2, roll_coords=True), tmp_path / "s", second_key)
    for seen in (xr.open_zarr(tmp_path / "s"), cx.open_dataset(tmp_path / "s")):
        shift = 0 if seen.sample[0] == ds.sample[0] else 1
        for name in ("h_true", "snr", "seed"):
            np.testing.assert_array_equal(seen[name], np.roll(ds[name].values, shift, axis=-1))


KILLED_SAVE = """
import os, sys, chanest_xr as cx
ds = cx.open_dataset(sys.argv[1])
ds = ds.assign(extra=ds.h_true)
cx.save(ds, sys.argv[2], overwrite=True, progress=lambda done, _: done and os.kill(os.getpid(), int(sys.argv[3])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_real_signals_keep_the_old_store_and_let_a_first_save_be_repeated(ds, stored, tmp_path, stop):
    cx.save(ds, tmp_path / "old")
    saves = [start(sys.executable, "-c", KILLED_SAVE, stored, tmp_path / name, int(stop)) for name in ("old", "new")]
    assert [process.wait() for process in saves] == [-stop] * 2
    assert_holds(tmp_path / "old", ds)
    with pytest.raises(StoreError, match="unfinished"):
        cx.open_dataset(tmp_path / "new")
    cx.save(ds, tmp_path / "new")
    assert_holds(tmp_path / "new", ds)
    assert not (tmp_path / "new/extra").exists()


@pytest.mark.slow
def test_a_cluster_reads_and_saves(ds, tmp_path):
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        mixed = ds.assign(h_input=ds.h_input.compute(), h_pilot=ds.h_pilot.persist())
        cx.save(mixed, tmp_path / "s")
    assert_holds(tmp_path / "s", ds)


@pytest.mark.slow
def test_a_store_on_s3_is_saved_over_itself(ds, bucket, s3_options):
    opened = cx.save(ds.isel(sample=slice(9)), f"{bucket}/s", storage_options=s3_options)
    again = cx.save(opened.isel(sample=[5, 2]), f"{bucket}/s", storage_options=s3_options, overwrite=True)
    xr.testing.assert_equal(again, ds.isel(sample=[5, 2]))
