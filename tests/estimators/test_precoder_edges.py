from dataclasses import replace

import numpy as np
import pytest

from chanest_xr.estimators.genie import GenieLmmse
from chanest_xr.estimators.least_squares import LeastSquares
from chanest_xr.estimators.lmmse import Lmmse
from chanest_xr.estimators.robust_mmse import RobustMmse
from tests.estimators.observing import observed
from tests.support import error_db, small


@pytest.mark.parametrize("estimator", [LeastSquares("denoised_ls"), RobustMmse(), Lmmse(), GenieLmmse()])
def test_another_precoder_in_one_bundle_and_slot_changes_only_their_estimate(estimator):
    scenario = {"profiles": "TDL-C", "snr_db": 10, "delay_spread_ns": 30, "doppler_hz": 20}
    precoded = {"antennas__tx": 2, "precoding__bundle": 2, "carrier__resource_blocks": 5, "frame__slots": 2}
    observation, h_true = observed(small(samples=20, scenario=scenario, **precoded), GenieLmmse.side_info)
    if hasattr(estimator, "fit"):
        estimator.fit([(observation, h_true)])
    frame, turns = observation.grid.frame, np.ones((60, 28), np.complex64)
    turns[24:48, 14:] = -1j
    turned = replace(observation, raw_pilots=observation.h_pilot * turns[frame.pilot_subcarriers, frame.pilot_symbols])
    assert error_db(estimator(turned), estimator(observation) * turns) < -100
