"""Runs the steps of TR 38.901, 7.5 for a batch of samples."""

from dataclasses import replace

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels.rays import Rays, paths_of
from chanest_xr.channels.source import (
    GEOMETRY_SETTINGS,
    MOTION_SETTINGS,
    ChannelRecipe,
    ChannelSource,
    Scenarios,
    line_of_sight_phasors,
)
from chanest_xr.channels.system_level.clusters import (
    LATEST_DELAY_NS,
    draw_clusters,
    rms_delay_spread_ns,
    split_strongest,
)
from chanest_xr.channels.system_level.environments import LOWEST_CARRIER_GHZ, State, environment
from chanest_xr.channels.system_level.rays import (
    cluster_angles_deg,
    direct_angles_deg,
    direct_transfer,
    ray_phasors,
    scattered_transfer,
    unit_vectors,
)
from chanest_xr.channels.system_level.users import Users, by_state, draw_large_scale, drop_users
from chanest_xr.phy.paths import Paths


class SystemLevel(ChannelSource):
    """Each sample is a new user, with its own place, spreads, clusters and rays."""

    settings = MOTION_SETTINGS | GEOMETRY_SETTINGS | {"scenario.line_of_sight_phase"}
    conditions = ("delay_spread", "line_of_sight", "indoor", "distance")

    def __init__(self, recipe: ChannelRecipe, name: str) -> None:
        super().__init__(recipe, name)
        self.environment = environment(name, recipe.frequency_ghz)
        self.version = self.environment.version

    @property
    def latest_delay_ns(self) -> float:
        return LATEST_DELAY_NS

    def objections(self) -> dict[str, str]:
        carrier = self.recipe.frequency_ghz
        highest = self.environment.highest_carrier_ghz
        if LOWEST_CARRIER_GHZ <= carrier <= highest:
            return {}
        allowed = f"{LOWEST_CARRIER_GHZ} to {highest} GHz"
        return {"carrier.frequency_ghz": f"is {carrier:g}, but TR 38.901 defines {self.name} only from {allowed}"}

    def draw_conditions(self, scenarios: Scenarios) -> dict[str, np.ndarray | float]:
        users = drop_users(self.environment, scenarios["seed"])
        delay_spread = np.empty(len(scenarios))
        line_of_sight = np.empty(len(scenarios), bool)
        for rows, state in by_state(self.environment, users):
            large_scale = draw_large_scale(self.environment, state, users.at(rows))
            clusters = draw_clusters(state, large_scale, users.seeds[rows])
            delay_spread[rows] = rms_delay_spread_ns(split_strongest(state, clusters), clusters.direct_power)
            line_of_sight[rows] = state.has_line_of_sight
        return dict(zip(self.conditions, (delay_spread, line_of_sight, users.indoor, users.distance_m), strict=True))

    def draw(self, scenarios: Scenarios) -> Paths:
        seeds = scenarios["seed"]
        users = drop_users(self.environment, seeds)
        if "user_seed" in (scenarios.dtype.names or ()):
            # An interferer's channel has the sample's conditions, but its own directions and phases.
            same_conditions = drop_users(self.environment, scenarios["user_seed"])
            users = replace(same_conditions, azimuth_deg=users.azimuth_deg, turn_deg=users.turn_deg)
        # Angles at the user are relative to its array, and so its heading must be.
        turned = scenarios.copy()
        turned["travel_azimuth"] -= users.turn_deg
        groups = list(by_state(self.environment, users))
        parts = [
            paths_of(self.recipe, turned[rows], self.rays(state, users.at(rows), seeds[rows])) for rows, state in groups
        ]
        return Paths.joined(parts, [rows for rows, _ in groups])

    def rays(self, state: State, users: Users, seeds: IntArray) -> Rays:
        """Return the rays of users who share a state. The seeds give angles and phases. A line of sight comes last."""
        large_scale = draw_large_scale(self.environment, state, users)
        clusters = draw_clusters(state, large_scale, users.seeds)
        paths = split_strongest(state, clusters)
        direct_deg = direct_angles_deg(self.environment.layout, users)
        angles_deg = cluster_angles_deg(state, large_scale, clusters, direct_deg, seeds)
        at_base_station, at_user = unit_vectors(ray_phasors(state, large_scale, paths, angles_deg, seeds))
        scattered = Rays(
            paths.delays_ns * 1e-9 * self.recipe.numerology.sample_rate_hz,
            at_base_station,
            at_user,
            scattered_transfer(state, paths, seeds),
            line_of_sight=np.zeros(len(paths.sub_cluster), bool),
        )
        if not state.has_line_of_sight:
            return scattered
        amplitudes = np.sqrt(clusters.direct_power) * line_of_sight_phasors(self.recipe, seeds)
        return _with_line_of_sight(scattered, direct_deg, amplitudes)


def _with_line_of_sight(scattered: Rays, direct_deg: FloatArray, amplitudes: ComplexArray) -> Rays:
    """Return the rays with one more path, which has no delay."""
    rays_per_path = scattered.transfer.shape[2]
    phasors = np.exp(1j * np.radians(direct_deg))[..., None, None]
    at_base_station, at_user = unit_vectors(phasors.repeat(rays_per_path, axis=-1))
    return Rays(
        np.append(scattered.delays, np.zeros((len(amplitudes), 1)), axis=1),
        np.append(scattered.at_base_station, at_base_station, axis=1),
        np.append(scattered.at_user, at_user, axis=1),
        np.append(scattered.transfer, direct_transfer(amplitudes), axis=1),
        np.append(scattered.line_of_sight, True),
    )
