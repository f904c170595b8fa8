from dataclasses import replace

import numpy as np
import pytest
from scipy.special import j0

import chanest_xr as cx
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators import genie as genie_module
from chanest_xr.estimators.genie import GenieLmmse
from tests.estimators.observing import observed
from tests.support import error_db, recipe, small

SIGHTED = {"profiles": "TDL-D", "snr_db": 12, "delay_spread_ns": 1800, "doppler_hz": 4500}
RICEAN = {"name": "mine", "delays_ns": [0, 300, 2500], "powers_db": [0, -1, -2], "k_factor_db": 3}
IMPAIRED = {"frequency_offset_hz": 2500, "timing_error_samples": 5.4}
TWO_BY_TWO = {"tx": 2, "rx": 2, "correlation": "medium"}
ELEMENTS = {"elements": [[2, 0], [5, 1], [11, 3]], "period": 6, "boost_db": 3}
PRECODED = {"antennas": {"tx": 4, "rx": 1, "correlation": "high", "transmit_power": "total"}, "precoding__layers": 2}


def complex_rows(dataset, name):
    return dataset.chanest.complex(name).values.reshape(dataset.sizes["sample"], -1)


@pytest.mark.parametrize("settings", [
    {"antennas": TWO_BY_TWO},
    {"antennas": TWO_BY_TWO | {"link_power": "shared", "direction": "uplink"}, "interference": False},
    {"scenario__line_of_sight_phase": "zero", "impairments": IMPAIRED, "label": "drop_precursors"},
    {"scenario": {"profiles": [RICEAN], "snr_db": 20, "doppler_hz": 2000}, "impairments": IMPAIRED},
    {"antennas__tx": 2, "antennas__correlation": "high", "pilots": {"symbols": [3, 4], "subcarrier_step": 5}},
    {"antennas__tx": 2, "antennas__correlation": "low", "dmrs": {"ports": [7, 1], "length": 2}},
    {"antennas__tx": 2, "antennas__correlation": "low", "pilots": ELEMENTS},
    {"frame": {"slots": 2, "ahead": [1]}, "scenario__doppler_hz": 900, "impairments": IMPAIRED},
    PRECODED,
])  # fmt: skip
def test_it_is_the_filter_that_a_regression_on_samples_of_its_own_conditions_finds(settings):
    fixed = {"scenario": SIGHTED, "carrier__resource_blocks": 1, "receiver__timing": "first_path"}
    ds = cx.simulate(recipe(samples=5000, **fixed | settings)).compute()
    pilots = np.column_stack([complex_rows(ds, "h_pilot"), np.ones(5000)])
    labels = complex_rows(ds, "h_true")
    regressed = pilots[:100] @ np.linalg.lstsq(pilots[100:], labels[100:], rcond=1e-5)[0]
    genie = complex_rows(cx.estimate(ds.isel(sample=slice(100)), "genie_lmmse").to_dataset(), "h_estimate")
    # At most 17 weights from 4,900 samples are off by 24.6 dB less than the error itself.
    assert error_db(genie, regressed) < error_db(regressed, labels[:100]) - 21


@pytest.mark.parametrize("settings", [
    {"antennas": {"rx": 4, "correlation": "high"}, "pilots": {"superimposed": 0.7}, "allocation__symbols": 3},
    {"waveform": "otfs", "otfs__guard_ns": 4000, "carrier__cyclic_prefix": "extended"},
])  # fmt: skip
def test_with_data_on_its_pilots_it_does_as_well_as_a_regression(settings):
    scenario = {"profiles": [RICEAN | {"delays_ns": [0, 300, 900]}], "snr_db": 25, "doppler_hz": 2000}
    fixed = {"scenario": scenario, "carrier__resource_blocks": 1, "receiver__timing": "first_path", "payload": "qpsk"}
    ds = cx.simulate(recipe(samples=2000, **fixed | settings)).compute()
    pilots, labels = complex_rows(ds, "h_pilot"), complex_rows(ds, "h_true")
    residuals = pilots @ np.linalg.lstsq(pilots, labels)[0] - labels
    # A fit takes away that share of the error on its own samples.
    least = labels[:150] + residuals[:150] / np.sqrt(1 - pilots.shape[1] / 2000)
    genie = complex_rows(cx.estimate(ds.isel(sample=slice(150)), "genie_lmmse").to_dataset(), "h_estimate")
    assert error_db(genie, labels[:150]) == pytest.approx(error_db(least, labels[:150]), abs=0.3)


def test_over_32_slots_it_is_the_wiener_filter_of_jakes_autocorrelation():
    scenario = {"profiles": [{"name": "flat", "delays_ns": [0], "powers_db": [0]}], "snr_db": 10, "doppler_hz": 150}
    made = small(samples=4, scenario=scenario, frame={"slots": 32, "step": 6, "ahead": [1, 13]}, interference=False)
    observation, h_true = observed(made, GenieLmmse.side_info)
    frame = observation.grid.frame
    seconds = frame.symbol_middles / frame.numerology.sample_rate_hz
    covariance = j0(2 * np.pi * 150 * np.subtract.outer(seconds, seconds))
    symbols, means = np.unique(frame.pilot_symbols), observation.pilots_by_symbol.mean(axis=-1)
    weights = np.linalg.solve(covariance[np.ix_(symbols, symbols)] + 0.1 / 16 * np.eye(64), covariance[symbols])
    expected, estimate = means @ weights, GenieLmmse()(observation)[..., 0, :]
    for part in (frame.scored, ~frame.scored):
        error = error_db(expected[..., part], h_true[..., 0, part])
        assert error_db(estimate[..., part], expected[..., part]) < error - 30
        assert error_db(estimate[..., part], h_true[..., 0, part]) == pytest.approx(error, abs=0.2)


@pytest.mark.parametrize("snr", [0, 60])
def test_conjugate_gradients_reach_the_direct_solution(snr, monkeypatch):
    made = small(
        samples=2, scenario=SIGHTED | {"snr_db": snr}, frame={"slots": 3}, antennas=TWO_BY_TWO, pilots=ELEMENTS
    )
    observation, h_true = observed(made, GenieLmmse.side_info)
    monkeypatch.setattr(genie_module, "MOST_DIRECT_PRODUCTS", 0)
    iterated = GenieLmmse()(observation)
    monkeypatch.setattr(genie_module, "MOST_DIRECT_PRODUCTS", np.inf)
    direct = GenieLmmse()(observation)
    assert error_db(iterated, direct) < error_db(direct, h_true) - 30


def test_on_awgn_it_knows_the_channel():
    ds = cx.simulate(small(samples=3, scenario__profiles="AWGN", impairments=IMPAIRED))
    assert error_db(cx.estimate(ds, "genie_lmmse"), ds.h_true.values) < -100


@pytest.mark.parametrize(("profile", "spread", "doppler", "cause"), [
    ("TDL-A", 10, 5000, {"payload": "qpsk"}),
    ("TDL-D", 10, 5000, {"payload": "qpsk"}),
    ("TDL-A", 1500, 5, {"payload": "qpsk"}),
    ("TDL-A", 100, 100, {"interferer__inr_db": 45}),
], ids=["ICI", "line of sight", "ISI", "interferer"])  # fmt: skip
def test_it_counts_interference_as_noise_of_the_power_that_the_link_shows(profile, spread, doppler, cause):
    scenario = {"profiles": profile, "snr_db": 60, "delay_spread_ns": spread, "doppler_hz": doppler}
    antennas = {"tx": 2, "correlation": "low", "transmit_power": "total"}
    fixed = {"samples": 150, "scenario": scenario, "receiver__timing": "first_path", "antennas": antennas}
    if "payload" not in cause:
        fixed["dmrs__groups_without_data"] = 3
    loaded, h_true = observed(small(**fixed, **cause), GenieLmmse.side_info + ("inr",) * ("payload" not in cause))
    empty, _ = observed(small(**fixed), GenieLmmse.side_info)
    # Both have the same fading and noise.
    power = np.mean(np.abs((loaded.h_pilot - empty.h_pilot) * empty.grid.frame.pilot_values) ** 2)
    told = replace(loaded, grid=empty.grid, side_info=empty.side_info | {"snr": np.full(150, -10 * np.log10(power))})
    expected = GenieLmmse()(told)
    assert error_db(GenieLmmse()(loaded), expected) < error_db(expected, h_true) - 24


def test_the_ici_of_other_bundles_does_not_mislead_it_at_a_high_snr():
    errors, comb = [], {"symbols": [2, 7, 11], "subcarrier_step": 2}
    for snr in (25, 70):
        scenario = {"profiles": "TDL-A", "snr_db": snr, "delay_spread_ns": 100, "doppler_hz": 2000}
        made = small(samples=10, scenario=scenario, precoding__bundle=2, pilots=comb, **PRECODED)
        observation, h_true = observed(made, GenieLmmse.side_info)
        errors.append(error_db(GenieLmmse()(observation), h_true))
    # Taking all that arrives for this bundle's own would gain 3 dB.
    assert errors[1] < errors[0] - 7


def test_some_of_the_receive_antennas_keep_their_correlation():
    scenario = {"profiles": "TDL-A", "snr_db": 0, "delay_spread_ns": 300, "doppler_hz": 900}
    antennas = {"rx": 6, "correlation": "high"}
    made = small(
        samples=3000, scenario=scenario, antennas=antennas, carrier__resource_blocks=1, receiver__timing="first_path"
    )
    ds = cx.simulate(made).compute().isel(channel=slice(4))
    pilots, labels = complex_rows(ds, "h_pilot"), complex_rows(ds, "h_true")
    regressed = pilots[:100] @ np.linalg.lstsq(pilots[100:], labels[100:])[0]
    genie = complex_rows(cx.estimate(ds.isel(sample=slice(100)), "genie_lmmse").to_dataset(), "h_estimate")
    assert error_db(genie, regressed) < error_db(regressed, labels[:100]) - 19


def test_its_error_keeps_falling_with_the_noise():
    errors = []
    for snr in (40, 60, 80):
        scenario = {"snr_db": snr, "delay_spread_ns": 100, "doppler_hz": 50}
        observation, h_true = observed(small(samples=10, scenario=scenario), GenieLmmse.side_info)
        errors.append(error_db(GenieLmmse()(observation), h_true))
    assert (np.diff(errors) < -13).all() and errors[-1] < -75


@pytest.mark.parametrize("profile", ["CDL-A", "UMa"])
def test_it_refuses_channels_for_which_it_would_be_no_bound(profile):
    ds = cx.simulate(small(samples=4, scenario__profiles=["TDL-A", profile]))
    with pytest.raises(NotApplicable, match=f"channels of {profile} are not of that kind"):
        cx.estimate(ds, "genie_lmmse").compute()


@pytest.mark.parametrize(("settings", "reason"), [
    (PRECODED | {"precoding__kind": "eigen"}, "precoding.kind is eigen"),
    ({"waveform": "otfs", "interferer__inr_db": 0}, "interferer for white noise"),
])  # fmt: skip
def test_it_refuses_links_for_which_it_has_no_model(settings, reason):
    with pytest.raises(NotApplicable, match=reason):
        cx.estimate(cx.simulate(small(samples=2, **settings)), "genie_lmmse").compute()
