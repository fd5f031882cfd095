"""A policy is a pure function from a view to actions that are safe to repeat."""

from spotwake_controller.policies import (
    admission,
    cannot_start,
    deadlines,
    dependencies,
    lost_messages,
    shapes,
    silent_workers,
    unneeded,
)
from spotwake_controller.policies.actions import LaneAction, NodeAction, RunAction
from spotwake_controller.policies.nodes import placeholders, putting_off, surplus, taints
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.nodes import NodesView
from spotwake_controller.views.queue import QueueView


def decide_for_lane(view: LaneView) -> list[LaneAction]:
    policies = (silent_workers, cannot_start, unneeded, lost_messages)
    return [action for policy in policies for action in policy.decide(view)]


def decide_for_nodes(view: NodesView) -> list[NodeAction]:
    policies = (surplus, putting_off, placeholders, taints)
    return [action for policy in policies for action in policy.decide(view)]


def decide_for_runs(view: QueueView) -> list[RunAction]:
    """Return the actions on a queue's runs, the most urgent first, since a pass may not do all."""
    policies = (shapes, deadlines, admission, dependencies)
    return [action for policy in policies for action in policy.decide(view)]
