"""Jobs and messages that would start or keep a node for nothing."""

from collections.abc import Iterator

from spotwake.cluster.objects import created, is_paused
from spotwake_controller.policies.actions import Action, RemoveJob, ScanMessages
from spotwake_controller.views.lane import Job, LaneView


def decide(view: LaneView) -> Iterator[Action]:
    generation = str(view.scaled_job["metadata"]["generation"])
    open_jobs = [job for job in view.jobs if job.is_open]
    unstarted = [job for job in open_jobs if not job.pods_in("Running", "Succeeded")]
    # Both counts can lag, so the larger is believed.
    surplus = len(open_jobs) - max(view.unfinished, view.counts.active) if view.counts else 0
    for job in sorted(unstarted, key=_progress):
        if job.generation not in (None, generation):
            yield RemoveJob(job.name, "it has not started, and the stack has changed")
        elif is_paused(view.scaled_job):
            yield RemoveJob(job.name, "it has not started, and the queue is paused")
        elif surplus > 0:
            yield RemoveJob(job.name, "it has not started, and no message needs it")
        surplus -= 1
    if view.counts and view.counts.active > view.unfinished:
        excess = view.counts.active - view.unfinished
        yield ScanMessages(view.slots, "obsolete", str(excess))


def _progress(job: Job) -> tuple[bool, float]:
    """Jobs without a node go first, and of those the newest."""
    has_a_node = any(pod["spec"].get("nodeName") for pod in job.pods_in("Pending"))
    return has_a_node, -created(job.raw).timestamp()
