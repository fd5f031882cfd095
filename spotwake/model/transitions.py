"""These functions make every change of a run's state. docs/architecture.md draws them.

Each function changes the run in place, inside a conditional write of its record, and so may be
called again on its own result. `at` is the time by Azure's clock.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from spotwake.model import liveness
from spotwake.model.codes import EndingCode, WarningCode
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Lane
from spotwake.model.lanes.message import RunMessage
from spotwake.model.restoring import found_nothing_to_load
from spotwake.model.run import Attempt, Ending, KeptBecause, Run, RunWarning, Snapshot, State, now

_MOST_KEPT_FOR_ONE_REASON = 10
CANCELLED = "cancelled on request"
MORE_WARNINGS = RunWarning(
    code="more-warnings",
    text="There are more warnings than are shown here. `spotwake logs` has the rest",
)

_KEPT_WARNINGS = 20


def open_attempt(run: Run, attempt: Attempt, at: datetime) -> None:
    place = {"number": len(run.attempts) + 1, "round": run.round}
    run.attempts.append(attempt.model_copy(update=place))
    _become(run, "running", at)


def end_attempt(run: Run, ending: Ending, at: datetime) -> None:
    """Close the newest attempt, and finish the run or queue it again."""
    attempt = _close(run, ending)
    if ending.outcome == "succeeded":
        _become(run, "succeeded", at)
    elif run.cancelling:
        _become(run, "cancelled", at, "cancelled", CANCELLED)
    elif ending.final or _is_out_of_retries(run):
        _become(run, "failed", at, attempt.code, attempt.reason)
    elif count := _too_many_unsaved_evictions(run):
        why = "without saving anything new. Have the script save more often"
        if not any("training" in each.activities for each in run.this_round[-count:]):
            why = "before its command had started. Make its inputs and requirements quicker to get"
        reason = (
            f"evicted {count} times in a row {why}, or submit it with `max_unsaved_evictions: off`"
        )
        _become(run, "failed", at, "unsaved-evictions", reason)
    else:
        _become(run, "queued", at, attempt.code, attempt.reason)
        if attempt.moved:
            tickets.close(run, attempt.lane, at)


def cancel(run: Run, at: datetime) -> None:
    """Cancel a queued run, or ask the workers of a running one to save and stop."""
    if not _close_a_dead_attempt(run, at):
        run.cancelling = True
    elif not run.finished:
        _become(run, "cancelled", at, "cancelled", CANCELLED)


def is_obsolete(run: Run, lane: Lane, message: RunMessage) -> bool:
    """Return whether a message can never begin an attempt. A later `retry` sends its own."""
    is_over = run.state == "succeeded" or (run.finished and message.round <= run.round)
    return is_over or tickets.is_void(run, lane, message)


def settle_a_wait(run: Run, other: str, state: State | None, at: datetime) -> None:
    """Record that a run which this one awaits has ended. `state` is None if that has no record."""
    if other not in run.awaits or run.finished:
        return
    if state == "succeeded":
        run.awaits.remove(other)
        tickets.close(run, "main", at)  # the controller has yet to send its message
    else:
        fate = "was cancelled" if state == "cancelled" else "has failed"
        why = f"which {fate}. Retry that run, and then this one"
        if state is None:
            why = "whose record is gone or cannot be read. Submit this run again without it"
        fail(run, "dependency-failed", f"it was to start after {other}, {why}", at)


def fail_for_lost_message(
    run: Run, message_round: int, message: int | None, reason: str, at: datetime
) -> None:
    """Fail a run that needs the lost message of this number. None means that all are lost."""
    is_needed = message is None or not _has_enough_without(run, message)
    is_current = not run.finished and message_round >= run.round
    if is_needed and is_current and _close_a_dead_attempt(run, at):
        fail(run, "message-lost", reason, at)


def fail_for_its_image(run: Run, cause: str, at: datetime) -> None:
    """Fail a waiting run in whose image no worker can start, unless it has had an attempt."""
    if run.state == "queued" and not run.attempts and run.request:
        reason = (
            f"no worker can start in its image {run.request.image}: {cause.rstrip('.')}. An image "
            "needs `python3` 3.11 or later with pip, and a registry that the nodes can pull from"
        )
        fail(run, "image-unusable", reason, at)


def fail_without_a_platform(run: Run, reason: str, at: datetime) -> None:
    """Fail a run whose stack or cluster has been deleted, unless a worker still has it."""
    if not run.finished and _close_a_dead_attempt(run, at):
        fail(run, "platform-gone", reason, at)


def reopen(run: Run, to_round: int, at: datetime) -> None:
    """Queue a finished run again. `retry` does this, or the worker that gets its message first."""
    if run.round < to_round and run.state in ("failed", "cancelled"):
        run.round, run.cancelling, run.capacity = to_round, False, "spot"
        run.given_back, run.held_seconds = 0, {}
        tickets.begin_a_round(run, at)
        if run.deadline and run.deadline <= at:
            run.deadline = None
            said = "Its deadline had passed when it was retried, so it now trains on Spot alone"
            warn(run, "deadline-passed", said)
        _become(run, "queued", at)


def fail(run: Run, code: EndingCode, reason: str, at: datetime) -> None:
    """Fail a run that has no open attempt."""
    _become(run, "failed", at, code, _storable(reason))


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
    document |= {"state": "failed", "code": "unreadable", "reason": _storable(reason)}
    return True


def begin_with(run: Run, checkpoints: list[Snapshot]) -> None:
    """Give a run that is not stored yet the checkpoints that were copied for it from another."""
    run.checkpoints = [
        each.model_copy(update={"number": 0, "kept_because": None}) for each in checkpoints
    ]


def commit_checkpoint(run: Run, checkpoint: Snapshot) -> None:
    """Make an uploaded checkpoint the newest, and drop those beyond `keep_checkpoints`."""
    stored = run.stored_checkpoints
    if any((each.prefix, each.parts) == (checkpoint.prefix, checkpoint.parts) for each in stored):
        return
    restored, older = run.attempts[-1].restored, [each.prefix for each in run.checkpoints[:-1]]
    if restored and restored.prefix in older and run.checkpoints[-1].attempt < len(run.attempts):
        # This attempt started from an older one, and the newer is only suspected, so it is kept.
        keep_checkpoint(run, run.checkpoints[-1], "passed-over")
        run.checkpoints.pop()
    number = max((each.number or 0 for each in stored), default=0) + 1
    newest = checkpoint.model_copy(update={"number": number, "kept_because": None})
    assert run.request
    run.checkpoints = [*run.checkpoints, newest][-run.request.keep_checkpoints :]


def keep_checkpoint(run: Run, checkpoint: Snapshot, because: KeptBecause) -> None:
    """Keep one of `run.checkpoints` stored for good. Of many kept for one reason, the oldest goes.

    A checkpoint that has already left that list may have been pruned, and so is not taken back.
    """
    if checkpoint in run.checkpoints and all(each.number != checkpoint.number for each in run.kept):
        run.kept.append(checkpoint.model_copy(update={"kept_because": because}))
        alike = [each for each in run.kept if each.kept_because == because]
        run.kept = [each for each in run.kept if each not in alike[:-_MOST_KEPT_FOR_ONE_REASON]]


def commit_outputs(run: Run, node: int, part: Snapshot) -> None:
    """Make an uploaded snapshot this node's part of the open attempt's outputs."""
    attempt = run.attempts[-1]
    parts = (attempt.outputs.parts if attempt.outputs else {}) | {node: part}
    size = sum(each.size for each in parts.values())
    attempt.outputs = part.model_copy(update={"parts": parts, "size": size, "taken": now()})


def discard_checkpoint(run: Run, checkpoint: Snapshot, warning: str) -> None:
    """Stop counting a damaged checkpoint, so that it cannot push out a good one."""
    if checkpoint in run.checkpoints:
        run.checkpoints.remove(checkpoint)
        run.kept = [each for each in run.kept if each.number != checkpoint.number]
        warn(run, "checkpoint-damaged", warning)


def warning_of(code: WarningCode, text: str) -> RunWarning:
    """Return the warning as a record stores it."""
    return RunWarning(code=code, text=_storable(text))


def warn(run: Run, code: WarningCode, text: str) -> None:
    if (warning := warning_of(code, text)) not in run.coded_warnings:
        run.coded_warnings = [*run.coded_warnings, warning]
    if len(run.coded_warnings) > _KEPT_WARNINGS:
        others = [each for each in run.coded_warnings if each != MORE_WARNINGS]
        run.coded_warnings = [MORE_WARNINGS, *others[1 - _KEPT_WARNINGS :]]


def withdraw(run: Run, no_longer_holds: Callable[[RunWarning], bool]) -> None:
    """Take back the warnings that no longer hold."""
    run.coded_warnings = [each for each in run.coded_warnings if not no_longer_holds(each)]


def _close(run: Run, ending: Ending) -> Attempt:
    attempt = run.attempts[-1]
    attempt.outcome, attempt.code = ending.outcome, ending.code
    attempt.reason = ending.reason and _storable(ending.reason)
    attempt.ended, run.seconds_left = attempt.heartbeat, None
    for member in attempt.members:
        member.turn = None
    if attempt.restored:  # the record would grow by a whole checkpoint's parts with each attempt
        attempt.restored = attempt.restored.model_copy(update={"parts": {}})
    return attempt


def _close_a_dead_attempt(run: Run, at: datetime) -> bool:
    """Close the open attempt if its workers are dead. Return whether no attempt is open now.

    No worker may ever come to close it, and one that comes back can write nothing afterwards.
    """
    if run.state != "running":
        return True
    if is_dead := liveness.is_dead(run.attempts[-1].heartbeat, at):
        _close(run, Ending("lost", code="worker-lost"))
    return is_dead


def _has_enough_without(run: Run, message: int) -> bool:
    """Return whether the message is a spare, or the last attempt used others that still count."""
    if message in run.spare_messages:
        return True
    if not run.this_round:
        return False
    last = run.this_round[-1]
    ticket = run.tickets.get(last.lane)
    still_count = not ticket or (ticket.is_open and ticket.at <= last.started)
    return still_count and all(member.message != message for member in last.members)


def _is_out_of_retries(run: Run) -> bool:
    """Return whether the run has failed too often. Evictions and losses spend no retry."""
    failed = (attempt for attempt in run.this_round if attempt.outcome == "failed")
    failures = sum(not found_nothing_to_load(run, attempt) for attempt in failed)
    return not run.request or failures > run.request.retries


def _too_many_unsaved_evictions(run: Run) -> int | None:
    saves = [checkpoint for checkpoint in run.checkpoints if not checkpoint.logs_only]
    # An attempt that began anew has only done again what an earlier one had.
    restarts = {attempt.number for attempt in run.attempts if attempt.ignored_the_checkpoint}
    last_saver, count = max({save.attempt for save in saves} - restarts, default=0), 0
    for attempt in reversed(run.this_round):
        # The helper saves on a notice even if it has made no step.
        if attempt.number <= last_saver and not attempt.made_no_step:
            break
        count += attempt.was_evicted
    most = run.request.max_unsaved_evictions if run.request else 0
    return count if most and count >= most else None


def _become(
    run: Run, state: State, at: datetime, code: EndingCode | None = None, reason: str | None = None
) -> None:
    run.state, run.code, run.reason, run.changed = state, code, reason, at
    if run.finished:
        run.seats = []


def _storable(text: str) -> str:
    """Spell out what JSON cannot hold: the bytes of a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
