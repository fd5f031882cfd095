"""A nodes view is what the controller sees of the stack's nodes in one pass."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT, POOL_LABEL
from spotwake.model.connection import PoolOffer
from spotwake.model.timers import Timers
from spotwake_controller.views.lane import Job, LaneView

# On Azure, an evicted node's object is reported to go within 425 s of the VM.
_LONGEST_EVICTION = timedelta(minutes=8)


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
    at_their_quota: Collection[str] = ()
    """Azure has lately refused these pools a further node, when they had as many as now."""
    timers: Timers = field(default_factory=Timers)

    @cached_property
    def workers(self) -> dict[str, list[Json]]:
        """Return the workers' pending and running pods, by their node."""
        found: dict[str, list[Json]] = {}
        for job in (job for lane in self.lanes.values() for job in lane.jobs):
            for pod in job.pods_in("Pending", "Running"):
                found.setdefault(pod["spec"].get("nodeName", ""), []).append(pod)
        return found

    @property
    def asks_for_a_node(self) -> bool:
        is_asking = any(job.is_open and not job.has_a_node for job in self.placeholders)
        return is_asking or any(lane.waits_for_a_node for lane in self.lanes.values())

    def pool_of(self, node: str) -> str:
        return str(self.nodes[node]["metadata"]["labels"][POOL_LABEL])

    def is_up(self, node: str) -> bool:
        return objects.is_ready(self.nodes[node])

    def is_sound(self, node: str) -> bool:
        """Return whether the node is neither cordoned, nor tainted for a bad GPU or an eviction."""
        found = self.nodes[node]
        is_tainted = any(objects.taint(found, key) for key in (BAD_GPU_TAINT, EVICTION_TAINT))
        return not (is_tainted or found["spec"].get("unschedulable"))

    def zones_of(self, pool: str) -> set[str]:
        """Return the pool, and the other zones of it if it is spread."""
        return {name for name, offer in self.pools.items() if offer.group == self.pools[pool].group}

    def is_losing_a_node(self, pool: str) -> bool:
        """Return whether an evicted node of the pool, in any zone, may still hold its quota."""
        zones = self.zones_of(pool)
        own = (node for name, node in self.nodes.items() if self.pool_of(name) in zones)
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

    def unused(self, pool: str) -> list[str]:
        """Return a pool's sound nodes without workers, in the order in which they would get one.

        The scheduler takes a node that is up, and the autoscaler starts the oldest parked one.
        """
        own = (node for node in self.nodes if self.pool_of(node) == pool)
        free = (node for node in own if self.is_sound(node) and node not in self.workers)
        return sorted(free, key=lambda node: (not self.is_up(node), node))
