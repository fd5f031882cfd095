"""Every process that the worker has started, however it has detached itself."""

import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 5


def adopt_orphans() -> None:
    """Make any process whose parent ends a child of this one, as under a container's init."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans(but_not: int) -> None:
    """Collect the adopted processes that have ended. Each would stay a zombie and keep its id."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == but_not:
                return
            os.waitpid(ended.si_pid, 0)


def descendants() -> list[int]:
    children = defaultdict(list)
    for pid, _, (_, parent, _) in _processes():
        children[int(parent)].append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def savers_in(group: int) -> list[int]:
    """Return the group's living processes, except a DataLoader's: PyTorch aborts if those die."""
    return [
        pid
        for pid, name, (state, _, its_group) in _processes()
        if int(its_group) == group and state != b"Z" and name != b"pt_data_worker"
    ]


def kill_descendants() -> None:
    # Bounded, since a process that is stuck in a driver cannot be killed.
    deadline = time.monotonic() + _KILL_SECONDS
    while (found := descendants()) and time.monotonic() < deadline:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.005)


def is_writing_in(folder: Path) -> bool:
    for pid in descendants():
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    # The link's own permission bits give the mode that the file was opened in.
                    writable = descriptor.lstat().st_mode & 0o200
                    if writable and descriptor.readlink().is_relative_to(folder):
                        return True
    return False


def _processes() -> Iterator[tuple[int, bytes, list[bytes]]]:
    """Yield each process's id and name, and then its state, parent and group."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208 - Path is too slow here
        if stat := read_proc(f"{pid}/stat"):
            name, _, rest = stat.partition(b"(")[2].rpartition(b")")
            yield int(pid), name, rest.split(None, 3)[:3]


def read_proc(path: str) -> bytes:
    """Read a file under /proc, or return nothing if its process has gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(8192)
    except OSError:
        return b""
