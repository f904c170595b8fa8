import numpy as np
import pytest
import scipy.signal

import chanest_xr as cx
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.autoregressive import Autoregressive, burg
from chanest_xr.estimators.protocol import Grid, Observation
from tests.support import error_db, recipe, small


def test_burg_finds_the_model_that_made_the_series():
    denominator = np.poly([0.9j, 0.7, -0.3 - 0.5j])
    noise = np.random.default_rng(0).normal(size=(4000, 200, 2)) @ [1, 1j]
    series = scipy.signal.lfilter([1], denominator, noise)[:, -12:]
    np.testing.assert_allclose(burg(series.T @ series.conj(), 4), [*-denominator[1:], 0], atol=0.02)


def tones(frame):
    """Two paths that turn at their own rates, without noise."""
    gains = np.exp(2j * np.pi * np.outer([0.0021, -0.0013], frame.symbol_numbers))
    h_true = np.complex64(np.exp(1j * np.outer(np.arange(48), [0.05, -0.04])) @ gains)[None, None, None]
    h_pilot = h_true[:, :, 0, frame.pilot_subcarriers, frame.pilot_symbols]
    return Observation(Grid(48, frame.shape[0], 1, 1, frame), h_true, h_pilot), h_true


def test_it_predicts_tones_at_every_symbol_between_its_steps():
    observation, h_true = tones(small(frame={"slots": 8, "step": 4, "ahead": [1, 6, 19]}).sent_frame)
    estimate = Autoregressive()(observation)
    # Being half a slot late would leave −22 dB.
    assert error_db(estimate[..., 112:], h_true[..., 112:]) < -30
    assert error_db(estimate[..., :112], h_true[..., :112]) < -30


def test_on_fading_it_beats_holding_the_last_value():
    made = recipe("chanest_fr3_prediction", samples=40, split={"train": 0, "validation": 0, "test": 1})
    table = cx.benchmark(made, ["autoregressive", "robust_mmse"]).table
    assert table.nmse_db["autoregressive"] < min(table.nmse_db["robust_mmse"] - 3, -2)
    assert table.flops["autoregressive"] > table.flops["robust_mmse"]


@pytest.mark.parametrize("frame", [{"slots": 4}, {"ahead": [1]}])
def test_it_needs_slots_to_learn_from_and_slots_to_predict(frame):
    with pytest.raises(NotApplicable, match="it predicts"):
        Autoregressive()(tones(small(frame=frame).sent_frame)[0])
