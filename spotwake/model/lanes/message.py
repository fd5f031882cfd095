"""The queue's message, which claims a GPU for a run."""

from typing import Self

from pydantic import BaseModel, Field, field_validator

from spotwake.model.request import is_run_id
from spotwake.model.run import Lane, Run


class RunMessage(BaseModel):
    """Points at a stored run, so that a request's size is not bound by the queue's limit."""

    format: int = 1
    run: str
    round: int = 0
    ticket: int = Field(default=0, exclude=True)
    """It travels beside the body, in which the first release refuses any other key."""
    submitted: str | None = Field(default=None, exclude=True)
    """This travels beside it too, and tells the run from an earlier one that had its id."""

    @classmethod
    def of(cls, run: Run, round_: int, ticket: int = 0) -> Self:
        return cls(run=run.id, round=round_, ticket=ticket, submitted=_stamp(run))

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
        """Its run was then accepted once. A message that someone typed has no round."""
        return "round" in self.model_fields_set


def _stamp(run: Run) -> str:
    return f"{run.submitted.timestamp():.6f}"


def stored_number(sequence_number: int, lane: Lane) -> int:
    """Each lane counts its own messages, and a record must tell them apart."""
    return sequence_number if lane == "main" else -sequence_number
