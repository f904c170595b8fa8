"""Checks every object of a store or a release, and that its samples are those of their recipes."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from chanest_xr.dataset import contents
from chanest_xr.dataset.identity import EDITED, SIMULATED
from chanest_xr.dataset.recipes import parts_of
from chanest_xr.dataset.streaming import Stream, ahead
from chanest_xr.errors import DamagedStore, DataError, StoreError
from chanest_xr.metrics import decibels
from chanest_xr.progress import Progress, progress_bar
from chanest_xr.recipe import Recipe
from chanest_xr.recipe.stored import why_not_reproducible
from chanest_xr.releases.layout import TRANSFERS, Files, parse_manifest, sha256
from chanest_xr.store.chunks import MISSING
from chanest_xr.store.inventory import Check, object_checks, settled_snapshot
from chanest_xr.store.location import Location
from chanest_xr.store.reader import open_store
from chanest_xr.store.snapshot import OWNER_KEY, ROOT_KEY, Owner, Snapshot, read_owner


@dataclass(frozen=True)
class Verification:
    """What was checked, and found sound."""

    objects: int
    method: str
    resimulated: int = 0
    worst_error_db: float = -np.inf

    def __str__(self) -> str:
        text = f"All {self.objects:,} objects are sound, by {self.method}."
        if self.resimulated:
            how = "bit for bit" if self.worst_error_db == -np.inf else f"to {self.worst_error_db:.0f} dB"
            text += f" {self.resimulated:,} samples, made again from the recipe, agree {how}."
        return text


def _digest_damage(digest: str, data: bytes | None) -> str | None:
    if data is None:
        return MISSING
    return None if sha256(data) == digest else "fails its SHA-256"


class _Audit:
    """The objects of a store and of the release around it, by their paths from the folder that holds the store."""

    def __init__(self, store: Location) -> None:
        parent, _, self._name = store.url.replace(os.sep, "/").rpartition("/")
        self._store = store
        self._folder = Location(parent, store.options).with_landmark(f"{self._name}/{ROOT_KEY}")
        self.problems: dict[str, str] = {}
        self._owner = self._read_owner()
        self._is_release = self._owner is not None and self._owner.kind == "release"
        self._digests = self._read_manifest() if self._owner is None or self._is_release else {}
        self._snapshot = self._read_snapshot()

    def _read_owner(self) -> Owner | None:
        try:
            return read_owner(self._store)
        except StoreError:
            self._store.read(OWNER_KEY)  # Storage that cannot be reached is not damage.
            self.problems[f"{self._name}/{OWNER_KEY}"] = "is damaged"
            return None

    def _read_manifest(self) -> dict[str, str]:
        files = Files.beside(self._name)
        manifest = self._folder.read(files.manifest)
        record = self._folder.read(files.record) if manifest is not None or self._is_release else None
        if record is not None:
            stated = ""
            with suppress(ValueError, KeyError, TypeError):
                stated = json.loads(record)["manifest_sha256"]
            if _digest_damage(stated, manifest):
                self.problems[files.manifest] = MISSING if manifest is None else f"does not match {files.record}"
        return {} if manifest is None else parse_manifest(manifest, str(self._folder / files.manifest))

    def _read_snapshot(self) -> Snapshot | None:
        try:
            return settled_snapshot(self._store)
        except StoreError:
            if not self._digests:
                raise
            return None  # With a manifest, the root is one more object to report.

    def _checks(self) -> dict[str, Check]:
        checks = object_checks(self._snapshot) if self._snapshot else {}
        own = {f"{self._name}/{key}": check for key, check in checks.items()}
        return own | {path: partial(_digest_damage, digest) for path, digest in self._digests.items()}

    def check_objects(self, progress: Progress) -> int:
        """Add what is wrong with each object to `problems`, and return how many there are."""
        checks = dict(sorted(self._checks().items()))
        folder = self._folder.patient()
        verdicts = ahead(lambda path: checks[path](folder.read(path)), checks, TRANSFERS, TRANSFERS)
        with progress_bar(progress, "Objects", len(checks)) as bar:
            for path, problem in zip(checks, verdicts, strict=True):
                if problem:
                    self.problems[path] = problem
                bar.advance()
        return len(checks)

    @property
    def unchecked(self) -> list[str]:
        """The arrays that nothing vouches for. xarray saves no checksums."""
        added = self._snapshot.added if self._snapshot and not self._digests else {}
        return [name for name, array in added.items() if array.codecs[-1] != "crc32c"]

    @property
    def method(self) -> str:
        if self._digests:
            return "the release's SHA-256 manifest"
        if self.unchecked and self._owner is None:
            return "decoding them: this store has no checksums"
        if self.unchecked:
            return f"their CRC-32C checksums, and by decoding {', '.join(self.unchecked)}, which xarray added"
        if self._snapshot and self._snapshot.is_appended_to:
            return "the CRC-32C of each chunk, which is all that the samples that xarray appended have"
        return "their CRC-32C checksums" + (" (no manifest lies beside this release)" if self._is_release else "")


def _decode(location: Location, names: list[str]) -> None:
    dataset = open_store(location)
    for name in names:
        dataset.variables[name].notnull().any().compute()


def _original(part: xr.Dataset, recipe: Recipe | None, where: str) -> xr.Dataset:
    if recipe is None:
        raise DataError(f"{where} holds imported or measured data, which has no recipe to simulate again.")
    if obstacle := why_not_reproducible(recipe):
        raise DataError(f"{where} is sound, but cannot be simulated again: {obstacle}.")
    original = contents.simulated_again(part, recipe)
    if original is None:
        raise DamagedStore(where, {"seed": "does not hold the recipe's values"})
    if not contents.has_same_grid(part, original):
        raise DataError(f"{where} does not have its recipe's grid, so its samples cannot be simulated again.")
    return original


def _errors_db(part: xr.Dataset, original: xr.Dataset, keep: np.ndarray) -> dict[str, float]:
    """Return how far each tensor of each kept sample is from the original's."""
    both, twins = contents.beside(part, original)
    labels = part["sample"].to_numpy()
    errors: dict[str, float] = {}
    for positions, block in Stream(both, [*twins, *twins.values()], keep):
        for name, twin in twins.items():
            by_sample = zip(
                labels[positions], decibels(contents.relative_errors(block[name], block[twin])), strict=True
            )
            errors |= {f"{name} of sample {label}": float(error) for label, error in by_sample}
    return errors


def _resimulate(dataset: xr.Dataset, count: int, where: str) -> tuple[int, float]:
    """Return how many samples were made again, from all over the dataset, and the worst disagreement in dB."""
    source = dataset.attrs.get("source")
    if source == EDITED:
        raise DataError(f"{where} holds edited data, which no recipe gives, so it cannot be simulated again.")
    samples = dataset.sizes["sample"]
    keep = np.zeros(samples, bool)
    keep[np.linspace(0, samples - 1, min(count, samples)).round().astype(int)] = True

    parts = list(parts_of(dataset))
    problems: dict[str, str] = {}
    errors: dict[str, float] = {}
    for recipe, positions, part in parts:
        original = _original(part, recipe, where)
        if source == SIMULATED and len(parts) == 1 and original.attrs["fingerprint"] != dataset.attrs["fingerprint"]:
            problems["fingerprint"] = "is not that of the stored recipe"
        problems |= dict.fromkeys(contents.departing_labels(part, original), "does not hold the recipe's values")
        errors |= _errors_db(part, original, keep[positions])
    too_far = {what: error for what, error in errors.items() if not error <= contents.TOLERANCE_DB}
    problems |= {what: f"differs from the recipe's by {error:.0f} dB" for what, error in too_far.items()}
    if problems:
        raise DamagedStore(where, problems)
    return int(keep.sum()), max(errors.values())


def verify(
    store: str | os.PathLike[str],
    *,
    resimulate: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = True,
) -> Verification:
    """Check every object of a store or a release. Raise `DamagedStore`, which names them all, if any is damaged.

    A release is checked by its SHA-256 manifest, and a plain store by its checksums.

    Parameters
    ----------
    store
        A folder or an fsspec URL.
    resimulate
        Also compare every sample's conditions with the recipe's, and this many samples' tensors, to −80 dB. A recipe's
        paths file must then be in the working folder.
    storage_options
        For fsspec, such as keys and endpoints.
    progress
        False hides the bar. A function is called with the objects done and their total.
    """
    location = Location.of(store, storage_options)
    audit = _Audit(location)
    objects = audit.check_objects(progress)
    if audit.problems:
        raise DamagedStore(str(location), audit.problems)
    if audit.unchecked:
        _decode(location, audit.unchecked)
    if resimulate <= 0:
        return Verification(objects, audit.method)
    return Verification(objects, audit.method, *_resimulate(open_store(location), resimulate, str(location)))
