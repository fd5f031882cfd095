"""This module defines the index entry of an unfinished run, and the order in which runs start."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import chain, takewhile
from typing import get_args

from pydantic import AwareDatetime, BaseModel, Field

from spotwake.model.connection import QueueOffer
from spotwake.model.fields.gpus import count_in
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import OWN_SIZE, Lane
from spotwake.model.request import Priority
from spotwake.model.run import Run, now
from spotwake.scheduling import deadlines
from spotwake.scheduling.deadlines import DeadlineFacts


class Entry(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """An entry has all that is needed to schedule a run. A heartbeat changes none of it."""

    since: AwareDatetime
    pod: str | None = None
    owner: str = ""
    priority: Priority = "normal"
    lanes: list[Lane] = ["main"]
    """The run has messages in these lanes."""
    sent: AwareDatetime | None = None
    """This is when the controller sent the run's messages, if it did."""
    has_begun: bool = False
    """The run no longer waits to be admitted, so its nodes count as taken.

    That is true of a run of one node from its first attempt on, of a gang while it has messages,
    and of either while its deadline needs on-demand capacity.
    """
    nodes: int = 1
    resting: dict[Lane, AwareDatetime] = {}
    """After giving its nodes back, a gang backs off in these lanes until the given times."""
    awaits: list[str] = []
    """These are the first few of the runs that this one must still wait for."""
    deadline_facts: DeadlineFacts | None = Field(default=None, alias="prospect")
    """A waiting run that has a deadline has these. The alias is the key in stored indexes."""
    sizes: list[str] = []
    """A run that names its GPUs or its image may have these sizes, best first."""
    image: str | None = None
    size: str | None = None
    """The run keeps this one of its sizes, since it has messages for it or has trained on it."""
    bindings: dict[Lane, str] = {}
    """These are the ids of the bindings of the spare lanes that the run's messages are in."""
    has_trained: bool = False
    """A run with a shape of its own has had an attempt, which shows that its image can work."""

    @property
    def is_gang(self) -> bool:
        """Return whether the run needs several nodes at once, as `Run.is_gang` does."""
        return self.nodes > 1

    @property
    def may_have_workers(self) -> bool:
        """Return whether the run trains, or is a gang, which keeps its workers while it waits."""
        return bool(self.pod or (self.is_gang and self.lanes))

    @property
    def is_large(self) -> bool:
        """Return whether several other runs may have to end to make room for this one."""
        size = self.size or next(iter(self.sizes), OWN_SIZE)
        return self.is_gang or (size != OWN_SIZE and count_in(size) > 1)

    def gpus_in(self, queue: QueueOffer) -> int:
        """Return the GPUs of the run's size, or of the largest that it may still get."""
        sizes = filter(None, map(queue.size, [self.size] if self.size else self.sizes))
        each = max((size.gpus for size in sizes), default=0) if self.sizes else queue.gpus
        return self.nodes * each

    def may_ask(self, lane: Lane, slots: float, at: datetime) -> bool:
        """Return whether the run may be sent messages in a lane of this size.

        Only a gang may not: if it is larger than `slots`, or backs off after giving nodes back.
        """
        return not self.is_gang or (self.nodes <= slots and at >= self.resting.get(lane, at))


def entry_of(run: Run) -> Entry:
    lanes = [lane for lane in tickets.OTHER if tickets.is_open(run, lane)]
    ticket = run.tickets.get("main")
    is_under_way = bool(lanes if run.is_gang else run.this_round)
    bound = {lane: each for lane in lanes if (each := tickets.binding_of(run, lane))}
    used = [*bound.values(), *filter(None, (each.binding for each in run.this_round[-1:]))]
    return Entry(
        since=run.changed,
        pod=run.attempts[-1].pod if run.state == "running" else None,
        owner=(run.owner or "")[:200],
        priority=run.request.priority if run.request else "normal",
        lanes=lanes,
        sent=ticket.at if ticket and ticket.round == run.round and ticket.is_open else None,
        has_begun=is_under_way or run.capacity != "spot" or "on-demand" in lanes,
        nodes=run.nodes,
        resting={lane: end for lane in tickets.OTHER if (end := tickets.resting_until(run, lane))},
        awaits=run.awaits[:10],
        deadline_facts=deadlines.facts_of(run) if run.state == "queued" else None,
        sizes=run.sizes,
        image=run.image,
        size=used[0].shape.size if used else None,
        bindings={lane: each.id for lane, each in bound.items()},
        has_trained=bool(run.sizes and run.attempts),
    )


def in_order(
    entries: Mapping[str, Entry], last_starts: Mapping[str, datetime], slots: float = math.inf
) -> Iterator[str]:
    """Yield the runs that could start and have not, by priority, then by owner, then by age.

    The next owner is the one who has the fewest nodes under way, and of those, the one whose
    last start is the longest ago. But nobody starts twice ahead of a large run that waits.
    """
    under_way = Counter[str]()
    turns = defaultdict(float, {owner: at.timestamp() for owner, at in last_starts.items()})
    for entry in entries.values():
        under_way[entry.owner] += entry.nodes * entry.has_begun
        if entry.has_begun and "main" not in entry.lanes:
            slots += entry.nodes  # it counts against its owner's share, and takes no slot
        if entry.is_gang and entry.sent:  # its admission counts as its owner's last start
            turns[entry.owner] = max(turns[entry.owner], entry.sent.timestamp())
    waiting = sorted(
        (entry.since, run_id)
        for run_id, entry in entries.items()
        if not (entry.has_begun or entry.awaits)
    )
    next_turn = max([0, *turns.values(), *(since.timestamp() for since, _ in waiting[-1:])])
    for priority in get_args(Priority):
        by_owner = defaultdict[str, deque[tuple[datetime, str]]](deque)
        for since, run_id in waiting:
            if entries[run_id].priority == priority:
                by_owner[entries[run_id].owner].append((since, run_id))
        while by_owner:
            *_, owner = min(
                (under_way[who], turns[who], own[0], who) for who, own in by_owner.items()
            )
            # Runs that end to make room for a large one would give their owners the turn for ever.
            # An owner with more than an equal share has no turn that could be lost in this way.
            large = [
                (max(turns[who], own[0][0].timestamp()), who)
                for who, own in by_owner.items()
                if entries[own[0][1]].is_large and under_way[who] <= slots / len(by_owner)
            ]
            if large and min(large)[0] < turns[owner]:
                _, owner = min(large)
            yield (run_id := by_owner[owner].popleft()[1])
            under_way[owner] += entries[run_id].nodes
            turns[owner] = next_turn = next_turn + 1
            if not by_owner[owner]:
                del by_owner[owner]


def eligible(entries: Mapping[str, Entry], slots: float, at: datetime) -> dict[str, Entry]:
    """Return the entries without the held gangs that exceed `slots` or are in a back-off."""
    return {run: e for run, e in entries.items() if e.lanes or e.may_ask("main", slots, at)}


def ahead_of(
    run: Run,
    entries: Mapping[str, Entry],
    last_starts: Mapping[str, datetime],
    slots: float = math.inf,
) -> list[Entry]:
    """Return the entries of the runs that have begun or will start before this one.

    `entries` must be oldest first.
    """
    entries = {**entries, run.id: entry_of(run)}
    competing = eligible(entries, slots, now())
    entries = {other: e for other, e in entries.items() if other in competing or other == run.id}
    begun = [run_id for run_id, entry in entries.items() if entry.has_begun]
    order = chain(begun, in_order(entries, last_starts, slots))
    return [entries[other] for other in takewhile(lambda other: other != run.id, order)]
