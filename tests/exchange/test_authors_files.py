import json

import h5py
import intake
import mat73
import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError, EstimatorError
from chanest_xr.exchange.hdf5_reading import matlab_texts
from tests.support import chanest, files_of, recipe, reference_file, small


def write_as_the_authors_do(path, samples, tx=1, rx=1, columns=False):
    random = np.random.default_rng(0)
    labels = random.normal(size=(samples, 2 * tx * rx, 14, 24)).astype("f4")
    inputs = labels * (1 + np.arange(1, 2 * tx * rx + 1, dtype="f4")[:, None, None] / 10)

    def text(words):
        return np.array(
            [list(words[i % len(words)].ljust(max(map(len, words))).encode()) for i in range(samples)], "u1"
        ).T

    logs = {
        "snrLog_dB": np.linspace(-10, 30, samples)[None],
        "delaySpreadLog_s": np.full((1, samples), 3e-7),
        "dopplerLog_Hz": random.uniform(5, 5000, (1, samples)),
        "speedLog_mps": np.ones((1, samples)),
        "seedLog": (2**32 - 1 - np.arange(samples)[None]).astype("u4"),
        "nmseH11Log": np.zeros((1, samples), "f4"),
        "profileLog": text(["TDL-A", "TDL-B"]),
        "mimoCorrLog": text(["SISO"] if tx * rx == 1 else ["Low", "Medium", "High"]),
    }
    with h5py.File(path, "w") as file:
        for name, values in [("X_input", inputs), ("Y_label", labels)]:
            file.create_dataset(name, data=values[0] if samples == 1 else values, compression="gzip")
        for name, values in logs.items():
            file[f"logs/{name}"] = values.T if columns else values
        meta = {"NTx": tx, "NRx": rx, "NSizeGrid": 2, "SCS_kHz": 60, "CarrierFrequencyHz": 7e9}
        file["meta/datasetMeta_json"] = np.frombuffer(json.dumps(meta).encode(), "u1")[:, None]
    return inputs, labels


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize(("samples", "tx", "rx"), [(1, 1, 1), (5, 1, 1), (6, 2, 2), (50, 2, 3)])
def test_import(tmp_path, short_chunks, samples, tx, rx, columns):
    inputs, labels = write_as_the_authors_do(tmp_path / "theirs.h5", samples, tx, rx, columns)
    ds = cx.import_file(tmp_path / "theirs.h5", tmp_path / "ours.zarr")
    assert (labels == ds.h_true.values.T).all() and ds.attrs["source"] == "imported" and "h_pilot" not in ds
    assert ds.chanest.complex("h_input").values[0, rx - 1, 0, 3, 2] == complex(*inputs[0, 2 * rx - 2 : 2 * rx, 2, 3])
    np.testing.assert_allclose(
        ds.nmse, np.sum((inputs - labels) ** 2, axis=(1, 2, 3)) / np.sum(labels**2, axis=(1, 2, 3)), rtol=1e-4
    )
    np.testing.assert_allclose(ds.delay_spread, 300)
    assert ds.seed[0] == 2**32 - 1 and ds.profile.values.tolist() == (["TDL-A", "TDL-B"] * 25)[:samples]
    assert set(ds.mimo_correlation.values) == ({"siso"} if tx == 1 else {"low", "medium", "high"})
    assert (ds.split == "train").sum() == round(0.8 * samples)


def test_matlab_strings_come_in_as_text():
    path = reference_file("matio/test_string_v73.mat")
    assert matlab_texts(path, "string_array").tolist() == [["Apple", "Banana", "Cherry"], ["Date", "Fig", "Grapes"]]
    assert matlab_texts(path, "string_scalar").item() == "Hello" and matlab_texts(path, "string_empty").item() == ""


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
@pytest.mark.parametrize("samples", [1, 25])
def test_export_then_import_is_exact(tmp_path, short_chunks, suffix, samples):
    profiles = ["TDL-C", {"name": "größer", "delays": [0, 1], "powers_db": [0, 0]}]
    ds = cx.simulate(
        small(
            samples=samples,
            antennas={"tx": 2, "rx": 3},
            scenario__profiles=profiles,
            split={"train": 0.2, "validation": 0.4, "test": 0.4},
        )
    ).compute()
    path = cx.export_file(ds, tmp_path / f"out{suffix}")
    with h5py.File(path) as file:
        assert file["X_input"][()].shape == (samples, 12, 14, 48) and (file["Y_label"][()] == ds.h_true.values.T).all()
        assert file["snrLog_dB" if suffix == ".mat" else "logs/snrLog_dB"].shape == (1, samples)
    if suffix == ".mat":
        assert (mat73.loadmat(path, only_include="X_input")["X_input"] == ds.h_input.values).all()
    back = cx.import_file(path, tmp_path / "back.zarr")
    for name in ("h_input", "h_true", "seed", "split", "profile", "mimo_correlation", "tx", "rx"):
        assert (back[name].values == ds[name].values).all(), name
    for name in ("snr", "delay_spread", "doppler", "speed"):
        np.testing.assert_allclose(back[name], ds[name], rtol=1e-12)
    assert "exists" in chanest("export", "chanest_tiny", path).stderr


def remove(*names):
    def harm(path):
        with h5py.File(path, "r+") as file:
            for name in names:
                del file[name]

    return harm


def zero_a_late_label(path):
    with h5py.File(path, "r+") as file:
        file["Y_label"][45] = 0


def garble_a_late_chunk(path):
    with h5py.File(path) as file:
        offset = file["X_input"].id.get_chunk_info(file["X_input"].id.get_num_chunks() - 1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(30))


@pytest.mark.parametrize(("harm", "cause"), [
    (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "truncated"),
    (lambda path: path.write_bytes(b"MATLAB 5.0 MAT-file"), "-v7.3"),
    (lambda path: path.unlink(), "No such file"),
    (remove("X_input", "Y_label"), "no tensors"),
    (remove("logs/snrLog_dB"), "lacks snrLog_dB"),
    (remove("meta"), "NTx is missing"),
    (zero_a_late_label, "sample 45"),
    (garble_a_late_chunk, "damaged"),
])  # fmt: skip
def test_a_bad_file_names_the_cause_and_leaves_no_store(tmp_path, store_copy, short_chunks, harm, cause):
    write_as_the_authors_do(tmp_path / "bad.h5", 50, 2, 2)
    harm(tmp_path / "bad.h5")
    result = chanest("import", tmp_path / "bad.h5", tmp_path / "new.zarr")
    assert result.exit_code == 1 and cause in result.stderr and not (tmp_path / "new.zarr").exists()
    before = files_of(store_copy)
    assert (
        chanest("import", tmp_path / "bad.h5", store_copy, "--overwrite").exit_code == 1
        and files_of(store_copy) == before
    )


@pytest.mark.slow
def test_imported_data_works_everywhere(tmp_path):
    remove("cx_manifest", "H_pilot")(cx.export_file(recipe(samples=500), tmp_path / "theirs.h5"))
    cx.import_file(tmp_path / "theirs.h5", tmp_path / "store")
    release = cx.publish(tmp_path / "store", tmp_path / "root", "1.0.0")
    ds = intake.open_catalog(release.catalog_url).theirs.to_dask()
    analysis = cx.report(ds, tmp_path / "report.html")
    assert analysis.failed_checks == [] and analysis.checks.loc["link_power", "status"] == "not applicable"
    results = cx.benchmark(ds)
    assert results.table["gain_db"]["lmmse"] > 1 and "raw pilots" in results.skipped["ls"] and not results.errors
    with pytest.raises(EstimatorError, match="raw pilots"):
        cx.estimate(ds, "best")
    with pytest.raises(DataError, match="no recipe"):
        cx.verify(release.url, resimulate=1)
    pytest.importorskip("torch")
    from chanest_xr import learn

    assert learn.train(ds.isel(sample=slice(40)), "paper_cnn", tmp_path / "run", epochs=1, crop=12).parameters == 76_226


@pytest.mark.parametrize("kind", [h5py.string_dtype(), "S"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_texts_that_h5py_saved_again_as_strings(tmp_path, kind, shape):
    write_as_the_authors_do(tmp_path / "theirs.h5", 6, 2, 3)
    expected = cx.import_file(tmp_path / "theirs.h5", tmp_path / "first.zarr").load()
    with h5py.File(tmp_path / "theirs.h5", "r+") as file:
        texts = {
            name: [bytes(column) for column in file[name][()].T] for name in ("logs/profileLog", "logs/mimoCorrLog")
        }
        texts["meta/datasetMeta_json"] = np.reshape([file["meta/datasetMeta_json"][()].tobytes()], shape).tolist()
        for name, text in texts.items():
            del file[name]
            file[name] = np.array(text, kind)
    assert cx.import_file(tmp_path / "theirs.h5", tmp_path / "again.zarr").identical(expected)


def test_a_missing_speed_follows_from_the_doppler(tmp_path):
    write_as_the_authors_do(tmp_path / "theirs.h5", 5)
    remove("logs/speedLog_mps")(tmp_path / "theirs.h5")
    ds = cx.import_file(tmp_path / "theirs.h5", tmp_path / "ours.zarr")
    np.testing.assert_allclose(ds.doppler / ds.speed, 23.3495, rtol=1e-5)
