"""Where each sample's user is, whether it sees the base station, and its spreads (TR 38.901, 7.5, steps 1 to 4).

Shadow fading is left out, like path loss: SNR is a condition of its own. That changes nothing of the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from chanest_xr.arrays import BoolArray, FloatArray, IntArray
from chanest_xr.channels.system_level.environments import DepartureZenith, Environment, Layout, State
from chanest_xr.draws import Stream, uniform

# Table 7.4.2-1, without vegetation: the height in metres, and the share of the ground, of shops and of houses.
_SUBURBAN_CLUTTER = ((20, 0.02), (8, 0.18))
_SUBURBAN_CLUTTER_SIZE_M = 30
_FLOOR_HEIGHT_M = 3
_PARAMETERS = ("DS", "K", "ASD", "ASA", "ZSD", "ZSA")
_WIDEST_DEG = {"ASD": 104, "ASA": 104, "ZSD": 52, "ZSA": 52}
# Tables 7.5-9 and 7.5-12: obstructed rays aim at clutter of this height, and not at the user.
_CLUTTER_HEIGHT_M = 3.5


@dataclass(frozen=True)
class Users:
    """One value for each sample."""

    seeds: IntArray
    distance_m: FloatArray
    """Along the ground."""
    height_m: FloatArray
    azimuth_deg: FloatArray
    """As seen from the base station, whose sector is centred on 0."""
    turn_deg: FloatArray
    """How far the user's array is turned about the vertical."""
    indoor: BoolArray
    unobstructed: BoolArray
    """Whether the base station sees the user. Of a user behind a wall, whether it sees that wall."""

    def at(self, rows: IntArray) -> "Users":
        return Users(*(getattr(self, field.name)[rows] for field in fields(self)))


def _line_of_sight_probability(environment: Environment, distance_m: FloatArray, height_m: FloatArray) -> FloatArray:
    """Table 7.4.2-1. Distances too short to be obstructed give one or more."""
    near = 18 / np.maximum(distance_m, 18)
    match environment.name:
        case "UMa":
            height_term = (np.maximum(height_m - 13, 0) / 10) ** 1.5
            over_the_roofs = 1 + height_term * 5 / 4 * (np.maximum(distance_m, 0) / 100) ** 3 * np.exp(
                -distance_m / 150
            )
            return (near + (1 - near) * np.exp(-distance_m / 63)) * over_the_roofs
        case "UMi":
            return near + (1 - near) * np.exp(-distance_m / 36)
        case "RMa":
            return np.exp(-(distance_m - 10) / 1000)
        case "SMa":
            layout = environment.layout
            log_clear = sum(np.log1p(-share) * (height - layout.user_height_m) for height, share in _SUBURBAN_CLUTTER)
            return np.exp(log_clear / layout.height_difference_m * distance_m / _SUBURBAN_CLUTTER_SIZE_M)
        case _:
            # The open office's second piece starts at 49 m, far outside the cell.
            return np.exp(-(distance_m - 5) / 70.8)


def _place(layout: Layout, across: FloatArray, outward: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return azimuths and distances in a sector, from two uniform numbers.

    The sector is a third of a hexagon, with a corner straight ahead. Azimuths are uniform, and users are spread evenly
    over the area along each.
    """
    azimuth_deg = 120 * across - 60
    to_edge_m = layout.site_distance_m / 2 / np.cos(np.radians(np.abs(azimuth_deg) - 30))
    least_squared = layout.least_distance_m**2
    return azimuth_deg, np.sqrt(least_squared + outward * (to_edge_m**2 - least_squared))


def _floors(layout: Layout, building: FloatArray, upward: FloatArray) -> FloatArray:
    """Return indoor users' floors, counted from 0. All heights of building are as likely, as are its floors."""
    floors = layout.fewest_floors + np.floor(building * (layout.most_floors - layout.fewest_floors + 1))
    return np.floor(upward * floors)


def drop_users(environment: Environment, seeds: IntArray) -> Users:
    """Return the user of each seed."""
    layout = environment.layout
    across, outward, turn, shelter, sight, *depths, building, upward = uniform(seeds, Stream.DROP, np.arange(9)).T
    azimuth_deg, distance_m = _place(layout, across, outward)
    indoor = shelter < layout.indoor_share
    height_m = layout.user_height_m + indoor * _FLOOR_HEIGHT_M * _floors(layout, building, upward)
    # The depth in a building is the smaller of two uniform draws (7.4.3.1).
    outside_m = distance_m - indoor * layout.building_depth_m * np.min(depths, axis=0)
    unobstructed = sight < _line_of_sight_probability(environment, outside_m, height_m)
    return Users(seeds, distance_m, height_m, azimuth_deg, 360 * turn, indoor, unobstructed)


def by_state(environment: Environment, users: Users) -> Iterator[tuple[IntArray, State]]:
    """Yield the rows of the users in each state of propagation that some are in, and that state."""
    behind_wall = users.indoor & ("outdoor_to_indoor" in environment.states)
    members = {
        "line_of_sight": ~behind_wall & users.unobstructed,
        "obstructed": ~behind_wall & ~users.unobstructed,
        "outdoor_to_indoor": behind_wall,
    }
    for name, is_member in members.items():
        if is_member.any():
            yield np.flatnonzero(is_member), environment.states[name]


@dataclass(frozen=True)
class LargeScale:
    """One value for each user."""

    delay_spread_ns: FloatArray
    k_factor_db: FloatArray | None
    """None without a line of sight."""
    angle_spreads_deg: dict[str, FloatArray]
    median_zsd_deg: FloatArray
    """It sets the spread within each cluster."""
    zod_offset_deg: FloatArray
    """From the straight line to the clusters' mean zenith of departure."""


@lru_cache(maxsize=64)
def _correlation_root(state: State) -> FloatArray:
    matrix = np.eye(len(_PARAMETERS))
    for first, others in state.correlations.items():
        for second, correlation in others.items():
            row, column = _PARAMETERS.index(first), _PARAMETERS.index(second)
            matrix[row, column] = matrix[column, row] = correlation
    return np.linalg.cholesky(matrix)


def _standard_scores(state: State, users: Users) -> dict[str, FloatArray]:
    independent = ndtri(uniform(users.seeds, Stream.LARGE_SCALE, np.arange(len(_PARAMETERS))))
    # A matrix product's last bits could depend on the batch, and the delay spread is a stored coordinate.
    correlated = sum(map(np.outer, _correlation_root(state).T, independent.T))
    return dict(zip(_PARAMETERS, np.asarray(correlated), strict=True))


def _obstructed_zod_offset_deg(environment: Environment, users: Users) -> FloatArray:
    """Tables 7.5-7 to 7.5-12."""
    distance_m = users.distance_m
    match environment.name:
        case "UMa":
            log_carrier = environment.log_carrier
            decay = np.maximum(distance_m, 25) ** (0.208 * log_carrier - 0.782)
            return 7.66 * log_carrier - 5.96 - 10 ** (2.03 - 0.13 * log_carrier - 0.07 * (users.height_m - 1.5)) * decay
        case "UMi":
            return -(10**3.3) * np.maximum(distance_m, 10) ** -1.5
        case "RMa" | "SMa":
            layout = environment.layout
            to_clutter = np.arctan((layout.base_station_height_m - _CLUTTER_HEIGHT_M) / distance_m)
            return np.degrees(to_clutter - np.arctan(layout.height_difference_m / distance_m))
        case _:
            return np.zeros_like(distance_m)


def _departure_zenith(environment: Environment, state: State, users: Users) -> tuple[FloatArray, ...]:
    """Return the mean and the deviation of log10(ZSD / 1°), and the offset in degrees."""

    def mean_of(table: DepartureZenith) -> FloatArray:
        above_m = users.height_m - table.pivot_height_m
        by_height = table.per_m_above * np.maximum(above_m, 0) + table.per_m_below * np.maximum(-above_m, 0)
        return np.maximum(table.floor, table.mean + table.per_km * users.distance_m / 1000 + by_height)

    # In cities, an indoor user's rays leave the base station as those of a user outside its wall would.
    is_clear = users.unobstructed & (state.has_line_of_sight or environment.name in ("UMa", "UMi"))
    clear, obstructed = environment.departure_zenith["line_of_sight"], environment.departure_zenith["obstructed"]
    return (
        np.where(is_clear, mean_of(clear), mean_of(obstructed)),
        np.where(is_clear, clear.deviation, obstructed.deviation),
        np.where(is_clear, 0, _obstructed_zod_offset_deg(environment, users)),
    )


def draw_large_scale(environment: Environment, state: State, users: Users) -> LargeScale:
    """Return the parameters of users who share a state."""
    zsd_mean, zsd_deviation, zod_offset_deg = _departure_zenith(environment, state, users)
    means = state.means | {"ZSD": zsd_mean}
    deviations = state.deviations | {"ZSD": zsd_deviation}
    scores = _standard_scores(state, users)
    logs = {name: means[name] + deviations[name] * scores[name] for name in _PARAMETERS if name in means}
    angle_spreads = {name: np.minimum(10 ** logs[name], widest) for name, widest in _WIDEST_DEG.items()}
    return LargeScale(1e9 * 10 ** logs["DS"], logs.get("K"), angle_spreads, 10**zsd_mean, zod_offset_deg)
