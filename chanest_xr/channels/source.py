"""What the simulator, the recipe's checks, the genie and the analysis may ask of a source of channels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chanest_xr.draws import Stream, uniform
from chanest_xr.phy.antennas import AntennaArray
from chanest_xr.phy.numerology import SPEED_OF_LIGHT_MPS, Numerology
from chanest_xr.phy.paths import Paths, jakes_ray_count
from chanest_xr.phy.profiles import Profile

Scenarios = NDArray[np.void]
"""One record for each sample: its seed and conditions, named as in `fields.py`. A category is an index into a list."""

MAX_PATH_DELAY_NS = 250_000

_HAVE_DIRECTIONS = "only CDL and system-level profiles and DeepMIMO's paths have directions"
_HAVE_OWN_DOPPLER = "these paths stand still, or come with their own Doppler shifts"
SOURCE_SETTINGS = {
    "antennas.correlation": "it is for tapped profiles. Elsewhere correlation comes from the geometry of the arrays",
    "antennas.tx_array": _HAVE_DIRECTIONS,
    "antennas.rx_array": _HAVE_DIRECTIONS,
    "scenario.travel_azimuth_deg": _HAVE_DIRECTIONS,
    "scenario.travel_zenith_deg": _HAVE_DIRECTIONS,
    "scenario.delay_spread_ns": "it scales only TDL-A to CDL-E and custom profiles with `delays`. Others fix their own",
    "scenario.doppler_hz": _HAVE_OWN_DOPPLER,
    "scenario.speed_mps": _HAVE_OWN_DOPPLER,
    "scenario.base_stations": "it chooses among the transmitters of scenario.paths",
    "scenario.line_of_sight_phase": "the phases of these paths are given",
}
"""The keys that only some sources read, each with the reason that a user gets for setting it in vain."""

MOTION_SETTINGS = frozenset({"scenario.doppler_hz", "scenario.speed_mps"})
GEOMETRY_SETTINGS = frozenset(key for key, reason in SOURCE_SETTINGS.items() if reason == _HAVE_DIRECTIONS)


@dataclass(frozen=True)
class Antennas:
    """The antennas at both ends of a channel."""

    tx_array: AntennaArray
    rx_array: AntennaArray
    direction: str
    correlation: tuple[str, ...]
    """The levels that a sample's `mimo_correlation` indexes."""

    @property
    def tx(self) -> int:
        return self.tx_array.antennas

    @property
    def rx(self) -> int:
        return self.rx_array.antennas

    @property
    def base_station_and_user(self) -> tuple[AntennaArray, AntennaArray]:
        return (self.tx_array, self.rx_array) if self.direction == "downlink" else (self.rx_array, self.tx_array)


@dataclass(frozen=True)
class ChannelRecipe:
    """The part of a recipe that a source is given."""

    numerology: Numerology
    frequency_ghz: float
    antennas: Antennas
    link_power: float
    """What the simulator multiplies the power of every link by."""
    doppler_bounds_hz: tuple[float, float]
    longest_spread_ns: float
    line_of_sight_phase: str
    travel_zenith_deg: float
    slots_spanned: int
    """From a sample's first slot to its last, both included."""

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT_MPS / (self.frequency_ghz * 1e9)

    def ray_count(self, doppler_hz: np.ndarray | float) -> np.ndarray:
        """Return how many rays a tap with Jakes' spectrum needs."""
        return jakes_ray_count(np.asarray(doppler_hz) / self.numerology.spacing_hz, self.slots_spanned)


@dataclass(frozen=True)
class JakesPrior:
    """Gaussian taps with Jakes' spectrum and Kronecker antenna correlation, and maybe a line of sight."""

    profile: Profile
    link_power: float = 1.0
    """What the profile's powers are multiplied by."""
    line_of_sight_phase: float | None = None
    """In radians, at the start of the slot. None if it is random."""


class ChannelSource(ABC):
    """Draws the channels of one profile of one recipe.

    It is made while the recipe is checked, so `__init__` does no work. A source overrides what differs from below.
    """

    version: int = 1
    """Raise it whenever the same seeds would give other channels. It counts in the recipe's fingerprint."""
    settings: frozenset[str] = MOTION_SETTINGS
    """The keys of `SOURCE_SETTINGS` that it reads."""
    conditions: tuple[str, ...] = ()
    """The rows of `fields.py` that it draws or measures itself, in `draw_conditions`."""
    delay_profile: Profile | None = None
    """The delays and mean powers of its paths, if all samples share them."""
    links_have_equal_power: bool = False
    """Whether every link has unit power on average. Otherwise only the mean over the links has."""
    prior: JakesPrior | None = None
    """What the genie may assume."""

    def __init__(self, recipe: ChannelRecipe, name: str) -> None:
        self.recipe = recipe
        self.name = name

    @abstractmethod
    def draw(self, scenarios: Scenarios) -> Paths:
        """Return the samples' channels, with a mean link power of one. A sample's does not depend on the others."""

    @property
    @abstractmethod
    def latest_delay_ns(self) -> float:
        """The latest that any path can arrive."""

    @property
    def doppler_bounds_hz(self) -> tuple[float, float]:
        """The bounds of its samples' Doppler."""
        return self.recipe.doppler_bounds_hz

    def draw_conditions(self, scenarios: Scenarios) -> dict[str, np.ndarray | float]:
        """Return the values of `conditions`, for samples that have their seeds and the conditions of the recipe."""
        return {}

    def objections(self) -> dict[str, str]:
        """Return what it cannot serve in the recipe: by dotted key, a complaint such as `is 40, but must be …`."""
        return {}


class ProfileSource(ChannelSource):
    """A source whose samples all have one delay profile."""

    delay_profile: Profile

    def __init__(self, recipe: ChannelRecipe, profile: Profile, settings: frozenset[str]) -> None:
        super().__init__(recipe, profile.name)
        self.delay_profile = profile
        self.settings = MOTION_SETTINGS | settings | {"scenario.line_of_sight_phase"}
        if profile.delays_ns is None:
            self.settings |= {"scenario.delay_spread_ns"}
        else:
            self.conditions = ("delay_spread",)

    @property
    def latest_delay_ns(self) -> float:
        profile = self.delay_profile
        if profile.delays_ns is not None:
            return float(profile.delays_ns.max())
        return float(profile.delays.max() * self.recipe.longest_spread_ns)

    def draw_conditions(self, scenarios: Scenarios) -> dict[str, np.ndarray | float]:
        # The flag is kept only where another of the recipe's sources makes it a coordinate.
        known: dict[str, np.ndarray | float] = {"line_of_sight": bool(self.delay_profile.line_of_sight.any())}
        spread = self.delay_profile.fixed_spread_ns
        return known if spread is None else known | {"delay_spread": spread}

    def delays(self, scenarios: Scenarios) -> np.ndarray:
        """Return the paths' delays in samples, shaped (sample, path)."""
        return self.delay_profile.delays_in_samples(scenarios["delay_spread"], self.recipe.numerology.sample_rate_hz)


def line_of_sight_phasors(recipe: ChannelRecipe, seeds: np.ndarray) -> np.ndarray:
    """Return the phase factor of each sample's line of sight at the start of the slot."""
    if recipe.line_of_sight_phase == "zero":
        return np.ones(len(seeds), complex)
    return np.exp(2j * np.pi * uniform(seeds, Stream.LINE_OF_SIGHT, np.zeros((), int)))
