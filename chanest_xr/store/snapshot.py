"""What a store says of itself at one moment: whose it is, what we wrote, and what others added.

Format 1 is read here, as a store whose owner has no run: it lacks the record of contents and the samples' checksums.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from chanest_xr.dataset.schema import FORMAT_VERSION
from chanest_xr.errors import StoreError
from chanest_xr.fields import FIELDS
from chanest_xr.store.arrays import METADATA, StoredArray, Tensor
from chanest_xr.store.chunks import crc
from chanest_xr.store.location import Location

OWN_FOLDER = "chanest"
OWNER_KEY = f"{OWN_FOLDER}/owner.json"
ROOT_KEY = METADATA
"""Zarr's own entry point. It is written last, so no reader opens an unfinished store."""

Read = Callable[[str], bytes | None]

_FINISHED_BY = {
    "generated": "`chanest generate` command",
    "imported": "`chanest import` command",
    "saved": "`cx.save`",
    "release": "`chanest publish` command",
}
_CODECS_OF_FORMAT_1 = (["bytes", "crc32c"], ["vlen-utf8", "crc32c"], ["transpose", "bytes", "crc32c"])


@dataclass(frozen=True)
class Owner:
    """The mark that makes a store ours, and says whose it is."""

    kind: str
    """One of generated, saved, imported and release."""
    name: str
    identity: str
    """Equal for stores whose chunks can stand in for each other."""
    run: str = ""
    """Names the objects that say which chunks count, so that another run's never pass for them. Format 1 has none."""
    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        return json.dumps({name: value for name, value in asdict(self).items() if name != "run" or value}).encode()

    def key(self, name: str) -> str:
        return f"{OWN_FOLDER}/{self.run}/{name}"

    @property
    def contents_key(self) -> str:
        return self.key("contents.json")

    @property
    def table_key(self) -> str:
        """The key of the samples' checksums."""
        return self.key("checksums")


def _check_format(version: Any, location: Location) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{location} has format version {version}, but this chanest_xr reads versions up to {FORMAT_VERSION}. "
            "Upgrade chanest_xr."
        )


def _damaged_object(location: Location, key: str) -> StoreError:
    return StoreError(f"{location / key} is damaged. Restore it from a copy.")


def parse_owner(data: bytes, location: Location) -> Owner:
    try:
        fields = json.loads(data)
        _check_format(fields["format_version"], location)
        owner = Owner(**fields)
        is_sound = re.fullmatch(r"\w+" if owner.format_version > 1 else "", owner.run)
    except (ValueError, TypeError, KeyError):
        is_sound = None
    if not is_sound:
        raise _damaged_object(location, OWNER_KEY)
    return owner


def read_owner(location: Location, key: str = OWNER_KEY) -> Owner | None:
    data = location.read(key)
    # Where there are no hard links, a run that was killed as it began can leave an empty mark.
    return parse_owner(data, location) if data else None


def replaced_error(location: Location) -> StoreError:
    return StoreError(f"{location} was replaced or deleted after it was opened. Open it again.")


@dataclass(frozen=True)
class Contents:
    """What a run wrote. xarray rewrites a store's root when it adds to it, but leaves this record alone."""

    attrs: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, StoredArray] = field(default_factory=dict)
    digests: Mapping[str, int] = field(default_factory=dict)
    """Of the values in each chunk of the small arrays, by key."""
    shared_recipe: str | None = None
    """The value of the coordinate `recipe`, if all samples share it. Its chunks then need not be read."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: Tensor(name, array.metadata) for name, array in self.arrays.items() if array.is_tensor}

    def to_bytes(self) -> bytes:
        body = {
            "attributes": self.attrs,
            "arrays": {name: array.metadata for name, array in self.arrays.items()},
            "digests": self.digests,
            "shared_recipe": self.shared_recipe,
        }
        return json.dumps({"contents": body, "crc32c": _checksum(body)}).encode()


def _checksum(body: Any) -> int:
    return crc(json.dumps(body).encode())


def parse_contents(data: bytes | None) -> Contents | None:
    """Return None for a record that is missing or damaged."""
    try:
        record = json.loads(data or b"")
        body = record["contents"]
        if record["crc32c"] != _checksum(body):
            return None
    except (ValueError, KeyError, TypeError):
        return None
    arrays = {name: StoredArray(name, metadata) for name, metadata in body["arrays"].items()}
    return Contents(body["attributes"], arrays, body["digests"], body["shared_recipe"])


def root_bytes(attrs: Mapping[str, Any], arrays: Mapping[str, StoredArray]) -> bytes:
    """Return a store's root. HTTP cannot list a folder, so it holds a copy of every array's metadata."""
    copies = {name: array.metadata for name, array in arrays.items()}
    consolidated = {"kind": "inline", "must_understand": False, "metadata": copies}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attrs, "consolidated_metadata": consolidated}
    return json.dumps(root, indent=2).encode()


@dataclass(frozen=True)
class Root:
    """The store as Zarr and xarray see it."""

    data: bytes
    attrs: Mapping[str, Any]
    arrays: Mapping[str, StoredArray]
    is_consolidated: bool


@dataclass(frozen=True)
class Snapshot:
    location: Location
    owner: Owner | None
    """None for a store that xarray saved."""
    root: Root
    written: Contents
    """What we wrote, as we wrote it. Format 1 kept no record, so there it is what has the form that we gave it."""
    is_root_outdated: bool = False
    """A replacement was killed between its last two writes, so the root still describes the store before it."""

    @property
    def arrays(self) -> Mapping[str, StoredArray]:
        return self.written.arrays if self.is_root_outdated else {**self.written.arrays, **self.root.arrays}

    @property
    def added(self) -> dict[str, StoredArray]:
        """The arrays that another program wrote."""
        return {name: array for name, array in self.arrays.items() if name not in self.written.arrays}

    @property
    def attrs(self) -> dict[str, Any]:
        return {**({} if self.is_root_outdated else self.root.attrs), **self.written.attrs}

    @property
    def run(self) -> Owner | None:
        """The owner, if it recorded the contents and the checksums of the samples."""
        return self.owner if self.owner and self.owner.run else None

    @property
    def is_appended_to(self) -> bool:
        if self.run:
            return any(self.arrays[name].shape != array.shape for name, array in self.written.arrays.items())
        index = self.written.arrays.get("sample")
        return index is not None and index.shape != index.chunk_shape

    @property
    def promises_every_chunk(self) -> bool:
        """Whether xarray, which leaves out a chunk that holds only the fill value, never wrote to this store."""
        return self.owner is not None and not self.added and not self.is_appended_to


def is_plain_name(name: Any) -> bool:
    """Say whether an array's name can be a folder's on any storage, and leads nowhere else."""
    is_plain = isinstance(name, str) and re.fullmatch(r"\w([\w .+-]*[\w+-])?", name)
    return bool(is_plain) and name.casefold() not in (OWN_FOLDER, METADATA)


def parse_root(location: Location, data: bytes) -> Root:
    try:
        group = json.loads(data)
        consolidated = group.get("consolidated_metadata")
        nodes = consolidated["metadata"] if consolidated else _listed_nodes(location)
        arrays = {
            name: StoredArray(name, node)
            for name, node in nodes.items()
            if node["node_type"] == "array" and "/" not in name
        }
        for array in arrays.values():
            _check_describes_chunks(array)
        return Root(data, dict(group.get("attributes", {})), arrays, bool(consolidated))
    except (ValueError, KeyError, AttributeError, TypeError, ZeroDivisionError):
        raise _damaged_object(location, ROOT_KEY) from None


def _listed_nodes(location: Location) -> dict[str, Any]:
    found = {name: location.read(f"{name}/{METADATA}") for name in location.names()}
    return {name: json.loads(text) for name, text in found.items() if text}


def _check_describes_chunks(array: StoredArray) -> None:
    """Raise what any later use of damaged metadata would."""
    if array.name.strip(".") == "" or "\\" in array.name or not array.codecs:
        raise ValueError(array.name)
    array.key(next(array.indices(), ()))


def take_snapshot(location: Location, read: Read | None = None) -> Snapshot:
    """Read a store's description. Refuse what is not a finished store."""
    location = location.with_landmark(ROOT_KEY)
    read = read or location.read
    mark = read(OWNER_KEY)
    owner = parse_owner(mark, location) if mark else None
    if (root_data := read(ROOT_KEY)) is None:
        raise _unfinished(location, owner) if owner else _no_store(location)
    root = parse_root(location, root_data)
    if "format_version" in root.attrs:
        _check_format(root.attrs["format_version"], location)
    if owner is None:
        _check_is_a_dataset(location, root)
        return Snapshot(location, None, root, Contents())
    if not owner.run:
        return Snapshot(location, owner, root, _contents_of_format_1(owner, root))
    written = _read_contents(location, owner, read)
    return Snapshot(location, owner, root, written, _is_outdated(location, root, written))


def _no_store(location: Location) -> StoreError:
    return StoreError(
        f"There is no chanest_xr store at {location}. `chanest generate` and `chanest import` make stores, "
        "and `chanest list` names the pipelines."
    )


def _unfinished(location: Location, owner: Owner, lacks: str = "") -> StoreError:
    return StoreError(
        f"{location} is unfinished{lacks}. If nothing is writing it now, finish it by running the same "
        f"{_FINISHED_BY.get(owner.kind, 'command')} again."
    )


def _check_is_a_dataset(location: Location, root: Root) -> None:
    if "format_version" not in root.attrs and not {"h_input", "h_true"} <= root.arrays.keys():
        raise StoreError(f"{location} is a Zarr store, but not one of chanest_xr: it has no h_input and h_true.")


def _read_contents(location: Location, owner: Owner, read: Read) -> Contents:
    data = read(owner.contents_key)
    if data is None:
        raise _unfinished(location, owner, f", or has lost {owner.contents_key}")
    if (written := parse_contents(data)) is None:
        raise _damaged_object(location, owner.contents_key)
    return written


def _is_outdated(location: Location, root: Root, written: Contents) -> bool:
    """Say whether the root is still that of the store before. Refuse one that differs in any other way."""
    index = root.arrays.get("sample")
    if index and index.has_usual_keys != written.arrays["sample"].has_usual_keys:
        return True
    for name, array in written.arrays.items():
        if name not in root.arrays or not root.arrays[name].continues(array):
            raise StoreError(
                f"{location / ROOT_KEY} no longer describes {name} as it was written: it is damaged, or another "
                "program changed the array. Restore it from a copy."
            )
    return False


def _contents_of_format_1(owner: Owner, root: Root) -> Contents:
    arrays = {
        name: array for name, array in root.arrays.items() if name in FIELDS and array.codecs in _CODECS_OF_FORMAT_1
    }
    if "format_version" in root.attrs:
        return Contents({}, arrays)
    # xarray replaced the attributes when it added a variable.
    source = "simulated" if owner.kind == "generated" else owner.kind
    return Contents(
        {"name": owner.name, "source": source, "fingerprint": owner.identity[:16], "format_version": 1}, arrays
    )
