"""A real scheduler and worker processes, all on loopback."""

import subprocess
import sys
from contextlib import ExitStack

import fsspec
import pytest
import xarray as xr
from distributed import Client

import chanest_xr as cx
from chanest_xr.channels.registry import NAMED_PROFILES
from tests.support import CHANEST, aws_environment, free_port, listens, recipe, small, start, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(s3_options, tmp_path):
    port, environment = free_port(), aws_environment(s3_options)
    with ExitStack() as stack:

        def launch(*arguments):
            quiet = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            process = start(sys.executable, "-m", "dask", *arguments, *quiet, env=environment, cwd=tmp_path)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        launch("scheduler", f"--port={port}")
        workers = [launch("worker", f"tcp://127.0.0.1:{port}", "--nthreads=1", "--no-nanny") for _ in range(2)]
        wait_until(lambda: listens(port))
        client = stack.enter_context(Client(f"tcp://127.0.0.1:{port}", set_as_default=False))
        client.wait_for_workers(2, timeout=90)
        yield client, workers


def test_a_killed_worker_changes_nothing(cluster, bucket, s3_options):
    (client, workers), filesystem = cluster, fsspec.filesystem("s3", use_listings_cache=False, **s3_options)
    command = [
        "generate",
        "chanest_fr3",
        f"{bucket}/s.zarr",
        "--set=samples=2500",
        "--scheduler",
        client.scheduler.address,
    ]
    process = start(*CHANEST, *command, env=aws_environment(s3_options), stderr=subprocess.PIPE)
    wait_until(lambda: filesystem.find(f"{bucket}/s.zarr/chanest/progress") or process.poll() is not None)
    workers[0].kill()
    assert not filesystem.exists(f"{bucket}/s.zarr/zarr.json")
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == 0, errors
    xr.testing.assert_identical(
        cx.open_dataset(f"{bucket}/s.zarr", storage_options=s3_options).load(),
        cx.simulate(recipe(samples=2500)).compute(),
    )
    filesystem.rm(bucket, recursive=True)


def test_the_active_client_is_used_and_its_workers_are_checked(cluster, tmp_path, monkeypatch):
    client, _ = cluster
    monkeypatch.setattr("chanest_xr.store.writer.chunks.encode_tensor_chunk", None)  # The client must write no chunk.
    with client.as_current(), Client(client.scheduler.address):
        made = cx.generate(small(), tmp_path / "shared.zarr")
        assert cx.analyze(made.persist()).failed_checks == []

    # Each process has its own memory file system, like a disk that only one machine sees.
    with pytest.raises(cx.ChanestError, match="do not share that path"):
        cx.generate(small(), "memory://unshared.zarr", scheduler=client.scheduler.address)
    with pytest.raises(cx.ChanestError, match="unfinished"):
        cx.open_dataset("memory://unshared.zarr")

    with monkeypatch.context() as patch, pytest.raises(cx.ChanestError, match="draws the profile Mine with no source"):
        patch.setitem(NAMED_PROFILES, "Mine", NAMED_PROFILES["TDL-A"])
        cx.generate(small(), tmp_path / "refused.zarr", scheduler=client.scheduler.address)

    client.run(lambda: setattr(sys.modules["chanest_xr.scheduling"], "__version__", "0.0.1"))
    with pytest.raises(cx.ChanestError, match=r"has chanest_xr 0\.0\.1"):
        cx.generate(small(), tmp_path / "refused.zarr", scheduler=client.scheduler.address)
    assert not (tmp_path / "refused.zarr").exists()


def test_a_cluster_without_workers_says_so_and_then_gives_up(cluster, tmp_path, monkeypatch, caplog):
    client, workers = cluster
    monkeypatch.setattr("chanest_xr.scheduling.SILENCE_S", 0.1)
    monkeypatch.setattr("chanest_xr.scheduling.PATIENCE_S", 1)

    def kill_workers(done, _):
        for worker in workers * (done > 0):
            worker.kill()

    with pytest.raises(cx.ChanestError, match="Every worker of the Dask cluster is gone"):
        cx.generate(recipe(samples=5000), tmp_path / "s", scheduler=client.scheduler.address, progress=kill_workers)
    assert caplog.text.count("has no workers") == 1
