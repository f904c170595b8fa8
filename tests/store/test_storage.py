"""Kinds of storage that lack something: hard links, locks, implicit folders, conditional writes, fresh listings."""

import errno
import os
import threading
import time
import uuid
from pathlib import Path

import fsspec
import pytest
import s3fs
import xarray as xr
from botocore.exceptions import ReadTimeoutError
from fsspec.implementations.memory import MemoryFileSystem

import chanest_xr as cx
from chanest_xr.errors import StoreError
from chanest_xr.store.location import Location
from tests.support import chanest, small


def check_a_store_s_life(url, options=None):
    expected = cx.simulate(small(samples=12)).compute()
    cx.generate(small(samples=3, seed=1), f"{url}/new/s", storage_options=options)
    made = cx.generate(small(samples=12), f"{url}/new/s", storage_options=options, overwrite=True)
    xr.testing.assert_identical(made.compute(), expected)
    saved = cx.save(made.isel(sample=[11, 2]), f"{url}/new/s", storage_options=options, overwrite=True)
    xr.testing.assert_equal(saved, expected.isel(sample=[11, 2]))
    cx.publish(f"{url}/new/s", f"{url}/root", "1.0.0", storage_options=options)
    cx.verify(f"{url}/root/small/1.0.0.zarr", storage_options=options)


def failing_with(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EINVAL, errno.EIO, errno.EPERM])
def test_without_hard_links_one_racer_still_wins(tmp_path, monkeypatch, number):
    monkeypatch.setattr(os, "link", failing_with(number))
    location = Location.of(tmp_path)
    assert [location.create("a/b", data) for data in (b"first", b"second")] == [b"first"] * 2


def test_a_disk_without_hard_links_or_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", failing_with(errno.EINVAL))
    monkeypatch.setattr("fcntl.flock", failing_with(errno.ENOLCK))
    monkeypatch.setattr("chanest_xr.store.backends._FILLING_WAIT_S", 0)
    (tmp_path / "new/s/chanest").mkdir(parents=True)
    (tmp_path / "new/s/chanest/owner.json").touch()  # As a run leaves it that is killed between its first two steps.
    check_a_store_s_life(tmp_path)


def test_storage_whose_folders_must_be_made(tmp_path):
    check_a_store_s_life("dir://inner", {"path": str(tmp_path), "target_protocol": "file"})
    assert (tmp_path / "inner/new/s/zarr.json").exists()
    assert cx.open_dataset(f"dir://new/s::file://{tmp_path}/inner").load().sizes["sample"] == 2


def test_memory():
    check_a_store_s_life(f"memory://{uuid.uuid4().hex}")


@pytest.mark.slow
def test_ftp(tmp_path):
    pytest.importorskip("pyftpdlib")
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    users = DummyAuthorizer()
    users.add_user("dummy", "dummydummy", str(tmp_path), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}))
    threading.Thread(target=server.serve_forever, kwargs={"timeout": 0.1}, daemon=True).start()
    try:
        check_a_store_s_life(f"ftp://dummy:dummydummy@127.0.0.1:{server.address[1]}")
    finally:
        server.close_all()


@pytest.mark.slow
def test_without_conditional_writes_only_publishing_is_refused(bucket, s3_options, monkeypatch):
    call = s3fs.S3FileSystem._call_s3

    async def refusing(self, method, *arguments, **options):
        if "IfNoneMatch" in options:
            raise OSError(errno.ENOSYS, "A header you provided implies functionality that is not implemented")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refusing)
    made = cx.generate(small(samples=3), f"{bucket}/s", storage_options=s3_options)
    xr.testing.assert_identical(made.compute(), cx.simulate(small(samples=3)).compute())
    with pytest.raises(StoreError, match="has no conditional writes"):
        cx.publish(f"{bucket}/s", f"{bucket}/root", "1.0.0", storage_options=s3_options)


class RememberingFileSystem(MemoryFileSystem):
    """It keeps listings, as those of GCS and Azure do."""

    protocol = "remembering"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("remembering://"))

    def ls(self, path, detail=True, **options):
        if path not in self.dircache:
            self.dircache[path] = super().ls(path, **options)
        return self.dircache[path] if detail else [entry["name"] for entry in self.dircache[path]]


def test_listings_come_from_no_cache():
    fsspec.register_implementation("remembering", RememberingFileSystem, clobber=True)
    folder = uuid.uuid4().hex
    location = Location.of(f"remembering://{folder}")
    location.write("ours", b"1")
    assert location.names() == ["ours"]
    fsspec.filesystem("memory").pipe_file(f"/{folder}/theirs", b"22")
    assert location.names() == ["ours", "theirs"] and location.sizes() == {"ours": 1, "theirs": 2}


@pytest.mark.parametrize(
    "typed",
    ["s3:/bucket/x", "s3:bucket/x", "s3//bucket/x", "s3:\\\\bucket\\x", "s3:///bucket/x", "S3://bucket/x",
     " s3://bucket/x", "simplecache::s3:/bucket/x", Path("s3://bucket/x")],
)  # fmt: skip
def test_a_mistyped_url_is_not_a_folder(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=r"Did you mean s3://bucket/x\?"):
        cx.generate(small(), typed)
    assert not list(tmp_path.iterdir())


def test_odd_names_of_folders_are_not_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("./s3:/bucket", "s3/bucket", "data//x", "run:2", "a::b"):
        assert Location.of(name).local_path == tmp_path / name
    assert Location.of(f"file:{tmp_path}").local_path == Location.of(f"file://{tmp_path}").local_path == tmp_path
    result = chanest("info", "https:/user:hunter2@127.0.0.1/x")
    assert "Did you mean https://127.0.0.1/x?" in result.stderr and "hunter2" not in result.stderr


def test_the_notice_of_a_killed_run_holds_others_off_for_a_time(monkeypatch):
    url = f"memory://{uuid.uuid4().hex}"
    monkeypatch.setattr("chanest_xr.store.claims.PATIENCE_S", 0)
    Location.of(url).write(f"chanest/notices/{int(time.time()) - 16 * 60}.old", b"x")
    cx.generate(small(samples=2), url)
    Location.of(url).write(f"chanest/notices/{int(time.time()) - 14 * 60}.recent", b"x")
    with pytest.raises(StoreError, match=r"wait 15 minutes, or delete memory://.*/chanest/notices"):
        cx.save(cx.simulate(small(samples=3)), url, overwrite=True)


@pytest.mark.slow
def test_nothing_is_written_where_a_delete_that_timed_out_may_still_land(bucket, s3_options, monkeypatch):
    cx.generate(small(samples=2), f"{bucket}/s", storage_options=s3_options)
    call, timed_out = s3fs.S3FileSystem._call_s3, []

    async def time_out_once(self, method, *arguments, **options):
        if method.startswith("delete") and "h_true/c" in str(options) and not timed_out:
            timed_out.append(True)
            raise ReadTimeoutError(endpoint_url="the test's server")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", time_out_once)
    monkeypatch.setattr("chanest_xr.store.claims.PATIENCE_S", 0)
    for words in ("Read timeout", "wait 15 minutes"):
        with pytest.raises(StoreError, match=words):
            cx.generate(small(samples=2, seed=1), f"{bucket}/s", storage_options=s3_options, overwrite=True)
    monkeypatch.setattr("chanest_xr.store.claims._NOTICE_LIFE_S", 0)
    cx.generate(small(samples=2, seed=1), f"{bucket}/s", storage_options=s3_options).load()
