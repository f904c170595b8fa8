"""Finds a sample's principal modes across the receive antennas, or across the pilot positions of a frame.

Correlated antennas, or slow fading, put most of the signal into a few modes, and the same noise into all. Only the
strong modes are searched for paths. Antenna modes of like power form a group, which is filtered for its own power.
"""

from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.pathfinder.geometry import Geometry

GROUP_BORDERS = np.array([0.2, 0.02, 0.002])
"""As shares of the strongest mode's signal."""
LEAST_SHARE = 1e-4
SEARCHED_SHARE = 0.15
"""A mode helps in the search for paths if it has this share of the scattered power, which leaves out the peak's."""
LEAST_SCATTERED = 0.05
TOO_FEW_PILOTS = 12
"""So few cannot tell a weak mode from noise, so the antennas stay as they are."""
STANDS_OUT = 2.5
"""In standard deviations of the noise, above the median delay's power."""


class Modes(NamedTuple):
    """The strongest mode comes first. Powers are the signal's, relative to its mean in the modes that are searched."""

    to_modes: ComplexArray
    from_modes: ComplexArray
    searched: int
    """So many modes are strong enough to help in the search for paths."""
    groups: list[tuple[slice, float]]
    """Modes of like power, and that power."""
    mean_signal: float


def mix(matrix: ComplexArray, values: ComplexArray) -> ComplexArray:
    """Apply a matrix along the first axis."""
    return matrix * values if len(values) == 1 else (matrix @ values.reshape(len(values), -1)).reshape(values.shape)


def antenna_modes(geometry: Geometry, snapshots: ComplexArray, has_interferer: bool) -> Modes:
    """Return the modes of snapshots (rx, ..., position, pilot). In them an interferer is as white as the noise."""
    antennas, patches = snapshots.shape[:2]
    if antennas == 1 or patches * geometry.pilots <= TOO_FEW_PILOTS:
        return Modes(np.eye(antennas), np.eye(antennas), antennas, [(slice(antennas), 1.0)], 1.0)
    if not has_interferer:
        return principal_modes(geometry, snapshots)
    _, weak, _ = _strong_and_weak_delays(geometry, snapshots)
    powers, vectors = np.linalg.eigh(weak @ weak.conj().T / weak.shape[1])
    # Few values make the covariance doubtful, so it leans to the identity.
    loading = powers.mean() * (len(weak) / weak.shape[1]) ** 2 + 1e-9 * np.mean(np.abs(snapshots) ** 2)
    amplitudes = np.sqrt(powers + loading)
    whitening = (vectors / amplitudes).conj().T
    modes = principal_modes(geometry, mix(whitening, snapshots))
    return modes._replace(to_modes=modes.to_modes @ whitening, from_modes=vectors * amplitudes @ modes.from_modes)


def principal_modes(geometry: Geometry, snapshots: ComplexArray) -> Modes:
    """Return the modes along the first axis of snapshots (·, ..., pilot)."""
    strong, weak, peak = _strong_and_weak_delays(geometry, snapshots)
    columns = strong.reshape(len(strong), -1)
    vectors = np.linalg.eigh(columns @ columns.conj().T).eigenvectors[:, ::-1]
    to_modes = vectors.conj().T
    shares = _signal_shares(mix(to_modes, strong), np.mean(np.abs(to_modes @ weak) ** 2, axis=1))
    searched = int(np.sum(shares >= SEARCHED_SHARE * max(1 - peak, LEAST_SCATTERED)))
    ends = [*np.count_nonzero(shares > GROUP_BORDERS[:, None], axis=1), len(shares)]
    groups = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False) if end > start]
    signals = shares / shares[:searched].mean()
    return Modes(to_modes, vectors, searched, [(group, signals[group].mean()) for group in groups], signals.mean())


def _signal_shares(strong: ComplexArray, floors: FloatArray) -> FloatArray:
    """Return each mode's signal over the first's, from its strong delays (mode, ·, position, ·) and its noise."""
    energies = np.mean(np.abs(strong) ** 2, axis=(1, 2, 3))
    signals = (energies - floors).clip(0)
    # Noise alone spreads the eigenvalues, up to the edge of Marchenko and Pastur's law. Modes below it are all alike.
    distinct = np.count_nonzero(energies > floors * (1 + np.sqrt(len(strong) / strong[0].size)) ** 2)
    if distinct < len(strong):
        signals[distinct:] = max(0, np.mean((energies - floors)[distinct:]))
    shares = signals / signals[0] if signals[0] > 0 else np.ones(len(strong))
    if strong.shape[2] > 1:
        # A slow channel of few paths fills the weak modes only by its changes, so those tell their true share.
        changes = np.mean(np.abs(np.diff(strong, axis=2)) ** 2, axis=(1, 2, 3)) / 2
        shares = np.maximum(shares, (changes - 2 * floors) / (changes[0] + floors[0] + 1e-300))
    return np.minimum.accumulate(shares).clip(LEAST_SHARE)


def _strong_and_weak_delays(geometry: Geometry, snapshots: ComplexArray) -> tuple[ComplexArray, ComplexArray, float]:
    """Return snapshots (·, ..., position, pilot) at the delays that stand out, and at the weaker half.

    These are shaped (·, ·, position, ·) and (·, ·). Also return the share of the signal in its highest peak.
    """
    cell = geometry.lattice.code_subcarriers
    cells = snapshots.reshape(len(snapshots), -1, snapshots.shape[-2], geometry.pilots // cell, cell)
    by_delay = np.fft.ifft(cells, axis=3)
    powers = np.mean(np.abs(by_delay) ** 2, axis=(0, 1, 2, 4))
    median = np.median(powers)
    stands_out = powers >= min(powers.max(), median * (1 + STANDS_OUT / np.sqrt(by_delay.size / len(powers))))
    excess = (powers - median) * stands_out
    peak = np.max(excess + np.roll(excess, 1)) / max(excess.sum(), 1e-300)
    strong = by_delay[:, :, :, stands_out].reshape(*cells.shape[:3], -1)
    return strong, by_delay[:, :, :, powers <= median].reshape(len(snapshots), -1), peak
