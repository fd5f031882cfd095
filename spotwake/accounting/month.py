"""The controller adds up the calendar month and stores the sums, so that reading them is quick."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pydantic import AwareDatetime, BaseModel, ValidationError

from spotwake.accounting import bill
from spotwake.accounting.bill import Line, Purpose
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.model.summary import Summary
from spotwake.model.timeline import timeline
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.records import indexes
from spotwake.storage.records.runs import Runs


class Spend(BaseModel, frozen=True):
    """This is what the platform has cost in US dollars, from `since` until `at`."""

    since: AwareDatetime
    at: AwareDatetime
    cost: float
    saved: float
    """This is the on-demand cost of the runs' useful time, minus what the nodes really cost."""
    unpriced: list[str]
    """The time of these pools is left out, since their price is unknown."""
    by_purpose: dict[Purpose, float] = {}
    evictions: int = 0
    redone_seconds: float = 0


@dataclass(frozen=True, slots=True)
class _Share:
    """A _Share holds the cost, the evictions and the redone time that one run adds to the month."""

    lines: list[Line]
    evictions: int
    redone_seconds: float


class Month:
    """`Month` adds up the month in UTC. It reads and prices a finished run only once a day."""

    def __init__(self, runs: Runs, connection: Connection) -> None:
        self._runs, self._connection = runs, connection
        self._finished: dict[tuple[Summary, date], _Share] = {}

    def add_up(self) -> Spend:
        blobs, listed = self._runs.blobs, indexes.all_runs(self._runs.blobs)
        at = blobs.clock.now()
        since = start_of_the_month(at)
        hour = at.replace(minute=0, second=0, microsecond=0)
        day, shares = at.date(), dict[tuple[Summary, date], _Share]()
        for each in listed:
            if bill.may_have_cost_since(each, since) and each.attempts:
                with suppress(SpotwakeError):  # its record has been deleted, or is damaged
                    known = self._finished.get((each, day)) or self._finished.get((each, hour))
                    share = known or self._share(self._runs.read(each.id), since)
                    # A run with an unknown price is cached for an hour, and others for a day.
                    shares[each, hour if bill.unpriced(share.lines) else day] = share
        self._finished = {
            key: share for key, share in shares.items() if key[0].state not in ("queued", "running")
        }
        lines = [line for share in shares.values() for line in share.lines]
        first = min((each.submitted for each in listed), default=None)
        lines += bill.beside_the_runs(blobs, self._connection, lines, since, first)
        purposes = dict.fromkeys(line.purpose for line in lines)
        return Spend(
            since=since,
            at=at,
            cost=bill.total(lines) or 0,
            saved=bill.saved(lines) or 0,
            unpriced=bill.unpriced(lines),
            by_purpose={p: bill.total(e for e in lines if e.purpose == p) or 0 for p in purposes},
            evictions=sum(share.evictions for share in shares.values()),
            redone_seconds=sum(share.redone_seconds for share in shares.values()),
        )

    def _share(self, run: Run, since: datetime) -> _Share:
        return _Share(
            bill.of_run(run, self._connection, since),
            sum((each.ended or each.heartbeat) >= since for each in run.evicted_attempts),
            sum(each.seconds for each in timeline(run, since) if each.kind == "redone"),
        )


def start_of_the_month(at: datetime) -> datetime:
    return at.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def store(blobs: Blobs, spend: Spend) -> None:
    blobs.write(paths.MONTH, spend.model_dump_json().encode())


def stored(blobs: Blobs) -> Spend | None:
    """Return the sums that the controller last stored, if they are this month's."""
    with suppress(MissingBlobError, ValidationError):
        spend = Spend.model_validate_json(blobs.read(paths.MONTH))
        if spend.since == start_of_the_month(blobs.clock.now()):
            return spend
    return None
