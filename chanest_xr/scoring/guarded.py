"""An estimator behind a guard, which shows it only what it may see, checks what it returns and remembers its fits."""

import copy
import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import SerializableLock

from chanest_xr.arrays import ComplexArray
from chanest_xr.blas import single_threaded_blas
from chanest_xr.dataset.observations import Observer, grid_of
from chanest_xr.dataset.provenance import followed_by
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import EstimatorError, NotApplicable, StoreError
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.packing import unpack_links
from chanest_xr.scoring.declarations import Declarations
from chanest_xr.scoring.lookup import find_estimator
from chanest_xr.scoring.samples import Samples

# Our note of what an object was fitted on. It is kept on the object, so that it follows a copy or a pickle.
_NOTE = "_chanest_xr_fits"


class GuardedEstimator:
    def __init__(self, given: Any, name: str | None = None, any_grid: bool = False) -> None:
        found_name, self.estimator = find_estimator(given, any_grid)
        self.name = name or found_name
        self.declared = Declarations.of(self.estimator, self.name)
        # A fit that resets forgets what our note says, but not what the estimator says of itself.
        if (note := self._note) and not (self.needs_fit and self.declared.fit_resets):
            seen = np.union1d(self.declared.training_seeds, note["training_seeds"])
            self.declared = replace(self.declared, training_seeds=seen, trained_on=note["trained_on"])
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
        """Return the conditions that it is told. In joined data, a condition that a part lacks is all NaN there."""
        present = [name for name in self.declared.optional_side_info if name in dataset and dataset[name].count()]
        return tuple(dict.fromkeys([*self.declared.side_info, *present]))

    def observer(self, dataset: xr.Dataset) -> Observer:
        """Return the maker of this estimator's observations of one recipe's samples, if it can serve them."""
        declared = self.declared
        with self._blamed("to start"):
            if missing := [name for name in declared.side_info if name not in dataset]:
                raise NotApplicable(f"it is told {' and '.join(missing)}, which the dataset does not have.")
            if declared.needs_pilots:
                grid_of(dataset).require_pilots()
            if declared.needs_received and "y_received" not in dataset:
                raise NotApplicable("it needs the received grid, which only data with a payload has.")
        return Observer(dataset, self.told(dataset), declared.needs_received, f"estimator {self.name}")

    def check_grid(self, grid: Grid) -> None:
        """Refuse a grid other than the one that it was fitted for."""
        own = self.declared.fitted_grid
        if own is None:
            return
        other_pilots = (
            own.pattern and grid.pattern and replace(own.pattern, cell_id=grid.pattern.cell_id) != grid.pattern
        )
        if own.shape != grid.shape or other_pilots:
            advice = " To try it all the same, pass --any-grid, or any_grid=True to load_checkpoint."
            raise EstimatorError(
                f"Estimator {self.name} was fitted for {_grid_text(own)}, but this data is {_grid_text(grid)}."
                + (advice if self.declared.model_name else "")
            )

    def flops_on(self, grid: Grid) -> int | None:
        return self.declared.flops_on(grid) if self.declared.flops_on else self.declared.flops

    def check_unseen(self, test: Samples) -> None:
        """Refuse test samples that it has seen."""
        advice = " If its fit starts afresh each time, declare `fit_resets = True`." if self._note else ""
        test.refuse_overlap(self.declared.training_seeds, f"those that {self.name} was trained on", advice)

    def fit(self, training: Samples) -> None:
        """Fit the user's own object. One that has no room for our note is left alone, and a copy is fitted."""
        require(training.dataset, ["h_true"], f"fitting {self.name} (its labels)")
        batches = _TrainingBatches(training, [self.observer(part.dataset) for part in training.parts])
        history = self._history_after(training)
        if not hasattr(self.estimator, "__dict__"):
            self.estimator = self._another_object()
        self._own_fit = uuid.uuid4().hex
        # Before, since a fit that fails has seen samples too; and after, since a fit may clear the object.
        self._write_note(history)
        # It takes no lock, which lazy estimates among the training data might be waiting for.
        with self._blamed("in fit"), single_threaded_blas() if self.declared.thread_safe else nullcontext():
            self.estimator.fit(batches)
        self._write_note(history)
        # What it reads, and how many parameters it has, may depend on the fit.
        self.declared = replace(Declarations.of(self.estimator, self.name), fitted_grid=training.grid, **history)

    def __call__(self, observation: Observation) -> ComplexArray:
        with self._blamed("on a batch"):
            if self._own_fit and self._note and self._note["fit"] != self._own_fit:
                raise EstimatorError("it has been fitted again since. Use one object for each fit, or cx.fit.")
            with self._turn():
                return _checked_copy(self.estimator(observation), (len(observation), *observation.grid.shape))

    @property
    def _note(self) -> dict[str, Any] | None:
        return getattr(self.estimator, "__dict__", {}).get(_NOTE)

    def _write_note(self, history: dict[str, Any]) -> None:
        getattr(self.estimator, "__dict__", {})[_NOTE] = history | {"fit": self._own_fit}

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

    def __call__(self, observation: Observation) -> ComplexArray:
        return self.estimator(observation)


class _TrainingBatches:
    """Pairs of an observation and its true channel. They can be gone through any number of times."""

    def __init__(self, training: Samples, observers: list[Observer]) -> None:
        self._grid = training.grid
        self._parts = [
            (observer, Stream(training.dataset, [*observer.names, "h_true"], part.keep))
            for observer, part in zip(observers, training.parts, strict=True)
        ]

    def __len__(self) -> int:
        return sum(len(stream.chunks) for _, stream in self._parts)

    def __iter__(self) -> Iterator[tuple[Observation, ComplexArray]]:
        for observer, stream in self._parts:
            yield from self._pairs(observer, stream)

    def _pairs(self, observer: Observer, stream: Stream) -> Iterator[tuple[Observation, ComplexArray]]:
        grid = self._grid
        return stream.map(lambda _, block: (observer(block), unpack_links(block["h_true"], grid.tx, grid.rx)))


def _grid_text(grid: Grid) -> str:
    text = f"{grid.shape} (rx, tx, subcarrier, symbol)"
    if pilots := grid.pattern:
        settings = {key: value for key, value in pilots.to_dict().items() if key not in ("numerology", "cell_id")}
        listed = ", ".join(f"{key} {value}" for key, value in settings.items())
        text += f" at {pilots.numerology.subcarrier_spacing_khz} kHz with pilots of {listed}"
    return text


def _checked_copy(returned: Any, shape: tuple[int, ...]) -> ComplexArray:
    """Return a copy, since an estimator may reuse its output buffer."""
    estimates = np.asarray(returned)
    if estimates.shape != shape:
        raise EstimatorError(
            f"it returned the shape {estimates.shape}, but (sample, rx, tx, subcarrier, symbol) is {shape}."
        )
    if estimates.dtype.kind not in "cf":
        raise EstimatorError(f"it returned values of type {estimates.dtype}, and not complex numbers.")
    estimates = estimates.astype(np.complex64)
    if not np.isfinite(estimates).all():
        raise EstimatorError("it returned NaN or infinity.")
    return estimates
