"""Uploading a checkpoint, and what is kept of earlier ones."""

import random
import zipfile

import pytest
from azure.core.exceptions import ServiceResponseError

from spotwake.azure.retry import NO_RETRY
from spotwake.model.run import now
from spotwake.storage.blobs import BLOCK_BYTES
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.pruning import prune
from spotwake_trainer.worker.saves import staging
from spotwake_trainer.worker.saves.group.offers import Offers
from spotwake_trainer.worker.saves.instants import watcher
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.publish import Publisher
from spotwake_trainer.worker.saves.restore import restore
from support.memory_blobs import Wire, next_claim, runs_with_one

MIB = 1024**2


class Attempt:
    """The next attempt at the run, with its checkpoint folder restored."""

    def __init__(self, runs, scratch):
        self.claim = next_claim(runs)
        self.folder = scratch / f"attempt-{self.claim.number}"
        self.folder.mkdir()
        tree, self.warnings = Tree(self.folder, scratch), []
        self.restored = restore(
            self.claim, tree, NO_RETRY, lambda _, text: self.warnings.append(text)
        )
        self.saves = watcher.SaveWatcher(tree, scratch / "staging")
        self.saves.start()
        offers = Offers(self.claim, self.saves)
        self.publisher = Publisher(self.claim, self.saves, offers)

    def publish(self, retry=NO_RETRY):
        return self.publisher.publish(self.saves.final_state(), retry)

    @property
    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def attempt(wire, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_SMALL_BYTES", 0)  # as if every file were too large to copy
    runs = runs_with_one(wire, retries=5)
    return lambda: Attempt(runs, tmp_path)


def test_unchanged_tensors_are_not_sent_again_and_storage_stays_bounded(wire, attempt):
    first, frozen, sent = attempt(), random.Random(0).randbytes(4 * MIB), []
    for number in range(6):
        with zipfile.ZipFile(first.folder / "model.pt", "w") as archive:
            archive.writestr("data.pkl", b"shifts what follows" * number)
            archive.writestr("frozen", frozen)
        before = wire.container.bytes_uploaded
        assert first.publish()
        first.publisher.prune_if_due()
        sent.append((wire.container.bytes_uploaded - before) // MIB)
    assert sent == [4, 4, 0, 0, 0, 0]
    assert sum(blob.size for blob in wire.container.blobs.values()) // MIB == 8
    assert attempt().files == first.files


def test_one_damaged_blob_cannot_spoil_both_checkpoints(attempt):
    first = attempt()
    (first.folder / "frozen").write_bytes(bytes(MIB))
    for number in range(1, 5):
        (first.folder / "step").write_text("x" * number)
        first.publish()
    blobs = first.claim.blobs
    blobs.delete(snapshots.read_manifest(blobs, first.claim.run.checkpoints[-1]).pieces[0].blob)
    second = attempt()
    assert second.files["step"] == b"xxx"
    assert "damaged" in second.claim.run.warnings[0]


def test_pruning_spares_a_checkpoint_whose_commit_was_not_confirmed(wire, attempt):
    def lose_the_reply(call, name):
        if (call, name) == ("upload_blob", "records/run.json"):
            wire.after = lambda *_: None
            raise ServiceResponseError("lost")

    first = attempt()
    (first.folder / "model").write_text("old")
    first.publish()
    (first.folder / "model").write_text("newest")
    wire.after = lose_the_reply
    with pytest.raises(ServiceResponseError):
        first.publish()
    first.publisher.prune_if_due()
    second = attempt()
    assert (second.files, second.claim.run.warnings) == ({"model": b"newest"}, [])


def test_a_replaced_worker_that_prunes_late_spares_the_pieces_that_its_successor_reuses(attempt):
    def save_twice(attempt):
        (attempt.folder / "frozen").write_bytes(bytes(MIB))
        for _ in range(2):
            with (attempt.folder / "step").open("a") as step:
                step.write("x")
            attempt.publish()
            attempt.publisher.prune_if_due()

    save_twice(first := attempt())
    save_twice(second := attempt())
    prune(first.claim.blobs, first.claim.run, first.claim.number, 0)
    assert attempt().files == second.files


def test_a_checkpoint_that_is_deleted_during_its_upload_is_still_stored_whole(wire, attempt):
    first = attempt()
    (first.folder / "old").write_bytes(data := random.Random(0).randbytes(7 * BLOCK_BYTES))
    wire.before = lambda call, _: call == "upload_blob" and (first.folder / "old").unlink(True)
    assert first.publish()
    assert attempt().files == {"old": data}


def test_a_file_that_is_rewritten_during_its_upload_is_not_committed(wire, attempt):
    first = attempt()
    (first.folder / "model").write_text("first")
    wire.before = lambda call, _: (
        call == "upload_blob" and (first.folder / "model").write_text(str(now()))
    )
    assert not first.publish()
    assert first.claim.run.checkpoints == []
    # From then on it is copied first, however often it is overwritten.
    before = first.files
    assert first.publish()
    wire.before = lambda *_: None
    assert attempt().files == before
