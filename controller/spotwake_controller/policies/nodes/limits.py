"""This policy asks for workers' nodes where their own requests could go to the wrong pool.

A pool's limit in the autoscaler has room for evicted and spare nodes, which it would fill for any
worker. So such a lane is steered: its workers' requests are put off, and placeholders ask in those
pools that have room within their `maxNodes`. A lane is also steered past pools that have failed it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from spotwake.cluster import objects
from spotwake.model.connection import Gpus
from spotwake_controller.policies.actions import StartPlaceholder
from spotwake_controller.policies.nodes.fallback import passed_over
from spotwake_controller.policies.nodes.names import job_name
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import NodesView


@dataclass
class _Request:
    """A request asks for one node for a lane, which may come from any of these groups."""

    lane: str
    number: int
    groups: set[str]


@dataclass
class _Node:
    """This is a node that is up or asked for, with the GPUs that no worker is counted for yet."""

    pool: str
    free_gpus: Gpus

    def take(self, lane: LaneView, workers: int) -> int:
        """Count as many of a lane's workers for the node as fit, and return that number."""
        placed = min(workers, self.free_gpus // lane.room_taken(self.pool))
        self.free_gpus -= placed * lane.room_taken(self.pool)
        return placed


def steered_lanes(view: NodesView) -> dict[str, LaneView]:
    """Return the lanes whose workers could overfill a pool, or would try a failed one again."""
    asked = Counter[str]()
    for lane in view.lanes.values() if view.room else []:
        asked.update(dict.fromkeys(_groups(lane, view), _missing_workers(lane, view)))
    short = {group for group, room in view.room.items() if asked[group] > room}
    return {
        name: lane
        for name, lane in view.lanes.items()
        if short & _groups(lane, view).keys() or passed_over(lane, view)
    }


def wanted(view: NodesView) -> Iterator[StartPlaceholder]:
    """Yield a placeholder for each node that a steered lane lacks, and may have."""
    for request in _requests(view):
        lane = view.lanes[request.lane]
        pools = [pool for pool in lane.pools if view.group_of(pool) in request.groups]
        if failed := passed_over(lane, view):
            others = [pool for pool in pools if pool not in failed]
            pools = others if any(map(view.can_grow, others)) else pools
        avoid = sorted(n for n in view.nodes if view.pool_of(n) in pools and view.is_up(n))
        job = job_name("node", request.lane, request.number, lane.image, pools, avoid)
        why = f"{request.lane} lacks a node"
        yield StartPlaceholder(job, lane.image, tuple(pools), tuple(avoid), why)


def _requests(view: NodesView) -> list[_Request]:
    """Deal out the pools' room, so that no group is named by more requests than it has room for."""
    lanes = {name: lane for name, lane in steered_lanes(view).items() if _asks_now(lane, view)}
    room, nodes = _what_is_left(view)
    requests: list[_Request] = []
    # A lane with a choice of pools must leave the others theirs.
    for name in sorted(lanes, key=lambda name: (len(lanes[name].pools), name)):
        lane, number = lanes[name], 0
        missing = _missing_workers(lane, view)
        for node in (node for node in nodes if node.pool in lane.pools):
            missing -= node.take(lane, missing)
        for group, pool in _groups(lane, view).items():
            while missing and room[group] > 0:
                requests.append(_Request(name, number := number + 1, {group}))
                node = _Node(pool, max(1, view.pools[pool].gpus))
                missing -= node.take(lane, missing)
                room[group] -= 1
                if pool not in view.backed_off:  # or a lane that could fall back would wait for it
                    nodes.append(node)
    # The room that is left lets the autoscaler fall back to another pool by itself.
    for request in requests:
        for group in _groups(lanes[request.lane], view):
            if group not in request.groups and room[group] > 0:
                request.groups.add(group)
                room[group] -= 1
    return requests


def _what_is_left(view: NodesView) -> tuple[Counter[str], list[_Node]]:
    """Return each group's room for further nodes, and the nodes that workers can have now."""
    room, nodes = Counter(view.room), []
    for pool, offer in view.pools.items():
        if not offer.node_limit:
            room[view.group_of(pool)] += offer.max_count
    for name in sorted(filter(view.is_up, view.nodes)):
        pool = view.pool_of(name)
        group, is_idle = view.group_of(pool), name not in view.workers
        if group not in view.room:
            room[group] -= 1
        elif is_idle and view.usable_gpus(name):
            room[group] -= 1
            if room[group] < 0:  # it is a surplus node
                continue
        nodes.append(_Node(pool, view.free_gpus(name)))
    return room, nodes


def _groups(lane: LaneView, view: NodesView) -> dict[str, str]:
    """Return a lane's groups, each with one of its pools, in the order in which they would grow."""
    groups: dict[str, str] = {}
    known, failed = (pool for pool in lane.pools if pool in view.pools), passed_over(lane, view)
    for pool in sorted(known, key=lambda pool: (pool in view.backed_off, pool in failed)):
        groups.setdefault(view.group_of(pool), pool)
    return groups


def _missing_workers(lane: LaneView, view: NodesView) -> int:
    expected = 0 if objects.is_paused(lane.scaled_job) else view.lack_of_nodes(lane)
    return max(expected, len(lane.waiting_pods))


def _asks_now(lane: LaneView, view: NodesView) -> bool:
    """Return whether a pod waits or a node is being lost. Messages alone may never get a pod."""
    is_losing = any(view.is_losing_a_node(pool) for pool in _groups(lane, view).values())
    is_stopped = objects.is_paused(lane.scaled_job) or view.waits_for_quota(lane)
    return bool(lane.waiting_pods or is_losing) and not is_stopped
