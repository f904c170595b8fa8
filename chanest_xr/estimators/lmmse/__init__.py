"""Linear minimum mean-square error estimation from statistics of the training set. It is told nothing of a sample."""

from chanest_xr.arrays import ComplexArray
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.lmmse.from_input import InputFilter
from chanest_xr.estimators.lmmse.from_pilots import PilotFilter
from chanest_xr.estimators.protocol import Batches, Grid, Observation


class Lmmse:
    """`lmmse`: a Wiener filter with one covariance for all conditions, which it learns from the training labels.

    It measures each sample's noise. It works from the raw pilots, or from the input if the training data has none;
    `reads` says which. Fitted on frames of several slots, it filters across them and predicts the slots ahead.
    """

    name = "lmmse"
    thread_safe = fit_resets = whole_frame = True
    reads: tuple[str, ...] = PilotFilter.reads

    def __init__(self) -> None:
        self._filter: PilotFilter | InputFilter | None = None

    def fit(self, batches: Batches) -> None:
        self._filter = None
        grid = next((observation.grid for observation, _ in batches), None)
        if grid is None:
            raise EstimatorError("it was given no training samples.")
        self._filter = PilotFilter(grid, batches) if grid.frame else InputFilter(grid, batches)
        self.reads = self._filter.reads
        self.whole_frame = grid.frame is None or grid.symbols > grid.frame.slot_symbols

    def __call__(self, observation: Observation) -> ComplexArray:
        if self._filter is None:
            raise EstimatorError("it has not been fitted.")
        return self._filter(observation)

    def flops_on(self, grid: Grid) -> int | None:
        """Return one sample's FLOPs in matrix products and FFTs, once it is fitted."""
        return self._filter.flops(grid) if self._filter else None
