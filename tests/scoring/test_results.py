"""The averages of per-sample scores, against sums worked out here."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import chanest_xr as cx
from chanest_xr.errors import ChanestError, DataError
from tests.scoring.estimators import Scaled, halved
from tests.support import small

ALL_TEST = {"train": 0, "validation": 0, "test": 1}
SNRS = list(range(-10, 31, 5))


@pytest.fixture(scope="module")
def listed():
    estimators = {
        "a": Scaled(0.3, setup="same", model_name="net"),
        "b": Scaled(0.4, setup="same", model_name="net"),
        "c": Scaled(1.0, setup="other", model_name="big"),
        "told": Scaled(0.6, side_info="snr"),
    }
    return cx.benchmark(small(samples=180, scenario__snr_db=SNRS, split=ALL_TEST), estimators)


@pytest.fixture(scope="module")
def loaded():
    return cx.simulate(small(samples=12, payload="qpsk", split=ALL_TEST))


def db(values):
    return 10 * np.log10(values)


def test_a_listed_value_is_a_group_and_a_bin_sits_at_its_samples(listed):
    scores = listed.per_sample.sel(estimator="a")
    by_snr = listed.by("snr").sel(estimator="a")
    assert by_snr.centre.values.tolist() == SNRS and set(by_snr["count"].values) == {20}
    np.testing.assert_allclose(by_snr, [db(scores.nmse[scores.snr == snr].mean()) for snr in SNRS])

    binned = listed.by("doppler", "nmse_mean_of_db", bins=[0, 500, 3000]).sel(estimator="a")
    members = [scores.doppler < 500, (scores.doppler >= 500) & (scores.doppler <= 3000)]
    np.testing.assert_allclose(binned, [db(scores.nmse[inside]).mean() for inside in members])
    np.testing.assert_allclose(binned.centre, [scores.doppler[inside].mean() for inside in members])

    gains = listed.by("snr", "gain_db").sel(estimator="a")
    np.testing.assert_allclose(gains, listed.by("snr").sel(estimator="(input)") - by_snr)


def test_the_estimators_that_are_told_nothing_share_the_wins(listed):
    a, b, c, _ = listed.per_sample.nmse.values
    expected = {"a": a < np.minimum(b, c), "c": c < np.minimum(a, b)}
    for name, won in expected.items():
        assert 0 < won.mean() < 1 and listed.table.wins[name] == pytest.approx(won.mean())
        at_lowest = won[listed.per_sample.snr == -10].mean()
        assert listed.by("snr", "wins").sel(estimator=name)[0] == pytest.approx(at_lowest)
    for results in (listed, listed.group_runs()):
        assert results.table.wins.sum() == pytest.approx(1) and np.isnan(results.table.wins["told"])
    assert cx.benchmark(small(), [halved, halved]).table.wins.tolist() == [0.5, 0.5]


def test_the_interval_of_a_mean_is_as_wide_as_its_standard_error_says(listed):
    levels = db(listed.per_sample.nmse.sel(estimator="c").values)
    value, low, high = listed.overall("nmse_mean_of_db").loc["c"]
    # 2,000 resamples fix a 2.5% quantile to about 3% of its distance from the mean.
    np.testing.assert_allclose([value - low, high - value], 1.96 * levels.std() / np.sqrt(len(levels)), rtol=0.1)
    table = listed.table
    assert ((table.nmse_low_db < table.nmse_db) & (table.nmse_db < table.nmse_high_db)).all()


def test_runs_of_one_model_become_one_row(listed):
    grouped, runs = listed.group_runs(), listed.table.loc[["a", "b"]]
    assert grouped.rows == {"net": ["a", "b"], "c": ["c"], "told": ["told"]}
    row = grouped.table.loc["net"]
    for column in ("nmse_db", "gain_db", "nmse_mean_of_db", "nmse_p95_db", "mse"):
        assert row[column] == pytest.approx(runs[column].mean())
    assert (row.runs, row.nmse_std_db) == (2, pytest.approx(abs(np.diff(runs.nmse_db)[0]) / math.sqrt(2)))
    np.testing.assert_allclose(grouped.by("snr").sel(estimator="net"), listed.by("snr").loc[["a", "b"]].mean(axis=0))
    assert listed.group_runs({"mine": ["b", "c"]}).table.runs.to_dict() == {"a": 1, "mine": 2, "told": 1}
    for groups, cause in [
        ({"x": ["a", "z"]}, "no estimator z"),
        ({"x": ["a"], "y": ["a"]}, "only one"),
        ({"x": ["a", "told"]}, "told different"),
        ({"c": ["a", "b"]}, "Rename"),
    ]:
        with pytest.raises(DataError, match=cause):
            listed.group_runs(groups)


def test_columns_are_chosen_by_name(listed):
    assert list(listed.columns(["gain_db", "mse"])) == ["gain_db", "mse"]
    with pytest.raises(DataError, match=r"no column gain.*gain_db"):
        listed.columns(["gain"])


def test_results_come_back_whole_even_when_every_estimator_failed(listed, loaded, tmp_path):
    with pytest.warns(UserWarning, match="failed"):
        failed = cx.benchmark(loaded, {"again": lambda _: None})
    for results in (listed.group_runs(), failed):
        results.save(tmp_path / "scores.json")
        back = cx.Results.load(tmp_path / "scores.json")
        pd.testing.assert_frame_equal(back.table, results.table)
        assert (repr(back), back.records()) == (repr(results), results.records())
        json.dumps(back.records(), allow_nan=False)
    mended = cx.Results.merge([back, cx.benchmark(loaded, {"again": halved})])
    assert list(mended.table.index) == ["again"] and not mended.errors


def test_results_are_never_saved_over_a_store(listed, store_copy):
    before = (store_copy / "zarr.json").read_bytes()
    with pytest.raises(ChanestError, match="store"):
        listed.save(store_copy / "zarr.json")
    assert (store_copy / "zarr.json").read_bytes() == before


def test_coded_scores_merge_only_at_one_rate(loaded):
    coded, plain = cx.benchmark(loaded, "ls", code_rate=0.3), cx.benchmark(loaded, halved)
    assert coded.table.bler.item() == coded.per_sample.bler.mean() and "(true channel)" in coded.snr_at_bler()
    table = cx.Results.merge([plain, coded]).table
    assert table.bler["ls"] == coded.table.bler.item() and np.isnan(table.bler["halved"])
    with pytest.raises(DataError, match=r"code rates 0\.3 and 0\.5"):
        cx.Results.merge([coded, cx.benchmark(loaded, halved, code_rate=0.5)])
    with pytest.raises(DataError, match="equalisers irc and mmse"):
        cx.Results.merge([plain, cx.benchmark(loaded, "ls", equalizer="irc")])
    with pytest.raises(DataError, match="payload"):
        cx.benchmark(small(), "ls", code_rate=0.5)


def test_bit_errors_of_the_first_equaliser_are_not_ranked_with_today_s(loaded, tmp_path):
    scores = cx.benchmark(loaded, "ls").per_sample
    later = ["reads", "flops", "training_budget", "model_name", "setup", "note", "power", "slot"]
    saved = scores.drop_vars(later + [name for name in scores if "_by_" in name])
    saved.attrs = {key: scores.attrs[key] for key in ("selections", "shape", "errors", "skipped", "library_version")}
    (tmp_path / "old.json").write_text(json.dumps({"format_version": 1, "results": saved.to_dict()}))
    old, new = cx.Results.load(tmp_path / "old.json"), cx.benchmark(loaded, halved)
    assert "equaliser of version 0.1.0" in old.caption and old.table.ber.item() == pytest.approx(
        saved.ber.values.mean()
    )
    merged = cx.Results.merge([old, new])
    assert np.isnan(merged.table.ber["ls"]) and merged.table.ber["halved"] == new.table.ber.item()
    assert merged.table.nmse_db["ls"] == old.table.nmse_db.item() and "0.1.0" not in merged.caption


def test_a_benchmark_s_snr_for_a_tenth_lies_on_its_curve():
    made = small(samples=120, payload="qpsk", split=ALL_TEST, scenario={"profiles": "AWGN", "snr_db": [-10, 20]})
    table = cx.benchmark(made, "ls", code_rate=0.5).table
    # Every block fails at −10 dB and none at 20 dB, which counts as half of one in 60.
    assert table.bler10_snr_db.item() == pytest.approx(-10 + 30 * math.log(10) / math.log(120), abs=0.006)
    assert (table.bler10_snr_low_db.item(), table.bler10_snr_high_db.item()) == (-10, 20)


def test_results_show_as_a_table_in_which_names_stay_text(listed):
    page = cx.benchmark(small(), {"<b>": halved})._repr_html_()
    assert "<table" in page and "&lt;b&gt;" in page and "<b>" not in page
    assert f"{listed.table.nmse_db['a']:.2f}" in repr(listed)
