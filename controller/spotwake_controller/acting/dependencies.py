"""This module releases or fails the runs that wait for others, with few requests.

N runs can each wait for the same N others. So each of those is read once, and a waiting run's
record is written only when few are left, or when one has not succeeded.
"""

from dataclasses import dataclass
from functools import partial

from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.run import Run, State, now
from spotwake.parallel import FOR_SMALL_REQUESTS, many_at_once
from spotwake.scheduling.order import Entry, entry_of
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.views.queue import QueueView

# `status` names this many of the runs that one waits for.
_FEW = 3


@dataclass(frozen=True)
class _Waiting:
    """This is what a waiting run's record said while the run had this entry in the index."""

    entry: Entry
    round: int
    awaits: frozenset[str]


class Dependencies:
    """This remembers what one queue's runs wait for, and which of those runs have succeeded."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._waiting: dict[str, _Waiting] = {}
        self._equal_sets: dict[frozenset[str], frozenset[str]] = {}
        self._succeeded: set[str] = set()
        self._unindexed: set[str] = set()

    def begin_a_pass(self, view: QueueView) -> None:
        self._waiting = {run: each for run, each in self._waiting.items() if run in view.entries}
        self._equal_sets = {each.awaits: each.awaits for each in self._waiting.values()}
        self._succeeded.difference_update(view.unfinished)  # the id has gone to a new run
        self._unindexed.clear()
        if not any(entry.awaits for entry in view.entries.values()):
            self._succeeded.clear()

    def check(self, run_id: str, view: QueueView) -> None:
        waiting = self._waiting.get(run_id)
        if not waiting or waiting.entry != view.entries[run_id]:
            waiting = self._waiting[run_id] = self._read(run_id, view.entries[run_id])
        ended = waiting.awaits.difference(self._succeeded, view.unfinished, self._unindexed)
        states = self._first_failure(sorted(ended))
        left = waiting.awaits - self._succeeded
        if states or (len(left) <= _FEW and left != waiting.awaits):
            succeeded: dict[str, State | None] = dict.fromkeys(waiting.awaits - left, "succeeded")
            self._runs.update(run_id, partial(_settle, succeeded | states, waiting.round))
            del self._waiting[run_id]

    def _read(self, run_id: str, entry: Entry) -> _Waiting:
        run = self._runs.read(run_id)
        if run.finished or entry_of(run) != entry:
            unfinished.update(self._runs.blobs, run)
        awaits = frozenset(run.awaits)
        return _Waiting(entry, run.round, self._equal_sets.setdefault(awaits, awaits))

    def _first_failure(self, ended: list[str]) -> dict[str, State | None]:
        """Return the first of these runs that is failed, cancelled or gone, with its state.

        A failure is not cached, since that run can be retried.
        """
        start, count = 0, 1  # if a whole sweep has failed, each waiting run reads only one of it
        while some := ended[start : start + count]:
            states = dict(zip(some, many_at_once(self._state_of, some), strict=True))
            self._succeeded |= {run for run in some if states[run] == "succeeded"}
            self._unindexed |= {run for run in some if states[run] in ("queued", "running")}
            for run, state in states.items():
                if state in ("failed", "cancelled", None):
                    return {run: state}
            start, count = start + count, min(2 * count, FOR_SMALL_REQUESTS)
        return {}

    def _state_of(self, run_id: str) -> State | None:
        try:
            return self._runs.read(run_id, known={}).state
        except SpotwakeError:  # it is gone, damaged, or of a later release
            return None


def _settle(states: dict[str, State | None], round_: int, run: Run) -> None:
    for other, state in states.items() if run.round == round_ else ():
        transitions.settle_a_wait(run, other, state, now())
