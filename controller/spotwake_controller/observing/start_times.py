"""This module measures how long a worker takes to start, which deadlines are planned with."""

from spotwake.cluster.objects import created, ready_since
from spotwake.scheduling.controller_report import Start, starts_key
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import last_report
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.views.lane import LaneView

_KEPT = 20
# The autoscaler gives a VM up by then, so a longer wait was a shortage.
_LONGEST_START_SECONDS = 30 * 60


class StartTimes:
    """This keeps, for each queue and size, how long the latest pods took to start.

    Only pods whose node had to boot count. A start on a node that was already running says nothing
    of the next one.
    """

    def __init__(self, kubernetes: Kubernetes, blobs: Blobs) -> None:
        self._kubernetes, self._blobs = kubernetes, blobs
        self._known: dict[str, list[Start]] | None = None
        self._measured: dict[str, set[str]] = {}

    def by_queue(self) -> dict[str, list[Start]]:
        """Return the starts. After a restart, they are read from the controller's last report."""
        if self._known is None:
            report = last_report(self._blobs)
            self._known = dict(report.starts) if report else {}
        return self._known

    def measure(self, lane: str, queue: str, view: LaneView) -> None:
        key = starts_key(queue, view.binding.shape.size if view.binding else None)
        measured = self._measured.setdefault(lane, set())
        measured &= view.seats.keys()
        for pod in (pod for job in view.jobs for pod in job.pods_in("Running")):
            seat = view.seats.get(name := pod["metadata"]["name"])
            if not seat or name in measured:
                continue
            measured.add(name)
            # `started` is when the worker arrived, however long the rest of its group takes.
            seconds = (seat.started - created(pod)).total_seconds()
            known = self.by_queue().get(key, [])
            if seconds > _LONGEST_START_SECONDS or any(each.pod == name for each in known):
                continue
            if ready_since(self._kubernetes.node(seat.node)) >= created(pod):
                start = Start(pod=name, lane=view.lane, seconds=seconds)
                self.by_queue()[key] = [*known, start][-_KEPT:]
