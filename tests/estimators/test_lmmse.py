import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.lmmse import Lmmse
from chanest_xr.estimators.lmmse.statistics import Covariances
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.robust_mmse import flat_profile
from chanest_xr.estimators.wiener import WienerFilter
from tests.estimators.observing import observed
from tests.support import error_db, recipe, small


def matched(snr, spread, doppler, blocks, samples=400, **overrides):
    scenario = {"profiles": ["TDL-A"], "snr_db": snr, "delay_spread_ns": spread, "doppler_hz": doppler}
    carrier = {"subcarrier_spacing_khz": 15, "resource_blocks": blocks}
    split = {"train": 0.85, "validation": 0, "test": 0.15}
    return recipe(samples=samples, scenario=scenario, carrier=carrier, split=split, **overrides)


@pytest.mark.parametrize(
    "conditions",
    [(0, 50, 50, 1), (40, 50, 50, 1), (20, 50, 50, 10), (40, 50, 50, 10), (60, 0, 0, 10), (40, 50, 200, 4)],
)
def test_under_one_condition_it_is_within_2_db_of_the_genie(conditions):
    nmse_db = cx.benchmark(cx.simulate(matched(*conditions)).load(), ["ls", "lmmse", "genie_lmmse"]).table["nmse_db"]
    assert nmse_db["lmmse"] < min(nmse_db["ls"], nmse_db["genie_lmmse"] + 2)


def test_a_flat_static_channel_gets_the_mean_of_all_its_pilots():
    observation, h_true = observed(matched(60, 0, 0, blocks=70, samples=40))
    estimator = Lmmse()
    estimator.fit([(observation, h_true)])
    mean = observation.h_pilot.mean(axis=-1)[..., None, None]
    # The mean's own error is near −87 dB.
    assert error_db(estimator(observation), np.broadcast_to(mean, h_true.shape)) < -105


@pytest.mark.parametrize("pattern", [{}, {"antennas__tx": 3}, {"dmrs__type": 1}])
def test_the_windows_of_a_wide_grid_join_without_a_seam(pattern):
    scenario = {"snr_db": 30, "delay_spread_ns": {"min": 30, "max": 150}, "doppler_hz": 5}
    observation, h_true = observed(recipe(samples=30, carrier__resource_blocks=101, scenario=scenario, **pattern))
    estimator = WienerFilter(Covariances(np.ones((14, 14)), partial(flat_profile, 0.15)).models(observation.grid))
    by_subcarrier = np.mean(np.abs(estimator(observation.h_pilot) - h_true) ** 2, axis=(0, 1, 2, 4))
    assert by_subcarrier[24:-24].max() < 2.5 * np.median(by_subcarrier) < 10**-2.5


@pytest.mark.parametrize("settings", [
    {"frame": {"slots": 6, "step": 2, "ahead": [1, 3]}},
    {"pilots": {"elements": [[2, 0], [11, 2]], "period": 4}, "antennas": {"tx": 2, "correlation": "low"}},
    {"antennas": {"tx": 4, "correlation": "low"}, "precoding": {"layers": 2, "bundle": 2}, "frame__slots": 2},
    {"pilots__superimposed": 0.1, "payload": "qpsk", "antennas": {"tx": 2, "correlation": "low"}},
    {"waveform": "otfs", "payload": "qpsk", "scenario__doppler_hz": 1000},
])  # fmt: skip
def test_on_any_frame_it_is_within_2_db_of_the_genie(settings):
    made = matched(25, 100, 80, blocks=5, samples=200, **settings)
    nmse_db = cx.benchmark(cx.simulate(made).load(), ["lmmse", "genie_lmmse"]).table["nmse_mean_of_db"]
    assert nmse_db["lmmse"] == pytest.approx(nmse_db["genie_lmmse"], abs=2)


def error_on_its_training_set(made):
    observation, h_true = observed(made)
    estimator = Lmmse()
    estimator.fit([(observation, h_true)])
    return error_db(estimator(observation), h_true)


def test_a_few_samples_at_a_high_snr_give_no_floor():
    scenario = {"snr_db": 45, "delay_spread_ns": {"min": 30, "max": 150}, "doppler_hz": 5}
    # An untapered periodogram stops at −40 dB.
    assert (
        error_on_its_training_set(recipe(samples=8, carrier__resource_blocks=24, scenario=scenario, interference=False))
        < -48
    )


def test_with_four_pilots_it_gains_from_the_noise_levels_of_its_training(monkeypatch):
    made = matched(-5, 300, 100, blocks=1, pilots={"symbols": [2, 11], "subcarrier_step": 6})
    learnt = error_on_its_training_set(made)
    monkeypatch.setattr("chanest_xr.estimators.wiener.UNSEEN_NOISE_PRIOR", 1e9)
    assert learnt < error_on_its_training_set(made) - 0.5


def test_fitted_on_a_frame_it_serves_its_first_slots_and_gains_from_each():
    observation, h_true = observed(matched(0, 100, 10, blocks=2, samples=100, frame={"slots": 4}))
    estimator = Lmmse()
    estimator.fit([(observation, h_true)])
    estimates = [estimator(observation.of_slots(range(slots))) for slots in (1, 2, 4)]
    assert (np.diff([error_db(estimate[..., :14], h_true[..., :14]) for estimate in estimates]) < -1).all()


def test_fitted_on_one_slot_it_serves_each_slot_of_a_frame():
    fitted = cx.fit("lmmse", matched(20, 100, 200, blocks=2, samples=200))
    one, three = (
        cx.benchmark(matched(20, 100, 200, blocks=2, seed=1, frame={"slots": slots}), fitted) for slots in (1, 3)
    )
    assert three.table.nmse_mean_of_db.item() == pytest.approx(one.table.nmse_mean_of_db.item(), abs=0.7)


def own_data(samples, shape, scale, seed):
    """Three paths, one of them early, that turn at their own rates. The input adds white noise at 10 dB."""
    random = np.random.default_rng(seed)
    rx, tx, subcarriers, symbols = shape

    def normal(*size):
        return (random.normal(size=size) + 1j * random.normal(size=size)) / np.sqrt(2)

    ramps = np.exp(-2j * np.pi * np.outer([-0.113, 0.007, 0.31], np.arange(subcarriers)))
    turns = np.exp(2j * np.pi * np.outer([0.01, -0.004, 0], np.arange(symbols)))
    h_true = np.einsum("nrtp,pk,ps->nrtks", normal(samples, rx, tx, 3) / np.sqrt(3), ramps, turns)
    h_input = h_true + normal(*h_true.shape) / np.sqrt(10)
    h_input, h_true = (np.complex64(scale * h) for h in (h_input, h_true))
    return Observation(Grid(subcarriers, symbols, rx, tx), h_input), h_true


@pytest.mark.parametrize(
    ("shape", "scale", "least_gain_db"),
    [((2, 2, 2, 2), 1, -0.3), ((2, 1, 53, 1), 1e-22, 10), ((1, 2, 1, 37), 1e20, 6), ((1, 1, 30, 5), 1, 11)],
)
def test_it_serves_data_of_any_size_and_scale_without_pilots(shape, scale, least_gain_db):
    estimator = Lmmse()
    estimator.fit([own_data(300, shape, scale, seed=0)])
    observation, h_true = own_data(200, shape, scale, seed=1)
    h_true = h_true.astype(complex)
    assert estimator.reads == ("h_input",)
    assert error_db(observation.h_input, h_true) - error_db(estimator(observation), h_true) > least_gain_db


def masked(data, masks):
    observation, h_true = data
    return replace(observation, h_input=observation.h_input * masks), h_true


@pytest.mark.parametrize("shifts", [[0, 0], [0, 1]], ids=["one mask", "a mask for each layer"])
def test_on_an_input_that_is_zero_off_the_pilots_it_does_as_well_as_a_regression(shifts):
    masks = np.zeros((2, 60, 7), bool)
    for mask, shift in zip(masks, shifts, strict=True):
        mask[shift::3, 1] = mask[shift + 1 :: 3, 5] = True
    (train, labels), (test, h_true) = (masked(own_data(400, (1, 2, 60, 7), 1, seed), masks) for seed in (0, 1))
    estimator = Lmmse()
    estimator.fit([(train, labels)])
    weights = np.linalg.lstsq(train.h_input[:, 0, 1, masks[1]], labels[:, 0, 1].reshape(400, -1))[0]
    regressed = (test.h_input[:, 0, 1, masks[1]] @ weights).reshape(400, 60, 7)
    assert estimator.reads == ("h_input",)
    # Only the regression learns which path turns at which rate.
    assert error_db(estimator(test), h_true) < error_db(regressed, h_true[:, 0, 1]) + 1.5


def test_the_pilots_of_an_input_may_move_from_sample_to_sample():
    masks = np.random.default_rng(0).random((120, 1, 1, 40, 3)) < 0.3
    (train, labels), (test, h_true) = (masked(own_data(60, (1, 1, 40, 3), 1, seed), masks[seed::2]) for seed in (0, 1))
    estimator = Lmmse()
    estimator.fit([(train, labels)])
    # Three paths from 36 pilots at 10 dB leave −20.8 dB at best.
    assert error_db(estimator(test), h_true) < -18


def test_few_training_samples_do_no_harm():
    estimator = Lmmse()
    estimator.fit([own_data(3, (1, 1, 64, 14), 1, seed=0)])
    observation, h_true = own_data(50, (1, 1, 64, 14), 1, seed=1)
    assert error_db(estimator(observation), h_true) < error_db(observation.h_input, h_true)


def test_it_says_what_it_read_and_forgets_an_earlier_fit():
    observation, h_true = observed(small(samples=20))
    estimator, fresh = Lmmse(), Lmmse()
    estimator.fit([own_data(20, (1, 1, 48, 14), 1, seed=0)])
    for each in (estimator, fresh):
        each.fit([(observation, h_true)])
    assert estimator.reads == ("h_pilot",)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator))(observation), fresh(observation))


def test_labels_of_zeros_are_refused():
    observation, h_true = observed(small(samples=3))
    with pytest.raises(EstimatorError, match="every training label is zero"):
        Lmmse().fit([(observation, 0 * h_true)])
