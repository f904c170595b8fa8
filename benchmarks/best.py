"""What `best` gains and costs.

python benchmarks/best.py [random] [offset] [bundles] [frames] [prediction] [release] [speed] [--seed N] [--scale S]

`--scale` multiplies every count. `release` and `speed` compare with 0.2.0 on the same samples, and `speed` needs an
idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import numpy as np
from measuring import hardware
from random_profiles import random_settings
from released import released_process

import chanest_xr as cx
from chanest_xr.estimators.pathfinder import Pathfinder

ALL_FOR_TESTING = {"split": {"train": 0, "validation": 0, "test": 1}}
GRIDS = {"51 blocks": {}, "4 blocks": {"carrier.resource_blocks": 4}}
NMSE = """
import json, sys, numpy as np, chanest_xr as cx
ds = cx.simulate(cx.Recipe.load(*json.load(sys.stdin)))
errors = (cx.estimate(ds, "best") - ds.h_true) ** 2
axes = [name for name in errors.dims if name != "sample"]
print(json.dumps((errors.sum(axes) / (ds.h_true**2).sum(axes)).values.tolist()))
"""
CPU_TIME = """
import json, sys, time, chanest_xr as cx
pipeline, overrides = json.load(sys.stdin)
seconds = []
for changes in ({"samples": 1}, {"samples": 100}, {"seed": overrides["seed"] + 1}):
    ds = cx.simulate(cx.Recipe.load(pipeline, overrides | changes)).compute(scheduler="synchronous")
    start = time.process_time()
    cx.estimate(ds, "best").compute(scheduler="synchronous")
    seconds.append((time.process_time() - start) / ds.sizes["sample"])
print(json.dumps(seconds))
"""


def table(pipeline, overrides, samples, seed, estimators):
    made = cx.Recipe.load(pipeline, {"seed": seed, "samples": samples} | overrides | ALL_FOR_TESTING)
    return cx.benchmark(made, estimators, progress=False).table


def show(label, *arguments):
    print(f"{label}: {table(*arguments).nmse_db.round(2).to_dict()}", flush=True)


def in_version(version, program, pipeline, overrides, **variables):
    """Run a program in a release, or with None in this version, and return what it prints."""
    with released_process(version) as arguments:
        arguments = arguments | {"env": arguments["env"] | {"OPENBLAS_NUM_THREADS": "1"} | variables}
        job = json.dumps([pipeline, overrides])
        return np.array(json.loads(subprocess.check_output([sys.executable, "-c", program], input=job, **arguments)))


def random(seed, count):
    """Its mean squared error over the lower of those of `ls` and of the input, which is `denoised_ls`."""
    excess = []
    for own_seed in range(seed, seed + count(400)):
        settings = random_settings(own_seed)
        mse = table("chanest_fr3", settings, 100, own_seed, ["best", "ls", "denoised_ls"]).mse
        excess.append(10 * np.log10(mse["best"] / mse.drop("best").min()))
        if excess[-1] > 0.5:
            print(f"  {excess[-1]:+.1f} dB: {settings}", flush=True)
    above = np.sum(np.array(excess) > 0.5)
    print(f"{len(excess)} recipes: median {np.median(excess):+.1f} dB, most {max(excess):+.1f}, {above} above 0.5")


def offset(seed, count):
    """What an offset of 2% of the spacing costs a slow user, by SNR."""
    slow = {"scenario.doppler_hz": 10, "scenario.delay_spread_ns": 100}
    for label, overrides in {"empty slot": {}, "payload": {"payload": "16qam"}}.items():
        costs = {}
        for snr in range(0, 51, 10):
            settings = slow | overrides | {"scenario.snr_db": snr}
            exact, off = (
                table("chanest_fr3", settings | {"impairments.frequency_offset_hz": hertz}, count(200), seed, "best")
                for hertz in (0, 1200)
            )
            costs[snr] = round(off.nmse_db.item() - exact.nmse_db.item(), 1)
        print(f"offset, {label}: {costs} dB", flush=True)


def bundles(seed, count):
    show("chanest_fr3_precoded", "chanest_fr3_precoded", {}, count(1000), seed, ["best", "robust_mmse", "ls"])


def frames(seed, count):
    settings = {"frame.slots": 4, "scenario.snr_db": 0, "scenario.doppler_hz": {"min": 5, "max": 100}}
    apart = Pathfinder()
    apart.whole_frame = False
    show("four slots", "chanest_fr3", settings, count(300), seed, {"whole": "best", "slot by slot": apart})


def prediction(seed, count):
    cases = {
        "as it is": {},
        "CDL": {"scenario.profiles": ["CDL-A", "CDL-B", "CDL-C", "CDL-D", "CDL-E"]},
        "UMa": {"scenario.profiles": ["UMa"], "scenario.delay_spread_ns": None},
        "3 kHz": {"scenario.doppler_hz": 3000},
        "-20 dB": {"scenario.snr_db": -20},
    }
    for label, overrides in cases.items():
        show(f"prediction, {label}", "chanest_fr3_prediction", overrides, count(400), seed, ["best", "autoregressive"])


def release(seed, count):
    for label, overrides in GRIDS.items():
        settings = overrides | {"seed": seed, "samples": count(6000)}
        now, before = (in_version(version, NMSE, "chanest_fr3", settings) for version in (None, "0.2.0"))
        loss = 10 * np.log10(now.mean() / before.mean())
        margin = 1.96 * 10 / np.log(10) * np.std(now - before) / before.mean() / np.sqrt(len(now))
        in_db = 10 * np.log10(now / before).mean()
        print(f"{label}: NMSE {loss:+.3f} ± {margin:.3f} dB over 0.2.0's, mean of dB {in_db:+.3f}", flush=True)


def speed(seed, count):
    """CPU time of `cx.estimate`, after it has seen 100 other samples. The versions take turns."""
    print(hardware())
    for label, overrides in GRIDS.items():
        settings = overrides | {"seed": seed, "samples": count(1000)}
        rounds = [[in_version(each, CPU_TIME, "chanest_fr3", settings) for each in (None, "0.2.0")] for _ in range(3)]
        now, before = np.min(rounds, axis=0)
        print(f"{label}: {1e3 * now[-1]:.2f} ms, {before[-1] / now[-1]:.2f} times as fast as 0.2.0", flush=True)
    with tempfile.TemporaryDirectory() as empty:
        first = in_version(None, CPU_TIME, "chanest_tiny", {"seed": seed, "samples": 1}, NUMBA_CACHE_DIR=empty)
    print(f"The very first 100 samples, which compile the loops: {first[0] + 100 * first[1]:.0f} s")


def main():
    parts = {part.__name__: part for part in (random, offset, bundles, frames, prediction, release, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--seed", type=int, default=271828)
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.seed, lambda full: max(2, round(full * arguments.scale)))


if __name__ == "__main__":
    main()
