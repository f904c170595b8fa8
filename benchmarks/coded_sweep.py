"""The CPU time of a coded sweep of `ls`, against release 0.2.0, with the block errors of both. It needs a clone.

python benchmarks/coded_sweep.py [samples]

Each version runs in a process of its own, on one thread, after a small sweep that loads and compiles its code.
"""

import json
import subprocess
import sys

from measuring import hardware
from released import released_process

CASES = {"One link": {}, "2×4": {"antennas": {"tx": 2, "rx": 4}}}
SWEEP = """
import json, sys, time
import dask
import chanest_xr as cx

keys, samples = json.load(sys.stdin)
recipe = cx.Recipe.load("chanest_fr3_loaded", {"seed": 2404} | keys)
with dask.config.set(scheduler="synchronous"):
    for count in (2, samples):
        start = time.process_time()
        curves = cx.sweep(recipe, "ls", over={"scenario.snr_db": range(0, 31, 5)}, samples=count, code_rate=0.5)
print(json.dumps([time.process_time() - start, curves.curve("bler").round(3).values.tolist()]))
"""


def run(keys, samples, **arguments):
    return json.loads(
        subprocess.check_output([sys.executable, "-c", SWEEP], input=json.dumps([keys, samples]), **arguments)
    )


def main(samples=128):
    print(hardware())
    with released_process() as released:
        for name, keys in CASES.items():
            (before, old_bler), (now, bler) = run(keys, samples, **released), run(keys, samples, text=True)
            print(f"{name}: {before:.1f} s in 0.2.0 and {now:.1f} s now, {before / now:.1f} times as fast")
            print(f"  BLER in 0.2.0: {old_bler}\n  BLER now:      {bler}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
