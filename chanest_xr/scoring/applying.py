"""Applies an estimator to a frame, slot by slot if it takes one slot, and checks what it returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.dataset.labels import in_named_order
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation, Output
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.modulation import BITS_PER_SYMBOL

_CHANNEL_AXES = ("sample", "rx", "tx", "subcarrier", "symbol")
_LLR_AXES = ("sample", "layer", "subcarrier", "symbol", "bit")


def has_slots(grid: Grid) -> bool:
    """Say whether a sample has several slots that can be taken apart. Those of OTFS cannot."""
    frame = grid.frame
    return frame is not None and frame.waveform == "ofdm" and len(frame.slots + frame.ahead) > 1


def slot_grid(grid: Grid) -> Grid:
    """Return the grid of a frame's first slot."""
    frame = grid.require_frame().of_slots([0])
    return replace(grid, symbols=frame.slot_symbols, frame=frame)


def slot_by_slot(estimate: Callable[[Observation], Output], observation: Observation, with_earlier: bool) -> Output:
    """Return a frame's output from one call for each received slot. The last value is held in the slots ahead.

    A call sees its own slot, and `with_earlier` also those before it.
    """
    frame = observation.grid.require_frame()
    places = [range(0 if with_earlier else place, place + 1) for place in range(len(frame.slots))]
    outputs = [estimate(observation.of_slots(seen)) for seen in places]
    channels = [output.channel[..., -frame.slot_symbols :] for output in outputs if output.channel is not None]
    llrs = [output.llr[..., -frame.slot_symbols :, :] for output in outputs if output.llr is not None]
    if {len(channels), len(llrs)} - {0, len(outputs)}:
        raise EstimatorError("it returned a channel, or LLRs, for some slots and not for others.")
    return Output(_with_last_held(channels, frame) if channels else None, _with_zeros(llrs, frame) if llrs else None)


def _with_last_held(channels: list[ComplexArray], frame: Frame) -> ComplexArray:
    last = channels[-1][..., frame.pilots.allocated[-1:]]
    return np.concatenate([*channels, last.repeat(len(frame.ahead) * frame.slot_symbols, axis=-1)], axis=-1)


def _with_zeros(llrs: list[FloatArray], frame: Frame) -> FloatArray:
    return np.concatenate(llrs + [np.zeros_like(llrs[0])] * len(frame.ahead), axis=-2)


def checked_output(returned: Any, observation: Observation) -> Output:
    """Return a copy of what an estimator returned, since it may reuse its buffers."""
    output = returned if isinstance(returned, Output) else Output(channel=returned)
    if output.channel is None and output.llr is None:
        raise EstimatorError("it returned neither a channel nor LLRs.")
    grid, samples = observation.grid, len(observation)
    channel = None if output.channel is None else _checked_channel(output.channel, (samples, *grid.shape))
    if output.llr is not None and grid.payload != "none":
        return Output(channel, _checked_llr(output.llr, samples, grid))
    if channel is None:
        raise NotApplicable("it returns only LLRs, which need data with a payload.")
    return Output(channel)


def _checked_channel(returned: Any, shape: tuple[int, ...]) -> ComplexArray:
    channel = _as_array(returned, _CHANNEL_AXES, shape, "the shape")
    if channel.dtype.kind not in "cf":
        raise EstimatorError(f"it returned values of type {channel.dtype}, and not complex numbers.")
    channel = channel.astype(np.complex64)
    if not np.isfinite(channel).all():
        raise EstimatorError("it returned NaN or infinity.")
    return channel


def _checked_llr(returned: Any, samples: int, grid: Grid) -> FloatArray:
    shape = (samples, grid.tx, grid.subcarriers, grid.symbols, BITS_PER_SYMBOL[grid.payload])
    llr = _as_array(returned, _LLR_AXES, shape, "LLRs of the shape")
    if llr.dtype.kind not in "fi":
        raise EstimatorError(f"it returned LLRs of type {llr.dtype}, and not real numbers.")
    if np.isnan(llr).any() and np.isnan(llr[:, :, grid.data_amplitude > 0]).any():
        raise EstimatorError("it returned NaN among the LLRs of the data.")
    return llr.astype(np.float32)


def _as_array(returned: Any, axes: tuple[str, ...], shape: tuple[int, ...], words: str) -> np.ndarray:
    if isinstance(returned, xr.DataArray):
        values = in_named_order(returned, [axis.replace("layer", "tx") for axis in axes], "its answer")
    else:
        values = np.asarray(returned)
    if values.shape != shape:
        raise EstimatorError(f"it returned {words} {values.shape}, but ({', '.join(axes)}) is {shape}.")
    return values
