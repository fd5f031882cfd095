"""This module makes jobs from a trace, in the model of "Can't Be Late" (Wu et al., NSDI 2024)."""

import json
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

HOUR = 3600
ON_DEMAND_PRICE = 3.14
"""An on-demand node costs this many times as much as a Spot node."""
ON_DEMAND_POOL = -1
"""A Spot pool has the index of its zone, and the on-demand pool comes last."""
_WORK, _APART = 48 * HOUR, 12 * HOUR
_FASTEST_START, _SLOWEST_START = 0.5, 2.5

Part = Literal["whole", "first half", "second half"]


@dataclass(frozen=True)
class Job:
    """A job is work that is due when its ticks run out. Times are in seconds."""

    zones: list[list[bool]]
    """This says for each zone whether Spot is there in each tick. The preferred zone is first."""
    tick: int
    delay: int
    """A new VM is usually paid for this long before it trains."""
    work: int = _WORK
    delays: Sequence[Sequence[int]] = ()
    """Where delays vary, this has each pool's delay in each hour, in whole ticks."""

    @property
    def deadline(self) -> int:
        return len(self.zones[0]) * self.tick

    def delay_in(self, pool: int, at: float) -> int:
        """Return the delay of a VM that a pool grants at this time."""
        return self.delays[pool][int(at // HOUR)] * self.tick if self.delays else self.delay

    def share(self, cost: float) -> float:
        return cost / (self.work * ON_DEMAND_PRICE)


def in_one_zone(job: Job) -> Job:
    return replace(job, zones=job.zones[:1])


def with_varied_delays(job: Job, seed: int) -> Job:
    """Draw the job's delays ahead of time, so that a policy and the optimum meet the same ones."""
    chance, usual = random.Random(f"delays {seed}"), job.delay / job.tick
    hours = range(math.ceil(job.deadline / HOUR))
    delays = [
        [round(usual * chance.uniform(_FASTEST_START, _SLOWEST_START)) for _ in hours]
        for _ in range(len(job.zones) + 1)
    ]
    return replace(job, delays=delays)


def jobs_in(trace: Path, part: Part, delay: int, hours: int) -> Iterator[Job]:
    """Yield a job for every 12 hours of each zone. It may also use its region's other zones.

    Every job lies wholly in the given part of the trace, so the two halves share no tick.
    """
    document = json.loads(trace.read_bytes())
    tick = math.gcd(gap := document["gap_seconds"], delay)
    zones = {
        name: [value > 0 for value, ticks in zone["runs"] for _ in range(ticks * gap // tick)]
        for name, zone in document["zones"].items()
    }
    length = hours * HOUR // tick
    for name, own in zones.items():
        others = [up for other, up in zones.items() if other != name and other[:-1] == name[:-1]]
        first = len(own) // 2 if part == "second half" else 0
        end = len(own) // 2 if part == "first half" else len(own)
        for start in range(first, end - length + 1, _APART // tick):
            yield Job([up[start : start + length] for up in (own, *others)], tick, delay)
