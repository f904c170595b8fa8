"""What reading a Dataset's tensors tells of it: a digest of each sample, and where it departs from its recipe."""

import hashlib
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.originals import OTHER_VERSIONS, hashed_labels, label_hashes, labels_of
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.simulating import simulate
from chanest_xr.dataset.streaming import Block, Stream
from chanest_xr.errors import RecipeError
from chanest_xr.fields import TENSORS
from chanest_xr.metrics import nmse_and_correlation
from chanest_xr.recipe import Recipe

TOLERANCE_DB = -80
"""How closely two machines agree on a recipe's values."""
SCORED = "(scored)"
_EXACT_IN_A_DOUBLE = np.uint64(2**53 - 1)
_ORIGINAL = "original_"


def tensors_of(dataset: xr.Dataset) -> list[str]:
    return [name for name in TENSORS if name in dataset]


def sample_digests(tensors: list[FloatArray]) -> IntArray:
    """Return 53 bits of a hash of each sample's values, from contiguous arrays with the sample first."""
    digests = []
    for rows in zip(*tensors, strict=True):
        digest = hashlib.sha256()
        for row in rows:
            digest.update(row)
        digests.append(digest.digest()[:8])
    return np.frombuffer(b"".join(digests), "<u8") & _EXACT_IN_A_DOUBLE


def with_scored_symbols(dataset: xr.Dataset) -> xr.Dataset:
    """Add the variable `SCORED`: which symbols count in each sample's error. If a crop left none, all do."""
    parts = by_recipe(dataset)
    scored = np.ones((dataset.sizes.get("symbol", 1), len(parts)), bool)
    owners = np.zeros(dataset.sizes["sample"], np.intp)
    for number, (recipe, positions) in enumerate(parts):
        owners[positions] = number
        if recipe and "symbol" in dataset.dims:
            counted = np.isin(dataset["symbol"], np.flatnonzero(recipe.sent_frame.scored))
            scored[:, number] = counted if counted.any() and not recipe.sent_frame.scored.all() else True
    by_sample = scored[:, owners] if len(parts) > 1 else np.broadcast_to(scored, (len(scored), len(owners)))
    return dataset.assign({SCORED: (("symbol", "sample"), by_sample)})


def input_quality(block: Block) -> tuple[FloatArray, FloatArray]:
    """Return the NMSE and correlation of each sample's input, on the symbols that its `SCORED` marks."""
    h_input, h_true, scored = block["h_input"], block["h_true"], block[SCORED][:, None, :, None]
    return nmse_and_correlation(*((h_input, h_true) if scored.all() else (h_input * scored, h_true * scored)))


def _survey(_: IntArray, block: Block) -> pd.DataFrame:
    columns = {"digest": sample_digests([block[name] for name in TENSORS if name in block])}
    if "h_input" in block and "h_true" in block and block["h_true"].shape[1] % 2 == 0:
        with np.errstate(all="ignore"):
            columns["nmse"], columns["correlation"] = input_quality(block)
    return pd.DataFrame(columns)


class Contents:
    """One pass over a Dataset, made when a figure of it is first needed."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @cached_property
    def measured(self) -> pd.DataFrame:
        """Each sample's `digest`, and its `nmse` and `correlation` if it has a label."""
        stream = Stream(with_scored_symbols(self._dataset), [*tensors_of(self._dataset), SCORED])
        return pd.concat(stream.run(_survey), ignore_index=True)

    @cached_property
    def _hashes(self) -> IntArray:
        return self.measured["digest"].to_numpy() + label_hashes(self._dataset, hashed_labels(self._dataset))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tensors and conditions, whatever the order of the samples."""
        sizes = [self._dataset.sizes[dim] for name in tensors_of(self._dataset) for dim in TENSORS[name].dims]
        return hashlib.sha256(repr(sizes).encode() + np.sort(self._hashes).astype("<u8").tobytes()).hexdigest()[:16]

    def checksums(self, fingerprint: str) -> IntArray:
        """Return a number for each sample that holds only for its values, as part of the data of that fingerprint."""
        salt = np.frombuffer(hashlib.sha256(fingerprint.encode()).digest(), "<u8")[0]
        return ((self._hashes ^ salt) & _EXACT_IN_A_DOUBLE).astype(np.int64)


def relative_errors(found: FloatArray, expected: FloatArray) -> FloatArray:
    """Return each sample's squared error over its expected power. The sample is the first axis."""
    error = (found - expected).reshape(len(found), -1)
    expected = expected.reshape(len(found), -1)
    return np.vecdot(error, error) / np.maximum(np.vecdot(expected, expected), np.finfo(np.float32).tiny)


def _departing_tensors(_: IntArray, block: Block) -> set[str]:
    limit = 10 ** (TOLERANCE_DB / 10)
    with np.errstate(all="ignore"):
        errors = {name: relative_errors(block[name], block[_ORIGINAL + name]) for name in TENSORS if name in block}
    return {name for name, error in errors.items() if not (error <= limit).all()}


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.dtype.kind == expected.dtype.kind == "f":
        return np.allclose(found, expected, 1e-9, 1e-9, equal_nan=True)
    return np.array_equal(found, expected)


def simulated_again(dataset: xr.Dataset, recipe: Recipe) -> xr.Dataset | None:
    """Return the recipe's own samples in the places of a Dataset's, or None if some are not the recipe's."""
    return _same_samples(dataset, simulate(recipe))


def _as_stored(dataset: xr.Dataset, recipe: Recipe) -> xr.Dataset | None:
    """Return the same samples of a store that another version made, if one that has them was opened."""
    stores = [store for store in list(OTHER_VERSIONS) if store.attrs["fingerprint"] == recipe.fingerprint]
    found = (_same_samples(dataset, store) for store in stores)
    return next((samples for samples in found if samples is not None), None)


def _same_samples(dataset: xr.Dataset, whole: xr.Dataset) -> xr.Dataset | None:
    key = "seed" if "seed" in dataset else "sample"
    known, firsts = np.unique(whole[key].to_numpy(), return_index=True)
    rows = pd.Index(known).get_indexer(dataset[key].to_numpy())
    return None if (rows < 0).any() else whole.isel(sample=firsts[rows])


def departing_labels(dataset: xr.Dataset, original: xr.Dataset) -> list[str]:
    """Return the conditions that differ. One that the original lacks was filled in by joining, or added."""
    shared = [name for name in labels_of(dataset) if has(original, name)]
    return [name for name in shared if not _agree(dataset[name].to_numpy(), original[name].to_numpy())]


def has_same_grid(dataset: xr.Dataset, original: xr.Dataset) -> bool:
    return all(name in original and dataset[name].sizes == original[name].sizes for name in tensors_of(dataset))


def beside(dataset: xr.Dataset, original: xr.Dataset) -> tuple[xr.Dataset, dict[str, str]]:
    """Return one Dataset of the tensors of both, and the name there of each of the original's."""
    twins = {name: _ORIGINAL + name for name in tensors_of(dataset)}
    variables = {name: dataset.variables[name] for name in twins}
    return xr.Dataset(variables | {twin: original.variables[name] for name, twin in twins.items()}), twins


def departures(dataset: xr.Dataset, recipe: Recipe) -> list[str]:
    """Name what differs from a recipe's own samples. Raise RecipeError if those cannot be had here."""
    try:
        original = simulated_again(dataset, recipe)
    except RecipeError:
        if (original := _as_stored(dataset, recipe)) is None:
            raise
    if original is None:
        return ["seed"]
    if not has_same_grid(dataset, original):
        return ["grid"]
    both, _ = beside(dataset, original)
    departing = set().union(*Stream(both, list(map(str, both.data_vars))).run(_departing_tensors))
    return [name for name in TENSORS if name in departing] + departing_labels(dataset, original)
