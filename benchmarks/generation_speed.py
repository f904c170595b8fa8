"""Samples per CPU-second of `generate`, writing included, beside Sionna's. Start-up is left out on both sides.

python benchmarks/generation_speed.py [PIPELINE]...
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import hardware, seconds
from sionna_chains import Chains

import chanest_xr as cx
from chanest_xr.generation.run import writer_for
from chanest_xr.store.location import Location
from chanest_xr.store.schema import MEASURED

SAMPLES = {"chanest_fr3": 10_000, "chanest_fr3_2x2": 2500, "chanest_fr3_4x4": 640, "chanest_fr3_loaded": 1000, "chanest_fr3_cdl": 640}
REPEATS = 3


def best_of(work, store):
    times = []
    for _ in range(REPEATS):
        shutil.rmtree(store, ignore_errors=True)
        times.append(seconds(work))
    return np.min(times, axis=0)


def write_only(recipe, store):
    writer = writer_for(recipe, Location.of(store))
    chunks = writer.new_chunks()
    for chunk in chunks.values():
        chunk.values[:] = 1
    with writer.claimed(overwrite=False):
        for index, rows in enumerate(writer.layout.chunks):
            writer.write_chunk(index, chunks, np.zeros(rows.stop - rows.start, MEASURED))


def sionna_rate(recipe, chain, batches, repeats):
    """Return the rate at the best batch size, over each profile at the middle of the delay-spread range."""
    chains, levels = Chains(recipe), recipe.antennas.correlation
    models = [chains.model(name, 1005, 107, levels[i % 3]) for i, name in enumerate(recipe.scenario.profiles)]
    run = getattr(chains, chain)

    def rate(batch):
        cpu = min(seconds(lambda: [run(model, batch) for model in models])[0] for _ in range(repeats))
        return batch * len(models) / cpu

    with torch.inference_mode():
        return max((rate(batch), batch) for batch in batches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipelines", nargs="*", default=list(SAMPLES))
    parser.add_argument("--no-time-domain", action="store_true", help="skip the slow chain")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware())
    for name in arguments.pipelines:
        recipe = cx.Recipe.load(name, {"samples": SAMPLES[name]})
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "speed.zarr"
            cpu, one = best_of(lambda: cx.generate(recipe, store, workers=1), store)  # noqa: B023
            _, two = best_of(lambda: cx.generate(recipe, store, workers=2), store)  # noqa: B023
            writing, _ = best_of(lambda: write_only(recipe, store), store)  # noqa: B023
        ours = recipe.samples / cpu
        print(f"\n{name}: {ours:.0f} samples per CPU-second; two workers are {one / two:.2f} times as fast as one")
        print(f"  writing alone     {recipe.samples / writing:9.0f}")
        chains = {} if recipe.payload != "none" else dict.fromkeys(["shortcut", "shortcut_by_hand"], (2 ** np.arange(8), REPEATS))
        if not arguments.no_time_domain:
            chains["time_domain"] = ([1, 2] if recipe.antennas.tx == 1 and recipe.payload == "none" else [1], 1)
        for chain, (batches, repeats) in chains.items():
            rate, batch = sionna_rate(recipe, chain, map(int, batches), repeats)
            print(f"  {chain:17} {rate:9.4g} at batch {batch:<3}  we are {ours / rate:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
