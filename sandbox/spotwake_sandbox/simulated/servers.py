"""These small loopback servers use a thread for each connection."""

import json
import re
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler
from typing import Any

from spotwake_sandbox.simulated.azure.refusal import RefusalError


@dataclass(frozen=True)
class Call:
    """A call is an HTTP request, with the groups that its route's pattern matched."""

    method: str
    parts: tuple[str, ...]
    """These are the groups of the route's pattern."""
    headers: Any
    body: bytes
    peer: tuple[str, int]

    @property
    def token(self) -> str:
        return str(self.headers.get("Authorization", "")).removeprefix("Bearer ")


@dataclass(frozen=True)
class Reply:
    """A reply is an HTTP response."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


Route = tuple[str, Callable[[Call], object]]
"""A route is a pattern for `METHOD /path?query`, and a handler that gives a Reply or JSON."""


def json_reply(status: int, value: object) -> Reply:
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


def listen(
    port: int,
    tls: ssl.SSLContext | None,
    talk: Callable[[socket.socket], object],
    address: str = "127.0.0.1",
) -> None:
    class Server(socketserver.ThreadingTCPServer):
        """The server hands each connection to `talk`."""

        daemon_threads = allow_reuse_address = True
        request_queue_size = 128

        def finish_request(self, request: Any, client_address: Any) -> None:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Clients here are often killed in mid-sentence.
            with suppress(OSError), tls.wrap_socket(request, True) if tls else request as stream:
                talk(stream)

    server = Server((address, port), socketserver.BaseRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def serve_http(
    port: int, tls: ssl.SSLContext | None, routes: Sequence[Route], address: str = "127.0.0.1"
) -> None:
    class Handler(BaseHTTPRequestHandler):
        """The handler answers each request by the first route that matches it."""

        protocol_version = "HTTP/1.1"

        def answer(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(length)) < length:
                raise ConnectionError
            call = Call(self.command, (), self.headers, body, self.client_address)
            reply = _route(routes, self.path, call)
            self.send_response_only(reply.status)
            headers = {name.lower(): value for name, value in reply.headers.items()}
            for name, value in {"content-length": str(len(reply.body)), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    unused: Any = None
    listen(port, tls, lambda stream: Handler(stream, stream.getpeername(), unused), address)


def _route(routes: Sequence[Route], path: str, call: Call) -> Reply:
    try:
        for pattern, handle in routes:
            if match := re.fullmatch(pattern, f"{call.method} {path}"):
                result = handle(replace(call, parts=match.groups()))
                return result if isinstance(result, Reply) else json_reply(200, result)
        raise RefusalError(404, "NotFound", f"The sandbox has no {call.method} {path}")
    except RefusalError as refusal:
        error = {"code": refusal.code, "message": refusal.message}
        return json_reply(refusal.status, {"error": error})
