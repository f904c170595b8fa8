"""Makes a module remember what it has been trained on, so that fine-tuning forgets no sample."""

import hashlib

import torch
from torch import nn

from chanest_xr.dataset.provenance import Lineage, Training, distinct, lineage_as_json, lineage_from_json
from chanest_xr.learn.modules import unwrapped

# It holds plain text, which follows copies and pickles of the module, and lets them load without this package.
_ATTRIBUTE = "_trained_on"
# `load_state_dict` copies weights and nothing else, so the weights that we hand out are also known by their hash.
_by_weights: dict[str, Lineage] = {}


def _weights_hash(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in network.parameters():
        digest.update(parameter.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def mark(network: nn.Module, lineage: Lineage) -> None:
    """Mark every part that has weights, since a part can be copied into another network."""
    text = lineage_as_json(lineage)
    for layer in unwrapped(network).modules():
        if next(layer.parameters(), None) is not None:
            setattr(layer, _ATTRIBUTE, text)


def remember(network: nn.Module, lineage: Lineage) -> None:
    """Mark a network whose weights are the outcome of its lineage, and know those weights wherever they turn up."""
    mark(network, lineage)
    _by_weights[_weights_hash(network)] = lineage


def lineage_of(network: nn.Module) -> Lineage:
    """Return all the training that any part of a network is known to have had."""
    layers = list(unwrapped(network).modules())
    found: list[Training] = []
    for text in dict.fromkeys(vars(layer).get(_ATTRIBUTE, "[]") for layer in layers):
        found += lineage_from_json(text)
    for layer in layers if _by_weights else ():
        found += _by_weights.get(_weights_hash(layer), ())
    return distinct(found)
