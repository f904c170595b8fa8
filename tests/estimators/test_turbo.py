"""Quick guards of the receiver `turbo`. `benchmarks/turbo.py` has the whole table."""

from dataclasses import replace

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.pathfinder import Pathfinder
from chanest_xr.estimators.robust_mmse import RobustMmse
from chanest_xr.estimators.turbo import Turbo
from tests.coding.slots import Slots
from tests.support import error_db, small

LOW = {"correlation": "low"}
TWO_LAYERS = {"antennas": {"tx": 2, "rx": 4} | LOW}


def slots_of(snr_db, delay_spread_ns=300, doppler_hz=300, code_rate=0.5, harq=None, **settings):
    scenario = {"profiles": "TDL-C", "snr_db": snr_db, "delay_spread_ns": delay_spread_ns, "doppler_hz": doppler_hz}
    keys = {"samples": 6, "seed": 31, "payload": "16qam", "carrier__resource_blocks": 12, "scenario": scenario}
    return Slots(small(**keys | settings), code_rate, harq=harq)


def gain_db(slots, start=Pathfinder):
    """Return the gain in mean squared error on the scored symbols, and the output."""
    observation, scored = slots.observation(), slots.grid.frame.scored
    before, output = start()(observation), Turbo()(observation)
    errors = [error_db(channel[..., scored], slots.truth[..., scored]) for channel in (before, output.channel)]
    return errors[0] - errors[1], output


@pytest.mark.parametrize(("least_db", "snr_db", "settings"), [
    (8, 14, {"doppler_hz": 3000}),
    (6, 16, {"doppler_hz": 3000, "code_rate": None}),
    (8, 14, {"pilots__superimposed": 0.1}),
    (4, 8, TWO_LAYERS),
    (4, 8, TWO_LAYERS | {"precoding": {"layers": 2, "kind": "random", "bundle": 5}}),
    (12, 16, {"doppler_hz": 444, "carrier__subcarrier_spacing_khz": 30, "dmrs__additional_positions": 0}),
    (2, 15, {"antennas": {"rx": 4} | LOW, "interferer__inr_db": 20}),
    (3, 14, {"frame__slots": 2, "carrier__resource_blocks": 4}),
    (1, 20, {"samples": 3, "carrier__resource_blocks": 4, "antennas": {"tx": 4, "rx": 4, "correlation": "medium"}}),
    (3, 14, {"samples": 1, "carrier__resource_blocks": 59}),
], ids=str)  # fmt: skip
def test_it_gains_on_best_and_delivers_as_much(least_db, snr_db, settings):
    slots = slots_of(snr_db, **settings)
    gain, output = gain_db(slots)
    assert gain > least_db
    metric = "bler" if slots.detector.transport_block else "ber"
    assert slots.score(llr=output.llr)[metric].mean() <= slots.score(Pathfinder()(slots.observation()))[metric].mean()


def test_pilots_that_best_cannot_serve_start_from_robust_mmse():
    assert gain_db(slots_of(14, pilots={"elements": [[2, 0], [11, 2]], "period": 4}), RobustMmse)[0] > 6


@pytest.mark.parametrize("cause", [
    {"delay_spread_ns": 900, "doppler_hz": 0, "receiver__timing": "first_path", "receiver__cp_fraction": 0.9},
    {"delay_spread_ns": 300, "doppler_hz": 0, "receiver__cp_fraction": 1.0},
    {"delay_spread_ns": 100, "doppler_hz": 4000},
], ids=["late paths", "early paths", "ICI"])  # fmt: skip
def test_it_cancels_the_interference_that_the_true_channel_leaves(cause):
    slots = slots_of(45, payload="64qam", code_rate=0.4, samples=3, **cause)
    output = Turbo()(slots.observation())
    assert slots.score(llr=output.llr)["ber"].mean() < 0.4 * slots.score(slots.truth)["ber"].mean()
    # The label has the whole gain of a path that the FFT window cuts.
    assert error_db(output.channel, slots.truth) < -33


def test_it_separates_layers_that_a_linear_equaliser_cannot():
    slots = slots_of(20, payload="qpsk", carrier__resource_blocks=4, antennas={"tx": 2, "rx": 1} | LOW)
    assert slots.score(slots.truth)["bler"].all()
    assert slots.score(llr=Turbo()(slots.observation()).llr)["bler"].mean() < 0.4


@pytest.mark.parametrize(("snr_db", "settings"), [
    (-8, {}),
    (0, {"doppler_hz": 5, "frame__slots": 4, "carrier__resource_blocks": 2}),
    (50, {"delay_spread_ns": 10, "doppler_hz": 0, "carrier__resource_blocks": 2, "payload": "256qam",
          "antennas": {"tx": 4, "rx": 4, "correlation": "high"}}),
    (3, {"delay_spread_ns": 1000, "carrier__resource_blocks": 1, "pilots__superimposed": 0.05, "payload": "qpsk",
         "antennas": {"tx": 4, "rx": 8}}),
    (10, {"code_rate": None, "carrier__resource_blocks": 4, "interferer__inr_db": 10, "antennas": {"tx": 2, "rx": 4}}),
], ids=str)  # fmt: skip
def test_where_the_data_tells_little_it_stays_with_best(snr_db, settings):
    assert gain_db(slots_of(snr_db, **settings))[0] > -0.2


def test_slots_ahead_and_other_labels_are_those_of_best():
    for settings, kept in [({"frame": {"slots": 1, "ahead": [1]}}, 14), ({"label": "drop_precursors"}, 0)]:
        slots = slots_of(20, samples=2, **settings)
        output = Turbo()(slots.observation())
        assert (output.channel[..., kept:] == Pathfinder()(slots.observation())[..., kept:]).all()
        assert not slots.score(llr=output.llr)["bler"].any()


def test_a_samples_answer_depends_on_neither_its_batch_nor_its_scale():
    slots = slots_of(14, samples=2, carrier__resource_blocks=4)
    together = Turbo()(slots.observation())
    alone = Slots(slots.dataset.isel(sample=[1]), 0.5).observation()
    assert (Turbo()(alone).llr[0] == together.llr[1]).all()
    for scale in (2.0**-40, 0):
        scaled = Turbo()(replace(alone, raw_pilots=scale * alone.h_pilot, raw_received=scale * alone.received))
        np.testing.assert_allclose(scaled.channel[0], scale * together.channel[1], atol=1e-3 * scale)
        assert np.isfinite(scaled.llr).all()


def test_it_is_told_nothing_and_serves_harq_by_its_name():
    dataset = slots_of(4, samples=6, carrier__resource_blocks=4, frame__slots=3).dataset
    table = cx.benchmark(dataset, ["turbo", "ls"], test=dataset, code_rate=0.5, harq=3, progress=False).table
    assert not table.side_info["turbo"] and table.throughput["turbo"] > table.throughput["ls"]


def test_what_it_cannot_serve_is_refused():
    with pytest.raises(NotApplicable, match="OTFS"):
        Turbo()(slots_of(10, samples=1, waveform="otfs").observation())
    with pytest.raises(cx.ChanestError, match="payload"):
        cx.estimate(cx.simulate(small(samples=1)), "turbo").compute()
