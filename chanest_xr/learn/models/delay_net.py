"""A network in the delay domain that checks its estimate against the pilots at each stage.

It sees the complex values only through powers and correlations, and answers with complex-linear filters of them. So a
common phase or scale passes straight through. Tensors of bins are shaped (link, feature, bin).
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.delay_domain import OVERSAMPLING, TERMS, DelayDomain
from chanest_xr.learn.models.links import is_one_smooth_slot
from chanest_xr.learn.models.profile_prior import ProfilePrior

_FILTERS = 12
_HEADS = 2
_TINY = 1e-12
# The first stage tells the aliases apart, and the tables are matched against what it leaves.
_STAGE_OF_PRIOR = 1


@dataclass
class _Beliefs:
    """What the stages hand on."""

    sample_links: int
    tokens: Tensor
    """(link, token, width). A token holds neighbouring bins with all their aliases, which compete for its evidence."""
    summary: Tensor
    """(link, width): what holds for the whole link, such as its Doppler."""
    prior: Tensor
    """(link, 1, bin)."""


class DelayNet(nn.Module):
    """With `tables` false, it does without the TDL tables as a prior, as in a tenth of the shipped weights' training.

    A sample's links share what they find of the delays, but it does not use antenna correlation.
    """

    reads = "h_pilot"
    cpu_batch_elements = 140_000

    def __init__(self, grid: Grid, stages: int = 4, width: int = 64, tables: bool = True) -> None:
        super().__init__()
        if not is_one_smooth_slot(grid):
            grid.require_frame()
            raise NotApplicable(
                "it needs DM-RS or a comb, and no precoding in bundles. It is trained on one slot, and then serves "
                "frames slot by slot."
            )
        self.tables = tables
        self.narrowest_crop = grid.subcarriers
        self.pilot_shape = (grid.tx, grid.rx, 2, len(grid.pilots.symbols), -1)
        self.domain = domain = DelayDomain(grid)
        self.first_tokens = nn.Parameter(0.1 * torch.randn(domain.bins // (OVERSAMPLING * domain.aliases), width))
        self.first_summary = nn.Parameter(torch.zeros(width))
        self.prior = ProfilePrior(domain.bins, domain.origin, width, _FILTERS)
        inputs = 2 * len(grid.pilots.symbols) + TERMS
        self.stages = nn.ModuleList(_Stage(inputs, domain.aliases, width) for _ in range(stages))

    def for_grid(self, grid: Grid) -> "DelayNet":
        """Return an untrained twin. Its tables hold the pilots' values, so each cell and slot needs its own."""
        return DelayNet(grid, len(self.stages), len(self.first_summary), self.tables)

    def forward(self, h_pilot: Tensor) -> Tensor:
        samples = h_pilot.shape[0]
        sample_links = h_pilot.shape[1] // 2
        links = samples * sample_links
        bins = self.domain.bins
        scale = h_pilot.square().mean(dim=(1, 2), keepdim=True).add(_TINY**2).sqrt()
        parts = (h_pilot / scale).reshape(samples, *self.pilot_shape)
        received = self.domain.received(parts.movedim(3, -1))
        gains = parts.new_zeros(*parts.shape[:4], TERMS, bins)
        tokens = self.first_tokens.expand(links, -1, -1)
        beliefs = _Beliefs(sample_links, tokens, self.first_summary.expand(links, -1), parts.new_zeros(links, 1, bins))

        for number, stage in enumerate(self.stages):
            with _in_full_precision(gains):
                residual = received - self.domain.predicted(gains) if number else received
                evidence = torch.cat([self.domain.back_projected(residual), gains], dim=-2).view(links, -1, bins)
            # What is left unexplained sets the level against which a bin's evidence is weighed.
            unexplained = residual.square().mean(dim=(1, 2, 3, 4)).add(_TINY)
            level = (unexplained / self.domain.pilots).sqrt().repeat_interleave(sample_links, dim=0)[:, None, None]
            prior = self.prior if self.tables and number == _STAGE_OF_PRIOR else None
            gains = gains + stage(evidence, level, beliefs, prior).view_as(gains)
        with _in_full_precision(gains):
            return self.domain.to_grid(gains) * scale[..., None]


def _in_full_precision(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def _full_product(left: Tensor, right: Tensor) -> Tensor:
    """At a high SNR the evidence stands so far above its level that it, or its square, would overflow float16."""
    with _in_full_precision(left):
        return left.float() @ right.float()


class _Stage(nn.Module):
    """Filters each bin's evidence across time, weighs the results bin by bin, and turns them into a step."""

    def __init__(self, inputs: int, aliases: int, width: int) -> None:
        super().__init__()
        self.in_token = OVERSAMPLING * aliases
        self.analyse = _ComplexFilters(width, inputs, _FILTERS, spread=inputs**-0.5)
        self.synthesise = _ComplexFilters(width, _FILTERS, TERMS, spread=0.02)
        self.to_tokens = nn.Linear(self.in_token * (_FILTERS + 1), width)
        self.from_level = nn.Linear(1, width)
        self.from_summary = nn.Linear(width, width, bias=False)
        self.across_links = nn.Linear(width, width, bias=False)
        self.block = _Block(width)
        self.norm = nn.LayerNorm(width)
        self.to_bins = nn.Linear(width, self.in_token * _FILTERS)
        self.weigh_own = nn.Parameter(torch.randn(_FILTERS, _FILTERS + 1) / _FILTERS)
        self.weigh = nn.Parameter(torch.randn(_FILTERS, _FILTERS) / _FILTERS**0.5)
        self.summarise = nn.Sequential(
            nn.Linear(2 * width + 2 * _FILTERS**2, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, evidence: Tensor, level: Tensor, beliefs: _Beliefs, prior: ProfilePrior | None) -> Tensor:
        """Return a step for the gains, and bring the beliefs up to date."""
        filtered = _full_product(self.analyse(beliefs.summary) / level, evidence).unflatten(1, (2, _FILTERS))
        real, imaginary = filtered.unbind(dim=1)
        strengths = torch.log(1 + real * real + imaginary * imaginary)
        if prior:
            beliefs.prior = prior(strengths, beliefs.summary, beliefs.sample_links)
        features = torch.cat([strengths, beliefs.prior.to(strengths.dtype)], dim=1)

        context = self.from_level(level.log() + 3) + self.from_summary(beliefs.summary)[:, None]
        tokens = beliefs.tokens + self.to_tokens(self._as_tokens(features) - 1) + context
        beliefs.tokens = self.block(self._shared(tokens, beliefs.sample_links))
        normed = self.norm(beliefs.tokens)

        weighted = (filtered * self._weights(features, normed)[:, None]).flatten(1, 2)
        known = torch.cat([beliefs.summary, normed.mean(dim=1), _correlations(weighted)], dim=-1)
        beliefs.summary = beliefs.summary + self.summarise(known)
        return _full_product(self.synthesise(beliefs.summary) * level, weighted)

    def _weights(self, features: Tensor, tokens: Tensor) -> Tensor:
        """Return how much of each filter's output to keep in each bin, by its own features and its token."""
        links, _, bins = features.shape
        from_tokens = self.to_bins(tokens).unflatten(2, (-1, OVERSAMPLING)).transpose(1, 2).reshape(links, -1, bins)
        hidden = torch.baddbmm(from_tokens, self.weigh_own.expand(links, -1, -1), features)
        return torch.sigmoid(self.weigh.expand(links, -1, -1) @ silu(hidden) - 1)

    def _as_tokens(self, features: Tensor) -> Tensor:
        links, _, bins = features.shape
        return features.view(links, -1, bins // self.in_token, OVERSAMPLING).transpose(1, 2).flatten(2)

    def _shared(self, tokens: Tensor, sample_links: int) -> Tensor:
        """The links of a sample have the same delays, so each hears what the others have found."""
        if sample_links == 1:
            return tokens
        by_sample = tokens.unflatten(0, (-1, sample_links))
        return tokens + self.across_links(by_sample.mean(dim=1, keepdim=True) - by_sample).flatten(0, 1)


def _correlations(values: Tensor) -> Tensor:
    """Return the filters' powers and complex correlations, over all bins. They show the Doppler."""
    products = _full_product(values, values.mT).unflatten(1, (2, -1)).unflatten(3, (2, -1))
    real = products[:, 0, :, 0] + products[:, 1, :, 1]
    imaginary = products[:, 1, :, 0] - products[:, 0, :, 1]
    inverse_norms = real.diagonal(dim1=1, dim2=2).add(1).rsqrt()
    norming = inverse_norms[:, :, None] * inverse_norms[:, None]
    powers = torch.diag_embed(-0.5 * inverse_norms.log() - 2)
    return torch.cat([real * norming + powers, imaginary * norming], dim=1).flatten(1)


class _ComplexFilters(nn.Module):
    """A complex matrix for each link, chosen by its summary, in the real form that acts on stacked parts."""

    def __init__(self, width: int, inputs: int, outputs: int, spread: float) -> None:
        super().__init__()
        self.usual = nn.Parameter(spread * torch.randn(2, outputs, inputs))
        self.change = nn.Linear(width, self.usual.numel(), bias=False)
        nn.init.zeros_(self.change.weight)

    def forward(self, summary: Tensor) -> Tensor:
        real, imaginary = (self.usual + 0.05 * self.change(summary).view(-1, *self.usual.shape)).unbind(dim=1)
        return torch.cat([torch.cat([real, -imaginary], dim=2), torch.cat([imaginary, real], dim=2)], dim=1)


class _Block(nn.Module):
    """Mixes each token with all tokens, then with its two neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.from_heads = nn.Linear(width, width)
        self.before_mixing = nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(3 * width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.query_key_value(self.before_attention(tokens))
        query, key, value = projected.unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        # Written out, since the fused kernel's backward pass is slow on a CPU at this size.
        attention = torch.softmax(query * query.shape[-1] ** -0.5 @ key.mT, dim=-1)
        tokens = tokens + self.from_heads((attention @ value).transpose(1, 2).flatten(2))
        normed = self.before_mixing(tokens)
        return tokens + self.mix(torch.cat([normed.roll(1, dims=1), normed, normed.roll(-1, dims=1)], dim=-1))
