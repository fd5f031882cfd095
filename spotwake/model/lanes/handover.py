"""One lane's workers take a run over from the other lane's. This needs no controller.

The standby workers join the run and wait. The open attempt sees them, saves, and ends.
"""

from datetime import datetime

from spotwake.model import liveness
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Run


def standby_lane(run: Run) -> Lane | None:
    """Return the lane that the run should move to, if a worker waits there for every node."""
    if not run.this_round:
        return None
    other = tickets.OTHER[run.attempts[-1].lane]
    seated = sum(seat.lane == other and not seat.is_given_up for seat in run.seats)
    return other if seated == run.nodes and _is_wanted(run, other) else None


def close_if_unwanted(run: Run, lane: Lane, at: datetime) -> None:
    """Close the standby lane if the run does not want it, and its attempt is alive in the other."""
    if not _is_wanted(run, lane) and not liveness.is_silent(run.attempts[-1].heartbeat, at):
        tickets.close(run, lane, at)


def reason_to_move(run: Run, at: datetime) -> str | None:
    """Say why the open attempt should save and end, if it should."""
    other = tickets.OTHER[run.attempts[-1].lane]
    if not tickets.is_open(run, other):
        return None
    if standby_lane(run) and len(liveness.live_seats(run, other, at)) == run.nodes:
        return "moved back to Spot" if other == "main" else "moved on demand, for its deadline"
    if other == "main" and run.capacity == "spot":
        return "left its on-demand node, since there is time to wait for Spot"
    return None


def _is_wanted(run: Run, lane: Lane) -> bool:
    return (lane == "on-demand") == (run.capacity == "on-demand")
