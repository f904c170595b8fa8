"""The files under a root: each release's own, its manifest, and the catalog that lists the finished ones."""

import copy
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from chanest_xr.errors import StoreError
from chanest_xr.store.location import Location

RELEASE_FORMAT = 1
CATALOG = "catalog.yaml"
TRANSFERS = 6
"""How many objects are read or written at once."""
_VERSION = r"(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})"
# Names go into paths, Intake's templates and Markdown, so they hold nothing that any of those would interpret.
_NAME = r"(?!.*_v\d+_\d+_\d+$)[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_CATALOG_MARK = b"# Written by `chanest publish`, which replaces this file with each release.\n"
_STORE_SUFFIX = ".zarr"
_OBJECT_STORAGE = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://")


@dataclass(frozen=True)
class Files:
    """The names of one version's files, which lie side by side."""

    version: str

    @classmethod
    def beside(cls, store: str) -> "Files":
        return cls(store.removesuffix(_STORE_SUFFIX))

    @property
    def store(self) -> str:
        return self.version + _STORE_SUFFIX

    @property
    def card(self) -> str:
        return f"{self.version}.md"

    @property
    def croissant(self) -> str:
        return f"{self.version}.croissant.json"

    @property
    def manifest(self) -> str:
        return f"{self.version}.sha256"

    @property
    def record(self) -> str:
        """The file whose creation completes the release."""
        return f"{self.version}.release.json"


@dataclass(frozen=True)
class Release:
    """One version of a dataset under a root. `url` opens its store, and `entry` names it in `catalog_url`."""

    root: Location
    name: str
    version: str

    def __post_init__(self) -> None:
        if not re.fullmatch(_VERSION, self.version):
            raise StoreError(f"The version is {self.version}, but must be three whole numbers, such as 1.0.0.")
        if not re.fullmatch(_NAME, self.name):
            raise StoreError(
                f"The name is {self.name}, but a release's name has only letters, digits, _ and -, and does not end "
                "like _v1_0_0. Give another with --name."
            )

    @property
    def files(self) -> Files:
        return Files(self.version)

    @property
    def folder(self) -> Location:
        return self.root / self.name

    @property
    def store(self) -> Location:
        return self.folder / self.files.store

    @property
    def url(self) -> str:
        return str(self.store)

    @property
    def public_url(self) -> str | None:
        """The release's address, if it is one that means the same to everybody."""
        return self.url if self.url.startswith(_OBJECT_STORAGE) else None

    @property
    def catalog_url(self) -> str:
        return str(self.root / CATALOG)

    @property
    def entry(self) -> str:
        """The catalog entry that is pinned to this version."""
        return f"{self.name}_v{self.version.replace('.', '_')}"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def format_manifest(digests: Mapping[str, str]) -> bytes:
    """Return SHA-256 digests by path, in the form that `sha256sum -c` reads."""
    return "".join(f"{digest}  {path}\n" for path, digest in sorted(digests.items())).encode()


def parse_manifest(data: bytes, where: str) -> dict[str, str]:
    """Return the digests by path. No path may lead out of the manifest's folder."""
    digests = {}
    for number, line in enumerate(data.decode("utf-8", "replace").splitlines(), 1):
        if not (match := re.fullmatch(r"([0-9a-f]{64}) [ *](\w[\w .+-]*(?:/\w[\w .+-]*)*)", line)):
            raise StoreError(f"Line {number} of the manifest {where} is damaged.")
        digests[match.group(2)] = match.group(1)
    return digests


def _finished_versions(folder: Location) -> list[str]:
    """Return the versions that have their record, the oldest first."""
    names = folder.names()
    versions = {match.group() for name in names if (match := re.match(_VERSION, name))}
    finished = [version for version in versions if Files(version).record in names]
    return sorted(finished, key=lambda version: tuple(map(int, version.split("."))))


def _finished(root: Location) -> list[Release]:
    names = [name for name in root.names() if re.fullmatch(_NAME, name)]
    return [Release(root, name, version) for name in names for version in _finished_versions(root / name)]


def _entry(release: Release) -> dict[str, Any]:
    try:
        record = json.loads(release.folder.read(release.files.record) or b"")
        samples = int(record["samples"])
        fingerprint = re.sub(r"\W", "", record["fingerprint"])
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{release.folder / release.files.record} is damaged. Restore it from a copy.") from None
    return {
        "description": f"{release.name} {release.version}: {samples:,} samples",
        # Intake takes the first driver that is installed. The second is intake-xarray's.
        "driver": ["chanest_xr.catalog.ChanestSource", "zarr"],
        "args": {
            "urlpath": f"{{{{ CATALOG_DIR.rstrip('/') }}}}/{release.name}/{release.files.store}",
            "consolidated": True,
            "zarr_format": 3,
        },
        "metadata": {"version": release.version, "fingerprint": fingerprint},
    }


def check_catalog_is_ours(root: Location) -> None:
    if not (root.read(CATALOG) or _CATALOG_MARK).startswith(_CATALOG_MARK):
        raise StoreError(
            f"{root / CATALOG} was not written by `chanest publish`, so it is left alone. Choose another root."
        )


def update_catalog(root: Location) -> None:
    """Write the catalog from what the root holds.

    Publishers may overwrite each other's catalogs. Each looks again after writing, so the last to write has seen all.
    """
    written = None
    while (releases := _finished(root)) != written:
        pinned = {release.entry: _entry(release) for release in releases}
        newest = {release.name: copy.deepcopy(pinned[release.entry]) for release in releases}
        catalog = {"metadata": {"version": 1}, "sources": dict(sorted((newest | pinned).items()))}
        root.write(CATALOG, _CATALOG_MARK + yaml.safe_dump(catalog, sort_keys=False).encode())
        written = releases
