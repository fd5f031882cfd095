"""The worker and the PyTorch helper talk through the files that this module names.

The module needs only the standard library, since both of them import it.
"""

import json
import math
import os
import re
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from spotwake import pod_environment

PARTIAL_SUFFIX = ".spotwake-partial"
"""A file with this suffix is still being written, and the worker never publishes it."""
WHOLE_MARK = ".spotwake-whole"
"""A script that touches this file in its checkpoint folder says that its save is whole."""
WATCHED_SECONDS = 120
"""For this long at its start, a training is reported more often, since people watch it then."""
WARNING_PREFIX = "spotwake warning: "
"""A stage that prepares the command prints this ahead of a warning for the run's status."""
TRAININGS = "spotwake-trainings"
"""This subfolder of the checkpoint folder has a folder for each training of a framework's."""
FINISHED_NAME = "spotwake-finished.pt"
"""A framework's training gives this name to the checkpoint that it writes when it has ended."""
MOST_METRICS = 1000
# This matches the parts of a folder's name that differ from one attempt to the next.
VOLATILE_NAME_PARTS = re.compile(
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
    """Name the helper's checkpoint, which appears by a rename and so is whole once it exists."""
    return f"spotwake-step-{step}.pt"


def checkpoint_step(name: str) -> int | None:
    match = re.fullmatch(rf"(?:{TRAININGS}/[^/]+/)?spotwake-step-(\d+)\.pt", name)
    return int(match[1]) if match else None


def node_mark(checkpoint: str, node: int) -> str:
    """Name the empty file which says that one of several nodes has written its part of a save.

    The marks of all nodes have the same modification time as the checkpoint itself, which only node
    0 has.
    """
    return f"{checkpoint.removesuffix('.pt')}.node-{node}"


def is_a_node_mark(name: str) -> bool:
    return re.search(r"(^|/)spotwake-(step-\d+|finished)\.node-\d+$", name) is not None


def is_a_checkpoint(name: str) -> bool:
    """Return whether this is the file that the helper writes last in a save on its node.

    That file is the node's mark, except on node 0, where the checkpoint follows the mark.
    """
    if is_a_node_mark(name):
        return not name.endswith(".node-0")
    return checkpoint_step(name) is not None or name.endswith(f"/{FINISHED_NAME}")


def is_the_helpers(name: str) -> bool:
    """Return whether an entry of the checkpoint folder belongs to the helper's own saves."""
    return name.startswith(("spotwake-", ".spotwake-seed"))


def declare(event: Literal["taken", "written"], taken: float) -> None:
    """Tell the worker, if there is one, that the save of this moment is taken or written.

    This returns once the worker has secured the files, so the script cannot change them first.
    """
    _tell_the_worker(event, taken)


class Hole(NamedTuple):
    """A hole is a part of a file whose bytes are in shared memory, and not on the disk."""

    start: int
    length: int
    offset_in_memory: int


def hand_over(file: int, memory: int, holes: list[Hole]) -> bool:
    """Offer the worker an open file and the memory for its holes. Return whether it takes them."""
    return _tell_the_worker("memory", holes, [file, memory])


def _tell_the_worker(event: str, content: object, descriptors: Sequence[int] = ()) -> bool:
    if progress_file := os.environ.get(pod_environment.PROGRESS_FILE):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as worker:
            with saves_socket_beside(Path(progress_file)) as address:
                worker.connect(address)
            socket.send_fds(worker, [b"\n"], descriptors)
            worker.sendall(f"{json.dumps([event, content])}\n".encode())
            return bool(worker.recv(1))
    return False


@contextmanager
def saves_socket_beside(progress_file: Path) -> Iterator[str]:
    """Yield the socket's address. It leads through a descriptor, since addresses must be short."""
    folder = os.open(progress_file.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/saves"
    finally:
        os.close(folder)


def stop_request_beside(progress_file: Path) -> Path:
    """Return the file that appears along with SIGTERM, for ranks that cannot run their handler."""
    return progress_file.with_name("stop")


def warnings_beside(progress_file: Path) -> Path:
    """Return the file to which training code adds a line for each warning."""
    return progress_file.with_name("warnings")


def resume_check_beside(progress_file: Path) -> Path:
    """Return the file in which training code says what the check of its resume has shown."""
    return progress_file.with_name("resume-check")


def probe_beside(progress_file: Path) -> Path:
    """Return the file with the probe of the save on a notice. The worker keeps it over attempts.

    That save does not wait for its probe, and so may be stored before there is one.
    """
    return progress_file.with_name("probe")


def values_beside(progress_file: Path) -> Path:
    """Return the file to which training code adds its reported values, as lines of JSON."""
    return progress_file.with_name("values")


def tracker_runs_beside(progress_file: Path) -> Path:
    """Return the file that lists the runs in W&B and MLflow. The worker keeps it over attempts."""
    return progress_file.with_name("tracker-runs")


@dataclass(frozen=True)
class Progress:
    """The helper writes this note to tell the worker how far training has got."""

    first_step: int
    step: int
    total_steps: int | None = None
    seconds_left: float | None = None
    first_step_at: float | None = None
    stalled_seconds: float = 0
    replayed: int = 0
    """This counts batches that are not steps: those read again on resuming, and those validated."""
    done: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    """This has each metric's newest value, the loss included. Only these numbers can be NaN."""


@dataclass(frozen=True)
class SaveHints:
    """The worker writes this note, from which the helper chooses how often to save."""

    mean_life_seconds: float
    """This is the mean time between two evictions that send a run back to a periodic save."""
    upload_seconds: float
    price_seconds: float = 0
    """This much time on the node costs as much as the storage requests of one save."""


@dataclass(frozen=True)
class CheckResult:
    """The helper writes this note once it has compared a resumed step with the save's probe."""

    verified: bool
    reason: str | None = None
    """This says why the resume is not verified."""
    stops_the_run: bool = False


Note = TypeVar("Note", Progress, SaveHints, CheckResult)


def write_note(path: Path, note: Progress | SaveHints | CheckResult) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    partial.write_text(json.dumps(asdict(note)))
    partial.replace(path)


def read_note(kind: type[Note], path: Path) -> Note | None:
    """Return the note in the file, or None if the file is missing or holds no such note."""
    try:
        return parse_note(kind, path.read_bytes())
    except OSError:
        return None


def parse_note(kind: type[Note], data: bytes) -> Note | None:
    """Return the note in a file's bytes, or None if they hold no such note."""
    try:
        return kind(**{name: _finite(value) for name, value in json.loads(data).items()})
    except (ValueError, TypeError, AttributeError):
        return None


def _finite(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {name: float(number) for name, number in value.items()}
    return value if value is not None and math.isfinite(value) else None
