"""The controller stores a report of itself, for clients that cannot see the cluster."""

from datetime import timedelta

from pydantic import AwareDatetime, BaseModel, Field

from spotwake.model.formats.versions import FORMAT
from spotwake.model.lanes.binding import Binding, Lane

STALE_AFTER = timedelta(minutes=3)
"""A controller that runs writes its report every minute."""


class AutoPause(BaseModel, frozen=True):
    """An auto-pause is the controller's own pause of a queue whose workers cannot start."""

    cause: str
    generation: int
    """This is the ScaledJob's generation. A later one means that the stack has changed."""
    since: AwareDatetime
    seconds: float
    workers: int = 0
    """This many workers had good nodes, if a bad node is the cause. The pause ends if one ends."""
    blames_the_image: bool = False
    lifted: bool = False

    @property
    def until(self) -> AwareDatetime:
        return self.since + timedelta(seconds=self.seconds)

    @property
    def text(self) -> str:
        return f"paused until {self.until:%H:%M} UTC, since no worker can start: {self.cause}"


class Start(BaseModel, frozen=True):
    """A start has the seconds from a pod's creation until its worker came.

    It is measured only if the pod's node had to boot.
    """

    pod: str
    lane: Lane
    seconds: float


def starts_key(queue: str, size: str | None) -> str:
    """Return the report's key for the measurements of how long a queue and size take to start."""
    return f"{queue}/{size}" if size else queue


class ControllerReport(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The report is one blob, which the controller writes whenever its content changes."""

    format: int = FORMAT
    at: AwareDatetime
    auto_pauses: dict[str, AutoPause] = Field(default={}, alias="holds")
    """The pauses that are in force are keyed by the name of their lane."""
    paused: list[str] = []
    """A person has paused these lanes."""
    slots: dict[str, int] = {}
    """Each lane asks for at most this many nodes at once."""
    group_slots: dict[str, int] = {}
    """Each queue's pools can fill at most this many of its main lane's `slots`."""
    starts: dict[str, list[Start]] = {}
    """These are the latest starts of each queue and size, under the keys of `starts_key`."""
    bindings: list[Binding] = []
    """These spare lanes are in use."""
    without_a_lane: str | None = None
    """This run is the first that waits for a spare lane, if any does."""
    kept_for: dict[str, str] = {}
    """This maps a pool to the run that waits for its GPUs, and gets them before any later run."""
    over_the_limit: list[str] = []
    """These runs wait, since their owners would have more GPUs than the stack allows."""
    faults: list[str] = []
    """This lists what the controller has failed to do since its last report."""

    def slots_for_groups(self, lane: str) -> int | None:
        return self.group_slots.get(lane) or self.slots.get(lane)
