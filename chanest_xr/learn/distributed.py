"""Which of several processes this is, and the little that they need to tell each other."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from chanest_xr.errors import ChanestError

T = TypeVar("T")
_MOST_LOCAL_RANKS = 64
_MOST_WORKERS = 256


class Ranks(NamedTuple):
    """This process's rank, and how many there are."""

    own: int = 0
    total: int = 1


def joined_ranks() -> Ranks | None:
    """Return the ranks of `torch.distributed`, if it is initialised."""
    if distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size())
    return None


def under_accelerate() -> bool:
    """Say whether this process has made an `Accelerator`."""
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized())


def launched_ranks() -> Ranks:
    """Return the ranks that `torchrun` started. This also answers before they have joined."""
    if "RANK" not in os.environ:
        return Ranks()
    return Ranks(int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1)))


def join_ranks(device: torch.device) -> Ranks:
    """Join the other processes that `torchrun` started, if there are any."""
    if not joined_ranks() and launched_ranks().total > 1:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    return joined_ranks() or Ranks()


def _leave() -> None:
    if joined_ranks():
        distributed.destroy_process_group()


def on_first_rank(function: Callable[[], T]) -> T:
    """Call a function on the first rank alone. Every rank gets its result, or its refusal."""
    if (ranks := joined_ranks()) is None:
        return function()
    outcome: list[Any] = [None]
    if ranks.own == 0:
        try:
            outcome = [function()]
        except ChanestError as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], ChanestError):
        raise outcome[0]
    return outcome[0]


def summed_over_ranks(values: Tensor) -> Tensor:
    if joined_ranks():
        distributed.all_reduce(values)
    return values


def share_buffers(network: nn.Module) -> None:
    """Give every rank the first one's running statistics, which are those that a checkpoint keeps."""
    kept = set(map(id, network.state_dict(keep_vars=True).values()))
    for buffer in network.buffers() if joined_ranks() else ():
        if id(buffer) in kept:
            # NCCL sends only contiguous tensors.
            contiguous = buffer.contiguous()
            distributed.broadcast(contiguous, src=0)
            buffer.copy_(contiguous)


class EpochCounter:
    """Counts the passes over a dataset, although a `DataLoader`'s workers make them on copies of it.

    Each rank and worker has a count in shared memory, so that none waits for another. The workers of a pass raise all
    of their rank's counts between them, so the next pass may have any number of workers.
    """

    def __init__(self) -> None:
        self._counts = torch.zeros(_MOST_LOCAL_RANKS, _MOST_WORKERS, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._counts = state["_counts"].share_memory_()

    def _row(self, ranks: Ranks | None) -> Tensor:
        return self._counts[ranks.own % _MOST_LOCAL_RANKS if ranks else 0]

    def peek(self, ranks: Ranks | None) -> int:
        """Return the next pass's epoch."""
        return int(self._row(ranks)[0])

    def take(self, ranks: Ranks | None, worker: int = 0, workers: int = 1) -> int:
        """Return the epoch of the pass that this worker starts."""
        counts = self._row(ranks)[worker::workers]
        epoch = int(counts[0])
        counts += 1
        return epoch

    def set(self, ranks: Ranks | None, epoch: int) -> None:
        """Before the ranks have joined, that holds for all of them."""
        (self._row(ranks) if ranks else self._counts).fill_(epoch)
