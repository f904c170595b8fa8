"""From samples' conditions to their tensors: precode, propagate each cell's signal, sum, demodulate and add noise."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.channels import ChannelSource, Scenarios
from chanest_xr.draws import Stream, bits, complex_normal, positions
from chanest_xr.metrics import nmse_and_correlation
from chanest_xr.packing import pack
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.ofdm import to_time
from chanest_xr.phy.paths import Paths
from chanest_xr.phy.pilots import Lattice
from chanest_xr.phy.receivers import least_squares, linear_receiver
from chanest_xr.recipe import Recipe, physics
from chanest_xr.sim import link
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.batches import ChannelBatches
from chanest_xr.sim.grids import GridWriter
from chanest_xr.sim.impairments import IN_TIME, with_frequency_offsets
from chanest_xr.sim.polynomials import nodes_for
from chanest_xr.sim.scenarios import condition_or_zero
from chanest_xr.sim.timing import TimingRule
from chanest_xr.sim.transmitter import Sent, Transmitter

Arrays = Mapping[str, np.ndarray]
"""Packed tensors and measured values by name, each with the sample first."""
_NOISE_SYMBOLS_A_SLOT = 16


class Cell(NamedTuple):
    """A transmitter, with its channels to some rows of a batch."""

    transmitter: Transmitter
    arrivals: Arrivals
    rows: IntArray | slice = slice(None)


def draw_noise(scenarios: Scenarios, rx: int, slot: int, symbols: IntArray, subcarriers: IntArray) -> ComplexArray:
    """Return the noise on some of a slot's resource elements, shaped (sample, rx, symbol, subcarrier).

    White noise stays white through the FFT and windows do not overlap, so adding it afterwards is exact.
    """
    drawn_at = positions(Stream.NOISE, rx=rx, symbol=slot * _NOISE_SYMBOLS_A_SLOT + symbols, subcarrier=subcarriers)
    variances = 10 ** (scenarios["snr"] / -10)[:, None, None, None]
    return complex_normal(scenarios["seed"], Stream.NOISE, drawn_at, variances, single=True)


def interfering_scenarios(scenarios: Scenarios) -> Scenarios:
    """Return the samples' conditions with the interferer's seeds. Their own seeds stay, as `user_seed`."""
    theirs = np.empty(len(scenarios), [*scenarios.dtype.descr, ("user_seed", np.int64)])
    theirs[list(scenarios.dtype.names or ())] = scenarios
    theirs["user_seed"] = scenarios["seed"]
    theirs["seed"] = bits(scenarios["seed"], Stream.INTERFERER, np.zeros((), int)) >> np.uint64(11)
    return theirs


class _SlotReceiver:
    """Demodulates the received slot with one number."""

    def __init__(self, recipe: Recipe, slot: int) -> None:
        self._recipe = recipe
        self._slot = slot
        frame = recipe.sent_frame
        numerology, pilots = frame.numerology, frame.pilots.in_slot(slot)
        self._impairments = [impair for name, impair in IN_TIME.items() if name in recipe.conditions]
        needs_waveforms = frame.payload != "none" or frame.precoding or recipe.interferer or self._impairments
        has_closed_form = recipe.interference and isinstance(pilots, Lattice) and not needs_waveforms

        self._symbols = np.array(list(pilots.rows)) if frame.payload == "none" else np.arange(numerology.symbols)
        subcarriers = np.arange(numerology.subcarriers)
        if has_closed_form and isinstance(pilots, Lattice):
            subcarriers = pilots.group_subcarriers.ravel()
        turns = recipe.greatest_shift_hz / numerology.spacing_hz
        numbers = slot * numerology.symbols + self._symbols
        self._windows = Windows(numerology, numbers, subcarriers, recipe.receiver.cp_fraction, nodes_for(turns))
        self._pilots_alone = link.PilotsAlone(frame, self._windows, turns) if has_closed_form else None

        places = np.zeros(pilots.shape, np.int64)
        places[np.ix_(self._symbols, subcarriers)] = np.arange(numbers.size * subcarriers.size).reshape(
            len(numbers), -1
        )
        self._pilot_places = places[pilots.pilot_symbols, pilots.pilot_subcarriers]
        self._pilot_inverses = (1 / pilots.pilot_values).astype(np.complex64)[None, None]

    def __call__(self, cells: list[Cell], scenarios: Scenarios) -> tuple[ComplexArray, Sent | None]:
        """Return the received values, (sample, rx, window, kept subcarrier), and what the first cell sent."""
        received, sent = (
            (self._pilots_alone(cells[0].arrivals), None) if self._pilots_alone else self._sum(cells, scenarios)
        )
        noise = draw_noise(scenarios, self._recipe.antennas.rx, self._slot, self._symbols, self._windows.subcarriers)
        return noise + received, sent

    def _sum(self, cells: list[Cell], scenarios: Scenarios) -> tuple[ComplexArray, Sent]:
        windows, is_exact = self._windows, self._recipe.interference
        propagate = link.waveforms if is_exact else link.without_interference
        ours, *others = cells
        signal, sent = propagate(windows, ours.transmitter, ours.arrivals)
        for other in others:
            signal[other.rows] += propagate(windows, other.transmitter, other.arrivals)[0]
        if not is_exact and not self._impairments:
            return signal, sent

        size = windows.numerology.fft_size
        waveforms = signal if is_exact else to_time(signal * windows.slope, size)
        for impair in self._impairments:
            waveforms = impair(waveforms, np.add.outer(windows.starts, np.arange(size)), scenarios)
        return windows.demodulate(waveforms), sent

    def raw_pilots(self, received: ComplexArray) -> ComplexArray:
        """Return the received over the sent pilots, shaped (sample, layer, rx, pilot)."""
        at_pilots = received.reshape(*received.shape[:2], -1).take(self._pilot_places, axis=2)
        return (at_pilots * self._pilot_inverses).swapaxes(1, 2)


class Simulator:
    """Simulates any sample of one recipe. It holds only tables, so threads may share it."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        frame = self._frame = recipe.sent_frame
        is_loaded = frame.payload != "none" or recipe.interferer is not None
        self._batches = ChannelBatches(recipe.sources.values(), len(frame.slots + frame.ahead), is_loaded)
        self._timing = TimingRule(recipe)
        self._receivers = [_SlotReceiver(recipe, slot) for slot in frame.slots]

    def __call__(self, scenarios: Scenarios, out: Arrays) -> None:
        """Fill the first rows of the recipe's tensors, and of `nmse`, `correlation` and `timing_offset`."""
        for rows, paths in self._batches(scenarios):
            self.transmit(paths, scenarios[rows], out, rows)

    def transmit(self, paths: Paths, scenarios: Scenarios, out: Arrays, rows: IntArray) -> None:
        """Send one frame through each channel, and fill some ascending rows."""
        paths = with_frequency_offsets(paths, scenarios, self._frame.numerology.sample_rate_hz)
        offsets = out["timing_offset"][rows] = self._timing(paths)
        clocks = offsets + condition_or_zero(scenarios, "timing_error")
        ours = self._cell(self._frame, paths, scenarios, clocks)
        h_pilot = self._receive([ours, *self._interfering_cells(scenarios, clocks)], scenarios, out, rows)
        out["h_pilot"][rows] = pack(h_pilot, antenna_axes=2)

        is_plain = self._frame.waveform == "ofdm" and self._frame.precoding is None and not paths.has_delays_by_link
        is_one_whole_slot = self._frame.scored.sum() == len(self._frame.scored) == self._frame.slot_symbols
        write = self._write_grids_in_place if is_plain and is_one_whole_slot else self._write_grids
        out["nmse"][rows], out["correlation"][rows] = write(ours, h_pilot, scenarios, out, rows)

    def _cell(self, frame: Frame, paths: Paths, scenarios: Scenarios, clocks: FloatArray) -> Cell:
        spacing = frame.pilots.spacing if isinstance(frame.pilots, Lattice) else 12
        arrivals = Arrivals(paths, clocks, self._recipe.antennas.rx, frame.numerology, spacing)
        return Cell(Transmitter(frame, scenarios["seed"], arrivals), arrivals)

    @cached_property
    def _interferer(self) -> tuple[Frame, ChannelBatches]:
        sources = self._recipe.sources_for(physics.interfering_channels(self._recipe))
        return physics.interfering_frame(self._recipe), ChannelBatches(sources.values(), 1, is_loaded=True)

    def _interfering_cells(self, scenarios: Scenarios, clocks: FloatArray) -> list[Cell]:
        if self._recipe.interferer is None:
            return []
        frame, batches = self._interferer
        theirs = interfering_scenarios(scenarios)
        amplitudes = 10 ** ((scenarios["inr"] - scenarios["snr"]) / 20)
        cells = []
        for rows, paths in batches(theirs):
            paths = replace(paths, amplitudes=paths.amplitudes * amplitudes[rows, None, None, None])
            paths = with_frequency_offsets(paths, theirs[rows], frame.numerology.sample_rate_hz)
            cells.append(self._cell(frame, paths, theirs[rows], clocks[rows])._replace(rows=rows))
        return cells

    def _receive(self, cells: list[Cell], scenarios: Scenarios, out: Arrays, rows: IntArray) -> ComplexArray:
        """Write the received and the sent grid, if there is a payload. Return the raw pilots of all slots."""
        frame, h_pilot = self._frame, []
        for place, receiver in enumerate(self._receivers):
            received, sent = receiver(cells, scenarios)
            h_pilot.append(receiver.raw_pilots(received))
            if sent and frame.payload != "none":
                symbols = frame.symbols_of(place)
                out["y_received"][rows, :, symbols] = pack(received, antenna_axes=1)
                out["x_sent"][rows, :, symbols] = pack(sent.at(frame.symbol_numbers[symbols]), antenna_axes=1)
        for name in out.keys() & {"y_received", "x_sent"}:
            out[name][rows, :, frame.received_symbols :] = 0
        return np.concatenate(h_pilot, axis=-1)

    def _earliest_in_label(self, scenarios: Scenarios) -> FloatArray | None:
        if self._recipe.label == "all_paths":
            return None
        # Precursors count from the timing offset, so that a timing error moves the label and never empties it.
        return -self._frame.numerology.normal_prefix / 2 - condition_or_zero(scenarios, "timing_error")

    def _write_grids(
        self, cell: Cell, h_pilot: ComplexArray, scenarios: Scenarios, out: Arrays, rows: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Write the input and the label, and return the input's NMSE and correlation."""
        frame, earliest = self._frame, self._earliest_in_label(scenarios)
        h_input = least_squares(self._recipe.receiver.input, frame, h_pilot, 10 ** (scenarios["snr"] / -10))
        h_true = np.empty_like(h_input)
        for place, slot in enumerate(frame.slots + frame.ahead):
            symbols = frame.symbols_of(place)
            response = cell.arrivals.response(frame.symbol_middles[symbols], cell.transmitter.precoders(slot), earliest)
            response = response.reshape(len(rows), -1, *response.shape[3:])
            h_true[:, 0::2, symbols], h_true[:, 1::2, symbols] = response.real, response.imag
        out["h_input"][rows], out["h_true"][rows] = h_input, h_true
        if frame.scored.all():
            return nmse_and_correlation(h_input, h_true)
        return nmse_and_correlation(h_input.compress(frame.scored, axis=2), h_true.compress(frame.scored, axis=2))

    def _write_grids_in_place(
        self, cell: Cell, h_pilot: ComplexArray, scenarios: Scenarios, out: Arrays, rows: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Do the same with less memory traffic, for one whole slot and a channel that is smooth across the band."""
        gains = cell.arrivals.gains(self._frame.symbol_middles, self._earliest_in_label(scenarios))
        receiver = linear_receiver(self._recipe.receiver.input, self._frame.pilots, self._frame.shape[1])
        return GridWriter(receiver, out["h_true"], out["h_input"]).write(rows, cell.arrivals, gains, h_pilot)


@lru_cache(maxsize=4)
def _simulator(recipe: Recipe, *_sources: ChannelSource) -> Simulator:
    return Simulator(recipe)


def simulator_for(recipe: Recipe) -> Simulator:
    """Return the recipe's simulator. A process makes it once, and again if another source is registered."""
    return _simulator(recipe, *recipe.sources.values())
