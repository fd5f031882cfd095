"""This is a webhook's receiver on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hook(ThreadingHTTPServer):
    """A hook records requests. Its `answer` returns a status and headers, and may take time."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = lambda body: (200, {})
        self.requests, self.accepted = [], []
        self.revoked = set()

    def url(self, path):
        return f"http://127.0.0.1:{self.server_port}/{path}"

    def bodies(self, path=""):
        return [body for where, body in self.accepted if where.startswith(path)]

    def runs(self, path=""):
        return [run for body in self.bodies(path) for run in body["runs"]]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, body))
        is_revoked = self.server.url(self.path[1:]) in self.server.revoked
        status, headers = (404, {}) if is_revoked else self.server.answer(body)
        if status < 300:
            self.server.accepted.append((self.path, body))
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
