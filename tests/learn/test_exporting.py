"""An exported network is its checkpoint, in a file that needs no torch."""

import json
from functools import partial

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.observations import grid_of
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from tests.support import ROOT, chanest, error_db

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.models import MODELS  # noqa: E402
from tests.learn.networks import Gain, tiny, two_layers  # noqa: E402

pytestmark = pytest.mark.slow
# Tracing takes seconds for each layer, and the rest are like the first.
SHALLOW = {"adafortitran": {"layers": 1}, "delay_net": {"stages": 2}}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_exports_with_its_normalisation_and_a_free_batch_axis(tmp_path, name):
    ds = tiny(payload="qpsk", antennas={"tx": 2, "rx": 2})
    model = partial(MODELS[name], **SHALLOW.get(name, {}))(grid_of(ds))
    estimator = learn.as_estimator(model, trained_on=ds.isel(sample=[0]), normalize=True)
    learn.export_onnx(estimator, tmp_path / "net.onnx")
    exported = cx.from_onnx(tmp_path / "net.onnx")
    if name == "deep_rx":
        table = cx.benchmark(ds, [estimator, exported], test=ds.isel(sample=slice(1, 8))).table
        assert table.ber.iloc[0] == pytest.approx(table.ber.iloc[1], abs=1e-3)
        return
    for samples in (1, 7):
        some = ds.isel(sample=slice(samples))
        assert error_db(cx.estimate(some, exported).values, cx.estimate(some, estimator).values) < -70
    other_cell = tiny(payload="qpsk", antennas={"tx": 2, "rx": 2}, carrier__cell_id=9)
    if name == "delay_net":
        with pytest.raises(NotApplicable, match="pilot values of another cell"):
            cx.estimate(other_cell, exported).load()
    else:
        assert np.isfinite(cx.estimate(other_cell, exported)).all()


def test_the_file_gives_the_checkpoint_s_scores_and_keeps_its_guards(tmp_path):
    ds, folder, file = tiny(), tmp_path / "run", tmp_path / "mine.onnx"
    earlier = learn.train(tiny(seed=1), two_layers, tmp_path / "earlier", epochs=1)
    learn.export_onnx(learn.train(ds, earlier, folder, epochs=1), file)
    assert str(ROOT).encode() not in file.read_bytes()

    cx.save(ds, tmp_path / "data.zarr")
    (ours,) = cx.benchmark(ds, learn.load_checkpoint(folder, two_layers)).records()
    (theirs,) = json.loads(chanest("benchmark", tmp_path / "data.zarr", "-e", file, "--json").stdout)
    assert theirs["nmse_db"] == pytest.approx(ours["nmse_db"], abs=1e-4)
    assert all(theirs[key] == ours[key] for key in ("train", "parameters", "flops"))
    for data in (ds, tiny(seed=1)):
        with pytest.raises(DataError, match="overlap"):
            cx.benchmark(data, file, test=data.chanest.sel(split="validation"))
    with pytest.raises(EstimatorError, match="was fitted for"):
        cx.benchmark(tiny(seed=2, dmrs__type=1), file)


def test_a_frozen_batch_size_is_refused(tmp_path):
    class Frozen(Gain):
        def forward(self, h_input):
            return self.gain * h_input.reshape(len(h_input), -1).view(len(h_input), 2, 14, 12)

    with pytest.raises(EstimatorError, match=r"x\.shape\[0\]"):
        learn.export_onnx(learn.as_estimator(Frozen(), trained_on="unknown"), tmp_path / "net.onnx", like=tiny())
    assert not list(tmp_path.iterdir())
