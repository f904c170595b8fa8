"""One map over pieces of the test samples, as tasks on all cores or on a cluster.

Estimators that are thread-safe, or that a cluster's workers can load, run inside the tasks, and only their scores come
back. The others are called in the caller's thread, in the samples' order, between waves of tasks.
"""

import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import cloudpickle
import dask.base
import dask.multiprocessing

from chanest_xr.arrays import IntArray
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.scheduling import Runner, active_client, task_runner
from chanest_xr.scoring.guarded import GuardedEstimator
from chanest_xr.scoring.scores import Failure, Rows

Work = Callable[[Rows, IntArray, Block], Mapping[str, Any]]
"""A method of a `Scorer`."""
_MOST_PIECES_IN_A_WAVE = 4096
_MOST_ELEMENTS_HANDED_BACK = 4_000_000


@dataclass(eq=False)
class Job:
    """The same work for some rows on some pieces of one recipe's samples."""

    stream: Stream
    work: Work
    rows: Rows
    pieces: Mapping[int, IntArray]
    """The positions of each piece's samples, by its number."""
    sample_elements: int
    record: Callable[[int, Mapping[str, Any]], None]
    """Takes a piece's number, and the outcomes of some of its rows."""

    @cached_property
    def in_tasks(self) -> Rows:
        return {name: ready for name, ready in self.rows.items() if not ready or _runs_in_tasks(ready.estimator)}

    @cached_property
    def in_caller(self) -> dict[str, Any]:
        """One that fails is taken out."""
        return {name: ready for name, ready in self.rows.items() if name not in self.in_tasks}

    @property
    def is_portable(self) -> bool:
        """A user's estimator may count on staying in this process."""
        return self.stream.is_portable and all(ready.estimator.is_built_in for ready in self.in_tasks.values() if ready)


def _runs_in_tasks(estimator: GuardedEstimator) -> bool:
    if client := active_client():
        pickled = _pickled(estimator)
        return pickled is not None and (estimator.is_built_in or all(client.run(_loads, pickled).values()))
    if dask.base.get_scheduler() is dask.multiprocessing.get and _pickled(estimator) is None:
        return False
    return estimator.declared.thread_safe


def _pickled(estimator: GuardedEstimator) -> bytes | None:
    try:
        return cloudpickle.dumps(estimator)
    except Exception:  # The user's object can raise anything.
        return None


def _loads(pickled: bytes) -> bool:
    """A worker may lack the estimator's module, or its GPU."""
    try:
        pickle.loads(pickled)
    except Exception:
        return False
    return True


def run_jobs(jobs: Sequence[Job], on_piece: Callable[[Job, int], None] = lambda job, number: None) -> None:
    """Do the jobs' work, and call `on_piece` once all of a piece's outcomes are recorded."""
    with task_runner() as run:
        for wave in _waves(jobs):
            for job, number, block in _run_tasks(wave, run, on_piece):
                outcomes = job.work(job.in_caller, job.pieces[number], block)
                job.in_caller = {
                    name: job.rows[name] for name, each in outcomes.items() if not isinstance(each, Failure)
                }
                job.record(number, outcomes)
                on_piece(job, number)


def _waves(jobs: Sequence[Job]) -> Iterator[list[tuple[Job, int]]]:
    """Blocks that must come back to the caller do so in waves, so that memory stays bounded."""
    wave, elements = [], 0
    for job in jobs:
        for number, positions in job.pieces.items():
            if not (job.in_tasks or job.in_caller):
                break
            wave.append((job, number))
            elements += len(positions) * job.sample_elements if job.in_caller else 0
            if elements >= _MOST_ELEMENTS_HANDED_BACK or len(wave) >= _MOST_PIECES_IN_A_WAVE:
                yield wave
                wave, elements = [], 0
    if wave:
        yield wave


def _task(work: Work, rows: Rows, hands_back: bool, positions: IntArray, block: Block) -> tuple[Any, Block | None]:
    return work(rows, positions, block) if rows else {}, block if hands_back else None


def _run_tasks(
    wave: list[tuple[Job, int]], run: Runner, on_piece: Callable[[Job, int], None]
) -> list[tuple[Job, int, Block]]:
    """Record the outcomes of a wave's tasks. Return the blocks that the caller's estimators need, in order."""
    graph: dict[Any, Any] = {}
    pieces: dict[Any, tuple[Job, int]] = {}
    blocks: dict[Any, Block] = {}
    for job, its_pieces in groupby(wave, key=lambda piece: piece[0]):
        name, numbers = f"score-{uuid.uuid4().hex}", [number for _, number in its_pieces]
        task = partial(_task, job.work, job.in_tasks, bool(job.in_caller))
        graph |= job.stream.graph(name, task, [job.pieces[number] for number in numbers])
        pieces |= {(name, place): (job, number) for place, number in enumerate(numbers)}

    def on_result(key: tuple[str, int], result: tuple[Any, Block | None]) -> None:
        (job, number), (outcomes, block) = pieces[key], result
        job.record(number, outcomes)
        if block is None:
            on_piece(job, number)
        else:
            blocks[key] = block

    # A lone task, such as one that is timed, gains nothing from another process.
    run(graph, list(pieces), on_result, portable=len(wave) > 1 and all(job.is_portable for job, _ in wave))
    return [(*piece, blocks[key]) for key, piece in pieces.items() if key in blocks]
