"""What the first release stored opens whole.

release_1/blobs is the container of a sandbox on which that release's client and worker made one
run of each state. Never edit those files: a later release adds a folder of its own.
"""

import json

import pytest

from spotwake import Request
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import uploads
from support.memory_blobs import Wire
from support.offline import client_on, deliver
from support.release import FIRST

STATES = ["queued", "running", "succeeded", "failed", "cancelled"]


@pytest.fixture
def wire():
    return FIRST.fill(Wire())


def test_the_runs_are_listed_followed_fetched_and_reported(wire, tmp_path):
    client = client_on(wire)
    rows = client.list()
    assert rows == client.list(limit=None)
    assert {row.id: row.state for row in rows if row.name} == {state: state for state in STATES}
    assert b"broken\n" in b"".join(client.logs("failed", follow=True))
    assert [file.read_text() for file in client.fetch("failed", tmp_path)] == ["evidence\n"]
    assert client.phase(client.status("queued")).text == "queued behind 1 run"
    assert len(client.report().runs) == len(rows) == len(STATES) + 1


@pytest.mark.parametrize("run_id", ["queued", "running"])
def test_an_unfinished_run_is_trained(wire, run_id):
    message = json.dumps({"format": 1, "run": run_id, "round": 0}).encode()
    assert deliver(Runs(Blobs(wire)), message) == ["trained", "released"]


def test_the_same_code_and_request_are_still_the_same(wire, tmp_path):
    """Otherwise repeating `submit --id` after an upgrade would be refused."""
    stored = client_on(wire).status("cancelled").request
    uploads.download(Blobs(wire), stored.code, tmp_path)
    code = uploads.upload(Blobs(wire), {"train.py": tmp_path / "train.py"})
    fields = {"name": stored.name, "queue": stored.queue, "env": {"PAUSE": "1"}}
    assert Request(code=code, command=["python3", "train.py"], **fields) == stored


def test_its_finished_runs_can_be_deleted_and_the_others_stay_whole(wire):
    before, client = set(wire.container.blobs), client_on(wire)
    done = client.delete([run.id for run in client.list()])
    assert sorted(done.kept) == ["queued", "running"] and len(done.runs) == 4
    gone = before - set(wire.container.blobs)
    assert not [name for name in gone if "queued" in name or "running" in name]
    assert not [name for name in wire.container.blobs if "succeeded" in name]
