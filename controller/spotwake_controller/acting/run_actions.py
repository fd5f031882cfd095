"""These functions perform the policies' actions on runs.

A controller may die between any two calls, and another may be doing the same at the same time.
"""

import logging
from collections.abc import Callable
from functools import partial

from spotwake.errors import SpotwakeError
from spotwake.model import liveness, transitions
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Lane, Run, State, now
from spotwake.scheduling.order import entry_of
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.policies.actions import (
    Admit,
    CheckDependencies,
    RunAction,
    SetCapacity,
    Withdraw,
)
from spotwake_controller.views.queue import QueueView

log = logging.getLogger(__name__)

_CHECKED_AT_ONCE = 25

Send = Callable[[Lane, RunMessage], None]


def perform(action: RunAction, view: QueueView, runs: Runs, send: Send) -> None:
    run = runs.read(action.run)
    is_as_seen = not run.finished and entry_of(run) == view.entries[run.id]
    if not is_as_seen:
        unfinished.update(runs.blobs, run)
    match action:
        case Admit() if is_as_seen or run.nodes == 1:
            _open(run, "main", runs, send)
        case Withdraw():
            runs.update(run.id, _withdraw)
        case SetCapacity() if is_as_seen:
            _set_capacity(run, action, runs, send)
        case CheckDependencies():
            ended = [other for other in run.awaits if other not in view.unfinished]
            states = {other: _state_of(other, runs) for other in ended[:_CHECKED_AT_ONCE]}
            runs.update(run.id, partial(_settle, states, run.round))


def send_again(run: Run, lane: Lane, runs: Runs, send: Send) -> None:
    """Send a run's messages again, since they have vanished from the lane."""

    def unseat_silent_workers(run: Run) -> None:
        live = liveness.live_seats(run, lane, now())
        for seat in [each for each in run.seats if each.lane == lane and each not in live]:
            seats.leave(run, seat.worker, now())

    if run.seats:  # their messages will not come back to free them, and new ones would be spares
        run = runs.update(run.id, unseat_silent_workers)
    if not run.finished and tickets.is_open(run, lane):
        log.info("Sending the run %s again, since it has no message", run.id)
        _send_all(run, lane, send)


def _open(run: Run, lane: Lane, runs: Runs, send: Send) -> None:
    is_resting = (end := tickets.resting_until(run, lane)) and now() < end
    if not (run.finished or run.awaits or is_resting or tickets.is_open(run, lane)):
        message = _send_all(run, lane, send)
        runs.update(run.id, lambda run: tickets.note_a_message(run, lane, message, now()))


def _send_all(run: Run, lane: Lane, send: Send) -> RunMessage:
    message = tickets.next_message(run, lane)
    for _ in range(run.nodes):
        send(lane, message)
    return message


def _withdraw(run: Run) -> None:
    if not entry_of(run).has_begun:
        tickets.close(run, "main", now())
    elif run.nodes > 1 and run.state == "queued" and tickets.is_open(run, "main"):
        tickets.void(run, "main", now())


def _set_capacity(seen: Run, action: SetCapacity, runs: Runs, send: Send) -> None:
    def note_the_choice(run: Run) -> None:
        if not run.finished and run.round == seen.round:
            run.capacity = action.capacity

    log.info("The run %s needs %s capacity", seen.id, action.capacity)
    run = runs.update(seen.id, note_the_choice)
    if run.round != seen.round:
        return
    for lane in action.lanes:
        _open(run, lane, runs, send)
    for lane in tickets.OTHER.keys() - action.lanes:
        runs.update(run.id, partial(tickets.close, lane=lane, at=now()))


def _state_of(run_id: str, runs: Runs) -> State | None:
    try:
        return runs.read(run_id).state
    except SpotwakeError:  # it is gone, damaged, or of a later release
        return None


def _settle(states: dict[str, State | None], round_: int, run: Run) -> None:
    for other, state in states.items():
        if run.round == round_ and state not in ("queued", "running"):
            transitions.settle_a_wait(run, other, state, now())
