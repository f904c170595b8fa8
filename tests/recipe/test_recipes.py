import pytest

import chanest_xr as cx
from chanest_xr.bundled import pipelines
from chanest_xr.errors import RecipeError
from chanest_xr.recipe import parse_overrides


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return cx.Recipe.load(path, overrides)

    return load


@pytest.mark.parametrize("name", pipelines())
def test_pipelines_survive_printing(name, load):
    recipe = cx.Recipe.load(name)
    assert (recipe.name, recipe.samples) == (name, 100 if name == "chanest_tiny" else 10_000)
    assert load(recipe.to_yaml()) == recipe


def test_the_defaults_are_chanest_fr3():
    assert cx.Recipe.load("chanest_fr3") == cx.Recipe()
    assert cx.Recipe.load("chanest_fr3", {"samples": 100}).fingerprint == cx.Recipe.load("chanest_tiny").fingerprint


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_recipes_as_people_type_them(load, encoding):
    typed = (
        "samples: 1e4\r\nseed: 010\r\nantennas: {rx: 2.0, correlation: Medium}\r\npayload: 16-QAM\r\n"
        "scenario:\r\n  profiles: [tdl-a, TDL_B]\r\n  snr_db: {min: −5, max: +5}\r\n"
    )
    clean = (
        "samples: 10000\nseed: 10\nantennas: {rx: 2, correlation: [medium]}\npayload: 16qam\n"
        "scenario: {profiles: [TDL-A, TDL-B], snr_db: {min: -5, max: 5}}"
    )
    assert load(typed.encode(encoding)) == load(clean)
    assert (load(clean).name, load(clean).seed) == ("mine", 10)


@pytest.mark.parametrize(("text", "words"), [
    ("sample: 5", ["sample", "5", "samples"]),
    ("scenario: {snr: 3}", ["scenario.snr", "snr_db"]),
    ("samples: 5\nsamples: 6", ["samples", "line 2", "line 1", "6"]),
    ("samples: 0", ["samples is 0", "1 to 10000000"]),
    ("samples: 2.5", ["samples is 2.5", "whole"]),
    ("samples: 1e999999", ["samples is 1e999999"]),
    ("samples: true", ["samples is true"]),
    ("samples:", ["samples is empty"]),
    ("samples: 1e7\nantennas: {tx: 4, rx: 8}", ["samples is 10000000", "10 TB"]),
    ("scenario: {snr_db: {min: 30, max: 0}}", ["scenario.snr_db.min is 30", "max"]),
    ("scenario: {snr_db: {min: 3}}", ["scenario.snr_db", "max"]),
    ("scenario: {snr_db: .nan}", ["scenario.snr_db is .nan"]),
    ("scenario: {snr_db: [0, NaN]}", ["scenario.snr_db is NaN"]),
    ("scenario: {snr_db: []}", ["scenario.snr_db", "1 to 1000"]),
    ("scenario: {delay_spread_ns: 1e11}", ["scenario.delay_spread_ns is 1e11", "0 to 10000"]),
    ("scenario: {delay_spread_ns: 100 s}", ["scenario.delay_spread_ns is 100 s", "0 to 10000"]),
    ("scenario: {doppler_hz: 5, speed_mps: 3}", ["speed_mps is 3", "doppler_hz is 5"]),
    ("scenario: {doppler_hz: 40000}", ["scenario.doppler_hz", "40000", "30000"]),
    ("scenario: {speed_mps: 5000}", ["scenario.speed_mps", "5000", "m/s"]),
    ("scenario: {profiles: [TDL-F]}", ["scenario.profiles is TDL-F", "TDL-E"]),
    ("scenario: {profiles: [TDL-A, tdl-a]}", ["TDL-A more than once"]),
    ("scenario: {profiles: [{name: x, delays: [0, 1], powers_db: [0]}]}", ["powers_db", "2 delays"]),
    ("scenario: {profiles: [{name: x, delays: [0, 1]}]}", ["powers_db is missing"]),
    ("scenario: {profiles: [{name: x, delays: [0, 1], powers_db: [0, -90]}]}", ["delay_spread_ns", "250000"]),
    ("antennas: {tx: 8}", ["antennas.tx is 8", "6 ports"]),
    ("antennas: 2", ["antennas is 2", "tx, rx"]),
    ("dmrs: {length: 2, additional_positions: 3}", ["dmrs.additional_positions is 3", "0 or 1"]),
    ("dmrs: {first_symbol: 3, additional_positions: 3}", ["dmrs.additional_positions is 3", "first_symbol"]),
    ("carrier: {subcarrier_spacing_khz: 30, cyclic_prefix: extended}", ["cyclic_prefix", "60 kHz"]),
    ("split: {train: 0.9}", ["split", "sum to 1"]),
    ("antennas: {tx: 2, tx_array: {polarization: dual}}", ["antennas.tx_array", "only CDL"]),
    ("scenario: {travel_azimuth_deg: 5}", ["travel_azimuth_deg", "only CDL"]),
    ("antennas: {rx: 2, correlation: high}\nscenario: {profiles: CDL-A}", ["antennas.correlation is high", "geometry"]),
    ("antennas: {tx: 3, tx_array: {rows: 2}}\nscenario: {profiles: CDL-A}", ["tx_array", "3 of antennas.tx"]),
    ("scenario:\n\tsnr_db: 3", ["line 2", "tabs"]),
    ("name:\xa0x\nsamples: 3", ["no-break spaces"]),
    ("- a", ["mapping"]),
    ("# é\nsamples: 3".encode("cp1252"), ["UTF-8"]),
    pytest.param("#" * 300_000, ["200,000 bytes"], id="too large"),
    pytest.param("a: " + "[" * 5000, ["nested"], id="too deep"),
])  # fmt: skip
def test_a_bad_recipe_gets_one_message(load, text, words):
    with pytest.raises(RecipeError) as caught:
        load(text)
    assert "\n" not in str(caught.value)
    assert [word for word in ["mine.yaml", *words] if word not in str(caught.value)] == []


def test_overrides():
    settings = [
        "antennas.rx=2",
        "scenario.snr_db.min=0",
        "scenario.speed_mps={min: 1, max: 120}",
        "scenario.profiles=[tdl-a]",
    ]
    for base in ("chanest_fr3", "chanest_tiny"):
        recipe = cx.Recipe.load(base, parse_overrides(settings))
        assert (recipe.antennas.rx, recipe.scenario.snr_db.min, recipe.scenario.snr_db.max) == (2, 0, 30)
        assert (recipe.scenario.doppler_hz, recipe.scenario.speed_mps.max, recipe.scenario.profiles) == (
            None,
            120,
            ("TDL-A",),
        )
    assert cx.Recipe.load("chanest_fr3_4x4", {"antennas": {"rx": 2}}).antennas.tx == 4
    for bad in (["samples"], ["seed=1", "seed=2"], ["samples.x=1"], ["nothing.x=1"]):
        with pytest.raises(RecipeError):
            cx.Recipe.load("chanest_fr3", parse_overrides(bad))
