"""This policy keeps a queue's messages in the order in which its runs should start."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import chain, takewhile

from spotwake.scheduling.deadlines import changeover_seconds, lanes_for
from spotwake.scheduling.order import eligible, in_order
from spotwake_controller.policies.actions import Admit, RunAction, Withdraw
from spotwake_controller.views.queue import QueueView


def decide(view: QueueView) -> Iterator[RunAction]:
    entries = view.entries
    if surplus := _gangs_that_do_not_fit(view) or _gang_to_make_way(view):
        yield from map(Withdraw, surplus)
        return
    wanted, is_strict = _runs_to_admit(view)
    queued = sorted(
        (run for run, entry in entries.items() if entry.lanes and not entry.has_begun),
        key=lambda run: (entries[run].sent or entries[run].since, run),
    )
    # A message can only be added at the end, so what is out of order is taken back and sent anew.
    in_the_way: list[str] = []
    placed = looked_at = 0
    for run in wanted:
        if run not in queued[looked_at:]:
            break
        position = queued.index(run, looked_at)
        in_the_way += queued[looked_at:position]
        placed, looked_at = placed + 1, position + 1
    if is_strict or placed < len(wanted):
        in_the_way += queued[looked_at:]
    yield from map(Withdraw, in_the_way)
    # A run may begin before it is withdrawn, so a gang waits for the next pass to count the room.
    unplaced = takewhile(lambda run: not entries[run].is_gang or not in_the_way, wanted[placed:])
    yield from map(Admit, unplaced)


def _runs_to_admit(view: QueueView) -> tuple[list[str], bool]:
    """Return the runs that should have messages, and whether all others must be held."""
    entries = eligible(view.entries, view.group_slots, view.at)
    entries = {run: entry for run, entry in entries.items() if run not in view.barred}
    begun = [entry for entry in entries.values() if entry.has_begun and "main" in entry.lanes]
    room = max(0, view.slots - sum(entry.nodes for entry in begun))
    has_a_gang = any(entry.is_gang for entry in begun)
    without_a_node = view.slots - view.group_slots
    is_spot_short = any(_overdue_gangs(view).values())
    wanted: list[str] = []
    waiting = in_order(entries, view.last_starts, view.group_slots)
    for run in chain(_urgent_gangs(view), waiting):
        nodes, is_gang = entries[run].nodes, entries[run].is_gang
        if room < 0:
            break
        has_a_gang |= is_gang
        # One run more than there is room for is wanted, so that a node never waits for the
        # controller. Beside a gang it is not, since a replacement worker could take its message.
        if has_a_gang and nodes > room - without_a_node:
            break
        # This gang would be a second partial one. That also keeps out one that was just withdrawn.
        if is_gang and is_spot_short:
            break
        wanted.append(run)
        room -= nodes
    return wanted, has_a_gang or bool(view.barred)


def _urgent_gangs(view: QueueView) -> Iterator[str]:
    """Yield the gangs that a deadline has put first, and that still need room in the main lane."""
    for run, facts in sorted(view.deadline_facts.items(), key=lambda item: item[1].deadline):
        entry = view.entries[run]
        is_outside = entry.has_begun and "main" not in entry.lanes
        if entry.is_gang and is_outside and run not in view.barred:
            lanes = lanes_for(facts.capacity, facts.budget(view.starts, view.at).lane)
            if "main" in lanes and entry.may_ask("main", view.group_slots, view.at):
                yield run


def _gangs_that_do_not_fit(view: QueueView) -> list[str]:
    """Return the admitted gangs that do not fit in the lane.

    That happens when the queue has shrunk, or when two controllers have each admitted a gang.
    """
    gangs = {run: e for run, e in view.entries.items() if e.is_gang and "main" in e.lanes}
    room = view.group_slots - sum(entry.nodes for entry in gangs.values() if entry.pod)
    surplus = []
    for _, run in sorted((e.sent or e.since, run) for run, e in gangs.items() if not e.pod):
        if gangs[run].nodes > room:
            surplus.append(run)
        else:
            room -= gangs[run].nodes
    return surplus


def _gang_to_make_way(view: QueueView) -> list[str]:
    """Return the youngest partial gang, if the partial gangs' nodes would complete the oldest."""
    seated = _overdue_gangs(view)
    runs = list(seated)
    is_of_use = len(runs) > 1 and sum(seated.values()) >= view.entries[runs[0]].nodes
    return runs[-1:] if is_of_use else []


def _overdue_gangs(view: QueueView) -> dict[str, int]:
    """Count the live workers of each gang that has waited longer than a slow start.

    The oldest gang comes first.
    """
    due = view.at - timedelta(seconds=changeover_seconds(view.starts))
    overdue = sorted(
        (entry.sent, run)
        for run, entry in view.entries.items()
        if entry.is_gang and entry.sent and not entry.pod and max(entry.since, entry.sent) < due
    )
    return {run: view.seated.get(run, 0) for _, run in overdue}
