"""What makes two samples the same channel, so that one must not be tested after the other was trained on.

A sample has keys, which training records. Samples of one seed share their noise, which is no overlap. They share their
fading only if their sources make it from the same draws, so a key is the seed combined with the source's family.
A bare seed is the key where the family is unknown, as in your own data or an old checkpoint. It matches every family.
"""

import numpy as np
import xarray as xr

from chanest_xr.arrays import BoolArray, IntArray
from chanest_xr.channels.cdl import ClusteredDelayLine
from chanest_xr.channels.system_level import SystemLevel
from chanest_xr.channels.tdl import Awgn, TappedDelayLine
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.dataset.schema import require
from chanest_xr.recipe import Recipe

# Checkpoints and results hold keys, so these numbers must never change.
_FAMILIES = {
    TappedDelayLine: 0x2545F4914F6CDD1D,
    ClusteredDelayLine: 0x5851F42D4C957F2D,
    SystemLevel: 0x14057B7EF767814F,
}
_PATHS_FAMILY = 0x369DEA0F31A53F85
_NO_KEY = np.iinfo(np.int64).min


def position_keys(recipe: Recipe, positions: IntArray) -> IntArray:
    """Return the keys of positions in a recipe's paths file. They are negative, so that none equals a seed."""
    file_key = int(recipe.scenario.paths.sha256[:15], 16) if recipe.scenario.paths else 0
    return -1 - file_key - positions.astype(np.int64)


def keys_of_positions(recipe: Recipe, positions: IntArray) -> IntArray:
    """Return all the keys that samples at these positions have, in one row. It reads the recipe's paths file."""
    channel_ids = recipe.scenario.paths.open().channel_ids[positions] if recipe.scenario.paths else positions[:0]
    return np.concatenate([channel_ids, position_keys(recipe, positions)])


def sample_keys(dataset: xr.Dataset, keep: BoolArray | None = None) -> IntArray:
    """Return the keys of the kept samples, shaped (sample, key). Record them flat, and compare with `count_seen`.

    The first is that of the seed. A sample of a paths file also has its position there, and its `channel_id`.
    """
    require(dataset, ["seed"], "ruling out overlap between training and test samples")
    keys = np.full((dataset.sizes["sample"], 3), _NO_KEY)
    of_seed, of_position, of_channel = keys.T
    of_seed[:] = dataset["seed"].to_numpy()
    for recipe, rows in by_recipe(dataset):
        if recipe and recipe.scenario.paths and has(dataset, "position"):
            of_seed[rows] ^= _PATHS_FAMILY
            of_position[rows] = position_keys(recipe, dataset["position"].to_numpy()[rows])
        elif recipe and "profile" in dataset:
            profiles = dataset["profile"].to_numpy()[rows]
            for name, source in recipe.sources.items():
                members = rows[profiles == name]
                family = _FAMILIES.get(type(source), 0)
                of_seed[members] = _NO_KEY if isinstance(source, Awgn) else of_seed[members] ^ family
    if "channel_id" in dataset:
        traced = dataset["channel_id"].notnull().to_numpy()
        of_channel[traced] = dataset["channel_id"].to_numpy()[traced]
    return keys if keep is None else keys[keep]


def count_seen(seen: IntArray, keys: IntArray) -> int:
    """Return how many samples have the channel of one of the keys that were seen."""
    return int(is_seen(seen, keys).sum())


def is_seen(seen: IntArray, keys: IntArray) -> BoolArray:
    """Say which samples `count_seen` counts."""
    seen = seen[seen != _NO_KEY]
    found = np.isin(keys, seen)
    # The channel of a paths file does not follow from the seed.
    found[keys[:, 1] != _NO_KEY, 0] = False
    # Combining a key with its family again gives the bare seed, and combining a bare seed gives that family's key.
    for family in (*_FAMILIES.values(), _PATHS_FAMILY):
        found[:, 0] |= np.isin(keys[:, 0] ^ family, seen)
    return np.any(found, axis=1)
