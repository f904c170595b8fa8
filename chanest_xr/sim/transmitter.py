"""What one cell sends to a batch of samples: its pilots and data, and its precoders."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.draws import Stream, bits, complex_normal, positions, uniform
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.modulation import constellation
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.phy.precoding import CODEBOOK_CHOICES, Precoders, Precoding, eigen_precoders
from chanest_xr.sim.arrivals import Arrivals

# These keep the draws' positions positive before slot 0.
_SYMBOL_ORIGIN = 1024
_SLOT_ORIGIN = 16


class Sent(NamedTuple):
    """Consecutive symbols."""

    grid: ComplexArray
    """(sample, layer or antenna, symbol, subcarrier)."""
    first: int
    """The number of the first symbol."""

    def at(self, symbols: IntArray) -> ComplexArray:
        return self.grid.take(symbols - self.first, axis=2)


@lru_cache(maxsize=32)
def _pilot_grid(pilots: PilotPattern, slot: int) -> ComplexArray:
    return pilots.in_slot(slot).grid().astype(np.complex64)


class Transmitter:
    """With a payload, the slots around and between the frame's own are sent too. Without one, they are empty."""

    def __init__(self, frame: Frame, seeds: IntArray, arrivals: Arrivals) -> None:
        self._frame = frame
        self._seeds = seeds
        self._arrivals = arrivals
        self._otfs_frames: dict[int, ComplexArray] = {}
        self._precoders: dict[int, Precoders] = {}

    def sent(self, symbols: range) -> Sent:
        """Return what the layers send."""
        frame = self._frame
        if frame.payload == "none":
            grid = np.zeros((len(self._seeds), frame.layers, len(symbols), frame.shape[1]), np.complex64)
        else:
            grid = self._otfs_data(symbols) if frame.waveform == "otfs" else self._data(symbols)
        for row, symbol in enumerate(symbols):
            slot, within = divmod(symbol, frame.slot_symbols)
            if within in frame.pilots.rows and (frame.payload != "none" or slot in frame.slots):
                grid[:, :, row] += _pilot_grid(frame.pilots, slot)[:, within]
        return Sent(grid, symbols.start)

    def precoded(self, sent: Sent) -> Sent:
        """Return what the antennas send, from what the layers do."""
        if self._frame.precoding is None:
            return sent
        slots = (sent.first + np.arange(sent.grid.shape[2])) // self._frame.slot_symbols
        by_slot = [
            self.precoders_of(slot).of_grid(sent.grid[:, :, slots == slot]) for slot in np.unique(slots).tolist()
        ]
        return Sent(np.concatenate(by_slot, axis=2), sent.first)

    def data_symbols(self, symbols: range) -> ComplexArray:
        """Draw a point of the constellation for every element, (sample, layer, symbol, subcarrier)."""
        frame, numbers = self._frame, np.array(symbols)
        points = constellation(frame.payload)
        drawn_at = positions(
            Stream.PAYLOAD, tx=frame.layers, symbol=numbers + _SYMBOL_ORIGIN, subcarrier=frame.shape[1]
        )
        return points.take(bits(self._seeds, Stream.PAYLOAD, drawn_at).view(np.int64) & (len(points) - 1))

    def _data(self, symbols: range) -> ComplexArray:
        data = self.data_symbols(symbols)
        data *= self._frame.pilots.data_amplitude.take(symbols, axis=0, mode="wrap")
        return data

    def _otfs_data(self, symbols: range) -> ComplexArray:
        """Each symbol is one of a frame that is spread as a whole."""
        length = self._frame.received_symbols
        rows = []
        for number, within in (divmod(symbol, length) for symbol in symbols):
            if number not in self._otfs_frames:
                self._otfs_frames[number] = self._frame.spread(
                    self._data(range(number * length, (number + 1) * length))
                )
            rows.append(self._otfs_frames[number][:, :, within])
        return np.stack(rows, axis=2)

    def precoders(self, slot: int) -> Precoders | None:
        return self.precoders_of(slot) if self._frame.precoding else None

    def precoders_of(self, slot: int) -> Precoders:
        """Return a slot's precoders, of a transmitter that precodes."""
        precoding = self._frame.precoding
        assert precoding is not None
        slot = 0 if precoding.held else slot
        if slot not in self._precoders:
            choose = self._from_codebook if precoding.kind == "random" else self._from_channel
            matrices = choose(precoding, slot).astype(np.complex64)
            self._precoders[slot] = Precoders(matrices, precoding.bundle, self._frame.shape[1])
        return self._precoders[slot]

    def _positions(self, slot: int, count: int) -> IntArray:
        """Return where each bundle's numbers are drawn, (bundle, number)."""
        slots, bundles = np.array([slot + _SLOT_ORIGIN]), len(self._frame.bundles)
        return positions(Stream.PRECODER, slot=slots, bundle=bundles, number=count)[0]

    def _from_codebook(self, precoding: Precoding, slot: int) -> ComplexArray:
        return precoding.from_codebook(uniform(self._seeds, Stream.PRECODER, self._positions(slot, CODEBOOK_CHOICES)))

    def _from_channel(self, precoding: Precoding, slot: int) -> ComplexArray:
        start = self._frame.numerology.starts(np.array(slot * self._frame.slot_symbols))
        response = _precise_response(self._arrivals, start)
        by_bundle = [response[..., bundle].reshape(*response.shape[:2], -1) for bundle in self._frame.bundles]
        covariances = np.stack([columns.conj() @ columns.swapaxes(1, 2) for columns in by_bundle], axis=1)
        drawn_at = self._positions(slot, precoding.layers * precoding.antennas)
        references = complex_normal(self._seeds, Stream.PRECODER, drawn_at.reshape(len(drawn_at), -1, precoding.layers))
        return eigen_precoders(covariances, references)


def _precise_response(arrivals: Arrivals, time: FloatArray) -> ComplexArray:
    """Return (sample, tx, rx, subcarrier) in double precision, which eigenvectors need to agree on every machine."""
    paths, numerology = arrivals.paths, arrivals.numerology
    if paths.has_delays_by_link:
        by_link = np.concatenate([_precise_response(link, time) for _, _, link in arrivals.each_link()], axis=1)
    else:
        times = (arrivals.clocks + time)[:, None, None, None]
        gains = paths.combine(np.exp(2j * np.pi * paths.shifts[..., None] * times))[..., 0]
        ramps = np.exp(-2j * np.pi * np.multiply.outer(arrivals.delays, numerology.bins / numerology.fft_size))
        by_link = gains.swapaxes(1, 2) @ ramps
    return by_link.reshape(len(arrivals), arrivals.tx, arrivals.rx, -1)
