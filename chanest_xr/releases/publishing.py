"""Publishes a store as a release.

The version is claimed first, by creating a mark that holds a hash of the content. Whoever finds another hash there has
lost, before writing a byte. Whoever finds the same one is resuming, or is writing the very same bytes.
"""

import json
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import xarray as xr

from chanest_xr.dataset.identity import known_identity, with_identity
from chanest_xr.dataset.own import completed
from chanest_xr.dataset.recipes import parse_recipe
from chanest_xr.dataset.streaming import ahead
from chanest_xr.errors import StoreError
from chanest_xr.progress import Progress, ProgressBar, progress_bar
from chanest_xr.releases.cards import Credit, IncompleteMetadata, card, croissant
from chanest_xr.releases.layout import (
    RELEASE_FORMAT,
    TRANSFERS,
    Release,
    check_catalog_is_ours,
    format_manifest,
    sha256,
    update_catalog,
)
from chanest_xr.store.chunks import damaged_chunk
from chanest_xr.store.inventory import Check, object_checks, settled_snapshot
from chanest_xr.store.location import PARTIAL_SUFFIX, Location, require_space
from chanest_xr.store.reader import open_store
from chanest_xr.store.saving import write_dataset
from chanest_xr.store.snapshot import (
    OWN_FOLDER,
    OWNER_KEY,
    ROOT_KEY,
    Owner,
    Snapshot,
    parse_owner,
    read_owner,
    take_snapshot,
)
from chanest_xr.store.urls import refuse_case_twins


def _as_published(stored: xr.Dataset) -> xr.Dataset:
    """Return a store's Dataset with attributes that are true of it, and that name no folder of this machine."""
    dataset = stored if known_identity(stored) else with_identity(completed(stored))
    recipe = parse_recipe(dataset.attrs["recipe"]) if "recipe" in dataset.attrs else None
    if recipe is None or recipe.scenario.paths is None:
        return dataset
    return dataset.assign_attrs(recipe=json.dumps(recipe.portable().to_dict()))


@contextmanager
def _staged(source: Location, stored: xr.Dataset, dataset: xr.Dataset) -> Iterator[Location]:
    """Yield a store of the Dataset: the source if it holds just that, or else one in a temporary folder."""
    # HTTP cannot list a folder, so a release needs its metadata consolidated.
    if known_identity(stored) and dataset.attrs == stored.attrs and take_snapshot(source).root.is_consolidated:
        yield source.patient()
        return
    # The same data gives the same objects each time, so that an interrupted upload resumes.
    run = sha256(json.dumps(dataset.attrs, sort_keys=True).encode())[:32]
    with TemporaryDirectory(prefix="chanest-") as folder:
        write_dataset(dataset, Location.of(folder) / "store", run=run)
        yield Location.of(folder) / "store"


class _Hashed(NamedTuple):
    sha256: str
    size: int


def _hash_objects(source: Location, checks: Mapping[str, Check], bar: ProgressBar) -> dict[str, _Hashed]:
    """Read every object. A damaged store is refused before anything is published."""

    def hash_object(key: str) -> dict[str, _Hashed]:
        data = source.read(key)
        if problem := checks[key](data):
            raise damaged_chunk(source, key, problem)
        return {} if data is None else {key: _Hashed(sha256(data), len(data))}

    objects: dict[str, _Hashed] = {}
    for found in ahead(hash_object, checks, TRANSFERS, TRANSFERS):
        objects |= found
        bar.advance()
    return objects


def _taken(release: Release) -> StoreError:
    return StoreError(
        f"{release.name} {release.version} is already published, and a release never changes. Choose a new version."
    )


def _check_free(release: Release) -> None:
    check_catalog_is_ours(release.root)
    refuse_case_twins([release.name], release.root.names())
    if release.folder.read(release.files.record) is not None:
        update_catalog(release.root)  # In case the run that made it was stopped just before this.
        raise _taken(release)
    sidecars = (release.files.card, release.files.croissant, release.files.manifest)
    present = release.store.names() or [name for name in release.folder.names() if name in sidecars]
    if present and present != [OWN_FOLDER] and read_owner(release.store) is None:
        raise StoreError(f"{release.store}, or a file named like it, exists and is not a release, so it is left alone.")


def _claim(release: Release, snapshot: Snapshot, digests: Mapping[str, str], credit: Credit) -> bytes:
    """Take the version for this content, and return its mark."""
    identity = sha256(format_manifest(digests) + json.dumps(asdict(credit)).encode())
    owner = replace(
        snapshot.owner or Owner("", "", "", format_version=1), kind="release", name=release.name, identity=identity
    )
    if parse_owner(release.store.create(OWNER_KEY, owner.to_bytes()), release.store) != owner:
        raise StoreError(
            f"{release.name} {release.version} is taken by other content, or another licence, creator or url. Choose a "
            f"new version. If that was an upload that you gave up, delete {release.store} first."
        )
    return owner.to_bytes()


def _copy(source: Location, release: Release, digests: Mapping[str, str], key: str) -> None:
    data = source.read(key)
    if data is None or sha256(data) != digests[key]:
        raise StoreError(f"{source / key} changed while it was being published.")
    release.store.write(key, data)


def _upload(snapshot: Snapshot, release: Release, credit: Credit, bar: ProgressBar) -> dict[str, str]:
    """Claim the version and copy what it lacks, but for the root. Return the digests of all the store's objects."""
    refuse_case_twins(snapshot.arrays)
    checks = object_checks(snapshot)
    bar(0, 2 * len(checks))
    objects = _hash_objects(snapshot.location, checks, bar)
    digests = {key: found.sha256 for key, found in objects.items()} | {ROOT_KEY: sha256(snapshot.root.data)}
    present = release.store.sizes()
    missing = [key for key, found in objects.items() if present.get(key) != found.size]
    require_space(release.store, sum(objects[key].size for key in missing))
    mark = _claim(release, snapshot, digests, credit)

    bar.advance(len(checks) - len(missing))
    for _ in ahead(partial(_copy, snapshot.location, release, digests), missing, TRANSFERS, TRANSFERS):
        bar.advance()
    return digests | {OWNER_KEY: sha256(mark)}


def _describe(release: Release, dataset: xr.Dataset, credit: Credit, digests: Mapping[str, str]) -> bytes:
    """Write the card, the Croissant metadata and the manifest, and return the manifest."""
    files = release.files
    texts = {
        files.card: card(release, dataset, credit),
        files.croissant: croissant(release, dataset, credit, digests[ROOT_KEY]),
    }
    listed = {file: sha256(release.folder.create(file, text)) for file, text in texts.items()}
    listed |= {f"{files.store}/{key}": digest for key, digest in digests.items()}
    return release.folder.create(files.manifest, format_manifest(listed))


def _complete(release: Release, dataset: xr.Dataset, manifest: bytes) -> None:
    """Write the record, which makes the release count, and list it."""
    record = {
        "format_version": RELEASE_FORMAT,
        "samples": dataset.sizes["sample"],
        "fingerprint": dataset.attrs["fingerprint"],
        "manifest_sha256": sha256(manifest),
        # Tells apart two publishers of the same bytes, so that only one reports success.
        "publication": uuid.uuid4().hex,
    }
    won = json.loads(release.folder.create(release.files.record, json.dumps(record, indent=2).encode())) == record
    update_catalog(release.root)
    if not won:
        raise _taken(release)
    release.store.delete(key for key in release.store.sizes() if key.endswith(PARTIAL_SUFFIX))


def _protocol(location: Location) -> str:
    return location.url.partition("://")[0]


def publish(
    store: str | os.PathLike[str],
    root: str | os.PathLike[str],
    version: str,
    *,
    name: str | None = None,
    license: str | None = None,
    creator: str | None = None,
    url: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Release:
    """Copy a store to `root/name/version.zarr`, with its manifest, card and metadata, and list it in the catalog.

    A release is listed only when it is whole, and is never overwritten. The same call resumes an interrupted upload.
    The source is read twice: to check and hash it, and to copy it. A store that xarray wrote, or one that was made from
    a paths file, is first saved again in a temporary folder, with checksums and without the names of your folders.

    Parameters
    ----------
    store, root
        Each is a folder or an fsspec URL.
    version
        Three whole numbers, such as "1.0.0".
    name
        The name in the catalog; by default the dataset's.
    license, creator, url
        Croissant 1.0 requires all three, and a warning names those that are missing. The licence is an SPDX identifier
        or a URL. `url` is where people will find the data; by default the release's own, if that is on object storage.
    storage_options, source_options
        For fsspec: those of `root`, and those of `store`. The first serve both if they are one kind of storage.
    progress
        False hides the bar. A function is called with the work done and its total.
    """
    root_location = Location.of(root, storage_options)
    if source_options is None and _protocol(Location.of(store)) == _protocol(root_location):
        source_options = storage_options
    source = Location.of(store, source_options)
    stored = open_store(source)
    dataset = _as_published(stored)
    release = Release(root_location, name or dataset.attrs["name"], str(version))
    credit = Credit(license, creator, url or release.public_url)
    _check_free(release)
    release = Release(root_location.patient(), release.name, release.version)

    with _staged(source, stored, dataset) as staged, progress_bar(progress, "Objects") as bar:
        snapshot = settled_snapshot(staged)
        digests = _upload(snapshot, release, credit, bar)
        dataset = open_store(staged)
        manifest = _describe(release, dataset, credit, digests)
    release.store.create(ROOT_KEY, snapshot.root.data)
    _complete(release, dataset, manifest)
    if credit.missing:
        lacks = ", and ".join(credit.missing)
        warnings.warn(f"Croissant 1.0 requires what this release lacks: {lacks}.", IncompleteMetadata, stacklevel=2)
    return release
