"""How one lane's worker takes a run over from the other's. It needs no controller."""

from datetime import datetime, timedelta

from spotwake.model.lanes import tickets
from spotwake.model.run import Lane, Relief, Run

# Both workers write at least every 6 s.
_FRESH = timedelta(seconds=10)


def arrive(run: Run, lane: Lane, at: datetime) -> None:
    """A worker has found the run training in the other lane. It waits unless its lane is closed."""
    if (lane == "on-demand") == (run.capacity == "on-demand"):
        run.relief = Relief(lane=lane, heartbeat=at)
    elif at - run.attempts[-1].heartbeat < _FRESH:
        tickets.close(run, lane, at)


def reason_to_move(run: Run, at: datetime) -> str | None:
    """Say why the open attempt should save and end, if it should."""
    other = tickets.OTHER[run.attempts[-1].lane]
    if not tickets.is_open(run, other):
        return None
    if run.relief and run.relief.lane == other and at - run.relief.heartbeat < _FRESH:
        return "moved back to Spot" if other == "main" else "moved on demand, for its deadline"
    if other == "main" and run.capacity == "spot":
        return "left its on-demand node, since there is time to wait for Spot"
    return None
