"""The first release's own client and worker, beside this release's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from spotwake import Request, Run
from spotwake.azure.service_bus import send_one
from spotwake.model import record
from spotwake.model.lanes.message import RunMessage
from spotwake.storage import paths
from spotwake.storage.records.runs import Runs
from support import ROOT, release
from support.counter import Counter
from support.rig import QUEUE, outcomes
from support.waiting import until

STATEFUL = (
    "managedclusters",
    "agentpools",
    "queues",
    "namespaces",
    "storageaccounts",
    "containers",
)
READ_A_RECORD = """
import sys
from spotwake.record import Run
print(Run.model_validate_json(sys.stdin.read()).model_dump_json())
"""
READ_A_MESSAGE = """
import sys
from spotwake.queue import RunMessage
print(RunMessage.model_validate_json(sys.argv[1]).run)
"""


class LaterRequest(Request):
    """As a later release might have it."""

    racks: int = 1


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release.check_out(tmp_path_factory.mktemp("release"))


def as_the_release_rewrites_it(run, released):
    command, env = [sys.executable, "-P", "-c", READ_A_RECORD], os.environ | released
    return json.loads(subprocess.check_output(command, input=record.encode(run), env=env))


def test_the_released_worker_reads_a_message_that_has_a_ticket(released):
    sender = mock.Mock()
    send_one(sender, RunMessage(run="run", ticket=3))
    (sent,) = sender.send_messages.call_args.args
    command = [sys.executable, "-P", "-c", READ_A_MESSAGE, str(sent)]
    assert subprocess.check_output(command, env=os.environ | released, text=True) == "run\n"


def test_a_new_field_that_is_not_used_is_hidden_from_the_release(released):
    seen = as_the_release_rewrites_it(Run(id="run", request=LaterRequest(command="a")), released)
    assert seen["request"]["command"] == "a"


def test_the_release_keeps_a_new_field_and_is_given_no_command_of_the_users(released):
    request = LaterRequest(name="big", command="train", racks=2)
    seen = as_the_release_rewrites_it(Run(id="run", request=request), released)
    assert seen["request"]["name"] == "big"
    assert seen["request"]["command"].startswith(f"echo '{record.NEEDS_A_NEWER_WORKER}")
    assert seen["full_request"] == {"format": 1, "name": "big", "command": "train", "racks": 2}


def test_the_released_client_lists_follows_and_fetches_a_run_with_a_new_field(
    rig, released, tmp_path
):
    def use_a_new_field(run):
        run.request = LaterRequest(**run.request.model_dump(), racks=2)

    def old(*arguments):
        return rig.spotwake(*arguments, env=released).stdout

    command = 'echo trained | tee "$SPOTWAKE_OUTPUT_DIR/model"'
    run_id = rig.finished(rig.submit(command, name="a later run")).id
    Runs(rig.blobs).update(run_id, use_a_new_field)
    assert b'"racks":2' in rig.blobs.read(paths.record(run_id))
    assert "a later run" in old("list")
    assert "a later run" in old("list", "--all")
    assert "unknown_fields" not in json.loads(old("wait", run_id, "--json"))
    assert "trained\n" in old("logs", "-f", run_id)
    old("fetch", run_id, tmp_path)
    assert (tmp_path / "model").read_text() == "trained\n"


@pytest.mark.slow
def test_an_upgrade_in_mid_run_replaces_nothing_and_the_run_ends_right(empty, released):
    def stateful():
        return {each["id"] for kind in STATEFUL for each in rig.resources(kind)}

    def submit_as_the_release(command):
        return rig.json("submit", "-", stdin=json.dumps({"command": command}), env=released)["id"]

    rig = empty
    shutil.copy(Path(released["PYTHONPATH"].split(os.pathsep)[0], "__main__.py"), rig.project)
    with rig.settings() as settings:
        settings["pools"]["gpupool"]["maxNodes"] = 2
    rig.conditions(keda_is_strict=False)
    rig.up(env=released)
    counter = Counter(rig, submit_as_the_release)
    old_pod = rig.pod(counter.training().pod)

    request = LaterRequest(command="echo trained", queue=QUEUE, racks=2)
    Runs(rig.blobs).accept(Run(id="later", request=request))
    rig.send(json.dumps({"run": "later"}))
    until(lambda: Runs(rig.blobs).has_record("later"))
    refused = rig.finished("later")
    assert (refused.state, refused.unknown_fields) == ("failed", ["racks"])
    assert record.NEEDS_A_NEWER_WORKER in refused.reason
    assert all("training" not in attempt.activities for attempt in refused.attempts)
    assert "trained" not in rig.log("later").splitlines()

    before = stateful()
    assert {kind for op, kind, _ in rig.preview() if op not in ("update", "create")} == {
        "ConfigMap"
    }
    rig.up()
    shutil.copy(ROOT / "__main__.py", rig.project)
    assert {(op, "controller" in name) for op, _, name in rig.preview()} == {("create", True)}
    assert stateful() == before
    # Without a drain the old Job ends with its pod, so the next attempt gets the new worker.
    rig.conditions(drain=False)
    rig.client.evict(counter.id)
    new_pod = rig.pod(counter.training(attempt=2).pod)
    assert new_pod["spec"]["volumes"][0] != old_pod["spec"]["volumes"][0]
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]
    counter.assert_no_step_was_redone()
