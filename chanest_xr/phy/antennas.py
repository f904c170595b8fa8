"""Uniform arrays, what they pick up of a ray (TR 38.901, 7.3), and TDL's correlation (TS 38.101-4, B.2.3.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray

_STEPS = 1024
_STEP_PHASORS = np.exp(2j * np.pi * np.arange(_STEPS) / _STEPS)


def precise_phasors(turns: FloatArray) -> ComplexArray:
    """Return exp(j2π·turns) to 1e-14, faster than `np.exp` does: a table's entry, turned on by a short series."""
    angle = turns * _STEPS
    nearest = np.rint(angle)
    angle -= nearest
    angle *= 2 * np.pi / _STEPS
    square = angle * angle
    phasors = np.empty(turns.shape, complex)
    phasors.real = 1 + square * (square / 24 - 1 / 2)
    phasors.imag = angle * (1 - square / 6)
    phasors *= _STEP_PHASORS.take(nearest.astype(np.int64) & (_STEPS - 1))
    return phasors


def direction(azimuth: FloatArray, zenith: FloatArray | float) -> FloatArray:
    """Return unit vectors, (..., 3), for angles in radians."""
    return direction_of_phasors(np.exp(1j * azimuth), np.exp(1j * np.asarray(zenith)))


def direction_of_phasors(azimuth: ComplexArray, zenith: ComplexArray) -> FloatArray:
    """Return unit vectors, (..., 3), for angles given as exp(j·angle)."""
    vectors = np.empty((*np.broadcast(azimuth, zenith).shape, 3))
    vectors[..., 0] = zenith.imag * azimuth.real
    vectors[..., 1] = zenith.imag * azimuth.imag
    vectors[..., 2] = zenith.real
    return vectors


def _line_of_phasors(turns: FloatArray, count: int, centred: bool) -> ComplexArray:
    """Return the phases of equally spaced elements, (..., element, ray), from the step between two, (..., ray)."""
    phasors = np.empty((*turns.shape[:-1], count, turns.shape[-1]), complex)
    if count == 1:
        phasors[...] = 1
        return phasors
    half_step = precise_phasors(turns / 2)
    step = half_step * half_step
    phasors[..., 0, :] = half_step.conj() ** (count - 1) if centred else 1
    for element in range(1, count):
        np.multiply(phasors[..., element - 1, :], step, out=phasors[..., element, :])
    return phasors


@dataclass(frozen=True)
class AntennaArray:
    """An upright array in the y-z plane. Antennas are numbered along a row, then by row, then by polarisation."""

    rows: int
    columns: int
    spacing_wavelengths: float
    slants_deg: tuple[float, ...] = (0,)
    """Each polarisation's angle from the vertical."""
    facing: int = 1
    """1 if it faces azimuth 0, and −1 if it faces azimuth 180°."""
    directional: bool = False
    """Whether its elements have the pattern of Table 7.3-1. Otherwise they are isotropic."""

    @property
    def antennas(self) -> int:
        return self.rows * self.columns * len(self.slants_deg)

    @cached_property
    def fields(self) -> FloatArray:
        """(polarisation, 2): the response to the vertical and the horizontal field (7.3.2, model 2)."""
        slants = np.radians(self.slants_deg)
        return np.stack([np.cos(slants), np.sin(slants)], axis=-1)

    def steering(self, directions: FloatArray, *, centred: bool = True) -> ComplexArray:
        """Return each element's phase, (..., element, ray), for rays along unit vectors shaped (..., ray, 3).

        Phases are relative to the array's centre, or else to its first element.
        """
        along_row = _line_of_phasors(self.facing * self.spacing_wavelengths * directions[..., 1], self.columns, centred)
        if self.rows == 1:
            return along_row
        by_row = _line_of_phasors(self.spacing_wavelengths * directions[..., 2], self.rows, centred)
        phases = by_row[..., :, None, :] * along_row[..., None, :, :]
        return phases.reshape(*directions.shape[:-2], -1, directions.shape[-2])

    def element_power(self, directions: FloatArray) -> FloatArray | float:
        """Return an element's linear power gain for rays along unit vectors shaped (..., 3)."""
        if not self.directional:
            return 1.0
        off_axis_deg = np.degrees(np.arctan2(directions[..., 1], self.facing * directions[..., 0]))
        elevation_deg = np.degrees(np.arcsin(directions[..., 2].clip(-1, 1)))
        loss_db = np.minimum(12 * (off_axis_deg / 65) ** 2 + 12 * (elevation_deg / 65) ** 2, 30)
        return 10 ** ((8 - loss_db) / 10)


# The correlation between the outermost antennas: (transmit, receive).
LEVELS = {"low": (0.0, 0.0), "medium": (0.3, 0.9), "high": (0.9, 0.9)}
# What stands for the level where none applies: with one link, and where arrays or a file give the links.
SINGLE_LINK = "siso"
FROM_GEOMETRY = "geometry"


def side_correlation(antennas: int, outermost: float) -> FloatArray:
    """Return the correlation matrix of one end's antennas."""
    position = np.arange(antennas) / max(antennas - 1, 1)
    return outermost ** (np.subtract.outer(position, position) ** 2)


def square_root(matrix: FloatArray) -> FloatArray:
    # Cholesky fails on eight highly correlated antennas. The symmetric root is also the same on every machine,
    # whichever signs the eigenvectors come with.
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T
