"""These functions perform the policies' actions on runs.

A controller may die between any two calls, and another may be doing the same at the same time.
"""

import logging
from collections.abc import Callable
from functools import partial

from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Run, now
from spotwake.scheduling.order import entry_of
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.acting.dependencies import Dependencies
from spotwake_controller.acting.messages import Send
from spotwake_controller.policies.actions import (
    Admit,
    CheckDependencies,
    FailForItsImage,
    RunAction,
    SetCapacity,
    TryTheNextSize,
    Withdraw,
)
from spotwake_controller.views.queue import QueueView

log = logging.getLogger(__name__)


Bind = Callable[[Lane], Binding | None]
"""This returns the spare lane for the view's shape, or None if no spare is left."""


def perform(
    action: RunAction,
    view: QueueView,
    runs: Runs,
    send: Send,
    dependencies: Dependencies,
    bind: Bind | None = None,
) -> None:
    """Perform one action. `bind` gives a run its spare lane, and is None for a queue's own."""
    if isinstance(action, CheckDependencies):
        dependencies.check(action.run, view)
        return
    run = runs.read(action.run)
    is_as_seen = not run.finished and entry_of(run) == view.entries[run.id]
    if not is_as_seen:
        unfinished.update(runs.blobs, run)
    match action:
        # A gang that has changed may no longer fit, so it waits for the next pass.
        case Admit() if is_as_seen or not run.is_gang:
            open_lane(run, "main", runs, send, bind)
        case Withdraw():
            runs.update(run.id, _withdraw)
        case SetCapacity() if is_as_seen:
            _set_capacity(run, action, runs, send, bind)
        case FailForItsImage(cause=cause):
            runs.update(run.id, partial(transitions.fail_for_its_image, cause=cause, at=now()))
        case TryTheNextSize() if is_as_seen:
            runs.update(run.id, _try_the_next_size)


def send_to_all_nodes(run: Run, lane: Lane, message: RunMessage, send: Send) -> None:
    for _ in range(run.nodes):
        send(lane, message)


def open_lane(run: Run, lane: Lane, runs: Runs, send: Send, bind: Bind | None = None) -> None:
    """Send the run's messages and only then record that, so that no crash loses the run."""
    is_resting = (end := tickets.resting_until(run, lane)) and now() < end
    if run.finished or run.awaits or is_resting or tickets.is_open(run, lane):
        return
    message = tickets.next_message(run, lane)
    message.binding = bind(lane) if bind else None
    if not tickets.is_void(run, lane, message):  # it is void if no spare lane was left
        send_to_all_nodes(run, lane, message, send)
        runs.update(run.id, lambda run: tickets.note_a_message(run, lane, message, now()))


def _try_the_next_size(run: Run) -> None:
    if (size := entry_of(run).size) and not (run.this_round or run.seats):
        run.sizes = sorted(run.sizes, key=size.__eq__)
        tickets.close(run, "main", now())


def _withdraw(run: Run) -> None:
    if not entry_of(run).has_begun:
        tickets.close(run, "main", now())
    elif run.is_gang and run.state == "queued" and tickets.is_open(run, "main"):
        tickets.void(run, "main", now())


def _set_capacity(
    seen: Run, action: SetCapacity, runs: Runs, send: Send, bind: Bind | None
) -> None:
    def note_the_choice(run: Run) -> None:
        if not run.finished and run.round == seen.round:
            run.capacity = action.capacity

    log.info("The run %s needs %s capacity", seen.id, action.capacity)
    run = runs.update(seen.id, note_the_choice)
    if run.round != seen.round:
        return
    for lane in action.lanes:
        open_lane(run, lane, runs, send, bind)
    for lane in tickets.OTHER.keys() - action.lanes:
        runs.update(run.id, partial(tickets.close, lane=lane, at=now()))
