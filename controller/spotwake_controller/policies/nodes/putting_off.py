"""This policy keeps a worker's pod from asking the autoscaler for a node that must not come.

Such a node would overfill its pool, or Azure would refuse it while an evicted node holds its quota,
at the cost of a backoff of 5 to 30 minutes. A request is put off only for a short while at a time,
so that a run still recovers if the controller stops.
"""

from collections.abc import Iterator

from spotwake.cluster import scale_up_delay
from spotwake.cluster.objects import created
from spotwake.cluster.scale_up_delay import FOR_THE_CONTROLLER_SECONDS
from spotwake_controller.policies.actions import SetScaleUpDelay
from spotwake_controller.policies.nodes import limits
from spotwake_controller.views.nodes import NodesView

# A pass can take half a minute, so a delay is renewed well before it ends.
_SHORTEST_SECONDS = 60


def decide(view: NodesView) -> Iterator[SetScaleUpDelay]:
    steered = limits.steered_lanes(view)
    for name, lane in view.lanes.items():
        must_wait = name in steered or view.waits_for_quota(lane)
        usual = scale_up_delay.usual(lane.needs_a_gpu)
        for pod in lane.waiting_pods:
            age, delay = int((view.at - created(pod)).total_seconds()), scale_up_delay.of(pod)
            if must_wait and delay < age + _SHORTEST_SECONDS:
                yield SetScaleUpDelay(pod["metadata"]["name"], age + FOR_THE_CONTROLLER_SECONDS)
            elif not must_wait and delay > usual:
                yield SetScaleUpDelay(pod["metadata"]["name"], usual)
