"""What the tapped and clustered sources draw, against published figures and closed forms."""

import numpy as np
import pytest
from scipy import stats

import chanest_xr as cx
from chanest_xr.channels import NAMED_PROFILES
from chanest_xr.phy.antennas import AntennaArray, direction, precise_phasors
from chanest_xr.sim.scenarios import draw_scenarios
from tests.support import draw_paths, error_db, small


def drawn(profile, **overrides):
    recipe = small(**{"scenario__profiles": profile, "samples": 4, **overrides})
    return draw_paths(recipe, draw_scenarios(recipe))


def gains_at_start(paths):
    """Return (sample, path, link)."""
    return paths.amplitudes.sum(axis=-1)


@pytest.mark.parametrize(("profile", "spread_ns", "latest_ns"), [
    ("TDLA10", 10, 96), ("TDLA30", 30, 290), ("TDLB100", 100, 480), ("TDLC60", 60, 520), ("TDLC300", 300, 2595),
    ("TDLD10", 10, 126), ("TDLD30", 30, 375), ("EPA", 43, 410), ("EVA", 357, 2510), ("ETU", 991, 5000),
])  # fmt: skip
def test_named_profiles_keep_their_delays(profile, spread_ns, latest_ns):
    recipe = small(scenario__profiles=[profile, "TDL-A"], scenario__delay_spread_ns=7, samples=4)
    ds = cx.simulate(recipe)
    logged = dict(zip(ds.profile.values, ds.delay_spread.values, strict=True))
    assert logged == {profile: pytest.approx(spread_ns, rel=0.01), "TDL-A": 7}
    assert drawn(profile).delays.max() / recipe.numerology.sample_rate_hz == pytest.approx(latest_ns * 1e-9)


def test_true_delays_and_a_rician_first_path():
    mine = {"name": "EPA", "delays_ns": [70, 10, 30], "powers_db": [-2, 0, -1], "k_factor_db": 6}
    paths = drawn(mine, samples=4000)
    delays_ns = np.round(paths.delays[0] / 7.68e6 * 1e9, 3)
    taps = gains_at_start(paths)[..., 0] @ (delays_ns[:, None] == [10, 30, 70])
    shares = np.array([1, 10**-0.1, 10**-0.2]) / (1 + 10**-0.1 + 10**-0.2)
    k = 10**0.6
    rician = stats.rice(np.sqrt(2 * k), scale=np.sqrt(shares[0] / (2 * k + 2)))
    for tap, expected in zip(
        taps.T, [rician, *(stats.rayleigh(scale=s) for s in np.sqrt(shares[1:] / 2))], strict=True
    ):
        assert stats.kstest(np.abs(tap), expected.cdf).pvalue > 1e-3


def test_a_lone_true_delay_is_kept():
    paths = drawn({"name": "late", "delays_ns": 1000, "powers_db": 0})
    np.testing.assert_allclose(paths.delays, 7.68)


@pytest.mark.parametrize("profile", ["TDL-E", "CDL-E", "TDLD30"])
def test_the_line_of_sight_can_start_at_phase_zero(profile):
    zero, random = (
        gains_at_start(drawn(profile, samples=200, scenario__line_of_sight_phase=phase))[..., 0]
        for phase in ("zero", "random")
    )
    np.testing.assert_allclose(zero[:, 0], np.abs(random[:, 0]))
    np.testing.assert_allclose(zero[:, 1:], random[:, 1:], atol=1e-12)
    assert abs(random[:, 0].mean()) < 0.2


@pytest.mark.parametrize("profile", ["TDL-D", "CDL-B", "UMi"])
def test_links_can_share_their_power(profile):
    one, shared = (drawn(profile, antennas={"tx": 2, "rx": 4, "link_power": power}) for power in ("one", "shared"))
    np.testing.assert_allclose(shared.amplitudes, one.amplitudes / 2)


def test_more_antennas_move_no_draw_and_repeat_none():
    few, many = (drawn("TDL-A", antennas={"tx": 4, "rx": rx, "correlation": "low"}).amplitudes for rx in (8, 64))
    np.testing.assert_array_equal(many.reshape(4, 23, 4, 64, 10)[:, :, :, :8].reshape(few.shape), few)
    assert np.unique(many).size == many.size


def test_64_antennas_have_the_levels_correlation():
    links = gains_at_start(drawn("EPA", samples=600, antennas={"rx": 64, "correlation": "medium"}))
    covariance = np.einsum("spl,sp->l", links, links[..., 0].conj()) / len(links)
    # The ratio to the first antenna's power has a standard error of 0.01.
    np.testing.assert_allclose(covariance / covariance[0], 0.9 ** np.linspace(0, 1, 64) ** 2, atol=0.04)


def test_the_uplink_is_the_downlink_transposed():
    base_station, user = {"rows": 2, "polarization": "dual", "element": "3gpp"}, {"spacing_wavelengths": 0.3}
    down = drawn("CDL-D", antennas={"tx": 4, "rx": 3, "tx_array": base_station, "rx_array": user})
    up = drawn("CDL-D", antennas={"tx": 3, "rx": 4, "tx_array": user, "rx_array": base_station, "direction": "uplink"})
    transposed = down.amplitudes.reshape(4, -1, 4, 3, 20).swapaxes(2, 3).reshape(up.amplitudes.shape)
    assert error_db(up.amplitudes, transposed) < -200
    np.testing.assert_array_equal(up.shifts, down.shifts)


@pytest.mark.parametrize("profile", ["CDL-A", "CDL-D"])
def test_directional_elements_keep_the_links_mean_power(profile):
    array = {"polarization": "dual", "element": "3gpp"}
    paths = drawn(profile, samples=400, antennas={"tx": 2, "rx": 2, "tx_array": array, "rx_array": array})
    power = np.sum(np.abs(paths.amplitudes) ** 2, axis=(1, 3)).mean(axis=1)
    assert abs(power.mean() - 1) < 4 * stats.sem(power) + 1e-9


def test_precise_phasors():
    turns = np.linspace(-3, 3, 20_001)
    np.testing.assert_allclose(precise_phasors(turns), np.exp(2j * np.pi * turns), rtol=0, atol=1e-14)


def test_the_3gpp_element():
    rays = direction(np.radians([0, 32.5, 0, 180]), np.radians([90, 90, 122.5, 90]))
    gain_db = 10 * np.log10(AntennaArray(1, 1, 0.5, directional=True).element_power(rays))
    # 8 dBi, a beam of 65° in both planes, and 30 dB less to the back.
    np.testing.assert_allclose(gain_db, [8, 5, 5, -22])


@pytest.mark.parametrize("profile", NAMED_PROFILES)
def test_every_source_keeps_its_word(profile):
    recipe = small(scenario__profiles=profile, samples=6, antennas={"tx": 1 if profile == "AWGN" else 2, "rx": 2})
    source, scenarios = recipe.sources[profile], draw_scenarios(recipe)
    together, alone = draw_paths(recipe, scenarios), draw_paths(recipe, scenarios[3:4])
    rate = recipe.numerology.sample_rate_hz
    assert together.delays.min() >= 0 and together.delays.max() / rate * 1e9 <= source.latest_delay_ns + 1e-3
    assert np.abs(together.shifts).max() * rate <= source.doppler_bounds_hz[1]
    assert all(np.isfinite(scenarios[name]).all() for name in source.conditions)
    np.testing.assert_allclose(together.amplitudes[3, : alone.delays.shape[1]], alone.amplitudes[0], atol=1e-12)
