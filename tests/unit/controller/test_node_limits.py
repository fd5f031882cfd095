"""Pools that workers could overfill get surge nodes, and still train on at most `maxNodes`."""

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from spotwake.labels import SURPLUS_TAINT
from support.node_world import NodeWorld
from support.shapes import FOUR_T4, ONE_A100

EITHER = {"q": {"pools": ["a", "b"]}}
REGULAR = {"priority": "Regular"}


def world_of(queues=EITHER, choose=min, **pools):
    pools = {"a": {}, "b": {}} | pools
    return NodeWorld({k: {"vmSize": ONE_A100, **v} for k, v in pools.items()}, queues, choose)


def filled(runs, *queues, **pools):
    world = world_of(*queues, **pools)
    for queue, count in runs.items():
        world.submit(queue, count)
    world.settle()
    return world


def test_a_burst_fills_both_pools_side_by_side_and_no_surge_node():
    world = world_of(a={"maxNodes": 2})
    world.submit("q", 5)
    world.step()
    assert world.paid() == ["a", "a", "b"]
    world.settle(30)
    assert world.paid() == world.training() == ["a", "a", "b"]


def test_a_worker_that_has_room_everywhere_asks_for_itself_as_soon_as_ever():
    world = world_of()
    world.submit("q")
    world.step()
    assert (world.workers[0].delay, world.placeholders) == (30, {})


def test_a_node_that_has_lost_a_gpu_does_not_keep_a_whole_one_out_of_its_pool():
    four = {"vmSize": FOUR_T4}
    world = world_of({"q": {"pools": ["a", "b"], "gpus": 4}}, a=four, b=four)
    world.nodes[world.boot("a")]["status"]["allocatable"]["nvidia.com/gpu"] = 3
    world.settle(70)
    world.submit("q", 2)
    world.settle(30)
    assert world.training() == ["a", "b"]


SHARED = {"q": {"pools": ["a"]}, "other": {"pools": ["a"]}}
FULL = {
    "the first of two pools": ("a", EITHER, {}),
    "the second of two pools": ("b", EITHER, {}),
    "smaller than maxParallel": ("a", {"q": {"pools": ["a"], "maxParallel": 3}}, {}),
    "shared, beside a Regular one": ("a", dict.fromkeys(SHARED, EITHER["q"]), {"b": REGULAR}),
    "shared and spread": (
        "az1",
        SHARED | {"q": {"pools": ["a"], "maxParallel": 9}},
        {"a": {"spreadZones": [1], "maxNodes": 2}},
    ),
}


@pytest.mark.parametrize(("pool", "queues", "pools"), FULL.values(), ids=FULL)
def test_a_full_pool_asks_for_the_replacement_in_the_first_pass(pool, queues, pools):
    world = filled(dict.fromkeys(queues, 9), queues, **pools)
    before = world.training()
    world.evict(next(node for node in world.nodes if world.pool_of(node) == pool))
    world.step()
    assert world.coming == [pool]
    world.settle()
    assert world.paid() == world.training() == before


@pytest.mark.parametrize("tells_of_backoffs", [True, False])
def test_in_a_shortage_runs_fall_back_in_order_and_overfill_nothing(tells_of_backoffs):
    world = world_of({"q": {"pools": ["a", "b", "c"]}}, c=REGULAR | {"maxNodes": 4})
    world.short, world.tells_of_backoffs = {"a"}, tells_of_backoffs
    world.submit("q", 2)
    world.settle()
    assert world.paid() == world.training() == ["b", "c"]


THREE = {"q": {"pools": ["a", "b", "c"]}}
TWO_ZONES = {"spreadZones": [1, 2]}


@pytest.mark.parametrize(
    ("queues", "pools", "order"),
    [
        (THREE, {"c": REGULAR}, ["a", "b", "c"]),
        (THREE, {name: {"surgeNodes": 0} for name in "abc"}, ["a", "b", "c"]),
        (EITHER, {"a": TWO_ZONES, "b": REGULAR}, ["az1", "az2", "b"]),
        (EITHER, {"a": {"spareNodes": 1}, "b": REGULAR}, ["a", "asb", "b"]),
    ],
)
def test_pools_whose_scale_ups_time_out_are_all_tried_in_turn(queues, pools, order):
    world = world_of(queues, lambda options: min(options, key=order.index), **pools)
    world.submit("q")
    world.wait()
    for pool in 2 * order:
        assert world.coming == [pool]
        world.time_out()


def fill_the_last_pool_and_submit(world, *earlier):
    """One run falls back past the earlier pools, and a second then asks for a node."""
    world.short = set(earlier)
    world.submit("q")
    world.settle()
    world.short = set()
    world.submit("q")
    world.wait()


def test_a_failed_pool_is_tried_again_while_the_later_one_is_full():
    world = world_of({"q": EITHER["q"] | {"maxParallel": 2}}, b=REGULAR)
    fill_the_last_pool_and_submit(world, "a")
    assert [world.time_out() for _ in range(3)] == ["a", "a", "a"]


def test_the_next_run_begins_with_the_best_pool_though_it_has_failed_an_earlier_one():
    world = world_of(THREE, b={"maxNodes": 2}, c=REGULAR)
    world.submit("q")
    world.wait()
    world.time_out()
    world.settle()
    world.submit("q")
    world.settle()
    assert world.training() == ["a", "b"]


def waiting_after_a_failure(runs):
    """Pool a has failed these runs, and the autoscaler has not tried b."""
    world = world_of(EITHER, a={"maxNodes": runs}, b=REGULAR)
    world.tells_of_backoffs, world.short = False, {"a", "b"}
    world.submit("q", runs)
    world.settle()
    world.last_backed_off = {"a": world.at}
    world.step()
    return world


def test_a_failed_pool_is_tried_again_if_the_autoscaler_never_tries_the_later_one():
    world = waiting_after_a_failure(1)
    world.short = {"b"}
    world.settle(passes=6)
    assert world.paid() == []
    world.settle()
    assert world.training() == ["a"]


def test_a_failed_pool_comes_first_again_once_it_has_given_a_node():
    world = waiting_after_a_failure(2)
    world.boot("a")
    world.short = set()
    world.settle()
    assert world.training() == ["a", "a"]


def test_a_failed_pool_stays_passed_over_though_one_of_its_nodes_goes_down():
    world = waiting_after_a_failure(1)
    world.evict(node := world.boot("a"))
    world.nodes[node]["status"]["conditions"][0]["status"] = "Unknown"
    world.short = set()
    world.settle()
    assert world.training() == ["b"]


def test_no_further_node_is_asked_for_in_place_of_one_that_boots_in_a_failed_pool():
    world = world_of(a={"maxNodes": 2}, b=REGULAR | {"maxNodes": 2})
    world.submit("q", 2)
    world.wait()
    world.time_out()
    world.settle()
    assert world.paid() == world.training() == ["a", "b"]


def test_a_standby_takes_a_replacement_before_a_regular_pool_does():
    world = world_of(a={"maxNodes": 4, "spareNodes": 1, "surgeNodes": 0}, b=REGULAR)
    order = world.stack.queues["q"].pools
    world.choose = lambda options: min(options, key=lambda each: order.index(each.split("-")[0]))
    world.submit("q", 4)
    world.settle()
    for node in list(world.nodes)[:2]:
        world.evict(node)
    world.settle()
    assert world.training() == ["a", "a", "a", "asb"]


def test_a_full_pool_does_not_keep_the_others_from_their_turns():
    world = world_of({"q": {"pools": list("abcd")}}, c={}, d={})
    fill_the_last_pool_and_submit(world, "a", "b", "c")
    assert [world.time_out() for _ in range(6)] == 2 * list("abc")


def test_a_queue_with_a_choice_asks_elsewhere_than_in_anothers_only_pool():
    world = world_of(SHARED | EITHER)
    for queue in SHARED:
        world.submit(queue)
    world.step()
    assert world.paid() == ["a", "b"]


@pytest.mark.parametrize(
    ("queue", "nodes"), [({}, 2), ({"memory": "120Gi"}, 2), ({"memory": "150Gi"}, 3)]
)
def test_workers_that_share_nodes_get_as_many_as_they_fill_at_once(queue, nodes):
    pool = {"vmSize": FOUR_T4, "maxNodes": 2}
    world = world_of({"q": EITHER["q"] | queue}, a=pool, b=pool)
    world.submit("q", 5)
    world.step()
    assert len(world.coming) == nodes
    world.settle()
    assert len(world.paid()) == nodes and all(each.node for each in world.workers)


def test_queues_whose_workers_fit_on_one_node_bring_only_one():
    world = world_of(
        {name: {"pools": ["a"]} for name in "qrs"}, a={"vmSize": FOUR_T4, "maxNodes": 3}
    )
    for queue in "qqrs":
        world.submit(queue)
    world.settle()
    assert world.paid() == ["a"] and all(each.node for each in world.workers)


def test_a_queue_falls_back_and_does_not_wait_to_share_a_node_that_is_refused():
    world = world_of(SHARED | EITHER, a={"vmSize": FOUR_T4}, b=REGULAR)
    world.short = {"a"}
    for queue in SHARED:
        world.submit(queue)
    world.settle()
    assert world.training() == ["b"]


def test_pools_boot_side_by_side_behind_one_that_has_no_surge_nodes():
    world = world_of({"q": {"pools": ["a", "b", "c"]}}, a={"surgeNodes": 0}, c={})
    world.submit("q", 3)
    world.step()
    assert world.paid() == ["a", "b", "c"]


def test_a_placeholder_starts_only_once_the_one_that_it_follows_has_gone():
    world = world_of(a={"maxNodes": 3})
    world.submit("q", 4)
    world.step()
    before = set(world.placeholders)
    world.step(boots=1)
    assert set(world.placeholders) < before
    world.step()
    assert set(world.placeholders) - before and world.paid() == ["a", "a", "a", "b"]


def test_an_idle_node_of_a_full_pool_takes_no_worker_until_a_notice():
    world = filled({"q": 1})
    (busy,) = world.nodes
    idle = world.boot("a")
    world.submit("q")
    world.settle()
    assert world.training() == ["a", "b"] and world.has(idle, SURPLUS_TAINT)
    world.evict(busy)
    world.step()
    assert idle in {each.node for each in world.workers} and not world.coming


def test_the_next_run_gets_the_node_that_was_open_and_the_surplus_one_stays_shut():
    world = world_of()
    older, newer = world.boot("a"), world.boot("a")
    world.nodes[older]["spec"]["taints"].append({"key": SURPLUS_TAINT})
    world.step()
    assert [world.has(node, SURPLUS_TAINT) for node in (older, newer)] == [True, False]


def test_without_the_controller_a_worker_that_was_put_off_asks_within_two_minutes():
    world = world_of()
    world.short = {"a", "b"}
    world.submit("q", 2)
    world.settle(30)
    world.short, world.placeholders = set(), {}
    for _ in range(10):
        world.step(controller=False)
    assert len(world.coming) == 2


POOL = st.fixed_dictionaries(
    {"vmSize": st.sampled_from([ONE_A100, FOUR_T4]), "maxNodes": st.integers(1, 3)}
)
QUEUE = st.fixed_dictionaries(
    {"pools": st.sampled_from([["a"], ["b"], ["a", "b"], ["b", "c"], ["a", "b", "c"]])},
    optional={"maxParallel": st.integers(1, 8)},
)
EVENTS = st.sampled_from(
    ["submit", "submit", "end", "evict", "boot", "wait", "idle", "short", "time out"]
)


@seed(1)
@settings(max_examples=150, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(dict.fromkeys("abc", POOL)),
    st.fixed_dictionaries({"q": QUEUE, "other": QUEUE}),
    st.lists(EVENTS, min_size=10, max_size=30),
    st.randoms(use_true_random=True),
)
def test_no_order_of_events_overfills_a_pool_or_strands_a_worker(pools, queues, events, random):
    world = NodeWorld({k: v | {"surgeNodes": 40} for k, v in pools.items()}, queues, random.choice)
    limited = {name: pool.node_limit for name, pool in world.stack.pools.items() if pool.node_limit}
    has_idled = False
    for event in events:
        placed = [each for each in world.workers if each.node]
        if event == "submit":
            world.submit(random.choice(list(queues)), random.randint(1, 5))
        elif event == "end" and placed:
            world.end(random.choice(placed))
        elif event == "evict" and placed:
            world.evict(random.choice(placed).node)
        elif event == "idle":
            has_idled = world.boot(random.choice("abc"))
        elif event == "time out" and world.coming:
            world.time_out()
        elif event == "short":
            world.short = set(random.sample("abc", random.randint(0, 2)))
        for _ in range(5 if event == "wait" else 1):
            world.step(boots=int(event == "boot"))
        for name, most in limited.items():
            assert world.training().count(name) <= most
            assert has_idled or world.paid().count(name) <= most
    world.short = set()
    world.settle()
    for worker in (each for each in world.workers if not each.node):
        for name in queues[worker.lane]["pools"]:
            assert world.training().count(name) >= pools[name]["maxNodes"]
