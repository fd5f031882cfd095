"""These are the actions that a policy can ask for. Each of them is safe to repeat."""

from dataclasses import dataclass
from typing import Literal

from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Capacity
from spotwake.scheduling.controller_report import AutoPause


@dataclass(frozen=True)
class RemoveJob:
    """Delete a Job. KEDA makes another if a message needs one.

    A worker that is still running saves, as it does on an eviction notice.
    """

    job: str
    why: str


@dataclass(frozen=True)
class EndPod:
    """Delete a pod with a short grace period, since its worker has nothing left to save."""

    pod: str
    why: str


@dataclass(frozen=True)
class ScanMessages:
    """Receive the lane's first messages, drop the obsolete ones, and find who has lost a lock."""

    window: int
    """The scan stops after this many messages that are needed, since KEDA counts no further."""
    purpose: Literal["obsolete", "silent"]
    trigger: str
    """This describes what called for the scan. While it stays the same, the scans back off."""


@dataclass(frozen=True)
class SetAutoPause:
    """Pause the lane, or resume it if `pause.lifted`. With None, remove the stored pause."""

    pause: AutoPause | None


@dataclass(frozen=True)
class SendAgain:
    """Send each of the lane's runs its messages again. A spare message does no harm."""


LaneAction = RemoveJob | EndPod | ScanMessages | SetAutoPause | SendAgain


@dataclass(frozen=True)
class StartPlaceholder:
    """Have the image pulled on a node of these pools, for which the autoscaler may bring one."""

    job: str
    image: str
    pools: tuple[str, ...]
    avoid: tuple[str, ...]
    """The placeholder stays off these nodes."""
    why: str
    warms_a_spare: bool = False


@dataclass(frozen=True)
class SetScaleUpDelay:
    """Have the autoscaler bring no node for a pod until that is this many seconds old."""

    pod: str
    seconds: int


@dataclass(frozen=True)
class MarkSurplus:
    """Taint a node that no worker may have, since runs fill its pool."""

    node: str


@dataclass(frozen=True)
class LiftTaint:
    """Remove one of spotwake's taints from a node."""

    node: str
    key: str


NodeAction = StartPlaceholder | RemoveJob | EndPod | SetScaleUpDelay | MarkSurplus | LiftTaint


@dataclass(frozen=True)
class Admit:
    """Send a held run's messages, one for each node."""

    run: str


@dataclass(frozen=True)
class Withdraw:
    """Void the messages of a run that has not begun, or of a gang that is waiting for nodes."""

    run: str


@dataclass(frozen=True)
class SetCapacity:
    """Store the capacity in the run's record, open these lanes, and close any other."""

    run: str
    capacity: Capacity
    lanes: list[Lane]


@dataclass(frozen=True)
class CheckDependencies:
    """Release or fail a run, according to how the runs that it waits for have ended."""

    run: str


@dataclass(frozen=True)
class FailForItsImage:
    """Fail a run that has had no attempt, since no worker can start in its image."""

    run: str
    cause: str


@dataclass(frozen=True)
class TryTheNextSize:
    """Void the messages of a run that has not begun, and make their size the run's last choice."""

    run: str


RunAction = Admit | Withdraw | SetCapacity | CheckDependencies | FailForItsImage | TryTheNextSize
