"""Numeric arrays in `.npz`, `.npy` and `.mat` files. Their sizes are known before any is loaded, and no pickle is."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from chanest_xr.errors import ChanestError, MissingExtra

MAX_BYTES = 2 * 10**9
MAX_PATHS = 2000
SUFFIXES = (".npz", ".npy", ".mat")
FEWER = "Keep fewer receivers, transmitters or paths."
_MATLAB_TYPES = {"double": "f8", "single": "f4"} | {
    f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class BadPaths(ChanestError):
    """A paths file cannot be used. The message is the cause, for a sentence that has already named the file."""


@dataclass(frozen=True)
class StoredArray:
    """An array that is not loaded yet."""

    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def loaded_bytes(self, least: type = np.float32) -> int:
        """Return its size once it is held in a type that is at least as wide as `least`."""
        return prod(self.shape) * np.result_type(self.dtype if self.dtype.kind in "fiuc" else least, least).itemsize

    def load(self, *, may_be_complex: bool = False) -> np.ndarray:
        if self.dtype.kind not in "fiuc":
            raise BadPaths(f"{self.name} must hold numbers, but holds text or objects, and pickles are never loaded.")
        with _reading(self.file):
            values = _load(self.file, self.name)
        if values.dtype.kind == "c" and not may_be_complex:
            raise BadPaths(f"{self.name} is complex, but must be real.")
        return values.astype(np.result_type(values, np.float32), copy=False)


def list_arrays(file: Path) -> dict[str, StoredArray]:
    """Return a file's arrays by name, reading only their headers. A `.npy` file's is named like the file."""
    with _reading(file):
        return {name: StoredArray(file, name, shape, dtype) for name, shape, dtype in _headers(file)}


def refuse_too_large(what: str, nbytes: int, paths: int, advice: str = FEWER) -> None:
    if nbytes > MAX_BYTES:
        raise BadPaths(
            f"{what} would take {nbytes / 1e9:.3g} GB, but may take at most {MAX_BYTES / 1e9:g} GB. " + advice
        )
    if paths > MAX_PATHS:
        raise BadPaths(f"{what} have {paths:,} paths a link, but may have at most {MAX_PATHS:,}. Keep the strongest.")


def chosen_base_stations(wanted: tuple[int, ...] | None, count: int) -> list[int]:
    """Return the numbers of the file's transmitters that `scenario.base_stations` keeps."""
    if wanted and max(wanted) >= count:
        raise BadPaths(f"its base stations are 0 to {count - 1}, but scenario.base_stations has {max(wanted)}.")
    return sorted(wanted or range(count))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except ChanestError:
        raise
    except Exception as error:  # NumPy, zipfile, SciPy and h5py each have several types for a damaged file.
        raise BadPaths(f"{file.name} is damaged, or no {file.suffix} file ({type(error).__name__}: {error}).") from None


def _headers(file: Path) -> Iterator[tuple[str, tuple[int, ...], np.dtype]]:
    if file.suffix.lower() == ".npy":
        with file.open("rb") as stream:
            yield file.stem, *_npy_header(stream)
    elif file.suffix.lower() == ".npz":
        with zipfile.ZipFile(file) as archive:
            for member in filter(lambda name: name.endswith(".npy"), archive.namelist()):
                with archive.open(member) as stream:
                    yield member.removesuffix(".npy"), *_npy_header(stream)
    elif _is_hdf5(file):
        with _open_hdf5(file) as root:
            for name, item in root.items():
                yield name, getattr(item, "shape", ())[::-1], _hdf5_type(item)
    else:
        for name, shape, kind in _scipy_io().whosmat(file):
            yield name, shape, np.dtype(_MATLAB_TYPES.get(kind, object))


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, dtype


def _load(file: Path, name: str) -> np.ndarray:
    if file.suffix.lower() == ".npy":
        return np.load(file, allow_pickle=False)
    if file.suffix.lower() == ".npz":
        with np.load(file, allow_pickle=False) as archive:
            return archive[name]
    if _is_hdf5(file):
        with _open_hdf5(file) as root:
            values = root[name][()]
        return (values["real"] + 1j * values["imag"] if values.dtype.names else values).T
    return _scipy_io().loadmat(file, variable_names=[name])[name]


def _scipy_io() -> Any:
    # Imported late, since every command imports this module and few read a MATLAB file.
    import scipy.io

    return scipy.io


def _is_hdf5(mat_file: Path) -> bool:
    """Say whether MATLAB saved a file as version 7.3, which is HDF5 with the axes reversed."""
    return _scipy_io().matlab.matfile_version(mat_file)[0] == 2


def _open_hdf5(file: Path) -> Any:
    try:
        import h5py
    except ImportError:
        raise MissingExtra("Reading a .mat file of version 7.3", "matlab") from None
    return h5py.File(file)


def _hdf5_type(item: Any) -> np.dtype:
    dtype: Any = getattr(item, "dtype", np.dtype(object))
    return np.result_type(dtype["real"], np.complex64) if dtype.names == ("real", "imag") else dtype
