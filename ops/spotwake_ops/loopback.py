"""This module serves a web application from this process, to this machine only."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from wsgiref.types import WSGIApplication

from werkzeug.serving import make_server

from spotwake.errors import SpotwakeError

HOST = "127.0.0.1"


@contextmanager
def serving(name: str, build: Callable[[], WSGIApplication], port: int) -> Iterator[str]:
    """Serve an application while the block lasts, and yield its address. Port 0 is any free port.

    `build` is called only after the port is bound, so a port that is in use is reported at once.
    """
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise SpotwakeError(
            f"Cannot listen on port {port}: {cause}. Name another, or leave --port out."
        ) from None
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it reports each request
    with listener:
        server = make_server(HOST, port, build(), threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, name=name, daemon=True).start()
    try:
        yield f"http://{HOST}:{server.port}/"
    finally:
        server.shutdown()
