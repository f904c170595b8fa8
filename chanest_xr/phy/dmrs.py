"""PDSCH demodulation reference signals (DM-RS) of mapping type A (TS 38.211, 7.4.1.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chanest_xr.arrays import FloatArray, IntArray
from chanest_xr.phy.pilots import Lattice

# Tables 7.4.1.1.2-3 and -4. By the DM-RS length and the least symbols up to the allocation's end: where 0, 1, 2 or 3
# additional positions start.
_ADDITIONAL: dict[int, dict[int, list[tuple[int, ...]]]] = {
    1: {
        13: [(), (11,), (7, 11), (5, 8, 11)],
        12: [(), (9,), (6, 9), (5, 8, 11)],
        10: [(), (9,), (6, 9), (6, 9)],
        8: [(), (7,), (7,), (7,)],
        0: [(), (), (), ()],
    },
    2: {13: [(), (10,)], 10: [(), (8,)], 0: [(), ()]},
}


def port_count(dmrs_type: int, length: int) -> int:
    """Return how many ports a DM-RS configuration can tell apart."""
    return 2 * (dmrs_type + 1) * length


@dataclass(frozen=True)
class Dmrs(Lattice):
    """A cell is a pair of pilots, on one symbol or on two."""

    ports: tuple[int, ...] = (0,)
    """Each layer's port: all different, and below `port_count`."""
    type: int = 2
    first_symbol: int = 2
    length: int = 1
    additional_positions: int = 1
    groups_without_data: int = 0
    """The first CDM groups, which carry no data even where no layer has a pilot."""
    kind = "dmrs"

    @property
    def spacing(self) -> int:
        return 4 if self.type == 1 else 6

    @property
    def code_symbols(self) -> int:
        return self.length

    @property
    def code_subcarriers(self) -> int:
        return 2

    @cached_property
    def symbols(self) -> IntArray:
        duration = self.allocated[-1] + 1
        choices = next(choices for least, choices in _ADDITIONAL[self.length].items() if duration >= least)
        additional = choices[self.additional_positions]
        return np.add.outer([self.first_symbol, *additional], np.arange(self.length)).ravel()

    @cached_property
    def groups(self) -> IntArray:
        return np.array(self.ports) % port_count(self.type, 1) // 2

    @cached_property
    def subcarriers(self) -> IntArray:
        return self._subcarriers_of(self.groups)

    def _subcarriers_of(self, groups: IntArray) -> IntArray:
        within_pair = [0, 2] if self.type == 1 else [0, 1]
        shifts = groups if self.type == 1 else 2 * groups
        first_group = np.add.outer(np.arange(0, self.numerology.subcarriers, self.spacing), within_pair).ravel()
        return np.add.outer(shifts, first_group)

    @cached_property
    def covers(self) -> IntArray:
        port = np.array(self.ports)[:, None, None]
        second_symbol = (np.arange(len(self.symbols)) % self.length)[:, None]
        second_subcarrier = np.arange(self.subcarriers.shape[1]) % 2
        return (-1) ** (port % 2 * second_subcarrier + port // port_count(self.type, 1) * second_symbol)

    def _room_for_data(self) -> FloatArray:
        has_data = ~self.occupied
        has_data[np.ix_(self.symbols, self._subcarriers_of(np.arange(self.groups_without_data)).ravel())] = False
        return has_data

    def group_label(self, layers: IntArray) -> str:
        ports = sorted(self.ports[layer] for layer in layers)
        return f"DM-RS, port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}"
