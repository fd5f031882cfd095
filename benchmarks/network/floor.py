"""The floor: hashing a file's bytes and moving them with plain requests, and nothing else."""

import hashlib
import http.client
import mmap
import multiprocessing
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

_SLICE = 1024**2

Direction = Literal["PUT", "GET"]


class Setting(NamedTuple):
    """A setting is one way to spread the floor's requests over processes and threads."""

    processes: int
    connections: int
    """The number of connections in each process."""
    piece_mib: int


SETTINGS = [
    Setting(*each)
    for each in (
        (1, 96, 8),
        (2, 32, 8),
        (2, 48, 4),
        (2, 48, 16),
        (2, 64, 8),
        (4, 24, 8),
        (4, 48, 4),
    )
]


def seconds_to_move(url: str, file: Path, size: int, direction: Direction, way: Setting) -> float:
    """Time moving `size` bytes of the file, without the start of the processes.

    A GET needs an earlier PUT with pieces of the same size.
    """
    spawn = multiprocessing.get_context("spawn")
    if direction == "GET":
        file.unlink(missing_ok=True)
        file.touch()
    barrier, taken = spawn.Barrier(way.processes + 1), spawn.Value("q", 0)
    task = (url, file, size, direction, way, barrier, taken)
    workers = [spawn.Process(target=_work, args=task, daemon=True) for _ in range(way.processes)]
    for worker in workers:
        worker.start()
    barrier.wait(60)
    started = time.perf_counter()
    barrier.wait(300)
    seconds = time.perf_counter() - started
    for worker in workers:
        worker.join(60)
    return seconds


def _work(
    url: str,
    file: Path,
    size: int,
    direction: Direction,
    way: Setting,
    barrier: Barrier,
    taken: "Synchronized[int]",
) -> None:
    tls = ssl.create_default_context(cafile=os.environ["REQUESTS_CA_BUNDLE"])
    address, piece, descriptor = urlsplit(url), way.piece_mib * 2**20, os.open(file, os.O_RDWR)

    def one_connection(_: int) -> None:
        connection = http.client.HTTPSConnection(address.netloc, context=tls, timeout=60)
        buffer = memoryview(bytearray(_SLICE if direction == "GET" else 0))
        while True:
            with taken.get_lock():
                at, taken.value = taken.value, taken.value + piece
            if at >= size:
                return
            path = f"{address.path}/bench/floor/{way.piece_mib}/{at}"
            if direction == "PUT":
                length = min(piece, size - at)
                with mmap.mmap(descriptor, length, offset=at, prot=mmap.PROT_READ) as data:
                    hashlib.sha256(data).digest()
                    with memoryview(data) as body:
                        connection.request("PUT", path, body)
                reply = connection.getresponse()
                assert (reply.read(), reply.status) == (b"", 201)
            else:
                connection.request("GET", path)
                reply, digest = connection.getresponse(), hashlib.sha256()
                assert reply.status == 200
                while count := reply.readinto(buffer):
                    digest.update(buffer[:count])
                    at += os.pwrite(descriptor, buffer[:count], at)

    barrier.wait(60)
    try:
        with ThreadPoolExecutor(way.connections) as pool:
            list(pool.map(one_connection, range(way.connections)))
    except BaseException:
        barrier.abort()
        raise
    barrier.wait(300)
