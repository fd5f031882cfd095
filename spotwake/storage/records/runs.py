"""This module stores the runs' records. Each write is conditional, so no writer undoes another."""

import json
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from azure.core.exceptions import ResourceModifiedError

from spotwake.errors import SpotwakeError
from spotwake.model import liveness, transitions
from spotwake.model.formats import record
from spotwake.model.liveness import Heartbeat
from spotwake.model.run import Run
from spotwake.model.summary import summary_of
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.records import cancellations, heartbeats, indexes, unfinished
from spotwake.storage.records.cancellations import Cancellation, Cancellations

_WRITE_TRIES = 20
_JITTER_SECONDS = 0.01
DELETED = "deleted"
"""A tombstone has this key in its metadata, so that a listing shows it."""
SWEEP = "sweep"
"""A record's metadata has the id of its sweep under this key, or else a hyphen."""

Heartbeats = Mapping[str, Heartbeat]


class UnknownRunError(SpotwakeError):
    """No run has this id."""


def no_such_run(run_id: str) -> UnknownRunError:
    return UnknownRunError(
        f"There is no run {run_id}. Check the id with `spotwake list`, and that this is the stack "
        "it was sent to."
    )


class Runs:
    """A run is accepted, then its message is sent, and only then does it get a record.

    So no record waits for a message that was never sent, unless it says that it is held.
    """

    def __init__(self, blobs: Blobs, cancelled: Cancellations | None = None) -> None:
        """A caller that reads many runs gives `cancelled`, which is otherwise read for each run."""
        self.blobs, self._cancelled = blobs, cancelled

    def accept(self, run: Run) -> tuple[Run, bool]:
        """Reserve the run's id. Return the run as first accepted, and whether it has a record."""
        if self.blobs.create(paths.accepted(run.id), _readable(record.encode(run), run)):
            return run, False
        # In this order, or a run that was deleted in between would seem never to have been queued.
        has_record = self.has_record(run.id)
        return self._read(paths.accepted(run.id), run.id)[0], has_record

    def is_gone(self, run_id: str) -> bool:
        """Return whether the run was deleted or never existed, and so will never get a record."""
        for name in (paths.record(run_id), paths.accepted(run_id)):
            with suppress(MissingBlobError):
                return DELETED in self.blobs.describe(name).metadata
        return True

    def as_accepted(self, run_id: str) -> Run | None:
        """Return the run as it was first accepted, if its id is taken."""
        name = paths.accepted(run_id)
        return self._read(name, run_id)[0] if self.blobs.exists(name) else None

    def has_record(self, run_id: str) -> bool:
        return self.blobs.exists(paths.record(run_id))

    def open(self, accepted: Run) -> Run:
        """Give a run its record, unless it has one, and return the record."""
        indexes.add_to_newest(self.blobs, accepted)
        data = _readable(record.encode(accepted), accepted)
        if not self.blobs.create(paths.record(accepted.id), data, _metadata_of(accepted)):
            return self.read(accepted.id)
        unfinished.add(self.blobs, accepted)
        return accepted

    def read_or_open(self, run_id: str) -> Run:
        """Read a run for whoever holds its message, which proves that the message was sent."""
        try:
            return self.read(run_id)
        except UnknownRunError:
            return self.open(self._read(paths.accepted(run_id), run_id)[0])

    def read(self, run_id: str, *, known: Heartbeats | None = None) -> Run:
        """Return the run, with its workers' heartbeats and any pending cancellation applied.

        If `known` is given, those heartbeats are used, and the stored ones are not listed.
        """
        run = self._read(paths.record(run_id), run_id)[0]
        self._apply_heartbeats(run, known)
        self._apply_cancellations(run)
        return run

    def delete_unseated_heartbeats(self, run_id: str) -> None:
        """Delete the heartbeats of the workers that have left the run, or were replaced."""
        # In this order, since a worker is in the record before it writes its first heartbeat.
        names = set(self.blobs.names(paths.heartbeats(run_id)))
        seats = self.read(run_id, known={}).seats if names else []
        for name in sorted(names - {paths.heartbeat(run_id, seat.worker) for seat in seats}):
            self.blobs.delete(name)

    def record_cancellations(self) -> None:
        """Write the records of the runs that were cancelled together."""
        known = cancellations.read(self.blobs)
        runs = Runs(self.blobs, known)

        def write(run_id: str) -> None:
            with suppress(SpotwakeError):  # it is gone or damaged
                runs.update(run_id, known.apply_to)

        def forget_them(pending: dict[str, Cancellation]) -> None:
            for run_id, _ in known.runs.items() & pending.items():
                del pending[run_id]

        if known.runs:
            in_parallel(write, known.runs)
            cancellations.update(self.blobs, forget_them)

    def update(
        self,
        run_id: str,
        change: Callable[[Run], None],
        seen: tuple[Run, str] | None = None,
        *,
        known: Heartbeats | None = None,
    ) -> Run:
        """Apply `change` to the current record, and write it only if nobody else wrote first.

        `change` can run more than once, even on its own result when a reply was lost.
        `seen` is the run and its ETag, which spare the first read. That run is changed in place.
        Nothing is written if `change` changes nothing, however new the heartbeats are.
        """
        name = paths.record(run_id)
        for lost_races in range(_WRITE_TRIES):
            if lost_races > 1:  # a large group's members would go on colliding in step
                time.sleep(random.uniform(0, _JITTER_SECONDS * lost_races))
            run, etag = seen if seen and not lost_races else self._read(name, run_id)
            self._apply_heartbeats(run, known)
            before, old_entry = record.encode(run), unfinished.as_metadata(run)
            had_begun = bool(run.this_round)
            self._apply_cancellations(run)
            change(run)
            after, entry = record.encode(run), unfinished.as_metadata(run)
            if after == before and seen and not lost_races:
                continue  # only a write shows whether what was seen is still true
            if after == before or self._replace(name, _readable(after, run), etag, run):
                if run.this_round and not had_begun:
                    unfinished.note_a_start(self.blobs, run)
                if run.finished or entry != old_entry:
                    unfinished.update(self.blobs, run)
                return run
        raise ResourceModifiedError(f"The record of {run_id} changed {_WRITE_TRIES} times in a row")

    def fail_unreadable(self, run_id: str, message: int, reason: str) -> None:
        """Fail a run that this release cannot parse, and whose message it is about to drop."""
        name, has_record = paths.record(run_id), self.has_record(run_id)
        data, etag = self.blobs.read_with_etag(name if has_record else paths.accepted(run_id))
        with suppress(ValueError, RecursionError):
            document = json.loads(data)
            if transitions.fail_unreadable(document, message, reason):
                failed = json.dumps(document).encode()
                if has_record:
                    self.blobs.replace(name, failed, etag)
                else:
                    self.blobs.create(name, failed)

    @property
    def _impatient(self) -> Blobs:
        return self.blobs.with_short_timeouts()

    def _apply_heartbeats(self, run: Run, known: Heartbeats | None) -> None:
        if run.seats:
            liveness.apply(run, heartbeats.read(self.blobs, run.id) if known is None else known)

    def _apply_cancellations(self, run: Run) -> None:
        if run.sweep and run.state == "queued":
            (self._cancelled or cancellations.read(self._impatient)).apply_to(run)

    def _replace(self, name: str, data: bytes, etag: str, run: Run) -> bool:
        with suppress(MissingBlobError):  # it has been deleted, as the next read explains
            return self._impatient.replace(name, data, etag, _metadata_of(run))
        return False

    def _read(self, name: str, run_id: str) -> tuple[Run, str]:
        try:
            data, etag = self._impatient.read_with_etag(name)
            run = record.decode(data, run_id)
        except MissingBlobError:
            raise no_such_run(run_id) from None
        except record.DeletedRunError as error:
            raise UnknownRunError(str(error)) from None
        if run.id != run_id:  # as when a blob has been copied by hand
            raise SpotwakeError(f"The record of {run_id} is not valid: it is that of {run.id!r}")
        return run, etag


def _metadata_of(run: Run) -> dict[str, str]:
    return summary_of(run).as_metadata() | unfinished.as_metadata(run) | {SWEEP: run.sweep or "-"}


def _readable(data: bytes, run: Run) -> bytes:
    """Return the bytes of a record once they have been read back, since assignment checks nothing.

    A record that could not be read could never be changed again, nor its checkpoints fetched.
    """
    try:
        record.decode(data, run.id)
    except SpotwakeError as error:
        raise SpotwakeError(f"The change was not stored, since it is faulty. {error}") from None
    return data
