"""The estimator `best`."""

import numpy as np

from benchmarks.random_profiles import unseen_profiles
from chanest_xr.estimators.pathfinder import Pathfinder
from tests.estimators.observing import observed
from tests.support import recipe


def test_faint_paths_are_recovered():
    scenario = {"profiles": unseen_profiles(seed=12), "snr_db": 5, "doppler_hz": 300}
    observation, h_true = observed(recipe(samples=60, seed=12, scenario=scenario))
    errors = np.abs(Pathfinder(templates=False)(observation) - h_true) ** 2
    nmse = errors.sum(axis=(1, 2, 3, 4)) / np.sum(np.abs(h_true) ** 2, axis=(1, 2, 3, 4))
    # The paths that the pursuit finds reach only -10.8 dB.
    assert 10 * np.log10(nmse.mean()) < -11.6
