"""The manual's estimator tables. FOLDER holds the files that docs/results.md says how to make.

python benchmarks/results_table.py FOLDER [TABLE]...

A network that is not there is left out.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from measuring import hardware

import chanest_xr as cx
from chanest_xr.learn import load_checkpoint
from chanest_xr.reporting.score_tables import by_snr, leaderboard

BUILT_IN = [
    *("ls", "denoised_ls", "robust_mmse", "lmmse", "genie_lmmse"),
    *("best", "best_no_tables", "delay_net", "delay_net_no_tables"),
]
NETWORKS = ["paper_cnn", "reesnet", "helena", "adafortitran"]
COLUMNS = [
    *("nmse_db", "gain_db", "gain_interval", "nmse_mean_of_db", "nmse_p95_db", "mse", "corner_nmse_db"),
    *("parameters", "flops", "seconds_per_sample", "training_budget", "side_info"),
]


def show(results):
    print(results.caption, *results.errors.values(), sep="\n")
    for table in [leaderboard(results, COLUMNS), *by_snr(results, ["ber"])]:
        for row in [table.header, ["---"] * len(table.header), *table.rows]:
            print(f"| {' | '.join(row)} |")
        print(flush=True)


def every_estimator(folder, data, overrides=None, networks=NETWORKS):
    """Overrides change the seed too, since they would split the seeds of the networks' training in another way."""
    dataset = cx.Recipe.load(data, overrides) if overrides else data
    trained = [load_checkpoint(folder / name, any_grid=True) for name in networks if (folder / name).exists()]
    show(cx.benchmark(dataset, BUILT_IN + trained))


def beside_the_paper(folder):
    results = cx.benchmark(folder / "chanest_fr3_paper.zarr", [folder / "paper_cnn_on_paper"])
    print(results.caption, f"Input MSE {float(results.per_sample.input_mse.mean()):.3f}")
    print(results.table.T)


def tables(folder):
    store = folder / "chanest_fr3.zarr"
    # Half of the file's positions are for testing.
    traced = {"scenario.paths": str(folder / "munich.npz"), "split": {"train": 0.5, "validation": 0, "test": 0.5}}
    return {
        "fr3": partial(every_estimator, folder, store),
        "uma": partial(every_estimator, folder, "chanest_fr3_uma"),
        "traced": partial(every_estimator, folder, "chanest_fr3", traced | {"seed": 7, "samples": 2000}),
        "loaded": partial(every_estimator, folder, "chanest_fr3_loaded"),
        "cdl": partial(every_estimator, folder, "chanest_fr3_cdl", {"seed": 7, "samples": 2000}, NETWORKS[:3]),
        "label-free": lambda: show(cx.benchmark(store, [folder / "pilot_consistency", folder / "masked"])),
        "paper": partial(beside_the_paper, folder),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware())
    known = tables(arguments.folder.resolve())
    for name in arguments.tables or known:
        known[name]()
