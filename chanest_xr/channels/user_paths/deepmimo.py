"""Reads a scenario folder of DeepMIMO, version 4."""

import json
import re
from itertools import accumulate, pairwise, starmap
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import FloatArray
from chanest_xr.channels.user_paths.files import (
    FEWER,
    SUFFIXES,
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
    refuse_where,
)

# The arrays named `el` hold zenith angles.
_ANGLES = ("aod_az", "aod_el", "aoa_az", "aoa_el")
_ARRAYS = ("power", "phase", "delay", *_ANGLES)
_FILE_NAME = re.compile(rf"({'|'.join(_ARRAYS)})_t(\d+)_tx(\d+)_r(\d+)")
_PARAMETERS = "params.json"
_MOST_POWER_DB = 300


class _Pair(NamedTuple):
    """One transmitter and one set of receivers: each such pair has a file for each array."""

    transmitter: tuple[int, int]
    """Its set, and its index in that."""
    receiver_set: int


_Pairs = dict[_Pair, dict[str, StoredArray]]


class _Parameters(NamedTuple):
    """What the folder says of itself."""

    frequency_hz: float | None
    transmitting: set[int]
    """The sets of base stations."""
    elements: dict[int, int]
    """By set, how many points in a row are the antennas of one array, if each was traced on its own.

    They have nearly the same channel, so only the first is read. The recipe's arrays make the others.
    """


def files_of(folder: Path) -> list[Path]:
    """Return the files that the paths are read from."""
    arrays = [file for file in folder.iterdir() if _FILE_NAME.fullmatch(file.stem) and file.suffix.lower() in SUFFIXES]
    return sorted([*arrays, *folder.glob(_PARAMETERS)])


def read_deepmimo(folder: Path, base_stations: tuple[int, ...] | None) -> PathTable:
    parameters = _read_parameters(folder / _PARAMETERS)
    columns = _load_columns(_wanted_pairs(_find_arrays(folder), parameters, base_stations), parameters)
    power_db, phase_deg, delays_s = (columns[:, None, None, index] for index in range(3))
    gains = np.empty(power_db.shape, complex)
    for block in position_blocks(gains):
        amplitudes = 10 ** (power_db[block].astype(float) / 20)
        gains[block] = amplitudes * np.exp(1j * np.radians(phase_deg[block], dtype=float))
    no_doppler = np.broadcast_to(0.0, delays_s.shape)
    return PathTable(content_hash(columns), gains, delays_s, no_doppler, columns[:, 3:], parameters.frequency_hz)


def _read_parameters(file: Path) -> _Parameters:
    if not file.exists():
        return _Parameters(None, set(), {})
    try:
        parameters = json.loads(file.read_bytes())
        tracing = parameters.get("rt_params", {})
        frequency_hz = float(tracing.get("frequency") or 0)
        sets = {int(group["id"]): group for group in parameters.get("txrx_sets", {}).values()}
        transmitting = {number for number, group in sets.items() if group.get("is_tx")}
        elements = {number: max(1, int(group.get("num_ant", 1))) for number, group in sets.items()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise BadPaths(f"{file.name} is not as DeepMIMO writes it ({type(error).__name__}: {error}).") from None
    known_frequency = frequency_hz if 0 < frequency_hz < np.inf else None
    return _Parameters(known_frequency, transmitting, {} if tracing.get("synthetic_array") else elements)


def _wanted_pairs(pairs: _Pairs, parameters: _Parameters, base_stations: tuple[int, ...] | None) -> _Pairs:
    """Keep the pairs from the chosen base stations to users."""
    # Base stations may also be listed as each other's receivers.
    to_users = [pair for pair in pairs if pair.receiver_set not in parameters.transmitting] or list(pairs)
    transmitters = sorted({pair.transmitter for pair in to_users})
    stations = [(group, index) for group, index in transmitters if index % parameters.elements.get(group, 1) == 0]
    stations = stations or transmitters[:1]
    kept = {stations[number] for number in chosen_base_stations(base_stations, len(stations))}
    return {pair: pairs[pair] for pair in to_users if pair.transmitter in kept}


def _find_arrays(folder: Path) -> _Pairs:
    pairs: _Pairs = {}
    for file in files_of(folder):
        if match := _FILE_NAME.fullmatch(file.stem):
            name, (group, index, receiver_set) = match[1], map(int, match.groups()[1:])
            pairs.setdefault(_Pair((group, index), receiver_set), {})[name] = _array_in(file, name)
    if not pairs and any(folder.glob("BS*_UE*.mat")):
        raise BadPaths("it is a folder of DeepMIMO 3. docs/channels.md shows how to convert it to version 4.")
    if not pairs:
        raise BadPaths("it is a folder, but has no file like power_t000_tx000_r001.npz, as one of DeepMIMO 4 has.")
    for arrays in pairs.values():
        _refuse_unlike_arrays(arrays)
    return pairs


def _array_in(file: Path, name: str) -> StoredArray:
    stored = list_arrays(file)
    if array := stored.get(name, stored.get(file.stem)):
        return array
    raise BadPaths(f"{file.name} has no array {name}. Its arrays are: {', '.join(list(stored)[:20]) or 'none'}.")


def _refuse_unlike_arrays(arrays: dict[str, StoredArray]) -> None:
    if missing := [name for name in _ARRAYS if name not in arrays]:
        name, array = next(iter(arrays.items()))
        raise BadPaths(f"it has no array {missing[0]}: {array.file.name.replace(name, missing[0])} is missing.")
    power = arrays["power"]
    if len(power.shape) != 2:
        raise BadPaths(f"{power.file.stem} has the shape {power.shape}, but must be (receiver, path).")
    for array in arrays.values():
        if array.shape != power.shape:
            raise BadPaths(f"{array.file.stem} has the shape {array.shape}, but {power.file.stem} has {power.shape}.")


def _receivers_by_set(pairs: _Pairs, parameters: _Parameters) -> dict[int, slice]:
    """Number the receivers through their sets."""
    first_power: dict[int, StoredArray] = {}
    for pair, arrays in pairs.items():
        power = arrays["power"]
        first = first_power.setdefault(pair.receiver_set, power)
        if power.shape[0] != first.shape[0]:
            raise BadPaths(f"{power.file.stem} has {power.shape[0]} receivers, but {first.file.stem} {first.shape[0]}.")
    sets = sorted(first_power)
    counts = [-(-first_power[group].shape[0] // parameters.elements.get(group, 1)) for group in sets]
    edges = accumulate(counts, initial=0)
    return dict(zip(sets, starmap(slice, pairwise(edges)), strict=True))


def _load_columns(pairs: _Pairs, parameters: _Parameters) -> FloatArray:
    """Return the arrays side by side, (position, array, path). No path is a power of −∞ dB, and zero in the others."""
    transmitters = sorted({pair.transmitter for pair in pairs})
    rows = _receivers_by_set(pairs, parameters)
    paths = max(arrays["power"].shape[1] for arrays in pairs.values())
    shape = max(group.stop for group in rows.values()), len(transmitters), len(_ARRAYS), paths
    all_single = all(array.dtype == np.float32 for arrays in pairs.values() for array in arrays.values())
    precision = np.dtype(np.float32 if all_single else np.float64)
    advice = f"Choose some of its {len(transmitters)} base stations, such as scenario.base_stations: [0]."
    nbytes = prod(shape) * precision.itemsize
    refuse_too_large("power and the other arrays", nbytes, paths, advice if len(transmitters) > 1 else FEWER)
    if 0 in shape:
        raise BadPaths("power is empty, so there is no path at all.")
    columns = np.zeros(shape, precision)
    columns[:, :, 0] = -np.inf
    for pair, arrays in pairs.items():
        own = columns[rows[pair.receiver_set], transmitters.index(pair.transmitter)]
        _load_pair(arrays, own, parameters.elements.get(pair.receiver_set, 1))
    return columns.reshape(-1, len(_ARRAYS), paths)


def _load_pair(arrays: dict[str, StoredArray], columns: FloatArray, elements: int) -> None:
    """Check one pair's arrays, and copy their paths into columns shaped (receiver, array, path)."""
    power = arrays["power"].load()
    padding = np.isnan(power) & np.isnan(arrays["delay"].load())
    valid = ~padding & (power != -np.inf)
    refuse_where(valid & (power > _MOST_POWER_DB), arrays["power"].file.stem, power, "which is no power in dBW")
    for index, name in enumerate(_ARRAYS):
        values = power if name == "power" else arrays[name].load()
        (refuse_bad_delays if name == "delay" else refuse_bad_paths)(arrays[name].file.stem, values, valid)
        np.copyto(columns[:, index, : values.shape[1]], values[::elements], where=valid[::elements])
