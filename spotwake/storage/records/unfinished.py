"""This index lists the unfinished runs. It can lag, so whoever acts on it asks the record first."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from urllib.parse import quote, unquote

from azure.core.exceptions import AzureError
from pydantic import ValidationError

from spotwake.errors import SpotwakeError
from spotwake.model import migrations
from spotwake.model.formats import record
from spotwake.model.run import Run
from spotwake.model.summary import summary_in
from spotwake.scheduling.order import Entry, entry_of
from spotwake.storage import paths
from spotwake.storage.blobs import Blob, Blobs, MissingBlobError

_ENTRY = "entry"


def as_metadata(run: Run) -> dict[str, str]:
    """Return the run's index entry as metadata. The record has it too, so listings show any lag."""
    if run.finished:
        return {}
    return {_ENTRY: quote(entry_of(run).model_dump_json(exclude_defaults=True), safe='":,{}[]')}


def add(blobs: Blobs, run: Run) -> None:
    """Add a new run to the index, unless a worker has already written its entry."""
    if run.request:
        name = paths.unfinished_entry(run.request.queue, run.id, run.submitted)
        with suppress(AzureError):
            blobs.create(name, b"", as_metadata(run))


def update(blobs: Blobs, run: Run) -> None:
    if not run.request:
        return
    name = paths.unfinished_entry(run.request.queue, run.id, run.submitted)
    with suppress(AzureError):
        if run.finished:
            blobs.delete(name)
        else:
            blobs.write(name, b"", as_metadata(run))


def of_queue(blobs: Blobs, queue: str, limit: int | None = None) -> dict[str, Entry]:
    """Return the queue's runs, oldest first."""
    listed = _listed(blobs, paths.unfinished(queue), limit)
    return {paths.run_of_entry(blob.name): _entry_in(blob) for blob in listed}


def by_queue(blobs: Blobs) -> dict[str, dict[str, Entry]]:
    found: dict[str, dict[str, Entry]] = {}
    for blob in _listed(blobs, paths.UNFINISHED):
        runs = found.setdefault(paths.queue_of_entry(blob.name), {})
        runs[paths.run_of_entry(blob.name)] = _entry_in(blob)
    return found


def note_a_start(blobs: Blobs, run: Run) -> None:
    """Store when the owner last had a run begin, since a finished run leaves no entry to say so."""
    if run.request:
        owner = entry_of(run).owner
        said = {"owner": f"-{quote(owner)}", "at": run.changed.isoformat()}
        with suppress(AzureError):
            blobs.write(paths.last_start(run.request.queue, owner), b"", said)


def last_starts(blobs: Blobs, queue: str, entries: Mapping[str, Entry]) -> dict[str, datetime]:
    """Return when each owner last had a run begin, if the order of these entries depends on it."""
    if len({entry.owner for entry in entries.values() if not entry.has_begun}) < 2:
        return {}
    found = {}
    for blob in blobs.listing(paths.last_starts(queue)):
        with suppress(KeyError, ValueError):  # the owner's next start replaces a damaged one
            found[unquote(blob.metadata["owner"][1:])] = datetime.fromisoformat(blob.metadata["at"])
    return found


def repair(blobs: Blobs) -> int:
    """Bring the index up to the records, and return how many entries were wrong.

    A run that the controller holds has no message, so it would never start without its entry.
    """
    indexed = defaultdict[str, list[Blob]](list)
    for blob in _listed(blobs, paths.UNFINISHED):
        indexed[paths.run_of_entry(blob.name)].append(blob)
    repaired = 0
    for stored in blobs.each(paths.RECORDS):
        run_id = paths.run_of_record(stored.name)
        entries, summary = indexed.pop(run_id, []), summary_in(stored.metadata)
        for left in [
            e for e in entries if summary and paths.queue_of_entry(e.name) != str(summary.queue)
        ]:
            blobs.delete(left.name)  # the run has been moved to another queue
            entries.remove(left)
            repaired += 1
        if _differ(stored, next(iter(entries), None)):
            with suppress(SpotwakeError, MissingBlobError):
                update(blobs, record.decode(blobs.read(stored.name), run_id))
                repaired += 1
    for orphan in chain(*indexed.values()):  # a run gets its record before its entry
        blobs.delete(orphan.name)
    return repaired + len(indexed)


def _listed(blobs: Blobs, prefix: str, limit: int | None = None) -> list[Blob]:
    return [blob for blob in blobs.listing(prefix, limit) if paths.is_an_index_entry(blob.name)]


def _differ(stored: Blob, indexed: Blob | None) -> bool:
    summary = summary_in(stored.metadata)
    if summary and summary.state not in ("queued", "running"):
        return indexed is not None
    if not indexed or _ENTRY not in indexed.metadata:
        return True
    if _ENTRY in stored.metadata:
        return stored.metadata[_ENTRY] != indexed.metadata[_ENTRY]
    return indexed.modified < stored.modified  # the record has no entry to compare with


def _entry_in(blob: Blob) -> Entry:
    with suppress(ValidationError):
        return Entry.model_validate_json(unquote(blob.metadata.get(_ENTRY, "")))
    since = blob.modified
    with suppress(ValueError):
        since = paths.submission_of_entry(blob.name)
    return Entry(since=since, **migrations.index_entry(blob.metadata))
