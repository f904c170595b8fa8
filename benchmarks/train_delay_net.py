"""Makes the weights of `delay_net` that the package ships, from fresh samples of many kinds of channel.

    python benchmarks/train_delay_net.py FOLDER

An interrupted run goes on from FOLDER. At the end, FOLDER has the file that goes into chanest_xr/learn/models.
`chanest train` cannot do this, since the kinds differ in their antennas.
"""

import argparse
import time
from functools import cache

import numpy as np
import torch
from random_profiles import listed

import chanest_xr as cx
from chanest_xr import learn
from chanest_xr.dataset.observations import grid_of
from chanest_xr.learn.checkpoints import RESUME_STATE, read_tree, write_tensors, write_tree
from chanest_xr.learn.estimators import SHIPPED_WEIGHTS
from chanest_xr.learn.models.delay_net import DelayNet
from chanest_xr.learn.optimizer import ScheduledOptimizer
from chanest_xr.phy.profiles import rms_spread
from chanest_xr.store.location import Location

ROUNDS = 160
LINKS = 16
LEARNING_RATE = 2.5e-3
WARM_UP = 50
SHARE_OF_DECAY = 0.4
SHARE_WITHOUT_TABLES = 0.1
# The loss is log(NMSE + this). Plain NMSE would care for the lowest SNRs alone.
FLOOR = 0.05
LATEST_IN_SPREADS = 124

IMPAIRED = {
    "impairments.timing_error_samples": {"min": -2.5, "max": 2.5},
    "impairments.frequency_offset_hz": {"min": -500, "max": 500},
}
URBAN = {
    "scenario.profiles": ["UMa", "UMi", "RMa", "InH"],
    "scenario.speed_mps": {"min": 0, "max": 50},
}
SHORT_AND_SLOW = {
    "scenario.delay_spread_ns": {"min": 10, "max": 1500, "scale": "log"},
    "scenario.doppler_hz": {"min": 20, "max": 5000, "scale": "log"},
    "scenario.snr_db": {"min": -20, "max": 40},
}
CDL = {"scenario.profiles": [f"CDL-{letter}" for letter in "ABCDE"]}


def sparse_profile(random):
    delays = np.append(0, np.sort(random.exponential(1, random.integers(3, 26))))
    return delays, -random.uniform(2, 8) * delays + random.normal(0, random.uniform(1.5, 5), len(delays))


def dense_profile(random):
    count = random.integers(24, 65)
    delays = np.sort(random.uniform(0, 1, count))
    slope = delays if random.random() < 0.5 else random.permutation(delays)
    return delays, -random.uniform(0, 25) * slope


def can_be_stretched(delays, powers_db):
    """At the longest delay spread, the last path must still arrive within a recipe's limit."""
    powers = 10 ** (powers_db.clip(-60) / 10)
    return delays[-1] < LATEST_IN_SPREADS * rms_spread(delays, powers / powers.sum())


def profiles(draw, random, count=100):
    drawn = [draw(random) for _ in range(count)]
    return {"scenario.profiles": listed("random", [profile for profile in drawn if can_be_stretched(*profile)])}


def antennas(tx, rx):
    return {"antennas.tx": tx, "antennas.rx": rx}


def kinds(random):
    """Return each kind's updates in a round, and how it differs from `chanest_fr3`."""
    return [
        (72, {}),
        (16, IMPAIRED),
        (64, profiles(sparse_profile, random)),
        (12, profiles(sparse_profile, random) | SHORT_AND_SLOW | IMPAIRED),
        (12, profiles(dense_profile, random)),
        (8, CDL | SHORT_AND_SLOW),
        (12, URBAN),
        (4, URBAN | IMPAIRED),
        (8, {"interference": False}),
        (8, {"payload": "16qam"}),
        (16, antennas(2, 2)),
        (8, antennas(4, 1) | profiles(sparse_profile, random)),
        (4, antennas(1, 4) | SHORT_AND_SLOW),
        (4, antennas(4, 4)),
        (8, antennas(2, 8) | URBAN | {"antennas.direction": "uplink"}),
    ]


UPDATES = sum(updates for updates, _ in kinds(np.random.default_rng(0)))


def batches_of_round(number):
    """Return a round's batches in a random order, each with its grid and whether the tables are used."""
    random = np.random.default_rng(number)
    batches = []
    for updates, changes in kinds(random):
        samples = LINKS // (changes.get("antennas.tx", 1) * changes.get("antennas.rx", 1))
        seed = int(random.integers(2**31))
        recipe = cx.Recipe.load("chanest_fr3", changes | {"samples": updates * samples, "seed": seed})
        loader = learn.fresh_loader(recipe, batch_size=samples, fields=("h_pilot", "h_true"))
        grid = grid_of(loader.dataset.data)
        batches += [(grid, random.random() > SHARE_WITHOUT_TABLES, *batch) for batch in loader]
    random.shuffle(batches)
    return batches


def nmse(estimate, truth):
    return (estimate - truth).square().sum(dim=(1, 2, 3)) / truth.square().sum(dim=(1, 2, 3))


@cache
def on_grid(network, grid):
    """Return a network for another grid that shares the weights."""
    other = DelayNet(grid)
    other.load_state_dict(network.state_dict(keep_vars=True), assign=True)
    return other


def train_round(network, optimizer, number):
    """Return the mean loss."""
    losses = []
    for grid, tables, h_pilot, h_true in batches_of_round(number):
        model = on_grid(network, grid)
        model.tables = tables
        optimizer.start_update()
        with optimizer.autocast():
            estimate = model(h_pilot)
        loss = (nmse(estimate, h_true) + FLOOR).log().mean()
        optimizer.backward(loss)
        optimizer.finish_update()
        losses.append(loss.item())
    return float(np.mean(losses))


def optimizer_for(network, rounds):
    def rate(update):
        return min((update + 1) / WARM_UP, 1, (1 - update / (rounds * UPDATES)) / SHARE_OF_DECAY)

    return ScheduledOptimizer(
        network,
        torch.device("cpu"),
        optimizer=lambda weights, lr: torch.optim.AdamW(weights, lr, (0.9, 0.98), weight_decay=0.02, fused=True),
        learning_rate=LEARNING_RATE,
        scheduler=lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, rate),
        schedule_per="update",
        clip_norm=1.0,
        precision="bfloat16",
    )


def main(folder, rounds):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    grid = grid_of(cx.simulate("chanest_tiny"))
    network = DelayNet(grid)
    optimizer = optimizer_for(network, rounds)
    history = []
    if state := read_tree(folder, RESUME_STATE):
        history = state["history"]
        if len(history) > rounds or not optimizer.replay(history, UPDATES):
            raise SystemExit(f"{folder} has gone too far for a run of {rounds} rounds.")
        network.load_state_dict(state["model"])
        optimizer.load_state(state)
    for number in range(len(history), rounds):
        started = time.process_time()
        loss = train_round(network, optimizer, number)
        seconds = time.process_time() - started
        history.append({"validation_loss": loss, "learning_rate": optimizer.learning_rate, "seconds": seconds})
        write_tree(folder, RESUME_STATE, {"model": network.state_dict(), "history": history, **optimizer.state()})
        print(f"Round {number + 1} of {rounds}: loss {loss:.4f}, {seconds:.0f} s of CPU", flush=True)
    notes = {
        "grid": grid.to_dict(),
        "trained_on": "fresh samples of many kinds of channel",
        "budget": f"{rounds * UPDATES:,} updates of {LINKS}",
    }
    write_tensors(folder, SHIPPED_WEIGHTS, {name: value.half() for name, value in network.state_dict().items()}, notes)
    print(f"{folder / SHIPPED_WEIGHTS} took {sum(each['seconds'] for each in history) / 60:.0f} minutes of CPU.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"Each is {UPDATES} updates of {LINKS} links.")
    arguments = parser.parse_args()
    main(Location.of(arguments.folder), arguments.rounds)
