"""These functions find what the runs' records say of each pod."""

from collections.abc import Iterable
from datetime import datetime

from spotwake.model.run import Run, Seat


def seats_by_pod(runs: Iterable[Run]) -> dict[str, Seat]:
    return {seat.pod: seat for run in runs for seat in run.seats}


def release_times(run: Run) -> dict[str, datetime]:
    """Return, for each pod of a past attempt, the latest moment at which it can have had work."""
    times: dict[str, datetime] = {}
    for attempt in run.attempts:
        if end := attempt.ended:
            # A member can stay in the run until its lane is closed or the run is over.
            ticket = run.tickets.get(attempt.lane)
            end = max(end, ticket.at if ticket else end, run.changed if run.finished else end)
            times |= {member.pod: end for member in attempt.members}
    return times
