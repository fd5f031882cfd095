"""This policy removes workers that have died with their node, or are frozen on it.

A worker is given up only on two signs that do not share a service, so no one outage ends a run.
"""

from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster.objects import scheduled, started
from spotwake.model.run import Seat
from spotwake_controller.policies.actions import EndPod, LaneAction, RemoveJob, ScanMessages
from spotwake_controller.views.lane import LaneView

# A kubelet renews its node's lease every 10 s, whatever the stack's timers say.
_SILENT_KUBELET = timedelta(seconds=20)
# Once it has left its run, a worker only deletes old checkpoints and settles its message.
_LINGERING = timedelta(minutes=2)
# A worker allows ten minutes to install, ten for its roles, and five for a lock to lapse.
LONGEST_IDLE = timedelta(minutes=30)


def decide(view: LaneView) -> Iterator[LaneAction]:
    frozen = []
    for job in view.jobs:
        for pod in job.pods_in("Pending", "Running"):
            if not (node := pod["spec"].get("nodeName")):
                continue
            seat = view.seats.get(name := pod["metadata"]["name"])
            lease = view.leases.get(node, view.watching_since)
            if seat:
                is_dead = view.is_silent(seat.heartbeat) and view.silence(lease) > _SILENT_KUBELET
            else:
                is_dead = view.knows_all_seats and view.is_dead(max(lease, scheduled(pod)))
            is_old = pod["status"]["phase"] == "Running" and view.at - started(pod) > LONGEST_IDLE
            if is_dead:
                yield RemoveJob(job.name, f"its node {node} has gone silent")
            elif seat:
                frozen += [seat.pod] if seems_frozen(seat, view) else []
            elif view.knows_all_seats and is_old:
                yield RemoveJob(job.name, "its worker trains nothing, and has not ended")
            elif name in view.released and view.silence(view.released[name]) > _LINGERING:
                yield EndPod(name, "its attempt is over, and it has not ended")
    if frozen:
        yield ScanMessages(view.slots, "silent", " ".join(frozen))


def seems_frozen(seat: Seat, view: LaneView) -> bool:
    """Return whether the worker shows the first sign of being frozen, which is silence.

    The second sign is that a scan receives its message, since its lock has lapsed.
    """
    return view.is_dead(seat.heartbeat)
