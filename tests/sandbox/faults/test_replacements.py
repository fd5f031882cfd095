"""Two queues share a pool of one node with a spare, and its nodes are evicted."""

import pytest

from support.rig import QUEUE, outcomes
from support.waiting import until

pytestmark = pytest.mark.slow

IMAGE = "registry.example/trainer:2"


@pytest.fixture(scope="module")
def deployed(empty):
    with empty.settings() as settings:
        settings["pools"]["gpupool"]["spareNodes"] = 1
        settings["queues"]["second"] = dict(settings["queues"][QUEUE])
        settings["queues"][QUEUE]["default"] = True
    empty.up()
    return empty


def refusals(rig):
    return (rig.sandbox.folder / "logs/events.log").read_text().count("No node came")


def parked_with(rig, image):
    parked = (node for node, state in rig.gpu_vms().items() if state == "deallocated")
    nodes = {name: rig.kube.get(f"/api/v1/nodes/{name}") for name in parked}
    return [name for name, node in nodes.items() if image in str(node["status"].get("images"))]


def test_the_spare_takes_the_evicted_run_and_not_the_other_queues_and_follows_the_image(rig):
    rig.conditions(minute_seconds=0.5, notice_seconds=10, node_removal_seconds=600)
    counter = rig.counter(retries=0)
    first = counter.training()
    waiting = rig.submit("true", queue="second")
    (spare,) = until(lambda: parked_with(rig, "pytorch"))
    rig.client.evict(counter.id)
    assert counter.training(attempt=2).node == spare
    assert first.node in rig.gpu_vms()
    assert "waiting for room in gpupool" in rig.spotwake("status", waiting).stdout

    rig.conditions(node_removal_seconds=0)
    (refill,) = until(lambda: parked_with(rig, "pytorch"))
    rig.deploy(image=IMAGE)
    assert until(lambda: parked_with(rig, IMAGE)) == [refill]
    assert not rig.client.status(waiting).attempts
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]
    assert rig.finished(waiting).state == "succeeded"


def test_a_quota_of_one_node_is_refused_once_and_then_waited_for(rig):
    rig.empty_pools()
    rig.conditions(spot_quota=18, minute_seconds=2)  # the cores of one node
    counter = rig.counter(retries=0)
    first = counter.training()
    until(
        lambda: refusals(rig) and not any(job["status"].get("active") for job in rig.placeholders())
    )
    # At these settings the autoscaler looks at a worker's pod after 18 s, within the notice.
    before = refusals(rig)
    rig.conditions(scan_seconds=6, notice_seconds=30, drain=False)
    rig.client.evict(counter.id)
    until(lambda: first.node not in rig.gpu_vms())
    rig.conditions(scan_seconds=0)
    counter.training(attempt=2)
    assert refusals(rig) == before
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]
