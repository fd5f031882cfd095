"""This module reads and changes the workers' namespace, as the controller's service account."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any

import lightkube
from lightkube.config.models import Cluster, User
from lightkube.operators import exists
from lightkube.resources.batch_v1 import Job as JobResource
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import ConfigMap, Event, Node, Pod
from lightkube.types import CascadeType, PatchType

from spotwake import pod_environment
from spotwake.cluster import autoscaler_status
from spotwake.cluster.api import ScaledJob
from spotwake.cluster.objects import Json
from spotwake.labels import AUTO_PAUSE, NAME_LABEL, PAUSED, PLACEHOLDER, POOL_LABEL, QUEUE_LABEL
from spotwake.scheduling.controller_report import AutoPause
from spotwake_controller.views.lane import Job

PLACEHOLDERS = "(placeholders)"  # no lane can have this name
# A frozen worker would not use the two minutes that it has for a last save.
_FROZEN_GRACE_SECONDS = 5


class Kubernetes:
    """This is the controller's client. Its changes are safe to repeat, also by two controllers."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._signed_in: tuple[str, lightkube.Client] | None = None

    def scaled_jobs(self) -> dict[str, Json]:
        return {each["metadata"]["name"]: each for each in self._list(ScaledJob)}

    def jobs(self) -> dict[str, list[Job]]:
        """Return the Jobs that are not being deleted, by their lane or under `PLACEHOLDERS`."""
        # Pods are listed last, so that a Job which is seen to have ended is seen with all of them.
        listed = self._list(JobResource)
        jobs = [job for job in listed if not job["metadata"].get("deletionTimestamp")]
        pods, found = self._list(Pod) if jobs else [], dict[str, list[Job]]()
        for job in jobs:
            own = [pod for pod in pods if job["metadata"]["uid"] in _owners(pod)]
            labels = job["metadata"].get("labels", {})
            is_a_placeholder = labels.get(NAME_LABEL) == PLACEHOLDER
            group = PLACEHOLDERS if is_a_placeholder else labels.get(QUEUE_LABEL, "")
            found.setdefault(group, []).append(Job(job, own))
        return found

    def leases(self) -> dict[str, datetime]:
        return {
            lease["metadata"]["name"]: datetime.fromisoformat(renewed)
            for lease in self._list(Lease, namespace="kube-node-lease")
            if (renewed := lease["spec"].get("renewTime"))
        }

    def node(self, name: str) -> Json:
        return self._client().get(Node, name).to_dict()

    def gpu_nodes(self) -> list[Json]:
        return self._list(Node, labels={POOL_LABEL: exists()})

    def warnings(self) -> list[Json]:
        return self._list(Event, fields={"type": "Warning"})

    def declined_scale_ups(self) -> list[Json]:
        """Return the events in which the autoscaler says why it adds no node for a pod."""
        return self._list(Event, fields={"reason": "NotTriggerScaleUp"})

    def scale_ups(self) -> autoscaler_status.ScaleUps:
        """Return the pools that the autoscaler is growing, and those in backoff."""
        name, namespace = autoscaler_status.CONFIG_MAP, autoscaler_status.NAMESPACE
        with _unless_gone():
            found = self._client().get(ConfigMap, name, namespace=namespace)
            return autoscaler_status.scale_ups((found.data or {}).get("status", ""))
        return autoscaler_status.ScaleUps()

    def set_taints(self, node: Json, taints: list[Json]) -> None:
        """Replace a node's taints, unless it has changed since it was seen."""
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"taints": taints}}
        with _unless_gone(), _ignoring(HTTPStatus.CONFLICT):
            self._client().patch(Node, node["metadata"]["name"], patch, patch_type=PatchType.MERGE)

    def annotate_pod(self, name: str, annotations: dict[str, str]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        with _unless_gone():
            self._client().patch(Pod, name, patch, patch_type=PatchType.MERGE)

    def create_job(self, job: Json) -> None:
        typed: Any = JobResource.from_dict(job)
        with _ignoring(HTTPStatus.CONFLICT):
            self._client().create(typed)

    def remove_job(self, name: str) -> None:
        with _unless_gone():
            self._client().delete(JobResource, name, cascade=CascadeType.BACKGROUND)

    def end_pod(self, name: str) -> None:
        with _unless_gone():
            self._client().delete(Pod, name, grace_period=_FROZEN_GRACE_SECONDS)

    def create_scaled_job(self, scaled_job: Json) -> bool:
        """Create a ScaledJob. Return False if there is one of that name already."""
        try:
            self._client().create(ScaledJob.from_dict(scaled_job))
        except lightkube.ApiError as error:
            if error.status.code != 409:
                raise
            return False
        return True

    def change_scaled_job(self, seen: Json, patch: Json) -> None:
        """Patch a ScaledJob. This fails if it has been deleted and made anew since `seen`."""
        metadata = {**patch.get("metadata", {}), "uid": seen["metadata"]["uid"]}
        body = {**patch, "metadata": metadata}
        with _unless_gone():
            self._client().patch(
                ScaledJob, seen["metadata"]["name"], body, patch_type=PatchType.MERGE
            )

    def remove_scaled_job(self, name: str) -> None:
        with _unless_gone():
            self._client().delete(ScaledJob, name, cascade=CascadeType.BACKGROUND)

    def set_auto_pause(self, scaled_job: Json, hold: AutoPause | None) -> None:
        annotations = {AUTO_PAUSE: hold.model_dump_json() if hold else None}
        if hold:
            annotations[PAUSED] = None if hold.lifted else "true"
        name = scaled_job["metadata"]["name"]
        # KEDA writes the status at every poll, so the version that was seen is seldom the newest.
        fresh = self.scaled_jobs().get(name)
        if fresh and _what_people_set(fresh) == _what_people_set(scaled_job):
            # With the version, this fails where a person has just paused or resumed.
            version = {"resourceVersion": fresh["metadata"]["resourceVersion"]}
            patch = {"metadata": {**version, "annotations": annotations}}
            self._client().patch(ScaledJob, name, patch, patch_type=PatchType.MERGE)

    def _list(self, kind: Any, **filters: Any) -> list[Json]:
        return [item.to_dict() for item in self._client().list(kind, **filters)]

    def _client(self) -> lightkube.Client:
        """Return a client with the current token, which the kubelet replaces within each hour."""
        folder = Path(os.environ[pod_environment.KUBERNETES_DIR])
        token = (folder / "token").read_text()
        if not self._signed_in or self._signed_in[0] != token:
            host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
            server = f"https://{f'[{host}]' if ':' in host else host}:{port}"
            config = lightkube.KubeConfig.from_one(
                cluster=Cluster(server=server, certificate_auth=str(folder / "ca.crt")),
                user=User(token=token),
            )
            self._signed_in = token, lightkube.Client(config, self._namespace, trust_env=False)
        return self._signed_in[1]


def _what_people_set(scaled_job: Json) -> list[object]:
    return [scaled_job["metadata"].get(key) for key in ("annotations", "generation")]


def _owners(pod: Json) -> list[str]:
    return [owner["uid"] for owner in pod["metadata"].get("ownerReferences", [])]


def _unless_gone() -> AbstractContextManager[None]:
    return _ignoring(HTTPStatus.NOT_FOUND)


@contextmanager
def _ignoring(status: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except lightkube.ApiError as error:
        if error.status.code != status:
            raise
