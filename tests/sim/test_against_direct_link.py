"""The fast link against the sample-by-sample one."""

from contextlib import suppress

import numpy as np
import pytest

from chanest_xr.errors import RecipeError
from tests.oracles.comparing import worst_error_db
from tests.support import recipe, reference_file

# The promise is −60 dB. The approximations are sized for −90 dB, and a wrong sample at a symbol's edge gives −40 dB.
TOLERANCE_DB = -75
RICIAN = {"name": "mine", "delays_ns": [0, 30, 1700], "powers_db": [0, -1, -2], "k_factor_db": 9}
ECHO = {"name": "echo", "delays": [0, 1], "powers_db": [0, -1]}

HARDEST = {"scenario__delay_spread_ns": 2000, "scenario__doppler_hz": 5000, "scenario__snr_db": 100, "samples": 5}
NARROW = {"carrier__resource_blocks": 8}
IMPAIRED = {"impairments": {"frequency_offset_hz": 700, "timing_error_samples": [-9.75, 2.5]}, "samples": 2}
CASES = {
    "2000 ns at 5 kHz": {},
    "paper": {"base": "chanest_fr3_paper", "scenario__doppler_hz": 4600, **NARROW},
    "4x4": {"base": "chanest_fr3_4x4", "samples": 2},
    "adjacent DM-RS symbols": {"dmrs__length": 2, "antennas__tx": 8, "antennas__rx": 8, **NARROW},
    "one DM-RS symbol echoes into the next": {
        "scenario__profiles": [ECHO],
        "scenario__delay_spread_ns": {"min": 9000, "max": 10000},
        "carrier__subcarrier_spacing_khz": 120,
        "dmrs__additional_positions": 3,
        **NARROW,
    },
    "the highest Doppler": {"scenario__doppler_hz": 30000, **NARROW},
    "delays on whole samples": {
        "scenario__profiles": [ECHO],
        "scenario__delay_spread_ns": [1e9 / 7.68e6 * n for n in (1, 2, 2.5, 40)],
        **NARROW,
    },
    "the widest grid": {
        "carrier__resource_blocks": 275,
        "scenario__profiles": [ECHO],
        "samples": 1,
        "dmrs__additional_positions": 0,
    },
    "payload": {"base": "chanest_fr3_loaded", "samples": 2},
    "payload, echoes from earlier slots": {
        "payload": "64qam",
        "scenario__profiles": "TDL-E",
        "scenario__delay_spread_ns": 10000,
        "carrier__subcarrier_spacing_khz": 120,
        "antennas__tx": 3,
        "antennas__rx": 2,
        "samples": 1,
        **NARROW,
    },
    "true delays and a K-factor": {"scenario__profiles": ["TDLD30", "ETU", "TDL-A", RICIAN], **NARROW},
    "CDL": {"base": "chanest_fr3_cdl", **NARROW},
    "CDL with payload": {"base": "chanest_fr3_cdl", "payload": "qpsk", "samples": 3, **NARROW},
    "frequency offset": {"impairments__frequency_offset_hz": {"min": -3000, "max": 3000}, **NARROW},
    "the greatest offset": {"scenario__doppler_hz": 0, "impairments__frequency_offset_hz": -30000, **NARROW},
    "timing error": {"impairments__timing_error_samples": [-64, -0.5, 0.01, 2, 17.3], **NARROW},
    "both impairments with a payload": {**IMPAIRED, "payload": "qpsk", "antennas__tx": 2, **NARROW},
    "no interference": {**IMPAIRED, "interference": False, "antennas": {"tx": 3, "rx": 2}, "label": "drop_precursors"},
    "no interference with a payload": {**IMPAIRED, "interference": False, "payload": "qpsk", "antennas__tx": 2},
    "a comb of 8": {"pilots": {"symbols": [2, 7, 11], "subcarrier_step": 8}, "antennas__tx": 2, "samples": 2},
    "a comb of 7 on adjacent symbols": {
        "pilots": {"symbols": [0, 1, 13], "subcarrier_step": 7},
        "antennas": {"tx": 7, "rx": 2},
        **NARROW,
    },
    "pilots everywhere": {"pilots": {"symbols": list(range(14)), "subcarrier_step": 1}, "samples": 2, **NARROW},
    "one pilot": {"pilots": {"symbols": [5], "subcarrier_step": 96}, "antennas__tx": 2, **NARROW},
    "chosen ports": {"dmrs": {"length": 2, "ports": [11, 2, 4, 3]}, "antennas__tx": 4, **NARROW},
    "64 receive antennas": {"antennas": {"tx": 4, "rx": 64}, "samples": 1, "carrier__resource_blocks": 2},
}


TINY = {"carrier__resource_blocks": 5, "samples": 2}
MANY = {"antennas": {"tx": 16, "rx": 2, "transmit_power": "total"}, **TINY}
SPARSE = {"elements": [[2, 0], [2, 3], [11, 2]], "period": 7, "boost_db": 3}
CASES |= {
    "few antennas in bundles": {"antennas__tx": 2, "precoding": {"bundle": 2}, "payload": "qpsk", **TINY},
    "many antennas in bundles": {"precoding": {"layers": 3, "bundle": 2}, "payload": "1024qam", **MANY, **IMPAIRED},
    "many antennas without a payload": {"precoding": {"layers": 2, "bundle": "wideband"}, **MANY},
    "eigenvectors": {"precoding": {"layers": 2, "kind": "eigen", "bundle": 3}, "payload": "qpsk", **MANY},
    "8 layers from 64 antennas": {
        "antennas": {"tx": 64, "rx": 2},
        "precoding": {"layers": 8, "bundle": 1},
        "dmrs__length": 2,
        "carrier__resource_blocks": 2,
        "samples": 1,
    },
    "precoded echoes from earlier slots": {
        **MANY,
        "precoding": {"bundle": 2},
        "payload": "qpsk",
        "scenario__profiles": "TDL-E",
        "scenario__delay_spread_ns": 10000,
        "carrier__subcarrier_spacing_khz": 120,
        "samples": 1,
    },
    "bundles without interference": {"precoding": {"bundle": 2}, "interference": False, "payload": "qpsk", **MANY},
    "an allocation": {
        "allocation": {"first_symbol": 1, "symbols": 9},
        "dmrs__groups_without_data": 2,
        "payload": "qpsk",
        **TINY,
    },
    "boosted DM-RS in an empty slot": {"dmrs__groups_without_data": 3, "allocation__first_symbol": 2, **TINY},
    "sparse elements": {"pilots": SPARSE, "antennas__tx": 2, **TINY},
    "denoised elements": {"pilots": SPARSE, "receiver__input": "denoised_ls", "payload": "qpsk", **TINY},
    "superimposed": {
        "pilots": {"superimposed": 0.1},
        "allocation__first_symbol": 1,
        "antennas__tx": 4,
        "payload": "qpsk",
        **TINY,
    },
    "superimposed without data": {"pilots": {"superimposed": 0.3}, "antennas__tx": 2, **TINY},
    "an interferer": {"interferer": {"inr_db": 95, "layers": 2}, "antennas__rx": 2, **TINY, **IMPAIRED},
    "consecutive empty slots": {"frame__slots": 3, "pilots": {"symbols": [0, 13], "subcarrier_step": 4}, **TINY},
    "a long frame": {"frame": {"slots": 3, "step": 99, "ahead": [1, 8]}, **TINY, "scenario__profiles": [ECHO]},
    "a loaded frame": {"frame": {"slots": 2, "step": 3, "ahead": [1]}, "payload": "qpsk", **TINY, **IMPAIRED},
    "precoders of each slot": {"frame__slots": 2, "precoding": {"bundle": 2}, "payload": "qpsk", **MANY, "samples": 1},
    "OTFS": {
        "waveform": "otfs",
        "frame__slots": 2,
        "payload": "qpsk",
        "antennas__tx": 2,
        "scenario__snr_db": 15,
        **TINY,
    },
}

SLOW = {"the widest grid", "payload", "4x4", "2000 ns at 5 kHz"}


@pytest.mark.parametrize("case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW)) for case in CASES])
def test_hard_cases(case):
    assert worst_error_db(recipe(**HARDEST | CASES[case])) < TOLERANCE_DB


@pytest.mark.parametrize("payload", ["none", "qpsk"])
def test_system_level_channels(payload):
    scenario = {"profiles": ["UMa", "UMi", "RMa", "SMa", "InH"], "snr_db": 100, "doppler_hz": 3000}
    made = recipe(scenario=scenario, payload=payload, antennas={"tx": 2, "rx": 2}, **IMPAIRED | NARROW | {"samples": 5})
    assert worst_error_db(made) < TOLERANCE_DB


PATHS_FILES = ["sionna_rt/munich_2x2.npz", "sionna_rt/munich_per_antenna.npz", "deepmimo/street_canyon"]
WITH_PATHS = [
    {},
    {"payload": "qpsk", "receiver": {"timing": "first_path"}},
    {"interference": False, "label": "drop_precursors", "receiver": {"timing": "coherent_peak"}},
    {"pilots": {"symbols": [3, 4], "subcarrier_step": 5}, "receiver": {"cp_fraction": 0}},
    {"precoding": {"kind": "eigen", "bundle": 3}, "frame": {"slots": 2}, "samples": 1},
]


@pytest.mark.parametrize("settings", WITH_PATHS)
@pytest.mark.parametrize("file", PATHS_FILES)
def test_paths_files(file, settings):
    scenario = {"paths": str(reference_file(file)), "snr_db": 100}
    made = recipe(scenario=scenario, antennas={"tx": 2, "rx": 2}, **IMPAIRED | NARROW | settings)
    assert worst_error_db(made) < TOLERANCE_DB


def test_awgn():
    made = recipe(scenario={"profiles": "AWGN"}, antennas__rx=2, interferer={"inr_db": 3}, **IMPAIRED | TINY)
    assert worst_error_db(made) < TOLERANCE_DB


def random_settings(random):
    def pick(*options):
        return options[random.integers(len(options))]

    def some(values, most):
        return random.permutation(values)[: random.integers(1, most + 1)].tolist()

    kind, length = pick(1, 2), pick(1, 2)
    ports = some(2 * (kind + 1) * length, 8)
    dmrs = {"type": kind, "first_symbol": pick(2, 3), "length": length, "ports": ports}
    dmrs |= {"additional_positions": pick(0, 1, 1, 2, 3), "groups_without_data": pick(None, None, 2, 3)}
    elements = [[symbol, pick(0, 1, 5)] for symbol in some(12, 4)]
    pilots, layers = pick(
        ({"dmrs": dmrs}, len(ports)),
        ({"dmrs": dmrs}, len(ports)),
        ({"pilots": {"symbols": some(12, 4), "subcarrier_step": pick(1, 2, 3, 5, 7, 8, 12)}}, pick(1, 2, 3, 7)),
        ({"pilots": {"elements": elements, "period": pick(6, 7, 12), "boost_db": pick(0, 4)}}, pick(1, 2, 3)),
        ({"pilots": {"superimposed": 0.2}}, pick(1, 2, 3, 4)),
        ({"waveform": "otfs", "otfs": {"guard_ns": 1000}}, pick(1, 2)),
    )
    rx, spacing = pick(1, 2, 3), pick(15, 30, 60, 120)
    # Eigenvectors beyond the channel's rank are not unique.
    precoding = {"layers": layers, "kind": pick("random", "eigen" if layers <= rx else "random")}
    precoding = pick(None, precoding | {"bundle": pick(1, 2, 4, "wideband")})
    profile = pick(*(f"{family}-{letter}" for family in ("TDL", "CDL") for letter in "ABCDE"), ECHO)
    scenario = {"profiles": [profile], "delay_spread_ns": {"min": 0, "max": pick(30, 2000, 10000)}}
    scenario = pick(scenario, scenario, scenario, {"profiles": pick("UMa", "InH", "EVA")})
    if "waveform" in pilots:
        options = {"frame": {"slots": pick(1, 2)}}
    else:
        options = {
            "precoding": precoding,
            "frame": pick(None, None, {"slots": 2}, {"slots": 2, "step": 7}, {"ahead": [2]}),
            "allocation": pick(None, None, {"first_symbol": pick(0, 1, 2), "symbols": pick(5, 8, 9, 10, 12)}),
            "receiver__input": pick("ls", "denoised_ls"),
        }
    return {
        "samples": 1,
        "seed": random.integers(2**32),
        "carrier": {
            "subcarrier_spacing_khz": spacing,
            "resource_blocks": pick(1, 2, 5, 9, 10, 18),
            "cell_id": random.integers(1008),
            "cyclic_prefix": pick("normal", "extended") if spacing == 60 else "normal",
        },
        "antennas": {
            "tx": max(layers, pick(2, 3, 4, 8, 12)) if options.get("precoding") else layers,
            "rx": rx,
            "transmit_power": pick("per_layer", "total"),
        },
        "scenario": scenario | {"snr_db": pick(10, 60), "doppler_hz": pick(0, 100, 5000, 450 * spacing)},
        "interferer": pick(None, None, {"inr_db": pick(5, 55), "layers": pick(1, 2)}),
        "impairments": {
            "frequency_offset_hz": pick(0, 0, -700, 50 * spacing),
            "timing_error_samples": pick(0, -3, 20.4),
        },
        "interference": pick(True, True, True, False),
        "receiver__timing": pick("strongest_path", "first_path", "coherent_peak"),
        "receiver__cp_fraction": pick(0, 0.55, 1),
        "label": pick("all_paths", "drop_precursors"),
        "payload": pick("none", "16qam"),
        **pilots,
        **options,
    }


def random_recipe(seed):
    """Draw until the keys go together."""
    random = np.random.default_rng(seed)
    while True:
        with suppress(RecipeError):
            return recipe(**random_settings(random))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(80))
def test_any_recipe(seed):
    assert worst_error_db(random_recipe(seed)) < TOLERANCE_DB
