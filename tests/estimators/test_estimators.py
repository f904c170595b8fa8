import pytest

import chanest_xr as cx
from tests.support import error_db, recipe, small

HALF_FOR_TESTING = {"split": {"train": 0.5, "validation": 0, "test": 0.5}}


@pytest.mark.parametrize("name", ["ls", "denoised_ls"])
def test_a_receiver_gives_back_the_input_that_it_made(name):
    ds = cx.simulate(small(receiver__input=name, antennas={"tx": 3, "rx": 2}, dmrs__length=2))
    assert error_db(cx.estimate(ds, name), ds.h_input.values) < -120


@pytest.mark.parametrize("name", ["ls", "denoised_ls", "lmmse", "best"])
def test_scale_does_not_matter(name):
    ds = cx.simulate(small(samples=200)).compute()
    plain, scaled = (
        cx.benchmark(data, name).table["nmse_db"].item() for data in (ds, (ds * 1e-6).assign_attrs(ds.attrs))
    )
    assert scaled == pytest.approx(plain, abs=0.01)


def test_gains_on_chanest_fr3():
    results = cx.benchmark(recipe(samples=2000, seed=11, **HALF_FOR_TESTING), ["lmmse", "best", "genie_lmmse"])
    gain = results.table["gain_db"]
    assert gain["lmmse"] > 2.5 and 6.3 < gain["best"] < gain["genie_lmmse"]
    for condition in ("snr", "delay_spread", "doppler", "profile"):
        nmse_db = results.by(condition)
        assert (nmse_db.sel(estimator="best") < nmse_db.sel(estimator="lmmse")).all()


@pytest.mark.parametrize(("base", "overrides"), [
    *((f"chanest_{name}", {}) for name in ("fr3_2x2", "fr3_4x4", "fr1", "fr2", "fr3_loaded")),
    ("chanest_fr1", {"antennas__tx": 3, "dmrs__additional_positions": 2}),
    ("chanest_fr3", {"carrier__cyclic_prefix": "extended"}),
    ("chanest_fr3", {"antennas__tx": 8, "dmrs__length": 2, "carrier__resource_blocks": 20}),
])  # fmt: skip
def test_the_order_holds_on_other_grids(base, overrides):
    table = cx.benchmark(
        recipe(base, samples=80, seed=13, **HALF_FOR_TESTING, **overrides), ["lmmse", "best", "genie_lmmse"]
    ).table
    assert list(table.index) == ["genie_lmmse", "best", "lmmse"] and table["gain_db"].min() > 1
