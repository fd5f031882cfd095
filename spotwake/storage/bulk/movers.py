"""Spreading a transfer over as many connections and processes as its size and the node call for."""

import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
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
_CORES_FOR_A_PROCESS = 6
_CHECK_SECONDS = 0.2
# An AKS node has 1,024 outgoing ports by default, which its pods share.
_FEWEST_PROCESSES, _MOST_PROCESSES = 2, 8


def processes_for(cores: int) -> int:
    return max(_FEWEST_PROCESSES, min(cores // _CORES_FOR_A_PROCESS, _MOST_PROCESSES))


class Movers:
    """Carries out the requests of up to `connections` threads."""

    def __init__(self, pool: urllib3.PoolManager, channels: list[Connection | None]) -> None:
        self.connections = len(channels)
        self._pool = pool
        self.broken_off: BaseException | None = None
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
            if self.broken_off:
                raise self.broken_off
            if not channel:
                answer = mover.answer_to(self._pool, job)
        finally:
            self._free.put(channel)
        if isinstance(answer, tuple):
            return answer
        raise ServiceResponseError(answer) if isinstance(answer, str) else answer


@contextmanager
def started(url: str, pieces: int, cores: int, check: Callable[[], None]) -> Iterator[Movers]:
    """TLS gives up the interpreter's lock for every 16 kB, so one process cannot fill a network.

    Once `check` raises, so does every request, even one that is under way.
    """
    with requests.Session() as session:  # goes by the same variables as the SDK
        settings = session.merge_environment_settings(url, {}, None, None, None)
    authorities = certifi.where() if settings["verify"] is True else settings["verify"]
    route = (str(authorities), requests.utils.select_proxy(url, settings["proxies"]))
    wanted, budget = math.ceil(pieces / _PIECES_FOR_A_PROCESS), _budget(cores)
    with ExitStack() as stack:
        count = 0
        while wanted > 1 and count < wanted and budget.acquire(blocking=False):
            stack.callback(budget.release)
            count += 1
        pool = stack.enter_context(mover.open_pool(route))
        each = min(CONNECTIONS, math.ceil(pieces / count)) if count else _PIECES_FOR_A_PROCESS
        processes: list[subprocess.Popen[bytes]] = []
        groups = [_start_one(route, each, stack, processes) for _ in range(count)]
        channels = [channel for turn in zip(*groups, strict=True) for channel in turn]
        movers, done = Movers(pool, [*channels] or [None] * each), threading.Event()
        stack.callback(done.set)
        threading.Thread(target=_watch, args=(check, done, movers, processes), daemon=True).start()
        yield movers


@cache
def _budget(cores: int) -> threading.Semaphore:
    """Transfers that go on at once share the processes, and so the ports and descriptors."""
    return threading.Semaphore(processes_for(cores))


def _watch(
    check: Callable[[], None],
    done: threading.Event,
    movers: Movers,
    processes: list[subprocess.Popen[bytes]],
) -> None:
    """What is under way can take seconds to drain, which the end of a notice does not have."""
    try:
        while not done.wait(_CHECK_SECONDS):
            check()
    except Exception as error:
        movers.broken_off = error
        for process in processes:
            process.kill()


def _start_one(
    route: mover.Route, connections: int, stack: ExitStack, processes: list[subprocess.Popen[bytes]]
) -> list[Connection]:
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
        processes.append(process)
        assert process.stdin
        process.stdin.write(f"{route[1] or ''}\n".encode())  # a proxy's address can have a password
    for _, far in pairs:
        far.close()
    return [stack.enter_context(near) for near, _ in pairs]
