"""What the controller says of itself, for those who cannot see the cluster."""

from datetime import timedelta

from pydantic import AwareDatetime, BaseModel, Field

from spotwake.model.run import Lane

STALE_AFTER = timedelta(minutes=3)
"""A controller that runs writes its report every minute."""


class AutoPause(BaseModel, frozen=True):
    """A pause of the controller's, on a queue whose workers cannot start."""

    cause: str
    generation: int
    """Of the ScaledJob. A later one means that the stack has changed."""
    since: AwareDatetime
    seconds: float
    lifted: bool = False

    @property
    def until(self) -> AwareDatetime:
        return self.since + timedelta(seconds=self.seconds)

    @property
    def text(self) -> str:
        return f"paused until {self.until:%H:%M} UTC, since no worker can start: {self.cause}"


class Start(BaseModel, frozen=True):
    """How long it took from a pod's creation to its attempt, when its node had to boot."""

    pod: str
    lane: Lane
    seconds: float


class ControllerReport(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The blob that the controller writes."""

    format: int = 1
    at: AwareDatetime
    auto_pauses: dict[str, AutoPause] = Field(default={}, alias="holds")
    """By the name of the lane."""
    slots: dict[str, int] = {}
    """How many nodes each lane asks for at once."""
    group_slots: dict[str, int] = {}
    """By queue, how many of the main lane's `slots` its pools can ever fill."""
    starts: dict[str, list[Start]] = {}
    """Each queue's latest."""
    faults: list[str] = []
    """What it has failed to do since its last report."""
    records_cancellations: bool = False
    """Whether it writes the records of runs that were cancelled together."""

    def slots_for_groups(self, lane: str) -> int | None:
        return self.group_slots.get(lane) or self.slots.get(lane)
