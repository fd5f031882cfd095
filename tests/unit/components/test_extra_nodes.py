"""These tests check the room that pools have for replacements and spares, and what that costs."""

import runpy

import pulumi
import pytest

from support import ROOT
from support.mocked import declare

T4, FOUR_T4 = "Standard_NC4as_T4_v3", "Standard_NC64as_T4_v3"
ONE_QUEUE = {"q": {"pools": ["gpupool"]}}
TWO_QUEUES = {**ONE_QUEUE, "second": {"pools": ["gpupool"]}}


def stack_with(queues=ONE_QUEUE, **pool):
    pools = {"gpupool": {"vmSize": T4, "maxNodes": 2, **pool}, "other": {"vmSize": T4}}
    return declare(pools=pools, queues=queues)


@pytest.mark.parametrize(
    ("queues", "pool", "limit"),
    [
        (ONE_QUEUE, {}, 4),
        (ONE_QUEUE, {"spareNodes": 1}, 5),
        (ONE_QUEUE, {"surgeNodes": 0}, 2),
        (ONE_QUEUE, {"priority": "Regular"}, 2),
        ({name: {"pools": ["gpupool"], "maxParallel": 1} for name in "ab"}, {"spareNodes": 1}, 5),
        (TWO_QUEUES, {}, 4),
        # In these, the pool's own limit is all that keeps more runs from training there.
        ({"q": {"pools": ["gpupool", "other"]}}, {"spareNodes": 1}, 2),
        ({"q": {"pools": ["gpupool"], "maxParallel": 3}}, {}, 2),
        ({**ONE_QUEUE, "second": {"pools": ["gpupool", "other"], "maxParallel": 1}}, {}, 2),
        (TWO_QUEUES, {"priority": "Regular", "spareNodes": 1}, 2),
    ],
)
def test_a_pool_may_outgrow_max_nodes_only_if_no_more_runs_would_train(queues, pool, limit):
    assert stack_with(queues, **pool).one("AgentPool", "gpupool").inputs["maxCount"] == limit


def test_the_extra_nodes_add_no_job_and_the_policy_pack_counts_only_the_spares():
    stack = stack_with(spareNodes=1)
    assert stack.one("ScaledJob").inputs["spec"]["maxReplicaCount"] == 2
    too_many = runpy.run_path(str(ROOT / "policy/rules.py"))["too_many_gpus"]
    pools = [stack.one("AgentPool", "gpupool").inputs]
    assert [len(list(too_many(pools, most, spot=True))) for most in (2, 3)] == [1, 0]


def test_the_preview_says_how_far_a_pool_grows_or_why_it_does_not():
    alone = stack_with(spareNodes=1)
    assert "up to 5 with surge and spare nodes" in "".join(alone.notes)
    assert "no spare or surge node" not in "".join(alone.warnings)
    assert "no spare or surge node" not in "".join(stack_with(TWO_QUEUES, spareNodes=1).warnings)
    one_of_two = stack_with({"q": {"pools": ["gpupool", "other"]}}, spareNodes=1)
    assert "runs for 3 nodes, and its maxNodes is 2" in "".join(one_of_two.warnings)


def test_spares_need_a_pool_that_parks_its_nodes():
    with pytest.raises(pulumi.RunError, match="spareNodes"):
        stack_with(spareNodes=1, scaleDownMode="Delete")


@pytest.mark.parametrize(("size", "has_a_relay"), [(T4, False), (FOUR_T4, True)])
def test_workers_that_share_a_node_ask_its_relay_and_are_not_isolated_for_that(size, has_a_relay):
    stack = stack_with(vmSize=size)
    variables = {e["name"]: e.get("value") for e in stack.worker_pod()["containers"][0]["env"]}
    assert (":18169/" in variables["SPOTWAKE_METADATA_URL"]) == has_a_relay
    assert not stack.all("NetworkPolicy")
    assert "localDNSProfile" not in stack.one("AgentPool", "gpupool").inputs
