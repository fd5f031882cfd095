"""This policy acts on the runs of a shape whose image does not work, or whose nodes do not come."""

from collections.abc import Iterator

from spotwake_controller.policies.actions import Admit, FailForItsImage, RunAction, TryTheNextSize
from spotwake_controller.views.queue import QueueView


def decide(view: QueueView) -> Iterator[RunAction]:
    for run, entry in view.entries.items() if view.shape else ():
        if view.image_fault:
            yield FailForItsImage(run, view.image_fault)
        elif run in view.overdue:
            yield TryTheNextSize(run)
        elif entry.has_begun and not (entry.lanes or entry.is_gang):
            yield Admit(run)  # its spare lane has been freed, so it needs a new message
