"""The same work in Sionna, arranged to be as fast as we could make it.

Each chain gives a batch's receiver estimate and label on the recipe's conditions. It skips timing recovery and quality
figures, writes nothing, and borrows our receiver's precomputed matrices.
"""

import numpy as np
import torch
from sionna.phy.channel import ApplyTimeChannel, cir_to_ofdm_channel, cir_to_time_channel, subcarrier_frequencies
from sionna.phy.channel.tr38901 import CDL, TDL, PanelArray
from sionna.phy.mapping import QAMSource
from sionna.phy.ofdm import OFDMDemodulator, OFDMModulator

from chanest_xr.phy.antennas import LEVELS, side_correlation
from chanest_xr.phy.modulation import BITS_PER_SYMBOL
from chanest_xr.phy.receivers import linear_receiver
from chanest_xr.recipe import bounds

FILTER_MARGIN = 6  # Sionna's own margin for its sinc filter, in samples.


class Chains:
    def __init__(self, recipe):
        self.recipe, self.numerology, self.pilots = recipe, recipe.numerology, recipe.pilot_pattern
        self.frequencies = subcarrier_frequencies(self.numerology.subcarriers, self.numerology.spacing_hz)
        self.period = self.numerology.fft_size + self.numerology.prefix
        self.grid = torch.tensor(self.pilots.grid(), dtype=torch.complex64)
        self.rows = torch.tensor(self.pilots.symbols)
        self.inverse = torch.tensor(self.pilots.values().conj(), dtype=torch.complex64)
        receiver = linear_receiver(recipe.receiver.input, self.pilots)
        self.across_frequency = torch.tensor(np.array([receiver.across_frequency[g] for g in self.pilots.groups]))
        # The chains add each pair of pilots, and the receiver's matrices expect their mean.
        self.across_time = torch.tensor(receiver.across_time / 2)
        self.modulator = OFDMModulator(self.numerology.prefix)

    def model(self, profile, delay_spread_ns, speed_mps, level):
        """Sionna fixes the delay spread for a whole batch, so a model is made for each, outside the timed part."""
        antennas, frequency = self.recipe.antennas, self.recipe.carrier.frequency_ghz * 1e9
        common = {
            "delay_spread": delay_spread_ns * 1e-9,
            "carrier_frequency": frequency,
            "min_speed": speed_mps,
            "max_speed": speed_mps,
        }
        if profile.startswith("CDL"):
            rows = antennas.tx_array.rows
            return CDL(
                profile[-1],
                bs_array=PanelArray(rows, antennas.tx // (2 * rows), "dual", "cross", "omni", frequency),
                ut_array=PanelArray(1, antennas.rx // 2, "dual", "VH", "omni", frequency),
                **common,
            )
        if antennas.tx * antennas.rx > 1 and level != "low":
            for side, count, rho in zip(("tx", "rx"), (antennas.tx, antennas.rx), LEVELS[level], strict=True):
                common[f"{side}_corr_mat"] = torch.tensor(side_correlation(count, rho) + 1e-4 * np.eye(count)).cfloat()
        return TDL(profile[-1], num_rx_ant=antennas.rx, num_tx_ant=antennas.tx, **common)

    def _estimate(self, received):
        """From the DM-RS symbols, (batch, rx, DM-RS symbol, subcarrier), to (batch, rx, tx, symbol, subcarrier)."""
        raw = received[..., torch.tensor(self.pilots.subcarriers)].transpose(2, 3) * self.inverse
        sums = raw[..., 0::2] + raw[..., 1::2]
        parts = [torch.einsum("brtsp,tpk->brtsk", part, self.across_frequency) for part in (sums.real, sums.imag)]
        rows = torch.stack(parts, dim=-1).flatten(-2)
        return torch.view_as_complex((self.across_time @ rows).unflatten(-1, (-1, 2)))

    def _noisy(self, received):
        return received + 0.3 * torch.randn_like(received)

    def _gains_by_symbol(self, model, batch):
        return model(batch, self.numerology.symbols, self.numerology.sample_rate_hz / self.period)

    def _shortcut(self, label):
        received = (label[..., self.rows, :] * self.grid[:, self.rows]).sum(dim=2)
        return self._estimate(self._noisy(received)), label

    def shortcut(self, model, batch):
        """Y = HX + W on the DM-RS symbols: no interference."""
        return self._shortcut(cir_to_ofdm_channel(self.frequencies, *self._gains_by_symbol(model, batch))[:, 0, :, 0])

    def precoded_shortcut(self, model, batch):
        """Y = HWX + N on the whole grid, with a precoder for each bundle. The precoders and the data are not drawn."""
        response = cir_to_ofdm_channel(self.frequencies, *self._gains_by_symbol(model, batch))[:, 0, :, 0]
        precoding = self.recipe.sent_frame.precoding
        by_bundle = response.unflatten(-1, (-1, precoding.bundle))
        precoders = torch.ones(by_bundle.shape[-2], precoding.antennas, precoding.layers, dtype=torch.complex64)
        label = torch.einsum("bralgk,gat->brtlgk", by_bundle, precoders).flatten(-2)
        received = self._noisy((label * self.grid).sum(dim=2))
        return self._estimate(received[:, :, self.rows]), label

    def shortcut_by_hand(self, model, batch):
        """The shortcut, with Sionna's frequency response replaced by one matrix product for the whole batch."""
        gains, delays = self._gains_by_symbol(model, batch)
        ramps = torch.exp(-2j * torch.pi * torch.outer(delays[0, 0, 0], self.frequencies))
        return self._shortcut(gains[:, 0, :, 0].transpose(-1, -2).contiguous() @ ramps)

    def time_domain(self, model, batch):
        """Filter the waveform: only the DM-RS symbols, or with a payload all of them."""
        size, half, rate = self.numerology.fft_size, self.numerology.subcarriers // 2, self.numerology.sample_rate_hz
        grid = self.grid.expand(batch, -1, -1, -1)
        loaded = self.recipe.payload != "none"
        if loaded:
            data = QAMSource(BITS_PER_SYMBOL[self.recipe.payload])(list(grid.shape))
            grid = torch.where(torch.tensor(self.pilots.occupied), grid, data)
        gains, delays = self._gains_by_symbol(model, batch)
        label = cir_to_ofdm_channel(self.frequencies, gains, delays)
        last_tap = int(np.ceil(float(delays.max()) * rate)) + FILTER_MARGIN
        taps = last_tap + FILTER_MARGIN + 1
        channel, demodulator = (
            ApplyTimeChannel(self.period, taps),
            OFDMDemodulator(size, -FILTER_MARGIN, self.numerology.prefix),
        )
        received = []
        # One symbol at a time keeps the taps within memory. Echoes into the next symbol are computed, but not added.
        for symbol in range(self.numerology.symbols) if loaded else self.pilots.symbols:
            spectrum = torch.nn.functional.pad(grid[:, None, :, symbol, None], (size // 2 - half,) * 2)
            response = cir_to_time_channel(rate, *model(batch, self.period + taps - 1, rate), -FILTER_MARGIN, last_tap)
            samples = channel(self.modulator(spectrum), response)[..., : self.period]
            received.append(demodulator(samples)[:, 0, :, 0, size // 2 - half : size // 2 + half])
        received = self._noisy(torch.stack(received, dim=2))
        return self._estimate(received[:, :, self.rows] if loaded else received), label


def work_for(recipe, chain):
    """Return a function of the batch size and the repeats, and how many profiles it runs, each on one batch a repeat.

    Each profile is at the middle of the ranges of delay spread and Doppler.
    """
    torch.set_num_threads(1)
    chains, levels = Chains(recipe), recipe.antennas.correlation
    spread, speed = (np.mean(bounds(recipe.conditions[name])) for name in ("delay_spread", "speed"))
    models = [chains.model(name, spread, speed, levels[i % 3]) for i, name in enumerate(recipe.scenario.profiles)]

    @torch.inference_mode()
    def work(batch, repeats, profiles=None):
        for model in models[:profiles] * repeats:
            getattr(chains, chain)(model, batch)

    return work, len(models)
