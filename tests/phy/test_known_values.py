import numpy as np
import pytest
import scipy.io
from scipy.special import j0

from chanest_xr.phy.antennas import side_correlation, square_root
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.modulation import constellation, decide
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.ofdm import to_frequency
from chanest_xr.phy.paths import Paths, jakes_cosines, jakes_ray_count
from chanest_xr.phy.profiles import TDL_NAMES, custom_profile, standard_profile
from chanest_xr.sim.arrivals import Arrivals, Windows
from chanest_xr.sim.polynomials import nodes_for
from chanest_xr.sim.transmitter import Sent
from chanest_xr.sim.waveforms import received_waveforms
from tests.support import error_db, reference_file

DEFAULT = Numerology(60, 51)


def test_prefixes_and_slot_lengths():
    assert (DEFAULT.fft_size, DEFAULT.sample_rate_hz) == (1024, 61.44e6)
    assert DEFAULT.prefixes(np.arange(14)).tolist() == [104] + [72] * 13
    assert np.diff(DEFAULT.starts(14 * np.arange(5))).tolist() == [15376, 15344, 15376, 15344]


@pytest.mark.parametrize(("spacing", "extended"), [(15, False), (30, False), (60, False), (60, True), (120, False)])
@pytest.mark.parametrize(("blocks", "fft_size"), [(1, 128), (9, 128), (10, 256), (273, 4096)])
def test_a_frame_lasts_ten_milliseconds(spacing, extended, blocks, fft_size):
    numerology = Numerology(spacing, blocks, extended)
    assert numerology.fft_size == fft_size
    assert numerology.starts(np.array(numerology.symbols * numerology.slots_per_frame)) == 10 * spacing * fft_size


def test_type_2_pilots():
    grid = Dmrs(DEFAULT, ports=(0, 1, 2, 3)).grid() * np.sqrt(2)
    np.testing.assert_allclose(grid[0, 2, [0, 1, 6, 7]], [-1 - 1j, -1 - 1j, -1 - 1j, 1 - 1j])
    np.testing.assert_allclose(grid[0, 11, [0, 1, 6, 7]], [-1 - 1j, 1 + 1j, -1 - 1j, 1 - 1j])
    assert [set(np.nonzero(port)[1] % 6) for port in grid] == [{0, 1}, {0, 1}, {2, 3}, {2, 3}]
    assert np.count_nonzero(grid[0]) == 408
    assert np.mean(grid[0] != 0) == pytest.approx(0.0476, abs=5e-5)


@pytest.mark.parametrize(
    ("number", "blocks", "ports", "additional", "used"), [(62, 51, 3, 3, (2, 27)), (64, 65, 4, 1, (1, 11))]
)
def test_type_1_pilots_match_matlab(number, blocks, ports, additional, used):
    data = scipy.io.loadmat(reference_file(f"python_5gtoolbox/nrPDSCH_testvec_{number}_*"))["fd_slot_data"]
    expected = (data if len(data) == ports else data.T).reshape(ports, 4, 14, 12 * blocks)
    pilots = Dmrs(Numerology(30, blocks), tuple(range(ports)), 1, 2, 1, additional, cell_id=1)
    columns = slice(*12 * np.array(used))
    for slot in range(4):
        ours = pilots.in_slot(slot).grid()[:, pilots.symbols, columns] * 10 ** (-3 / 20)
        np.testing.assert_allclose(
            ours[ours != 0], expected[:, slot][:, pilots.symbols, columns][ours != 0], atol=1e-12
        )


def test_ofdm_matches_matlab():
    data = scipy.io.loadmat(reference_file("python_5gtoolbox/nrDL_lowphy_testvec_8_*"))
    numerology, grid, expected = Numerology(15, 216), data["fd_slot_data"].reshape(28, 2592), data["waveform"].ravel()
    useful = numerology.useful_starts(np.arange(28))
    # MATLAB scales by 1/N, and undoes the carrier's phase at the start of each symbol.
    factors = np.exp(-2j * np.pi * 3.8e9 * useful / numerology.sample_rate_hz)[:, None] / 4096
    sent = Sent((grid * factors)[None, None].astype(np.complex64), first=0)
    wire = Arrivals(Paths(np.zeros((1, 1)), np.ones((1, 1, 1, 1)), np.zeros((1, 1, 1))), np.zeros(1), 1, numerology)
    # Between them, windows that open at the start and at the end of each prefix hold every sample.
    for cp_fraction in (0, 1):
        windows = Windows(numerology, np.arange(28), np.arange(2592), cp_fraction, nodes_for(0))
        found = received_waveforms(windows, wire, sent)[0, 0]
        assert error_db(found, expected[windows.starts[:, None] + np.arange(4096)]) < -85
    assert error_db(to_frequency(expected[useful[:, None] + np.arange(4096)], 2592) / factors, grid) < -120


def test_power_after_the_prefix():
    profiles = [standard_profile(name) for name in TDL_NAMES]
    late = [profile.powers @ (profile.delays_in_samples(2000, 61.44e6) > 72) for profile in profiles]
    assert np.round(100 * np.array(late)).tolist() == [38, 29, 59, 6, 5]


def test_a_custom_profile_has_the_sample_s_delay_spread_whatever_its_unit():
    for delays in ([0, 1], [0, 300], [0, 3e-7]):
        # Two equal paths lie one RMS spread either side of their mean.
        np.testing.assert_allclose(custom_profile("two", delays, [3, 3]).delays_in_samples(100, 1e9), [0, 200])


@pytest.mark.parametrize("doppler", [0.01, 0.1, 0.5])
def test_rays_give_the_bessel_autocorrelation(doppler):
    phases = 2 * np.pi * doppler * np.linspace(0, 16, 200)
    cosines = jakes_cosines(int(jakes_ray_count(np.array(doppler))))
    np.testing.assert_allclose(np.exp(1j * np.outer(phases, cosines)).mean(axis=1), j0(phases), atol=1e-3)


def test_antenna_correlation():
    expected = [[0.9 ** ((i - j) ** 2 / 9) for j in range(4)] for i in range(4)]
    np.testing.assert_allclose(side_correlation(4, 0.9), expected, atol=1e-12)
    root = square_root(side_correlation(8, 0.9))
    np.testing.assert_allclose(root @ root.T, side_correlation(8, 0.9), atol=1e-9)


@pytest.mark.parametrize(
    ("modulation", "levels", "scale"), [("qpsk", 2, 2), ("16qam", 4, 10), ("64qam", 8, 42), ("256qam", 16, 170)]
)
def test_constellations_are_square_and_gray_coded(modulation, levels, scale):
    points = constellation(modulation) * np.sqrt(scale)
    assert np.unique(points.real.round(3)).tolist() == list(range(1 - levels, levels, 2))
    assert decide(constellation(modulation) + 0.9 * (1 - 1j) / np.sqrt(scale), modulation).tolist() == list(
        range(levels**2)
    )
    neighbours = np.argwhere(np.isclose(np.abs(points[:, None] - points), 2))
    assert {int(a ^ b).bit_count() for a, b in neighbours} == {1}
