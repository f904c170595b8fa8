"""The simulator's speed beside earlier releases, Sionna, plain writing and itself on two workers.

python benchmarks/generation_speed.py [--row ROW]... [PIPELINE]...

Contestants take turns, after a round to warm up, so that all meet the same changes in the machine's load. A rate is the
median of its rounds, and a ratio is the median of the rounds' ratios. It needs a clone, for the releases.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from in_memory import simulation
from measuring import hardware, seconds
from released import RELEASES, released_process

import chanest_xr as cx
from chanest_xr.blas import single_threaded_blas
from chanest_xr.dataset.schema import Layout

# About 0.3 GB each, but for the loaded one.
SAMPLES = {
    "chanest_fr3": 2000,
    "chanest_fr3_2x2": 512,
    "chanest_fr3_4x4": 128,
    "chanest_fr3_loaded": 250,
    "chanest_fr3_cdl": 128,
    "chanest_fr3_precoded": 60,
}
OTHER_SAMPLES = {"chanest_fr3_massive": 40, "chanest_fr3_superimposed": 250, "chanest_fr3_prediction": 400}
FIRST_PIPELINES = ("chanest_fr3", "chanest_fr3_2x2", "chanest_fr3_4x4", "chanest_fr3_loaded", "chanest_fr3_cdl")
SIONNA_SECONDS = 0.25


def cpu_time(samples, work):
    """Return a contestant: a function that does some work, and returns the CPU seconds that a sample took."""
    return lambda: seconds(work)[0] / samples


def wall_time(work):
    return lambda: seconds(work)[1]


def take_turns(contestants, rounds):
    times = np.array([[contestant() for contestant in contestants.values()] for _ in range(1 + rounds)])
    return dict(zip(contestants, times[1:].T, strict=True))


def ratio(slower, faster):
    ratios = slower / faster
    return f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})"


def print_rates(times):
    """Print each contestant's rate, and how many times as fast the first one is."""
    (ours, our_times), *_ = times.items()
    for name, values in times.items():
        comparison = "" if name == ours else f"; {ours} is {ratio(values, our_times)}"
        print(f"  {name:28} {1 / np.median(values):9.5g} samples per CPU-second{comparison}", flush=True)


@contextmanager
def in_a_process(recipe, version=None):
    """Yield a release as a contestant, or else this version. Each has a process, and so a heap, of its own."""
    command = [sys.executable, Path(__file__).with_name("in_memory.py").resolve()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with released_process(version) as arguments, subprocess.Popen(command, **arguments, **pipes) as process:

        def contestant():
            print(recipe.name, recipe.samples, file=process.stdin, flush=True)
            return float(process.stdout.readline()) / recipe.samples

        yield contestant


def sionna(recipe, chain, batches=(2, 4, 8, 16, 32, 64)):
    """Return one of Sionna's chains as a contestant, by name, at its best batch size."""
    from sionna_chains import work_for

    work, profiles = work_for(recipe, chain)
    cost, batch = min((seconds(partial(work, batch, 1, profiles=1))[0] / batch, batch) for batch in batches * 2)
    repeats = max(1, round(SIONNA_SECONDS / (cost * batch * profiles)))
    return {f"{chain}, batch {batch}": cpu_time(batch * profiles * repeats, partial(work, batch, repeats))}


def write_plainly(recipe, folder, threads=1):
    """Write as many bytes as a store has, in as many files, from memory that is ready."""
    layout = Layout.of(recipe)
    sizes = [4 * layout.chunk_samples * np.prod(shape) for shape in layout.shapes.values()]
    data = np.ones(max(sizes), np.uint8).data
    folder.mkdir()
    with ThreadPoolExecutor(threads) as pool:
        files = enumerate(sizes * len(layout.chunks))
        list(pool.map(lambda file: (folder / str(file[0])).write_bytes(data[: file[1]]), files))


def products(threads):
    """Work that never holds Python's lock, to show what a second core is worth on this machine."""
    matrix = np.ones((400, 400), np.float32)
    with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: [(matrix @ matrix).size for _ in range(50)], range(4)))


@contextmanager
def new_folders():
    """Yield a function that names a new folder. None is deleted before the end: reusing its memory would be cheaper."""
    with tempfile.TemporaryDirectory() as parent:
        numbers = count()
        yield lambda: Path(parent) / str(next(numbers))


def release_row(recipe, rounds):
    if recipe.name == "chanest_fr3_precoded":
        return
    versions = [None, *(RELEASES if recipe.name in FIRST_PIPELINES else ["0.2.0"])]
    with ExitStack() as stack:
        contestants = {
            version or "simulating": stack.enter_context(in_a_process(recipe, version)) for version in versions
        }
        print_rates(take_turns(contestants, rounds))


def sionna_row(recipe, rounds):
    ours = {"simulating": cpu_time(recipe.samples, simulation(recipe))}
    if recipe.precoding:
        print_rates(take_turns(ours | sionna(recipe, "precoded_shortcut", batches=(1, 2, 4, 8)), rounds))
    elif recipe.payload == "none":
        print_rates(take_turns(ours | sionna(recipe, "shortcut") | sionna(recipe, "shortcut_by_hand"), rounds))


def time_domain_row(recipe, _):
    """It takes up to a minute a round, so it has one. Larger batches than these would not fit in memory."""
    from sionna_chains import work_for

    if recipe.precoding:
        return
    work, profiles = work_for(recipe, "time_domain")
    ours = cpu_time(recipe.samples, simulation(recipe))
    ours()
    print_rates(
        {"simulating": np.array([ours()]), "time_domain": np.array([cpu_time(profiles, partial(work, 1, 1))()])}
    )


def writing_row(recipe, rounds):
    with new_folders() as new_folder:
        contestants = {
            "generate": cpu_time(recipe.samples, lambda: cx.generate(recipe, new_folder(), workers=1)),
            "plain writing": cpu_time(recipe.samples, lambda: write_plainly(recipe, new_folder())),
        }
        print_rates(take_turns(contestants | (sionna(recipe, "shortcut") if recipe.payload == "none" else {}), rounds))


def workers_row(recipe, rounds):
    with new_folders() as new_folder:
        jobs = {
            "generate": lambda workers: cx.generate(recipe, new_folder(), workers=workers),
            "plain writing": lambda workers: write_plainly(recipe, new_folder(), workers),
            "plain matrix products": products,
        }
        contestants = {(name, workers): wall_time(partial(jobs[name], workers)) for name in jobs for workers in (1, 2)}
        times = take_turns(contestants, rounds)
    for name in jobs:
        print(f"  {name:28} two workers are {ratio(times[name, 1], times[name, 2])} as fast as one", flush=True)


def long_row(recipe, _):
    """A job that is long enough to spread to processes. Each store has up to 9 GB, and is deleted after its run."""
    samples = recipe.samples * (30 if recipe.payload == "none" else 60)
    longer = cx.Recipe.load(recipe, {"samples": samples})
    busy = {1: [], 2: []}

    def run(workers):
        with new_folders() as new_folder:
            psutil.cpu_percent()
            _, wall = seconds(partial(cx.generate, longer, new_folder(), workers=workers))
            busy[workers].append(psutil.cpu_percent())
            return wall

    times = take_turns({workers: partial(run, workers) for workers in (1, 2)}, rounds=2)
    _warm_up, *busy_on_two = busy[2]
    print(f"  {samples:,} samples in {times[2].mean():.1f} s: two workers are {ratio(times[1], times[2])}", end="")
    print(f" as fast as one, and keep the machine {np.mean(busy_on_two):.0f}% busy", flush=True)


ROWS = {
    "release": release_row,
    "sionna": sionna_row,
    "writing": writing_row,
    "workers": workers_row,
    "long": long_row,
    "time-domain": time_domain_row,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pipelines", nargs="*", default=list(SAMPLES))
    parser.add_argument("--row", action="append", choices=ROWS, help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the samples of each round")
    arguments = parser.parse_args()
    print(hardware())
    for row in arguments.row or ROWS:
        for name in arguments.pipelines:
            print(f"{row}: {name}", flush=True)
            ROWS[row](
                cx.Recipe.load(name, {"samples": round(arguments.scale * (SAMPLES | OTHER_SAMPLES).get(name, 1000))}),
                arguments.rounds,
            )


if __name__ == "__main__":
    main()
