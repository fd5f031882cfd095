"""This module finds and ends the worker's descendants, even those that have detached."""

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
    """Make any process whose parent ends a child of this one, as under a container's init."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans(but_not: int) -> list[int]:
    """Collect the adopted processes that have ended, and return their exit codes.

    Each would otherwise stay a zombie. A signal gives a negative code. The process `but_not` is not
    collected, and no code is returned for the worker's helpers, which are in its process group.
    """
    codes = []
    with suppress(ChildProcessError, ProcessLookupError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == but_not:
                break
            is_a_helper = os.getpgid(ended.si_pid) == os.getpgrp()
            code = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
            codes += [] if is_a_helper else [code]
    return codes


def descendants() -> list[int]:
    """Return the ids of the worker's descendants, except those in its own process group.

    The command and the stages each have a session of their own, so none of theirs is left out.
    """
    children, own_group = defaultdict(list), os.getpgrp()
    for pid, _, (_, parent, group) in _processes():
        if int(group) != own_group:
            children[int(parent)].append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def live_processes_in(group: int) -> list[int]:
    """Return a process group's living processes, except DataLoader workers.

    Those must not be signalled, since PyTorch aborts if one of them dies.
    """
    return [
        pid
        for pid, name, (state, _, its_group) in _processes()
        if int(its_group) == group and state != b"Z" and name != b"pt_data_worker"
    ]


def kill_descendants() -> None:
    # The loop has a deadline, since a process that is stuck in a driver cannot be killed.
    deadline = time.monotonic() + _KILL_SECONDS
    while (found := descendants()) and time.monotonic() < deadline:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.005)


def without_pipe_readers(pids: list[int]) -> list[int]:
    """Return `pids` without filters, such as `tee`, that read from a program that handles SIGTERM.

    A filter ends when its program does. If the filter ended first, the program would die of a
    broken pipe while saving.
    """
    handling = {pid for pid in pids if _handles_sigterm(pid)}
    writers, spared = list(handling), set[int]()
    for writer in writers:
        pipes = {_target(writer, 1), _target(writer, 2)}
        for pid in set(pids) - handling - spared:
            if (source := _target(pid, 0)).startswith("pipe:") and source in pipes:
                spared.add(pid)
                writers.append(pid)
    return [pid for pid in pids if pid not in spared]


def _handles_sigterm(pid: int) -> bool:
    caught = re.search(rb"SigCgt:\s*(\w+)", read_proc(f"{pid}/status"))
    return bool(caught and int(caught[1], 16) >> (signal.SIGTERM - 1) & 1)


def _target(pid: int, descriptor: int) -> str:
    with suppress(OSError):
        return str(Path(f"/proc/{pid}/fd/{descriptor}").readlink())
    return ""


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
