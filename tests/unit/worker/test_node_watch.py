"""These tests check what a worker does about Azure's events and AKS's reports of its node."""

import time
from types import SimpleNamespace

import pytest

from spotwake import pod_environment
from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT
from spotwake_trainer.protocol import SaveHints
from spotwake_trainer.resumable.saving.saver import best_interval
from spotwake_trainer.worker.attempt.reporting.save_costs import after_a_warning
from spotwake_trainer.worker.node import eviction_notices, node_watch
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.kubernetes import Kubernetes
from spotwake_trainer.worker.node.node_watch import NodeWatch
from support.metadata import metadata_service

THE_POOLS = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}


@pytest.fixture
def worker(monkeypatch):
    """Return a worker's parts, with an API server that has only the worker's node."""
    names = [pod_environment.KUBERNETES_DIR, pod_environment.NAMESPACE, pod_environment.NODE]
    for name in [*names, "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"]:
        monkeypatch.setenv(name, "unused")
    node = {"metadata": {"resourceVersion": "1"}, "spec": {"taints": [THE_POOLS]}, "status": {}}
    made = SimpleNamespace(node=node, notices=Notices(120), at=0.0, may_patch=True)

    def call(_, method, path, body=None):
        if body and made.may_patch:
            node["spec"] = body["spec"]
        return node if made.may_patch or not body else None

    monkeypatch.setattr(Kubernetes, "_call", call)
    monkeypatch.setattr(node_watch, "time", SimpleNamespace(monotonic=lambda: made.at))
    made.watch = NodeWatch(Kubernetes(), made.notices, 120)
    made.taints = lambda: {each["key"]: each["effect"] for each in node["spec"]["taints"][1:]}
    return made


def hear(worker, monkeypatch, **events_by_version):
    """Have the worker poll once, and act on the answer."""

    def stop(_):
        raise InterruptedError

    served = {
        version.removeprefix("v").replace("_", "-"): {"Events": events}
        for version, events in events_by_version.items()
    }
    clock = SimpleNamespace(monotonic=time.monotonic, time=time.time, sleep=stop)
    monkeypatch.setattr(eviction_notices, "time", clock)
    with metadata_service(served) as service, pytest.raises(InterruptedError):
        worker.notices._poll(service.url)
    worker.watch.taint_for_an_eviction()


def event(kind, vm="vm_10"):
    return {"EventType": kind, "EventId": kind, "Resources": [vm], "NotBefore": ""}


def test_the_early_warning_stops_nothing_and_a_preempt_event_then_closes_the_node(
    worker, monkeypatch
):
    warning = event("SpotRebalanceRecommendation")
    hear(worker, monkeypatch, v2024_07_09=[event("SpotRebalanceRecommendation", "neighbour")])
    assert worker.taints() == {}
    hear(worker, monkeypatch, v2024_07_09=[warning])
    assert (worker.notices.notice, worker.taints()) == (None, {EVICTION_TAINT: "PreferNoSchedule"})
    hear(worker, monkeypatch, v2024_07_09=[warning, event("Preempt")])
    assert worker.taints() == {EVICTION_TAINT: "NoSchedule"}
    assert worker.node["spec"]["taints"][0] == THE_POOLS


def test_where_the_newest_version_is_not_served_the_first_poll_still_hears_a_notice(
    worker, monkeypatch
):
    hear(worker, monkeypatch, v2020_07_01=[event("Preempt")])
    assert worker.notices.notice.cause == "Preempt event"


def test_a_node_that_will_come_back_is_not_tainted(worker, monkeypatch):
    worker.notices.give("SIGTERM", 120)
    hear(worker, monkeypatch, v2020_07_01=[event("Reboot")])
    assert worker.taints() == {}


def test_after_the_early_warning_the_helper_saves_within_a_minute():
    usual = SaveHints(mean_life_seconds=86400, upload_seconds=5)
    assert best_interval(2, after_a_warning(usual)) <= 60 < best_interval(2, usual)


@pytest.mark.parametrize(
    ("condition", "status", "leaves_at"),
    [
        ("XIDErrors", "True", 0),
        ("GPUMissing", "True", 300),
        ("NVIDIAGRIDStatusInvalid", "True", 600),
        ("GPUMissing", "False", None),
        ("GPUClockThrottling", "True", None),
    ],
)
def test_a_worker_saves_and_leaves_a_node_whose_gpu_stays_sick(
    worker, condition, status, leaves_at
):
    worker.node["status"]["conditions"] = [{"type": condition, "status": status}]
    for worker.at in range(0, 900, 30):
        worker.watch.leave_a_sick_node()
        has_left = leaves_at is not None and worker.at >= leaves_at
        assert bool(worker.notices.notice) == has_left
    assert worker.taints() == ({} if leaves_at is None else {BAD_GPU_TAINT: "NoSchedule"})


def test_a_worker_that_cannot_taint_its_sick_node_trains_on(worker):
    worker.node["status"]["conditions"] = [{"type": "XIDErrors", "status": "True"}]
    worker.may_patch = False
    worker.watch.leave_a_sick_node()
    assert worker.notices.notice is None
