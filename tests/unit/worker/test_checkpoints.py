"""Storing a folder, and choosing when a checkpoint folder is whole."""

import hashlib
import random
import subprocess
import zipfile

import pytest

from spotwake.model.run import now
from spotwake.storage import snapshots
from spotwake.storage.runs import BLOCK_BYTES
from spotwake_trainer.worker.attempt.claim import Ending
from spotwake_trainer.worker.checkpoints import publish as module
from spotwake_trainer.worker.checkpoints.pruning import prune
from spotwake_trainer.worker.checkpoints.publish import Checkpoints
from support.memory_blobs import next_claim, store_with_a_run
from support.rig import until

MIB = 1024**2


def go_on():
    pass


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def store():
    return store_with_a_run(retries=5)


@pytest.fixture
def attempt(store, tmp_path, monkeypatch):
    """Begins the next attempt, and gives its claim, its restored folder and its publisher."""
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)

    def begin():
        claim = next_claim(store)
        folder = tmp_path / f"attempt-{claim.number}"
        folder.mkdir()
        checkpoints = Checkpoints(claim, folder, tmp_path / "staging")
        checkpoints.restore(go_on)
        return claim, folder, checkpoints

    return begin


def test_a_folder_comes_back_with_every_name_byte_and_mode(store, tmp_path):
    source = tmp_path / "source"
    (source / "a b/ü%2F?#").mkdir(parents=True)
    (source / "a b/ü%2F?#/large").write_bytes(random.Random(0).randbytes(BLOCK_BYTES + 5))
    (source / "empty").touch()
    (source / "not a zip").write_bytes(b"PK" * MIB)
    (source / "run.sh").touch(0o755)
    files = {name: source / name for name in contents(source)}
    snapshots.download(store, snapshots.upload(store, "x/", files), tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(source)
    assert (tmp_path / "copy/run.sh").stat().st_mode & 0o100


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{}/outside"])
def test_a_manifest_cannot_write_outside_its_folder(store, tmp_path, name):
    manifest = snapshots.Manifest(files=[{"path": name.format(tmp_path), "size": 0}], pieces=[])
    encoded = manifest.model_dump_json().encode()
    store.container.upload_blob("x/manifest.json", encoded)
    stored = snapshots.Snapshot(
        prefix="x/", manifest_sha256=hashlib.sha256(encoded).hexdigest(), size=0
    )
    with pytest.raises(snapshots.DamagedSnapshotError, match="outside its folder"):
        snapshots.download(store, stored, tmp_path / "inside")
    assert list(tmp_path.iterdir()) == []


def test_unchanged_tensors_are_not_sent_again_and_storage_stays_bounded(store, attempt):
    claim, folder, checkpoints = attempt()
    frozen, sent = random.Random(0).randbytes(4 * MIB), []
    for number in range(6):
        with zipfile.ZipFile(folder / "model.pt", "w") as archive:
            archive.writestr("data.pkl", b"shifts what follows" * number)
            archive.writestr("frozen", frozen)
        before = store.container.bytes_uploaded
        assert checkpoints.publish_if_whole(go_on)
        prune(claim)
        sent.append((store.container.bytes_uploaded - before) // MIB)
    assert sent == [4, 4, 0, 0, 0, 0]
    assert sum(len(blob.data) for blob in store.container.blobs.values()) // MIB == 8
    assert contents(attempt()[1]) == contents(folder)


def test_one_damaged_blob_cannot_spoil_both_checkpoints(store, attempt):
    claim, folder, checkpoints = attempt()
    (folder / "frozen").write_bytes(bytes(MIB))
    for number in range(1, 5):
        (folder / "step").write_text("x" * number)
        checkpoints.publish_if_whole(go_on)
    frozen = snapshots.read_manifest(store, claim.run.checkpoints[-1]).pieces[0]
    store.container.delete_blob(frozen.blob)
    claim, restored, _ = attempt()
    assert (restored / "step").read_text() == "xxx"
    assert "damaged" in claim.run.warnings[0]


def test_a_folder_is_published_only_when_quiet_and_with_no_file_open(attempt, monkeypatch):
    claim, folder, checkpoints = attempt()
    script = 'exec 3> "$0"; echo half >&3; read _; echo whole >&3'
    writer = subprocess.Popen(["sh", "-c", script, folder / "model"], stdin=subprocess.PIPE)
    until(lambda: contents(folder).get("model"))
    assert not checkpoints.publish_if_whole(go_on)
    writer.communicate(b"\n")
    monkeypatch.setattr(module, "QUIET_SECONDS", 3600)
    assert not checkpoints.publish_if_whole(go_on)
    assert claim.run.checkpoints == []
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)
    assert checkpoints.publish_if_whole(go_on)
    assert contents(attempt()[1]) == {"model": b"half\nwhole\n"}


@pytest.mark.parametrize(
    ("exit_code", "saves", "was_writing", "published"),
    [
        (0, False, False, True),
        (143, True, False, True),
        (143, False, False, False),
        (0, False, True, False),
        (137, True, False, False),
        (1, True, False, False),
    ],
)
def test_a_commands_last_files_are_published_only_if_it_left_in_order(
    attempt, monkeypatch, exit_code, saves, was_writing, published
):
    claim, folder, checkpoints = attempt()
    (folder / "model").write_text("earlier")
    monkeypatch.setattr(module, "is_writing_in", lambda _: was_writing)
    checkpoints.ask_for_a_save(go_on)
    if saves:
        (folder / "model").write_text("saved on SIGTERM")
    checkpoints.publish_last(exit_code, go_on)
    assert bool(claim.run.checkpoints) == published


def test_a_checkpoint_that_is_deleted_during_its_upload_is_still_stored_whole(attempt):
    _, folder, checkpoints = attempt()
    (folder / "old").write_bytes(data := random.Random(0).randbytes(7 * BLOCK_BYTES))
    assert checkpoints.publish_if_whole(lambda: (folder / "old").unlink(missing_ok=True))
    assert contents(attempt()[1]) == {"old": data}


def test_a_file_that_is_rewritten_during_its_upload_is_not_committed(attempt):
    claim, folder, checkpoints = attempt()
    (folder / "model").write_text("first")
    assert not checkpoints.publish_if_whole(lambda: (folder / "model").write_text("second"))
    assert claim.run.checkpoints == []


def test_a_checkpoint_that_the_command_cannot_start_from_is_passed_over(attempt):
    claim, folder, checkpoints = attempt()
    for text in ("good", "unloadable"):
        (folder / "model").write_text(text)
        checkpoints.publish_if_whole(go_on)
    claim, folder, _ = attempt()
    assert contents(folder) == {"model": b"unloadable"}

    def crashed_at_once(run):
        run.attempts[-1].restored = run.checkpoints[-1]
        run.attempts[-1].activities = {"training": now()}

    claim.end(Ending("failed", "exit code 1"), note=crashed_at_once)
    claim, folder, _ = attempt()
    assert contents(folder) == {"model": b"good"}
    assert "failed after restoring it" in claim.run.warnings[0]
