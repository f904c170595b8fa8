"""Writes a store that can be made again from its recipe, and keeps the chunks that are already there."""

import json
from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr

from chanest_xr.errors import StoreError
from chanest_xr.fields import FIELDS
from chanest_xr.progress import Progress
from chanest_xr.store import claims
from chanest_xr.store.arrays import Tensor
from chanest_xr.store.chunks import FOREIGN, damaged_chunk
from chanest_xr.store.claims import Claim
from chanest_xr.store.inventory import checked_small_chunk, sample_checksums, small_object_checks
from chanest_xr.store.location import Location, require_space
from chanest_xr.store.snapshot import (
    ROOT_KEY,
    Contents,
    Owner,
    Root,
    Snapshot,
    parse_contents,
    parse_root,
    take_snapshot,
)
from chanest_xr.store.writer import Record, StoreWriter, bytes_needed, lazy_columns, plan_tensors

_START_AGAIN = "Restore it from a copy, or start again with --overwrite (overwrite=True in Python)."


def write_resumably(dataset: xr.Dataset, location: Location, overwrite: bool, progress: Progress) -> None:
    """Write a recipe's lazy Dataset. Anything else that is in its place is refused before a byte is written."""
    fingerprint = dataset.attrs["fingerprint"]
    # Runs of one recipe share their records, so that each can go on with another's chunks.
    owner = Owner("generated", dataset.attrs["name"], identity=fingerprint, run=fingerprint)
    tensors = plan_tensors(dataset)
    _check_may_take(location, claims.find_owner(location), owner, overwrite)
    if location.local_path:
        sizes = location.sizes()
        require_space(location, bytes_needed(tensors) - sum(sizes[key] for key in claims.chunks_among(sizes)))
    location = location.patient()
    with claims.locked(location):
        found = claims.mark_or_find(location, owner)
        _check_may_take(location, found, owner, overwrite)
        is_finished = location.read(ROOT_KEY) is not None
        if is_finished and found != owner and not overwrite:
            return _check_has_its_chunks(take_snapshot(location))
        # An unfinished run of this recipe goes on, even with `overwrite`.
        claim = claims.take(location, owner, afresh=found != owner or (is_finished and overwrite))
        record = location.read(owner.contents_key)
        if written := parse_contents(record):
            _mend(claim, written, dataset, progress)
        else:
            _check_nothing_was_added(location, tensors)
            writer = StoreWriter(claim, tensors, yields_to_twin=record is None)
            _finish(writer, dataset, writer.kept_records(), progress)
        claim.tidy()


def _check_may_take(location: Location, found: Owner | None, owner: Owner, overwrite: bool) -> None:
    if found and not overwrite and (found.kind, found.name, found.identity) != (owner.kind, owner.name, owner.identity):
        made = (
            "with another recipe, or an earlier version of this one" if found.kind == owner.kind else "from other data"
        )
        raise claims.occupied_error(location, found, made)


def _check_has_its_chunks(snapshot: Snapshot) -> None:
    """A finished store of an earlier format is left as it is."""
    sizes = snapshot.location.sizes()
    for tensor in snapshot.written.tensors.values():
        if not all(tensor.has_chunk(number, sizes) for number in range(tensor.chunk_count)):
            raise StoreError(f"{snapshot.location} has lost a chunk, and its format is too old to mend. {_START_AGAIN}")


def _finish(
    writer: StoreWriter,
    dataset: xr.Dataset,
    done: Mapping[int, Record],
    progress: Progress,
    earlier: Snapshot | None = None,
) -> None:
    records = writer.write_tensors(dataset, done, progress)
    claim = writer.claim
    of_twin = parse_contents(claim.location.read(claim.owner.contents_key)) if writer.yields_to_twin else None
    writer.write_root(of_twin or writer.write_contents(dataset, records), earlier)


def _not_ours_to_mend(location: Location) -> StoreError:
    return StoreError(
        f"{location} is damaged, and another program has added to it, which making it again would lose. {_START_AGAIN}"
    )


def _check_nothing_was_added(location: Location, tensors: Mapping[str, Tensor]) -> None:
    """Without our own record, a store is written anew. That must cost nobody's variables or samples."""
    if (data := location.read(ROOT_KEY)) is None:
        return
    arrays = parse_root(location, data).arrays
    is_resized = any(name in arrays and arrays[name].shape != tensor.shape for name, tensor in tensors.items())
    if is_resized or not arrays.keys() <= FIELDS.keys():
        raise _not_ours_to_mend(location)


def _mend(claim: Claim, written: Contents, dataset: xr.Dataset, progress: Progress) -> None:
    """Make again what is missing or broken in a store whose contents were recorded."""
    location = claim.location
    writer = StoreWriter(claim, written.tensors)
    has_root = _has_readable_root(location)
    snapshot = (
        take_snapshot(location) if has_root else Snapshot(location, claim.owner, Root(b"", {}, {}, True), written)
    )
    columns = lazy_columns(dataset)

    remade = writer.kept_records()  # An earlier mending made these chunks, and was stopped.
    original = _without(_recorded_chunks(writer, snapshot, columns), remade)
    if snapshot.is_appended_to:
        original = _without(original, [len(writer.chunk_rows) - 1])  # Appending fills the last chunk's padding.
    lost = writer.problems(original)
    problems = _small_object_problems(snapshot) | {key: what for chunk in lost.values() for key, what in chunk.items()}
    _refuse_others_work(snapshot, problems)

    is_whole = has_root and not problems and not remade
    if not is_whole and not snapshot.is_appended_to:
        usable = {number: record for number, record in original.items() if record.keys() >= set(columns)}
        _finish(writer, dataset, _without(usable, lost) | remade, progress, snapshot)


def _without(records: Mapping[int, Record], numbers: Collection[int]) -> dict[int, Record]:
    return {number: record for number, record in records.items() if number not in numbers}


def _has_readable_root(location: Location) -> bool:
    try:
        return isinstance(json.loads(location.read(ROOT_KEY) or b""), dict)
    except ValueError:
        return False


def _recorded_chunks(writer: StoreWriter, snapshot: Snapshot, names: Collection[str]) -> dict[int, Record]:
    """Return the chunks' checksums and named columns, as far as the store's sound objects still give them."""
    columns: dict[str, np.ndarray] | None = sample_checksums(snapshot)
    if columns is None:
        return {}
    for array in filter(None, map(snapshot.written.arrays.get, names)):
        values, _ = checked_small_chunk(snapshot, array.name, (0,), snapshot.location.read(array.key((0,))))
        if values is not None:
            columns[array.name] = values
    by_chunk = enumerate(writer.chunk_rows)
    return {number: {name: column[rows] for name, column in columns.items()} for number, rows in by_chunk}


def _small_object_problems(snapshot: Snapshot) -> dict[str, str]:
    checks = small_object_checks(snapshot)
    objects = snapshot.location.read_all(checks)
    return {key: problem for key, check in checks.items() if (problem := check(objects[key]))}


def _refuse_others_work(snapshot: Snapshot, problems: Mapping[str, str]) -> None:
    """A sound object with other values may be somebody's work, and so are appended samples."""
    for key, problem in problems.items():
        if problem == FOREIGN:
            raise damaged_chunk(snapshot.location, key, FOREIGN)
    if problems and snapshot.is_appended_to:
        raise _not_ours_to_mend(snapshot.location)
