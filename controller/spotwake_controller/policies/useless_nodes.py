"""This module detects nodes that come and are paid for, but give no worker a GPU.

The autoscaler parks such a node when it has been idle, and starts it again for as long as a pod
waits. So only a pause of the queue ends its bill.
"""

from datetime import datetime, timedelta

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import LONGEST_TO_OFFER_GPUS

_REFUSALS = 3
# This leaves the autoscaler time to replace one bad node with a good one.
_LONGEST_WAIT = timedelta(minutes=45)


def cause(view: LaneView, since: datetime | None) -> str | None:
    """Return why the lane's nodes give no GPU, if so, judging by the pods made after `since`."""
    if not view.needs_a_gpu:
        return None
    made = (pod for job in view.jobs for pod in job.pods)
    pods = sorted((p for p in made if not since or objects.created(p) > since), key=objects.created)
    said = {e["involvedObject"].get("uid"): e for e in view.warnings if e.get("reason") == "NoGpu"}
    latest = [pod["metadata"]["uid"] for pod in pods if pod["spec"].get("nodeName")][-_REFUSALS:]
    if not view.seats and len(latest) == _REFUSALS and all(uid in said for uid in latest):
        return f"{_REFUSALS} workers in a row said: {said[latest[-1]]['message']}"
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
    if waiting and view.at - objects.created(waiting[0]) > _LONGEST_WAIT:
        ready = list(filter(objects.is_ready, view.nodes))
        # A node that is neither faulty nor new is busy, or the pod would have been placed there.
        if not any(_is_starting(node, view) for node in ready):
            return next(filter(None, map(_fault_of, ready)), None)
    return None


def _is_starting(node: Json, view: LaneView) -> bool:
    is_new = view.at - objects.ready_since(node) <= LONGEST_TO_OFFER_GPUS
    return is_new and not objects.gpu_fault(node)


def _fault_of(node: Json) -> str | None:
    name = node["metadata"]["name"]
    if fault := objects.gpu_fault(node):
        return f"the GPU of {name} is unusable ({fault})"
    return None if objects.gpus_offered(node) else f"{name} advertises no GPU"
