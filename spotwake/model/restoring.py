"""These functions judge a checkpoint by what became of the attempts that restored it."""

from datetime import timedelta

from spotwake.model.run import Attempt, Run, Snapshot

# A command that fails later than this has most likely loaded its checkpoint.
_TIME_TO_LOAD = timedelta(minutes=2)
_FAILURES_OF_A_SUSPECT = 2
_SETTINGS_BYTES = 1024**2


def holds_a_save(run: Run, checkpoint: Snapshot) -> bool:
    """Return whether the command should be told to load the checkpoint.

    A script that wrote only its settings or logs before an eviction shows that by failing to load
    them. Size alone cannot tell, since logs can be all of a script's state, as in batch inference.
    """
    failures = _failures_to_load(run)
    return not any(each.restored and _is_alike(each.restored, checkpoint) for each in failures)


def found_nothing_to_load(run: Run, attempt: Attempt) -> bool:
    """Return whether an attempt failed because `resume_args` told it to load what was no save."""
    return bool(run.request and run.request.resume_args) and attempt in _failures_to_load(run)


def is_suspect(run: Run, checkpoint: Snapshot) -> bool:
    """Return whether the last two failed commands both crashed soon after restoring this one."""
    failed = [attempt for attempt in run.attempts if attempt.outcome == "failed"]
    last = [each for each in failed if "training" in each.activities][-_FAILURES_OF_A_SUSPECT:]
    from_it = [each for each in last if each.restored and each.restored.prefix == checkpoint.prefix]
    return sum(map(_crashed_at_once, from_it)) == _FAILURES_OF_A_SUSPECT


def _failures_to_load(run: Run) -> list[Attempt]:
    """Return the first attempt that crashed on each checkpoint of only logs or small files."""
    found: list[Attempt] = []
    for attempt in filter(_crashed_at_once, run.attempts):
        restored = attempt.restored
        if restored and (restored.logs_only or restored.size < _SETTINGS_BYTES):
            is_known = any(each.restored and _is_alike(each.restored, restored) for each in found)
            found += [] if is_known else [attempt]
    return found


def _is_alike(one: Snapshot, other: Snapshot) -> bool:
    return one.prefix == other.prefix or (one.logs_only and other.logs_only)


def _crashed_at_once(attempt: Attempt) -> bool:
    if attempt.code != "command-failed" or "training" not in attempt.activities:
        return False
    is_soon = attempt.heartbeat - attempt.activities["training"] < _TIME_TO_LOAD
    return is_soon and attempt.last_step == attempt.first_step
