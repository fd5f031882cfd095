"""This policy asks for a node as soon as a worker has heard that its own will be evicted.

The next worker's pod asks too, but only after the last save and a delay of the autoscaler's.
"""

from collections.abc import Iterator

from spotwake.cluster import objects
from spotwake.labels import EVICTION_TAINT
from spotwake_controller.policies.actions import StartPlaceholder
from spotwake_controller.policies.nodes import limits
from spotwake_controller.policies.nodes.names import job_name
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import NodesView


def wanted(view: NodesView) -> Iterator[StartPlaceholder]:
    lanes = {
        name: lane
        for name, lane in view.lanes.items()
        if not (objects.is_paused(lane.scaled_job) or view.waits_for_quota(lane))
    }
    lacks = {name: view.lack_of_nodes(lane) for name, lane in lanes.items()}
    lacks |= dict.fromkeys(limits.steered_lanes(view), 0)  # whose nodes `limits` asks for
    for node in _tainted(view, "NoSchedule"):
        short = [
            name for name in lanes if lacks[name] > 0 and view.pool_of(node) in lanes[name].pools
        ]
        # A drain deletes the worker's pod, and then nothing says which lane the node has served.
        if name := max(short, key=lambda name: _has_had(lanes[name], node), default=None):
            lacks[name] -= 1
            yield _placeholder(node, lanes[name], lanes[name].pools, "is being evicted", view)
    # An early warning may bring no eviction, so it only starts a node that the pool has already.
    unused = {pool: len(view.unused(pool)) for pool in view.pools}
    for node in _tainted(view, "PreferNoSchedule"):
        pool = view.pool_of(node)
        there = (e for e in lanes.values() if any(s.node == node for s in e.seats.values()))
        if unused[pool] and (lane := next(there, None)):
            unused[pool] -= 1
            yield _placeholder(node, lane, [pool], "may be evicted soon", view)


def _tainted(view: NodesView, effect: str) -> list[str]:
    """Return the nodes whose eviction taint has this effect, the newest taint first."""
    taints = {name: objects.taint(node, EVICTION_TAINT) for name, node in view.nodes.items()}
    found = (name for name, taint in taints.items() if taint.get("effect") == effect)
    return sorted(found, key=lambda name: taints[name].get("timeAdded", ""), reverse=True)


def _has_had(lane: LaneView, node: str) -> bool:
    return any(pod["spec"].get("nodeName") == node for job in lane.jobs for pod in job.pods)


def _placeholder(
    node: str, lane: LaneView, pools: list[str], fate: str, view: NodesView
) -> StartPlaceholder:
    up = (each for each in view.nodes if view.pool_of(each) in pools and view.is_up(each))
    avoid = sorted(each for each in up if not _has_room(each, lane, view))
    taint = objects.taint(view.nodes[node], EVICTION_TAINT)
    job = job_name("replacement", node, taint["effect"], taint.get("timeAdded"))
    return StartPlaceholder(job, lane.image, tuple(pools), tuple(avoid), f"{node} {fate}")


def _has_room(node: str, lane: LaneView, view: NodesView) -> bool:
    """Return whether one more of the lane's workers could go to a node that is up."""
    return lane.room_taken(view.pool_of(node)) <= view.free_gpus(node)
