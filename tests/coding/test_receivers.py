"""What a receiver of one's own is given, and how its LLRs are scored."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError
from chanest_xr.packing import unpack
from chanest_xr.phy.modulation import bits_of, decide
from tests.coding.slots import Slots
from tests.support import small

FADING = {"profiles": "TDL-C", "delay_spread_ns": 300, "doppler_hz": 300, "snr_db": {"min": 0, "max": 16}}


@pytest.fixture(scope="module")
def slots():
    antennas = {"tx": 2, "rx": 4, "correlation": "low"}
    return Slots(small(samples=30, payload="16qam", scenario=FADING, antennas=antennas), code_rate=0.5)


def sent_signs(slots):
    """Return +1 for a sent 0 and −1 for a sent 1, shaped like LLRs, and zero where there is no data."""
    bits = bits_of(decide(unpack(slots.block["x_sent"]).mT, "16qam"), "16qam")
    return (1 - 2.0 * bits) * slots.grid.data_amplitude[..., None]


def test_detect_gives_the_llrs_by_which_a_channel_is_scored(slots):
    llr = cx.detect(slots.observation(), slots.input, slots.block["snr"])
    assert llr.shape == (30, 2, 48, 14, 4) and not llr[:, :, slots.grid.data_amplitude == 0].any()
    of_llrs, of_channel = slots.score(llr=llr), slots.score(slots.input)
    assert 0.2 < of_channel["bler"].mean() < 0.8 and (of_llrs["bler"] == of_channel["bler"]).all()
    # The likelier bit is not always the nearest point's.
    assert of_llrs["ber"] == pytest.approx(of_channel["ber"], rel=0.1, abs=1e-3)
    assert np.isnan(of_llrs["evm_squared"]).all()


def test_llrs_are_read_in_the_documented_layout_and_ignored_off_the_data(slots):
    signs = sent_signs(slots)
    with np.errstate(invalid="ignore"):
        scores = slots.score(slots.input, llr=np.inf * signs)
    assert not scores["ber"].any() and not scores["bler"].any()
    assert (scores["evm_squared"] == slots.score(slots.input)["evm_squared"]).all()
    assert (slots.score(llr=-signs)["ber"] == 1).all()


def test_the_decoder_passes_the_blocks_that_are_scored_right_and_knows_their_bits(slots):
    observation = slots.observation()
    llr = cx.detect(observation, slots.input, slots.block["snr"])
    given = llr.copy()
    extrinsic, passed = observation.decoder(llr)
    assert (llr == given).all()
    assert (passed == (slots.score(llr=llr)["bler"] == 0)).all()
    assert (extrinsic[passed] == 20 * sent_signs(slots)[passed]).all()
    wrong_before, wrong_after = ((each * sent_signs(slots) < 0)[~passed].sum() for each in (llr, llr + extrinsic))
    assert wrong_after < 0.97 * wrong_before
    some = pickle.loads(pickle.dumps(observation.decoder[[7, 3]]))
    assert (some(llr[[7, 3]])[0] == extrinsic[[7, 3]]).all()


def test_extrinsic_llrs_leave_out_a_bits_own(slots):
    random, signs = np.random.default_rng(0), sent_signs(slots)
    noise = random.normal(size=signs.shape)
    extrinsic, passed = slots.observation().decoder(signs * (1.8 + np.sqrt(3.6) * noise))
    extrinsic, noise = (extrinsic * signs)[signs != 0], noise[signs != 0]
    assert not passed.any() and extrinsic.mean() > 0.02
    # A posterior would correlate by more than 0.9.
    assert abs(np.corrcoef(extrinsic, noise)[0, 1]) < 0.02


def test_a_receiver_with_no_signal_stays_at_chance(slots):
    decoder, signs = slots.observation().decoder, sent_signs(slots)
    for start in (0 * signs, 1 + 0 * signs, np.random.default_rng(1).normal(0, 3, signs.shape)):
        llr = start
        for _ in range(3):
            extrinsic, passed = decoder(llr)
            llr = llr + extrinsic
        scores = slots.score(llr=llr)
        assert scores["bler"].all() and not passed.any()
        # Five standard errors of 153,600 bits.
        assert scores["ber"].mean() == pytest.approx(0.5, abs=0.007)


def test_another_codeword_passes_the_crc_but_is_not_delivered(slots):
    """The scrambling sequence itself is what the all-zero codeword would have sent."""
    decoder = slots.observation().decoder
    llr = np.zeros(sent_signs(slots).shape)
    by_element = 9 * (1 - 2.0 * decoder.scrambling.reshape(30, -1, 2, 4).swapaxes(1, 2))
    llr.swapaxes(2, 3)[:, :, slots.grid.data_amplitude.T > 0] = by_element
    scores = slots.score(llr=llr)
    assert decoder(llr)[1].all() and scores["bler"].all() and not scores["throughput"].any()
    assert scores["ber"].mean() == pytest.approx(0.5, abs=0.007)


def test_the_decoder_refers_to_nothing_else_of_its_samples(slots):
    decoder = slots.observation().decoder
    seen, waiting, by_sample = set(), [decoder], []
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type):
            seen.add(id(item))
            if isinstance(item, np.ndarray):
                by_sample += [item] if 30 in item.shape else []
                waiting.append(item.base)
            waiting += gc.get_referents(item)
    assert [id(array) for array in by_sample] == [id(decoder.scrambling)]


def test_wrong_arguments_are_refused_by_name(slots):
    observation, signs = slots.observation(), sent_signs(slots)
    for call, cause in [
        (lambda: observation.decoder(signs.swapaxes(2, 3)), r"\(sample, layer, subcarrier, symbol, bit\)"),
        (lambda: observation.decoder(signs * np.nan), "NaN"),
        (lambda: cx.detect(observation, slots.input.mT, 10), "rx, tx, subcarrier, symbol"),
        (lambda: cx.detect(observation, slots.input, [1, 2]), "each of the 30"),
        (lambda: cx.detect(observation, slots.input, 10, "zf"), "'mmse' or 'irc'"),
    ]:
        with pytest.raises(DataError, match=cause):
            call()


@pytest.mark.slow
def test_numba_stays_out_of_importing_generating_and_help(tmp_path):
    program = f"""
import sys
import chanest_xr as cx
from chanest_xr.cli import main
for command in ["", *main.list_commands(None)]:
    main([*command.split(), "--help"], standalone_mode=False)
cx.generate(cx.Recipe.load("chanest_fr3_loaded", {{"samples": 2}}), {str(tmp_path / "store.zarr")!r})
main(["generate", "chanest_tiny", {str(tmp_path / "tiny.zarr")!r}], standalone_mode=False)
assert "numba" not in sys.modules
cx.detect
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
