"""The receiver `turbo` against `best`, the genie and the true channel.

python benchmarks/turbo.py [accuracy | one-symbol | random | cost] [samples]

Unless a case says otherwise, it has 16-QAM at rate ½ on 51 blocks. No constant was chosen on these seeds.
"""

import sys

import numpy as np
from measuring import hardware

import chanest_xr as cx

SEED = 2217


def tdl_c(doppler_hz, snr_db):
    return {"scenario": {"profiles": "TDL-C", "delay_spread_ns": 300, "doppler_hz": doppler_hz, "snr_db": snr_db}}


TWO_LAYERS = tdl_c(300, 8) | {"antennas": {"tx": 2, "rx": 4, "correlation": "low"}}
URBAN = {"scenario.snr_db": 14}
CASES = {
    "`chanest_fr3_loaded`, 12 dB": ("chanest_fr3_loaded", {"scenario.snr_db": 12}),
    "The same, 25 dB": ("chanest_fr3_loaded", {"scenario.snr_db": 25}),
    "Superimposed pilots, 12 dB": ("chanest_fr3_superimposed", {"scenario.snr_db": 12}),
    "Two layers": ("chanest_fr3", TWO_LAYERS),
    "The same in bundles": ("chanest_fr3", TWO_LAYERS | {"precoding": {"layers": 2, "kind": "random", "bundle": 4}}),
    "UMa, 14 dB": ("chanest_fr3_uma", URBAN),
    "The same on 4 blocks": ("chanest_fr3_uma", URBAN | {"carrier.resource_blocks": 4}),
    "The same on 1 block": ("chanest_fr3_uma", URBAN | {"carrier.resource_blocks": 1}),
}


def scored(pipeline, keys, estimators, samples, **settings):
    split = {"train": 0, "validation": 0, "test": 1}
    recipe = cx.Recipe.load(pipeline, {"payload": "16qam", "samples": samples, "seed": SEED, "split": split} | keys)
    return cx.benchmark(recipe, estimators, progress=False, **settings)


def accuracy(samples=300):
    print("| Case | NMSE: `best` | `turbo` | BLER: `best` | true channel | `turbo` | Mbit/s: `best` | `turbo` |")
    for name, (pipeline, keys) in CASES.items():
        results = scored(pipeline, keys, ["best", "turbo"], samples, code_rate=0.5)
        best, turbo = (results.table.loc[row] for row in ("best", "turbo"))
        true_bler = results.per_sample["true_bler"].mean().item()
        print(
            f"| {name} | {best.nmse_db:.1f} | {turbo.nmse_db:.1f} | {best.bler:.3f} | {true_bler:.3f} "
            f"| {turbo.bler:.3f} | {best.throughput:.1f} | {turbo.throughput:.1f} |",
            flush=True,
        )
    table = scored("chanest_fr3_loaded", {"scenario.snr_db": 12}, ["genie_lmmse", "turbo"], samples).table
    print("At 12 dB without a code:", table.nmse_db.round(1).to_dict())


def one_symbol(samples=300):
    keys = {"seed": SEED, "carrier.subcarrier_spacing_khz": 30, "dmrs.additional_positions": 0} | tdl_c(444, 12)
    over = {"scenario.snr_db": [10, 11, 12, 13, 14, 15]}
    recipe = cx.Recipe.load("chanest_fr3_loaded", keys)
    curves = cx.sweep(recipe, ["best", "turbo"], over=over, samples=samples, code_rate=0.5, progress=False)
    print(curves.curve("bler").to_pandas(), curves.snr_at_bler(0.1), sep="\n")


def random_keys(random):
    def one_of(*options):
        return options[random.integers(len(options))]

    layers = one_of(1, 1, 1, 2, 2, 3, 4)
    precoding = {"layers": layers, "kind": one_of("random", "eigen"), "bundle": one_of(2, 4, "wideband")}
    antennas = {"tx": layers, "rx": one_of(1, 2, 4) if layers == 1 else one_of(2, 4, 4, 8)}
    profile = one_of("TDL-A", "TDL-C", "TDL-D", "CDL-B", "CDL-E")
    keys = {
        "seed": int(random.integers(1 << 30)),
        "payload": one_of("qpsk", "16qam", "16qam", "64qam", "256qam"),
        "carrier": {"subcarrier_spacing_khz": one_of(15, 30, 60, 120), "resource_blocks": one_of(1, 2, 4, 7, 12, 24)},
        "antennas": antennas,
        "scenario": {
            "profiles": profile,
            "snr_db": one_of(-10, -3, 3, 10, 20, 30, 50),
            "delay_spread_ns": one_of(10, 30, 100, 300, 1000),
            "doppler_hz": one_of(0, 10, 100, 500, 2000),
        },
    }
    keys |= one_of(
        {"dmrs": {"type": one_of(1, 2), "additional_positions": one_of(0, 1, 1, 2, 3)}},
        {"dmrs": {"type": 1, "groups_without_data": 2}, "allocation": {"first_symbol": 2, "symbols": 10}},
        {"pilots": {"symbols": one_of([3], [2, 11]), "subcarrier_step": one_of(4, 6), "boost_db": one_of(0, 3)}},
        {"pilots": {"superimposed": one_of(0.05, 0.2)}},
    )
    for option in [
        {"precoding": precoding, "antennas": antennas | {"tx": 8}},
        {"interferer": {"inr_db": one_of(0, 10, 20)}},
        {"frame": {"slots": one_of(2, 4), "step": one_of(1, 4)}},
        {"impairments": {"frequency_offset_hz": one_of(100, 600)}},
        {"interference": False},
    ]:
        keys |= option if random.random() < 0.2 else {}
    return keys, one_of(None, 0.3, 0.5, 0.75)


def random_recipes(samples=16, recipes=150, seed=SEED):
    """Print each recipe on which `turbo` is behind `best`, and then the worst cases."""
    random, losses = np.random.default_rng(seed), []
    while len(losses) < recipes:
        keys, code_rate = random_keys(random)
        try:
            results = scored("chanest_fr3", keys, ["best", "turbo"], samples, code_rate=code_rate)
        except (cx.errors.RecipeError, cx.errors.DataError):
            continue
        best, turbo = (results.table.loc[row] for row in ("best", "turbo"))
        losses.append([turbo.nmse_db - best.nmse_db, turbo.ber - best.ber, turbo.bler - best.bler if code_rate else 0])
        if (np.array(losses[-1]) > [0.1, 0.005, 0]).any():
            print(np.round(losses[-1], 3), f"from {best.nmse_db:.1f} dB at rate {code_rate}", keys, flush=True)
    print("NMSE in dB, BER and BLER less those of `best`. Median:", np.median(losses, axis=0).round(3))
    print("Worst:", np.max(losses, axis=0).round(3))


def cost(samples=120):
    results = scored("chanest_fr3_loaded", {"scenario.snr_db": 12}, ["best", "turbo"], samples, code_rate=0.5)
    print(hardware(), "ms a slot:", (1e3 * results.table.seconds_per_sample).round(1).to_dict())


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "one-symbol": one_symbol, "random": random_recipes, "cost": cost}
    for part in sys.argv[1:2] or parts:
        parts[part](*map(int, sys.argv[2:]))
