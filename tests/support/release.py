"""Gives tests the earlier releases: what each of them stored, and its code from the history."""

import json
import os
import subprocess
from dataclasses import dataclass

import pytest

from spotwake import Connection
from spotwake.model.lanes.message import RunMessage
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from support import ROOT


@dataclass(frozen=True)
class Release:
    """An earlier release, whose stored data is in a folder under tests/compatibility."""

    name: str
    commit: str

    @property
    def folder(self):
        return ROOT / "tests/compatibility" / self.name

    @property
    def connection(self):
        return Connection.from_file(self.folder / "connection.json")

    def document(self, name):
        return json.loads((self.folder / name).read_text())

    def fill(self, wire):
        """Put the blobs that the release stored into a container, and return the way to it."""
        metadata, blobs = self.document("metadata.json"), self.folder / "blobs"
        # In this order each index entry is no older than its record, as it was when stored.
        for file in sorted(filter(os.path.isfile, blobs.rglob("*"))):
            name = file.relative_to(blobs).as_posix()
            Blobs(wire).write(name, file.read_bytes(), metadata.get(name))
        return wire

    def check_out(self, folder):
        """Put the release's code into a folder. Return the variables that make Python use it."""
        archive = subprocess.run(["git", "archive", self.commit], cwd=ROOT, capture_output=True)
        if archive.returncode != 0:
            pytest.skip(f"needs the commit {self.commit}; run `git fetch --unshallow`")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        parts = ("", "components", "controller", "trainer", "ops")
        return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in parts)}


FIRST, SECOND = Release("release_1", "b801b4c"), Release("release_2", "d04b8c1")
RELEASES = [FIRST, SECOND]


def retry_and_train(group, run_id):
    """Train a stored run that was cancelled to its end, and return the file with its weights."""

    def without_pauses(run):
        run.request = run.request.model_copy(update={"env": run.request.env | {"PAUSE": "0"}})

    group.id = run_id
    # The first release's script pauses in each step for as long as this variable says.
    before = Runs(Blobs(group.wire)).update(run_id, without_pauses)
    message = {"body": RunMessage.of(before, before.round + 1).model_dump_json()}
    for worker in [group.add(100 + node, message) for node in range(before.nodes)]:
        assert worker.settled(240) == "completed"
    run = group.run
    assert (run.state, run.warnings) == ("succeeded", before.warnings), group.log
    assert run.attempts[-1].first_step == before.checkpoints[-1].step > 0
    return group.client.fetch(run_id, group.scratch / "fetched", only=["weights.pt"])[0]
