"""Judge whether a run resumed after its eviction, which needs positive evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from spotwake.durations import duration
from spotwake.model.run import Attempt, Run
from spotwake_ops.trial.printed_counts import Count, telling_count

_LATER = "a longer --evict-after"
_WAYS_TO_SAVE = (
    "List the folder that it saves to under `outputs`, add `resume: auto` if it uses Transformers' "
    "Trainer or Lightning, or give its loop the helper `Resumable`."
)


@dataclass(frozen=True)
class Verdict:
    """A Verdict is a finding in a few words, with a detail that gives its evidence and remedy."""

    finding: str
    detail: str
    resumed: bool = False


def judge(run: Run, logs: Sequence[str]) -> Verdict:
    """Return the verdict on a finished trial. `logs` has one log for each attempt."""
    first = run.attempts[0]
    if len(run.attempts) == 1:
        return Verdict("Nothing was proved", _why_not_evicted(first))
    second = run.attempts[1]
    if first.made_no_step or (first.first_step is None and second.first_step is not None):
        return Verdict(
            "Nothing was proved", f"It was evicted before its first step. Give {_LATER}."
        )
    if "training" not in second.activities:
        return Verdict("Nothing was proved", "The second attempt ended before its command began.")
    if not second.restored or second.restored.logs_only:
        return Verdict("Saved nothing", _why_nothing_was_saved(run))
    count, has_read = telling_count(*logs), second.read_the_checkpoint
    if second.code == "command-failed" and not _has_trained(second, count):
        return Verdict(
            "Failed after the eviction",
            "Its save was restored, and the command failed before it showed any progress. Unless "
            "it also fails without --evict-after, mend how it loads its save.",
        )
    # Where the worker has counted the steps itself, the output need not be interpreted.
    if first.first_step is not None:
        return _by_the_helper(run, first.first_step, second.first_step)
    if second.ignored_the_checkpoint:
        counts_on = f", though it counts on from {_place(count)}" if count and count.went_on else ""
        return Verdict(
            "Ignored its checkpoint",
            f"Its save was restored, and it did not read the weights{counts_on}. Have the script "
            "load them, and its step, if they are there.",
        )
    if count:
        return _by_the_output(count, has_read)
    return Verdict(
        "Cannot tell",
        f"Its save was restored{' and read' if has_read else ''}, but its output "
        "does not show where it went on. Have it print a line such as `step 120` as it trains, and "
        "evict it when it has printed several and has more to go.",
    )


def _has_trained(attempt: Attempt, count: Count | None) -> bool:
    if attempt.first_step is not None:
        return not attempt.made_no_step
    # The first value can be a heading, printed before the step that then failed.
    return bool(count and len(count.after) > 1)


def _why_not_evicted(attempt: Attempt) -> str:
    if attempt.outcome != "succeeded":
        return "The run ended before it could be evicted and started again."
    took = (attempt.heartbeat - attempt.activities["training"]).total_seconds()
    return (
        f"The command ended within {duration(max(took, 1))}, before the eviction. Give a shorter "
        "--evict-after, or train for longer."
    )


def _why_nothing_was_saved(run: Run) -> str:
    lost = "The first attempt left no save that is kept, so the second had nothing to go on from."
    if any(not checkpoint.logs_only for checkpoint in run.checkpoints):
        return (
            f"{lost} The script does write files later on. If it resumes from those, give "
            f"{_LATER}, or have it save sooner or on SIGTERM."
        )
    return f"{lost} {_WAYS_TO_SAVE} If it had not reached its first save, give {_LATER}."


def _by_the_helper(run: Run, began_at: int, went_on_at: int | None) -> Verdict:
    if went_on_at is None:
        return Verdict("Nothing was proved", "The second attempt ended before it began to train.")
    if went_on_at > began_at:
        return Verdict(
            "Resumed",
            f"It went on from step {went_on_at}, with {_so_many(run.steps_redone)} redone.",
            resumed=True,
        )
    return Verdict(
        "Ignored its checkpoint",
        f"Its save was restored, and it began at step {went_on_at} again. Give the script the same "
        "model, settings and folder in each attempt; the warnings above may say what differs.",
    )


def _by_the_output(count: Count, has_read: bool) -> Verdict:
    if count.began_again:
        read = "It read its save" if has_read else "Its save was restored"
        return Verdict(
            "Started again",
            f"{read}, but its output begins at {_place(count)} again. Have the script save and "
            f"load its {count.unit} too. If it does, and had only its first save, give {_LATER}.",
        )
    if not has_read:
        return Verdict(
            "Cannot tell",
            f"Its output goes on from {_place(count)}, but it was not seen to read what was "
            "restored. Check that it loads from `outputs` or SPOTWAKE_CHECKPOINT_DIR, and not from "
            "another path of this machine, which the next node would not have.",
        )
    about = "about " if count.has_gaps else ""
    # With one value before the eviction, the line is more likely a greeting than a counter.
    redone = (
        f", with {about}{_so_many(count.redone, count.unit)} redone" if count.before[1:] else ""
    )
    return Verdict(
        "Resumed",
        f"It read its save, and by its own output went on from {_place(count)}{redone}.",
        resumed=True,
    )


def _place(count: Count) -> str:
    return f"{count.unit} {count.after[0]}"


def _so_many(number: int, unit: str = "step") -> str:
    return f"{number} {unit}" + ("" if number == 1 else "es" if unit == "batch" else "s")
