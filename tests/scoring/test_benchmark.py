import json
import sys
from contextlib import nullcontext
from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import pytest
from scipy import stats

import chanest_xr as cx
from chanest_xr.errors import DataError, EstimatorError
from tests.scoring.estimators import Accumulating, Scaled, halved
from tests.support import chanest, recipe, small


class Spy:
    side_info = ("snr",)

    def fit(self, batches):
        self.fitted_snr = [
            [snr for observation, _ in batches for snr in observation.side_info["snr"]] for _ in range(2)
        ]

    def __call__(self, observation):
        self.seen = observation
        return observation.h_input


def test_scores_against_plain_numpy(ds):
    results, test = cx.benchmark(ds, [halved, "denoised_ls"]), ds.chanest.sel(split="test").compute()
    a, b = test.h_input.values.astype(float), test.h_true.values.astype(float)
    before, after = (np.sum((x - b) ** 2, axis=(0, 1, 2)) / np.sum(b**2, axis=(0, 1, 2)) for x in (a, a / 2))
    row = results.table.loc["halved"]
    np.testing.assert_allclose(results.per_sample.nmse.sel(estimator="halved"), after, rtol=1e-5)
    expected = 10 * np.log10([after.mean(), before.mean() / after.mean(), np.median(after), np.percentile(after, 95)])
    np.testing.assert_allclose(
        row[["nmse_db", "gain_db", "nmse_median_db", "nmse_p95_db"]].astype(float), expected, atol=1e-4
    )
    assert row["mse"] == pytest.approx(np.mean((a / 2 - b) ** 2), rel=1e-5)
    errors = np.sum((a / 2 - b) ** 2)
    expected = 10 * np.log10([errors / np.sum(b**2), np.sum((a - b) ** 2) / errors])
    np.testing.assert_allclose(row[["nmse_pooled_db", "mse_gain_db"]].astype(float), expected, atol=1e-4)
    example = np.hypot(a[:, :, 0, 1], a[:, :, 1, 1]) / 2
    np.testing.assert_allclose(results.per_sample.magnitude.sel(estimator="halved")[1], example, rtol=1e-5)
    interval = stats.bootstrap(
        (before, after), lambda x, y: 10 * np.log10(x.mean() / y.mean()), paired=True, method="percentile", rng=1
    )
    np.testing.assert_allclose(
        row[["gain_low_db", "gain_high_db"]].astype(float), interval.confidence_interval, atol=0.12
    )
    assert abs(results.table.loc["denoised_ls", "gain_high_db"]) < 1e-4
    by_profile = results.by("profile").sel(estimator="halved", profile="TDL-B")
    assert by_profile == pytest.approx(10 * np.log10(after[test.profile == "TDL-B"].mean()), abs=1e-4)


def test_an_estimator_sees_only_what_it_may(ds):
    results = cx.benchmark(ds, spy := Spy())
    assert spy.fitted_snr == [ds.snr.values[ds.split == "train"].tolist()] * 2
    assert set(spy.seen.side_info) == {"snr"} and not spy.seen.profiles and spy.seen.raw_received is None
    assert results.records()[0]["side_info"] == ["snr"]
    for forbidden in ("seed", "nmse", "correlation", "h_true", "sample"):
        spy.side_info = (forbidden,)
        with pytest.raises(EstimatorError, match=f"declares {forbidden}"):
            cx.estimate(ds, spy)


def test_estimate_is_lazy_and_needs_no_label_or_condition(ds):
    bare = ds.drop_vars(["h_true", "snr", "delay_spread", "doppler", "profile", "seed", "nmse", "split"])
    expected = cx.estimate(ds, "lmmse")
    assert (
        expected.chunks and expected.dims == ds.h_true.dims and expected.sel(snr=slice(20, None)).sizes["sample"] == 150
    )
    for estimate in (
        cx.estimate(bare, "lmmse", train=ds.chanest.sel(split="train")),
        cx.estimate(bare, cx.fit("lmmse", ds)),
    ):
        np.testing.assert_allclose(estimate, expected, atol=1e-4)
    with pytest.raises(DataError, match="training split has no samples"):
        cx.estimate(ds.chanest.sel(split="test"), "lmmse")
    with pytest.raises(DataError, match="no h_true"):
        cx.estimate(ds.drop_vars("h_true"), "lmmse")


def test_a_lazy_estimate_never_uses_a_later_fit(ds):
    earlier = cx.estimate(ds, spy := Spy())
    assert cx.estimate(ds, spy, train=ds.isel(sample=[0])).equals(ds.h_input)
    with pytest.raises(EstimatorError, match="fitted again"):
        earlier.compute()


def test_an_estimate_can_be_the_input_of_a_fit(ds):
    few = ds.isel(sample=slice(40))
    table = cx.benchmark(few.assign(h_input=cx.estimate(few, halved)), [halved, Spy]).table
    assert table.nmse_db["Spy"] == cx.benchmark(few, halved).table.nmse_db.item()


def test_failures_are_named_and_the_rest_kept(ds):
    def vandal(observation):
        observation.h_input[:] = observation.h_pilot[:] = 0
        observation.grid.pilots.subcarriers[:] = 0
        return observation.h_input

    broken = {
        "raises": lambda o: 1 / 0,
        "nan": lambda o: o.h_input * np.nan,
        "shape": lambda o: o.h_input[..., 0],
        "none": lambda o: None,
    }
    with pytest.warns(UserWarning, match="Estimator"):
        results = cx.benchmark(ds.compute(), {"vandal": vandal, **broken, "ls": "ls", "best": "best"})
    assert set(results.errors) == set(broken) and all(name in text for name, text in results.errors.items())
    assert ", 1, 1, 48, 14)" in results.errors["shape"]
    clean = cx.benchmark(ds, ["ls", "best"]).table
    np.testing.assert_allclose(results.table.loc[clean.index, "gain_db"], clean["gain_db"], atol=1e-4)


def test_out_of_distribution(ds):
    results = cx.benchmark(ds, "lmmse", train_where="doppler < 2500", test_where="doppler > 3000")
    train, test = results.selections["train"], results.selections["test"]
    assert train["doppler"][1] < 2500 < 3000 < test["doppler"][0] and (train["split"], test["split"]) == (
        ["train"],
        ["test"],
    )
    assert test["fingerprint"] == ds.attrs["fingerprint"]
    whole = cx.benchmark(ds, "lmmse", train=ds.sel(doppler=slice(None, 2500)), test=ds.sel(doppler=slice(3000, None)))
    assert whole.selections["test"]["samples"] == (ds.doppler >= 3000).sum()


def test_overlap_is_refused_across_variants(ds):
    variant = cx.simulate(small(samples=90, scenario__snr_db=0))
    assert variant.attrs["fingerprint"] != ds.attrs["fingerprint"]
    for attempt in (lambda: cx.benchmark(ds, "lmmse", train=ds), lambda: cx.benchmark(variant, cx.fit("lmmse", ds))):
        with pytest.raises(DataError, match="overlap"):
            attempt()
    assert len(cx.benchmark(small(seed=1), cx.fit("lmmse", ds)).table) == 1
    with pytest.raises(EstimatorError, match=r"\(1, 1, 48, 14\).*\(1, 1, 24, 14\)"):
        cx.benchmark(small(seed=1, carrier__resource_blocks=2), cx.fit("lmmse", ds))


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ({"dmrs__additional_positions": 0}, True),
        ({"dmrs__groups_without_data": 2}, True),
        ({"antennas__tx": 2, "precoding": {"layers": 1, "kind": "random", "bundle": 2}}, True),
        ({"carrier__cell_id": 7, "payload": "qpsk"}, False),
    ],
)
def test_a_fit_serves_only_its_own_pilots_and_bundles(change, is_refused):
    fitted = cx.fit(Accumulating, small(samples=10))
    with pytest.raises(EstimatorError, match="was fitted for") if is_refused else nullcontext():
        cx.benchmark(small(samples=10, seed=1, **change), fitted)


def test_a_recipe_whose_test_split_was_seen_gets_unseen_samples(ds):
    fitted, variant = cx.fit("lmmse", ds), small(samples=200, scenario__snr_db={"min": 0, "max": 10})
    results = cx.benchmark(variant, [fitted, "ls"], where="snr > 5")
    scores = results.per_sample
    assert not np.isin(scores.seed, ds.seed).any() and scores.sizes["sample"] == 10 and scores.snr.min() > 5
    assert "10 unseen test samples" in results.caption and "drawn anew" in results.caption
    assert results.selections["test"]["fingerprint"] == variant.fingerprint
    assert "unseen" in cx.benchmark(variant, "lmmse", train=ds).caption
    assert "unseen" not in cx.benchmark(small(samples=600), fitted).caption


def test_the_hardest_corner_and_the_evm_are_what_they_say():
    made = small(payload="qpsk", scenario__extreme_fraction=0.3, split={"train": 0, "validation": 0, "test": 1})
    results = cx.benchmark(made, "ls")
    scores, row = results.per_sample.sel(estimator="ls"), results.table.loc["ls"]
    in_corner = scores.nmse[scores.hardest_corner]
    assert row.corner_samples == len(in_corner) >= 18 and in_corner.snr.max() <= -2
    assert row.corner_nmse_db == pytest.approx(10 * np.log10(in_corner.mean()))
    assert row.evm**2 == pytest.approx(scores.evm_squared.values.mean())


def test_names_that_repeat_are_numbered(ds):
    named = Scaled(1.0, name="(input)")
    assert list(cx.benchmark(ds, [halved, halved, halved, named]).rows) == [
        "halved",
        "halved (2)",
        "halved (3)",
        "(input) (2)",
    ]


def test_an_estimator_does_not_run_past_its_limits(ds):
    slow = Scaled(0.5, limits=lambda grid: {"doppler": 50.0 * grid.subcarriers, "distance": 1})
    with pytest.warns(UserWarning, match="serves Doppler up to 2,400 Hz on this grid, but the data reaches 4,"):
        assert not cx.benchmark(ds, slow).rows
    assert cx.benchmark(ds, slow, test_where="doppler < 2400").rows
    with pytest.raises(EstimatorError, match="up to 2,400 Hz"):
        cx.estimate(ds, slow)


def test_results_are_saved_and_merged_only_with_their_own_data(ds, tmp_path):
    cx.benchmark(ds, "ls").save(tmp_path / "scores.json")
    saved = cx.Results.load(tmp_path / "scores.json")
    merged, together = cx.Results.merge([saved, cx.benchmark(ds, "lmmse")]), cx.benchmark(ds, ["ls", "lmmse"])
    np.testing.assert_allclose(merged.table["gain_low_db"], together.table["gain_low_db"])
    assert [row["train"] and row["train"]["samples"] for row in merged.records()] == [480, None]
    scaled = (ds * 2).assign_attrs(ds.attrs)
    for other in (
        cx.benchmark(small(seed=1), halved),
        cx.benchmark(ds, halved, test_where="snr > 0"),
        cx.benchmark(scaled, halved),
    ):
        with pytest.raises(DataError, match="different data"):
            cx.Results.merge([saved, other])
    # Format 1 did not record edits, so the input's scores must tell of them.
    edited = cx.benchmark(ds, halved).per_sample
    with pytest.raises(DataError, match="different data"):
        cx.Results.merge([saved, cx.Results(edited.assign(input_mse=1.01 * edited.input_mse))])


def test_results_of_the_same_samples_in_another_order_merge(ds):
    merged = cx.Results.merge([cx.benchmark(ds, "ls"), cx.benchmark(ds.sortby("snr"), halved)])
    together = cx.benchmark(ds, ["ls", halved])
    np.testing.assert_allclose(merged.per_sample.nmse, together.per_sample.nmse, rtol=1e-6)
    np.testing.assert_allclose(merged.by("symbol"), together.by("symbol"), atol=1e-4)
    assert merged.per_sample.magnitude.notnull().all(["example", "subcarrier", "symbol"]).values.tolist() == [
        True,
        False,
    ]


@pytest.mark.slow
def test_qpsk_over_flat_rayleigh_follows_the_closed_form():
    scenario = {"profiles": {"name": "flat", "delays": 0, "powers_db": 0}, "doppler_hz": 0, "snr_db": [0, 5, 10]}
    made = recipe(
        samples=4500,
        payload="qpsk",
        scenario=scenario,
        carrier__resource_blocks=1,
        split={"train": 0, "validation": 0, "test": 1},
    )
    results = cx.benchmark(made, "ls")
    rates, per_bit = results.by("snr", "ber"), 10 ** (np.array([0, 5, 10]) / 10) / 2
    standard_errors = results.per_sample.true_ber.groupby("snr").std().values / np.sqrt(1500)
    assert np.all(
        np.abs(rates.sel(estimator="(true channel)") - (1 - np.sqrt(per_bit / (1 + per_bit))) / 2)
        < 3.5 * standard_errors
    )
    assert (rates.sel(estimator="ls") > rates.sel(estimator="(true channel)")).all()


def test_several_layers_are_detected_and_the_received_grid_is_given_on_request(ds):
    scenario = {"snr_db": 80, "doppler_hz": 0, "delay_spread_ns": 10, "profiles": "TDL-A"}
    loaded, spy = (
        cx.simulate(small(payload="64qam", antennas={"tx": 3, "rx": 4, "correlation": "low"}, scenario=scenario)),
        Spy(),
    )
    spy.needs_received = True
    scores = cx.benchmark(loaded, spy).per_sample
    assert scores.true_ber.max() == 0 and scores.true_evm_squared.max() < 1e-5
    assert (spy.seen.received == loaded.chanest.sel(split="test").chanest.complex("y_received")).all()
    with pytest.raises(EstimatorError, match="payload"):
        cx.estimate(ds, spy)


def test_default_estimators_that_do_not_apply_say_why():
    results = cx.benchmark(small(base="chanest_fr3_cdl", samples=20))
    assert not results.errors and list(results.skipped) == ["genie_lmmse"] and "CDL" in results.skipped["genie_lmmse"]


def test_command_finds_a_user_s_estimators(stored, tmp_path, monkeypatch):
    (tmp_path / "my_own.py").write_text(
        "def loud(o):\n    print('hello')\n    return o.h_input\n\ndef bad(o):\n    raise KeyError(3)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered = EntryPoints([EntryPoint("plugged", "my_own:loud", "chanest_xr.estimators")])
    monkeypatch.setattr("chanest_xr.scoring.lookup.entry_points", registered.select)
    result = chanest(
        "benchmark", stored, "-e", "my_own:loud", "-e", "my_own:bad", "-e", "plugged", "--json", "-o", "out"
    )
    rows = json.loads(result.stdout)
    assert [(row["estimator"], row["gain_db"], row["side_info"]) for row in rows] == [
        ("my_own:loud", 0, []),
        ("plugged", 0, []),
    ]
    assert result.exit_code == 1 and "my_own:bad" in result.stderr and "KeyError" in result.stderr
    assert len(list((tmp_path / "out").iterdir())) == 5
    assert "lmmse" in chanest("benchmark", stored, "-e", "lmse").stderr
