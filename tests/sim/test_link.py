"""Cases of the link with a known answer."""

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.simulating import simulate_block
from chanest_xr.draws import Stream, bits, complex_normal
from chanest_xr.phy.paths import Paths
from chanest_xr.sim.scenarios import draw_scenarios
from chanest_xr.sim.simulator import Simulator
from tests.support import as_complex, error_db, recipe, small

FLAT = {"name": "flat", "delays": [0], "powers_db": [0]}
QUIET = {"scenario__snr_db": 300, "scenario__doppler_hz": 0}


def values(dataset, name):
    return dataset.chanest.complex(name).to_numpy()


def transmit(made, paths):
    """Return a recipe's arrays with these channels in place of its own."""
    scenarios = draw_scenarios(made)
    out = simulate_block(made, scenarios)
    Simulator(made).transmit(paths, scenarios, out, np.arange(len(scenarios)))
    return out


def pilots_and_label(made):
    ds = cx.simulate(made).compute()
    label = values(ds, "h_true")[..., ds.pilot_subcarrier.to_numpy()[:, 0], ds.pilot_symbol.to_numpy()]
    return values(ds, "h_pilot"), label


def test_static_paths_inside_the_window_give_pilots_equal_to_the_label():
    assert error_db(*pilots_and_label(recipe(samples=20, scenario__delay_spread_ns=25, **QUIET))) < -80


def test_late_paths_and_doppler_interfere():
    assert error_db(*pilots_and_label(recipe(samples=20, scenario__delay_spread_ns=2000, **QUIET))) > -25
    assert (
        error_db(
            *pilots_and_label(recipe(samples=20, scenario__delay_spread_ns=0, **QUIET | {"scenario__doppler_hz": 5000}))
        )
        > -35
    )


@pytest.mark.parametrize("receiver", ["ls", "denoised_ls"])
def test_a_flat_4x4_channel_is_recovered_link_by_link(receiver):
    made = recipe("chanest_fr3_4x4", samples=1, receiver__input=receiver, **QUIET)
    entries = np.arange(1, 17) * np.exp(1j * np.arange(16))
    found = transmit(made, Paths(np.zeros((1, 1)), entries.reshape(1, 1, 16, 1), np.zeros((1, 1, 1))))
    for tensor in (found["h_input"], found["h_true"]):
        np.testing.assert_allclose(
            as_complex(tensor[0]), np.broadcast_to(entries[:, None, None], (16, 14, 612)), rtol=1e-5
        )


def test_noise_variance_is_per_resource_element():
    pilots, label = pilots_and_label(recipe(samples=200, scenario__profiles=FLAT, **QUIET | {"scenario__snr_db": 10}))
    # 81,600 values give a standard error of 0.35%.
    assert np.mean(np.abs(pilots - label) ** 2) == pytest.approx(0.1, rel=0.015)


def test_without_doppler_a_slot_is_constant_and_samples_differ():
    h = values(cx.simulate(small(samples=500, scenario__profiles="TDL-A", **QUIET)), "h_true")
    np.testing.assert_allclose(h, h[..., :1].repeat(14, axis=-1), atol=1e-5)
    assert np.var(h[:, 0, 0, 0, 0]) == pytest.approx(1, abs=0.2)


def test_a_path_later_than_two_symbols_stays_in_the_label():
    made = recipe(samples=200, scenario__profiles="TDL-E", scenario__delay_spread_ns=2000)
    h = values(cx.simulate(made), "h_true")
    assert h.shape[-2:] == (612, 14)
    taper = np.hanning(612) * np.exp(2j * np.pi * np.arange(612) * 20.6519 * 2000e-9 * 60e3)
    power_db = 10 * np.log10(np.mean(np.abs(h[:, 0, 0, :, 0] @ taper / np.hanning(612).sum()) ** 2))
    assert power_db == pytest.approx(-29.2 - 0.46, abs=1)  # The table's powers sum to 0.46 dB.


@pytest.mark.parametrize("base", ["chanest_fr3_4x4", "chanest_fr3_cdl"])
def test_every_link_has_unit_power(base):
    h = values(cx.simulate(small(base=base, samples=2000, carrier__resource_blocks=1)), "h_true")
    np.testing.assert_allclose(np.mean(np.abs(h) ** 2, axis=(0, 3, 4)), 1, atol=0.08)


def test_inter_carrier_interference_on_a_full_grid():
    made = recipe(samples=400, payload="qpsk", scenario__profiles=FLAT, **QUIET | {"scenario__doppler_hz": 5000})
    ds = cx.simulate(made).compute()
    y, x, h = values(ds, "y_received")[:, 0], values(ds, "x_sent")[:, 0], values(ds, "h_true")[:, 0, 0]
    # The window opens 33 samples before the label's time is centred, which adds 0.05 dB.
    assert 10 * np.log10(np.mean(np.abs(y - h * x) ** 2)) == pytest.approx(-19.4, abs=0.3)


def test_payload_fills_every_free_element_and_keeps_the_fading():
    empty, loaded = (cx.simulate(small(antennas__tx=3, payload=payload)).compute() for payload in ("none", "16qam"))
    np.testing.assert_allclose(loaded.h_true, empty.h_true, atol=1e-6)
    sent = values(loaded, "x_sent")
    k = np.arange(48) % 6
    for port, silent in enumerate([np.isin(k, [2, 3]), np.isin(k, [2, 3]), np.isin(k, [0, 1])]):
        expected = np.zeros((48, 14), bool)
        expected[np.ix_(silent, [2, 11])] = True
        assert ((sent[:, port] == 0) == expected).all()
    assert np.mean(np.abs(sent[..., 0]) ** 2) == pytest.approx(1, abs=0.03)
    assert len(np.unique(sent[..., 0])) == 16


def test_the_same_channel_comes_at_another_snr_and_in_a_larger_dataset():
    fixed = {"scenario__profiles": "TDL-C", "scenario__delay_spread_ns": 300, "scenario__doppler_hz": 900}
    few, many = cx.simulate(small(samples=5, scenario__snr_db=0, **fixed)), cx.simulate(small(samples=50, **fixed))
    assert error_db(many.h_true[..., :5], few.h_true.to_numpy()) < -100


def test_draws_are_splitmix64():
    def finalize(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    golden = 0x9E3779B97F4A7C15
    assert finalize(golden) == 0xE220A8397B1DCDAF  # The generator's first output from seed 0.
    key = finalize(finalize(7 + golden) + 4)
    assert bits(7, Stream.NOISE, np.arange(3)).tolist() == [finalize((key + n * golden) % 2**64) for n in range(3)]


def test_draws_are_circular_gaussian_and_independent():
    z = complex_normal(np.arange(300), Stream.NOISE, np.arange(1000))
    moments = [
        np.abs(z) ** 2 - 1,
        (np.abs(z) ** 4 - 2) / 4,
        z,
        z**2,
        z[1:] * z[:-1].conj(),
        z[:, 1:] * z[:, :-1].conj(),
    ]
    assert np.abs([moment.mean() for moment in moments]).max() < 0.01


@pytest.mark.parametrize("seed", [42, 7])
def test_the_paper_s_table_2(seed):
    ds = cx.simulate(recipe("chanest_fr3_paper", seed=seed))[["nmse", "correlation"]].compute()
    nmse_db = 10 * np.log10(ds.nmse.to_numpy())
    found = [nmse_db.mean(), nmse_db.std(), *np.percentile(nmse_db, [5, 50, 95]), float(ds.correlation.mean())]
    assert np.all(
        np.abs(np.array(found) - [-4.60, 5.29, -13.37, -4.25, 3.39, 0.75]) <= [0.3, 0.3, 0.5, 0.35, 0.6, 0.015]
    )
