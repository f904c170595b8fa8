"""What paths on a grid of delays do to the pilots, and the way back. Nothing here is learned.

A channel is held as `gains`, (sample, tx, rx, part, term, bin): for each delay bin, the real and imaginary parts of a
few polynomial terms over the slot. Delays and times are in FFT lengths. Other complex values have a last axis of
parts, since ONNX and Apple's GPUs can multiply and transform complex tensors, but do little else with them.
"""

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor, nn

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid

TERMS = 6
OVERSAMPLING = 2
_FIRST_DELAY = -0.2
_FEWEST_ALIASES = 6
# Leakage is weak, so what it tells of the slopes is amplified to the level of the pilots' own noise.
_LEAK_GAIN = 5.0


class DelayDomain(nn.Module):
    """The tables of one grid, as buffers that no checkpoint holds."""

    basis: Tensor
    at_windows: Tensor
    shares: Tensor
    used: Tensor
    places: Tensor
    sent: Tensor
    ramp: Tensor
    transfer: Tensor
    spread: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        pilots = grid.pilots
        self.aliases = pilots.spacing * -(-_FEWEST_ALIASES // pilots.spacing)
        """So many evenly spread delays are looked at together. They include all that the pilots confuse."""
        self.bins = OVERSAMPLING * self.aliases * -(-grid.subcarriers // self.aliases)
        self.origin = -_FIRST_DELAY * self.bins
        """Where a delay of zero lies among the bins."""
        self.pilots = pilots.subcarriers.shape[1]

        used = pilots.used
        delays = _FIRST_DELAY + np.arange(self.bins) / self.bins
        ramp = np.exp(-2j * np.pi * _FIRST_DELAY * np.arange(grid.subcarriers))
        sent = _sent_in_windows(grid)[..., used] / pilots.amplitude
        spread = _spread(used) * grid.interference
        basis, at_windows = _time_terms(grid)
        tables = {
            "basis": basis,
            "at_windows": at_windows,
            "shares": _window_shares(grid, delays * grid.interference),
            "used": used,
            "places": np.searchsorted(used, pilots.subcarriers),
            "sent": sent,
            "ramp": ramp,
            "transfer": np.stack([sent, sent, *_leak_from_cuts(grid, sent, used, spread)]) * ramp[used],
            "spread": spread,
        }
        for name, table in tables.items():
            self.register_buffer(name, _as_tensor(table), persistent=False)

    def received(self, pilots: Tensor) -> Tensor:
        """Return pilots, (sample, tx, rx, symbol, pilot, part), as what arrived: (sample, rx, symbol, used, part)."""
        by_port = _scattered(pilots, self.places[:, None, None], len(self.used))
        senders = self.sent.square().sum(dim=(0, -1)).round().clamp(min=1.0)
        return product(by_port, self.sent[:, None]).sum(dim=1) / senders[..., None]

    def predicted(self, gains: Tensor) -> Tensor:
        """Return what would arrive through `gains`, shaped like `received`."""
        values, slopes = (self.at_windows @ gains).chunk(2, dim=-2)
        inside, late, early = self.shares
        # A gain that the window cuts off is its mean, plus a ramp from the window's border, less one from the cut.
        sources = torch.stack(
            [values * inside, values * (late - early) + slopes * inside, values * late, values * early]
        )
        spectra = _spectra(*sources.unbind(dim=-3)).index_select(-2, self.used)
        direct, ramps, cut_late, cut_early = product(spectra, self.transfer[:, None, :, None]).sum(dim=2)
        return direct + self._leak(ramps) - cut_late + cut_early

    def back_projected(self, residual: Tensor) -> Tensor:
        """Return what a residual says of each bin's values, then of its slopes, in place of the terms of `gains`."""
        matched = torch.stack([residual, _LEAK_GAIN * self._leak(residual)], dim=2)[:, None]
        at_pilots = product(matched, conjugate(self.transfer[0])[:, None, None] / self.pilots)
        spectra = _scattered(at_pilots, self.used, self.bins).flatten(3, 4)
        in_bins = torch.fft.ifft(torch.view_as_complex(spectra), norm="forward")
        return torch.view_as_real(in_bins).movedim(-1, 3)

    def to_grid(self, gains: Tensor) -> Tensor:
        """Return the channel, packed as (sample, channel, symbol, subcarrier)."""
        spectra = product(_spectra(*gains.unbind(dim=3))[..., : len(self.ramp), :], self.ramp)
        return self.basis @ spectra.movedim(-1, 3).flatten(1, 3).contiguous()

    def _leak(self, spectra: Tensor) -> Tensor:
        """Return the spectra of the signals times a ramp across the window. This map is its own adjoint."""
        real, imaginary = spectra.movedim(-1, 0).contiguous() @ self.spread
        return torch.stack([imaginary, -real], dim=-1)


def product(left: Tensor, right: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(left) * torch.view_as_complex(right))


def conjugate(values: Tensor) -> Tensor:
    return torch.stack([values[..., 0], -values[..., 1]], dim=-1)


def _spectra(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.fft(torch.complex(real, imaginary)))


def _scattered(values: Tensor, places: Tensor, size: int) -> Tensor:
    zeros = values.new_zeros(*values.shape[:-2], size, 2)
    return zeros.scatter(-2, places[..., None].expand_as(values), values)


def _as_tensor(table: np.ndarray) -> Tensor:
    if table.dtype.kind == "c":
        table = np.stack([table.real, table.imag], axis=-1)
    return torch.tensor(table, dtype=torch.float32 if table.dtype.kind == "f" else torch.int64).contiguous()


def _time_terms(grid: Grid) -> tuple[FloatArray, FloatArray]:
    """Return the Legendre terms at each symbol, and their values, then their slopes, in each pilot symbol's window."""
    numerology = grid.numerology
    half_slot = numerology.slot_length / 2
    windows = numerology.window_starts(grid.pilots.symbols, grid.cp_fraction) + numerology.fft_size / 2
    in_slot = windows / half_slot - 1
    terms = np.diag(np.sqrt(2 * np.arange(TERMS) + 1)) / 2
    slopes = legendre.legder(terms) * numerology.fft_size / half_slot
    at_windows = np.hstack([legendre.legval(in_slot, terms), legendre.legval(in_slot, slopes)])
    return legendre.legval(numerology.symbol_middles / half_slot - 1, terms).T, at_windows.T


def _cuts(grid: Grid) -> FloatArray:
    """Return when each pilot symbol starts and when it ends, counted from the opening of its window: (2, symbol)."""
    numerology, symbols = grid.numerology, grid.pilots.symbols
    borders = numerology.starts(np.stack([symbols, symbols + 1]))
    return (borders - numerology.window_starts(symbols, grid.cp_fraction)) / numerology.fft_size


def _window_shares(grid: Grid, delays: FloatArray) -> FloatArray:
    """Return the share of a window that a path fills, whether it starts late, and whether it ends early."""
    start, end = _cuts(grid)[..., None] + delays
    return np.stack([end.clip(max=1) - start.clip(min=0), start > 0, end < 1])


def _sent_in_windows(grid: Grid) -> ComplexArray:
    """Return the pilots, (tx, symbol, subcarrier), with the phase that they have when the window opens."""
    end = _cuts(grid)[1]
    return grid.pilots.grid()[:, grid.pilots.symbols] * np.exp(-2j * np.pi * np.outer(end, grid.numerology.bins))


def _spread(used: np.ndarray) -> FloatArray:
    """Return 1 / (2π·(k − m)), at [k, m]: a ramp across the window leaks −j times that from subcarrier k to m."""
    gaps = np.subtract.outer(used, used)
    return np.divide(1, 2 * np.pi * gaps, out=np.zeros(gaps.shape), where=gaps != 0)


def _leak_from_cuts(grid: Grid, sent: ComplexArray, used: np.ndarray, spread: FloatArray) -> ComplexArray:
    """Return what a symbol's start and its end leak, as a factor on the response of the path that shows them."""
    phases = np.exp(2j * np.pi * _cuts(grid)[:, None, :, None] * used)
    return -1j * ((sent * phases) @ spread) * phases.conj()
