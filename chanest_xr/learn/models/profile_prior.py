"""Where the TDL tables would put paths, given the paths that show. `best` has the same prior.

A delay spread stretches a table, and on a logarithmic axis of delay that is a shift. So one correlation scores every
table at every spread, and one convolution turns the scores into a power for each bin. What is learned is how the
evidence is weighed, and how far the result is trusted.
"""

import numpy as np
import torch
from torch import Tensor, nn

from chanest_xr.arrays import FloatArray
from chanest_xr.learn.models.delay_domain import conjugate, product
from chanest_xr.phy.profiles import TDL_NAMES, standard_profile

_TEMPLATES = 24
_LOG_STEP = 0.008
_NEAREST_BIN = 3
# In delay spreads: a template's nearest path, and the distance below which two paths are one origin.
_NEAREST_PATH = 0.02
_SAME_ORIGIN = 0.012
_TEMPLATE_POINTS = 832
_SHIFTS_ALIKE = 32
# A timing error moves the origin by up to so many bins.
_MOST_OFFSET = 4


def _locked_tables() -> list[tuple[FloatArray, FloatArray]]:
    """Return the tables' delays and powers, counted from each of the paths that a receiver is likeliest to lock on."""
    candidates = []
    for profile in map(standard_profile, TDL_NAMES):
        origins: list[float] = []
        for path in np.argsort(-profile.powers, kind="stable"):
            if all(abs(profile.delays[path] - origin) > _SAME_ORIGIN for origin in origins):
                origins.append(profile.delays[path])
                likelihood = profile.powers[path] / profile.powers.max()
                candidates.append((likelihood, profile.delays - origins[-1], profile.powers))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [(delays, powers) for _, delays, powers in candidates[:_TEMPLATES]]


def _templates() -> FloatArray:
    """Return amplitudes on the logarithmic axis: (template, later or earlier than the origin, point)."""
    powers_at = np.zeros((_TEMPLATES, 2, _TEMPLATE_POINTS))
    for template, (delays, powers) in zip(powers_at, _locked_tables(), strict=True):
        for delay, power in zip(delays, powers, strict=True):
            if abs(delay) > _NEAREST_PATH:
                point = np.log(abs(delay) / _NEAREST_PATH) / _LOG_STEP
                template[int(delay < 0)] += power * (1 - abs(np.arange(_TEMPLATE_POINTS) - point)).clip(0)
    return np.sqrt(powers_at)


def _to_bins(bins: int, origin: float, points: int) -> FloatArray:
    """Return the triangles, (side·point, bin), that each point of the logarithmic axis covers."""
    distances = _NEAREST_BIN * np.exp(_LOG_STEP * np.arange(points))
    offsets = np.concatenate([distances, -distances])[:, None]
    widths = np.maximum(1.5, _LOG_STEP * abs(offsets))
    return (1 - abs(origin + offsets - np.arange(bins)) / widths).clip(0)


def _zeroed(layer: nn.Linear, bias: float | Tensor = 0.0) -> nn.Linear:
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.as_tensor(bias))
    return layer


class ProfilePrior(nn.Module):
    to_bins: Tensor
    from_bins: Tensor
    templates: Tensor

    def __init__(self, bins: int, origin: float, width: int, filters: int) -> None:
        super().__init__()
        self.origin = round(origin)
        self.points = round(np.log(2 / 3 * bins / _NEAREST_BIN) / _LOG_STEP)
        self.shifts = 64 * -(-(self.points + _TEMPLATE_POINTS) // 64)
        to_bins = _to_bins(bins, origin, self.points)
        from_bins = to_bins.T / to_bins.sum(axis=1).clip(1e-9)
        spectra = np.fft.rfft(_templates(), self.shifts)
        tables = {"to_bins": to_bins, "from_bins": from_bins, "templates": np.stack([spectra.real, spectra.imag], -1)}
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32).contiguous(), persistent=False)

        offsets = torch.arange(-_MOST_OFFSET, _MOST_OFFSET + 1)
        self.find_offset = _zeroed(nn.Linear(len(offsets) * filters, len(offsets)), 5.0 * (offsets == 0))
        self.weigh = _zeroed(nn.Linear(width, filters), 0.2)
        self.level = _zeroed(nn.Linear(width, 1), -0.5)
        self.template_odds = nn.Parameter(torch.zeros(_TEMPLATES, 1))
        self.spread_odds = nn.Parameter(torch.zeros(self.shifts // _SHIFTS_ALIKE))

    def forward(self, strengths: Tensor, summary: Tensor, links: int) -> Tensor:
        """Return (link, 1, bin) from strengths (link, filter, bin). A sample's `links` pool their evidence."""
        evidence = (self.weigh(summary)[:, None] @ strengths)[:, 0].float()
        evidence = evidence - evidence.mean(dim=1, keepdim=True) + self.level(summary)
        evidence = evidence.unflatten(0, (-1, links)).sum(dim=1) / links**0.5

        bins = strengths.shape[2]
        near = (self.origin + torch.arange(-_MOST_OFFSET, _MOST_OFFSET + 1, device=strengths.device)) % bins
        around_origin = strengths[..., near].unflatten(0, (-1, links)).mean(dim=1).flatten(1)
        offsets = self.find_offset(around_origin - around_origin.mean(dim=1, keepdim=True)).float().softmax(dim=1)

        powers = self._expected(_shifted(evidence, offsets) @ self.from_bins) @ self.to_bins
        prior = torch.log1p(50 * _shifted(powers.float(), offsets.flip(1)).clamp(min=0))
        return prior.repeat_interleave(links, dim=0)[:, None].to(strengths.dtype)

    def _expected(self, evidence: Tensor) -> Tensor:
        """Return the templates' mean over all spreads, weighed by evidence. Both are (sample, side·point)."""
        spectra = self._spectra(evidence.float().view(-1, 1, 2, self.points))
        scores = self._signals(product(spectra, conjugate(self.templates)).sum(dim=2))
        odds = 5 * (self.template_odds + self.spread_odds.repeat_interleave(_SHIFTS_ALIKE, dim=0))
        posterior = self._spectra((scores + odds).flatten(1).softmax(dim=1).view_as(scores))
        expected = product(posterior[:, :, None], self.templates).sum(dim=1)
        return self._signals(expected)[..., : self.points].flatten(1)

    def _spectra(self, signals: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(signals, self.shifts))

    def _signals(self, spectra: Tensor) -> Tensor:
        return torch.fft.irfft(torch.view_as_complex(spectra), self.shifts)


def _shifted(values: Tensor, weights: Tensor) -> Tensor:
    """Return a mixture of circular shifts of (sample, bin), with weights (sample, offset)."""
    padded = torch.cat([values[:, -_MOST_OFFSET:], values, values[:, :_MOST_OFFSET]], dim=1)
    shifts = (padded[:, start : start + values.shape[1]] for start in range(weights.shape[1]))
    return (torch.stack(list(shifts), dim=1) * weights[..., None]).sum(dim=1)
