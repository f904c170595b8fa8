"""Writes a store that cannot be resumed, such that a failure leaves the place as it was.

S3 cannot rename. So a store that replaces another is written beside it, with Zarr's other spelling of the chunks' keys
wherever the usual one is taken, and takes its place when the owner's mark is written.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import xarray as xr

from chanest_xr.errors import StoreError
from chanest_xr.progress import Progress
from chanest_xr.store import claims
from chanest_xr.store.claims import REPLACEMENT_KEY, Claim
from chanest_xr.store.location import Location, require_space
from chanest_xr.store.snapshot import OWNER_KEY, ROOT_KEY, Contents, Owner, parse_root, take_snapshot
from chanest_xr.store.urls import refuse_case_twins
from chanest_xr.store.writer import StoreWriter, bytes_needed, plan_tensors


def check_may_write(location: Location, overwrite: bool) -> None:
    """Refuse a place that `write_whole` would, before any work is spent."""
    _check_may_replace(location, claims.find_owner(location), overwrite)


def _check_may_replace(location: Location, found: Owner | None, overwrite: bool) -> None:
    """The remains of a save that was killed count as nothing."""
    if found and not overwrite and (found.kind == "generated" or location.read(ROOT_KEY) is not None):
        raise claims.occupied_error(location, found, "from other data")


def write_whole(dataset: xr.Dataset, location: Location, owner: Owner, overwrite: bool, progress: Progress) -> None:
    """Write a store, or else leave the finished store that was there."""
    check_may_write(location, overwrite)
    refuse_case_twins(map(str, dataset.variables), location.names())
    require_space(location, bytes_needed(plan_tensors(dataset)))
    location = location.patient()
    with ExitStack() as on_failure:
        with claims.locked(location):
            found = claims.mark_or_find(location, owner)
            if found != owner:
                _check_may_replace(location, found, overwrite)
            if location.read(ROOT_KEY) is not None:
                _replace(Claim(location, owner, REPLACEMENT_KEY), dataset, progress)
            else:
                on_failure.callback(_try_to, claims.abandon, Claim(location, owner))
                claim = claims.take(location, owner, afresh=found != owner)
                writer, contents = _write_all_but_the_root(claim, dataset, progress)
                writer.write_root(contents)
                claim.tidy()
        on_failure.pop_all()


def _try_to(clean_up: Callable[[Claim], None], claim: Claim) -> None:
    """Cleaning up must not hide the error that called for it, nor wait again for storage that is down."""
    with suppress(StoreError):
        clean_up(replace(claim, location=replace(claim.location, retry_waits_s=())))


def _write_all_but_the_root(
    claim: Claim, dataset: xr.Dataset, progress: Progress, other_keys: Collection[str] = ()
) -> tuple[StoreWriter, Contents]:
    tensors = plan_tensors(dataset)
    tensors |= {name: tensors[name].with_other_keys() for name in tensors.keys() & other_keys}
    writer = StoreWriter(claim, tensors)
    claim.begin(map(str, dataset.variables))
    return writer, writer.write_contents(dataset, writer.write_tensors(dataset, {}, progress), other_keys)


def _replace(claim: Claim, dataset: xr.Dataset, progress: Progress) -> None:
    location = claim.location
    location.write(REPLACEMENT_KEY, claim.owner.to_bytes())
    claims.wait_for_others(location)
    _finish_earlier_switch(claim)
    before = location.sizes()
    try:
        writer, contents = _write_all_but_the_root(claim, dataset, progress, _arrays_with_usual_keys(location))
    except BaseException:
        _try_to(partial(_withdraw, keep=before), claim)
        raise
    _switch(writer, contents)
    keep = {claim.owner.contents_key, claim.owner.table_key}
    for array in contents.arrays.values():
        keep |= {array.metadata_key, *map(array.key, array.indices())}
    _withdraw(claim, keep)


def _finish_earlier_switch(claim: Claim) -> None:
    """A run that was killed as it switched left two stores that can be read. We need the keys of the older one."""
    try:
        snapshot = take_snapshot(claim.location)
    except StoreError:
        return  # Only Zarr can read this store, and it goes by the root.
    if snapshot.is_root_outdated:
        StoreWriter(claim, snapshot.written.tensors).write_root(snapshot.written)


def _arrays_with_usual_keys(location: Location) -> set[str]:
    root = location.read(ROOT_KEY) or b""
    try:
        return {name for name, array in parse_root(location, root).arrays.items() if array.has_usual_keys}
    except StoreError:
        return set()


def _switch(writer: StoreWriter, contents: Contents) -> None:
    """Our reader goes by the mark, and Zarr by the root, so each sees one whole store or the other."""

    def switch() -> None:
        with writer.claim.altering():
            writer.claim.location.write(OWNER_KEY, writer.claim.owner.to_bytes())
            writer.write_root(contents)

    try:
        switch()
    except KeyboardInterrupt:
        switch()
        raise


def _withdraw(claim: Claim, keep: Collection[str]) -> None:
    with claim.altering():
        claim.erase(keep)
        claim.delete([REPLACEMENT_KEY])
