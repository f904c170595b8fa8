"""What a system-level source promises of the channels that it draws."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.recfunctions import append_fields

import chanest_xr as cx
from chanest_xr.channels.system_level import SYSTEM_LEVEL_NAMES
from chanest_xr.channels.system_level.clusters import draw_clusters, split_strongest
from chanest_xr.channels.system_level.rays import cluster_angles_deg, direct_angles_deg
from chanest_xr.channels.system_level.users import draw_large_scale, drop_users
from chanest_xr.errors import RecipeError
from chanest_xr.sim.scenarios import draw_scenarios
from tests.support import draw_paths, error_db, small


def urban(profiles, samples=100, scenario=(), **overrides):
    return small(samples=samples, scenario={"profiles": profiles, "speed_mps": 30, **dict(scenario)}, **overrides)


def drawn(made):
    scenarios = draw_scenarios(made)
    return scenarios, draw_paths(made, scenarios)


@pytest.mark.parametrize("name", SYSTEM_LEVEL_NAMES)
def test_the_delay_spread_is_that_of_the_samples_own_paths(name):
    made = urban(name)
    scenarios, paths = drawn(made)
    powers = np.sum(np.abs(paths.amplitudes[:, :, 0]) ** 2, axis=-1)
    delays_ns = 1e9 * paths.delays / made.numerology.sample_rate_hz
    spreads = [
        np.sqrt(np.cov(delays, aweights=weights, ddof=0)) for delays, weights in zip(delays_ns, powers, strict=True)
    ]
    np.testing.assert_allclose(powers.sum(axis=1), 1)
    np.testing.assert_allclose(scenarios["delay_spread"], spreads)
    # Only a line of sight is a path of one ray.
    assert (((paths.amplitudes[:, :, 0] != 0).sum(axis=-1) == 1).any(axis=1) == scenarios["line_of_sight"]).all()


@pytest.mark.parametrize("antennas", [{}, {"tx": 2, "rx": 4, "rx_array": {"polarization": "dual", "element": "3gpp"}}])
def test_no_bit_of_a_sample_depends_on_its_batch(antennas):
    made = urban("UMi", samples=30, antennas=antennas)
    scenarios, together = drawn(made)
    for row in range(30):
        alone = draw_paths(made, scenarios[[row]])
        count = alone.delays.shape[1]
        assert not together.amplitudes[row, count:].any()
        for name in ("delays", "amplitudes", "shifts"):
            np.testing.assert_array_equal(getattr(together, name)[row, :count], getattr(alone, name)[0])
        assert made.sources["UMi"].draw_conditions(scenarios[[row]])["delay_spread"] == scenarios["delay_spread"][row]


def test_the_uplink_to_64_antennas_is_the_downlink_reversed():
    panel = {"rows": 4, "polarization": "dual", "element": "3gpp"}
    # A recipe can send from at most eight antennas, so the downlink has a single column.
    _, up = drawn(urban("UMa", samples=10, antennas={"tx": 2, "rx": 64, "rx_array": panel, "direction": "uplink"}))
    _, down = drawn(urban("UMa", samples=10, dmrs__length=2, antennas={"tx": 8, "rx": 2, "tx_array": panel}))
    by_column = up.amplitudes.reshape(*up.delays.shape, 2, 8, 8, -1)
    in_between = down.amplitudes.reshape(*down.delays.shape, 8, 2, -1).swapaxes(2, 3)
    # The single column stands midway between the panel's fourth and fifth.
    np.testing.assert_allclose(by_column[..., 3, :] * by_column[..., 4, :], in_between**2, atol=1e-12)
    np.testing.assert_array_equal(up.shifts, down.shifts)


def test_the_heading_is_relative_to_the_sector_however_the_user_is_turned():
    made = urban("InH", scenario={"travel_azimuth_deg": 180, "line_of_sight_phase": "zero"})
    scenarios, paths = drawn(made)
    users, clear = drop_users(made.sources["InH"].environment, scenarios["seed"]), scenarios["line_of_sight"]
    toward_base_station = np.cos(np.radians(users.azimuth_deg)) * users.distance_m / np.hypot(users.distance_m, 2)
    # The line of sight follows 15 clusters and 4 sub-clusters.
    shifts_hz = paths.shifts[:, 19, 0] * made.numerology.sample_rate_hz
    np.testing.assert_allclose(shifts_hz[clear], (scenarios["doppler"] * toward_base_station)[clear])
    assert (np.angle(paths.amplitudes[clear, 19, 0, 0]) == 0).all()


def test_clusters_past_the_stated_delay_are_dropped():
    source = urban("SMa").sources["SMa"]
    state, users = source.environment.states["obstructed"], drop_users(source.environment, np.arange(100))
    extreme = replace(draw_large_scale(source.environment, state, users), delay_spread_ns=np.full(100, 50_000.0))
    paths = split_strongest(state, draw_clusters(state, extreme, users.seeds))
    assert 0.99 * source.latest_delay_ns < paths.delays_ns[paths.powers > 0].max() <= source.latest_delay_ns


def test_a_lazy_dataset_has_the_users_conditions_and_unit_mean_power():
    dataset = cx.simulate(urban(["UMa", "InH"], samples=400, scenario={"snr_db": 60}, carrier__resource_blocks=8))
    in_city = dataset.chanest.sel(profile="UMa")
    assert not (in_city.indoor & in_city.line_of_sight).any() and dataset.chanest.sel(profile="InH").indoor.all()
    assert 35 <= in_city.distance.min() < in_city.distance.max() <= 500 / np.sqrt(3)
    assert 2 * float((dataset.h_true**2).mean()) == pytest.approx(1, abs=0.1)
    assert error_db(dataset.h_true.isel(sample=7), dataset.h_true.to_numpy()[..., 7]) < -100


@pytest.mark.parametrize(("name", "carrier_ghz"), [("RMa", 10), ("SMa", 28)])
def test_a_carrier_outside_the_model_is_refused(name, carrier_ghz):
    with pytest.raises(RecipeError, match=rf"frequency_ghz .*is {carrier_ghz}, but .* {name} only from 0.5 to"):
        urban(name, carrier__frequency_ghz=carrier_ghz)


def test_users_above_the_base_station_are_reached_from_below():
    place = urban("UMi").sources["UMi"].environment
    users = drop_users(place, np.arange(200))
    _, _, zod, zoa = direct_angles_deg(place.layout, users)
    np.testing.assert_allclose(users.distance_m / np.tan(np.radians(zod)), users.height_m - 10)
    np.testing.assert_allclose(zod + zoa, 180)


def test_a_weak_line_of_sight_does_not_scatter_the_zeniths():
    place = urban("SMa").sources["SMa"].environment
    state, users = place.states["line_of_sight"], drop_users(place, np.arange(300))

    def zenith_spread(k_factor_db):
        scale = replace(draw_large_scale(place, state, users), k_factor_db=np.full(300, k_factor_db))
        clusters = draw_clusters(state, scale, users.seeds)
        return cluster_angles_deg(state, scale, clusters, direct_angles_deg(place.layout, users), users.seeds)[3].std()

    # The report's polynomial is zero at −9.98 dB, and would make the ratio several hundred.
    assert zenith_spread(-9.98) / zenith_spread(-5.0) == pytest.approx(1, abs=0.3)


def test_an_interferer_has_the_samples_delays_and_powers_but_its_own_rays():
    made = urban("InH", samples=20)
    scenarios, own = drawn(made)
    others = append_fields(scenarios, "user_seed", scenarios["seed"], usemask=False)
    others["seed"] += 1
    interfering = made.sources["InH"].draw(others)
    np.testing.assert_array_equal(interfering.delays, own.delays)
    np.testing.assert_allclose(*(np.sum(abs(paths.amplitudes) ** 2, axis=-1) for paths in (interfering, own)))
    assert (interfering.shifts != own.shifts)[own.amplitudes[:, :, 0] != 0].all()


def test_rays_through_a_wall_arrive_level_and_leave_with_the_offset():
    source = urban("UMa").sources["UMa"]
    place, users = source.environment, drop_users(source.environment, np.arange(3000))
    users, state = users.at(np.flatnonzero(~users.unobstructed)), place.states["outdoor_to_indoor"]
    scale, direct = draw_large_scale(place, state, users), direct_angles_deg(place.layout, users)
    _, _, zod, zoa = cluster_angles_deg(state, scale, draw_clusters(state, scale, users.seeds), direct, users.seeds)
    # Without the wall, arrivals would be 7° higher. The offset of departure is about 3°.
    assert np.median(zoa) == pytest.approx(90, abs=0.5)
    assert np.median(zod - (direct[2] + scale.zod_offset_deg)[:, None]) == pytest.approx(0, abs=0.1)

    fields = np.abs(source.rays(state, users.at(np.arange(100)), users.seeds[:100]).transfer).reshape(-1, 4)
    fields = fields[fields[:, 0] > 0]
    # Table 7.5-6 gives the cross-polarisation ratio.
    ratios_db = 20 * np.log10(fields[:, 0] / fields[:, 1])
    assert (ratios_db.mean(), ratios_db.std()) == pytest.approx((9, 5), abs=0.15)
