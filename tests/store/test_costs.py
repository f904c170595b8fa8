"""What reading costs, counted at a server and on the disk."""

import multiprocessing
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import chanest_xr as cx
from benchmarks.counting_server import CountingServer, addresses, counts, running
from chanest_xr import snr, split
from chanest_xr.errors import StoreError
from chanest_xr.store.fetching import plan_ranges
from tests.support import ROOT, flip_bit, small

SELECTIONS = [
    lambda ds: ds.isel(sample=[377]),
    lambda ds: ds.sel(split == "test"),
    lambda ds: ds.sel(snr > 20).h_true.to_dataset(),
    lambda ds: ds.isel(sample=slice(None, None, 2)),
    lambda ds: ds.isel(sample=slice(140, 160)),
    lambda ds: ds.isel(sample=[599, 3, 3, 150, 149, 0]),
    lambda ds: ds.sortby("snr").isel(sample=slice(200)),
]


@pytest.fixture(scope="module")
def expected(stored):
    """Zarr's own reader shares no code with ours."""
    return xr.open_zarr(stored).load()


@pytest.fixture
def served(stored, tmp_path):
    shutil.copytree(stored, tmp_path / "bucket/s.zarr")
    server = CountingServer(tmp_path)
    with running(server) as url:
        yield server, url


def open_served(url, protocol="HTTP", store="bucket/s.zarr"):
    store, options = addresses(url, store)[protocol]
    return cx.open_dataset(store, storage_options=options)


def check_values(chosen, expected):
    """Load a selection, compare it, and return its tensors' size."""
    for name, tensor in chosen.items():
        np.testing.assert_array_equal(tensor, expected[name].to_numpy()[..., chosen["sample"].to_numpy()])
    return sum(tensor.nbytes for tensor in chosen.values())


@pytest.mark.parametrize("protocol", ["HTTP", "S3"])
def test_any_selection_costs_at_most_one_and_a_half_times_its_bytes(served, expected, protocol):
    _, url = served
    ds = open_served(url, protocol)
    opening, _ = counts(url)
    assert len(opening) <= len(ds.coords) + 4 and all(request.startswith("GET") for request in opening)
    for select in SELECTIONS:
        wanted = check_values(select(ds), expected)
        assert counts(url)[1] <= 1.5 * wanted
    check_values(ds, expected)
    assert len(counts(url)[0]) == 3 * 4


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="only Linux counts a process's reads")
def test_a_disk_reads_no_more(stored, expected):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    ds = cx.open_dataset(stored)
    check_values(ds.isel(sample=[0]), expected)
    for select in SELECTIONS:
        before = bytes_read()
        wanted = check_values(select(ds), expected)
        assert bytes_read() - before <= 1.5 * wanted


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 99), min_size=1).map(sorted), st.integers(0, 5), st.integers(0, 20))
def test_merged_ranges_stay_within_a_chunk_and_the_budget(rows, widest_gap, spare):
    groups = [rows[group] for group in plan_ranges(np.array(rows), 30, widest_gap, spare)]
    assert [row for group in groups for row in group] == rows
    assert all(group[0] // 30 == group[-1] // 30 for group in groups)
    assert sum(group[-1] - group[0] + 1 for group in groups) <= len(set(rows)) + spare


def test_near_ranges_share_a_request(served):
    _, url = served
    ds = open_served(url)
    counts(url)
    ds.h_true.isel(sample=[10, 11, 13, 14, 100]).load()
    assert len(counts(url)[0]) == 2


def test_a_server_that_ignores_range_sends_each_chunk_once(served, expected):
    server, url = served
    ranged = open_served(url)
    server.honours_range = False
    ds = open_served(url)
    counts(url)
    check_values(ds.sortby("snr").isel(sample=slice(400)), expected)
    assert len(counts(url)[0]) == 3 * 4
    check_values(ranged.isel(sample=[5, 160, 163]), expected)


def test_a_host_that_compresses_json_still_serves_ranges(served, expected):
    server, url = served
    server.compresses_json = True
    ds = open_served(url)
    counts(url)
    assert check_values(ds.isel(sample=[9]), expected) == counts(url)[1]


def test_hugging_face_is_read_by_ranges_without_asking_its_api(served, stored, expected):
    """The server stands in for the Hub: it knows of the repository, and has its files where the Hub has them."""
    pytest.importorskip("huggingface_hub")
    server, url = served
    shutil.copytree(stored, server.folder / "datasets/lab/data/resolve/main/s.zarr")
    (server.folder / "api/datasets/lab").mkdir(parents=True)
    (server.folder / "api/datasets/lab/data").write_text('{"id": "lab/data"}')
    ds = cx.open_dataset("hf://datasets/lab/data/s.zarr", storage_options={"endpoint": url, "token": False})
    counts(url)
    wanted = check_values(ds.isel(sample=[9, 500]), expected)
    requests, sent = counts(url)
    assert sent == wanted and len(requests) == 6


@pytest.mark.parametrize("protocol", ["HTTP", "S3"])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_server_that_asks_for_a_pause_gets_it(served, expected, monkeypatch, protocol, as_date):
    server, url = served
    ds, waits = open_served(url, protocol), []
    monkeypatch.setattr("chanest_xr.store.location.time", SimpleNamespace(sleep=waits.append, time=lambda: 0))
    for read in (lambda: check_values(ds.isel(sample=[9]), expected), lambda: open_served(url, protocol)):
        server.retry_after = "Thu, 01 Jan 1970 00:01:17 GMT" if as_date else "77"
        read()
        assert max(waits) == 77
        waits.clear()
    server.retry_after = "3600"
    with pytest.raises(StoreError, match="left alone for 3600 seconds"):
        open_served(url, protocol)


def test_format_1_costs_each_chunk_once(served):
    server, url = served
    shutil.unpack_archive(ROOT / "tests/formats/version_1.zip", server.folder / "bucket")
    ds = open_served(url, store="bucket/root/old/1.0.0.zarr")
    counts(url)
    check_values(ds.isel(sample=[7, 1, 4]), xr.open_zarr(server.folder / "bucket/empty.zarr"))
    assert len(counts(url)[0]) == 3


def test_a_release_is_as_cheap_as_its_source(served, stored, expected):
    server, url = served
    cx.publish(stored, server.folder / "bucket", "1.0.0")
    ds = open_served(url, store="bucket/small/1.0.0.zarr")
    counts(url)
    assert check_values(ds.isel(sample=[9]), expected) == counts(url)[1]


@pytest.mark.parametrize("protocol", ["HTTP", "S3"])
def test_every_range_is_verified(served, expected, protocol):
    server, url = served
    ds = open_served(url, protocol)
    flip_bit(server.folder / "bucket/s.zarr/h_true/c/0/0/0/1")  # The middle of the chunk is in sample 225.
    check_values(ds.isel(sample=[224, 300]), expected)
    with pytest.raises(StoreError, match=r"h_true/c/0/0/0/1 .* fails its checksum"):
        ds.h_true.isel(sample=225).load()
    (server.folder / "bucket/s.zarr/h_input/c/0/0/0/1").write_bytes(b"cut")
    with pytest.raises(StoreError, match=r"h_input/c/0/0/0/1 .* has 3 bytes"):
        ds.h_input.isel(sample=225).load()


def test_denied_keys_in_a_readable_store_are_missing_ones(served):
    server, url = served
    server.absent_status = 403
    cx.simulate(small(samples=5)).to_zarr(server.folder / "bucket/part.zarr")
    assert open_served(url, "S3", "bucket/part.zarr").load().sizes["sample"] == 5
    (server.folder / "bucket/s.zarr/h_true/c/0/0/0/0").unlink()
    with pytest.raises(StoreError, match="is missing"):
        open_served(url, "S3").h_true.isel(sample=3).load()
    with pytest.raises(StoreError, match="check the credentials, and the path"):
        open_served(url, "S3", "bucket/nothing.zarr")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("protocol", ["HTTP", "S3"])
def test_a_forked_process_reads_what_its_parent_opened(served, expected, protocol):
    ds = open_served(served[1], protocol)
    check_values(ds.isel(sample=[1]), expected)

    def read():
        check_values(ds.isel(sample=[4, 300]).compute(scheduler="synchronous"), expected)

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_task_carries_only_its_own_samples_checksums(stored):
    ds = cx.open_dataset(stored)
    graph = dict(ds.h_true.isel(sample=[3]).data.dask)
    assert len(pickle.dumps(graph)) < 16 * ds.sizes["sample"] / 2


def test_a_shared_recipe_costs_almost_nothing(served, expected):
    server, url = served
    ds = open_served(url)
    assert not [request for request in counts(url)[0] if "/recipe/" in request]
    assert ds.recipe.to_numpy().strides == (0,) and (expected.recipe.to_numpy() == ds.recipe.item(0)).all()
    assert (server.folder / "bucket/s.zarr/recipe/c/0").stat().st_size < 200
