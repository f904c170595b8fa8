"""Three published channel estimators that are built from convolutions."""

from functools import partial

from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import PilotLayout, in_passes, join_links, split_links
from chanest_xr.phy.pilots import Lattice

_REESNET_WIDTH = 16
_REESNET_KERNEL = 11
_HELENA_WIDTH = 64
_HELENA_HEADS = 4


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
        self.query_key_value = nn.Linear(width, 3 * _HELENA_HEADS * width)
        self.from_heads = nn.Linear(_HELENA_HEADS * width, width)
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
        query, key, value = self.query_key_value(tokens).unflatten(-1, (3, _HELENA_HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.norm(tokens + self.from_heads(attended))
        tokens = tokens * self.gate(tokens.mean(dim=1, keepdim=True))
        residual = self.expand(tokens).reshape(links, subcarriers, symbols, 2).transpose(1, 3)
        return sparse + residual
