"""The helper's save on a notice is uploaded from its memory, and its tensors are never written."""

import gc
import os
import pickle
import time
from pathlib import Path

import pytest
import torch

from spotwake import pod_environment
from spotwake.storage.snapshots import snapshots
from spotwake_trainer import protocol
from spotwake_trainer.resumable.saving.saver import Saver
from spotwake_trainer.resumable.saving.staging import Stager
from spotwake_trainer.worker.attempt.ending import Exit, decide
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import StopSignal
from spotwake_trainer.worker.attempt.storing import Storing
from spotwake_trainer.worker.node.eviction_notices import Notices
from support.memory_blobs import Wire, next_claim, runs_with_one
from support.offline import worker_config

# One of two pieces, two of one, and three that are packed with the archive's own records.
SIZES = [5_000_000, 200_000, 200_000, 70_000, 20_000, 3]


class Node:
    """A node has the helper's saver, and the part of a worker that stores what it saves."""

    def __init__(self, folder):
        self.wire, self.folders, self.notices = Wire(), Folders(folder), Notices(30)
        self.claim = next_claim(runs_with_one(self.wire))
        self.stop = StopSignal(self.notices, list)
        status = StatusReporter(self.claim, self.folders, worker_config(folder))
        self.storing = Storing(self.claim, self.folders, self.stop, status)
        self.storing.start()
        self.saver, self.step = Saver(self.folders.checkpoint), 0
        self.state = {number: torch.rand(size) for number, size in enumerate(SIZES)}

    def give_the_notice(self):
        self.notices.give("Preempt event", 30)
        with self.storing.interrupting():
            assert self.stop.stops

    def save(self, *, is_the_last):
        self.step += 1
        self.saver.is_the_last, taken = is_the_last, time.time()
        protocol.declare("taken", taken)
        self.saver.stage(self.state, name := protocol.checkpoint_name(self.step), taken)
        self.saver.write()
        self.saver.wait()
        return self.saver.folder / name

    def exit(self):
        """End the helper as a process does, and let the worker store what it has left."""
        del self.saver
        gc.collect()
        result = Exit(os.EX_TEMPFAIL, asked_to_stop=True)
        self.storing.store_the_last_save(result, decide(result, self.stop.stops))

    def assert_that_the_state_is_stored(self, folder):
        manifest = snapshots.read_manifest(self.claim.blobs, self.claim.run.checkpoints[-1])
        snapshots.assemble(self.claim.blobs, manifest, folder)
        stored = torch.load(folder / protocol.checkpoint_name(self.step), mmap=True)
        torch.testing.assert_close(stored, self.state, rtol=0, atol=0)


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    monkeypatch.setenv(pod_environment.PROGRESS_FILE, str(node.folders.progress))
    with node.storing.listening(lambda: None):
        yield node


def shared_bytes():
    """Return the memory in all the anonymous files that this process has open."""
    gc.collect()
    links = [each for each in Path("/proc/self/fd").iterdir() if each.exists()]
    files = (each.stat() for each in links if "memfd:spotwake" in str(each.readlink()))
    return sum({file.st_ino: 512 * file.st_blocks for file in files}.values())


@pytest.mark.parametrize("first", [0, 1], ids=["a file that is linked", "one that is copied"])
def test_the_tensors_are_stored_after_the_helper_has_gone_and_never_written(node, tmp_path, first):
    before, node.state = shared_bytes(), dict(list(node.state.items())[first:])
    node.state |= {"half": torch.rand(300, 700).bfloat16().t(), "mask": torch.rand(10**6) < 0.5}
    node.give_the_notice()
    file = node.save(is_the_last=True)
    assert 512 * file.stat().st_blocks < 200_000
    with pytest.raises(pickle.UnpicklingError):
        torch.load(file, weights_only=False)
    node.exit()
    node.assert_that_the_state_is_stored(tmp_path / "back")
    assert torch.serialization.get_crc32_options()
    node.storing.close()
    assert shared_bytes() <= before


def test_tensors_that_an_earlier_checkpoint_has_are_not_sent_again(node, tmp_path):
    for _ in range(2):
        node.save(is_the_last=False)
        node.storing.publish()
    sent = node.wire.container.bytes_uploaded
    node.state[1] += 1
    node.give_the_notice()
    node.save(is_the_last=True)
    node.exit()
    assert (
        0 < node.wire.container.bytes_uploaded - sent - 4 * SIZES[1] < 4 * sum(SIZES[3:]) + 50_000
    )
    node.assert_that_the_state_is_stored(tmp_path / "back")


def test_the_save_is_sent_while_the_script_flushes_its_files_and_no_tensor_twice(node, tmp_path):
    with (node.folders.checkpoint / "rows.csv").open("w") as rows:
        print("1,0.5", file=rows)
        node.give_the_notice()
        node.save(is_the_last=True)
        node.storing.publish()
        node.storing.publish()
        assert node.claim.run.checkpoints == []
        assert node.wire.container.bytes_uploaded > 4 * sum(SIZES)
    node.exit()
    assert node.wire.container.bytes_uploaded < 4 * (sum(SIZES) + sum(SIZES[3:])) + 50_000
    node.assert_that_the_state_is_stored(tmp_path / "back")


def test_a_later_copy_leaves_the_memory_that_the_worker_has_alone(node, tmp_path):
    node.give_the_notice()
    node.save(is_the_last=True)
    node.saver.stage({number: each + 1 for number, each in node.state.items()}, "unwritten", 0)
    node.exit()
    node.assert_that_the_state_is_stored(tmp_path / "back")


def test_the_file_is_whole_if_the_worker_is_not_stopping(node):
    torch.testing.assert_close(torch.load(node.save(is_the_last=True)), node.state, rtol=0, atol=0)


def test_the_file_is_whole_in_a_folder_that_the_worker_does_not_store(node, tmp_path):
    node.saver = Saver(tmp_path / "elsewhere")
    node.give_the_notice()
    torch.testing.assert_close(torch.load(node.save(is_the_last=True)), node.state, rtol=0, atol=0)


def test_a_tensor_that_grows_or_goes_leaves_no_old_copy_in_memory():
    before, stager = shared_bytes(), Stager()
    for number in range(1, 6):
        stager.stage({"grows": torch.ones(number * 10**6), f"goes {number}": torch.ones(10**6)})
    assert shared_bytes() - before == pytest.approx(4 * 6 * 10**6, rel=0.01)
