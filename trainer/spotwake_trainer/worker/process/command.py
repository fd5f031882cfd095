"""This module runs a child process, and copies its output to the attempt's log."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import spotwake_trainer
from spotwake_trainer import run_secrets
from spotwake_trainer.worker.process import sigterm
from spotwake_trainer.worker.process.tree import (
    adopt_orphans,
    kill_descendants,
    live_processes_in,
    reap_orphans,
    without_pipe_readers,
)

# A shell prints this when its program dies of SIGTERM, which is no news if the worker has sent it.
_SHELLS_REPORT = re.compile(rb"(?m)^Terminated(?: {2,}.*)?\n")


class CannotRunError(Exception):
    """The command's program does not exist or is not executable, or a variable is misspelled."""


def bundle_path() -> str:
    """Return the zip file or folder from which the worker's code is imported."""
    return str(Path(spotwake_trainer.__file__).parents[1])


def python_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return this process's environment plus `extra`, in which Python can import the helper."""
    environment = {**os.environ, **(extra or {})}
    paths = [bundle_path(), environment.get("PYTHONPATH")]
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


class Command:
    """A `Command` is a running process with all its descendants. Only one may exist at a time."""

    def __init__(
        self,
        command: list[str],
        environment: Mapping[str, str],
        secrets: Mapping[str, str],
        folder: Path,
    ) -> None:
        adopt_orphans()
        variables = {"PYTHONUNBUFFERED": "1", **environment, **secrets}
        variables[run_secrets.NAMES_VARIABLE] = " ".join(secrets)
        try:
            with sigterm.unblocked():
                self._process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=python_environment(variables),
                    bufsize=0,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except (FileNotFoundError, PermissionError) as error:
            raise CannotRunError(f"{error.filename}: {error.strerror}") from None
        self.output_bytes = 0
        self.orphan_crashed = False
        """This is true if an orphaned process crashed after the command was asked to stop.

        That happens when a wrapper script dies of SIGTERM, and its program then fails while saving.
        """
        self._asked_to_stop = False
        self._secrets = run_secrets.Secrets(secrets.values())
        # Popen's own wait polls when it has a timeout, and so wakes the worker 50 times a second.
        self._waiting = threading.Thread(target=self._process.wait, name="command", daemon=True)
        self._waiting.start()

    def has_ended(self, wait_seconds: float) -> bool:
        self._reap()
        self._waiting.join(wait_seconds)
        return self._process.returncode is not None

    def ask_to_stop(self) -> None:
        """Send SIGTERM to the process group, except DataLoader workers and filters like `tee`."""
        self._reap()
        self._asked_to_stop = True
        for pid in without_pipe_readers(live_processes_in(self._process.pid)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def has_survivors(self) -> bool:
        """Return whether any process in the command's process group is still alive.

        A wrapper script can die of SIGTERM while its program is still saving.
        """
        return bool(live_processes_in(self._process.pid))

    def kill(self) -> int:
        """Kill the command and its descendants, and return its exit code (128 + N for signal N)."""
        self._process.kill()
        code = self._process.returncode if self.has_ended(5) else -signal.SIGKILL
        self._reap()
        kill_descendants()
        return code if code >= 0 else 128 - code

    def copy_output(self, log: Path) -> None:
        """Append the output to the log, without the secrets, until the last process ends."""
        assert self._process.stdout
        with self._process.stdout as pipe, log.open("ab", buffering=0) as file:
            for chunk in self._secrets.masked_stream(iter(lambda: pipe.read(65536), b"")):
                self.output_bytes += len(chunk)
                # On a full disk the log has a gap, but the command is not blocked.
                with suppress(OSError):
                    file.write(_SHELLS_REPORT.sub(b"", chunk) if self._asked_to_stop else chunk)

    def _reap(self) -> None:
        codes = reap_orphans(but_not=self._process.pid)
        crashed = any(code == 1 or (code < 0 and code != -signal.SIGTERM) for code in codes)
        self.orphan_crashed |= self._asked_to_stop and crashed
