"""Sizes, codewords and block errors against Sionna's encoder and decoder, which share no code with ours."""

import numpy as np
import pytest

from chanest_xr.errors import DataError
from chanest_xr.packing import unpack
from chanest_xr.phy.coding.ldpc import CRC16, CRC24A, CRC24B
from chanest_xr.phy.coding.transport import TransportBlock, mcs_entry
from chanest_xr.phy.equalization import Equalizer
from chanest_xr.phy.modulation import BITS_PER_SYMBOL
from tests.coding.slots import Slots
from tests.support import small

phy = pytest.importorskip("sionna.phy", reason="Sionna is in the dev extra")
torch = pytest.importorskip("torch")


def encoder_for(block):
    return phy.nr.TBEncoder(
        block.size, block.coded_bits, block.code_rate, block.bits_per_symbol, block.layers, use_scrambler=False
    )


def test_sizes_and_segmentation():
    random = np.random.default_rng(0)
    for _ in range(120):
        elements, layers = int(np.exp(random.uniform(6, 9))), int(random.integers(1, 4))
        # These rates are exact in Sionna's single precision.
        bits, rate = 2 * int(random.integers(1, 5)), int(random.integers(60, 900)) / 1024
        block = TransportBlock(elements, layers, bits, rate)
        size, message_bits, count, _, _, lengths = phy.nr.utils.calculate_tb_size(
            bits, rate, num_coded_bits=block.coded_bits, num_layers=layers
        )
        assert (block.size, block.code.message_bits, block.code_blocks) == (size, message_bits, count)
        assert (block.symbols_by_block * bits).tolist() == lengths.flatten().tolist()


# Both graphs, all eight sets of lifting sizes, all of graph 2's message widths, and code blocks of two lengths.
BLOCKS = [
    (60, 1, 2, 0.3), (160, 1, 2, 0.5), (152, 1, 4, 0.45), (300, 1, 4, 0.49), (200, 2, 6, 0.3), (320, 1, 8, 0.6),
    (160, 1, 6, 0.8), (330, 1, 4, 0.75), (410, 1, 8, 0.85), (200, 1, 4, 0.52), (200, 1, 4, 0.42),
    (500, 1, 4, 0.55), (250, 1, 4, 0.52), (1501, 2, 6, 0.55), (8401, 1, 2, 0.24), (3000, 1, 4, 0.35),
]  # fmt: skip


@pytest.mark.parametrize("shape", BLOCKS, ids=str)
def test_codewords_equal_sionnas_and_decode(shape):
    random, block = np.random.default_rng(1), TransportBlock(*shape)
    message = random.integers(2, size=block.size, dtype=np.uint8)
    codewords = block.encode(message)
    sent = encoder_for(block)(torch.tensor(message[None]).float()).numpy().ravel().astype(np.uint8)
    assert (codewords.take(block.positions(0)) == sent).all()

    # Some bits arrive wrong, and the punctured ones do not arrive.
    llrs = (random.normal(12, np.sqrt(24), sent.shape) * (1 - 2.0 * sent)).astype(np.float32)
    buffer = block.empty_buffer()
    block.combine(buffer, llrs, np.zeros_like(sent), 0)
    assert all(block.code.decode(row) for row in buffer)
    assert ((buffer < 0) == codewords)[:, : block.code.message_bits].all()


# Both graphs, with starts before, inside and after the filler bits, and selections that wrap around.
@pytest.mark.parametrize("shape", [(792, 1, 2, 0.3), (60, 1, 2, 0.3), (330, 1, 4, 0.75), (3000, 1, 4, 0.35)], ids=str)
def test_every_redundancy_version_equals_sionnas(shape):
    block = TransportBlock(*shape)
    codeword = block.encode(np.random.default_rng(2).integers(2, size=block.size, dtype=np.uint8))[0]
    message = torch.tensor(codeword[None, : block.code.message_bits]).float()
    encoder = phy.fec.ldpc.LDPC5GEncoder(block.code.message_bits, block.coded_bits, block.bits_per_symbol)
    theirs = encoder(message, rv=[0, 1, 2, 3]).numpy()[0]
    assert (np.array([codeword[block.positions(version)] for version in range(4)]) == theirs).all()


@pytest.mark.parametrize(("crc", "name"), [(CRC16, "CRC16"), (CRC24A, "CRC24A"), (CRC24B, "CRC24B")])
def test_crcs_equal_sionnas(crc, name):
    bits = np.random.default_rng(3).integers(2, size=501, dtype=np.uint8)
    assert (crc.attach(bits) == phy.fec.crc.CRCEncoder(name)(torch.tensor(bits[None]).float()).numpy()).all()


@pytest.mark.parametrize(("table", "entries"), [(1, 29), (2, 28), (3, 29), (4, 27)])
def test_mcs_tables_equal_sionnas(table, entries):
    orders, rates = phy.nr.utils.decode_mcs_index(torch.arange(entries), table, is_pusch=False)
    ours = [mcs_entry(mcs, table) for mcs in range(entries)]
    assert [(BITS_PER_SYMBOL[name], rate) for name, rate in ours] == list(
        zip(orders.tolist(), rates.tolist(), strict=True)
    )
    with pytest.raises(DataError):
        mcs_entry(entries, table)


def test_those_blocks_cover_every_set_of_lifting_sizes():
    liftings = np.array([TransportBlock(*shape).code.lifting for shape in BLOCKS])
    assert set(liftings // (liftings & -liftings)) == set(range(1, 16, 2))


@pytest.mark.slow
@pytest.mark.parametrize(("payload", "antennas"), [("16qam", {}), ("qpsk", {"tx": 2, "rx": 2, "correlation": "low"})])
def test_block_errors_with_real_estimates_in_fading(payload, antennas):
    """Sionna sends its own codewords through the same channels, and decodes from our equaliser's outputs."""
    slot_count = 200
    scenario = {"profiles": "TDL-C", "delay_spread_ns": 300, "doppler_hz": 300, "snr_db": {"min": 0, "max": 13}}
    made = small(samples=slot_count, payload=payload, antennas=antennas, scenario=scenario)
    slots, random = Slots(made, code_rate=0.5), np.random.default_rng(2)
    block, pilots = slots.detector.transport_block, slots.grid.pilots
    encoder = encoder_for(block)
    messages = torch.tensor(random.integers(2, size=(slot_count, block.size))).float()
    symbols = phy.mapping.Mapper("qam", block.bits_per_symbol)(encoder(messages)).numpy()

    # The slot's noise and its little interference stay, and the data is swapped.
    old_grids = unpack(slots.block["x_sent"])
    new_grids = old_grids.copy()
    new_grids[:, :, ~pilots.occupied] = symbols.reshape(slot_count, -1, block.layers).swapaxes(1, 2)
    received = unpack(slots.block["y_received"]) + np.einsum("nrtks,ntsk->nrsk", slots.truth, new_grids - old_grids)
    noises = 10 ** (-slots.block["snr"] / 10)
    outputs = list(map(Equalizer(slots.grid.frame), received, slots.input.swapaxes(3, 4), noises))
    llrs = phy.mapping.Demapper("app", "qam", block.bits_per_symbol)(
        torch.tensor(np.array([output.unbiased[0] for output in outputs], np.complex64)),
        torch.tensor(np.array([output.variances[0] for output in outputs], np.float32)),
    )
    theirs = (phy.nr.TBDecoder(encoder)(llrs)[0] != messages).any(dim=1).numpy()

    ours = slots.score(slots.input)["bler"] == 1
    disagreements = (ours != theirs).sum()
    print(ours.sum(), theirs.sum(), disagreements)
    assert 0.2 < theirs.mean() < 0.8 and disagreements < 0.1 * slot_count
    # McNemar's test at three standard errors.
    assert abs(int(ours.sum()) - int(theirs.sum())) <= 3 * np.sqrt(disagreements)
