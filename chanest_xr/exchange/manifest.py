"""What an exported file says of its arrays, so that importing it gives every variable back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.dataset.identity import IDENTITY_ATTRIBUTES
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.errors import DataError
from chanest_xr.fields import FIELDS, TENSORS

MANIFEST = "cx_manifest"
_MEASURED_AGAIN = ("nmse", "correlation", "checksum")


def refusal(path: Path, cause: str) -> DataError:
    return DataError(f"Cannot import {path}: {cause}")


def _stored_dims(name: str, variable: xr.Variable) -> list[str]:
    if name in FIELDS and set(FIELDS[name].dims) == set(variable.dims):
        return list(FIELDS[name].dims)
    return sorted(map(str, variable.dims), key=lambda dim: dim == "sample")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


@dataclass(frozen=True)
class Manifest:
    """A file holds each array with its axes reversed, so the sample is first. Text is held as indices into `labels`."""

    attrs: dict[str, Any]
    variables: dict[str, dict[str, Any]]
    """Each one's `dims`, `shape`, `dtype` and `attrs`, whether it `is_coordinate`, and a text's `labels`."""

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        variables = {}
        for name in map(str, dataset.variables):
            variable = dataset.variables[name]
            if has(dataset, name) and name not in _MEASURED_AGAIN:
                dims = _stored_dims(name, variable)
                is_text = not isinstance(variable.dtype, np.dtype) or variable.dtype.kind in "OUST"
                variables[name] = {
                    "dims": dims,
                    "shape": [dataset.sizes[dim] for dim in dims],
                    "dtype": "object" if is_text else "float32" if name in TENSORS else variable.dtype.name,
                    "attrs": variable.attrs,
                    "is_coordinate": name in dataset.coords,
                }
        return cls({key: value for key, value in dataset.attrs.items() if key not in IDENTITY_ATTRIBUTES}, variables)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=_plain)

    @property
    def samples(self) -> int:
        return int(self.variables["h_true"]["shape"][-1])

    def is_tensor(self, name: str) -> bool:
        entry = self.variables[name]
        return len(entry["dims"]) > 1 and entry["dims"][-1] == "sample" and np.dtype(entry["dtype"]).kind in "fiuc"

    def go_through(self, dataset: xr.Dataset, write: Callable[[slice, Block], None]) -> dict[str, np.ndarray]:
        """Hand each block of the tensors to `write`, and return all other variables as plain numbers."""
        tensors = list(filter(self.is_tensor, self.variables))
        # One simulation gives the tensors and these.
        lazy = [name for name, entry in self.variables.items() if entry["dims"] == ["sample"] and dataset[name].chunks]
        columns: dict[str, list[np.ndarray]] = {name: [] for name in lazy}
        for positions, block in Stream(dataset, tensors + lazy):
            write(slice(positions[0], positions[-1] + 1), block)
            for name, pieces in columns.items():
                pieces.append(block[name])
        small = {name: np.concatenate(pieces) for name, pieces in columns.items()}
        for name, entry in self.variables.items():
            if name not in tensors + lazy:
                small[name] = dataset.variables[name].transpose(*entry["dims"][::-1]).to_numpy()
        return {name: self._encoded(name, values) for name, values in small.items()}

    def _encoded(self, name: str, values: np.ndarray) -> np.ndarray:
        entry = self.variables[name]
        if entry["dtype"] == "object":
            codes, labels = pd.factorize(values.astype(object).ravel(), use_na_sentinel=False)
            entry["labels"] = ["" if pd.isna(label) else str(label) for label in labels]
            return codes.reshape(values.shape)
        return values.astype({"b": np.uint8, "M": np.int64, "m": np.int64}.get(values.dtype.kind, values.dtype))

    def decoded(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a small variable's own values, with its own axes."""
        entry = self.variables[name]
        values = values.reshape(entry["shape"][::-1]).T
        return np.array(entry["labels"], object)[values] if "labels" in entry else values.astype(entry["dtype"])

    def dataset(self, arrays: Mapping[str, Any]) -> xr.Dataset:
        variables = {name: (entry["dims"], arrays[name], entry["attrs"]) for name, entry in self.variables.items()}
        coordinates = {name: variables.pop(name) for name, entry in self.variables.items() if entry["is_coordinate"]}
        return xr.Dataset(variables, coordinates, self.attrs)
