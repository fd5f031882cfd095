"""A child process, with its output copied to the attempt's log."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import spotwake_trainer
from spotwake_trainer.worker.process.secrets import masked
from spotwake_trainer.worker.process.tree import adopt_orphans, kill_descendants, savers_in


def python_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment plus `extra`, in which Python can import the helper."""
    environment = {**os.environ, **(extra or {})}
    paths = [str(Path(spotwake_trainer.__file__).parents[1]), environment.get("PYTHONPATH")]
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


class Command:
    def __init__(
        self,
        command: str | list[str],
        environment: Mapping[str, str],
        secrets: Mapping[str, str],
        folder: Path,
        log: Path,
    ) -> None:
        if isinstance(command, str):
            # Without the trap the shell dies at once, while its program is still saving.
            command = ["/bin/sh", "-c", f"trap 'exit $?' TERM; {command}"]
        adopt_orphans()
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=python_environment({"PYTHONUNBUFFERED": "1", **environment, **secrets}),
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.output_bytes = 0
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._copier = threading.Thread(
            target=self._copy_output, args=[log, list(secrets.values())], daemon=True
        )
        self._waiter.start()
        self._copier.start()

    def has_ended(self, wait_seconds: float) -> bool:
        self._waiter.join(wait_seconds)
        return not self._waiter.is_alive()

    def ask_to_stop(self) -> None:
        for pid in savers_in(self._process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def is_outlived(self) -> bool:
        """A wrapper script dies of SIGTERM at once, while its program is still saving."""
        return bool(savers_in(self._process.pid))

    def kill(self) -> int:
        """End whatever is left. Gives the exit code as a shell does: 128 + N for signal N."""
        self._process.kill()
        code = self._process.returncode if self.has_ended(5) else -signal.SIGKILL
        kill_descendants()
        self._copier.join(2)
        return code if code >= 0 else 128 - code

    def _copy_output(self, log: Path, secrets: list[str]) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, log.open("ab", buffering=0) as file:
            for chunk in masked(iter(lambda: pipe.read(65536), b""), secrets):
                self.output_bytes += len(chunk)
                # On a full disk the log has a gap, but the command is not blocked.
                with suppress(OSError):
                    file.write(chunk)
