"""The estimator `best`. benchmarks/best.py measures the same targets on more samples."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import chanest_xr as cx
from benchmarks.random_profiles import dense_profiles, random_settings, unseen_profiles
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.autoregressive import Autoregressive
from chanest_xr.estimators.least_squares import LeastSquares
from chanest_xr.estimators.pathfinder import Pathfinder
from chanest_xr.estimators.robust_mmse import RobustMmse
from tests.estimators.observing import observed
from tests.support import error_db, recipe, small

HALF_FOR_TESTING = {"split": {"train": 0.5, "validation": 0, "test": 0.5}}
AT_LOW_SNR = {"profiles": "TDL-B", "snr_db": -5, "doppler_hz": 100, "delay_spread_ns": 300}
SLOW = {"profiles": ["TDL-A", "TDL-D"], "doppler_hz": 10, "delay_spread_ns": 100}
best = Pathfinder()


def slot_by_slot(estimator):
    def estimate(observation):
        places = range(len(observation.grid.frame.slots))
        return np.concatenate([estimator(observation.of_slots([place])) for place in places], axis=-1)

    return estimate


def nmse_db(made, *estimators):
    """Return each estimator's NMSE on the scored symbols of all a recipe's samples."""
    observation, h_true = observed(made)

    def energy(values):
        return np.sum(np.abs(values[..., observation.grid.frame.scored]) ** 2, axis=(1, 2, 3, 4))

    return [10 * np.log10(np.mean(energy(each(observation) - h_true) / energy(h_true))) for each in estimators]


def twelve_blocks(**overrides):
    return recipe("chanest_fr1", **{"samples": 16, "seed": 21, "carrier__resource_blocks": 12, **overrides})


# Each bound lies between what the estimator reaches and what it reaches without the stage.
@pytest.mark.parametrize(("scenario", "estimator", "bound_db"), [
    ({"profiles": unseen_profiles(seed=12), "snr_db": 5, "doppler_hz": 300}, Pathfinder(templates=False), -13.2),
    ({"profiles": "TDL-B", "snr_db": -3, "doppler_hz": 300, "delay_spread_ns": 800}, best, -8.5),
    ({"profiles": "TDL-C", "snr_db": 30, "doppler_hz": 50, "delay_spread_ns": 130}, best, -36.5),
    ({"profiles": "TDL-D", "snr_db": 5, "doppler_hz": 4000, "delay_spread_ns": 100}, best, -10.5),
    ({"profiles": "TDL-A", "snr_db": 30, "doppler_hz": 4000, "delay_spread_ns": 100}, best, -15),
    ({"profiles": "TDL-C", "snr_db": 30, "doppler_hz": 50, "delay_spread_ns": 1500}, best, -30),
], ids=["faint paths", "templates", "polishing", "line of sight", "slopes", "cancelling ISI"])  # fmt: skip
def test_each_stage_gains(scenario, estimator, bound_db):
    assert nmse_db(recipe(samples=30, seed=12, scenario=scenario), estimator)[0] < bound_db


def test_it_gains_on_profiles_that_it_has_no_table_of():
    made = recipe(samples=400, seed=12, scenario__profiles=unseen_profiles(seed=12), **HALF_FOR_TESTING)
    assert cx.benchmark(made, ["best", "best_no_tables"]).table["gain_db"].min() > 4.5


@pytest.mark.parametrize(("base", "overrides", "least_lead_db"), [
    ("chanest_fr3", {"scenario__profiles": dense_profiles(seed=14), "scenario__snr_db": 20}, 1),
    ("chanest_fr3", {"scenario__snr_db": -20}, -0.5),
    ("chanest_fr3_uma", {}, 1),
], ids=["dense", "faint", "urban"])  # fmt: skip
def test_it_keeps_up_with_lmmse_where_paths_cannot_be_told_apart(base, overrides, least_lead_db):
    made = recipe(base, samples=600, seed=14, split={"train": 0.8, "validation": 0, "test": 0.2}, **overrides)
    gain = cx.benchmark(made, ["lmmse", "best"]).table["gain_db"]
    assert gain["best"] - gain["lmmse"] > least_lead_db


def test_a_timing_error_costs_little():
    exact, off = (
        cx.benchmark(recipe(samples=1200, seed=15, impairments__timing_error_samples=error, **HALF_FOR_TESTING), "best")
        for error in (0, {"min": -2, "max": 2})
    )
    assert off.table.nmse_db.item() < exact.table.nmse_db.item() + 0.4


def test_it_gains_from_correlated_antennas():
    low, high = (
        cx.benchmark(recipe(samples=60, seed=16, antennas={"rx": 4, "correlation": level}, scenario=AT_LOW_SNR,
                            **HALF_FOR_TESTING), "best").table.nmse_mean_of_db.item()
        for level in ("low", "high")
    )  # fmt: skip
    assert high < low - 1


def test_it_does_not_take_a_strong_line_of_sight_for_its_alias():
    scenario = {"profiles": ["CDL-D", "CDL-E"], "snr_db": 10, "doppler_hz": {"min": 1000, "max": 4000}}
    made = recipe("chanest_fr3_cdl", samples=40, seed=18, scenario=scenario, **HALF_FOR_TESTING)
    assert cx.benchmark(made, "best").table.nmse_p95_db.item() < -8


def test_on_awgn_it_averages_nearly_all_pilots():
    # The mean of 408 pilots would reach -26.1 dB, and one of each symbol -23.1.
    assert nmse_db(recipe(samples=30, seed=19, scenario={"profiles": ["AWGN"], "snr_db": 0}), best)[0] < -18.5


@pytest.mark.parametrize("snr_db", [0, 20, 50])
@pytest.mark.parametrize("interference", [True, False])
def test_one_pilot_symbol_serves_a_slow_user(snr_db, interference):
    made = twelve_blocks(dmrs__additional_positions=0, scenario=SLOW | {"snr_db": snr_db}, interference=interference)
    ours, *linear = nmse_db(made, best, LeastSquares("ls"), LeastSquares("denoised_ls"))
    assert ours < min(linear) + 0.1


def test_one_pilot_symbol_shows_a_fast_user_by_its_ici():
    scenario = {"profiles": "TDL-A", "snr_db": 35, "doppler_hz": 2000, "delay_spread_ns": 50}
    ours, held = nmse_db(
        recipe(samples=12, seed=20, dmrs__additional_positions=0, scenario=scenario), best, LeastSquares()
    )
    assert ours < held - 3


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.slow)])
def test_it_is_never_clearly_worse_than_least_squares_or_the_input(seeds):
    for seed in seeds:
        settings = random_settings(seed)
        observation, h_true = observed(cx.Recipe.load("chanest_fr3", settings | {"samples": 16}))
        least = min(error_db(LeastSquares()(observation), h_true), error_db(observation.h_input, h_true))
        assert error_db(best(observation), h_true) < least + 0.5, settings


def test_a_last_hypothesis_is_kept_though_it_guesses_aliases():
    # One of these samples has only such a template left after its interference is cancelled.
    observation, h_true = observed(cx.Recipe.load("chanest_fr3", random_settings(271895) | {"samples": 100}))
    assert error_db(best(observation), h_true) < error_db(LeastSquares()(observation), h_true) + 0.5


@pytest.mark.parametrize("snr_db", [5, 30, 50])
def test_a_frequency_offset_of_two_percent_costs_little(snr_db):
    exact, off = (
        nmse_db(twelve_blocks(scenario=SLOW | {"snr_db": snr_db}, impairments__frequency_offset_hz=hertz), best)[0]
        for hertz in (0, 600)
    )
    assert off < exact + 3


def test_it_leaves_out_the_precursors_that_the_label_does():
    scenario = {"profiles": "TDL-B", "snr_db": 30, "doppler_hz": 10, "delay_spread_ns": 1500}
    assert nmse_db(recipe(samples=12, seed=22, scenario=scenario, label="drop_precursors"), best)[0] < -20


def test_it_beats_robust_mmse_on_bundles():
    ours, robust = nmse_db(recipe("chanest_fr3_precoded", samples=24, seed=23), best, RobustMmse())
    assert ours < robust - 1.5


def test_bundles_share_their_delays_but_not_their_gains():
    made = recipe("chanest_fr3_precoded", samples=8, seed=24, carrier__resource_blocks=15, scenario__snr_db=20)
    observation, h_true = observed(made)
    estimate = best(observation)
    # The last bundle is short. A filter across an edge would leave errors near 0 dB beside it.
    assert max(error_db(estimate[..., k, :], h_true[..., k, :]) for k in (47, 48, 143, 144, 179)) < -14

    # A precoder's phase changes nothing but its own bundle's.
    turns = np.exp(1j * np.array([0, 2, 1, 5])).astype(np.complex64)
    turned = observation.h_pilot * turns[observation.grid.frame.pilot_subcarriers // 48]
    assert error_db(best(replace(observation, raw_pilots=turned)), estimate * turns.repeat(48)[:180, None]) < -50


@pytest.mark.parametrize(("overrides", "least_lead_db"), [
    ({"dmrs__groups_without_data": 2, "antennas__tx": 3}, 4),
    ({"pilots": {"symbols": [1, 12], "subcarrier_step": 4, "boost_db": 6}}, 1),
    ({"allocation": {"first_symbol": 2, "symbols": 8}}, 2),
    ({"pilots": {"superimposed": 0.1}, "antennas__tx": 2}, 2.5),
    ({"pilots": {"superimposed": 0.2}, "allocation": {"first_symbol": 1, "symbols": 9}, "frame__slots": 2}, 3),
    ({"frame__slots": 3, "antennas__tx": 2, "precoding": {"layers": 1, "kind": "random", "bundle": 2}}, 1.5),
], ids=["groups without data", "boost", "allocation", "superimposed", "odd symbols", "precoder by slot"])  # fmt: skip
def test_it_serves_other_links(overrides, least_lead_db):
    scenario = {"profiles": "TDL-C", "snr_db": 20, "doppler_hz": 200, "delay_spread_ns": 100}
    made = twelve_blocks(samples=12, antennas__rx=2, scenario=scenario, payload="16qam", **overrides)
    ours, robust = nmse_db(made, best, slot_by_slot(RobustMmse()))
    assert ours < robust - least_lead_db


def test_it_nulls_an_interferer():
    scenario = {"profiles": "TDL-A", "snr_db": 15, "doppler_hz": 10, "delay_spread_ns": 10}
    made = twelve_blocks(scenario=scenario, antennas={"rx": 4, "correlation": "low"}, interferer={"inr_db": 20})

    def unaware(observation):
        return best(replace(observation, grid=replace(observation.grid, interferer=False)))

    ours, as_noise = nmse_db(made, best, unaware)
    assert ours < as_noise - 1


@pytest.mark.parametrize(("overrides", "cause"), [
    ({"pilots": {"elements": [[2, 0], [11, 2]], "period": 4}}, "regular lattice"),
    ({"waveform": "otfs", "payload": "qpsk"}, "regular lattice"),
    ({"pilots": {"symbols": [2], "subcarrier_step": 48}}, "two pilots"),
    ({"pilots": {"symbols": [2], "subcarrier_step": 5}, "antennas__tx": 2, "precoding": {"layers": 1, "bundle": 2}},
     "does not divide"),
])  # fmt: skip
def test_it_refuses_what_it_cannot_serve(overrides, cause):
    observation, _ = observed(small(samples=1, **overrides))
    with pytest.raises(NotApplicable, match=cause):
        best(observation)


def test_four_slots_gain_over_one():
    scenario = {"snr_db": 0, "doppler_hz": {"min": 5, "max": 100}}
    whole, apart = nmse_db(recipe(samples=15, seed=25, frame__slots=4, scenario=scenario), best, slot_by_slot(best))
    assert whole < apart - 3


def test_a_long_frame_is_filtered_in_runs_that_cover_it():
    scenario = {"profiles": "TDL-A", "snr_db": 20, "doppler_hz": 30, "delay_spread_ns": 50}
    made = small(samples=2, dmrs__additional_positions=3, frame={"slots": 17, "ahead": [1]}, scenario=scenario)
    observation, h_true = observed(made)
    errors = np.mean(np.abs(best(observation) - h_true) ** 2, axis=(0, 1, 2, 3))
    # One slot alone reaches about -30 dB.
    assert 10 * np.log10(errors.max()) < -33


@pytest.mark.parametrize(("overrides", "least_lead_db"), [
    ({}, 1),
    ({"scenario__profiles": ["UMi"], "scenario__delay_spread_ns": None}, 0.7),
    ({"scenario__doppler_hz": 1500}, 0.5),
    ({"scenario__snr_db": -15}, 0.3),
], ids=["pipeline", "urban", "too fast", "too faint"])  # fmt: skip
def test_it_predicts_better_than_autoregression_and_than_zero(overrides, least_lead_db):
    made = recipe("chanest_fr3_prediction", samples=20, seed=26, **overrides)
    ours, usual = nmse_db(made, best, Autoregressive())
    assert ours < min(usual - least_lead_db, 0)


@pytest.mark.parametrize(
    "made", [recipe(samples=24, seed=17), small(samples=48, antennas__rx=2)], ids=["wide", "narrow"]
)
def test_an_estimate_depends_neither_on_its_batch_nor_on_threads(made):
    observation, _ = observed(made)
    samples = [replace(observation, raw_pilots=pilots[None]) for pilots in observation.h_pilot]
    with ThreadPoolExecutor(8) as pool:
        apart = np.concatenate(list(pool.map(best, samples)))
    np.testing.assert_array_equal(apart, best(observation))


def test_it_copes_with_silence_nan_and_one_resource_block():
    observation, _ = observed(
        small(samples=9, carrier__resource_blocks=1, antennas__tx=2, scenario__snr_db=[-50, 0, 300])
    )
    pilots = observation.h_pilot.copy()
    pilots[0], pilots[1, 0, 0, 0] = 0, np.nan
    estimate = best(replace(observation, raw_pilots=pilots))
    assert not estimate[0].any() and np.isnan(estimate[1]).all() and np.isfinite(estimate[2:]).all()


@pytest.mark.slow
def test_only_an_estimate_imports_numba():
    program = "import sys, chanest_xr.estimators.pathfinder as p; p.Pathfinder(); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
