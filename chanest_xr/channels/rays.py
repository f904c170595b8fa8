"""From rays with directions to the paths between two arrays (TR 38.901, 7.5, step 11).

Rays are always given as in the downlink. The uplink is the same channel with its two ends exchanged.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.channels.source import ChannelRecipe, Scenarios
from chanest_xr.phy.antennas import AntennaArray, direction
from chanest_xr.phy.paths import Paths


@dataclass(frozen=True)
class Rays:
    """A batch of channels, before any antenna sees them. An unused ray has no field."""

    delays: FloatArray
    """(sample, path), in samples."""
    at_base_station: FloatArray
    """(sample, path, ray, 3): unit vectors from the base station along the rays."""
    at_user: FloatArray
    """(sample, path, ray, 3): unit vectors from the user along the rays."""
    transfer: ComplexArray
    """(sample, path, ray, 2, 2): the user's vertical and horizontal field for each of the base station's (last)."""
    line_of_sight: BoolArray
    """(sample, path) or (path,). The four transfers of any other ray have independent phases."""


def doppler_shares(recipe: ChannelRecipe, scenarios: Scenarios, at_user: FloatArray) -> FloatArray:
    """Return each ray's shift over that of a ray from straight ahead, from unit vectors shaped (sample, ..., 3)."""
    heading = direction(np.radians(scenarios["travel_azimuth"]), np.radians(recipe.travel_zenith_deg))
    return (at_user.reshape(len(heading), -1, 3) @ heading[..., None]).reshape(at_user.shape[:-1])


@lru_cache(maxsize=16)
def _pickup(base_station: AntennaArray, user: AntennaArray) -> FloatArray:
    """Return how much of each of a ray's four field transfers each pair of polarisations picks up, (pair, 4)."""
    return np.einsum("ui,bj->buij", user.fields, base_station.fields).reshape(-1, 4)


def _mean_powers(rays: Rays, pickup: FloatArray, picked: ComplexArray) -> FloatArray:
    """Return each ray's power, (sample, path, ray), averaged over the links and over its random phases."""
    samples, paths, per_path = rays.transfer.shape[:3]
    parts = np.ascontiguousarray(rays.transfer).view(np.float64).reshape(samples, -1, 8)
    powers = (np.square(parts) @ np.mean(pickup**2, axis=0).repeat(2)).reshape(samples, paths, per_path)
    if rays.line_of_sight.any():
        direct = np.broadcast_to(rays.line_of_sight, (samples, paths))
        by_path = picked.reshape(samples, -1, paths, per_path).swapaxes(1, 2)
        powers[direct] = np.mean(np.abs(by_path[direct]) ** 2, axis=1)
    return powers


def _at_centres(rays: Rays, base_station: AntennaArray, user: AntennaArray) -> ComplexArray:
    """Return what the arrays' centres pick up, (sample, base station's polarisation, user's, path·ray)."""
    samples = len(rays.transfer)
    pickup = _pickup(base_station, user)
    picked = pickup @ rays.transfer.reshape(samples, -1, 4).swapaxes(1, 2)
    element_power = base_station.element_power(rays.at_base_station) * user.element_power(rays.at_user)
    link_power = np.sum(_mean_powers(rays, pickup, picked) * element_power, axis=(1, 2), keepdims=True)
    picked *= np.sqrt(element_power / link_power).reshape(samples, 1, -1)
    return picked.reshape(samples, len(base_station.fields), len(user.fields), -1)


def paths_of(recipe: ChannelRecipe, scenarios: Scenarios, rays: Rays) -> Paths:
    """Return what the recipe's arrays see of the rays while the user moves. The links' mean power is one."""
    base_station, user = recipe.antennas.base_station_and_user
    samples, paths, per_path = rays.transfer.shape[:3]
    # Until the end all of a sample's rays lie along the last axis, which keeps NumPy's inner loops long.
    at_centres = _at_centres(rays, base_station, user)
    sending = base_station.steering(rays.at_base_station.reshape(samples, -1, 3))
    receiving = user.steering(rays.at_user.reshape(samples, -1, 3))
    if recipe.antennas.direction == "uplink":
        sending, receiving = receiving, sending
        at_centres = at_centres.swapaxes(1, 2)
    # (sample, tx polarisation, tx element, rx polarisation, path·ray), and then each rx element before the last.
    sent = at_centres[:, :, None] * sending[:, None, :, None]
    by_link = np.multiply(sent[..., None, :], receiving[:, None, None, None], order="C")
    amplitudes = by_link.reshape(samples, -1, paths, per_path).swapaxes(1, 2)

    doppler = scenarios["doppler"] / recipe.numerology.sample_rate_hz
    return Paths(rays.delays, amplitudes, doppler_shares(recipe, scenarios, rays.at_user) * doppler[:, None, None])
