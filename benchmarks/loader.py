"""Samples a second from the loaders, beside what reading the files or simulating alone allows.

    python benchmarks/loader.py STORE

STORE is made from `chanest_fr3` if it is not there. Before each pass, its files are dropped from the page cache.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import torch
from in_memory import simulation
from measuring import hardware, seconds

import chanest_xr as cx
from chanest_xr import learn

EPOCHS = 4


def files_of(store):
    return [path for name in ("h_input", "h_true") for path in (store / name).rglob("*") if path.is_file()]


def drop_from_cache(files):
    for path in files:
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_plainly(files):
    for path in files:
        path.read_bytes()


def one_epoch(loader):
    for _ in loader:
        pass


def fresh_epochs(recipe, workers):
    """The workers' start and end count too."""
    loader = learn.fresh_loader(recipe, workers=workers)
    for _ in range(EPOCHS):
        one_epoch(loader)


def report(name, samples, work, alone=True):
    """CPU time leaves out other processes, so it is given only where there are none."""
    cpu, wall = seconds(work)
    print(f"| {name} | {samples / wall:,.0f} | {f'{samples / cpu:,.0f}' if alone else '–'} |", flush=True)


def main(store, samples):
    torch.set_num_threads(1)
    recipe = cx.Recipe.load("chanest_fr3", {"samples": samples})
    dataset = cx.generate(recipe, store)
    files = files_of(store)
    print(hardware(), "| Work | Samples a second | A CPU-second |", "|---|---|---|", sep="\n")
    in_split = {split: int((dataset.split == split).sum()) for split in ("train", "validation")}
    cold = {
        "Reading the files, and no more": (samples, partial(read_plainly, files)),
        "`loader`, every sample": (samples, partial(one_epoch, learn.loader(dataset))),
    } | {
        f"`loader`, {split} split": (count, partial(one_epoch, learn.loader(dataset, split=split)))
        for split, count in in_split.items()
    }
    for name, (count, work) in cold.items():
        drop_from_cache(files)
        report(f"{name}, cold", count, work)
    drop_from_cache(files)
    report("`loader`, 2 workers, cold", samples, partial(one_epoch, learn.loader(dataset, workers=2)), alone=False)
    report("`loader`, every sample, from the page cache", samples, partial(one_epoch, learn.loader(dataset)))

    one_epoch(learn.fresh_loader("chanest_tiny"))
    report("Simulating on one thread, and no more", samples, simulation(recipe))
    for name, count in [("chanest_fr3", samples), ("chanest_fr3_loaded", samples // 10)]:
        for workers in (0, 2):
            work = partial(fresh_epochs, cx.Recipe.load(name, {"samples": count}), workers)
            report(f"`fresh_loader` of {name}, {workers} workers", EPOCHS * count, work, alone=not workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--samples", type=int, default=10_000)
    arguments = parser.parse_args()
    main(arguments.store, arguments.samples)
