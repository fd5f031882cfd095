"""This policy keeps each owner's GPUs, over all queues, within the stack's limit."""

import math
from collections import Counter
from typing import get_args

from spotwake.model.request import Priority
from spotwake.scheduling.order import Entry
from spotwake_controller.policies.cannot_start import is_paused_by_a_person
from spotwake_controller.views.stack import LaneKey, StackView


def held_back(view: StackView) -> tuple[set[str], set[str]]:
    """Return the runs that are over their owners' limit, and those that cannot start anyway.

    Neither may have messages, and the latter hold up no other run. A run that has begun goes on.
    """
    if not (most := view.supply.gpus_per_owner):
        return set(), set()
    runs = [
        (run, entry, entry.gpus_in(view.supply.queues[name]), name)
        for name, queue in view.queues.items()
        if name in view.supply.queues
        for run, entry in queue.entries.items()
        if not entry.awaits
    ]
    # A run that has messages can begin at any moment, so it counts until they are voided.
    wanted, given, over, aside = Counter[str](), Counter[str](), set(), set()
    for _, entry, gpus, _ in runs:
        wanted[entry.owner] += gpus * entry.has_begun
        given[entry.owner] += gpus * bool(entry.has_begun or entry.lanes)
    for run, entry, gpus, name in sorted(runs, key=lambda each: _urgency(each[1])):
        if entry.has_begun or not gpus:
            continue
        if gpus > most:  # the limit was lowered, and the owner's other runs need not wait for it
            over.add(run)
            continue
        if _cannot_start(view, name, entry):
            aside.add(run)
            continue
        wanted[entry.owner] += gpus  # also if it does not fit, so that no smaller run overtakes it
        given[entry.owner] += gpus * (not entry.lanes)
        if wanted[entry.owner] > most or (not entry.lanes and given[entry.owner] > most):
            over.add(run)
    return over, aside


def _cannot_start(view: StackView, name: str, entry: Entry) -> bool:
    """Return whether the run's queue is paused, or it is a gang in a back-off or too large."""
    own, queue = view.lanes.get(LaneKey(name, "main", None)), view.supply.queues[name]
    sizes = filter(None, map(queue.size, entry.sizes))
    room = max((size.workers or 0 for size in sizes), default=0 if entry.sizes else queue.workers)
    is_paused = bool(own and is_paused_by_a_person(own.scaled_job))
    return is_paused or not (entry.deadline_facts or entry.may_ask("main", room or 0, view.at))


def _urgency(entry: Entry) -> tuple[float, int, float]:
    due = entry.deadline_facts.deadline.timestamp() if entry.deadline_facts else math.inf
    return due, get_args(Priority).index(entry.priority), entry.since.timestamp()
