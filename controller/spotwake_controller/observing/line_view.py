"""What the controller sees of one queue's runs in one round, and what it can do about them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from spotwake.model.run import Capacity, Lane
from spotwake.scheduling.controller_report import Start
from spotwake.scheduling.deadlines import Prospect
from spotwake.scheduling.order import Entry


@dataclass(frozen=True, kw_only=True)
class LineView:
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
    prospects: dict[str, Prospect] = field(default_factory=dict)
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


@dataclass(frozen=True)
class Admit:
    """Send a held run's messages, one for each node."""

    run: str


@dataclass(frozen=True)
class Withdraw:
    """Void the messages of a run that has not begun, or of a group that is gathering."""

    run: str


@dataclass(frozen=True)
class Steer:
    """Note the choice in the record, open these lanes, and close the other."""

    run: str
    capacity: Capacity
    lanes: list[Lane]


@dataclass(frozen=True)
class Review:
    """See how the runs have ended that this one waits for."""

    run: str


RunAction = Admit | Withdraw | Steer | Review
