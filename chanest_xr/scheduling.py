"""Runs the tasks of a Dask graph on a cluster, or else on all of this machine's cores.

`distributed` and `loky` are slow to import, so each is imported only once it is needed.
"""

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

import dask
import dask.base
import dask.threaded
import psutil
from dask.optimization import cull
from dask.system import CPU_COUNT

from chanest_xr.channels.registry import NAMED_PROFILES
from chanest_xr.credentials import without_credentials
from chanest_xr.errors import ChanestError
from chanest_xr.version import __version__

Graph = Mapping[Any, Any]
OnResult = Callable[[Any, Any], None]
"""Takes a key and its value."""

TRIAL_S = 0.3
"""How long tasks run on threads before their pace says whether the job is long."""
LONG_JOB_S = 3.0
"""A job that takes this long on threads repays the second or so that a process needs for its imports."""
SILENCE_S = 2.0
"""How long a cluster may give no result before we ask whether it has workers."""
PATIENCE_S = 60.0
"""How long a cluster that lost all its workers has to find one."""
_MOST_THREADS = 4
"""More than this only fight for Python's lock."""
_BYTES_PER_PROCESS = 2**30
_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # Otherwise loky takes compiling, or a few large samples, for a leak, and restarts the process with a warning.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}
_GO_ON = "Run the same command again; a store keeps the chunks that were finished."


class Runner(Protocol):
    def __call__(self, graph: Graph, keys: Sequence[Any], on_result: OnResult, *, portable: bool = False) -> None:
        """Compute the keys, and call `on_result` in this thread as each finishes. Their values should be small.

        The first error is raised, once the tasks on this machine's threads have ended. Ctrl-C interrupts them.

        `portable` lets a long job use processes, which do not share Python's lock. It promises that each key can be
        computed alone: its part of the graph pickles small, shares no costly step with the others, changes nothing in
        this process, and may run twice. Such keys are started in their order.
        """


_enclosing: ContextVar[Runner | None] = ContextVar("enclosing_runner", default=None)


@contextmanager
def task_runner(scheduler: str | None = None, workers: int | None = None) -> Iterator[Runner]:
    """Yield a `Runner`. A cluster is reached, and its workers' installations are checked, on entering.

    With no arguments, a block inside another shares its runner and its processes. Inside a task, tasks run one by one.

    Parameters
    ----------
    scheduler
        A Dask scheduler's address. By default the active client is used, if there is one.
    workers
        How many tasks run at once on this machine; by default one a core. A cluster decides its own number.
    """
    if workers is not None and workers < 1:
        raise ChanestError(f"workers is {workers}, but must be at least 1.")
    if workers is not None and scheduler is not None:
        raise ChanestError("A cluster has its own workers. Give either workers or a scheduler.")
    with ExitStack() as stack:
        runner: Runner
        if scheduler is not None:
            runner = _ClusterRunner(stack.enter_context(_client_of(scheduler)))
        elif _from_distributed("get_worker"):
            runner = _run_serially
        elif workers is None and (enclosing := _enclosing.get()):
            runner = enclosing
        elif client := active_client():
            runner = _ClusterRunner(client)
        else:
            runner = _LocalRunner(workers or dask.config.get("num_workers", None) or CPU_COUNT)
            stack.callback(runner.end_processes)
        stack.callback(_enclosing.reset, _enclosing.set(runner))
        yield runner


@dataclass(frozen=True)
class Installation:
    """What a process simulates with. Samples from two installations that differ must never meet in one job."""

    version: str
    sources: Mapping[str, str]
    """The class and version of each profile's channel source."""

    @classmethod
    def here(cls) -> Self:
        return cls(__version__, {profile: _source_name(source) for profile, source in NAMED_PROFILES.items()})

    def check(self, other: "Installation | None", worker: str = "A worker") -> None:
        """Refuse a worker's installation unless it has all that this one has."""
        if other is None or other.version != self.version:
            has = f"chanest_xr {other.version}" if other else "another version of chanest_xr, or none"
            raise ChanestError(f"{worker} has {has}. Install the client's version, {self.version}, on every worker.")
        for profile, source in self.sources.items():
            if other.sources.get(profile) != source:
                raise ChanestError(
                    f"{worker} draws the profile {profile} with {other.sources.get(profile, 'no source')}, but this "
                    f"job needs {source}. Register that source in every process, as with `client.run(register)`."
                )


def _source_name(source: Any) -> str:
    return f"{source.__module__}.{getattr(source, '__qualname__', '')} (version {getattr(source, 'version', 1)})"


def _run_on_scheduler(get: Callable[..., Any], graph: Graph, keys: Sequence[Any], on_result: OnResult) -> None:
    """Compute the keys with one of Dask's local schedulers."""
    wanted = set(keys)

    def hand_back(key: Any, result: Any, *_: Any) -> None:
        if key in wanted:
            wanted.remove(key)
            on_result(key, result)

    # The five hooks are start, start_state, pretask, posttask and finish.
    results = get(graph, list(keys), callbacks=[(None, None, None, hand_back, None)])
    # A key that holds plain data has no task, and so no hook.
    for key, result in zip(keys, results, strict=True):
        hand_back(key, result)


def _run_serially(graph: Graph, keys: Sequence[Any], on_result: OnResult, *, portable: bool = False) -> None:
    _run_on_scheduler(dask.get, graph, keys, on_result)


def _alone(graph: Graph, key: Any) -> Callable[[], Any]:
    return partial(dask.get, cull(graph, [key])[0], key, callbacks=[])


class _Threads(ThreadPoolExecutor):
    """Threads that pass Ctrl-C on to their tasks. Python itself interrupts only the main thread."""

    def __init__(self, count: int) -> None:
        super().__init__(count, initializer=partial(_enclosing.set, _run_serially))
        self._busy: set[int] = set()

    def submit(self, function: Any, /, *args: Any, **options: Any) -> Future[Any]:
        return super().submit(self._run, partial(function, *args, **options))

    def _run(self, task: Callable[[], Any]) -> Any:
        try:
            self._busy.add(threading.get_ident())
            return task()
        finally:
            self._busy.discard(threading.get_ident())

    def __exit__(self, raised: Any, *_: Any) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        for thread in self._busy.copy() if raised is KeyboardInterrupt else ():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
        self.shutdown()


def _prepare_process(parent: int, sources: Mapping[str, Any], installation: Installation) -> None:
    """Give a new process the parent's channel sources. It leaves Ctrl-C to the parent, and never outlives it."""

    def end_with_parent() -> None:
        while (found := psutil.Process().parent()) and found.pid == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    NAMED_PROFILES.update(sources)
    installation.check(Installation.here())
    _enclosing.set(_run_serially)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes that start now inherit this, so that Ctrl-C during their imports prints no traceback."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is not None:
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _processes_that_fit() -> int:
    """Inside another program, such as MATLAB, no process can start."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return 0
    return int(psutil.virtual_memory().available // _BYTES_PER_PROCESS)


class _LocalRunner:
    """A `Runner` on the scheduler that `dask.config` names, or else on threads, and for a long job on processes.

    One thread works on beside the processes. So a job never waits for their imports, and never fails for them.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: Any = None
        self._greetings: list[Future[Any]] = []
        """A call for each process, which ends once it has imported what a task needs."""
        self._may_start = workers > 1
        self._earlier_jobs_s = 0.0

    def __call__(self, graph: Graph, keys: Sequence[Any], on_result: OnResult, *, portable: bool = False) -> None:
        configured = dask.base.get_scheduler()
        if configured not in (None, dask.threaded.get):
            with dask.config.set(num_workers=self._workers):
                return _run_on_scheduler(configured, graph, keys, on_result)
        with _Threads(self._workers) as threads:
            if portable and configured is None:
                self._run_each_alone(threads, dict(graph), deque(keys), on_result)
            else:
                _run_on_scheduler(partial(dask.threaded.get, pool=threads), graph, keys, on_result)

    def _run_each_alone(self, threads: _Threads, graph: Graph, unsent: deque[Any], on_result: OnResult) -> None:
        on_threads: dict[Future[Any], Any] = {}
        in_processes: dict[Future[Any], Any] = {}
        started_at = time.monotonic()
        done = 0
        while unsent or on_threads or in_processes:
            if unsent and self._may_start and self._is_long(time.monotonic() - started_at, done, len(unsent)):
                self._start_processes(like=_alone(graph, unsent[0]))
            while unsent and len(on_threads) < min(self._workers - len(self._greetings), _MOST_THREADS):
                on_threads[threads.submit(_alone(graph, unsent[0]))] = unsent[0]
                unsent.popleft()
            while unsent and len(in_processes) < self._places_in_processes(len(unsent)):
                in_processes[self._submit(_alone(graph, unsent[0]))] = unsent[0]
                unsent.popleft()
            for future in wait([*on_threads, *in_processes], 0.05, FIRST_COMPLETED).done:
                if future in in_processes and future.exception():
                    # It runs again on a thread, where a true error has its own traceback.
                    unsent.appendleft(in_processes.pop(future))
                    self.end_processes()
                else:
                    on_result((on_threads if future in on_threads else in_processes).pop(future), future.result())
                    done += 1
        self._earlier_jobs_s += time.monotonic() - started_at

    def _is_long(self, elapsed_s: float, done: int, unsent: int) -> bool:
        so_far_s = self._earlier_jobs_s + elapsed_s
        to_come_s = unsent * elapsed_s / max(done, 1)
        return so_far_s > TRIAL_S and so_far_s + to_come_s > LONG_JOB_S

    def _start_processes(self, like: Callable[[], Any]) -> None:
        self._may_start = False
        count = min(self._workers - 1, _processes_that_fit())
        setup = (os.getpid(), dict(NAMED_PROFILES), Installation.here())
        with suppress(Exception):  # Such as a system without semaphores, or no room for one process.
            from loky import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(count, initializer=_prepare_process, initargs=setup, env=_ENVIRONMENT)
            with _deaf_to_ctrl_c():
                self._greetings = [self._pool.submit(callable, like) for _ in range(count)]

    def _places_in_processes(self, unsent: int) -> int:
        """Each process has a second task queued, so that it never waits for us, until few are left to share out."""
        answered = [greeting for greeting in self._greetings if greeting.done()]
        if any(greeting.exception() for greeting in answered):
            self.end_processes()
            return 0
        return len(answered) * (2 if unsent > 2 * self._workers else 1)

    def _submit(self, task: Callable[[], Any]) -> Future[Any]:
        try:
            return self._pool.submit(task)
        except RuntimeError as error:  # A process has died.
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def end_processes(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._greetings = None, []


def _from_distributed(getter: str) -> Any:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return getattr(sys.modules["distributed"], getter)()
    return None


def active_client() -> Any:
    """Return the default client of a Dask cluster, or None."""
    return _from_distributed("get_client")


def _client_of(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ChanestError(without_credentials(f"Cannot reach a Dask scheduler at {address}: {error}")) from None


@contextmanager
def _cluster_failures_explained() -> Iterator[None]:
    from distributed import CancelledError, KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except (KilledWorker, CancelledError, CommClosedError) as error:
        raise ChanestError(f"The cluster failed: {str(error).rstrip('. ')}. {_GO_ON}") from None


class _ClusterRunner:
    """A `Runner` on a cluster whose workers have our installation."""

    def __init__(self, client: Any) -> None:
        def installation() -> Any:  # It is nested, so that it is sent whole and runs on a worker without this package.
            with suppress(ImportError):
                from chanest_xr.scheduling import Installation

                return Installation.here()

        with _cluster_failures_explained():
            found = client.run(installation)
        for worker, theirs in found.items():
            Installation.here().check(theirs, f"Worker {worker}")
        self._client = client
        self._had_workers = bool(found)

    def __call__(self, graph: Graph, keys: Sequence[Any], on_result: OnResult, *, portable: bool = False) -> None:
        from distributed import as_completed

        futures = self._client.get(graph, list(keys), sync=False)
        try:
            with _cluster_failures_explained():
                pending = as_completed(futures, loop=self._client.loop)
                while not pending.is_empty():
                    self._wait_until(pending.has_ready)
                    future = next(pending)
                    on_result(future.key, future.result())
                    self._had_workers = True
        finally:
            if self._client.status == "running":
                self._client.cancel(futures)

    def _wait_until(self, has_result: Callable[[], bool]) -> None:
        """Say when the cluster has no workers, and give up when they are gone for good."""
        asked_at = time.monotonic()
        empty_since = None
        while not has_result():
            time.sleep(0.01)
            if time.monotonic() - asked_at < SILENCE_S:
                continue
            asked_at = time.monotonic()
            if self._has_workers():
                empty_since = None
            elif empty_since is None:
                logging.getLogger("chanest_xr").warning("The Dask cluster has no workers. Waiting; Ctrl-C stops.")
                empty_since = asked_at
            # First workers, and those that a launcher such as SLURM's asks for, may wait in a queue for hours.
            elif self._had_workers and self._client.cluster is None and asked_at - empty_since > PATIENCE_S:
                raise ChanestError(f"Every worker of the Dask cluster is gone. Start workers. {_GO_ON}")

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads())
        except (OSError, RuntimeError) as error:
            raise ChanestError(f"The Dask scheduler no longer answers: {error}. {_GO_ON}") from None
