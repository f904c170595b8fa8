"""Results that users saved must open in every later version. The files were made once."""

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
    for metric in ("nmse_db", "nmse_pooled_db", "ber"):
        assert table[metric]["again"] == pytest.approx(table[metric]["ls"], abs=1e-3)
    assert table.bler["ls"] == 1 and "decoder of version 0.2.0" in saved.caption

    coded = cx.Results.merge([saved, cx.benchmark(recipe, {"again": "ls"}, code_rate=0.5)])
    assert coded.table.bler.isna().to_dict() == {"lmmse": True, "ls": True, "again": False}
    assert "0.2.0" not in coded.caption and coded.table.ber.notna().all()


def test_a_sweep_of_format_2_opens_whole():
    saved = cx.Curves.load(FOLDER / "sweep_2.json")
    assert saved.keys == ("scenario.snr_db",) and saved.fitted == {"lmmse": "at each point"}
    np.testing.assert_allclose(saved.curve().sel(estimator="ls"), [-0.268, -3.994], atol=1e-3)


def test_a_sweep_of_format_3_opens_whole():
    saved = cx.Curves.load(FOLDER / "sweep_3.json")
    assert saved.options == {"mcs": 4, "harq": 2} and "ls: applied slot by slot" in saved.caption
    figures = saved.table[["nmse_pooled_db", "residual_bler", "throughput"]]
    np.testing.assert_allclose(figures, [[2.629, 1, 0], [-3.916, 0, 0.384]], atol=1e-3)
    np.testing.assert_allclose(saved.points[20,].by("slot").sel(estimator="ls"), [-4.593, -4.271], atol=1e-3)
