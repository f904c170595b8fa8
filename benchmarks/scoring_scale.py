"""What a coded sweep costs beside version 0.2.0, and what a second core is worth to a sweep and to a benchmark.

python benchmarks/scoring_scale.py [SCALE]

Each job runs in a fresh process, after a tiny call that does the imports and loads the compiled code. SCALE multiplies
every number of samples. It needs Linux, to hold a process to some of the cores.
"""

import json
import os
import subprocess
import sys

from measuring import hardware
from released import released_process

PROGRAM = """
import json, os, sys, time
cores, kind, keys, estimators, samples, options = json.load(sys.stdin)
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
import chanest_xr as cx

def run(samples):
    if kind == "sweep":
        over = {"scenario.snr_db": range(4, 25, 4)}
        recipe = cx.Recipe.load("chanest_fr3_loaded", keys)
        return cx.sweep(recipe, estimators, over=over, samples=samples, train_samples=samples, **options).table
    recipe = cx.Recipe.load("chanest_fr3_loaded", keys | {"samples": 10 * samples})
    return cx.benchmark(recipe, estimators, **options).table

run(2)
cpu, wall = time.process_time(), time.perf_counter()
table = run(samples)
print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall, table.nmse_db.tolist()]))
"""
CHANNEL = {"scenario": {"profiles": "TDL-C", "delay_spread_ns": 200, "doppler_hz": 400}}
TWO_BY_FOUR = CHANNEL | {"antennas": {"tx": 2, "rx": 4}}
CODED = {"code_rate": 0.5}


def run(cores, *job, version=None):
    """Return the CPU seconds of the calling process, the wall seconds, and the NMSE of each row."""
    with released_process(version) as process:
        printed = subprocess.check_output([sys.executable, "-c", PROGRAM], input=json.dumps([cores, *job]), **process)
    return json.loads(printed)


def main(scale):
    print(hardware())
    print("A coded sweep of ls over six SNRs, in CPU seconds on one core")
    for name, keys, samples in [("one link", CHANNEL, 300), ("2×4", TWO_BY_FOUR, 100)]:
        job = "sweep", keys, ["ls"], max(2, round(scale * samples)), CODED
        before = run(1, *job, version="0.2.0")[0]
        now = run(1, *job)[0]
        print(f"  {name}: {before:.1f} in 0.2.0, {now:.1f} now: {before / now:.2f}×")

    print(f"Wall seconds on one core, and how much faster two of these {os.cpu_count()} are")
    for kind, estimators, samples, options in [
        ("sweep", ["ls"], 400, CODED),
        ("sweep", ["ls"], 2000, CODED),
        ("sweep", ["ls", "lmmse", "best"], 300, {}),
        ("benchmark", ["ls", "best"], 2000, {}),
    ]:
        job = kind, CHANNEL, estimators, max(2, round(scale * samples)), options
        (_, one, expected), (_, two, found) = run(1, *job), run(2, *job)
        name = f"{'coded ' * bool(options)}{kind} of {', '.join(estimators)}"
        print(f"  {name}: {one:.1f}, {one / two:.2f}×; equal scores: {found == expected}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)
