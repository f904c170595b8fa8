"""Small networks and datasets that the tests share."""

import json

import torch

import chanest_xr as cx
from chanest_xr.dataset.overlap import count_seen, sample_keys
from tests.support import small


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, h_input):
        return self.gain * h_input


def two_layers(middle=None):
    return torch.nn.Sequential(torch.nn.Conv2d(2, 4, 1), middle or torch.nn.ReLU(), torch.nn.Conv2d(4, 2, 1))


def tiny(**overrides):
    """40 samples of one resource block: 32 to train on, 4 to validate and 4 to test."""
    return cx.simulate(small(**{"samples": 40, "carrier__resource_blocks": 1} | overrides))


def seen(estimator, *datasets):
    """How many of the datasets' samples the overlap guard refuses."""
    return sum(count_seen(estimator.training_seeds, sample_keys(ds)) for ds in datasets)


def history(folder, key="train_loss"):
    return [epoch[key] for epoch in json.loads((folder / "checkpoint.json").read_text())["history"]]
