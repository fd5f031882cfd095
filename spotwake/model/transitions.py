"""Every change of a run's state. docs/architecture.md draws them.

Each function changes the run in place, inside a conditional write of its record, and so may be
called again on its own result. `at` is the time by Azure's clock.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from spotwake.model.lanes import handover, tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.record import NEEDS_A_NEWER_WORKER, REFUSAL_RETRIES
from spotwake.model.run import Attempt, Lane, Outcome, Run, Snapshot, State

KEPT_CHECKPOINTS = 2
CANCELLED = "cancelled on request"

_KEPT_WARNINGS = 20
MORE_WARNINGS = "There are more warnings than are shown here. `spotwake logs` has the rest"
_DEAD_AFTER = timedelta(minutes=1)


@dataclass(frozen=True)
class Ending:
    """How an attempt ended."""

    outcome: Outcome
    reason: str | None = None
    final: bool = False
    """Another attempt would end the same way, so the run fails without one."""
    moved: bool = False


def begin_attempt(
    run: Run,
    attempt: Attempt,
    lock_seconds: float,
    deaths: Mapping[int, str],
    at: datetime,
    ticket: int = 0,
) -> None:
    """Give the run to the attempt's worker, unless its message is not needed to finish the run.

    `deaths` has the cause for earlier attempts whose pods are known to have died by themselves.
    """
    reopen(run, attempt.round, at)
    last = run.attempts[-1] if run.attempts else None
    if run.finished or attempt.message in run.spare_messages:
        return
    message = RunMessage(run=run.id, round=attempt.round, ticket=ticket)
    if (last and last.worker == attempt.worker) or tickets.is_void(run, attempt.lane, message):
        return
    tickets.note_a_message(run, attempt.lane, message, at)
    if last and last.outcome == "running":
        # Being handed the same message proves that its last holder lost the lock. A second
        # message proves nothing, and is a spare for as long as that worker shows signs of life.
        alive = at - last.heartbeat < timedelta(seconds=lock_seconds)
        if alive and last.lane != attempt.lane:
            handover.arrive(run, attempt.lane, at)
            return
        if alive and last.message != attempt.message:
            run.spare_messages.append(attempt.message)
            return
        if last.number not in deaths:
            end_attempt(run, Ending("lost", "the worker stopped without notice"), at)
    if last and last.number in deaths and last.round == run.round:
        end_attempt(run, Ending("failed", deaths[last.number]), at)
    if not run.finished:
        open_attempt(run, attempt, at)


def open_attempt(run: Run, attempt: Attempt, at: datetime) -> None:
    place = {"number": len(run.attempts) + 1, "round": run.round}
    run.attempts.append(attempt.model_copy(update=place))
    run.relief = None
    _become(run, "running", None, at)


def end_attempt(run: Run, ending: Ending, at: datetime) -> None:
    """Close the newest attempt, and finish the run or queue it again."""
    attempt = run.attempts[-1]
    attempt.outcome, attempt.reason = ending.outcome, ending.reason and _storable(ending.reason)
    attempt.ended, run.seconds_left = attempt.heartbeat, None
    attempt.moved = ending.moved
    if ending.outcome == "succeeded":
        _become(run, "succeeded", None, at)
    elif run.cancelling:
        _become(run, "cancelled", CANCELLED, at)
    elif ending.final or _is_out_of_retries(run):
        _become(run, "failed", attempt.reason, at)
    elif count := _too_many_unsaved_evictions(run):
        reason = (
            f"evicted {count} times in a row without saving anything new. Have the script save "
            "more often, or submit it with `max_unsaved_evictions: off`"
        )
        _become(run, "failed", reason, at)
    else:
        _become(run, "queued", attempt.reason, at)
        if ending.moved:
            tickets.close(run, attempt.lane, at)


def cancel(run: Run, at: datetime) -> None:
    """Cancel a queued run, or ask the worker of a running one to save and stop."""
    if run.state == "running":
        last = run.attempts[-1]
        if at - last.heartbeat < _DEAD_AFTER:
            run.cancelling = True
            return
        # No worker may ever come to close it, and this one can write nothing if it comes back.
        last.outcome, last.ended = "lost", last.heartbeat
    if not run.finished:
        _become(run, "cancelled", CANCELLED, at)


def is_obsolete(run: Run, lane: Lane, message: RunMessage) -> bool:
    """Whether a message can never begin an attempt. A later `retry` sends one of its own."""
    is_over = run.state == "succeeded" or (run.finished and message.round <= run.round)
    return is_over or tickets.is_void(run, lane, message)


def settle_a_wait(run: Run, other: str, state: State | None, at: datetime) -> None:
    """Take note that a run which this one awaits has ended. None is for one without a record."""
    if other not in run.awaits or run.finished:
        return
    if state == "succeeded":
        run.awaits.remove(other)
        tickets.close(run, "main", at)  # it has no message yet
    else:
        fate = "was cancelled" if state == "cancelled" else "has failed"
        why = f"which {fate}. Retry that run, and then this one"
        if state is None:
            why = "whose record is gone or cannot be read. Submit this run again without it"
        _become(run, "failed", f"it was to start after {other}, {why}", at)


def strand(run: Run, message_round: int, message: int | None, reason: str, at: datetime) -> None:
    """Fail a run whose message has left its queue. With None, all its messages have."""
    last = run.this_round[-1] if run.this_round else None
    holds_another = last and message not in (None, last.message)
    if run.nodes > 1:
        holds_another = message in run.spare_messages
    if run.finished or message_round < run.round or holds_another:
        return
    if last and last.outcome == "running":
        if at - last.heartbeat < _DEAD_AFTER:
            return
        last.outcome, last.ended = "lost", last.heartbeat
    _become(run, "failed", _storable(reason), at)


def reopen(run: Run, to_round: int, at: datetime) -> None:
    """Queue a finished run again. `retry` does this, or the worker that gets its message first."""
    if run.round < to_round and run.state in ("failed", "cancelled"):
        run.round, run.cancelling, run.capacity = to_round, False, "spot"
        run.given_back = 0
        if run.deadline and run.deadline <= at:
            run.deadline = None
            warn(run, "Its deadline had passed when it was retried, so it now trains on Spot alone")
        _become(run, "queued", None, at)


def fail(run: Run, reason: str, at: datetime) -> None:
    """Fail a run that has no open attempt."""
    _become(run, "failed", _storable(reason), at)


def fail_unreadable(document: Any, message: int, reason: str) -> bool:
    """Fail a record that cannot be parsed, if it waits for this message. Return whether it did.

    This uses only fields that every format has.
    """
    match document:
        case {"state": "queued"}:
            pass
        case {"state": "running", "attempts": [*_, {"message": held}]} if held == message:
            pass
        case _:
            return False
    document |= {"state": "failed", "reason": _storable(reason)}
    return True


def begin_with(run: Run, checkpoints: list[Snapshot]) -> None:
    """Give a run that is not stored yet what was copied for it from another."""
    run.checkpoints = list(checkpoints)


def commit_checkpoint(run: Run, checkpoint: Snapshot) -> None:
    """Make an uploaded checkpoint the newest, and drop the oldest."""
    if checkpoint in run.checkpoints:
        return
    restored = run.attempts[-1].restored
    if restored in run.checkpoints[:-1] and run.checkpoints[-1].attempt < len(run.attempts):
        # This attempt started from an older one, and the newer is only suspected, so it is kept.
        run.passed_over.append(run.checkpoints.pop())
    run.checkpoints = [*run.checkpoints, checkpoint][-KEPT_CHECKPOINTS:]


def commit_outputs(run: Run, by_attempt: Mapping[int, Snapshot], together: Snapshot) -> None:
    for number, outputs in by_attempt.items():
        run.attempts[number - 1].outputs = outputs
    run.outputs = together


def discard_checkpoint(run: Run, checkpoint: Snapshot, warning: str) -> None:
    """Stop counting a bad checkpoint, so that it cannot push out a good one."""
    if checkpoint in run.checkpoints:
        run.checkpoints.remove(checkpoint)
        warn(run, warning)


def warn(run: Run, warning: str) -> None:
    if (warning := _storable(warning)) not in run.warnings:
        run.warnings = [*run.warnings, warning]
    if len(run.warnings) > _KEPT_WARNINGS:
        others = [each for each in run.warnings if each != MORE_WARNINGS]
        run.warnings = [MORE_WARNINGS, *others[1 - _KEPT_WARNINGS :]]


def withdraw(run: Run, warnings: Collection[str]) -> None:
    """Take back warnings that no longer hold."""
    stored = set(map(_storable, warnings))
    run.warnings = [warning for warning in run.warnings if warning not in stored]


def is_refusal(attempt: Attempt) -> bool:
    """Whether the attempt's worker was too old for the request, and so trained nothing."""
    return attempt.outcome == "failed" and NEEDS_A_NEWER_WORKER in (attempt.reason or "")


def _is_out_of_retries(run: Run) -> bool:
    """Only the run's own failures spend a retry. Refusals are counted apart."""
    if not run.request:
        return True
    refusals = sum(map(is_refusal, run.this_round))
    failures = sum(attempt.outcome == "failed" for attempt in run.this_round) - refusals
    refused_too_often = refusals > REFUSAL_RETRIES and is_refusal(run.attempts[-1])
    return failures > run.request.retries or refused_too_often


def _too_many_unsaved_evictions(run: Run) -> int | None:
    saves = [checkpoint for checkpoint in run.checkpoints if not checkpoint.logs_only]
    last_saver, count = max((save.attempt for save in saves), default=0), 0
    for attempt in reversed(run.this_round):
        # The helper saves on a notice even if it has made no step.
        if attempt.number <= last_saver and not attempt.made_no_step:
            break
        was_evicted = attempt.outcome in ("evicted", "lost") and not attempt.moved
        if was_evicted and "training" in attempt.activities:
            count += 1
    most = run.request.max_unsaved_evictions if run.request else 0
    return count if most and count >= most else None


def _become(run: Run, state: State, reason: str | None, at: datetime) -> None:
    run.state, run.reason, run.changed = state, reason, at
    if run.finished:
        run.seats = []


def _storable(text: str) -> str:
    """Spell out what JSON cannot hold: the bytes of a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
