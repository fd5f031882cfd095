"""These are the actions that a policy can ask for. Each is safe to repeat."""

from dataclasses import dataclass
from typing import Literal

from spotwake.model.run import Capacity, Lane
from spotwake.scheduling.controller_report import AutoPause


@dataclass(frozen=True)
class RemoveJob:
    """KEDA makes another if a message needs one. A worker that still runs saves, as on a notice."""

    job: str
    why: str


@dataclass(frozen=True)
class EndPod:
    """For a worker that has nothing left to save, and so needs no time for it."""

    pod: str
    why: str


@dataclass(frozen=True)
class ScanMessages:
    """Take the queue's first messages, drop the obsolete ones, and find who has lost a lock."""

    window: int
    """Stop after this many that are needed, since KEDA counts no further."""
    purpose: Literal["obsolete", "silent"]
    occasion: str
    """While this stays the same, the sweep is repeated ever more rarely."""


@dataclass(frozen=True)
class SetAutoPause:
    """Pause the queue, resume it with a hold that is lifted, or forget that with None."""

    hold: AutoPause | None


@dataclass(frozen=True)
class SendAgain:
    """Give each of the lane's runs its messages. A spare one does no harm."""


Action = RemoveJob | EndPod | ScanMessages | SetAutoPause | SendAgain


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
