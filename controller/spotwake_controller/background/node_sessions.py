"""This task records for how long each node is up, so that reports count all that is paid."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from spotwake.accounting import sessions
from spotwake.accounting.sessions import Session
from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import POOL_LABEL, SPARE_LABEL
from spotwake.model.connection import PoolOffer
from spotwake.model.run import now
from spotwake.storage.blobs import Blobs
from spotwake_controller.kubernetes import Kubernetes

# A pod that has waited longer has mostly waited for capacity, which costs nothing.
_LONGEST_BOOT_SECONDS = 15 * 60


class NodeSessions:
    """`NodeSessions` stores each node's span of uptime, and ends it once the node is not ready."""

    def __init__(
        self, kubernetes: Kubernetes, blobs: Blobs, pools: Mapping[str, PoolOffer]
    ) -> None:
        self._kubernetes, self._blobs, self._pools = kubernetes, blobs, pools
        self.current: list[Session] = []

    def record(self) -> list[str]:
        nodes = [
            node
            for node in self._kubernetes.gpu_nodes()
            if objects.is_ready(node) and node["metadata"]["labels"][POOL_LABEL] in self._pools
        ]
        stored = sessions.open_ones(self._blobs)
        jobs, leases = (self._kubernetes.jobs(), self._kubernetes.leases()) if nodes else ({}, {})
        pods = [pod for own in jobs.values() for job in own for pod in job.pods]
        current = []
        for node in nodes:
            name, pool = node["metadata"]["name"], node["metadata"]["labels"][POOL_LABEL]
            own = [pod for pod in pods if pod["spec"].get("nodeName") == name]
            ready, offer = objects.ready_since(node), self._pools[pool]
            new = Session(
                node=name,
                pool=pool,
                vm_size=offer.vm_size,
                spot=offer.spot,
                ready=ready,
                until=ready,
            )
            session = stored.pop(new.name, None) or new
            # An evicted node is called ready for a while, but its lease is no longer renewed.
            session = _extended(session, own, max(session.until, leases.get(name) or now()))
            sessions.store(self._blobs, session)
            current.append(session)
        for session in stored.values():
            sessions.end(self._blobs, session)
        self.current = current
        return []


def _extended(session: Session, pods: Sequence[Json], until: datetime) -> Session:
    """Return the session extended to `until`, with the seconds of booting and pulling.

    Those are worked out from the node's pods.
    """
    # A node that was only out of reach for a while has pods from before it became ready again.
    came = [pod for pod in pods if objects.scheduled(pod) >= session.ready]
    waits = [(session.ready - objects.created(pod)).total_seconds() for pod in came]
    boot = min(max([0, *waits]), _LONGEST_BOOT_SECONDS) if session.until == session.ready else 0
    pulling, reached = 0.0, session.until
    for start, end in sorted((objects.scheduled(pod), _start_of(pod) or until) for pod in pods):
        if (end := min(end, until)) > (start := max(start, reached)):
            pulling, reached = pulling + (end - start).total_seconds(), end
    purposes = [SPARE_LABEL in pod["metadata"].get("labels", {}) for pod in came]
    purposes += [] if session.is_warming is None else [session.is_warming]
    return session.model_copy(
        update={
            "is_warming": all(purposes) if purposes else None,
            "until": until,
            "boot_seconds": max(boot, session.boot_seconds),
            "pull_seconds": session.pull_seconds + pulling,
            "is_pulling": any(pod["status"]["phase"] == "Pending" for pod in pods),
        }
    )


def _start_of(pod: Json) -> datetime | None:
    """Return when the pod's container started, or None if it has yet to."""
    if pod["status"]["phase"] == "Pending":
        return None
    stamps = (state.get("startedAt") for state in objects.container_state(pod).values())
    stamp = next(filter(None, stamps), None)
    return datetime.fromisoformat(stamp) if stamp else objects.scheduled(pod)
