"""The controller's decisions: pure functions from a view to actions that are safe to repeat."""

from spotwake_controller.policies import (
    admission,
    cannot_start,
    deadlines,
    dependencies,
    lost_messages,
    silent_workers,
    unneeded,
)
from spotwake_controller.policies.actions import Action, RunAction
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.queue import QueueView


def decide(view: LaneView) -> list[Action]:
    policies = (silent_workers, cannot_start, unneeded, lost_messages)
    return [action for policy in policies for action in policy.decide(view)]


def decide_for_runs(view: QueueView) -> list[RunAction]:
    """The most urgent come first, since a round may not have time for all."""
    return [*deadlines.decide(view), *admission.decide(view), *dependencies.decide(view)]
