"""What the controller sees of one lane's Jobs in one round, and what it can do about them."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from spotwake.azure.service_bus import Counts
from spotwake.cluster.objects import Json, condition
from spotwake.model.run import Holder, Lane
from spotwake.model.timers import Timers


@dataclass(frozen=True)
class Job:
    """One of KEDA's Jobs, with its pods."""

    raw: Json
    pods: list[Json]

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def generation(self) -> str | None:
        """That of the ScaledJob which it was made from."""
        annotations: dict[str, str] = self.raw["metadata"].get("annotations", {})
        return annotations.get("scaledjob.keda.sh/generation")

    @property
    def has_failed(self) -> bool:
        return condition(self.raw, "Failed").get("status") == "True"

    @property
    def is_open(self) -> bool:
        return not self.has_failed and condition(self.raw, "Complete").get("status") != "True"

    def pods_in(self, *phases: str) -> list[Json]:
        """Return the pods in these phases that are not being deleted."""
        staying = (pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in staying if pod["status"]["phase"] in phases]


@dataclass(frozen=True, kw_only=True)
class LaneView:
    """One lane at one moment."""

    at: datetime
    watching_since: datetime
    """Blob Storage and Kubernetes have both answered in every round since."""
    scaled_job: Json
    lane: Lane = "main"
    jobs: list[Job] = field(default_factory=list)
    unfinished: int = 0
    """How many messages the runs have here, by the index."""
    newest_change: datetime | None = None
    """Of their runs' states or messages."""
    holders: dict[str, Holder] = field(default_factory=dict)
    """By pod, the open attempts of one node, and the seats of groups that train or gather."""
    ended: dict[str, datetime] = field(default_factory=dict)
    """When each pod that has had an attempt was let go. It is read in thorough rounds."""
    leases: dict[str, datetime] = field(default_factory=dict)
    """When each node's kubelet last reached the API server."""
    warnings: list[Json] = field(default_factory=list)
    """Events of that type."""
    nodes: list[Json] = field(default_factory=list)
    """Those of its pools. They are read in thorough rounds, if a pod waits."""
    counts: Counts | None = None
    """None where it is not needed, or could not be had."""
    is_thorough: bool = False
    """Once a minute, `holders` is checked against the records, and so is known to be whole."""
    timers: Timers = field(default_factory=Timers)

    @property
    def slots(self) -> int:
        return int(self.scaled_job["spec"]["maxReplicaCount"])

    def silence(self, last_sign: datetime) -> timedelta:
        """An outage silences everyone, so only the time since it ended counts."""
        return self.at - max(last_sign, self.watching_since)
