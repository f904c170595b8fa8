"""`.npz` files, which need only NumPy: complex tensors with the sample first, and one array for each condition."""

import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import xarray as xr

from chanest_xr.dataset.from_arrays import from_arrays
from chanest_xr.dataset.labels import antennas_of
from chanest_xr.dataset.streaming import Block
from chanest_xr.errors import ChanestError
from chanest_xr.exchange.manifest import MANIFEST, Manifest, refusal
from chanest_xr.fields import TENSORS
from chanest_xr.packing import pack, pack_links, unpack, unpack_links
from chanest_xr.progress import ProgressBar

_GRIDS = ("y_received", "x_sent")


def _as_complex(name: str, packed: np.ndarray, tx: int, rx: int) -> np.ndarray:
    """Return links as (sample, rx, tx, subcarrier, symbol), and the other tensors likewise."""
    if name not in TENSORS:
        return packed
    return unpack(packed).swapaxes(2, 3) if name in _GRIDS else unpack_links(packed, tx, rx)


def _as_packed(name: str, values: np.ndarray) -> np.ndarray:
    if name not in TENSORS:
        return values
    return pack(values.swapaxes(2, 3), antenna_axes=1) if name in _GRIDS else pack_links(values)


def _is_pilot_table(manifest: Manifest, name: str) -> bool:
    return name in ("pilot_subcarrier", "pilot_value") and not manifest.is_tensor(name)


def _readable(manifest: Manifest, name: str, values: np.ndarray, tx: int) -> np.ndarray:
    """Return a small variable as a reader would want it: text as text, and the pilots' tables as (tx, pilot)."""
    if _is_pilot_table(manifest, name):
        real, imaginary = values.reshape(tx, -1, values.shape[-1]).swapaxes(0, 1)[:2]
        return real + 1j * imaginary if name == "pilot_value" else real
    if name == "recipe":  # Spelt out for each sample, it could outgrow the tensors.
        return values
    decoded = np.asarray(manifest.decoded(name, values)).T
    return decoded.astype(str) if decoded.dtype == object else decoded


def _restored(manifest: Manifest, name: str, values: np.ndarray) -> np.ndarray:
    """Invert `_as_complex` and `_readable`."""
    if manifest.is_tensor(name):
        return _as_packed(name, values).T
    if _is_pilot_table(manifest, name):
        parts = np.stack([values.real, values.imag] if name == "pilot_value" else [values, values], axis=1)
        rx = manifest.variables[name]["shape"][1] // (2 * len(values))
        return manifest.decoded(name, np.tile(parts, (1, rx, 1)))
    if name == "recipe":
        return manifest.decoded(name, values)
    return values.T.astype(manifest.variables[name]["dtype"])


def write_npz(path: Path, dataset: xr.Dataset, bar: ProgressBar) -> None:
    """A zip file takes one array at a time, so the tensors wait in temporary files beside it."""
    manifest = Manifest.of(dataset)
    tx, rx = map(len, antennas_of(dataset))
    with ExitStack() as stack:
        tensors = filter(manifest.is_tensor, manifest.variables)
        waiting = {name: stack.enter_context(TemporaryFile(dir=path.parent)) for name in tensors}

        def write(rows: slice, block: Block) -> None:
            for name, file in waiting.items():
                values = np.ascontiguousarray(_as_complex(name, block[name], tx, rx))
                if rows.start == 0:
                    header = np.lib.format.header_data_from_array_1_0(values)
                    np.lib.format.write_array_header_1_0(
                        file, header | {"shape": (manifest.samples, *values.shape[1:])}
                    )
                file.write(values.data)
            bar(rows.stop, manifest.samples)

        encoded = manifest.go_through(dataset, write)
        small = {name: _readable(manifest, name, values, tx) for name, values in encoded.items()}
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for name, file in waiting.items():
            file.seek(0)
            with file, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)
        for name, values in (small | {MANIFEST: np.array(manifest.to_json())}).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def read_npz(path: Path) -> xr.Dataset:
    """Return a file's Dataset, in memory. One that we did not write holds the arguments of `from_arrays`."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not {"h_input", "h_true"} <= set(archive):
                raise refusal(path, f"it needs the arrays h_input and h_true, but has {', '.join(list(archive)[:20])}.")
            if MANIFEST not in archive:
                return from_arrays(**archive)
            manifest = Manifest.parse(str(archive[MANIFEST]))
            return manifest.dataset({name: _restored(manifest, name, archive[name]) for name in manifest.variables})
    except ChanestError:
        raise
    except Exception as error:  # NumPy and zipfile each have several types for a damaged file.
        raise refusal(path, f"it cannot be read ({type(error).__name__}: {error}).") from None
