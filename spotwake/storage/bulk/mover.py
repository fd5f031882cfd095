"""One piece between files and Blob Storage, streamed, in one plain request.

As a program, it serves such requests on the descriptors that its arguments name. It imports little,
since it is started within an eviction notice.
"""

import hashlib
import os
import signal
import socket
import ssl
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import urllib3

Region = tuple[str | None, int, int]
"""A file's path, an offset and a length. What is downloaded for no path is passed over."""
Route = tuple[str, str | None]
"""The certificate authorities' file or folder, and any proxy."""
Job = tuple[str, str, dict[str, str], list[Region], float]
"""The method, the URL, the headers, the body's place in the files, and the seconds of silence."""
Reply = tuple[int, str]
"""The status, and the service's error code or the hash of what was moved."""

CONNECTIONS = 48
"""More than this would wait for one process's interpreter lock."""

_SLICE_BYTES = 256 * 1024
# Azure's load balancer keeps a port for 240 s after an orderly close, and for 15 s after a reset.
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)),
]


class _LocalFileError(Exception):
    """Carries an OSError through urllib3, which would take it for one of the network's."""


def slices(regions: Iterable[Region]) -> Iterator[bytes]:
    for path, start, length in regions:
        with open(path or "", "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(start)
            while length:
                if not (data := file.read(min(length, _SLICE_BYTES))):
                    raise EOFError(path)
                length -= len(data)
                yield data


def answer_to(pool: urllib3.PoolManager, job: Job) -> Reply | Exception | str:
    """Return the reply, or the error of a file, or what went wrong on the network."""
    try:
        return _move(pool, job)
    except _LocalFileError as error:
        return cast("Exception", error.__cause__)
    except urllib3.exceptions.HTTPError as error:
        return str(error)
    except (OSError, EOFError) as error:
        return error


def _body(regions: list[Region], note: Callable[[bytes], None]) -> Iterator[bytes]:
    try:
        for data in slices(regions):
            note(data)
            yield data
    except OSError as error:
        raise _LocalFileError from error


def _move(pool: urllib3.PoolManager, job: Job) -> Reply:
    method, url, headers, regions, timeout = job
    size, body, sent = sum(length for _, _, length in regions), None, hashlib.sha256()
    if method == "PUT":
        headers, body = {**headers, "Content-Length": str(size)}, _body(regions, sent.update)
    options: dict[str, Any] = {"headers": headers, "timeout": timeout, "preload_content": False}
    with pool.urlopen(method, url, body=body, redirect=False, **options) as reply:
        if (method, reply.status) != ("GET", 200):
            reply.drain_conn()
            code = reply.headers.get("x-ms-error-code", "")
            return reply.status, sent.hexdigest() if reply.status == 201 else code
        if reply.length_remaining not in (size, None):
            return reply.status, "of another size"
        return reply.status, _download(reply, regions)


def _download(reply: "urllib3.BaseHTTPResponse", regions: list[Region]) -> str:
    digest = hashlib.sha256()
    for path, start, length in regions:
        with open(path or os.devnull, "r+b") as file:  # noqa: PTH123
            file.seek(start)
            while length and (data := reply.read(min(length, _SLICE_BYTES))):
                digest.update(data)
                length -= file.write(data)
    return digest.hexdigest()


def open_pool(route: Route) -> urllib3.PoolManager:
    authorities, proxy = route
    options: dict[str, Any] = {
        "ssl_context": _tls(authorities),
        "maxsize": CONNECTIONS,
        "socket_options": _SOCKET_OPTIONS,
        "retries": False,
    }
    if not proxy:
        return urllib3.PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"  # as `requests` takes it
    if login := urllib3.util.parse_url(proxy).auth:
        options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(login))
    return urllib3.ProxyManager(proxy, **options)


@cache
def _tls(authorities: str) -> ssl.SSLContext:
    """One for all connections, since loading the authorities takes longer than a handshake."""
    context = urllib3.util.ssl_.create_urllib3_context()
    context.load_verify_locations(
        **{"capath" if Path(authorities).is_dir() else "cafile": authorities}
    )
    return context


def _serve(pool: urllib3.PoolManager, channel: Connection) -> None:
    with suppress(EOFError, OSError), channel:
        while True:
            channel.send(answer_to(pool, channel.recv()))


def main(authorities: str, *descriptors: str) -> None:
    # A node that shuts down signals every process, and that is when this one is needed most.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    pool = open_pool((authorities, sys.stdin.readline().strip() or None))
    for descriptor in descriptors:
        channel = Connection(int(descriptor))
        threading.Thread(target=_serve, args=(pool, channel), daemon=True).start()
    sys.stdin.read()  # ends when the parent is done, or dead
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
