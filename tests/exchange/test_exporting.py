import signal
import subprocess
import sys

import h5py
import mat73
import numpy as np
import pytest

import chanest_xr as cx
from tests.support import CHANEST, chanest, file_size_limit, files_of, small, start, wait_until


def test_matlab_finds_the_raw_pilots_where_the_tables_say(tmp_path):
    quiet = {"snr_db": 300, "doppler_hz": 0, "delay_spread_ns": 30}
    cx.export_file(small(samples=3, antennas__rx=2, scenario=quiet), tmp_path / "out.mat")
    names = ["Y_label", "H_pilot", "pilotSubcarrier", "pilotSymbol", "pilotValue"]
    found = mat73.loadmat(tmp_path / "out.mat", only_include=names)
    assert found["H_pilot"].shape == (32, 4, 3) and found["pilotValue"].shape == (32, 4)
    # With one port and no noise, a raw pilot is the channel at its place.
    subcarriers, symbols = found["pilotSubcarrier"][:, 0].astype(int) - 1, found["pilotSymbol"].astype(int) - 1
    np.testing.assert_allclose(found["H_pilot"], found["Y_label"][subcarriers, symbols], atol=1e-3)


def test_an_export_takes_settings_and_a_selection_and_says_so(tmp_path):
    arguments = ["--set", "carrier.resource_blocks=1", "--where", "snr > 20"]
    assert chanest("export", "chanest_tiny", tmp_path / "out.h5", *arguments).exit_code == 0
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["X_input"].shape == (25, 2, 14, 12) and file["logs/snrLog_dB"][()].min() > 20
        assert file.attrs["Title"] == "chanest_tiny with carrier.resource_blocks=1"
        assert file.attrs["Part"].startswith("25 of the 100 samples")


@pytest.mark.parametrize("suffix", [".h5", ".mat", ".npz"])
@pytest.mark.parametrize("limit", [100, 5000, 300_000, 1_500_000])
def test_a_full_disk_is_one_message_and_keeps_the_earlier_file(stored, tmp_path, suffix, limit):
    (path := tmp_path / f"out{suffix}").write_text("earlier")
    with file_size_limit(limit), pytest.raises(cx.ChanestError, match=f"out{suffix}: File too large"):
        cx.export_file(stored, path, overwrite=True)
    assert files_of(tmp_path) == {path.name: b"earlier"}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_an_export_and_leaves_nothing(tmp_path, number):
    process = start(*CHANEST, "export", "chanest_fr3", tmp_path / "out.h5")
    try:
        wait_until(
            lambda: process.poll() is not None or any(path.stat().st_size > 10**7 for path in tmp_path.iterdir())
        )
        process.send_signal(number)
        assert process.wait(60) == 128 + number and not list(tmp_path.iterdir())
    finally:
        process.kill()


@pytest.mark.slow
def test_importing_mat_io_leaves_pandas_as_it_was():
    code = (
        "import pandas as pd; pd.set_option('future.infer_string', False); import chanest_xr.exchange.hdf5_reading; "
        "print(pd.get_option('future.infer_string'))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_the_authors_logs_of_quality_are_of_the_first_link(tmp_path):
    ds = cx.simulate(small(samples=4, antennas__rx=2))
    noisy, truth = (ds.chanest.complex(name).values[:, 0, 0] for name in ("h_input", "h_true"))
    with h5py.File(cx.export_file(ds, tmp_path / "out.h5")) as file:
        expected = np.sum(abs(noisy - truth) ** 2, axis=(1, 2)) / np.sum(abs(truth) ** 2, axis=(1, 2))
        np.testing.assert_allclose(file["logs/nmseH11Log"][0], expected, rtol=1e-3)
