"""This is the notice relay's program, which travels as text and needs only the standard library.

The relay asks the metadata service two fixed questions, and hands out its last answers. Nothing
that a caller sends is passed on, so no caller can get a token or bring an event forward.
"""

import json
import os
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_NAME, _EVENTS = "/metadata/instance/compute", "/metadata/scheduledevents"
# Only the first version has Azure's early warning, and it is not served everywhere.
_NEWEST_VERSION, _GENERAL_VERSION = "2024-07-09", "2020-07-01"
# The service allows a VM five requests a second.
_POLL_SECONDS = 0.5
# The first request switches Scheduled Events on, which can take two minutes.
_FIRST_TIMEOUT_SECONDS = 150
_TIMEOUT_SECONDS = 5
_STALE_SECONDS = 15


class Relay:
    """A `Relay` holds the last answers of one node's metadata service."""

    def __init__(self, url: str, node: str) -> None:
        self._url, self._node = url, node
        self._answers: dict[str, object] = {}
        self._answered_at, self._version = 0.0, _NEWEST_VERSION
        # Built once: since Python 3.12, each new one loads the certificate authorities.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def poll(self) -> None:
        timeout = _TIMEOUT_SECONDS if _EVENTS in self._answers else _FIRST_TIMEOUT_SECONDS
        if _NAME not in self._answers:
            # The rest of this document has the VM's tags and subscription.
            self._answers[_NAME] = {"name": self._ask(_NAME, "2021-02-01", timeout)["name"]}
        self._answers[_EVENTS] = self._events(timeout)
        self._answered_at = time.monotonic()

    def answer(self, target: str) -> tuple[int, object]:
        # The node is in the path, so that a request that strays to another gets no wrong answer.
        topics = {f"/{self._node}{topic}": topic for topic in (_NAME, _EVENTS)}
        if not (topic := topics.get(target.partition("?")[0])):
            return 404, {"error": "Only this node's name and Scheduled Events are relayed"}
        # An old answer without events could hide a notice.
        if _EVENTS not in self._answers or time.monotonic() - self._answered_at > _STALE_SECONDS:
            return 503, {"error": "The metadata service does not answer"}
        return 200, self._answers[topic]

    def _events(self, timeout: float) -> Any:
        try:
            return self._ask(_EVENTS, self._version, timeout)
        except urllib.error.HTTPError as error:
            if self._version == _GENERAL_VERSION or error.code == 429:
                raise
        self._version = _GENERAL_VERSION
        return self._events(timeout)

    def _ask(self, path: str, version: str, timeout: float) -> Any:
        url = f"{self._url}{path}?api-version={version}"
        request = urllib.request.Request(url, None, {"Metadata": "true"})
        with self._opener.open(request, timeout=timeout) as response:
            return json.load(response)


def serve(relay: Relay, address: str, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        """The handler answers GET, and no other method."""

        timeout = _TIMEOUT_SECONDS

        def do_GET(self) -> None:
            status, answer = relay.answer(self.path)
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    server = ThreadingHTTPServer((address, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    relay = Relay(os.environ["SPOTWAKE_METADATA_URL"], os.environ["SPOTWAKE_NODE"])
    serve(relay, os.environ["ADDRESS"], int(os.environ["PORT"]))
    failing = False
    while True:
        try:
            relay.poll()
            failing = False
        except Exception as error:  # whatever the reply was, the next may be a notice
            if not failing:
                print(f"The metadata service does not answer: {error!r}", flush=True)
            failing = True
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
