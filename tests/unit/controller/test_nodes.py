"""These tests check when the controller asks for a node ahead of a worker, and lifts a taint."""

from datetime import timedelta

import pytest

from spotwake.labels import (
    BAD_GPU_TAINT,
    EVICTION_TAINT,
    PAUSED,
    POOL_LABEL,
    SCALE_UP_DELAY,
    SPARE_LABEL,
    SURPLUS_TAINT,
)
from spotwake.model.connection import PoolOffer
from spotwake.model.run import now
from spotwake_controller.observing.quotas import QuotaTracker
from spotwake_controller.policies import decide_for_nodes
from spotwake_controller.policies.actions import (
    EndPod,
    LiftTaint,
    MarkSurplus,
    RemoveJob,
    SetScaleUpDelay,
    StartPlaceholder,
)
from spotwake_controller.views.lane import Job, LaneView
from spotwake_controller.views.nodes import NodesView
from support.memory_blobs import a_worker

AT = now()
IMAGE, LISTED = "trainer:2", "docker.io/library/trainer:2"
SPEC = {"containers": [{"image": IMAGE, "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}


def ago(seconds):
    return (AT - timedelta(seconds=seconds)).isoformat()


def node(name, up=True, images=(LISTED,), taint=None, ready_for=3600, pool="gpu", gpus=1):
    ready = {"type": "Ready", "status": str(up), "lastTransitionTime": ago(ready_for)}
    return {
        "metadata": {"name": name, "labels": {POOL_LABEL: pool}},
        "spec": {"taints": [taint] if taint else []},
        "status": {
            "conditions": [ready],
            "images": [{"names": list(images)}],
            "allocatable": {"nvidia.com/gpu": str(gpus)},
        },
    }


def tainted(effect="NoSchedule", age=1, key=EVICTION_TAINT):
    return {"key": key, "effect": effect, "timeAdded": ago(age)}


def pod(place, phase=None, age=5, state=None, delay=30):
    metadata = {"name": f"on-{place}", "uid": f"on-{place}", "creationTimestamp": ago(age)}
    metadata["annotations"] = {SCALE_UP_DELAY: f"{delay}s"}
    status = {"phase": phase or ("Running" if place else "Pending")}
    status["containerStatuses"] = [{"state": state or {}}]
    spec = SPEC | ({"nodeName": place} if place else {})
    return {"metadata": metadata, "spec": spec, "status": status}


def placeholder(wanted, *pods, ended=None):
    labels = {SPARE_LABEL: wanted.pools[0]} if wanted.warms_a_spare else {}
    raw = {
        "metadata": {"name": wanted.job, "labels": labels},
        "spec": {"template": {"spec": {"containers": [{"image": wanted.image}]}}},
        "status": {"conditions": [{"type": ended, "status": "True"}] if ended else []},
    }
    return Job(raw, list(pods))


def decided(*nodes, on=("a",), runs=None, paused=False, pool=(), waited=5, delay=30, **seen):
    """`on` has the node of each worker, or None for one that waits."""
    scaled_job = {
        "metadata": {"annotations": {PAUSED: "true"} if paused else {}},
        "spec": {"maxReplicaCount": 4, "jobTargetRef": {"template": {"spec": SPEC}}},
    }
    lane = LaneView(
        at=AT,
        watching_since=AT,
        scaled_job=scaled_job,
        pools=["gpu"],
        jobs=[
            Job({"metadata": {"name": f"for-{place}"}}, [pod(place, age=waited, delay=delay)])
            for place in on
        ],
        seats={f"on-{place}": a_worker(node=place) for place in on if place},
        expected_messages=len(on) if runs is None else runs,
    )
    offer = PoolOffer(**{"vm_size": "", "spot": True, "gpus": 1, "max_count": 8, **dict(pool)})
    pools = {
        "gpu": offer.model_copy(update={"group": "gpu"}),
        "other": offer.model_copy(update={"group": "other"}),
    }
    by_name = {each["metadata"]["name"]: each for each in nodes}
    view = NodesView(at=AT, pools=pools, nodes=by_name, lanes={"queue": lane}, **seen)
    return decide_for_nodes(view)


def with_spares(*nodes, count=1, **seen):
    return decided(node("a"), *nodes, pool={"spare_nodes": count, **seen.pop("pool", {})}, **seen)


DOOMED, WARNED = node("a", taint=tainted()), node("a", taint=tainted("PreferNoSchedule"))


def test_a_notice_asks_once_for_a_node_with_room_while_the_worker_still_saves():
    (asked,) = decided(
        DOOMED, node("busy"), node("idle"), node("parked", up=False), on=["a", "busy"]
    )
    assert (asked.image, asked.pools, asked.avoid) == (IMAGE, ("gpu",), ("a", "busy"))
    assert decided(DOOMED, placeholders=[placeholder(asked, pod(None))]) == []
    assert decided(DOOMED, placeholders=[placeholder(asked, ended="Complete")]) == []


def test_a_node_with_a_free_gpu_serves_as_the_replacement():
    (asked,) = decided(DOOMED, node("b", gpus=2), on=["a", "b"], pool={"gpus": 2})
    assert asked.avoid == ("a",)


def test_a_replacement_is_asked_for_after_a_drain_has_deleted_the_workers_pod():
    assert len(decided(DOOMED, on=[], runs=1)) == 1


@pytest.mark.parametrize("seen", [{"runs": 0}, {"paused": True}, {"on": ["b"]}])
def test_no_replacement_is_asked_for_or_kept_that_no_run_needs(seen):
    (asked,) = decided(DOOMED)
    assert decided(DOOMED, node("b"), **seen) == []
    (removal,) = decided(DOOMED, node("b"), placeholders=[placeholder(asked, pod(None))], **seen)
    assert isinstance(removal, RemoveJob)


def test_each_evicted_run_gets_one_node_however_many_dead_ones_are_still_listed():
    dead = node("dead", up=False, taint=tainted(age=100))
    assert [each.why for each in decided(dead, DOOMED)] == ["a is being evicted"]
    assert len(decided(dead, DOOMED, node("b", taint=tainted()), on=["a", "b"])) == 2


def test_the_early_warning_starts_a_parked_node_and_never_a_new_one():
    assert decided(WARNED) == []
    (asked,) = decided(WARNED, node("parked", up=False))
    assert asked.avoid == ("a",)
    assert decided(WARNED, node("parked", up=False), on=[]) == []


def test_a_spare_is_warmed_only_in_a_pool_where_a_run_trains_and_none_waits():
    (asked,) = with_spares()
    assert asked == StartPlaceholder(asked.job, IMAGE, ("gpu",), ("a",), asked.why, True)
    assert with_spares(on=[]) == with_spares(on=["a", None]) == with_spares(paused=True) == []
    assert with_spares(pool={"max_count": 1}) == decided(node("a")) == []


@pytest.mark.parametrize(
    ("others", "avoided"),
    [
        ([node("b", up=False)], None),
        ([node("b")], None),
        ([node("b", up=False, images=["<none>@<none>", "docker.io/library/trainer:1"])], ("a",)),
        ([node("b", images=[])], ("a",)),
        ([node("b", up=False, images=[]), node("c", up=False)], ("a",)),
        ([node("b", up=False, taint=tainted(age=600))], ("a",)),
        ([node("b", taint=tainted(key=BAD_GPU_TAINT))], ("a", "b")),
    ],
)
def test_the_node_that_would_come_next_must_be_sound_and_have_the_present_image(others, avoided):
    asked = [each.avoid for each in with_spares(*others) if each.warms_a_spare]
    assert asked == ([avoided] if avoided else [])


def test_a_backlog_that_has_no_room_in_the_pool_does_not_hold_off_its_spare():
    def warms(**pool):
        actions = with_spares(on=["a", None], delay=90, pool=pool)
        return any(each.warms_a_spare for each in actions if isinstance(each, StartPlaceholder))

    assert warms(node_limit=1)
    assert not warms(node_limit=2) and not warms(node_limit=1, gpus=0)


def test_a_placeholder_that_has_had_a_node_does_not_block_a_lane_that_lacks_the_same_node_again():
    crowded = {"on": [None, None], "delay": 90, "pool": {"node_limit": 1}}
    (asked,) = decided(**crowded)
    for spent in (placeholder(asked, ended="Complete"), placeholder(asked, pod("dead", "Pending"))):
        (removal,) = decided(**crowded, placeholders=[spent])
        assert (type(removal), removal.job) == (RemoveJob, asked.job)


@pytest.mark.parametrize(
    ("idle", "is_asked_for"),
    [
        ({}, False),
        ({"gpus": 0, "ready_for": 60}, False),
        ({"gpus": 0}, True),
        ({"taint": tainted(key="node.kubernetes.io/disk-pressure")}, True),
    ],
)
def test_workers_that_are_put_off_do_not_wait_for_a_node_that_cannot_take_them(idle, is_asked_for):
    actions = decided(node("b", **idle), on=[None, None], delay=90, pool={"node_limit": 1})
    assert [each.avoid for each in actions] == [("b",)] * is_asked_for


def test_a_full_pools_parked_node_is_shut_to_workers_only_while_it_may_be_starting():
    full, marked = {"node_limit": 1}, tainted(key=SURPLUS_TAINT)
    assert with_spares(node("b", up=False, taint=marked), pool=full) == [
        LiftTaint("b", SURPLUS_TAINT)
    ]
    cold = node("b", up=False, images=[])
    (asked,) = with_spares(cold, pool=full)
    waiting = [placeholder(asked, pod(None))]
    assert with_spares(cold, pool=full, placeholders=waiting) == [MarkSurplus("b")]


def test_a_node_that_outlives_its_notice_is_shut_before_its_taint_is_lifted():
    survivor, leases = node("b", taint=tainted(age=200)), {"b": AT}
    actions = decided(node("a"), survivor, pool={"node_limit": 1}, leases=leases)
    assert actions == [MarkSurplus("b"), LiftTaint("b", EVICTION_TAINT)]


def test_a_second_spare_is_reached_past_the_first():
    (first,) = with_spares(node("b", up=False), count=2)
    done = [placeholder(first, ended="Complete")]
    (second,) = with_spares(node("b"), count=2, placeholders=done)
    assert (first.avoid, second.avoid) == (("a",), ("a", "b"))


def test_a_used_spare_is_refilled_but_a_step_that_did_not_help_is_not_repeated():
    (asked,) = with_spares()
    done = [placeholder(asked, ended="Complete")]
    assert with_spares(placeholders=done) == []
    assert len(decided(node("b"), on=["b"], pool={"spare_nodes": 1}, placeholders=done)) == 1


def test_warming_gives_up_at_the_first_failed_scale_up_and_then_rests():
    (asked,) = with_spares()
    waiting = [placeholder(asked, pod(None))]
    assert with_spares(placeholders=waiting) == []
    said = {"involvedObject": {"uid": "on-None"}, "message": "1 in backoff after failed scale-up"}
    (given_up,) = with_spares(placeholders=waiting, declined_scale_ups=[said])
    assert isinstance(given_up, EndPod)
    failed = [placeholder(asked, ended="Failed")]
    assert with_spares(node("b"), on=["a", "b"], placeholders=failed) == []


def test_warming_asks_for_no_new_node_that_the_quota_may_refuse():
    dead, cold = node("dead", up=False, taint=tainted(age=100)), node("b", up=False, images=[])
    assert with_spares(dead) == with_spares(at_their_quota={"gpu"}) == []
    (asked,) = with_spares(dead, cold, at_their_quota={"gpu"})
    assert asked.warms_a_spare


def test_at_the_quota_nothing_asks_for_a_node_until_the_evicted_one_has_gone():
    full = {"on": [None], "waited": 15, "at_their_quota": {"gpu"}}
    assert decided(DOOMED, **full) == [SetScaleUpDelay("on-None", 105)]
    assert decided(DOOMED, **full, delay=105) == decided(**full) == []
    assert decided(**full, delay=105) == [SetScaleUpDelay("on-None", 30)]
    assert decided(DOOMED, **full | {"on": ["a"]}) == []


@pytest.mark.parametrize(
    "nodes",
    [[DOOMED, node("parked", up=False)], [node("a", up=False, taint=tainted(age=600))]],
    ids=["a parked node needs no more quota", "an evicted node that stays is not waited for"],
)
def test_the_quota_holds_up_no_replacement_that_could_come(nodes):
    (asked,) = decided(*nodes, on=[None], waited=15, at_their_quota={"gpu"})
    assert isinstance(asked, StartPlaceholder)


def test_a_quota_is_learned_from_a_refusal_and_forgotten_once_outgrown_or_old():
    def full(count, cause="", hours=0):
        nodes = [node(str(number), pool="z1") for number in range(count)]
        return tracker.full_pools(nodes, {"z2": cause}, AT + timedelta(hours=hours))

    zone, refused = PoolOffer(vm_size="", spot=True, gpus=1, group="gpu"), "exceeding Quota"
    tracker = QuotaTracker({"z1": zone, "z2": zone})
    assert full(1, "timeout: Scale-up timed out") == set()
    assert full(1, refused) == {"z1", "z2"}
    assert (full(0, refused), full(0), full(1, hours=23)) == (set(), set(), {"z1", "z2"})
    assert full(1, hours=25) == set()
    assert (full(1, refused), full(2), full(1)) == ({"z1", "z2"}, set(), set())


def test_warming_keeps_no_node_for_a_missing_image_and_asks_for_none_after_the_last_run():
    (asked,) = with_spares()
    stuck = pod("b", "Pending", age=601, state={"waiting": {"reason": "ImagePullBackOff"}})
    (given_up,) = with_spares(placeholders=[placeholder(asked, stuck)])
    (removal,) = with_spares(on=[], placeholders=[placeholder(asked, pod(None))])
    assert (type(given_up), type(removal)) == (EndPod, RemoveJob)


@pytest.mark.parametrize(
    ("taint", "seen", "heard_ago", "is_lifted"),
    [
        (tainted(age=20), {}, 0, False),
        (tainted(age=200), {}, 170, False),
        (tainted(age=200), {}, 0, True),
        (tainted(age=100), {"ready_for": 5}, 0, True),
        (tainted(age=100), {"ready_for": 5, "up": False}, 70, False),
        (tainted("PreferNoSchedule", age=1700), {}, 0, False),
        (tainted("PreferNoSchedule", age=1900), {}, 0, True),
        (tainted(age=3000, key=BAD_GPU_TAINT), {}, 0, False),
        (tainted(age=3000, key=BAD_GPU_TAINT), {"ready_for": 5}, 0, True),
    ],
)
def test_a_taint_is_lifted_once_its_node_has_restarted_or_outlived_the_eviction(
    taint, seen, heard_ago, is_lifted
):
    leases = {"a": AT - timedelta(seconds=heard_ago)}
    actions = decided(node("a", taint=taint, **seen), on=[], leases=leases)
    assert actions == ([LiftTaint("a", taint["key"])] if is_lifted else [])
