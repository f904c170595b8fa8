import subprocess
import sys

import pytest

import chanest_xr as cx
from tests.support import chanest


def test_help_imports_nothing_heavy():
    code = "import sys, chanest_xr.cli; print([*{'numpy', 'xarray', 'dask', 'pydantic', 'tqdm'} & {*sys.modules}])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_list_recipe_generate_info(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "chanest_fr3_4x4" in chanest("list").stdout
    (tmp_path / "mine.yaml").write_text(chanest("recipe", "chanest_tiny").stdout)
    made = chanest("generate", "mine.yaml", "--set", "samples=20", "--set", "antennas.rx=2")
    assert "20 samples of 612 × 14 × 4, 5.61 MB" in made.stderr and "input NMSE" in made.stdout
    assert chanest("info", "chanest_tiny.zarr").stdout == made.stdout
    assert cx.open_dataset("chanest_tiny.zarr").sizes["channel"] == 4
    assert "input NMSE" not in chanest("info", "chanest_fr3_4x4").stdout


@pytest.mark.parametrize(("arguments", "words"), [
    (["generate", "chanest_fr4"], "chanest_fr3"),
    (["generate", "chanest_tiny", "--set", "samples=many"], "samples is many"),
    (["generate", "chanest_tiny", "--set", "name=../up"], "plain file name"),
    (["generate", "chanest_tiny", "nowhere://x"], "nowhere"),
    (["generate", "chanest_tiny", "--scheduler", "nowhere://127.0.0.1:1"], "Cannot reach a Dask scheduler"),
    (["info", "missing.zarr"], "no chanest_xr store"),
    (["report", "chanest_tiny", "-o", "no/report.html"], "no folder"),
    (["benchmark", "chanest_tiny", "-o", "x.pdf"], ".csv"),
    (["benchmark", "chanest_tiny", "--test-where", "snr > 99"], "No test sample"),
    (["export", "chanest_tiny", "x.csv"], ".h5"),
    (["verify", "missing.zarr"], "no chanest_xr store"),
])  # fmt: skip
def test_an_expected_error_is_one_message(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    result = chanest(*arguments)
    assert result.exit_code == 1 and words in result.stderr.splitlines()[-1] and not list(tmp_path.iterdir())
