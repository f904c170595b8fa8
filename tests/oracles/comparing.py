"""Runs the product and the direct link on the same draws."""

import numpy as np

from chanest_xr.dataset.simulating import simulate_block
from chanest_xr.recipe import physics
from chanest_xr.sim.arrivals import Arrivals
from chanest_xr.sim.impairments import with_frequency_offsets
from chanest_xr.sim.scenarios import condition_or_zero, draw_scenarios
from chanest_xr.sim.simulator import draw_noise, interfering_scenarios
from chanest_xr.sim.transmitter import Transmitter
from tests.oracles import direct_link
from tests.support import as_complex, error_db


def drawn_cell(made, carrier, scenario, clock, *, interferes):
    """Return the direct link's cell with the product's draws. Their powers are set here."""
    frame, sources, cell_id = made.sent_frame, made.sources, made.carrier.cell_id
    ports = made.dmrs.ports or range(made.layers)
    power = (1 / made.antennas.rx if made.antennas.link_power == "shared" else 1) / (
        len(ports) if made.antennas.transmit_power == "total" else 1
    )
    if interferes:
        frame, sources = physics.interfering_frame(made), made.sources_for(physics.interfering_channels(made))
        cell_id, ports = made.interferer.cell_id or (cell_id + 3) % 1008, range(made.interferer.layers)
        power = 10 ** ((scenario["inr"][0] - scenario["snr"][0]) / 10) / len(ports)
        scenario = interfering_scenarios(scenario)
    paths = list(sources.values())[scenario["profile"][0]].draw(scenario)
    shifted = with_frequency_offsets(paths, scenario, made.numerology.sample_rate_hz)
    drawn = Transmitter(
        frame, scenario["seed"], Arrivals(shifted, np.array([clock]), made.antennas.rx, made.numerology)
    )

    def data(symbol):
        return drawn.data_symbols(range(symbol, symbol + 1))[0, :, 0].astype(complex)

    return direct_link.Cell(
        made,
        carrier,
        ports,
        cell_id,
        (paths.delays[0], paths.amplitudes[0] * power**0.5, paths.shifts[0]),
        condition_or_zero(scenario, "frequency_offset")[0],
        None if frame.payload == "none" else data,
        (lambda slot: drawn.precoders(slot).matrices[0]) if frame.precoding else None,
    )


def direct_sample(made, scenario, offset):
    """Return the direct link's tensors for an array of one scenario. The offset sets only the eigenvectors' phases."""
    carrier, timing_error = direct_link.Carrier(made), condition_or_zero(scenario, "timing_error")[0]
    cells = [
        drawn_cell(made, carrier, scenario, offset + timing_error, interferes=interferes)
        for interferes in [False, True][: 1 + bool(made.interferer)]
    ]
    grid = np.arange(carrier.L), np.arange(carrier.K)
    noise = np.concatenate([draw_noise(scenario, made.antennas.rx, slot, *grid)[0] for slot in carrier.slots], axis=1)
    longest_delay = made.longest_delay_ns * 1e-6 * carrier.N * made.carrier.subcarrier_spacing_khz
    return direct_link.run(cells[0], cells[1:], noise, scenario["snr"][0], longest_delay, timing_error)


def worst_error_db(made):
    """Return the largest error of any tensor of any sample. Timing offsets and measured values must agree."""
    scenarios = draw_scenarios(made)
    found, errors = simulate_block(made, scenarios), []
    for row in range(len(scenarios)):
        expected = direct_sample(made, scenarios[row : row + 1], found["timing_offset"][row])
        assert found["timing_offset"][row] == expected.timing_offset
        for name in found.keys() & {"h_true", "h_input", "h_pilot", "y_received", "x_sent"}:
            errors.append(error_db(as_complex(found[name][row]).ravel(), getattr(expected, name).ravel()))

        scored = [found[name][row][:, expected.scored].astype(float) for name in ("h_input", "h_true")]
        estimate, truth = (as_complex(values).ravel() for values in scored)
        norms = np.linalg.norm([estimate, truth, estimate - truth], axis=1)
        np.testing.assert_allclose(found["nmse"][row], (norms[2] / norms[1]) ** 2, rtol=2e-4)
        np.testing.assert_allclose(
            found["correlation"][row], abs(np.vdot(estimate, truth)) / (norms[:2].prod() or 1), 0, 1e-5
        )
    return np.max(errors)
