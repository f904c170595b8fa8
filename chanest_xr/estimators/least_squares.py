"""The dataset's two receivers, as estimators."""

from dataclasses import dataclass

from chanest_xr.arrays import ComplexArray
from chanest_xr.estimators.protocol import Observation
from chanest_xr.packing import unpack_links
from chanest_xr.phy.receivers import least_squares


@dataclass(frozen=True)
class LeastSquares:
    name: str = "ls"
    """`ls` or `denoised_ls`."""
    reads = ("h_pilot",)
    needs_pilots = thread_safe = True

    def __call__(self, observation: Observation) -> ComplexArray:
        grid = observation.grid
        packed = least_squares(self.name, grid.require_frame(), observation.h_pilot.swapaxes(1, 2))
        return unpack_links(packed, grid.tx, grid.rx)
