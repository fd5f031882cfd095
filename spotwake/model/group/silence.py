"""A run's workers notice a member that has died, long before NCCL or gloo would."""

from datetime import datetime, timedelta

from spotwake.model.group import members, seats
from spotwake.model.run import Run


class SilenceDetector:
    """A detector times unchanged heartbeats by its own worker's clock, and restarts after a gap."""

    def __init__(self, silent_seconds: float) -> None:
        self._silent = timedelta(seconds=silent_seconds)
        self._looked_at: datetime | None = None
        self._first_seen: dict[tuple[str, datetime | None], datetime] = {}

    def give_up_on_the_silent(self, run: Run, at: datetime) -> None:
        """Mark as lost each member whose heartbeat, just read, has not changed for too long."""
        # After a gap, it is this worker that was frozen, or storage that was out of reach for all.
        has_watched = self._looked_at and at - self._looked_at < self._silent / 2
        known = self._first_seen if has_watched else {}
        self._looked_at, self._first_seen = at, {}
        for member in run.attempts[-1].members if run.state == "running" else []:
            seat = seats.seat_of(run, member.worker)
            beat = (member.worker, seat.heartbeat if seat else None)
            self._first_seen[beat] = known.get(beat, at)
        for (worker, _), since in self._first_seen.items():
            if at - since >= self._silent:
                members.lose(run, worker, at)
