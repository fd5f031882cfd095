"""This module finds the pools that a waiting lane must skip, for its later ones to be tried.

The autoscaler goes back to a pool as soon as its backoff ends, and a scale-up that times out lasts
longer than that. So two pools in a shortage would take turns for good, and a third never be asked.
"""

from datetime import datetime, timedelta

from spotwake.cluster import objects
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import NodesView

# An autoscaler that asks no pool for this long after a backoff has no use for the later ones.
_LONGEST_PAUSE = timedelta(minutes=2)


def passed_over(lane: LaneView, view: NodesView) -> set[str]:
    """Return the pools whose backoff has ended while a later pool was due to be tried."""
    if view.last_backed_off.keys().isdisjoint(lane.pools) or not lane.waiting_pods:
        return set()
    since = min(map(objects.created, lane.waiting_pods))
    pools = [pool for pool in lane.pools if pool in view.pools]
    failed_at = {pool: _failed_at(pool, since, view) for pool in pools}
    has_stalled = view.at - max(failed_at.values(), default=since) > _LONGEST_PAUSE
    if has_stalled and not any(pool in view.growing for pool in pools):
        return set()
    return {
        pool
        for place, pool in enumerate(pools)
        for later in pools[place + 1 :]
        if failed_at[later] < failed_at[pool]
        and pool not in view.backed_off
        and pool not in view.growing
        and view.can_grow(later)
    }


def _failed_at(pool: str, since: datetime, view: NodesView) -> datetime:
    """Return the end of a pool's last backoff, or `since` if that is later or a node has come."""
    ended = max(since, view.last_backed_off.get(pool, since))
    own = (name for name in view.nodes if view.pool_of(name) == pool and view.is_up(name))
    return since if any(objects.ready_since(view.nodes[name]) > ended for name in own) else ended
