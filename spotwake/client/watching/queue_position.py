"""This module works out where a waiting run stands among its queue's runs, and among their pods."""

import math
from dataclasses import dataclass
from datetime import datetime

from spotwake.client.watching import nodes
from spotwake.model import liveness
from spotwake.model.connection import Connection
from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Run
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
    runs: Runs,
    run: Run,
    queue: str,
    lane: Lane,
    slots: int | None,
    at: datetime,
    connection: Connection,
) -> Position:
    def pools_of(entry: Entry) -> set[str]:
        return connection.groups_in(queue, [entry.size] if entry.size else entry.sizes)

    def is_in_its_lane(entry: Entry) -> bool:
        is_alike = bool(entry.sizes) == bool(own.sizes)
        return is_alike and entry.bindings.get(lane) == own.bindings.get(lane)

    own = order.entry_of(run)
    entries = {
        other: entry
        for other, entry in unfinished.of_queue(runs.blobs, queue).items()
        if not (entry.sizes or own.sizes) or pools_of(entry) & pools_of(own)
    }
    groups = nodes.groups_under_way(runs, entries) | {run.id: run}
    last_starts = unfinished.last_starts(runs.blobs, queue, entries)
    before = order.ahead_of(run, entries, last_starts, slots or math.inf)
    ahead = [entry for entry in before if lane == "main" or lane in entry.lanes]
    if own.sizes and own.lanes:  # it is admitted, so only its own lane's runs are ahead
        ahead = list(filter(is_in_its_lane, ahead))
    in_its_lane = list(filter(is_in_its_lane, ahead))
    missing = {
        run_id: group.nodes - len(liveness.live_seats(group, lane, at))
        for run_id, group in groups.items()
    }
    # A run of one node needs a pod unless the index names one. A group's workers are counted.
    pods_ahead = sum(not entry.is_gang and entry.pod is None for entry in in_its_lane)
    for run_id in groups.keys() - {run.id}:
        if entries[run_id] in in_its_lane and lane in entries[run_id].lanes:
            pods_ahead += missing[run_id]
    return Position(ahead, nodes.busy_pods(entries, groups), pods_ahead, missing[run.id])
