"""ReEsNet: residual blocks on the pilots, then a learned upsampling. 52,466 parameters."""

from torch import Tensor, nn

from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import join_links, least_squares, split_links

_WIDTH = 16


def _convolution(inputs: int = _WIDTH, outputs: int = _WIDTH) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class ReEsNet(nn.Module):
    reads = "h_pilot"

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.first = _convolution(inputs=2)
        self.blocks = nn.ModuleList(nn.Sequential(_convolution(), nn.ReLU(), _convolution()) for _ in range(4))
        self.merge = _convolution()
        # The stride takes the pilots to the grid: 7 symbols and 3 subcarriers by default.
        self.stride = -(-grid.symbols // len(grid.pilots.symbols)), grid.pilots.pair_spacing // 2
        self.upsample = nn.ConvTranspose2d(_WIDTH, _WIDTH, (max(11, self.stride[0]), 11), self.stride)
        self.last = _convolution(outputs=2)

    def forward(self, h_pilot: Tensor) -> Tensor:
        features = first = self.first(split_links(least_squares(h_pilot, self.grid)))
        for block in self.blocks:
            features = features + block(features)
        upsampled = self.upsample(self.merge(features) + first)
        for dim, size in ((2, self.grid.symbols), (3, first.shape[3] * self.stride[1])):
            upsampled = upsampled.narrow(dim, (upsampled.shape[dim] - size) // 2, size)
        return join_links(self.last(upsampled), len(h_pilot))
