"""The workers that runs have. The index names only one pod for each, so groups' are looked up."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal

from spotwake.errors import SpotwakeError
from spotwake.model import liveness
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Holder, Member, Run, Seat
from spotwake.parallel import in_parallel
from spotwake.scheduling.order import Entry
from spotwake.storage.records.runs import Runs

Choice = Collection[int] | Literal["all", "last"]


def groups_under_way(runs: Runs, entries: Mapping[str, Entry]) -> dict[str, Run]:
    """Read those that have messages. They are few, however long the queue."""

    def read(run_id: str) -> Run | None:
        with suppress(SpotwakeError):
            return runs.read(run_id)
        return None

    ids = [run_id for run_id, entry in entries.items() if entry.nodes > 1 and entry.lanes]
    return {run.id: run for run in in_parallel(read, ids) if run}


def busy_pods(entries: Mapping[str, Entry], groups: Mapping[str, Run]) -> set[str]:
    pods = {entry.pod for entry in entries.values() if entry.pod}
    return pods | {seat.pod for run in groups.values() for seat in run.seats}


def gathered(run: Run, at: datetime) -> list[Seat]:
    """Return the live seats of the lane that has the most."""
    return max((liveness.live_seats(run, lane, at) for lane in tickets.OTHER), key=len)


def silent(run: Run, at: datetime) -> dict[int, datetime]:
    """Return when each member of the open attempt that has stopped reporting last did."""
    found = {}
    for node, turn in enumerate(members.turns_of(run)):
        attempt = run.attempts[-1]
        seat = seats.seat_of(run, attempt.members[node].worker)
        if seat and not turn.is_done and seat not in liveness.live_seats(run, attempt.lane, at):
            found[node] = seat.heartbeat
    return found


def check_number(run: Run, node: int) -> None:
    if not 0 <= node < run.nodes:
        has = "only node 0" if run.nodes == 1 else f"nodes 0 to {run.nodes - 1}"
        raise SpotwakeError(f"The run {run.id} has no node {node}: it has {has}.")


def chosen(run: Run, choice: Choice, at: datetime) -> dict[int, Holder | Member]:
    """Return some of the workers that a run trains on, or has gathered so far, by node."""
    held: dict[int, Holder | Member] = {seat.number: seat for seat in gathered(run, at)}
    if run.state == "running":
        held = dict(enumerate(run.attempts[-1].members)) or {0: run.attempts[-1]}
    if not held:
        raise SpotwakeError(f"The run {run.id} is {run.state}. Only a running one has a node.")
    numbers = sorted(held if choice == "all" else [max(held)] if choice == "last" else choice)
    for node in numbers:
        check_number(run, node)
        if node not in held:
            has = ", ".join(map(str, sorted(held)))
            raise SpotwakeError(f"The run {run.id} still waits for node {node}. It has: {has}.")
    return {node: held[node] for node in numbers}
