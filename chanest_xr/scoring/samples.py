"""The samples of one side of a benchmark: those to fit on, or those to test on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from chanest_xr.arrays import BoolArray, IntArray
from chanest_xr.dataset.description import describe
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.overlap import count_seen, sample_keys
from chanest_xr.dataset.provenance import Selection
from chanest_xr.dataset.recipes import parts_of
from chanest_xr.dataset.schema import require
from chanest_xr.dataset.selection import Predicate, in_split, where
from chanest_xr.dataset.simulating import simulate_unseen
from chanest_xr.errors import DataError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.opening import Data, open_dataset
from chanest_xr.recipe import Recipe

# Datasets have the seeds of range 0, and fresh loaders those of range 1.
_SEED_RANGES = {"test": 2, "train": 3}


@dataclass(frozen=True, eq=False)
class Part:
    """The chosen samples that one recipe made."""

    dataset: xr.Dataset
    """All of that recipe's samples, chosen or not."""
    keep: BoolArray
    """Which samples of the whole Dataset these are."""
    recipe: Recipe | None

    @cached_property
    def grid(self) -> Grid:
        return grid_of(self.dataset)


@dataclass(frozen=True, eq=False)
class Samples:
    dataset: xr.Dataset
    keep: BoolArray
    where: str | None = None
    """The text that narrowed them, if any."""
    remarks: Selection = field(default_factory=dict)
    """What their record says, beyond what the Dataset shows."""

    @classmethod
    def all_of(cls, dataset: xr.Dataset, purpose: str) -> Self:
        require(dataset, [], purpose)
        return cls(dataset, np.ones(dataset.sizes["sample"], bool))

    @classmethod
    def unseen(cls, recipe: Recipe, split: str, count: int) -> Self:
        """Return new `test` or `train` samples on a recipe's conditions, with seeds that no dataset or loader has."""
        # With the recipe's own seed, training samples would have the very conditions of the test samples.
        seed = None if split == "test" else recipe.seed ^ 1
        sized = recipe if recipe.samples == count else Recipe.load(recipe, {"samples": count})
        return cls.all_of(simulate_unseen(sized, seed, split=split, seed_range=_SEED_RANGES[split]), "scoring")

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

    def only(self, positions: IntArray) -> Self:
        """Return those at some of their positions in the Dataset."""
        return self if len(positions) == len(self) else replace(self, keep=np.isin(range(len(self.keep)), positions))

    @property
    def grid(self) -> Grid:
        """The first part's. The others have its shape, pilots and label."""
        return self.parts[0].grid

    @cached_property
    def overlap_keys(self) -> IntArray:
        """(sample, key). Samples that share any key share their channel."""
        return sample_keys(self.dataset, self.keep)

    @cached_property
    def record(self) -> Selection:
        return describe(self.dataset, self.keep, self.where) | self.remarks

    @cached_property
    def parts(self) -> list[Part]:
        """The samples of each recipe that a joined Dataset has. An estimator is shown one recipe's at a time."""
        parts = []
        for recipe, positions, dataset in parts_of(self.dataset):
            keep = np.zeros_like(self.keep)
            keep[positions] = self.keep[positions]
            if keep.any():
                parts.append(Part(dataset, keep, recipe))
        _refuse_unlike(parts)
        return parts

    def overlaps(self, seen: IntArray) -> bool:
        return bool(count_seen(seen, self.overlap_keys))

    def refuse_overlap(self, seen: IntArray, whose: str, advice: str = "") -> None:
        """Refuse to test on these samples if any has one of the overlap keys that were `seen` in training."""
        if shared := count_seen(seen, self.overlap_keys):
            raise DataError(
                f"{shared:,} of the {len(self):,} test samples overlap {whose}: they have the same seed or position, "
                f"and so the same fading. Test on other samples, or on a dataset with another seed.{advice}"
            )


def layout(grid: Grid) -> tuple[Any, ...]:
    """Return what two grids must share for one fit to serve both. The cell, the slot and the payload may differ."""
    if (frame := grid.frame) is None:
        return (grid.shape,)
    slots = [slot - frame.slots[0] for slot in frame.slots + frame.ahead]
    has_edges_in_time = len(slots) > 1 and frame.precoder_changes_by_slot
    pilots = replace(frame.pilots, cell_id=0, slot=0)
    return grid.shape, pilots, frame.bundles, slots, len(frame.ahead), has_edges_in_time


def _refuse_unlike(parts: list[Part]) -> None:
    first, *others = parts
    for other in others:
        if layout(other.grid) != layout(first.grid) or other.grid.label != first.grid.label:
            names = [part.recipe.title if part.recipe else "data without a recipe" for part in (first, other)]
            raise DataError(
                f"This Dataset joins {names[0]} and {names[1]}, whose grids, pilots or labels differ. "
                "Use each part alone."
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
