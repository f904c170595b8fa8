import pickle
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
