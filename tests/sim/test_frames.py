"""Several slots a sample, allocations, OTFS and the interferer, against what is known of them."""

import numpy as np
import pytest
from scipy.special import j0

import chanest_xr as cx
from chanest_xr.sim.impairments import IN_TIME
from chanest_xr.sim.scenarios import draw_scenarios
from tests.support import draw_paths, error_db, recipe, small

FLAT = {"name": "flat", "delays": [0], "powers_db": [0]}


def values(made, name):
    return cx.simulate(made).chanest.complex(name).to_numpy()


@pytest.mark.parametrize("doppler", [0, 30, 400, 5000, 30000])
@pytest.mark.parametrize("frame", [{"slots": 2}, {"slots": 32, "step": 7}, {"slots": 4, "ahead": [300]}])
def test_every_sample_has_jakes_autocorrelation_at_every_lag(frame, doppler):
    made = small(samples=1, frame=frame, scenario={"profiles": FLAT, "doppler_hz": doppler})
    # The rays have independent Gaussian amplitudes of equal power, so their shifts decide the process.
    shifts_hz = draw_paths(made, draw_scenarios(made)).shifts.ravel() * made.numerology.sample_rate_hz
    lags = np.linspace(0, np.ptp(cx.simulate(made).time.values), 500)
    found = np.exp(2j * np.pi * np.outer(lags, shifts_hz)).mean(axis=1)
    np.testing.assert_allclose(found, j0(2 * np.pi * doppler * lags), atol=1e-5)


def test_labels_have_that_autocorrelation_and_are_no_easier_to_predict():
    scenario = {"profiles": FLAT, "doppler_hz": 5000}
    made = recipe(samples=1500, carrier__resource_blocks=1, frame={"slots": 2, "ahead": [1]}, scenario=scenario)
    h, times = values(made, "h_true")[:, 0, 0, 0], cx.simulate(made).time.values
    covariance = j0(2 * np.pi * 5000 * np.subtract.outer(times, times))
    np.testing.assert_allclose(h.T @ h.conj() / len(h), covariance, atol=0.09)

    past, last = h[:, :28] + np.random.default_rng(0).normal(0, 0.01, (len(h), 28)), h[:, -1]
    fitted = error_db(past @ np.linalg.lstsq(past, last)[0], last)
    allowed = 1 - covariance[-1, :28] @ np.linalg.solve(covariance[:28, :28] + 1e-4 * np.eye(28), covariance[-1, :28])
    assert fitted == pytest.approx(10 * np.log10(allowed), abs=0.4)


def test_a_frame_s_coordinates():
    ds = cx.simulate(small(frame={"slots": 4, "step": 4, "ahead": [1, 8]}, payload="qpsk", samples=2)).compute()
    assert ds.slot.values[::14].tolist() == [0, 4, 8, 12, 13, 20]
    assert ds.symbol.values.tolist() == list(range(84))
    assert np.unique(ds.pilot_symbol).tolist() == [2, 11, 16, 25, 30, 39, 44, 53]
    # Two slots at 60 kHz last half a millisecond.
    assert float(ds.time[70] - ds.time[0]) == pytest.approx(5e-3)
    assert (ds.h_input[:, 56:] == ds.h_input[:, 55]).all()
    assert not ds.y_received[:, 56:].any() and not ds.x_sent[:, 56:].any()


@pytest.mark.parametrize("profile", ["CDL-A", "UMa"])
def test_the_first_slot_of_a_frame_is_the_sample_of_one_slot(profile):
    settings = {"samples": 4, "scenario__profiles": profile, "receiver__timing": "first_path", "payload": "qpsk"}
    for name in ("h_true", "y_received"):
        in_frame = values(small(frame__slots=3, **settings), name)
        assert error_db(in_frame[..., :14], values(small(**settings), name)) < -100


@pytest.mark.parametrize("settings", [
    {},
    {"dmrs__groups_without_data": 3, "allocation": {"first_symbol": 2, "symbols": 10}},
    {"pilots": {"superimposed": 0.2}},
    {"pilots": {"elements": [[2, 0], [11, 2]], "period": 4, "boost_db": 3}},
    {"waveform": "otfs", "otfs__guard_ns": 1000},
])  # fmt: skip
def test_what_is_sent_is_the_known_part_and_unit_data(settings):
    made = small(samples=20, antennas__tx=2, frame__slots=2, payload="qpsk", **settings)
    frame, sent = made.sent_frame, values(made, "x_sent").swapaxes(2, 3)
    data = frame.data_of(sent)
    has_data = np.broadcast_to(frame.data_amplitude > 0, data.shape)
    np.testing.assert_allclose(abs(data.real), has_data / 2**0.5, atol=1e-4)
    assert error_db(frame.known + frame.spread(frame.data_amplitude * data), sent) < -100


def test_otfs_spends_its_share_on_one_pilot_and_keeps_the_guard_empty():
    made = recipe("chanest_fr3_otfs", samples=1)
    sent = values(made, "x_sent")[0, 0]
    powers = abs(np.fft.fft(np.fft.ifft(sent, axis=0, norm="ortho"), norm="ortho")) ** 2
    assert powers.mean() == pytest.approx(1, 1e-4)
    assert powers.max() / powers.sum() == pytest.approx(0.2, 1e-4)
    # 3 µs are 25.9 delay bins of 24 blocks at 30 kHz.
    guard = powers[np.arange(-26, 27)]
    assert np.count_nonzero(guard > 1e-6) == 1 and powers[27:-26].min() > 0.5


@pytest.mark.parametrize("profile", ["TDL-C", "CDL-B"])
def test_the_interferer_has_its_power_and_its_own_fading(profile):
    settings = {"samples": 400, "antennas__rx": 2, "payload": "qpsk", "interference": False}
    settings["scenario"] = {"profiles": profile, "snr_db": 10}
    quiet, heard = small(**settings), small(interferer={"inr_db": 7, "layers": 2}, **settings)
    theirs = (values(heard, "y_received") - values(quiet, "y_received"))[..., 5]
    assert 10 * np.log10(np.mean(abs(theirs) ** 2)) == pytest.approx(7 - 10, abs=0.3)
    ours = values(quiet, "h_true")
    assert error_db(values(heard, "h_true"), ours) < -100
    powers = [np.mean(abs(tensor.reshape(400, -1)) ** 2, axis=1) for tensor in (ours, theirs)]
    assert abs(np.corrcoef(powers)[0, 1]) < 0.15
    assert (cx.simulate(heard).inr == 7).all()


def test_awgn_has_a_gain_of_one():
    made = small(scenario={"profiles": "AWGN", "snr_db": 10}, antennas__rx=2)
    np.testing.assert_allclose(values(made, "h_true"), 1, atol=1e-6)
    assert np.var(values(made, "h_pilot")) == pytest.approx(0.1, 0.05)


@pytest.mark.parametrize("interference", [True, False])
def test_an_impairment_in_time_is_one_function(monkeypatch, interference):
    settings = {
        "samples": 3,
        "scenario__snr_db": 300,
        "impairments__timing_error_samples": 1,
        "interference": interference,
    }
    plain = values(small(**settings), "h_pilot")
    monkeypatch.setitem(IN_TIME, "timing_error", lambda waveforms, times, scenarios: 2j * waveforms)
    assert error_db(values(small(name="impaired", **settings), "h_pilot"), 2j * plain) < -75
