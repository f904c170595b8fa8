"""An estimator behind a guard, which shows it only what it may see, checks what it returns and remembers its fits."""

import copy
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from dask.utils import SerializableLock

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.blas import single_threaded_blas
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.observations import Observer
from chanest_xr.dataset.provenance import TrainedOn, followed_by
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.errors import EstimatorError, NotApplicable, StoreError
from chanest_xr.estimators.protocol import SIDE_INFORMATION, Grid, Observation, Output
from chanest_xr.fields import CONDITIONS
from chanest_xr.packing import unpack_links
from chanest_xr.scoring.applying import checked_output, has_slots, slot_by_slot, slot_grid
from chanest_xr.scoring.lookup import find_estimator
from chanest_xr.scoring.metric_table import INPUT, TRUE_CHANNEL
from chanest_xr.scoring.samples import Part, Samples, layout

# Our record of what an object was fitted on. It is kept on the object, so that it follows a copy or a pickle.
FITS_ATTRIBUTE = "_chanest_xr_fits"


@dataclass(frozen=True, eq=False)
class Declarations:
    """All that an estimator says of itself, read once from the attributes that `cx.Estimator` explains."""

    side_info: tuple[str, ...]
    optional_side_info: tuple[str, ...]
    reads: tuple[str, ...]
    needs_pilots: bool
    needs_received: bool
    whole_frame: bool
    thread_safe: bool
    fit_resets: bool
    parameters: int | None
    flops: int | None
    flops_on: Callable[[Grid], int | None] | None
    """Stands in for `flops`, if it serves several grids."""
    limits: Callable[[Grid], Mapping[str, float]] | None
    """The largest magnitude of each condition that it serves."""
    fingerprint: str
    """Stands for its code and state, in a sweep that goes on."""
    note: str
    model_name: str
    setup: str
    """Equal for runs of one model that differ only in their seed."""
    training_budget: str
    fitted_grid: Grid | None
    training_seeds: IntArray
    """The overlap keys of the samples that it has seen."""
    trained_on: TrainedOn

    @classmethod
    def of(cls, estimator: Any, name: str) -> Self:
        def declared(attribute: str, default: Any = None) -> Any:
            value = getattr(estimator, attribute, None)
            return default if value is None else value

        trained_on = declared("trained_on")
        return cls(
            side_info=_allowed_conditions(_names(declared("side_info", ())), name),
            optional_side_info=_allowed_conditions(_names(declared("optional_side_info", ())), name),
            reads=tuple(tensor for tensor in _names(declared("reads", ())) if tensor not in CONDITIONS),
            needs_pilots=bool(declared("needs_pilots")),
            needs_received=bool(declared("needs_received")),
            whole_frame=bool(declared("whole_frame")),
            thread_safe=bool(declared("thread_safe")),
            fit_resets=bool(declared("fit_resets")),
            parameters=_count(declared("parameters")),
            flops=_count(declared("flops")),
            flops_on=declared("flops_on"),
            limits=limits if callable(limits := declared("limits")) else None,
            fingerprint=str(declared("fingerprint", "")),
            note=str(declared("note", "")),
            model_name=str(declared("model_name", "")),
            setup=str(declared("setup", "")),
            training_budget=str(declared("training_budget", "")),
            fitted_grid=declared("fitted_grid"),
            training_seeds=np.asarray(declared("training_seeds", ()), np.int64),
            trained_on=trained_on if isinstance(trained_on, dict | None) else str(trained_on),
        )


def _names(declared: Any) -> tuple[str, ...]:
    return (declared,) if isinstance(declared, str) else tuple(declared)


def _count(declared: Any) -> int | None:
    """Anything but a number is no count: a network's `parameters`, for one, is a method."""
    is_number = isinstance(declared, int | float | np.integer | np.floating)
    return round(declared) if is_number and np.isfinite(declared) else None


def _allowed_conditions(side_info: tuple[str, ...], name: str) -> tuple[str, ...]:
    for condition in side_info:
        if condition not in SIDE_INFORMATION:
            raise EstimatorError(
                f"Estimator {name} declares {condition} in side_info, but may declare only "
                f"{', '.join(SIDE_INFORMATION)}. The rest would give the label away."
            )
    return side_info


class GuardedEstimator:
    def __init__(self, given: Any, name: str | None = None, any_grid: bool = False) -> None:
        found_name, self.estimator = find_estimator(given, any_grid)
        self.name = name or found_name
        self.declared = Declarations.of(self.estimator, self.name)
        # A fit that resets forgets what our record says, but not what the estimator says of itself.
        if (fits := self._fits) and not (self.needs_fit and self.declared.fit_resets):
            seen = np.union1d(self.declared.training_seeds, fits["training_seeds"])
            self.declared = replace(self.declared, training_seeds=seen, trained_on=fits["trained_on"])
        self.lock = SerializableLock(f"estimator-{id(self.estimator)}")
        self._spelling = given if isinstance(given, str | os.PathLike | type) else None
        self._own_fit: str | None = None

    @property
    def needs_fit(self) -> bool:
        return callable(getattr(self.estimator, "fit", None))

    @property
    def is_built_in(self) -> bool:
        inner = self.estimator.estimator if isinstance(self.estimator, Fitted) else self.estimator
        return type(inner).__module__.startswith("chanest_xr.estimators.")

    def copy(self) -> "GuardedEstimator":
        """Return one that can be fitted without changing this one."""
        twin = copy.copy(self)
        twin.estimator = self._another_object()
        return twin

    def told(self, dataset: xr.Dataset) -> tuple[str, ...]:
        """Return the conditions that it is told."""
        present = [name for name in self.declared.optional_side_info if has(dataset, name)]
        return tuple(dict.fromkeys([*self.declared.side_info, *present]))

    def is_by_slot(self, grid: Grid) -> bool:
        """Say whether it is applied to each slot of these samples on its own."""
        return has_slots(grid) and not self.declared.whole_frame

    def observer(self, part: Part) -> Observer:
        """Return the maker of this estimator's observations of one recipe's samples, if it can serve them."""
        declared, dataset = self.declared, part.dataset
        with self._blamed("to start"):
            if missing := [name for name in declared.side_info if not has(dataset, name)]:
                raise NotApplicable(f"it is told {' and '.join(missing)}, which the dataset does not have.")
            if declared.needs_pilots:
                part.grid.require_frame()
            if declared.needs_received and "y_received" not in dataset:
                raise NotApplicable("it needs the received grid, which only data with a payload has.")
        return Observer(dataset, self.told(dataset), declared.needs_received, f"estimator {self.name}")

    def check_grid(self, grid: Grid) -> None:
        """Refuse a grid other than the one that it was fitted for."""
        own, seen = self.declared.fitted_grid, self._grid_seen(grid)
        if own is None or (layout(own) == layout(seen) if own.frame and seen.frame else own.shape == seen.shape):
            return
        advice = " To try it all the same, pass --any-grid, or any_grid=True to load_checkpoint."
        raise EstimatorError(
            f"Estimator {self.name} was fitted for {_grid_text(own)}, but this data is {_grid_text(seen)}."
            + (advice if self.declared.model_name else "")
        )

    def check_limits(self, samples: Samples) -> None:
        """Say that it does not apply if a sample's conditions lie past the limits that it declares."""
        with self._blamed("to start"):
            limits = self.declared.limits(self._grid_seen(samples.grid)) if self.declared.limits else {}
            for name in filter(partial(has, samples.dataset), limits):
                reached = np.nanmax(np.abs(samples.dataset[name].to_numpy()[samples.keep]), initial=0)
                if reached > limits[name] * (1 + 1e-9):
                    condition = CONDITIONS[name]
                    raise NotApplicable(
                        f"it serves {condition.long_name} up to {limits[name]:,.0f} {condition.units} on this grid, "
                        f"but the data reaches {reached:,.0f} {condition.units}."
                    )

    def flops_on(self, grid: Grid) -> int | None:
        """Return the FLOPs for all of a sample's slots."""
        flops = self.declared.flops_on(self._grid_seen(grid)) if self.declared.flops_on else self.declared.flops
        return flops * len(grid.require_frame().slots) if flops and self.is_by_slot(grid) else flops

    def check_unseen(self, test: Samples) -> None:
        """Refuse test samples that it has seen."""
        advice = " If its fit starts afresh each time, declare `fit_resets = True`." if self._fits else ""
        test.refuse_overlap(self.declared.training_seeds, f"those that {self.name} was trained on", advice)

    def fit(self, training: Samples) -> None:
        """Fit the user's own object. One that has no room for our record is left alone, and a copy is fitted."""
        require(training.dataset, ["h_true"], f"fitting {self.name} (its labels)")
        batches = _TrainingBatches(
            training, [self.observer(part) for part in training.parts], self.is_by_slot(training.grid)
        )
        history = self._history_after(training)
        fitted_grid = self._grid_seen(training.grid)
        if not hasattr(self.estimator, "__dict__"):
            self.estimator = self._another_object()
        self._own_fit = uuid.uuid4().hex
        # Before, since a fit that fails has seen samples too; and after, since a fit may clear the object.
        self._write_fits(history)
        # It takes no lock, which lazy estimates among the training data might be waiting for.
        with self._blamed("in fit"), single_threaded_blas() if self.declared.thread_safe else nullcontext():
            self.estimator.fit(batches)
        self._write_fits(history)
        # What it reads, and how many parameters it has, may depend on the fit.
        self.declared = replace(Declarations.of(self.estimator, self.name), fitted_grid=fitted_grid, **history)

    def __call__(self, observation: Observation, causal: bool = False) -> Output:
        """Return its output for whole frames. With `causal`, a slot's does not depend on later slots."""
        with self._blamed("on a batch"):
            if self._own_fit and self._fits and self._fits["fit"] != self._own_fit:
                raise EstimatorError("it has been fitted again since. Use one object for each fit, or cx.fit.")
            if has_slots(observation.grid) and (causal or not self.declared.whole_frame):
                return slot_by_slot(self._call_once, observation, with_earlier=self.declared.whole_frame)
            return self._call_once(observation)

    def _call_once(self, observation: Observation) -> Output:
        with self._turn():
            return checked_output(self.estimator(observation), observation)

    def _grid_seen(self, grid: Grid) -> Grid:
        return slot_grid(grid) if self.is_by_slot(grid) else grid

    @property
    def _fits(self) -> dict[str, Any] | None:
        return getattr(self.estimator, "__dict__", {}).get(FITS_ATTRIBUTE)

    def _write_fits(self, history: dict[str, Any]) -> None:
        getattr(self.estimator, "__dict__", {})[FITS_ATTRIBUTE] = history | {"fit": self._own_fit}

    def _history_after(self, training: Samples) -> dict[str, Any]:
        return {
            "training_seeds": np.union1d(self.declared.training_seeds, training.overlap_keys),
            "trained_on": followed_by(self.declared.trained_on, training.record),
        }

    def _another_object(self) -> Any:
        if self._spelling is not None and (remade := find_estimator(self._spelling)[1]) is not self.estimator:
            return remade
        with self._blamed("to be copied for fitting (pass its class, or give it `__deepcopy__`)"):
            return copy.deepcopy(self.estimator)

    def _turn(self) -> AbstractContextManager[Any]:
        """An estimator either runs alone, or beside its other calls with one BLAS thread each."""
        return single_threaded_blas() if self.declared.thread_safe else self.lock

    @contextmanager
    def _blamed(self, doing: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except NotApplicable as error:
            raise NotApplicable(f"Estimator {self.name} cannot serve this dataset: {error}") from None
        except (Exception, SystemExit) as error:  # The user's code can raise anything.
            kind = "" if isinstance(error, EstimatorError) else f"{type(error).__name__}: "
            raise EstimatorError(f"Estimator {self.name} failed {doing}: {kind}{error}") from error


class Fitted:
    """A fitted estimator. It is never fitted again, and its attributes say what it was trained on."""

    def __init__(self, guarded: GuardedEstimator) -> None:
        self.name = guarded.name
        self.estimator = guarded.estimator
        vars(self).update(vars(guarded.declared))

    def __call__(self, observation: Observation) -> ComplexArray | Output:
        return self.estimator(observation)


class _TrainingBatches:
    """Pairs of an observation and its true channel. They can be gone through any number of times."""

    def __init__(self, training: Samples, observers: list[Observer], by_slot: bool) -> None:
        self._grid = training.grid
        self._by_slot = by_slot
        self._parts = [
            (observer, Stream(training.dataset, [*observer.names, "h_true"], part.keep))
            for observer, part in zip(observers, training.parts, strict=True)
        ]

    def __len__(self) -> int:
        slots = len(self._grid.require_frame().slots) if self._by_slot else 1
        return slots * sum(len(stream.chunks) for _, stream in self._parts)

    def __iter__(self) -> Iterator[tuple[Observation, ComplexArray]]:
        for observer, stream in self._parts:
            for pairs in stream.map(partial(self._pairs, observer)):
                yield from pairs

    def _pairs(self, observer: Observer, _: IntArray, block: Block) -> list[tuple[Observation, ComplexArray]]:
        observation = observer(block)
        truth = unpack_links(block["h_true"], self._grid.tx, self._grid.rx)
        if not self._by_slot:
            return [(observation, truth)]
        frame = self._grid.require_frame()
        return [
            (observation.of_slots([place]), truth[..., frame.symbols_of(place)]) for place in range(len(frame.slots))
        ]


def _grid_text(grid: Grid) -> str:
    text = f"{grid.shape} (rx, tx, subcarrier, symbol)"
    if frame := grid.frame:
        settings = frame.pilots.to_dict()
        left_out = ("numerology", "cell_id", "slot", "subcarriers_by_symbol")
        listed = ", ".join(
            f"{key} {value}" for key, value in settings.items() if key not in left_out and value is not None
        )
        text += f" at {frame.numerology.subcarrier_spacing_khz} kHz with pilots of {listed}"
        text += f", in bundles of {frame.bundles[0].stop} subcarriers" if len(frame.bundles) > 1 else ""
        text += f", over the slots {frame.slots + frame.ahead}" if frame.slots[1:] + frame.ahead else ""
    return text


def guard_all(estimators: Any, any_grid: bool) -> list[GuardedEstimator]:
    """Return the estimators of a mapping from names, of a list, or the only one. Each has a name of its own."""
    if isinstance(estimators, Mapping):
        guarded = [GuardedEstimator(estimator, str(name), any_grid) for name, estimator in estimators.items()]
    else:
        is_one = not isinstance(estimators, Iterable) or isinstance(estimators, str) or callable(estimators)
        guarded = _named_as_spelt([estimators] if is_one else list(estimators), any_grid)
    if not guarded:
        raise EstimatorError("There are no estimators to score.")
    taken = {INPUT, TRUE_CHANNEL}
    for estimator in guarded:
        names = [estimator.name, *(f"{estimator.name} ({number})" for number in range(2, len(taken) + 2))]
        estimator.name = next(name for name in names if name not in taken)
        taken.add(estimator.name)
        # They may share what makes them unsafe, so on a cluster's worker they all take turns.
        estimator.lock = guarded[0].lock
    return guarded


def _named_as_spelt(given: list[Any], any_grid: bool) -> list[GuardedEstimator]:
    """Checkpoints whose folders end alike are told apart by their paths."""
    guarded = [GuardedEstimator(estimator, any_grid=any_grid) for estimator in given]
    uses = Counter(estimator.name for estimator in guarded)
    for estimator, spelling in zip(guarded, given, strict=True):
        if uses[estimator.name] > 1 and isinstance(spelling, str | os.PathLike):
            estimator.name = os.fspath(spelling)
    return guarded
