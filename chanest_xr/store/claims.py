"""The right to write a store, and to delete from it.

A disk has a lock. Object storage has none, so another run may take the store over at any moment. A run therefore only
creates objects, unless it has left a notice and then seen that the store is still its own. The run that takes over
waits for such notices to go, so no late request of the loser can reach the winner's objects.
"""

import re
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from chanest_xr.errors import StoreError
from chanest_xr.fields import FIELDS
from chanest_xr.store.arrays import METADATA
from chanest_xr.store.backends import PARTIAL_SUFFIX, Data, Parts
from chanest_xr.store.location import Location, UnansweredDelete
from chanest_xr.store.snapshot import OWN_FOLDER, OWNER_KEY, ROOT_KEY, Owner, read_owner

REPLACEMENT_KEY = f"{OWN_FOLDER}/replacement.json"
"""Names the run that is writing a store beside the owner's, to take its place."""
PROGRESS_FOLDER = f"{OWN_FOLDER}/progress"
PATIENCE_S = 30.0
"""How long a run waits for another's notice to go."""

_NOTICES = f"{OWN_FOLDER}/notices"
_NOTICE_LIFE_S = 15 * 60
"""S3 refuses a request that was signed longer ago than this."""
_LOCK_KEY = f"{OWN_FOLDER}/lock"
_CLEARING = "clearing"
_DELETES_PER_CHECK = 64
_BEGUN = re.compile(rf"{OWN_FOLDER}/\w+/begun/([^/]+)")
_PARTIAL = rf"(.*/)?\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}"
_LEFTOVER = re.compile(rf"{PROGRESS_FOLDER}/\d+(\.\w+)?|{_BEGUN.pattern}|{_PARTIAL}")
_RECORD = re.compile(rf"{OWN_FOLDER}/\w+/(contents\.json|checksums|{_CLEARING})")
_CHUNK = re.compile(r"([^/]+)/(c([/.]\d+)*|\d+([/.]\d+)*)")


def _array_names(keys: Collection[str]) -> set[str]:
    """Return the folders that hold arrays, finished or not. A Zarr group inside the store is not ours to touch."""
    described = [key.split("/") for key in keys if key.endswith(f"/{METADATA}")]
    groups = {parts[0] for parts in described if len(parts) > 2}
    begun = {match[1] for match in map(_BEGUN.fullmatch, keys) if match}
    return ({*FIELDS, *begun} | {parts[0] for parts in described}) - groups


def chunks_among(keys: Collection[str]) -> list[str]:
    names = _array_names(keys)
    return [key for key in keys if (match := _CHUNK.fullmatch(key)) and match[1] in names]


def _descriptions_among(keys: Collection[str]) -> list[str]:
    metadata = {f"{name}/{METADATA}" for name in _array_names(keys)}
    return [key for key in keys if key in metadata or _RECORD.fullmatch(key) or _LEFTOVER.fullmatch(key)]


@dataclass(frozen=True)
class Claim:
    """It is small and holds no connection, so every task gets a copy."""

    location: Location
    owner: Owner
    mark: str = OWNER_KEY
    """The object that names us for as long as we may write."""

    def check(self) -> None:
        if read_owner(self.location, self.mark) == self.owner:
            return
        if read_owner(self.location) is None:
            raise StoreError(
                f"A worker cannot see {self.location}: it was deleted, or the workers do not share that path "
                "with the client. On a cluster, write to a shared file system or to object storage."
            )
        raise StoreError(f"Another run replaced {self.location} while this one was writing it.")

    @contextmanager
    def altering(self) -> Iterator[None]:
        """Replace or delete objects only inside this. Either we see a new owner here, or that one sees our notice."""
        # On a disk no request is ever on its way.
        notices = [] if self.location.local_path else [f"{_NOTICES}/{int(time.time())}.{uuid.uuid4().hex}"]
        try:
            for notice in notices:
                self.location.write(notice, b"A run is replacing or deleting objects.\n")
            self.check()
            yield
        except UnansweredDelete:
            notices.clear()  # The notice stays until it expires.
            raise
        finally:
            self.location.delete(notices)

    def put(self, key: str, data: Data | Parts, unless: str | None = None) -> None:
        """Write an object. One that is already there stays if the object `unless` exists."""
        if not self.location.write_new(key, data):
            with self.altering():
                if unless is None or self.location.read(unless) is None:
                    self.location.write(key, data)

    def begin(self, names: Iterable[str]) -> None:
        """Note which folders will hold arrays, so that `erase` finds their chunks if this run is killed."""
        for name in set(names) - FIELDS.keys():
            self.put(self.owner.key(f"begun/{name}"), b"unfinished\n")

    def delete(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        for start in range(0, len(keys), _DELETES_PER_CHECK):
            self.check()
            self.location.delete(keys[start : start + _DELETES_PER_CHECK])

    def erase(self, keep: Collection[str] = ()) -> None:
        """Delete every array and record but those to keep. Files that a user put beside them stay."""
        keys = self.location.sizes()
        # The descriptions go last, since after an interruption they tell which folders are arrays.
        for doomed in (chunks_among(keys), _descriptions_among(keys)):
            self.delete(key for key in doomed if key not in keep)

    def tidy(self) -> None:
        """Delete progress records and partial files. No finished store needs one, so this needs no notice."""
        self.delete(filter(_LEFTOVER.fullmatch, self.location.sizes()))


def _notices(location: Location) -> set[str]:
    names = [name for name in (location / _NOTICES).names() if re.fullmatch(r"\d+\.\w+", name)]
    return {name for name in names if time.time() < int(name.partition(".")[0]) + _NOTICE_LIFE_S}


def wait_for_others(location: Location) -> None:
    """Wait until what other runs are replacing or deleting now is done."""
    deadline = time.monotonic() + PATIENCE_S
    notices = _notices(location)
    while notices:
        if time.monotonic() > deadline:
            raise StoreError(
                f"Another run is deleting or replacing objects of {location}. Run this again when it has stopped. "
                f"If it was killed or timed out, wait 15 minutes, or delete {location / _NOTICES}."
            )
        time.sleep(0.2)
        notices &= _notices(location)


def find_owner(location: Location) -> Owner | None:
    """Return the owner of a place that we may write, or None if it is free. Refuse all others."""
    names = location.names()
    found = read_owner(location) if OWN_FOLDER in names else None
    if found and found.kind == "release":
        raise StoreError(f"{location} is a published release, which never changes. Choose another path.")
    if not found and names and (names != [OWN_FOLDER] or not _holds_only_leftovers(location)):
        raise StoreError(f"{location} exists and is not a chanest_xr store, so it is left alone. Choose another path.")
    return found


def _holds_only_leftovers(location: Location) -> bool:
    """A run that was killed as it began or gave up leaves only its lock, an empty mark, a notice or a partial file."""
    ours = (_LOCK_KEY, OWNER_KEY, _NOTICES)
    return all(key.startswith(ours) or _LEFTOVER.fullmatch(key) for key in location.sizes())


def occupied_error(location: Location, found: Owner, made: str) -> StoreError:
    return StoreError(
        f"{location} already holds {found.name}, {found.kind} {made}. "
        "Choose another path, or replace it with --overwrite (overwrite=True in Python)."
    )


@contextmanager
def locked(location: Location) -> Iterator[None]:
    """Keep other runs off a local folder. Where the file system has no locks, runs meet as on object storage."""
    wait_for_others(location)
    with ExitStack() as stack:
        if path := location.local_path:
            try:
                stack.enter_context(FileLock(path / _LOCK_KEY, timeout=0))
            except Timeout:
                raise StoreError(f"Another run is writing {location}. Wait for it, or stop it.") from None
            except (OSError, NotImplementedError):
                pass  # If the folder cannot be written at all, the next write says so.
        yield


def mark_or_find(location: Location, owner: Owner) -> Owner:
    """Mark a free place as this owner's. Return whose it then is."""
    if location.write_new(OWNER_KEY, owner.to_bytes()):
        return owner
    if found := find_owner(location):
        return found
    location.write(OWNER_KEY, owner.to_bytes())
    return owner


def take(location: Location, owner: Owner, *, afresh: bool) -> Claim:
    """Claim a place that has a mark, and return once it holds only this owner's objects.

    With `afresh`, the mark is replaced and all else is erased, in that order, so that the old run stops. Without it,
    the mark is already this owner's, and an erasing that was interrupted goes on.
    """
    claim = Claim(location, owner)
    reminder = owner.key(_CLEARING)
    if afresh:
        location.write(reminder, b"What this store held before is being deleted.\n")
        location.write(OWNER_KEY, owner.to_bytes())
    if location.read(reminder):
        with claim.altering():
            if location.read(reminder):  # A second run of the same recipe may have done it by now.
                claim.delete([ROOT_KEY, REPLACEMENT_KEY])
                claim.erase(keep=[reminder])
                claim.delete([reminder])
    wait_for_others(location)
    return claim


def abandon(claim: Claim) -> None:
    """Delete an unfinished store altogether, once it is no longer locked, unless another run has taken it."""
    with claim.altering():
        claim.delete([ROOT_KEY])
        claim.erase()
        claim.delete([OWNER_KEY, _LOCK_KEY])
    if path := claim.location.local_path:
        for folder in [*sorted(path.rglob("*"), reverse=True), path]:
            with suppress(OSError):  # Only empty folders go.
                folder.rmdir()
