"""A hypothesis on a sample's delays is a covariance across its pilots. This file has that of a few paths."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.compiling import compiled
from chanest_xr.estimators.pathfinder.geometry import Geometry

LEAST_LOS_SHARE = 0.45
"""A path with less of the signal's power than this is not tried as a line of sight (LOS)."""
WEAKEST_MODE = 1e-8


@dataclass(frozen=True)
class Channel:
    """An estimate at some times: paths, and what is not resolved into paths."""

    delays: FloatArray
    gains: ComplexArray
    """(rx·patch, layer, time, path), on the first subcarrier."""
    unresolved: ComplexArray | float
    """(rx·patch, layer, time, subcarrier), or zero."""

    def of_paths(self, weights: FloatArray, subcarriers: int) -> ComplexArray:
        """Return the paths' response, (..., rx·patch, layer, time, subcarrier), for each set of weights (..., path)."""
        gains = self.gains * weights[..., None, None, None, :].astype(np.float32)
        rows = gains.reshape(np.prod(gains.shape[:-1]), len(self.delays))
        return (rows @ _phase_ramps(self.delays, subcarriers)).reshape(*gains.shape[:-1], subcarriers)


@compiled
def _phase_ramps(delays: FloatArray, subcarriers: int) -> ComplexArray:
    """Return exp(−j2π·k·delay), (path, k). Each stretch is all before it, turned."""
    ramps = np.ones((len(delays), subcarriers), np.complex64)
    for path in range(len(delays)):
        turn = np.exp(-2j * np.pi * delays[path])
        done = 1
        while done < subcarriers:
            earlier, later, single = ramps[path, :done], ramps[path, done : 2 * done], np.complex64(turn)
            for k in range(len(later)):
                later[k] = earlier[k] * single
            turn *= turn
            done *= 2
    return ramps


class Snapshots:
    """Pilots, (rx, patch, pair, observation, pilot), that all have one power of signal."""

    def __init__(self, geometry: Geometry, values: ComplexArray, signal: float, is_strongest: bool) -> None:
        self.values = values
        self.signal = signal
        """The power to expect."""
        self.is_strongest = is_strongest
        """Whether they hold the strongest mode of the receive antennas, in which a line of sight lies."""
        self.folded = geometry.fold(values)
        self.energy = float(np.vdot(self.folded, self.folded))


@dataclass(frozen=True)
class Projection:
    """Snapshots in the eigenvectors of a hypothesis."""

    in_modes: ComplexArray
    """(mode, snapshot, observation)."""
    energy: float
    """Of all the snapshots, inside the modes or not."""
    pilots: int
    """In one snapshot."""
    weight: float = 1.0
    """Below one if the snapshots overlap."""


class Hypothesis(ABC):
    """A covariance across the pilots, diagonalised, for a signal of unit power on them."""

    log_prior: float
    eigenvalues: FloatArray
    noise: float
    """A first guess, as a share of the pilots' power."""
    los_power: float = 0.0
    los_steering: FloatArray = np.zeros((0, 0))
    """(port, mode)."""

    @abstractmethod
    def project(self, snapshots: Snapshots) -> Projection: ...


@dataclass(frozen=True, eq=False)
class Paths:
    """A guess at a sample's paths. Powers are those of the whole channel, before the FFT window cuts any off."""

    delays: FloatArray
    powers: FloatArray
    los_power: float
    """That of a line of sight at the first delay, beside the fading path there."""
    log_prior: float
    found: bool = False
    """Whether the paths were found in the pilots, and so may miss faint ones."""


class PathHypothesis(Hypothesis):
    def __init__(self, geometry: Geometry, paths: Paths, noise: float) -> None:
        self.paths = paths
        self.log_prior = paths.log_prior
        self.noise = noise
        self._ports = geometry.ports

        shares = geometry.window_shares(paths.delays)
        seen = paths.powers @ shares**2 + paths.los_power * shares[0] ** 2
        scale = geometry.pilots / (geometry.ports * seen)
        self._amplitudes = np.sqrt(scale * paths.powers)
        self.ls_error = paths.powers @ geometry.ls_errors(paths.delays)
        steering = geometry.steering(paths.delays)
        self._root = (steering * (self._amplitudes * shares)[:, None]).reshape(-1, geometry.pilots)
        self.eigenvalues, self._modes = _diagonalise(self._root)
        if paths.los_power:
            # A fading path shares its delay, so the line of sight lies among the modes.
            self.los_power = scale * paths.los_power
            self.los_steering = shares[0] * steering[:, 0] @ self._modes.T

    def project(self, snapshots: Snapshots) -> Projection:
        in_modes = (self._modes @ snapshots.folded).view(complex)
        observations, pilots = snapshots.values.shape[-2:]
        return Projection(in_modes.reshape(len(in_modes), -1, observations), snapshots.energy, pilots)

    @cached_property
    def _to_paths(self) -> FloatArray:
        """The covariance of the paths' gains with the modes: (port, path, mode)."""
        by_port = (self._root @ self._modes.T).reshape(self._ports, len(self._amplitudes), -1)
        return (by_port * self._amplitudes[:, None]).astype(np.float32)

    def gains(self, filtered: ComplexArray) -> ComplexArray:
        """Return (port, path, ·) from modes (mode, ·) that are divided by their variance."""
        return (self._to_paths @ filtered.view(np.float32)).view(np.complex64)


def _diagonalise(root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues of rootᵀ·root and its eigenvectors, (mode, pilot), from the smaller of its products."""
    has_few_paths = len(root) < root.shape[1]
    eigenvalues, vectors = np.linalg.eigh(root @ root.T if has_few_paths else root.T @ root)
    weak = eigenvalues.searchsorted(WEAKEST_MODE)
    eigenvalues, vectors = eigenvalues[weak:], vectors[:, weak:]
    return eigenvalues, (vectors / np.sqrt(eigenvalues)).T @ root if has_few_paths else vectors.T
