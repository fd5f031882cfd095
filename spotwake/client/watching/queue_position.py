"""Work out where a waiting run stands among its queue's runs, and among their pods."""

import math
from dataclasses import dataclass
from datetime import datetime

from spotwake.client.watching import nodes
from spotwake.model import liveness
from spotwake.model.run import Lane, Run
from spotwake.scheduling import order
from spotwake.scheduling.order import Entry
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs


@dataclass(frozen=True)
class Position:
    """A Position is a run's place in one lane.

    A pod belongs to no run until it takes a message. Messages are delivered in order, so the runs
    ahead will get the first free pods.
    """

    ahead: list[Entry]
    busy_pods: set[str]
    pods_ahead: int
    """This many of the free pods will go to the runs ahead."""
    pods_missing: int


def position_of(
    runs: Runs, run: Run, queue: str, lane: Lane, slots: int | None, at: datetime
) -> Position:
    entries = unfinished.of_queue(runs.blobs, queue)
    groups = nodes.groups_under_way(runs, entries) | {run.id: run}
    last_starts = unfinished.last_starts(runs.blobs, queue, entries)
    before = order.ahead_of(run, entries, last_starts, slots or math.inf)
    ahead = [entry for entry in before if lane == "main" or lane in entry.lanes]
    missing = {
        run_id: group.nodes - len(liveness.live_seats(group, lane, at))
        for run_id, group in groups.items()
    }
    # A run of one node needs a pod unless the index names one. A group's seats have to be counted.
    pods_ahead = sum(not entry.is_gang and entry.pod is None for entry in ahead)
    for run_id in groups.keys() - {run.id}:
        if entries[run_id] in ahead and lane in entries[run_id].lanes:
            pods_ahead += missing[run_id]
    return Position(ahead, nodes.busy_pods(entries, groups), pods_ahead, missing[run.id])
