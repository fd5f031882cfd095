"""Runs whose messages have vanished, as when a queue is purged or made anew under its name."""

from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster.objects import is_paused
from spotwake_controller.policies.actions import Action, SendAgain
from spotwake_controller.views.lane import LaneView


def decide(view: LaneView) -> Iterator[Action]:
    """KEDA counts the messages by itself, and having made no Job is its way of agreeing."""
    is_empty = view.counts and not view.counts.active and not any(j.is_open for j in view.jobs)
    settled = timedelta(seconds=view.timers.controller.settled_seconds)
    has_settled = view.newest_change and view.silence(view.newest_change) > settled
    if is_empty and has_settled and not is_paused(view.scaled_job):
        yield SendAgain()
