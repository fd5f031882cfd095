"""A queue view is what the controller sees of one queue's runs in one pass."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from spotwake.model.lanes.binding import Shape
from spotwake.scheduling.controller_report import Start
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.scheduling.order import Entry


@dataclass(frozen=True)
class Rival:
    """A rival is a run of another shape that has a deadline, and the same on-demand pools."""

    facts: DeadlineFacts
    slots: int
    """The rival takes the room of this many of the view's own on-demand slots."""
    is_on_demand: bool


@dataclass(frozen=True, kw_only=True)
class QueueView:
    """A queue view describes a queue's unfinished runs at one moment, or those of one shape."""

    at: datetime
    slots: int
    """The main lane asks for at most this many nodes at once."""
    entries: dict[str, Entry]
    workers: int | None = None
    """The main lane's pools have room for at most this many workers, if the stack says so."""
    seated: dict[str, int] = field(default_factory=dict)
    """This maps a run's id to the number of its live workers in the main lane."""
    on_demand_slots: int = 0
    deadline_facts: dict[str, DeadlineFacts] = field(default_factory=dict)
    """Each run that has a deadline has its facts here."""
    starts: list[Start] = field(default_factory=list)
    last_starts: dict[str, datetime] = field(default_factory=dict)
    """This says when each owner last had a run begin."""
    unfinished: Collection[str] = ()
    """These are the ids of the unfinished runs of all queues."""
    shape: Shape | None = None
    barred: Collection[str] = ()
    """These runs may have no message in the main lane for now, since others get the room."""
    rivals: dict[str, Rival] = field(default_factory=dict)
    image_fault: str | None = None
    """This says why workers cannot start in the shape's image, if no unfinished run has used it."""
    overdue: Collection[str] = ()
    """These runs have waited too long for a node of this shape, and another of theirs has room."""

    @property
    def group_slots(self) -> int:
        """Return the slots that the pools can fill.

        A run of one node can wait in a slot that never gets a node. A gang would keep its other
        nodes idle meanwhile.
        """
        return min(self.slots, self.workers or self.slots)
