"""Samples of several slots: slot by slot, prediction, HARQ and OTFS."""

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError
from chanest_xr.reporting.benchmark_figures import error_by_horizon
from tests.scoring.estimators import Accumulating, Scaled, halved
from tests.support import small

ALL_TEST = {"train": 0, "validation": 0, "test": 1}
SNR = "scenario.snr_db"


def narrow(**keys):
    return small(**{"carrier__resource_blocks": 2, "samples": 40, "scenario__doppler_hz": 200} | keys)


def db(values):
    return 10 * np.log10(values)


def test_a_one_slot_estimator_holds_its_last_value_and_only_the_slots_ahead_are_scored():
    frame = {"slots": 2, "step": 2, "ahead": [1, 4]}
    ds = cx.simulate(narrow(frame=frame, allocation={"first_symbol": 1, "symbols": 12}, split=ALL_TEST))
    buffer = np.zeros((32, 1, 1, 24, 14), np.complex64)

    def ramp(observation):
        """It reuses its buffer, and its last symbols differ."""
        return np.multiply(observation.h_input, np.linspace(1, 0.5, 14), out=buffer[: len(observation)])

    ramp.flops = 5
    results = cx.benchmark(ds, [ramp, Scaled(0.5, whole_frame=True, flops=5)])
    h_input, truth = (ds.chanest.complex(name).values[:, 0, 0].reshape(40, 24, 4, 14) for name in ("h_input", "h_true"))
    estimate = h_input * np.linspace(1, 0.5, 14)
    estimate[:, :, 2:] = estimate[:, :, 1, 12, None, None]
    errors, powers = (np.abs(values[..., 1:13]) ** 2 for values in (estimate - truth, truth))

    expected = errors[:, :, 2:].sum((1, 2, 3)) / powers[:, :, 2:].sum((1, 2, 3))
    np.testing.assert_allclose(results.per_sample.nmse.sel(estimator="ramp"), expected, rtol=1e-4)
    by = {axis: results.by(axis).sel(estimator="ramp") for axis in ("slot", "symbol", "subcarrier")}
    assert by["slot"].slot.values.tolist() == [0, 2, 3, 6]
    np.testing.assert_allclose(by["slot"], db(np.mean(errors.sum((1, 3)) / powers.sum((1, 3)), axis=0)), atol=1e-3)
    pooled = results.by("slot", "nmse_pooled_db").sel(estimator="ramp")
    np.testing.assert_allclose(pooled, db(errors.sum((0, 1, 3)) / powers.sum((0, 1, 3))), atol=1e-3)
    by_symbol = by["symbol"].values.reshape(4, 14)
    expected = np.mean(errors.mean(1) / powers.mean((1, 3))[..., None], axis=0)
    np.testing.assert_allclose(by_symbol[:, 1:13], db(expected), atol=1e-3)
    assert np.isnan(by_symbol[:, [0, 13]]).all()
    expected = np.mean(errors.mean((2, 3)) / powers.mean((1, 2, 3))[:, None], axis=0)
    np.testing.assert_allclose(by["subcarrier"], db(expected), atol=1e-3)
    with pytest.raises(DataError, match="no wins by slot"):
        results.by("slot", "wins")

    assert "ramp: applied slot by slot, holding its last value." in results.caption and "Scaled" not in results.caption
    assert results.table.flops.to_dict() == {"ramp": 10, "Scaled": 5}
    line = error_by_horizon(results, estimators=["ramp"]).axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), np.transpose([[0, 1, 4], by["slot"][1:]]))
    applied = cx.estimate(ds.isel(sample=slice(8)), ramp).values
    np.testing.assert_allclose(applied[:, :, 0].T, estimate[:8].real.reshape(8, 24, 56).mT, atol=1e-5)


def test_a_one_slot_estimator_is_fitted_on_each_received_slot():
    class Watching(Accumulating):
        def fit(self, batches):
            super().fit(batches)
            self.slots = [observation.grid.frame.slots for observation, _ in batches]
            assert len(self.slots) == len(batches)

    ds = cx.simulate(narrow(frame={"slots": 3, "step": 4, "ahead": [1]}))
    fitted = cx.fit(Watching, ds)
    assert fitted.estimator.seen == 3 * 32 and fitted.estimator.slots == [(0,), (4,), (8,)]
    train = ds.chanest.sel(split="train").chanest
    h_input, truth = (train.complex(name).values[..., :42] for name in ("h_input", "h_true"))
    assert fitted.estimator.sums[0] == pytest.approx(np.vdot(h_input, truth), rel=1e-3)
    for other in (narrow(seed=1), narrow(seed=1, frame={"slots": 2})):
        assert not cx.benchmark(other, fitted).errors


def test_with_harq_a_try_sees_no_later_slot_and_throughput_is_pooled():
    def mean_so_far(observation):
        by_slot = observation.h_input.reshape(*observation.h_input.shape[:-1], -1, 14)
        return np.tile(by_slot.mean(axis=-2), by_slot.shape[-2])

    mean_so_far.whole_frame = True
    ds = cx.simulate(narrow(frame={"slots": 3}, payload="qpsk", scenario__snr_db=[-3, 9], split=ALL_TEST))
    results = cx.benchmark(ds, [mean_so_far, halved], code_rate=0.5, harq=3)
    h_input, truth = (ds.chanest.complex(name).values.reshape(40, 24, 3, 14) for name in ("h_input", "h_true"))
    causal = np.cumsum(h_input, axis=2) / np.arange(1, 4)[:, None]
    expected = np.sum(abs(causal - truth) ** 2, axis=(1, 2, 3)) / np.sum(abs(truth) ** 2, axis=(1, 2, 3))
    scores, row = results.per_sample.sel(estimator="mean_so_far"), results.table.loc["mean_so_far"]
    np.testing.assert_allclose(scores.nmse, expected, rtol=1e-4)

    blocks_a_slot = (1 - scores.residual_bler).sum().item() / scores.slots_used.sum().item()
    assert 0 < row.residual_bler < row.bler and row.throughput_share == pytest.approx(blocks_a_slot)
    assert row.throughput == pytest.approx(blocks_a_slot * scores.throughput.max().item())
    assert row.throughput < 0.9 * scores.throughput.mean() and "HARQ has up to 3 tries" in results.caption
    with pytest.raises(DataError, match="HARQ tries 0 and 3"):
        cx.Results.merge([results, cx.benchmark(ds, "ls", code_rate=0.5)])


def test_harq_reaches_a_share_of_the_peak_at_a_lower_snr():
    recipe = small(frame={"slots": 2}, scenario={"profiles": "AWGN"})
    curves = cx.sweep(recipe, "ls", over={"harq": [1, 2], SNR: range(-4, 4)}, samples=4, mcs=7)
    snr_db = curves.snr_at_throughput(0.3).xs("(true channel)", level="estimator")
    # Two tries of QPSK at rate ½ are a code of rate ¼, which needs over 3 dB less.
    assert 2 < snr_db[1] - snr_db[2] < 5


def test_one_sweep_compares_the_waveforms_with_their_overheads():
    recipe = small(
        frame={"slots": 2}, payload="qpsk", dmrs__additional_positions=1, scenario={"profiles": "AWGN", "snr_db": 30}
    )
    over = {"waveform": ["ofdm", "otfs"], "otfs.guard_ns": [1000]}
    curves = cx.sweep(recipe, Scaled(1.0), over=over, samples=2, code_rate=0.5)
    # A bit an element, in slots of 0.25 ms. DM-RS takes 48 elements. The pilot's guard is 3 delay bins a side.
    expected = np.array([48 * 14 - 48, (48 - 7) * 14]) / 250
    np.testing.assert_allclose(curves.table.throughput, expected, rtol=0.04)
    assert curves.table.note.tolist() == ["applied slot by slot", ""]
