"""This policy replaces messages that have vanished, as when a queue is purged or made anew."""

from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster.objects import is_paused
from spotwake_controller.policies.actions import LaneAction, SendAgain
from spotwake_controller.views.lane import LaneView


def decide(view: LaneView) -> Iterator[LaneAction]:
    """Ask for new messages if the lane is empty. KEDA confirms that by having made no Job."""
    is_empty = view.counts and not view.counts.active and not any(j.is_open for j in view.jobs)
    settled = timedelta(seconds=view.timers.controller.settled_seconds)
    has_settled = view.newest_change and view.silence(view.newest_change) > settled
    if is_empty and has_settled and not is_paused(view.scaled_job):
        yield SendAgain()
