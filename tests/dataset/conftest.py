import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset import simulating
from chanest_xr.dataset.simulating import simulate_block
from tests.support import small


@pytest.fixture(params=["stored", "simulated"])
def ds(request, stored):
    return cx.open_dataset(stored) if request.param == "stored" else cx.simulate(small(samples=600))


@pytest.fixture
def simulated_seeds(monkeypatch):
    """The seed of every sample that gets simulated, in Datasets made from now on."""
    seeds = []

    def counting(recipe, scenarios):
        seeds.extend(np.array(scenarios["seed"]).tolist())
        return simulate_block(recipe, scenarios)

    monkeypatch.setattr(simulating, "simulate_block", counting)
    return seeds
