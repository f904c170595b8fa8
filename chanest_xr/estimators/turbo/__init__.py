"""The receiver `turbo`, which learns the channel from the data as well as from the pilots.

`receiver` runs the rounds. In each, `separation` detects the layers, `channel` refits the channel, and `leakage` gives
the ISI and ICI to cancel.
"""

from dataclasses import replace

import numpy as np

from chanest_xr.arrays import ComplexArray
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.pathfinder import Pathfinder
from chanest_xr.estimators.protocol import Observation, Output
from chanest_xr.estimators.robust_mmse import RobustMmse


class Turbo:
    """The blind, iterative receiver `turbo`. It needs no training and no side information, and returns an `Output`.

    It starts from `best`, or from `robust_mmse` where that does not apply. It then treats soft data as pilots, and
    cancels inter-symbol and inter-carrier interference (ISI and ICI). With a code rate, the decoder is in the loop.
    Slots ahead, and labels without precursors, keep the estimate that it starts from.
    """

    name = "turbo"
    reads = ("h_pilot", "y_received")
    needs_pilots = needs_received = thread_safe = whole_frame = True

    def __call__(self, observation: Observation) -> Output:
        # Numba takes long to import, so only an estimate imports it.
        from chanest_xr.estimators.turbo.receiver import receive

        grid, frame = observation.grid, observation.grid.require_frame()
        if observation.raw_received is None or not frame.data_amplitude.any():
            raise NotApplicable("it learns from the data, so it needs a payload, such as payload=16qam.")
        if frame.waveform == "otfs":
            raise NotApplicable("it takes each resource element for one symbol, which OTFS's are not.")
        start = _from_pilots(replace(observation, grid=replace(grid, label="all_paths")))
        channel = start if grid.label == "all_paths" else _from_pilots(observation)
        refined, llr = receive(observation.of_slots(range(len(frame.slots))), start[..., : frame.received_symbols])
        if channel is start:
            channel[..., : frame.received_symbols] = refined
        return Output(channel, np.pad(llr, [(0, 0)] * 3 + [(0, grid.symbols - frame.received_symbols), (0, 0)]))


def _from_pilots(observation: Observation) -> ComplexArray:
    try:
        return Pathfinder()(observation)
    except NotApplicable:
        frame = observation.grid.require_frame()
        slots = [RobustMmse()(observation.of_slots([place])) for place in range(len(frame.slots))]
        held = slots[-1][..., -1:].repeat(frame.shape[0] - frame.received_symbols, axis=-1)
        return np.concatenate([*slots, held], axis=-1)
