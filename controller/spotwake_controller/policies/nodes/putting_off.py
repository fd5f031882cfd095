"""These policies keep a worker's pod from asking the autoscaler for a node that must not come yet.

By its annotation, the autoscaler looks at a pod that wants a GPU only once that is 30 s old. So
removing the Job before then, which KEDA makes anew, puts the request off. Unlike a pause, that also
ends if the controller stops.
"""

from collections.abc import Iterator

from spotwake.cluster.objects import created
from spotwake_controller.policies.actions import RemoveJob
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import NodesView

_LONGEST_WAIT_SECONDS = 12


def for_quota(view: NodesView) -> Iterator[RemoveJob]:
    """Put off the requests that Azure would refuse, at the cost of a backoff of 5 to 30 minutes."""
    for lane in filter(view.waits_for_quota, view.lanes.values()):
        yield from _all_but(0, lane, "an evicted node still holds the quota for its node")


def for_room(lane: LaneView, workers: int) -> Iterator[RemoveJob]:
    """Put off the requests of a lane that has room for only this many further workers."""
    pods = (pod for job in lane.jobs for pod in job.pods_in("Pending", "Running"))
    starting = sum(
        "nodeName" in pod["spec"] and pod["metadata"]["name"] not in lane.seats for pod in pods
    )
    yield from _all_but(max(0, workers - starting), lane, "other runs fill its pool's maxNodes")


def _all_but(kept: int, lane: LaneView, why: str) -> Iterator[RemoveJob]:
    asking = sorted(
        (created(pod), job.name)
        for job in lane.jobs
        if lane.needs_a_gpu and not job.has_a_node
        for pod in job.pods_in("Pending")
    )
    for since, job in asking[kept:]:
        if (lane.at - since).total_seconds() > _LONGEST_WAIT_SECONDS:
            yield RemoveJob(job, why)
