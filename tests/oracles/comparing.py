"""Runs the product and the direct link on the same draws."""

import numpy as np

from chanest_xr.dataset.blocks import simulate_block
from chanest_xr.sim.scenarios import condition_or_zero, draw_scenarios
from chanest_xr.sim.simulator import simulator_for
from tests.oracles.direct_link import DirectLink
from tests.support import as_complex, draw_paths, error_db


def direct_sample(made, scenario):
    """Return the direct link's tensors for an array of one scenario."""
    link, direct, paths = simulator_for(made), DirectLink(made), draw_paths(made, scenario)
    offset_hz, timing_error = (condition_or_zero(scenario, name)[0] for name in ("frequency_offset", "timing_error"))
    rays = direct.listed(paths.delays[0], paths.amplitudes[0], paths.shifts[0], offset_hz)
    noise = np.zeros((direct.rx, direct.L, direct.K), complex)
    noise[:, link.slot.symbols[:, None], link.slot.subcarriers] = link.noise(scenario)[0]
    longest_delay = made.longest_delay_ns * 1e-6 * direct.N * made.carrier.subcarrier_spacing_khz

    def data(symbol):
        return link.slot.sent(scenario["seed"], np.array([symbol]), np.arange(direct.tx))[0, :, 0]

    return direct.run(rays, noise, longest_delay, None if made.payload == "none" else data, timing_error)


def worst_error_db(made):
    """Return the largest error of any tensor of any sample. Timing offsets and measured values must agree."""
    scenarios = draw_scenarios(made)
    found, errors = simulate_block(made, scenarios), []
    for row in range(len(scenarios)):
        expected = direct_sample(made, scenarios[row : row + 1])
        assert found["timing_offset"][row] == expected.timing_offset
        for name in found.keys() & {"h_true", "h_input", "h_pilot", "y_received", "x_sent"}:
            errors.append(error_db(as_complex(found[name][row]).ravel(), getattr(expected, name).ravel()))

        estimate, truth = (as_complex(found[name][row].astype(float)).ravel() for name in ("h_input", "h_true"))
        norms = np.linalg.norm([estimate, truth, estimate - truth], axis=1)
        np.testing.assert_allclose(found["nmse"][row], (norms[2] / norms[1]) ** 2, rtol=2e-4)
        np.testing.assert_allclose(found["correlation"][row], abs(np.vdot(estimate, truth)) / norms[:2].prod(), 0, 1e-5)
    return np.max(errors)
