import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import intake
import mlcroissant
import pytest
import xarray as xr
import zarr

import chanest_xr as cx
from chanest_xr.errors import DamagedStore, StoreError
from chanest_xr.store.location import Location
from chanest_xr.store.saving import write_dataset
from tests.support import chanest, files_of, flip_bit, free_port, http_server, small

WITHOUT_US = """
import sys; sys.modules["chanest_xr"] = None
import intake
for url in sys.argv[1:]:
    source = intake.open_catalog(url).small
    print(type(source).__name__, round(float(source.to_dask().h_true[5, 3, 1, 599]), 5))
"""


@pytest.fixture
def root(stored, tmp_path):
    cx.publish(stored, tmp_path / "root", "1.0.0", license="CC-BY-4.0", creator="<b>A lab</b>")
    return tmp_path / "root"


@pytest.fixture(params=["folder", "s3"])
def destination(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "root"), None
    return request.getfixturevalue("bucket"), request.getfixturevalue("s3_options")


def test_a_release_suits_other_people_s_tools(root, stored, tmp_path):
    checked = subprocess.run(
        ["sha256sum", "-c", "1.0.0.sha256"], cwd=root / "small", capture_output=True, text=True, check=True
    )
    assert checked.stdout.count(": OK") == len(files_of(root / "small")) - 2
    metadata = mlcroissant.Dataset(root / "small/1.0.0.croissant.json").metadata
    assert (metadata.version, metadata.issues.errors, metadata.issues.warnings) == ("1.0.0", set(), set())
    assert "<b>" not in (root / "small/1.0.0.md").read_text()

    moved, ds = shutil.move(root, tmp_path / "moved"), cx.open_dataset(stored)
    with http_server(moved) as (url, requests):
        opened = intake.open_catalog(f"{url}/catalog.yaml").small_v1_0_0.to_dask()
        assert not [path for path in requests if "/h_" in path]
        requests.clear()
        xr.testing.assert_identical(opened.isel(sample=7).load(), ds.isel(sample=7))
        assert len(requests) == 3 and cx.verify(f"{url}/small/1.0.0.zarr").objects > 50
        others = subprocess.run(
            [sys.executable, "-c", WITHOUT_US, f"{moved}/catalog.yaml", f"{url}/catalog.yaml"],
            capture_output=True,
            text=True,
        )
    assert others.stdout.splitlines() == [f"ZarrSource {round(float(ds.h_true[5, 3, 1, 599]), 5)}"] * 2, others.stderr


def test_the_newest_version_is_the_default(destination, tmp_path):
    root, options = destination
    for samples, version in [(9, "1.9.0"), (10, "1.10.0"), (2, "1.2.0")]:
        cx.generate(small(samples=samples), tmp_path / version)
        cx.publish(tmp_path / version, root, version, storage_options=options)
    catalog = intake.open_catalog(f"{root}/catalog.yaml", storage_options=options)
    sizes = {name: catalog[name].to_dask().sizes["sample"] for name in catalog}
    assert sizes == {"small": 10, "small_v1_10_0": 10, "small_v1_9_0": 9, "small_v1_2_0": 2}
    assert "dummy" not in repr(catalog.small)
    with pytest.raises(cx.ChanestError, match="no argument 'version'"):
        catalog.small(version="1.9.0")


def test_a_release_is_never_overwritten(root, stored, tmp_path):
    before = files_of(root)
    cx.generate(small(), tmp_path / "other")
    for attempt in (
        lambda: cx.publish(stored, root, "1.0.0"),
        lambda: cx.publish(tmp_path / "other", root, "1.0.0"),
        lambda: cx.generate(small(), root / "small/1.0.0.zarr", overwrite=True),
    ):
        with pytest.raises(StoreError, match="never changes"):
            attempt()
    for version, name in [
        ("1.0", None),
        ("01.0.0", None),
        ("1.0.1", "../up"),
        ("1.0.1", "{{ shell }}"),
        ("1.0.1", "small_v1_0_0"),
    ]:
        with pytest.raises(StoreError, match=r"must be three|only letters"):
            cx.publish(stored, root, version, name=name)
    assert files_of(root) == before


def test_a_damaged_store_or_a_foreign_catalog_stops_publishing(store_copy, stored, tmp_path):
    flip_bit(store_copy / "h_input/c/0/0/0/3")
    with pytest.raises(StoreError, match="h_input/c/0/0/0/3"):
        cx.publish(store_copy, tmp_path / "root", "1.0.0")
    assert not (tmp_path / "root").exists()
    (tmp_path / "catalog.yaml").write_text("sources: {}")
    with pytest.raises(StoreError, match="left alone"):
        cx.publish(stored, tmp_path, "1.0.0")


def test_an_interrupted_upload_is_invisible_and_resumes(destination, stored, monkeypatch):
    (root, options), write, written = destination, Location.write, []

    def write_until_stopped(location, key, data):
        if key == "h_true/c/0/0/0/2" and "stopped" not in written:
            written.append("stopped")
            raise KeyboardInterrupt
        write(location, key, data)
        written.append(key)

    monkeypatch.setattr(Location, "write", write_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        cx.publish(stored, root, "1.0.0", storage_options=options)
    assert Location.of(root, options).read("catalog.yaml") is None
    with pytest.raises(StoreError, match="unfinished"):
        cx.open_dataset(f"{root}/small/1.0.0.zarr", storage_options=options)
    release = cx.publish(stored, root, "1.0.0", storage_options=options)
    assert (
        len(written) == len(set(written))
        and cx.verify(release.url, resimulate=3, storage_options=options).resimulated == 3
    )


def race(tmp_path, root, options, recipes):
    """Publish each recipe as version 1.0.0, all at once. Return those that succeeded."""
    for number, made in enumerate(recipes):
        cx.generate(made, tmp_path / str(number))

    def publish(number):
        try:
            return cx.publish(tmp_path / str(number), root, "1.0.0", storage_options=options) and recipes[number]
        except StoreError as error:
            assert "Choose a new version" in str(error)

    with ThreadPoolExecutor(len(recipes)) as pool:
        return [made for made in pool.map(publish, range(len(recipes))) if made]


@pytest.mark.parametrize("seeds", [(1, 2, 3), (1, 1)])
def test_of_racing_publishers_exactly_one_wins(tmp_path, seeds):
    """moto does not promise that a conditional write is atomic, so the race on S3 is run against SeaweedFS."""
    (winner,) = race(tmp_path, tmp_path / "root", None, [small(seed=seed) for seed in seeds])
    assert cx.verify(tmp_path / "root/small/1.0.0.zarr", resimulate=60).resimulated == 60
    assert cx.open_dataset(tmp_path / "root/small/1.0.0.zarr").attrs["fingerprint"] == winner.fingerprint


def test_a_stale_catalog_does_not_lose_another_dataset(destination, stored, monkeypatch):
    (root, options), write, rivals = destination, Location.write, ["rival"]

    def write_after_a_rival(location, key, data):
        if key == "catalog.yaml" and rivals:
            cx.publish(stored, root, "1.0.0", name=rivals.pop(), storage_options=options)
        write(location, key, data)

    monkeypatch.setattr(Location, "write", write_after_a_rival)
    cx.publish(stored, root, "1.0.0", storage_options=options)
    assert {"small", "rival"} <= set(intake.open_catalog(f"{root}/catalog.yaml", storage_options=options))


@pytest.mark.parametrize("published", [True, False])
def test_verify_names_every_damaged_object(root, store_copy, published):
    store = root / "small/1.0.0.zarr" if published else store_copy
    assert chanest("verify", store, "--resimulate", 4).exit_code == 0
    flip_bit(store / "h_true/c/0/0/0/1")
    (store / "snr/c/0").unlink()
    (store / "h_pilot/zarr.json").write_text("{}")
    result = chanest("verify", store)
    named = {line.split()[0].partition("/")[2] for line in result.stderr.splitlines() if line.startswith("  ")}
    assert result.exit_code == 1 and named == {"h_true/c/0/0/0/1", "snr/c/0", "h_pilot/zarr.json"}


def test_verify_notices_a_damaged_root_or_manifest(root):
    manifest = root / "small/1.0.0.sha256"
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[1:]))
    (root / "small/1.0.0.zarr/zarr.json").write_text("{")
    with pytest.raises(DamagedStore) as caught:
        cx.verify(root / "small/1.0.0.zarr")
    assert set(caught.value.problems) == {"1.0.0.sha256", "1.0.0.zarr/zarr.json"}


def test_resimulating_notices_values_that_have_good_checksums(store_copy, tmp_path):
    group = zarr.open_group(store_copy)
    group["h_true"][..., 599] *= 1.001
    group["snr"][3] = 0
    with pytest.raises(DamagedStore) as caught:
        cx.verify(store_copy)
    assert set(caught.value.problems) == {"copy.zarr/h_true/c/0/0/0/3", "copy.zarr/snr/c/0"}

    # Written again with the attributes unchecked, the store is sound, and only its recipe shows the changes.
    write_dataset(xr.open_zarr(store_copy), Location.of(tmp_path / "rewritten"))
    cx.verify(tmp_path / "rewritten")
    with pytest.raises(DamagedStore) as caught:
        cx.verify(tmp_path / "rewritten", resimulate=2)
    assert set(caught.value.problems) == {"h_true of sample 599", "snr"}


@pytest.mark.slow
@pytest.mark.parametrize("base", ["chanest_fr3_loaded", "chanest_fr3_cdl"])
def test_the_other_variants_publish(tmp_path, base, bucket, s3_options):
    cx.generate(small(base=base, samples=10), f"{bucket}/store", storage_options=s3_options)
    release = cx.publish(f"{bucket}/store", f"{bucket}/root", "1.0.0", storage_options=s3_options)
    assert cx.verify(release.url, resimulate=10, storage_options=s3_options).worst_error_db < -100
    assert not [key for key in release.root.sizes() if b"dummy" in release.root.read(key)]
    assert json.loads(release.folder.read(release.files.record))["format_version"] == 1


@pytest.mark.slow
def test_storage_faults_are_clear_and_hold_no_secret(stored, s3_options):
    dead = s3_options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"}
    with_password = dead | {"endpoint_url": dead["endpoint_url"].replace("//", "//user:hunter2@")}
    for options, words in [
        (s3_options, "bucket does not exist"),
        (dead, "Could not connect"),
        (with_password, "Cannot"),
    ]:
        for attempt in (
            lambda options=options: cx.publish(stored, "s3://no-such-bucket/x", "1.0.0", storage_options=options),
            lambda options=options: cx.open_dataset("s3://no-such-bucket/x", storage_options=options),
            lambda options=options: cx.generate(small(), "s3://no-such-bucket/x", storage_options=options),
        ):
            with pytest.raises(StoreError, match=words) as caught:
                attempt()
            assert not [secret for secret in ("hunter2", "dummy") if secret in str(caught.value)]
            assert caught.value.__suppress_context__


def test_credentials_in_an_s3_url_are_not_repeated():
    result = chanest("generate", "chanest_tiny", "s3://dummy:hunter2/x@bucket/store")
    assert result.exit_code == 1 and "cannot hold credentials" in result.stderr and "hunter2" not in result.output


def test_a_source_that_changes_while_it_is_published_is_refused(store_copy, tmp_path):
    def change_after_hashing(done, total):
        if done == total // 2 - 1:
            (store_copy / "snr/c/0").write_bytes(b"other")

    with pytest.raises(StoreError, match="snr/c/0 changed while"):
        cx.publish(store_copy, tmp_path / "root", "1.0.0", progress=change_after_hashing)
