"""This module formats a run's stored files as text or as JSON."""

from dataclasses import asdict
from typing import Any

from rich.filesize import decimal

from spotwake.client.results.stored_files import Sizes, StoredCheckpoint, StoredFiles
from spotwake.validation import some_of
from spotwake_ops.output.views import columns, printable

_DAMAGED = "The list of these files is damaged."
KEPT_BECAUSE = {
    "passed-over": "attempts failed soon after restoring it",
    "ignored": "a restart did not load it",
    "emptied": "the command then emptied one of its files",
}


def as_json(stored: StoredFiles) -> dict[str, Any]:
    checkpoints = [
        asdict(each) | {"taken": each.taken and each.taken.isoformat()}
        for each in stored.checkpoints
    ]
    return {"outputs": stored.outputs, "checkpoints": checkpoints}


def as_text(stored: StoredFiles) -> str:
    rows = [["CHECKPOINT", "STEP", "TAKEN", "ATTEMPT", "SIZE", "FILES"]]
    rows += map(_row, reversed(stored.checkpoints))
    reasons = [
        f"Checkpoint {each.number} stays stored, since {KEPT_BECAUSE[each.kept_because]}."
        for each in stored.checkpoints
        if each.kept_because
    ]
    checkpoints = columns(rows) if stored.checkpoints else "No checkpoint is stored."
    outputs = "No outputs are stored." if stored.outputs == {} else table("OUTPUT", stored.outputs)
    return "\n".join([outputs, "", checkpoints, *reasons])


def table(heading: str, files: Sizes | None) -> str:
    if files is None:
        return _DAMAGED
    rows = ([printable(name, "\n\t"), decimal(size)] for name, size in files.items())
    return columns([[heading, "SIZE"], *rows])


def _row(checkpoint: StoredCheckpoint) -> list[str]:
    files = checkpoint.files
    return [
        str(checkpoint.number),
        "-" if checkpoint.step is None else str(checkpoint.step),
        f"{checkpoint.taken.astimezone():%Y-%m-%d %H:%M:%S}" if checkpoint.taken else "-",
        str(checkpoint.attempt or "copied"),
        "-" if files is None else decimal(sum(files.values())),
        _DAMAGED if files is None else printable(some_of(list(files), 3), "\n\t"),
    ]
