"""A message in a queue asks for one node for a run."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, field_validator

from spotwake.model import migrations
from spotwake.model.fields.run_ids import is_run_id
from spotwake.model.formats import versions
from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.run import Run

UNREADABLE = "Unreadable"
"""A worker of any release gives this reason when it dead-letters a message."""
_NUMBERS_OF_A_SPARE = 10**12


class RunMessage(BaseModel):
    """A message only points at a stored run, so the queue's limit on size binds no request."""

    format: int = versions.FORMAT
    run: str
    round: int = 0
    ticket: int = 0
    submitted: str | None = None
    """This timestamp tells the run from an earlier one that had the same id, and was deleted."""
    binding: Binding | None = None
    """The message was sent to this spare lane, or else to one of the queue's own."""

    @classmethod
    def of(cls, run: Run, round_: int, ticket: int = 0, binding: Binding | None = None) -> Self:
        return cls(run=run.id, round=round_, ticket=ticket, submitted=_stamp(run), binding=binding)

    @classmethod
    def decode(cls, body: bytes, properties: Mapping[Any, Any]) -> Self:
        """Read a message of any release up to this one, given its application properties too."""
        document = versions.load(body, "The message")
        if isinstance(document, dict):
            document = migrations.message(document, properties)
        return versions.validate(cls, document, "The message")

    def is_of_a_deleted_namesake(self, run: Run) -> bool:
        return self.submitted not in (None, _stamp(run))

    @field_validator("run")
    @classmethod
    def _names_a_run(cls, run: str) -> str:
        if not is_run_id(run):
            raise ValueError("not a run id")
        return run

    @property
    def was_sent_by_spotwake(self) -> bool:
        """Return whether the run was once accepted. A message that someone typed has no round."""
        return "round" in self.model_fields_set


def _stamp(run: Run) -> str:
    return f"{run.submitted.timestamp():.6f}"


def stored_number(sequence_number: int, lane: Lane, binding: Binding | None = None) -> int:
    """Return the number that a record knows a message by. Each lane counts its own messages."""
    if binding:
        return binding.spare * _NUMBERS_OF_A_SPARE + sequence_number
    return sequence_number if lane == "main" else -sequence_number
