"""Rounds against stored records, with a cluster that only shows what a test has put there."""

import json
from datetime import timedelta
from unittest import mock

import pytest
from azure.core.exceptions import ServiceRequestError

from spotwake import Request, Run
from spotwake.azure.service_bus import Counts
from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.run import now
from spotwake.model.transitions import Ending
from spotwake.storage import paths
from spotwake.storage.controller_report import read_report
from spotwake.storage.records import unfinished
from spotwake_controller import reconciler
from spotwake_controller.acting.scan_backoff import ScanBackoff
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.observing import observer
from spotwake_controller.policies.actions import ScanMessages
from spotwake_controller.views.lane import Job
from support.memory_blobs import Wire, next_claim, runs_with_one


class World:
    """One run that trains in a pod which has been there for some minutes."""

    def __init__(self, monkeypatch, minutes=60):
        self.wire, self.at = Wire(), now()
        next_claim(runs := runs_with_one(self.wire))
        for module in (observer, reconciler):
            monkeypatch.setattr(module, "now", lambda: self.at)
        made = {"creationTimestamp": str(self.at - timedelta(minutes=minutes))}
        pod = {"metadata": {"name": "pod", "uid": "pod", **made}, "spec": {"nodeName": "node"}}
        job = Job({"metadata": {"name": "job", **made}}, [pod | {"status": {"phase": "Running"}}])
        self.runs, self.cluster = runs, mock.create_autospec(Kubernetes, instance=True)
        scaled_job = {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": 1}}
        self.cluster.scaled_jobs.return_value = {"queue": scaled_job}
        self.cluster.jobs.return_value = {"queue": [job]}
        self.cluster.leases.return_value = {"node": self.at}
        self.counts = Counts(1, 0)
        self.bus = mock.MagicMock()
        self.controller = reconciler.Controller(
            self.cluster, runs, self.bus, lambda _: self.counts, {}
        )

    def run_for(self, seconds):
        for _ in range(seconds // 3):
            self.controller.reconcile()
            self.at += timedelta(seconds=3)


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def test_silence_counts_only_from_the_end_of_an_outage(world):
    def refuse(*_):
        raise ServiceRequestError("no route")

    world.run_for(3)
    usual, world.wire.before = world.wire.before, refuse
    world.run_for(300)
    world.wire.before = usual
    world.run_for(18)
    assert not world.cluster.remove_job.called
    world.run_for(9)
    world.cluster.remove_job.assert_called_with("job")
    world.run_for(33)
    assert "no route" in read_report(world.runs.blobs).faults[0]


@pytest.mark.parametrize("fault", ["the index has lost it", "its record is of a later release"])
def test_a_pod_is_not_called_idle_while_its_run_may_be_training(world, fault):
    run, blobs = world.runs.read("run"), world.runs.blobs
    if "index" in fault:
        blobs.delete(paths.unfinished_entry("queue", "run", run.submitted))
    else:
        blobs.write(
            paths.record("run"), b'{"format": 2}', blobs.describe("records/run.json").metadata
        )
    world.run_for(3)
    assert not world.cluster.remove_job.called


def test_the_pod_and_the_entry_of_a_run_that_has_finished_are_removed(world):
    later = now() + timedelta(hours=1)
    run = world.runs.update("run", lambda run: transitions.cancel(run, later))
    unfinished.add(world.runs.blobs, run)
    world.counts = Counts(0, 0)
    world.run_for(3)
    world.cluster.remove_job.assert_called_with("job")
    assert unfinished.by_queue(world.runs.blobs) == {}


@pytest.mark.parametrize("outcome", [None, "succeeded", "evicted"])
def test_a_frozen_worker_whose_run_another_has_taken_over_loses_its_pod(monkeypatch, outcome):
    world = World(monkeypatch, minutes=5)
    world.cluster.leases.side_effect = lambda: {"node": world.at}
    successor = next_claim(world.runs)
    successor.write(lambda run: setattr(run.attempts[-1], "pod", "another"))
    if outcome:
        successor.end(Ending(outcome))
    world.run_for(117)
    assert not world.cluster.end_pod.called
    world.run_for(70)
    world.cluster.end_pod.assert_called_with("pod")


def test_a_run_that_is_deleted_under_a_round_is_no_fault_and_hides_no_idle_pod(world):
    held = Run(id="held", request=Request(command="train", queue="queue"))
    tickets.close(held, "main", now())
    world.runs.open(held)
    for run_id in ("run", "held"):
        world.runs.blobs.delete(paths.record(run_id))
    world.run_for(3)
    assert read_report(world.runs.blobs).faults == []
    world.cluster.remove_job.assert_called_with("job")


def test_a_run_whose_queue_was_made_anew_gets_one_new_message(world):
    world.cluster.jobs.return_value, world.counts = {}, Counts(0, 0)
    world.run_for(600)
    (sent,) = [call.args[0] for call in world.bus.mock_calls if call[0].endswith("send_messages")]
    assert json.loads(str(sent))["run"] == "run"


@pytest.mark.parametrize("occasions", [1, 2], ids=["one occasion", "a new one in each round"])
def test_a_week_of_sweeps_leaves_most_of_a_messages_deliveries(occasions):
    pace, start = ScanBackoff(), now()
    for turn in range(7 * 86400 // 3):
        sweep = ScanMessages(1, "obsolete", str(pace.deliveries % occasions))
        pace.begin(sweep, start + timedelta(seconds=3 * turn))
    assert 100 < pace.deliveries < 700


def test_a_new_need_is_swept_at_once():
    pace, sweep, at = ScanBackoff(), ScanMessages(1, "obsolete", "1"), now()
    assert pace.begin(sweep, at)
    assert not pace.begin(sweep, at + timedelta(seconds=6))
    pace.note_no_need()
    assert pace.begin(sweep, at + timedelta(seconds=6))
