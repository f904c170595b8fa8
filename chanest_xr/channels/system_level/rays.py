"""The rays' directions, phases and cross-polarisation (TR 38.901, 7.5, steps 7 to 11)."""

from math import prod

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtri

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels.system_level.clusters import MOST_CLUSTERS, SUB_CLUSTER_OF_RAY, Clusters, ScatteredPaths
from chanest_xr.channels.system_level.environments import Layout, State
from chanest_xr.channels.system_level.users import LargeScale, Users
from chanest_xr.draws import PHASES, Stream, bits, uniform
from chanest_xr.phy.antennas import direction_of_phasors, precise_phasors
from chanest_xr.phy.profiles import RAY_OFFSETS

# The spread of each of the four angles. Arrays have them in this order, on their first axis.
_SPREADS = ("ASD", "ASA", "ZSD", "ZSA")
# Equations 7.5-10 and 7.5-15, polynomials in K in dB: a line of sight would otherwise shrink the spreads.
_AZIMUTH_COMPENSATION = (1.1035, -0.028, -0.002, 0.0001)
_ZENITH_COMPENSATION = (1.3086, 0.0339, -0.0077, 0.0002)
_SLOT_BITS = 0x1F
_RANDOM_BITS = 0x3FFFFFE0
_OFFSETS = RAY_OFFSETS[np.argsort(SUB_CLUSTER_OF_RAY, kind="stable")]
_SUB_CLUSTER_OF_SLOT = np.sort(SUB_CLUSTER_OF_RAY)
"""A path lists its rays by sub-cluster. One that is a sub-cluster leaves the others' slots empty."""


def direct_angles_deg(layout: Layout, users: Users) -> FloatArray:
    """Return the four angles of the straight line, (angle, user). Those at the user are relative to its array."""
    below_horizon = np.degrees(np.arctan2(layout.base_station_height_m - users.height_m, users.distance_m))
    at_user = users.azimuth_deg + 180 - users.turn_deg
    return np.array([users.azimuth_deg, at_user, 90 + below_horizon, 90 - below_horizon])


def _distances_from_centre(state: State, large_scale: LargeScale, clusters: Clusters) -> FloatArray:
    """Return how many spreads each cluster lies from the centre, (angle, user, cluster): the weaker, the further."""
    powers = clusters.powers.copy()
    powers[:, 0] += clusters.direct_power
    strongest = powers.max(axis=1, keepdims=True)
    weakness = np.log(strongest / np.where(powers > 0, powers, strongest))
    azimuths = 2 / 1.4 * np.sqrt(weakness) / state.azimuth_scaling
    zeniths = weakness / state.zenith_scaling
    if large_scale.k_factor_db is not None:
        azimuths /= polyval(large_scale.k_factor_db, _AZIMUTH_COMPENSATION)[:, None]
        zeniths /= polyval(np.maximum(large_scale.k_factor_db, state.least_zenith_k_db), _ZENITH_COMPENSATION)[:, None]
    return np.array([azimuths, azimuths, zeniths, zeniths])


def _centres_deg(state: State, large_scale: LargeScale, direct_deg: FloatArray) -> FloatArray:
    """Return the angles that the clusters lie around. Through a wall, they arrive around the horizon."""
    aod, aoa, zod, zoa = direct_deg
    return np.array([aod, aoa, zod + large_scale.zod_offset_deg, np.where(state.passes_wall, 90, zoa)])


def cluster_angles_deg(
    state: State, large_scale: LargeScale, clusters: Clusters, direct_deg: FloatArray, seeds: IntArray
) -> FloatArray:
    """Return the clusters' angles, (angle, user, cluster), given those of the straight line."""
    # The first two rows of the stream hold the delays and the powers.
    positions = np.add.outer(MOST_CLUSTERS * np.arange(2, 10).reshape(2, 4), np.arange(state.clusters))
    sides, jitters = np.moveaxis(uniform(seeds, Stream.CLUSTERS, positions), 0, 2)
    in_spreads = np.sign(sides - 0.5) * _distances_from_centre(state, large_scale, clusters) + ndtri(jitters) / 7
    if state.has_line_of_sight:
        in_spreads -= in_spreads[..., :1].copy()
    spreads = np.array([large_scale.angle_spreads_deg[name] for name in _SPREADS])
    return _centres_deg(state, large_scale, direct_deg)[..., None] + spreads[..., None] * in_spreads


def _coupling(paths: ScatteredPaths, seeds: IntArray) -> IntArray:
    """Return which offset each ray has, (angle, user, path, ray): a shuffle within its cluster or sub-cluster.

    Each ray's 32-bit key holds its sub-cluster, then 25 random bits, then its slot. Sorting such keys is several times
    faster than asking for their order.
    """
    shape = (len(paths.sub_cluster), len(_SPREADS), len(_OFFSETS) // 2)
    drawn = bits(seeds, Stream.RAY_COUPLING, np.arange(prod(shape)).reshape(shape).swapaxes(0, 1))
    keys = np.ascontiguousarray(drawn, "<u8").view("<u4")
    keys &= _RANDOM_BITS
    keys |= (np.outer(paths.sub_cluster >= 0, _SUB_CLUSTER_OF_SLOT) << 30 | np.arange(len(_OFFSETS))).astype(np.uint32)
    keys.sort(axis=-1)
    return (keys & _SLOT_BITS).swapaxes(0, 1)


def ray_phasors(
    state: State, large_scale: LargeScale, paths: ScatteredPaths, angles_deg: FloatArray, seeds: IntArray
) -> ComplexArray:
    """Return exp(j·angle) of every ray, (angle, user, path, ray), from the clusters' angles.

    A ray's angle is its cluster's plus an offset, so multiplying their phasors saves a sine and a cosine for each.
    """
    widths = state.cluster_spreads | {"ZSD": 3 / 8 * large_scale.median_zsd_deg}
    widths_deg = np.array([np.full(len(seeds), widths[name], float) for name in _SPREADS])
    offsets = precise_phasors(widths_deg[..., None] * _OFFSETS / 360)
    first_offsets = np.arange(0, offsets.size, len(_OFFSETS)).reshape(*widths_deg.shape, 1, 1)
    phasors = offsets.take(first_offsets + _coupling(paths, seeds))
    centres = np.take_along_axis(precise_phasors(angles_deg / 360), paths.cluster[None], axis=-1)
    phasors *= centres[..., None]
    return phasors


def unit_vectors(phasors: ComplexArray) -> tuple[FloatArray, FloatArray]:
    """Return the directions at the base station and at the user, (..., 3), from the four angles' phasors."""
    azimuths, zeniths = phasors[:2], phasors[2:].copy()
    # A zenith past a pole is mirrored back, and its azimuth stays.
    zeniths.imag = np.abs(zeniths.imag)
    at_base_station, at_user = direction_of_phasors(azimuths, zeniths)
    return at_base_station, at_user


def scattered_transfer(state: State, paths: ScatteredPaths, seeds: IntArray) -> ComplexArray:
    """Return how each ray passes the two fields on, (user, path, ray, 2, 2)."""
    sub_cluster = paths.sub_cluster[:, None]
    in_use = (sub_cluster < 0) | (sub_cluster == _SUB_CLUSTER_OF_SLOT)
    amplitudes = np.sqrt(paths.powers / in_use.sum(axis=1))[..., None] * in_use

    positions = np.arange(in_use.size).reshape(in_use.shape)
    scores = ndtri(uniform(seeds, Stream.CROSS_POLARIZATION, positions))
    ratios_db = state.means["XPR"] + state.deviations["XPR"] * scores
    leaks = amplitudes * np.exp(-np.log(10) / 20 * ratios_db)

    # Each quarter of a draw gives one of the four phases.
    quarters = bits(seeds, Stream.RAY_PHASE, positions).astype("<u8", copy=False).view("<u2")
    transfer = PHASES.take(quarters & (len(PHASES) - 1)).reshape(*amplitudes.shape, 4)
    transfer *= np.stack([amplitudes, leaks, leaks, amplitudes], axis=-1)
    return transfer.reshape(*amplitudes.shape, 2, 2)


def direct_transfer(amplitudes: ComplexArray) -> ComplexArray:
    """Return the line of sight as the first ray of a path, (user, 1, ray, 2, 2) (equation 7.5-29)."""
    transfer = np.zeros((len(amplitudes), 1, len(_SUB_CLUSTER_OF_SLOT), 2, 2), complex)
    transfer[:, 0, 0] = np.multiply.outer(amplitudes, [[1, 0], [0, -1]])
    return transfer
