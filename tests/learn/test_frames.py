"""Networks on several slots, on OTFS, and on pilots that are no lattice."""

from functools import partial

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.observations import grid_of
from chanest_xr.errors import DataError, EstimatorError, NotApplicable
from tests.support import as_complex, error_db, recipe

torch = pytest.importorskip("torch")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.models import MODELS  # noqa: E402
from tests.learn.networks import Gain, history, tiny  # noqa: E402

AHEAD = {"frame": {"slots": 2, "ahead": [2]}}
ELEMENTS = {"pilots": {"elements": [[2, 0], [11, 2]], "period": 4}}
OTFS = {"waveform": "otfs", "otfs__guard_ns": 1500, "payload": "qpsk", "frame": {"slots": 2}}


@pytest.mark.parametrize(("overrides", "subcarriers", "scored"), [
    (AHEAD, slice(None), slice(28, 42)),
    (AHEAD, slice(6), slice(28, 42)),
    ({"allocation": {"first_symbol": 2, "symbols": 10}}, slice(None), slice(2, 12)),
    (OTFS, slice(None), slice(None)),
])  # fmt: skip
def test_the_loss_covers_the_scored_symbols(tmp_path, overrides, subcarriers, scored):
    ds = tiny(**overrides).isel(subcarrier=subcarriers)
    learn.train(ds, Gain, tmp_path, epochs=1, batch_size=32)
    errors = (ds.h_input - ds.h_true).chanest.sel(split="train").isel(symbol=scored)
    assert history(tmp_path)[0] == pytest.approx(float((errors**2).mean()), rel=1e-5)


def test_a_network_that_was_trained_on_frames_takes_them_whole(tmp_path):
    class Reversing(Gain):
        def forward(self, h_input):
            return self.gain * h_input.flip(2)

    ds = tiny(**AHEAD)
    trained = learn.train(ds, Reversing, tmp_path, epochs=1)
    assert learn.load_checkpoint(tmp_path, Reversing).whole_frame
    expected = trained.model.gain.item() * ds.h_input.values[:, ::-1]
    np.testing.assert_allclose(cx.estimate(ds, trained), expected, rtol=1e-5)
    with pytest.raises(EstimatorError, match="was fitted for"):
        cx.estimate(tiny(frame={"slots": 2, "ahead": [3]}), trained).load()


class Dividing(Gain):
    """It keeps the pilots of the grid that it was built for."""

    reads = "y_received"

    def __init__(self, grid):
        super().__init__()
        self.pilots = torch.tensor(grid.known.swapaxes(1, 2))

    def forward(self, y_received):
        values = self.gain * torch.complex(*y_received.unbind(dim=1)) * self.pilots.conj()
        return torch.stack([values.real, values.imag], dim=1)


def test_a_network_for_one_slot_gets_each_slot_s_pilots(tmp_path):
    trained = learn.train(tiny(payload="qpsk"), Dividing, tmp_path, epochs=1)
    frames = tiny(payload="qpsk", frame={"slots": 3, "step": 2}, carrier__cell_id=7)
    (sparse,) = next(iter(learn.loader(frames, fields="h_sparse", shuffle=False, batch_size=40)))
    for estimator in (trained, learn.load_checkpoint(tmp_path)):
        assert not estimator.whole_frame
        np.testing.assert_allclose(cx.estimate(frames, estimator).T, trained.model.gain.item() * sparse, atol=1e-5)


def test_delay_net_is_as_good_in_later_slots():
    fast = {"snr_db": 40, "doppler_hz": 4000, "delay_spread_ns": 300}
    ds = cx.simulate(recipe(samples=6, scenario=fast, frame={"slots": 2, "step": 3})).load()
    estimate = cx.estimate(ds, "delay_net").values
    first, later = (error_db(estimate[:, slot], ds.h_true.values[:, slot]) for slot in (slice(14), slice(14, 28)))
    # With the first slot's pilots, the later one is worse by over 5 dB.
    assert later < first + 2.5


def test_networks_read_the_delay_doppler_view():
    ds = tiny(**OTFS)
    estimate = cx.estimate(ds, learn.as_estimator(Gain(), trained_on=ds, reads="h_input_dd"))
    delays = np.fft.ifft(as_complex(ds.h_input.values.transpose(2, 0, 1, 3)), axis=1, norm="ortho")
    expected = np.fft.fft(delays, axis=2, norm="ortho")
    np.testing.assert_allclose(as_complex(estimate.values.transpose(2, 0, 1, 3)), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["paper_cnn", "reesnet", "helena", "adafortitran"])
@pytest.mark.parametrize("overrides", [AHEAD, ELEMENTS, OTFS, {"pilots": {"superimposed": 0.1}, "payload": "qpsk"}])
def test_the_built_in_networks_serve_any_frame(name, overrides):
    ds = tiny(samples=2, antennas__tx=2, **overrides)
    estimate = cx.estimate(ds, learn.as_estimator(MODELS[name](grid_of(ds)), trained_on=ds))
    assert estimate.shape == ds.h_true.shape and np.isfinite(estimate).all()


def test_helena_puts_scattered_pilots_in_their_places():
    ds = tiny(samples=2, antennas={"tx": 2, "rx": 2}, **ELEMENTS | AHEAD)
    model = MODELS["helena"](grid_of(ds))
    for weight in model.expand.parameters():
        torch.nn.init.zeros_(weight)
    h_pilot, h_sparse = next(iter(learn.loader(ds, fields=("h_pilot", "h_sparse"))))
    assert torch.equal(model(h_pilot), h_sparse)


def test_what_needs_one_smooth_slot_says_so(tmp_path):
    bundled = tiny(antennas__tx=2, precoding={"layers": 1, "bundle": 1}, carrier__resource_blocks=2)
    for ds in (tiny(**AHEAD), tiny(**ELEMENTS), bundled):
        with pytest.raises(NotApplicable, match="Cannot train DelayNet"):
            learn.train(ds, "delay_net", tmp_path)
        with pytest.raises(DataError, match="one whole slot"):
            learn.train(ds, Gain, tmp_path, mode="masked")
    with pytest.raises(NotApplicable, match="equally many pilots"):
        learn.train(tiny(pilots={"elements": [[2, 0], [2, 2], [11, 1]], "period": 4}), "reesnet", tmp_path)


def test_label_free_modes_hide_the_pilots_in_h_sparse_too(tmp_path):
    class Checking(Gain):
        reads = ("h_sparse", "h_pilot")

        def forward(self, h_sparse, h_pilot):
            torch.testing.assert_close(h_sparse.sum(dim=(2, 3)), h_pilot.sum(dim=2))
            return self.gain * h_sparse

    learn.train(tiny(), Checking, tmp_path, epochs=1, mode="masked")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reesnet", "helena", "adafortitran"])
def test_networks_that_read_pilots_learn_from_a_pilot_mask(tmp_path, name):
    mask = np.zeros((18, 6), bool)
    mask[::3, [1, 4]] = True
    flat = 0.004 * np.exp(2j * np.pi * np.random.default_rng(0).random((60, 1, 1))) * np.ones(mask.shape)
    ds = cx.from_arrays(flat * mask, flat, axes=("sample", "subcarrier", "symbol"), pilot_mask=mask, spacing_khz=30)
    model = partial(MODELS[name], layers=1, width=16) if name == "adafortitran" else name
    conditions = {"snr": 20.0, "delay_spread": 0.0, "doppler": 0.0}
    ds = ds.assign_coords({key: ("sample", np.full(60, value)) for key, value in conditions.items()})
    trained = learn.train(ds, model, tmp_path, epochs=3, batch_size=2, learning_rate=3e-3)
    # The input is at −0.5 dB.
    assert cx.benchmark(ds, trained).table.nmse_db.item() < -6
