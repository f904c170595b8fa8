"""AdaFortiTran (Guler and Jafarkhani, arXiv:2505.09076), a transformer that is told SNR, delay spread and Doppler.

Its layers are sized for a grid of 120 subcarriers, and its attention costs the square of the width. So a wider grid is
cut into windows of that size, which share the weights. So do the real and imaginary parts, and the links.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import PilotLayout, in_passes, pilot_period

WINDOW = 120
_PATCH_SYMBOLS = 2
_PATCH_SUBCARRIERS = 3
_HEADS = 4
_DROPOUT = 0.1
# Of SNR in dB, delay spread in ns and Doppler in Hz. They bring the conditions to the order of one.
_UNITS = (10.0, 1000.0, 1000.0)
# How many times the memory of `paper_cnn` an element of one part needs.
_MEMORY = 8
_MOST_UPSAMPLING_WEIGHTS = 200_000_000


def _convolutions() -> nn.Sequential:
    layers = [
        layer for sizes in pairwise((1, 8, 32, 8, 1)) for layer in (nn.Conv2d(*sizes, 3, padding=1), nn.ReLU(True))
    ]
    return nn.Sequential(*layers[:-1])


def _window_width(grid: Grid) -> int:
    """Every window must have the same pilots. Where the grid does not allow that, it is one window."""
    period = pilot_period(grid)
    if grid.subcarriers % period:
        return grid.subcarriers
    return min(grid.subcarriers, max(1, WINDOW // period) * period)


class _EncoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(width, 3 * width)
        self.from_heads = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(2 * width, width)
        )
        self.after_attention = nn.LayerNorm(width)
        self.after_mixing = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.query_key_value(tokens).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.after_attention(tokens + self.from_heads(attended))
        return self.after_mixing(tokens + self.mix(tokens))


class AdaFortiTran(nn.Module):
    reads = ("h_pilot", "snr", "delay_spread", "doppler")

    def __init__(self, grid: Grid, layers: int = 6, width: int = 128) -> None:
        super().__init__()
        self.layout = PilotLayout(grid)
        self.window = (grid.symbols, _window_width(grid))
        self.narrowest_crop = self.window[1]
        pilots = self.layout.between(self.layout.columns[None], 0, self.window[1]).shape[-1]
        elements = self.window[0] * self.window[1]
        if self.window[0] % _PATCH_SYMBOLS or self.window[1] % _PATCH_SUBCARRIERS:
            raise NotApplicable(f"it cuts the grid into patches of {_PATCH_SUBCARRIERS} subcarriers by 2 symbols.")
        if pilots * elements > _MOST_UPSAMPLING_WEIGHTS:
            raise NotApplicable(f"its first layer would join each of {pilots:,} pilots to {elements:,} elements.")
        patch = _PATCH_SYMBOLS * _PATCH_SUBCARRIERS
        tokens = elements // patch

        self.upsample = nn.Linear(pilots, elements)
        self.enhance = _convolutions()
        self.adapters = nn.ModuleList(
            nn.Sequential(nn.Linear(1, 7), nn.ReLU(), nn.Linear(7, 42), nn.ReLU(), nn.Linear(42, 2 * tokens))
            for _ in _UNITS
        )
        self.embed = nn.Linear(patch + 2 * len(_UNITS), width)
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, width))
        self.encoder = nn.Sequential(*(_EncoderLayer(width) for _ in range(layers)))
        self.to_patches = nn.Linear(width, patch)
        self.refine = _convolutions()

    def forward(self, h_pilot: Tensor, snr: Tensor, delay_spread: Tensor, doppler: Tensor) -> Tensor:
        width = self.window[1]
        subcarriers = self.layout.subcarriers(h_pilot)
        values = self.layout.least_squares(h_pilot)
        # The last window ends with the grid, so it may overlap the one before.
        starts = [*range(0, subcarriers - width, width), subcarriers - width]
        windows = torch.stack([self.layout.between(values, at, at + width) for at in starts], dim=2)

        scaled = [condition / unit for condition, unit in zip((snr, delay_spread, doppler), _UNITS, strict=True)]
        conditions = torch.stack(scaled, dim=1).repeat_interleave(windows.shape[1] * len(starts), dim=0)
        cost = _MEMORY * self.upsample.out_features
        estimates = in_passes(self._estimate, windows.flatten(0, 2), conditions, elements=cost)
        *first, last = estimates.view(*windows.shape[:3], *self.window).unbind(dim=2)
        return torch.cat([*first, last[..., len(first) * width - subcarriers :]], dim=-1)

    def _estimate(self, pilots: Tensor, conditions: Tensor) -> Tensor:
        shallow = self.enhance(self.upsample(pilots).view(-1, 1, *self.window))
        patches = shallow.unflatten(3, (-1, _PATCH_SUBCARRIERS)).unflatten(2, (-1, _PATCH_SYMBOLS)).transpose(3, 4)
        tokens = [patches.flatten(4).flatten(1, 3)]
        for adapter, condition in zip(self.adapters, conditions.split(1, dim=1), strict=True):
            tokens.append(adapter(condition).unflatten(1, (-1, 2)))
        encoded = self.encoder(self.embed(torch.cat(tokens, dim=-1)) + self.positions)
        deep = self.to_patches(encoded).view(patches.shape).transpose(3, 4).reshape(shallow.shape)
        return self.refine(shallow + deep)
