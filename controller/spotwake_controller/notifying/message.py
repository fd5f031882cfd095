"""These are the fields that a receiver is sent. Receivers depend on them, so none may change."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel

from spotwake.model.codes import EndingCode
from spotwake.model.run import State

EventKind = Literal["ended", "late"]


class RunFacts(BaseModel, frozen=True):
    """These facts describe one run. Fields keep their defaults if its record could not be read."""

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
    code: EndingCode | None = None
    step: int | None = None
    total_steps: int | None = None
    metrics: dict[str, float | str] = {}
    deadline: AwareDatetime | None = None
    late_seconds: float | None = None


class Message(BaseModel, frozen=True):
    """A message is one request to the receiver, about one run or many."""

    format: int = 1
    id: str
    """The id is the same each time that this message is sent."""
    event: EventKind
    at: AwareDatetime
    sweep: str | None = None
    """This is the sweep that all of the message's runs belong to, if there is one."""
    unfinished: int | None = None
    """This many of that sweep's runs have not ended."""
    ids: dict[State, list[str]]
    """These are the ids of all of the message's runs, by state."""
    runs: list[RunFacts]
    """These are the facts of the first few runs, beginning with those that failed."""
