"""This is a made-up metadata service on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def metadata_service(events_by_version):
    """Serve each version's events, and refuse other versions. The server lists what was `asked`."""

    class Metadata(BaseHTTPRequestHandler):
        def do_GET(self):
            service.asked.append(self.path)
            answer = {"name": "vm_10", "subscriptionId": "private"}
            if "events" in self.path:
                answer = events_by_version.get(self.path.rpartition("=")[2])
            self.send_response_only(200 if answer else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Metadata) as service:
        service.asked, service.url = [], f"http://127.0.0.1:{service.server_port}"
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        try:
            yield service
        finally:
            service.shutdown()
