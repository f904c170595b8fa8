"""Draws the README's figure: NMSE and block errors against SNR, from one sweep of urban channels.

python benchmarks/readme_figure.py [--samples N] [-e ESTIMATOR]... [--picture docs/images/sweep.png]
"""

import argparse

import chanest_xr as cx
from chanest_xr.reporting.sweep_figures import curves

ESTIMATORS = ["turbo", "best", "lmmse", "ls"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("-e", dest="estimators", action="append")
    parser.add_argument("--picture", default="docs/images/sweep.png")
    options = parser.parse_args()
    sweep = cx.sweep(
        cx.Recipe.load("chanest_fr3_uma", {"payload": "16qam"}),
        options.estimators or ESTIMATORS,
        over={"scenario.snr_db": range(3, 25, 3)},
        samples=options.samples,
        code_rate=0.5,
    )
    print(sweep)
    curves(sweep, ["nmse_db", "bler"]).savefig(options.picture, dpi=200, metadata={"Software": None})


if __name__ == "__main__":
    main()
