"""A dataset must never change unnoticed. If this fails, every stored copy and every published figure is affected."""

import json
from pathlib import Path

import numpy as np
import pytest

import chanest_xr as cx
from tests.formats.pinning import RECIPES, boil_down
from tests.support import error_db

SAMPLES = [0, 37, 99]
# Overrides that give back the two pipelines that have changed, as stores of 0.1.0 hold them.
AS_FIRST_RELEASED = {
    "chanest_fr3_extreme": {"seed": 42},
    "chanest_fr3_paper": {"scenario.line_of_sight_phase": None, "antennas.link_power": None},
}
# Of each sample: two resource elements, or two pilots.
PINNED = {
    "h_true": [
        -0.406463 - 1.090131j,
        -0.125938 + 0.275702j,
        -0.095619 - 0.869243j,
        0.403209 - 1.012587j,
        -2.129341 - 0.382929j,
        -1.218421 + 0.190028j,
    ],
    "h_input": [
        -0.731261 - 0.769517j,
        -0.969530 - 0.573318j,
        -0.284703 - 0.712734j,
        -0.389123 - 0.115176j,
        -2.304829 - 0.167267j,
        -0.852632 + 0.064279j,
    ],
    "h_pilot": [
        -0.454073 - 1.596871j,
        -0.173625 + 1.424658j,
        -0.790326 + 0.111669j,
        2.188138 - 0.373889j,
        -3.119467 - 0.274844j,
        0.940412 + 0.491371j,
    ],
}


@pytest.mark.parametrize("name", PINNED)
def test_values_of_chanest_tiny(name):
    values = cx.simulate("chanest_tiny").chanest.complex(name).values.reshape(100, -1)
    assert error_db(values[SAMPLES][:, [5, -9]].ravel(), np.array(PINNED[name])) < -80


def test_coordinates_of_chanest_tiny():
    ds = cx.simulate("chanest_tiny").isel(sample=SAMPLES)
    assert ds.attrs["fingerprint"] == "f6918d3b587792dc"
    assert ds.seed.values.tolist() == [5331308196474621, 4902092227494811, 8181631406257529]
    assert ds.profile.values.tolist() == ["TDL-C", "TDL-D", "TDL-C"]
    assert ds.split.values.tolist() == ["test", "test", "train"]
    assert ds.timing_offset.values.tolist() == [58, 0, 2]
    np.testing.assert_allclose(ds.snr, [9.26397459, -0.0680735708, -0.58284242])
    np.testing.assert_allclose(ds.delay_spread, [1480.24824, 1530.46499, 155.103581])
    np.testing.assert_allclose(ds.doppler, [3306.11408, 2786.21716, 437.393404])


@pytest.mark.parametrize(
    ("name", "fingerprint", "value"),
    [
        ("chanest_fr1", "5440bdff15a9c786", [-0.793855, 0.020193, -0.054175]),
        ("chanest_fr2", "bac682bfe8ea6749", [0.271886, -0.119236, -1.488936]),
        ("chanest_fr3", "4c7415f0c2a2e1c6", [0.436466, 0.311345, 0.306336]),
        ("chanest_fr3_2x2", "bd3ad1ebccde7df8", [-0.443765, -0.256378, -0.183123]),
        ("chanest_fr3_4x4", "5b93e0d8241f75d7", [-0.880899, 0.258053, -0.576677]),
        ("chanest_fr3_cdl", "6f9ae07a02f6a172", [-0.177893, 0.517869, 0.838376]),
        ("chanest_fr3_extreme", "a7eafe5245b140b6", [0.65642, 0.695022, -0.606821]),
        ("chanest_fr3_loaded", "6fe21a781e32fc7e", [0.353245, 0.267501, 0.321659]),
        ("chanest_fr3_paper", "deec0f7084cfee7d", [0.436466, 0.350591, 0.306336]),
    ],
)
def test_pipelines_as_first_released(name, fingerprint, value):
    assert_pinned(cx.Recipe.load(name, AS_FIRST_RELEASED.get(name)), fingerprint, value)


@pytest.mark.parametrize(
    ("name", "fingerprint", "value"),
    [
        ("chanest_fr3_extreme", "c4c60c88da8278c9", [-0.053142, -1.723145, -0.7857]),
        ("chanest_fr3_massive", "d4223c4537bca7a3", [0.44356, 0.292451, 0.819434]),
        ("chanest_fr3_paper", "c75e7518b3e0bac3", [0.43647, 0.350588, 0.306336]),
        ("chanest_fr3_uma", "26239b2365f4677d", [0.584408, -0.115132, -0.067828]),
    ],
)
def test_new_and_changed_pipelines(name, fingerprint, value):
    assert_pinned(name, fingerprint, value)


def assert_pinned(recipe, fingerprint, value):
    ds = cx.simulate(recipe)
    assert ds.attrs["fingerprint"] == fingerprint
    assert error_db(ds.h_input[100, 7, -1, :8:3], np.array(value)) < -80


@pytest.mark.parametrize("name", RECIPES)
def test_every_tensor_and_coordinate(name):
    pinned = json.loads((Path(__file__).parent / "pinned_values.json").read_text())[name]
    found = boil_down(RECIPES[name])
    assert found["fingerprint"] == pinned["fingerprint"]
    assert set(found["tensors"]) == set(pinned["tensors"])
    for tensor, values in pinned["tensors"].items():
        assert error_db(found["tensors"][tensor], np.array(values)) < -80, tensor
    for coordinate, values in pinned["coordinates"].items():
        if isinstance(values[0], float):
            # These two are measured from single-precision tensors. The others are drawn in double precision.
            tolerance = 1e-3 if coordinate in ("nmse", "correlation") else 1e-9
            np.testing.assert_allclose(found["coordinates"][coordinate], values, tolerance, err_msg=coordinate)
        else:
            assert found["coordinates"][coordinate] == values, coordinate
