from dataclasses import replace

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.estimators.robust_mmse import RobustMmse, _phase_slope
from tests.estimators.observing import observed
from tests.support import error_db, recipe

SLOW = {"profiles": "TDL-C", "delay_spread_ns": 100, "doppler_hz": 50, "snr_db": 10}


def made(**settings):
    carrier = {"subcarrier_spacing_khz": 30, "resource_blocks": 24}
    return recipe(**{"samples": 30, "carrier": carrier, "scenario": SLOW} | settings)


def errors_db(estimator=None, **settings):
    observation, h_true = observed(made(**settings))
    return error_db((estimator or RobustMmse())(observation), h_true), error_db(observation.h_input, h_true)


@pytest.mark.parametrize("snr", [-5, 10, 25])
def test_it_keeps_the_share_of_the_noise_that_lies_within_a_prefix(snr):
    # A third of the subcarriers on two symbols are pilots, and the prefix is 7% of the delays. That makes 3.4
    # modes in a window, and at a high SNR its edges let in up to three more.
    noise_left_db = -snr + 10 * np.log10(9 / 128 * 3 / 2)
    assert noise_left_db - 2 < errors_db(scenario__snr_db=snr, scenario__doppler_hz=5)[0] < noise_left_db + 3


@pytest.mark.parametrize("impairment", [{"frequency_offset_hz": 600}, {"timing_error_samples": 17}])
def test_it_measures_the_frequency_offset_and_the_mean_delay(impairment):
    assert errors_db(impairments=impairment)[0] < errors_db()[0] + 0.7


def test_a_phase_that_noise_explains_is_taken_as_zero():
    noise, gaps = np.random.default_rng(0).normal(size=(500, 200, 2)) @ [1, 1j], np.full(200, 4)
    assert np.mean(_phase_slope(1 + noise, gaps) == 0) > 0.98
    np.testing.assert_allclose(_phase_slope(1j + noise, gaps), 1 / 16, atol=0.012)


def test_it_follows_fast_fading():
    ours, of_input = errors_db(scenario__doppler_hz=800, scenario__snr_db=25)
    assert ours < of_input - 1


def test_a_span_and_a_window_that_suit_the_channel_gain():
    assert errors_db(RobustMmse(12, 800), scenario__snr_db=0)[0] < errors_db(scenario__snr_db=0)[0] - 2.5
    assert RobustMmse(12, 800).name == "robust_mmse(window_blocks=12, delay_span_ns=800)"


@pytest.mark.parametrize("settings", [
    {"antennas__tx": 8, "dmrs__length": 2},
    {"antennas__tx": 2, "pilots": {"symbols": [3], "subcarrier_step": 5, "boost_db": 3}},
    {"antennas__tx": 2, "pilots": {"elements": [[2, 0], [7, 4], [11, 2]], "period": 6}},
    {"antennas__tx": 4, "pilots__superimposed": 0.1, "allocation__symbols": 13, "payload": "qpsk"},
    {"antennas__tx": 4, "precoding": {"layers": 2, "bundle": 5}, "interferer__inr_db": 5},
])  # fmt: skip
def test_it_beats_the_input_on_any_pilots(settings):
    ours, of_input = errors_db(samples=10, scenario__snr_db=5, **settings)
    assert ours < of_input - 1


def test_it_serves_a_mask_on_a_grid_of_any_shape_and_scale():
    random = np.random.default_rng(0)
    mask = random.random((101, 21)) < 0.1
    h_true = 1e-15 * np.exp(1j * np.add.outer(0.2 * np.arange(101), 0.05 * np.arange(21))) * np.ones((9, 2, 1, 1, 1))
    noisy = h_true + 1e-16 * random.normal(size=(*h_true.shape, 2)) @ [1, 1j] / 2**0.5
    ds = cx.from_arrays(noisy * mask, h_true, pilot_mask=mask, spacing_khz=30)
    assert error_db(cx.estimate(ds, "robust_mmse"), ds.h_true.values.astype(float)) < -28


def test_its_flops_follow_the_links_the_band_and_the_slots():
    base, *larger = (
        cx.benchmark(made(samples=10, **settings), ["robust_mmse", "ls"]).table["flops"]
        for settings in ({}, {"antennas__rx": 2}, {"carrier__resource_blocks": 48}, {"frame__slots": 2})
    )
    # Linear interpolation takes under two weights for each of the slot's elements, and two for each on a pilot symbol.
    assert 4 * 288 * 14 < base["ls"] < 4 * 288 * 2 * (14 + 2) < base["robust_mmse"]
    np.testing.assert_allclose([flops / base for flops in larger], 2, rtol=0.15)


def test_a_sample_has_the_same_bits_in_any_batch_and_silence_gives_zero():
    observation, _ = observed(made(scenario__doppler_hz={"min": 5, "max": 900}, antennas__tx=2))
    few = replace(observation, h_input=observation.h_input[7:9], raw_pilots=observation.h_pilot[7:9])
    np.testing.assert_array_equal(RobustMmse()(few), RobustMmse()(observation)[7:9])
    assert not RobustMmse()(replace(few, raw_pilots=0 * few.h_pilot)).any()


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (4, 2.6e-6), (4, "cp"), (4, float("nan"))])
def test_settings_that_make_no_sense_are_refused(arguments):
    with pytest.raises(EstimatorError, match="but must be"):
        RobustMmse(*arguments)


def test_otfs_is_refused():
    with pytest.raises(NotApplicable, match="OTFS"):
        RobustMmse().flops_on(Grid(288, 14, 1, 1, made(waveform="otfs").sent_frame))
