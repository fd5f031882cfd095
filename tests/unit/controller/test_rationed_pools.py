"""Queues that share a pool with surge nodes stay within its `maxNodes`, under a real controller."""

import pytest

from spotwake import Request, Run
from spotwake.client.submitting import placement
from spotwake.model.lanes import tickets
from support.clock import Clock
from support.controlled import World
from support.shapes import FOUR_T4, ONE_A100

STEADY = {"vmSize": ONE_A100, "priority": "Regular", "maxNodes": 4}
QUEUES = {"a": {"pools": ["gpu"]}, "b": {"pools": ["gpu"]}, "apart": {"pools": ["other"]}}
WITH_A_FALLBACK = {**QUEUES, "b": {"pools": ["gpu"], "onDemandPools": ["steady"]}}


@pytest.fixture
def world_of(monkeypatch):
    def make(queues=QUEUES, **pool):
        pools = {"gpu": {"vmSize": ONE_A100, **pool}, "other": {"vmSize": ONE_A100}}
        return World(Clock().install(monkeypatch), {**pools, "steady": STEADY}, queues)

    return make


def training(world, run, node="node", **fields):
    world.submit(run, **fields)
    world.passes()
    world.begin(run, "gpu", node)


def test_the_queues_take_turns_and_either_can_have_the_whole_pool(world_of):
    world = world_of(maxNodes=2)
    for run in ("a1", "a2"):
        training(world, run, node=run, queue="a")
    for run in ("b1", "a3", "b2"):
        world.submit(run, queue=run[0])
    world.submit("elsewhere", queue="apart")
    world.passes()
    assert world.with_messages() == ["a1", "a2", "elsewhere"]
    assert "waiting for room in gpu, and first in line" in world.phase("b1").text
    world.end("a1")
    assert world.with_messages() == ["a2", "b1", "elsewhere"]


def test_a_message_beyond_the_pool_is_called_back_once_another_queue_wants_the_room(world_of):
    world = world_of()
    training(world, "first", queue="a")
    world.submit("next", queue="a")
    world.passes()
    assert world.with_messages() == ["first", "next"]
    world.submit("urgent", queue="b", priority="high")
    world.passes()
    assert world.with_messages() == ["first"]
    world.end("first")
    assert world.with_messages() == ["urgent"]


def test_an_evicted_run_keeps_its_room(world_of):
    world = world_of()
    training(world, "evicted", queue="a")
    world.submit("urgent", queue="b", priority="high")
    world.end("evicted", "evicted")
    assert world.with_messages() == ["evicted"]


def test_gpus_on_a_surge_node_count_against_the_pool(world_of):
    world = world_of(vmSize=FOUR_T4)
    for number, node in enumerate(["old", "old", "surge", "surge"]):
        training(world, f"a{number}", node=node, queue="a")
    world.submit("waiting", queue="b")
    world.passes()
    assert "waiting" not in world.with_messages()
    world.end("a3")
    assert "waiting" in world.with_messages()


def test_a_deadline_takes_an_on_demand_node_and_no_surge_node(world_of):
    world = world_of(WITH_A_FALLBACK)
    training(world, "first", queue="a")
    world.submit("due", queue="b", deadline=700, expected_runtime=600)
    world.passes(3)
    due = world.runs.read("due")
    assert [tickets.is_open(due, lane) for lane in ("main", "on-demand")] == [False, True]
    world.end("first")
    assert tickets.is_open(world.runs.read("due"), "main")


def in_the_main_lane(world):
    runs = map(world.runs.read, world.ids)
    return [run.id for run in runs if not run.finished and tickets.is_open(run, "main")]


def test_one_free_place_goes_to_the_earliest_deadline_alone(world_of):
    world = world_of(WITH_A_FALLBACK, maxNodes=2)
    for run in ("a1", "a2"):
        training(world, run, node=run, queue="a")
    world.submit("patient", queue="a")
    for run, seconds in (("later", 800), ("sooner", 700)):
        world.submit(run, queue="b", deadline=seconds, expected_runtime=600)
    world.passes(3)
    world.end("a1")
    assert in_the_main_lane(world) == ["a2", "sooner"]


def test_small_runs_do_not_starve_a_gang_that_has_had_to_ask_on_demand(world_of):
    world = world_of(WITH_A_FALLBACK, maxNodes=2)
    for run in ("a1", "a2"):
        training(world, run, node=run, queue="a")
    world.submit("gang", queue="b", nodes=2, deadline=700, expected_runtime=600)
    world.passes(3)
    world.submit("small", queue="a")
    world.end("a1")
    assert in_the_main_lane(world) == ["a2"]
    world.end("a2")
    assert in_the_main_lane(world) == ["gang"]


def test_a_gang_that_only_on_demand_nodes_can_hold_takes_no_room(world_of):
    world = world_of(WITH_A_FALLBACK, maxNodes=2)
    world.submit("gang", queue="b", nodes=3, deadline=700, expected_runtime=600)
    world.passes(3)
    world.submit("small", queue="a")
    world.passes()
    assert world.with_messages() == ["gang", "small"]


def test_queues_that_share_two_pools_take_turns_in_both(world_of):
    world = world_of({name: {"pools": ["gpu", "other"]} for name in "ab"})
    for run in ("a1", "a2", "b1"):
        world.submit(run, queue=run[0])
    world.passes()
    assert len(world.with_messages()) == 2


def test_a_queue_that_can_fall_back_takes_no_turns_with_those_that_it_is_linked_to(world_of):
    lists = {"a": ["gpu"], "b": ["gpu", "other"], "c": ["other", "steady"]}
    world = world_of({name: {"pools": pools} for name, pools in lists.items()})
    for queue in lists:
        world.submit(f"{queue}1", queue=queue)
        world.passes()
    assert world.with_messages() == ["a1", "b1", "c1"]


@pytest.mark.parametrize(
    ("pool", "other", "is_held"),
    [({}, "b", True), ({}, "a", False), ({}, "apart", False), ({"surgeNodes": 0}, "b", False)],
)
def test_a_client_leaves_the_message_to_the_controller_only_beside_a_sharing_queues_run(
    world_of, caplog, pool, other, is_held
):
    world = world_of(**pool)
    world.submit("other", queue=other)
    run = Run(id="new", request=Request(command="train", queue="a"))
    placement.place(world.runs, [run], connection=world.stack)
    assert tickets.is_held(run) == is_held
    assert ("is down, and `pools.gpu.maxNodes` needs it" in caplog.text) == is_held
