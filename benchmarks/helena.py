"""HELENA's published network on our link, beside its authors' curve and our own estimators.

    python benchmarks/helena.py HELENA.onnx

The file is that of github.com/miguelhdo/HELENA_Channel_Estimation (MIT), at af601ec. It was trained on MATLAB's data.
That repository does not state its channels, so the ranges below are a guess after MATLAB's example, and not tuned.
"""

import argparse

import chanest_xr as cx

# Pooled NMSE in dB by SNR, read from the authors' figure.
PUBLISHED = {0: -12.4, 10: -18.9, 20: -23.3}
LIKE_THEIR_DATA = {
    "carrier.subcarrier_spacing_khz": 30,
    "scenario.delay_spread_ns": {"min": 1, "max": 300},
    "scenario.doppler_hz": {"min": 5, "max": 400},
    "scenario.line_of_sight_phase": "zero",
}
OURS = ["ls", "robust_mmse", "lmmse", "delay_net", "best", "genie_lmmse"]


def main(path, samples):
    axes = ("sample", "subcarrier", "symbol", "channel")
    helena = cx.from_onnx(path, reads="h_sparse", axes=axes, trained_on="unknown", name="HELENA")
    recipe = cx.Recipe.load("chanest_fr3", LIKE_THEIR_DATA)
    curves = cx.sweep(recipe, [helena, *OURS], over={"scenario.snr_db": list(PUBLISHED)}, samples=samples)
    pooled = curves.curve("nmse_pooled_db").to_pandas()
    gains = pooled.loc["HELENA"] - pooled.loc[OURS]
    pooled.loc["HELENA, published"] = list(PUBLISHED.values())
    print(curves.caption, "Pooled NMSE (dB)", pooled.round(1), "Gain over HELENA (dB)", gains.round(1), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("--samples", type=int, default=400, help="At each SNR.")
    arguments = parser.parse_args()
    main(arguments.path, arguments.samples)
