"""What a receiver is told. Receivers depend on these fields, so none may change."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel

from spotwake.model.run import State

Event = Literal["ended", "late"]


class RunFacts(BaseModel, frozen=True):
    """One run. The fields that have defaults keep them if its record could not be read."""

    id: str
    name: str | None
    owner: str | None
    queue: str | None
    state: State
    submitted: AwareDatetime
    changed: AwareDatetime
    attempts: int
    sweep: str | None = None
    round: int | None = None
    reason: str | None = None
    step: int | None = None
    total_steps: int | None = None
    metrics: dict[str, float | str] = {}
    deadline: AwareDatetime | None = None
    late_seconds: float | None = None


class Message(BaseModel, frozen=True):
    """One request to the receiver, about one run or many."""

    format: int = 1
    id: str
    """The same each time that this message is sent."""
    event: Event
    at: AwareDatetime
    sweep: str | None = None
    """The one that all its runs belong to."""
    unfinished: int | None = None
    """How many of that sweep's runs have not ended."""
    ids: dict[State, list[str]]
    """Of all its runs."""
    runs: list[RunFacts]
    """The first few, beginning with those that failed."""
