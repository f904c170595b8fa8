"""Draws samples' channels, and gathers them into batches.

A sample's values must not depend, in any bit, on the others in its batch. The last bits of a matrix product depend on
its shape. So no product runs over samples, and the shape to which a channel is padded depends on that channel alone.
Complex factors have equally many axes: otherwise NumPy rounds a product of single elements differently.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import IntArray
from chanest_xr.channels import ChannelSource, Scenarios
from chanest_xr.phy.paths import Paths, round_up

_BATCH_ELEMENTS = 1_800_000
"""Roughly the numbers that a batch works on: enough to hide Python's overhead, few enough for the cache."""
_PATHS_A_LINK = 6
_PATHS_A_LOADED_LINK = 114
"""A link's grids need as much memory as this many paths' phase ramps."""
_GAINS_A_PATH = 40
_BATCHES_DRAWN_AT_ONCE = 4
_MOST_DRAWN_AT_ONCE = 512
_PATH_STEP = 24
_FEWEST_PATHS = 16
"""Most system-level channels have no more. Fixed profiles start at 24, so that 3GPP's all share a batch."""


class _Shape(NamedTuple):
    paths: int
    rays: int
    paths_share_shifts: bool
    delays_by_link: bool


class Batch(NamedTuple):
    rows: IntArray
    """Ascending positions among the scenarios."""
    paths: Paths


def draw_paths(source: ChannelSource, scenarios: Scenarios) -> Paths:
    """Return the channels of samples that share a count of Jakes rays, with their link power and no impairments."""
    paths, power = source.draw(scenarios), source.recipe.link_power
    return paths if power == 1 else replace(paths, amplitudes=paths.amplitudes * power**0.5)


class ChannelBatches:
    """Yields the channels of some scenarios, whose `profile` indexes the sources."""

    def __init__(self, sources: Iterable[ChannelSource], slots: int, is_loaded: bool) -> None:
        self._sources = list(sources)
        self._recipe = self._sources[0].recipe
        self._links = self._recipe.antennas.tx * self._recipe.antennas.rx
        self._cost_of_links = self._links * (slots * _PATHS_A_LINK + is_loaded * _PATHS_A_LOADED_LINK)

        counts = [len(source.delay_profile.powers) if source.delay_profile else 0 for source in self._sources]
        padded = np.minimum(round_up(np.array(counts), _PATH_STEP), max(counts))
        self._paths_by_profile = np.where(counts, padded, 0).tolist()
        """What each profile is padded to, or 0 if its samples differ in their counts of paths."""

    def __call__(self, scenarios: Scenarios) -> Iterator[Batch]:
        most_rays = int(self._recipe.ray_count(scenarios["doppler"].max(initial=0)))
        usual = self._batch_size(max(_PATH_STEP, *self._paths_by_profile), most_rays)
        for drawn in _even_slices(len(scenarios), min(_BATCHES_DRAWN_AT_ONCE * usual, _MOST_DRAWN_AT_ONCE)):
            for shape, parts in self._draw(scenarios[drawn]).items():
                rows, paths = _joined(parts, shape)
                for batch in _even_slices(len(rows), self._batch_size(shape.paths, shape.rays)):
                    yield Batch(drawn.start + rows[batch], paths[batch])

    def _batch_size(self, paths: int, rays: int) -> int:
        across_frequency = self._recipe.numerology.subcarriers * (paths + self._cost_of_links)
        across_time = paths * self._links * (rays + _GAINS_A_PATH) + rays * _GAINS_A_PATH
        return max(1, _BATCH_ELEMENTS // (across_frequency + across_time))

    def _draw(self, scenarios: Scenarios) -> dict[_Shape, list[Batch]]:
        """Draw each profile, and each count of Jakes' rays, on its own."""
        profiles, rays = scenarios["profile"], self._recipe.ray_count(scenarios["doppler"])
        by_shape = defaultdict(list)
        for profile, ray_count in set(zip(profiles.tolist(), rays.tolist(), strict=True)):
            rows = np.flatnonzero((profiles == profile) & (rays == ray_count))
            paths = draw_paths(self._sources[profile], scenarios[rows])
            if count := self._paths_by_profile[profile]:
                by_shape[_shape_of(paths, count)].append(Batch(rows, paths))
                continue
            for count, some in _by_count(paths).items():
                ordered = paths.in_order(some, count)
                by_shape[_shape_of(ordered, count)].append(Batch(rows[some], ordered))
        return by_shape


def _even_slices(count: int, most: int) -> list[slice]:
    pieces = -(-count // most)
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def _joined(parts: list[Batch], shape: _Shape) -> Batch:
    rows = np.sort(np.concatenate([part.rows for part in parts]))
    places = [np.searchsorted(rows, part.rows) for part in parts]
    return Batch(rows, Paths.joined([part.paths for part in parts], places, shape.paths, shape.rays))


def _by_count(paths: Paths) -> dict[int, IntArray]:
    """Return the samples that need each count of paths. They came padded to the longest of them."""
    used = paths.is_used.sum(axis=1).reshape(len(paths.delays), -1).max(axis=1)
    counts = np.where(used <= _FEWEST_PATHS, _FEWEST_PATHS, round_up(used, _PATH_STEP))
    return {count: np.flatnonzero(counts == count) for count in set(counts.tolist())}


def _shape_of(paths: Paths, count: int) -> _Shape:
    rays = paths.amplitudes.shape[-1]
    if paths.shifts.shape[1] == 1:
        # Jakes' rays come in even numbers. Room for one more lets profiles with a line of sight share the batch.
        return _Shape(count, rays | 1, paths_share_shifts=True, delays_by_link=False)
    return _Shape(count, rays, paths_share_shifts=False, delays_by_link=paths.has_delays_by_link)
