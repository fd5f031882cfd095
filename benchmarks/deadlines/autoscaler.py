"""This module models how AKS's cluster autoscaler looks for a Spot node among a queue's pools."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.deadlines.jobs import HOUR

# These are the cluster autoscaler's defaults, which AKS has no setting for.
_FIRST_BACK_OFF, _LONGEST_BACK_OFF, _BACK_OFF_RESET = 300, 1800, 3 * HOUR
# This is assumed. Reports range from 20 s to the whole of max-node-provision-time.
_REFUSAL_SECONDS = 300


@dataclass
class Autoscaler:
    """The autoscaler asks one pool at a time by priority, and backs off from each that refuses."""

    busy_until: float = 0
    back_offs: dict[int, tuple[float, float]] = field(default_factory=dict)
    """This maps a pool to the time of its last refusal, and the length of its back-off."""

    def ask(self, at: float, up: Sequence[bool], since: float = 0) -> int | None:
        """Return the pool that grants a node at this time, if one does.

        The controller steers a run past the pools that have failed it `since` it began to wait.
        """
        ends = [sum(self.back_offs.get(pool, ())) for pool in range(len(up))]
        pool = min(range(len(up)), key=lambda pool: max(since, ends[pool]))
        if at < max(self.busy_until, ends[pool]):
            return None
        if up[pool]:
            return pool
        refused_at, length = self.back_offs.get(pool, (0, 0))
        self.busy_until = at + _REFUSAL_SECONDS
        length = 2 * length if self.busy_until - refused_at <= _BACK_OFF_RESET else 0
        self.back_offs[pool] = self.busy_until, min(max(length, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)
        return None
