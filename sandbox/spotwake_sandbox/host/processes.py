"""This module starts the sandbox's programs, and makes sure that none outlives the sandbox."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from spotwake.errors import SpotwakeError

OWNER = "SPOTWAKE_SANDBOX_OWNER"
"""Children inherit this variable, so it finds a sandbox's process even if its parent has died."""

_START_SECONDS = 120


@contextmanager
def reserved_ports(count: int) -> Iterator[list[int]]:
    """Yield free TCP ports, which no other sandbox takes while the block lasts."""
    ports: list[int] = []
    with ExitStack() as held:
        # Below the kernel's range, where an outgoing connection could take a port from under us.
        for port in random.sample(range(15000, 32000), 1000):
            with suppress(OSError):
                # The UDP port of the same number is the reservation, and leaves the TCP one free.
                held.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
                ports.append(port)
            if len(ports) == count:
                break
        yield ports


def is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@dataclass(frozen=True)
class Part:
    """A part is one of the sandbox's long-running programs, with its log."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self._error(f"exited with code {self.process.returncode}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.1)

    def _error(self, what: str) -> SpotwakeError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])
        return SpotwakeError(f"The sandbox's {self.name} {what}. The end of {self.log}:\n{tail}")


def start(name: str, command: Sequence[str], folder: Path, **environment: str) -> Part:
    log = folder / "logs" / f"{name}.log"
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, OWNER: str(folder), **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise SpotwakeError(f"The sandbox's {name} cannot be started: {error}") from None
    return Part(name, process, log)


def marked(variable: str, value: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(variable) == value:
                found.append(process)
    return found


def kill_marked(variable: str, value: str) -> None:
    """Kill every process that has this variable. None keeps state worth a clean shutdown."""
    deadline = time.monotonic() + 10
    while (found := marked(variable, value)) and time.monotonic() < deadline:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
