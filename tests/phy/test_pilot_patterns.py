import json

import numpy as np
import pytest

from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.ofdm import Ramps
from chanest_xr.phy.patterns import CombPilots, pattern_from_dict
from chanest_xr.phy.receivers import linear_receiver

DEFAULT = Numerology(60, 51)
PATTERNS = [
    Dmrs(DEFAULT),
    Dmrs(DEFAULT, (3, 0, 2)),
    Dmrs(DEFAULT, (0, 5, 4, 2), type=1, length=2, cell_id=9),
    Dmrs(DEFAULT, (11, 4, 10), length=2),
    CombPilots(DEFAULT, (2, 7, 11), 8, antennas=3),
    CombPilots(DEFAULT, (0,), 1),
    CombPilots(Numerology(15, 1), (13, 3), 50, antennas=2),
]


def test_a_comb_gives_each_antenna_as_many_pilots_as_the_last():
    assert CombPilots(Numerology(15, 1), (2,), 5, antennas=2).subcarriers.tolist() == [[0, 5, 10], [1, 6, 11]]
    assert CombPilots(Numerology(15, 1), (2,), 5, antennas=3).subcarriers.tolist() == [[0, 5], [1, 6], [2, 7]]


def test_a_chosen_port_sends_what_it_does_among_all_ports():
    everything = Dmrs(DEFAULT, tuple(range(12)), length=2).grid()
    np.testing.assert_array_equal(Dmrs(DEFAULT, (11, 2, 7), length=2).grid(), everything[[11, 2, 7]])


def test_partners_share_their_group_and_their_cover_in_time():
    assert Dmrs(DEFAULT, (0, 5, 4, 2), type=1, length=2).partners.tolist() == [-1, 2, 1, -1]
    assert CombPilots(DEFAULT, (2,), 4, antennas=2).partners.tolist() == [-1, -1]


@pytest.mark.parametrize("pilots", PATTERNS)
def test_a_pattern_comes_back_from_json(pilots):
    stored = json.loads(json.dumps(pilots.to_dict()))
    assert stored == pilots.to_dict()
    assert [other for other in PATTERNS if other in {pattern_from_dict(stored)}] == [pilots]


def test_a_version_1_pattern_is_read():
    numerology = {"subcarrier_spacing_khz": 60, "resource_blocks": 51, "extended_prefix": False}
    stored = {"ports": 2, "type": 1, "first_symbol": 3, "length": 1, "additional_positions": 0, "cell_id": 7}
    assert pattern_from_dict(stored | {"numerology": numerology}) == Dmrs(DEFAULT, (0, 1), 1, 3, 1, 0, cell_id=7)


@pytest.mark.parametrize("kind", ["ls", "denoised_ls"])
@pytest.mark.parametrize("pilots", PATTERNS)
def test_both_receivers_recover_flat_channels(pilots, kind):
    gains = np.exp(1j * np.arange(pilots.layers)) * (1 + np.arange(pilots.layers))
    received = np.tensordot(gains, pilots.grid(), 1)[pilots.symbols]
    raw = np.array([received[:, own] for own in pilots.subcarriers]) / pilots.values()

    packed = linear_receiver(kind, pilots)(raw.reshape(1, pilots.layers, 1, -1))[0]

    np.testing.assert_allclose(packed[0::2] + 1j * packed[1::2] - gains[:, None, None], 0, atol=1e-5)


@pytest.mark.parametrize("subcarriers", [np.arange(0, 612, 8), np.arange(3, 612, 7), np.arange(612), np.array([611])])
def test_ramps_on_any_subcarriers(subcarriers):
    delays = np.array([[0.0, 3.3], [-70.25, 900.5]])
    expected = np.exp(-2j * np.pi * delays[..., None] * (subcarriers - 306) / 1024)
    np.testing.assert_allclose(Ramps.of(delays, DEFAULT).at(subcarriers), expected, atol=1e-5)
