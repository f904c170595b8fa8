"""The filter that `robust_mmse` and `lmmse` share, against the textbook formula on the received elements."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg

from chanest_xr.estimators.protocol import Grid
from chanest_xr.estimators.robust_mmse import flat_profile
from chanest_xr.estimators.wiener import SeparableModel, WienerFilter, frequency_windows
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import MaskedPilots
from tests.support import error_db, recipe

ELEMENTS = {"elements": [[2, 0], [5, 1], [5, 4], [11, 2]], "period": 6}
PRECODED = {"antennas__tx": 4, "precoding": {"layers": 2, "bundle": 1}}


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5


def grid_of(frame):
    return Grid(*frame.shape[::-1], 1, frame.layers, frame, interference=False)


def textbook(frame, received, across_time, across_frequency, noise):
    """Return (layer, subcarrier, symbol) from the received grid (symbol, subcarrier), for independent layers."""
    symbols, subcarriers = (axis.ravel() for axis in np.indices(frame.shape))
    covariance = np.kron(across_time, across_frequency)
    if frame.precoding:
        blocks = subcarriers // frame.precoding.bundle + 100 * (symbols // 14) * (not frame.ahead)
        covariance *= blocks[:, None] == blocks
    at = np.flatnonzero(frame.known.any(axis=0))
    sent = frame.known.reshape(frame.layers, -1)[:, at].astype(complex)
    disturbance = np.eye(len(at))
    if frame.waveform == "otfs":
        spread = frame.spread(np.diag(frame.data_amplitude.ravel()).reshape(-1, *frame.shape).astype(complex))
        data = spread.reshape(len(spread), -1)
        disturbance = disturbance + frame.layers * covariance * (data.T @ data.conj())
    among = covariance[np.ix_(at, at)] * (sent.T @ sent.conj()) + noise * disturbance
    estimate = covariance[:, at] @ (sent.conj() * np.linalg.solve(among, received.ravel()[at])).T
    return estimate.reshape(*frame.shape, -1).T


@pytest.mark.parametrize("settings", [
    {},
    {"antennas__tx": 3, "dmrs": {"type": 1, "additional_positions": 2, "groups_without_data": 2}},
    {"antennas__tx": 2, "pilots": {"symbols": [3, 9], "subcarrier_step": 5, "boost_db": 3}},
    {"antennas__tx": 2, "pilots": ELEMENTS, "frame": {"slots": 2, "step": 2, "ahead": [1]}},
    PRECODED | {"frame": {"slots": 2}, "allocation": {"first_symbol": 2, "symbols": 10}},
    PRECODED | {"frame": {"slots": 2, "ahead": [2]}, "pilots": ELEMENTS},
    {"antennas__tx": 2, "waveform": "otfs", "otfs": {"guard_ns": 2000}, "payload": "qpsk"},
])  # fmt: skip
def test_in_one_window_it_is_the_textbook_filter(settings):
    frame = recipe(carrier__resource_blocks=2, **settings).sent_frame
    lags = np.subtract.outer(frame.symbol_numbers, frame.symbol_numbers)
    across_time = np.sinc(0.03 * lags) * np.exp(0.04j * lags)
    across_frequency = scipy.linalg.toeplitz(1 / (1 + 0.1j * np.arange(24)))
    received = gaussian(*frame.shape)
    h_pilot = received[frame.pilot_symbols, frame.pilot_subcarriers] / frame.pilot_values

    model = SeparableModel(
        grid_of(frame), frequency_windows(frame, 2, 0), across_time, lambda k, m: across_frequency[np.ix_(k, m)]
    )
    estimate = model.synthesise(model.analyse(h_pilot[None, None])[0], np.array([0.1 / frame.pilots.amplitude**2]))

    # Single precision leaves about −120 dB.
    assert error_db(estimate[0, 0].swapaxes(1, 2), textbook(frame, received, across_time, across_frequency, 0.1)) < -100


def test_it_finds_the_model_and_the_noise_of_each_sample():
    frame = recipe(carrier__resource_blocks=30).sent_frame
    flat = [partial(flat_profile, span) for span in (0.005, 0.08)]
    models = [SeparableModel(grid_of(frame), frequency_windows(frame, 30, 0), np.ones((14, 14)), each) for each in flat]
    spans, noises = np.array([0.08, 0.005, 0.08]), np.array([1e-4, 0.1, 0.01])
    delays = spans[:, None] * np.linspace(-0.5, 0.5, 100)
    channels = np.einsum("sp,spk->sk", gaussian(3, 100) / 10, np.exp(2j * np.pi * delays[..., None] * np.arange(360)))
    h_pilot = channels[:, None, frame.pilot_subcarriers] + noises[:, None, None, None] ** 0.5 * gaussian(3, 1, 1, 240)

    for sample, estimate in enumerate(WienerFilter(models)(h_pilot)):
        model = models[int(spans[sample] > 0.01)]
        told = model.synthesise(model.analyse(h_pilot[[sample]])[0], noises[[sample]])[0].swapaxes(-1, -2)
        assert error_db(estimate, told) < error_db(told, channels[sample, :, None] * np.ones((1, 1, 1, 14))) - 10


@pytest.mark.parametrize(("shape", "density"), [((1, 53), 0.3), ((37, 1), 0.3), ((300, 61), 0.2), ((9, 200), 0.01)])
def test_windows_cover_any_mask(shape, density):
    frame = Frame(MaskedPilots.of(np.random.default_rng(1).random(shape) < density, 30, layers=2))
    windows = frequency_windows(frame, 2, 1)
    model = SeparableModel(grid_of(frame), windows, np.ones((shape[0],) * 2), partial(flat_profile, 0))
    gains = np.array([[2j], [-1]])
    estimate = WienerFilter([model])(gains * np.ones((1, 1, 2, len(frame.pilot_symbols))))
    np.testing.assert_allclose(estimate, np.broadcast_to(gains[..., None], (1, 1, 2, *shape[::-1])), atol=1e-4)
