"""A sweep keeps what it has finished, gives it only to the same estimator, and stops a point at enough errors."""

import os
import signal
import subprocess
import sys
import threading

import dask
import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr.scoring.guarded import GuardedEstimator
from chanest_xr.scoring.resuming import digest_of
from chanest_xr.scoring.scores import Scorer
from tests.scoring.estimators import Accumulating, Scaled, halved
from tests.support import CHANEST, ROOT, small, start, wait_until

SNR = "scenario.snr_db"
NARROW = small(carrier__resource_blocks=1, scenario__doppler_hz=50)


@pytest.fixture
def scored(monkeypatch):
    """The samples that each row is scored on."""
    counts, score = {}, Scorer.score

    def counting(self, rows, positions, block):
        for row in rows:
            counts[row] = counts.get(row, 0) + len(positions)
        return score(self, rows, positions, block)

    monkeypatch.setattr(Scorer, "score", counting)
    with dask.config.set(num_workers=1):
        yield counts


def assert_same(first, second):
    assert list(first.points) == list(second.points)
    for labels, results in first.points.items():
        xr.testing.assert_identical(
            *(each.per_sample.drop_vars("seconds_per_sample") for each in (results, second.points[labels]))
        )


class FineTuned:
    def __init__(self, path):
        self.path = path

    def fit(self, batches):
        self.scale = np.load(self.path)

    def __call__(self, observation):
        return self.scale * observation.h_input


@pytest.mark.parametrize("spelled", [str, lambda path: path], ids=["text", "path"])
def test_new_weights_that_a_fit_loads_are_scored_again(tmp_path, scored, spelled):
    def nmse_db(scale):
        np.save(tmp_path / "start.npy", scale)
        scored.clear()
        estimator = FineTuned(spelled(tmp_path / "start.npy"))
        curves = cx.sweep(NARROW, estimator, over={SNR: [20]}, samples=8, train_samples=4, output=tmp_path / "run")
        return curves.table.nmse_db.item()

    assert nmse_db(1.0) < -3
    assert nmse_db(1.0) < -3 and not scored
    assert nmse_db(0.0) == pytest.approx(0)


def test_a_broken_run_goes_on_and_a_larger_one_does_only_what_is_new(tmp_path, scored):
    def run(estimators, snrs, **more):
        scored.clear()
        return cx.sweep(NARROW, estimators, over={SNR: snrs}, samples=70, train_samples=10, **more)

    def stop_late(done, total):
        if done > 100:
            raise KeyboardInterrupt

    unbroken = run(["ls", Accumulating, halved], [0, 10, 20])
    with pytest.raises(KeyboardInterrupt):
        run(["ls", Accumulating], [0, 10], output=tmp_path, progress=stop_late)
    for file in (tmp_path / "pieces").glob("*.jsonl"):
        with file.open("a") as cut_short:
            cut_short.write('\n{"piece": 2, "scores": {"nm')
    run(["ls", Accumulating], [0, 10], output=tmp_path)
    assert scored == {"Accumulating": 38}
    larger = run(["ls", Accumulating, halved], [0, 10, 20], output=tmp_path)
    assert scored == {"(input)": 70, "(true channel)": 70, "ls": 70, "Accumulating": 70, "halved": 210}
    assert_same(larger, unbroken)
    assert_same(cx.Curves.load(tmp_path), unbroken)


def test_a_finished_sweep_fits_and_scores_nothing(tmp_path, scored):
    class Counting(Accumulating):
        fits = 0

        def fit(self, batches):
            Counting.fits += 1
            super().fit(batches)

    seen = []
    arguments = {"over": {"mcs": [0, 3], SNR: [0, 9]}, "samples": 3, "train_samples": 4, "output": tmp_path}
    first = cx.sweep(NARROW, Counting, **arguments)
    assert Counting.fits == 2  # Both MCS have one modulation, and so the same samples.
    scored.clear()
    again = cx.sweep(NARROW, Counting, **arguments, progress=lambda *state: seen.append(state))
    assert Counting.fits == 2 and not scored and seen[-1] == (12, 12) and again.table.equals(first.table)


@pytest.mark.slow
def test_nothing_that_changed_gets_old_scores(tmp_path, ds):
    def from_file(observation):
        return np.load(tmp_path / "weight.npy") * observation.h_input

    def scores(estimator, recipe=NARROW, **more):
        arguments = {"over": {SNR: [0]}, "samples": 3, "train_samples": 3} | more
        kept = cx.sweep(recipe, {"mine": estimator}, **arguments, output=tmp_path / "kept")
        assert_same(kept, cx.sweep(recipe, {"mine": estimator}, **arguments))

    for weight in (0.5, 0.6):
        np.save(tmp_path / "weight.npy", weight)
        scores(from_file)
    scores(from_file, small(carrier__resource_blocks=1, scenario__doppler_hz=7))
    scores(from_file, samples=4)
    for train_samples in (3, 4):
        scores("lmmse", train_samples=train_samples)
        scores("lmmse", small(), train=ds.isel(sample=slice(train_samples)))
    for mcs in (0, 9):
        scores(from_file, mcs=mcs)


LIBRARY = """
import functools, threading
import numpy as np
import helper
LIMIT = 1e6
NAMES = {"a", "b", "c"}

@functools.cache
def window(size):
    return np.ones(size) * 1.0

class Base:
    @property
    def gain(self):
        return 0.5

class Mine(Base):
    def __init__(self, threshold=3.0):
        self.threshold, self.lock, self.weights = threshold, threading.Lock(), np.arange(5)

    def __call__(self, observation):
        from late import FLOOR
        clip = lambda h: np.minimum(h, LIMIT) + FLOOR
        return helper.shrink(clip(observation.h_input)) * self.gain * window(14) * len(NAMES)
"""
HELPER = "def shrink(h, by=2):\n    return h / by\n"


@pytest.mark.parametrize(
    ("old", "new", "is_a_change"),
    [
        ("LIMIT = 1e6", "# Moved down.\nLIMIT = 1e6\nUNUSED = 1", False),
        ("1e6", "1e7", True),
        ("3.0", "3.1", True),
        ("0.5", "0.6", True),
        ("* 1.0", "* 1.1", True),
        ("arange(5)", "arange(6)", True),
        ("minimum", "maximum", True),
        ("by=2", "by=3", True),
        ("FLOOR = 0", "FLOOR = 1", True),
    ],
)
def test_the_digest_follows_all_of_the_user_s_code(old, new, is_a_change, monkeypatch):
    def digest(edit):
        for name, source in {"helper": HELPER, "late": "FLOOR = 0", "library": LIBRARY}.items():
            monkeypatch.setitem(sys.modules, name, type(sys)(name))
            exec(edit(source), vars(sys.modules[name]))
        return digest_of(GuardedEstimator(sys.modules["library"].Mine))

    assert (digest(str) != digest(lambda source: source.replace(old, new))) == is_a_change


def test_a_fingerprint_stands_for_the_state():
    def digest(factor, fingerprint):
        return digest_of(GuardedEstimator(Scaled(factor, fingerprint=fingerprint, lock=threading.Lock())))

    assert digest(1, "a") == digest(2, "a") != digest(1, "b")


@pytest.mark.slow
def test_the_digest_is_the_same_in_every_process(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "helper.py").write_text(HELPER)
    program = LIBRARY + (
        "import torch; torch.manual_seed(0); mine = Mine(); mine.net = torch.nn.Linear(2, 2)\n"
        "from chanest_xr.scoring import guarded, resuming\n"
        "print([resuming.digest_of(guarded.GuardedEstimator(each)) for each in (mine, 'best', 'lmmse')])\n"
        "mine.net.bias.data += 1; print(resuming.digest_of(guarded.GuardedEstimator(mine)))\n"
    )
    environments = [os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)} for seed in "12"]
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env) for env in environments
    )
    assert first == second and first.splitlines()[1] not in first.splitlines()[0]


def test_a_point_stops_at_the_piece_in_which_every_estimator_has_its_errors(tmp_path, scored):
    good_and_bad = ("ls", Scaled(1j))

    def run(estimators=good_and_bad, **more):
        return cx.sweep(NARROW, estimators, over={SNR: [-10, 3, 40]}, samples=130, mcs=2, **more)

    whole = run()
    scored.clear()
    stopped = run(min_block_errors=20, output=tmp_path)
    expected = []
    for labels, results in whole.points.items():
        enough = (results.per_sample.bler.cumsum("sample") >= 20).all("estimator").values
        count = min(130, 32 * (np.argmax(enough) // 32 + 1)) if enough.any() else 130
        np.testing.assert_array_equal(stopped.points[labels].per_sample.bler, results.per_sample.bler[:, :count])
        expected.append(count)
    assert 32 == expected[0] < expected[1] < expected[2] and scored["ls"] <= sum(expected) + 32
    assert stopped.table["samples"].xs("ls", level="estimator").tolist() == expected and "32 to " in stopped.caption
    with dask.config.set(num_workers=3):
        assert_same(run(min_block_errors=20), stopped)
    # What was kept for a longer run does not lengthen a shorter one.
    alone = run("ls", min_block_errors=10)
    assert_same(run("ls", min_block_errors=10, output=tmp_path), alone)
    merged = cx.Curves.merge([run("denoised_ls"), alone])
    assert merged.table["samples"].xs("denoised_ls", level="estimator").tolist() == alone.table["samples"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_command_goes_on_after_a_kill(tmp_path, how):
    command = [
        *CHANEST,
        "sweep",
        "chanest_tiny",
        "--over",
        f"{SNR}=[0,10]",
        "-e",
        "ls",
        "--samples=1500",
        "-o",
        tmp_path / "t.csv",
    ]
    running = start(*command, stderr=subprocess.PIPE)
    try:
        wait_until(lambda: any(b'"piece"' in file.read_bytes() for file in tmp_path.glob("*/pieces/*")))
    finally:
        running.send_signal(how)
    assert (b"again to go on" in running.communicate()[1]) == (how == signal.SIGINT) and not (
        tmp_path / "t.csv"
    ).exists()
    assert start(*command).wait() == 0
    assert_same(
        cx.Curves.load(tmp_path / "t.csv.pieces"), cx.sweep("chanest_tiny", "ls", over={SNR: [0, 10]}, samples=1500)
    )
    lines = [line for file in tmp_path.glob("*/pieces/*.jsonl") for line in file.read_bytes().splitlines()]
    assert sum(line.startswith(b'{"piece"') and line.endswith(b"}}") for line in lines) == 2 * 3 * 47
