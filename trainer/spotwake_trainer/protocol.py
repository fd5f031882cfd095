"""What the worker and the PyTorch helper agree on. It needs only the standard library."""

import json
import math
import os
import re
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

PARTIAL_SUFFIX = ".spotwake-partial"
"""Marks a file that is still being written, and is never published."""
WHOLE_MARK = ".spotwake-whole"
"""A script that touches this file in its checkpoint folder says that its save is whole."""
WARNING_PREFIX = "spotwake warning: "
"""A stage that prepares the command prints this ahead of what the run's status should show."""
TRAININGS = "spotwake-trainings"
"""In the checkpoint folder: a subfolder for each training of a framework's."""
FINISHED_NAME = "spotwake-finished.pt"
"""The last checkpoint of such a training, once it has ended."""
MOST_METRICS = 1000
# What differs in a folder's name from one attempt to the next.
PASSING = re.compile(
    r"""
    20\d\d[-_./]?[01]\d[-_./]?[0-3]\d[\dThms_:./\ -]*      # a date, with any time after it
    | [A-Z][a-z]{2}\d\d_\d\d-\d\d[\d.-]*                  # as TensorBoard writes them
    | \d\d[-:]\d\d[-:]\d\d[\d.]*                          # a time alone
    | (?<![^\W_])(?=[a-f]*\d)[0-9a-f]{6,}(-[0-9a-f]{4,})*(?![^\W_])  # a random id
    | \btmp\w{8}\b
    """,
    re.VERBOSE,
)


def checkpoint_name(step: int) -> str:
    """Name the helper's checkpoint. It appears by a rename, so it is whole once it can be seen."""
    return f"spotwake-step-{step}.pt"


def checkpoint_step(name: str) -> int | None:
    match = re.fullmatch(rf"(?:{TRAININGS}/[^/]+/)?spotwake-step-(\d+)\.pt", name)
    return int(match[1]) if match else None


def node_mark(checkpoint: str, node: int) -> str:
    """Name the empty file which says that one of several nodes has written its part of a save.

    The marks of all nodes and the checkpoint itself, which only node 0 has, are dated alike.
    """
    return f"{checkpoint.removesuffix('.pt')}.node-{node}"


def is_a_node_mark(name: str) -> bool:
    return re.search(r"(^|/)spotwake-(step-\d+|finished)\.node-\d+$", name) is not None


def is_a_checkpoint(name: str) -> bool:
    """Whether this file ends a save of the helper's. On node 0 the mark comes before it."""
    if is_a_node_mark(name):
        return not name.endswith(".node-0")
    return checkpoint_step(name) is not None or name.endswith(f"/{FINISHED_NAME}")


def stop_request_beside(progress_file: Path) -> Path:
    """Return the file that appears along with SIGTERM, for ranks that cannot run their handler."""
    return progress_file.with_name("stop")


def warnings_beside(progress_file: Path) -> Path:
    """Return the file to which training code adds a line for each warning."""
    return progress_file.with_name("warnings")


def journal_beside(progress_file: Path) -> Path:
    """Return the file that tells how far the helper's last save is written, as lines of JSON.

    The first has the file's `path` and `inode`, and about how many `bytes` and `tensors` will come.
    Then each tensor's offset and length follow ahead of its bytes, and at the end a null.
    """
    return progress_file.with_name("journal")


def values_beside(progress_file: Path) -> Path:
    """Return the file to which training code adds its reported values, as lines of JSON."""
    return progress_file.with_name("values")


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
    """Counts work that is no step: batches that are passed over on resuming, or validated."""
    done: bool = False
    last_save_seconds: float = 0
    """About how long the save on a notice would take to write."""
    last_save_is_streamed: bool = False
    """Whether the worker can upload it meanwhile."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The newest of each, the loss included. Unlike the other numbers, these can be NaN."""


@dataclass(frozen=True)
class SaveHints:
    """What the helper chooses its interval from. The worker writes this for it."""

    mean_life_seconds: float
    """Between two evictions that go back to a periodic save."""
    upload_seconds: float
    price_seconds: float = 0
    """The time on this node that costs as much as a save's requests do."""


Note = TypeVar("Note", Progress, SaveHints)


def write_note(path: Path, note: Progress | SaveHints) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    partial.write_text(json.dumps(asdict(note)))
    partial.replace(path)


def read_note(kind: type[Note], path: Path) -> Note | None:
    """Return the note in the file, or None if the file is missing or holds no such note."""
    try:
        found = json.loads(path.read_text())
        return kind(**{name: _finite(value) for name, value in found.items()})
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: float(number) for name, number in value.items()}
    return value if value is not None and math.isfinite(value) else None
