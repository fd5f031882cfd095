"""These functions find the workers that a run's record names, and when each was last needed."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from spotwake.model.run import Holder, Run


def of(run: Run) -> Sequence[Holder]:
    if run.nodes > 1:
        return run.seats
    return run.attempts[-1:] if run.state == "running" else []


def by_pod(runs: Iterable[Run]) -> dict[str, Holder]:
    return {holder.pod: holder for run in runs for holder in of(run)}


def oldest_heartbeat(run: Run) -> datetime:
    """Return the heartbeat of the open attempt's most silent member."""
    attempt = run.attempts[-1]
    group = {member.worker for member in attempt.members}
    return min([attempt.heartbeat, *(s.heartbeat for s in run.seats if s.worker in group)])


def release_times(run: Run) -> dict[str, datetime]:
    """Return, for each pod of a past attempt, the latest time at which it can have had work."""
    ends: dict[str, datetime | None] = {}
    for attempt in run.attempts:
        end = attempt.ended
        if end and attempt.members:
            # A survivor stays seated until its lane is closed or the run is over.
            ticket = run.tickets.get(attempt.lane)
            end = max(end, ticket.at if ticket else end, run.changed if run.finished else end)
        ends |= dict.fromkeys([attempt.pod, *(member.pod for member in attempt.members)], end)
    return {pod: end for pod, end in ends.items() if end}
