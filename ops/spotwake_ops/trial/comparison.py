"""`spotwake run --compare` runs a request undisturbed and evicted, and compares the outputs."""

from collections.abc import Sequence
from pathlib import Path

from spotwake.validation import some_of
from spotwake_ops.output.console import say
from spotwake_ops.trial import evictions
from spotwake_ops.trial.advice import Advice
from spotwake_ops.trial.comparing import folders
from spotwake_ops.trial.comparing.outcome import Outcome, listed, needs_a_control, sort_out
from spotwake_ops.trial.evictions import Eviction
from spotwake_ops.trial.local_run import LocalRun, Result
from spotwake_ops.trial.verdict import NOTHING_PROVED, Verdict, judge, so_many


def compare_runs(
    local: LocalRun,
    eviction: Eviction | None,
    results: Path,
    advice: Advice,
    ignored: Sequence[str],
) -> tuple[Result, Verdict]:
    """Return the result of the last run that was needed, and the verdict."""
    say("Running it undisturbed.")
    first = local.run(None, expected := results / "undisturbed")
    if first.run.state != "succeeded":
        return first, Verdict(NOTHING_PROVED, "The undisturbed run did not succeed.")
    if not first.has_outputs:
        return first, Verdict(
            NOTHING_PROVED,
            "The run has no outputs to compare. List the folder that it writes its model to under "
            "`outputs`, or have it write to $SPOTWAKE_OUTPUT_DIR.",
        )
    eviction = eviction or evictions.in_the_middle(first.run, first.logs[0], first.lasting_counters)
    say(f"Running it anew, to be evicted {eviction}.")
    last = local.run(eviction, results / "evicted")
    resuming = judge(last.run, last.logs, eviction, advice)
    if len(last.run.attempts) == 1 or (last.run.state != "succeeded" and not resuming.is_good):
        return last, resuming
    if last.run.state != "succeeded":
        detail = "The evicted run did not succeed, and the undisturbed run did."
        return last, Verdict("Different", detail, evidence=[str(resuming)])
    findings, control = folders.compare(expected, results / "evicted", ignored), None
    seconds = max(each.attempts[-1].seconds for each in (first.run, last.run))
    if needs_a_control(findings):
        # This run comes after the evicted one, so a change of date since the first shows as noise.
        say("The outputs differ. Running it undisturbed again, to see what differs in any case.")
        last = local.run(None, results / "undisturbed-again")
        if last.run.state != "succeeded":
            return last, Verdict(NOTHING_PROVED, "The second undisturbed run did not succeed.")
        control = folders.compare(expected, results / "undisturbed-again", ignored)
    return last, verdict_on(sort_out(findings, control, seconds), resuming, advice)


def verdict_on(outcome: Outcome, resuming: Verdict, advice: Advice) -> Verdict:
    """Return the verdict on the outputs. `resuming` is the verdict on whether the run resumed."""
    unsteady = outcome.unsteady_results
    left_out = [each for each in outcome.noise if each not in unsteady]
    evidence, has_gone_on = [str(resuming)], resuming.is_good or resuming.has_read_its_save
    if left_out:
        evidence += ["Not compared, since any two runs differ there:"]
        evidence += listed(left_out, 8, with_values=False)
    if outcome.additions:
        evidence += ["Left by the restart, and not counted:", *listed(outcome.additions, 5)]
    if outcome.differing:
        files = sorted({each.file for each in outcome.differing})
        evidence += ["In the evicted run:", *listed(outcome.differing)]
        remedy = "If that does not matter, leave it out with --ignore."
        if outcome.has_other_results:
            remedy = advice.to_resume_exactly if has_gone_on else "Mend its resuming first."
        detail = f"The eviction changed {some_of(files)}. {remedy}"
        return Verdict("Different", detail, evidence=evidence)
    if unsteady:
        evidence += ["These differ even between two undisturbed runs:", *listed(unsteady)]
        return Verdict(
            "Cannot tell",
            f"Two undisturbed runs differ in {some_of(sorted({each.file for each in unsteady}))}. "
            "Seed any generator that the script makes itself, and on a GPU call "
            "torch.use_deterministic_algorithms(True). If it is no result, give --ignore.",
            evidence=evidence,
        )
    if not outcome.equal:
        return Verdict(NOTHING_PROVED, "No output was left to compare.", evidence=evidence)
    same = f"The evicted run has the undisturbed run's {_what_was_compared(outcome)}."
    if has_gone_on:
        return Verdict("Same", same, is_good=True, evidence=evidence)
    # A script that trains all over again gets the same result too.
    return Verdict(resuming.finding, resuming.detail, evidence=[*evidence[1:], same])


def _what_was_compared(outcome: Outcome) -> str:
    tensors = sum(each.kind == "tensor" for each in outcome.equal)
    values = sum(each.count for each in outcome.equal if each.kind != "tensor")
    files = sorted({each.file for each in outcome.equal})
    both = f"{so_many(tensors, 'tensor')} and {so_many(values, 'other value')}"
    return f"{both if tensors else so_many(values, 'value')}, in {some_of(files)}"
