"""This module finds the files that the command has open for writing, and can pause the command."""

import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from spotwake_trainer.worker.process.tree import descendants, read_proc
from spotwake_trainer.worker.saves.listing import Tree

# A process stops only once its system call returns, so the wait for that has a bound.
_SECONDS_TO_STOP = 2


@dataclass
class OpenFile:
    """An open file is one of the tree's that some of the command's processes can write to."""

    processes: set[int] = field(default_factory=set)
    is_appended_to: bool = True
    """Every process has opened the file for appending."""
    is_updated_in_place: bool = False
    """A process has mapped the file or can also read it, as with a database."""


def open_files(tree: Tree, *, mapped: bool = False) -> dict[str, OpenFile]:
    """Return the files open for writing, by name. `mapped` adds mapped files, and is slower."""
    found: dict[str, OpenFile] = {}
    for pid in descendants():
        for path, flags in [*_descriptors(pid), *(_mappings(pid) if mapped else ())]:
            if name := tree.name_of(Path(path)):
                file = found.setdefault(name, OpenFile())
                file.processes.add(pid)
                file.is_appended_to &= bool(flags & os.O_APPEND)
                file.is_updated_in_place |= flags & (os.O_RDWR | os.O_APPEND) == os.O_RDWR
    return found


@contextmanager
def paused(processes: Collection[int] | None = None) -> Iterator[None]:
    """Pause these processes, or else all of the command's, with SIGSTOP while the block lasts."""
    processes = descendants() if processes is None else processes
    # A process that the command has stopped itself must stay so.
    running = [pid for pid in processes if not _has_stopped(pid)]
    try:
        _signal(running, signal.SIGSTOP)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while not all(map(_has_stopped, running)) and time.monotonic() < deadline:
            time.sleep(0.001)
        yield
    finally:
        _signal(running, signal.SIGCONT)


def _signal(processes: Collection[int], number: int) -> None:
    for pid in processes:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _has_stopped(pid: int) -> bool:
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            state = read_proc(f"{pid}/task/{thread.name}/stat").rpartition(b") ")[2][:1]
            if state not in b"TtZX":
                return False
    return True


def _descriptors(pid: int) -> Iterator[tuple[str, int]]:
    with suppress(OSError):
        for descriptor in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError, IndexError):
                # The link's own permission bits give the mode that the file was opened in.
                can_write = descriptor.stat(follow_symlinks=False).st_mode & 0o200
                if can_write and (path := os.readlink(descriptor)).startswith("/"):  # noqa: PTH115
                    about = read_proc(f"{pid}/fdinfo/{descriptor.name}").split()
                    yield path, int(about[3], 8)


def _mappings(pid: int) -> Iterator[tuple[str, int]]:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            if b" rw-s " in line and len(fields := line.split(None, 5)) > 5:
                yield os.fsdecode(fields[5]), os.O_RDWR
