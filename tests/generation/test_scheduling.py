"""Tasks on this machine's threads and processes."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import add

import dask
import psutil
import pytest

import chanest_xr as cx
from chanest_xr.channels.registry import NAMED_PROFILES
from chanest_xr.scheduling import task_runner
from tests.support import small, wait_until


def results_of(graph, keys=None, *, workers=2, portable=False):
    results = {}
    with task_runner(workers=workers) as run:
        run(graph, keys or list(graph), results.__setitem__, portable=portable)
    return results


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("scheduler", [None, "synchronous", "threads"])
def test_only_the_wanted_keys_come_back(portable, scheduler):
    graph = {"one": 1, "two": (add, "one", "one"), "three": (add, "two", "one"), "four": (add, "two", "two")}
    with dask.config.set(scheduler=scheduler):
        assert results_of(graph, ["three", "four", "one"], portable=portable) == {"three": 3, "four": 4, "one": 1}


def test_results_come_as_they_finish():
    handed_back = threading.Event()
    graph = {"slow": (partial(handed_back.wait, 60),), "quick": (int,)}
    results = []
    with task_runner(workers=2) as run:
        run(graph, list(graph), lambda key, result: (results.append((key, result)), handed_back.set()))
    assert results == [("quick", 0), ("slow", True)]


def test_an_executor_can_be_the_scheduler(tmp_path):
    with ThreadPoolExecutor(2) as pool, dask.config.set(scheduler=pool):
        assert cx.analyze(cx.generate(small(), tmp_path / "s")).failed_checks == []


@pytest.mark.parametrize("portable", [False, True])
def test_running_tasks_end_before_an_error_is_raised(portable):
    started, ended = threading.Event(), []
    graph = {
        "fails": (lambda: started.wait(60) / 0,),
        "runs": (lambda: (started.set(), time.sleep(0.1), ended.append(True)),),
    }
    with pytest.raises(ZeroDivisionError):
        results_of(graph, portable=portable)
    assert ended


@pytest.mark.parametrize("portable", [False, True])
def test_ctrl_c_interrupts_running_tasks(portable):
    started, ended = threading.Event(), []

    def endless():
        try:
            started.set()
            wait_until(lambda: False, 20)
        except BaseException as stop:
            ended.append(type(stop))

    def fail(*_):
        raise KeyboardInterrupt

    graph = {"quick": (started.wait, 60), "endless": (endless,)}
    with pytest.raises(KeyboardInterrupt), task_runner(workers=2) as run:
        run(graph, list(graph), fail, portable=portable)
    assert ended == [KeyboardInterrupt]


def test_a_task_runs_its_own_tasks_in_its_own_thread():
    def outer():
        return results_of({"inner": (threading.get_ident,)}, workers=None)["inner"] == threading.get_ident()

    assert results_of({"outer": (outer,)}) == {"outer": True}


def test_an_inner_block_shares_the_runner():
    with task_runner(workers=3) as outer, task_runner() as inner, task_runner(workers=2) as other:
        assert inner is outer and other is not outer


@pytest.mark.parametrize("arguments", [{"workers": 0}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_impossible_settings_are_refused(arguments):
    with pytest.raises(cx.ChanestError, match="workers"), task_runner(**arguments):
        pass


def test_a_short_job_starts_no_process(monkeypatch):
    monkeypatch.setattr("chanest_xr.scheduling._LocalRunner._start_processes", None)
    assert set(results_of({("pid", i): (os.getpid,) for i in range(50)}, portable=True).values()) == {os.getpid()}


# It has no `__main__` guard. Sleeping stands for waiting on Python's lock, and lasts until a process has joined in.
SCRIPT = """
import os, pathlib, sys, time
from chanest_xr.scheduling import task_runner

print("started", flush=True)
main, joined, trouble = os.getpid(), pathlib.Path(sys.argv[1]), sys.argv[2]

def task(index):
    if os.getpid() != main:
        joined.write_text(str(os.getpid()))
        if trouble == "error":
            raise ValueError
        if trouble == "crash":
            os._exit(1)
    if not joined.exists() or trouble == "endless":
        time.sleep(0.1)
    return index, os.getpid()

results = {}
with task_runner(workers=2) as run:
    run({("task", i): (task, i) for i in range(1500)}, [("task", i) for i in range(1500)], results.__setitem__,
        portable=True)
assert all(results["task", i][0] == i for i in range(1500))
print(len({pid for _, pid in results.values()}))
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "processes"), [("none", 2), ("error", 1), ("crash", 1)])
def test_a_long_job_spreads_to_processes_and_never_depends_on_them(tmp_path, trouble, processes):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "joined", trouble]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (ran.stdout.split(), ran.stderr) == (["started", str(processes)], "")
    assert has_ended(int((tmp_path / "joined").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_a_stopped_job(tmp_path, stop):
    joined = tmp_path / "joined"
    with subprocess.Popen([sys.executable, "-c", SCRIPT, joined, "endless"], stdout=subprocess.DEVNULL) as job:
        wait_until(lambda: joined.exists() and joined.read_text())
        children = psutil.Process(job.pid).children()
        job.send_signal(stop)
    wait_until(lambda: all(has_ended(child.pid) for child in children))


# A chunk takes long in the script's own process, until another process has made one.
OWN_SOURCE = """
import dataclasses, os, pathlib, time
import chanest_xr as cx
from chanest_xr.channels.registry import NAMED_PROFILES
from chanest_xr.dataset import schema

main, joined = os.getpid(), pathlib.Path("joined")

class Loud(NAMED_PROFILES["TDL-A"]):
    def draw(self, scenarios):
        if os.getpid() != main:
            joined.touch()
        time.sleep(0 if joined.exists() else 0.3)
        paths = super().draw(scenarios)
        return dataclasses.replace(paths, amplitudes=1000 * paths.amplitudes)

NAMED_PROFILES["TDL-A"] = Loud
schema.MAX_CHUNK_SAMPLES = 2
settings = {"samples": 400, "scenario.profiles": "TDL-A", "carrier.resource_blocks": 2}
ds = cx.generate(cx.Recipe.load("chanest_fr3", settings), "s.zarr", workers=2)
assert joined.exists() and (ds.h_true**2).mean(["subcarrier", "symbol", "channel"]).min() > 30
"""


@pytest.mark.slow
def test_processes_use_the_source_that_this_one_registered(tmp_path):
    subprocess.run([sys.executable, "-c", OWN_SOURCE], cwd=tmp_path, check=True)


def test_a_dataset_is_not_simulated_where_its_source_is_another(monkeypatch):
    built_in = NAMED_PROFILES["TDL-A"]
    with monkeypatch.context() as patch:
        patch.setitem(NAMED_PROFILES, "TDL-A", type("Mine", (built_in,), {}))
        sent = pickle.dumps(cx.simulate(small(samples=3, seed=77)))
    with pytest.raises(cx.ChanestError, match=r"draws the profile TDL-A with chanest_xr\..* needs .*Mine"):
        pickle.loads(sent).compute()
