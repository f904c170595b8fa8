"""What is read off a sweep's curves: the SNR at a level with its interval, gains, the envelope, and merges."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import chanest_xr as cx
from chanest_xr.errors import DataError
from chanest_xr.scoring.statistics import ErrorCurve, wilson_interval
from tests.scoring.estimators import Scaled, halved
from tests.support import chanest, small

SNR = "scenario.snr_db"
TRUE = "(true channel)"
STEEP = {"carrier__resource_blocks": 2, "payload": "qpsk", "scenario": {"profiles": "AWGN"}}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([1, 1, 0.01, 0], 15),  # A tenth is halfway from 1 to 0.01 in the logarithm.
        ([1, 0.2, 0, 0], 11.67),  # No error in 160 counts as 0.2 / 2⁶.
        ([1, 0.1, 0.01, 0], 10),
        ([1, 0.005, 0.015, 0], 5),  # The rise is pooled, to 0.01.
        ([1, np.nan, 0.01, 0], 10),
        ([1, 0.5, 0.3, 0.2], np.nan),
        ([0.05, 0, 0, 0], np.nan),
        ([np.nan] * 4, np.nan),
    ],
)
def test_where_a_curve_falls_to_a_tenth(rates, expected):
    snr_db, rates = np.array([0.0, 10, 20, 30]), np.array(rates, float)
    for order in (slice(None), slice(None, None, -1)):
        np.testing.assert_allclose(
            ErrorCurve.of(snr_db[order], rates[order], np.full(4, 160)).crossing(0.1)[0], expected
        )


def test_wilson_s_interval_is_scipy_s():
    expected = [stats.binomtest(errors, 40).proportion_ci(method="wilson") for errors in (0, 3, 40)]
    np.testing.assert_allclose(wilson_interval(np.array([0, 3, 40]) / 40, 40).T, expected, atol=1e-7)


# Each is the distribution of the SNR that a sample needs, so its survival function is the BLER curve.
CURVES = {
    "waterfall": stats.norm(0, 0.5),
    "diversity": stats.norm(0, 3),
    "rayleigh": stats.gumbel_r(0, 10 / np.log(10)),
    "floor": stats.Mixture([stats.Normal(mu=0, sigma=2), stats.Normal(mu=30, sigma=20)], weights=[0.94, 0.06]),
}


@pytest.mark.parametrize("shared_draws", [True, False])
@pytest.mark.parametrize(("step_db", "samples"), [(5, 200), (5, 5000), (1, 500)])
@pytest.mark.parametrize("name", CURVES)
def test_the_interval_covers_the_true_snr_on_any_grid(name, step_db, samples, shared_draws):
    curve, random = CURVES[name], np.random.default_rng(0)
    rate, truth = (curve.ccdf, curve.iccdf(0.1)) if name == "floor" else (curve.sf, curve.isf(0.1))
    grids = truth + step_db * (np.arange(-5, 5) + random.uniform(size=(100, 1)))
    found = []
    for snr_db, rates in zip(grids, rate(grids), strict=True):
        draws = random.uniform(size=(samples, 1 if shared_draws else len(rates)))
        found.append(ErrorCurve.of(snr_db, (draws < rates).mean(axis=0), np.full(10, samples)).crossing(0.1))
    _, low, high = np.transpose(found)
    # At a true 95%, fewer than 90 of 100 would be covered about one time in a hundred.
    assert np.mean((low <= truth + 0.005) & (truth - 0.005 <= high)) >= 0.9
    if name == "diversity":
        assert np.median(high - low) < (3.2 if step_db == 5 else 1.3)


@pytest.fixture(scope="module")
def steep():
    estimators = {"turned": Scaled(np.exp(0.45j)), "costly": Scaled(1.0, parameters=7, flops=3e6)}
    over = {"dmrs.additional_positions": [0, 2], SNR: range(0, 13, 3)}
    return cx.sweep(small(**STEEP), estimators, over=over, samples=32, code_rate=0.5)


def test_gains_follow_from_the_curves(steep):
    gains, snr_db = steep.gains("turned"), steep.snr_at_bler()
    names = [
        "snr_db",
        "snr_low_db",
        "snr_high_db",
        "snr_gain_db",
        "snr_loss_db",
        "throughput_gain",
        "parameters",
        "flops",
    ]
    assert list(gains) == names and gains.index.equals(snr_db.index)
    row = gains.loc[2, "costly"]
    assert row.snr_low_db < row.snr_db == snr_db[2, "costly"] < row.snr_high_db
    assert row.snr_gain_db == pytest.approx(snr_db[2, "turned"] - row.snr_db) and row.snr_gain_db > 0
    assert row.snr_loss_db == pytest.approx(row.snr_db - snr_db[2, TRUE]) and (row.parameters, row.flops) == (7, 3e6)
    rates = steep.curve("bler").sel({"estimator": "costly", "dmrs.additional_positions": 2})
    rate = np.exp(np.interp(snr_db[2, "turned"], rates[SNR], np.log(np.maximum(rates, 0.5 / 32))))
    assert row.throughput_gain == pytest.approx((1 - rate) / 0.9 - 1, abs=1e-3)
    assert gains.throughput_gain.xs("turned", level="estimator").tolist() == [0, 0]
    pd.testing.assert_series_equal(steep.snr_at_throughput(0.9), snr_db)


def test_a_baseline_can_keep_its_own_pilots(steep):
    gains = steep.gains("turned", at={"dmrs.additional_positions": 2})
    assert gains.snr_gain_db[0, "turned"] == pytest.approx(gains.snr_db[2, "turned"] - gains.snr_db[0, "turned"])
    # The true channel loses next to no block at that SNR, so it gains what the fewer pilots leave for data.
    peaks = steep.curve("throughput").sel(estimator=TRUE).max(SNR).values
    assert (1 + gains.throughput_gain[0, TRUE]) / (1 + gains.throughput_gain[2, TRUE]) == pytest.approx(
        peaks[0] / peaks[1], rel=0.01
    )
    with pytest.raises(DataError, match="cannot have estimator lsq"):
        steep.gains("lsq")


def test_only_what_is_asked_for_is_bootstrapped(steep, monkeypatch):
    monkeypatch.setattr("chanest_xr.scoring.statistics.bootstrap_interval", lambda *_: pytest.fail("bootstrapped"))
    fresh = steep.group_runs()
    assert len([fresh.gains("turned"), fresh.plot("bler"), fresh.columns(["nmse_db"]), repr(fresh)]) == 4


def test_the_command_writes_the_gains(tmp_path):
    command = ["sweep", "chanest_fr3", "--set=carrier.resource_blocks=2", "--set=scenario.profiles=AWGN", "-e", "ls"]
    command += ["--over", f"{SNR}=[-5,5,15]", "--samples=20", "--mcs=4", "--equalizer=mmse", "--min-block-errors=5"]
    printed = chanest(*command, "--baseline=ls", "-o", tmp_path / "gains.csv", "-o", tmp_path / "gains.tex").stdout
    expected = cx.Curves.load(tmp_path / "gains.csv.pieces").gains("ls")
    written = pd.read_csv(tmp_path / "gains.csv", index_col=0)
    np.testing.assert_allclose(written, expected)
    assert "Gains at 10% BLER" in printed and "The MCS is 4 of table 1" in " ".join(printed.split())
    assert f"{expected.snr_loss_db['ls']:.2f} &" in (tmp_path / "gains.tex").read_text()
    mistyped = chanest(*command, "--baseline=lsq", "--json")
    assert mistyped.exit_code == 1 and "lsq" in mistyped.stderr and len(json.load(io.StringIO(mistyped.stdout))) == 3


def test_the_envelope_is_the_best_mcs_and_an_mcs_sets_the_payload():
    curves = cx.sweep(small(**STEEP), "ls", over={"mcs": [2, 12, 20], SNR: [3, 30]}, samples=8)
    throughputs, envelope = curves.curve("throughput"), curves.envelope()
    assert envelope.dims == ("estimator", SNR) and envelope.chosen.sel(estimator=TRUE).values.tolist() == [2, 20]
    np.testing.assert_array_equal(envelope, throughputs.max("mcs"))
    # TS 38.214, Table 5.1.3.1-1: bits an element. A slot of 0.25 ms has 312 elements for data, and sizes are rounded.
    expected = np.array([0.3770, 1.6953, 3.3223]) * 312 / 250
    np.testing.assert_allclose(throughputs.sel({"estimator": TRUE, SNR: 30}), expected, rtol=0.06)
    assert curves.plot("envelope").axes[0].get_xlabel() == "SNR (dB)" and curves.code_rate is None

    assert cx.benchmark(small(samples=10), "ls", mcs=5, mcs_table=2).code_rate == 378 / 1024
    with pytest.raises(DataError, match="MCS 12 of table 1 is 16qam, but this data has the payload qpsk"):
        cx.benchmark(cx.simulate(small(**STEEP)), "ls", mcs=12)


def test_sweeps_of_other_points_and_estimators_merge():
    def run(estimators, snrs, recipe=None, **arguments):
        return cx.sweep(recipe or small(), estimators, over={SNR: snrs}, **{"samples": 5} | arguments)

    whole, first = run(["ls", halved], [0, 5, 10]), run("ls", [0, 10])
    merged = cx.Curves.merge([first, run("ls", [5, 10], small(scenario__snr_db=3)), run(halved, [10, 0, 5])])
    pd.testing.assert_frame_equal(*(each.table.drop(columns="seconds_per_sample") for each in (merged, whole)))
    partly = cx.Curves.merge([first, run(halved, [5])]).curve()
    xr.testing.assert_equal(partly.fillna(whole.curve()).reset_coords(drop=True), whole.curve(interval=False))
    assert partly.isnull().sum() == 3
    for other, cause in [
        (run("ls", [5], small(seed=1)), "differ in seed"),
        (run({"ls": halved}, [0]), "More than one run has ls"),
        (run(halved, [0], samples=6), "different samples"),
        (run("ls", [5], mcs=3), "options"),
        (cx.sweep(small(), "ls", over={"seed": [1]}, samples=5), "over seed"),
    ]:
        with pytest.raises(DataError, match=cause):
            cx.Curves.merge([first, other])
