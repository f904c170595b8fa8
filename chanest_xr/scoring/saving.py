"""The file of a benchmark's or a sweep's results: JSON, in format 3. Earlier formats are migrated as they are read."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from chanest_xr.errors import DataError
from chanest_xr.store.files import write_file

T = TypeVar("T")
RESULTS_FORMAT = 3
SCORES_FILE = "scores.json"
"""The file's name in a folder of results."""
TABLE_SUFFIXES = (".html", ".csv", ".tex", ".json")
_READERS = {"results": "cx.Results.load", "sweep": "cx.Curves.load"}


class Outdated(NamedTuple):
    scores: tuple[str, ...]
    sentence: str


OUTDATED = {
    "0.1.0": Outdated(("ber", "evm_squared"), "Bit errors and EVM are those of the equaliser of version 0.1.0."),
    "0.2.0": Outdated(("bler", "throughput", "slots_used"), "Block errors are those of the decoder of version 0.2.0."),
}
"""The scores that a version's receiver gave, and that today's would not. Results list these versions in `outdated`."""


def write(path: str | os.PathLike[str], kind: str, content: Mapping[str, Any]) -> None:
    # A user's own sample labels may be dates.
    text = json.dumps({"format_version": RESULTS_FORMAT, kind: content}, default=str)
    write_file(path, text.encode())


def read(path: str | os.PathLike[str], kind: str, build: Callable[[Any, int], T]) -> T:
    """Return `build(content, format)` of a file, which must be of one `kind`: `results` or `sweep`."""
    file = Path(path).expanduser()
    try:
        saved = json.loads((file / SCORES_FILE if file.is_dir() else file).read_bytes())
        version = saved["format_version"]
        if version <= RESULTS_FORMAT:
            (found,) = set(saved) & set(_READERS)
            if found == kind:
                return build(saved[kind], version)
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path} is not a file that Results.save wrote, such as a folder's {SCORES_FILE}.") from None
    if version <= RESULTS_FORMAT:
        raise DataError(f"{path} holds a {'sweep' if found == 'sweep' else 'benchmark'}. Use {_READERS[found]}.")
    raise DataError(f"{path} has results format {version}, but this chanest_xr reads {RESULTS_FORMAT}. Upgrade it.")


def scores_from_dict(saved: Mapping[str, Any], version: int) -> xr.Dataset:
    """Invert `Dataset.to_dict`. xarray's inverse loses an empty array's shape, and turns NaN among text to text."""

    def variable(entry: Mapping[str, Any]) -> xr.Variable:
        values = np.array(entry["data"])
        if values.dtype.kind == "U":
            values = np.array(entry["data"], object)
        return xr.Variable(entry["dims"], values.reshape([saved["dims"][dim] for dim in entry["dims"]]), entry["attrs"])

    data_vars = {name: variable(entry) for name, entry in saved["data_vars"].items()}
    coords = {name: variable(entry) for name, entry in saved["coords"].items()}
    scores = xr.Dataset(data_vars, coords, saved["attrs"])
    for migrate in [_from_format_1, _from_format_2][version - 1 :]:
        scores = migrate(scores)
    return scores


def _by_estimator(scores: xr.Dataset, value: str | float) -> tuple[str, np.ndarray]:
    return "estimator", np.full(scores.sizes["estimator"], value, object if isinstance(value, str) else float)


def _from_format_1(scores: xr.Dataset) -> xr.Dataset:
    blank = {name: _by_estimator(scores, "") for name in ("training_budget", "model_name", "setup")}
    reads = np.where(scores["uses_received"], "y_received", "").astype(object)
    scores = scores.assign_coords(blank | {"flops": _by_estimator(scores, np.nan), "reads": ("estimator", reads)})
    # It recorded a training selection even if no estimator was fitted on it.
    if scores.attrs["selections"].get("train") not in map(json.loads, scores["trained_on"].to_numpy()):
        scores.attrs["selections"].pop("train", None)
    return scores.assign_attrs(code_rate=None, old_equaliser="ber" in scores)


def _from_format_2(scores: xr.Dataset) -> xr.Dataset:
    """A sample was one slot, and a simulated one had the SNR of one layer."""
    renamed = {name: f"own_{name}" for name in ("note", "power", "slot", "horizon") if name in scores.coords}
    scores = scores.rename(renamed).assign_coords(note=_by_estimator(scores, ""))
    scores["power"] = scores["input_mse"] / scores["input_nmse"]
    outdated = ["0.1.0"] if scores.attrs.pop("old_equaliser") else []
    if "bler" in scores:
        outdated.append("0.2.0")
        throughputs = {prefix: scores[f"{prefix}throughput"] for prefix in ("", "input_", "true_")}
        scores = scores.assign({f"{prefix}slots_used": 0 * values + 1 for prefix, values in throughputs.items()})
        scores["peak_throughput"] = xr.full_like(scores["power"], scores["true_throughput"].max().item() or np.nan)
    is_simulated_mimo = scores.attrs["shape"][1] > 1 and "speed" in scores.coords
    return scores.assign_attrs(
        dict.fromkeys(["mcs", "mcs_table", "harq"]),
        equalizer="mmse" if "ber" in scores else None,
        snr_kind="per layer" if is_simulated_mimo else None,
        outdated=outdated,
    )
