"""This module finds a run's workers: those that train, and those that wait for an attempt."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal

from spotwake.errors import SpotwakeError
from spotwake.model import liveness
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Member, Run, Seat
from spotwake.parallel import in_parallel
from spotwake.scheduling.order import Entry
from spotwake.storage.records.runs import Runs

Choice = Collection[int] | Literal["all", "last"]


def groups_under_way(runs: Runs, entries: Mapping[str, Entry]) -> dict[str, Run]:
    """Read the runs of several nodes that have messages.

    The index names only one pod for each run, so the others are found in these records. There are
    few of them, however long the queue is.
    """

    def read(run_id: str) -> Run | None:
        with suppress(SpotwakeError):
            return runs.read(run_id)
        return None

    ids = [run_id for run_id, entry in entries.items() if entry.is_gang and entry.lanes]
    return {run.id: run for run in in_parallel(read, ids) if run}


def busy_pods(entries: Mapping[str, Entry], groups: Mapping[str, Run]) -> set[str]:
    pods = {entry.pod for entry in entries.values() if entry.pod}
    return pods | {seat.pod for run in groups.values() for seat in run.seats}


def gathered(run: Run, at: datetime) -> list[Seat]:
    """Return the run's live workers in the lane that has the most of them."""
    return max((liveness.live_seats(run, lane, at) for lane in tickets.OTHER), key=len)


def silent(run: Run, at: datetime) -> dict[int, datetime]:
    """Return the last heartbeat, by node, of each member of the open attempt that is silent."""
    found = {}
    for node, turn in enumerate(members.turns_of(run)):
        attempt = run.attempts[-1]
        seat = seats.seat_of(run, attempt.members[node].worker)
        if seat and not turn.is_done and seat not in liveness.live_seats(run, attempt.lane, at):
            found[node] = seat.heartbeat
    return found


def check_number(run: Run, node: int) -> None:
    if not 0 <= node < run.nodes:
        has = f"nodes 0 to {run.nodes - 1}" if run.is_gang else "only node 0"
        raise SpotwakeError(f"The run {run.id} has no node {node}: it has {has}.")


def chosen(run: Run, choice: Choice, at: datetime) -> dict[int, Seat | Member]:
    """Return the chosen workers by node: those that train the run, or else those that wait to."""
    held: dict[int, Seat | Member] = {seat.number: seat for seat in gathered(run, at)}
    if run.state == "running":
        held = dict(enumerate(run.attempts[-1].members))
    if not held:
        raise SpotwakeError(f"The run {run.id} has no node, since its state is `{run.state}`.")
    numbers = sorted(held if choice == "all" else [max(held)] if choice == "last" else choice)
    for node in numbers:
        check_number(run, node)
        if node not in held:
            has = ", ".join(map(str, sorted(held)))
            raise SpotwakeError(f"The run {run.id} still waits for node {node}. It has: {has}.")
    return {node: held[node] for node in numbers}
