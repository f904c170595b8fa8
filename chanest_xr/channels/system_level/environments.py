"""The parameters of each environment at one carrier, read from `tables/`.

A pair [a, b] in a table stands for a + b·log10(log_offset + f), with f the carrier in GHz, but at least `floor_ghz`.
The report's own abbreviations name the spreads: DS of delay, ASD and ASA of azimuth and ZSD and ZSA of zenith, at
departure from the base station and arrival at the user. K is the Ricean factor and XPR the cross-polarisation ratio.
"""

import tomllib
from dataclasses import dataclass
from functools import lru_cache
from math import inf, log10
from pathlib import Path
from typing import Any

SYSTEM_LEVEL_NAMES = ("UMa", "UMi", "RMa", "SMa", "InH")
LOWEST_CARRIER_GHZ = 0.5


@dataclass(frozen=True)
class Layout:
    """One sector of a hexagonal cell."""

    site_distance_m: float
    least_distance_m: float
    base_station_height_m: float
    user_height_m: float
    """Outdoors, and on the ground floor."""
    indoor_share: float
    building_depth_m: float
    """How far from the outer wall an indoor user can be."""
    fewest_floors: int = 1
    most_floors: int = 1

    @property
    def height_difference_m(self) -> float:
        return self.base_station_height_m - self.user_height_m


@dataclass(frozen=True)
class DepartureZenith:
    """The distribution of log10(ZSD / 1°). Its mean changes with distance and with height, down to a floor."""

    mean: float
    deviation: float
    per_km: float = 0.0
    floor: float = -inf
    pivot_height_m: float = 0.0
    per_m_above: float = 0.0
    per_m_below: float = 0.0


@dataclass(frozen=True, eq=False)
class State:
    """How waves propagate on one kind of link."""

    name: str
    clusters: int
    azimuth_scaling: float
    zenith_scaling: float
    delay_scaling: float
    shadowing_db: float
    """The standard deviation of each cluster's power."""
    cluster_spreads: dict[str, float]
    """Within a cluster, in nanoseconds and degrees."""
    means: dict[str, float]
    """Of each spread's log10 in seconds or degrees, and of K and XPR in dB."""
    deviations: dict[str, float]
    correlations: dict[str, dict[str, float]]
    """Each pair once. Those left out are zero."""
    least_zenith_k_db: float = -inf
    """The least K that equation 7.5-15 is given. Its polynomial, which divides the zeniths, is zero at −10 dB."""

    @property
    def has_line_of_sight(self) -> bool:
        return self.name == "line_of_sight"

    @property
    def passes_wall(self) -> bool:
        return self.name == "outdoor_to_indoor"


@dataclass(frozen=True, eq=False)
class Environment:
    name: str
    version: int
    highest_carrier_ghz: float
    log_carrier: float
    """What the tables' pairs multiply their second number by."""
    layout: Layout
    departure_zenith: dict[str, DepartureZenith]
    """By `line_of_sight` and `obstructed`."""
    states: dict[str, State]
    """The same two, and `outdoor_to_indoor` if the base station is outdoors."""


def _at_carrier(entry: Any, log_carrier: float) -> Any:
    """Return a table with each pair replaced by its value."""
    if isinstance(entry, dict):
        return {key: _at_carrier(value, log_carrier) for key, value in entry.items()}
    return entry[0] + entry[1] * log_carrier if isinstance(entry, list) else entry


@lru_cache(maxsize=32)
def environment(name: str, carrier_ghz: float) -> Environment:
    """Return one of `SYSTEM_LEVEL_NAMES` at a carrier."""
    table = tomllib.loads((Path(__file__).parent / "tables" / f"{name}.toml").read_text("utf-8"))
    carrier = table["carrier"]
    log_carrier = log10(carrier["log_offset"] + max(carrier_ghz, carrier["floor_ghz"]))
    table = _at_carrier(table, log_carrier)
    return Environment(
        name,
        table.get("version", 1),
        carrier["highest_ghz"],
        log_carrier,
        Layout(**table["layout"]),
        {key: DepartureZenith(**values) for key, values in table["departure_zenith"].items()},
        {key: State(key, **values) for key, values in table["states"].items()},
    )
