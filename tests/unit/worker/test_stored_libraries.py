"""Archives of installed files, and the worker's own libraries coming out of one."""

import os
import sys
import threading
from importlib import metadata

import pytest

from spotwake import package_paths, self_install
from spotwake.errors import SpotwakeError
from spotwake_trainer.worker.environment.package_files import HeldFiles, names_in
from spotwake_trainer.worker.libraries import archive, plain_blobs, providing
from support.wheels import write_wheel

FOLDER = "packages/name/"


def packed(folder):
    blobs, files = {}, [(name, folder / name) for name in sorted(names_in(folder))]
    prefix = package_paths.pieces(FOLDER, "token")
    blobs[package_paths.index(FOLDER)] = archive.pack(files, prefix, blobs.__setitem__)
    return blobs


def test_many_files_travel_as_few_blobs_and_come_back_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_PIECE_BYTES", 100_000)
    (source := tmp_path / "source/deep").mkdir(parents=True)
    for number in range(200):
        (source / f"{'é' * 60}{number}.py").write_text(str(number))
    (source / "tool").write_bytes(data := os.urandom(1_500_000))
    (source / "tool").chmod(0o755)
    os.utime(source / "tool", (5, 5))
    (source / "link").symlink_to("tool")
    blobs = packed(source.parent)
    target = tmp_path / "target"
    assert archive.unpack(FOLDER, blobs.get, target)
    assert (len(blobs) < 25, names_in(target)) == (True, names_in(source.parent))
    link = target / "deep/link"
    assert (link.is_symlink(), link.read_bytes()) == (True, data)
    assert (link.stat().st_mtime, link.stat().st_mode & 0o777) == (5, 0o755)


@pytest.mark.parametrize(
    ("part", "left"), [("pieces", None), ("pieces", b"other"), ("index", b"{"), ("index", b"[]")]
)
def test_damage_is_noticed(tmp_path, part, left):
    (tmp_path / "file").touch()
    blobs = {name: left if part in name else data for name, data in packed(tmp_path).items()}
    with pytest.raises(archive.DamagedArchiveError):
        archive.unpack(FOLDER, blobs.get, tmp_path / "target")


def test_held_files_outlast_an_upgrade_and_are_given_up_after_an_edit(tmp_path):
    (venv := tmp_path / "venv").mkdir()
    for name in "ab":
        (venv / name).write_text("installed")
    held = HeldFiles(venv, "ab", tmp_path / "held")
    (venv / "a").unlink()
    (venv / "a").write_text("upgraded")
    assert [path.read_text() for _, path in held.each()] == ["installed"] * 2
    (venv / "b").write_text("edited")
    with pytest.raises(SpotwakeError, match="changed b"):
        list(held.each())


@pytest.fixture
def new_pod(world, tmp_path_factory, monkeypatch):
    """Return a function that gives the worker an empty disk. Its one library is `extra` 1."""
    wheel = write_wheel(tmp_path_factory.mktemp("index"), "extra")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setattr(self_install, "pins_in", lambda _: {"extra==1": True})
    monkeypatch.setattr(plain_blobs, "is_in_reach", lambda: True)
    blobs, path = world.wire.container.blobs, list(sys.path)

    def read(name):
        return blobs[name].data if name in blobs else None

    def new_pod():
        world.scratch = tmp_path_factory.mktemp("pod")
        monkeypatch.setenv("SPOTWAKE_SCRATCH", str(world.scratch))
        monkeypatch.setattr(sys, "path", list(path))

    monkeypatch.setattr(plain_blobs, "signed_in_reader", lambda: read)
    new_pod.wheel = wheel
    return new_pod


def test_damaged_libraries_are_stored_anew_and_then_need_no_index(world, new_pod):
    blobs = world.wire.container.blobs
    new_pod()
    assert providing.provide("file")
    (folder,) = providing.provided(world.scratch)
    world.wire.container.upload_blob(package_paths.index(folder), b"damaged")
    world.wire.container.upload_blob(left := package_paths.pieces(folder, "old/piece"), b"")
    new_pod()
    assert providing.provide("file")
    world.start("true").ended()
    assert (left in blobs, package_paths.use(folder, "run") in blobs) == (False, True)
    new_pod.wheel.unlink()
    new_pod()
    assert providing.provide("file")
    assert metadata.version("extra") == "1"


def test_a_notice_does_not_wait_for_silent_storage(new_pod, monkeypatch):
    asked, over = threading.Event(), threading.Event()
    monkeypatch.setattr(plain_blobs, "signed_in_reader", lambda: (asked.set(), over.wait(60)))
    new_pod()
    assert not providing.provide("file", give_up=asked.is_set)
    over.set()


def test_no_host_is_asked_that_the_pod_does_not_name(monkeypatch):
    monkeypatch.setenv("SPOTWAKE_PLATFORM", '{"container_url": "https://localhost/runs"}')
    for name in ("AUTHORITY_HOST", "TENANT_ID", "CLIENT_ID", "FEDERATED_TOKEN_FILE"):
        monkeypatch.setenv(f"AZURE_{name}", "given")
    assert plain_blobs.is_in_reach()
    monkeypatch.delenv("AZURE_AUTHORITY_HOST")
    assert not plain_blobs.is_in_reach()
