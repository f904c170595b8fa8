"""Pilots and channel statistics against Sionna, which shares no code with us."""

import numpy as np
import pytest

from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.numerology import Numerology
from chanest_xr.sim.scenarios import draw_scenarios
from tests.support import draw_paths, recipe

phy = pytest.importorskip("sionna.phy", reason="Sionna is in the dev extra")
torch = pytest.importorskip("torch")
SAMPLES, DOPPLER, STEP_S, STEPS = 3000, 5000, 40e-6, 6
SPEED = DOPPLER * 299_792_458 / 7e9


@pytest.mark.parametrize(("kind", "length", "additional", "first", "extended"), [
    (2, 1, 1, 2, False), (2, 1, 0, 3, False), (2, 1, 2, 3, False), (2, 1, 3, 2, False), (2, 2, 1, 2, False),
    (1, 2, 1, 3, False), (2, 1, 1, 2, True), (2, 1, 2, 2, True), (1, 1, 3, 2, True), (2, 2, 1, 2, True),
])  # fmt: skip
@pytest.mark.parametrize("shorter_by", range(9))
def test_pilots(kind, length, additional, first, extended, shorter_by):
    ports, end = 1 if shorter_by else min(8, 2 * (kind + 1) * length), (12 if extended else 14) - shorter_by
    settings = {"cell_id": 77, "slot": 3, "allocation": (0, max(end, 5))}
    ours = Dmrs(Numerology(60, 6, extended), tuple(range(ports)), kind, first, length, additional, **settings).grid()
    for port in range(ports):
        config = phy.nr.PUSCHConfig()
        config.carrier.subcarrier_spacing, config.carrier.n_size_grid, config.carrier.n_cell_id = 60, 6, 77
        config.carrier.cyclic_prefix, config.carrier.slot_number = "extended" if extended else "normal", 3
        config.symbol_allocation = [0, max(end, 5)]
        dmrs = config.dmrs
        dmrs.config_type, dmrs.length, dmrs.additional_position, dmrs.type_a_position = kind, length, additional, first
        dmrs.num_cdm_groups_without_data, dmrs.dmrs_port_set = kind + 1, [port]
        np.testing.assert_allclose(ours[port], np.asarray(config.dmrs_grid)[0].T / dmrs.beta, atol=1e-6)


def our_channels(base, profile, **overrides):
    """Return gains, (sample, rx, tx, path, time), and delays in seconds."""
    conditions = {"scenario__profiles": profile, "scenario__doppler_hz": DOPPLER, "scenario__delay_spread_ns": 300}
    made = recipe(base, samples=SAMPLES, **conditions | overrides)
    fading = draw_paths(made, draw_scenarios(made))
    gains = fading.gains(np.zeros(SAMPLES), np.arange(STEPS) * STEP_S * 61.44e6)
    gains = gains.reshape(SAMPLES, -1, made.antennas.tx, made.antennas.rx, STEPS).transpose(0, 3, 2, 1, 4)
    return gains, fading.delays[0] / 61.44e6


def their_channels(model):
    phy.config.seed = 1
    batches = [model(SAMPLES // 10, STEPS, 1 / STEP_S) for _ in range(10)]
    return torch.cat([gains for gains, _ in batches])[:, 0, :, 0].numpy(), batches[0][1][0, 0, 0].numpy()


def statistics(gains, delays):
    """Return, per sample, terms whose means are the power delay profile, time correlation and spatial covariance."""
    # Sionna merges the line of sight into the first tap, and may sort the taps.
    bins = np.unique(np.round(delays * 1e11), return_inverse=True)[1]
    gains = np.einsum("srtpn,pb->srtbn", gains, np.eye(bins.max() + 1)[bins], optimize=True)
    links = gains[..., 0].reshape(SAMPLES, -1, gains.shape[3])
    return {
        "power delay profile": np.mean(np.abs(links) ** 2, axis=1),
        "time correlation": np.mean(np.sum(gains * gains[..., :1].conj(), axis=3), axis=(1, 2)),
        "spatial covariance": links @ links.conj().swapaxes(1, 2),
        "fourth moment": np.abs(links.sum(axis=2)[:, 0]) ** 4,
    }


def assert_same_statistics(ours, theirs):
    np.testing.assert_allclose(np.unique(ours[1].round(11)), np.unique(theirs[1].astype(float).round(11)), atol=2e-11)
    for (name, a), b in zip(statistics(*ours).items(), statistics(*theirs).values(), strict=True):
        standard_error = np.sqrt((a.var(axis=0) + b.var(axis=0)) / SAMPLES)
        assert np.all(np.abs(a.mean(axis=0) - b.mean(axis=0)) < 4.5 * standard_error + 1e-6), name


@pytest.mark.slow
@pytest.mark.parametrize("letter", "ABCDE")
def test_tdl_fading(letter):
    model = phy.channel.tr38901.TDL(letter, 300e-9, 7e9, min_speed=SPEED, num_sinusoids=60)
    assert_same_statistics(our_channels("chanest_fr3", f"TDL-{letter}"), their_channels(model))


@pytest.mark.parametrize(("name", "spread_s"), [("C300", 300e-9), ("D30", 30e-9)])
def test_profiles_with_fixed_delays(name, spread_s):
    model = phy.channel.tr38901.TDL(name, spread_s, 7e9, min_speed=SPEED, num_sinusoids=60)
    ours = our_channels("chanest_fr3", f"TDL{name}", scenario__delay_spread_ns=None)
    assert_same_statistics(ours, their_channels(model))


def test_tdl_antenna_correlation():
    sides = {
        "tx_corr_mat": torch.tensor([[1, 0.3], [0.3, 1]]).cfloat(),
        "rx_corr_mat": torch.tensor([[1, 0.9], [0.9, 1]]).cfloat(),
    }
    model = phy.channel.tr38901.TDL("C", 300e-9, 7e9, min_speed=SPEED, num_rx_ant=2, num_tx_ant=2, **sides)
    assert_same_statistics(
        our_channels("chanest_fr3_2x2", "TDL-C", antennas__correlation="medium"), their_channels(model)
    )


def our_order(array, dual):
    """Return Sionna's antennas along a row, then by row upwards, then by polarisation."""
    _, y, z = array.ant_pos.numpy().T
    return np.lexsort(
        (y.round(6), z.round(6), np.isin(np.arange(len(y)), array.ant_ind_pol2.numpy()) if dual else 0 * y)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("letter", "rows", "dual"), [("A", 1, True), ("B", 2, False), ("C", 1, False), ("D", 1, True), ("E", 2, False)]
)
def test_cdl(letter, rows, dual):
    tr38901, columns = phy.channel.tr38901, 4 // rows // (1 + dual)
    polarization = "dual" if dual else "single"
    sending = tr38901.PanelArray(rows, columns, polarization, "cross" if dual else "V", "omni", 7e9)
    receiving = tr38901.PanelArray(rows, columns, polarization, "VH" if dual else "V", "omni", 7e9)
    azimuth, zenith = np.radians([40, 70])
    velocity = SPEED * torch.tensor(
        [np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)]
    )
    gains, delays = their_channels(tr38901.CDL(letter, 300e-9, 7e9, receiving, sending, ut_velocity=velocity))
    gains = gains[:, our_order(receiving, dual)][:, :, our_order(sending, dual)]
    if dual:
        # Sionna's slants are −45° then +45°, and it leaves the power that crossed antennas lose uncorrected.
        gains = np.roll(gains, 2, axis=2)
        direct, leak = {"A": (0, 0.1), "D": (0.8878, 10**-1.1)}[letter]
        gains /= np.sqrt((direct + (1 - direct) * (1 + leak)) / 2)

    array = {"rows": rows, "polarization": polarization}
    geometry = {"antennas__tx_array": array, "antennas__rx_array": array}
    travel = {"scenario__travel_azimuth_deg": 40, "scenario__travel_zenith_deg": 70}
    assert_same_statistics(our_channels("chanest_fr3_cdl", f"CDL-{letter}", **geometry, **travel), (gains, delays))
