"""The LDPC decoder's threshold and speed in white noise, beside Sionna's TBDecoder with its default settings.

python benchmarks/decoder.py

Both decode Sionna's codewords in the same noise, each through its own demapper. A bisection finds the SNR from which
each slot decodes, and 10% block errors lie at the 90th percentile of those. Times are of the decoders alone, and the
best of the bisection's last three steps, where ours can hardly stop early.
"""

import numpy as np
import torch
from measuring import hardware, seconds
from sionna import phy

from chanest_xr.phy.coding.transport import TransportBlock
from chanest_xr.phy.demapping import demap
from chanest_xr.phy.modulation import BITS_PER_SYMBOL

# Modulation, data elements, code rate and slots. Long blocks need few: their thresholds hardly differ.
CASES = [
    ("qpsk", 160, 0.25, 200),
    ("16qam", 160, 0.5, 100),
    ("64qam", 160, 0.85, 100),
    ("qpsk", 8160, 0.22, 4),
    ("16qam", 8160, 0.5, 4),
    ("64qam", 2400, 0.36, 6),
    ("256qam", 2400, 0.9, 6),
]


def bisect(fails, low_db, high_db, steps):
    """Return each slot's threshold. `fails` takes an SNR for each slot."""
    for _ in range(steps):
        middle = (low_db + high_db) / 2
        failed = fails(middle)
        low_db, high_db = np.where(failed, middle, low_db), np.where(failed, high_db, middle)
    return (low_db + high_db) / 2


class Link:
    """Fixed codewords and noise, and both receivers. Each keeps the CPU times of its decoder's calls."""

    def __init__(self, modulation, elements, rate, slots):
        random, bits = np.random.default_rng(0), BITS_PER_SYMBOL[modulation]
        self.modulation = modulation
        self.block = TransportBlock(elements, 1, bits, rate)
        encoder = phy.nr.TBEncoder(self.block.size, self.block.coded_bits, rate, bits, use_scrambler=False)
        self.decoder = phy.nr.TBDecoder(encoder)
        self.demapper = phy.mapping.Demapper("app", "qam", bits)
        self.messages = torch.tensor(random.integers(2, size=(slots, self.block.size))).float()
        codewords = encoder(self.messages)
        self.symbols = phy.mapping.Mapper("qam", bits)(codewords).numpy()
        self.noise = random.normal(size=(slots, elements, 2)) @ [1, 1j] / np.sqrt(2)
        self.seconds = {"ours": [], "sionna": []}

    def receive(self, snr_db):
        variances = np.broadcast_to(10 ** (-snr_db[:, None] / 10), self.noise.shape).astype(np.float32)
        return (self.symbols + np.sqrt(variances) * self.noise).astype(np.complex64), variances

    def timed(self, name, work):
        results = []
        cpu, _ = seconds(lambda: results.append(work()))
        self.seconds[name].append(cpu)
        return results[0]

    def ours_fails(self, snr_db):
        slots = demap(*self.receive(snr_db), self.modulation)
        return self.timed("ours", lambda: ~np.array([self.passes(llrs.ravel()) for llrs in slots]))

    def passes(self, llrs):
        buffer = self.block.empty_buffer()
        self.block.combine(buffer, llrs, np.zeros(llrs.size, np.uint8), redundancy_version=0)
        return all([self.block.code.decode(row) for row in buffer])  # noqa: C419  Sionna decodes all of them too.

    def sionna_fails(self, snr_db):
        llrs = self.demapper(*map(torch.tensor, self.receive(snr_db)))
        decoded, _ = self.timed("sionna", lambda: self.decoder(llrs))
        return (decoded != self.messages).any(dim=1).numpy()


@torch.inference_mode()
def compare(modulation, elements, rate, slots):
    link = Link(modulation, elements, rate, slots)
    ours = bisect(link.ours_fails, np.full(slots, -10.0), np.full(slots, 40.0), steps=12)
    theirs = bisect(link.sionna_fails, ours - 1.28, ours + 1.28, steps=6)
    thresholds = [np.percentile(values, 90) for values in (ours, theirs)]
    times = [1e3 * min(link.seconds[name][-3:]) / slots for name in ("ours", "sionna")]
    block = link.block
    print(
        f"| {modulation} | {rate} | {block.size:,} | {block.code_blocks} of graph {block.base_graph} | {slots} "
        f"| {thresholds[0]:.2f} | {thresholds[1]:.2f} | {times[0]:.2f} | {times[1]:.1f} | {times[1] / times[0]:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware())
    print("| Modulation | Rate | Bits | Code blocks | Slots | SNR (dB) | Sionna's | ms a slot | Sionna's | Ratio |")
    for case in CASES:
        compare(*case)
