"""Makes any payload a coded one, and gives receivers its decoder.

The simulator sends random bits. For each transport block a message is drawn and encoded here, and the sent bits ⊕ that
codeword is taken as the scrambling sequence. So the sent bits are a scrambled codeword, at any rate. The `Decoder`
holds only the scrambling, as a real one does. The messages stay with `CodedPayload`, which judges what arrives.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chanest_xr.arrays import BoolArray, FloatArray, IntArray
from chanest_xr.phy.coding.ldpc import ITERATIONS, Code
from chanest_xr.phy.coding.transport import SUREST, TransportBlock
from chanest_xr.phy.demapping import data_order
from chanest_xr.phy.frame import Frame

_REDUNDANCY_VERSIONS = (0, 2, 3, 1)


@dataclass(frozen=True, eq=False)
class Decoder:
    """The LDPC decoder of a batch, as `observation.decoder`. It holds the scrambling, and nothing that was sent."""

    frame: Frame
    transport_block: TransportBlock
    scrambling: IntArray
    """(sample, transmission, bit)."""
    redundancy_versions: tuple[int, ...]
    """Of each transmission."""
    harq: bool
    """Whether a sample's slots all carry the same block. Otherwise each has its own."""

    def __call__(self, llr: FloatArray, iterations: int = ITERATIONS) -> tuple[FloatArray, BoolArray]:
        """Decode, and return what the code adds to each LLR.

        Parameters
        ----------
        llr : (sample, layer, subcarrier, symbol, bit)
            log(P(0)/P(1)), as `detect` returns it.
        iterations
            The most for a code block. It stops sooner when its checks and its CRC hold, or when it is hopeless.

        Returns
        -------
        extrinsic : shaped like `llr`
            Add them to `llr` for the posterior LLRs. They are at most ±20, which all bits of a code block have once
            its CRC passes, and zero where there is no data.
        passed : (sample,)
            Whether all of the sample's CRCs pass.
        """
        order = data_order(self.frame)
        streams = order.streams(llr, len(self.scrambling))
        passed = np.ones(len(streams), bool)
        for sample, stream in enumerate(streams):
            for places in self.transmissions_by_block:
                passed[sample] &= self._make_extrinsic(stream, self.scrambling[sample], places, iterations)
        return order.on_grid(streams), passed

    def __getitem__(self, samples: slice | Sequence[int] | np.ndarray) -> "Decoder":
        """Return the decoder of some of the batch's samples."""
        return replace(self, scrambling=self.scrambling[samples].reshape(-1, *self.scrambling.shape[1:]))

    def of_slots(self, places: Sequence[int]) -> "Decoder":
        """Return the decoder of some of the frame's slots. An OTFS frame's one block needs all of them."""
        kept = [0] if self.frame.waveform == "otfs" else list(places)
        versions = tuple(self.redundancy_versions[place] for place in kept)
        frame = self.frame.of_slots(places)
        return replace(self, frame=frame, scrambling=self.scrambling[:, kept], redundancy_versions=versions)

    @property
    def transmissions_by_block(self) -> IntArray:
        """Which of a sample's transmissions carry each of its blocks, shaped (block, try)."""
        places = np.arange(len(self.redundancy_versions))
        return places[None] if self.harq else places[:, None]

    def _make_extrinsic(self, streams: FloatArray, scrambling: IntArray, places: IntArray, iterations: int) -> bool:
        """Replace the LLRs of one block's transmissions by extrinsic ones, and return whether its CRCs pass."""
        block, code = self.transport_block, self.transport_block.code
        buffer = block.empty_buffer()
        for place in places:
            block.combine(buffer, streams[place], scrambling[place], self.redundancy_versions[place])
        passed = [code.decode(llrs, iterations) for llrs in buffer]
        for index in np.flatnonzero(passed):
            codeword = code.encode(buffer[index, : code.message_bits] < 0)
            buffer[index] = 2 * SUREST * _signs(codeword)
        for place in places:
            posterior = buffer.take(block.positions(self.redundancy_versions[place])) * _signs(scrambling[place])
            streams[place] = (posterior - streams[place].clip(-SUREST, SUREST)).clip(-SUREST, SUREST)
        return all(passed)


class CodedPayload:
    """The transport blocks in a batch's sent bits, which are shaped (sample, transmission, bit).

    With `harq` tries, a sample's slots all carry one block, at the redundancy versions 0, 2, 3 and 1 in turn.
    """

    def __init__(self, frame: Frame, block: TransportBlock, sent_bits: IntArray, harq: int | None = None) -> None:
        transmissions = sent_bits.shape[1]
        versions = np.resize(_REDUNDANCY_VERSIONS if harq else 0, transmissions).tolist()
        scrambling = sent_bits.copy()
        self.decoder = Decoder(frame, block, scrambling, tuple(versions), bool(harq))
        self._tries = self.decoder.transmissions_by_block[:, :harq]
        self._messages = np.empty((len(sent_bits), len(self._tries), block.code_blocks, block.code.message_bits), bool)
        for sample, index in np.ndindex(self._messages.shape[:2]):
            places = self.decoder.transmissions_by_block[index]
            codewords = block.encode(_drawn_message(sent_bits[sample, places[0]], block.size))
            self._messages[sample, index] = codewords[:, : block.code.message_bits]
            for place in places:
                scrambling[sample, place] ^= codewords.take(block.positions(versions[place]))
        scrambling.flags.writeable = False

    def failed_tries(self, sample: int, streams: FloatArray) -> IntArray:
        """Decode a sample's LLRs, (transmission, bit). Return, by block, how many tries fail before it arrives."""
        return np.array([self._failed_tries(sample, index, streams) for index in range(len(self._tries))])

    def _failed_tries(self, sample: int, index: int, streams: FloatArray) -> int:
        decoder, block = self.decoder, self.decoder.transport_block
        buffer = block.empty_buffer()
        arrived = 0
        for failed, place in enumerate(self._tries[index]):
            block.combine(buffer, streams[place], decoder.scrambling[sample, place], decoder.redundancy_versions[place])
            # One wrong code block fails the try, so the later ones can wait.
            while _arrives(block.code, buffer[arrived].copy(), self._messages[sample, index, arrived]):
                arrived += 1
                if arrived == block.code_blocks:
                    return failed
        return len(self._tries[index])


def _arrives(code: Code, llrs: FloatArray, message: BoolArray) -> bool:
    """The CRC is not enough, as a receiver could return another codeword."""
    return code.decode(llrs) and np.array_equal(llrs[: len(message)] < 0, message)


def _drawn_message(sent_bits: IntArray, size: int) -> IntArray:
    """A hash is a seed that every stored payload has, and that no receiver can know."""
    digest = hashlib.shake_128(np.packbits(sent_bits).tobytes()).digest(size // 8)
    return np.unpackbits(np.frombuffer(digest, np.uint8))


def _signs(bits: IntArray) -> FloatArray:
    return 1 - 2 * bits.astype(np.float32)
