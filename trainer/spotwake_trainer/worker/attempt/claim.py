"""The right to write a run's record. One attempt has it at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from spotwake.model.run import Attempt, Outcome, Run, Snapshot, now
from spotwake.model.transitions import become, reopen
from spotwake.storage.runs import Store

KEPT_CHECKPOINTS = 2
_KEPT_WARNINGS = 20


class ReplacedError(Exception):
    """The attempt is over, or another has begun: nothing that this one writes takes effect."""


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    reason: str | None = None
    final: bool = False
    """Another attempt would end the same way, so the run fails without one."""


def claim(
    store: Store, run_id: str, attempt: Attempt, lock_seconds: float, deaths: dict[int, str]
) -> "Claim | None":
    """Begin an attempt, or return None if this message is not needed to finish the run.

    `deaths` has the cause for earlier attempts whose pods are known to have died by themselves.
    """

    def begin(run: Run) -> None:
        reopen(run, attempt.round)
        last = run.attempts[-1] if run.attempts else None
        if run.finished or attempt.message in run.spare_messages:
            return
        if last and last.worker == attempt.worker:
            return
        if last and last.outcome == "running":
            # Being handed the same message proves that its last holder lost the lock. A second
            # message proves nothing, and is a spare for as long as that worker shows signs of life.
            alive = now() - last.heartbeat < timedelta(seconds=lock_seconds)
            if alive and last.message != attempt.message:
                run.spare_messages.append(attempt.message)
                return
            if last.number not in deaths:
                _close(run, Ending("lost", "the worker stopped without notice"))
        if last and last.number in deaths and last.round == run.round:
            _close(run, Ending("failed", deaths[last.number]))
        if not run.finished:
            place = {"number": len(run.attempts) + 1, "round": run.round}
            run.attempts.append(attempt.model_copy(update=place))
            become(run, "running", None)

    run = store.update(run_id, begin)
    mine = run.state == "running" and run.attempts[-1].worker == attempt.worker
    return Claim(store, run) if mine else None


def _close(run: Run, ending: Ending) -> None:
    attempt = run.attempts[-1]
    attempt.outcome, attempt.reason = ending.outcome, ending.reason
    attempt.ended, run.seconds_left = attempt.heartbeat, None
    # Only the run's own failures spend a retry.
    failures = sum(each.outcome == "failed" for each in run.this_round)
    if ending.outcome == "succeeded":
        become(run, "succeeded", None)
    elif run.cancelling:
        become(run, "cancelled", "cancelled on request")
    elif ending.final or not run.request or failures > run.request.retries:
        become(run, "failed", ending.reason)
    else:
        become(run, "queued", ending.reason)


class Claim:
    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.run = run
        self.number = run.attempts[-1].number
        self.prefix = f"data/{run.id}/{self.number:06}/"
        self._writing = threading.Lock()

    def report(self, note: Callable[[Run], None]) -> None:
        """Store a sign of life, and whatever `note` adds."""

        def beat(run: Run) -> None:
            run.attempts[-1].heartbeat = now()
            note(run)

        self._write(beat)

    def commit(self, checkpoint: Snapshot) -> None:
        """Make an uploaded checkpoint the newest."""

        def add(run: Run) -> None:
            if checkpoint not in run.checkpoints:
                run.checkpoints = [*run.checkpoints, checkpoint][-KEPT_CHECKPOINTS:]

        self.report(add)

    def discard(self, checkpoint: Snapshot, warning: str) -> None:
        """Stop counting a bad checkpoint, so that it cannot push out a good one."""

        def drop(run: Run) -> None:
            if checkpoint in run.checkpoints:
                run.checkpoints.remove(checkpoint)
                warn(run, warning)

        self._write(drop)

    def end(
        self,
        ending: Ending,
        outputs: Snapshot | None = None,
        note: Callable[[Run], None] = lambda _: None,
    ) -> None:
        def close(run: Run) -> None:
            note(run)
            run.outputs = outputs or run.outputs
            _close(run, ending)

        try:
            self.report(close)
        except ReplacedError:
            # An earlier call got through, and only its reply was lost.
            if self.run.attempts[-1].number != self.number:
                raise

    def _write(self, change: Callable[[Run], None]) -> None:
        def fenced(run: Run) -> None:
            last = run.attempts[-1]
            if last.number != self.number or last.outcome != "running":
                self.run = run
                raise ReplacedError
            change(run)

        with self._writing:
            self.run = self.store.update(self.run.id, fenced)


def warn(run: Run, warning: str) -> None:
    if warning not in run.warnings:
        run.warnings = [*run.warnings, warning][-_KEPT_WARNINGS:]
