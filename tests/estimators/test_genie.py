from dataclasses import replace

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.genie import GenieLmmse
from tests.estimators.observing import observed
from tests.support import error_db, recipe, small

SIGHTED = {"profiles": "TDL-D", "snr_db": 12, "delay_spread_ns": 1800, "doppler_hz": 4500}
RICEAN = {"name": "mine", "delays_ns": [0, 300, 2500], "powers_db": [0, -1, -2], "k_factor_db": 3}
IMPAIRED = {"frequency_offset_hz": 2500, "timing_error_samples": 5.4}
TWO_BY_TWO = {"tx": 2, "rx": 2, "correlation": "medium"}


def complex_rows(dataset, name):
    return dataset.chanest.complex(name).values.reshape(dataset.sizes["sample"], -1)


@pytest.mark.parametrize("settings", [
    {"antennas": TWO_BY_TWO},
    {"antennas": TWO_BY_TWO | {"link_power": "shared", "direction": "uplink"}, "interference": False},
    {"scenario__line_of_sight_phase": "zero", "impairments": IMPAIRED, "label": "drop_precursors"},
    {"scenario": {"profiles": [RICEAN], "snr_db": 20, "doppler_hz": 2000}, "impairments": IMPAIRED},
    {"antennas__tx": 2, "antennas__correlation": "high", "pilots": {"symbols": [3, 4], "subcarrier_step": 5}},
    {"antennas__tx": 2, "antennas__correlation": "low", "dmrs": {"ports": [7, 1], "length": 2}},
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


@pytest.mark.parametrize(("spread", "doppler"), [(10, 5000), (1500, 5)], ids=["ICI", "ISI"])
def test_it_counts_a_payloads_interference_as_noise_of_the_power_that_the_link_shows(spread, doppler):
    scenario = {"profiles": "TDL-A", "snr_db": 60, "delay_spread_ns": spread, "doppler_hz": doppler}
    fixed = {"scenario": scenario, "receiver__timing": "first_path", "antennas__tx": 2, "antennas__correlation": "low"}
    (loaded, h_true), (empty, _) = (
        observed(small(samples=150, payload=payload, **fixed), GenieLmmse.side_info) for payload in ("qpsk", "none")
    )
    # Both have the same fading and noise.
    interference_db = 10 * np.log10(np.mean(np.abs(loaded.h_pilot - empty.h_pilot) ** 2))
    told = replace(loaded, grid=empty.grid, side_info=empty.side_info | {"snr": np.full(150, -interference_db)})
    expected = GenieLmmse()(told)
    assert error_db(GenieLmmse()(loaded), expected) < error_db(expected, h_true) - 24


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
