"""Transport blocks and their decoder, without an outside encoder."""

import numpy as np
import pytest

from chanest_xr.errors import DataError
from chanest_xr.phy.coding.decoder import decode
from chanest_xr.phy.coding.transport import TransportBlock


def noisy_zeros(block, slots, snr_db):
    """Return QPSK's soft bits for the all-zero word."""
    mean = 2 * 10 ** (snr_db / 10)
    shape = (slots, block.elements * block.layers, block.bits_per_symbol)
    return np.random.default_rng(0).normal(mean, np.sqrt(2 * mean), shape).astype(np.float32)


def lost(block, soft):
    return block.errors(soft, np.zeros(soft.shape, np.uint8))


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


def test_soft_bits_of_zero_do_not_count_as_right():
    block = TransportBlock(300, 1, 2, 0.5)
    soft = np.zeros((3, 300, 2), np.float32)
    # Fewer known bits than the message has cannot determine it. All but a few can.
    soft[1, :140], soft[2, :280] = 20, 20
    assert lost(block, soft).tolist() == [True, True, False]
    assert not decode(block.code, block.code.recover(soft[0])[None]).any()


def test_any_wrong_code_block_loses_the_slot():
    block = TransportBlock(5003, 2, 2, 0.9)
    soft = noisy_zeros(block, 4, 10)
    for slot, part in enumerate(block.split(soft)):
        part[slot, :200] *= -1
    assert lost(block, soft).tolist() == [True] * block.code_blocks + [False]


def test_repeated_bits_add_up():
    # Rate 0.05 sends each bit of the rate-1/5 code about four times, and needs about 6 dB less.
    repeated, plain = TransportBlock(8000, 1, 2, 0.05), TransportBlock(2000, 1, 2, 0.2)
    assert not lost(repeated, noisy_zeros(repeated, 10, -8)).any()
    assert lost(plain, noisy_zeros(plain, 10, -8)).all()


def test_a_slots_outcome_does_not_depend_on_its_batch():
    block = TransportBlock(400, 1, 2, 0.5)
    soft = noisy_zeros(block, 100, 1.3)
    together = lost(block, soft)
    assert 10 < together.sum() < 90
    assert together.tolist() == [lost(block, alone[None])[0] for alone in soft]


def test_the_checks_overrule_llrs_that_are_far_too_sure():
    block = TransportBlock(2000, 1, 2, 0.5)
    soft = noisy_zeros(block, 5, 8)
    soft[:, 100:1000:50, 0] = -800
    assert not lost(block, soft).any()
