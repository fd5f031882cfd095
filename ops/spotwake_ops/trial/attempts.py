"""Run the worker for one attempt, and pass Ctrl-C on to it."""

import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake_ops.output.console import say

# The worker gets a process of its own, since it adopts and ends every process below it.
_WORKER = [sys.executable, "-P", "-m", "spotwake_trainer.worker.local"]


def run_an_attempt(
    container: Path, run_id: str, environment: Mapping[str, str], evict_after: float | None
) -> bool:
    """Run one attempt until none of its processes is left. Return whether it was interrupted."""
    command = [*_WORKER, str(container), run_id, str(evict_after or 0)]
    with (
        _noting_signals() as signals,
        # The worker has its own session, so that the terminal's Ctrl-C does not reach it.
        subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        ) as worker,
    ):
        assert worker.stdin
        has_asked = False
        while worker.poll() is None and signals in ([], [signal.SIGINT]):
            with suppress(subprocess.TimeoutExpired, BrokenPipeError):
                if signals and not has_asked:
                    has_asked = True
                    say("\nAsking the command to save and stop. Ctrl-C again kills it.")
                    worker.stdin.write(b"\n")
                worker.wait(0.1)
        # Leaving the block closes the worker's input, at which it kills the command.
    if worker.returncode:
        raise SpotwakeError(
            f"The worker ended with code {worker.returncode}. Check that this machine has memory "
            f"left, and disk space in {container.parent.parent}."
        )
    return bool(signals)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    noted: list[int] = []
    usual = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield noted
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
