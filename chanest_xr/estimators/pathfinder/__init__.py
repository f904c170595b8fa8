"""Pathfinder, the estimator `best`: Bayesian inference over propagation paths, from the raw pilots alone.

This file cuts a frame into *patches*, inside which the channel is smooth. `inference` estimates them, and names the
steps that follow.
"""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.phy.pilots import Lattice

if TYPE_CHECKING:
    from chanest_xr.estimators.pathfinder.inference import Inference

MOST_POSITIONS = 64
"""A frame with more pilot positions in time is filtered in several runs of slots, which keeps the cost linear."""


@dataclass(frozen=True, eq=False)
class Patches:
    """Pieces of a frame with their pilots in the same places: a bundle by a run of slots each.

    A precoder changes between them, so each has gains of its own. All have the same delays and Doppler.
    """

    lattice: Lattice
    """The pilots of one slot of a patch."""
    starts: IntArray
    """(bundle,): the first subcarrier."""
    runs: IntArray
    """(run, slot): places in the frame."""

    def cut(self, raw: ComplexArray) -> ComplexArray:
        """Return (sample, rx, patch, tx, pilot symbol, pilot) from (sample, rx, tx, pilot symbol, pilot)."""
        lattice = self.lattice
        firsts = self.starts // lattice.spacing * lattice.code_subcarriers
        pilots = np.add.outer(firsts, np.arange(lattice.subcarriers.shape[1]))
        symbols = np.add.outer(self.runs * len(lattice.symbols), np.arange(len(lattice.symbols)))
        pieces = raw[..., symbols.reshape(len(self.runs), 1, -1, 1), pilots[:, None]]
        return pieces.reshape(*raw.shape[:3], -1, *pieces.shape[-2:]).swapaxes(2, 3)

    def paste(self, pieces: ComplexArray, whole: ComplexArray) -> None:
        """Write (rx, patch, tx, symbol, subcarrier) into (rx, tx, symbol, subcarrier).

        A patch's symbols are those of its run, and then as many as the frame has ahead. The last run gives these.
        """
        symbols, width = self.lattice.shape
        in_run = symbols * self.runs.shape[1]
        for run, first in enumerate(symbols * self.runs[:, 0]):
            count = pieces.shape[3] if run == len(self.runs) - 1 else in_run
            for patch, start in enumerate(self.starts, run * len(self.starts)):
                whole[:, :, first : first + count, start : start + width] = pieces[:, patch, :, :count]


def _runs(grid: Grid) -> IntArray:
    """Return the runs of slots that are filtered together, (run, slot). The last may overlap the one before."""
    frame, lattice = grid.require_frame(), grid.pilots
    slots = len(frame.slots)
    positions = -(-len(lattice.symbols) // lattice.code_symbols)
    count = slots if frame.precoder_changes_by_slot else -(-slots // (MOST_POSITIONS // positions))
    length = -(-slots // count)
    return np.add.outer(np.minimum(length * np.arange(count), slots - length), np.arange(length))


def _patches(grid: Grid) -> list[Patches]:
    """Return the frame's patches by width, the narrower first, so that the wider are pasted over them.

    A last bundle that is short is estimated beside as many subcarriers of each other one, to share their delays.
    """
    lattice, bundles = grid.pilots, grid.require_frame().bundles
    starts = np.array([bundle.start for bundle in bundles])
    widths = np.array([bundle.stop - bundle.start for bundle in bundles])
    if (starts % lattice.spacing).any():
        raise NotApplicable(
            f"it needs the pilots in the same places of every bundle, but their step of {lattice.spacing} subcarriers "
            f"does not divide a bundle's {widths[0]}."
        )
    by_width = []
    for width in np.unique(widths).tolist():
        numerology = replace(lattice.numerology, resource_blocks=width // 12)
        narrow = replace(lattice, numerology=numerology, slot=0, cell_id=0)
        if narrow.subcarriers.shape[1] < 2:
            raise NotApplicable(f"it needs two pilots in a symbol to find delays, but {width} subcarriers hold one.")
        by_width.append(Patches(narrow, starts[widths >= width], _runs(grid)))
    return by_width


@lru_cache(maxsize=32)
def _inferences(grid: Grid) -> list["Inference"]:
    # Numba takes long to import, so only an estimate imports it.
    from chanest_xr.estimators.pathfinder.inference import Inference

    return [Inference(grid, patches) for patches in _patches(grid)]


_preparing = threading.Lock()


class Pathfinder:
    """The blind estimator `best`. It needs no training and no side information.

    It takes a whole frame and predicts the slots ahead. It serves pilots on a lattice: DM-RS, combs and superimposed
    pilots. A sample's estimate depends neither on the rest of its batch nor on the signal's scale.

    Parameters
    ----------
    templates
        Whether the TDL tables of TR 38.901 serve as a prior. Without them the estimator is `best_no_tables`.
    """

    reads = ("h_pilot",)
    needs_pilots = thread_safe = whole_frame = True

    def __init__(self, templates: bool = True) -> None:
        self.name = "best" if templates else "best_no_tables"
        self._templates = templates

    def __call__(self, observation: Observation) -> ComplexArray:
        raw = observation.pilots_by_symbol
        with _preparing:
            inferences = _inferences(observation.grid)
        rx, tx, subcarriers, symbols = observation.grid.shape
        estimates = np.empty((len(raw), rx, tx, symbols, subcarriers), np.complex64)
        # Silence gives silence, and NaN gives NaN.
        is_finite = np.isfinite(raw).all(axis=(1, 2, 3, 4))
        estimates[~is_finite] = np.nan
        for inference in inferences:
            by_patch = inference.patches.cut(raw)
            for sample in np.flatnonzero(is_finite):
                pieces = inference(by_patch[sample].astype(complex, order="C"), self._templates)
                inference.patches.paste(pieces, estimates[sample])
        return estimates.swapaxes(-1, -2)
