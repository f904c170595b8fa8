"""The dataset's two receivers, as estimators."""

from dataclasses import dataclass

import numpy as np

from chanest_xr.arrays import ComplexArray
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.packing import unpack_links
from chanest_xr.phy.receivers import least_squares, linear_receiver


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

    def flops_on(self, grid: Grid) -> int:
        """Return one sample's FLOPs: four for each real weight that is not zero, or those of OTFS's two transforms."""
        frame = grid.require_frame()
        if frame.waveform == "otfs":
            elements = grid.subcarriers * grid.symbols
            return round(2 * 5 * grid.rx * grid.tx * elements * np.log2(elements))
        receiver = linear_receiver(self.name, frame.pilots.in_slot(0), frame.bundles[0].stop)
        time_weights = grid.tx * grid.subcarriers * int(np.count_nonzero(receiver.across_time))
        return 4 * grid.rx * len(frame.slots) * (receiver.frequency_weights + time_weights)
