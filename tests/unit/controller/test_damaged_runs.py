"""One damaged or odd run holds up no other: not in the queue, in `list`, or in a deletion."""

import json
import tracemalloc
from datetime import timedelta
from hashlib import sha256
from unittest import mock

import pytest

from spotwake import Request, Run, SpotwakeError
from spotwake.azure.service_bus import Counts
from spotwake.model import transitions
from spotwake.model.fields.files import STORED
from spotwake.model.formats.manifest import Manifest, Piece, StoredFile
from spotwake.model.lanes import tickets
from spotwake.model.run import now
from spotwake.storage import deletion, paths
from spotwake.storage.controller_report import read_report
from spotwake.storage.records import unfinished
from spotwake.storage.snapshots import uploads
from spotwake_controller import reconciler
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.views.lane import Job
from support.clock import Clock
from support.memory_blobs import Wire, next_claim
from support.offline import client_on

DAMAGES = {
    "cut short": lambda record: json.dumps(record)[:40],
    "empty": lambda record: "",
    "a fraction of a step": lambda record: json.dumps(record | {"total_steps": 31.25}),
    "another run's": lambda record: json.dumps(record | {"id": "other"}),
    "running without an attempt": lambda r: json.dumps(r | {"state": "running", "attempts": []}),
    "of a later release": lambda record: json.dumps(record | {"format": 99}),
}


class Stack:
    """This is one queue of two slots, with its controller."""

    def __init__(self, monkeypatch):
        self.clock, self.wire = Clock().install(monkeypatch), Wire()
        self.client = client_on(self.wire)
        self.runs, self.blobs = self.client.runs, self.client.runs.blobs
        self.cluster = mock.create_autospec(Kubernetes, instance=True)
        scaled_job = {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": 2}}
        self.cluster.scaled_jobs.return_value = {"queue": scaled_job}
        self.cluster.jobs.return_value = {}
        self.cluster.leases.side_effect = lambda: {"node": now()}
        bus = mock.MagicMock()
        bus().__enter__().get_queue_receiver().__enter__().receive_messages.return_value = []
        self.controller = reconciler.Controller(
            self.cluster, self.runs, bus, lambda _: Counts(2, 0), {}
        )

    def submit(self, run_id, is_held=False, awaits=(), **fields):
        request = Request(command="train", queue="queue", **fields)
        run = Run(id=run_id, request=request, awaits=awaits)
        if is_held:
            tickets.close(run, "main", now())
        self.runs.open(self.runs.accept(run)[0])
        self.clock.advance(1)

    def damage(self, name, how):
        data = DAMAGES[how](json.loads(self.blobs.read(name))).encode()
        self.blobs.write(name, data, self.blobs.describe(name).metadata)

    def run_for(self, seconds):
        for _ in range(seconds // 3):
            self.controller.reconcile()
            self.clock.advance(3)

    def has_a_message(self, run_id):
        return tickets.is_open(self.runs.read(run_id), "main")

    def expire(self, run_id):
        self.runs.update(run_id, lambda run: transitions.cancel(run, now() - timedelta(days=9)))
        return deletion.expire(self.blobs, timedelta(days=1))


@pytest.fixture
def stack(monkeypatch):
    return Stack(monkeypatch)


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("state", ["training", "with a message", "held"])
def test_a_damaged_run_keeps_no_slot_from_a_group_and_is_reported(stack, state, how):
    stack.submit("bad", is_held=state == "held")
    if state == "training":
        next_claim(stack.runs, "bad")
    stack.submit("group", is_held=True, nodes=2)
    stack.submit("dependent", is_held=True, awaits=["bad"])
    stack.damage(paths.record("bad"), how)
    stack.run_for(66)
    assert stack.has_a_message("group")
    (fault,) = read_report(stack.blobs).faults
    assert "cannot read the record of bad" in fault
    assert stack.runs.read("dependent").code == "dependency-failed"
    assert {"group", "dependent"} <= {run.id for run in stack.client.list()}


def test_many_damaged_runs_are_all_passed_over(stack):
    for number in range(30):
        stack.submit(f"bad-{number}", is_held=True)
        stack.damage(paths.record(f"bad-{number}"), "empty")
    stack.submit("good", is_held=True)
    stack.run_for(39)
    assert stack.has_a_message("good")


def test_a_run_whose_record_is_mended_gets_its_turn(stack):
    stack.submit("run", is_held=True)
    intact = stack.blobs.read(name := paths.record("run"))
    stack.damage(name, "empty")
    stack.run_for(9)
    stack.blobs.write(name, intact, stack.blobs.describe(name).metadata)
    stack.run_for(63)
    assert stack.has_a_message("run") and not read_report(stack.blobs).faults


def test_an_idle_pod_is_removed_once_a_damaged_run_can_have_no_worker(stack):
    stack.submit("bad")
    next_claim(stack.runs, "bad")
    stack.damage(paths.record("bad"), "empty")
    made = {"creationTimestamp": str(now() - timedelta(hours=1))}
    pod = {"metadata": {"name": "idle", "uid": "idle", **made}, "spec": {"nodeName": "node"}}
    job = Job({"metadata": {"name": "job", **made}}, [pod | {"status": {"phase": "Running"}}])
    stack.cluster.jobs.return_value = {"queue": [job]}
    stack.run_for(240)
    assert not stack.cluster.remove_job.called
    stack.run_for(130)
    stack.cluster.remove_job.assert_called_with("job")


def test_damaged_entries_heartbeats_and_stray_blobs_hold_up_nothing(stack):
    stack.submit("training")
    worker = next_claim(stack.runs, "training").run.seats[0].worker
    stack.submit("held", is_held=True)
    stack.runs.update("held", lambda run: vars(run).update(owner="bob", sweep="sweep"))
    stack.submit("other", is_held=True)
    junk = {"entry": "{", "heartbeat": '{"at":1.5,"steps":7}', "owner": "-bob", "at": "soon"}
    for name in [
        paths.unfinished_entry("queue", "held", stack.runs.read("held").submitted),
        paths.heartbeat("training", worker),
        paths.last_start("queue", "bob"),
        paths.CANCELLATIONS,
        "unfinished/.DS_Store",
        "unfinished/queue/notes.txt",
        f"unfinished/queue/{'9' * 20}/nobody",
        "newest/.DS_Store",
    ]:
        stack.blobs.write(name, b"junk", junk)
    stack.run_for(9)
    assert stack.has_a_message("held") and not read_report(stack.blobs).faults
    assert len(stack.client.list()) == len(stack.client.list(limit=None)) == 3
    unfinished.repair(stack.blobs)
    assert unfinished.by_queue(stack.blobs)["queue"].keys() == {"training", "held", "other"}


@pytest.mark.parametrize("change", [{"total_steps": 31.25}, {"state": "paused"}])
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_no_record_is_written_that_cannot_be_read(stack, change):
    stack.submit("run")
    with pytest.raises(SpotwakeError, match="not stored"):
        stack.runs.update("run", lambda run: vars(run).update(change))
    assert stack.client.cancel("run").state == "cancelled"


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_run_that_is_listed_as_running_can_be_deleted(stack, how):
    stack.submit("bad")
    next_claim(stack.runs, "bad")
    stack.damage(paths.record("bad"), how)
    assert stack.client.delete("bad").runs == ([] if "later" in how else ["bad"])


def test_a_damaged_request_keeps_only_its_own_runs_uploads(stack, tmp_path):
    code = {}
    for run_id in ("bad", "old"):
        (tmp_path / run_id).write_text(run_id)
        code[run_id] = uploads.upload(stack.blobs, {"train.py": tmp_path / run_id})
        stack.submit(run_id, code=code[run_id])
    stack.damage(paths.accepted("bad"), "cut short")
    expired = stack.expire("old")
    assert (expired.runs, expired.warnings) == (["old"], [])
    uploads.download(stack.blobs, code["bad"], tmp_path / "copy")
    assert len(stack.blobs.names(paths.UPLOADS)) == 2


def test_retention_never_holds_a_whole_manifest(stack):
    names = [paths.upload_piece(f"{number:064}") for number in range(200)]
    decoy = StoredFile(path='"blob":"uploads/pieces/decoy"' + "x" * 200_000, size=0)
    pieces = [Piece(blob=name, sha256="", spans=[]) for name in names]
    manifest = Manifest(files=[decoy] * 150, pieces=pieces).encode()
    digest = sha256(manifest).hexdigest()
    stack.blobs.write(paths.manifest(paths.upload(digest)), manifest)
    # The container in memory would otherwise copy the whole blob for each range.
    stack.wire.container.blobs[paths.manifest(paths.upload(digest))].data = memoryview(manifest)
    for name in [*names, "uploads/pieces/decoy"]:
        stack.blobs.write(name, b"")
    stack.clock.advance(2 * 86400)
    stack.blobs.clock.set_by = lambda reply: None
    stack.submit("stays", code=STORED + digest), stack.submit("old")
    tracemalloc.start()
    try:
        assert stack.expire("old").runs == ["old"]
        assert tracemalloc.get_traced_memory()[1] < len(manifest) / 2
    finally:
        tracemalloc.stop()
    assert stack.blobs.names("uploads/pieces/") == names
