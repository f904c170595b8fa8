"""One pass over the training or the validation samples."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.distributed import Ranks, share_buffers, summed_over_ranks
from chanest_xr.learn.loading import Loader
from chanest_xr.learn.models.links import most_elements
from chanest_xr.learn.modules import forward, moved, seeded
from chanest_xr.learn.objectives import Batch, Cropper, Supervised
from chanest_xr.learn.optimizer import ScheduledOptimizer
from chanest_xr.networks.signature import Signature

# Splitting a batch changes what batch normalisation sees, so that waits until the batch is this many times too large.
_BATCH_NORM_PATIENCE = 8
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc")


@dataclass
class TrainLoop:
    network: nn.Module
    signature: Signature
    objective: Supervised
    optimizer: ScheduledOptimizer
    training: Loader
    validation: Loader
    grid: Grid
    device: torch.device
    ranks: Ranks
    seed: int
    cropper: Cropper | None
    micro_batch: int | None

    def train(self, epoch: int, on_update: Callable[[int, Tensor], None]) -> float:
        """Train for an epoch, and return its mean loss. `on_update` gets the updates so far, and their mean loss."""
        self.training.set_epoch(epoch)
        self._shared_network.train()
        total = torch.zeros((), device=self.device)
        samples = 0
        with seeded(self.device, self.seed, epoch + 1, self.ranks.own), _within_memory():
            for number, batch in enumerate(self._batches(self.training, self.cropper), 1):
                total += self._update(batch)
                samples += _length(batch)
                on_update(number, total / samples)
        share_buffers(self.network)
        return _mean_over_ranks(total, samples)

    def validate(self) -> float:
        """Return the mean loss on the whole grid."""
        self.network.eval()
        total = torch.zeros((), device=self.device)
        samples = 0
        with seeded(self.device, self.seed), torch.no_grad(), _within_memory():
            for batch in self._batches(self.validation, None):
                for rows in self._micro_batches(_length(batch), self.grid.subcarriers):
                    total += self._summed_loss(self.network, batch, rows, self.grid.subcarriers)
                samples += _length(batch)
        return _mean_over_ranks(total, samples)

    @cached_property
    def _shared_network(self) -> nn.Module:
        if self.ranks.total == 1:
            return self.network
        devices = [self.device] if self.device.type == "cuda" else None
        return DistributedDataParallel(self.network, devices, find_unused_parameters=True)

    @cached_property
    def _normalises_batches(self) -> bool:
        return any("BatchNorm" in type(layer).__name__ for layer in self.network.modules())

    def _micro_batches(self, samples: int, subcarriers: int) -> list[slice]:
        """Return even parts of a batch that each fit in memory. Their gradients add up to the batch's."""
        elements = most_elements(self.device) * (_BATCH_NORM_PATIENCE if self._normalises_batches else 1)
        most = self.micro_batch or max(1, elements * self.grid.subcarriers // (subcarriers * prod(self.grid.shape)))
        count = min(-(-samples // most), max(1, samples // 2) if self._normalises_batches else samples)
        return [slice(samples * part // count, samples * (part + 1) // count) for part in range(count)]

    def _batches(self, loader: Loader, cropper: Cropper | None) -> Iterator[Batch]:
        for values in loader:
            batch = self.objective.prepare(dict(zip(loader.dataset.plan.fields, values, strict=True)))
            batch = {name: moved(value, self.device) for name, value in batch.items()}
            yield cropper(batch) if cropper else batch

    def _summed_loss(self, network: nn.Module, batch: Batch, rows: slice, subcarriers: int) -> Tensor:
        some = {name: value[rows] for name, value in batch.items()}
        with self.optimizer.autocast():
            output = forward(network, [some[name] for name in self.signature.reads], self.signature.target)
        channels, symbols, _ = self.signature.output_shape(self.grid)
        self.signature.check_output(output.shape, (_length(some), channels, symbols, subcarriers))
        return _length(some) * self.objective.loss(output, some)

    def _update(self, batch: Batch) -> Tensor:
        """Take one step, and return the sum of the samples' losses."""
        network = self._shared_network
        samples = _length(batch)
        subcarriers = self.cropper.width if self.cropper else self.grid.subcarriers
        micro_batches = self._micro_batches(samples, subcarriers)
        losses = []
        self.optimizer.start_update()
        for rows in micro_batches:
            unsynchronised = isinstance(network, DistributedDataParallel) and rows != micro_batches[-1]
            with network.no_sync() if unsynchronised else nullcontext():  # type: ignore[operator]
                loss = self._summed_loss(network, batch, rows, subcarriers)
                self.optimizer.backward(loss / samples)
            losses.append(loss.detach())
        self.optimizer.finish_update()
        return torch.stack(losses).sum()


def _length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _mean_over_ranks(total: Tensor, samples: int) -> float:
    sums = summed_over_ranks(torch.stack([total, total.new_tensor(samples)]))
    return float(sums[0] / sums[1])


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in _OUT_OF_MEMORY):
            raise
        raise EstimatorError(
            "Training ran out of memory. Lower micro_batch (--micro-batch), which leaves the updates as they are, "
            "or batch_size, or train on a crop."
        ) from None
