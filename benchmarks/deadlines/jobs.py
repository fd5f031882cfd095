"""This module makes jobs from a trace, in the model of "Can't Be Late" (Wu et al., NSDI 2024)."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HOUR = 3600
ON_DEMAND_PRICE = 3.14
"""An on-demand node costs this many times as much as a Spot node."""
_WORK, _APART = 48 * HOUR, 12 * HOUR


@dataclass(frozen=True)
class Job:
    """A job is work that is due when its ticks run out. Times are in seconds."""

    zones: list[list[bool]]
    """This says for each usable zone whether Spot is there in each tick. Its own is first."""
    tick: int
    delay: int
    """A new VM is paid for this long before it trains."""
    work: int = _WORK

    @property
    def deadline(self) -> int:
        return len(self.zones[0]) * self.tick

    def share(self, cost: float) -> float:
        return cost / (self.work * ON_DEMAND_PRICE)


def jobs_in(trace: Path, delay: int, hours: int) -> Iterator[Job]:
    """Yield a job for every 12 hours of each zone. It may also use its region's other zones."""
    document = json.loads(trace.read_bytes())
    tick = math.gcd(gap := document["gap_seconds"], delay)
    zones = {
        name: [value > 0 for value, ticks in zone["runs"] for _ in range(ticks * gap // tick)]
        for name, zone in document["zones"].items()
    }
    length = hours * HOUR // tick
    for name, own in zones.items():
        others = [up for other, up in zones.items() if other != name and other[:-1] == name[:-1]]
        for start in range(0, len(own) - length + 1, _APART // tick):
            yield Job([up[start : start + length] for up in (own, *others)], tick, delay)
