import numpy as np
import pytest
import xarray as xr

import chanest_xr as cx
from chanest_xr import snr, split
from chanest_xr.dataset.description import summarize
from chanest_xr.dataset.identity import identify, with_identity
from chanest_xr.dataset.observations import grid_of
from chanest_xr.dataset.recipes import by_recipe
from chanest_xr.errors import DataError
from tests.support import recipe, small


def changed_in_place(ds, name):
    ds = ds.compute().copy(deep=True)
    ds[name].values[..., 5] += 1
    return ds


def changed_lazily(ds):
    ds = ds.copy(deep=True)
    ds.h_input[0, 0, 0, 5] = 9
    return ds


HARMLESS = {
    "nothing": lambda d: d,
    "loading": lambda d: d.compute(),
    "sorting": lambda d: d.sortby("snr"),
    "renumbering": lambda d: d.compute().assign_coords(sample=np.arange(60) + 500),
    "transposing": lambda d: d.transpose("sample", ...),
    "double precision": lambda d: d.astype(float),
    "rechunking": lambda d: d.chunk(sample=7),
    "an added variable": lambda d: d.assign(mine=d.h_true * 2),
    "cutting and joining": lambda d: xr.concat([d.isel(sample=slice(9)), d.isel(sample=slice(9, None))], "sample"),
}
EDITS = {
    "a halved label": (lambda d: d.assign(h_true=d.h_true / 2), "h_true"),
    "both doubled": (lambda d: d.assign(h_true=d.h_true * 2, h_input=d.h_input * 2), "h_input"),
    "the label as the input": (lambda d: d.assign(h_input=d.h_true), "h_input"),
    "labels of other samples": (lambda d: d.assign(h_true=d.h_true.copy(data=d.h_true.data[..., ::-1])), "h_true"),
    "one sample in memory": (lambda d: changed_in_place(d, "h_true"), "h_true"),
    "one lazy value": (changed_lazily, "h_input"),
    "a condition": (lambda d: d.assign_coords(snr=d.snr + 3), "snr"),
    "a condition in place": (lambda d: changed_in_place(d, "snr"), "snr"),
    "the splits": (lambda d: d.assign_coords(split=("sample", d.split.values[::-1])), "split"),
    "a crop": (lambda d: d.isel(subcarrier=slice(24)), "grid"),
}


@pytest.fixture(scope="module", params=["simulated", "own"])
def data(request):
    ds = cx.simulate(small())
    if request.param == "own":
        return cx.from_arrays(*(ds.chanest.complex(name) for name in ("h_input", "h_true")), snr=ds.snr).chunk()
    return ds


@pytest.mark.parametrize("step", HARMLESS)
def test_untouched_values_keep_their_identity(data, step):
    found = identify(HARMLESS[step](data))
    assert (found.fingerprint, found.edited, found.part) == (data.attrs["fingerprint"], (), None)


def test_every_edit_is_called_one_and_has_a_fingerprint_of_its_own(data):
    fingerprints = {data.attrs["fingerprint"]}
    for name, (edit, changed) in EDITS.items():
        found = identify(edit(data))
        assert found.source == "edited" and found.title.endswith(", edited"), name
        assert changed in found.edited or data.attrs["source"] == "own", name
        assert found == identify(edit(data).compute()), name
        fingerprints.add(found.fingerprint)
    assert len(fingerprints) == len(EDITS) + 1


def test_pilots_of_a_variant_are_an_edit():
    ds, louder = cx.simulate(small()), cx.simulate(small(scenario__snr_db=40))
    assert identify(ds.assign(h_pilot=louder.h_pilot.variable)).edited == ("h_pilot",)


def test_an_untouched_selection_is_known_without_reading(simulated_seeds):
    found = identify(cx.simulate(small()).sel(split == "test"))
    assert found.fingerprint == small().fingerprint and not simulated_seeds
    assert found.part.startswith("6 of the 60 samples, all in the test split")


def test_selections_differ_in_their_part(data):
    low, high = identify(data.sel(snr < 10).compute()), identify(data.sel(snr > 10))
    assert low.fingerprint == high.fingerprint and low.part != high.part and "30 of the 60" in low.part


def test_edited_data_is_stored_with_measured_figures():
    ds = cx.simulate(small())
    stamped = with_identity(ds.assign(h_true=ds.h_true / 2))
    a, b = (stamped[name].values.astype(float) for name in ("h_input", "h_true"))
    np.testing.assert_allclose(stamped.nmse, ((a - b) ** 2).sum((0, 1, 2)) / (b**2).sum((0, 1, 2)), rtol=1e-4)
    again = identify(stamped.compute().sel(snr > 10))
    assert (again.fingerprint, again.edited) == (stamped.attrs["fingerprint"], ("h_true",))
    assert again.fingerprint != ds.attrs["fingerprint"] and with_identity(ds).attrs == ds.attrs


@pytest.mark.parametrize("prepare", [lambda d: d, lambda d: d.compute()])
@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"scenario__profiles": "CDL-A"},
        {"scenario__profiles": "UMa"},
        {"payload": "qpsk"},
        {"impairments__timing_error_samples": 1},
    ],
)
def test_joined_samples_keep_their_recipes(prepare, change):
    recipes = [small(), small(**change)]
    for first, second in (recipes, recipes[::-1]):
        datasets = [prepare(cx.simulate(each)) for each in (first, second)]
        joined = xr.concat(datasets, "sample")
        parts = [(made.fingerprint, rows.tolist()) for made, rows in by_recipe(joined)]
        assert parts == [(first.fingerprint, [*range(60)]), (second.fingerprint, [*range(60, 120)])]
        whole = identify(joined)
        assert whole.source == "joined" and whole.fingerprint not in (first.fingerprint, second.fingerprint)
        assert identify(joined.isel(sample=slice(60, None))).fingerprint == second.fingerprint
        assert joined.chanest.recipe is None and grid_of(joined) == grid_of(cx.simulate(small()))


def test_joined_grids_that_differ_are_refused():
    joined = xr.concat([cx.simulate(small()), cx.simulate(small(carrier__subcarrier_spacing_khz=15))], "sample")
    with pytest.raises(DataError, match="grids, pilots or labels differ"):
        grid_of(joined)


def test_the_attribute_does_not_speak_for_samples_that_were_joined_on():
    parts = [cx.simulate(small(seed=seed)).drop_vars("recipe") for seed in (1, 2)]
    assert [made and made.seed for made, _ in by_recipe(xr.concat(parts, "sample"))] == [1, None]


def test_a_title_shows_what_was_overridden():
    changed = cx.simulate(recipe("chanest_tiny", carrier__resource_blocks=1))
    assert identify(changed).title == identify(changed.compute()).title == "chanest_tiny with carrier.resource_blocks=1"
    assert identify(changed.assign_attrs(name="mine")).title == "mine"


def test_a_summary_has_a_frames_slots_and_an_interferer_as_strong_as_the_noise():
    lines = summarize(cx.simulate(small(frame={"slots": 2, "ahead": [4]}, interferer={"inr_db": 0})))
    assert (lines["slots"], lines["INR"]) == ("0, 1, 5", "0 to 0 dB") and "frequency offset" not in lines
