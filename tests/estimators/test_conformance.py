"""3GPP's own numbers, from recipes alone. benchmarks/conformance.py names their sources, and makes the full run."""

import pytest

from benchmarks.conformance import CASES

pytestmark = pytest.mark.slow


def test_pdsch_lands_where_other_simulations_do():
    # A thousand samples leave a standard error of 0.1 dB.
    snr_db = CASES["PDSCH 1-2"].sweep("robust_mmse", [-4.3, -3, -1.7], samples=1000).snr_at_throughput(0.7)
    assert -2.33 - 0.3 < snr_db["robust_mmse"] < -1.84 + 0.3
    assert snr_db["(true channel)"] == pytest.approx(-3.88, abs=0.4)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("PUSCH")])
def test_robust_mmse_passes_pusch_by_one_db(name):
    curves = CASES[name].sweep("robust_mmse", [CASES[name].required_snr_db - 1], samples=150)
    assert curves.curve("throughput_share", interval=False).sel(estimator="robust_mmse").item() > 0.7
