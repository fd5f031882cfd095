"""Which runs may go, and the one write that deletes each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from spotwake.errors import SpotwakeError
from spotwake.model import record
from spotwake.model.summary import summary_in
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.deletion import garbage
from spotwake.storage.deletion.inventory import Inventory, Item
from spotwake.storage.records.runs import DELETED, Runs
from spotwake.validation import some_of

_FINISHED = ("succeeded", "failed", "cancelled")
_SUBMITTING = timedelta(hours=1)

Choose = Callable[[Mapping[str, Item]], list[Item]]


@dataclass(frozen=True)
class Deletion:
    """What was deleted."""

    runs: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Why each of the other runs that were named is still there."""
    freed: int = 0
    """In bytes."""
    warnings: list[str] = field(default_factory=list)


def delete(blobs: Blobs, choose: Choose) -> Deletion:
    """Delete those of the chosen runs that have finished, and that no other run needs."""
    inventory = Inventory(blobs)
    chosen = choose(inventory.look())
    # A second look, since a run that needs one of them either shows here, or touches it later.
    gone, kept = _in_order(blobs, chosen, inventory.look(), partial(_bury, blobs))
    freed, warnings = garbage.collect(blobs, inventory) if gone else (0, [])
    return Deletion(gone, kept, freed, warnings)


def preview(blobs: Blobs, choose: Choose) -> Deletion:
    """Return the runs that `delete` would delete and keep."""
    items = Inventory(blobs).look()
    return Deletion(*_in_order(blobs, choose(items), items, lambda _: True))


def expire(blobs: Blobs, retention: timedelta) -> Deletion:
    """Delete the runs that finished longer ago than this, and finish interrupted deletions."""
    limit = blobs.clock.now() - retention

    def is_due(item: Item) -> bool:
        if item.was_never_queued and item.request:
            return item.request.modified < limit
        has_ended = item.state in _FINISHED and item.changed and item.changed < limit
        return item.is_deleted or bool(has_ended)

    # Most times nothing is due, which a listing shows without reading every request.
    listed = {paths.run_of_record(blob.name): blob.metadata for blob in blobs.each(paths.RECORDS)}
    summaries = map(summary_in, listed.values())
    is_current = (
        each and (each.state not in _FINISHED or each.changed >= limit) for each in summaries
    )
    if all(is_current) and listed.keys() >= set(
        map(paths.run_of_record, blobs.names(paths.REQUESTS))
    ):
        return Deletion()
    return delete(blobs, lambda items: list(filter(is_due, items.values())))


def _in_order(
    blobs: Blobs, chosen: Collection[Item], items: Mapping[str, Item], bury: Callable[[Item], bool]
) -> tuple[list[str], dict[str, str]]:
    """A run goes only after those that need it, since any of them may be retried meanwhile."""
    kept = {
        item.id: f"it is {item.state}. Cancel it first"
        for item in chosen
        if item.state not in (*_FINISHED, None)
    }
    lately = blobs.clock.now() - _SUBMITTING
    for item in chosen:
        if item.was_never_queued and item.request and item.request.modified > lately:
            kept[item.id] = "it may still be on its way into the queue. Try again in an hour"
    waiting, gone = [item for item in chosen if item.id not in kept], set[str]()
    needers = _needers(blobs, {item.id for item in waiting if not item.is_deleted}, items)
    while ready := [item for item in waiting if needers[item.id] <= gone]:
        for item, is_buried in zip(ready, many_at_once(bury, ready), strict=True):
            if is_buried:
                gone.add(item.id)
            else:
                kept[item.id] = "it was retried or used just now. Try again"
        waiting = [item for item in waiting if item.id not in gone and item.id not in kept]
    for item in waiting:
        others = [
            f"{other} (whose `submit` broke off)" if items[other].was_never_queued else other
            for other in sorted(needers[item.id] - gone)
        ]
        kept[item.id] = (
            f"it is needed by {some_of(others)}. Let that succeed first, or delete it too"
        )
    return sorted(gone), dict(sorted(kept.items()))


def _needers(blobs: Blobs, ids: set[str], items: Mapping[str, Item]) -> dict[str, set[str]]:
    """A run that has failed or was cancelled counts, since it can be retried."""

    def needed_by(item: Item) -> frozenset[str]:
        assert item.needs
        awaits = item.needs.awaits & ids
        if awaits:
            with suppress(SpotwakeError):
                awaits &= frozenset(Runs(blobs).read(item.id).awaits)
        return awaits | item.needs.reads & ids

    open_ones = [
        item
        for item in items.values()
        if item.needs and item.state != "succeeded" and not item.is_deleted
    ]
    needers = defaultdict[str, set[str]](set)
    for item, needed in zip(open_ones, many_at_once(needed_by, open_ones), strict=True):
        for other in needed:
            needers[other].add(item.id)
    return needers


def _bury(blobs: Blobs, item: Item) -> bool:
    """Put a tombstone in the record's place, unless that has changed since it was chosen."""
    if item.is_deleted:
        return True
    name, tombstone, metadata = paths.record(item.id), record.tombstone(item.id), {DELETED: "yes"}
    with suppress(MissingBlobError):
        if item.record and blobs.replace(name, tombstone, item.record.etag, metadata):
            return True
    if not item.record and blobs.create(name, tombstone, metadata):
        return True
    return Runs(blobs).is_gone(item.id)  # by another deletion, or the reply was lost
