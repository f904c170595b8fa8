"""Transport blocks and their decoder, without an outside encoder."""

import numpy as np
import pytest

from chanest_xr.errors import DataError
from chanest_xr.phy.coding.transport import TransportBlock, mcs_entry


def noisy_zeros(block, slots, snr_db):
    """Return QPSK's LLRs for the all-zero word."""
    mean = 2 * 10 ** (snr_db / 10)
    shape = (slots, block.elements * block.layers, block.bits_per_symbol)
    return np.random.default_rng(0).normal(mean, np.sqrt(2 * mean), shape).astype(np.float32)


def lost(block, slots):
    outcomes = []
    for llrs in slots:
        buffer = block.empty_buffer()
        block.combine(buffer, llrs.ravel(), np.zeros(llrs.size, np.uint8), 0)
        passed = [block.code.decode(row) for row in buffer]
        assert all(passed) == (buffer[:, : block.code.message_bits] > 0).all()
        outcomes.append(not all(passed))
    return np.array(outcomes)


def test_the_largest_block_of_one_carrier_has_its_known_size():
    # 273 resource blocks of 156 elements, four layers of 256-QAM.
    block = TransportBlock(273 * 156, 4, 8, 948 / 1024)
    assert (block.size, block.code_blocks, block.code.lifting) == (1_277_992, 152, 384)


@pytest.mark.parametrize(("elements", "rate", "graph"), [
    (160, 0.85, 2), (200, 0.8, 1), (2800, 0.67, 2), (2800, 0.68, 1), (9000, 0.25, 2), (9000, 0.26, 1),
])  # fmt: skip
def test_the_base_graph_follows_size_and_rate(elements, rate, graph):
    assert TransportBlock(elements, 1, 2, rate).base_graph == graph


@pytest.mark.parametrize(("elements", "rate", "cause"), [
    (160, 0, "above 0"), (160, -0.5, "above 0"), (160, 0.96, "at most 0.95"), (160, 490, "at most 0.95"),
    (160, float("nan"), "a number"), (160, "half", "a number"), (160, True, "a number"),
    (160, 0.05, "smallest transport block"), (160, 0.93, "with its CRCs"), (30, 0.67, "even without noise"),
])  # fmt: skip
def test_a_rate_that_no_block_can_have_is_refused(elements, rate, cause):
    with pytest.raises(DataError, match=cause):
        TransportBlock(elements, 1, 2, rate)


def test_llrs_of_zero_do_not_count_as_right():
    block = TransportBlock(300, 1, 2, 0.5)
    soft = np.zeros((3, 300, 2), np.float32)
    # Fewer known bits than the message has cannot determine it. All but a few can.
    soft[1, :140], soft[2, :280] = 20, 20
    assert lost(block, soft).tolist() == [True, True, False]


def test_any_wrong_code_block_loses_the_slot():
    block = TransportBlock(5003, 2, 2, 0.9)
    soft = noisy_zeros(block, 4, 10)
    for slot, part in enumerate(np.split(soft, np.cumsum(block.symbols_by_block)[:-1], axis=1)):
        part[slot, :200] *= -1
    assert lost(block, soft).tolist() == [True] * block.code_blocks + [False]


def test_repeated_bits_add_up():
    # Rate 0.05 sends each bit of the rate-1/5 code about four times, and needs about 6 dB less.
    repeated, plain = TransportBlock(8000, 1, 2, 0.05), TransportBlock(2000, 1, 2, 0.2)
    assert not lost(repeated, noisy_zeros(repeated, 10, -8)).any()
    assert lost(plain, noisy_zeros(plain, 10, -8)).all()


def test_a_short_block_gets_the_iterations_that_it_needs():
    # Exact sum-product decoding loses 34% of these blocks with 11 iterations, 11% with 25 and 9% with 50.
    block = TransportBlock(792, 1, 2, 308 / 1024)
    assert block.size == 480
    assert lost(block, noisy_zeros(block, 600, -1.6)).mean() == pytest.approx(0.11, abs=0.04)


def test_a_hopeless_block_is_given_up_early():
    block = TransportBlock(4000, 1, 2, 0.5)
    buffer = block.empty_buffer()
    block.combine(buffer, noisy_zeros(block, 1, -2).ravel(), np.zeros(8000, np.uint8), 0)
    posteriors = {iterations: buffer[0].copy() for iterations in (1, 8, 25)}
    assert not any(block.code.decode(llrs, iterations) for iterations, llrs in posteriors.items())
    assert (posteriors[8] == posteriors[25]).all() and (posteriors[8] != posteriors[1]).any()


@pytest.mark.parametrize(("mcs", "table", "cause"), [
    (29, 1, "to 28"), (28, 2, "to 27"), (-1, 1, "from 0"), (2.0, 1, "whole"), (True, 1, "whole"), (0, 5, "mcs_table"),
])  # fmt: skip
def test_an_mcs_that_no_table_has_is_refused(mcs, table, cause):
    with pytest.raises(DataError, match=cause):
        mcs_entry(mcs, table)


def test_the_checks_overrule_llrs_that_are_far_too_sure():
    block = TransportBlock(2000, 1, 2, 0.5)
    soft = noisy_zeros(block, 5, 8)
    soft[:, 100:1000:50, 0] = -800
    assert not lost(block, soft).any()
