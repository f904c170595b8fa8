"""The usual blind predictor: an autoregressive (AR) model of the channel from slot to slot."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.interpolate import CubicSpline

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.robust_mmse import RobustMmse
from chanest_xr.estimators.wiener import COMPLEX_FLOPS, TINY
from chanest_xr.phy.frame import Frame

SPARE_STEPS = 3
"""The model runs so far past the last slot ahead, which steadies the interpolation there."""


@dataclass(frozen=True)
class Autoregressive:
    """`autoregressive`: predicts the slots ahead from one snapshot of each received slot. It is not fitted.

    `robust_mmse` estimates each received slot. Burg's method then fits one AR model to each sample, from all its
    subcarriers and links. The model runs forward in steps of `frame.step`, and a spline gives the symbols between.

    Parameters
    ----------
    order
        How many earlier snapshots predict the next. No more than half of the received slots are used, rounded up.
    """

    order: int = 8

    reads = ("h_pilot",)
    needs_pilots = thread_safe = whole_frame = True

    def __post_init__(self) -> None:
        if not isinstance(self.order, Integral) or self.order < 1:
            raise EstimatorError(f"order is {self.order!r}, but must be a whole number, from 1.")

    @property
    def name(self) -> str:
        return "autoregressive" if self.order == Autoregressive.order else f"autoregressive(order={self.order})"

    def __call__(self, observation: Observation) -> ComplexArray:
        frame = _predicted_frame(observation.grid)
        by_slot = [RobustMmse()(observation.of_slots([place])) for place in range(len(frame.slots))]
        pilot_symbols = list(frame.pilots.rows)
        snapshots = np.stack([slot[..., pilot_symbols].mean(axis=-1) for slot in by_slot], axis=-1)
        ahead = [sample @ self._predictor(sample, _steps_ahead(frame)) for sample in snapshots]
        return np.concatenate([*by_slot, ahead], axis=-1)

    def flops_on(self, grid: Grid) -> int:
        """Return one sample's FLOPs in matrix products."""
        frame = _predicted_frame(grid)
        slots, series = len(frame.slots), grid.rx * grid.tx * grid.subcarriers
        of_slot = Grid(grid.subcarriers, frame.slot_symbols, grid.rx, grid.tx, frame.of_slots([0]))
        return slots * (RobustMmse().flops_on(of_slot) + COMPLEX_FLOPS * series * (slots + len(_steps_ahead(frame))))

    def _predictor(self, snapshots: ComplexArray, steps: FloatArray) -> ComplexArray:
        """Return the weights, (snapshot, symbol ahead), for one sample's snapshots, (…, snapshot)."""
        count = snapshots.shape[-1]
        series = snapshots.reshape(-1, count).astype(complex)
        coefficients = burg(series.T @ series.conj(), min(self.order, (count + 1) // 2))
        weights = list(np.eye(count))
        while len(weights) <= steps.max() + SPARE_STEPS:
            weights.append(coefficients @ weights[: -len(coefficients) - 1 : -1])
        return CubicSpline(np.arange(len(weights)), weights)(steps).T.astype(np.complex64)


def _predicted_frame(grid: Grid) -> Frame:
    frame = grid.require_frame()
    if not frame.ahead or len(frame.slots) < 2:
        raise NotApplicable("it predicts. That needs frame.ahead in the recipe, and frame.slots of at least 2.")
    return frame


def _steps_ahead(frame: Frame) -> FloatArray:
    """Return the time of each symbol ahead, in steps from the first snapshot."""
    step = frame.slot_symbols * (frame.slots[1] - frame.slots[0])
    first = frame.symbol_numbers[list(frame.pilots.rows)].mean()
    return (frame.symbol_numbers[frame.received_symbols :] - first) / step


def burg(products: ComplexArray, order: int) -> ComplexArray:
    """Return the stable model x[n] ≈ Σ_i a[i]·x[n − 1 − i] of some series, from the sum of their x·xᴴ.

    The forward and backward errors are kept as rows of weights on x, so the work does not grow with the series.
    """
    forward = backward = np.eye(len(products), dtype=complex)
    error_filter = np.ones(1, complex)
    for _ in range(order):
        forward, backward = forward[1:], backward[:-1]
        energy = np.vdot(forward, forward @ products).real + np.vdot(backward, backward @ products).real
        reflection = -2 * np.vdot(backward, forward @ products) / max(energy, 1e-12 * np.trace(products).real, TINY)
        forward, backward = forward + reflection * backward, backward + reflection.conj() * forward
        padded = np.append(error_filter, 0)
        error_filter = padded + reflection * padded[::-1].conj()
    return -error_filter[1:]
