"""Lets `ds.sel(snr=slice(20, None))` mean a range, although samples are not sorted by SNR."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.core.indexing import IndexSelResult
from xarray.indexes import PandasIndex

from chanest_xr.arrays import BoolArray, FloatArray
from chanest_xr.errors import DataError

NUMERIC_CONDITIONS = ("snr", "delay_spread", "doppler", "speed")


def in_range(name: str, values: FloatArray, limits: slice) -> BoolArray:
    """Return which values lie between the slice's ends, both included."""
    low, high = -np.inf if limits.start is None else limits.start, np.inf if limits.stop is None else limits.stop
    if limits.step is not None or not low <= high:
        raise DataError(f"{name}={limits} is not a range. Give the lower end, then the upper end, and no step.")
    return (values >= low) & (values <= high)


class ConditionIndex(PandasIndex):
    """An index that reads a slice as a range of values."""

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> IndexSelResult:
        ((name, label),) = labels.items()
        if isinstance(label, slice):
            return IndexSelResult({self.dim: np.flatnonzero(in_range(name, self.index.to_numpy(), label))})
        return super().sel(labels, method, tolerance)


def with_range_indexes(dataset: xr.Dataset) -> xr.Dataset:
    for name in NUMERIC_CONDITIONS:
        if name in dataset.coords and dataset[name].dims == ("sample",):
            dataset = dataset.set_xindex(name, ConditionIndex)
    return dataset
