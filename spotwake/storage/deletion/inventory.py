"""Every run that has an accepted request or a record, with what it needs."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from spotwake.errors import SpotwakeError
from spotwake.model import record
from spotwake.model.summary import summary_in
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blob, Blobs, MissingBlobError
from spotwake.storage.deletion.needs import Needs, needs_of
from spotwake.storage.records.runs import DELETED


@dataclass(frozen=True)
class Item:
    """One run, as two listings showed it."""

    id: str
    request: Blob | None
    """A bare message's run has none."""
    record: Blob | None
    """A run has none until it is queued."""
    state: str | None
    """None without a record, or if that is damaged."""
    changed: datetime | None
    sweep: str | None
    needs: Needs | None
    """None if this release cannot tell."""

    @property
    def is_deleted(self) -> bool:
        last_word = self.record or self.request
        return bool(last_word and DELETED in last_word.metadata)

    @property
    def was_never_queued(self) -> bool:
        return not (self.record or self.is_deleted)


class Inventory:
    """Each look lists all runs, and reads only the documents that it has not seen."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._known: dict[tuple[str, str], tuple[str | None, Needs | None]] = {}

    def look(self) -> dict[str, Item]:
        # The requests first: a new run with a deleted one's id must not get its tombstone.
        requests, records = self._listed(paths.REQUESTS), self._listed(paths.RECORDS)
        # A run that was opened just as its request was being deleted has only its record.
        firsts = records | {
            run_id: request
            for run_id, request in requests.items()
            if DELETED not in request.metadata or run_id not in records
        }
        new = [blob for blob in firsts.values() if (blob.name, blob.etag) not in self._known]
        for blob, found in zip(new, many_at_once(self._read, new), strict=True):
            self._known[blob.name, blob.etag] = found
        return {
            run_id: Item(
                run_id,
                requests.get(run_id),
                records.get(run_id),
                *self._state_in(records.get(run_id)),
                *self._known[first.name, first.etag],
            )
            for run_id, first in sorted(firsts.items())
        }

    def _listed(self, prefix: str) -> dict[str, Blob]:
        return {paths.run_of_record(blob.name): blob for blob in self._blobs.listing(prefix)}

    def _read(self, blob: Blob) -> tuple[str | None, Needs | None]:
        run_id = paths.run_of_record(blob.name)
        try:
            data, _ = self._blobs.read_with_etag(blob.name)
        except MissingBlobError:  # another deletion has just finished
            data = record.tombstone(run_id)
        try:
            run = record.decode(data, run_id)
        except SpotwakeError:
            return None, None
        return run.sweep, None if run.unknown_fields else needs_of(run)

    def _state_in(self, blob: Blob | None) -> tuple[str | None, datetime | None]:
        if not blob or DELETED in blob.metadata:
            return None, None
        if summary := summary_in(blob.metadata):
            return summary.state, summary.changed
        # Every format has this field. Copying a blob with another tool can drop its metadata.
        with suppress(MissingBlobError, ValueError, RecursionError, TypeError, KeyError):
            return str(json.loads(self._blobs.read(blob.name))["state"]), blob.modified
        return None, None
