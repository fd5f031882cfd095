"""This module words a message for people who read it in a chat."""

import re
from itertools import islice

from spotwake.durations import duration
from spotwake_controller.notifying.message import EventKind, Message, RunFacts

# Discord takes 2,000 characters, and the last line needs some of them.
_CHARACTERS = 1800
_LISTED_RUNS, _LISTED_METRICS = 10, 4
# Chats read <…> as a mention or a link even in a code span, and a backtick would end the span.
_HARMLESS = str.maketrans("<>`", "\u2039\u203a'")
_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)"  # whole escape sequences
    r"|[\x00-\x08\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def text_of(message: Message, stack: str) -> str:
    count = sum(map(len, message.ids.values()))
    lines = [_line(run, message.event) for run in message.runs[:_LISTED_RUNS]]
    if count == 1:
        rest = [f"Its sweep has {_progress(message)}."] if message.sweep else []
        return "\n".join([f"{stack}: The run {lines[0]}", *rest])
    text = f"{stack}: {_heading(message, count)}"
    for line in lines:
        if len(text) + len(line) > _CHARACTERS:
            break
        text, count = f"{text}\n• {line}", count - 1
    return f"{text}\n…and {count:,} more." if count else text


def plain(text: str) -> str:
    """Remove escape sequences, control characters and lone surrogates, and keep line breaks."""
    return _CONTROLS.sub("", re.sub(r"\r\n?|[\x0b\x0c\x85\u2028\u2029]", "\n", text))


def abridged(text: str, characters: int) -> str:
    """Cut out the middle, since a reason begins with what happened and ends with the error."""
    if len(text) <= characters:
        return text
    head = characters // 3
    return f"{text[:head]}…{text[head + 1 - characters :]}"


def _heading(message: Message, count: int) -> str:
    runs = f"{count:,} runs"
    if message.sweep:
        runs += f" of the sweep {_quoted(message.sweep)}"
    if message.event == "late":
        return f"{runs} will miss their deadline."
    states = ", ".join(f"{len(ids):,} {state}" for state, ids in message.ids.items())
    rest = f" It has {_progress(message)}." if message.sweep else ""
    return f"{runs} ended: {states}.{rest}"


def _progress(message: Message) -> str:
    return f"{message.unfinished:,} still to finish" if message.unfinished else "finished"


def _line(run: RunFacts, event: EventKind) -> str:
    line = _quoted(run.id)
    if about := [_quoted(each, 60) for each in (run.name, run.owner) if each]:
        line += f" ({', '.join(about)})"
    if event == "late":
        by = duration(run.late_seconds or 0)
        when = f" of {run.deadline:%Y-%m-%d %H:%M %Z}" if run.deadline else ""
        return f"{line} will miss its deadline{when} by {by}, as things stand."
    if run.state == "cancelled":
        return f"{line} was cancelled."
    if run.state == "failed":
        return f"{line} failed: {_quoted(run.reason, 300)}" if run.reason else f"{line} failed."
    line += " succeeded"
    if run.late_seconds:
        line += f", {duration(run.late_seconds)} after its deadline"
    metrics = [
        _quoted(f"{name} {value if isinstance(value, str) else format(value, '.4g')}", 60)
        for name, value in islice(run.metrics.items(), _LISTED_METRICS)
    ]
    return f"{line}: {', '.join(metrics)}" if metrics else f"{line}."


def _quoted(text: str, characters: int = 130) -> str:
    """Show what a user wrote as a code span on one line, where it mentions and formats nothing."""
    return f"`{abridged(' '.join(text.split()), characters).translate(_HARMLESS)}`"
