"""The link: from samples' conditions to their labels, raw pilots and receiver estimates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, reduce

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels import ChannelSource, Scenarios
from chanest_xr.draws import Stream, complex_normal, positions
from chanest_xr.packing import pack
from chanest_xr.phy.ofdm import Ramps
from chanest_xr.phy.paths import Paths
from chanest_xr.phy.receivers import linear_receiver
from chanest_xr.recipe import Recipe
from chanest_xr.sim.arrivals import Arrivals
from chanest_xr.sim.batches import ChannelBatches
from chanest_xr.sim.empty_slot import EmptySlot
from chanest_xr.sim.grids import GridWriter
from chanest_xr.sim.loaded_slot import LoadedSlot
from chanest_xr.sim.plain_slot import PlainSlot
from chanest_xr.sim.polynomials import nodes_for
from chanest_xr.sim.scenarios import condition_or_zero
from chanest_xr.sim.slot import Propagation, Slot
from chanest_xr.sim.timing import TimingRule

Arrays = Mapping[str, np.ndarray]
"""Packed tensors and measured values by name, each with the sample first."""


class Simulator:
    """Simulates any sample of one recipe. It holds only tables, so threads may share it."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        numerology = self._numerology = recipe.numerology
        pilots = recipe.pilot_pattern
        slot = self.slot = Slot(pilots, recipe.payload, recipe.receiver.cp_fraction)
        self._batches = ChannelBatches(recipe.sources.values(), recipe.payload != "none")
        self._timing = TimingRule(recipe)
        self._receiver = linear_receiver(recipe.receiver.input, pilots)

        self._turns_per_window = recipe.greatest_shift_hz / numerology.spacing_hz
        self._nodes = nodes_for(self._turns_per_window)
        in_windows = np.add.outer(slot.window_starts, self._nodes.points * numerology.fft_size)
        self._times = np.concatenate([numerology.symbol_middles, in_windows.ravel()])

        self._noise_positions = positions(
            Stream.NOISE, rx=recipe.antennas.rx, symbol=slot.symbols, subcarrier=slot.subcarriers
        )
        self._pilot_inverses = np.ascontiguousarray(pilots.values().conj().swapaxes(0, 1)[None, None], np.complex64)

    def __call__(self, scenarios: Scenarios, out: Arrays) -> None:
        """Fill the first rows of the recipe's tensors, and of `nmse`, `correlation` and `timing_offset`."""
        for rows, paths in self._batches(scenarios):
            self.transmit(paths, scenarios[rows], out, rows)

    def transmit(self, paths: Paths, scenarios: Scenarios, out: Arrays, rows: IntArray) -> None:
        """Send one slot through each channel, and fill some ascending rows."""
        paths = self._with_frequency_offsets(paths, scenarios)
        offsets = self._timing(paths)
        timing_errors = condition_or_zero(scenarios, "timing_error")
        arrivals = self._arrivals(paths, scenarios["seed"], offsets + timing_errors)
        received, sent = self._propagate_by_link(arrivals) if paths.has_delays_by_link else self._propagation(arrivals)
        received = self.noise(scenarios) + received

        out["timing_offset"][rows] = offsets
        h_pilot = self._raw_pilots(received)
        out["h_pilot"][rows] = pack(h_pilot, antenna_axes=2).reshape(len(rows), *out["h_pilot"].shape[1:])
        if self.slot.is_loaded:
            out["y_received"][rows] = pack(received, antenna_axes=1)
            out["x_sent"][rows] = pack(sent, antenna_axes=1)
        writer = GridWriter(self._receiver, out["h_true"], out["h_input"])
        quality = writer.write(rows, self._label(arrivals, timing_errors), h_pilot.reshape(*h_pilot.shape[:3], -1))
        out["nmse"][rows], out["correlation"][rows] = quality

    def noise(self, scenarios: Scenarios) -> ComplexArray:
        """Draw the noise on the slot's symbols and subcarriers, shaped (sample, rx, symbol, subcarrier).

        White noise stays white through the FFT and windows do not overlap, so adding it afterwards is exact.
        """
        variances = 10 ** (scenarios["snr"] / -10)[:, None, None, None]
        return complex_normal(scenarios["seed"], Stream.NOISE, self._noise_positions, variances, single=True)

    def _with_frequency_offsets(self, paths: Paths, scenarios: Scenarios) -> Paths:
        shifts = condition_or_zero(scenarios, "frequency_offset") / self._numerology.sample_rate_hz
        return replace(paths, shifts=(paths.shifts.T + shifts).T) if shifts.any() else paths

    def _arrivals(self, paths: Paths, seeds: IntArray, clocks: FloatArray) -> Arrivals:
        """Return the paths as receivers see them whose clocks are late by `clocks` samples."""
        antennas = (self.recipe.antennas.tx, self.recipe.antennas.rx)
        if paths.has_delays_by_link:
            links = paths.amplitudes.shape[2]
            seeds = seeds.repeat(links)
            clocks = clocks.repeat(links)
            antennas = (1, 1)
        paths = paths.with_shared_delays()
        delays = np.where(paths.is_used, paths.delays - clocks[:, None], 0)
        gains = paths.gains(clocks[:, None] + self._times).reshape(*delays.shape, *antennas, -1)
        symbols = self._numerology.symbols
        in_windows = gains[..., symbols:].reshape(*gains.shape[:-1], len(self.slot.symbols), -1)
        ramps = Ramps.of(delays, self._numerology, self.slot.pilots.spacing)
        return Arrivals(seeds, delays, paths.is_used, ramps, gains[..., :symbols], in_windows)

    def _propagation_from(self, antennas: IntArray) -> Propagation:
        if not self.recipe.interference:
            return PlainSlot(self.slot, antennas)
        if self.slot.is_loaded:
            return LoadedSlot(self.slot, antennas, self._nodes)
        return EmptySlot(self.slot, antennas, self._nodes, self._turns_per_window)

    @cached_property
    def _propagation(self) -> Propagation:
        return self._propagation_from(np.arange(self.recipe.antennas.tx))

    @cached_property
    def _propagation_by_antenna(self) -> list[Propagation]:
        return [self._propagation_from(np.array([antenna])) for antenna in range(self.recipe.antennas.tx)]

    def _propagate_by_link(self, links: Arrivals) -> tuple[ComplexArray, ComplexArray]:
        """Act as a `Propagation` on arrivals that have one row for each link of each sample."""
        rx = self.recipe.antennas.rx
        rows = np.arange(len(links.seeds)).reshape(-1, self.recipe.antennas.tx, rx)
        each = [propagate(links[rows[:, tx].ravel()]) for tx, propagate in enumerate(self._propagation_by_antenna)]
        received = reduce(np.add, (received for received, _ in each))
        sent = np.concatenate([sent[::rx] for _, sent in each], axis=1)
        return received.reshape(len(rows), rx, *received.shape[2:]), sent

    def _raw_pilots(self, received: ComplexArray) -> ComplexArray:
        """Return the received over the sent pilots, shaped (sample, tx, rx, pilot symbol, pilot)."""
        at_pilots = received.take(self.slot.pilot_rows, axis=2).take(self.slot.pilot_columns, axis=3)
        return (at_pilots * self._pilot_inverses).transpose(0, 3, 1, 2, 4)

    def _label(self, arrivals: Arrivals, timing_errors: FloatArray) -> Arrivals:
        if self.recipe.label == "all_paths":
            return arrivals
        # Precursors count from the timing offset, so that a timing error moves the label and never empties it.
        earliest = -self._numerology.normal_prefix / 2 - timing_errors
        kept = arrivals.delays.reshape(len(earliest), -1) >= earliest[:, None]
        return replace(arrivals, at_middles=arrivals.at_middles * kept.reshape(*arrivals.delays.shape, 1, 1, 1))


@lru_cache(maxsize=4)
def _simulator(recipe: Recipe, *_sources: ChannelSource) -> Simulator:
    return Simulator(recipe)


def simulator_for(recipe: Recipe) -> Simulator:
    """Return the recipe's simulator. A process makes it once, and again if another source is registered."""
    return _simulator(recipe, *recipe.sources.values())
