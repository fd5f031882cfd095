"""This module finds the runs that have ended or will be late, from their records."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.summary import Summary, summary_in, summary_of, unreadable
from spotwake.parallel import in_parallel
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.storage import paths
from spotwake.storage.blobs import Blob, MissingBlobError
from spotwake.storage.records.runs import SWEEP, Runs, UnknownRunError
from spotwake_controller.notifying.message import EventKind


@dataclass(frozen=True)
class RunEvent:
    """A run event says that one run has ended, or that it will be late."""

    kind: EventKind
    key: str
    """The key is the same for every controller that finds this event."""
    run: Summary
    sweep: str | None
    late_seconds: float | None = None


@dataclass(frozen=True)
class Listing:
    """This is what one listing of the records shows."""

    endings: list[RunEvent]
    unfinished: dict[str, str | None]
    """This maps each unfinished run to its sweep."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:20]


def list_records(runs: Runs, since: datetime) -> Listing:
    """List the unfinished runs, and the endings since the given time, oldest first."""
    endings, unfinished = [], {}
    for blob in runs.blobs.each(paths.RECORDS):
        run = summary_in(blob.metadata)
        if not run and blob.modified >= since:
            run = _from_the_record(runs, blob)
        if run and run.state in ("queued", "running"):
            unfinished[run.id] = _sweep_of(runs, blob)
        elif run and run.changed >= since:
            key = key_of("ended", run.id, run.changed.timestamp())
            endings.append(RunEvent("ended", key, run, _sweep_of(runs, blob)))
    return Listing(sorted(endings, key=lambda event: event.run.changed), unfinished)


def seconds_late(facts: DeadlineFacts, at: datetime) -> float:
    """Return how late the run will end, or if its length is unknown, how overdue it is now."""
    budget = facts.budget([], at)
    return -(budget.until_the_deadline if budget.slack is None else budget.slack)


def of_late_runs(runs: Runs, late: Mapping[str, DeadlineFacts], at: datetime) -> list[RunEvent]:
    def read(run_id: str) -> RunEvent | None:
        with suppress(SpotwakeError):
            run, seen = runs.read(run_id), late[run_id]
            if not run.finished and run.deadline == seen.deadline:
                key = key_of("late", run.id, run.submitted.timestamp(), run.round)
                return RunEvent("late", key, summary_of(run), run.sweep, seconds_late(seen, at))
        return None

    return list(filter(None, in_parallel(read, late)))


def _sweep_of(runs: Runs, blob: Blob) -> str | None:
    """Return the id of a record's sweep, reading the record only if its metadata does not say."""
    run_id = paths.run_of_record(blob.name)
    if SWEEP in blob.metadata:
        return blob.metadata[SWEEP].strip("-") or None
    if re.search(r"-\d+$", run_id):
        with suppress(SpotwakeError):
            return runs.read(run_id, known={}).sweep
    return None


def _from_the_record(runs: Runs, blob: Blob) -> Summary | None:
    """Summarize a record that has no summary, as when a worker failed a run it could not parse."""
    run_id = paths.run_of_record(blob.name)
    try:
        return summary_of(runs.read(run_id))
    except UnknownRunError:
        return None
    except SpotwakeError as error:
        failed = unreadable(run_id, blob.modified, str(error)).model_copy(
            update={"state": "failed"}
        )
    with suppress(SpotwakeError, MissingBlobError):
        match versions.load(runs.blobs.read(blob.name), blob.name):
            case {"state": "failed"}:
                return failed
    return None
