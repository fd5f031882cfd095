"""Spreading a transfer over as many connections and processes as its size and the node call for."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue

import certifi
import requests
import urllib3
from azure.core.exceptions import ServiceResponseError

from spotwake.storage.bulk import mover
from spotwake.storage.bulk.mover import CONNECTIONS, Job, Reply

# With fewer pieces than this, the transfer is over before another process has started.
_PIECES_FOR_A_PROCESS = 24
_CORES_FOR_A_PROCESS = 4
# An AKS node has 1,024 outgoing ports by default, which its pods share.
_FEWEST_PROCESSES, _MOST_PROCESSES = 2, 8


def processes_for(cores: int) -> int:
    return max(_FEWEST_PROCESSES, min(cores // _CORES_FOR_A_PROCESS, _MOST_PROCESSES))


class Movers:
    """Carries out the requests of up to `connections` threads."""

    def __init__(self, pool: urllib3.PoolManager, channels: list[Connection | None]) -> None:
        self.connections = len(channels)
        self._pool = pool
        self._free = SimpleQueue[Connection | None]()
        for channel in channels:
            self._free.put(channel)

    def move(self, job: Job) -> Reply:
        """Raises OSError or EOFError for the files, and AzureError for the network."""
        channel = self._free.get()
        try:
            if channel:
                try:
                    channel.send(job)
                    answer: Reply | Exception | str = channel.recv()
                except (EOFError, OSError):  # its process was killed, so this one stands in
                    channel = None
            if not channel:
                answer = mover.answer_to(self._pool, job)
        finally:
            self._free.put(channel)
        if isinstance(answer, tuple):
            return answer
        raise ServiceResponseError(answer) if isinstance(answer, str) else answer


@contextmanager
def started(url: str, pieces: int, cores: int) -> Iterator[Movers]:
    """TLS gives up the interpreter's lock for every 16 kB, so one process cannot fill a network."""
    with requests.Session() as session:  # goes by the same variables as the SDK
        settings = session.merge_environment_settings(url, {}, None, None, None)
    authorities = certifi.where() if settings["verify"] is True else settings["verify"]
    route = (str(authorities), requests.utils.select_proxy(url, settings["proxies"]))
    count = min(processes_for(cores), math.ceil(pieces / _PIECES_FOR_A_PROCESS))
    each = min(CONNECTIONS, math.ceil(pieces / count))
    with ExitStack() as stack:
        pool = stack.enter_context(mover.open_pool(route))
        groups = [_start_one(route, each, stack) for _ in range(count)] if count > 1 else []
        channels = [channel for turn in zip(*groups, strict=True) for channel in turn]
        yield Movers(pool, [*channels] or [None] * each)


def _start_one(route: mover.Route, connections: int, stack: ExitStack) -> list[Connection]:
    pairs = [Pipe() for _ in range(connections)]
    theirs = [far.fileno() for _, far in pairs]
    command = [sys.executable, "-P", "-m", mover.__name__, route[0], *map(str, theirs)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with suppress(OSError):  # with no process behind them, the channels just end
        process = stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, bufsize=0, pass_fds=theirs, env=environment
            )
        )
        assert process.stdin
        process.stdin.write(f"{route[1] or ''}\n".encode())  # a proxy's address can have a password
    for _, far in pairs:
        far.close()
    return [stack.enter_context(near) for near, _ in pairs]
