"""This module holds a reading of the cluster's objects, and answers questions about it."""

from dataclasses import dataclass

from spotwake.cluster import autoscaler_status
from spotwake.cluster.objects import (
    Json,
    binding_of,
    created,
    is_paused,
    seen,
)
from spotwake.labels import POOL_LABEL, QUEUE_LABEL, WORKER_EVENTS
from spotwake.model.lanes.binding import Binding


@dataclass(frozen=True)
class ClusterState:
    """`ClusterState` holds the objects that explain why a run waits, all read at one moment."""

    pods: list[Json]
    events: list[Json]
    nodes: list[Json]
    """Only the nodes of the stack's pools are included."""
    power: dict[str, str]
    """This maps each node that is not ready to its power state, such as `deallocated` or `gone`."""
    scaled_jobs: dict[str, Json]
    autoscaler_status: str

    def pods_of(self, queue: str) -> list[Json]:
        """Return the queue's pods that are not being deleted, oldest first."""
        found = [
            pod
            for pod in self.pods
            if pod["metadata"].get("labels", {}).get(QUEUE_LABEL) == queue
            and "deletionTimestamp" not in pod["metadata"]
        ]
        return sorted(found, key=created)

    def nodes_of(self, pools: list[str]) -> list[Json]:
        return [node for node in self.nodes if node["metadata"]["labels"][POOL_LABEL] in pools]

    def events_of(self, item: Json) -> list[Json]:
        """Return an object's events, oldest first."""
        uid = item["metadata"]["uid"]
        return sorted((e for e in self.events if e["involvedObject"].get("uid") == uid), key=seen)

    def worker_events(self, pod: Json) -> list[Json]:
        events = self.events_of(pod)
        return [e for e in events if e.get("source", {}).get("component") == WORKER_EVENTS]

    def bindings(self) -> list[Binding]:
        """Return the spare lanes that are in use."""
        return list(filter(None, map(binding_of, self.scaled_jobs.values())))

    def is_paused(self, queue: str) -> bool:
        return queue in self.scaled_jobs and is_paused(self.scaled_jobs[queue])

    def backoffs(self) -> dict[str, str]:
        """Return the pools whose scale-up has failed and is in backoff, each with the cause."""
        return autoscaler_status.scale_ups(self.autoscaler_status).backoffs
