"""This module learns from Azure's refusals how many nodes a pool's quota holds.

Reading the quota itself would take a role on the whole subscription.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from spotwake.cluster.autoscaler_status import is_for_quota
from spotwake.cluster.objects import Json
from spotwake.labels import POOL_LABEL
from spotwake.model.connection import PoolOffer

# A quota can be raised, and others can stop using it, which only asking again would show.
_REMEMBERED = timedelta(days=1)


class QuotaTracker:
    """A quota tracker remembers how many nodes each pool had when it was refused a further one.

    The zones of a spread pool count together. Parked and evicted nodes count, as they do in Azure.
    """

    def __init__(self, pools: Mapping[str, PoolOffer]) -> None:
        self._groups = {name: pool.group or name for name, pool in pools.items()}
        self._refusals: dict[str, tuple[int, datetime]] = {}

    def full_pools(
        self, nodes: Iterable[Json], backoffs: Mapping[str, str], at: datetime
    ) -> set[str]:
        """Take note of a pass's nodes and backoffs, and return the pools whose quota is used up."""
        counts = Counter(self._groups[node["metadata"]["labels"][POOL_LABEL]] for node in nodes)
        self._refusals = {
            group: (most, refused)
            for group, (most, refused) in self._refusals.items()
            if counts[group] <= most and at - refused < _REMEMBERED
        }
        for pool, group in self._groups.items():
            if is_for_quota(backoffs.get(pool, "")):
                # The backoff outlasts an evicted node, so the count at its start is kept.
                self._refusals.setdefault(group, (counts[group], at))
        full = {group for group, (most, _) in self._refusals.items() if counts[group] == most}
        return {pool for pool, group in self._groups.items() if group in full}
