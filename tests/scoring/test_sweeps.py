import json
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.dataset.simulating import simulate_unseen
from chanest_xr.errors import ChanestError, DataError
from tests.scoring.estimators import Accumulating, halved
from tests.support import chanest, small

SNR = "scenario.snr_db"
FLAT_AND_STATIC = {"profiles": {"name": "flat", "delays": 0, "powers_db": 0}, "doppler_hz": 0}


@pytest.fixture(scope="module")
def curves():
    over = {"dmrs.additional_positions": [2, 0], SNR: np.array([0, 10])}
    return cx.sweep(small(), ["ls", "lmmse"], over=over, samples=20, train_samples=40)


def test_ls_falls_by_one_db_a_db_on_a_flat_static_channel():
    table = cx.sweep(small(scenario=FLAT_AND_STATIC), "ls", over={SNR: range(-10, 31, 10)}, samples=30).table
    # Independent noise at each point would scatter the steps by about 1 dB.
    for column in ("nmse_db", "nmse_low_db", "nmse_high_db"):
        np.testing.assert_allclose(np.diff(table[column]), -10, atol=1e-3)


def test_the_table_is_indexed_by_the_keys_and_has_the_benchmark_s_columns(curves):
    table = curves.table
    assert table.index.names == ["dmrs.additional_positions", SNR, "estimator"] and len(table) == 8
    assert list(table) == [*cx.benchmark(small(), "ls").table, "fitted"]
    nmse = curves.points[0, 10].per_sample.nmse.sel(estimator="ls")
    row = table.loc[0, 10, "ls"]
    assert row.nmse_db == pytest.approx(10 * np.log10(nmse.mean()))
    point = curves.curve().sel({"estimator": "ls", "dmrs.additional_positions": 0, SNR: 10})
    assert [point.low, point, point.high] == row[["nmse_low_db", "nmse_db", "nmse_high_db"]].tolist()


@pytest.mark.parametrize(
    ("key", "values", "changed"),
    [
        (SNR, [0, {"min": 0, "max": 30}, [5, 15]], {"snr"}),
        ("scenario.speed_mps", [1, {"min": 0, "max": 20}], {"speed", "doppler"}),
        ("scenario.extreme_fraction", [0, 0.5], {"snr", "speed", "doppler", "delay_spread"}),
        ("dmrs.type", [1, 2], set()),
    ],
)
def test_points_share_every_draw_that_the_key_does_not_set(key, values, changed):
    swept = cx.sweep(small(antennas={"tx": 2, "rx": 2}), halved, over={key: values}, samples=30)
    first, *others = [results.per_sample for results in swept.points.values()]
    assert len(set(first.mimo_correlation.values)) > 1
    for other in others:
        for name in {"seed", "profile", "mimo_correlation", "snr", "delay_spread", "doppler", "speed"} - changed:
            assert first[name].values.tolist() == other[name].values.tolist(), name


def test_samples_are_test_samples_at_seeds_of_their_own(curves):
    for results in curves.points.values():
        test, train = results.selections["test"], results.trained_on["lmmse"]
        assert (test["split"], test["samples"], train["samples"]) == (["test"], 20, 40)
    seeds = curves.points[2, 0].per_sample.seed.values
    # A dataset's seeds are below 2⁵³, and a fresh loader's below 2⁵⁴.
    assert simulate_unseen(small()).seed.max() < 2**54 <= seeds.min()


def test_a_new_copy_is_fitted_at_each_point_on_other_samples():
    fitted_on, tested_on = [], []

    class Watched(Accumulating):
        side_info = ("snr", "delay_spread")

        def fit(self, batches):
            super().fit(batches)
            fitted_on.append(pd.concat([pd.DataFrame(seen.side_info) for seen, _ in batches]))

        def __call__(self, observation):
            assert self.seen == 25
            tested_on.append(pd.DataFrame(observation.side_info))
            return super().__call__(observation)

    mine = Watched()
    swept = cx.sweep(small(), mine, over={SNR: [0, 20]}, samples=25, train_samples=25)
    assert [set(frame.snr) for frame in fitted_on] == [{0}, {20}] and mine.seen == 0
    assert not set(fitted_on[0].delay_spread) & set(pd.concat(tested_on).delay_spread)
    assert set(swept.table.fitted) == {"at each point"} and "25 other samples at each point" in swept.caption


def test_train_fits_once(ds):
    mine = Accumulating()
    swept = cx.sweep(small(), [mine, "ls"], over={SNR: [0, 20]}, samples=5, train=ds.isel(sample=slice(30)))
    assert mine.seen == 30 and "30 training samples of small" in swept.caption and "once" in swept.caption
    assert swept.table.fitted.xs(20).to_dict() == {"Accumulating": "once", "ls": ""}


def test_an_estimator_that_fails_at_one_point_keeps_its_others(ds):
    def fussy(observation):
        assert observation.grid.subcarriers != 24
        return observation.h_input

    over = {"carrier.resource_blocks": [2, 4, 1]}
    with pytest.warns(UserWarning, match=r"At carrier.resource_blocks="):
        swept = cx.sweep(small(), [fussy, cx.fit("lmmse", ds)], over=over, samples=4)
    assert list(swept.table.index) == [(4, "lmmse"), (4, "fussy"), (1, "fussy")] and len(swept.errors) == 3
    assert np.isnan(swept.curve().sel(estimator="fussy")).values.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"over": {}}, "needs recipe keys"),
        ({"over": {"scenario.snr": [0]}}, "scenario.snr"),
        ({"over": {SNR: []}}, "no values"),
        ({"over": {SNR: 5}}, "must be a list"),
        ({"over": {"scenario.profiles": "TDL-A"}}, "must be a list"),
        ({"over": {SNR: [0, 0.0]}}, "twice"),
        ({"over": {SNR: [0, "loud"]}}, "snr_db=loud"),
        ({"over": {"scenario.doppler_hz": [5, 1e9]}}, "doppler_hz=1000000000"),
        ({"over": {"samples": [5, 10]}}, "own number"),
        ({"over": {SNR: range(10**12)}}, "at most 1,000 points"),
        ({"over": {SNR: [0]}, "samples": 0}, "samples is 0"),
        ({"over": {SNR: [0]}, "train_samples": 2.5}, "train_samples is 2.5"),
        ({"over": {"payload": ["qpsk", "none"]}, "code_rate": 0.5}, "payload=none"),
        ({"over": {"payload": ["qpsk"]}, "code_rate": 1.2}, "rate"),
        ({"over": {"mcs": [0, 40]}}, "mcs=40"),
        ({"over": {"mcs": [0]}, "code_rate": 0.5}, "either mcs or code_rate"),
        ({"over": {"mcs": [0]}, "mcs": 3}, "both swept and set"),
        ({"over": {"payload": ["qpsk"]}, "mcs": 3}, "mcs sets it"),
        ({"over": {SNR: [0]}, "mcs_table": 2}, "no effect without mcs"),
        ({"over": {SNR: [0]}, "mcs": 3, "harq": 2}, "frame.slots"),
        ({"over": {SNR: [0]}, "min_block_errors": 5}, "needs blocks"),
        ({"over": {SNR: [0]}, "mcs": 3, "min_block_errors": 0}, "min_block_errors is 0"),
        ({"over": {SNR: [0]}, "output": "table.csv"}, "must name a folder"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(arguments, cause):
    class Untouched(Accumulating):
        def fit(self, batches):
            pytest.fail("work began")

    with pytest.raises(ChanestError, match=cause):
        cx.sweep(small(), Untouched, **arguments)


def test_an_estimator_that_needs_a_large_batch_loses_only_its_time(tmp_path):
    def batchwise(observation):
        assert len(observation) > 4
        return observation.h_input

    table = cx.sweep(small(), batchwise, over={SNR: [0]}, samples=5, output=tmp_path).table
    assert table.gain_db.item() == 0 and np.isnan(table.seconds_per_sample.item())


def test_an_object_that_cannot_be_copied_is_refused_but_its_class_will_do():
    class Locked(Accumulating):
        def __init__(self):
            super().__init__()
            self.lock = threading.Lock()

    arguments = {"over": {SNR: [0]}, "samples": 2, "train_samples": 2}
    with pytest.raises(ChanestError, match="pass its class"):
        cx.sweep(small(), Locked(), **arguments)
    assert len(cx.sweep(small(), Locked, **arguments).table) == 1


def test_block_errors_have_the_true_channel_s_curve_and_a_threshold():
    recipe = small(payload="qpsk", scenario=FLAT_AND_STATIC)
    swept = cx.sweep(recipe, "ls", over={SNR: [-15, 5, 12, 45]}, samples=40, code_rate=0.5)
    rates = swept.curve("bler")
    true = rates.sel(estimator="(true channel)")
    assert true[0] == 1 and true[-1] == 0 and (rates.sel(estimator="ls") >= true).all()
    # Wilson's upper end with no errors is z² / (n + z²).
    assert true.high[-1] == pytest.approx(1.96**2 / (40 + 1.96**2), rel=1e-3)
    thresholds = swept.snr_at_bler()
    # A flat Rayleigh channel is 9.8 dB below its mean a tenth of the time, and this code needs about 1.5 dB.
    assert 7 < thresholds["(true channel)"] < 16 and thresholds["ls"] >= thresholds["(true channel)"]
    assert set(swept.table.bler10_snr_db) == {thresholds["ls"]} == {row["bler10_snr_db"] for row in swept.records()}


def test_runs_are_grouped_at_each_point(curves):
    grouped = curves.group_runs({"both": ["ls", "lmmse"]})
    runs = curves.curve().sel(estimator=["ls", "lmmse"])
    np.testing.assert_allclose(grouped.curve().sel(estimator="both"), runs.mean("estimator"))
    np.testing.assert_allclose(grouped.table.nmse_std_db, runs.std("estimator", ddof=1).values.ravel())


def test_curves_come_back_whole(curves, tmp_path):
    curves.save(tmp_path / "sweep.json")
    back = cx.Curves.load(tmp_path / "sweep.json")
    pd.testing.assert_frame_equal(back.table, curves.table)
    xr.testing.assert_identical(back.curve("gain_db"), curves.curve("gain_db"))
    assert repr(back) == repr(curves) and cx.Recipe.from_dict(back.recipe) == small()
    with pytest.raises(DataError, match=r"cx.Curves.load"):
        cx.Results.load(tmp_path / "sweep.json")


def test_the_command_gives_what_python_gives(curves, tmp_path):
    command = ["sweep", "chanest_fr3", "--set=carrier.resource_blocks=4", "-e", "ls", "--samples=20"]
    over = ["--over", "dmrs.additional_positions=[2,0]", "--over", f"{SNR}=[0, 10]"]
    rows = json.loads(chanest(*command, *over, "--json", "-o", tmp_path / "table.csv").stdout)
    found = {(row["dmrs.additional_positions"], row[SNR]): row["nmse_db"] for row in rows}
    assert found == curves.table.nmse_db.xs("ls", level="estimator").to_dict()
    assert len(pd.read_csv(tmp_path / "table.csv")) == 4
    for wrong, cause in [
        (["--over", f"{SNR}=0,10"], "must be a list"),
        ([*over, "--set", f"{SNR}=3"], "both swept and set"),
        ([*over, "--columns", "nmse"], "nmse_db"),
    ]:
        result = chanest(*command, *wrong)
        assert result.exit_code == 1 and cause in result.stderr


def test_with_paths_the_samples_keep_to_the_positions_splits(tmp_path):
    random = np.random.default_rng(0)
    gains = random.standard_normal((30, 1, 1, 1, 4, 1, 2)).view(complex)[..., 0]
    np.savez(tmp_path / "scene.npz", a=gains, tau=random.uniform(0, 1e-6, (30, 1, 4)))
    recipe = small(samples=120, scenario__paths=str(tmp_path / "scene.npz"))
    ds = cx.simulate(recipe)
    told = []

    def watching(observation):
        told.extend(observation.side_info["delay_spread"])
        return observation.h_input

    # A position has a delay spread of its own.
    watching.side_info = "delay_spread"
    swept = cx.sweep(recipe, [watching, "lmmse", cx.fit("lmmse", ds)], over={SNR: [0, 9]}, samples=9, train_samples=48)
    by_split = {name: ds.chanest.sel(split=name).delay_spread.values for name in ("train", "test")}
    assert set(told) == set(by_split["test"]) and told[-18:-9] == told[-9:]
    assert set(swept.points[0,].trained_on["lmmse"]["delay_spread"]) <= set(by_split["train"])
    with pytest.raises(DataError, match="overlap"):
        cx.sweep(recipe, "lmmse", over={SNR: [0]}, samples=9, train=ds)
