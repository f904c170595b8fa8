"""Keys that depend on each other."""

import pydoc

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.errors import RecipeError
from tests.support import error_db, recipe, reference_file, small

ELEMENTS = {"elements": [[2, 0], [11, 2]], "period": 4}


@pytest.mark.parametrize(("settings", "words"), [
    ({"antennas.tx": 2, "precoding.layers": 3}, ["precoding.layers is 3", "antennas.tx is 2"]),
    ({"antennas.tx": 16}, ["antennas.tx is 16", "precoding.layers"]),
    ({"antennas": {"tx": 64, "rx": 32}, "precoding.layers": 1}, ["antennas.rx", "antennas.tx", "1024"]),
    ({"antennas.tx": 8, "precoding.layers": 7}, ["precoding.layers is 7", "6 ports"]),
    ({"antennas.tx": 2, "precoding.bundle": "narrow"}, ["precoding.bundle", "wideband"]),
    ({"pilots": ELEMENTS, "allocation.symbols": 10}, ["pilots.elements", "allocation", "0 to 9"]),
    ({"pilots": {"symbols": [0], "subcarrier_step": 2}, "allocation.first_symbol": 1}, ["pilots.sym", "allocation"]),
    ({"allocation.first_symbol": 3}, ["dmrs.first_symbol", "allocation"]),
    ({"allocation": {"first_symbol": 2, "symbols": 13}}, ["allocation.first_symbol", "allocation.symbols"]),
    ({"scenario.profiles": "AWGN", "precoding.layers": 1}, ["precoding", "scenario.profiles", "AWGN"]),
    ({"scenario.profiles": ["TDL-A", "AWGN"], "antennas.tx": 2}, ["antennas.tx", "scenario.profiles", "AWGN"]),
    ({"scenario.profiles": "AWGN", "scenario.doppler_hz": 9}, ["scenario.doppler_hz", "AWGN"]),
    ({"interference": {"inr_db": 3}}, ["interference", "ISI and ICI", "interferer"]),
    ({"interference.inr_db": 3}, ["interference", "interferer"]),
    ({"interferer.layers": 2}, ["interferer.inr_db is missing"]),
    ({"interferer": {"inr_db": 0, "layers": 7}}, ["interferer.layers is 7", "6 ports"]),
    ({"antennas.tx": 3, "dmrs.groups_without_data": 1}, ["groups_without_data is 1", "at least 2", "antennas.tx"]),
    ({"dmrs": {"type": 1, "groups_without_data": 3}}, ["groups_without_data", "dmrs.type"]),
    ({"pilots": ELEMENTS, "antennas.tx": 5}, ["pilots.elements", "overlap", "antennas.tx"]),
    ({"pilots": ELEMENTS | {"period": 2}}, ["pilots.period is 2", "pilots.elements"]),
    ({"pilots": ELEMENTS | {"elements": [2, 0]}}, ["pilots.elements", "[symbol, subcarrier]"]),
    ({"pilots": ELEMENTS | {"superimposed": 0.1}}, ["pilots.superimposed", "pilots.elements"]),
    ({"pilots": {"superimposed": 0.1, "boost_db": 3}}, ["pilots.superimposed", "pilots.boost_db"]),
    ({"pilots.boost_db": 3}, ["pilots", "no pattern"]),
    ({"pilots.superimposed": 0.1, "antennas.tx": 5}, ["antennas.tx is 5", "pilots.superimposed"]),
    ({"pilots": ELEMENTS | {"period": 24}, "precoding.bundle": 1}, ["precoding.bundle", "pilots"]),
    ({"frame": {"slots": 40, "step": 20}}, ["frame", "781", "512"]),
    ({"frame.slots": 64, "antennas": {"tx": 4, "rx": 64}}, ["frame", "200 MB"]),
    ({"frame": {"slots": 2, "step": 500}, "antennas": {"tx": 4, "rx": 64}}, ["frame", "rays"]),
    ({"waveform": "otfs", "frame.ahead": [1]}, ["frame.ahead", "waveform"]),
    ({"waveform": "otfs", "frame": {"slots": 2, "step": 2}}, ["frame.step", "waveform"]),
    ({"waveform": "otfs", "precoding.layers": 1}, ["precoding", "waveform"]),
    ({"waveform": "otfs", "allocation.symbols": 9}, ["allocation", "waveform"]),
    ({"waveform": "otfs", "pilots": ELEMENTS}, ["pilots", "waveform"]),
    ({"waveform": "otfs", "otfs.guard_ns": 9000}, ["otfs.guard_ns", "none"]),
    ({"otfs.pilot_share": 0.1}, ["otfs.pilot_share", "waveform"]),
])  # fmt: skip
def test_a_combination_that_makes_no_sense_names_its_keys(settings, words):
    with pytest.raises(RecipeError) as caught:
        cx.Recipe.load("chanest_fr3", settings)
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_paths_file_has_no_channel_for_an_interferer():
    with pytest.raises(RecipeError, match=r"interferer.*scenario\.paths"):
        recipe(scenario__paths=str(reference_file("deepmimo/street_canyon")), interferer__inr_db=0)


@pytest.mark.parametrize("base", ["chanest_fr1", "chanest_fr3_cdl", "chanest_fr3_massive"])
@pytest.mark.parametrize("profile", ["TDLC300", "UMa"])
def test_other_profiles_drop_the_keys_that_they_do_not_read(base, profile):
    for start in (base, cx.Recipe.load(base)):
        changed = recipe(start, scenario__profiles=profile)
        assert cx.Recipe.from_dict(changed.to_dict()) == changed
        assert changed.carrier == cx.Recipe.load(base).carrier and list(changed.sources) == [profile]
    with pytest.raises(RecipeError, match="delay_spread_ns"):
        recipe(base, scenario__profiles=profile, scenario__delay_spread_ns=50)


def test_another_waveform_drops_the_keys_of_the_first():
    otfs = recipe("chanest_fr1", waveform="otfs", otfs__guard_ns=2000)
    assert "dmrs" not in otfs.to_dict() and otfs.otfs.guard_ns == 2000
    ofdm = recipe(otfs, waveform="ofdm", dmrs__type=1, otfs__guard_ns=1000)
    assert ofdm == cx.Recipe.load("chanest_fr1")


def test_the_default_input_follows_the_pilots():
    sparse = small(pilots=ELEMENTS)
    assert sparse.receiver.input == recipe(sparse, pilots__superimposed=0.1).receiver.input == "ls"
    assert recipe(sparse, pilots=None).fingerprint == small().fingerprint
    assert recipe("chanest_fr3_superimposed", pilots__superimposed=None).receiver.input == "denoised_ls"
    denoised = recipe(sparse, receiver__input="denoised_ls")
    assert recipe(denoised, pilots__period=6).receiver.input == "denoised_ls"
    dataset = cx.simulate(denoised)
    dataset.attrs.clear()
    assert dataset.chanest.recipe.fingerprint == denoised.fingerprint != sparse.fingerprint


def test_each_new_key_has_a_fingerprint_of_its_own():
    changes = [
        {},
        {"precoding": {}},
        {"precoding.kind": "eigen"},
        {"precoding.bundle": "wideband"},
        {"antennas.transmit_power": "total"},
        {"dmrs.groups_without_data": 1},
        {"allocation.symbols": 12},
        {"interferer.inr_db": 0},
        {"interferer": {"inr_db": 0, "cell_id": 9}},
        {"frame.slots": 2},
        {"frame.ahead": 1},
        {"waveform": "otfs"},
        {"waveform": "otfs", "otfs.pilot_share": 0.1},
    ]
    recipes = [cx.Recipe.load("chanest_fr3_2x2", change) for change in changes]
    assert len({each.fingerprint for each in recipes}) == len(changes)
    for each in recipes:
        assert cx.simulate(each).isel(sample=[0]).drop_attrs().chanest.recipe.fingerprint == each.fingerprint
    defaults = {"frame.slots": 1, "allocation.symbols": 14, "waveform": "ofdm", "antennas.transmit_power": "per_layer"}
    assert cx.Recipe.load("chanest_fr3_2x2", defaults).fingerprint == recipes[0].fingerprint


def test_absolute_path_powers_give_the_channels_of_relative_ones():
    def channels(powers_db):
        profile = {"name": "street", "delays_ns": [0, 12, 55], "powers_db": powers_db}
        return cx.simulate(small(samples=3, scenario__profiles=[profile])).h_true.values

    assert error_db(channels(np.array([0, -8, -17]) - 160), channels([0, -8, -17])) < -100


def test_help_explains_every_key_and_nothing_of_pydantic():
    text = pydoc.render_doc(cx.Recipe, renderer=pydoc.plaintext)
    assert "precoding.bundle = 4" in text and "carrier frequency offset" in text and "model_dump" not in text
    assert {key.name: key.default for key in cx.Recipe.reference()}["scenario.doppler_hz"] == "{min: 5, max: 5000}"


def test_a_recipe_s_table_keeps_its_name_as_text():
    table = recipe(name="<b>mine</b>")._repr_html_()
    assert "<b>" not in table and "&lt;b&gt;mine" in table and "<th>carrier.cell_id</th><td>2</td>" in table
