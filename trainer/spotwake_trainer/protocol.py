"""What the worker and the PyTorch helper agree on. It needs only the standard library."""

import json
import math
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

PARTIAL_SUFFIX = ".spotwake-partial"
"""Marks a file that is still being written, and is never published."""
WHOLE_MARK = ".spotwake-whole"
"""A script that touches this file in its checkpoint folder says that its save is whole."""
WARNING_PREFIX = "spotwake warning: "
"""A stage that prepares the command prints this ahead of what the run's status should show."""


def checkpoint_name(step: int) -> str:
    """Name the helper's checkpoint. It appears by a rename, so it is whole once it can be seen."""
    return f"spotwake-step-{step}.pt"


def checkpoint_step(name: str) -> int | None:
    match = re.fullmatch(r"spotwake-step-(\d+)\.pt", name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Progress:
    """How far training has got. The helper writes this for the worker."""

    first_step: int
    step: int
    total_steps: int | None = None
    loss: float | None = None
    seconds_left: float | None = None
    first_step_at: float | None = None
    stalled_seconds: float = 0
    replayed: int = 0
    """Batches passed over so far, on the way to the checkpoint's place in its epoch."""
    done: bool = False


@dataclass(frozen=True)
class SaveHints:
    """What the helper chooses its interval from. The worker writes this for it."""

    mean_life_seconds: float
    upload_seconds: float


Note = TypeVar("Note", Progress, SaveHints)


def write_note(path: Path, note: Progress | SaveHints) -> None:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    partial.write_text(json.dumps(asdict(note)))
    partial.replace(path)


def read_note(kind: type[Note], path: Path) -> Note | None:
    """Read a note, or return None. The other side may be of another release, with other fields."""
    try:
        found = json.loads(path.read_text())
        known = {field.name: found[field.name] for field in fields(kind) if field.name in found}
        return kind(**{name: _finite(value) for name, value in known.items()})
    except (OSError, ValueError, TypeError):
        return None


def _finite(value: Any) -> Any:
    return value if value is not None and math.isfinite(value) else None
