"""Clustered delay lines (TR 38.901, 7.7.1)."""

from functools import cached_property

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels.rays import Rays, paths_of
from chanest_xr.channels.source import GEOMETRY_SETTINGS, ChannelRecipe, ProfileSource, Scenarios, line_of_sight_phasors
from chanest_xr.draws import Stream, bits, uniform
from chanest_xr.phy.antennas import direction_of_phasors, precise_phasors
from chanest_xr.phy.paths import Paths
from chanest_xr.phy.profiles import RAY_OFFSETS, clusters, standard_profile


class ClusteredDelayLine(ProfileSource):
    """Each path is a cluster of 20 rays with the table's directions, paired at random and with random phases."""

    def __init__(self, recipe: ChannelRecipe, name: str) -> None:
        super().__init__(recipe, standard_profile(name), GEOMETRY_SETTINGS)

    def draw(self, scenarios: Scenarios) -> Paths:
        seeds = scenarios["seed"]
        at_base_station, at_user = self._directions(seeds)
        transfer = self._transfer(seeds)
        rays = Rays(self.delays(scenarios), at_base_station, at_user, transfer, self.delay_profile.line_of_sight)
        return paths_of(self.recipe, scenarios, rays)

    @cached_property
    def _angles(self) -> ComplexArray:
        """The table's angles as phasors, (4, path, ray)."""
        return np.exp(1j * clusters(self.name).angles)

    @cached_property
    def _field_amplitudes(self) -> FloatArray:
        """The sizes of each ray's four fields, (path, ray, 2, 2). The line of sight is its path's only ray."""
        profile, per_path = self.delay_profile, len(RAY_OFFSETS)
        shares = np.where(profile.line_of_sight[:, None], np.arange(per_path) == 0, 1 / per_path)
        return np.sqrt(profile.powers[:, None] * shares)[..., None, None] * clusters(self.name).polarization[:, None]

    def _directions(self, seeds: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the rays' unit vectors at both ends. Within a cluster, the four angles are paired at random."""
        drawn_at = np.arange(self._angles.size).reshape(self._angles.shape)
        coupling = np.argsort(bits(seeds, Stream.RAY_COUPLING, drawn_at), axis=-1)
        coupled = self._angles.take(coupling + drawn_at[..., :1])
        directions = direction_of_phasors(coupled[:, :2], coupled[:, 2:])
        return directions[:, 0], directions[:, 1]

    def _transfer(self, seeds: IntArray) -> ComplexArray:
        """Return the rays' fields, (sample, path, ray, 2, 2)."""
        amplitudes = self._field_amplitudes
        direct = self.delay_profile.line_of_sight
        drawn_at = np.arange(amplitudes.size).reshape(amplitudes.shape)
        transfer = precise_phasors(uniform(seeds, Stream.RAY_PHASE, drawn_at))
        if direct.any():
            transfer[:, direct] = line_of_sight_phasors(self.recipe, seeds)[:, None, None, None, None]
        transfer *= amplitudes
        return transfer
