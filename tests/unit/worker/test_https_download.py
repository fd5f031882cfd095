"""Inputs from a web server that breaks off, changes its file, or refuses."""

import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import requests

from spotwake_trainer.worker.inputs import https_download

DATA = random.Random(0).randbytes(1000)


@pytest.fixture
def server(monkeypatch):
    """Sends at most `cut` bytes in a reply, and answers ranges as RFC 9110 says."""
    state = SimpleNamespace(versions=[DATA], cut=200, status=200, starts=[], ranges=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = state.versions.pop(0) if state.versions[1:] else state.versions[0]
            etag, start = f'"{data[:4].hex()}"', 0
            if state.ranges and self.headers["If-Range"] == etag:
                start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            state.starts.append(start)
            self.send_response_only(206 if start else state.status)
            self.send_header("ETag", etag)
            self.send_header("Content-Length", len(data) - start)
            self.end_headers()
            self.wfile.write(data[start:][: state.cut])

    monkeypatch.setattr(https_download, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(https_download, "_CHUNK_BYTES", 100)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{listening.server_port}/data"
        yield state
        listening.shutdown()


def test_a_download_that_keeps_breaking_goes_on_from_where_it_stopped(server, tmp_path):
    https_download.download(server.url, tmp_path / "data")
    assert (tmp_path / "data").read_bytes() == DATA
    assert server.starts == [0, 200, 400, 600, 800]


def test_a_file_that_changes_meanwhile_is_not_mixed_with_the_old_one(server, tmp_path):
    server.versions = [DATA, DATA[::-1]]
    https_download.download(server.url, tmp_path / "data")
    assert (tmp_path / "data").read_bytes() == DATA[::-1]


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (503, 3), (200, 4)])
def test_a_download_that_gets_no_further_gives_up(server, tmp_path, status, tries):
    server.status, server.ranges = status, False
    with pytest.raises(requests.RequestException):
        https_download.download(server.url, tmp_path / "data")
    assert len(server.starts) == tries
