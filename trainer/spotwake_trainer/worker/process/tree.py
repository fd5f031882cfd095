"""Every process that the worker has started, however it has detached itself."""

import ctypes
import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 5


def adopt_orphans() -> None:
    """A process whose parent ends becomes this one's child, as under a container's init."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children = defaultdict(list)
    for pid, _, (_, parent, _) in _processes():
        children[int(parent)].append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def savers_in(group: int) -> list[int]:
    """The group's living processes but for a DataLoader's, whose death makes PyTorch abort."""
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


def memory_above(limit: int) -> int | None:
    """The bytes in use that cannot be reclaimed, if they exceed the limit."""
    pids = [os.getpid(), *descendants()]
    # The quick figure counts a page once for each loader worker that shares it.
    if _sum(pids, "status", rb"Rss(?:Anon|Shmem)") <= limit:
        return None
    exact = _sum(pids, "smaps_rollup", rb"Pss_(?:Anon|Shmem)")
    return exact if exact > limit else None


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
    """Each one's id and name, and then its state, parent and group."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208 - Path is too slow here
        if stat := _read(f"/proc/{pid}/stat"):
            name, _, rest = stat.partition(b"(")[2].rpartition(b")")
            yield int(pid), name, rest.split(None, 3)[:3]


def _sum(pids: list[int], file: str, key: bytes) -> int:
    texts = (_read(f"/proc/{pid}/{file}") for pid in pids)
    return 1024 * sum(int(kib) for text in texts for kib in re.findall(key + rb":\s*(\d+)", text))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(8192)
    except OSError:
        return b""
