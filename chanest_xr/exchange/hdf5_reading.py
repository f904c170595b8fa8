"""Reads `.h5` and `.mat` files in the ChanEst authors' layout. Their tensors' axes are ours, with the sample first."""

import json
import os
import uuid
import warnings
from collections.abc import Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import FloatArray, IntArray, TextArray
from chanest_xr.dataset.lazy import SampleSource, sample_arrays
from chanest_xr.dataset.recipes import shared_recipe_column
from chanest_xr.dataset.schema import Layout, grid_coordinates, labelled, recipe_coordinates
from chanest_xr.errors import ChanestError, DataError, MissingExtra
from chanest_xr.exchange.manifest import MANIFEST, Manifest, refusal
from chanest_xr.phy.antennas import LEVELS, SINGLE_LINK
from chanest_xr.phy.numerology import SPEED_OF_LIGHT_MPS
from chanest_xr.phy.profiles import SCALABLE_NAMES
from chanest_xr.recipe.model import MAX_SAMPLES
from chanest_xr.recipe.stored import stored_recipe
from chanest_xr.sim.splits import SPLITS

_TEXT_OPTION = "future.infer_string"

try:
    import h5py as h5py

    # Importing mat-io sets this option for the whole process, and pandas 3 warns of its every use.
    with warnings.catch_warnings(action="ignore"), pd.option_context(_TEXT_OPTION, pd.get_option(_TEXT_OPTION)):
        import matio as matio
except ImportError:
    raise MissingExtra("Importing or exporting a .h5 or .mat file", "matlab") from None

TENSORS = {"h_input": "X_input", "h_true": "Y_label"}
# The authors' files have no raw pilots and no payload, so their scripts read none of these names.
OUR_TENSORS = {"h_pilot": "H_pilot", "y_received": "Y_received", "x_sent": "X_sent"}
PILOTS = {
    "pilot_subcarrier": "pilotSubcarrier",
    "pilot_symbol": "pilotSymbol",
    "pilot_value": "pilotValue",
}
# Each log, and how many of our units one of its units is.
NUMERIC_LOGS = {
    "snr": ("snrLog_dB", 1.0),
    "delay_spread": ("delaySpreadLog_s", 1e9),
    "doppler": ("dopplerLog_Hz", 1.0),
    "speed": ("speedLog_mps", 1.0),
}
TEXT_LOGS = {"profile": "profileLog", "mimo_correlation": "mimoCorrLog", "split": "splitLog"}
SEED_LOG = "seedLog"

_KNOWN = {name.casefold(): name for name in (*SCALABLE_NAMES, *LEVELS, SINGLE_LINK, *SPLITS)}
_WITHOUT_MANIFEST = f"Delete {MANIFEST} from the file to import only the authors' arrays."
_MOST_CHANNELS = 512
_MOST_SUBCARRIERS = 3300


def name_in_file(name: str, manifest: Manifest) -> str:
    """Return what a file calls a variable. MATLAB's names hold only letters, digits and underscores."""
    if name.isascii() and name.isidentifier() and len(name) < 50:
        return (TENSORS | OUR_TENSORS).get(name, f"cx_{name}")
    return f"cx{list(manifest.variables).index(name)}"


def matlab_texts(path: Path, name: str) -> TextArray:
    """Return a `.mat` file's string array, cell array of text or character matrix as Python strings."""
    try:
        with warnings.catch_warnings():
            # The authors' files also hold toolbox objects, which nothing here needs.
            warnings.simplefilter("ignore")
            values = np.asarray(matio.load_from_mat(str(path), variable_names=[name])[name])
        return np.vectorize(lambda value: "".join(np.ravel(value).tolist()), [object])(values.astype(object))
    except Exception as error:  # mat-io has no error type of its own for all that a file can get wrong.
        raise DataError(f"{path}: {name} cannot be read as text ({type(error).__name__}: {error}).") from None


def _holds_strings(array: h5py.Dataset) -> bool:
    return h5py.check_string_dtype(array.dtype) is not None


def _text_of(array: h5py.Dataset) -> str:
    """MATLAB writes a text as its bytes or as characters, and h5py as a string."""
    if _holds_strings(array):
        return "".join(np.ravel(array.asstr("utf-8")[()]))
    if array.attrs.get("MATLAB_class") == b"char":
        return np.asarray(array[()], "<u2").tobytes().decode("utf-16-le")
    return np.asarray(array[()], np.uint8).tobytes().decode().rstrip("\0")


class _AuthorsFile:
    """Reads a file's logs and description, and checks them against its tensors."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self._path, self._file = path, file

    def _check_tensors(self) -> None:
        """Find the counts of samples, antennas, symbols and subcarriers."""
        file = self._file
        if missing := [name for name in TENSORS.values() if not isinstance(file.get(name), h5py.Dataset)]:
            hint = "In its in-memory mode the authors' generator keeps tensors only in the .mat file: import that."
            raise refusal(self._path, f"it holds no tensors: {' and '.join(missing)} not found. {hint}")
        inputs, labels = (file[name] for name in TENSORS.values())
        # MATLAB drops the last axis if there is one sample.
        shape = (1, *inputs.shape) if inputs.ndim == 3 else inputs.shape
        fits = len(shape) == 4 and shape[1] % 2 == 0 and shape[2] in (12, 14) and min(shape) > 0
        if not fits or labels.shape != inputs.shape or {inputs.dtype.kind, labels.dtype.kind} != {"f"}:
            raise refusal(
                self._path,
                f"X_input is {inputs.dtype} {inputs.shape} and Y_label is {labels.dtype} {labels.shape}, "
                "but both must be real and shaped (samples, 2·tx·rx, 14 or 12 symbols, subcarriers), "
                "or in MATLAB the reverse.",
            )
        self.samples, self.channels, self.symbols, self.subcarriers = map(int, shape)
        if self.samples > MAX_SAMPLES or self.channels > _MOST_CHANNELS or self.subcarriers > _MOST_SUBCARRIERS:
            raise refusal(
                self._path,
                f"its shape {shape} passes the limits of {MAX_SAMPLES:,} samples, 256 links and 3,300 subcarriers.",
            )
        self.meta = self._meta()
        single = 1 if self.channels == 2 else 0
        self.tx, self.rx = int(self.meta.get("NTx", single)), int(self.meta.get("NRx", single))
        if 2 * self.tx * self.rx != self.channels or self.tx < 1:
            raise refusal(
                self._path,
                f"NTx is {self.tx or 'missing'} and NRx is {self.rx or 'missing'}, for {self.channels} channels.",
            )

    def _meta(self) -> dict[str, float]:
        stated: dict[str, Any] = dict(self._file.attrs)
        if "meta/datasetMeta_json" in self._file:
            try:
                stated |= json.loads(_text_of(self._file["meta/datasetMeta_json"]))
            except (ValueError, TypeError, AttributeError):
                raise refusal(self._path, "/meta/datasetMeta_json is not a JSON object.") from None
        if isinstance(struct := self._file.get("datasetMeta"), h5py.Group):
            stated |= {key: value for key, value in struct.items() if isinstance(value, h5py.Dataset)}
        values = {
            key: np.ravel(stated[key]) for key in ("NTx", "NRx", "SCS_kHz", "CarrierFrequencyHz") if key in stated
        }
        return {
            key: float(value[0])
            for key, value in values.items()
            if value.size == 1 and value.dtype.kind in "fiu" and np.isfinite(value[0])
        }

    def _log(self, name: str) -> Any:
        return self._file.get(f"logs/{name}", self._file.get(name))

    def _one_each(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.size != self.samples or values.squeeze().ndim > 1:
            raise refusal(
                self._path,
                f"{name} is shaped {values.shape}, but must have one entry for each of the {self.samples:,} samples.",
            )
        return values.ravel()

    def _numbers(self, name: str) -> FloatArray:
        values = self._one_each(name, np.asarray(self._log(name)))
        if values.dtype.kind not in "fiu" or not (MANIFEST in self._file or np.isfinite(values).all()):
            raise refusal(self._path, f"{name} must hold only finite numbers.")
        return values

    def _from_characters(self, characters: np.ndarray) -> list[str]:
        """Read one text to a column or to a row. If both fit, it is the way that spells known names."""
        codes = np.atleast_2d(characters)
        ways = [way for way in (codes.T, codes) if len(way) == self.samples] or [codes.T]
        readings = [[bytes(row).decode("utf-8", "replace").strip(" \0") for row in way] for way in ways]
        return max(readings, key=lambda reading: sum(text.casefold() in _KNOWN for text in reading))

    def _texts(self, name: str) -> TextArray:
        log = self._log(name)
        texts: Any
        if "MATLAB_class" in log.attrs:
            texts = matlab_texts(self._path, name)
        elif not _holds_strings(log):
            texts = self._from_characters(log[()].astype(np.uint8))
        elif log.dtype == "S1" and log.size > self.samples:
            texts = self._from_characters(log[()].view(np.uint8))
        else:
            texts = log.asstr("utf-8", "replace")[()]
        stripped = [text.strip(" \0") for text in self._one_each(name, np.array(texts, object))]
        return np.array([_KNOWN.get(text.casefold(), text) for text in stripped], object)

    def _stated_logs(self) -> dict[str, np.ndarray]:
        numeric = {ours: log for ours, log in NUMERIC_LOGS.items() if self._log(log[0]) is not None}
        logs = {ours: self._numbers(theirs).astype(float) * scale for ours, (theirs, scale) in numeric.items()}
        logs |= {ours: self._texts(theirs) for ours, theirs in TEXT_LOGS.items() if self._log(theirs) is not None}
        return logs | {"seed": self._numbers(SEED_LOG).astype(np.int64)}

    def _logs(self) -> dict[str, np.ndarray]:
        """Return the per-sample coordinates, in our names and units."""
        needed = [NUMERIC_LOGS[name][0] for name in ("snr", "delay_spread", "doppler")]
        needed += [TEXT_LOGS["profile"], SEED_LOG]
        if missing := [name for name in needed if self._log(name) is None]:
            raise refusal(self._path, f"it lacks {', '.join(missing)}.")
        logs = self._stated_logs()
        if "speed" not in logs and self.meta.get("CarrierFrequencyHz"):
            logs["speed"] = logs["doppler"] * SPEED_OF_LIGHT_MPS / self.meta["CarrierFrequencyHz"]
        unstated = SINGLE_LINK if self.channels == 2 else "unknown"
        logs["mimo_correlation"] = np.array(
            [text.casefold() for text in logs.get("mimo_correlation", [unstated] * self.samples)], object
        )
        if unknown := set(logs.get("split", ())) - set(SPLITS):
            raise refusal(self._path, f"splitLog holds {min(unknown)!r}, but may hold only {', '.join(SPLITS)}.")
        return logs

    def _description(self, logs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Return what a recipe would otherwise say, as attributes that outlive a selection."""
        attrs: dict[str, Any] = {name: getattr(self, name) for name in ("subcarriers", "symbols", "channels")}
        attrs |= {f"{name}_range": [logs[name].min(), logs[name].max()] for name in ("snr", "delay_spread", "doppler")}
        if self.meta.get("SCS_kHz") in (15, 30, 60, 120) and self.subcarriers % 12 == 0:
            attrs |= {"subcarrier_spacing_khz": int(self.meta["SCS_kHz"]), "resource_blocks": self.subcarriers // 12}
        if "CarrierFrequencyHz" in self.meta:
            attrs["carrier_frequency_ghz"] = self.meta["CarrierFrequencyHz"] / 1e9
        return attrs

    def _lazy(self, keys: Mapping[str, str]) -> dict[str, Any]:
        """Return tensors that are read a chunk at a time, given the file's name of each."""
        arrays = {name: self._file[key] for name, key in keys.items()}
        shapes = {name: array.shape[-3:] if name in TENSORS else array.shape[1:] for name, array in arrays.items()}
        read = partial(_read_rows, self._path.resolve(), keys)
        source = SampleSource(f"import-{uuid.uuid4().hex}", Layout(self.samples, shapes).chunk_samples, read)
        types = {name: np.float32 if name in TENSORS else array.dtype for name, array in arrays.items()}
        return sample_arrays(source, {name: (shapes[name][::-1], types[name]) for name in keys}, self.samples)

    def _pilots_without_a_manifest(self) -> dict[str, Any]:
        """Return the pilots and the recipe that version 0.2.0 exported, if they cover the file's whole grid."""
        text, pilots = self._file.get("meta/cfg_json", self._file.get("cfg/recipe_json")), OUR_TENSORS["h_pilot"]
        if text is None or pilots not in self._file or not (settings := json.loads(_text_of(text))):
            return {}
        recipe = stored_recipe(settings, versions={})
        shapes = Layout.of(recipe).shapes
        if self._file[pilots].shape[:0:-1] != shapes["h_pilot"] or self.subcarriers != shapes["h_true"][0]:
            return {}
        tables = {name: values for name, values in recipe_coordinates(recipe).items() if name in PILOTS}
        return tables | self._lazy({"h_pilot": pilots}) | {"recipe": shared_recipe_column(recipe, self.samples)}

    def as_the_authors_wrote_it(self) -> xr.Dataset:
        self._check_tensors()
        logs = self._logs()
        arrays = grid_coordinates(self.subcarriers, self.symbols, self.tx, self.rx) | logs | self._lazy(TENSORS)
        return labelled(arrays | self._pilots_without_a_manifest(), self._description(logs))

    def as_we_wrote_it(self) -> xr.Dataset:
        manifest = Manifest.parse(_text_of(self._file[MANIFEST]))
        self.samples = manifest.samples
        keys = {name: name_in_file(name, manifest) for name in manifest.variables}
        for name, key in keys.items():
            if key not in self._file or self._file[key].size != prod(manifest.variables[name]["shape"]):
                raise refusal(self._path, f"{key} has changed its size since the export. {_WITHOUT_MANIFEST}")
        large = {name: key for name, key in keys.items() if manifest.is_tensor(name)}
        small = {name: manifest.decoded(name, self._file[key][()]) for name, key in keys.items() if name not in large}
        logs = self._stated_logs()
        if not np.array_equal(logs.pop("seed"), small["seed"]):
            raise refusal(self._path, f"its samples have changed since the export. {_WITHOUT_MANIFEST}")
        # Our own copies are exact, but a log that somebody has edited counts.
        small |= {name: values for name, values in logs.items() if name in small and not _says(values, small[name])}
        return manifest.dataset(small | self._lazy(large))


def _says(log: np.ndarray, exact: np.ndarray) -> bool:
    """Say whether a log holds these values, but for its unit's rounding or the case of its letters."""
    if log.dtype.kind == "f":
        return np.allclose(log, exact, rtol=1e-12, atol=0, equal_nan=True)
    return [text.casefold() for text in log] == [str(text).strip().casefold() for text in exact]


def _open(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno:
            cause = os.strerror(error.errno)
        elif "truncated" in str(error):
            cause = "it is truncated. Copy or download it again"
        else:
            cause = "it is not HDF5, or it is truncated. A .mat file must be saved with save(..., '-v7.3')"
        raise refusal(path, f"{cause}.") from None


def _read_rows(path: Path, keys: Mapping[str, str], rows: IntArray) -> dict[str, np.ndarray]:
    """Return some samples' tensors. It opens the file itself, so that it can be sent to a worker."""
    first, last = int(rows.min()), int(rows.max())
    block = {}
    with _open(path) as file:
        for name, key in keys.items():
            is_one_sample = name in TENSORS and file[key].ndim == 3
            try:
                values = file[key][()][None] if is_one_sample else file[key][first : last + 1]
            except OSError as error:
                raise refusal(path, f"it is damaged in samples {first} to {last} ({error}).") from None
            block[name] = np.asarray(values[rows - first], np.float32 if name in TENSORS else None)
        # HDF5 reads what was never written as zeros. Our own files appear only when they are whole.
        if "h_true" in block and MANIFEST not in file and not (written := block["h_true"].any(axis=(1, 2, 3))).all():
            sample = rows[written.argmin()]
            raise refusal(path, f"the label of sample {sample} is all zeros. Was its generator stopped early?")
    return block


def read_hdf5(path: Path) -> xr.Dataset:
    """Return a file's Dataset, with lazy tensors."""
    with _open(path) as opened:
        file = _AuthorsFile(path, opened)
        try:
            return file.as_we_wrote_it() if MANIFEST in opened else file.as_the_authors_wrote_it()
        except ChanestError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError) as error:
            raise refusal(path, f"it is damaged ({error}).") from None
