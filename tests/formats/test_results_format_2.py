"""Results that users saved in format 2 must open in every later version. The files were made once."""

from pathlib import Path

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.recipe.stored import stored_recipe

FOLDER = Path(__file__).parent


def test_a_benchmark_opens_whole_and_merges_with_a_new_one():
    saved = cx.Results.load(FOLDER / "results_2.json")
    assert saved.table.nmse_db.to_dict() == pytest.approx({"lmmse": -3.288, "ls": -3.153}, abs=1e-3)
    assert (saved.code_rate, saved.table.bler["ls"], list(saved.errors)) == (0.5, 1.0, ["broken"])
    assert saved.table.reads["lmmse"] == "h_pilot" and "16 training samples of frozen" in saved.caption
    assert saved.by("snr").centre.values.tolist() == [0.0, 20.0]

    settings = {"name": "frozen", "samples": 20, "carrier.resource_blocks": 1, "payload": "qpsk"}
    recipe = cx.Recipe.load("chanest_fr3", settings | {"scenario.snr_db": [0, 20]})
    # So few samples have other splits today. A store of that time brings the recipe in this form.
    recipe = stored_recipe(recipe.to_dict(), versions={})
    table = cx.Results.merge([saved, cx.benchmark(recipe, {"again": "ls"})]).table
    assert table.nmse_db["again"] == pytest.approx(table.nmse_db["ls"], abs=1e-3)


def test_a_sweep_opens_whole():
    saved = cx.Curves.load(FOLDER / "sweep_2.json")
    assert saved.keys == ("scenario.snr_db",) and saved.fitted == {"lmmse": "at each point"}
    np.testing.assert_allclose(saved.curve().sel(estimator="ls"), [-0.268, -3.994], atol=1e-3)
