"""Users' paths, from files written here and from those of the real tools."""

import json
import pickle
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
from distributed import Client, LocalCluster

import chanest_xr as cx
from chanest_xr.errors import RecipeError
from chanest_xr.sim.scenarios import draw_scenarios, draw_unseen_scenarios, positions_of_split
from tests.support import ROOT, draw_paths, error_db, reference_file, small

RECEIVERS, TRANSMITTERS, PATHS = 20, 2, 5
ANTENNAS = {"tx": 2, "rx": 3}
DEEPMIMO_RANGES = {
    "power": (-120, -90),
    "phase": (-180, 180),
    "delay": (1e-7, 1e-6),
    **dict.fromkeys(["aod_az", "aoa_az"], (-180, 180)),
    **dict.fromkeys(["aod_el", "aoa_el"], (0, 180)),
}


def sionna_arrays(seed=0):
    """Receiver 1 has no path, nor has receiver 2 from transmitter 0. Receiver 3 has only two."""
    rng, shape = np.random.default_rng(seed), (RECEIVERS, 3, TRANSMITTERS, 2, PATHS, 1)
    a = (1e-6 * (rng.normal(size=shape) + 1j * rng.normal(size=shape))).astype(np.complex64)
    tau = rng.uniform(0, 1e-6, shape[:5:2]).astype(np.float32)
    tau[1] = tau[2, 0] = tau[3, :, 2:] = -1
    a *= tau[:, None, :, None, :, None] >= 0
    return {"a": a, "tau": tau, "doppler": rng.uniform(-900, 900, tau.shape).astype(np.float32)}


def write_deepmimo(folder, suffix=".npz"):
    """Two transmitters and two sets of receivers, of which the second hears only the first transmitter."""
    rng, written = np.random.default_rng(1), {}
    folder.mkdir()
    for pair, shape in [("t000_tx000_r001", (4, 3)), ("t000_tx001_r001", (4, 2)), ("t000_tx000_r002", (2, 3))]:
        for name, (low, high) in DEEPMIMO_RANGES.items():
            values = written[name, pair] = rng.uniform(low, high, shape).astype(np.float32)
            values[0, 1:] = np.nan
            file = folder / f"{name}_{pair}{suffix}"
            if suffix == ".npy":
                np.save(file, values)
            else:
                scipy.io.savemat(file, {name: values}) if suffix == ".mat" else np.savez(file, **{name: values})
    return written


@pytest.fixture
def file(tmp_path):
    np.savez(tmp_path / "scene.npz", **sionna_arrays())
    return tmp_path / "scene.npz"


def with_paths(path, **overrides):
    return small(**{"scenario__paths": path, "antennas": ANTENNAS, **overrides})


def response(recipe, times_s, frequencies_hz):
    """Return the scenarios, and Σ a·exp(j2π·doppler·t − j2π·f·tau) of what was loaded, (sample, rx, tx, t, f)."""
    scenarios, rate = draw_scenarios(recipe), recipe.numerology.sample_rate_hz
    paths = draw_paths(recipe, scenarios)
    gains = paths.amplitudes[..., 0] * 10 ** (scenarios["path_gain"] / 20)[:, None, None]
    delays, shifts = (np.reshape(values, (*gains.shape[:2], -1, 1)) for values in (paths.delays, paths.shifts))
    in_time = gains[..., None] * np.exp(2j * np.pi * shifts * rate * np.asarray(times_s))
    in_frequency = np.exp(-2j * np.pi * delays / rate * np.asarray(frequencies_hz))
    found = np.einsum("splt,splf->sltf", in_time, in_frequency)
    return scenarios, found.reshape(len(found), recipe.antennas.tx, -1, *found.shape[2:]).swapaxes(1, 2)


@pytest.mark.parametrize(("name", "samples"), [("munich_2x2", 109), ("munich_per_antenna", 6)])
def test_sionnas_own_response(name, samples):
    path = reference_file(f"sionna_rt/{name}.npz")
    theirs, recipe = np.load(path), with_paths(path, antennas={"tx": 2, "rx": 2}, samples=samples)
    scenarios, ours = response(recipe, theirs["cfr_times_s"], theirs["cfr_frequencies_hz"])
    assert (recipe.scenario.paths.positions, recipe.scenario.paths.skipped) == (samples, len(theirs["a"]) - samples)
    assert max(map(error_db, ours, theirs["cfr"][scenarios["position"], :, 0])) < -80


def test_deepmimos_own_response():
    arrays = {"tx": 4, "rx": 2, "tx_array": {"rows": 2}}
    recipe = with_paths(reference_file("deepmimo/street_canyon"), antennas=arrays, samples=35)
    scenarios, ours = response(recipe, [0], np.arange(17) * 36 * 60e3)
    theirs = np.load(reference_file("deepmimo/street_canyon_channel.npz"))["channel"]
    assert recipe.scenario.paths.skipped == 25
    assert max(map(error_db, ours[:, :, :, 0] / 32, theirs[scenarios["position"]])) < -80


def test_positions_come_in_turn_with_measured_conditions(file):
    ds, arrays = cx.simulate(with_paths(file, samples=80)), sionna_arrays()
    usable = [position for position in range(40) if position not in (2, 3, 4)]
    assert ds.position.values.tolist() == (usable * 3)[:80]
    assert len(set(ds.snr.values)) == len(set(ds.seed.values)) == 80

    sample = ds.reset_coords().isel(sample=usable.index(7))  # Receiver 3, from transmitter 1.
    powers = np.mean(np.abs(arrays["a"][3, :, 1, :, :2, 0]) ** 2, axis=(0, 1))
    assert sample.path_gain == pytest.approx(10 * np.log10(powers.sum()))
    # Two paths have the spread |τ₁ − τ₂|·√(p₁p₂)/(p₁ + p₂).
    gap_ns = np.ptp(arrays["tau"][3, 1, :2]) * 1e9
    assert sample.delay_spread == pytest.approx(gap_ns * np.sqrt(powers.prod()) / powers.sum(), 1e-5)
    assert sample.doppler == np.abs(arrays["doppler"][3, 1, :2]).max()


def test_the_uplink_exchanges_the_ends(file):
    _, down = response(with_paths(file), [0, 1e-4], [0, 1e6])
    _, up = response(with_paths(file, antennas={"tx": 3, "rx": 2, "direction": "uplink"}), [0, 1e-4], [0, 1e6])
    assert error_db(up, down.swapaxes(1, 2)) < -200


def test_a_position_has_one_split_whatever_the_seed_and_count(file):
    drawn = [draw_scenarios(with_paths(file, seed=seed, samples=count)) for seed, count in [(1, 200), (2, 9), (3, 37)]]
    drawn += [draw_unseen_scenarios(with_paths(file, seed=4), split) for split in ("train", "test", None)]
    pairs = {(record["position"], record["split"]) for scenarios in drawn for record in scenarios}
    assert len(pairs) == 37 and np.bincount([split for _, split in pairs]).tolist() == [29, 4, 4]
    assert set(drawn[4]["position"]) == set(positions_of_split(with_paths(file), "test"))
    assert set(drawn[4]["split"]) == {2}


def test_three_positions_fill_three_splits(tmp_path):
    np.savez(tmp_path / "few.npz", **{name: values[2:4] for name, values in sionna_arrays().items()})
    assert set(draw_scenarios(with_paths(tmp_path / "few.npz"))["split"]) == {0, 1, 2}


def test_the_fingerprint_holds_the_content_in_any_format(file, tmp_path):
    h5py, arrays = pytest.importorskip("h5py"), sionna_arrays()
    scipy.io.savemat(tmp_path / "old.mat", arrays | {"a": arrays["a"][..., 0]})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as root:
        root["a"] = np.rec.fromarrays([arrays["a"].T.real, arrays["a"].T.imag], names="real,imag")
        root["tau"], root["doppler"] = arrays["tau"].T, arrays["doppler"].T
    with (tmp_path / "new.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    absent = arrays["tau"] < 0
    padded = {"a": np.where(arrays["a"] == 0, np.nan, arrays["a"]), "tau": np.where(absent, np.nan, arrays["tau"])}
    np.savez_compressed(tmp_path / "padded.npz", **arrays | padded)
    fingerprints = {with_paths(tmp_path / name).fingerprint for name in ("old.mat", "new.mat", "padded.npz")}
    assert fingerprints == {with_paths(file).fingerprint}

    arrays["doppler"][0, 0, 0] += 1
    np.savez(file, **arrays)
    assert with_paths(file).fingerprint not in fingerprints


def test_a_recipe_needs_its_file_only_to_simulate(file, tmp_path, monkeypatch):
    recipe = with_paths(file)
    published = json.dumps(recipe.portable().to_dict())
    assert len(draw_scenarios(recipe.portable())) == recipe.samples
    (tmp_path / "elsewhere").mkdir()
    moved = file.rename(tmp_path / "elsewhere" / file.name)
    parsed = cx.Recipe.from_dict(json.loads(published))
    assert parsed.fingerprint == recipe.fingerprint and tmp_path.name not in published
    with pytest.raises(RecipeError, match=r"needs its paths file, scene\.npz"):
        cx.simulate(parsed)

    monkeypatch.chdir(moved.parent)
    np.testing.assert_array_equal(cx.simulate(parsed).path_gain, cx.simulate(recipe).path_gain)
    np.savez(moved, **sionna_arrays(seed=1))
    with pytest.raises(RecipeError, match="has changed"):
        cx.simulate(parsed)


def test_records_take_their_own_paths_to_a_worker(file):
    recipe = with_paths(file)
    scenarios = draw_scenarios(recipe)[5:7]
    sent, expected = pickle.dumps((recipe, scenarios)), draw_paths(recipe, scenarios)
    assert len(pickle.dumps(scenarios)) < file.stat().st_size / 4
    file.unlink()
    np.testing.assert_array_equal(draw_paths(*pickle.loads(sent)).amplitudes, expected.amplitudes)


def test_a_store_holds_the_files_response_and_opens_without_it(file, tmp_path):
    recipe, arrays = with_paths(file, samples=37, receiver__timing="first_path"), sionna_arrays()
    cx.generate(recipe, tmp_path / "store")
    assert cx.verify(tmp_path / "store", resimulate=2).resimulated == 2
    file.unlink()
    ds = cx.open_dataset(tmp_path / "store").compute()
    assert ds.attrs["fingerprint"] == recipe.fingerprint

    # Sample 2 is receiver 2 from transmitter 1. Its symbols' middles follow from TS 38.211 at an FFT of 128.
    a, tau, doppler = arrays["a"][2, :, 1, :, :, 0], arrays["tau"][2, 1], arrays["doppler"][2, 1]
    clock_s = ds.timing_offset.values[2] / 7.68e6
    times_s = clock_s + (4 + 9 + 64 + 137 * np.arange(14)) / 7.68e6
    ramps = np.exp(-2j * np.pi * np.outer(tau - clock_s, np.arange(-24, 24) * 60e3))
    expected = np.einsum("rtp,pk,pl->rtkl", a, ramps, np.exp(2j * np.pi * np.outer(doppler, times_s)))
    found = ds.chanest.complex("h_true").values[2] * 10 ** (ds.path_gain.values[2] / 20)
    assert error_db(found, expected) < -80


@pytest.mark.slow
def test_workers_of_a_cluster_need_no_file(file):
    ds = cx.simulate(with_paths(file, samples=8))
    expected = ds.h_input.values
    file.unlink()
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        np.testing.assert_array_equal(ds.h_input.values, expected)


def test_where_a_relative_path_starts(file, tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text("antennas: {tx: 2, rx: 3}\nscenario: {paths: scene.npz}")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    np.savez("scene.npz", **sionna_arrays(seed=1))
    assert cx.Recipe.load("../mine.yaml").scenario.paths.file == str(file)
    overridden = cx.Recipe.load("../mine.yaml", {"scenario.paths": "scene.npz"})
    assert overridden.scenario.paths.file == str(tmp_path / "work" / "scene.npz")
    assert overridden.title == "mine with scenario.paths=scene.npz"
    assert cx.Recipe.load(overridden, {"scenario.profiles": "EPA"}).scenario.paths is None


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".npy"])
def test_deepmimo_folders(tmp_path, suffix):
    written = write_deepmimo(tmp_path / "city", suffix)
    motion = {"speed_mps": 30, "travel_azimuth_deg": 40}
    recipe = with_paths(tmp_path / "city", samples=10, scenario=motion)
    scenarios = draw_scenarios(recipe)
    assert scenarios["position"].tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 10]
    azimuth, zenith = (np.radians(written[name, "t000_tx001_r001"][2]) for name in ("aoa_az", "aoa_el"))
    shifts_hz = 30 / recipe.wavelength_m * np.sin(zenith) * np.cos(azimuth - np.radians(40))
    found = draw_paths(recipe, scenarios[5:6]).shifts.ravel() * recipe.numerology.sample_rate_hz
    np.testing.assert_allclose(found, shifts_hz, atol=1e-3)
    assert scenarios["doppler"][5] == pytest.approx(np.abs(shifts_hz).max(), abs=1e-3)


def refusal(path, **overrides):
    with pytest.raises(RecipeError) as caught:
        with_paths(path, **overrides)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def one_changed(values, value):
    values = values.copy()
    values[(5, *[0] * (values.ndim - 1))] = value
    return values


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(("name", "change", "words"), [
    ("tau", None, "no array tau"),
    ("a", None, "no array a"),
    ("tau", lambda tau: tau[..., :4], "tau has the shape (20, 2, 4), but a has (20, 3, 2, 2, 5)"),
    ("doppler", lambda doppler: doppler[:3], "doppler has the shape (3, 2, 5)"),
    ("a", lambda a: a[:, 0, 0, 0], "a has the shape (20, 5, 1)"),
    ("a", lambda a: one_changed(a, np.nan), "a[5, 0, 0, 0, 0] is nan"),
    ("tau", lambda tau: one_changed(tau, np.nan), "tau[5, 0, 0] is nan"),
    ("doppler", lambda doppler: one_changed(doppler, np.inf), "doppler[5, 0, 0] is inf"),
    ("tau", lambda tau: one_changed(tau, -1e-8), "cannot be negative"),
    ("tau", lambda tau: tau * 1e9, "looks like nanoseconds"),
    ("tau", lambda tau: tau * 0 - 1, "no path at all"),
    ("a", lambda a: a[..., :0, :], "no path at all"),
    ("tau", lambda tau: tau + 0j, "tau is complex"),
    ("a", lambda a: np.full(a.shape, Trap()), "a must hold numbers"),
    ("doppler", lambda doppler: doppler * 100, "array doppler reaches"),
    ("a", lambda a: a[:, :2], "array a of bad.npz has 2 antennas at each transmitter and 2 at each receiver"),
])  # fmt: skip
def test_bad_arrays(tmp_path, name, change, words):
    arrays = sionna_arrays()
    given = arrays.pop(name)
    np.savez(tmp_path / "bad.npz", **arrays, **({name: change(given)} if change else {}))
    assert words in refusal(tmp_path / "bad.npz")


def test_doppler_is_optional_unless_it_seems_to_be_lost(tmp_path):
    arrays, path = sionna_arrays(), tmp_path / "still.npz"
    doppler = arrays.pop("doppler")
    np.savez(path, **arrays)
    assert not draw_scenarios(with_paths(path))["doppler"].any()
    np.savez(path, **arrays, Doppler_Hz=doppler)
    assert "Doppler_Hz" in refusal(path)
    np.savez(path, a=arrays["a"].repeat(14, axis=-1), tau=arrays["tau"])
    assert "14 time steps" in refusal(path)


@pytest.mark.parametrize(("shape", "words"), [((10**7, 1, 1, 1, 100), "at most 2 GB"), ((1, 1, 1, 1, 2001), "2,000")])
def test_a_file_past_the_limits_is_refused_by_its_headers(tmp_path, shape, words):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name in ("a", "tau"):
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    assert words in refusal(tmp_path / "huge.npz")


def test_files_that_are_no_paths(file, tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.npz")
    assert "DeepMIMO" in refusal(tmp_path) and "local" in refusal("s3://bucket/scene.npz")
    for name, words in [("cut.npz", "damaged"), ("cut.mat", "damaged"), ("cut.csv", ".npz or .mat")]:
        (tmp_path / name).write_bytes(file.read_bytes()[:900])
        assert words in refusal(tmp_path / name)


@pytest.mark.parametrize(
    "setting",
    [
        {"scenario__delay_spread_ns": 100},
        {"scenario__speed_mps": 3},
        {"scenario__doppler_hz": 3},
        {"scenario__profiles": "EPA"},
        {"scenario__line_of_sight_phase": "zero"},
        {"antennas__correlation": "high"},
        {"antennas__tx_array": {"rows": 2}},
    ],
)
def test_settings_that_cannot_apply(file, setting):
    assert next(iter(setting)).replace("__", ".") in refusal(file, **setting)


def test_bad_deepmimo_folders(tmp_path):
    written, pair = write_deepmimo(tmp_path / "city"), "t000_tx000_r001"
    assert "polarisation" in refusal(tmp_path / "city", antennas__tx_array={"polarization": "dual"})
    for name, values, words in [
        ("phase", None, f"phase_{pair}.npz is missing"),
        ("phase", written["phase", pair][:2], "(2, 3)"),
        ("aoa_el", written["aoa_el", pair] * np.nan, f"aoa_el_{pair}[0, 0] is nan"),
        ("power", written["power", pair] * np.nan, f"power_{pair}[0, 0] is nan"),
        ("delay", written["delay", pair] * 1e9, "nanoseconds"),
        ("delay", np.full((4, 3), Trap()), "pickles are never loaded"),
    ]:
        folder = shutil.copytree(tmp_path / "city", tmp_path / "bad", dirs_exist_ok=True)
        file = folder / f"{name}_{pair}.npz"
        file.unlink() if values is None else np.savez(file, **{name: values})
        assert words in refusal(folder)
    (tmp_path / "city" / "params.json").write_text('{"rt_params": {"frequency": 28e9}}')
    assert "traced at 28 GHz" in refusal(tmp_path / "city")


def test_arrays_that_would_be_misread_are_refused(tmp_path):
    a, tau, doppler = sionna_arrays().values()
    for name, arrays in {
        "links": (a[:, :, 0, 0, :, 0], tau[:, 0]),
        "one_link": (a[:, 0, 0, 0, :, 0], tau[:, 0]),
    }.items():
        scipy.io.savemat(tmp_path / f"{name}.mat", dict(zip(["a", "tau"], arrays, strict=True)))
        assert "not squeeze" in refusal(tmp_path / f"{name}.mat")
    moving = a * np.exp(2j * np.pi * doppler[:, None, :, None, :, None] * np.arange(3) / 14e3)
    for arrays, words in [
        ({"a": a.view(np.float32)}, "real and imaginary parts"),
        ({"a": moving, "doppler": 0 * doppler}, "whose doppler is zero"),
        ({"a": moving, "doppler": doppler * (doppler > 0)}, "whose doppler is zero"),
        ({"a": a[None], "tau": tau[None]}, "axis of batches"),
    ]:
        np.savez(tmp_path / "bad.npz", **{"tau": tau, "doppler": doppler} | arrays)
        assert words in refusal(tmp_path / "bad.npz")
    np.savez(tmp_path / "moving.npz", a=moving, tau=tau, doppler=doppler)
    assert with_paths(tmp_path / "moving.npz").scenario.paths.positions == 37


def test_matlab_may_drop_the_axes_of_a_single_path(tmp_path):
    scipy.io.savemat(tmp_path / "flat.mat", {"a": np.arange(1, 19).reshape(6, 3) + 1j, "tau": np.zeros((6, 1))})
    assert with_paths(tmp_path / "flat.mat", antennas={"rx": 3}).scenario.paths.positions == 6


def test_copies_of_a_channel_share_its_split(tmp_path):
    a, tau, _ = (values[4:] for values in sionna_arrays().values())
    copies = [(a, tau), (a[..., ::-1, :], tau[..., ::-1]), (a * np.complex64(3e4j), tau)]
    np.savez(
        tmp_path / "thrice.npz", **dict(zip(["a", "tau"], map(np.concatenate, zip(*copies, strict=True)), strict=True))
    )
    recipe = with_paths(tmp_path / "thrice.npz", samples=96)
    assert recipe.scenario.paths.repeats == 64 and "64 repeat" in recipe.scenario.paths.summary
    splits = draw_scenarios(recipe)["split"].reshape(3, 32)
    assert (splits == splits[0]).all() and np.bincount(splits[0]).tolist() == [26, 3, 3]
    assert len(positions_of_split(recipe, "test")) == 9


@pytest.mark.parametrize("paths", [1, 2, 6])
def test_channels_on_one_grid_of_delays_are_told_apart(tmp_path, paths):
    a = np.random.default_rng(0).normal(size=(3000, 1, 1, 1, paths, 2)).view(complex)
    np.savez(tmp_path / "sounder.npz", a=a, tau=np.broadcast_to(1e-8 * np.arange(paths), (3000, 1, paths)))
    assert small(scenario__paths=tmp_path / "sounder.npz").scenario.paths.repeats == 0


def test_few_samples_are_spread_over_the_file(tmp_path):
    a = np.random.default_rng(0).normal(size=(2000, 1, 1, 1, 1, 2)).view(complex)
    np.savez(tmp_path / "map.npz", a=a, tau=np.zeros((2000, 1, 1)))
    drawn = draw_scenarios(small(scenario__paths=tmp_path / "map.npz", samples=100))
    assert np.bincount(drawn["split"]).tolist() == [80, 10, 10] and (np.diff(drawn["position"]) > 0).all()
    assert np.abs(np.bincount(drawn["position"] // 400) - 20).max() <= 2
    # On a map with rows of 20, a fixed step would find one column.
    assert len(set(drawn["position"] % 20)) > 15


def test_a_key_chooses_base_stations(file, tmp_path, monkeypatch):
    whole = draw_scenarios(with_paths(file, samples=37))
    second = cx.Recipe.load(with_paths(file, samples=19), {"scenario.base_stations": 1})
    np.testing.assert_array_equal(draw_scenarios(second)["channel_id"], whole["channel_id"][whole["position"] % 2 == 1])
    assert cx.Recipe.from_dict(second.to_dict()) == second
    assert "are 0 to 1" in refusal(file, scenario__base_stations=[0, 2])
    with pytest.raises(RecipeError, match="no effect"):
        small(scenario__base_stations=0)

    write_deepmimo(tmp_path / "city")
    monkeypatch.setattr("chanest_xr.channels.user_paths.files.MAX_BYTES", 600)
    assert "2 base stations, such as scenario.base_stations" in refusal(tmp_path / "city")
    assert with_paths(tmp_path / "city", scenario__base_stations=1).scenario.paths.positions == 4


@pytest.mark.parametrize(
    ("synthetic", "elements", "positions"), [(False, (2, 1), 4), (False, (1, 2), 4), (True, (2, 2), 8)]
)
def test_antennas_that_were_traced_one_by_one_are_no_positions(tmp_path, synthetic, elements, positions):
    write_deepmimo(tmp_path / "city")
    for file in tmp_path.glob("city/*r002*"):
        file.unlink()
    sets = {
        f"set_{index}": {"id": index, "is_tx": index == 0, "num_ant": count} for index, count in enumerate(elements)
    }
    parameters = {"rt_params": {"synthetic_array": synthetic}, "txrx_sets": sets}
    (tmp_path / "city/params.json").write_text(json.dumps(parameters))
    assert with_paths(tmp_path / "city").scenario.paths.positions == positions


@pytest.mark.parametrize("kind", ["sionna", "deepmimo"])
def test_reading_and_drawing_conditions_take_little_more_memory_than_the_arrays(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("chanest_xr.channels.user_paths.table._ELEMENTS_AT_ONCE", 10_000)
    values = np.random.default_rng(0).random((1000, 400), np.float32)
    if kind == "sionna":
        path, nbytes = tmp_path / "big.npz", 3 * values.nbytes
        np.savez(path, a=values[:, None, None, None] + 1j, tau=1e-6 * values[:, None])
    else:
        path, nbytes = tmp_path, 7 * values.nbytes
        for name, (low, high) in DEEPMIMO_RANGES.items():
            np.save(path / f"{name}_t000_tx000_r001.npy", low + (high - low) * values)
    tracemalloc.start()
    draw_scenarios(small(scenario__paths=path, samples=4000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * nbytes


def test_the_manual_converts_a_folder_of_deepmimo_3(tmp_path, monkeypatch):
    """The layout is the one that the package DeepMIMOv3 reads: a cell for each user, with a row for each quantity."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "O1_28").mkdir()
    paths = np.array([[90, 0], [1e-7, 3e-7], [-70, -70], [10, 20], [80, 85], [30, 40], [95, 99], [1, 0]])
    for name, users in [("BS1_UE_0-2", [paths, np.zeros((0, 0))]), ("BS1_UE_2-3", [paths[:, :1]])]:
        scipy.io.savemat(f"O1_28/{name}.mat", {"channels": np.array([[{"p": user} for user in users]], object)})
    scipy.io.savemat("O1_28/params.mat", {"transmit_power": 10})
    assert "convert it to version 4" in refusal("O1_28")

    manual = (ROOT / "docs/channels.md").read_text("utf-8")
    exec(manual.rpartition("```python")[2].partition("```")[0], {"np": np})
    drawn = draw_scenarios(with_paths("converted", samples=2))
    assert drawn["position"].tolist() == [0, 2]
    np.testing.assert_allclose(drawn[["path_gain", "delay_spread"]].tolist(), [(-76.99, 100), (-80, 0)], atol=0.01)
