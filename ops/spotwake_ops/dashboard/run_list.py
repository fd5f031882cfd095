"""This module filters and sorts the list of runs, as the page's query asks."""

from collections.abc import Iterable, Mapping
from typing import get_args

from spotwake.model.run import State
from spotwake.model.summary import Summary

STATES = get_args(State)
FILTERS = ("state", "owner", "queue")
COLUMNS = ("id", "name", "state", "owner", "queue", "attempts", "submitted")


def matching(runs: Iterable[Summary], query: Mapping[str, str]) -> list[Summary]:
    """Return the runs that pass the filters, and have each searched word in their id or name."""
    words = query.get("search", "").casefold().split()
    wanted = {key: query[key] for key in FILTERS if query.get(key)}
    return [
        run
        for run in runs
        if all(getattr(run, key) == value for key, value in wanted.items())
        and all(word in f"{run.id} {run.name or ''}".casefold() for word in words)
    ]


def in_order(runs: Iterable[Summary], column: str, descending: bool) -> list[Summary]:
    """Sort the runs by a column. Those without a value come last, and ties go to the newest."""

    def key(run: Summary) -> tuple[bool, object]:
        value = getattr(run, column)
        return (value is None) != descending, value.casefold() if isinstance(value, str) else value

    newest_first = sorted(runs, key=lambda run: run.submitted, reverse=True)
    return sorted(newest_first, key=key, reverse=descending)


def values_of(runs: Iterable[Summary], column: str) -> list[str]:
    return sorted({getattr(run, column) for run in runs} - {None}, key=str.casefold)
