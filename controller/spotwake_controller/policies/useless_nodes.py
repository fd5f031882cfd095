"""This module detects a pool whose nodes come and are paid for, but give no worker a GPU."""

from datetime import datetime, timedelta

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake_controller.views.lane import LaneView

_REFUSALS = 3
# This leaves the autoscaler time to replace one bad node with a good one.
_LONGEST_WAIT = timedelta(minutes=45)
_LONGEST_TO_ADVERTISE = timedelta(minutes=10)


def cause(view: LaneView, since: datetime | None) -> str | None:
    """Say why no node is of any use, going by the pods that were made since the last pause."""
    if view.seats:
        return None
    made = (pod for job in view.jobs for pod in job.pods)
    pods = sorted((p for p in made if not since or objects.created(p) > since), key=objects.created)
    said = {e["involvedObject"].get("uid"): e for e in view.warnings if e.get("reason") == "NoGpu"}
    latest = [pod["metadata"]["uid"] for pod in pods if pod["spec"].get("nodeName")][-_REFUSALS:]
    if len(latest) == _REFUSALS and all(uid in said for uid in latest):
        return f"{_REFUSALS} workers in a row said: {said[latest[-1]]['message']}"
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
    if waiting and view.at - objects.created(waiting[0]) > _LONGEST_WAIT:
        faults = [_fault_of(node, view) for node in view.nodes if objects.is_ready(node)]
        return faults[0] if faults and all(faults) else None
    return None


def _fault_of(node: Json, view: LaneView) -> str | None:
    name = node["metadata"]["name"]
    if fault := objects.gpu_fault(node):
        return f"the GPU of {name} is unusable ({fault})"
    is_overdue = view.at - objects.ready_since(node) > _LONGEST_TO_ADVERTISE
    return f"{name} advertises no GPU" if is_overdue and not objects.gpus_offered(node) else None
