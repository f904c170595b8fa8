"""Expected samples are worked out with NumPy from the coordinates' values."""

import pickle

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr import delay_spread, doppler, profile, snr, speed, split
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError
from tests.support import small

FORMS = {
    "a predicate": (lambda d: d.sel(snr > 20), lambda c: c.snr > 20),
    "a number first": (lambda d: d.sel(np.float64(20) < snr), lambda c: c.snr > 20),
    "joined": (
        lambda d: d.sel((snr > 20) & ~(doppler >= 3000) | profile.isin(["TDL-D", "TDL-E"])),
        lambda c: (c.snr > 20) & (c.doppler < 3000) | (c.profile == "TDL-D") | (c.profile == "TDL-E"),
    ),
    "a label": (lambda d: d.sel(split == "test"), lambda c: c.split == "test"),
    "not a label": (
        lambda d: d.sel((split != "TRAIN") & (speed <= 99) & (delay_spread < 1500)),
        lambda c: (c.split != "train") & (c.speed <= 99) & (c.delay_spread < 1500),
    ),
    "a mask": (lambda d: d.sel(d.snr > 20), lambda c: c.snr > 20),
    "a predicate and a mask": (
        lambda d: d.sel((snr > 20) & (d.doppler < 900)),
        lambda c: (c.snr > 20) & (c.doppler < 900),
    ),
    "xarray's mask": (lambda d: d.sel(sample=d.snr > 20), lambda c: c.snr > 20),
    "text": (lambda d: d.sel("snr > 20 and profile = TDL-A"), lambda c: (c.snr > 20) & (c.profile == "TDL-A")),
    "text with or": (
        lambda d: d.sel("snr>25 or profile = TDL-D,tdl-e, doppler>=3e3"),
        lambda c: (c.snr > 25) | c.profile.isin(["TDL-D", "TDL-E"]) & (c.doppler >= 3000),
    ),
    "a slice": (lambda d: d.sel(snr=slice(20, None)), lambda c: c.snr >= 20),
    "keywords": (
        lambda d: d.sel(snr=slice(20, None), doppler=slice(None, 2500), profile=["TDL-A", "TDL-B"]),
        lambda c: (c.snr >= 20) & (c.doppler <= 2500) & c.profile.isin(["TDL-A", "TDL-B"]),
    ),
    "with another dimension": (lambda d: d.sel(snr > 20, symbol=[3]), lambda c: c.snr > 20),
    "the accessor": (
        lambda d: d.chanest.sel(snr > 20, "doppler < 4000", d.speed > 9, profile="tdl-c"),
        lambda c: (c.snr > 20) & (c.doppler < 4000) & (c.speed > 9) & (c.profile == "TDL-C"),
    ),
}
STEPS = {
    "nothing": lambda d: d,
    "isel": lambda d: d.isel(sample=slice(None, None, -2)),
    "sel": lambda d: d.sel(doppler < 4500),
    "where": lambda d: d.where(d.doppler < 4500, drop=True),
    "where with a predicate": lambda d: d.where(doppler < 4500, drop=True),
    "sortby": lambda d: d.sortby("doppler"),
    "query": lambda d: d.query(sample="doppler < 4500"),
    "concat": lambda d: xr.concat([d, d.isel(sample=slice(99))], "sample", data_vars="minimal"),
    "arithmetic": lambda d: 2 * abs(d) - d / 3,
    "a ufunc": lambda d: np.sqrt(d),
    "merge": lambda d: d[["h_true"]].merge(d[["h_input"]], compat="override"),
    "compute": lambda d: d.compute(),
    "pickle": lambda d: pickle.loads(pickle.dumps(d)),
    "an array": lambda d: d.h_true,
    "arrays' arithmetic": lambda d: (d["h_input"] - d.h_true) ** 2,
    "an array's where": lambda d: d.h_true.where(d.snr > 0).fillna(0).astype(float),
    "an array's Dataset": lambda d: d.h_true.to_dataset(),
    "complex": lambda d: d.chanest.complex("h_true"),
}


@pytest.fixture(scope="module")
def lazy():
    return cx.simulate(small(samples=300, carrier__resource_blocks=1))


@pytest.mark.parametrize("step", STEPS)
def test_every_form_after_every_step(lazy, step):
    data = STEPS[step](lazy)
    names = ["snr", "doppler", "speed", "delay_spread", "profile", "split", "seed"]
    columns = xr.Dataset({name: ("row", data[name].values) for name in names}).to_dataframe()
    for form, (choose, expected) in FORMS.items():
        seeds = columns.seed[expected(columns)].tolist()
        assert seeds and choose(data).seed.values.tolist() == seeds, form


def test_a_slice_that_starts_at_a_value_is_still_a_range(lazy):
    start = float(lazy.snr[7])
    assert (lazy.h_true * 2).sel(snr=slice(start, None)).sizes["sample"] == (lazy.snr.values >= start).sum()


def test_the_accessor_serves_plain_xarray(stored):
    plain = xr.open_zarr(stored)
    assert plain.chanest.sel(snr > 20).sizes["sample"] == plain.h_true.chanest.sel("snr > 20").sizes["sample"] == 150


def test_a_mask_of_a_larger_dataset_means_the_same_samples(ds):
    part = ds.sel(doppler < 900)
    assert part.sel(ds.snr > 25).sample.values.tolist() == np.flatnonzero((ds.snr > 25) & (ds.doppler < 900)).tolist()


def test_a_label_that_was_selected_away_gives_no_samples(ds):
    none = ds.sel(profile == "TDL-A").sel(profile="TDL-B")
    assert none.h_true.values.shape == (48, 14, 2, 0) and none.sel(snr > 0).sizes["sample"] == 0


def test_every_condition_has_a_term():
    from chanest_xr import travel_azimuth

    ds = cx.simulate(small(scenario__profiles=["CDL-A", "TDL-A"]))
    assert ds.sel(travel_azimuth < 90).sizes["sample"] == (ds.travel_azimuth.values < 90).sum() > 0


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda d: d.sel(0 < snr < 9), r"\(snr > 0\) & \(snr < 9\)"),
        (lambda d: d.sel(snr > 0 and doppler < 9), r"\(snr > 0\) & \(snr < 9\)"),
        (lambda d: d.sel(snr > 0 & doppler < 9), "parentheses"),
        (lambda d: d.sel(snr > 0 & (doppler < 9)), "parentheses"),
        (lambda d: d.sel((d.snr > 0) & (doppler < 9)), "mask last"),
        (lambda d: d.sel(snr), "compared"),
        (lambda d: d.sel("0 < snr < 9"), "snr > 0 and snr < 9"),
        (lambda d: d.sel("__import__('os')"), "Cannot read"),
        (lambda d: d.sel("snr > 20 and"), "is a number"),
        (lambda d: d.sel(snr=slice(20, 0)), "not a range"),
        (lambda d: d.sel(snr > "high"), "is a number"),
        (lambda d: d.sel(profile > "TDL-A"), "is text"),
        (lambda d: d.sel(profile == "TDL-F"), "Choose from TDL-A"),
        (lambda d: d.sel(split="val"), "Choose from test"),
        (lambda d: d.chanest.sel(snrr=3), "The samples have"),
        (lambda d: d.isel(sample=3).sel(snr > 0), "no sample dimension"),
        (lambda d: d.sel(np.ones(3, bool)), "each of the 300"),
    ],
)
def test_a_mistake_shows_the_right_spelling(lazy, mistake, advice):
    with pytest.raises(DataError, match=advice):
        mistake(lazy)


@pytest.mark.parametrize(
    "choose",
    [
        lambda d: d.sel(snr > 20),
        lambda d: d.sel(sample=d.snr > 20).isel(sample=slice(3, None, 5)),
        lambda d: d.isel(sample=7),
        lambda d: d.isel(sample=[250, -3, 5]),
        lambda d: d.sortby("snr").isel(sample=slice(9)),
        lambda d: d.where(d.snr > 25, drop=True),
        lambda d: d.query(sample="snr > 25"),
        lambda d: d.copy(deep=True).isel(channel=[0], symbol=2).isel(subcarrier=[1, 4], sample=[9, 8]),
        lambda d: d.transpose("sample", ...).sel(split == "test"),
        lambda d: d.chanest.complex("h_true").sel(snr > 25),
        lambda d: xr.concat([d.isel(sample=slice(99)), d.isel(sample=slice(99, None))], "sample").sel(snr > 25),
    ],
)
def test_a_selection_simulates_only_its_samples(choose, simulated_seeds, short_chunks):
    ds = cx.simulate(small(samples=300, carrier__resource_blocks=1))
    chosen = choose(ds).compute()
    assert sorted(simulated_seeds) == sorted(np.ravel(chosen.seed).tolist())
    xr.testing.assert_allclose(chosen, choose(ds.compute()), atol=1e-5)


def test_assigning_into_a_lazy_tensor_is_not_planned_away(lazy):
    changed = lazy.copy(deep=True)
    changed.h_true[..., 4] = 0
    assert not changed.h_true.isel(sample=[4]).values.any() and lazy.h_true.isel(sample=[4]).values.any()


MADE_EARLIER = {
    "a copy": lambda d: d.h_input.copy(),
    "a copy of a crop": lambda d: d.h_input.isel(subcarrier=slice(6)).copy(),
    "a copy of a transpose": lambda d: d.h_input.transpose("sample", ...).copy(),
    "a join": lambda d: xr.concat([d, d], "sample").h_input,
    "complex values": lambda d: d.chanest.complex("h_input"),
    "an estimate": lambda d: cx.estimate(d, lambda observation: observation.h_input),
}


@pytest.mark.parametrize("prepare", [xr.Dataset.copy, xr.Dataset.compute, lambda d: d + 0])
@pytest.mark.parametrize("made", MADE_EARLIER)
def test_assigning_changes_nothing_that_was_made_earlier(lazy, prepare, made):
    data = prepare(lazy.isel(sample=slice(4)))
    earlier = MADE_EARLIER[made](data)
    before = earlier.isel(sample=[0, 1]).values.copy()
    data["h_input"][{"sample": 0}] = 0
    np.testing.assert_array_equal(earlier.isel(sample=[0, 1]), before)
    np.testing.assert_allclose(earlier.compute().isel(sample=[0, 1]), before, atol=1e-5)


def test_the_sample_dimension_stays_however_few_samples_match():
    ds = cx.simulate(small(samples=6, scenario__snr_db=[0, 10, 20]))
    once = ds.isel(sample=np.unique(ds.snr, return_index=True)[1])
    for data, count in [(ds, 2), (once, 1)]:
        assert data.sel(snr=10).sizes["sample"] == data.h_true.sel(snr=[10, 30]).sizes["sample"] == count
        assert data.sel(snr=30).sizes["sample"] == 0
    assert ds.sel(seed=ds.seed.item(4)).sample.values.tolist() == [4]


def test_conditions_become_a_table_without_simulating(simulated_seeds):
    ds = cx.simulate(small()).sel(snr > 0)
    for table in (ds[["snr", "doppler"]].to_dataframe(), ds.chanest.conditions()):
        assert table.doppler.tolist() == ds.doppler.values.tolist() and table.index.equals(ds.get_index("sample"))
        assert {"profile", "split"} <= set(table) and not simulated_seeds
    assert ds[["snr", "nmse"]].to_dataframe().nmse.notna().all()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("step", ["nothing", "concat", "arithmetic", "an array"])
def test_any_selection_can_be_saved(ds, tmp_path, step):
    chosen = STEPS[step](ds).sel(split == "train")
    chosen.to_zarr(tmp_path / "part.zarr")
    assert (xr.open_zarr(tmp_path / "part.zarr").h_true.values == getattr(chosen, "h_true", chosen).values).all()


def test_complex_view():
    ds = cx.simulate(small(samples=3, antennas={"tx": 2, "rx": 3}))
    h = ds.chanest.complex("h_true")
    assert h.dims == ("sample", "rx", "tx", "subcarrier", "symbol") and h.dtype == np.complex64 and h.chunks
    real, imaginary = ds.h_true.values[:, :, 8:10, 2].transpose(2, 0, 1)
    assert (h.values[2, 1, 1] == real + 1j * imaginary).all()
    one = ds.isel(channel=ds.rx == 1, sample=2).chanest.complex("h_true")
    np.testing.assert_allclose(one.values[0], h.values[2, 1], atol=1e-5)
    with pytest.raises(DataError, match="whole antennas"):
        ds.isel(channel=[1, 2]).chanest.complex("h_true")
    estimate = cx.estimate(ds, "denoised_ls").chanest.complex()
    np.testing.assert_allclose(estimate, ds.chanest.complex("h_input"), atol=1e-5)


@pytest.mark.parametrize(
    "prepare",
    [lambda d: d, lambda d: d.compute(), lambda d: d + 0, lambda d: d.chunk(subcarrier=7).transpose("sample", ...)],
)
def test_streams_follow_any_selection(stored, prepare):
    ds = cx.open_dataset(stored)
    whole = ds.h_true.values.T
    for rows in (np.arange(0, 600, 2), np.random.default_rng(0).permutation(600)[:400]):
        keep = rows % 3 > 0
        stream = Stream(prepare(ds.isel(sample=rows)), ["h_true", "seed"], keep, most_samples=50)
        for blocks in ([block for _, block in stream], stream.run(lambda _, block: block)):
            assert (np.concatenate([block["h_true"] for block in blocks]) == whole[rows[keep]]).all()
            assert (np.concatenate([block["seed"] for block in blocks]) == ds.seed.values[rows[keep]]).all()
        assert (pickle.loads(pickle.dumps(stream)).read([290, 3, 4])["h_true"] == whole[rows[[290, 3, 4]]]).all()
