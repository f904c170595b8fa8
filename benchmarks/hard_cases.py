"""What the estimators that need no training by the user gain on hard channels and other grids, and what they cost.

python benchmarks/hard_cases.py [CASE]... [--seed N] [-e ESTIMATOR]... [--picture docs/images/pathfinder.png]
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
import torch
from measuring import hardware, seconds
from random_profiles import dense_profiles, unseen_profiles
from threadpoolctl import threadpool_limits

import chanest_xr as cx
from chanest_xr import learn
from chanest_xr.dataset.observations import Observer
from chanest_xr.dataset.streaming import Stream
from chanest_xr.estimators.pathfinder import Pathfinder
from chanest_xr.learn.models import MODELS
from chanest_xr.reporting.benchmark_figures import error_by_condition

ESTIMATORS = ["robust_mmse", "lmmse", "best_no_tables", "best", "delay_net_no_tables", "delay_net", "genie_lmmse"]
ALL_FOR_TESTING = {"split": {"train": 0, "validation": 0, "test": 1}}


@dataclass(frozen=True)
class Case:
    pipeline: str
    samples: int
    overrides: dict = field(default_factory=dict)


def cases(seed):
    late_or_early = {"impairments.timing_error_samples": {"min": -2, "max": 2}}
    return {
        "fr3": Case("chanest_fr3", 2000),
        "timing": Case("chanest_fr3", 2000, late_or_early),
        "unseen": Case("chanest_fr3", 2000, {"scenario.profiles": unseen_profiles(seed)}),
        "dense": Case("chanest_fr3", 500, {"scenario.profiles": dense_profiles(seed), "scenario.snr_db": 20}),
        "faint": Case("chanest_fr3", 1000, {"scenario.snr_db": -20}),
        "narrow": Case("chanest_fr3", 1000, {"carrier.resource_blocks": 4}),
        "2x2": Case("chanest_fr3_2x2", 500),
        "4x4": Case("chanest_fr3_4x4", 300),
        "fr1": Case("chanest_fr1", 1000),
        "fr2": Case("chanest_fr2", 1000),
    }


def score(label, case, seed, estimators):
    overrides = case.overrides | ALL_FOR_TESTING | {"samples": case.samples, "seed": seed}
    train = cx.simulate(cx.Recipe.load(case.pipeline, case.overrides | {"samples": 2000, "seed": seed + 1}))
    results = cx.benchmark(cx.Recipe.load(case.pipeline, overrides), estimators, train=train)
    gains = [
        f"{name} {row.gain_db:.2f} ({row.gain_low_db:.2f} to {row.gain_high_db:.2f})"
        for name, row in results.table.iterrows()
    ]
    print(f"{label}, {case.samples} samples: {', '.join(gains)}", flush=True)
    return results


def where_the_error_lies(results):
    for condition in ("snr", "delay_spread", "doppler", "profile"):
        table = results.by(condition)
        lead = table.sel(estimator="lmmse") - table.sel(estimator="best")
        error = 10 ** (table.sel(estimator="best") / 10) * table["count"]
        shares = (error / error.sum()).values.round(2)
        print(f"  by {condition}: lead over lmmse {lead.values.round(2)} dB, share of error {shares}")


def cost(seed, rounds=3):
    """Print the CPU time of a link beside those of two networks, each at its best batch size. They take turns."""
    dataset = cx.simulate(cx.Recipe.load("chanest_fr3", {"samples": 96, "seed": seed}))
    observer = Observer(dataset, (), False, "the benchmark")
    ((_, block),) = Stream(dataset, observer.names)
    networks = {
        "delay_net": learn.shipped_estimator(device="cpu").model,
        "paper_cnn": MODELS["paper_cnn"](observer.grid),
    }
    work = [("best", lambda: Pathfinder()(observer(block)))]
    for name, network in networks.items():
        for batch in (1, 4, 16):
            parts = torch.tensor(block[network.reads]).split(batch)
            work.append((name, lambda network=network, parts=parts: [network(part) for part in parts]))
    least = {}
    with torch.inference_mode(), threadpool_limits(1):
        for name, run in work * rounds:
            least[name] = min(least.get(name, np.inf), seconds(run)[0] / dataset.sizes["sample"])
    for name, taken in least.items():
        print(f"{name}: {1e3 * taken:.2f} ms a link, {taken / least['paper_cnn']:.2f} of paper_cnn's", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--seed", type=int, default=314159)
    parser.add_argument("-e", dest="estimators", action="append")
    parser.add_argument("--picture")
    arguments = parser.parse_args()
    known = cases(arguments.seed)
    torch.set_num_threads(1)
    print(hardware())
    for label in arguments.cases or ["cost", *known]:
        if label == "cost":
            cost(arguments.seed)
            continue
        results = score(label, known[label], arguments.seed, arguments.estimators or ESTIMATORS)
        if label == "fr3" and not arguments.estimators:
            where_the_error_lies(results)
            if arguments.picture:
                error_by_condition(results, "nmse_db").savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
