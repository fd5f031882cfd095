"""Large snapshots, over real connections and through real mover processes."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest
from azure.core.exceptions import HttpResponseError

from spotwake.azure.retry import Retry
from spotwake.storage.blobs import Blobs
from spotwake.storage.bulk import movers
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake_trainer.worker.process import tree

PIECE = 512 * 1024


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        data = self.rfile.read(size := int(self.headers["Content-Length"]))
        if len(data) == size and not self.is_refused():
            assert self.headers["x-ms-blob-type"] == "BlockBlob"
            self.server.blobs[self.path] = data
            self.reply(201)

    def do_GET(self):
        if not self.is_refused():
            found = self.server.blobs.get(self.path)
            self.reply(200, found) if found else self.reply(404, code="BlobNotFound")

    def is_refused(self):
        assert self.headers["Authorization"] == "Bearer token"
        if (fault := self.server.fault()) == "hang up":
            self.close_connection = True
        elif fault:
            self.reply(fault)
        return bool(fault)

    def reply(self, status, data=b"", code="Code"):
        self.send_response_only(status)
        self.send_header("Content-Length", len(data))
        self.send_header("x-ms-error-code", code)
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Movers end their connections with a reset."""


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(snapshots, "PIECE_BYTES", PIECE)
    monkeypatch.setattr(Retry, "_pause", lambda *_: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        container = SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}/runs",
            api_version="2025-01-05",
            credential=SimpleNamespace(get_token=lambda _: SimpleNamespace(token="token")),
        )
        server.blobs, server.fault = {}, lambda: None
        server.client = Blobs(container, cores=2).with_retry(Retry(60))
        yield server
        server.shutdown()


@pytest.fixture(params=[10, 30], ids=["in this process", "in two others"])
def sources(request, tmp_path):
    sizes = {"model": request.param * PIECE + 5, "small": 100, "other": 7}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(random.Random(name).randbytes(size))
    return {name: snapshots.Source(tmp_path / name, size) for name, size in sizes.items()}


def there_and_back(service, sources, folder):
    manifest = snapshots.upload_pieces(service.client, "x/", sources)
    snapshots.assemble(service.client, manifest, folder)
    for name, source in sources.items():
        assert (folder / name).read_bytes() == source.path.read_bytes()
    return manifest


def its_movers():
    alive = (each for each in psutil.Process().children() if each.status() != "zombie")
    return [each for each in alive if movers.mover.__name__ in each.cmdline()]


def test_every_byte_comes_back_through_refusals_and_broken_connections(service, sources, tmp_path):
    faults = iter([503, "hang up", None, 403, None, None, 429, "hang up"] * 10)
    service.fault = lambda: next(faults, None)
    there_and_back(service, sources, tmp_path / "back")
    assert its_movers() == []


@pytest.mark.parametrize("sources", [30], indirect=True)
def test_movers_outlive_the_commands_end_and_their_death_loses_nothing(service, sources, tmp_path):
    spared, once = [], threading.Lock()

    def kill_them():
        if once.acquire(blocking=False):
            spared.extend(each for each in its_movers() if each.pid not in tree.descendants())
            for each in spared:
                each.kill()

    service.fault = kill_them
    there_and_back(service, sources, tmp_path / "back")
    assert len(spared) == 2


@pytest.mark.parametrize("damage", [None, b"short", b"x" * PIECE], ids=["gone", "short", "other"])
def test_a_damaged_piece_is_noticed_and_no_file_arrives(service, sources, tmp_path, damage):
    manifest = snapshots.upload_pieces(service.client, "x/", sources)
    service.blobs[f"/runs/{manifest.pieces[0].blob}"] = damage
    with pytest.raises(DamagedSnapshotError):
        snapshots.assemble(service.client, manifest, tmp_path / "back")
    assert list((tmp_path / "back").iterdir()) == []


def test_a_file_that_is_written_meanwhile_gives_no_blob_that_belies_its_hash(
    service, sources, tmp_path
):
    once = threading.Lock()

    def rewrite():
        if once.acquire(blocking=False):
            with sources["model"].path.open("r+b") as file:
                file.write(random.Random(1).randbytes(sources["model"].size))
            return 503
        return None

    service.fault = rewrite
    manifest = snapshots.upload_pieces(service.client, "x/", sources)
    assert len(snapshots.assemble(service.client, manifest, tmp_path / "back")) == 3


def test_twins_and_unchanged_pieces_are_sent_once(service, sources, tmp_path):
    twins = sources | {"best": sources["model"]}
    first = there_and_back(service, twins, tmp_path / "back")
    assert len(service.blobs) == sources["model"].size // PIECE + 2
    with sources["model"].path.open("r+b") as file:
        file.seek(PIECE - 1)  # beyond what a glance sees
        file.write(b"!!")
    snapshots.upload_pieces(service.client, "y/", sources, first.pieces)
    assert sum(name.startswith("/runs/y/") for name in service.blobs) == 2


@pytest.mark.parametrize("sources", [30], indirect=True)
def test_a_stop_breaks_off_requests_that_get_no_answer(service, sources):
    asked, never = threading.Event(), threading.Event()
    service.fault = lambda: asked.set() or (never.wait(600) and "hang up")

    def check():
        if asked.is_set():
            raise TimeoutError

    with pytest.raises(TimeoutError):
        snapshots.upload_pieces(service.client.with_retry(Retry(0, check=check)), "x/", sources)
    never.set()


def test_a_file_that_has_shrunk_is_named(service, sources):
    with sources["model"].path.open("r+b") as file:
        file.truncate(sources["model"].size - 100)
    with pytest.raises(snapshots.FileChangedError, match="'model'"):
        snapshots.upload_pieces(service.client, "x/", sources)


def test_an_error_that_cannot_pass_is_not_retried(service, sources):
    service.fault = lambda: 400
    with pytest.raises(HttpResponseError, match="400"):
        snapshots.upload_pieces(service.client, "x/", sources)


def test_a_nodes_pods_together_stay_within_its_outgoing_ports():
    for cores, pods in ((96, 8), (96, 1), (64, 4), (40, 1), (4, 1)):
        assert pods * movers.processes_for(cores // pods) * movers.CONNECTIONS < 1024
