"""These fixtures give a controller with a webhook, on a clock that the test moves."""

from unittest import mock

import pytest

from spotwake import Request, Run
from spotwake.azure.service_bus import Counts
from spotwake.model import transitions
from spotwake.model.run import now
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import read_report
from spotwake.storage.records.runs import Runs
from spotwake_controller import reconciler
from spotwake_controller.background.periodic import PeriodicTask
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.notifying.notifier import Notifier
from spotwake_controller.notifying.receiver import Receiver
from support.clock import Clock
from support.memory_blobs import Wire
from support.webhook import listening


class HookedStack:
    def __init__(self, clock, hook):
        self.clock, self.hook, self.wire = clock, hook, Wire()
        self.runs = Runs(Blobs(self.wire))
        self.runs.blobs.clock.set_by = lambda reply: None  # Azure's time moves with the test's
        self.restart()

    def restart(self, url=None):
        cluster = mock.create_autospec(Kubernetes, instance=True)
        scaled_job = {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": 1}}
        cluster.scaled_jobs.return_value, cluster.jobs.return_value = {"queue": scaled_job}, {}
        self.notifier = Notifier(self.runs, Receiver(url or self.hook.url("s3cret"), "lab"))
        self.tasks = [PeriodicTask("tell the webhook", self.notifier.poll, 2)]
        self.controller = reconciler.Controller(
            cluster,
            self.runs,
            mock.MagicMock(),
            lambda _: Counts(0, 0),
            {},
            self.tasks,
            self.notifier,
        )

    def run_for(self, seconds, step=5):
        for _ in range(seconds // step):
            self.controller.reconcile()
            for task in self.tasks:
                task.run_once()
            self.clock.advance(step)

    def submit(self, run_id, request=None, **fields):
        request = Request(command="train", queue="queue", **(request or {}))
        self.runs.open(Run(id=run_id, request=request, **fields))
        return run_id

    def cancel(self, run_id):
        self.runs.update(run_id, lambda run: transitions.cancel(run, now()))

    def fail(self, run_id, reason="exit code 1"):
        self.runs.update(run_id, lambda run: transitions.fail(run, "command-failed", reason, now()))

    def retry(self, run_id):
        self.runs.update(run_id, lambda run: transitions.reopen(run, run.round + 1, now()))

    def told(self, event="ended"):
        bodies = [body for body in self.hook.bodies() if body["event"] == event]
        return [run for body in bodies for ids in body["ids"].values() for run in ids]

    def faults(self):
        return read_report(self.runs.blobs).faults


@pytest.fixture
def hook():
    with listening() as server:
        yield server


@pytest.fixture
def hooked(monkeypatch, hook):
    return HookedStack(Clock().install(monkeypatch), hook)
