"""A nodes view is what the controller sees of the stack's nodes in one pass."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT, POOL_LABEL, SURPLUS_TAINT
from spotwake.model.connection import Gpus, PoolOffer
from spotwake.model.timers import Timers
from spotwake_controller.views.lane import Job, LaneView

# On Azure, an evicted node's object is reported to go within 425 s of the VM.
_LONGEST_EVICTION = timedelta(minutes=8)
LONGEST_TO_OFFER_GPUS = timedelta(minutes=10)


@dataclass(frozen=True, kw_only=True)
class NodesView:
    """A nodes view describes the pools' nodes, and the Jobs that have or want them."""

    at: datetime
    pools: Mapping[str, PoolOffer]
    nodes: dict[str, Json]
    """The nodes are keyed by their names. They are read only while a run is unfinished."""
    lanes: dict[str, LaneView]
    leases: dict[str, datetime] = field(default_factory=dict)
    placeholders: list[Job] = field(default_factory=list)
    declined_scale_ups: list[Json] = field(default_factory=list)
    """These are the autoscaler's events. They are read only while a placeholder waits."""
    backed_off: Collection[str] = ()
    """The autoscaler leaves these pools alone for now. They are read only while a pod waits."""
    last_backed_off: Mapping[str, datetime] = field(default_factory=dict)
    """This says when each pool was last seen in backoff."""
    growing: Collection[str] = ()
    """The autoscaler has asked these pools for a VM that has not come yet."""
    at_their_quota: Collection[str] = ()
    """Azure has lately refused these pools a further node, when they had as many as now."""
    timers: Timers = field(default_factory=Timers)

    @cached_property
    def workers(self) -> dict[str, list[LaneView]]:
        """Return the lane of each pending or running worker that has a node, by that node."""
        found: dict[str, list[LaneView]] = {}
        for lane in self.lanes.values():
            for node in _nodes_of_workers(lane):
                found.setdefault(node, []).append(lane)
        return found

    @cached_property
    def room(self) -> dict[str, int]:
        """Return how many more nodes may get workers, for each group that has a node limit."""
        staying = (n for n in self.nodes if self.is_up(n) and not self.is_evicted(n))
        in_use = Counter(self.group_of(self.pool_of(n)) for n in staying if n in self.workers)
        limits = {self.group_of(pool): offer.node_limit for pool, offer in self.pools.items()}
        return {group: max(0, most - in_use[group]) for group, most in limits.items() if most}

    @property
    def has_a_waiting_placeholder(self) -> bool:
        return any(job.is_open and not job.has_a_node for job in self.placeholders)

    @property
    def asks_for_a_node(self) -> bool:
        return self.has_a_waiting_placeholder or any(e.waiting_pods for e in self.lanes.values())

    def group_of(self, pool: str) -> str:
        """Return the stack's name for a pool, or the pool's own if the stack no longer has it."""
        return (pool in self.pools and self.pools[pool].group) or pool

    def pool_of(self, node: str) -> str:
        return str(self.nodes[node]["metadata"]["labels"][POOL_LABEL])

    def is_up(self, node: str) -> bool:
        return objects.is_ready(self.nodes[node])

    def is_evicted(self, node: str) -> bool:
        """Return whether the node has had its notice. It may be gone, and still be listed."""
        return objects.taint(self.nodes[node], EVICTION_TAINT).get("effect") == "NoSchedule"

    def usable_gpus(self, node: str) -> int:
        """Return the GPUs of a node that workers can have. A node of a CPU pool counts as one.

        A node that has just come up still has its starting taints, and is trusted to offer all.
        A node that has lost a GPU counts for none, or it would keep a whole node out of its pool.
        """
        found, offer = self.nodes[node], self.pools[self.pool_of(node)]
        if not (self.is_up(node) and self.is_sound(node)):
            return 0
        if self.at - objects.ready_since(found) < LONGEST_TO_OFFER_GPUS:
            return max(1, offer.gpus)
        known = {SURPLUS_TAINT, *(taint.partition("=")[0] for taint in offer.taints)}
        taints = found["spec"].get("taints", [])
        if any(t["key"] not in known and t["effect"] != "PreferNoSchedule" for t in taints):
            return 0
        return max(1, offer.gpus) if objects.gpus_offered(found) >= offer.gpus else 0

    def free_gpus(self, node: str) -> Gpus:
        taken = sum(lane.room_taken(self.pool_of(node)) for lane in self.workers.get(node, []))
        return max(0, self.usable_gpus(node) - taken)

    def lack_of_nodes(self, lane: LaneView) -> int:
        """Return how many of the workers that a lane needs have no node that will stay."""
        nodes = _nodes_of_workers(lane)
        placed = sum(not (node in self.nodes and self.is_evicted(node)) for node in nodes)
        return min(lane.expected_messages, lane.slots) - placed

    def is_sound(self, node: str) -> bool:
        """Return whether the node is neither cordoned, nor tainted for a bad GPU or an eviction."""
        found = self.nodes[node]
        is_tainted = any(objects.taint(found, key) for key in (BAD_GPU_TAINT, EVICTION_TAINT))
        return not (is_tainted or found["spec"].get("unschedulable"))

    def parts_of(self, pool: str) -> set[str]:
        """Return the pool, with its other zones and its standby pool if it has any."""
        return {name for name, offer in self.pools.items() if offer.group == self.pools[pool].group}

    def is_losing_a_node(self, pool: str) -> bool:
        """Return whether an evicted node of the pool, in any zone, may still hold its quota."""
        parts = self.parts_of(pool)
        own = (node for name, node in self.nodes.items() if self.pool_of(name) in parts)
        return any(
            taint.get("effect") == "NoSchedule"
            and "timeAdded" in taint
            and self.at - datetime.fromisoformat(taint["timeAdded"]) < _LONGEST_EVICTION
            for taint in (objects.taint(node, EVICTION_TAINT) for node in own)
        )

    def waits_for_quota(self, lane: LaneView) -> bool:
        """Return whether the lane can get no node until an evicted one has given up its quota."""
        return bool(lane.pools) and all(
            pool in self.at_their_quota and self.is_losing_a_node(pool) and not self.unused(pool)
            for pool in lane.pools
        )

    def can_grow(self, pool: str) -> bool:
        """Return whether the autoscaler would now try the pool, and workers may have its node."""
        own = (node for node in self.nodes if self.pool_of(node) == pool)
        counted = sum(self.is_up(node) or self.is_evicted(node) for node in own)
        has_room = counted < self.pools[pool].max_count and self.room.get(self.group_of(pool)) != 0
        return has_room and pool not in self.backed_off

    def unused(self, pool: str) -> list[str]:
        """Return a pool's sound nodes without workers, in the order in which they would get one.

        The scheduler takes a node that is up, and the autoscaler starts the oldest parked one.
        """
        own = (node for node in self.nodes if self.pool_of(node) == pool)
        free = (node for node in own if self.is_sound(node) and node not in self.workers)
        return sorted(free, key=lambda node: (not self.is_up(node), node))


def _nodes_of_workers(lane: LaneView) -> list[str]:
    pods = (pod for job in lane.jobs for pod in job.pods_in("Pending", "Running"))
    return [pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")]
