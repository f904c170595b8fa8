"""One code block: its CRC (TS 38.212, 5.1), its LDPC code (5.3.2), and the code's encoder and decoder.

The decoder is a layered sum-product decoder in 16-bit integers. Each of its steps is a small function with one loop
over a layer's checks, which is the form that Numba turns into vector instructions.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.compiling import compiled

# Table 5.3.2-1: each set of lifting sizes doubles a first size, up to 384.
_SET_OF_LIFTING = {
    first << doublings: index
    for index, first in enumerate([2, 3, 5, 7, 9, 11, 13, 15])
    for doublings in range(8)
    if first << doublings <= 384
}
LIFTING_SIZES = sorted(_SET_OF_LIFTING)
MESSAGE_COLUMNS = {1: 22, 2: 10}
_COLUMNS = {1: 68, 2: 52}
# Table 5.4.2.1-2: the column of the circular buffer at which each redundancy version starts.
_FIRST_COLUMNS = {1: (0, 17, 33, 56), 2: (0, 13, 25, 43)}
_CORE_ROWS = 4
_PUNCTURED_COLUMNS = 2
_MOST_EDGES_IN_A_ROW = 19

ITERATIONS = 25
"""Against 11, these gain about 0.25 dB at low rates, on short and long blocks alike. Fifty would gain 0.04 dB more."""
# An LLR of 1 is this integer. The limits keep the sum of a bit's LLR and its 30 messages within 16 bits.
_UNIT = 64
_SUREST_INPUT = 40 * _UNIT
_SUREST_MESSAGE = 15 * _UNIT
# log(1 + exp(−x)) is taken as (_KNEE − x)/4, and as zero past that.
_KNEE = 168
# A block whose beliefs stall this low never decodes. One that stalls higher often still does.
_HOPELESS = 1.5 * _UNIT
_LEAST_GROWTH = 1.01
# Rows are padded to whole vectors, as the last few values of a loop would cost as much as all the others.
_LANES = 32


class Crc(NamedTuple):
    length: int
    polynomial: int
    """Without its highest term."""

    def attach(self, bits: IntArray) -> IntArray:
        parity = _remainder(bits, self) >> np.arange(self.length)[::-1] & 1
        return np.concatenate([bits, parity.astype(np.uint8)])


CRC16, CRC24A, CRC24B = Crc(16, 0x1021), Crc(24, 0x864CFB), Crc(24, 0x800063)


class _Graph(NamedTuple):
    """Check z of a row holds bit (z + shift) mod lifting of each edge's column. A row's last edge has no shift."""

    lifting: int
    starts: IntArray
    """The edges of row r are starts[r] to starts[r + 1]."""
    columns: IntArray
    shifts: IntArray


@cache
def _graph(number: int, lifting: int) -> _Graph:
    """Read Table 5.3.2-2 or -3. Each entry has a row, a column, and a shift for each set of lifting sizes."""
    table = np.loadtxt(Path(__file__).parent / "tables" / f"base_graph_{number}.csv", int, delimiter=",", skiprows=1)
    starts = np.append(0, np.cumsum(np.bincount(table[:, 0])))
    return _Graph(lifting, starts, table[:, 1].copy(), table[:, 2 + _SET_OF_LIFTING[lifting]] % lifting)


@dataclass(frozen=True)
class Code:
    """A lifted base graph. Bits are numbered as its columns are: the message, the filler bits, and the parity bits."""

    base_graph: int
    lifting: int
    message_bits: int
    """With the CRC at their end."""
    crc: Crc

    @property
    def length(self) -> int:
        return _COLUMNS[self.base_graph] * self.lifting

    @property
    def _fillers(self) -> slice:
        return slice(self.message_bits, MESSAGE_COLUMNS[self.base_graph] * self.lifting)

    def selected_bits(self, count: int, redundancy_version: int) -> IntArray:
        """Return which bits are sent, in order (5.4.2.1). The first two columns and the filler bits never are."""
        unfilled = np.delete(np.arange(self.length), self._fillers)
        circular_buffer = unfilled[unfilled >= _PUNCTURED_COLUMNS * self.lifting]
        first_column = _PUNCTURED_COLUMNS + _FIRST_COLUMNS[self.base_graph][redundancy_version]
        start = np.searchsorted(circular_buffer, first_column * self.lifting)
        return circular_buffer.take(start + np.arange(count), mode="wrap")

    def encode(self, message: IntArray) -> IntArray:
        """Return all the code's bits."""
        word = np.zeros(self.length, np.uint8)
        word[: self.message_bits] = message
        graph = _graph(self.base_graph, self.lifting)
        _add_parity(word.reshape(-1, self.lifting), graph, MESSAGE_COLUMNS[self.base_graph])
        return word

    def decode(self, llrs: FloatArray, iterations: int = ITERATIONS) -> bool:
        """Replace the LLRs of all the code's bits by their posteriors, and return whether the CRC passes.

        It stops when the core's parity checks and the CRC hold, or when it has stalled.
        """
        llrs[self._fillers] = _SUREST_INPUT / _UNIT
        graph = _graph(self.base_graph, self.lifting)
        return _decode(llrs.reshape(-1, self.lifting), graph, self.message_bits, self.crc, iterations)


@compiled
def _remainder(bits: IntArray, crc: Crc) -> int:
    register = 0
    for bit in bits:
        feedback = (register >> (crc.length - 1) ^ bit) & 1
        register = register << 1 ^ (-feedback & crc.polynomial)
    return register & ((1 << crc.length) - 1)


@compiled
def _xor(values: IntArray, into: IntArray) -> None:
    for z in range(len(into)):
        into[z] ^= values[z]


@compiled
def _xor_turned(values: IntArray, shift: int, into: IntArray) -> None:
    _xor(values[shift:], into[: len(into) - shift])
    _xor(values, into[len(into) - shift :])


@compiled
def _add_parity(word: IntArray, graph: _Graph, first_parity: int) -> None:
    """Fill the parity columns of a word, (column, lifting), in which they are zero."""
    # In the sum of the core's rows, all parity bits cancel but for one shifted copy of their first column.
    total = np.zeros(graph.lifting, np.uint8)
    odd_shift = 0
    for edge in range(graph.starts[_CORE_ROWS]):
        _xor_turned(word[graph.columns[edge]], graph.shifts[edge], total)
        if graph.columns[edge] == first_parity:
            odd_shift ^= graph.shifts[edge]
    _xor_turned(total, graph.lifting - odd_shift, word[first_parity])
    # Then each row has one unknown column, its last. The core's last row has none.
    for row in range(len(graph.starts) - 1):
        last = graph.starts[row + 1] - 1
        if row != _CORE_ROWS - 1:
            for edge in range(graph.starts[row], last):
                _xor_turned(word[graph.columns[edge]], graph.shifts[edge], word[graph.columns[last]])


@compiled
def _box_plus(first: np.int16, second: np.int16) -> np.int16:
    """Return the size of the LLR of two bits' sum, from the sizes of theirs."""
    least = min(first, second)
    closeness = max(np.int16(_KNEE - max(first, second) + least), np.int16(0))
    return np.int16(least - (min(closeness, np.int16(2 * least)) >> 2))


@compiled
def _copy(values: IntArray, into: IntArray) -> None:
    for z in range(len(values)):
        into[z] = values[z]


@compiled
def _listen(beliefs: IntArray, messages: IntArray, signs: IntArray, earlier: IntArray, joined: IntArray) -> None:
    """Replace an edge's messages by what its bits tell the checks, and join that to what the earlier edges told."""
    for z in range(len(messages)):
        told = np.int16(beliefs[z] - messages[z])
        messages[z] = told
        signs[z] ^= told
        joined[z] = _box_plus(earlier[z], np.int16(abs(told)))


@compiled
def _answer(beliefs: IntArray, messages: IntArray, signs: IntArray, earlier: IntArray, later: IntArray) -> None:
    """Tell an edge's bits what the other edges told the checks, and add this edge to the later ones."""
    for z in range(len(messages)):
        told = messages[z]
        size = _box_plus(earlier[z], later[z])
        answer = np.int16(-size) if np.int16(signs[z] ^ told) < 0 else size
        later[z] = _box_plus(later[z], np.int16(abs(told)))
        messages[z] = answer
        beliefs[z] = told + answer


class _State(NamedTuple):
    beliefs: IntArray
    """(column, bit): each column twice in a row, so that any cyclic shift of it is a slice."""
    turns: IntArray
    """The shift that each column of `beliefs` has now: that of the edge that wrote it last."""
    messages: IntArray
    """(edge, check): what the checks last told their bits."""
    joined: IntArray
    """(edge in a row, check): room for the box-plus sums of the edges before each."""
    signs: IntArray
    """(check,): room for the product of the signs."""
    later: IntArray
    """(check,): room for the box-plus sum of the edges after one."""


@compiled
def _start(llrs: FloatArray, edges: int) -> _State:
    columns, lifting = llrs.shape
    width = -(-lifting // _LANES) * _LANES
    beliefs = np.zeros((columns, lifting + width), np.int16)
    for column in range(columns):
        for z in range(lifting):
            scaled = np.rint(llrs[column, z] * np.float32(_UNIT))
            beliefs[column, z] = np.int32(min(max(scaled, np.float32(-_SUREST_INPUT)), np.float32(_SUREST_INPUT)))
        _copy(beliefs[column, :lifting], beliefs[column, lifting:])
    messages = np.zeros((edges, width), np.int16)
    joined = np.full((_MOST_EDGES_IN_A_ROW + 1, width), _SUREST_MESSAGE, np.int16)
    signs, later = np.empty(width, np.int16), np.empty(width, np.int16)
    return _State(beliefs, np.zeros(columns, np.int64), messages, joined, signs, later)


@compiled
def _offset(shift: int, turn: int, lifting: int) -> int:
    return shift - turn if shift >= turn else shift - turn + lifting


@compiled
def _update_layer(state: _State, graph: _Graph, row: int) -> None:
    """Pass messages through one row's checks."""
    beliefs, turns, messages, joined, signs, later = state
    lifting, starts, columns, shifts = graph
    first, end = starts[row], starts[row + 1]
    signs[:] = 0
    later[:] = _SUREST_MESSAGE
    for edge in range(first, end):
        column = columns[edge]
        shifted = beliefs[column, _offset(shifts[edge], turns[column], lifting) :]
        _listen(shifted, messages[edge], signs, joined[edge - first], joined[edge - first + 1])
    for edge in range(end - 1, first - 1, -1):
        column = columns[edge]
        _answer(beliefs[column], messages[edge], signs, joined[edge - first], later)
        _copy(beliefs[column, :lifting], beliefs[column, lifting:])
        turns[column] = shifts[edge]


@compiled
def _core_holds(state: _State, graph: _Graph) -> bool:
    signs = state.signs[: graph.lifting]
    for row in range(_CORE_ROWS):
        signs[:] = 0
        for edge in range(graph.starts[row], graph.starts[row + 1]):
            column = graph.columns[edge]
            _xor(state.beliefs[column, _offset(graph.shifts[edge], state.turns[column], graph.lifting) :], signs)
        if signs.min() < 0:
            return False
    return True


@compiled
def _finish(state: _State, llrs: FloatArray, message_bits: int, crc: Crc) -> bool:
    """Write the beliefs to `llrs`, and check the CRC. A belief of zero fails it, or silence would pass as zeros."""
    columns, lifting = llrs.shape
    for column in range(columns):
        beliefs = state.beliefs[column, _offset(0, state.turns[column], lifting) :]
        for z in range(lifting):
            llrs[column, z] = beliefs[z] * np.float32(1 / _UNIT)
    message = llrs.reshape(-1)[:message_bits]
    return bool(message.all()) and _remainder((message < 0).view(np.uint8), crc) == 0


@compiled
def _decode(llrs: FloatArray, graph: _Graph, message_bits: int, crc: Crc, iterations: int) -> bool:
    # Past the core, each row has a parity column of its own, and says nothing unless some of that was received.
    first_parity = len(llrs) - (len(graph.starts) - 1)
    rows = [row for row in range(len(graph.starts) - 1) if row < _CORE_ROWS or llrs[first_parity + row].any()]
    llrs = llrs[: first_parity + rows[-1] + 1]
    state = _start(llrs, graph.starts[rows[-1] + 1])
    before = 0.0
    for _ in range(iterations):
        for row in rows:
            _update_layer(state, graph, row)
        if _core_holds(state, graph) and _finish(state, llrs, message_bits, crc):
            return True
        # The punctured bits start at zero and are in most checks, so their beliefs show the progress.
        progress = np.abs(state.beliefs[:_PUNCTURED_COLUMNS, : graph.lifting]).mean()
        if progress < _HOPELESS and progress <= _LEAST_GROWTH * before:
            break
        before = progress
    return _finish(state, llrs, message_bits, crc)
