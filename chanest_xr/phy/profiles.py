"""Power delay profiles: the CDL and TDL tables (TR 38.901, 7.7.1 and 7.7.2) and users' own."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from chanest_xr.arrays import BoolArray, FloatArray

TDL_NAMES = tuple(f"TDL-{letter}" for letter in "ABCDE")
CDL_NAMES = tuple(f"CDL-{letter}" for letter in "ABCDE")
STANDARD_PROFILES = TDL_NAMES + CDL_NAMES
LINE_OF_SIGHT_DOPPLER = 0.7


@dataclass(frozen=True, eq=False)
class Profile:
    """A channel's paths. Delays are in units of the delay spread, and powers sum to one."""

    name: str
    delays: FloatArray
    powers: FloatArray
    line_of_sight: BoolArray

    def delays_in_samples(self, delay_spread_ns: FloatArray | float, sample_rate_hz: float) -> FloatArray:
        """Return each path's delay, shaped (..., path), scaled to the delay spread (TR 38.901, 7.7.3)."""
        # A delay that is meant to be a whole number of samples must not be a rounding error past it.
        return np.round(np.multiply.outer(np.asarray(delay_spread_ns) * 1e-9 * sample_rate_hz, self.delays), 9)


def read_table(name: str) -> list[dict[str, str]]:
    """Return the rows of one of the package's tables."""
    return list(csv.DictReader((files("chanest_xr.phy") / "tables" / name).read_text("utf-8").splitlines()))


def _shares(powers_db: Sequence[float]) -> FloatArray:
    powers = 10 ** (np.array(powers_db) / 10)
    return powers / powers.sum()


@cache
def standard_profile(name: str) -> Profile:
    """Return a 3GPP profile by name, such as "TDL-A"."""
    rows = [row for row in read_table(f"{name[:3].lower()}.csv") if row["profile"] == name]
    return Profile(
        name,
        np.array([float(row["normalized_delay"]) for row in rows]),
        _shares([float(row["power_db"]) for row in rows]),
        np.array([row["fading"] == "los" for row in rows]),
    )


def custom_profile(name: str, delays: Sequence[float], powers_db: Sequence[float]) -> Profile:
    """Return a profile of Rayleigh paths. Delays in any unit are scaled to unit RMS spread, as the tables' are."""
    powers, scaled = _shares(powers_db), np.array(delays, float)
    if np.ptp(scaled) > 0:
        scaled /= scaled.max()
        scaled /= np.sqrt(powers @ (scaled - powers @ scaled) ** 2)
    return Profile(name, scaled, powers, np.zeros(len(powers), bool))
