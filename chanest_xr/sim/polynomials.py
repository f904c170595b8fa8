"""Short polynomials that stand for smooth functions: a gain within one FFT window, a tone within one sample."""

from dataclasses import dataclass
from math import factorial

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray

TOLERANCE = 3e-5
"""The error allowed to each approximation, relative to the signal: −90 dB."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """Chebyshev nodes on the interval from 0 to 1."""

    points: FloatArray
    to_powers: FloatArray
    """(node, power): turns values at the nodes into the coefficients of (x − ½)^power."""

    def __len__(self) -> int:
        return len(self.points)

    def weights(self, x: FloatArray) -> FloatArray:
        """Return each node's weight, (..., node), in the interpolated value at x."""
        return (np.asarray(x)[..., None] - 0.5) ** np.arange(len(self)) @ self.to_powers.T


def nodes_for(turns: float) -> Nodes:
    """Return enough nodes to interpolate, within `TOLERANCE`, a phasor that makes `turns` turns over the interval."""
    count = 1
    while 2 * (np.pi * turns / 2) ** count / factorial(count) > TOLERANCE:
        count += 1
    centred = -0.5 * np.cos(np.pi * (np.arange(count) + 0.5) / count)
    return Nodes(centred + 0.5, np.linalg.inv(np.vander(centred, increasing=True)).T)


def integral_and_derivatives(powers: ComplexArray, x: FloatArray) -> ComplexArray:
    """Return the antiderivative, the value and every derivative at x of Σ_d powers[d]·(x − ½)^d, along axis 0."""
    count, centred = len(powers), (x - 0.5).astype(np.complex64)
    # Repeated synthetic division moves the antiderivative's Taylor series from ½ to x.
    series = np.zeros((count + 1, *powers.shape[1:]), np.complex64)
    along_first_axis = (-1,) + (1,) * (powers.ndim - 1)
    series[1:] = powers / np.arange(1, count + 1, dtype=np.float32).reshape(along_first_axis)
    for low in range(count):
        for degree in range(count - 1, low - 1, -1):
            series[degree] += centred * series[degree + 1]
    return series * np.array([factorial(order) for order in range(count + 1)], np.float32).reshape(along_first_axis)
