"""Tensor layouts that the models and the losses share."""

import torch
from torch import Tensor

from chanest_xr.estimators.protocol import Grid


def split_links(packed: Tensor) -> Tensor:
    """Return (batch, channel, rows, columns) as (batch·link, 2, rows, columns), laid out as convolutions like it."""
    return packed.reshape(-1, 2, *packed.shape[2:]).contiguous(memory_format=torch.channels_last)


def join_links(links: Tensor, batch: int) -> Tensor:
    return links.reshape(batch, -1, *links.shape[2:])


def least_squares(h_pilot: Tensor, grid: Grid) -> Tensor:
    """Return each link's own estimate at its pilots: (batch, channel, DM-RS symbol, pilot in the symbol).

    With several ports, each code-division group is averaged to tell them apart.
    """
    pilots = grid.pilots
    values = h_pilot.unflatten(-1, (len(pilots.symbols), -1))
    if grid.tx == 1:
        return values
    groups = values.unflatten(-1, (-1, 2)).unflatten(2, (-1, pilots.length))
    return groups.mean(dim=(3, 5), keepdim=True).expand_as(groups).reshape(values.shape)


def pilot_places(grid: Grid, subcarriers: int, device: torch.device) -> Tensor:
    """Return where each channel's pilots lie in a flattened grid of the first `subcarriers`: (channel, pilot)."""
    pilots = grid.pilots
    columns = pilots.subcarriers[:, : pilots.subcarriers.shape[1] * subcarriers // grid.subcarriers]
    places = torch.tensor(pilots.symbols[:, None] * subcarriers + columns[:, None], device=device)
    return places.flatten(1).repeat_interleave(2 * grid.rx, dim=0)
