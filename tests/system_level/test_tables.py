"""What is drawn, against the tables of TR 38.901, version 19.4, read and evaluated without any of our code."""

import csv
import re
from math import log10

import numpy as np
import pytest
from scipy.stats import norm, spearmanr

from chanest_xr.channels.system_level.environments import SYSTEM_LEVEL_NAMES, environment
from chanest_xr.channels.system_level.users import draw_large_scale, drop_users
from tests.support import reference_file

USERS = 20_000
SCENARIOS = {"UMi": "UMi - Street Canyon", "InH": "Indoor-Office"}
STATES = {"LOS": "line_of_sight", "NLOS": "obstructed", "O2I": "outdoor_to_indoor"}


def table(number):
    with reference_file(f"tr38901_v19_4/table-{number}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def value(cell, carrier_ghz):
    formula = re.sub(r",? see note \d", "", cell).replace("–", "-").replace(" log10", "*log10")
    return eval(formula, {"log10": log10, "fc": carrier_ghz})


def rows_of(name):
    return {STATES[row["condition"]]: row for row in table("7.5-6") if row["scenario"] == SCENARIOS.get(name, name)}


def drawn_logs(place, state):
    drawn = draw_large_scale(place, state, drop_users(place, np.arange(USERS)))
    logs = {name: np.log10(spread) for name, spread in drawn.angle_spreads_deg.items()}
    logs["ZSD"] -= np.log10(drawn.median_zsd_deg)
    logs["DS"] = np.log10(1e-9 * drawn.delay_spread_ns)
    return logs if drawn.k_factor_db is None else logs | {"K": drawn.k_factor_db}


@pytest.mark.parametrize(("name", "carrier_ghz", "in_formulas"), [
    *((name, 7, 7) for name in SYSTEM_LEVEL_NAMES),
    ("SMa", 2, 2), ("UMa", 3.5, 6), ("UMi", 0.7, 2), ("UMi", 28, 28), ("InH", 2.4, 6),
])  # fmt: skip
def test_large_scale_parameters_and_their_correlations(name, carrier_ghz, in_formulas):
    place = environment(name, carrier_ghz)
    assert set(place.states) == set(rows_of(name))
    for key, row in rows_of(name).items():
        logs = drawn_logs(place, place.states[key])
        for parameter in set(logs) - {"ZSD"}:
            column = "K" if parameter == "K" else f"lg{parameter}"
            mean, deviation = (value(row[f"{part}_{column}"], in_formulas) for part in ("mu", "sigma"))
            # The upper tails are capped. Four standard errors of these quantiles are 0.05 deviations.
            quantiles = np.quantile(logs[parameter], norm.cdf([-1, 0]))
            np.testing.assert_allclose((quantiles - mean) / deviation, [-1, 0], atol=0.05)
        for column, cell in row.items():
            if len(pair := set(column.split("_")[1:]) & set(logs)) == 2:
                by_rank = spearmanr(*(logs[parameter] for parameter in pair)).statistic
                assert 2 * np.sin(np.pi * by_rank / 6) == pytest.approx(value(cell, in_formulas), abs=0.035)


@pytest.mark.parametrize("name", SYSTEM_LEVEL_NAMES)
def test_cluster_parameters(name):
    azimuth = {row["num_clusters"]: float(row["c_phi_nlos"]) for row in table("7.5-2")}
    zenith = {row["num_clusters"]: float(row["c_theta_nlos"]) for row in table("7.5-4")}
    for key, row in rows_of(name).items():
        state, count = environment(name, 7).states[key], row["number_of_clusters"]
        assert (state.azimuth_scaling, state.zenith_scaling) == (azimuth[count], zenith[count])
        ours = {
            "number_of_clusters": state.clusters,
            "delay_scaling_parameter_r_tau": state.delay_scaling,
            "per_cluster_shadowing_std_zeta_db": state.shadowing_db,
            "mu_XPR": state.means["XPR"],
            "sigma_XPR": state.deviations["XPR"],
            "cluster_DS_ns": state.cluster_spreads["DS"],
            **{f"cluster_{angle}_deg": state.cluster_spreads[angle] for angle in ("ASD", "ASA", "ZSA")},
        }
        assert ours == pytest.approx({column: value(row[column].replace("N/A", "3.91"), 7) for column in ours})


def test_suburban_zenith_spread_of_departure():
    place = environment("SMa", 7)
    users = drop_users(place, np.arange(USERS))
    for row in table("7.5-12"):
        drawn = draw_large_scale(place, place.states[STATES[row["condition"]]], users)
        logs = np.log10(drawn.angle_spreads_deg["ZSD"])
        assert (logs.mean(), logs.std()) == pytest.approx(
            (float(row["mu_lgZSD"]), float(row["sigma_lgZSD"])), abs=0.005
        )


def test_suburban_line_of_sight_probability():
    users = drop_users(environment("SMa", 7), np.arange(10 * USERS))
    outdoors = users.at(np.flatnonzero(~users.indoor))
    # Table 7.4.2-1 gives 1/k = 3.72e-4 per metre for shops and 1.284e-3 for houses, at heights of 35 and 1.5 m.
    expected = np.exp(-1.656e-3 * outdoors.distance_m)
    for band in (outdoors.distance_m < 300, outdoors.distance_m > 500):
        assert outdoors.unobstructed[band].mean() == pytest.approx(expected[band].mean(), abs=2 / np.sqrt(band.sum()))


def test_indoor_users_of_cities_are_spread_over_floors():
    for name in SYSTEM_LEVEL_NAMES:
        users = drop_users(environment(name, 7), np.arange(USERS))
        if name not in ("UMa", "UMi"):
            assert np.ptp(users.height_m) == 0
            continue
        # A building has 4 to 8 floors of 3 m, so the mean is 1.5 + 3·(6 − 1)/2. The standard error is 0.04 m.
        assert set(users.height_m[users.indoor]) == set(1.5 + 3 * np.arange(8))
        assert users.height_m[users.indoor].mean() == pytest.approx(9, abs=0.15)
        assert set(users.height_m[~users.indoor]) == {1.5}
        assert (users.height_m > 10).mean() == pytest.approx(0.376, abs=0.015)


def test_urban_zeniths_of_departure_follow_the_users_height():
    """Tables 7.5-7 and 7.5-8, written out."""
    for name in ("UMa", "UMi"):
        place = environment(name, 10)
        users = drop_users(place, np.arange(2000))
        drawn = draw_large_scale(place, place.states["outdoor_to_indoor"], users)
        km, height = users.distance_m / 1000, users.height_m
        if name == "UMa":
            clear, hidden = (np.maximum(-0.5, -2.1 * km - 0.01 * (height - 1.5) + mean) for mean in (0.75, 0.9))
            offset = 1.7 - 10 ** (-0.574 * np.log10(1000 * km) + 1.9 - 0.07 * (height - 1.5))
        else:
            clear = np.maximum(-0.21, -14.8 * km + 0.01 * abs(height - 10) + 0.83)
            hidden = np.maximum(-0.5, -3.1 * km + 0.01 * np.maximum(height - 10, 0) + 0.2)
            offset = -(10 ** (-1.5 * np.log10(1000 * km) + 3.3))
        np.testing.assert_allclose(
            np.log10(drawn.median_zsd_deg), np.where(users.unobstructed, clear, hidden), atol=1e-9
        )
        np.testing.assert_allclose(drawn.zod_offset_deg, offset * ~users.unobstructed, atol=1e-9)


def test_high_floors_of_a_macrocell_see_the_base_station_more_often():
    users = drop_users(environment("UMa", 7), np.arange(20 * USERS))
    far = users.indoor & (abs(users.distance_m - 208) < 30)
    top, low = (users.unobstructed[far & floors].mean() for floors in (users.height_m == 19.5, users.height_m < 13))
    # Table 7.4.2-1 at 200 m outdoors: 1 + 0.65^1.5 · 5/4 · 2³ · exp(−4/3) = 2.38. The standard error is 0.07.
    assert top / low == pytest.approx(2.38, abs=0.25)
