"""A sample is the same, bit for bit, whichever others are simulated with it."""

import numpy as np
import pytest

from chanest_xr.dataset.simulating import simulate_block
from chanest_xr.phy.paths import Paths
from chanest_xr.sim.scenarios import draw_scenarios
from chanest_xr.sim.timing import TimingRule
from tests.support import recipe, reference_file, small

IMPAIRED = {"frequency_offset_hz": [0, 900], "timing_error_samples": {"min": -5, "max": 5}}
CASES = {
    "default": recipe(samples=60),
    "4x4": recipe("chanest_fr3_4x4", samples=15),
    "CDL": recipe("chanest_fr3_cdl", samples=15),
    "loaded": recipe("chanest_fr3_loaded", samples=15),
    "mixed": small(
        scenario__profiles=["TDL-D", "CDL-B", "UMa"],
        scenario__doppler_hz={"min": 0, "max": 12000},
        scenario__delay_spread_ns={"min": 0, "max": 10000},
        dmrs={"additional_positions": 3},
        antennas={"tx": 3, "rx": 2},
        impairments=IMPAIRED,
        label="drop_precursors",
    ),
    "precoded": recipe("chanest_fr3_precoded", samples=9, carrier__resource_blocks=6, scenario__delay_spread_ns=900),
    "eigenvectors": small(samples=14, antennas={"tx": 6, "rx": 2}, precoding={"kind": "eigen", "bundle": 3}),
    "few antennas": small(samples=14, antennas__tx=2, precoding={"bundle": 3}, payload="qpsk", frame__slots=2),
    "interferer": small(samples=14, scenario__profiles=["TDL-D", "UMa"], interferer={"inr_db": [0, 9], "layers": 2}),
    "prediction": recipe("chanest_fr3_prediction", samples=14, carrier__resource_blocks=2),
    "OTFS": recipe("chanest_fr3_otfs", samples=14, carrier__resource_blocks=2),
    "elements": small(samples=14, pilots={"elements": [[2, 0], [11, 2]], "period": 4}),
    "one path": small(scenario__profiles={"name": "flat", "delays": [0], "powers_db": [0]}, scenario__doppler_hz=0),
    "one pilot": small(pilots={"symbols": [3], "subcarrier_step": 48}),
    "a plain comb": small(pilots={"symbols": [0, 1], "subcarrier_step": 5}, interference=False, antennas__tx=2),
}


def assert_independent_of_the_batch(made):
    scenarios = draw_scenarios(made)
    together = simulate_block(made, scenarios)
    shuffled = np.random.default_rng(0).permutation(len(scenarios))
    for rows in [shuffled[: len(shuffled) // 2], *shuffled[:12, None]]:
        for name, values in simulate_block(made, scenarios[rows]).items():
            assert values.tobytes() == together[name][rows].tobytes(), name


@pytest.mark.parametrize("case", CASES)
def test_a_sample_does_not_depend_on_its_batch(case):
    assert_independent_of_the_batch(CASES[case])


@pytest.mark.parametrize("file", ["sionna_rt/munich_2x2.npz", "sionna_rt/munich_per_antenna.npz"])
def test_nor_does_one_from_a_paths_file(file):
    assert_independent_of_the_batch(small(scenario={"paths": str(reference_file(file))}, antennas={"tx": 2, "rx": 2}))


@pytest.mark.parametrize("rule", ["first_path", "strongest_path", "coherent_peak"])
def test_timing_ignores_empty_paths(rule):
    # The empty path at 8 lies between two equal ones, where their response is largest.
    paths = Paths(
        np.array([[-5.0, 7.4, 8.0, 8.6]]), np.array([0, 1.0, 0, 0.99]).reshape(1, 4, 1, 1), np.zeros((1, 1, 1))
    )
    assert TimingRule(small(receiver__timing=rule))(paths).tolist() == [7]


def test_of_equal_paths_the_first_sets_the_clock():
    amplitudes = np.exp(1j * np.arange(40.0)).reshape(20, 2, 1, 1)
    paths = Paths(np.tile([9.0, 3.0], (20, 1)), amplitudes, np.zeros((20, 1, 1)))
    assert set(TimingRule(small())(paths)) == {3}
