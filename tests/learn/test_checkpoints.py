"""A folder holds one run, an estimator owns its weights, and no sample that a network saw is forgotten."""

import copy
import json
import pickle
import shutil
import sys
from functools import partial, wraps

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.provenance import training_text
from chanest_xr.errors import DataError, EstimatorError
from tests.support import ROOT, files_of

torch = pytest.importorskip("torch")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.estimators import folder_name  # noqa: E402
from chanest_xr.store.location import Location  # noqa: E402
from tests.learn.networks import Gain, history, seen, tiny, two_layers  # noqa: E402

nn = torch.nn


def decaying(gamma):
    return lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma)


def scaled_loss(factor):
    return lambda estimate, h_true: factor * (estimate - h_true).square().mean()


class Shifted(nn.Module):
    def __init__(self, by=1, dropout=0.1, activation=torch.relu):
        super().__init__()
        self.by, self.dropout, self.activation = by, dropout, activation

    def forward(self, values):
        return nn.functional.dropout(self.activation(values), self.dropout, self.training).roll(self.by, dims=3)


ARGUMENTS = {"epochs": 1, "loss": scaled_loss(1), "scheduler": decaying(0.9)}


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    learn.train(tiny(), two_layers(Shifted()), folder, **ARGUMENTS)
    return folder


def swapped_splits(ds):
    split = ds.split.values.copy()
    first = [np.flatnonzero(split == name)[0] for name in ("train", "validation")]
    split[first] = split[first[::-1]]
    return ds.assign_coords(split=("sample", split))


@pytest.mark.parametrize(("change", "message"), [
    ({"data": lambda ds: ds.assign(h_true=ds.h_true / 2)}, "other data"),
    ({"data": lambda ds: ds.assign(h_true=ds.h_true.where(ds.split != "train", 0))}, "other data"),
    ({"data": swapped_splits}, "other data"),
    ({"middle": Shifted(activation=torch.tanh)}, "another model"),
    ({"middle": Shifted(activation=nn.functional.relu6)}, "another model"),
    ({"middle": Shifted(dropout=0.2)}, "another model"),
    ({"middle": Shifted(by=2)}, "computes something else"),
    ({"loss": scaled_loss(2)}, r"other settings \(loss"),
    ({"scheduler": decaying(0.8)}, "another schedule"),
    ({"learning_rate": 0.1}, r"other settings \(optimizer\)"),
    ({"optimizer": partial(torch.optim.Adam, weight_decay=0.1)}, r"other settings \(optimizer\)"),
])  # fmt: skip
def test_a_used_folder_refuses_any_other_run(used, change, message):
    before, options = files_of(used), ARGUMENTS | change
    data = options.pop("data", lambda ds: ds)(tiny())
    with pytest.raises(EstimatorError, match=message):
        learn.train(data, two_layers(options.pop("middle", Shifted())), used, **options)
    assert files_of(used) == before


def test_the_same_run_resumes_with_a_new_module_or_with_the_trained_one(used, tmp_path):
    folder, module = shutil.copytree(used, tmp_path / "run"), two_layers(Shifted())
    for epochs in (2, 3):
        trained = learn.train(tiny().compute(), module, folder, **ARGUMENTS | {"epochs": epochs})
    assert history(folder)[:1] == history(used) and len(history(folder)) == 3 and "earlier" not in trained.trained_on


def test_without_its_state_a_run_loads_but_goes_no_further(tmp_path):
    learn.train(tiny(), Gain, tmp_path, epochs=2)
    (tmp_path / "resume.safetensors").unlink()
    assert learn.train(tiny(), Gain, tmp_path, epochs=2).training_budget == "4 updates of 16"
    with pytest.raises(EstimatorError, match="has lost its resume"):
        learn.train(tiny(), Gain, tmp_path, epochs=3)


def test_weights_do_not_load_into_a_model_that_computes_something_else(used):
    with pytest.raises(EstimatorError, match="computes something else"):
        learn.load_checkpoint(used, two_layers(nn.Tanh()))


def test_checkpoints_are_guarded(tmp_path):
    ds, folder = tiny(), tmp_path / "run"
    learn.train(ds, "reesnet", folder, epochs=1)
    caption = cx.benchmark(ds, [folder, "lmmse"]).caption
    assert caption.count("fitted on 32 training samples") == 2 and caption.count("validated on 4 more") == 1
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(ds, folder, test=ds.chanest.sel(split="validation"))
    with pytest.raises(EstimatorError, match="not a checkpoint"):
        learn.train(ds, "reesnet", tmp_path)

    description = folder / "checkpoint.json"
    description.write_text(description.read_text().replace('"reesnet"', '"this:s"'))
    with pytest.raises(EstimatorError, match="never imports code"):
        learn.load_checkpoint(folder)
    assert "this" not in sys.modules


def test_a_checkpoint_runs_on_another_grid_only_on_request(tmp_path):
    learn.train(tiny(), "reesnet", tmp_path, epochs=1)
    mimo = tiny(seed=1, antennas={"tx": 2, "rx": 2})
    wider = tiny(seed=1, carrier__resource_blocks=2, pilots={"symbols": [1, 9], "subcarrier_step": 3})
    with pytest.raises(EstimatorError, match=r"\(1, 1, 12, 14\).*\(2, 2, 12, 14\)"):
        cx.benchmark(mimo, tmp_path)
    free = learn.load_checkpoint(tmp_path, any_grid=True)
    moved = learn.load_checkpoint(tmp_path, antennas=(2, 2))
    np.testing.assert_array_equal(cx.estimate(mimo, free), cx.estimate(mimo, moved))
    assert len(cx.benchmark(wider, free).table) == 1 and free.flops_on(moved.fitted_grid) == 4 * free.flops
    with pytest.raises(EstimatorError, match="cannot take this grid"):
        cx.estimate(tiny(seed=1, dmrs__additional_positions=0), free).load()


def test_an_estimator_owns_its_weights(tmp_path):
    ds, module = tiny(), Gain()
    gains = {}
    for name in ("first", "second"):
        estimator = learn.train(ds, module, tmp_path / name, epochs=1, learning_rate=0.1)
        gains[estimator] = module.gain.item()
    for name, gain in zip(("first", "second"), list(gains.values()), strict=True):
        gains[learn.load_checkpoint(tmp_path / name, module)] = gain
    gains[learn.as_estimator(module, trained_on="unknown")] = module.gain.item()
    for changed in (module, *(estimator.model for estimator in gains)):
        nn.init.zeros_(changed.gain)
    assert len(set(gains.values())) == 2
    for estimator, gain in gains.items():
        np.testing.assert_allclose(cx.estimate(ds, estimator), gain * ds.h_input, rtol=1e-6)


def loaded_by_state(module, _):
    other = two_layers()
    other.load_state_dict(module.state_dict())
    return other


@pytest.mark.parametrize("start", [
    lambda module, folder: module,
    lambda module, folder: copy.deepcopy(module),
    lambda module, folder: learn.load_checkpoint(folder, two_layers()),
    lambda module, folder: learn.load_checkpoint(folder, two_layers()).model,
    lambda module, folder: nn.Sequential(copy.deepcopy(module[0]), nn.Conv2d(4, 2, 1)),
    loaded_by_state,
])  # fmt: skip
def test_fine_tuning_remembers_earlier_samples(tmp_path, start):
    first, second, module = tiny(), tiny(seed=1), two_layers()
    learn.train(first, module, tmp_path / "first", epochs=1)
    tuned = learn.train(second, start(module, tmp_path / "first"), tmp_path / "second", epochs=1)
    assert seen(tuned, first, second) == 72 and tuned.trained_on["earlier"][0]["fingerprint"] == first.fingerprint
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(first, tuned, test=first.chanest.sel(split="train"))
    with pytest.raises(EstimatorError, match=r"other starting weights|another model"):
        learn.train(second, two_layers(), tmp_path / "second", epochs=1)


def test_runs_from_the_same_seed_are_not_taken_for_fine_tuning(tmp_path):
    trained = [learn.train(tiny(seed=seed), two_layers, tmp_path / str(seed), epochs=1) for seed in (0, 1)]
    assert [seen(estimator, tiny(seed=0), tiny(seed=1)) for estimator in trained] == [36, 36]


def test_as_estimator_needs_to_know_the_training_samples():
    ds, module = tiny(), nn.Conv2d(2, 2, 3, padding=1)
    with pytest.raises(EstimatorError, match="trained_on"):
        learn.as_estimator(module)
    with pytest.raises(EstimatorError, match="as_estimator"):
        cx.benchmark(ds, module)
    unknown = learn.as_estimator(module, trained_on="unknown")
    expected = module(torch.tensor(ds.h_input.values.T)).detach()
    np.testing.assert_allclose(cx.estimate(ds, unknown).values.T, expected, atol=1e-6)
    assert unknown.trained_on == "unknown" and module.training

    batches = learn.loader(ds, split="train", normalize=True)
    rebuilt = torch.utils.data.DataLoader(batches.dataset, batch_size=None)
    known = learn.as_estimator(nn.Conv2d(2, 2, 3, padding=1), trained_on=rebuilt)
    assert seen(known, ds) == 32 and known.flops == 2 * (2 * 2 * 9) * 12 * 14
    doubled = ds.assign(h_input=2 * ds.h_input)
    np.testing.assert_allclose(cx.estimate(doubled, known), 2 * cx.estimate(ds, known), atol=1e-5)
    with pytest.raises(DataError, match="overlap"):
        cx.benchmark(ds, learn.as_estimator(Gain(), trained_on=ds))


def test_flops_count_attention_and_ffts():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(12, 2, 12, batch_first=True)

        def forward(self, h_input):
            return torch.fft.fft(self.layer(h_input.flatten(1, 2)) + 0j).real.view_as(h_input)

    tokens, width = 28, 12
    expected = 2 * tokens * (6 * width**2 + 2 * tokens * width) + 5 * tokens * width * np.log2(width)
    assert learn.as_estimator(Spectral(), trained_on=tiny()).flops == round(expected)


@pytest.mark.parametrize("url", [r"C:\Users\me\runs\helena", "/home/me/helena", "s3://bucket/runs/helena"])
def test_a_checkpoint_is_named_after_its_folder_on_any_platform(url):
    assert folder_name(Location(url)) == "helena"


def test_a_run_of_format_1_is_fine_tuned_and_not_resumed(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/checkpoints.zip", tmp_path)
    old, before = tmp_path / "format_1", files_of(tmp_path / "format_1")
    with pytest.raises(EstimatorError, match=r"0\.1\.0.*Fine-tune it"):
        learn.train(tiny(), two_layers, old, epochs=3, batch_size=32)
    assert files_of(old).items() >= before.items()
    tuned = learn.train(tiny(), learn.load_checkpoint(old, two_layers), tmp_path / "tuned", epochs=1)
    assert tuned.training_budget == "epochs: 1, then 2 updates of 16"


def test_a_run_of_format_2_loads_and_resumes(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/checkpoints.zip", tmp_path)
    folder, ds = tmp_path / "format_2", cx.open_dataset(tmp_path / "format_2_data.zarr")
    loaded = learn.load_checkpoint(folder, two_layers())
    errors = (cx.estimate(ds, loaded) - ds.h_true).chanest.sel(split="validation")
    assert float((errors**2).mean()) == pytest.approx(min(history(folder, "validation_loss")), rel=1e-5)
    assert seen(loaded, tiny(), ds) == 72 and "36 training and validation" in training_text(loaded.trained_on)

    earlier = learn.load_checkpoint(tmp_path / "format_1", two_layers())
    learn.train(ds, earlier, folder, epochs=3, learning_rate=0.01, scheduler=decaying(0.5))
    learn.train(ds, earlier, tmp_path / "unbroken", epochs=3, learning_rate=0.01, scheduler=decaying(0.5))
    np.testing.assert_allclose(history(folder), history(tmp_path / "unbroken"), rtol=1e-2)


def test_a_run_of_format_3_loads(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/checkpoint_3.zip", tmp_path)
    ds = tiny(seed=2, payload="qpsk", frame={"slots": 2})
    loaded = learn.load_checkpoint(tmp_path / "format_3", two_layers())
    assert loaded.whole_frame and loaded.signature.target == "bits" and seen(loaded, ds) == 36
    row = cx.benchmark(ds, cx.from_onnx(tmp_path / "format_3.onnx")).table.iloc[0]
    assert row.ber == cx.benchmark(ds, loaded).table.ber.item()


def each_damage(value):
    """Yield copies of nested JSON in which one entry is missing or of another type."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            missing = copy.copy(value)
            del missing[key]
            yield missing
            for other in (None, "text", [[]], -1, *each_damage(value[key])):
                changed = copy.copy(value)
                changed[key] = other
                yield changed


@pytest.mark.slow
def test_a_damaged_description_gives_a_message(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/checkpoints.zip", tmp_path)
    folder, network = tmp_path / "format_2", two_layers()
    file = folder / "checkpoint.json"
    whole, refused = json.loads(file.read_text()), 0
    for text in ["", "[]", "{", *map(json.dumps, each_damage(whole))]:
        file.write_text(text)
        try:
            training_text(learn.load_checkpoint(folder, network).trained_on)
        except EstimatorError:
            refused += 1
    assert refused > 100


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5 + 0.5j, dtype=torch.complex128))

    def forward(self, h_input):
        return torch.view_as_real(self.gain * torch.complex(*h_input.double().unbind(dim=1))).movedim(-1, 1)


def test_weights_of_a_type_that_safetensors_lacks(tmp_path):
    for name, epochs in [("whole", 2), ("resumed", 1), ("resumed", 2)]:
        learn.train(tiny(), Complex, tmp_path / name, epochs=epochs, learning_rate=0.1)
    whole, resumed = (learn.load_checkpoint(tmp_path / name).model.gain for name in ("whole", "resumed"))
    assert whole.dtype == torch.complex128 and whole == resumed != 0.5 + 0.5j

    sparse = Gain()
    sparse.register_buffer("table", torch.eye(2).to_sparse())
    with pytest.raises(EstimatorError, match=r"table is a torch\.sparse_coo"):
        learn.train(tiny(), sparse, tmp_path / "sparse")
    assert not (tmp_path / "sparse").exists()


def doubled(function):
    return wraps(function)(lambda values: 2 * function(values))


@pytest.mark.parametrize(("replace_forward", "factor"), [
    pytest.param(lambda net: torch.compile(net.forward, backend="eager"), 1, marks=pytest.mark.slow),
    (lambda net: lambda values: net.gain * values, 1),
    (lambda net: doubled(net.forward), 2),
    (lambda net: eval("lambda values: net.gain * values", {"net": net}), 1),
])  # fmt: skip
def test_an_estimator_owns_the_weights_behind_a_replaced_forward(replace_forward, factor):
    ds, module = tiny(), Gain()
    module.forward = replace_forward(module)
    estimator = learn.as_estimator(module, trained_on="unknown")
    nn.init.zeros_(module.gain)
    np.testing.assert_allclose(cx.estimate(ds, estimator), factor * ds.h_input)


def test_a_module_that_we_have_had_is_pickled_without_us_and_remembers_its_samples():
    ds, module = tiny(), two_layers()
    learn.as_estimator(module, trained_on=ds)
    pickled = pickle.dumps(module)
    assert b"chanest_xr" not in pickled
    assert seen(learn.as_estimator(pickle.loads(pickled), trained_on="unknown"), ds) == 40


class Applying(nn.Module):
    """Applies a function to 28 rows of 12."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, h_input):
        self.function(h_input.flatten(1, 2))
        return h_input


@pytest.mark.parametrize(("function", "flops"), [
    (nn.LSTM(12, 5, num_layers=2, batch_first=True), 2 * 28 * 4 * 5 * (12 + 5 + 5 + 5)),
    (nn.GRU(12, 5, batch_first=True, bidirectional=True), 2 * 28 * 2 * 3 * 5 * (12 + 5)),
    (lambda rows: (rows + 0j) @ torch.ones(12, 7, dtype=torch.complex64), 8 * 28 * 12 * 7),
    (lambda rows: rows[0] @ torch.ones(12), 2 * 28 * 12),
    (nn.Sequential(nn.BatchNorm1d(28), nn.PReLU(), nn.Upsample(scale_factor=2, mode="linear"), nn.MaxPool1d(2)), 0),
    (lambda rows: torch.linalg.solve(rows[:, :12], rows[:, 12:24]), None),
    (lambda rows: torch.linalg.svd(rows), None),
    (lambda rows: torch.cdist(rows[:, :3], rows[:, :3]), None),
    (lambda rows: torch.linalg.matrix_exp(rows[:, :12]), None),
    (lambda rows: torch.cholesky_inverse(rows[:, :12]), None),
])  # fmt: skip
def test_flops_are_right_or_not_given(function, flops):
    assert learn.as_estimator(Applying(function), trained_on=tiny()).flops == flops
