"""The samples of one side of a benchmark: those to fit on, or those to test on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from chanest_xr.arrays import BoolArray, IntArray
from chanest_xr.dataset.description import describe
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.overlap import count_seen, sample_keys
from chanest_xr.dataset.provenance import Selection
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.selection import in_split, where
from chanest_xr.dataset.terms import Predicate
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.opening import Data, open_dataset


@dataclass(frozen=True, eq=False)
class Part:
    """The chosen samples that one recipe made."""

    dataset: xr.Dataset
    """All of that recipe's samples, chosen or not."""
    keep: BoolArray
    """Which samples of the whole Dataset these are."""


@dataclass(frozen=True, eq=False)
class Samples:
    dataset: xr.Dataset
    keep: BoolArray
    where: str | None = None
    """The text that narrowed them, if any."""

    @classmethod
    def all_of(cls, dataset: xr.Dataset, purpose: str) -> Self:
        require(dataset, [], purpose)
        return cls(dataset, np.ones(dataset.sizes["sample"], bool))

    def __len__(self) -> int:
        return int(self.keep.sum())

    def narrowed(self, selection: Any, role: str) -> Self:
        """Return those that meet a text or a predicate, if there is one."""
        if selection is None or (isinstance(selection, str) and not selection):
            return self
        text = str(selection) if isinstance(selection, str | Predicate) else "a given mask holds"
        keep = self.keep & where(self.dataset, selection)
        if not keep.any():
            raise DataError(f"No {role} sample meets {text!r}.")
        return replace(self, keep=keep, where=f"({self.where}) and ({text})" if self.where else text)

    @cached_property
    def grid(self) -> Grid:
        return grid_of(self.dataset)

    @cached_property
    def overlap_keys(self) -> IntArray:
        """(sample, key). Samples that share any key share their channel."""
        return sample_keys(self.dataset, self.keep)

    @cached_property
    def record(self) -> Selection:
        return describe(self.dataset, self.keep, self.where)

    @cached_property
    def parts(self) -> list[Part]:
        """The samples of each recipe that a joined Dataset has. An estimator is shown one recipe's at a time."""
        recipes = by_recipe(self.dataset)
        if len(recipes) == 1:
            return [Part(self.dataset, self.keep)]
        parts = []
        for _, positions in recipes:
            keep = np.zeros_like(self.keep)
            keep[positions] = self.keep[positions]
            if keep.any():
                parts.append(Part(self.dataset.isel(sample=positions), keep))
        return parts

    def refuse_overlap(self, seen: IntArray, whose: str, advice: str = "") -> None:
        """Refuse to test on these samples if any has one of the overlap keys that were `seen` in training."""
        if shared := count_seen(seen, self.overlap_keys):
            raise DataError(
                f"{shared:,} of the {len(self):,} test samples overlap {whose}: they have the same seed or position, "
                f"and so the same fading. Test on other samples, or on a dataset with another seed.{advice}"
            )


def training_split(dataset: xr.Dataset) -> Samples:
    try:
        return Samples(dataset, in_split(dataset, "train"))
    except DataError:
        raise DataError("The training split has no samples to fit on. Pass labelled training data as train=.") from None


def training_samples(train: Data, storage_options: Mapping[str, Any] | None) -> Samples:
    """Return what `train=` means: all of a Dataset, or the training split of whatever else names data."""
    dataset = open_dataset(train, storage_options=storage_options)
    return Samples.all_of(dataset, "fitting") if isinstance(train, xr.Dataset) else training_split(dataset)
