import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.overlap import count_seen, keys_of_positions, sample_keys
from tests.support import small


def write_paths(file, rows=slice(None), seed=0):
    rng = np.random.default_rng(seed)
    a, tau = rng.normal(size=(12, 1, 1, 1, 4, 2)).view(complex), rng.uniform(0, 5e-7, (12, 1, 4))
    np.savez(file, a=a[rows], tau=tau[rows])
    return str(file)


def simulated(**overrides):
    return cx.simulate(small(**{"samples": 12} | overrides))


def shared(train, test):
    return count_seen(np.unique(sample_keys(train)), sample_keys(test))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("TDL-A", "TDL-C", 12),
        ("TDL-A", "EVA", 12),
        ("CDL-A", "CDL-B", 12),
        ("UMa", "UMi", 12),
        ("TDL-A", "CDL-A", 0),
        ("TDL-A", "UMa", 0),
        ("CDL-A", "UMa", 0),
        ("AWGN", "AWGN", 0),
    ],
)
def test_one_seed_overlaps_only_where_it_draws_the_same_fading(first, second, expected):
    train, test = (simulated(scenario__profiles=profile) for profile in (first, second))
    assert shared(train, test) == shared(test, train) == expected
    assert shared(train, simulated(scenario__profiles=second, seed=1)) == 0


@pytest.mark.parametrize("profile", ["TDL-A", "CDL-A", "UMa", "paths"])
def test_bare_seeds_of_old_checkpoints_and_imports_guard_every_source(profile, tmp_path):
    source = (
        {"scenario__paths": write_paths(tmp_path / "a.npz")} if profile == "paths" else {"scenario__profiles": profile}
    )
    ds = simulated(**source)
    assert count_seen(ds.seed.values[:5], sample_keys(ds)) == 5
    assert shared(ds, ds[["seed"]].reset_coords()[["seed"]].drop_attrs()) == 12


def test_a_traced_channel_overlaps_in_whichever_file_it_is(tmp_path):
    whole = write_paths(tmp_path / "a.npz")
    train = simulated(scenario__paths=whole).sel(position=slice(None, 4))
    assert shared(train, simulated(scenario__paths=whole, seed=2)) == 5
    cut = simulated(scenario__paths=write_paths(tmp_path / "cut.npz", slice(11, 1, -1)), samples=10, seed=2)
    assert shared(train, cut) == 3
    assert count_seen(keys_of_positions(train.chanest.recipe, np.arange(5)), sample_keys(cut)) == 3
    assert shared(train, simulated(scenario__paths=write_paths(tmp_path / "other.npz", seed=1))) == 0
    assert shared(train, simulated()) == shared(simulated(), train) == 0


def test_positions_guard_stores_that_have_no_channel_id(tmp_path):
    file = write_paths(tmp_path / "a.npz")
    assert (
        shared(simulated(scenario__paths=file).drop_vars("channel_id"), simulated(scenario__paths=file, seed=2)) == 12
    )
