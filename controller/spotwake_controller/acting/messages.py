"""This module drops a lane's obsolete messages, and fails the runs that have lost theirs."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from azure.servicebus import ServiceBusReceivedMessage, ServiceBusReceiver

from spotwake.azure.service_bus import body_of
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage, stored_number
from spotwake.model.run import Holder, Lane, Run, now
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller.views import holders

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
"""A pass waits this long for any one piece of work that involves Service Bus."""

# A scan ends well within the shortest lock, and soon enough not to delay the next pass much.
_LONGEST_SCAN = timedelta(seconds=4)
_RECEIVE_SECONDS = 1
_PAGE = 100


@dataclass
class ScanResult:
    """This is what a scan of a lane's messages has found."""

    unlocked: list[Holder] = field(default_factory=list)
    """These workers have lost their locks, since the scan received their messages."""
    deliveries: int = 0
    """No message that is still needed has had more deliveries than this, counting the scan's."""


def scan(receiver: ServiceBusReceiver, runs: Runs, window: int, lane: Lane = "main") -> ScanResult:
    """Receive messages and drop the obsolete ones, until `window` needed ones have been seen.

    Service Bus hands messages out only in order, so the needed ones stay locked until the end.
    """
    result, end = ScanResult(), now() + _LONGEST_SCAN
    needed: list[ServiceBusReceivedMessage] = []
    try:
        while len(needed) < window and now() < end:
            if not (received := receiver.receive_messages(1, _RECEIVE_SECONDS)):
                break
            needed.append(message := received[0])
            # The run is read under the lock, so no worker can come to rely on the message.
            if not (found := _run_of(message, runs)):
                continue
            run, pointer = found
            number = stored_number(message.sequence_number or 0, lane)
            if not run or transitions.is_obsolete(run, lane, pointer):
                receiver.complete_message(needed.pop())
                log.info("Dropped a message that the run %s does not need", pointer.run)
            else:
                result.unlocked += [each for each in holders.of(run) if each.message == number]
    finally:
        for message in needed:
            receiver.abandon_message(message)
    result.deliveries = max(((each.delivery_count or 0) + 1 for each in needed), default=0)
    return result


def fail_dead_lettered(
    dead_letters: ServiceBusReceiver, runs: Runs, unfinished: Collection[str], lane: Lane = "main"
) -> None:
    """Fail the runs whose messages were dead-lettered.

    The dead letters stay where they are, for the alert and for whoever looks into them.
    """
    for letter in _peek_at_all(dead_letters):
        with suppress(SpotwakeError):
            pointer = _pointer_in(letter)
            run = runs.read(pointer.run) if pointer.run in unfinished else None
            is_its_own = run and not pointer.is_of_a_deleted_namesake(run)
            if run and is_its_own and not tickets.is_void(run, lane, pointer):
                reason = (
                    f"its message was dead-lettered ({letter.dead_letter_reason or 'no reason'}). "
                    "`spotwake retry` goes on from its last checkpoint"
                )
                strand = partial(
                    transitions.fail_for_lost_message,
                    message_round=pointer.round,
                    message=stored_number(letter.sequence_number or 0, lane),
                    reason=reason,
                    at=now(),
                )
                runs.update(pointer.run, strand)


def fail_without_a_queue(runs: Runs, run_id: str, queue: str) -> None:
    reason = f"its queue {queue} has been removed. Declare that again, and `spotwake retry`"
    with suppress(SpotwakeError):
        runs.update(
            run_id,
            lambda run: transitions.fail_for_lost_message(run, run.round, None, reason, now()),
        )


def _run_of(message: ServiceBusReceivedMessage, runs: Runs) -> tuple[Run | None, RunMessage] | None:
    """Return the message's run, which is None if it is gone for good, and what the message says.

    Return None for what is left to a worker: a bare request, or the message of a run that has no
    record yet or is of a later release.
    """
    with suppress(SpotwakeError):
        pointer = _pointer_in(message)
        with suppress(UnknownRunError):
            run = runs.read(pointer.run)
            return None if pointer.is_of_a_deleted_namesake(run) else run, pointer
        if pointer.was_sent_by_spotwake and runs.is_gone(pointer.run):
            return None, pointer
    return None


def _pointer_in(message: ServiceBusReceivedMessage) -> RunMessage:
    return RunMessage.decode(body_of(message), message.application_properties or {})


def _peek_at_all(receiver: ServiceBusReceiver) -> Iterator[ServiceBusReceivedMessage]:
    while page := receiver.peek_messages(_PAGE):
        yield from page
