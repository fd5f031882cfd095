"""Changes of a run's state."""

from datetime import timedelta

from spotwake.model.run import Run, State, now

_DEAD_AFTER = timedelta(minutes=1)


def become(run: Run, state: State, reason: str | None) -> None:
    run.state, run.reason, run.changed = state, reason, now()


def reopen(run: Run, to_round: int) -> None:
    """Done by `retry` or by the worker that gets its message, whichever comes first."""
    if run.round < to_round and run.state in ("failed", "cancelled"):
        run.round, run.cancelling = to_round, False
        become(run, "queued", None)


def cancel(run: Run) -> None:
    if run.state == "running":
        last = run.attempts[-1]
        if now() - last.heartbeat < _DEAD_AFTER:
            run.cancelling = True
            return
        # No worker may ever come to close it, and this one can write nothing if it comes back.
        last.outcome, last.ended = "lost", last.heartbeat
    if not run.finished:
        become(run, "cancelled", "cancelled on request")
