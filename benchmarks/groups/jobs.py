"""This module makes jobs for a group of some size from a trace. Times are in seconds."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from benchmarks.deadlines.jobs import HOUR

_WORK = 24 * HOUR
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Job:
    spans: list[tuple[int, int]]
    """Each span is a number of nodes and a duration. The spans repeat until the job is done."""
    nodes: int
    start: int = 0
    work: int = _WORK

    def supply(self) -> Iterator[tuple[int, int]]:
        """Yield how many nodes the zone has, and until when, counted from the job's start."""
        until = -self.start
        for count, seconds in cycle(self.spans):
            until += seconds
            if until > 0:
                yield count, until


def jobs_in(trace: Path, nodes: int, hours: int) -> Iterator[Job]:
    """Yield a job for every so many hours of each zone, unless the group seldom fits in it."""
    document = json.loads(trace.read_bytes())
    for zone in document["zones"].values():
        spans = [(count, ticks * document["gap_seconds"]) for count, ticks in zone["runs"]]
        length = sum(seconds for _, seconds in spans)
        if sum(seconds for count, seconds in spans if count >= nodes) >= _LEAST_SHARE * length:
            yield from (Job(spans, nodes, start) for start in range(0, length, hours * HOUR))
