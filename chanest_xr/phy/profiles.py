"""Power delay profiles, 3GPP's and users' own, and the directions of the CDL profiles' rays (TR 38.901, 7.7.1)."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from chanest_xr.arrays import BoolArray, FloatArray

TDL_NAMES = tuple(f"TDL-{letter}" for letter in "ABCDE")
CDL_NAMES = tuple(f"CDL-{letter}" for letter in "ABCDE")
SCALABLE_NAMES = TDL_NAMES + CDL_NAMES
"""The profiles of TR 38.901, 7.7.1 and 7.7.2, which can have any delay spread."""
FIXED_NAMES = ("TDLA10", "TDLA30", "TDLB100", "TDLC60", "TDLC300", "TDLD10", "TDLD30", "EPA", "EVA", "ETU")
"""The profiles of TS 38.101-4 and TS 36.101, annex B.2.1 of each, which fix their delays."""
LINE_OF_SIGHT_DOPPLER = 0.7


@dataclass(frozen=True, eq=False)
class Profile:
    """A channel's paths. Delays are in units of the delay spread, and powers sum to one."""

    name: str
    delays: FloatArray
    powers: FloatArray
    line_of_sight: BoolArray
    delays_ns: FloatArray | None = None
    """The true delays, if the profile fixes them."""

    @property
    def fixed_spread_ns(self) -> float | None:
        """The RMS delay spread, if the profile fixes it."""
        return None if self.delays_ns is None else float(rms_spread(self.delays_ns, self.powers))

    def delays_in_samples(self, delay_spread_ns: FloatArray | float, sample_rate_hz: float) -> FloatArray:
        """Return each path's delay, (..., path): as fixed, or else scaled to the delay spread (TR 38.901, 7.7.3)."""
        if self.delays_ns is None:
            delays = np.multiply.outer(np.asarray(delay_spread_ns) * 1e-9 * sample_rate_hz, self.delays)
        else:
            delays = np.multiply.outer(np.full(np.shape(delay_spread_ns), 1e-9 * sample_rate_hz), self.delays_ns)
        # A delay that is meant to be a whole number of samples must not be a rounding error past it.
        return np.round(delays, 9)


def rms_spread(delays: FloatArray, powers: FloatArray) -> FloatArray:
    """Return the RMS delay spread over the last axis. The powers sum to one."""
    mean = np.vecdot(powers, delays)
    return np.sqrt(np.vecdot(powers, (delays - mean[..., None]) ** 2))


def read_table(name: str) -> list[dict[str, str]]:
    """Return the rows of one of the package's tables."""
    return list(csv.DictReader((files("chanest_xr.phy") / "tables" / name).read_text("utf-8").splitlines()))


def _shares(powers_db: Sequence[float]) -> FloatArray:
    powers = 10 ** (np.array(powers_db) / 10)
    return powers / powers.sum()


@cache
def standard_profile(name: str) -> Profile:
    """Return a 3GPP profile by name, such as "TDL-A"."""
    fixed = name in FIXED_NAMES
    table = read_table("fixed_delays.csv" if fixed else f"{name[:3].lower()}.csv")
    rows = [row for row in table if row["profile"] == name]
    delays = np.array([float(row["delay_ns" if fixed else "normalized_delay"]) for row in rows])
    powers = _shares([float(row["power_db"]) for row in rows])
    line_of_sight = np.array([row["fading"] == "los" for row in rows])
    if fixed:
        return Profile(name, _to_unit_spread(delays, powers), powers, line_of_sight, delays_ns=delays)
    return Profile(name, delays, powers, line_of_sight)


def custom_profile(
    name: str,
    delays: Sequence[float],
    powers_db: Sequence[float],
    k_factor_db: float | None = None,
    *,
    true_delays: bool = False,
) -> Profile:
    """Return a profile of Rayleigh paths. Delays are nanoseconds if `true_delays`, and else give only its shape.

    With a K-factor the earliest path is Rician: it gives that share of its power to a line of sight, which comes last.
    """
    times = np.array(delays, float)
    powers = _shares(powers_db)
    line_of_sight = np.zeros(len(powers), bool)
    if k_factor_db is not None:
        earliest = times.argmin()
        direct, powers[earliest] = powers[earliest] * _shares([k_factor_db, 0])
        times = np.append(times, times[earliest])
        powers = np.append(powers, direct)
        line_of_sight = np.append(line_of_sight, True)
    return Profile(name, _to_unit_spread(times, powers), powers, line_of_sight, times if true_delays else None)


def _to_unit_spread(delays: FloatArray, powers: FloatArray) -> FloatArray:
    if np.ptp(delays) == 0:
        return delays
    # Dividing by the largest first keeps the squares from underflowing.
    delays = delays / delays.max()
    return delays / rms_spread(delays, powers)


# Each ray's offset from its cluster's direction, in units of the cluster's spread (Table 7.5-3).
RAY_OFFSETS = np.outer(
    [0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551], [1, -1]
).ravel()
_ANGLES = ("aod_deg", "aoa_deg", "zod_deg", "zoa_deg")


@dataclass(frozen=True, eq=False)
class Clusters:
    angles: FloatArray
    """(4, path, ray), in radians: azimuth of departure and of arrival, then zenith of departure and of arrival."""
    polarization: FloatArray
    """(path, 2, 2): the amplitude that each sent polarisation (last axis) gives each received one."""


@cache
def clusters(name: str) -> Clusters:
    """Return the rays of a CDL profile. The line of sight is a path whose rays all coincide."""
    rows = [row for row in read_table("cdl.csv") if row["profile"] == name]
    (spreads,) = [row for row in read_table("cdl_spreads.csv") if row["profile"] == name]
    scattered = np.array([row["fading"] != "los" for row in rows])
    centres = np.array([[float(row[angle]) for row in rows] for angle in _ANGLES])
    widths = np.outer([float(spreads[angle]) for angle in _ANGLES], scattered)
    leak = 10 ** (-float(spreads["xpr_db"]) / 20)
    polarization = np.where(scattered[:, None, None], [[1, leak], [leak, 1]], [[1, 0], [0, -1]])
    return Clusters(np.radians(centres[..., None] + widths[..., None] * RAY_OFFSETS), polarization)
