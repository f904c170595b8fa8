"""A transport block: its MCS and size (TS 38.214, 5.1.3), its code blocks (TS 38.212, 7.2) and their rate matching."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, floor, log2
from numbers import Integral, Real

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.compiling import compiled
from chanest_xr.errors import DataError
from chanest_xr.phy.coding.ldpc import CRC16, CRC24A, CRC24B, LIFTING_SIZES, MESSAGE_COLUMNS, Code, Crc

# Tables 5.1.3.1-1 to -4: each modulation's code rates, times 1024, in the order of the MCS indices.
_MCS_TABLES: dict[int, dict[str, tuple[float, ...]]] = {
    1: {
        "qpsk": (120, 157, 193, 251, 308, 379, 449, 526, 602, 679),
        "16qam": (340, 378, 434, 490, 553, 616, 658),
        "64qam": (438, 466, 517, 567, 616, 666, 719, 772, 822, 873, 910, 948),
    },
    2: {
        "qpsk": (120, 193, 308, 449, 602),
        "16qam": (378, 434, 490, 553, 616, 658),
        "64qam": (466, 517, 567, 616, 666, 719, 772, 822, 873),
        "256qam": (682.5, 711, 754, 797, 841, 885, 916.5, 948),
    },
    3: {
        "qpsk": (30, 40, 50, 64, 78, 99, 120, 157, 193, 251, 308, 379, 449, 526, 602),
        "16qam": (340, 378, 434, 490, 553, 616),
        "64qam": (438, 466, 517, 567, 616, 666, 719, 772),
    },
    4: {
        "qpsk": (120, 193, 449),
        "16qam": (378, 490, 616),
        "64qam": (466, 517, 567, 616, 666, 719, 772, 822, 873),
        "256qam": (682.5, 711, 754, 797, 841, 885, 916.5, 948),
        "1024qam": (805.5, 853, 900.5, 948),
    },
}
# Table 5.1.3.2-1.
_SMALL_SIZES = (
    *range(24, 193, 8), 208, 224, 240, 256, 272, 288, 304, 320, 336, 352, 368, 384, 408, 432, 456, 480, 504, 528, 552,
    576, 608, 640, 672, 704, 736, 768, 808, 848, 888, 928, 984, 1032, 1064, 1128, 1160, 1192, 1224, 1256, 1288, 1320,
    1352, 1416, 1480, 1544, 1608, 1672, 1736, 1800, 1864, 1928, 2024, 2088, 2152, 2216, 2280, 2408, 2472, 2536, 2600,
    2664, 2728, 2792, 2856, 2976, 3104, 3240, 3368, 3496, 3624, 3752, 3824,
)  # fmt: skip
_LONGEST_CODE_BLOCK = {1: 8448, 2: 3840}
_LOW_RATE = 0.25
HIGHEST_RATE = 0.95
"""A receiver need not decode a block whose rate, CRCs included, is higher."""
SUREST = 20.0
"""No LLR is trusted further, so the checks can overrule one whose variance was far too small."""


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def mcs_entry(mcs: int, table: int = 1) -> tuple[str, float]:
    """Return the modulation and the code rate of an MCS index in one of the four tables of TS 38.214, 5.1.3.1."""
    if not _is_whole(table) or table not in _MCS_TABLES:
        raise DataError(f"mcs_table is {table!r}, but must be 1, 2, 3 or 4.")
    entries = [(modulation, rate / 1024) for modulation, rates in _MCS_TABLES[table].items() for rate in rates]
    if not _is_whole(mcs) or not 0 <= mcs < len(entries):
        raise DataError(f"mcs is {mcs!r}, but must be a whole number from 0 to {len(entries) - 1} in table {table}.")
    return entries[mcs]


def _code_block_count(bits: int, base_graph: int) -> int:
    """Return into how many code blocks a transport block with its CRC is cut (TS 38.212, 5.2.2)."""
    longest = _LONGEST_CODE_BLOCK[base_graph]
    return 1 if bits <= longest else ceil(bits / (longest - CRC24B.length))


def _columns_to_fill(base_graph: int, message_bits: int) -> int:
    """Return over how many columns a message is spread. Short ones take fewer, and so a larger lifting (5.2.2)."""
    if base_graph == 1 or message_bits > 640:
        return MESSAGE_COLUMNS[base_graph]
    if message_bits > 560:
        return 9
    return 8 if message_bits > 192 else 6


def _small_size(target: float) -> int:
    step = 2 ** max(3, floor(log2(target)) - 6)
    return next(size for size in _SMALL_SIZES if size >= step * floor(target / step))


def _large_size(target: float, code_rate: float) -> int:
    step = 2 ** (floor(log2(target - CRC24A.length)) - 5)
    with_crc = max(3840, step * floor((target - CRC24A.length) / step + 0.5)) + CRC24A.length
    # Every code block gets the same whole number of bytes.
    multiple = 8 * _code_block_count(with_crc, base_graph=2 if code_rate <= _LOW_RATE else 1)
    return multiple * ceil(with_crc / multiple) - CRC24A.length


@dataclass(frozen=True)
class TransportBlock:
    """The one block that fills a slot's data elements on all layers. A rate that no block can have is refused."""

    elements: int
    """Resource elements that carry data, on each layer."""
    layers: int
    bits_per_symbol: int
    code_rate: float

    def __post_init__(self) -> None:
        rate = self.code_rate
        if not isinstance(rate, Real) or not 0 < rate <= HIGHEST_RATE:
            raise DataError(f"The code rate is {rate!r}, but must be a number above 0 and at most {HIGHEST_RATE}.")
        slot = f"A code rate of {rate:g} in a slot of {self.coded_bits:,} coded bits"
        if rate * self.coded_bits < _SMALL_SIZES[0]:
            raise DataError(
                f"{slot} leaves less than the smallest transport block, {_SMALL_SIZES[0]} bits. "
                "Raise the rate, or use more resource blocks."
            )
        if self._bits_with_crcs > HIGHEST_RATE * self.coded_bits:
            raise DataError(
                f"{slot} gives a block of {self._bits_with_crcs:,} bits with its CRCs, which is more than "
                f"{HIGHEST_RATE} of them. Lower the rate."
            )
        noiseless = self.empty_buffer()
        noiseless.put(self.positions(0), SUREST)
        if not self.code.decode(noiseless[0]):
            raise DataError(f"{slot} sends too few parity bits to decode even without noise. Lower the rate.")

    @property
    def coded_bits(self) -> int:
        return self.elements * self.layers * self.bits_per_symbol

    @cached_property
    def size(self) -> int:
        """The bits that the block delivers."""
        target = self.code_rate * self.coded_bits
        return _small_size(target) if target <= _SMALL_SIZES[-1] else _large_size(target, self.code_rate)

    @property
    def base_graph(self) -> int:
        is_short = self.size <= 292 or (self.size <= _SMALL_SIZES[-1] and self.code_rate <= 0.67)
        return 2 if is_short or self.code_rate <= _LOW_RATE else 1

    @property
    def _crc(self) -> Crc:
        return CRC16 if self.size <= _SMALL_SIZES[-1] else CRC24A

    @property
    def code_blocks(self) -> int:
        return _code_block_count(self.size + self._crc.length, self.base_graph)

    @property
    def _bits_with_crcs(self) -> int:
        return self.size + self._crc.length + (CRC24B.length * self.code_blocks if self.code_blocks > 1 else 0)

    @property
    def symbols_by_block(self) -> IntArray:
        """How many modulation symbols each code block sends (TS 38.212, 5.4.2.1). The longer blocks come last."""
        each, spare = divmod(self.elements, self.code_blocks)
        return self.layers * np.repeat([each, each + 1], [self.code_blocks - spare, spare])

    @cached_property
    def code(self) -> Code:
        """The code of every code block."""
        message_bits = self._bits_with_crcs // self.code_blocks
        columns = _columns_to_fill(self.base_graph, message_bits)
        lifting = next(size for size in LIFTING_SIZES if columns * size >= message_bits)
        return Code(self.base_graph, lifting, message_bits, CRC24B if self.code_blocks > 1 else self._crc)

    def encode(self, bits: IntArray) -> IntArray:
        """Return the whole codewords, (code block, bit), of `size` bits."""
        messages = np.split(self._crc.attach(bits), self.code_blocks)
        if self.code_blocks > 1:
            messages = [CRC24B.attach(message) for message in messages]
        return np.array([self.code.encode(message) for message in messages])

    def positions(self, redundancy_version: int) -> IntArray:
        """Return where each bit that is sent lies in the flattened codewords. This is all of the rate matching."""
        return _positions(self, redundancy_version)

    def empty_buffer(self) -> FloatArray:
        """Return the receiver's soft buffer, (code block, bit), before anything has arrived."""
        return np.zeros((self.code_blocks, self.code.length), np.float32)

    def combine(self, buffer: FloatArray, llrs: FloatArray, scrambling: IntArray, redundancy_version: int) -> None:
        """Descramble one transmission's LLRs, in the order of sending, and add them to a soft buffer."""
        _add_llrs(buffer.reshape(-1), self.positions(redundancy_version), llrs, scrambling)


@lru_cache(maxsize=16)
def _positions(block: TransportBlock, redundancy_version: int) -> IntArray:
    parts = []
    for index, symbols in enumerate(block.symbols_by_block):
        selected = block.code.selected_bits(symbols * block.bits_per_symbol, redundancy_version)
        # The interleaver fills the first bit of every symbol, then the second, and so on (TS 38.212, 5.4.2.2).
        parts.append(index * block.code.length + selected.reshape(block.bits_per_symbol, -1).T)
    return np.concatenate(parts, axis=None).astype(np.uint32)


@compiled
def _add_llrs(buffer: FloatArray, positions: IntArray, llrs: FloatArray, scrambling: IntArray) -> None:
    for bit in range(len(positions)):
        limited = min(max(llrs[bit], np.float32(-SUREST)), np.float32(SUREST))
        buffer[positions[bit]] += limited * np.float32(1 - 2 * np.int8(scrambling[bit]))
