"""From one transmitter to the receiver's FFT windows, by the cheapest method that is exact."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from chanest_xr.arrays import ComplexArray
from chanest_xr.phy.frame import Frame
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.empty_slot import EmptySlot
from chanest_xr.sim.precoded import precoded_waveforms
from chanest_xr.sim.transmitter import Sent, Transmitter
from chanest_xr.sim.waveforms import received_waveforms

_FEW_ANTENNAS = 4
"""So many are cheaper to give a waveform each than to precode each path."""


def waveforms(windows: Windows, transmitter: Transmitter, arrivals: Arrivals) -> tuple[ComplexArray, Sent]:
    """Return what arrives in the windows, (sample, rx, window, time), and what the layers sent. It serves any grid."""
    sent = transmitter.sent(windows.symbols_heard(arrivals.delays))
    has_fewer_layers = sent.grid.shape[1] < arrivals.tx
    if has_fewer_layers and arrivals.tx > _FEW_ANTENNAS and not arrivals.paths.has_delays_by_link:
        return precoded_waveforms(windows, arrivals, sent, transmitter.precoders_of), sent
    by_antenna = transmitter.precoded(sent)

    def from_antennas(some: Arrivals, antennas: range) -> ComplexArray:
        return received_waveforms(windows, some, Sent(by_antenna.grid[:, antennas.start : antennas.stop], sent.first))

    return _summed_over_links(from_antennas, arrivals), sent


def without_interference(windows: Windows, transmitter: Transmitter, arrivals: Arrivals) -> tuple[ComplexArray, Sent]:
    """Return Y = HX, (sample, rx, window, subcarrier), and what was sent. H is taken at each symbol's middle."""
    symbols, numerology = windows.symbols, windows.numerology
    sent = transmitter.sent(range(symbols[0], symbols[-1] + 1))
    response = arrivals.response(numerology.middles(symbols), transmitter.precoders(symbols[0] // numerology.symbols))
    response *= sent.at(symbols)[:, :, None]
    return response.sum(axis=1), sent


class PilotsAlone:
    """The closed form for a slot that holds only a lattice of pilots, sent straight from the antennas."""

    def __init__(self, frame: Frame, windows: Windows, turns: float) -> None:
        self._empty_slot = cache(partial(EmptySlot, frame, windows, turns))

    def __call__(self, arrivals: Arrivals) -> ComplexArray:
        """Return the received values, (sample, rx, window, kept subcarrier)."""
        return _summed_over_links(lambda some, antennas: self._empty_slot(antennas)(some), arrivals)


def _summed_over_links(propagate: Callable[[Arrivals, range], ComplexArray], arrivals: Arrivals) -> ComplexArray:
    """Apply a method that needs shared delays: to all transmit antennas at once, or else to one link at a time."""
    if not arrivals.paths.has_delays_by_link:
        return propagate(arrivals, range(arrivals.tx))
    by_rx: list[Any] = [0] * arrivals.rx
    for tx, rx, link in arrivals.each_link():
        by_rx[rx] += propagate(link, range(tx, tx + 1))
    return np.concatenate(by_rx, axis=1)
