"""What the controller sees of one queue's runs in one round, and what it can do about them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from spotwake.scheduling.controller_report import Start
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.scheduling.order import Entry


@dataclass(frozen=True, kw_only=True)
class QueueView:
    """One queue's unfinished runs at one moment."""

    at: datetime
    slots: int
    """How many nodes the main lane asks for at once."""
    entries: dict[str, Entry]
    workers: int | None = None
    """How many its pools can ever hold, if the stack says."""
    seated: dict[str, int] = field(default_factory=dict)
    """By group, its live seats in the main lane."""
    on_demand_slots: int = 0
    deadline_facts: dict[str, DeadlineFacts] = field(default_factory=dict)
    """Of the runs that have a deadline."""
    starts: list[Start] = field(default_factory=list)
    last_starts: dict[str, datetime] = field(default_factory=dict)
    """By owner."""
    unfinished: Collection[str] = ()
    """The runs of all queues."""

    @property
    def group_slots(self) -> int:
        """A run of one node can wait for a slot that has no node. A group would hold the others."""
        return min(self.slots, self.workers or self.slots)
