import shutil

import pytest

import chanest_xr as cx
from chanest_xr.errors import DataError
from tests.support import chanest


def test_a_store_named_like_a_pipeline_is_ambiguous_and_each_has_a_spelling(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chanest_fr1").mkdir()
    assert cx.open_dataset("chanest_fr1").attrs["name"] == "chanest_fr1"
    shutil.copytree(stored, "chanest_tiny")
    with pytest.raises(DataError, match=r"\./chanest_tiny for the store, or pipeline:chanest_tiny"):
        cx.open_dataset("chanest_tiny")
    assert cx.open_dataset("./chanest_tiny").sizes["sample"] == 600
    assert cx.open_dataset("pipeline:chanest_tiny").sizes["sample"] == 100


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--set", "samples=5"], "a store's values are fixed"), (["--where", "snr > 99"], "No sample meets")],
)
def test_options_that_cannot_apply_to_a_store(stored, tmp_path, options, words):
    result = chanest("export", stored, tmp_path / "out.h5", *options)
    assert result.exit_code == 1 and words in result.stderr
