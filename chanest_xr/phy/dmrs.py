"""PDSCH demodulation reference signals, mapping type A over the whole slot (TS 38.211, 7.4.1.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, IntArray
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.sequences import qpsk_sequence

# By symbols in the slot and DM-RS length: where 0, 1, 2 or 3 additional positions start.
_ADDITIONAL = {
    (14, 1): [(), (11,), (7, 11), (5, 8, 11)],
    (12, 1): [(), (9,), (6, 9), (5, 8, 11)],
    (14, 2): [(), (10,)],
    (12, 2): [(), (8,)],
}


def port_count(dmrs_type: int, length: int) -> int:
    """Return how many ports a DM-RS configuration can tell apart."""
    return 2 * (dmrs_type + 1) * length


@dataclass(frozen=True)
class Pilots:
    """Where each port's pilots are, and what they send. Port t is on transmit antenna t."""

    numerology: Numerology
    ports: int = 1
    type: int = 2
    first_symbol: int = 2
    length: int = 1
    additional_positions: int = 1
    cell_id: int = 2

    @property
    def pair_spacing(self) -> int:
        """Subcarriers from one code-division pair to the next. There is room for half as many groups."""
        return 4 if self.type == 1 else 6

    @cached_property
    def symbols(self) -> IntArray:
        """The DM-RS symbols of a slot, counted from 0."""
        additional = _ADDITIONAL[self.numerology.symbols, self.length][self.additional_positions]
        return np.add.outer([self.first_symbol, *additional], np.arange(self.length)).ravel()

    @cached_property
    def groups(self) -> IntArray:
        """Each port's code-division group."""
        return np.arange(self.ports) // 2 % (self.pair_spacing // 2)

    @cached_property
    def subcarriers(self) -> IntArray:
        """The subcarriers of each port, shaped (port, pilot in the symbol). Neighbours 2n and 2n + 1 form a pair."""
        within_pair, shifts = ([0, 2], self.groups) if self.type == 1 else ([0, 1], 2 * self.groups)
        first_group = np.add.outer(np.arange(0, self.numerology.subcarriers, self.pair_spacing), within_pair).ravel()
        return np.add.outer(shifts, first_group)

    @cached_property
    def covers(self) -> IntArray:
        """The sign that tells the ports of a group apart, shaped (port, DM-RS symbol, pilot in the symbol)."""
        port = np.arange(self.ports)[:, None, None]
        second_symbol = (np.arange(len(self.symbols)) % self.length)[:, None]
        second_subcarrier = np.arange(self.subcarriers.shape[1]) % 2
        return (-1) ** (port % 2 * second_subcarrier + port // self.pair_spacing * second_symbol)

    @cached_property
    def occupied(self) -> BoolArray:
        """The resource elements that some port's pilots use, shaped (symbol, subcarrier)."""
        mask = np.zeros((self.numerology.symbols, self.numerology.subcarriers), bool)
        mask[np.ix_(self.symbols, self.subcarriers.ravel())] = True
        return mask

    def values(self, slot: int = 0) -> ComplexArray:
        """Return the unit-magnitude pilots, shaped (port, DM-RS symbol, pilot in the symbol)."""
        first = self.numerology.symbols * (slot % self.numerology.slots_per_frame)
        seeds = (2**17 * (first + self.symbols + 1) * (2 * self.cell_id + 1) + 2 * self.cell_id) % 2**31
        return self.covers * np.array([qpsk_sequence(int(seed), self.subcarriers.shape[1]) for seed in seeds])

    def grid(self, slot: int = 0) -> ComplexArray:
        """Return a slot that holds only the pilots, shaped (port, symbol, subcarrier)."""
        grid = np.zeros((self.ports, self.numerology.symbols, self.numerology.subcarriers), complex)
        grid[np.arange(self.ports)[:, None, None], self.symbols[:, None], self.subcarriers[:, None]] = self.values(slot)
        return grid
