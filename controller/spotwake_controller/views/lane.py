"""A lane view is what the controller sees of one lane's Jobs and messages in one pass."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction

from spotwake.azure.service_bus import Counts
from spotwake.cluster.objects import Json, condition
from spotwake.model import liveness
from spotwake.model.connection import Gpus
from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.run import Seat
from spotwake.model.timers import Timers


@dataclass(frozen=True)
class Job:
    """This is one of KEDA's Jobs or a placeholder, with its pods."""

    raw: Json
    pods: list[Json]

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def generation(self) -> str | None:
        """Return the generation of the ScaledJob that the Job was made from."""
        annotations: dict[str, str] = self.raw["metadata"].get("annotations", {})
        return annotations.get("scaledjob.keda.sh/generation")

    @property
    def has_failed(self) -> bool:
        return condition(self.raw, "Failed").get("status") == "True"

    @property
    def is_open(self) -> bool:
        return not self.has_failed and condition(self.raw, "Complete").get("status") != "True"

    @property
    def has_a_node(self) -> bool:
        return any(pod["spec"].get("nodeName") for pod in self.pods_in("Pending", "Running"))

    def is_older_than(self, scaled_job: Json) -> bool:
        """Return whether the ScaledJob has changed since the Job was made, as in an upgrade."""
        current: int = scaled_job["metadata"]["generation"]
        return self.generation is not None and int(self.generation) < current

    def pods_in(self, *phases: str) -> list[Json]:
        """Return the pods in these phases that are not being deleted."""
        staying = (pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in staying if pod["status"]["phase"] in phases]


@dataclass(frozen=True, kw_only=True)
class LaneView:
    """A lane view describes one lane at one moment."""

    at: datetime
    watching_since: datetime
    """Blob Storage and Kubernetes have both answered in every pass since this time."""
    scaled_job: Json
    lane: Lane = "main"
    binding: Binding | None = None
    """A queue's own lanes have none."""
    needs_a_gpu: bool = True
    pools: list[str] = field(default_factory=list)
    gpus_taken: dict[str, Fraction] = field(default_factory=dict)
    """In these pools, a worker's cores or memory take the room of this many GPUs."""
    jobs: list[Job] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    """These are the ids of the runs that have messages in the lane, oldest first."""
    expected_messages: int = 0
    """The index says that the runs have this many messages in the lane."""
    newest_change: datetime | None = None
    """The state or the messages of one of the lane's runs last changed at this time."""
    seats: dict[str, Seat] = field(default_factory=dict)
    """This maps a pod's name to its worker's place in a run, if it trains one or waits to."""
    released: dict[str, datetime] = field(default_factory=dict)
    """This says when each pod of a past attempt was last needed, if all records were listed."""
    leases: dict[str, datetime] = field(default_factory=dict)
    """This says when each node's kubelet last reached the API server."""
    warnings: list[Json] = field(default_factory=list)
    """These are the Kubernetes events of the type Warning."""
    nodes: list[Json] = field(default_factory=list)
    """These are the nodes of the lane's pools. They are read only while a run is unfinished."""
    counts: Counts | None = None
    """This is None if the messages did not need counting, or could not be counted."""
    knows_all_seats: bool = False
    """A pod that is not in `seats` can be taken to have no run, as in a thorough pass."""
    knows_attempts_since: datetime | None = None
    """A pod that was made since then, and is in neither `seats` nor `released`, has had no run."""
    timers: Timers = field(default_factory=Timers)

    @property
    def slots(self) -> int:
        return int(self.scaled_job["spec"]["maxReplicaCount"])

    @property
    def pod_spec(self) -> Json:
        return dict(self.scaled_job["spec"]["jobTargetRef"]["template"]["spec"])

    @property
    def image(self) -> str:
        return str(self.pod_spec["containers"][0]["image"])

    @property
    def waiting_pods(self) -> list[Json]:
        """Return the workers' pods that wait for a node."""
        return [pod for job in self.jobs if not job.has_a_node for pod in job.pods_in("Pending")]

    def room_taken(self, pool: str) -> Gpus:
        """Return the GPUs that a worker takes there. One without any takes a node, which is one."""
        limits = self.pod_spec["containers"][0]["resources"]["limits"]
        return self.gpus_taken.get(pool) or int(limits.get("nvidia.com/gpu", 1))

    def silence(self, last_sign: datetime) -> timedelta:
        """Return the time since a sign of life, or since the last outage if that is later."""
        return self.at - max(last_sign, self.watching_since)

    def is_silent(self, last_sign: datetime) -> bool:
        """Return whether the silence exceeds `silent_seconds`, which alone does not prove death."""
        return self.silence(last_sign) > timedelta(seconds=self.timers.silent_seconds)

    def is_dead(self, last_sign: datetime) -> bool:
        """Return whether the silence has reached `liveness.DEAD`, the longer of the two limits."""
        return self.silence(last_sign) >= liveness.DEAD
