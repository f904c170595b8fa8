import errno
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import Mock

import dask
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import chanest_xr as cx
from chanest_xr.blas import single_threaded_blas
from chanest_xr.dataset import simulating
from chanest_xr.errors import StoreError
from chanest_xr.store.location import Location
from tests.support import CHANEST, ROOT, file_size_limit, files_of, recipe, small, start, wait_until


def data_of(folder):
    return {key: data for key, data in files_of(folder).items() if key != "chanest/lock"}


def one_by_one():
    return dask.config.set(scheduler="synchronous")


@pytest.fixture
def simulated_chunks(monkeypatch):
    monkeypatch.setattr(Location, "serves_other_processes", False)
    calls, simulate = [], simulating.simulate_block
    monkeypatch.setattr(simulating, "simulate_block", lambda *arguments: calls.append(1) or simulate(*arguments))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("base", ["chanest_fr3", "chanest_fr3_loaded"])
def test_bytes_do_not_depend_on_workers_or_scheduler(tmp_path, base):
    made = recipe(base, samples=540)
    lazy = cx.simulate(made)
    xr.testing.assert_identical(cx.generate(made, tmp_path / "1", workers=1).load(), lazy.compute())
    cx.generate(made, tmp_path / "3", workers=3)
    with dask.config.set(scheduler="processes" if base == "chanest_fr3" else "synchronous"):
        cx.generate(made, tmp_path / "other", workers=2)
    assert data_of(tmp_path / "1") == data_of(tmp_path / "3") == data_of(tmp_path / "other")


def test_blas_is_pinned_on_any_thread_and_restored():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    def pinned():
        with single_threaded_blas():
            return counts()

    with threadpool_limits(2, "blas"):
        for _ in range(2):
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(pinned).result() == {1}
        assert counts() == {2}


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes(tmp_path, stop, simulated_chunks):
    store, settings = tmp_path / "s.zarr", {"samples": 2000, "payload": "qpsk", "carrier.resource_blocks": 51}
    process = start(
        *CHANEST,
        "generate",
        "chanest_fr3",
        store,
        "--workers=1",
        *(f"--set={k}={v}" for k, v in settings.items()),
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: len(list(store.glob("chanest/progress/[0-9]*"))) >= 2)
    with pytest.raises(StoreError, match="Another run is writing"):
        cx.generate(cx.Recipe.load("chanest_fr3", settings), store)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1] and process.returncode != 0
    with pytest.raises(StoreError, match=r"unfinished.*chanest generate"):
        cx.open_dataset(store)

    done = len(list(store.glob("chanest/progress/[0-9]*")))
    cx.generate(cx.Recipe.load("chanest_fr3", settings), store)
    assert len(simulated_chunks) == 8 - done
    cx.generate(cx.Recipe.load("chanest_fr3", settings), tmp_path / "whole.zarr")
    assert data_of(store) == data_of(tmp_path / "whole.zarr")
    shutil.rmtree(tmp_path)


def test_a_full_disk_is_explained_and_survived(tmp_path, short_chunks, simulated_chunks):
    def fill_the_disk_after_two_chunks(done, _):
        if done == 20:
            limits.enter_context(file_size_limit(20_000))

    with ExitStack() as limits, one_by_one(), pytest.raises(StoreError, match=r"File too large.*same command"):
        cx.generate(small(), tmp_path / "s", progress=fill_the_disk_after_two_chunks)
    simulated_chunks.clear()
    resumed = cx.generate(small(), tmp_path / "s")
    assert len(simulated_chunks) == 4
    xr.testing.assert_identical(resumed.load(), cx.simulate(small()).compute())


def interrupted(made, store, after, **options):
    def stop(done, _):
        if done == after:
            raise KeyboardInterrupt

    with one_by_one(), pytest.raises(KeyboardInterrupt):
        cx.generate(made, store, progress=stop, **options)


@pytest.mark.parametrize("before", [small(samples=20, seed=1), small()], ids=["another", "the same"])
def test_overwriting_resumes(tmp_path, short_chunks, simulated_chunks, before):
    cx.generate(before, tmp_path / "s")
    interrupted(small(), tmp_path / "s", after=20, overwrite=True)
    simulated_chunks.clear()
    cx.generate(small(), tmp_path / "s", overwrite=True)
    assert len(simulated_chunks) == 4
    cx.generate(small(), tmp_path / "fresh")
    assert data_of(tmp_path / "s") == data_of(tmp_path / "fresh")


def test_an_overwrite_that_was_stopped_while_erasing_goes_on_erasing(store_copy, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "delete", Mock(side_effect=KeyboardInterrupt))
        cx.generate(small(seed=1), store_copy, overwrite=True)
    with pytest.raises(StoreError, match="unfinished"):
        cx.open_dataset(store_copy)
    cx.generate(small(seed=1), store_copy)
    cx.generate(small(seed=1), tmp_path / "fresh")
    assert data_of(store_copy) == data_of(tmp_path / "fresh")


def test_a_damaged_record_of_progress_does_not_count(tmp_path, short_chunks):
    interrupted(small(), tmp_path / "s", after=20)
    record = next((tmp_path / "s/chanest/progress").iterdir())
    record.write_bytes(record.read_bytes()[:-5] + b"wrong")
    xr.testing.assert_identical(cx.generate(small(), tmp_path / "s").load(), cx.simulate(small()).compute())


def test_erasing_stops_when_another_run_takes_the_store(store_copy, monkeypatch):
    delete, mark = Location.delete, (store_copy / "chanest/owner.json").read_bytes()

    def delete_and_lose_the_store(location, keys):
        delete(location, keys)
        (store_copy / "chanest/owner.json").write_bytes(mark)

    monkeypatch.setattr(Location, "delete", delete_and_lose_the_store)
    with pytest.raises(StoreError, match="Another run replaced"):
        cx.generate(small(seed=1), store_copy, overwrite=True)
    assert (store_copy / "h_true/c/0/0/0/3").exists()


def test_a_foreign_chunk_never_counts(tmp_path, short_chunks):
    key, made = "h_true/c/0/0/0/0", small(samples=20)
    cx.generate(small(samples=20, seed=1), tmp_path / "other")
    interrupted(made, tmp_path / "s", after=20)
    shutil.copy(tmp_path / "other" / key, tmp_path / "s" / key)
    xr.testing.assert_identical(cx.generate(made, tmp_path / "s").load(), cx.simulate(made).compute())

    shutil.copy(tmp_path / "other" / key, tmp_path / "s" / key)
    ds = cx.open_dataset(tmp_path / "s")
    reads = [ds.h_true.load, ds.h_true.isel(sample=3).load]
    for attempt in [*reads, lambda: cx.verify(tmp_path / "s"), lambda: cx.generate(made, tmp_path / "s")]:
        with pytest.raises(StoreError, match=f"{key}.* another run"):
            attempt()


def test_a_store_of_format_1_is_kept_if_finished_and_remade_if_not(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/version_1.zip", tmp_path)
    store = tmp_path / "empty.zarr"
    old = cx.open_dataset(store).load()
    before = data_of(store)
    assert cx.generate(old.chanest.recipe, store).attrs["format_version"] == 1 and data_of(store) == before
    (store / "h_true/c/0/0/0/0").unlink()
    with pytest.raises(StoreError, match=r"too old to mend.*--overwrite"):
        cx.generate(old.chanest.recipe, store)

    (store / "zarr.json").unlink()
    shutil.copy(store / "h_input/c/0/0/0/0", store / "h_true/c/0/0/0/0")
    (store / "chanest/progress").mkdir()
    (store / "chanest/progress/0").write_bytes(b"a record of format 1")
    cx.generate(old.chanest.recipe, store)
    cx.generate(old.chanest.recipe, tmp_path / "fresh")
    assert data_of(store) == data_of(tmp_path / "fresh")


def test_running_again_mends_only_what_is_missing(tmp_path, short_chunks, simulated_chunks):
    cx.generate(small(), tmp_path)
    before = data_of(tmp_path)
    simulated_chunks.clear()
    cx.generate(small(), tmp_path)
    assert not simulated_chunks
    (tmp_path / "h_true/c/0/0/0/2").unlink()
    cx.generate(small(), tmp_path)
    assert len(simulated_chunks) == 1
    records = [path.relative_to(tmp_path) for path in tmp_path.glob("chanest/*/c*")]
    for key, chunks in [("snr/c/0", 0), ("zarr.json", 0), ("nmse/c/0", 6), (records[0], 6), (records[1], 6)]:
        simulated_chunks.clear()
        (tmp_path / key).write_bytes((tmp_path / key).read_bytes()[:-9])
        cx.generate(small(), tmp_path)
        assert data_of(tmp_path) == before and len(simulated_chunks) == chunks, key


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("foreign", ["target", "target/notes.txt", "target/zarr.json", "target/chanest/notes.txt"])
def test_what_is_not_ours_is_never_touched(tmp_path, foreign, overwrite):
    (tmp_path / foreign).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / foreign).write_text("{}")
    with pytest.raises(StoreError, match="left alone"):
        cx.generate(small(), tmp_path / "target", overwrite=overwrite)
    assert files_of(tmp_path) == {foreign: b"{}"}


def test_another_recipe_needs_overwrite(store_copy):
    (store_copy / "notes.txt").write_text("mine")
    before = files_of(store_copy)
    with pytest.raises(StoreError, match="--overwrite"):
        cx.generate(small(seed=1), store_copy)
    assert files_of(store_copy) == before
    assert cx.generate(small(seed=1), store_copy, overwrite=True).load().sizes["sample"] == 60
    assert (store_copy / "notes.txt").exists() and not (store_copy / "h_true/c/0/0/0/1").exists()


def test_what_cannot_fit_is_refused_at_once(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**9))
    with pytest.raises(StoreError, match=r"needs 1\.41 GB.*1 GB free"):
        cx.generate("chanest_fr3", tmp_path / "big.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_storage_that_fails_briefly_is_retried(bucket, s3_options, short_chunks, monkeypatch):
    import s3fs

    call, failures = s3fs.S3FileSystem._call_s3, []

    async def flaky(self, method, *arguments, **options):
        if method == "put_object" and "h_true/c" in options["Key"] and len(failures) < 3:
            failures.append(1)
            raise OSError(errno.EBUSY, "Please reduce your request rate")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", flaky)
    made = cx.generate(small(), f"{bucket}/s", storage_options=s3_options)
    assert len(failures) == 3 and made.h_true.load().equals(cx.simulate(small()).h_true)


def test_a_million_samples_open_without_simulating_them(monkeypatch):
    from chanest_xr.dataset import simulating

    sizes, simulate = [], simulating.simulate_block
    monkeypatch.setattr(
        simulating, "simulate_block", lambda r, scenarios: sizes.append(len(scenarios)) or simulate(r, scenarios)
    )
    cx.simulate(recipe("chanest_fr3_4x4", samples=10**6)).isel(sample=777_777).load()
    assert sizes == [1]
