"""The system-level channels beside Sionna's: their distributions over users, and the speed of chanest_fr3_uma.

python benchmarks/system_level.py distributions [USERS]
python benchmarks/system_level.py speed
"""

import argparse
import shutil
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from in_memory import simulation
from measuring import hardware, seconds
from scipy.stats import ks_2samp
from sionna.phy.channel import gen_single_sector_topology, tr38901
from sionna_chains import Chains
from system_level_statistics import ours, sionna_model, sionnas

import chanest_xr as cx

SAMPLES = 3000
ROUNDS = 3


def compare_distributions(users):
    """Print both medians, and the Kolmogorov–Smirnov distance: the largest gap between the two distributions."""
    for name in ("UMa", "UMi", "RMa", "InH"):
        tables = [ours(name, users), sionnas(name, users)]
        for table in tables:
            table["line of sight"] = table["K"] > 0
            table["K"] = 10 * np.log10(table["K"].where(table["line of sight"]))
        print(f"\n{name:36}     ours  Sionna's  distance  chance")
        for column in tables[0]:
            samples = [table[column].dropna() for table in tables]
            centres = [sample.mean() if sample.dtype == bool else sample.median() for sample in samples]
            test = ks_2samp(*samples, method="asymp")
            print(f"{column:36}{centres[0]:9.3f} {centres[1]:9.3f} {test.statistic:9.3f} {test.pvalue:7.3f}")


class SionnaUma:
    """Y = HX + W with a new user for each sample, as in the recipe."""

    def __init__(self, recipe):
        carrier_ghz = recipe.carrier.frequency_ghz
        antenna = tr38901.PanelArray(1, 1, "single", "V", "omni", carrier_ghz * 1e9)
        self.model = sionna_model("UMa", carrier_ghz, antenna, antenna)
        self.chains = Chains(recipe)
        self.speeds = recipe.bounds("scenario.speed_mps")

    @torch.inference_mode()
    def __call__(self, batch, repeats=1):
        self.model.reset_topology()
        for _ in range(repeats):
            slowest, fastest = self.speeds
            topology = gen_single_sector_topology(batch, 1, "uma", min_ut_velocity=slowest, max_ut_velocity=fastest)
            self.model.set_topology(*topology)
            self.chains.shortcut(self.model, batch)


def simulate(recipe):
    """Open the recipe too, since that drops the users. Like Sionna's side, keep no sample."""
    simulation(recipe)()


def compare_speed(store):
    recipe = cx.Recipe.load("chanest_fr3_uma", {"samples": SAMPLES})
    sionna = SionnaUma(recipe)
    sionna(8)
    _, batch = min((seconds(partial(sionna, batch))[0] / batch, batch) for batch in [16, 32, 64, 128, 256] * 2)
    repeats = 1024 // batch
    runs = {
        "simulate": (SAMPLES, partial(simulate, recipe)),
        "generate, writing included": (SAMPLES, partial(cx.generate, recipe, store, workers=1)),
        f"Sionna's shortcut, batch {batch}": (batch * repeats, partial(sionna, batch, repeats)),
    }
    rates = dict.fromkeys(runs, 0)
    # Taking turns exposes every contestant to the same changes in the machine's load.
    for _ in range(ROUNDS):
        for name, (samples, work) in runs.items():
            if name.startswith("generate"):
                shutil.rmtree(store, ignore_errors=True)
            rates[name] = max(rates[name], samples / seconds(work)[0])
    *_, sionnas_rate = rates.values()
    for name, rate in rates.items():
        print(f"{name:32} {rate:6.0f} samples per CPU-second, {rate / sionnas_rate:.2f}×")


def show_growth():
    """Print what a sample of chanest_fr3_massive costs with more and more antennas at the base station."""
    for antennas in (8, 16, 32, 64):
        recipe = cx.Recipe.load("chanest_fr3_massive", {"samples": 64, "antennas.rx": antennas})
        work = simulation(recipe)
        cpu = min(seconds(work)[0] for _ in range(ROUNDS))
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"{antennas} antennas: {1e3 * cpu / recipe.samples:.2f} ms a sample, {peak / 2**20:.0f} MiB at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["distributions", "speed"])
    parser.add_argument("users", nargs="?", type=int, default=20_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware())
    if arguments.what == "distributions":
        compare_distributions(arguments.users)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare_speed(Path(folder) / "speed.zarr")
        show_growth()


if __name__ == "__main__":
    main()
