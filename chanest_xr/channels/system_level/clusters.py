"""The clusters' delays and powers (TR 38.901, 7.5, steps 5 and 6), and the paths that they make (step 11)."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtri

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.channels.system_level.environments import State
from chanest_xr.channels.system_level.users import LargeScale
from chanest_xr.draws import Stream, uniform

LATEST_DELAY_NS = 100_000.0
"""The report's delays have no bound. Clusters later than this are dropped, as weak ones are."""
MOST_CLUSTERS = 20
"""The stride of the clusters' draws."""
# Table 7.5-5: the sub-cluster of each ray, and each sub-cluster's delay in units of the cluster's delay spread.
SUB_CLUSTER_OF_RAY = np.array([0] * 8 + [1] * 4 + [2] * 4 + [1] * 2 + [0] * 2)
_SUB_CLUSTER_DELAYS = np.array([0, 1.28, 2.56])
_LEAST_CLUSTER_SPREAD_NS = 0.25
_WEAKEST = 10 ** (-25 / 10)
# Equation 7.5-3, a polynomial in K in dB: a line of sight would otherwise shrink the delay spread.
_DELAY_COMPENSATION = (0.7705, -0.0433, 0.0002, 0.000017)


@dataclass(frozen=True)
class Clusters:
    """Arrays are (user, cluster), in order of arrival."""

    delays_ns: FloatArray
    powers: FloatArray
    """Without the line of sight. A dropped cluster has none."""
    direct_power: FloatArray
    """(user,): the line of sight's, which arrives with the first cluster."""


@dataclass(frozen=True)
class ScatteredPaths:
    """The clusters, with the two strongest split in three. Arrays are (user, path)."""

    delays_ns: FloatArray
    powers: FloatArray
    cluster: IntArray
    sub_cluster: IntArray
    """−1 for a whole cluster."""


def _sorted_exponentials(seeds: IntArray, count: int) -> FloatArray:
    """Return `count` unit exponentials, sorted and less the first. Their gaps are independent exponentials."""
    gaps = -np.log(uniform(seeds, Stream.CLUSTERS, np.arange(count))) / np.arange(count, 0, -1)
    gaps[:, 0] = 0
    return np.cumsum(gaps, axis=1)


def draw_clusters(state: State, large_scale: LargeScale, seeds: IntArray) -> Clusters:
    """Return the clusters of users who share a state."""
    arrivals = _sorted_exponentials(seeds, state.clusters)
    shadowing = ndtri(uniform(seeds, Stream.CLUSTERS, MOST_CLUSTERS + np.arange(state.clusters)))
    powers = np.exp(-(state.delay_scaling - 1) * arrivals - np.log(10) / 10 * state.shadowing_db * shadowing)

    unit_ns = state.delay_scaling * large_scale.delay_spread_ns
    k_factor = np.zeros(len(seeds))
    if large_scale.k_factor_db is not None:
        unit_ns /= polyval(large_scale.k_factor_db, _DELAY_COMPENSATION)
        k_factor = 10 ** (large_scale.k_factor_db / 10)
    delays_ns = unit_ns[:, None] * arrivals

    powers /= (powers.sum(axis=1) * (k_factor + 1))[:, None]
    powers *= delays_ns + _sub_cluster_delays_ns(state)[-1] <= LATEST_DELAY_NS
    powers *= powers >= _WEAKEST * powers.max(axis=1, keepdims=True)
    return Clusters(delays_ns, powers, k_factor / (k_factor + 1))


def _sub_cluster_delays_ns(state: State) -> FloatArray:
    return _SUB_CLUSTER_DELAYS * max(state.cluster_spreads["DS"], _LEAST_CLUSTER_SPREAD_NS)


def split_strongest(state: State, clusters: Clusters) -> ScatteredPaths:
    """Return the paths: the sub-clusters of the two strongest clusters, then the other clusters by power."""
    by_power = np.argsort(-clusters.powers, axis=1, kind="stable")
    cluster = by_power.repeat([3, 3] + [1] * (state.clusters - 2), axis=1)
    sub_cluster = np.array([0, 1, 2] * 2 + [-1] * (state.clusters - 2))
    is_whole = sub_cluster < 0
    shares = np.bincount(SUB_CLUSTER_OF_RAY) / len(SUB_CLUSTER_OF_RAY)
    powers = np.take_along_axis(clusters.powers, cluster, axis=1) * np.where(is_whole, 1, shares[sub_cluster])
    lags_ns = np.where(is_whole, 0, _sub_cluster_delays_ns(state)[sub_cluster])
    delays_ns = np.take_along_axis(clusters.delays_ns, cluster, axis=1) + lags_ns
    return ScatteredPaths(delays_ns, powers, cluster, sub_cluster)


def rms_delay_spread_ns(paths: ScatteredPaths, direct_power: FloatArray) -> FloatArray:
    """Return the spread that each user's paths really have. The line of sight has no delay."""
    total = paths.powers.sum(axis=1) + direct_power
    weighted = paths.powers * paths.delays_ns
    mean = weighted.sum(axis=1) / total
    return np.sqrt((weighted * paths.delays_ns).sum(axis=1) / total - mean**2)
