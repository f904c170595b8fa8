"""HELENA (arXiv:2506.13408): two convolutions, then attention across resource blocks. 116,290 parameters."""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import join_links, least_squares, pilot_places, split_links

_WIDTH, _HEADS = 64, 4


def _same_size_convolution(inputs: int, outputs: int, symbols: int, subcarriers: int) -> list[nn.Module]:
    padding = ((subcarriers - 1) // 2, subcarriers // 2, (symbols - 1) // 2, symbols // 2)
    return [nn.ZeroPad2d(padding), nn.Conv2d(inputs, outputs, (symbols, subcarriers)), nn.ReLU()]


class Helena(nn.Module):
    reads = "h_pilot"

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid, self.stride = grid, grid.pilots.pair_spacing // 2
        self.convolutions = nn.Sequential(*_same_size_convolution(2, 32, 2, 12), *_same_size_convolution(32, 2, 7, 6))
        token = 12 * grid.symbols * 2
        self.embed = nn.Linear(token, _WIDTH)
        self.query_key_value = nn.Linear(_WIDTH, 3 * _HEADS * _WIDTH)
        self.from_heads = nn.Linear(_HEADS * _WIDTH, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)
        self.gate = nn.Sequential(nn.Linear(_WIDTH, 16), nn.ReLU(), nn.Linear(16, _WIDTH), nn.Sigmoid())
        self.expand = nn.Linear(_WIDTH, token)

    def forward(self, h_pilot: Tensor) -> Tensor:
        values = least_squares(h_pilot, self.grid)
        symbols, subcarriers = self.grid.symbols, values.shape[-1] * self.stride
        places = pilot_places(self.grid, subcarriers, values.device).expand(len(values), -1, -1)
        sparse = values.new_zeros(*values.shape[:2], symbols * subcarriers).scatter(2, places, values.flatten(2))
        sparse = split_links(sparse.unflatten(2, (symbols, subcarriers)))

        tokens = self.embed(self.convolutions(sparse).transpose(1, 3).reshape(len(sparse), subcarriers // 12, -1))
        query, key, value = self.query_key_value(tokens).unflatten(-1, (3, _HEADS, _WIDTH)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.norm(tokens + self.from_heads(attended))
        tokens = tokens * self.gate(tokens.mean(dim=1, keepdim=True))
        residual = self.expand(tokens).reshape(len(sparse), subcarriers, symbols, 2).transpose(1, 3)
        return join_links(sparse + residual, len(h_pilot))
