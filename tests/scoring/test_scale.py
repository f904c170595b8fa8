"""Benchmarks as Dask tasks: on threads, and on a real cluster."""

import itertools
import os
import pickle
import sys
import threading
from importlib import import_module

import dask
import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.dataset import simulating
from chanest_xr.scoring.benchmarking import TIMED_SAMPLES
from tests.scoring.estimators import Scaled, halved
from tests.support import small


def scores(results):
    return results.per_sample.drop_vars("seconds_per_sample")


class Dithered:
    """Its estimates depend on the order of its calls."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.threads = set()

    def __call__(self, observation):
        self.threads.add(threading.current_thread())
        return observation.h_input * self.random.uniform(size=(len(observation), 1, 1, 1, 1))


def test_all_cores_give_what_one_gives(ds, monkeypatch):
    monkeypatch.setattr("chanest_xr.scoring.measuring._MOST_ELEMENTS_HANDED_BACK", 40_000)
    test = ds.chanest.sel(split=["validation", "test"]).compute()
    runs = []
    for settings in ({"scheduler": "synchronous"}, {"num_workers": 4}):
        with dask.config.set(settings):
            runs.append(scores(cx.benchmark(ds, ["ls", "lmmse", dithered := Dithered()], test=test)))
        assert dithered.threads == {threading.current_thread()}
    xr.testing.assert_identical(*runs)
    factors = np.random.default_rng(0).uniform(size=120)
    expected = ((factors * test.h_input - test.h_true) ** 2).mean(["subcarrier", "symbol", "channel"])
    np.testing.assert_allclose(runs[0].mse.sel(estimator="Dithered"), expected, rtol=1e-4)


def test_a_thread_safe_estimator_runs_beside_itself(ds):
    barrier, calls = threading.Barrier(2, timeout=60), itertools.count()

    def meeting(observation):
        if next(calls) < 2:
            barrier.wait()
        return observation.h_input

    meeting.thread_safe = True
    with dask.config.set(num_workers=2):
        assert not cx.benchmark(ds, meeting, test=ds.isel(sample=slice(64)).compute()).errors


@pytest.mark.parametrize("thread_safe", [True, False])
def test_every_estimator_is_timed_warm(ds, monkeypatch, thread_safe):
    clock, sizes = [0], set()

    def compiled(observation):
        """On our clock it takes 1 s a sample, and 100 s more for a batch of a new size."""
        clock[0] += len(observation) + 100 * (len(observation) not in sizes)
        sizes.add(len(observation))
        return observation.h_input

    compiled.thread_safe = thread_safe
    monkeypatch.setattr("chanest_xr.scoring.scores.perf_counter", lambda: clock[0])
    results = cx.benchmark(ds, compiled)
    assert results.table.seconds_per_sample.item() == 1 and results.texts().seconds_per_sample.item() == "1000.00"


def test_an_estimator_that_fails_late_loses_its_row_alone(ds):
    last = ds.snr.values[-1]

    def fussy(observation):
        assert last not in observation.side_info["snr"]
        return observation.h_input

    fussy.side_info, fussy.thread_safe = "snr", True
    with pytest.warns(UserWarning, match="fussy failed"):
        results = cx.benchmark(ds, [fussy, "ls"], test=ds.isel(sample=slice(-100, None)))
    assert list(results.table.index) == ["ls"] and list(results.errors) == ["fussy"]


def test_only_the_selected_samples_are_made(monkeypatch):
    made = []
    simulate_block = simulating.simulate_block

    def counting(recipe, scenarios):
        made.append(len(scenarios))
        return simulate_block(recipe, scenarios)

    monkeypatch.setattr(simulating, "simulate_block", counting)
    ds = cx.simulate(small(samples=2000, seed=7))
    seen = []
    results = cx.benchmark(ds, ["ls", halved], test_where="snr > 10", progress=lambda *state: seen.append(state))
    count = ((ds.split == "test") & (ds.snr > 10)).sum()
    assert sum(made) - TIMED_SAMPLES == results.selections["test"]["samples"] == count
    assert seen == sorted(seen) and seen[-1] == (count, count)

    made.clear()
    chosen = cx.estimate(ds, "ls").sel(cx.snr > 29)
    assert chosen.values.shape[-1] == sum(made) == 50


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    return lambda: type(client)(client.scheduler.address)


@pytest.mark.slow
def test_a_cluster_does_the_work_and_returns_only_figures(ds, on_cluster):
    here = os.getpid()

    class Returned(pytest.importorskip("distributed").WorkerPlugin):
        def setup(self, worker):
            self.worker, self.sizes = worker, []

        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and key[0].startswith("score"):
                self.sizes.append(len(pickle.dumps(self.worker.data[key])))

    def unsafe(observation):
        """Fails in the client, and if two calls meet in a worker."""
        assert os.getpid() != here and "UNSAFE_IS_BUSY" not in os.environ
        os.environ["UNSAFE_IS_BUSY"] = "yes"
        threading.Event().wait(0.02)
        del os.environ["UNSAFE_IS_BUSY"]
        return observation.h_input / 2

    train, test = ds.isel(sample=slice(100)), ds.isel(sample=slice(100, 400))
    expected = cx.benchmark(ds, {"lmmse": "lmmse", "unsafe": halved}, train=train, test=test)
    with on_cluster() as client:
        client.register_plugin(Returned(), name="returned")
        results = cx.benchmark(ds, ["lmmse", unsafe], train=train, test=test)
        returned = client.run(lambda dask_worker: dask_worker.plugins["returned"].sizes)
        persisted = cx.benchmark(ds, ["lmmse", unsafe], train=train.persist(), test=test.persist())
        estimated = cx.estimate(test, unsafe).compute()
    assert all(returned.values()) and sum(map(sum, returned.values())) < test.h_true.nbytes / 10
    xr.testing.assert_allclose(scores(results), scores(expected), rtol=1e-6)
    np.testing.assert_allclose(persisted.per_sample.nmse, expected.per_sample.nmse, rtol=1e-3)
    np.testing.assert_array_equal(estimated, test.h_input / 2)


@pytest.mark.slow
def test_what_workers_cannot_load_runs_in_the_client(ds, on_cluster, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def halved(observation):\n    return observation.h_input / 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    estimators = {"locked": Scaled(0.5, lock=threading.Lock()), "local": import_module("only_here").halved, "ls": "ls"}
    expected = cx.benchmark(ds, estimators)
    with on_cluster():
        xr.testing.assert_identical(scores(cx.benchmark(ds, estimators)), scores(expected))
    del sys.modules["only_here"]


@pytest.mark.slow
def test_a_sweep_runs_on_a_cluster(on_cluster):
    def run():
        return cx.sweep(small(), ["ls", "lmmse"], over={"scenario.snr_db": [0, 10]}, samples=70, train_samples=50)

    expected = run()
    with on_cluster():
        xr.testing.assert_identical(run().curve(), expected.curve())
