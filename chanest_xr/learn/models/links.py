"""Tensor layouts that the models and the losses share."""

from collections.abc import Callable
from math import lcm

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.networks.signature import pilot_places
from chanest_xr.phy.pilots import Lattice


def most_elements(device: torch.device) -> int:
    """Return how many resource elements, over all links, one pass may hold. `paper_cnn` needs about 1 kB for each."""
    return 1_000_000 if device.type == "cpu" else 4_000_000


def split_links(packed: Tensor) -> Tensor:
    """Return (batch, channel, rows, columns) as (batch·link, 2, rows, columns), laid out as convolutions like it."""
    return packed.reshape(-1, 2, *packed.shape[2:]).contiguous(memory_format=torch.channels_last)


def join_links(links: Tensor, like: Tensor) -> Tensor:
    """Invert `split_links`. Models never take `len` of a tensor, which would freeze the batch size on export."""
    return links.reshape(-1, like.shape[1], *links.shape[2:])


def in_passes(function: Callable[..., Tensor], *tensors: Tensor, elements: int) -> Tensor:
    """Apply a function to rows that each cost so many elements, in bounded memory.

    Where they do not fit in one pass, the backward pass works each part out again and keeps nothing in between.
    """
    rows = max(1, most_elements(tensors[0].device) // elements)
    count = tensors[0].shape[0]
    if isinstance(count, torch.SymInt) or count <= rows:
        return function(*tensors)
    parts = zip(*(tensor.split(rows) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *part, use_reentrant=False) for part in parts])


def pilot_period(grid: Grid) -> int:
    """Return after how many subcarriers the resource blocks, the pilots and the bundles all repeat."""
    frame = grid.require_frame()
    if not isinstance(frame.pilots, Lattice):
        return grid.subcarriers
    return lcm(12, frame.pilots.spacing, frame.bundles[0].stop if len(frame.bundles) > 1 else 1)


def is_one_smooth_slot(grid: Grid) -> bool:
    """Say whether a sample is one slot with DM-RS or a comb, whose channel has no edges between bundles."""
    frame = grid.frame
    if frame is None or frame.pilots.kind not in ("dmrs", "comb"):
        return False
    return grid.symbols == frame.slot_symbols and len(frame.bundles) == 1


class PilotLayout(nn.Module):
    """Where a frame's pilots lie, on the whole grid or on a crop of whole periods. Only a lattice can be cropped."""

    symbols: Tensor
    columns: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        symbols, columns = pilot_places(grid)
        self.register_buffer("symbols", torch.tensor(symbols), persistent=False)
        self.register_buffer("columns", torch.tensor(columns).contiguous(), persistent=False)
        self.pilot_symbols = len(set(symbols))
        self.cell = (1, 1)
        """The symbols and the pilots in a symbol over which a code tells the layers apart."""
        if isinstance(pilots := grid.pattern, Lattice) and grid.tx > 1:
            self.cell = (pilots.code_symbols, pilots.code_subcarriers)
            if len(pilots.symbols) % pilots.code_symbols:
                raise NotApplicable("it tells superimposed layers apart only on an even number of symbols.")

    def by_symbol(self, h_pilot: Tensor) -> Tensor:
        """Return (batch, channel, pilot symbol, pilot in the symbol)."""
        return h_pilot.unflatten(-1, (self.pilot_symbols, -1))

    def subcarriers(self, h_pilot: Tensor) -> int:
        """Return the width of the grid that these pilots cover."""
        if h_pilot.shape[-1] == len(self.symbols):
            return self.grid.subcarriers
        return self.by_symbol(h_pilot).shape[-1] // self.grid.pilots.code_subcarriers * self.grid.pilots.spacing

    def between(self, h_pilot: Tensor, start: int, stop: int) -> Tensor:
        """Return the pilots from the start of one period to that of another."""
        if stop - start == self.subcarriers(h_pilot):
            return h_pilot
        first, last = (edge // self.grid.pilots.spacing * self.grid.pilots.code_subcarriers for edge in (start, stop))
        return self.by_symbol(h_pilot)[..., first:last].flatten(2)

    def least_squares(self, h_pilot: Tensor) -> Tensor:
        """Return each link's own estimate at its pilots. With several layers, that is the mean of each CDM cell."""
        if self.cell == (1, 1):
            return h_pilot
        cells = self.by_symbol(h_pilot).unflatten(-1, (-1, self.cell[1])).unflatten(2, (-1, self.cell[0]))
        return cells.mean(dim=(3, 5), keepdim=True).expand_as(cells).flatten(2)

    def places(self, h_pilot: Tensor) -> Tensor:
        """Return where each of these pilots lies in its channel's flattened grid, shaped like `h_pilot`."""
        width = self.subcarriers(h_pilot)
        return self.between((self.symbols * width + self.columns)[None], 0, width).expand_as(h_pilot)

    def on_grid(self, h_pilot: Tensor) -> Tensor:
        """Return (batch, channel, symbol, subcarrier), with zeros between the pilots."""
        zeros = h_pilot.new_zeros(*h_pilot.shape[:2], self.grid.symbols * self.subcarriers(h_pilot))
        return zeros.scatter(2, self.places(h_pilot), h_pilot).unflatten(2, (self.grid.symbols, -1))
