"""Two runs on one bucket, where there is no lock. moto's conditional writes are not atomic, so these use SeaweedFS."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import StoreError
from chanest_xr.store.location import Location
from tests.seaweedfs import seaweedfs  # noqa: F401
from tests.support import small

pytestmark = pytest.mark.slow
OLD, NEW = small(samples=20), small(samples=20, seed=1)


@pytest.fixture
def generate(seaweedfs, short_chunks):  # noqa: F811
    url = f"s3://public/{uuid.uuid4().hex}"

    def generate(recipe, **options):
        return cx.generate(recipe, url, storage_options=seaweedfs, workers=1, **options)

    def check_holds(recipe):
        cx.verify(url, storage_options=seaweedfs)
        opened = cx.open_dataset(url, storage_options=seaweedfs)
        xr.testing.assert_identical(opened.load(), cx.simulate(recipe).compute())

    generate.check_holds = check_holds
    return generate


def hold_first_write(monkeypatch, key_start):
    """Hold the first write of such a key before it is sent. Return the events that it is held, may go, and went."""
    held, released, sent = threading.Event(), threading.Event(), threading.Event()
    write_new = Location.write_new

    def write_new_late(location, key, data):
        if held.is_set() or not key.startswith(key_start):
            return write_new(location, key, data)
        held.set()
        assert released.wait(120)
        try:
            return write_new(location, key, data)
        finally:
            sent.set()

    monkeypatch.setattr(Location, "write_new", write_new_late)
    return held, released, sent


def test_two_runs_of_one_recipe_both_succeed(generate):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(generate, [OLD, OLD]))
    generate.check_holds(OLD)


@pytest.mark.parametrize("lands", ["while the new run erases", "after the new run has finished"])
@pytest.mark.parametrize("key", ["h_pilot/c", "snr/c", "zarr.json"])
def test_a_late_write_of_the_replaced_run_never_counts(generate, monkeypatch, key, lands):
    held, released, sent = hold_first_write(monkeypatch, key)
    delete = Location.delete

    def delete_slowly(location, keys):
        delete(location, keys)
        if any("/c/" in key for key in keys):
            released.set()
            assert sent.wait(120)

    if lands == "while the new run erases":
        monkeypatch.setattr(Location, "delete", delete_slowly)
    with ThreadPoolExecutor(1) as pool:
        old_run = pool.submit(generate, OLD)
        assert held.wait(120)
        try:
            generate(NEW, overwrite=True)
        finally:
            released.set()
        with pytest.raises(StoreError, match="Another run replaced"):
            old_run.result()
    generate.check_holds(NEW)


@pytest.mark.parametrize("second", [OLD, NEW], ids=["another recipe", "the same recipe"])
def test_no_run_succeeds_while_a_delete_is_on_its_way(generate, monkeypatch, second):
    generate(OLD)
    held, released, delete = threading.Event(), threading.Event(), Location.delete

    def delete_late(location, keys):
        if not held.is_set() and any("h_true" in key for key in keys):
            held.set()
            assert released.wait(120)
        delete(location, keys)

    monkeypatch.setattr(Location, "delete", delete_late)
    monkeypatch.setattr("chanest_xr.store.claims.PATIENCE_S", 0.3)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(generate, NEW, overwrite=True)
        assert held.wait(120)
        try:
            with pytest.raises(StoreError, match="Another run is deleting"):
                generate(second, overwrite=True)
        finally:
            released.set()
        first.result()
    generate.check_holds(NEW)
