"""The helper tells the worker of each save through a socket, which this module listens on."""

import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spotwake_trainer.protocol import Hole, saves_socket_beside


@contextmanager
def listening(
    progress_file: Path,
    on_a_save: Callable[[str, float], None],
    on_an_offer: Callable[[int, int, list[Hole]], bool],
) -> Iterator[None]:
    """Serve `protocol.declare` with `on_a_save`, and `protocol.hand_over` with `on_an_offer`."""

    def answer(connection: socket.socket) -> None:
        connection.settimeout(5)
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
        try:
            with connection.makefile("rb") as lines:
                event, content = json.loads(lines.readline())
            if event != "memory":
                on_a_save(event, float(content))
            elif on_an_offer(descriptors[0], descriptors[1], [Hole(*each) for each in content]):
                connection.sendall(b"\n")
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def serve() -> None:
        with suppress(OSError):  # the socket has been shut down
            while True:
                connection, _ = server.accept()
                with connection, suppress(OSError, ValueError, TypeError, LookupError):
                    answer(connection)

    with socket.socket(socket.AF_UNIX) as server:
        with saves_socket_beside(progress_file) as address:
            Path(address).unlink(missing_ok=True)
            server.bind(address)
        server.listen(128)
        (thread := threading.Thread(target=serve, name="declarations", daemon=True)).start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()
