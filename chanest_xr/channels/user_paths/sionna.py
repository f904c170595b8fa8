"""Reads the arrays `a`, `tau` and `doppler`, as Sionna RT gives them."""

from pathlib import Path

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.channels.user_paths.files import (
    BadPaths,
    StoredArray,
    chosen_base_stations,
    list_arrays,
    refuse_too_large,
)
from chanest_xr.channels.user_paths.table import (
    PathTable,
    content_hash,
    position_blocks,
    refuse_bad_delays,
    refuse_bad_paths,
)

_NO_PATH = -1
_LEAST_MOTION = 1e-3
_AXES = "(receiver, its antenna, transmitter, its antenna, path)"
_KEEP_AXES = "Keep the axes of length one: use reshape, not squeeze. Pad single paths with a second, whose gain is 0"
_MOVES_WITHOUT_DOPPLER = (
    "a changes over its time steps on paths whose doppler is zero, as from Sionna 0.19. Only the first step is read, "
    "so they would stand still. Save doppler = angle(a[..., 1] * conj(a[..., 0])) / (2π · the step in seconds)."
)


def read_sionna_arrays(file: Path, base_stations: tuple[int, ...] | None) -> PathTable:
    stored = list_arrays(file)
    _refuse_missing_arrays(stored)
    shape = _shape_of_gains(stored)
    timed = [stored[name] for name in ("tau", "doppler") if name in stored]
    for array in timed:
        _refuse_other_shape(array, shape)
    nbytes = stored["a"].loaded_bytes(np.complex64) + sum(array.loaded_bytes() for array in timed)
    refuse_too_large("a and tau", nbytes, paths=shape[-1])
    kept = chosen_base_stations(base_stations, shape[2])

    delays = _with_antenna_axes(stored["tau"].load(), shape)
    doppler = _with_antenna_axes(stored["doppler"].load(), shape) if "doppler" in stored else None
    gains = _first_time_step(stored["a"].load(may_be_complex=True).reshape(*shape, -1), delays, doppler)
    valid = _valid_paths(gains, delays)
    refuse_bad_paths("a", gains, valid)
    refuse_bad_delays("tau", *_in_stored_shape(stored["tau"], delays, valid))
    if doppler is not None:
        refuse_bad_paths("doppler", *_in_stored_shape(stored["doppler"], doppler, valid))
        if doppler.shape != delays.shape:
            delays, doppler = (np.broadcast_to(values, shape).copy() for values in (delays, doppler))

    gains = _by_position(gains, valid, kept)
    delays = _by_position(delays, valid, kept)
    doppler = np.broadcast_to(0.0, delays.shape) if doppler is None else _by_position(doppler, valid, kept)
    return PathTable(content_hash(gains, delays, doppler), gains, delays, doppler)


def _refuse_missing_arrays(stored: dict[str, StoredArray]) -> None:
    for name, meaning in [("a", "the paths' complex gains"), ("tau", "the paths' delays in seconds")]:
        if name not in stored:
            raise BadPaths(
                f"it has no array {name}, {meaning}. Its arrays are: {', '.join(list(stored)[:20]) or 'none'}."
            )
    # Without Doppler shifts the channels stand still, which must not come of a slip.
    misnamed = [name for name in stored if "dopp" in name.casefold()]
    if misnamed and "doppler" not in stored:
        raise BadPaths(f"it has an array {misnamed[0]}, but Doppler shifts are read from one named doppler. Rename it.")


def _shape_of_gains(stored: dict[str, StoredArray]) -> tuple[int, ...]:
    """Return the shape of `a` without its time axis."""
    gains = stored["a"]
    # MATLAB drops the last axes if their length is one. Unless each receiver has one delay, `squeeze` may have.
    has_one_path = gains.file.suffix.lower() == ".mat" and len(_without_last_ones(stored["tau"].shape)) <= 1
    if gains.dtype.kind in "fiuc" and not (2 if has_one_path else 5) <= len(gains.shape) <= 6:
        advice = "Drop Sionna 0.19's axis of batches: a[0], tau[0]" if len(gains.shape) == 7 else _KEEP_AXES
        raise BadPaths(f"a has the shape {gains.shape}, but must be {_AXES}, maybe with a last axis of time. {advice}.")
    if 0 in gains.shape:
        raise BadPaths(f"a has the shape {gains.shape}, so there is no path at all.")
    return (*gains.shape, 1, 1, 1, 1, 1)[:5]


def _first_time_step(gains: np.ndarray, delays: FloatArray, doppler: FloatArray | None) -> ComplexArray:
    """Return the gains at time zero. Refuse later steps that hold what `doppler` does not."""
    steps = gains.shape[-1]
    if steps == 2 and gains.dtype.kind != "c":
        raise BadPaths(
            "a is real, with a last axis of two, which looks like real and imaginary parts. "
            "Save complex gains: a[..., 0] + 1j * a[..., 1]."
        )
    if steps > 1:
        if doppler is None:
            raise BadPaths(f"a has {steps} time steps, but only the first is read. Save the array doppler beside it.")
        for block in position_blocks(gains):
            first = gains[block, ..., :1]
            moves = (np.abs(gains[block] - first) > _LEAST_MOTION * np.abs(first)).any(axis=-1)
            if (moves & (doppler[block] == 0) & (delays[block] != _NO_PATH)).any():
                raise BadPaths(_MOVES_WITHOUT_DOPPLER)
    return gains[..., 0].astype(np.result_type(gains, np.complex64), copy=steps > 1)


def _without_last_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _without_last_ones(shape[:-1]) if shape[-1:] == (1,) else shape


def _refuse_other_shape(array: StoredArray, shape: tuple[int, ...]) -> None:
    shared = shape[::2]
    if _without_last_ones(array.shape) not in map(_without_last_ones, (shared, shape)):
        raise BadPaths(
            f"{array.name} has the shape {array.shape}, but a has {shape}, which is {_AXES}. "
            f"So {array.name} must have {shared}, or {shape} if it differs by antenna."
        )


def _with_antenna_axes(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    receivers, _, transmitters, _, paths = shape
    shared = values.size == receivers * transmitters * paths
    return values.reshape((receivers, 1, transmitters, 1, paths) if shared else shape)


def _valid_paths(gains: np.ndarray, delays: np.ndarray) -> BoolArray:
    """Return where there is a path. Padding is a delay of −1, a gain of zero, or NaN in both."""
    return (delays != _NO_PATH) & (gains != 0) & ~(np.isnan(delays) & np.isnan(gains))


def _valid_for(values: np.ndarray, valid: BoolArray) -> BoolArray:
    """Return where values, which the antennas may share, belong to a valid path."""
    return valid if values.shape == valid.shape else np.asarray(valid.any(axis=(1, 3), keepdims=True))


def _in_stored_shape(array: StoredArray, values: np.ndarray, valid: BoolArray) -> tuple[np.ndarray, BoolArray]:
    """Return values and where they are valid, indexed as the user knows them."""
    return values.reshape(array.shape), _valid_for(values, valid).reshape(array.shape)


def _by_position(values: np.ndarray, valid: BoolArray, kept: list[int]) -> np.ndarray:
    """Return (receiver·transmitter, transmitter's antenna, receiver's antenna, path), with zero for no path."""
    np.copyto(values, 0, where=~_valid_for(values, valid))
    values = values.transpose(0, 2, 3, 1, 4)
    if len(kept) < values.shape[1]:
        values = values[:, kept]
    return values.reshape(-1, *values.shape[2:])
