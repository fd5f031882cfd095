"""Full pools of one node, which two queues share or one queue lists together, lose their nodes."""

import pytest

from spotwake.cluster.objects import gpus_offered
from support.rig import QUEUE, outcomes
from support.waiting import until

pytestmark = pytest.mark.slow

IMAGE = "registry.example/trainer:2"


@pytest.fixture(scope="module")
def deployed(empty):
    with empty.settings() as settings:
        settings["pools"]["gpupool"]["spareNodes"] = 1
        pool, queue = settings["pools"]["gpupool"], settings["queues"][QUEUE]
        bare = pool | {"spareNodes": 0}
        settings["pools"] |= {"best": dict(pool), "next": bare, "plain": dict(bare)}
        settings["queues"]["plain"] = queue | {"pools": ["plain"]}
        settings["queues"]["either"] = queue | {"pools": ["best", "next"]}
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


def nodes_in(rig, pool):
    return {node for node in rig.gpu_vms() if node.startswith(f"aks-{pool}-")}


def test_each_of_two_full_pools_replaces_its_node_at_once_and_trains_on_no_more(rig):
    rig.empty_pools()
    rig.conditions(minute_seconds=60, notice_seconds=10, node_removal_seconds=600)
    one = rig.counter(queue="either", retries=0)
    first = one.training().node
    (spare,) = until(lambda: nodes_in(rig, "best") - {first})
    until(lambda: gpus_offered(rig.kube.get(f"/api/v1/nodes/{spare}") or {"status": {}}))
    other = rig.counter(queue="either", retries=0)
    second = other.training().node
    assert nodes_in(rig, "next") == {second}

    rig.client.evict(other.id)
    third = other.training(attempt=2).node
    assert (nodes_in(rig, "best"), nodes_in(rig, "next")) == ({first, spare}, {second, third})
    rig.client.evict(one.id)
    assert one.training(attempt=2).node == spare
    assert first in rig.gpu_vms()
    assert outcomes(one.finish()) == outcomes(other.finish()) == ["evicted", "succeeded"]


def test_a_quota_of_one_node_refuses_the_early_replacement_and_the_run_still_recovers(rig):
    rig.empty_pools()
    rig.conditions(spot_quota=18, minute_seconds=1, notice_seconds=8)  # the cores of one node
    counter, before = rig.counter(queue="plain", retries=0), refusals(rig)
    counter.training()
    rig.client.evict(counter.id)
    counter.training(attempt=2)
    assert refusals(rig) > before
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]


def test_a_refused_spare_teaches_the_quota_and_its_backoff_holds_up_no_run(rig):
    rig.empty_pools()
    rig.conditions(spot_quota=18, minute_seconds=600)
    before = refusals(rig)
    counter = rig.counter(retries=0)
    first = counter.training()
    until(
        lambda: (
            refusals(rig) > before
            and not any(job["status"].get("active") for job in rig.placeholders())
        )
    )
    # At these settings the autoscaler looks at a worker's pod after 18 s, within the notice.
    before = refusals(rig)
    rig.conditions(scan_seconds=6, notice_seconds=30, drain=False)
    rig.client.evict(counter.id)
    until(lambda: first.node not in rig.gpu_vms())
    rig.conditions(scan_seconds=0)
    assert {counter.training(attempt=2).node} == nodes_in(rig, "gpupoolsb")
    assert refusals(rig) == before
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]
