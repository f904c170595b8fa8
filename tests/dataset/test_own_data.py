import numpy as np
import pytest
import scipy.io
import xarray as xr

import chanest_xr as cx
from chanest_xr import snr
from chanest_xr.dataset.identity import identify
from chanest_xr.dataset.schema import conditions_of
from chanest_xr.errors import DataError, RecipeError
from tests.support import error_db, reference_file, small


def channels(samples=50, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, samples, 3, 2, 5, 4))
    return parts[0] + 1j * parts[1]


def test_arrays_come_back_as_they_went_in():
    truth = channels()
    noisy = truth + 0.1 * channels(seed=1)
    ds = cx.from_arrays(noisy, truth, snr=np.arange(50), room=["hall", "lab"] * 25, profile="measured")
    assert ds.h_true.dims == ("subcarrier", "symbol", "channel", "sample") and ds.h_true.dtype == np.float32
    assert ds.h_true.values[4, 3, 2 * (1 * 3 + 2) + 1, 7] == np.float32(truth[7, 2, 1, 4, 3].imag)
    np.testing.assert_allclose(ds.chanest.complex("h_input"), noisy, rtol=1e-6)
    errors, powers = (np.sum(np.abs(h) ** 2, axis=(1, 2, 3, 4)) for h in (noisy - truth, truth))
    np.testing.assert_allclose(ds.nmse, errors / powers, rtol=1e-4)
    assert conditions_of(ds) == ["snr", "profile", "room"]
    assert ds.sel(snr > 40, room="lab").sample.values.tolist() == [41, 43, 45, 47, 49]
    assert [np.sum(ds.split.values == name) for name in ("train", "validation", "test")] == [40, 5, 5]
    assert ds.identical(cx.from_arrays(noisy, truth, snr=np.arange(50), room=["hall", "lab"] * 25, profile="measured"))


def test_one_channel_under_several_noises_stays_in_one_split():
    truth = np.tile(channels(20), (3, 1, 1, 1, 1))
    splits = cx.from_arrays(truth + channels(60, seed=1), truth).split.values.reshape(3, 20)
    assert (splits == splits[0]).all() and np.sum(splits[0] == "test") == 2


@pytest.mark.parametrize("prepare", [lambda d: d, lambda d: d.chunk(sample=7)])
def test_a_bare_dataset_gets_the_labels_that_arrays_get(prepare):
    truth = channels()[:, :, :1]
    expected = cx.from_arrays(2 * truth, truth, snr=10)
    packed = xr.Dataset({name: (expected[name].dims, expected[name].values) for name in ("h_input", "h_true")})
    dims = ("sample", "rx", "subcarrier", "symbol")
    complex_valued = xr.Dataset({"h_input": (dims, 2 * truth[:, :, 0]), "h_true": (dims, truth[:, :, 0])})
    for bare in (packed.transpose("sample", ...), complex_valued):
        opened = cx.open_dataset(prepare(bare.assign(snr=10.0))).transpose(*expected.h_true.dims)
        for name in ("h_true", "seed", "split", "snr", "rx", "tx", "part", "sample"):
            assert opened[name].values.tolist() == expected[name].values.tolist(), name
        assert "seed" not in bare


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h_true": channels().real}, "must be complex"),
        ({"h_true": channels()[:, 0, 0]}, "antenna axes"),
        ({"h_true": channels(49)}, "must be alike"),
        ({"h_true": np.ones((50, 1, 1, 14, 72), complex)}, "Sionna's order. Name its axes"),
        ({"axes": ("sample", "rx", "rx", "subcarrier", "symbol")}, "must name each axis"),
        ({"h_true": xr.DataArray(channels(), dims=list("abcde"))}, "Say with axes="),
        ({"pilot_mask": np.ones((4, 5))}, r"shaped \(subcarrier, symbol\): \(5, 4\)"),
        ({"pilot_mask": np.ones((5, 4)), "spacing_khz": 30_000}, "spacing_khz is 30000"),
        ({"snr": [1, 2]}, "one for each of 50"),
        ({"snr": "high"}, "real numbers, in dB"),
        ({"split": "val"}, "only train, validation, test"),
        ({"nmse": 1.0}, "not a condition"),
    ],
)
def test_wrong_arrays_are_refused_with_the_cause(arguments, message):
    with pytest.raises(DataError, match=message):
        cx.from_arrays(**{"h_input": channels(), "h_true": channels()} | arguments)


def test_axes_and_labels_say_what_an_array_means():
    truth, snr_db = channels()[:, :, :1], np.arange(50.0)
    expected = cx.from_arrays(2 * truth, truth, snr=snr_db)
    turned, axes = truth[:, :, 0].transpose(3, 0, 2, 1), ("symbol", "sample", "subcarrier", "rx")
    assert cx.from_arrays(2 * turned, turned, axes=axes, snr=snr_db).identical(expected)
    parts = np.stack([turned.real, turned.imag], axis=-1)
    assert cx.from_arrays(2 * parts, parts, axes=(*axes, "channel"), snr=snr_db).identical(expected)

    named = xr.DataArray(turned, {dim: np.arange(size) for dim, size in zip(axes, turned.shape, strict=True)})
    backward = {dim: slice(None, None, -1) for dim in axes}
    for given in (expected.snr[::-1], expected.snr.to_series()[::-1]):
        found = cx.from_arrays(2 * named.isel(backward).T, named.isel(subcarrier=[3, 1, 0, 2, 4]), snr=given)
        assert found.identical(expected)
    with pytest.raises(DataError, match="different labels along sample"):
        cx.from_arrays(named.assign_coords(sample=named["sample"] + 1), named)


def test_a_pilot_mask_gives_the_estimators_of_the_recipe(tmp_path):
    recipe = small(pilots={"symbols": [2, 11], "subcarrier_step": 3}, antennas__rx=2, receiver__input="ls")
    ds = cx.simulate(recipe)
    mask = np.zeros((48, 14), bool)
    mask[::3, [2, 11]] = True
    sparse, truth = ds.chanest.complex("h_input").values * mask, ds.chanest.complex("h_true").values
    mine = cx.from_arrays(sparse, truth, pilot_mask=mask, spacing_khz=60, split=ds.split)
    expected = cx.benchmark(ds, "ls").table.nmse_db["ls"]
    for form in (mine, cx.save(mine, tmp_path / "mine.zarr"), mine.isel(pilot=slice(None, None, -1))):
        assert cx.benchmark(form, "ls").table.nmse_db["ls"] == pytest.approx(expected, abs=1e-3)
    assert "raw pilots" in cx.benchmark(mine.isel(subcarrier=slice(24))).skipped["ls"]


@pytest.mark.parametrize("settings", [
    {"antennas": {"tx": 3, "rx": 2}},
    {"payload": "16qam", "frame": {"slots": 2, "step": 3, "ahead": [2]}},
    {"payload": "qpsk", "waveform": "otfs", "frame": {"slots": 2}},
    {"payload": "qpsk", "antennas": {"tx": 4, "rx": 2}, "precoding": {"layers": 2, "bundle": 2}},
])  # fmt: skip
def test_a_recipes_own_channels_give_its_own_data(settings):
    ds = cx.simulate(small(**settings, samples=20, interference=False)).compute()
    mine = cx.from_channels(ds.chanest.complex("h_true"), small(**settings))
    assert set(mine.data_vars) == set(ds.data_vars) and (mine.snr == ds.snr).all()
    for name in ds.data_vars:
        assert error_db(mine[name].values, ds[name].values) < -90, name
    np.testing.assert_allclose(mine.nmse, ds.nmse, rtol=1e-3)


def test_given_channels_are_scaled_saved_and_guarded(tmp_path):
    truth = np.tile(0.004 * np.exp(2j * np.pi * np.outer(np.linspace(0, 0.02, 30), np.arange(48))), (2, 1))
    recipe, axes = small(payload="qpsk", scenario__snr_db=10), ("sample", "subcarrier")
    mine = cx.from_channels(truth, recipe, axes=axes, room="lab", name="corridor")
    np.testing.assert_allclose(mine.path_gain, 20 * np.log10(0.004), atol=1e-4)
    noise = mine.chanest.complex("y_received") - (mine.chanest.complex("h_true") * mine.chanest.complex("x_sent")).sum(
        "tx"
    )
    assert float((abs(noise) ** 2).mean()) == pytest.approx(0.1, rel=0.02)
    assert (mine.split.values[:30] == mine.split.values[30:]).all()
    kept = cx.from_channels(truth, recipe, axes=axes, normalize=False)
    np.testing.assert_allclose(kept.chanest.complex("h_true")[:, 0, 0, :, 9], truth, rtol=1e-5)

    stored = cx.save(mine, tmp_path / "mine.zarr")
    assert identify(stored.compute()) == identify(mine) and identify(mine).source == "own"
    first, second = (cx.benchmark(form, ["ls", "lmmse"], code_rate=0.3) for form in (mine, stored))
    assert first.table.nmse_db.equals(second.table.nmse_db)
    assert first.table.bler["lmmse"] == 0 and not first.errors
    assert cx.analyze(stored).failed_checks == ["no_duplicates"]
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(mine, "lmmse", train=cx.from_channels(truth, cx.Recipe.load(recipe, {"seed": 1}), axes=axes))
    with pytest.raises(RecipeError, match="given to from_channels"):
        cx.simulate(stored.chanest.recipe)


@pytest.mark.parametrize(("value", "settings", "message"), [
    (1j, {"antennas__rx": 2}, r"needs \(3, 2, 1, 48, 14\)"),
    (0j, {}, "Sample 0 of h_true is all zeros"),
    (1j, {"interferer": {"inr_db": 3}}, "interferer is set"),
    (1j, {"impairments__frequency_offset_hz": 100}, "frequency_offset_hz is set"),
])  # fmt: skip
def test_channels_that_do_not_suit_the_recipe(value, settings, message):
    with pytest.raises(cx.ChanestError, match=message):
        cx.from_channels(np.full((3, 1, 1, 48, 14), value), small(**settings))


def test_measured_wifi_channels():
    packets = scipy.io.loadmat(reference_file("csikit/example_43455c0.mat"))["csi_buff"]
    recipe = small(carrier__resource_blocks=4, scenario__snr_db=5)
    # These subcarriers lie between the capture's guard bands.
    mine = cx.from_channels(packets[:200, 134:182], recipe, axes=("sample", "subcarrier"))
    table = cx.benchmark(mine, ["ls", "best"]).table
    assert table.nmse_db["best"] < table.nmse_db["ls"] - 1
