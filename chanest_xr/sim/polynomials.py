"""Short polynomials that stand for smooth functions: a gain within one FFT window, a tone within one sample."""

from dataclasses import dataclass
from functools import cached_property
from math import factorial

import numpy as np

from chanest_xr.arrays import FloatArray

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

    @cached_property
    def _taylor(self) -> FloatArray:
        """(power, order·node): the series about ½ of each node's antiderivative and of all its derivatives."""
        series = [np.polynomial.polynomial.polyint(self.to_powers.T)]
        for _ in self.points:
            series.append(np.roll(series[-1] * np.arange(len(self) + 1)[:, None], -1, axis=0))
        return np.concatenate(series, axis=1)

    def integral_and_derivatives(self, x: FloatArray) -> FloatArray:
        """Return each node's weight in the antiderivative, the value and each derivative at x: (..., order, node)."""
        powers = np.vander(x.ravel() - 0.5, len(self) + 1, increasing=True)
        return (powers @ self._taylor).astype(np.float32).reshape(*x.shape, len(self) + 1, len(self))


def nodes_for(turns: float) -> Nodes:
    """Return enough nodes to interpolate, within `TOLERANCE`, a phasor that makes `turns` turns over the interval."""
    count = 1
    while 2 * (np.pi * turns / 2) ** count / factorial(count) > TOLERANCE:
        count += 1
    centred = -0.5 * np.cos(np.pi * (np.arange(count) + 0.5) / count)
    return Nodes(centred + 0.5, np.linalg.inv(np.vander(centred, increasing=True)).T)
