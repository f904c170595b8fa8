"""Finds a sample's principal modes across the receive antennas, or across the pilot positions of a frame.

Correlated antennas, or slow fading, put most of the signal into a few modes, and the same noise into all. Only the
strong modes are searched for paths. Antenna modes of like power form a group, which is filtered for its own power.
"""

from dataclasses import dataclass

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.pathfinder.geometry import Geometry

GROUP_BORDERS = np.array([0.2, 0.02, 0.002])
"""As shares of the strongest mode's signal."""
LEAST_SHARE = 1e-4
FEW_CELLS = 6
CHANGES = 2
SEARCHED_SHARE = 0.15
"""A mode helps in the search for paths if it has this share of the scattered power, which leaves out the peak's."""
LEAST_SCATTERED = 0.05
STANDS_OUT = 2.5
"""In standard deviations of the noise, above the median delay's power."""


@dataclass(frozen=True)
class Modes:
    vectors: ComplexArray
    """(·, mode), the strongest mode first."""
    signals: FloatArray
    """(mode,): the signal's power, relative to its mean in the modes that are searched."""
    searched: int
    """So many modes are strong enough to help in the search for paths."""
    groups: list[slice]


ONE_MODE = Modes(np.ones((1, 1)), np.ones(1), 1, [slice(0, 1)])


def principal_modes(geometry: Geometry, snapshots: ComplexArray) -> Modes:
    """Return the modes along the first axis of snapshots (·, ..., pilot)."""
    count = len(snapshots)
    if count == 1:
        return ONE_MODE
    strong, weak, peak = _strong_and_weak_delays(geometry, snapshots)
    energies, vectors = np.linalg.eigh(strong @ strong.conj().T / strong.shape[1])
    energies, vectors = energies[::-1], vectors[:, ::-1]
    floors = np.mean(np.abs(vectors.conj().T @ weak) ** 2, axis=1)

    # Noise alone spreads the eigenvalues, up to the edge of Marchenko and Pastur's law. Modes below it are all alike.
    signals = (energies - floors).clip(0)
    distinct = np.count_nonzero(energies > floors * (1 + np.sqrt(count / strong.shape[1])) ** 2)
    if distinct < count:
        signals[distinct:] = max(0, np.mean((energies - floors)[distinct:]))
    shares = signals / signals[0] if signals[0] > 0 else np.ones(count)
    if snapshots.shape[-2] > 1 and CHANGES:
        # What changes with time turns a slow channel's strongest mode, and so shows in the weak ones.
        by_position = (vectors.conj().T @ strong).reshape(
            count,
            -1,
            snapshots.shape[-2],
            geometry.lattice.code_subcarriers
            * strong.shape[1]
            * geometry.pilots
            // geometry.lattice.code_subcarriers
            // snapshots[0].size,
        )
        changes = np.mean(np.abs(np.diff(by_position, axis=2)) ** 2, axis=(1, 2, 3)) / 2
        shares = np.maximum(shares, np.minimum((changes - CHANGES * floors) / (changes[0] + floors[0] + 1e-300), 1))
    shares = np.minimum.accumulate(shares).clip(LEAST_SHARE)

    searched = np.count_nonzero(shares >= SEARCHED_SHARE * max(1 - peak, LEAST_SCATTERED))
    ends = [*np.count_nonzero(shares > GROUP_BORDERS[:, None], axis=1), count]
    groups = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False) if end > start]
    return Modes(vectors, shares / shares[:searched].mean(), searched, groups)


def interference_root(geometry: Geometry, snapshots: ComplexArray) -> ComplexArray:
    """Return a root of the covariance of noise and interference across the antennas, the first axis of snapshots.

    It is measured at the delays where the signal is weak. Few values make it doubtful, so it leans to the identity.
    """
    _, weak, _ = _strong_and_weak_delays(geometry, snapshots)
    antennas, values = weak.shape
    powers, vectors = np.linalg.eigh(weak @ weak.conj().T / values)
    floor = powers[max(antennas - values // 2, 0) :][:1].sum() * antennas / values
    return vectors * np.sqrt(powers.clip(0) + floor + 1e-9 * np.mean(np.abs(snapshots) ** 2))


def _strong_and_weak_delays(geometry: Geometry, snapshots: ComplexArray) -> tuple[ComplexArray, ComplexArray, float]:
    """Return the snapshots at the delays that stand out, and at the weaker half. Both keep only their first axis.

    Also return the share of the signal that is in its highest peak.
    """
    cell = geometry.lattice.code_subcarriers
    by_delay = np.fft.ifft(snapshots.reshape(len(snapshots), -1, geometry.pilots // cell, cell), axis=2).swapaxes(2, 3)
    powers = np.mean(np.abs(by_delay) ** 2, axis=(0, 1, 2))
    median = np.median(powers)
    deviation = median / np.sqrt(by_delay.size / len(powers))
    stands_out = powers >= min(powers.max(), median + STANDS_OUT * deviation)
    excess = (powers - median) * stands_out
    peak = np.max(excess + np.roll(excess, 1)) / max(excess.sum(), 1e-300)
    strong = by_delay[..., stands_out].reshape(len(snapshots), -1)
    weak = by_delay[..., powers <= median].reshape(len(snapshots), -1)
    return strong, weak, peak
