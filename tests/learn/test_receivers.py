"""Networks that give LLRs, and the fields that they are trained on."""

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.observations import grid_of
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from tests.support import as_complex, chanest, small

torch = pytest.importorskip("torch")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.models import MODELS, deep_rx  # noqa: E402
from tests.learn.networks import history, tiny  # noqa: E402


def fields_of(ds, *names, **options):
    batch = next(iter(learn.loader(ds, fields=names, shuffle=False, **options)))
    return [values.numpy() for values in batch]


def complex_values(packed):
    return as_complex(packed.swapaxes(0, 1)).swapaxes(0, 1)


@pytest.mark.parametrize("overrides", [
    {},
    {"pilots": {"superimposed": 0.2}},
    {"frame": {"slots": 2, "ahead": [1]}, "allocation": {"first_symbol": 2, "symbols": 12}},
    {"waveform": "otfs", "otfs__guard_ns": 500},
])  # fmt: skip
def test_known_amplitude_and_bits_make_up_what_was_sent(overrides):
    ds = cx.simulate(small(samples=3, payload="16qam", antennas={"tx": 2, "rx": 2}, **overrides))
    known, amplitude, bits, x_sent = fields_of(ds, "known", "data_amplitude", "bits", "x_sent")
    assert amplitude.shape == (3, 1, *x_sent.shape[2:]) and not bits[:, :, amplitude[0, 0] == 0].any()
    # TS 38.211, 5.1.4.
    b = np.moveaxis(1 - 2 * bits.reshape(3, 2, 4, *bits.shape[2:]), 2, 0)
    data = amplitude * (b[0] * (2 - b[2]) + 1j * b[1] * (2 - b[3])) / np.sqrt(10)
    if "waveform" in overrides:
        data = np.fft.ifft(np.fft.fft(data, axis=3, norm="ortho"), axis=2, norm="ortho")
    np.testing.assert_allclose(complex_values(known) + data, complex_values(x_sent), atol=1e-5)


def test_h_sparse_is_the_received_grid_over_the_pilots():
    pilots = {"elements": [[2, 0], [11, 2]], "period": 4}
    ds = tiny(payload="qpsk", antennas={"tx": 2, "rx": 3}, pilots=pilots)
    sparse, known, received = map(complex_values, fields_of(ds, "h_sparse", "known", "y_received", normalize=True))
    expected = received[:, None] * known.conj()[:, :, None]
    np.testing.assert_allclose(sparse, expected.reshape(sparse.shape), atol=1e-5)
    with pytest.raises(DataError, match="h_sparse needs the raw pilots"):
        learn.loader(ds.isel(symbol=slice(5)), fields="h_sparse")


class Demapper(torch.nn.Module):
    """On AWGN at 0 dB, the true LLR of a QPSK bit is 2√2 times its part of the received value."""

    reads = "y_received"

    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def forward(self, y_received):
        return cx.Output(llr=self.slope * y_received)


@pytest.mark.parametrize("options", [{}, {"fresh": True, "crop": 24}])
def test_training_on_bits_finds_the_true_llrs(tmp_path, options):
    ds = cx.simulate(small(samples=100, payload="qpsk", scenario={"profiles": ["AWGN"], "snr_db": 0}))
    descent = {"optimizer": torch.optim.SGD, "learning_rate": 6, "epochs": 5}
    trained = learn.train(ds, Demapper, tmp_path, target="bits", **descent, **options)
    assert trained.model.slope.item() == pytest.approx(2 * np.sqrt(2), rel=0.05)
    # The binary channel of 0 dB carries 0.486 of a bit. Counting the pilots too would add 0.02 nats.
    assert history(tmp_path)[-1] == pytest.approx(np.log(2) * (1 - 0.486), abs=0.008)
    row = cx.benchmark(ds, tmp_path).table.iloc[0]
    assert row.ber == pytest.approx(0.1587, abs=0.01) and np.isnan(row.nmse_db)


def test_llrs_keep_their_layer_bit_and_place():
    ds = tiny(payload="16qam", antennas={"tx": 2, "rx": 2})
    test = ds.chanest.sel(split="test")
    bits, h_input = map(torch.tensor, fields_of(test, "bits", "h_input"))

    class Told(torch.nn.Module):
        target = "bits"

        def forward(self, given):
            return 1 - 2 * bits[torch.cdist(given.flatten(1), h_input.flatten(1)).argmin(dim=1)]

    assert cx.benchmark(ds, learn.as_estimator(Told(), trained_on="unknown")).table.ber.item() == 0


def test_what_cannot_train_on_bits_says_so(tmp_path):
    with pytest.raises(EstimatorError, match="reads 'bits', but may read only"):
        learn.train(tiny(payload="qpsk"), Demapper, tmp_path, target="bits", reads="bits")
    with pytest.raises(NotApplicable, match="payload"):
        learn.train(tiny(), "deep_rx", tmp_path)
    with pytest.raises(EstimatorError, match=r"layer·bit.*\(1, 4, 14, 12\)"):
        learn.train(tiny(payload="16qam"), "paper_cnn", tmp_path, target="bits")
    with pytest.raises(EstimatorError, match="gives bits"):
        learn.train(tiny(payload="qpsk"), "deep_rx", tmp_path, target="channel")


def test_a_selection_of_antennas_must_cover_the_received_grid(tmp_path):
    second_antenna = tiny(payload="qpsk", antennas__rx=2).isel(channel=[2, 3])
    with pytest.raises(DataError, match="Select rx_channel"):
        learn.train(second_antenna, "deep_rx", tmp_path)
    trained = learn.train(second_antenna.isel(rx_channel=[2, 3]), "deep_rx", tmp_path, epochs=1)
    assert trained.grid.rx == 1


def test_deep_rx_equalises_by_lmmse():
    random = np.random.default_rng(0)
    channel, received = (random.normal(size=(2, layers, 4, 2, 1, 1)) for layers in (3, 1))
    symbols, sinr = deep_rx._equalized(*map(torch.tensor, (received, channel, np.full((2, 1, 1), 0.3))))

    h, y = ((each[:, :, :, 0] + 1j * each[:, :, :, 1])[..., 0, 0].swapaxes(1, 2) for each in (channel, received))
    weights = h.conj().swapaxes(1, 2) @ np.linalg.inv(h @ h.conj().swapaxes(1, 2) + 0.3 * np.eye(4))
    bias = np.diagonal(weights @ h, axis1=1, axis2=2).real
    np.testing.assert_allclose(torch.complex(*symbols.unbind(2))[..., 0, 0], (weights @ y)[..., 0] / bias, rtol=1e-6)
    np.testing.assert_allclose(sinr[:, :, 0, 0, 0], bias / (1 - bias), rtol=1e-6)


def test_deep_rx_treats_antennas_alike():
    ds = tiny(payload="64qam", antennas={"tx": 2, "rx": 3}, pilots={"superimposed": 0.1})
    model = MODELS["deep_rx"](grid_of(ds))
    received, h_input, sparse, *shared = map(torch.tensor, fields_of(ds, *model.reads, batch_size=2))
    swapped = [each.unflatten(1, (-1, 3, 2)).flip(2).flatten(1, 3) for each in (received, h_input, sparse)]
    output = model(received, h_input, sparse, *shared)
    assert output.shape == (2, 12, 14, 12)
    torch.testing.assert_close(model(*swapped, *shared), output, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_command_trains_deep_rx(tmp_path):
    easy = {"samples": 200, "carrier.resource_blocks": 1, "payload": "qpsk", "scenario.snr_db": 15}
    easy |= {"scenario.doppler_hz": 100, "scenario.delay_spread_ns": 50}
    settings = [f"--set={key}={value}" for key, value in easy.items()]
    options = ["--model=deep_rx", "--target=bits", "--fresh", "--epochs=2", "--batch-size=4"]
    assert chanest("train", "chanest_fr3", *settings, *options, "-o", tmp_path).exit_code == 0
    assert cx.benchmark(cx.Recipe.load("chanest_fr3", easy), tmp_path).table.ber.item() < 0.05
