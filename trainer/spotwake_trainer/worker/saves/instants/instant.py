"""An instant is a captured state of the command's folders, fit to upload as a checkpoint."""

from dataclasses import dataclass, field

from spotwake.model.run import SaveHabits
from spotwake_trainer.worker.saves.capture import Capture


@dataclass(frozen=True)
class Burst:
    """A burst sums up the writes that make one save."""

    began: float
    ended: float
    size: int


@dataclass
class Rest:
    """A rest is a period in which the command writes no save, and at most small, repeated writes.

    The nodes of a run compare theirs.
    """

    until: float
    follows: Burst | None = None
    """The rest follows these writes. This is None before the command's first save."""
    has_ended: bool = False


@dataclass(frozen=True, eq=False)
class Instant:
    """An instant holds the files as captured at one moment, and what is known of their writing."""

    capture: Capture
    moment: float
    rest: Rest
    habits: SaveHabits
    logs_only: bool = False
    is_the_helpers: bool = False
    identity: object = field(default_factory=object)
    """This stays the same in a copy that is adapted for the upload."""
