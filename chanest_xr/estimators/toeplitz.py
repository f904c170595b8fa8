"""Diagonalises pilots whose covariance across frequency depends only on their distance.

A wide grid is taken in overlapping windows, so the work is linear in its width.
"""

import numpy as np

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.phy.pilots import Lattice

WINDOW_PILOTS = 208
WINDOW_OVERLAP = 48


def pilot_windows(pilots: Lattice) -> IntArray:
    """Return runs of an antenna's pilots, (window, pilot). Each starts on an even pilot, as a DM-RS pair does."""
    count = pilots.subcarriers.shape[1]
    if count <= WINDOW_PILOTS + WINDOW_OVERLAP:
        return np.arange(count)[None]
    width = WINDOW_PILOTS + count % 2
    windows = 1 + int(np.ceil((count - width) / (width - WINDOW_OVERLAP)))
    starts = 2 * np.linspace(0, (count - width) // 2, windows).round().astype(int)
    return np.add.outer(starts, np.arange(width))


class ToeplitzModes:
    """The eigenvectors of the covariance of a window of pilots, and what each says of the channel around it."""

    def __init__(self, pilots: Lattice, by_lag: ComplexArray, paired: bool, least_power: float = -np.inf) -> None:
        """`by_lag[d]` is the mean of h[k + d]·conj(h[k]), for negative d too. Weaker modes than the least are dropped.

        If the antenna is `paired`, its pilots also hold a channel like its own, with alternating sign.
        """
        self.windows = pilot_windows(pilots)
        firsts = pilots.subcarriers[:, 0]
        in_windows = (pilots.subcarriers[0] - firsts[0])[self.windows]
        among = by_lag[np.subtract.outer(in_windows[0], in_windows[0])]
        if paired:
            signs = (-1) ** np.arange(len(among))
            among *= 1 + np.outer(signs, signs)
        powers, vectors = np.linalg.eigh(among)
        vectors = vectors[:, powers > least_power]
        self.powers = powers[powers > least_power].clip(0)
        self._analysis = vectors.conj()

        # Every window is the first one, moved. A subcarrier takes its estimate from the window that is centred on it.
        from_first = np.arange(pilots.numerology.subcarriers) - firsts[:, None]
        centres = in_windows.mean(axis=1)
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, from_first)
        from_window = from_first - in_windows[nearest, 0]
        around = np.arange(from_window.min(), from_window.max() + 1)
        cross = by_lag[np.subtract.outer(around, in_windows[0])]
        self._synthesis = (cross @ vectors).T.astype(np.complex64, order="C")
        self._sources = nearest * len(around) + from_window - around[0]

    def analyse(self, values: ComplexArray) -> ComplexArray:
        """Return (..., row, window, mode) from pilots (..., row, pilot)."""
        windows = values[..., self.windows]
        in_modes = windows.reshape(*values.shape[:-2], -1, windows.shape[-1]) @ self._analysis
        return in_modes.reshape(*windows.shape[:-1], -1)

    def synthesise(self, filtered: ComplexArray, antenna: int) -> ComplexArray:
        """Return (..., row, subcarrier) from modes (..., row, window, mode), each divided by its variance."""
        rows = filtered.astype(np.complex64, order="C").reshape(*filtered.shape[:-3], -1, len(self.powers))
        return (rows @ self._synthesis).reshape(*filtered.shape[:-2], -1).take(self._sources[antenna], axis=-1)

    def as_partner(self, filtered: ComplexArray) -> ComplexArray:
        """Return the modes, (..., mode), from which `synthesise` gives the partner's channel."""
        signs = (-1) ** np.arange(len(self._analysis))
        return (filtered @ self._analysis.conj().T * signs) @ self._analysis
