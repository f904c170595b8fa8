"""Writes any Dataset as a `.h5` or `.mat` file in the authors' layout, a chunk at a time.

HDF5 can crash the process once one of its writes has failed, and h5py swallows an exception that a signal raises in
one of its callbacks. So a full disk and a signal are both held back until HDF5 is between two calls.
"""

import io
import json
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.dataset.identity import identify
from chanest_xr.dataset.labels import antennas_of
from chanest_xr.dataset.recipes import recipe_of
from chanest_xr.dataset.streaming import Block
from chanest_xr.exchange.hdf5_reading import NUMERIC_LOGS, PILOTS, SEED_LOG, TEXT_LOGS, h5py, matio, name_in_file
from chanest_xr.exchange.manifest import MANIFEST, Manifest
from chanest_xr.fields import FIELDS
from chanest_xr.metrics import nmse_and_correlation
from chanest_xr.phy.antennas import SINGLE_LINK
from chanest_xr.progress import ProgressBar

# Level 0 keeps gzip's checksum. The values are close to random, so higher levels would only cost time.
_CHECKSUMMED = {"compression": "gzip", "compression_opts": 0}
_MAT_LOG_BYTES_PER_SAMPLE = 500
_MAT_OTHER_BYTES = 1_000_000
_MATLAB_CLASSES = {"float32": "single", "float64": "double"}

_Checkpoint = Callable[[], None]
"""Raises what was held back, if anything."""


class _ForgivingFile(io.FileIO):
    """After a write has failed, it keeps the error and drops all further writes."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return 0 if self.error else super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def _signals_held() -> Iterator[_Checkpoint]:
    """Put off the Python handlers of Ctrl-C and SIGTERM until the checkpoint is called, or the block ends."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    held: list[tuple[Any, Any]] = []

    def checkpoint() -> None:
        while held:
            number, frame = held.pop()
            handlers[number](number, frame)

    for number in handlers:
        signal.signal(number, lambda *arrival: held.append(arrival))
    try:
        yield checkpoint
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    checkpoint()


@contextmanager
def _hdf5_output(path: Path, mode: str) -> Iterator[tuple[h5py.File, _Checkpoint]]:
    """Yield the file, opened with the mode "w" or "r+", and a checkpoint to call after each large write."""
    with _ForgivingFile(path, "w+" if mode == "w" else "r+") as raw:

        def checkpoint() -> None:
            if raw.error:
                raise raw.error

        try:
            with h5py.File(raw, mode) as file:
                yield file, checkpoint
        finally:
            # Whatever else went wrong after a dropped write is only a consequence.
            checkpoint()


@dataclass(frozen=True)
class _Description:
    """All that the file holds but its large arrays."""

    meta: dict[str, Any]
    recipe_json: str
    numbers: dict[str, np.ndarray]
    texts: dict[str, list[str]]

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "_Description":
        recipe = recipe_of(dataset)
        recipe_json = json.dumps(recipe.portable().to_dict() if recipe else {})
        return cls(_meta(dataset), recipe_json, _numeric_logs(dataset), _text_logs(dataset))


def _meta(dataset: xr.Dataset) -> dict[str, Any]:
    tx, rx = antennas_of(dataset)
    sizes, attrs = dataset.sizes, dataset.attrs
    recipe = recipe_of(dataset)
    identity = identify(dataset)
    spacing = (
        recipe.carrier.subcarrier_spacing_khz
        if recipe
        else attrs.get("subcarrier_spacing_khz", attrs.get("spacing_khz"))
    )
    frequency = recipe.carrier.frequency_ghz if recipe else attrs.get("carrier_frequency_ghz")
    meta = {
        "TensorFormat": "subcarrier x symbol x channel x sample",
        "ChannelOrder": "real and imaginary fastest, then rx, then tx",
        "NTx": len(tx),
        "NRx": len(rx),
        "NumSamples": sizes["sample"],
        "K_Subcarriers": sizes["subcarrier"],
        "L_Symbols": sizes["symbol"],
        "NSizeGrid": sizes["subcarrier"] // 12,
        "SCS_kHz": spacing,
        "CarrierFrequencyHz": frequency and frequency * 1e9,
        "Title": identity.title,
        "Fingerprint": identity.fingerprint,
        "Part": identity.part,
    }
    return {key: value for key, value in meta.items() if value is not None}


def _numeric_logs(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    logs = {name: dataset[ours].to_numpy() / scale for ours, (name, scale) in NUMERIC_LOGS.items() if ours in dataset}
    seeds = dataset["seed"].to_numpy()
    # The authors' seeds are uint32. Ours have 53 bits, and cutting them would hide overlap between datasets.
    return logs | {SEED_LOG: seeds.astype(np.uint32 if seeds.max() < 2**32 and seeds.min() >= 0 else np.uint64)}


def _text_logs(dataset: xr.Dataset) -> dict[str, list[str]]:
    logs = {name: list(map(str, dataset[ours].to_numpy())) for ours, name in TEXT_LOGS.items() if ours in dataset}
    if levels := logs.get(TEXT_LOGS["mimo_correlation"]):
        levels[:] = [level.upper() if level == SINGLE_LINK else level.title() for level in levels]
    return logs


def _describe_in_h5(file: h5py.File, description: _Description) -> None:
    file.attrs.update(description.meta)
    for name, values in description.numbers.items():
        file[f"logs/{name}"] = values[None]
    for name, labels in description.texts.items():
        encoded = np.char.encode(labels, "utf-8")
        file[f"logs/{name}"] = np.char.ljust(encoded, encoded.itemsize).view(np.uint8).reshape(len(labels), -1).T
    for name, text in {"datasetMeta_json": json.dumps(description.meta), "cfg_json": description.recipe_json}.items():
        file[f"meta/{name}"] = np.frombuffer(text.encode(), np.uint8)[:, None]


def _start_mat(path: Path, description: _Description) -> None:
    variables: dict[str, Any] = {name: values[:, None] for name, values in description.numbers.items()}
    for name, labels in description.texts.items():
        variables[name] = np.array(labels, np.dtypes.StringDType())[:, None]
    variables["datasetMeta"] = {
        key: value if isinstance(value, str) else float(value) for key, value in description.meta.items()
    }
    variables["cfg"] = {"recipe_json": description.recipe_json}
    # mat-io lets HDF5 write to the disk itself, which must not meet a full one. This meets it first.
    path.write_bytes(bytes(_MAT_OTHER_BYTES + _MAT_LOG_BYTES_PER_SAMPLE * description.meta["NumSamples"]))
    matio.save_to_mat(str(path), variables, version="v7.3")


def _has_pilots(dataset: xr.Dataset) -> bool:
    """The pilots' places count from the grid's corner, and are one table for all samples."""
    shared = all(name in dataset and set(dataset[name].dims) == set(FIELDS[name].dims) for name in PILOTS)
    counted = [np.array_equal(dataset[dim], np.arange(dataset.sizes[dim])) for dim in ("subcarrier", "symbol")]
    return shared and all(counted)


def _pilot_tables(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    def table(name: str) -> np.ndarray:
        return np.atleast_2d(dataset[name].transpose(*FIELDS[name].dims).to_numpy().T).astype(np.float32)

    # MATLAB counts from 1.
    places = {PILOTS[name]: table(name) + 1 for name in ("pilot_subcarrier", "pilot_symbol")}
    return places | {PILOTS["pilot_value"]: table("pilot_value")}


def _add_arrays(
    file: h5py.File, manifest: Manifest, dataset: xr.Dataset, is_mat: bool, on_block: Callable[[int], None]
) -> None:
    tensors = {}
    for name in filter(manifest.is_tensor, manifest.variables):
        shape, dtype = (manifest.variables[name][key] for key in ("shape", "dtype"))
        key = name_in_file(name, manifest)
        tensors[name] = file.create_dataset(key, shape[::-1], dtype, chunks=(1, *shape[-2::-1]), **_CHECKSUMMED)
    first_link = np.empty((2, 1, manifest.samples), np.float32)

    def write(rows: slice, block: Block) -> None:
        for name, tensor in tensors.items():
            tensor[rows] = block[name]
        first_link[:, 0, rows] = nmse_and_correlation(block["h_input"][:, :2], block["h_true"][:, :2])
        on_block(rows.stop)

    encoded = manifest.go_through(dataset, write)
    small = {name_in_file(name, manifest): np.atleast_2d(values) for name, values in encoded.items()}
    small[MANIFEST] = np.frombuffer(manifest.to_json().encode(), np.uint8)[:, None]
    logs = "" if is_mat else "logs/"
    small |= {f"{logs}nmseH11Log": first_link[0], f"{logs}corrH11Log": first_link[1]}
    small |= _pilot_tables(dataset) if _has_pilots(dataset) else {}
    created = [*tensors.values(), *(file.create_dataset(name, data=values) for name, values in small.items())]
    for array in created if is_mat else ():
        array.attrs["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES.get(array.dtype.name, array.dtype.name))


def write_hdf5(path: Path, dataset: xr.Dataset, bar: ProgressBar, *, is_mat: bool) -> None:
    description, manifest = _Description.of(dataset), Manifest.of(dataset)
    with _signals_held() as heed_signals:
        if is_mat:
            _start_mat(path, description)
        with _hdf5_output(path, "r+" if is_mat else "w") as (file, heed_the_disk):

            def on_block(done: int) -> None:
                heed_the_disk()
                heed_signals()
                bar(done, manifest.samples)

            if not is_mat:
                _describe_in_h5(file, description)
            _add_arrays(file, manifest, dataset, is_mat, on_block)
