import multiprocessing
import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.streaming import Stream
from chanest_xr.errors import DataError
from tests.support import small

torch = pytest.importorskip("torch")
learn = pytest.importorskip("chanest_xr.learn")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
DataLoader = torch.utils.data.DataLoader


def samples(loader):
    return [int(sample) for batch in loader for sample in batch[0]]


def test_batches_are_the_dataset_s(stored):
    ds = cx.open_dataset(stored).compute()
    fields = ("sample", "h_input", "h_true", "h_pilot", "snr", "profile")
    sample, h_input, h_true, h_pilot, snr, profile = next(iter(learn.loader(stored, fields=fields)))
    assert h_input.shape == (16, 2, 14, 48) and h_pilot.shape == (16, 2, 32) and h_true.is_contiguous()
    chosen = ds.sel(sample=sample.numpy())
    assert (h_true.numpy() == chosen.h_true.values.T).all() and (h_pilot.numpy() == chosen.h_pilot.values.T).all()
    assert profile == chosen.profile.values.tolist() and np.allclose(snr, chosen.snr)


@pytest.mark.parametrize(
    ("workers", "ranks", "batch_size"), [(0, 1, 16), (2, 1, 7), (3, 2, 50), (0, 7, 1), (0, 4, 112)]
)
def test_each_sample_once_an_epoch(stored, workers, ranks, batch_size):
    ds = cx.open_dataset(small(samples=600) if workers == 2 else stored).sel(snr=slice(0.05, None))
    options = {"fields": ("sample", "h_true"), "batch_size": batch_size, "workers": workers, "world_size": ranks}
    loaders = [learn.loader(ds, rank=rank, **options) for rank in range(ranks)]
    assert ds.sizes["sample"] == 449 and len(set(map(len, loaders))) == 1
    for _ in range(2):
        assert sorted(sample for loader in loaders for sample in samples(loader)) == ds.sample.values.tolist()


def test_shuffling_is_reproducible_and_new_each_epoch(stored):
    first, again, other = (learn.loader(stored, fields=("sample", "h_true"), seed=seed) for seed in (1, 1, 2))
    epochs = samples(first), samples(first)
    again.set_epoch(1)
    assert samples(again) == epochs[1] != epochs[0] != samples(other)
    assert len({sample // 150 for sample in epochs[0][:32]}) == 4


@pytest.mark.slow
def test_forked_workers_read_from_s3(bucket, s3_options, short_chunks):
    ds = cx.generate(small(), f"{bucket}/s", storage_options=s3_options)
    expected = ds.h_true.values.T
    ours = learn.loader(ds, split="train", fields=("sample", "h_true"))
    batches = list(DataLoader(ours.dataset, batch_size=None, num_workers=2))
    assert len(samples(batches)) == 48 and all((h_true.numpy() == expected[sample]).all() for sample, h_true in batches)


def test_normalisation_uses_the_input_alone(stored):
    ds = cx.open_dataset(stored)
    h_input, h_true, scale = next(
        iter(learn.loader(ds, fields=("h_input", "h_true", "scale"), normalize=True, shuffle=False))
    )
    np.testing.assert_allclose(h_input.square().sum(dim=1).mean(dim=(1, 2)), 1, rtol=1e-5)
    np.testing.assert_allclose(h_true * scale[:, None, None, None], ds.h_true.values.T[:16], rtol=1e-5)


def test_fresh_samples_are_in_no_dataset():
    def seeds(loader):
        return set(samples(loader))

    loader, again = (learn.fresh_loader(small(), fields=("seed", "h_true"), seed=42) for _ in range(2))
    first, second = seeds(loader), seeds(loader)
    assert len(first | second) == 120 and min(first | second) >= 2**53 and seeds(again) == first


def test_coordinates_alone_are_fields(stored):
    ds = cx.open_dataset(stored)
    (snr,) = next(iter(learn.loader(ds, fields=("snr",), shuffle=False)))
    np.testing.assert_allclose(snr, ds.snr[:16], rtol=1e-6)
    (nmse,) = next(iter(learn.fresh_loader(small(), fields="nmse")))
    assert nmse.shape == (16,)
    with pytest.raises(DataError, match="same for every sample"):
        learn.loader(ds, fields=("h_input", "pilot_value"))


@pytest.mark.parametrize("batch_size", [1, 2, 3, 16])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_take_equally_many_steps_and_no_batch_is_left_with_one_sample(batch_size, ranks):
    ds = cx.simulate(small())
    for count in (6, 7, 17, 33, 49):
        options = {"fields": "sample", "batch_size": batch_size, "world_size": ranks}
        epochs = [list(learn.loader(ds.isel(sample=slice(count)), rank=rank, **options)) for rank in range(ranks)]
        sizes = [len(batch[0]) for epoch in epochs for batch in epoch]
        assert len(set(map(len, epochs))) == 1 and min(sizes) >= min(2, batch_size)
        assert max(sizes) <= (batch_size if batch_size > 3 else 4)
        assert sorted(sample for epoch in epochs for sample in samples(epoch)) == list(range(count))


def test_drop_last_gives_whole_batches(stored):
    assert [len(batch[0]) for batch in learn.loader(stored, fields="sample", batch_size=250, drop_last=True)] == [
        250
    ] * 2


def test_a_rank_reads_only_its_own_samples(stored, monkeypatch):
    read, original = [], Stream.read
    monkeypatch.setattr(Stream, "read", lambda self, rows: read.extend(rows) or original(self, rows))
    given = samples(learn.loader(stored, split="validation", fields=("sample", "h_true"), rank=1, world_size=3))
    assert sorted(read) == sorted(given) and len(given) == 20


def test_a_rebuilt_loader_makes_each_pass_a_new_epoch(stored):
    ours, theirs = (learn.loader(stored, fields="sample") for _ in range(2))
    expected = [samples(ours) for _ in range(3)]
    assert samples(DataLoader(theirs.dataset, batch_size=None)) == expected[0]
    lasting = DataLoader(theirs.dataset, batch_size=None, num_workers=2, persistent_workers=True)
    first, second = samples(lasting), samples(lasting)
    assert first != second and sorted(first) == sorted(second) == list(range(600))
    theirs.dataset.set_epoch(1)
    assert samples(lasting) == first
    assert samples(pickle.loads(pickle.dumps(theirs))) == samples(theirs) == expected[2]


@pytest.mark.parametrize(("workers", "done"), [(0, 5), (0, 12), (2, 5)])
def test_a_state_resumes_in_the_middle_of_an_epoch(stored, workers, done):
    data = small(samples=600) if workers else stored
    options = {"fields": ("sample", "h_pilot"), "batch_size": 50, "workers": workers}
    whole, stopped, resumed = (learn.loader(data, **options) for _ in range(3))
    assert whole.num_workers == workers
    expected = samples(whole) + samples(whole)
    given = samples(islice(stopped, done))
    resumed.load_state_dict(stopped.state_dict())
    given += samples(resumed) + (samples(resumed) if done < 12 else [])
    assert given == expected


@pytest.mark.slow
def test_data_persisted_on_a_cluster_feeds_a_loader_with_workers():
    from distributed import Client

    with Client(n_workers=1, processes=False, host="127.0.0.1", protocol="tcp://", dashboard_address=None):
        kept = cx.simulate(small()).sel(snr=slice(10, None)).persist()
        loader = learn.loader(kept, fields=("sample", "h_true"), workers=2)
        assert sorted(samples(loader)) == kept.sample.values.tolist()
        with pytest.raises(DataError, match="persisted on a Dask cluster"):
            list(DataLoader(loader.dataset, batch_size=None, num_workers=1))


def test_workers_last_from_epoch_to_epoch_and_end_with_the_loader():
    def children():
        return {child.pid for child in multiprocessing.active_children()}

    before, options = children(), {"fields": ("seed", "h_true", "profile"), "batch_size": 4}
    alone, loader = (learn.fresh_loader(small(), workers=workers, **options) for workers in (0, 2))
    started = []
    for _ in range(2):
        expected = {int(seed): h_true for batch in alone for seed, h_true in zip(*batch[:2], strict=True)}
        # All are kept until the end, so a batch whose memory was used again would show.
        given = {int(seed): h_true for batch in list(loader) for seed, h_true in zip(*batch[:2], strict=True)}
        torch.testing.assert_close(given, expected)
        started.append(children() - before)
    assert len(started[0]) == 2 and started[0] == started[1]

    outer = [(batch[0], number or next(iter(loader))) for number, batch in enumerate(loader)]
    assert sorted(samples(outer)) == sorted(samples(alone)) and len(samples(pickle.loads(pickle.dumps(loader)))) == 60
    del loader, outer
    assert children() == before


@pytest.mark.slow
def test_workers_need_no_main_guard_where_processes_are_spawned(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing\n"
        "multiprocessing.set_start_method('spawn')\n"
        "from chanest_xr import learn\n"
        "print(sum(len(h_true) for _, h_true in learn.fresh_loader('chanest_tiny', workers=2)))\n"
    )
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert int(printed) == cx.Recipe.load("chanest_tiny").samples
