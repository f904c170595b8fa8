"""What the receiver's hardware does to the signal."""

from collections.abc import Callable
from dataclasses import replace

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.channels import Scenarios
from chanest_xr.phy.paths import Paths
from chanest_xr.sim.scenarios import condition_or_zero

IN_TIME: dict[str, Callable[[ComplexArray, IntArray, Scenarios], ComplexArray]] = {}
"""Impairments of the received waveform, by the name of their condition. Each acts if the recipe sets that condition.

It takes and returns the FFT windows before the noise, (sample, rx, window, time). It is also given their times in
samples, (window, time), and the samples' conditions. The label does not change.
"""


def with_frequency_offsets(paths: Paths, scenarios: Scenarios, sample_rate_hz: float) -> Paths:
    """A carrier frequency offset shifts every ray alike, so the label turns with it."""
    shifts = condition_or_zero(scenarios, "frequency_offset") / sample_rate_hz
    return replace(paths, shifts=(paths.shifts.T + shifts).T) if shifts.any() else paths
