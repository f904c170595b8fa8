"""Results follow the data that was really scored, and what each estimator really saw."""

import copy
import json
import pickle
import sys
from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import DataError, EstimatorError
from tests.scoring.estimators import Accumulating, Scaled, halved
from tests.support import chanest, small


def with_own_profile(seed, delays):
    """Two of these differ in what a profile of the same name means."""
    profile = {"name": "mine", "delays": delays, "powers_db": [0, -3, -3]}
    return cx.simulate(small(seed=seed, samples=40, scenario__profiles=[profile], scenario__snr_db=20))


@pytest.fixture(scope="module")
def parts():
    return [with_own_profile(1, [0, 0.1, 1]), with_own_profile(2, [0, 0.6, 1])]


def test_joined_data_scores_as_each_part_alone(parts):
    estimators = ["genie_lmmse", "ls", halved]
    alone = xr.concat(
        [cx.benchmark(part, estimators).per_sample.nmse for part in parts],
        "sample",
        coords="minimal",
        compat="override",
    )
    joined = xr.concat(parts, "sample")
    for order in (np.arange(80), np.random.default_rng(0).permutation(80)):
        scores = cx.benchmark(joined.isel(sample=order), estimators).per_sample
        np.testing.assert_allclose(scores.nmse.sortby("seed"), alone.sortby("seed"), rtol=1e-4)
        assert scores.seed.values.tolist() == joined.seed.values[order][joined.split.values[order] == "test"].tolist()


def test_joined_data_is_estimated_and_fitted_part_by_part(parts):
    chosen = [39, 40, 3, 77]
    alone = xr.concat([cx.estimate(part, "genie_lmmse") for part in parts], "sample").isel(sample=chosen)
    joined = xr.concat(parts, "sample")
    np.testing.assert_allclose(cx.estimate(joined, "genie_lmmse").isel(sample=chosen), alone, atol=1e-4)

    class Told(Accumulating):
        side_info = ("profile",)

        def fit(self, batches):
            self.last_delays = [seen.profiles["mine"].delays[-1] for seen, _ in batches for _ in range(len(seen))]

    expected = [cx.fit(Told, part).estimator.last_delays for part in parts]
    assert expected[0] != expected[1]
    assert cx.fit(Told, joined).estimator.last_delays == expected[0] + expected[1]


def test_joined_grids_that_differ_are_refused():
    parts = [cx.simulate(small(seed=spacing, carrier__subcarrier_spacing_khz=spacing)) for spacing in (30, 60)]
    for call in (cx.benchmark, cx.estimate, lambda data, name: cx.fit(name, data)):
        with pytest.raises(DataError, match="grids, pilots or labels differ"):
            call(xr.concat(parts, "sample"), "lmmse")


def test_edited_data_and_selections_are_named(ds):
    whole = cx.benchmark(ds, "ls")
    edited = cx.benchmark(ds.assign(h_pilot=ds.h_pilot / 2), {"other": "ls"})
    assert "edited" in edited.caption and "edited" not in whole.caption
    assert edited.records()[0]["fingerprint"] != ds.attrs["fingerprint"] == whole.records()[0]["fingerprint"]
    with pytest.raises(DataError, match="different data"):
        cx.Results.merge([whole, edited])
    narrowed = cx.benchmark(ds, "lmmse", where=cx.snr > 0, test_where="doppler < 2500")
    assert narrowed.selections["test"]["where"] == "(snr > 0) and (doppler < 2500)"
    assert narrowed.records()[0]["train"]["snr"][0] > 0
    assert "selection" in cx.benchmark(ds.sel(cx.snr > 0), "ls").caption


@pytest.mark.parametrize(
    "first_fit",
    [
        lambda estimator, data: cx.benchmark(data, estimator) and estimator,
        lambda estimator, data: cx.estimate(data, estimator) is None or estimator,
        lambda estimator, data: cx.fit(estimator, data).estimator,
        lambda estimator, data: cx.benchmark(data, estimator) and pickle.loads(pickle.dumps(estimator)),
        lambda estimator, data: cx.benchmark(data, estimator) and copy.deepcopy(estimator),
        lambda estimator, data: cx.sweep(small(), estimator, over={"seed": [5]}, samples=2, train=data) and estimator,
    ],
    ids=["benchmark", "estimate", "fit", "pickled", "copied", "sweep"],
)
def test_the_guard_remembers_earlier_fits(first_fit):
    first = cx.simulate(small(seed=1)).chanest.sel(split=["train", "test"])
    estimator = first_fit(Accumulating(), first)
    other = cx.simulate(small(seed=2))
    seen = first.chanest.sel(split="train")
    with pytest.raises(DataError, match="48 of the 48 test samples overlap those that Accumulating was trained on"):
        cx.benchmark(other, estimator, test=seen)
    refitted = cx.fit(estimator, other)
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(other, refitted, test=seen)
    (record,) = cx.benchmark(other, refitted).records()
    trainings = [*record["train"]["earlier"], record["train"]]
    assert [training["fingerprint"] for training in trainings] == [data.attrs["fingerprint"] for data in (first, other)]
    assert sum(training["samples"] for training in trainings) == refitted.estimator.seen


def test_an_interrupted_fit_counts_and_one_that_resets_does_not():
    first, other = (cx.simulate(small(seed=seed)) for seed in (1, 2))
    seen = first.chanest.sel(split="train")

    class Interrupted(Accumulating):
        def fit(self, batches):
            super().fit(batches)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cx.benchmark(first, estimator := Interrupted())
    with pytest.raises(DataError, match=r"overlap.*fit_resets"):
        cx.benchmark(other, estimator, test=seen)

    resetting = cx.fit("lmmse", first).estimator
    assert "earlier" not in cx.benchmark(other, resetting, test=seen).records()[0]["train"]
    resetting.training_seeds = seen.seed.values
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(other, resetting, test=seen)


def test_an_object_without_room_for_a_note_is_not_changed(ds):
    class Slotted:
        __slots__ = ("fits",)

        def __init__(self):
            self.fits = 0

        def fit(self, batches):
            self.fits += 1

        def __call__(self, observation):
            return observation.h_input / self.fits

    estimator = Slotted()
    assert [cx.benchmark(ds, estimator).table.gain_db.item() for _ in range(2)] == [0, 0]
    assert estimator.fits == 0


def test_each_row_says_what_its_estimator_saw(ds):
    estimators = {
        "earlier": cx.fit("lmmse", ds),
        "now": "lmmse",
        "ls": "ls",
        "bought": Scaled(0.5, trained_on="unknown", flops=1.5e6, training_budget="1 GPU-day", reads=("h_input", "snr")),
    }
    results = cx.benchmark(ds, estimators, train_where="snr > 20")
    rows = {row["estimator"]: row for row in results.records()}
    assert (rows["earlier"]["train"]["where"], rows["earlier"]["train"]["samples"]) == (None, 480)
    assert rows["now"]["train"]["where"] == "snr > 20" and rows["ls"]["train"] is None
    assert [name for name, row in rows.items() if "snr > 20" in row["trained_on"]] == ["now"]
    bought = [rows["bought"][key] for key in ("train", "flops", "training_budget", "reads")]
    assert bought == ["unknown", 1_500_000, "1 GPU-day", ["h_input"]]
    assert "bought: training data unknown" in results.caption

    unused = cx.benchmark(ds, estimators["earlier"], train_where="snr > 20")
    assert "snr > 20" not in unused.caption and "train" not in unused.selections


def test_the_row_says_whether_lmmse_had_raw_pilots(ds):
    assert cx.benchmark(ds, "lmmse").table.reads.item() == "h_pilot"
    assert cx.benchmark(ds.drop_vars("h_pilot"), "lmmse").table.reads.item() == "h_input"


def test_a_fitted_estimator_keeps_every_declaration(ds):
    with pytest.raises(EstimatorError, match="raw pilots"):
        cx.estimate(ds.drop_vars("h_pilot"), cx.fit("ls", ds))


def test_an_ambiguous_name_is_refused_with_its_spellings(ds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ls").mkdir()
    assert list(cx.benchmark(ds, "ls").table.index) == ["ls"]
    (tmp_path / "ls/checkpoint.json").write_text("{}")
    with pytest.raises(EstimatorError, match=r"ambiguous. Write builtin:ls for .*, or \./ls for"):
        cx.benchmark(ds, "ls")
    assert list(cx.benchmark(ds, "builtin:ls").table.index) == ["ls"]

    registered = EntryPoints([EntryPoint("lmmse", "tests.scoring.estimators:halved", "chanest_xr.estimators")])
    monkeypatch.setattr("chanest_xr.scoring.lookup.entry_points", registered.select)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(EstimatorError, match=r"builtin:lmmse .*, or tests.scoring.estimators:halved for"):
        cx.benchmark(ds, "lmmse")


@pytest.mark.slow
def test_a_bare_network_is_sent_to_as_estimator(ds):
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1))
    for given in (network, [network], torch.nn.Identity):
        with pytest.raises(EstimatorError, match=r"learn.as_estimator"):
            cx.benchmark(ds, given)

    class KnowsTheProtocol(torch.nn.Module):
        side_info = ()

        def forward(self, observation):
            return observation.h_input

    assert cx.benchmark(ds, KnowsTheProtocol()).table.gain_db.item() == 0


def test_any_dataset_with_inputs_and_labels_is_scored(tmp_path):
    random = np.random.default_rng(0)
    truth, noise = random.standard_normal((2, 50, 1, 2, 8, 3, 2)).view(complex)[..., 0]
    bare = cx.from_arrays(truth + noise, truth)
    results = cx.benchmark(bare, [halved, "lmmse"])
    tested = bare.split.values == "test"
    errors = np.abs((truth + noise) / 2 - truth) ** 2
    expected = errors.sum(axis=(1, 2, 3, 4)) / np.sum(np.abs(truth) ** 2, axis=(1, 2, 3, 4))
    np.testing.assert_allclose(results.per_sample.nmse.sel(estimator="halved"), expected[tested], rtol=1e-5)
    assert results.conditions == [] and np.isnan(results.table.corner_nmse_db).all()
    with pytest.raises(DataError, match="no conditions"):
        results.by("snr")

    days = np.datetime64("2026-01-01") + np.arange(50)
    labelled = bare.assign_coords(room=("sample", ["hall", "lab"] * 25), setup=("sample", ["a"] * 50), sample=days)
    cx.benchmark(labelled, halved, test=labelled).save(tmp_path / "scores.json")
    saved = cx.Results.load(tmp_path / "scores.json")
    assert saved.conditions == ["room", "own_setup"]
    by_room = saved.by("room").sel(estimator="halved")
    np.testing.assert_allclose(by_room, 10 * np.log10(expected.reshape(25, 2).mean(axis=0)), atol=1e-4)


@pytest.mark.slow
def test_checkpoints_are_told_apart_grouped_by_seed_and_moved_on_request(tmp_path, monkeypatch):
    learn = pytest.importorskip("chanest_xr.learn", exc_type=ImportError)
    monkeypatch.chdir(tmp_path)
    data = cx.simulate(small(samples=20, carrier__resource_blocks=1))
    folders = ["best", "a/run", "b/run"]
    for seed, folder in enumerate(folders):
        learn.train(data, "paper_cnn", folder, epochs=1, seed=seed)

    results = cx.benchmark(data, ["./best", *folders[1:]], train_where="snr > 0")
    assert set(results.rows) == {"./best", "a/run", "b/run"} and "snr > 0" not in results.caption
    row = results.group_runs().table.loc["paper_cnn"]
    assert row.runs == 3 and row.nmse_std_db == pytest.approx(results.table.nmse_db.std())

    command = ["benchmark", "chanest_fr3", "--set=samples=20", "--set=seed=1", "--set=carrier.resource_blocks=2"]
    assert "--any-grid" in chanest(*command, "-e", "a/run").stderr
    (moved,) = json.loads(chanest(*command, "-e", "a/run", "--any-grid", "--json").stdout)
    assert moved["flops"] == 2 * row.flops > 0
