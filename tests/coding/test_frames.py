"""Detection under every kind of frame: other pilots, an interferer, several slots, HARQ and OTFS."""

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError
from chanest_xr.phy.whitening import Whitener
from tests.coding.slots import Slots, in_white_noise, true_scores
from tests.support import recipe, small

LOW = {"correlation": "low"}
URBAN = {"profiles": "TDL-C", "delay_spread_ns": 300, "doppler_hz": 100}


@pytest.mark.parametrize(("settings", "elements", "data_power"), [
    ({"pilots": {"superimposed": 0.3}}, 168, 0.7),
    ({"pilots": {"symbols": [2], "subcarrier_step": 4, "boost_db": 6}}, 165, 1),
    ({"pilots": {"elements": [[2, 0], [11, 2]], "period": 4}}, 162, 1),
    ({"dmrs": {"groups_without_data": 3}, "allocation": {"first_symbol": 2, "symbols": 10}}, 96, 1),
    ({"frame": {"slots": 2, "step": 3, "ahead": [1]}}, 160, 1),
], ids=str)  # fmt: skip
def test_any_pilots_leave_the_data_its_own_snr_and_elements(settings, elements, data_power):
    slots = in_white_noise(10, 0.5, samples=4, payload="qpsk", carrier__resource_blocks=20, **settings)
    scores, block = true_scores(slots), slots.detector.transport_block
    # Three standard errors of at least 7,680 symbols.
    assert scores["evm_squared"].mean() == pytest.approx(0.1 / (data_power + 0.1), rel=0.035)
    assert block.elements == 20 * elements
    assert scores["throughput"] == pytest.approx(block.size * 4000 / 1e6)


def test_superimposed_pilots_are_removed_with_the_estimate_that_is_given():
    slots = in_white_noise(60, samples=1, payload="qpsk", pilots={"superimposed": 0.5})
    # With y = p + d and the estimate 1.1, the data comes out as (d − 0.1·p)/1.1. Removing the true pilots gives half.
    assert slots.score(1.1 * slots.truth)["evm_squared"] == pytest.approx(2 * (0.1 / 1.1) ** 2, rel=0.2)


def test_an_estimate_that_reproduces_boosted_pilots_is_trusted_more():
    for boost_db, variance in [(0, 2.0), (6, 1.25)]:
        pilots = {"symbols": [2, 11], "subcarrier_step": 2, "boost_db": boost_db}
        slots = in_white_noise(0, samples=1, payload="qpsk", pilots=pilots)
        observation = slots.observation()
        estimate = np.where(slots.grid.known != 0, observation.h_sparse, 1)
        llr = cx.detect(observation, estimate, 0)[0, 0, :, 5, 0]
        np.testing.assert_allclose(llr, 8**0.5 * observation.received[0, 0, :, 5].real / variance, rtol=0.01, atol=1e-3)


def test_eight_layers_of_1024qam_are_delivered():
    scenario, antennas = URBAN | {"snr_db": 45, "doppler_hz": 0}, {"tx": 8, "rx": 16} | LOW
    made = small(samples=2, payload="1024qam", scenario=scenario, antennas=antennas, dmrs__length=2, interference=False)
    assert not true_scores(Slots(made, 0.8))["bler"].any()


def with_interferer(snr_db, inr_db, **settings):
    scenario, antennas = URBAN | {"snr_db": snr_db}, {"rx": 4} | LOW
    keys = {"carrier__subcarrier_spacing_khz": 30, "antennas": antennas, "interferer__inr_db": inr_db} | settings
    return cx.simulate(small(payload="16qam", scenario=scenario, **keys)).compute()


@pytest.mark.parametrize("settings", [{}, {"pilots": {"superimposed": 0.1}}, {"frame__slots": 2}], ids=str)
def test_irc_loses_under_a_quarter_of_the_blocks_that_mmse_loses(settings):
    dataset = with_interferer(15, 20, samples=30, **settings)
    irc, mmse = (true_scores(Slots(dataset, 0.5, equalizer=kind))["bler"].mean() for kind in (None, "mmse"))
    assert mmse > 0.7 and irc < mmse / 4


def test_irc_costs_nothing_without_interference():
    dataset = with_interferer(3, -20)
    irc, mmse = (true_scores(Slots(dataset, equalizer=kind))["evm_squared"].mean() for kind in ("irc", "mmse"))
    # Whitening by the measured covariance as it is would cost 10% or more.
    assert irc == pytest.approx(mmse, rel=0.02)


def test_irc_measures_each_bundle_alone():
    frame = small(antennas__tx=2, precoding={"layers": 1, "kind": "random", "bundle": 2}).sent_frame
    residuals = np.zeros((1, *frame.shape))
    residuals[..., 12:24] = 1
    covariances = Whitener(frame, np.ones(frame.shape), neighbour_weight=0.25).covariances(residuals)
    assert covariances.ravel() == pytest.approx([0.2, 0.8, 0, 0])


def test_each_slot_carries_a_block_of_its_own():
    slots = in_white_noise(20, 0.5, samples=2, payload="qpsk", carrier__resource_blocks=4, frame={"slots": 4})
    channel = slots.truth.copy()
    channel[1, ..., 14:28] *= -1
    scores = slots.score(channel)
    assert scores["bler"].tolist() == [0, 0.25] and scores["slots_used"].tolist() == [4, 4]
    assert scores["throughput"] == pytest.approx(slots.detector.peak_throughput * np.array([1, 0.75]))
    observation = slots.observation()
    assert observation.decoder(cx.detect(observation, channel, 20))[1].tolist() == [True, False]
    for place, passed in [(1, [True, False]), (2, [True, True])]:
        one = observation.of_slots([place])
        assert one.decoder(cx.detect(one, channel[..., 14 * place : 14 * place + 14], 20))[1].tolist() == passed


def test_harq_tries_until_the_block_decodes():
    # QPSK carries 1.3 bits a symbol from about 3 dB, and each further try halves, thirds or quarters the rate.
    settings = {"samples": 3, "payload": "qpsk", "carrier__resource_blocks": 12, "frame": {"slots": 5}}
    for snr_db, tries, delivered in [(5, 1, 1), (0.5, 2, 1), (-2.6, 3, 1), (-4.1, 4, 1), (-7, 4, 0)]:
        slots = in_white_noise(snr_db, 0.65, harq=4, **settings)
        scores = {name: set(values) for name, values in true_scores(slots).items()}
        assert (scores["slots_used"], scores["bler"], scores["residual_bler"]) == (
            {tries},
            {tries > 1},
            {1 - delivered},
        )
        assert scores["throughput"] == {slots.detector.peak_throughput * delivered / tries}
        assert slots.observation().decoder.redundancy_versions == (0, 2, 3, 1, 0)
        for count in range(1, 5):
            so_far = slots.observation().of_slots(range(count))
            _, passed = so_far.decoder(cx.detect(so_far, slots.truth[..., : 14 * count], snr_db))
            assert set(passed) == {delivered and count >= tries}


@pytest.mark.parametrize(("settings", "code_rate", "harq", "cause"), [
    ({}, 0.5, 2, "frame.slots is 1"), ({"frame__slots": 2}, None, 2, "code_rate or mcs"), ({}, 0.5, 0, "from 1"),
    ({}, 0.5, 1.5, "whole number"), ({"frame": {"slots": 2, "ahead": [1]}}, 0.5, 2, "frame.ahead"),
    ({"frame__slots": 2, "waveform": "otfs"}, 0.5, 2, "otfs"),
])  # fmt: skip
def test_harq_that_a_frame_cannot_serve_is_refused(settings, code_rate, harq, cause):
    with pytest.raises(DataError, match=cause):
        Slots(small(samples=1, payload="qpsk", **settings), code_rate, harq=harq)


def in_eva(waveform, **settings):
    scenario = {"profiles": "EVA", "snr_db": 20, "doppler_hz": 300}
    carrier = {"subcarrier_spacing_khz": 15, "resource_blocks": 12}
    return Slots(recipe(payload="qpsk", waveform=waveform, scenario=scenario, carrier=carrier, **settings), 0.5)


@pytest.mark.parametrize("antennas", [{}, {"tx": 2, "rx": 2} | LOW], ids=["one layer", "two layers"])
def test_otfs_has_the_mean_of_all_elements_lmmse_errors(antennas):
    slots = in_eva("otfs", samples=12, frame__slots=2, interference=False, antennas=antennas)
    h = slots.truth.transpose(0, 3, 4, 1, 2) * slots.grid.data_amplitude.max()
    errors = np.linalg.inv(np.eye(slots.grid.tx) + 100 * h.conj().mT @ h)
    scores = true_scores(slots)
    # The errors are correlated, which leaves a sample about 5% of scatter. The guard takes a little of them.
    assert scores["evm_squared"] == pytest.approx(np.einsum("nkstt->nkst", errors).real.mean(axis=(1, 2, 3)), rel=0.2)
    assert scores["evm_squared"].mean() == pytest.approx(np.einsum("nkstt->nkst", errors).real.mean(), rel=0.05)
    # One block takes both slots, of a millisecond each.
    assert (scores["slots_used"] == 2).all() and not scores["bler"].any()
    assert scores["throughput"] == pytest.approx(slots.detector.transport_block.size / 2000)


def test_otfs_llrs_are_on_the_delay_doppler_grid_and_as_sure_as_they_should_be():
    slots = in_eva("otfs", samples=12, scenario__snr_db=6, interference=False)
    llr = cx.detect(slots.observation(), slots.truth, 6)
    assert ((llr != 0) == (slots.grid.data_amplitude > 0)[..., None]).all()
    expected = np.mean(1 / (1 + np.exp(np.abs(llr[llr != 0]))))
    assert slots.score(llr=llr)["ber"].mean() == pytest.approx(expected, rel=0.05)


def test_otfs_has_under_a_quarter_of_ofdms_bit_errors_in_eva():
    otfs, ofdm = (true_scores(in_eva(waveform, samples=60))["ber"].mean() for waveform in ("otfs", "ofdm"))
    assert otfs < ofdm / 4
