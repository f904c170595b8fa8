"""Bit and block errors of a receiver's LLRs, or of the standard equaliser with an estimate. That is told the SNR."""

from functools import cached_property
from numbers import Integral

import numpy as np
import xarray as xr

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.dataset.observations import received_rows
from chanest_xr.dataset.streaming import Block
from chanest_xr.errors import DataError
from chanest_xr.estimators.detecting import equalizer_for
from chanest_xr.estimators.protocol import Grid
from chanest_xr.packing import unpack
from chanest_xr.phy.coding.decoder import CodedPayload, Decoder
from chanest_xr.phy.coding.transport import TransportBlock
from chanest_xr.phy.demapping import data_order, demap, wrong_bits
from chanest_xr.phy.equalization import Equalized
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.modulation import BITS_PER_SYMBOL, bits_of, decide


def _check_harq(harq: int, frame: Frame, code_rate: float | None) -> None:
    if not isinstance(harq, Integral) or isinstance(harq, bool) or harq < 1:
        raise DataError(f"harq is {harq!r}, but must be the most tries of a block, a whole number from 1.")
    if code_rate is None:
        raise DataError("harq needs a code. Give code_rate or mcs.")
    if frame.waveform == "otfs":
        raise DataError("harq does not go with waveform=otfs, whose whole frame carries one block.")
    if frame.ahead:
        raise DataError("harq does not go with frame.ahead. Leave one of them out.")
    if harq > len(frame.slots):
        raise DataError(f"harq={harq} needs a slot for each try, but frame.slots is {len(frame.slots)}. Raise that.")


class Detector:
    """Scores receivers by the data that they let through. It holds only settings, so threads may share it."""

    names = ("y_received", "x_sent", "snr")

    def __init__(
        self, dataset: xr.Dataset, grid: Grid, code_rate: float | None, harq: int | None, equalizer: str | None
    ) -> None:
        frame = grid.require_frame()
        if harq is not None:
            _check_harq(harq, frame, code_rate)
        order = data_order(frame)
        self.grid = grid
        self.harq = harq
        self.equalizer = equalizer_for(grid, equalizer).kind
        self.received_rows = received_rows(dataset)
        self.blocks = 1 if harq else order.transmissions
        """The first tries in a sample."""
        self.slots_per_try = len(frame.slots) // order.transmissions
        self.transport_block = self.peak_throughput = None
        if code_rate is not None:
            bits = BITS_PER_SYMBOL[frame.payload]
            self.transport_block = TransportBlock(order.elements, frame.layers, bits, code_rate)
            tries_per_second = 100 * frame.numerology.slots_per_frame / self.slots_per_try
            self.peak_throughput = self.transport_block.size * tries_per_second / 1e6

    @classmethod
    def of(
        cls,
        dataset: xr.Dataset,
        grid: Grid,
        code_rate: float | None = None,
        harq: int | None = None,
        equalizer: str | None = None,
    ) -> "Detector | None":
        """Return a detector if the data has a payload, and all of its layers. Without them, settings are refused."""
        if grid.frame and all(name in dataset for name in cls.names) and grid.frame.data_amplitude.any():
            return cls(dataset, grid, code_rate, harq, equalizer)
        for name, value in {"A code rate": code_rate, "harq": harq, "An equalizer": equalizer}.items():
            if value is not None:
                raise DataError(
                    f"{name} needs data with a payload, as payload=16qam gives: {', '.join(cls.names)} and h_pilot, "
                    "on the whole grid and from every layer. This data does not have them."
                )
        return None

    def batch(self, block: Block) -> "SentBatch":
        return SentBatch(self, block)


class SentBatch:
    """What some samples sent and received. All receivers are scored against one of these."""

    def __init__(self, detector: Detector, block: Block) -> None:
        self._detector = detector
        self._frame = frame = detector.grid.require_frame()
        self._order = data_order(frame)
        self._received = unpack(block["y_received"])
        if self._received.shape[1] > len(detector.received_rows):
            self._received = self._received[:, detector.received_rows]
        self._noises = 10 ** (-block["snr"].astype(float) / 10)
        self._sent = np.array([self._order.symbols(frame.data_of(unpack(each[None])[0])) for each in block["x_sent"]])

    @cached_property
    def _bits(self) -> IntArray:
        payload = self._frame.payload
        return np.array([bits_of(decide(sent, payload), payload).reshape(len(sent), -1) for sent in self._sent])

    @cached_property
    def _payload(self) -> CodedPayload | None:
        block = self._detector.transport_block
        return CodedPayload(self._frame, block, self._bits, self._detector.harq) if block else None

    @property
    def decoder(self) -> Decoder | None:
        """What receivers are handed. It is None without a code rate."""
        return self._payload.decoder if self._payload else None

    def score(self, channel: ComplexArray | None = None, llr: FloatArray | None = None) -> dict[str, FloatArray]:
        """Return each sample's scores, for the two fields of an `Output`.

        They are `ber`, and `evm_squared`, which is NaN without a channel. A code rate adds `bler`, the share of first
        tries that fail, `slots_used`, and `throughput` in Mbit/s over those slots. HARQ adds `residual_bler`.
        """
        samples, payload = len(self._sent), self._frame.payload
        given = None if llr is None else self._order.streams(llr, samples)
        scores = {"ber": np.empty(samples), "evm_squared": np.full(samples, np.nan)}
        failed_tries = []
        for sample in range(samples):
            if channel is not None:
                equalized = self._equalize(sample, channel[sample])
                errors = equalized.symbols - self._sent[sample]
                scores["evm_squared"][sample] = np.vdot(errors, errors).real / errors.size
            if given is None:
                wrong = wrong_bits(equalized.unbiased, self._sent[sample], payload)
                scores["ber"][sample] = wrong / (self._sent[sample].size * BITS_PER_SYMBOL[payload])
            else:
                # An LLR of zero is a coin's toss.
                scores["ber"][sample] = np.abs((1 - np.sign(given[sample])) / 2 - self._bits[sample]).mean(dtype=float)
            if self._payload:
                streams = demap(*equalized[:2], payload) if given is None else given[sample]
                failed_tries.append(self._payload.failed_tries(sample, streams.reshape(len(streams), -1)))
        return scores | self._block_scores(np.array(failed_tries)) if failed_tries else scores

    def _equalize(self, sample: int, channel: ComplexArray) -> Equalized:
        detector = self._detector
        equalizer = equalizer_for(detector.grid, detector.equalizer)
        return equalizer(self._received[sample], channel.mT, self._noises[sample])

    def _block_scores(self, failed_tries: IntArray) -> dict[str, FloatArray]:
        """`failed_tries` is shaped (sample, block)."""
        detector = self._detector
        most = detector.harq or 1
        delivered = (failed_tries < most).sum(axis=1)
        tries = np.minimum(failed_tries + 1, most).sum(axis=1)
        scores = {
            "bler": (failed_tries > 0).mean(axis=1),
            "throughput": detector.peak_throughput * delivered / tries,
            "slots_used": (detector.slots_per_try * tries).astype(float),
        }
        return scores | {"residual_bler": 1.0 - delivered} if detector.harq else scores
