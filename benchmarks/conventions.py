"""How far the conventions that differ between simulators move a curve.

python benchmarks/conventions.py [SAMPLES]
"""

import sys

import chanest_xr as cx

LINK = {
    "carrier.resource_blocks": 8,
    "scenario": {"profiles": "TDL-C", "delay_spread_ns": 100, "doppler_hz": 100},
    "antennas": {"tx": 4, "rx": 4, "correlation": "low"},
}


def main(samples):
    recipe = cx.Recipe.load("chanest_fr3_loaded", LINK)
    for key, values in [("antennas.transmit_power", ["per_layer", "total"]), ("dmrs.groups_without_data", [None, 2])]:
        over = {key: values, "scenario.snr_db": range(8, 23)}
        curves = cx.sweep(recipe, "ls", over=over, samples=samples, min_block_errors=samples // 5, code_rate=0.5)
        print(curves.snr_at_bler(interval=True).xs("ls", level="estimator"), end="\n\n")

    clean = cx.Recipe.load("chanest_fr3_loaded", {"scenario": {"profiles": "AWGN", "snr_db": 30}})
    curves = cx.sweep(clean, "ls", over={"dmrs.groups_without_data": [None, 2]}, samples=2, code_rate=0.5)
    print(curves.table["throughput"])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
