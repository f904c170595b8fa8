"""Scores of simulated slots."""

import pickle

import numpy as np
import pytest
from scipy.special import erfc

import chanest_xr as cx
from chanest_xr.dataset.observations import grid_of
from chanest_xr.errors import DataError
from chanest_xr.scoring.detection import Detector
from tests.coding.slots import Slots, in_white_noise, true_scores
from tests.support import small

CLEAN = {"snr_db": 60, "doppler_hz": 0, "delay_spread_ns": 10, "profiles": "TDL-A"}


@pytest.mark.parametrize("settings", [
    {"payload": "16qam"},
    {"payload": "256qam", "receiver__input": "ls", "antennas": {"tx": 2, "rx": 4}},
], ids=["one link", "two layers"])  # fmt: skip
def test_evm_does_not_rise_with_snr(settings):
    evm = []
    for snr in (2, 10, 26, 50):
        slots = Slots(small(samples=30, carrier__resource_blocks=12, scenario__snr_db=snr, **settings))
        evm.append([np.sqrt(slots.score(channel)["evm_squared"].mean()) for channel in (slots.input, slots.truth)])
    # Every SNR has the same draws. With thermal noise alone as its variance, the input's EVM would double.
    assert np.diff(evm, axis=0).max() < 0.005
    assert np.max(evm) < 1


def test_throughput_is_net_of_pilots_and_zero_for_a_lost_block():
    rates = []
    for positions in (0, 3):
        antennas, dmrs = {"tx": 2, "rx": 2}, {"additional_positions": positions}
        slots = Slots(small(samples=2, payload="qpsk", scenario=CLEAN, antennas=antennas, dmrs=dmrs), code_rate=0.5)
        scores = slots.score(slots.truth * np.array([1, -1])[:, None, None, None, None])
        assert scores["bler"].tolist() == [0, 1]
        rates.append(scores["throughput"].tolist())
    # 4 × 164 or 4 × 152 elements on two layers hold 1,312 or 1,216 bits at this rate. The table's next sizes are 1,320
    # and 1,224, and there are 4,000 slots a second.
    assert rates == [[pytest.approx(5.28), 0], [pytest.approx(4.896), 0]]


def test_a_samples_scores_depend_on_neither_its_batch_nor_its_process():
    slots = Slots(small(samples=8, payload="16qam", scenario__doppler_hz=100), code_rate=0.4)
    together = slots.score(slots.input)
    assert 0 < together["bler"].mean() < 1
    detector = pickle.loads(pickle.dumps(slots.detector))
    for row in range(8):
        alone = detector.batch({name: values[[row]] for name, values in slots.block.items()}).score(slots.input[[row]])
        assert {name: values[0] for name, values in alone.items()} == {name: together[name][row] for name in together}


def test_a_code_rate_needs_a_payload():
    dataset = cx.simulate(small())
    assert Detector.of(dataset, grid_of(dataset)) is None
    with pytest.raises(DataError, match="payload=16qam"):
        Detector.of(dataset, grid_of(dataset), 0.5)


def test_bit_errors_and_evm_in_white_noise_follow_the_closed_forms():
    scores, noise = true_scores(in_white_noise(10, samples=6, payload="16qam")), 0.1
    tail = erfc(np.array([1, 3, 5]) / np.sqrt(10 * noise)) / 2
    # Three standard errors of 48,960 symbols.
    assert scores["ber"].mean() == pytest.approx(tail @ [3, 2, -1] / 4, rel=0.03)
    assert scores["evm_squared"].mean() == pytest.approx(noise / (1 + noise), rel=0.015)


def test_blocks_decode_from_the_snr_that_sionna_needs():
    # Sionna's decoder loses 10% of these blocks at 6.5 dB, and ours with 11 iterations loses as many.
    below, above = (true_scores(in_white_noise(snr, 0.5, samples=6, payload="16qam"))["bler"] for snr in (5.7, 6.5))
    assert below.all() and not above.any()


def test_some_receive_antennas_are_scored_with_their_own_signal():
    dataset = cx.simulate(small(samples=2, payload="qpsk", scenario=CLEAN, antennas={"rx": 3, "correlation": "low"}))
    slots = Slots(dataset.isel(channel=dataset.rx > 0))
    assert not slots.score(slots.truth)["ber"].any()


@pytest.mark.parametrize(("payload", "antennas", "ber", "evm_squared"), [
    ("64qam", {}, 0.358681, 0.617876),
    ("16qam", {"tx": 2, "rx": 4, "correlation": "low"}, 0.269391, 0.522037),
    ("qpsk", {"tx": 4, "rx": 4, "correlation": "high"}, 0.363891, 0.895527),
])  # fmt: skip
def test_bit_errors_and_evm_keep_the_values_that_old_results_hold(payload, antennas, ber, evm_squared):
    """These are from release 0.2.0, whose results can be merged with new ones."""
    slots = Slots(small(samples=20, carrier__resource_blocks=12, payload=payload, antennas=antennas))
    scores = slots.score(slots.input)
    assert (scores["ber"].mean(), scores["evm_squared"].mean()) == pytest.approx((ber, evm_squared), rel=1e-4)
