import numpy as np
import pytest

import chanest_xr as cx
from tests.support import small

torch = pytest.importorskip("torch")
learn = pytest.importorskip("chanest_xr.learn")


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


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("workers", "ranks", "batch_size"), [(0, 1, 16), (2, 1, 7), (3, 2, 50), (0, 7, 1), (0, 4, 112)]
)
def test_each_sample_once_an_epoch(stored, workers, ranks, batch_size):
    ds = cx.open_dataset(stored).sel(snr=slice(0.05, None))
    options = {"fields": ("sample", "h_true"), "batch_size": batch_size, "workers": workers, "world_size": ranks}
    loaders = [learn.loader(ds, rank=rank, **options) for rank in range(ranks)]
    assert ds.sizes["sample"] == 449 and (batch_size == 1 or len(set(map(len, loaders))) == 1)
    for _ in range(2):
        assert sorted(sample for loader in loaders for sample in samples(loader)) == ds.sample.values.tolist()


def test_shuffling_is_reproducible_and_new_each_epoch(stored):
    first, again, other = (learn.loader(stored, fields=("sample", "h_true"), seed=seed) for seed in (1, 1, 2))
    epochs = samples(first), samples(first)
    again.set_epoch(1)
    assert samples(again) == epochs[1] != epochs[0] != samples(other)
    assert len({sample // 150 for sample in epochs[0][:32]}) == 4


def test_forked_workers_read_from_s3(bucket, s3_options, short_chunks):
    ds = cx.generate(small(), f"{bucket}/s", storage_options=s3_options)
    expected = ds.h_true.values.T
    batches = list(learn.loader(ds, split="train", fields=("sample", "h_true"), workers=2))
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
