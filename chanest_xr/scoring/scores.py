"""Each sample's scores: the error of a channel estimate, and the bit and block errors of a receiver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from chanest_xr.analysis.conditions import RECEIVER_CONDITIONS
from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.dataset.observations import Observer
from chanest_xr.dataset.streaming import Block
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Observation, Output
from chanest_xr.packing import unpack_links
from chanest_xr.scoring.detection import Detector, SentBatch
from chanest_xr.scoring.guarded import GuardedEstimator
from chanest_xr.scoring.metric_table import INPUT, TRUE_CHANNEL
from chanest_xr.scoring.samples import Part

T = TypeVar("T")
Scores = dict[str, np.ndarray]
"""One row's scores on some samples. Those named `…_by_symbol` and the like are sums over the samples."""
_PROBED_VALUES = 64


@dataclass(frozen=True)
class Failure:
    """Why an estimator has no scores."""

    message: str
    does_not_apply: bool


def attempt(step: Callable[..., T], *arguments: Any) -> T | Failure:
    """Return what a step returns, or why its estimator failed."""
    try:
        return step(*arguments)
    except EstimatorError as error:
        return Failure(str(error), isinstance(error, NotApplicable))


@dataclass(frozen=True)
class ReadyEstimator:
    """An estimator with the maker of its observations of one recipe's samples."""

    estimator: GuardedEstimator
    observer: Observer


Rows = Mapping[str, ReadyEstimator | None]
"""What to score, by name. The input and the true channel have no estimator."""


class Symbols:
    """The slot that each of a Dataset's symbols lies in, and which symbols are sent and scored."""

    def __init__(self, part: Part) -> None:
        self.frame = part.grid.frame or (part.recipe and part.recipe.sent_frame)
        places = part.dataset["symbol"].to_numpy()
        slot_of = np.zeros(len(places), int)
        self.sent = self.scored = np.ones(len(places), bool)
        if (frame := self.frame) and np.isin(places, np.arange(frame.shape[0])).all():
            slot_of = np.repeat(frame.slots + frame.ahead, frame.slot_symbols)[places.astype(int)]
            self.sent = np.isin(places % frame.slot_symbols, frame.pilots.allocated)
            self.scored = frame.scored[places.astype(int)]
        # A selection may have left out all that would be scored.
        self.sent = self.sent if self.sent.any() else ~self.sent
        self.scored = self.scored if self.scored.any() else self.sent
        self.slots, self.slot_place = np.unique(slot_of, return_inverse=True)
        in_slot = self.sent[:, None] & (slot_of[:, None] == self.slots)
        self.slot_means = in_slot / np.maximum(in_slot.sum(axis=0), 1)
        """(symbol, slot): a product with it averages each slot's sent symbols."""


@dataclass(frozen=True)
class _Power:
    """The mean square of each sample's real values, (sample, ...), over what is scored and along each axis."""

    scored: FloatArray
    by_symbol: FloatArray
    by_slot: FloatArray
    by_subcarrier: FloatArray

    @classmethod
    def of(cls, channels: ComplexArray, symbols: Symbols) -> "_Power":
        squares = np.mean(channels.real**2 + channels.imag**2, axis=(1, 2)) / 2
        by_symbol = squares.mean(axis=1, dtype=float)
        sent = squares if symbols.sent.all() else squares[..., symbols.sent]
        scored = by_symbol[:, symbols.scored].mean(axis=1)
        by_slot = by_symbol @ symbols.slot_means
        return cls(scored, np.where(symbols.sent, by_symbol, np.nan), by_slot, sent.mean(axis=2, dtype=float))

    def sums(self, name: str) -> Scores:
        by_axis = {"symbol": self.by_symbol, "slot": self.by_slot, "subcarrier": self.by_subcarrier}
        return {f"{name}_by_{axis}": values.sum(axis=0).astype(np.float32) for axis, values in by_axis.items()}

    def over(self, truth: "_Power", symbols: Symbols) -> "_Power":
        """A symbol or a subcarrier alone may have faded, so they are held against their slot and their frame."""
        with np.errstate(all="ignore"):
            return _Power(
                self.scored / truth.scored,
                self.by_symbol / truth.by_slot[:, symbols.slot_place],
                self.by_slot / truth.by_slot,
                self.by_subcarrier / truth.by_subcarrier.mean(axis=1, keepdims=True),
            )


class Scorer:
    """Scores blocks of one recipe's samples. It holds only tables, so tasks may share it."""

    def __init__(self, part: Part, detector: Detector | None, causal: bool, examples: IntArray) -> None:
        self.detector = detector
        self.symbols = Symbols(part)
        self._antennas = part.grid.tx, part.grid.rx
        self._causal = causal
        self._examples = examples
        self._conditions = [name for name in RECEIVER_CONDITIONS if name in part.dataset]

    def names(self, rows: Rows) -> list[str]:
        """Return the variables that a block must hold."""
        observed = [name for ready in rows.values() if ready for name in ready.observer.names]
        detected = self.detector.names if self.detector else ()
        return sorted({"h_input", "h_true", *self._conditions, *detected, *observed})

    def score(self, rows: Rows, positions: IntArray, block: Block) -> dict[str, Scores | Failure]:
        """Return each row's scores. The true channel's also hold its power, and the receiver's conditions."""
        batch = self._batch(block)
        truth = unpack_links(block["h_true"], *self._antennas)
        power = _Power.of(truth, self.symbols)

        def scores_of(name: str, ready: ReadyEstimator | None) -> Scores:
            output = self._output(ready, block, batch) if ready else self._reference(name, block, power)
            channel = np.full_like(truth, np.nan) if output.channel is None else output.channel
            scores = self._of_truth(block, power) if name == TRUE_CHANNEL else self._of_channel(channel, truth, power)
            if batch is not None:
                scores |= batch.score(output.channel, output.llr)
            if len(self._examples):
                scores["magnitude"] = np.abs(channel[np.isin(positions, self._examples), 0, 0])
            return scores

        return {name: attempt(scores_of, name, ready) for name, ready in rows.items()}

    def time(self, rows: Rows, positions: IntArray, block: Block) -> dict[str, float | Failure]:
        """Return each estimator's seconds for a sample, from the second of two equal calls. The first warms it up."""
        batch = self._batch(block)

        def seconds_of(ready: ReadyEstimator) -> float:
            self._output(ready, block, batch)
            observation = _observation(ready, block, batch)
            start = perf_counter()
            ready.estimator(observation, self._causal)
            return (perf_counter() - start) / len(positions)

        return {name: attempt(seconds_of, ready) for name, ready in rows.items()}

    def probe(self, rows: Rows, _: IntArray, block: Block) -> dict[str, FloatArray | Failure]:
        """Return a few values from across each estimator's output, by which a later run can tell that it changed."""
        batch = self._batch(block)

        def values_of(ready: ReadyEstimator) -> FloatArray:
            arrays = [array for array in vars(self._output(ready, block, batch)).values() if array is not None]
            picked = [np.random.default_rng(0).choice(array.ravel(), _PROBED_VALUES) for array in arrays]
            return np.nan_to_num(np.concatenate([values.view(np.float32) for values in picked]), posinf=0, neginf=0)

        return {name: attempt(values_of, ready) for name, ready in rows.items()}

    def _batch(self, block: Block) -> SentBatch | None:
        return self.detector.batch(block) if self.detector else None

    def _output(self, ready: ReadyEstimator, block: Block, batch: SentBatch | None) -> Output:
        return ready.estimator(_observation(ready, block, batch), self._causal)

    def _reference(self, name: str, block: Block, power: _Power) -> Output:
        tensor = block["h_input" if name == INPUT else "h_true"]
        if not (np.isfinite(tensor).all() and power.scored.all()):
            raise DataError("A test sample holds NaN or infinity, or its label is zero. `chanest stats` finds which.")
        return Output(unpack_links(tensor, *self._antennas))

    def _of_channel(self, channel: ComplexArray, truth: ComplexArray, power: _Power) -> Scores:
        error = _Power.of(channel - truth, self.symbols)
        relative = error.over(power, self.symbols)
        return {"nmse": relative.scored, "mse": error.scored} | relative.sums("nmse") | error.sums("mse")

    def _of_truth(self, block: Block, power: _Power) -> Scores:
        scores = {"power": power.scored} | power.sums("power") | {name: block[name] for name in self._conditions}
        if self.detector and self.detector.peak_throughput:
            scores["peak_throughput"] = np.full(len(power.scored), self.detector.peak_throughput)
        return scores


def _observation(ready: ReadyEstimator, block: Block, batch: SentBatch | None) -> Observation:
    return replace(ready.observer(block), decoder=None if batch is None else batch.decoder)
