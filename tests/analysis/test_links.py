"""Every kind of link is selected, stored, resumed, released, verified and analysed."""

import dask
import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr import snr
from tests.analysis.harm import shuffled
from tests.analysis.links import LINKS, link
from tests.support import small


@pytest.mark.slow
@pytest.mark.parametrize("kind", LINKS)
def test_a_store_s_life(kind, tmp_path, short_chunks):
    recipe = link(kind, samples=24)

    def stop(done, _):
        if done:
            raise KeyboardInterrupt

    with dask.config.set(scheduler="synchronous"), pytest.raises(KeyboardInterrupt):
        cx.generate(recipe, tmp_path / "s", progress=stop)
    ds, expected = cx.generate(recipe, tmp_path / "s"), cx.simulate(recipe).compute()
    xr.testing.assert_identical(ds.compute(), expected)
    cx.save(ds.sel(snr > 10), tmp_path / "s", overwrite=True)
    release = cx.publish(tmp_path / "s", tmp_path / "root", "1.0.0")
    assert cx.verify(release.url, resimulate=3).resimulated == 3
    np.testing.assert_array_equal(xr.open_zarr(release.url).h_true, expected.h_true[..., expected.snr.values > 10])


@pytest.mark.parametrize("kind", LINKS)
def test_sound_data_passes_and_harmed_data_fails(kind):
    ds = cx.simulate(link(kind, samples=60)).compute()
    statuses = cx.analyze(ds).checks["status"]
    assert "failed" not in set(statuses)
    assert set(statuses[["finite", "stored_metrics", "no_duplicates", "separate_splits", "balanced_splits"]]) == {
        "passed"
    }
    harmed = shuffled(ds.assign(h_true=3 * ds.h_true), "h_input").isel(sample=[*range(60), 3])
    expected = {"stored_metrics", "no_duplicates"} | ({"link_power"} if kind != "eigen" else set())
    assert set(cx.analyze(harmed).failed_checks) >= expected


@pytest.mark.parametrize(("kind", "symbols"), [("allocated", slice(2, 10)), ("prediction", slice(8 * 14, None))])
def test_nmse_is_that_of_the_scored_symbols(kind, symbols, tmp_path):
    ds = cx.simulate(link(kind, samples=5)).compute()
    edited = cx.save(ds.assign(h_input=0.5 * ds.h_input), tmp_path / "s")
    h_input, h_true = (edited[name].values[:, symbols].astype(float) for name in ("h_input", "h_true"))
    expected = ((h_input - h_true) ** 2).sum((0, 1, 2)) / (h_true**2).sum((0, 1, 2))
    np.testing.assert_allclose([cx.analyze(edited).samples["nmse"], edited.nmse], [expected] * 2, rtol=1e-4)


def test_joined_parts_keep_their_own_symbols_and_payloads():
    parts = [cx.simulate(link("allocated", samples=9)), cx.simulate(small(samples=9, seed=1))]
    joined = xr.concat([part.drop_dims("pilot") for part in parts], "sample")
    assert set(cx.analyze(joined).checks.loc[["finite", "stored_metrics"], "status"]) == {"passed"}
    assert "finite" in cx.analyze(joined.assign(x_sent=joined.x_sent.where(joined.sample != 2))).failed_checks


@pytest.mark.filterwarnings("ignore:invalid value")
def test_inputs_that_a_threshold_left_empty_are_no_duplicates():
    analysis = cx.analyze(link("otfs", samples=12, scenario__snr_db=-30))
    assert analysis.samples["input_is_zero"].sum() > 1 and analysis.failed_checks == []


@pytest.mark.parametrize(("kind", "expected"), [
    ("sparse", [8, 8 / 672, 16 / 672]),
    ("superimposed", [672, 1, 1, 0.1]),
    # The guard of ±3 µs is five delay bins of 0.69 µs on each side.
    ("otfs", [1, 1 / 1344, 11 / 48, 0.2]),
])  # fmt: skip
def test_pilot_density(kind, expected):
    np.testing.assert_allclose(cx.analyze(link(kind, samples=2)).pilot_density, expected)
