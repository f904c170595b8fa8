import h5py
import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import DataError
from tests.support import small

NARROW = {"samples": 12, "carrier__resource_blocks": 2}
RECIPES = {
    "loaded": {"payload": "16qam", "antennas": {"tx": 3, "rx": 2}, "scenario__profiles": ["UMa", "TDL-D", "CDL-A"]},
    "frame": {"payload": "qpsk", "frame": {"slots": 2, "ahead": [3]}, "interferer": {"inr_db": [0, 9]}},
    "otfs": {"payload": "qpsk", "waveform": "otfs", "frame": {"slots": 2}},
    "precoded": {
        "antennas": {"tx": 8, "rx": 2},
        "precoding": {"layers": 2, "bundle": 1},
        "allocation__first_symbol": 2,
    },
}


def simulated(kind):
    return cx.simulate(small(**NARROW, **RECIPES[kind]))


def assert_same_variables(back, ds):
    for name in set(ds.variables) - {"nmse", "correlation", "checksum"}:
        xr.testing.assert_equal(back.variables[name], ds.variables[name])
    np.testing.assert_allclose(back.nmse, ds.nmse, rtol=1e-3)


@pytest.mark.parametrize("suffix", [".h5", ".mat", ".npz"])
@pytest.mark.parametrize("kind", RECIPES)
def test_a_round_trip_keeps_everything(tmp_path, short_chunks, kind, suffix):
    ds = simulated(kind).isel(sample=slice(None, 0, -1))
    ds = ds.assign_coords({"room name": ("sample", ["größer", " b "] * 5 + ["c"]), "far": ds.snr > 10})
    ds = ds.assign(mine=ds.h_true.isel(symbol=0, drop=True).astype(float) * 2)
    back = cx.import_file(cx.export_file(ds, tmp_path / f"out{suffix}"), tmp_path / "back.zarr")
    assert_same_variables(back, ds)
    assert back.attrs["source"] == "imported" and back.chanest.recipe == ds.chanest.recipe


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_own_data_keeps_its_pilots(tmp_path, suffix):
    truth = np.random.default_rng(0).normal(size=(20, 2, 1, 9, 3, 2)).view(complex)[..., 0]
    ds = cx.from_arrays(truth, truth * 2, pilot_mask=np.eye(9, 3), spacing_khz=15)
    back = cx.import_file(cx.export_file(ds, tmp_path / f"out{suffix}"), tmp_path / "back.zarr")
    assert_same_variables(back, ds)
    assert cx.benchmark(back, "ls").table.nmse_db["ls"] == cx.benchmark(ds, "ls").table.nmse_db["ls"]


def test_numpy_alone_finds_the_link_in_an_npz_file(tmp_path):
    recipe = small(**NARROW, **RECIPES["loaded"], interference=False, scenario__snr_db=300)
    with np.load(cx.export_file(recipe, tmp_path / "out.npz")) as file:
        assert file["h_true"].shape == (12, 2, 3, 24, 14) and file["h_true"].dtype == np.complex64
        np.testing.assert_allclose(
            np.einsum("nrtkl,ntkl->nrkl", file["h_true"], file["x_sent"]), file["y_received"], atol=1e-4
        )
        places = file["pilot_subcarrier"][2], file["pilot_symbol"]
        np.testing.assert_allclose(file["x_sent"][5, 2][places], file["pilot_value"][2])
        np.testing.assert_allclose(
            file["y_received"][5, 1][places] / file["pilot_value"][2], file["h_pilot"][5, 1, 2], atol=1e-4
        )
        assert set(file["profile"]) == {"UMa", "TDL-D", "CDL-A"} and file["indoor"].dtype == bool
        np.savez(tmp_path / "plain.npz", **{name: file[name] for name in ("h_input", "h_true", "snr")})
    assert cx.import_file(tmp_path / "plain.npz", tmp_path / "plain.zarr").attrs["source"] == "imported"


def test_the_overlap_guard_follows_positions_through_a_file(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "paths.npz", a=rng.normal(size=(12, 1, 1, 1, 3, 2)).view(complex), tau=rng.random((12, 1, 3)) / 1e7
    )
    first, second = (small(**NARROW, scenario__paths=tmp_path / "paths.npz", seed=seed) for seed in (1, 2))
    back = cx.import_file(cx.export_file(first, tmp_path / "out.h5"), tmp_path / "back.zarr")
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(cx.simulate(second), "lmmse", train=back)


def test_what_was_changed_in_the_file_counts(tmp_path):
    path = cx.export_file(simulated("loaded"), tmp_path / "out.h5")
    with h5py.File(path, "r+") as file:
        file["logs/snrLog_dB"][...] = 7
    assert set(cx.import_file(path, tmp_path / "edited.zarr").snr.values) == {7}
    with h5py.File(path, "r+") as file:
        file["logs/seedLog"][...] = file["logs/seedLog"][()][:, ::-1]
    with pytest.raises(DataError, match="Delete cx_manifest"):
        cx.import_file(path, tmp_path / "reordered.zarr")


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
def test_exports_without_a_manifest_keep_their_pilots(tmp_path, suffix):
    """Those of version 0.2.0 are such."""
    ds = simulated("loaded")
    with h5py.File(path := cx.export_file(ds, tmp_path / f"out{suffix}"), "r+") as file:
        del file["cx_manifest"]
    back = cx.import_file(path, tmp_path / "back.zarr")
    assert cx.benchmark(back, "ls").table.nmse_db["ls"] == cx.benchmark(ds, "ls").table.nmse_db["ls"]
