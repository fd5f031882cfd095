"""This module formats runs as text or as JSON."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.cells import cell_len

from spotwake.client.watching.phases import Phase
from spotwake.durations import duration
from spotwake.model import liveness
from spotwake.model.run import Attempt, Run, now
from spotwake.model.summary import Summary

_CONTROL = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def printable(text: str, also: str = "") -> str:
    """Escape control characters, and those in `also`, so that text cannot drive the terminal."""
    return re.sub(f"[{_CONTROL}{also}]", lambda match: ascii(match[0])[1:-1], text)


def as_json(run: Run, phase: Phase) -> dict[str, Any]:
    return {
        **run.model_dump(mode="json"),
        "steps_redone": run.steps_redone,
        "nodes": run.nodes,
        "phase": {
            "name": phase.name,
            "text": phase.text,
            "seconds": round(phase.seconds, 1),
            "until": phase.until and phase.until.isoformat(),
        },
        "plan": phase.plan and asdict(phase.plan),
    }


def one_line(run: Run, phase: Phase) -> str:
    parts = [phase.text if run.finished else f"{phase.text} (for {duration(phase.seconds)})"]
    if run.step is not None:
        parts.append(f"step {run.step}" + (f" of {run.total_steps}" if run.total_steps else ""))
    if (loss := run.metrics.get("loss")) is not None:
        parts.append(f"loss {number(loss)}")
    if run.seconds_left is not None and phase.name == "training":
        parts.append(f"about {duration(run.seconds_left)} left")
    if phase.name == "training" and (age := _age_of_the_checkpoint(run)):
        parts.append(f"saved {age}")
    if phase.plan and (slack := phase.plan.slack_seconds) is not None and not run.finished:
        parts.append(f"{duration(abs(slack))} {'of slack' if slack >= 0 else 'late'}")
    if run.finished and run.reason:
        parts.append(run.reason.splitlines()[0])
    return printable(", ".join(parts))


def in_full(run: Run, phase: Phase) -> str:
    name = f" ({run.request.name})" if run.request and run.request.name else ""
    lines = [printable(f"{run.id}{name}: {one_line(run, phase)}", "\n")]
    lines += [f"    {line}" for line in (run.reason or "").splitlines()[1:]]
    if run.request and run.request.gpus:
        got = [each.binding.shape.size for each in run.attempts[-1:] if each.binding]
        lines.append(f"  gpus: {' or '.join(got or run.sizes or run.request.gpus)}")
    if run.request and run.request.image and run.image:
        lines.append(
            f"  image: {run.request.image.partition('@')[0]} ({run.image.partition('@')[2]})"
        )
    if run.deadline and phase.plan:
        due = f"{run.deadline.astimezone():%Y-%m-%d %H:%M %Z}"
        lines.append(f"  deadline: {due}; {phase.plan.text}")
    metrics = liveness.own_metrics(run.metrics)
    if others := [f"{key} {number(value)}" for key, value in metrics.items() if key != "loss"]:
        lines.append(printable(f"  metrics: {', '.join(others)}", "\n"))
    if phase.name == "training":
        lines += [f"  {line}" for node in range(run.nodes) for line in usage_lines(run, node)]
    for attempt in run.attempts:
        steps = ""
        if attempt.first_step is not None:
            steps = f", steps {attempt.first_step} to {attempt.last_step}"
        why = ""
        names_a_node = run.is_gang and attempt.outcome == "evicted"
        if attempt.reason and (
            attempt.outcome in ("failed", "lost") or attempt.moved or names_a_node
        ):
            why = f": {attempt.reason.splitlines()[0]}"
        outcome = "ended" if attempt.moved else attempt.outcome
        kind = ", on demand" if attempt.lane == "on-demand" else ""
        lines.append(
            f"  attempt {attempt.number}: {outcome} on {node_names(attempt)} "
            f"({attempt.device}{kind}), {duration(attempt.seconds)}{steps}{why}"
        )
        if check := resume_check(attempt):
            lines.append(f"    resume: {check}")
    if run.checkpoints and run.state != "succeeded":
        newest = run.checkpoints[-1]
        what = "only logs" if newest.logs_only else "stored"
        what = what if newest.step is None else f"step {newest.step}"
        lines.append(
            ", ".join(filter(None, [f"  checkpoint: {what}", _age_of_the_checkpoint(run)]))
        )
    lines += [f"  warning: {warning}" for warning in run.warnings]
    return printable("\n".join(lines))


def usage_lines(run: Run, node: int) -> list[str]:
    """Return the lines that say what the command uses of one node's GPUs and memory."""
    usage = liveness.usage_of(run, node)

    def of_each_gpu(name: str, form: str) -> str:
        values = (value for key, value in usage.items() if key.endswith(f"/{name}"))
        return " ".join(map(form.format, values))

    parts = []
    if use := of_each_gpu("use_percent", "{:.0f}%"):
        idle = usage.get(liveness.GPU_IDLE_SECONDS, 0)
        parts.append(f"GPU {use}" + (f" (idle for {duration(idle)})" if idle >= 60 else ""))
    if sizes := of_each_gpu("memory_gib", "{:.1f}"):
        parts.append(f"GPU memory {sizes} GiB ({of_each_gpu('memory_percent', '{:.0f}%')})")
    if {"memory_gib", "memory_percent"} <= usage.keys():
        parts.append(f"memory {usage['memory_gib']:.1f} GiB ({usage['memory_percent']:.0f}%)")
    return [f"use{f' of node {node}' if run.is_gang else ''}: {', '.join(parts)}"] if parts else []


def resume_check(attempt: Attempt) -> str | None:
    """Say whether the attempt's resume was verified, or why it was not."""
    if attempt.code == "resume-differs":  # the attempt's reason says it all
        return None
    if check := attempt.resume_check:
        return "verified" if check.verified else f"not verified, since {check.reason}"
    has_trained = attempt.ended and "training" in attempt.activities and attempt.first_step is None
    if has_trained and attempt.restored and not attempt.restored.logs_only:
        return "not verified, since neither the helper nor `resume: auto` loaded the save"
    return None


def node_names(attempt: Attempt) -> str:
    """Name the attempt's nodes in the order of their ranks, abbreviated with a shell's braces."""
    if len(names := [member.node for member in attempt.members]) == 1:
        return names[0]
    shared = os.path.commonprefix([name[:-1] for name in names])  # noqa: RUF071 - of characters
    return f"{len(names)} nodes, {shared}{{{','.join(name[len(shared) :] for name in names)}}}"


def number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def _age_of_the_checkpoint(run: Run) -> str | None:
    if (
        not (run.checkpoints and (taken := run.checkpoints[-1].taken))
        or run.checkpoints[-1].logs_only
    ):
        return None
    # While a worker reports, its clock is used, which is the one that dated the checkpoint.
    at = run.attempts[-1].heartbeat if run.state == "running" else now()
    return f"{duration(max(0, (at - taken).total_seconds()))} ago"


def table(runs: Sequence[Summary]) -> str:
    rows = [["ID", "STATE", "SUBMITTED", "ATTEMPTS", "QUEUE", "OWNER", "NAME"]]
    for run in runs:
        submitted = f"{run.submitted.astimezone():%Y-%m-%d %H:%M}"
        state = with_warnings(run.state, run.warnings)
        cells = (run.id, state, submitted, str(run.attempts), run.queue, run.owner, run.name)
        rows.append([printable(cell or "-", "\n\t") for cell in cells])
    return columns(rows)


def with_warnings(state: str, count: int) -> str:
    return f"{state} ({count} warning{'s' * (count > 1)})" if count else state


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Align the cells in columns. rich's Table takes seconds for ten thousand rows."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    )
