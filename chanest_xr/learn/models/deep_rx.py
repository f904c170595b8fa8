"""A fully convolutional receiver after DeepRx (Honkala, Korpi and Huttunen, arXiv:2005.01494).

Like it, this reads the received grid, the pilots and the raw estimates, and gives LLRs from residual blocks of dilated
convolutions. DeepRx also learns to divide by the channel, which takes more training than a CPU can give. So here a
fixed LMMSE equaliser stands between the first blocks, which see one link, and the last, which see one layer.
"""

import torch
from torch import Tensor, nn

from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.links import in_passes
from chanest_xr.networks.signature import bits_per_element

# Across symbols and across subcarriers.
_LINK_DILATIONS = ((1, 1), (2, 3), (3, 6), (1, 1))
_LAYER_DILATIONS = ((1, 1), (2, 3))
_LARGEST_SYMBOL = 3.0
_LOG_NOISE_RANGE = (-9.0, 4.0)


class _Block(nn.Module):
    def __init__(self, width: int, dilation: tuple[int, int]) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation) for _ in range(2))
        self.layers = nn.Sequential(nn.ReLU(), first, nn.ReLU(True), second)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


def _residual_network(inputs: int, width: int, dilations: tuple[tuple[int, int], ...], outputs: int) -> nn.Sequential:
    blocks = [_Block(width, dilation) for dilation in dilations]
    return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), *blocks, nn.Conv2d(width, outputs, 1))


def _on_each(network: nn.Module, features: Tensor) -> Tensor:
    """Apply a network to each (feature, symbol, subcarrier) of a tensor, whatever axes come before."""
    images = features.flatten(0, -4).contiguous(memory_format=torch.channels_last)
    outputs = in_passes(network, images, elements=features.shape[-2] * features.shape[-1])
    return outputs.float().unflatten(0, features.shape[:-3])


class DeepRx(nn.Module):
    """Its links share their weights, and so do its layers. It returns (batch, layer·bit, symbol, subcarrier)."""

    reads = ("y_received", "h_input", "h_sparse", "known", "data_amplitude")
    target = "bits"

    def __init__(self, grid: Grid, width: int = 32) -> None:
        super().__init__()
        bits = bits_per_element(grid)
        if grid.require_frame().waveform != "ofdm":
            raise NotApplicable("its convolutions run over time and frequency, where OTFS has no bits.")
        self.of_link = _residual_network(9, width, _LINK_DILATIONS, 3)
        self.of_layer = _residual_network(4, width, _LAYER_DILATIONS, bits)

    def forward(
        self, y_received: Tensor, h_input: Tensor, h_sparse: Tensor, known: Tensor, amplitude: Tensor
    ) -> Tensor:
        # All become (batch, layer, rx, part, symbol, subcarrier), with a length of 1 where they have no such axis.
        pilots = known.unflatten(1, (-1, 1, 2))
        received = y_received.unflatten(1, (1, -1, 2))
        channel, raw = (each.unflatten(1, (pilots.shape[1], -1, 2)) for each in (h_input, h_sparse))
        amplitude = amplitude[:, :, None, None]

        matched = _product(_conjugate(channel), received)
        by_link = [each.expand(*channel.shape[:3], -1, -1, -1) for each in (received, amplitude)]
        found = _on_each(self.of_link, torch.cat([channel, raw, matched, *by_link], dim=3))
        channel = channel + found[:, :, :, :2]
        noise = found[:, :, :, 2].mean(dim=(1, 2)).clamp(*_LOG_NOISE_RANGE).exp()

        without_pilots = received - _product(channel, pilots).sum(dim=1, keepdim=True)
        symbols, sinr = _equalized(without_pilots, channel * amplitude, noise)
        by_layer = [symbols.clamp(-_LARGEST_SYMBOL, _LARGEST_SYMBOL), sinr.log1p(), amplitude[:, 0].expand_as(sinr)]
        return (_on_each(self.of_layer, torch.cat(by_layer, dim=2)) * (1 + sinr).sqrt()).flatten(1, 2)


def _conjugate(values: Tensor) -> Tensor:
    real, imaginary = values.unbind(dim=3)
    return torch.stack([real, -imaginary], dim=3)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply complex values whose parts lie along axis 3. Real arithmetic runs on every device, and in ONNX."""
    (a, b), (c, d) = left.unbind(dim=3), right.unbind(dim=3)
    return torch.stack([a * c - b * d, a * d + b * c], dim=3)


def _equalized(received: Tensor, channel: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return unbiased LMMSE symbols, (batch, layer, part, symbol, subcarrier), and their SINR, with one part."""
    layers = channel.shape[1]
    identity = torch.eye(layers, device=channel.device)[:, :, None, None, None]
    identity = torch.cat([identity, 0 * identity], dim=2).expand(channel.shape[0], -1, -1, -1, *channel.shape[-2:])
    # Each column is a right-hand side: the layers' channels, and then what was received.
    columns = torch.cat([channel, received], dim=1).unbind(dim=1)
    matched = [_product(_conjugate(channel), column[:, None]).sum(dim=2) for column in columns]
    matched_over_noise = torch.stack(matched, dim=2) / noise[:, None, None, None]
    gram, data = matched_over_noise.split([layers, 1], dim=2)

    # Gauss–Jordan elimination. The matrix is positive definite, so each pivot is real and at least 1.
    system = torch.cat([gram + identity, identity, data], dim=2)
    for layer in range(layers):
        row = system[:, layer, None] / system[:, layer, layer, 0][:, None, None, None]
        system = system - _product(system[:, :, layer, None] - identity[:, :, layer, None], row)
    error = (system[:, :, layers:-1] * identity).sum(dim=(2, 3))[:, :, None].clamp(1e-6, 1.0)
    return system[:, :, -1] / (1 - error).clamp(min=1e-2), 1 / error - 1
