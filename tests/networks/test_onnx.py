"""Other people's ONNX files are scored without torch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from tests.support import chanest, recipe, reference_file, small

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
CHANNELS_LAST = ("sample", "subcarrier", "symbol", "channel")
WEIGHTS = np.random.default_rng(0).normal(size=(48, 14, 2)).astype(np.float32)


def weighting(path, batch="batch", dtype=np.float32, **options):
    """Write a network that multiplies each value by a weight of its own."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    given, returned = (onnx.helper.make_tensor_value_info(name, kind, [batch, *WEIGHTS.shape]) for name in "xy")
    weights = onnx.numpy_helper.from_array(WEIGHTS.astype(dtype), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Mul", "xw", "y")], "net", [given], [returned], [weights])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, path, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"batch": 1}, {"batch": 7, "dtype": float}, {"save_as_external_data": True}])
def test_axes_batch_sizes_and_types_are_those_of_the_file(tmp_path, options):
    ds = cx.simulate(small(samples=10))
    estimator = cx.from_onnx(weighting(tmp_path / "net.onnx", **options), axes=CHANNELS_LAST, trained_on="unknown")
    for file in tmp_path.iterdir():
        file.unlink()
    expected = ds.h_input.values * WEIGHTS[..., None]
    np.testing.assert_allclose(cx.estimate(ds, pickle.loads(pickle.dumps(estimator))), expected, rtol=1e-6)


def test_mistakes_are_named(tmp_path):
    ds, path = cx.simulate(small(samples=10)), weighting(tmp_path / "net.onnx")
    assert "say what it reads" in chanest("benchmark", "chanest_tiny", "-e", path).stderr
    with pytest.raises(NotApplicable, match=r"\(48, 14, 2\).*\(2, 14, 48\).*axes"):
        cx.estimate(ds, cx.from_onnx(path, trained_on="unknown")).load()
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(ds, cx.from_onnx(path, axes=CHANNELS_LAST, trained_on=ds))
    with pytest.raises(EstimatorError, match="one field for each input"):
        cx.from_onnx(path, reads=("h_input", "snr"), trained_on="unknown")
    with pytest.raises(EstimatorError, match="axes is"):
        cx.from_onnx(path, axes=("sample", "time", "frequency", "channel"), trained_on="unknown")
    for content in (b"", b"no model", path.read_bytes()[:200]):
        path.write_bytes(content)
        with pytest.raises(EstimatorError, match=r"net\.onnx"):
            cx.from_onnx(path, trained_on="unknown")


@pytest.mark.slow
def test_torch_is_not_imported(tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None; import chanest_xr as cx;"
        f"net = cx.from_onnx(sys.argv[1], reads='h_sparse', axes={CHANNELS_LAST}, trained_on='unknown');"
        "print(cx.benchmark(cx.Recipe.load('chanest_tiny', {'carrier.resource_blocks': 4}), net).caption)"
    )
    command = [sys.executable, "-c", code, weighting(tmp_path / "net.onnx")]
    assert "net.onnx: training data unknown" in subprocess.check_output(command, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(("snr_db", "published_db"), [(0, -12.4), (10, -18.9), (20, -23.3)])
def test_helena_s_published_weights_give_their_authors_curve(snr_db, published_db):
    path = reference_file("helena/HELENA.onnx")
    helena = cx.from_onnx(path, reads="h_sparse", axes=CHANNELS_LAST, trained_on="unknown")
    scenario = {"snr_db": snr_db, "delay_spread_ns": {"min": 1, "max": 300}, "doppler_hz": {"min": 5, "max": 400}}
    scenario["line_of_sight_phase"] = "zero"
    ds = cx.simulate(recipe(samples=400, carrier__subcarrier_spacing_khz=30, scenario=scenario))
    pooled = ((cx.estimate(ds, helena) - ds.h_true) ** 2).sum() / (ds.h_true**2).sum()
    # The published figures were read from a plot.
    assert 10 * np.log10(float(pooled)) == pytest.approx(published_db, abs=0.5)
