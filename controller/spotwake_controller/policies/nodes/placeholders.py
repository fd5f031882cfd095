"""This policy starts the wanted placeholders, and ends those that are unneeded or stuck."""

from collections.abc import Container, Iterator
from datetime import timedelta

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake_controller.policies.actions import EndPod, NodeAction, RemoveJob
from spotwake_controller.policies.nodes import limits, replacements, spares
from spotwake_controller.views.nodes import NodesView


def decide(view: NodesView) -> Iterator[NodeAction]:
    steering = {each.job: each for each in limits.wanted(view)}
    urgent = {each.job: each for each in replacements.wanted(view)} | steering
    # The autoscaler must not see a placeholder beside the one that it follows, or both get a node.
    if removals := list(_removals(view, urgent, steering)):
        yield from removals
    else:
        known = {job.name for job in view.placeholders}
        yield from (each for name, each in urgent.items() if name not in known)
        replacing = {pool for each in urgent.values() for pool in each.pools}
        yield from (each for each in spares.wanted(view) if not replacing.intersection(each.pools))
    for job in (job for job in view.placeholders if job.is_open):
        # Without its pod the Job fails, and the failed Job then prevents another try.
        for pod in job.pods_in("Pending"):
            if _cannot_pull(pod, view):
                yield EndPod(pod["metadata"]["name"], "its image cannot be pulled")
            elif spares.pool_of(job) and not job.has_a_node and _has_met_a_backoff(pod, view):
                yield EndPod(pod["metadata"]["name"], "the pool has no capacity or quota for it")


def _removals(
    view: NodesView, urgent: Container[str], steering: Container[str]
) -> Iterator[RemoveJob]:
    for job in view.placeholders:
        # A Job whose pod has just ended is left to be marked as complete or failed.
        is_waiting = job.is_open and not job.has_a_node and job.pods_in("Pending")
        if is_waiting and not (job.name in urgent or spares.is_still_wanted(job, view)):
            yield RemoveJob(job.name, "its node is no longer wanted")
        # Such a placeholder avoids all nodes that are up, so the one that it had is parked or dead.
        elif job.name in steering and (job.has_a_node or not job.is_open):
            yield RemoveJob(job.name, "it has had a node, and its lane lacks one again")


def _cannot_pull(pod: Json, view: NodesView) -> bool:
    longest = timedelta(seconds=view.timers.controller.failing_start_seconds)
    return bool(objects.pull_failure(pod)) and view.at - objects.scheduled(pod) > longest


def _has_met_a_backoff(pod: Json, view: NodesView) -> bool:
    """Return whether a scale-up has failed. Each further one would double the backoff."""
    own = (
        e
        for e in view.declined_scale_ups
        if e["involvedObject"].get("uid") == pod["metadata"]["uid"]
    )
    return any("in backoff" in event["message"] for event in own)
