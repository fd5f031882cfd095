"""This module judges whether a run resumed after its eviction.

A good verdict needs positive evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from spotwake.durations import duration
from spotwake.model.run import Attempt, Run
from spotwake_ops.trial import printed_counts
from spotwake_ops.trial.advice import Advice
from spotwake_ops.trial.evictions import Eviction
from spotwake_ops.trial.printed_counts import Count, telling_count

NOTHING_PROVED = "Nothing was proved"


@dataclass(frozen=True)
class Verdict:
    """A Verdict is a finding in a few words, with a detail that gives its grounds and remedy."""

    finding: str
    detail: str
    is_good: bool = False
    has_read_its_save: bool = False
    """The script was seen to read its restored save, but nothing showed the step it resumed at."""
    evidence: Sequence[str] = ()
    """These lines are shown above the verdict."""

    def __str__(self) -> str:
        return f"{self.finding}. {self.detail}"

    def with_a_caveat(self) -> "Verdict":
        """Return this verdict, adding to a good one that the outputs were not compared."""
        caveat = "That does not show that its result is right, which --compare checks."
        return replace(self, detail=f"{self.detail} {caveat}") if self.is_good else self


def judge(run: Run, logs: Sequence[str], eviction: Eviction, advice: Advice) -> Verdict:
    """Return the verdict on a finished trial. `logs` has one log for each attempt."""
    if len(run.attempts) < 2:
        return Verdict(NOTHING_PROVED, _why_not_evicted(run, eviction))
    # Any attempt in between failed because of `resume_args`, and is ignored.
    first, second, logs = run.attempts[0], run.attempts[-1], [logs[0], logs[-1]]
    if first.made_no_step or (first.first_step is None and second.first_step is not None):
        detail = f"It was evicted before its first step. Give {eviction.later}."
        return Verdict(NOTHING_PROVED, detail)
    if "training" not in second.activities:
        return Verdict(NOTHING_PROVED, "The second attempt ended before its command began.")
    if not second.restored or second.restored.logs_only:
        return Verdict("Saved nothing", _why_nothing_was_saved(run, eviction, advice))
    if second.code == "resume-differs":
        return Verdict("Stopped", f"It would have gone on differently: {second.reason}")
    count = telling_count(*logs)
    if second.code == "command-failed" and not _has_trained(second, count):
        return Verdict(
            "Failed after the eviction",
            "Its save was restored, and the command failed before it showed any progress. Unless "
            "it also fails undisturbed, mend how it loads its save.",
        )
    # Where the worker has counted the steps itself, the output need not be interpreted.
    if first.first_step is not None:
        return _by_the_helper(run, first.first_step, second, advice)
    if second.ignored_the_checkpoint:
        counts_on = f", though it counts on from {_place(count)}" if count and count.went_on else ""
        return Verdict(
            "Ignored its checkpoint",
            f"Its save was restored, and it did not read the weights{counts_on}. {advice.to_load}",
        )
    if count:
        return _by_the_output(count, second.read_the_checkpoint, eviction, advice)
    return _without_a_count(second, logs, eviction)


def _without_a_count(second: Attempt, logs: Sequence[str], eviction: Eviction) -> Verdict:
    (counter, before), (_, after) = map(printed_counts.finest, logs)
    if counter and len(before) > 1 and len(after) < 2 and second.outcome == "succeeded":
        return Verdict(
            "Trained no further",
            f"It was evicted at {counter.unit} {before[-1]}, and then ended without counting on. "
            "Have it train until its last step, whatever files exist. If that was its last, give "
            f"{eviction.sooner}.",
        )
    return Verdict(
        "Cannot tell",
        f"Its save was restored{' and read' if second.read_the_checkpoint else ''}, but its output "
        "does not show where it went on. Have it print a line such as `step 120` as it trains, and "
        "evict it when it has printed several and has more to go.",
        has_read_its_save=second.read_the_checkpoint,
    )


def _has_trained(attempt: Attempt, count: Count | None) -> bool:
    if attempt.first_step is not None:
        return not attempt.made_no_step
    # The first value can be a heading, printed before the step that then failed.
    return bool(count and len(count.after) > 1)


def _why_not_evicted(run: Run, eviction: Eviction) -> str:
    if run.state != "succeeded":
        return "The run ended before it could be evicted and started again."
    attempt = run.attempts[0]
    if eviction.at_step and attempt.last_step is not None:
        return f"It ended at step {attempt.last_step}, before the eviction. Give {eviction.sooner}."
    if eviction.at_step:
        return (
            f"It ended before it could be evicted {eviction}. Give {eviction.sooner}, or train for "
            "longer. If it prints no line such as `step 120`, give --evict-after."
        )
    took = (attempt.heartbeat - attempt.activities["training"]).total_seconds()
    return (
        f"The command ended within {duration(max(took, 1))}, before the eviction. Give "
        f"{eviction.sooner}, or train for longer."
    )


def _why_nothing_was_saved(run: Run, eviction: Eviction, advice: Advice) -> str:
    lost = "The first attempt left no save that is kept, so the second had nothing to go on from."
    if any(not checkpoint.logs_only for checkpoint in run.checkpoints):
        return (
            f"{lost} The script does write files later on. If it resumes from those, give "
            f"{eviction.later}, or have it save sooner or on SIGTERM. If it saves too quickly for "
            "one save to be told from the next, give it more data for each."
        )
    return f"{lost} {advice.to_save} If it had not reached its first save, give {eviction.later}."


def _by_the_helper(run: Run, began_at: int, second: Attempt, advice: Advice) -> Verdict:
    if second.first_step is None and second.outcome == "succeeded":
        detail = "The second attempt counted no steps. The warnings above may say why."
        return Verdict("Cannot tell", detail)
    if second.first_step is None:
        return Verdict(NOTHING_PROVED, "The second attempt ended before it began to train.")
    if second.first_step <= began_at:
        return Verdict(
            "Ignored its checkpoint",
            f"Its save was restored, and it began at step {second.first_step} again. "
            f"{advice.to_load} The warnings above may say what differs.",
        )
    detail = f"It went on from step {second.first_step}, with {so_many(run.steps_redone)} redone."
    if check := second.resume_check:
        detail += " The check of the resume " + (
            "passed." if check.verified else f"could not be made, since {check.reason}."
        )
    return Verdict("Went on", detail, is_good=True)


def _by_the_output(count: Count, has_read: bool, eviction: Eviction, advice: Advice) -> Verdict:
    if count.began_again:
        read = "It read its save" if has_read else "Its save was restored"
        return Verdict(
            "Started again",
            f"{read}, but its output begins at {_place(count)} again. {advice.to_load} If it had "
            f"only its first save, give {eviction.later}.",
        )
    if not has_read:
        return Verdict(
            "Cannot tell",
            f"Its output goes on from {_place(count)}, but it was not seen to read what was "
            "restored. Check that it loads from `outputs` or SPOTWAKE_CHECKPOINT_DIR, and not from "
            "another path of this machine, which the next node would not have.",
        )
    about = "about " if count.has_gaps else ""
    # With one value before the eviction, the line is more likely a heading than a counter.
    redone = f", with {about}{so_many(count.redone, count.unit)} redone" if count.before[1:] else ""
    return Verdict(
        "Went on",
        f"It read its save, and by its own output went on from {_place(count)}{redone}.",
        is_good=True,
    )


def _place(count: Count) -> str:
    return f"{count.unit} {count.after[0]}"


def so_many(number: int, unit: str = "step") -> str:
    return f"{number:,} {unit}" + ("" if number == 1 else "es" if unit == "batch" else "s")
