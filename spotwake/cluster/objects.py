"""These functions read facts from Kubernetes objects, which are given as plain JSON."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from spotwake.labels import BAD_GPU_TAINT, BINDING, DATA_READER, PAUSED
from spotwake.model.lanes.binding import Binding

Json = dict[str, Any]


def created(item: Json) -> datetime:
    return datetime.fromisoformat(item["metadata"]["creationTimestamp"])


def seen(event: Json) -> datetime:
    stamp = event.get("lastTimestamp") or event.get("eventTime")
    return datetime.fromisoformat(stamp) if stamp else created(event)


def condition(item: Json, kind: str) -> Json:
    conditions = item.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(item: Json) -> bool:
    return condition(item, "Ready").get("status") == "True"


def is_staying(item: Json) -> bool:
    """Return whether an object is not being deleted."""
    return "deletionTimestamp" not in item["metadata"]


def is_paused(scaled_job: Json) -> bool:
    annotations = scaled_job["metadata"].get("annotations", {})
    return bool(annotations.get(PAUSED, "false").lower() != "false")


def binding_of(scaled_job: Json) -> Binding | None:
    """Return what the controller has bound a ScaledJob to. A queue's own has no binding."""
    with suppress(ValidationError):
        return Binding.model_validate_json(
            scaled_job["metadata"].get("annotations", {}).get(BINDING, "")
        )
    return None


def scheduled(pod: Json) -> datetime:
    stamp = condition(pod, "PodScheduled").get("lastTransitionTime")
    return datetime.fromisoformat(stamp) if stamp else created(pod)


def container_state(pod: Json) -> Json:
    statuses = pod["status"].get("containerStatuses") or [{}]
    return dict(statuses[0].get("state", {}))


def started(pod: Json) -> datetime:
    stamp = container_state(pod).get("running", {}).get("startedAt")
    return datetime.fromisoformat(stamp) if stamp else scheduled(pod)


def ready_since(node: Json) -> datetime:
    stamp = condition(node, "Ready").get("lastTransitionTime")
    return datetime.fromisoformat(stamp) if stamp else created(node)


def gpus_offered(node: Json) -> int:
    return int(node["status"].get("allocatable", {}).get("nvidia.com/gpu", 0))


def taint(node: Json, key: str) -> Json:
    return next((each for each in node["spec"].get("taints", []) if each["key"] == key), {})


def gpu_fault(node: Json) -> str | None:
    """Return the fault that a worker found in the node's GPU, from the taint that it left."""
    found = taint(node, BAD_GPU_TAINT)
    return str(found.get("value", "no cause")).replace("-", " ") if found else None


def pull_failure(pod: Json) -> str | None:
    status = pod["status"]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName"):
            return str(waiting.get("message") or waiting["reason"])
    return None


def mount_failure(pod: Json, events: list[Json]) -> str | None:
    """Say why a pod's volume cannot be mounted, given the pod's events, oldest first."""
    failures = [event for event in events if event["reason"] == "FailedMount"]
    # The kubelet pulls the image only once all volumes are mounted.
    has_gone_on = any(event["reason"] in ("Pulling", "Pulled") for event in events)
    if pod["status"]["phase"] != "Pending" or not failures or has_gone_on or pull_failure(pod):
        return None
    said = " ".join(failures[-1]["message"].split())[:400]
    if "Authorization" in failures[-1]["message"]:
        said += (
            f". The workers' identity needs the role {DATA_READER} on that container, and the "
            "account's firewall must admit the cluster. `pulumi up` restores the role"
        )
    return said
