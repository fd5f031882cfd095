"""Runs of several shapes share the pools and the spare lanes, under a real controller's passes."""

import pytest

from spotwake.labels import AUTO_PAUSE, PAUSED
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import now
from spotwake.scheduling.controller_report import AutoPause
from spotwake_controller.views.lane import Job
from support.clock import Clock
from support.controlled import IMAGE, POOLS, QUEUES, World
from support.shapes import FOUR_T4, ONE_A100


@pytest.fixture
def clock(monkeypatch):
    return Clock().install(monkeypatch)


@pytest.fixture
def world(clock):
    return World(clock)


def test_an_idle_controller_gives_a_held_run_its_lane_in_the_next_pass(world):
    world.passes(3)
    world.submit("run", "T4:2")
    world.passes(1)
    assert [message.run for message in world.sent["spare-lane-1"]] == ["run"]


def test_a_lane_has_the_runs_share_of_a_node_and_its_image(world):
    world.submit("half", "T4:2", image=IMAGE)
    world.submit("none", "0")
    world.passes()
    half, none = (world.pod_of(run)["containers"][0] for run in ("half", "none"))
    assert half["resources"]["requests"] == {"nvidia.com/gpu": "2", "cpu": "31", "memory": "197Gi"}
    assert none["resources"]["requests"] == {"cpu": "7", "memory": "26Gi"}
    assert (half["image"], none["image"]) == (IMAGE, "the-queues")
    assert "cpu" in [each.get("value") for each in world.pod_of("none")["tolerations"]]
    assert [world.lane_of(run)["spec"]["maxReplicaCount"] for run in ("half", "none")] == [2, 1]


def test_equal_requests_share_a_lane_which_is_freed_after_the_last(world):
    for run in "ab":
        world.submit(run, "T4:1")
    world.passes()
    assert list(world.cluster.bound()) == ["spare-lane-1"]
    for run, bound in (("a", 1), ("b", 0)):
        world.begin(run)
        world.end(run)
        assert len(world.cluster.bound()) == bound


@pytest.mark.parametrize(
    ("sizes", "queue"), [(["T4:1"], "queue"), ([], "queue"), ([], "only-t4")], ids=str
)
def test_small_runs_do_not_starve_a_large_one(world, sizes, queue):
    for run in "ab":
        world.submit(run, *sizes, queue=queue)
    world.passes()
    for run in "ab":
        world.begin(run)
    world.submit("large", "T4:4")
    world.submit("later", *sizes, queue=queue)
    world.passes()
    assert world.with_messages() == ["a", "b"]
    assert "first in line" in world.phase("large").text
    assert "goes to large first" in world.phase("later").text
    world.end("a")
    assert world.with_messages() == ["b"]
    world.end("b")
    assert "large" in world.with_messages()


def test_a_large_run_gets_its_turn_though_its_owner_has_another_run(world):
    world.submit("long", "A100:1", owner="one")
    world.submit("small-0", "T4:1", owner="other")
    world.passes()
    world.begin("long", "a100")
    world.begin("small-0")
    world.submit("large", "T4:4", owner="one")
    for number in range(1, 4):
        world.submit(f"small-{number}", "T4:1", owner="other")
    world.passes()
    for number in range(2):
        if (run := f"small-{number}") in world.with_messages():
            world.begin(run) if number else None
            world.end(run)
    assert world.with_messages() == ["long", "large"]


def test_free_gpus_on_two_nodes_are_no_room_for_a_run_that_needs_a_whole_one(clock):
    world = World(clock, POOLS | {"t4": {"vmSize": FOUR_T4, "maxNodes": 2}})
    for run in "ab":
        world.submit(run, "T4:1")
    world.passes()
    for run in "ab":
        world.begin(run, node=f"node-{run}")
    world.submit("large", "T4:4")
    world.submit("later", "T4:1")
    world.passes()
    assert world.with_messages() == ["a", "b"]


def test_a_run_that_waits_for_one_pool_holds_up_no_other_pool(world):
    for run, size in (("first", "T4:4"), ("second", "T4:4"), ("cpu", "0")):
        world.submit(run, size)
    for run in "abc":
        world.submit(run, queue="only-a100")
    world.passes()
    # As in a stack with no such runs, that queue has one message more than it can train.
    assert world.with_messages() == ["first", "cpu", "a", "b"]


def test_a_higher_priority_takes_the_room_from_a_run_that_has_not_begun(world):
    world.submit("normal", "T4:2")
    world.passes()
    world.submit("high", "T4:4", priority="high")
    world.passes()
    assert world.with_messages() == ["high"]


def test_a_run_gets_the_first_of_its_sizes_that_has_room_and_keeps_it(world):
    for run in "ab":
        world.submit(run, "A100:1", "T4:2")
    world.passes()
    assert [world.size_of(run) for run in "ab"] == ["A100:1", "T4:2"]
    world.begin("a", "a100")
    world.begin("b")
    world.end("a")
    world.end("b", "evicted")
    assert world.size_of("b") == "T4:2"


@pytest.mark.parametrize(
    ("nodes", "node", "size"), [(1, None, "T4:2"), (2, None, "T4:2"), (1, "came", "A100:1")]
)
def test_a_run_tries_its_next_size_only_if_no_node_comes(clock, nodes, node, size):
    world = World(clock, POOLS | {"a100": {"vmSize": ONE_A100, "maxNodes": 2}})
    world.submit("run", "A100:1", "T4:2", nodes=nodes)
    world.passes()
    made = {"name": "pod", "uid": "pod", "creationTimestamp": str(now())}
    pod = {"metadata": made, "spec": {"nodeName": node}, "status": {"phase": "Pending"}}
    world.cluster.jobs = lambda: {"spare-lane-1": [Job({"metadata": made}, [pod])]}
    world.cluster.warnings = world.cluster.gpu_nodes = list
    world.cluster.remove_job = lambda name: None
    world.clock.advance(31 * 60)
    world.passes(3)
    assert world.size_of("run") == size


def test_max_parallel_counts_the_runs_of_all_shapes(clock):
    world = World(clock, queues={"queue": QUEUES["queue"] | {"maxParallel": 2}})
    for run, sizes in (("a", ["T4:1"]), ("b", []), ("c", ["0"])):
        world.submit(run, *sizes)
    world.passes()
    assert world.with_messages() == ["a", "b"]


def test_without_a_spare_lane_a_run_waits_in_plain_sight_and_gets_the_next(clock):
    world = World(clock, spares=1)
    for run, size in (("first", "T4:1"), ("other", "0"), ("later", "T4:1")):
        world.submit(run, size)
        world.passes()
    assert world.with_messages() == ["first"]
    assert world.phase("other").name == "waiting-for-lane"
    world.begin("first")
    world.end("first")
    assert world.with_messages() == ["other"]


def test_a_group_gets_a_message_for_each_node_once_all_fit(world):
    world.submit("small", "T4:1")
    world.submit("group", "T4:2", nodes=2)
    world.passes()
    assert world.with_messages() == ["small"]
    world.begin("small")
    world.end("small")
    binding = tickets.binding_of(world.runs.read("group"), "main")
    assert [each.run for each in world.sent[binding.name]].count("group") == 2


def test_a_deadline_gets_an_on_demand_lane_of_the_same_shape(world):
    world.submit("run", "T4:2", image=IMAGE, deadline="10h", expected_runtime="9h")
    world.passes()
    bound = {each.lane: each for each in world.cluster.bound().values()}
    assert bound["main"].shape == bound["on-demand"].shape
    assert "'values': ['steady']" in str(world.cluster.items[bound["on-demand"].name])
    assert [each.run for each in world.sent[bound["on-demand"].name]] == ["run"]


def test_deadlines_of_different_shapes_plan_for_the_on_demand_gpus_that_they_share(clock):
    def capacity_of_the_first(*others):
        world = World(clock, spares=4)
        world.submit("first", "T4:4", deadline="21h", expected_runtime="10h")
        for size in others:
            world.submit("second", size, deadline="22h", expected_runtime="10h")
        world.passes()
        return world.runs.read("first").capacity

    assert (capacity_of_the_first(), capacity_of_the_first("T4:3")) == ("spot", "both")


def test_groups_that_wait_for_room_with_their_deadlines_are_not_sent_again_and_again(world):
    for run in "abc":
        world.submit(run, "T4:2", nodes=2, deadline="10h", expected_runtime="9h")
    world.passes(4)
    sent = sum(map(len, world.sent.values()))
    world.passes(4)
    assert sum(map(len, world.sent.values())) == sent


def test_a_run_with_a_deadline_keeps_its_lanes_while_it_waits_for_room(world):
    world.submit("small", "T4:1")
    world.passes()
    world.begin("small")
    world.submit("due", "T4:4", deadline="30h", expected_runtime="10h")
    for run, size in (("cpu", "0"), ("a100", "A100:1")):
        world.submit(run, size)
    world.passes()
    assert world.with_messages() == ["small"]


def test_a_shape_with_deadlines_gives_its_lanes_up_in_turn_too(clock):
    world = World(clock, spares=2)
    due = {"deadline": "10h", "expected_runtime": "9h"}
    world.submit("first", "T4:1", **due)
    world.passes()
    world.begin("first")
    world.submit("other", "0")
    world.submit("later", "T4:1")
    world.passes()
    assert world.with_messages() == ["first"]


def test_a_full_pool_does_not_keep_a_run_from_its_other_pools(world):
    for run in ("first", "second"):
        world.submit(run, "A100:1")
    world.submit("plain")
    world.passes()
    assert world.with_messages() == ["first", "plain"]


def test_a_group_that_needs_several_zones_gets_them(clock):
    pools = {"a100": {"vmSize": ONE_A100, "maxNodes": 2, "spreadZones": [1, 2, 3]}}
    world = World(clock, pools, {"queue": {"pools": ["a100"], "maxParallel": 6}})
    world.submit("group", "A100:1", nodes=4)
    world.passes()
    assert world.with_messages() == ["group"]


def test_a_run_that_takes_most_of_a_nodes_memory_leaves_no_room_beside_it(clock):
    world = World(clock, queues={"queue": {"pools": ["t4"], "memory": "300Gi"}})
    world.submit("plain")
    world.submit("shaped", "T4:2")
    world.passes()
    assert world.with_messages() == ["plain"]


def test_a_count_outlasts_the_removal_of_one_of_the_models_that_gave_it(world):
    world.submit("run", "1", queue="only-t4")
    world.passes()
    assert world.with_messages() == ["run"]


def test_an_image_that_works_for_one_run_fails_no_other(world):
    for run in "ab":
        world.submit(run, "T4:2", image=IMAGE)
    world.passes()
    world.begin("a")
    auto_pause(world.lane_of("b"), blames_the_image=True)
    world.passes()
    assert world.with_messages() == ["a", "b"]


def auto_pause(scaled_job, **fields):
    pause = AutoPause(cause="not found", generation=1, since=now(), seconds=600, **fields)
    scaled_job["metadata"]["annotations"] |= {PAUSED: "true", AUTO_PAUSE: pause.model_dump_json()}


def test_a_bad_image_fails_the_runs_that_have_it_and_holds_up_nobody(world):
    for run in ("bad", "held"):
        world.submit(run, "T4:4", image=IMAGE)
    world.submit("other", "T4:4")
    world.passes()
    auto_pause(world.lane_of("bad"), blames_the_image=True)
    world.passes(3)
    failed = [world.runs.read(run) for run in ("bad", "held")]
    assert {(run.state, run.code) for run in failed} == {("failed", "image-unusable")}
    assert f"in its image {IMAGE}: not found" in failed[0].reason
    assert world.with_messages() == ["other"]
    assert len(world.cluster.bound()) == 1


@pytest.mark.parametrize("has_trained", [True, False])
def test_a_run_only_waits_if_its_image_has_worked_or_is_not_to_blame(world, has_trained):
    world.submit("run", "T4:4", image=IMAGE)
    world.passes()
    if has_trained:
        world.begin("run")
        world.end("run", "evicted")
    auto_pause(world.lane_of("run"), blames_the_image=has_trained)
    world.submit("other", "T4:4")
    world.passes()
    assert world.with_messages() == ["run", "other"]
    assert "its lane is paused until" in world.phase("run").text


def test_bound_lanes_follow_their_queues_pause_and_its_changes(world):
    world.submit("run", "T4:1")
    world.passes()
    own = world.cluster.items["queue"]
    own["metadata"]["annotations"][PAUSED] = "true"
    own["spec"]["jobTargetRef"]["template"]["spec"]["containers"][0]["image"] = "upgraded"
    world.submit("new", "0")
    world.passes()
    assert world.with_messages() == ["run"]
    assert world.pod_of("run")["containers"][0]["image"] == "upgraded"
    assert PAUSED in world.lane_of("run")["metadata"]["annotations"]
    del own["metadata"]["annotations"][PAUSED]
    world.passes()
    assert world.with_messages() == ["run", "new"]
    assert PAUSED not in world.lane_of("run")["metadata"]["annotations"]


def test_a_run_whose_size_the_stack_has_lost_says_so_and_blocks_nobody(world):
    world.submit("run", "H100:1")
    world.submit("other", "T4:4")
    world.passes()
    assert world.with_messages() == ["other"]
    assert "no longer has nodes for H100:1" in world.phase("run").text


def test_a_typed_message_cannot_put_a_run_into_its_queues_own_lane(world):
    world.submit("run", "T4:2")
    assert tickets.is_void(world.runs.read("run"), "main", RunMessage(run="run"))
