"""Bubblewrap runs a program as a container would: as PID 1, seeing only what it is given.

The network stays this machine's. There is no cgroup and no seccomp filter.
"""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from spotwake_sandbox.host.programs import program

_NAMESPACES = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]


@dataclass(frozen=True)
class Mount:
    """A mount puts a file or folder at a path in the container, or a tmpfs if it has no source."""

    path: Path
    source: Path | None
    writable: bool = False
    size: int | None = None
    """This is the size of a tmpfs, in bytes."""


def why_unusable() -> str | None:
    """Return bubblewrap's complaint if this machine forbids what it needs."""
    trial = [program("bwrap"), *_NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    result = subprocess.run(trial, capture_output=True, text=True)
    return (result.stderr.strip() or "bwrap failed") if result.returncode else None


def options(
    volumes: Sequence[Mount], image: Sequence[Mount], user: int, group: int, read_only_root: bool
) -> list[str]:
    words = [*_NAMESPACES, "--die-with-parent", "--cap-drop", "ALL"]
    words += ["--uid", str(user), "--gid", str(group), "--proc", "/proc", "--dev", "/dev"]
    for device in Path("/dev").glob("nvidia*"):
        words += ["--dev-bind", str(device), str(device)]
    for volume in volumes:
        words += _mounting(volume, volume.path)
    for number, mount in enumerate(image):
        if any(mount.path.is_relative_to(volume.path) for volume in volumes):
            # A Python under /tmp, say. Mounted there, it would count as the pod's use of its disk.
            aside = Path(f"/.image/{number}")
            words += [*_mounting(mount, aside), "--symlink", str(aside), str(mount.path)]
        else:
            words += _mounting(mount, mount.path)
    return [*words, *(["--remount-ro", "/"] if read_only_root else []), "--chdir", "/"]


def start(
    options: Sequence[str], command: Sequence[str], environment: Mapping[str, str], log: BinaryIO
) -> tuple[subprocess.Popen[bytes], int]:
    """Return bubblewrap's process and the program's own id, as bubblewrap forwards no signal."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as info:
        try:
            process = subprocess.Popen(
                [program("bwrap"), *options, "--info-fd", str(writing), "--", *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        # If bubblewrap itself has failed, it says nothing here, and its exit code tells.
        return process, json.loads(info.read() or "{}").get("child-pid", process.pid)


def _mounting(mount: Mount, path: Path) -> list[str]:
    if mount.source is None:
        return [*(["--size", str(mount.size)] if mount.size else []), "--tmpfs", str(path)]
    return ["--bind" if mount.writable else "--ro-bind", str(mount.source), str(path)]
