import json

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import DataError
from chanest_xr.store import reader
from tests.support import chanest, recipe, small


@pytest.fixture(scope="module")
def sound():
    return cx.simulate(small(samples=1000)).compute()


def test_figures_against_plain_numpy(sound):
    analysis, nmse, snr = cx.analyze(sound), sound.nmse.values, sound.snr.values
    nmse_db = 10 * np.log10(nmse)
    expected = [nmse_db.mean(), nmse_db.std(ddof=1), nmse_db.min(), *np.percentile(nmse_db, [5, 50, 95]), nmse_db.max()]
    np.testing.assert_allclose(analysis.summary.loc["nmse_db"], expected, atol=1e-4)
    lowest = snr < snr.min() + np.ptp(snr) / 15
    row = analysis.sensitivity["snr"].iloc[0][["count", "mean_of_db", "median_db", "db_of_mean"]]
    np.testing.assert_allclose(
        row,
        [lowest.sum(), nmse_db[lowest].mean(), np.median(nmse_db[lowest]), 10 * np.log10(nmse[lowest].mean())],
        atol=1e-4,
    )
    corner = (snr <= -2) & (sound.delay_spread.values >= 1602) & (sound.doppler.values >= 4001)
    assert analysis.hardest_corner["count"] == corner.sum() == analysis.joint_coverage[0, -1, -1]
    assert analysis.pilot_density["share_per_port"] == pytest.approx(0.0476, abs=1e-4)
    assert analysis.scan.extremes["worst"][0] == nmse.argmax() and analysis.scan.extremes["best"][0] == nmse.argmin()
    assert analysis.scan.delay_power.sum() == pytest.approx(1, abs=0.1)
    assert set(analysis.checks["status"]) == {"passed"}


def test_empty_cells_are_named(sound):
    cells = cx.analyze(sound.sel(snr=slice(-2, None))).empty_cells
    assert (cells["snr"] == "-10 to -2").sum() == 25


def test_late_power():
    late = cx.analyze(recipe(samples=10, scenario__delay_spread_ns=2000)).late_power
    assert (100 * late["mean_share"]).round().tolist() == [38, 29, 59, 6, 5]


def test_predictability_matches_the_paper():
    found = cx.analyze("chanest_fr3_paper").to_dict()["predictability"]
    assert found["r2"] == pytest.approx(0.85, abs=0.04) and found["held_out"] == 2000
    assert sorted(found["importance"], key=found["importance"].get, reverse=True)[:2] == ["snr", "doppler"]


def shuffled(ds, name):
    order = np.random.default_rng(0).permutation(ds.sizes["sample"])
    variable = (ds[name].dims, ds[name].values[..., order])
    return ds.assign({name: variable}) if name in ds.data_vars else ds.drop_vars(name).assign_coords({name: variable})


def test_predictability_is_measured_on_held_out_samples(sound):
    for name in ("snr", "doppler", "delay_spread", "profile"):
        sound = shuffled(sound, name)
    assert cx.analyze(sound).predictability.scores["r2"].max() < 0.05


def split_by_snr(ds):
    ranks = ds.snr.values.argsort().argsort()
    return ds.assign_coords(
        split=("sample", np.select([ranks < 800, ranks < 900], ["train", "validation"], "test").astype(object))
    )


@pytest.mark.parametrize(("check", "harm"), [
    ("finite", lambda ds: ds.assign(h_pilot=ds.h_pilot.where(ds.sample != 7))),
    ("finite", lambda ds: ds.assign(h_true=ds.h_true.where(ds.sample != 7, np.inf))),
    ("stored_metrics", lambda ds: shuffled(ds, "h_true")),
    ("stored_metrics", lambda ds: shuffled(ds, "correlation")),
    ("link_power", lambda ds: ds * 1.1),
    ("no_duplicates", lambda ds: ds.isel(sample=[*range(999), 3]).assign_coords(seed=("sample", ds.seed.values))),
    ("balanced_splits", split_by_snr),
    ("balanced_splits", lambda ds: ds.assign_coords(split=("sample", np.full(1000, "train", object)))),
    ("falls_with_snr", lambda ds: shuffled(ds, "snr")),
    ("falls_with_snr", lambda ds: ds.drop_vars("snr").assign_coords(snr=("sample", 20 - ds.snr.values))),
    ("rises_with_doppler", lambda ds: shuffled(ds, "doppler")),
    ("rises_with_doppler", lambda ds: shuffled(ds, "h_true")),
])  # fmt: skip
def test_each_check_fails_on_damage(sound, check, harm):
    analysis = cx.analyze(harm(sound).assign_attrs(sound.attrs))
    assert check in analysis.failed_checks
    json.dumps(analysis.to_dict(), allow_nan=False)


@pytest.mark.parametrize("choose", [
    lambda ds: ds.sel(snr=slice(20, None)),
    lambda ds: ds.chanest.sel(split="test"),
    lambda ds: ds.chanest.sel(split=["train", "test"], profile="TDL-D"),
    lambda ds: ds.chanest.sel(doppler=slice(0, 500)),
    lambda ds: ds.isel(subcarrier=slice(0, 24)),
    lambda ds: ds.isel(sample=[0]),
    lambda ds: ds.drop_vars("h_true"),
])  # fmt: skip
def test_sound_selections_pass(sound, choose):
    assert cx.analyze(choose(sound)).failed_checks == []


@pytest.mark.parametrize("variant", ["fr3_paper", "fr3_4x4", "fr3_extreme", "fr1", "fr2", "fr3_loaded", "fr3_cdl"])
def test_sound_variants_pass(variant):
    analysis = cx.analyze(small(base=f"chanest_{variant}", samples=300))
    assert analysis.failed_checks == []
    assert (analysis.checks.loc["link_power", "status"] == "not applicable") == (variant == "fr3_paper")


def test_degenerate_data_gets_no_r2(sound):
    constant = small(samples=150, scenario={"snr_db": 5, "doppler_hz": 9, "delay_spread_ns": 50, "profiles": "TDL-A"})
    for data, reason in [(constant, "same conditions"), (sound.isel(sample=slice(5)), "at least 100")]:
        found = cx.analyze(data).to_dict()
        assert found["predictability"]["r2"] is None and reason in found["notes"]["predictability"]
    for empty in (sound.sel(snr=slice(50, None)), sound.isel(sample=0), xr.Dataset()):
        with pytest.raises(DataError, match="no sample"):
            cx.analyze(empty)


def test_a_report_reads_each_chunk_once(stored, tmp_path, monkeypatch):
    reads, read = [], reader._TensorReader.__call__
    monkeypatch.setattr(
        reader._TensorReader,
        "__call__",
        lambda self, block_id: reads.append((self.name, block_id)) or read(self, block_id),
    )
    cx.report(stored, tmp_path / "report.html")
    assert len(reads) == len(set(reads)) == 12


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_stats_command(stored, tmp_path):
    result = chanest("stats", stored, "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == 0 and list(found["summary"]["snr"]) == ["mean", "std", "min", "p5", "p50", "p95", "max"]
    assert set(found["predictability"]["importance"]) == {"snr", "delay_spread", "doppler", "profile"}
    shuffled(cx.open_dataset(stored).compute(), "h_true").to_zarr(tmp_path / "bad.zarr")
    result = chanest("stats", tmp_path / "bad.zarr")
    assert result.exit_code == 1 and "stored_metrics" in result.stderr and "Mean of dB" in result.stdout
