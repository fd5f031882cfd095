"""These functions read facts from Kubernetes objects, which are given as plain JSON."""

from datetime import datetime
from typing import Any

from spotwake.labels import BAD_GPU_TAINT, PAUSED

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


def is_paused(scaled_job: Json) -> bool:
    annotations = scaled_job["metadata"].get("annotations", {})
    return bool(annotations.get(PAUSED, "false").lower() != "false")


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


def gpu_fault(node: Json) -> str | None:
    """Return the fault that a worker found in the node's GPU, from the taint that it left."""
    taints = (each for each in node["spec"].get("taints", []) if each["key"] == BAD_GPU_TAINT)
    return next((str(taint.get("value", "no cause")).replace("-", " ") for taint in taints), None)


def pull_failure(pod: Json) -> str | None:
    status = pod["status"]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName"):
            return str(waiting.get("message") or waiting["reason"])
    return None
