"""Storing a folder and a log, and getting them back, over a wire that fails."""

import hashlib
import os
import random
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import tenacity
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    ResourceNotFoundError,
    ServiceRequestError,
    ServiceResponseError,
)

from spotwake import SpotwakeError
from spotwake.azure.retry import Retry
from spotwake.model.formats.manifest import Manifest
from spotwake.model.run import Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage.blobs import BLOCK_BYTES, Blobs
from spotwake.storage.limits import pod_limits
from spotwake.storage.snapshots import snapshots
from spotwake.storage.streams.logs import LogWriter, read_log
from support.memory_blobs import Wire, http_error


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def upload(blobs, files):
    sources = {
        name: snapshots.Source(path, path.stat().st_size, os.access(path, os.X_OK))
        for name, path in files.items()
    }
    return snapshots.store_manifest(blobs, "x/", snapshots.upload_pieces(blobs, "x/", sources))


def download(blobs, snapshot, folder):
    snapshots.assemble(blobs, snapshots.read_manifest(blobs, snapshot), folder)


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def four_pieces(tmp_path):
    for number in range(4):
        (tmp_path / f"shard-{number}").write_bytes(bytes([number]) * 1024**2)
    return {path.name: path for path in tmp_path.iterdir()}


@pytest.fixture
def clock(monkeypatch):
    """The time as the retrying sees it."""
    clock = SimpleNamespace(now=0, sleep=time.sleep)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(tenacity, "time", clock)
    return clock


def test_a_folder_comes_back_with_every_name_byte_and_mode(wire, tmp_path):
    source = tmp_path / "source"
    (source / "a b/ü%2F?#").mkdir(parents=True)
    (source / "a b/ü%2F?#/large").write_bytes(random.Random(0).randbytes(BLOCK_BYTES + 5))
    (source / "empty").touch()
    (source / "not a zip").write_bytes(b"PK" * 1024**2)
    (source / "run.sh").touch(0o755)
    (source / "caf\udce9").write_text("Latin-1")
    (source / "caf%E9").write_text("how that one is spelled in the manifest")
    files = {name: source / name for name in contents(source)}
    download(Blobs(wire), upload(Blobs(wire), files), tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(source)
    assert (tmp_path / "copy/run.sh").stat().st_mode & 0o100


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{}/outside", "%2E%2E/outside"])
def test_a_manifest_cannot_write_outside_its_folder(wire, tmp_path, name):
    file = {"path": name.format(tmp_path), "size": 0, "percent_encoded": "%" in name}
    wire.upload_blob("x/manifest.json", encoded := Manifest(files=[file], pieces=[]).encode())
    stored = Snapshot(prefix="x/", manifest_sha256=hashlib.sha256(encoded).hexdigest(), size=0)
    with pytest.raises(snapshots.DamagedSnapshotError, match="outside its folder"):
        download(Blobs(wire), stored, tmp_path / "inside")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "error",
    [
        ServiceRequestError("no route"),
        ClientAuthenticationError("the federation is new"),
        http_error(503, "ServerBusy"),
        http_error(429),
        http_error(403, "AuthorizationPermissionMismatch"),
    ],
    ids=str,
)
def test_only_the_piece_that_failed_is_sent_or_fetched_again(wire, four_pieces, tmp_path, error):
    requests = Counter()
    unlucky = "x/" + hashlib.sha256(four_pieces["shard-2"].read_bytes()).hexdigest()

    def fail_twice(call, name):
        requests[call, name] += 1
        if name == unlucky and requests[call, name] <= 2:
            raise error

    wire.before, blobs = fail_twice, Blobs(wire).with_retry(Retry())
    download(blobs, upload(blobs, four_pieces), tmp_path / "copy")
    assert contents(tmp_path / "copy") == {n: path.read_bytes() for n, path in four_pieces.items()}
    assert sorted(requests.values()) == [1] * 8 + [3, 3]


def test_a_transfer_that_has_taken_hours_still_gets_its_ten_minutes(wire, four_pieces, clock):
    failures = []

    def slow_and_then_down(call, name):
        if "manifest" not in name:
            clock.now += 3600
        else:
            clock.now += 60
            failures.append(clock.now)
            raise ServiceRequestError("no route")

    wire.before = slow_and_then_down
    with pytest.raises(ServiceRequestError):
        upload(Blobs(wire).with_retry(Retry()), four_pieces)
    assert len(failures) == 10


@pytest.mark.parametrize(
    "error",
    [http_error(400, "InvalidUri"), http_error(404, "ContainerNotFound", ResourceNotFoundError)],
    ids=str,
)
def test_a_permanent_error_is_not_retried(wire, error):
    tries = []

    def refuse(call, name):
        tries.append(name)
        raise error

    wire.before = refuse
    with pytest.raises(AzureError):
        Blobs(wire).with_retry(Retry()).read("blob")
    assert tries == ["blob"]


@pytest.mark.parametrize("retry", [Retry(), Retry(seconds=0)], ids=["at once", "next time"])
def test_a_log_whose_reply_was_lost_has_no_gap_and_no_repeat(wire, tmp_path, retry):
    def lose_one_reply(call, name):
        if call == "append_block":
            wire.after = lambda *_: None
            raise ServiceResponseError("lost")

    writer, blobs = LogWriter("run", 1, tmp_path / "log"), Blobs(wire).with_retry(retry)
    wire.after = lose_one_reply
    for text in ("one", "one two"):
        (tmp_path / "log").write_text(text)
        try:
            writer.flush(blobs)
        except ServiceResponseError:
            assert text == "one"
    assert b"".join(read_log(blobs, "run", 1)) == b"one two"
    assert b"".join(read_log(blobs, "run", 1, offset=4)) == b"two"


def test_no_further_piece_is_begun_once_one_has_given_up():
    begun = []

    def give_up(number):
        begun.append(number)
        raise ServiceRequestError("no route")

    with pytest.raises(ServiceRequestError):
        in_parallel(give_up, range(100))
    assert len(begun) <= 6


def test_a_link_in_a_manifest_cannot_lead_a_write_outside(wire, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = [{"path": name, "target": str(outside)} for name in ("a", "a/b")]
    with pytest.raises(SpotwakeError, match="is not a folder"):
        snapshots.assemble(Blobs(wire), Manifest(files=[], pieces=[], links=links), tmp_path / "in")
    assert list(outside.iterdir()) == list((tmp_path / "in").iterdir()) == []


@pytest.mark.parametrize("in_the_way", [Path.touch, lambda path: path.symlink_to(path.parents[1])])
def test_a_download_that_cannot_finish_changes_nothing(wire, tmp_path, in_the_way):
    (tmp_path / "new").write_text("new")
    stored = upload(Blobs(wire), dict.fromkeys(["a", "b/c", "z/model"], tmp_path / "new"))
    (folder := tmp_path / "results").mkdir()
    (folder / "a").write_text("mine")
    in_the_way(folder / "z")
    with pytest.raises(SpotwakeError, match="z is not a folder"):
        download(Blobs(wire), stored, folder)
    assert (sorted(os.listdir(folder)), (folder / "a").read_text()) == (["a", "z"], "mine")  # noqa: PTH208
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("spare_mib", "up", "down"), [(0, 4, 4), (1536, 24, 64), (10**5, 96, 96)])
def test_transfers_take_at_most_a_quarter_of_the_spare_memory(spare_mib, up, down):
    limits = pod_limits(2, lambda: spare_mib * 1024**2)
    assert (limits.uploads_at_once(16 * 1024**2), limits.downloads_at_once()) == (up, down)
