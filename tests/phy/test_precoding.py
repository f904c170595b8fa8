import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.phy.precoding import Precoding
from tests.support import as_complex, recipe, small

CHOICES = np.random.default_rng(0).random((4000, 4))


def distinct(matrices):
    return {tuple(np.round(matrix, 6).ravel().tolist()) for matrix in matrices}


def test_two_antennas_have_the_codebook_of_the_standard():
    # TS 38.214, Table 5.2.2.2.1-1, with columns of unit length.
    one = [[[1], [phase]] for phase in (1, 1j, -1, -1j)]
    two = [[[1, 1], [1, -1]], [[1, 1], [1j, -1j]]]
    for layers, table in [(1, one), (2, two)]:
        drawn = Precoding("random", layers, 24, 2, 1, 1).from_codebook(CHOICES)
        assert distinct(drawn) == distinct(np.array(table) / 2**0.5)


def test_one_layer_takes_every_oversampled_beam_and_co_phase():
    # Table 5.2.2.2.1-5 with N1 = 4, N2 = 2 and O1 = O2 = 4.
    def precoder(along_row, along_column, quarter):
        beam = np.kron(
            np.exp(2j * np.pi * along_column * np.arange(2) / 8), np.exp(2j * np.pi * along_row * np.arange(4) / 16)
        )
        return np.concatenate([beam, 1j**quarter * beam]) / 4

    drawn = Precoding("random", 1, 24, 2, 2, 4).from_codebook(np.random.default_rng(0).random((20000, 4)))
    assert distinct(drawn) == distinct(precoder(*index) for index in np.ndindex(16, 8, 4))


@pytest.mark.parametrize("shape", [(2, 2, 8), (2, 1, 4), (2, 4, 1), (1, 1, 3), (1, 3, 3)])
def test_columns_are_orthonormal_and_favour_no_direction(shape):
    antennas = np.prod(shape)
    for layers in range(1, min(8, antennas) + 1):
        drawn = Precoding("random", layers, 24, *shape).from_codebook(CHOICES)
        np.testing.assert_allclose(drawn.conj().swapaxes(1, 2) @ drawn - np.eye(layers), 0, atol=1e-12)
        mean = np.mean(drawn @ drawn.conj().swapaxes(1, 2), axis=0) * antennas / layers
        # With 3, 5 or 7 layers the standard's two co-phases are no balanced set.
        if layers == 1 or layers % 2 == 0:
            np.testing.assert_allclose(mean, np.eye(antennas), atol=0.07)


FLAT = {"scenario__profiles": {"name": "flat", "delays": [0], "powers_db": [0]}, "scenario__doppler_hz": 0}


def labels(made):
    """(link, subcarrier, symbol, sample)."""

    return as_complex(np.moveaxis(cx.simulate(made).h_true.values, 2, 0))


@pytest.mark.parametrize(("frame", "changes"), [({"slots": 2}, True), ({"ahead": [1]}, False)])
def test_a_precoder_changes_by_bundle_and_by_slot_unless_it_is_predicted(frame, changes):
    h = labels(small(antennas__tx=8, precoding={"bundle": 3}, frame=frame, **FLAT))[0]
    assert np.flatnonzero(np.abs(np.diff(h, axis=0)).max(axis=(1, 2)) > 1e-4).tolist() == [35]
    assert np.flatnonzero(np.abs(np.diff(h, axis=1)).max(axis=(0, 2)) > 1e-4).tolist() == [13] * changes


def test_the_eigenvector_of_one_receive_antenna_gathers_all_the_power_with_a_random_phase():
    settings = {"samples": 300, "antennas": {"tx": 4, "correlation": "low"}, **FLAT}
    each, beam = labels(small(**settings))[:, 0, 0], labels(small(precoding={"kind": "eigen"}, **settings))[0, 0, 0]
    np.testing.assert_allclose(abs(beam), np.linalg.norm(each, axis=0), rtol=1e-4)
    assert abs(np.mean(beam / abs(beam))) < 0.15


def test_the_study_s_downlink_has_a_total_power_of_one():
    h = labels(
        recipe("chanest_fr3_precoded", samples=60, carrier__resource_blocks=16, payload="none", interference=False)
    )
    # A random beam of 32 antennas seldom hits a line of sight, so the mean of 240 bundles is rough.
    assert 2 * np.mean(abs(h) ** 2) == pytest.approx(1, abs=0.3)
