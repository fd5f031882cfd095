"""Runs that wait for others."""

from collections.abc import Iterator

from spotwake_controller.observing.line_view import LineView, Review, RunAction


def decide(view: LineView) -> Iterator[RunAction]:
    for run, entry in view.entries.items():
        if any(other not in view.unfinished for other in entry.awaits):
            yield Review(run)
