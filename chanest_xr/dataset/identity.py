"""What a Dataset's samples really are.

Attributes outlive `assign`, `concat` and arithmetic, so they are believed only with evidence. The cheapest that there
is will do: lazy tensors that nothing has touched, a checksum for each sample, or the samples simulated again.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.dataset.contents import Contents, departures, tensors_of
from chanest_xr.dataset.originals import hashed_labels, original_of
from chanest_xr.dataset.recipes import parts_of, recipe_of, stated_recipe
from chanest_xr.dataset.schema import attributes, recipe_attributes, require
from chanest_xr.errors import RecipeError, StoreError
from chanest_xr.fields import FIELDS
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import GIVEN_PROFILE, version_note

SIMULATED, UNSEEN, IMPORTED, OWN, JOINED, EDITED = "simulated", "unseen", "imported", "own", "joined", "edited"
UNCONFIRMED = "unconfirmed"
"""The source of samples that name a recipe which cannot be simulated here, as when its paths file is absent."""
OWN_NAME = "own_data"
_DERIVED_ATTRIBUTES = ("recipe", "versions", "title", "samples", "edited", "part", "hashed")
IDENTITY_ATTRIBUTES = (*_DERIVED_ATTRIBUTES, *attributes("", "", ""))


@dataclass(frozen=True)
class Identity:
    name: str
    title: str
    """The name for people. It shows changed keys, joined parts and edits."""
    fingerprint: str
    """The recipe's for untouched simulated samples, however few. Otherwise it is a hash of the data."""
    source: str
    samples: int
    """How many samples the fingerprint stands for."""
    edited: tuple[str, ...] = ()
    """What was found changed."""
    part: str | None = None
    """Which of the samples these are, unless they are all."""


def seeds_digest(dataset: xr.Dataset) -> str:
    """Return a hash of which samples a Dataset holds, whatever their order."""
    seeds = np.sort(dataset["seed"].to_numpy()) if "seed" in dataset else np.zeros(0)
    return hashlib.sha256(seeds.astype("<i8").tobytes()).hexdigest()


def _with_part(identity: Identity, dataset: xr.Dataset) -> Identity:
    count = dataset.sizes["sample"]
    repeats = identity.source == SIMULATED and "seed" in dataset and not dataset["seed"].to_index().is_unique
    if count == identity.samples and not repeats:
        return identity
    splits = set(dataset["split"].to_numpy()) if "split" in dataset else set()
    split = f", all in the {splits.pop()} split" if len(splits) == 1 else ""
    part = f"{count:,} of the {identity.samples:,} samples{split} (selection {seeds_digest(dataset)[:8]})"
    return replace(identity, part=part)


def _stated(attrs: Mapping[str, Any], samples: int) -> Identity:
    name = str(attrs.get("name", OWN_NAME))
    title = attrs.get("title", name)
    source = str(attrs.get("source", OWN))
    if source in (SIMULATED, UNSEEN) and (recipe := stated_recipe(attrs)):
        title = attrs.get("title", recipe.title) if name == recipe.name else name
        if (note := version_note(recipe)) and note not in title:
            title = f"{title}, {note}"
        samples = recipe.samples if source == SIMULATED else samples
    edited = tuple(filter(None, str(attrs.get("edited", "")).split(", ")))
    return Identity(name, title, str(attrs.get("fingerprint", "none")), source, attrs.get("samples", samples), edited)


def stated_identity(dataset: xr.Dataset) -> Identity:
    """Return what the attributes say, unchecked."""
    return _stated(dataset.attrs, dataset.sizes.get("sample", 1))


def _as_named(attrs: Mapping[str, Any], dataset: xr.Dataset) -> Mapping[str, Any]:
    """Return the attributes with the name that the Dataset has for that data, which a user may have set."""
    if dataset.attrs.get("fingerprint") != attrs.get("fingerprint"):
        return attrs
    return {**attrs, **{key: dataset.attrs[key] for key in ("name", "title") if key in dataset.attrs}}


def known_identity(dataset: xr.Dataset) -> Identity | None:
    """Return the identity, if it can be told without reading a tensor."""
    original = original_of(dataset) if "sample" in dataset.dims else None
    if original is None:
        return None
    return _with_part(_stated(_as_named(original.attrs, dataset), len(original.label_hashes)), dataset)


def _of_its_own(earlier: Identity, dataset: xr.Dataset, contents: Contents) -> Identity:
    return replace(earlier, fingerprint=contents.fingerprint, samples=dataset.sizes["sample"], part=None)


def _edited(earlier: Identity, changes: Sequence[str]) -> Identity:
    title = earlier.title if earlier.source == EDITED else f"{earlier.title}, edited"
    return replace(earlier, title=title, source=EDITED, edited=tuple(dict.fromkeys([*earlier.edited, *changes])))


def _by_checksums(dataset: xr.Dataset, contents: Contents) -> Identity:
    stated = stated_identity(dataset)
    if np.array_equal(dataset["checksum"], contents.checksums(stated.fingerprint)):
        return _with_part(stated, dataset)
    return _of_its_own(_edited(stated, ["values"]), dataset, contents)


def _of_one_part(part: xr.Dataset, recipe: Recipe | None) -> Identity:
    """Return the identity of samples that share a recipe, with a stand-in for a fingerprint that only reading gives."""
    if known := known_identity(part):
        return known
    stated = stated_identity(part)
    # An imported file may bring the recipe of its pilots. Its values are the file's, whatever that recipe gives.
    if stated.source == IMPORTED:
        return stated
    if recipe is None or GIVEN_PROFILE in recipe.sources:
        return replace(stated, source=OWN)
    identity = _stated(_as_named(recipe_attributes(recipe), part), recipe.samples)
    try:
        changes = departures(part, recipe)
    except (RecipeError, StoreError):
        return replace(identity, source=UNCONFIRMED)
    return _edited(identity, changes) if changes else _with_part(identity, part)


def _joined(parts: Sequence[Identity]) -> Identity:
    sizes = {part.fingerprint: part.samples for part in parts}
    titles = [part.title for part in parts]
    distinct = len(set(titles)) == len(titles)
    titles = titles if distinct else [f"{part.title} ({part.fingerprint})" for part in parts]
    edited = tuple(dict.fromkeys(name for part in parts for name in part.edited))
    return Identity(
        name="_and_".join(dict.fromkeys(part.name for part in parts)),
        title=" + ".join(titles),
        fingerprint=hashlib.sha256(" ".join(sorted(sizes)).encode()).hexdigest()[:16],
        source=EDITED if edited else JOINED,
        samples=sum(sizes.values()),
        edited=edited,
    )


def _has_its_stated_nmse(dataset: xr.Dataset, contents: Contents) -> bool:
    """That is all the evidence that an imported store of format 1 has."""
    if "nmse" not in dataset or "nmse" not in contents.measured:
        return True
    return np.allclose(dataset["nmse"], contents.measured["nmse"], rtol=1e-3, atol=1e-9, equal_nan=True)


def _by_recipes(dataset: xr.Dataset, contents: Contents) -> Identity:
    parts = [_of_one_part(part, recipe) for recipe, _, part in parts_of(dataset)]
    same = len({(part.fingerprint, part.source) for part in parts}) == 1
    whole = replace(parts[0], part=None) if same else _joined(parts)
    if all(part.source in (SIMULATED, UNSEEN) for part in parts):
        return _with_part(whole, dataset)
    if whole.source == IMPORTED and not _has_its_stated_nmse(dataset, contents):
        whole = _edited(whole, ["values"])
    return _of_its_own(whole, dataset, contents)


def _identify(dataset: xr.Dataset, contents: Contents) -> Identity:
    require(dataset, [] if tensors_of(dataset) else ["h_input"], "telling what the data is")
    if known := known_identity(dataset):
        return known
    return _by_checksums(dataset, contents) if "checksum" in dataset else _by_recipes(dataset, contents)


def identify(dataset: xr.Dataset) -> Identity:
    """Return what the samples are. Unless their lazy tensors are untouched, that takes a pass over them."""
    return _identify(dataset, Contents(dataset))


def _attributes(identity: Identity, dataset: xr.Dataset) -> dict[str, Any]:
    attrs = {key: value for key, value in dataset.attrs.items() if key not in _DERIVED_ATTRIBUTES}
    if recipe := recipe_of(dataset):
        attrs |= {key: value for key, value in recipe_attributes(recipe).items() if key in ("recipe", "versions")}
    attrs |= attributes(identity.name, identity.fingerprint, identity.source)
    optional = {
        "title": identity.title != identity.name and identity.title,
        "samples": identity.source != SIMULATED and identity.samples,
        "edited": ", ".join(identity.edited),
        "part": identity.part,
        "hashed": identity.source != SIMULATED and " ".join(hashed_labels(dataset)),
    }
    return attrs | {key: value for key, value in optional.items() if value}


def with_identity(dataset: xr.Dataset) -> xr.Dataset:
    """Return the Dataset as it is to be stored, with attributes that are true of it.

    Data that no recipe gives also gets its `nmse` and `correlation` measured, and a `checksum` for each sample.
    """
    contents = Contents(dataset)
    identity = _identify(dataset, contents)
    stamped = dataset.copy()
    stamped.attrs = _attributes(identity, dataset)
    if identity.source == SIMULATED:
        return stamped.drop_vars("checksum", errors="ignore")
    if "checksum" in dataset and identity.fingerprint == dataset.attrs.get("fingerprint"):
        return stamped
    columns = {name: contents.measured[name].to_numpy() for name in contents.measured if name in FIELDS}
    columns["checksum"] = contents.checksums(identity.fingerprint)
    stamped = stamped.drop_vars(["nmse", "correlation"], errors="ignore")
    return stamped.assign_coords({name: ("sample", values, FIELDS[name].attrs) for name, values in columns.items()})
