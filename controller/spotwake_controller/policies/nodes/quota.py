"""This policy keeps workers from asking for a node while an evicted one still holds the quota.

Azure would refuse, and the autoscaler would then leave the pool alone for 5 to 30 minutes. It looks
at a pod that wants a GPU only once that is 30 s old. So removing the Job before then, which KEDA
makes anew, puts the request off. Unlike a pause, that also ends if the controller stops.
"""

from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster.objects import created
from spotwake_controller.policies.actions import RemoveJob
from spotwake_controller.views.nodes import NodesView

_LONGEST_WAIT = timedelta(seconds=12)


def decide(view: NodesView) -> Iterator[RemoveJob]:
    for lane in view.lanes.values():
        for job in lane.jobs if lane.needs_a_gpu and view.waits_for_quota(lane) else []:
            is_due = any(view.at - created(pod) > _LONGEST_WAIT for pod in job.pods_in("Pending"))
            if is_due and not job.has_a_node:
                yield RemoveJob(job.name, "an evicted node still holds the quota for its node")
