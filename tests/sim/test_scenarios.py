import numpy as np
import pandas as pd
import pytest

import chanest_xr as cx
from chanest_xr.recipe.fingerprints import SPLIT_CONDITIONS
from chanest_xr.sim.scenarios import draw_scenarios, draw_unseen_scenarios
from tests.support import recipe


def conditions(base="chanest_fr3", **overrides):
    ds = cx.simulate(recipe(base, **overrides))
    return pd.DataFrame(
        {name: ds[name].to_numpy() for name in ds.coords if ds[name].dims == ("sample",) and not ds[name].chunks}
    )


def test_stratified_sampling_puts_one_sample_in_each_stratum():
    table = conditions(samples=500)
    for name, low, high in [("snr", -10, 30), ("delay_spread", 10, 2000), ("doppler", 5, 5000)]:
        assert sorted(((table[name] - low) / (high - low) * 500).astype(int)) == list(range(500))
    assert np.abs(table[["snr", "delay_spread", "doppler"]].corr().to_numpy() - np.eye(3)).max() < 0.15
    assert table.seed.is_unique and table.seed.between(0, 2**53 - 1).all()


def test_random_sampling_is_not_stratified():
    snr = conditions(samples=500, scenario__sampling="random").snr
    assert 280 < ((snr + 10) / 40 * 500).astype(int).nunique() < 350  # 500·(1 − 1/e) = 316


def test_lists_are_balanced_and_numbers_fixed():
    table = conditions("chanest_fr3_2x2", samples=300, scenario__snr_db=[0, 10, 20], scenario__delay_spread_ns=100)
    assert table.snr.value_counts().to_dict() == {0: 100, 10: 100, 20: 100}
    assert set(table.groupby(["profile", "mimo_correlation"]).size()) <= {19, 20, 21, 22}
    assert set(table.profile.value_counts()) == {60} and set(table.delay_spread) == {100}


def test_speed_drives_doppler():
    table = conditions(samples=50, scenario__speed_mps={"min": 1, "max": 120})
    np.testing.assert_allclose(table.doppler, table.speed * 23.34949, rtol=1e-6)
    assert 115 < table.speed.max() <= 120


def test_the_hardest_corner_is_oversampled():
    table = conditions("chanest_fr3_extreme")
    corner = (table.snr <= -2) & (table.delay_spread >= 1602) & (table.doppler >= 4001)
    assert 5000 <= corner.sum() < 5080
    assert 0.4 < corner[:500].mean() < 0.6 and corner[table.split == "test"].mean() == pytest.approx(0.504, abs=0.02)


def test_splits_are_exact_and_stratified():
    table = conditions()
    assert table.split.value_counts().to_dict() == {"train": 8000, "validation": 1000, "test": 1000}
    test = table[table.split == "test"]
    assert test.profile.value_counts().between(199, 201).all()
    for name in ("snr", "delay_spread", "doppler"):
        # A random split's counts would have a standard deviation of 12.
        assert pd.qcut(table[name], 5)[test.index].value_counts().between(190, 210).all()


@pytest.mark.parametrize("variant", ["paper", "2x2", "4x4", "loaded", "cdl"])
def test_variants_share_seeds_conditions_and_splits(variant):
    shared = ["seed", "snr", "delay_spread", "doppler", "split"]
    pd.testing.assert_frame_equal(conditions(f"chanest_fr3_{variant}")[shared], conditions()[shared])


def test_mixed_profiles_say_where_their_correlation_comes_from():
    table = conditions("chanest_fr3_2x2", samples=60, scenario__profiles=["TDL-A", "CDL-A"])
    clustered = table.profile == "CDL-A"
    assert ((table.mimo_correlation == "geometry") == clustered).all() and (
        table.travel_azimuth.notna() == clustered
    ).all()
    assert set(table.mimo_correlation[~clustered].value_counts()) == {10}


def test_a_log_range_is_stratified_in_its_logarithm():
    table = conditions(samples=300, scenario__delay_spread_ns={"min": 1, "max": 1000, "scale": "log"})
    assert sorted((100 * np.log10(table.delay_spread)).astype(int)) == list(range(300))
    on_log_scale = {"min": 0.01, "max": 1000, "scale": "log"}
    corner = conditions(samples=50, scenario__extreme_fraction=1, scenario__doppler_hz=on_log_scale)
    assert 100 <= corner.doppler.min() < 105


def test_impairments_are_logged_and_move_no_other_condition():
    impairments = {"frequency_offset_hz": {"min": -700, "max": 700}, "timing_error_samples": {"min": -2, "max": 2}}
    plain, impaired = conditions(samples=400), conditions(samples=400, impairments=impairments)
    assert not plain.frequency_offset.any() and not plain.timing_error.any()
    assert sorted(((impaired.timing_error + 2) * 100).astype(int)) == list(range(400))
    assert abs(impaired.frequency_offset.corr(impaired.timing_error)) < 0.15 and impaired.frequency_offset.max() > 690
    others = ["seed", "snr", "delay_spread", "doppler", "profile", "split"]
    pd.testing.assert_frame_equal(plain[others], impaired[others])


def test_profiles_without_a_place_have_no_distance():
    table = conditions(samples=60, scenario__profiles=["TDL-A", "TDL-D", "UMa"]).groupby("profile")
    assert table.distance.count().to_dict() == {"TDL-A": 0, "TDL-D": 0, "UMa": 20}
    assert table.line_of_sight.mean()[["TDL-A", "TDL-D"]].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["chanest_fr3_extreme", "chanest_fr3_uma", "chanest_fr3_massive"])
def test_stress_tests_share_no_seed_with_chanest_fr3(name):
    seeds = draw_scenarios(recipe(name))["seed"]
    assert not np.isin(seeds, draw_scenarios(recipe())["seed"]).any()


def test_unseen_samples_keep_their_draws_when_a_condition_changes():
    changes = [{}, {"scenario__snr_db": 5}, {"scenario__speed_mps": [1, 2]}, {"scenario__extreme_fraction": 0.5}]
    first, *others = (draw_unseen_scenarios(recipe("chanest_fr3_2x2", samples=50, **each), "test") for each in changes)
    shared = ["seed", "profile", "mimo_correlation", "split"]
    assert all((other[shared] == first[shared]).all() for other in others)
    assert set(first["seed"] >> 53) == {1} and set(first["split"]) == {2}
    assert set(draw_unseen_scenarios(recipe(samples=5), seed_range=3)["seed"] >> 53) == {3}


MANY_PROFILES = [{"name": f"p{index}", "delays": [0, 1 + index], "powers_db": [0, -3]} for index in range(100)]


@pytest.mark.parametrize(("samples", "scenario"), [(100, {}), (200, {}), (1000, {"profiles": MANY_PROFILES})])
def test_small_datasets_have_splits_that_are_more_even_than_random_ones(samples, scenario):
    misses = []
    for seed in range(12):
        drawn = draw_scenarios(recipe(samples=samples, seed=seed, scenario=scenario))
        assert np.bincount(drawn["split"]).tolist() == [0.8 * samples, 0.1 * samples, 0.1 * samples]
        test = drawn[drawn["split"] == 2]
        assert np.ptp(np.bincount(test["profile"])) <= 2
        misses.append([(test[name].mean() - drawn[name].mean()) / drawn[name].std() for name in SPLIT_CONDITIONS])
    of_a_random_split = np.sqrt(0.9 / (0.1 * samples))
    # Dealing in turn missed by 1.7 to 7 times as much as chance, in its worst condition.
    assert np.sqrt(np.mean(np.square(misses), axis=0)).max() < 0.75 * of_a_random_split


def test_only_datasets_whose_cells_are_too_small_have_the_second_version_of_splits():
    assert [recipe(samples=samples).versions for samples in (399, 400, 10_000)] == [{"splits": 2}, {}, {}]
    assert recipe(samples=50, split={"train": 0, "validation": 0, "test": 1}).versions == {}
