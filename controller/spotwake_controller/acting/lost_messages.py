"""A run whose message has left its queue unused gets a new one, or is failed with the cause."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from azure.servicebus import ServiceBusReceiver

from spotwake.errors import SpotwakeError
from spotwake.model import liveness, transitions
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Lane
from spotwake.model.lanes.message import UNREADABLE, RunMessage, stored_number
from spotwake.model.run import Run, now
from spotwake.storage.records.runs import Runs
from spotwake_controller.acting.messages import Send, decode
from spotwake_controller.acting.run_actions import send_to_all_nodes

log = logging.getLogger(__name__)

MOST_REPLACEMENTS = 5
"""A lane's messages are replaced this often in one round of a run. After that, the run fails."""

_PAGE = 100


@dataclass(frozen=True)
class DeadLetter:
    """A dead letter is a run's message that Service Bus or a worker has set aside."""

    message: RunMessage
    number: int
    """The run's record knows the message by this number."""
    reason: str | None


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
        send_to_all_nodes(run, lane, tickets.next_message(run, lane), send)


def fail_without_a_queue(runs: Runs, run_id: str, queue: str) -> None:
    reason = f"its queue {queue} has been removed. Declare that again, and `spotwake retry`"
    with suppress(SpotwakeError):
        runs.update(
            run_id,
            lambda run: transitions.fail_for_lost_message(run, run.round, None, reason, now()),
        )


def peek_at_dead_letters(receiver: ServiceBusReceiver, lane: Lane) -> Iterator[DeadLetter]:
    """Yield the dead letters that name a run. They stay, for the alert and for inspection."""
    while page := receiver.peek_messages(_PAGE):
        for letter in page:
            with suppress(SpotwakeError):
                message = decode(letter)
                number = stored_number(letter.sequence_number or 0, lane, message.binding)
                yield DeadLetter(message, number, letter.dead_letter_reason)


def handle_dead_letters(
    letters: Collection[DeadLetter], run_ids: Collection[str], lane: Lane, runs: Runs, send: Send
) -> None:
    """Fail those of the runs that needed a dead letter, unless new messages can save them.

    If a worker has called a message unreadable, and the controller can read both it and its run,
    then that worker was left over from before an upgrade, and the next one will do better.
    """
    by_run = defaultdict[str, list[DeadLetter]](list)
    for letter in letters:
        by_run[letter.message.run].append(letter)
    for run_id in filter(by_run.__contains__, run_ids):
        with suppress(SpotwakeError):  # the run has been deleted, or its record cannot be read
            _handle_one_run(runs.read(run_id), by_run[run_id], lane, runs, send)


def replace_messages(seen: Run, lane: Lane, runs: Runs, send: Send) -> None:
    """Send a new message for each of the run's nodes, and then void its earlier ones in the lane.

    After a crash between the two steps the dead letter still counts, so both are done again.
    """
    at, current = now(), tickets.next_message(seen, lane)
    message = current.model_copy(update={"ticket": current.ticket + 1})

    def void_the_earlier_ones(run: Run) -> None:
        # If a worker has meanwhile dropped a new message as a spare, the earlier ones are needed.
        has_new_spares = run.spare_messages != seen.spare_messages
        if run.tickets.get(lane) == seen.tickets.get(lane) and not (has_new_spares or run.finished):
            for seat in [s for s in run.seats if s.lane == lane and s.ticket < message.ticket]:
                seats.leave(run, seat.worker, now())
            tickets.note_replacements(run, lane, message, at)

    log.info("Sending the run %s again, since an older worker could not read it", seen.id)
    send_to_all_nodes(seen, lane, message, send)
    runs.update(seen.id, void_the_earlier_ones)


def _handle_one_run(
    run: Run, letters: list[DeadLetter], lane: Lane, runs: Runs, send: Send
) -> None:
    letters = [each for each in letters if not each.message.is_of_a_deleted_namesake(run)]
    unreadable = [e for e in letters if e.reason == UNREADABLE and e.message.round == run.round]
    can_be_replaced = len({each.message.ticket for each in unreadable}) <= MOST_REPLACEMENTS
    replaceable = unreadable if can_be_replaced else []
    if any(_needs_replacing(run, lane, letter) for letter in replaceable):
        replace_messages(run, lane, runs, send)
        return
    for letter in letters:
        if letter not in replaceable and not tickets.is_void(run, lane, letter.message):
            runs.update(run.id, partial(_fail, letter, lane))


def _needs_replacing(run: Run, lane: Lane, letter: DeadLetter) -> bool:
    """Return whether the run still needs this dead letter, and has no live attempt in the lane."""
    last = run.attempts[-1] if run.state == "running" else None
    is_training = last and last.lane == lane and not liveness.is_dead(last.heartbeat, now())
    counts = not tickets.is_void(run, lane, letter.message) and tickets.is_open(run, lane)
    return counts and not (run.finished or is_training or letter.number in run.spare_messages)


def _fail(letter: DeadLetter, lane: Lane, run: Run) -> None:
    reason = (
        f"its message was dead-lettered ({letter.reason or 'no reason'}). "
        "`spotwake retry` goes on from its last checkpoint"
    )
    if not tickets.is_void(run, lane, letter.message):
        transitions.fail_for_lost_message(run, letter.message.round, letter.number, reason, now())
