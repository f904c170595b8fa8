"""Simulates through `cx.simulate`, on one thread. As a program, it serves the same work for any release.

Each line of its input names a pipeline and a count of samples. It answers with the CPU seconds that they took.
"""

import sys

from measuring import seconds

import chanest_xr as cx


def simulation(recipe):
    """Return the work. It makes every tensor whole, and keeps only one resource element of each."""
    corner = cx.simulate(recipe).h_true.isel(subcarrier=0, symbol=0).data
    return lambda: corner.compute(scheduler="synchronous")


if __name__ == "__main__":
    for line in sys.stdin:
        name, samples = line.split()
        print(seconds(simulation(cx.Recipe.load(name, {"samples": int(samples)})))[0], flush=True)
