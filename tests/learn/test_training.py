import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError, EstimatorError
from tests.support import CHANEST, as_complex, chanest, small, start, wait_until

torch = pytest.importorskip("torch")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.modules import pick_device, seeded  # noqa: E402
from tests.learn.networks import Gain, history, seen, tiny, two_layers  # noqa: E402

schedules = torch.optim.lr_scheduler
plateau = partial(schedules.ReduceLROnPlateau, patience=0, threshold=0.5)


class Wiener(torch.nn.Module):
    reads = ("h_input", "snr")

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, h_input, snr):
        return h_input / (1 + self.weight * 10 ** (-snr / 10))[:, None, None, None]


@pytest.mark.parametrize("normalize", [False, True])
def test_the_best_validation_weights_are_kept_and_applied(stored, tmp_path, normalize):
    trained = learn.train(stored, Gain, tmp_path, epochs=4, learning_rate=0.2, normalize=normalize)
    validation = cx.open_dataset(stored).chanest.sel(split="validation").compute()
    errors = (cx.estimate(validation, tmp_path) - validation.h_true) ** 2
    power = 2 * (validation.h_input**2).mean(["subcarrier", "symbol", "channel"]) if normalize else 1
    losses = history(tmp_path, "validation_loss")
    assert float((errors / power).mean()) == pytest.approx(min(losses), rel=1e-4) and min(losses) < losses[-1]
    assert trained.parameters == 1 and {path.suffix for path in tmp_path.glob("[!.]*")} == {".json", ".safetensors"}


@pytest.mark.parametrize("micro_batch", [None, 5])
def test_a_loss_an_optimiser_and_a_schedule_of_ones_own(tmp_path, micro_batch):
    ds = tiny()
    options = {
        "loss": torch.nn.L1Loss(),
        "optimizer": partial(torch.optim.SGD, lr=0.3),
        "scheduler": lambda optimizer: schedules.ExponentialLR(optimizer, 0.5),
    }
    learn.train(ds, Gain, tmp_path, epochs=3, batch_size=32, micro_batch=micro_batch, **options)

    training = ds.chanest.sel(split="train")
    given, truth = training.h_input.values, training.h_true.values
    gain, expected = 1.0, []
    for rate in (0.3, 0.15, 0.075):
        expected.append(np.abs(gain * given - truth).mean())
        gain -= rate * (np.sign(gain * given - truth) * given).mean()
    np.testing.assert_allclose(history(tmp_path), expected, rtol=1e-5)


@pytest.mark.parametrize("options", [
    {"optimizer": torch.optim.AdamW, "scheduler": partial(schedules.OneCycleLR, max_lr=0.1, total_steps=8)},
    {"optimizer": partial(torch.optim.SGD, momentum=0.9), "scheduler": plateau},
    {"scheduler": lambda optimizer: schedules.LambdaLR(optimizer, lambda n: 1 / (1 + n)), "schedule_per": "update"},
    {"precision": "float16", "clip_norm": 0.1},
    {"precision": "bfloat16", "fresh": True},
    {"mode": "pilot_consistency"},
])  # fmt: skip
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, options):
    def model():
        return two_layers(torch.nn.Sequential(torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.2)))

    ds = tiny()
    for name, epochs in [("whole", 3), ("resumed", 2), ("resumed", 3)]:
        learn.train(ds, model, tmp_path / name, epochs=epochs, **options)
    for key in ("train_loss", "validation_loss", "learning_rate"):
        assert history(tmp_path / "resumed", key) == history(tmp_path / "whole", key)


def test_clipping_limits_each_step(tmp_path):
    options = {"optimizer": torch.optim.SGD, "learning_rate": 1, "batch_size": 32, "clip_norm": 1e-3}
    trained = learn.train(tiny(), Gain, tmp_path, epochs=1, **options)
    assert abs(trained.model.gain.item() - 1) == pytest.approx(1e-3, rel=1e-3)


def test_training_leaves_the_caller_s_random_numbers_alone(tmp_path):
    before = torch.manual_seed(5).get_state()
    learn.train(tiny(), lambda: two_layers(torch.nn.Dropout()), tmp_path, epochs=1)
    assert torch.equal(torch.get_rng_state(), before)


class Watcher(Gain):
    """Keeps the batches that it is trained on."""

    reads = ("h_input", "h_pilot")

    def __init__(self):
        super().__init__()
        self.batches = []

    def forward(self, h_input, h_pilot):
        self.batches += [(h_input, h_pilot)] if torch.is_grad_enabled() else []
        return super().forward(h_input)


def test_crops_cover_the_band_and_keep_pilots_with_their_grid(tmp_path):
    ds = cx.simulate(small(samples=40, pilots={"symbols": [3], "subcarrier_step": 4}, receiver__input="ls"))
    watcher = Watcher()
    learn.train(ds, watcher, tmp_path, epochs=1, batch_size=1, crop=24)
    starts = set()
    for h_input, h_pilot in watcher.batches:
        torch.testing.assert_close(h_input[:, :, 3, ::4], h_pilot)
        starts.add(int(np.argwhere(ds.h_input.values[:, 3, 0] == h_input[0, 0, 3, 0].item())[0, 0]))
    assert starts == {0, 12, 24}


def test_pilot_consistency_hides_the_noise_of_its_target(tmp_path):
    # The model sees h + n + w/2, so with a target whose noise is independent the best gain is 1 / (1 + 1.25).
    flat = {"snr_db": 0, "delay_spread_ns": 0, "doppler_hz": 0, "profiles": ["TDL-A"]}
    everywhere = {"symbols": list(range(14)), "subcarrier_step": 1}
    ds = tiny(samples=600, scenario=flat, pilots=everywhere, receiver__input="ls")
    options = {"optimizer": torch.optim.SGD, "learning_rate": 0.4, "batch_size": 480}
    trained = learn.train(ds, Gain, tmp_path, epochs=4, mode="pilot_consistency", **options)
    # Correlated noise would give 0.78 or more.
    assert trained.model.gain.item() == pytest.approx(1 / 2.25, abs=0.05)


def test_a_model_reads_declared_conditions(tmp_path):
    ds = tiny()
    trained = learn.train(ds, Wiener, tmp_path, epochs=1)
    expected = ds.h_input / (1 + trained.model.weight.item() * 10 ** (-ds.snr / 10))
    np.testing.assert_allclose(cx.estimate(ds, tmp_path), expected, rtol=1e-5)
    assert cx.benchmark(ds, tmp_path).records()[0]["side_info"] == ["snr"]
    with pytest.raises(EstimatorError, match="reads 'nmse', but may read only"):
        learn.train(ds, Wiener, tmp_path / "other", reads=("h_input", "nmse"))


def test_a_model_reads_the_received_grid_and_labels(tmp_path):
    class Mixed(Gain):
        def forward(self, y_received, profile):
            return self.gain * y_received * torch.tensor([float(ord(name[-1])) for name in profile]).view(-1, 1, 1, 1)

    ds = tiny(payload="qpsk", antennas__rx=2)
    trained = learn.train(ds, Mixed(), tmp_path, epochs=1, reads=("y_received", "profile"), normalize=True)
    expected = trained.model.gain.item() * ds.y_received.values * [ord(name[-1]) for name in ds.profile.values]
    np.testing.assert_allclose(cx.estimate(ds, trained), expected, rtol=1e-5)


def test_fresh_training_sees_new_samples_each_epoch(tmp_path):
    labels = []

    def loss(estimate, h_true):
        labels.extend(h_true[:, 0, 0, 0].tolist() if estimate.requires_grad else [])
        return (estimate - h_true).square().mean()

    ds = tiny()
    trained = learn.train(ds, Gain, tmp_path, epochs=2, fresh=True, loss=loss)
    assert len(set(labels) - set(ds.h_true.values[0, 0, 0].tolist())) == 64
    assert seen(trained, ds) == seen(trained, ds.chanest.sel(split="validation")) == 4
    assert trained.trained_on.startswith("fresh samples of small") and trained.training_budget == "4 updates of 16"
    with pytest.raises(DataError, match="cannot keep to a selection"):
        learn.train(ds.isel(sample=slice(30)), Gain, tmp_path / "part", fresh=True)


def test_batch_norm_trains_when_one_sample_would_be_left_over(tmp_path):
    layers = [torch.nn.Flatten(), torch.nn.BatchNorm1d(336), torch.nn.Unflatten(1, (2, 14, 12))]
    learn.train(tiny(), torch.nn.Sequential(*layers), tmp_path, epochs=1, batch_size=31, micro_batch=1)
    assert len(history(tmp_path)) == 1


def test_ones_own_arrays_are_trained_on(tmp_path):
    random = np.random.default_rng(0)
    h_true = as_complex(random.normal(size=(120, 1, 1, 10, 3)))
    ds = cx.from_arrays(2 * h_true, h_true)
    trained = learn.train(ds, Gain, tmp_path, epochs=4, learning_rate=0.1, optimizer=torch.optim.SGD)
    assert trained.model.gain.item() == pytest.approx(0.5, abs=1e-3) and len(cx.benchmark(ds, tmp_path).table) == 1
    with pytest.raises(DataError, match="needs the raw pilots"):
        learn.train(ds, Gain, tmp_path / "masked", mode="masked")


@pytest.mark.slow
def test_a_compiled_model_loads_into_the_plain_one(tmp_path):
    ds = tiny()
    inner = torch.nn.Sequential(torch.compile(torch.nn.Conv2d(2, 2, 1), backend="eager"))
    trained = learn.train(ds, torch.compile(inner, backend="eager"), tmp_path, epochs=1)
    plain = learn.load_checkpoint(tmp_path, torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1)))
    np.testing.assert_allclose(cx.estimate(ds, plain), cx.estimate(ds, trained), atol=1e-6)
    assert type(trained.model) is torch.nn.Sequential


def test_the_device_is_honoured_to_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert learn.train(tiny(), Gain, tmp_path, epochs=1, device="cpu").device.type == "cpu"
    assert learn.load_checkpoint(tmp_path, device="cpu").device.type == "cpu"


def test_running_out_of_memory_says_what_to_lower(tmp_path):
    class Greedy(Gain):
        def forward(self, h_input):
            torch.empty(2**56 if len(h_input) > 4 else 1)
            return super().forward(h_input)

    with pytest.raises(EstimatorError, match="Lower micro_batch"):
        learn.train(tiny(), Greedy(), tmp_path)
    learn.train(tiny(), Greedy(), tmp_path, epochs=1, batch_size=4)


def test_the_command_takes_set_and_where(tmp_path):
    narrowed = ["--set=carrier.resource_blocks=1", "--where=snr > 0"]
    assert chanest("train", "chanest_tiny", *narrowed, "--model=reesnet", "--epochs=1", "-o", tmp_path).exit_code == 0
    trained = learn.load_checkpoint(tmp_path)
    assert trained.fitted_grid.subcarriers == 12 and trained.trained_on["snr"][0] > 0


@pytest.mark.parametrize(("mode", "overrides", "crop"), [
    ("pilot_consistency", {}, None), ("masked", {}, 24),
    ("pilot_consistency", {"antennas__tx": 2}, 24), ("masked", {"antennas__tx": 2}, None),
    ("masked", {"pilots": {"symbols": [3, 10], "subcarrier_step": 5}}, None),
])  # fmt: skip
def test_label_free_modes_find_the_best_filter_without_labels(tmp_path, mode, overrides, crop):
    class Smoothing(torch.nn.Module):
        """Mixes the input with its mean, which is all that a flat, static channel needs."""

        def __init__(self):
            super().__init__()
            self.share = torch.nn.Parameter(torch.zeros(()))

        def forward(self, h_input):
            return torch.lerp(h_input, h_input.mean(dim=(2, 3), keepdim=True), self.share)

    flat = {"snr_db": 0, "delay_spread_ns": 0, "doppler_hz": 0}
    ds = cx.simulate(small(samples=160, scenario=flat, receiver__input="ls", **overrides))
    options = {"epochs": 2, "learning_rate": 0.5, "optimizer": torch.optim.SGD, "crop": crop}
    trained = learn.train(ds.drop_vars("h_true"), Smoothing(), tmp_path, mode=mode, **options)
    # A loss that rewards repeating the input leaves the share at 0, and gains nothing.
    assert cx.benchmark(ds, trained).table.gain_db.item() > 3


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(stored, tmp_path):
    command = ["train", stored, "--model=reesnet", "--epochs=4", "--device=cpu", "-o"]
    process = start(*CHANEST, *command, tmp_path / "killed")
    wait_until((tmp_path / "killed/resume.safetensors").exists)
    process.kill()
    process.wait()
    assert len(history(tmp_path / "killed")) < 4
    assert "Epoch 1:" not in chanest(*command, tmp_path / "killed").stderr
    chanest(*command, tmp_path / "whole")
    np.testing.assert_allclose(history(tmp_path / "killed"), history(tmp_path / "whole"), rtol=1e-4)


@pytest.mark.slow
def test_without_torch_train_prints_the_install_line(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from chanest_xr.cli import main; main()"
    command = [sys.executable, "-c", code, "train", "chanest_tiny", "--model=helena", "-o", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and 'pip install "chanest_xr[torch]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_tiny_amplitudes_train_as_well_as_unit_ones(tmp_path):
    ds = tiny(scenario__snr_db=10)
    h_input, h_true = (
        as_complex(ds[name].values.transpose(2, 3, 0, 1))[0, :, None, None] for name in ("h_input", "h_true")
    )

    def nmse_db(amplitude, **options):
        own = cx.from_arrays(amplitude * h_input, amplitude * h_true, split=ds.split.values)
        folder = tmp_path / f"{amplitude}{len(options)}"
        trained = learn.train(own, two_layers, folder, epochs=3, batch_size=2, learning_rate=0.03, **options)
        return cx.benchmark(own, trained).table.nmse_db.item(), trained.signature.normalize

    (usual, usual_is_scaled), (small_ones, is_scaled) = nmse_db(1), nmse_db(0.004)
    assert is_scaled and not usual_is_scaled and small_ones < usual + 1 < nmse_db(0.004, normalize=False)[0] - 1


def test_the_bar_shows_the_losses(tmp_path, monkeypatch):
    screen, counts = io.StringIO(), []
    monkeypatch.setattr("chanest_xr.progress._watched_stream", lambda: screen)
    learn.train(tiny(), Gain, tmp_path, epochs=1, progress=False)
    learn.train(tiny(), Gain, tmp_path, epochs=2, progress=lambda *count: counts.append(count))
    assert counts == [(3, 4), (4, 4)] and not screen.getvalue()
    learn.train(tiny(), Gain, tmp_path, epochs=3)
    losses = f"loss {history(tmp_path)[-1]:.4g}, validation {history(tmp_path, 'validation_loss')[-1]:.4g}"
    assert "6/6" in screen.getvalue() and losses in screen.getvalue()


def test_ranks_on_a_mac_use_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pick_device().type == "cpu"


def test_seeding_touches_only_the_device_in_use_and_restores_it(monkeypatch):
    states = {"cuda:0": "first", "cuda:1": "second"}
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: states[str(device)])
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.update({str(device): state}))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: states.update(dict.fromkeys(states, seed)))
    monkeypatch.setattr(torch, "Generator", lambda device, on_cpu=torch.Generator: on_cpu())
    with seeded(torch.device("cuda:1"), 3):
        assert states["cuda:0"] == "first" and isinstance(states["cuda:1"], torch.Tensor)
    assert states == {"cuda:0": "first", "cuda:1": "second"}
