"""Lazy arrays that a function makes of each block of samples, such as estimates."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.base import tokenize

from chanest_xr.dataset.lazy import SampleArray, per_sample
from chanest_xr.dataset.streaming import Block, as_block, by_sample, chunk_alike


def derived_array(
    dataset: xr.Dataset, names: Sequence[str], function: Callable[[Block], np.ndarray], shape: tuple[int, ...]
) -> SampleArray:
    """Return a lazy float32 array, the sample last, of a function from a block to values with the sample first.

    Choosing samples of it reads and works out only those.
    """
    # A function's state cannot be told from its pickle, if it has one, so its tasks get a name of their own.
    job = _BlockFunction(function, names, shape, uuid.uuid4().hex)
    return per_sample(job.lazily, *by_sample(dataset, names).values())


@dataclass(frozen=True, repr=False)
class _BlockFunction:
    function: Callable[[Block], np.ndarray]
    names: Sequence[str]
    shape: tuple[int, ...]
    token: str

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        if not arrays[0].shape[-1]:
            return np.empty((*self.shape, 0), np.float32)
        return self.function(as_block({name: array.T for name, array in zip(self.names, arrays, strict=True)})).T

    def lazily(self, *arrays: Any) -> dask.array.Array:
        chunked = chunk_alike(arrays)
        arguments: list[Any] = []
        for name, array in zip(self.names, chunked, strict=True):
            arguments += [array, (*(f"{name}{axis}" for axis in range(array.ndim - 1)), "sample")]
        new_axes = {f"result{axis}": size for axis, size in enumerate(self.shape)}
        return dask.array.blockwise(
            self,
            (*new_axes, "sample"),
            *arguments,
            new_axes=new_axes,
            concatenate=True,
            meta=np.empty((0,) * (len(self.shape) + 1), np.float32),
            name=f"derived-{tokenize(self.token, [array.name for array in chunked])}",
        )
