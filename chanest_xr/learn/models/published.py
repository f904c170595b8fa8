"""Four published channel estimators, written from their papers."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import PilotLayout, in_passes, join_links, pilot_period, split_links
from chanest_xr.phy.pilots import Lattice

_REESNET_WIDTH = 16
_REESNET_KERNEL = 11
_HELENA_WIDTH = 64
_ATTENTION_HEADS = 4

# Of AdaFortiTran.
_WINDOW = 120
_PATCH_SYMBOLS = 2
_PATCH_SUBCARRIERS = 3
_DROPOUT = 0.1
# Of SNR in dB, delay spread in ns and Doppler in Hz. They bring the conditions to the order of one.
_UNITS = (10.0, 1000.0, 1000.0)
# How many times the memory of `paper_cnn` an element of one part needs.
_MEMORY = 8
_MOST_UPSAMPLING_WEIGHTS = 200_000_000


def _convolution(inputs: int = _REESNET_WIDTH, outputs: int = _REESNET_WIDTH) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class PaperCnn(nn.Module):
    """The ChanEst paper's baseline (Okoyeigbo et al., 2026): 76,226 parameters."""

    reads = "h_input"

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        hidden = [layer for width in (2, 64, 64) for layer in (_convolution(width, 64), nn.ReLU(True))]
        self.layers = nn.Sequential(*hidden, _convolution(64, 2))

    def forward(self, h_input: Tensor) -> Tensor:
        links = in_passes(self.layers, split_links(h_input), elements=h_input.shape[2] * h_input.shape[3])
        return join_links(links, h_input)


def _subcarriers_per_pilot(grid: Grid) -> int:
    pilots = grid.require_frame().pilots
    if isinstance(pilots, Lattice):
        return pilots.spacing // pilots.code_subcarriers
    count, *other_counts = {row.shape[1] for row in pilots.rows.values()}
    stride = round(grid.subcarriers / count)
    if other_counts or abs(grid.subcarriers - count * stride) >= 2 * stride:
        raise NotApplicable("it needs equally many pilots on each pilot symbol, one for every few subcarriers.")
    return stride


class ReEsNet(nn.Module):
    """Residual blocks on the pilots, then a learned upsampling: 52,466 parameters."""

    reads = "h_pilot"

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.symbols = grid.symbols
        self.layout = PilotLayout(grid)
        self.first = _convolution(inputs=2)
        self.blocks = nn.ModuleList(nn.Sequential(_convolution(), nn.ReLU(), _convolution()) for _ in range(4))
        self.merge = _convolution()
        # The strides take the pilots to the grid: 7 symbols and 3 subcarriers by default.
        across_time = -(-grid.symbols // self.layout.pilot_symbols)
        across_frequency = _subcarriers_per_pilot(grid)
        # A comb can end almost two steps before the grid does.
        kernel = (max(_REESNET_KERNEL, across_time), max(_REESNET_KERNEL, 2 * across_frequency - 1))
        self.upsample = nn.ConvTranspose2d(_REESNET_WIDTH, _REESNET_WIDTH, kernel, (across_time, across_frequency))
        self.last = _convolution(outputs=2)

    def forward(self, h_pilot: Tensor) -> Tensor:
        subcarriers = self.layout.subcarriers(h_pilot)
        pilots = split_links(self.layout.by_symbol(self.layout.least_squares(h_pilot)))
        links = in_passes(partial(self._estimate, subcarriers), pilots, elements=self.symbols * subcarriers)
        return join_links(links, h_pilot)

    def _estimate(self, subcarriers: int, pilots: Tensor) -> Tensor:
        features = first = self.first(pilots)
        for block in self.blocks:
            features = features + block(features)
        upsampled = self.upsample(self.merge(features) + first)
        for dim, size in ((2, self.symbols), (3, subcarriers)):
            upsampled = upsampled.narrow(dim, (upsampled.shape[dim] - size) // 2, size)
        return self.last(upsampled)


def _attention(projected: Tensor) -> Tensor:
    """Return self-attention's output for tokens that hold every head's query, key and value."""
    query, key, value = projected.unflatten(-1, (3, _ATTENTION_HEADS, -1)).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _same_size_convolution(inputs: int, outputs: int, symbols: int, subcarriers: int) -> list[nn.Module]:
    padding = ((subcarriers - 1) // 2, subcarriers // 2, (symbols - 1) // 2, symbols // 2)
    return [nn.ZeroPad2d(padding), nn.Conv2d(inputs, outputs, (symbols, subcarriers)), nn.ReLU()]


class Helena(nn.Module):
    """HELENA (arXiv:2506.13408): two convolutions, then attention across resource blocks. 116,290 parameters."""

    reads = "h_pilot"

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        width = _HELENA_WIDTH
        self.layout = PilotLayout(grid)
        self.convolutions = nn.Sequential(*_same_size_convolution(2, 32, 2, 12), *_same_size_convolution(32, 2, 7, 6))
        token = 12 * grid.symbols * 2
        self.embed = nn.Linear(token, width)
        self.query_key_value = nn.Linear(width, 3 * _ATTENTION_HEADS * width)
        self.from_heads = nn.Linear(_ATTENTION_HEADS * width, width)
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, width), nn.Sigmoid())
        self.expand = nn.Linear(width, token)

    def forward(self, h_pilot: Tensor) -> Tensor:
        sparse = self.layout.on_grid(self.layout.least_squares(h_pilot))
        symbols, subcarriers = sparse.shape[2:]
        whole_blocks = split_links(pad(sparse, (0, -subcarriers % 12)))
        links = in_passes(self._estimate, whole_blocks, elements=symbols * subcarriers)
        return join_links(links[..., :subcarriers], h_pilot)

    def _estimate(self, sparse: Tensor) -> Tensor:
        links, _, symbols, subcarriers = sparse.shape
        tokens = self.embed(self.convolutions(sparse).transpose(1, 3).reshape(links, subcarriers // 12, -1))
        attended = _attention(self.query_key_value(tokens))
        tokens = self.norm(tokens + self.from_heads(attended))
        tokens = tokens * self.gate(tokens.mean(dim=1, keepdim=True))
        residual = self.expand(tokens).reshape(links, subcarriers, symbols, 2).transpose(1, 3)
        return sparse + residual


def _convolutions() -> nn.Sequential:
    layers = [layer for sizes in pairwise((1, 8, 32, 8, 1)) for layer in (_convolution(*sizes), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


def _window_width(grid: Grid) -> int:
    """Every window must have the same pilots. Where the grid does not allow that, it is one window."""
    period = pilot_period(grid)
    if grid.subcarriers % period:
        return grid.subcarriers
    return min(grid.subcarriers, max(1, _WINDOW // period) * period)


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
        attended = _attention(self.query_key_value(tokens))
        tokens = self.after_attention(tokens + self.from_heads(attended))
        return self.after_mixing(tokens + self.mix(tokens))


class AdaFortiTran(nn.Module):
    """A transformer that is told SNR, delay spread and Doppler (Guler and Jafarkhani, arXiv:2505.09076).

    It has the sizes of their public configuration, and has not been compared with their code or weights. Their grid has
    120 subcarriers, and attention costs the square of the width. So a wider grid is cut into windows of 120, which
    share the weights. The conditions' units and the convolutions' widths are our own choices.
    """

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
