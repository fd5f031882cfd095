"""This policy removes the Jobs and messages that would start or keep a node for nothing."""

from collections.abc import Iterator

from spotwake.cluster.objects import created, is_paused
from spotwake_controller.policies.actions import LaneAction, RemoveJob, ScanMessages
from spotwake_controller.views.lane import Job, LaneView


def decide(view: LaneView) -> Iterator[LaneAction]:
    open_jobs = [job for job in view.jobs if job.is_open]
    outdated = [job for job in open_jobs if job.is_older_than(view.scaled_job)]
    for job in outdated:
        if _may_take_a_message(job, view):
            yield RemoveJob(job.name, "its worker has no run, and the stack has changed")
    unstarted = [job for job in open_jobs if not job.pods_in("Running", "Succeeded")]
    # Both the index and Resource Manager's count can lag, so the larger number is believed.
    surplus = len(open_jobs) - max(view.expected_messages, view.counts.active) if view.counts else 0
    for job in sorted(unstarted, key=_removal_order):
        if job in outdated:
            yield RemoveJob(job.name, "it has not started, and the stack has changed")
        elif is_paused(view.scaled_job):
            yield RemoveJob(job.name, "it has not started, and the queue is paused")
        elif surplus > 0:
            yield RemoveJob(job.name, "it has not started, and no message needs it")
        surplus -= 1
    if view.counts and view.counts.active > view.expected_messages:
        excess = view.counts.active - view.expected_messages
        yield ScanMessages(view.slots, "obsolete", str(excess))


def _may_take_a_message(job: Job, view: LaneView) -> bool:
    """Return whether the Job's worker is running, and is known never to have had an attempt.

    A worker that has had an attempt takes no further message, and is left to finish cleaning up.
    """
    pods = {pod["metadata"]["name"] for pod in job.pods_in("Running")}
    has_had_a_run = pods & {*view.seats, *view.released}
    return view.knows_all_seats and bool(pods) and not has_had_a_run


def _removal_order(job: Job) -> tuple[bool, float]:
    """Return a sort key that puts Jobs without a node first, and the newest first among equals."""
    return job.has_a_node, -created(job.raw).timestamp()
