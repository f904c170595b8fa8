"""Trains `deep_rx` on a small grid, and compares its bit error rate with those of the standard equaliser.

    python benchmarks/deep_rx.py FOLDER

It trains on one thread, on fresh samples of `chanest_fr3_loaded` at four resource blocks, and tests on another seed.
An interrupted run goes on from FOLDER, and its CPU time is then only that of the rest.
"""

import argparse
from functools import partial

import torch
from measuring import hardware, seconds

import chanest_xr as cx
from chanest_xr import learn

SMALL = {"carrier.resource_blocks": 4}
UPDATES_IN_AN_EPOCH = 500
BATCH_SIZE = 8
TEST_SEED = 271828


def train(folder, epochs):
    samples = UPDATES_IN_AN_EPOCH * BATCH_SIZE + 200
    split = {"train": 1 - 200 / samples, "validation": 200 / samples, "test": 0}
    recipe = cx.Recipe.load("chanest_fr3_loaded", SMALL | {"samples": samples, "split": split})
    updates = epochs * UPDATES_IN_AN_EPOCH
    schedule = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=3e-3, total_steps=updates, pct_start=0.1)
    options = {"epochs": epochs, "batch_size": BATCH_SIZE, "scheduler": schedule, "clip_norm": 1, "device": "cpu"}
    learn.train(recipe, "deep_rx", folder, fresh=True, on_epoch=partial(print, flush=True), **options)


def main(folder, epochs, samples):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    cpu, _ = seconds(partial(train, folder, epochs))
    print(hardware(), f"{epochs * UPDATES_IN_AN_EPOCH:,} updates took {cpu / 60:.1f} minutes of CPU.", sep="\n")
    everything = {"samples": samples, "seed": TEST_SEED, "split": {"train": 0, "validation": 0, "test": 1}}
    test = cx.simulate(cx.Recipe.load("chanest_fr3_loaded", SMALL | everything))
    results = cx.benchmark(test, {"deep_rx": folder, "ls": "ls", "best": "best"})
    print(results, results.by("snr", "ber").to_pandas().round(4), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=28, help=f"Each is {UPDATES_IN_AN_EPOCH} updates.")
    parser.add_argument("--samples", type=int, default=2000, help="To test on.")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.epochs, arguments.samples)
