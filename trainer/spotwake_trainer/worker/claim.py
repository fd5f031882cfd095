"""The right to write a run's record. One attempt has it at a time."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Attempt, Run, Snapshot, now
from spotwake.model.transitions import Ending
from spotwake.storage.records.runs import Runs, no_such_run

Change = Callable[[Run], None]


class ReplacedError(Exception):
    """The attempt is over, or another has begun: nothing that this one writes takes effect."""


def claim(
    runs: Runs,
    run_id: str,
    attempt: Attempt,
    lock_seconds: float,
    deaths: Mapping[int, str],
    ticket: int = 0,
) -> "Claim | Literal['wait'] | None":
    """Begin an attempt, or return None if this message is not needed to finish the run.

    With "wait", the other lane's attempt has yet to end.
    """

    def begin(run: Run) -> None:
        transitions.begin_attempt(run, attempt, lock_seconds, deaths, now(), ticket)

    run = runs.update(run_id, begin)
    if run.state != "running":
        return None
    if run.attempts[-1].worker == attempt.worker:
        return Claim(runs, run)
    message = RunMessage(run=run_id, round=attempt.round, ticket=ticket)
    is_spare = attempt.message in run.spare_messages or tickets.is_void(run, attempt.lane, message)
    return None if is_spare else "wait"


class Claim:
    """An attempt's only way to write the record. It may be used from several threads."""

    node = 0
    """Its place in a group."""

    def __init__(self, runs: Runs, run: Run) -> None:
        self.blobs = runs.blobs
        self.number = run.attempts[-1].number
        self.run = run
        """The record as this attempt last saw it."""
        self.replaced = False
        self._runs = runs
        self._writing = threading.Lock()

    def write(self, change: Change = lambda _: None) -> Run:
        """Store a heartbeat along with the change, and return the new record.

        Raises ReplacedError, and stores nothing, unless this is still the run's open attempt.
        """

        def fenced(run: Run) -> None:
            self._require_the_same_run(run)
            last = run.attempts[-1]
            if last.number != self.number or last.outcome != "running":
                self.replaced, self.run = True, run
                raise ReplacedError
            last.heartbeat = now()
            change(run)

        with self._writing:
            self.run = self._runs.update(self.run.id, fenced)
            return self.run

    def _require_the_same_run(self, run: Run) -> None:
        """Its run can have been cancelled and deleted while it was cut off, and the id reused."""
        if run.submitted != self.run.submitted:
            self.replaced = True
            raise no_such_run(run.id)

    def own_parts(self, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
        """Return what this node has stored of them. Only those blobs are safe for it to reuse."""
        parts = (each.parts.get(self.node) if each.parts else each for each in snapshots)
        return list(filter(None, parts))

    def end(self, ending: Ending, change: Change = lambda _: None) -> None:
        def close(run: Run) -> None:
            change(run)
            transitions.end_attempt(run, ending, now())

        try:
            self.write(close)
        except ReplacedError:
            # If the newest attempt is still this one, it is closed already: an earlier call got
            # through, and only its reply was lost.
            if self.run.attempts[-1].number != self.number:
                raise
