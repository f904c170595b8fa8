import numpy as np
import pytest

from chanest_xr import draws
from chanest_xr.draws import Stream, complex_normal, permutation, positions
from tests.support import error_db


def test_positions_have_the_strides_of_the_first_release():
    fading = positions(Stream.FADING, path=64, tx=8, rx=8, ray=32)
    np.testing.assert_array_equal(fading.ravel(), np.arange(64 * 8 * 8 * 32))
    assert positions(Stream.NOISE, subcarrier=3300, symbol=14, rx=8)[5, 3, 2] == 4096 * (16 * 2 + 3) + 5


def test_larger_shapes_move_no_draw_and_repeat_none():
    fading = positions(Stream.FADING, path=2, tx=64, rx=64, ray=100)
    assert len(np.unique(fading)) == fading.size
    assert fading[1, 2, 9, 3] == 1024 * 8 * 8 * 32 + ((8 + 2) * 8 + 1) * 32 + 3


@pytest.mark.parametrize("outside", [{"rx": 65}, {"tx": 65}, {"path": 1025}, {"ray": np.array([-1])}])
def test_an_index_outside_a_streams_shape_is_refused(outside):
    with pytest.raises(IndexError, match=next(iter(outside))):
        positions(Stream.FADING, **{"path": 1, "tx": 1, "rx": 1, "ray": 1} | outside)


@pytest.mark.parametrize("count", [0, 1, 2, 1000, 40_000])
@pytest.mark.parametrize("kept_bits", [2**64 - 1, 0xFF00_0000_0000_FFFF])
def test_a_permutation_sorts_the_streams_bits(monkeypatch, count, kept_bits):
    # With the middle bits gone most keys tie in their high bits, as some fifty do among ten million.
    keys = np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) << np.uint64(1)
    keys = (keys & ~np.uint64(0xFFFF) | np.arange(count, dtype=np.uint64)[::-1]) & np.uint64(kept_bits)
    monkeypatch.setattr(draws, "bits", lambda seed, stream, at: keys[at - 7])
    np.testing.assert_array_equal(permutation(1, Stream.SNR, count, start=7), np.argsort(keys))


def test_single_precision_draws_the_same_numbers():
    double, single = (complex_normal(5, Stream.NOISE, np.arange(50_000), 3.0, single=s) for s in (False, True))
    assert single.dtype == np.complex64 and error_db(single, double) < -120
    assert np.mean(np.abs(double) ** 2) == pytest.approx(3, rel=0.02)
