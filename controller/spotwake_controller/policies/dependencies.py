"""This policy has a run's dependencies checked once any of them is no longer unfinished."""

from collections.abc import Iterator

from spotwake_controller.policies.actions import CheckDependencies, RunAction
from spotwake_controller.views.queue import QueueView


def decide(view: QueueView) -> Iterator[RunAction]:
    for run, entry in view.entries.items():
        if any(other not in view.unfinished for other in entry.awaits):
            yield CheckDependencies(run)
