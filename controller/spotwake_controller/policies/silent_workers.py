"""This policy removes workers that have died with their node, or are frozen on it.

A worker is given up only on two signs that do not share a service, so no one outage ends a run.
"""

from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster.objects import scheduled, started
from spotwake.model.run import Holder
from spotwake_controller.policies.actions import EndPod, LaneAction, RemoveJob, ScanMessages
from spotwake_controller.views.lane import LaneView

# A worker reports at least every 6 s, and a kubelet every 10 s.
_DEAD = timedelta(seconds=20)
_DEAD_WITHOUT_A_HEARTBEAT = timedelta(minutes=1)
_FROZEN = timedelta(minutes=1)
# After its one attempt, a worker only deletes old checkpoints and settles its message.
_LINGERING = timedelta(minutes=2)
# A worker allows ten minutes to install, ten for its roles, and five for a lock to lapse.
LONGEST_IDLE = timedelta(minutes=30)


def decide(view: LaneView) -> Iterator[LaneAction]:
    frozen = []
    for job in view.jobs:
        for pod in job.pods_in("Pending", "Running"):
            if not (node := pod["spec"].get("nodeName")):
                continue
            holder = view.holders.get(name := pod["metadata"]["name"])
            node_silence = view.silence(view.leases.get(node, view.watching_since))
            if holder:
                is_dead = min(node_silence, view.silence(holder.heartbeat)) > _DEAD
            else:
                silence = min(node_silence, view.silence(scheduled(pod)))
                is_dead = view.knows_all_holders and silence > _DEAD_WITHOUT_A_HEARTBEAT
            is_old = pod["status"]["phase"] == "Running" and view.at - started(pod) > LONGEST_IDLE
            if is_dead:
                yield RemoveJob(job.name, f"its node {node} has gone silent")
            elif holder:
                frozen += [holder.pod] if seems_frozen(holder, view) else []
            elif view.knows_all_holders and is_old:
                yield RemoveJob(job.name, "its worker trains nothing, and has not ended")
            elif name in view.released and view.silence(view.released[name]) > _LINGERING:
                yield EndPod(name, "its attempt is over, and it has not ended")
    if frozen:
        yield ScanMessages(view.slots, "silent", " ".join(frozen))


def seems_frozen(holder: Holder, view: LaneView) -> bool:
    """Return whether the worker shows the first sign of being frozen, which is silence.

    The second sign is that a scan receives its message, since its lock has lapsed.
    """
    return view.silence(holder.heartbeat) > _FROZEN
