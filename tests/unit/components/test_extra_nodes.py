"""These tests check the room that pools have for replacements and spares, and what that costs."""

import runpy

import pulumi
import pytest
import yaml

from spotwake.labels import SCALE_UP_DELAY
from support import ROOT
from support.mocked import declare

T4, FOUR_T4 = "Standard_NC4as_T4_v3", "Standard_NC64as_T4_v3"
ONE_QUEUE = {"q": {"pools": ["gpupool"]}}
TWO_QUEUES = {**ONE_QUEUE, "second": {"pools": ["gpupool"]}}


def stack_with(queues=ONE_QUEUE, **pool):
    pools = {"gpupool": {"vmSize": T4, "maxNodes": 2, **pool}, "other": {"vmSize": T4}}
    return declare(pools=pools, queues=queues)


def pools_of(stack):
    return {each.inputs["agentPoolName"]: each.inputs for each in stack.all("AgentPool")}


@pytest.mark.parametrize(
    ("queues", "pool", "limit", "delay"),
    [
        (ONE_QUEUE, {}, 4, "30s"),
        (ONE_QUEUE, {"spareNodes": 1}, 5, "30s"),
        (TWO_QUEUES, {"surgeNodes": 0}, 2, "30s"),
        (TWO_QUEUES, {"priority": "Regular"}, 2, "30s"),
        ({name: {"pools": ["gpupool"], "maxParallel": 1} for name in "qr"}, {}, 4, "30s"),
        # In these, KEDA can start more workers than `maxNodes` holds.
        (TWO_QUEUES, {}, 4, "90s"),
        ({"q": {"pools": ["gpupool", "other"]}}, {"spareNodes": 1}, 5, "90s"),
        ({"q": {"pools": ["gpupool"], "maxParallel": 3}}, {}, 4, "90s"),
        (TWO_QUEUES, {"priority": "Regular", "spareNodes": 1}, 3, "90s"),
    ],
)
def test_workers_that_could_take_the_extra_nodes_wait_for_the_controller(
    queues, pool, limit, delay
):
    stack = stack_with(queues, **pool)
    assert pools_of(stack)["gpupool"]["maxCount"] == limit
    templates = (each.inputs["spec"]["jobTargetRef"]["template"] for each in stack.all("ScaledJob"))
    assert {each["metadata"]["annotations"][SCALE_UP_DELAY] for each in templates} == {delay}


def test_the_extra_nodes_add_no_job_and_the_policy_pack_counts_only_the_spares():
    stack = stack_with(spareNodes=1)
    assert stack.one("ScaledJob").inputs["spec"]["maxReplicaCount"] == 2
    too_many = runpy.run_path(str(ROOT / "policy/rules.py"))["too_many_gpus"]
    pools = [pool for name, pool in pools_of(stack).items() if name != "other"]
    assert [len(list(too_many(pools, most, spot=True))) for most in (2, 3)] == [1, 0]


@pytest.mark.parametrize("pool", [{}, {"surgeNodes": 0}])
def test_the_preview_says_how_far_a_pool_grows_with_its_standby(pool):
    assert "up to 5 with surge and spare nodes" in "".join(stack_with(spareNodes=1, **pool).notes)


def test_a_pool_with_spares_has_a_standby_that_comes_next_and_parks_nothing():
    stack = stack_with({"q": {"pools": ["gpupool", "other"]}}, spareNodes=1, spreadZones=[1, 2])
    standby = pools_of(stack)["gpupoolsb"]
    assert (standby["scaleDownMode"], standby["availabilityZones"]) == ("Delete", ["1", "2"])
    assert "gpupoolsb" in str(stack.worker_pod()["affinity"])
    ranks = yaml.safe_load(stack.one("ConfigMap", "priorities").inputs["data"]["priorities"])
    order = [ranks[rank][0].split("-")[1] for rank in sorted(ranks, reverse=True)[:-1]]
    assert order == ["gpupoolz1", "gpupoolz2", "gpupoolsb", "other"]
    assert "gpupoolsb" not in pools_of(stack_with())


def test_a_pool_may_not_have_the_name_of_a_standby():
    pools = {"gpupool": {"vmSize": T4, "spareNodes": 1}, "gpupoolsb": {"vmSize": T4}}
    with pytest.raises(pulumi.RunError, match=r"spareNodes.*makes a pool gpupoolsb"):
        declare(pools=pools, queues=ONE_QUEUE)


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
