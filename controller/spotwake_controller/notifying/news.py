"""Finding what has happened to runs. The records are asked, since a round can miss a whole run."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.summary import Summary, summary_in, summary_of, unreadable
from spotwake.parallel import in_parallel
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.storage import paths
from spotwake.storage.blobs import Blob, MissingBlobError
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller.notifying.message import Event


@dataclass(frozen=True)
class News:
    """One thing to tell of one run."""

    event: Event
    key: str
    """The same for every controller that finds it."""
    run: Summary
    late_seconds: float | None = None


@dataclass(frozen=True)
class Survey:
    """What one listing of the records shows."""

    endings: list[News]
    unfinished: set[str]


def key_of(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:20]


def survey(runs: Runs, since: datetime) -> Survey:
    """Leave out the runs that ended before `since`."""
    endings, unfinished = [], set()
    for blob in runs.blobs.each(paths.RECORDS):
        run = summary_in(blob.metadata)
        if not run and blob.modified >= since:
            run = _from_the_record(runs, blob)
        if run and run.state in ("queued", "running"):
            unfinished.add(run.id)
        elif run and run.changed >= since:
            endings.append(News("ended", key_of("ended", run.id, run.changed.timestamp()), run))
    return Survey(sorted(endings, key=lambda news: news.run.changed), unfinished)


def seconds_late(facts: DeadlineFacts, at: datetime) -> float:
    """Negate the slack that `status` shows. A run of unknown length is late once its time is up."""
    budget = facts.budget([], at)
    return -(budget.until_the_deadline if budget.slack is None else budget.slack)


def of_late_runs(runs: Runs, late: Mapping[str, DeadlineFacts], at: datetime) -> list[News]:
    def read(run_id: str) -> News | None:
        with suppress(SpotwakeError):
            run, seen = runs.read(run_id), late[run_id]
            if not run.finished and run.deadline == seen.deadline:
                key = key_of("late", run.id, run.submitted.timestamp(), run.round)
                return News("late", key, summary_of(run), seconds_late(seen, at))
        return None

    return list(filter(None, in_parallel(read, late)))


def _from_the_record(runs: Runs, blob: Blob) -> Summary | None:
    """A worker that fails a run which it cannot parse leaves the record without a summary."""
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
