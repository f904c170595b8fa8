"""Estimators that return LLRs, use the decoder, or name their axes."""

import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.errors import EstimatorError
from chanest_xr.reporting import benchmark_figures, score_tables
from tests.scoring.estimators import halved
from tests.support import small

ALL_TEST = {"train": 0, "validation": 0, "test": 1}
CHANNEL_AXES = ("sample", "rx", "tx", "subcarrier", "symbol")


class Qpsk:
    """Matched filtering with the input, whose real and imaginary parts carry a bit each (TS 38.211, 5.1.3)."""

    needs_received = True

    def __init__(self, sign=1, with_channel=False):
        self.sign, self.with_channel = sign, with_channel

    def __call__(self, observation):
        matched = np.sum(observation.h_input.conj() * observation.received[:, :, None], axis=1)
        llr = self.sign * 8 * np.stack([matched.real, matched.imag], axis=-1)
        llr[:, :, observation.grid.data_amplitude == 0] = np.nan
        return cx.Output(observation.h_input if self.with_channel else None, llr)


@pytest.fixture(scope="module")
def loaded():
    return cx.simulate(
        small(samples=20, payload="qpsk", split=ALL_TEST, scenario={"snr_db": [3, 15], "doppler_hz": 50})
    )


def test_llrs_are_scored_beside_channels(loaded):
    results = cx.benchmark(loaded, {"halved": halved, "llr": Qpsk(), "both": Qpsk(with_channel=True)}, code_rate=0.3)
    scores, table = results.per_sample, results.table
    for name in ("llr", "both"):
        # On one link, the equaliser decides QPSK by the same signs.
        np.testing.assert_allclose(scores.ber.sel(estimator=name), scores.input_ber, atol=1e-3)
    assert table.loc["llr", ["nmse_db", "gain_low_db", "wins", "evm"]].isna().all() and table.gain_db["both"] == 0
    assert table.wins.sum() == 1 and table.bler.is_monotonic_increasing and 0 < table.bler["llr"] < 0.6
    assert results.by("snr").sel(estimator="llr").isnull().all() and not results.warnings
    assert len(score_tables.overview(results)) > 5
    for draw in (benchmark_figures.nmse_distribution, benchmark_figures.predictions, benchmark_figures.wins_by_snr):
        draw(results)
    with pytest.raises(EstimatorError, match="only LLRs"):
        cx.estimate(loaded, Qpsk()).compute()


def test_the_wrong_sign_keeps_its_row_and_is_named(loaded):
    with pytest.warns(UserWarning, match="Qpsk gets over 60% of the bits wrong, so check its sign"):
        assert cx.benchmark(loaded, Qpsk(sign=-1)).table.ber.item() > 0.8
    with pytest.warns(UserWarning, match="sign"):
        curves = cx.sweep(small(payload="qpsk"), Qpsk(sign=-1), over={"scenario.snr_db": [10, 20]}, samples=4)
    assert "Sionna" in repr(curves) and not curves.errors
    assert "Qpsk" in [line.get_label() for line in curves.plot("ber").axes[0].lines]
    assert "Qpsk" not in [line.get_label() for line in curves.plot("nmse_db").axes[0].lines]


def test_the_decoder_comes_with_a_code_rate(loaded):
    passed = []

    class Decoding(Qpsk):
        def __call__(self, observation):
            output = super().__call__(observation)
            passed.extend(np.ravel(observation.decoder(output.llr)[1]) if observation.decoder else [None])
            return output

    scores = cx.benchmark(loaded, Decoding(), code_rate=0.3).per_sample
    assert passed[:20] == (scores.bler.values[0] == 0).tolist()
    passed.clear()
    assert not cx.benchmark(loaded, Decoding()).errors and set(passed) == {None}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda shape: cx.Output(), "neither"),
        (lambda shape: cx.Output(llr=np.zeros(shape[:-1])), r"\(sample, layer, subcarrier, symbol, bit\) is"),
        (lambda shape: cx.Output(llr=np.zeros(shape, bool)), "not real numbers"),
        (lambda shape: cx.Output(llr=np.full(shape, np.nan)), "NaN among the LLRs"),
    ],
)
def test_llrs_that_cannot_be_meant_are_refused(loaded, answer, cause):
    with pytest.warns(UserWarning, match=cause):
        assert not cx.benchmark(loaded, lambda observation: answer((len(observation), 1, 48, 14, 2))).rows


def test_an_answer_with_named_axes_is_taken_by_its_labels():
    def swapped(observation):
        named = xr.DataArray(observation.h_input, {"subcarrier": np.arange(48)}, CHANNEL_AXES)
        return named.transpose("sample", "tx", "rx", ...).sortby("subcarrier", ascending=False)

    def misnamed(observation):
        return xr.DataArray(observation.h_input, dims=("sample", "a", "b", "subcarrier", "symbol"))

    with pytest.warns(UserWarning, match="misnamed failed"):
        results = cx.benchmark(small(antennas={"tx": 2, "rx": 2}), [swapped, misnamed])
    assert results.table.gain_db.to_dict() == {"swapped": 0}


def test_joined_data_has_bit_errors_where_it_has_a_payload(loaded):
    empty = cx.simulate(small(samples=10, seed=1, split=ALL_TEST))
    alone = cx.benchmark(loaded, "ls", code_rate=0.3)
    results = cx.benchmark(xr.concat([empty, loaded], "sample"), "ls", code_rate=0.3)
    for metric in ("ber", "bler", "throughput"):
        np.testing.assert_allclose(results.overall(metric), alone.overall(metric))
    assert results.per_sample.nmse.count() == 30 and "the 20 samples with a payload" in results.caption
    np.testing.assert_allclose(results.by("snr", "bler"), alone.by("snr", "bler"))


def test_results_say_whom_the_genie_bounds():
    results = cx.benchmark(small(samples=10), {"bound": "genie_lmmse"})
    assert "bound: a bound only for estimators that read the pilots alone." in results.caption
