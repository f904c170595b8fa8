"""The equaliser and the demapper, against closed forms and plain linear algebra."""

import numpy as np
import pytest
from scipy.special import erfc, logsumexp

from chanest_xr.phy.demapping import demap, likeliest, wrong_bits
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.equalization import Equalizer
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.modulation import BITS_PER_SYMBOL, bits_of, constellation, decide
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.patterns import CombPilots

WIDE = Numerology(30, 100)


def gaussian(random, shape, variance=1.0):
    return random.normal(size=(*shape, 2)) @ [1, 1j] * np.sqrt(variance / 2)


def slot(random, pilots, channel, noise, modulation="16qam"):
    """Return a received grid, and the data symbols in the order of sending."""
    data = random.choice(constellation(modulation), channel.shape[1:])
    sent = pilots.grid() + Frame(pilots).spread(pilots.data_amplitude * data)
    received = np.einsum("rtsk,tsk->rsk", channel, sent)
    return received + gaussian(random, received.shape, noise), data[:, pilots.data_amplitude > 0].T.ravel()


def equalize(pilots, received, channel, noise, modulation="16qam", kind="mmse"):
    equalized = Equalizer(Frame(pilots, modulation), kind)(received, channel, noise)
    return equalized._make(each[0] for each in equalized)


def flat(pilots):
    return np.ones((1, 1, *pilots.occupied.shape), complex)


def point_of(bits):
    """TS 38.211, 5.1.3 to 5.1.7, unscaled."""
    signs = 1 - 2 * np.array(bits, int)

    def amplitude(axis):
        return axis[0] * (2 ** (len(axis) - 1) - amplitude(axis[1:])) if len(axis) else 0

    return amplitude(signs[0::2]) + 1j * amplitude(signs[1::2])


@pytest.mark.parametrize(("modulation", "power"), list(zip(BITS_PER_SYMBOL, [2, 10, 42, 170, 682], strict=True)))
def test_llrs_are_the_posterior_of_the_standards_labels(modulation, power):
    random, points = np.random.default_rng(0), constellation(modulation)
    labels = bits_of(np.arange(len(points)), modulation)
    np.testing.assert_allclose([point_of(bits) for bits in labels], points * np.sqrt(power), atol=1e-5)
    assert (decide(points, modulation) == np.arange(len(points))).all()

    values, variances = gaussian(random, (50,)), random.uniform(0.2, 2, 50)
    logs = -(np.abs(values[:, None] - points) ** 2) / variances[:, None]
    exact = [logsumexp(logs[:, bit == 0], axis=1) - logsumexp(logs[:, bit == 1], axis=1) for bit in labels.T]
    np.testing.assert_allclose(demap(values, variances, modulation), np.transpose(exact), atol=1e-4)


@pytest.mark.parametrize("modulation", BITS_PER_SYMBOL)
def test_the_likeliest_variance_and_the_wrong_bits_are_those_of_a_search_through_all_points(modulation):
    random, points = np.random.default_rng(6), constellation(modulation)
    words = random.integers(len(points), size=(12, 40))
    values = (points[words] + gaussian(random, words.shape) * np.geomspace(0.01, 1, 12)[:, None]).astype(np.complex64)
    distances, ones = np.abs(values[..., None] - points) ** 2, np.ones(words.shape, np.float32)
    candidates = np.geomspace(1e-4, 4, 16)
    scores = [(logsumexp(-distances / variance, axis=-1) - np.log(variance)).sum(axis=1) for variance in candidates]
    best = likeliest(values, 0 * ones, ones, np.tile(candidates, (12, 1)), modulation, evidence=0)
    assert (np.max(scores, axis=0) - np.choose(best, scores) < 1e-3).all()
    differing = bits_of(distances.argmin(axis=-1), modulation) != bits_of(words, modulation)
    assert wrong_bits(values, points[words], modulation) == differing.sum() > 0


def test_16qam_in_white_noise_follows_the_closed_forms():
    random, pilots, noise = np.random.default_rng(1), Dmrs(Numerology(30, 273), ports=(0,)), 0.1
    received, sent = slot(random, pilots, flat(pilots), noise)
    equalized = equalize(pilots, received, flat(pilots), noise)
    wrong = np.bitwise_count(decide(equalized.unbiased, "16qam") ^ decide(sent, "16qam"))
    tail = erfc(np.array([1, 3, 5]) / np.sqrt(10 * noise)) / 2
    # Three standard errors of 43,680 symbols.
    assert wrong.mean() / BITS_PER_SYMBOL["16qam"] == pytest.approx(tail @ [3, 2, -1] / 4, rel=0.03)
    assert np.mean(np.abs(equalized.symbols - sent) ** 2) == pytest.approx(noise / (1 + noise), rel=0.015)
    assert equalized.variances.mean() == pytest.approx(noise, rel=0.1)


@pytest.mark.parametrize(("rx", "tx"), [(1, 1), (4, 3), (2, 4), (64, 2), (8, 8)])
def test_layers_are_separated_as_by_the_lmmse_formula(rx, tx):
    random, pilots, noise = (
        np.random.default_rng(2),
        Dmrs(Numerology(30, 2), length=1 + tx // 8, ports=tuple(range(tx))),
        0.05,
    )
    channel = gaussian(random, (rx, tx, 14, 24))
    # With no noise on the grid, the pilots' residual is zero, which is taken for an estimate that absorbed it.
    received, _ = slot(random, pilots, channel, 0)
    variance = noise * (1 + len(pilots.layers_by_group))
    h = channel[:, :, ~pilots.occupied].transpose(2, 0, 1)
    y = received[:, ~pilots.occupied].T[..., None]
    filters = h.conj().mT @ np.linalg.inv(h @ h.conj().mT + variance * np.eye(rx))
    equalized = equalize(pilots, received, channel, noise)
    np.testing.assert_allclose(equalized.symbols, (filters @ y).ravel(), atol=1e-5)
    np.testing.assert_allclose(1 / (1 + equalized.variances), np.einsum("ett->et", filters @ h).real.ravel(), atol=1e-5)


@pytest.mark.parametrize("step", [1, 5])
def test_an_estimate_that_reproduces_the_noisy_pilots_doubles_the_variance(step):
    random, noise = np.random.default_rng(3), 0.1
    pilots = CombPilots(WIDE, on_symbols=(2, 11), subcarrier_step=step, antennas=1)
    received, _ = slot(random, pilots, flat(pilots), noise, "256qam")
    estimate = flat(pilots)
    estimate[0, 0, pilots.occupied] = received[0, pilots.occupied] / pilots.grid()[0, pilots.occupied]
    assert equalize(pilots, received, estimate, noise, "256qam").variances.mean() == pytest.approx(2 * noise)


@pytest.mark.parametrize(("rx", "tx"), [(1, 1), (8, 2)])
def test_errors_that_the_pilots_cannot_show_are_found_symbol_by_symbol(rx, tx):
    random, pilots, noise = np.random.default_rng(4), Dmrs(WIDE, ports=tuple(range(tx))), 1e-4
    estimate = gaussian(random, (rx, tx, 14, 1200))
    error_by_symbol = np.zeros((14, 1))
    error_by_symbol[[5, 6, 7], 0] = 0.002, 0.2, 0.02
    channel = estimate + gaussian(random, estimate.shape) * np.sqrt(error_by_symbol)
    received, sent = slot(random, pilots, channel, noise)
    equalized = equalize(pilots, received, estimate, noise)
    symbol_of = np.nonzero(~pilots.occupied)[0].repeat(tx)
    ratios = np.abs(equalized.unbiased - sent) ** 2 / equalized.variances
    # The candidates are 3 to 4 dB apart here. The noise alone would be up to 36 dB off.
    assert np.abs([10 * np.log10(ratios[symbol_of == symbol].mean()) for symbol in range(14)]).max() < 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0, 1e-20, 1e15])
def test_useless_estimates_give_finite_llrs(scale):
    random, pilots = np.random.default_rng(5), Dmrs(Numerology(30, 1), ports=(0, 1))
    channel = np.ones((2, 2, 14, 12), np.complex64)
    received, _ = slot(random, pilots, channel, 0)
    equalized = equalize(pilots, received, scale * channel, 0)
    assert np.isfinite(demap(equalized.unbiased, equalized.variances, "16qam")).all()
