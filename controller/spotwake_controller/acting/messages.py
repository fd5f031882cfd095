"""This module sends messages, and scans a lane for obsolete ones and for lapsed locks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache

from azure.servicebus import (
    ServiceBusClient,
    ServiceBusReceivedMessage,
    ServiceBusReceiver,
    ServiceBusSender,
)

from spotwake.azure.service_bus import body_of, send_one
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.lanes.binding import Lane
from spotwake.model.lanes.message import RunMessage, stored_number
from spotwake.model.run import Run, Seat, now
from spotwake.storage.records.runs import Runs, UnknownRunError

log = logging.getLogger(__name__)

Send = Callable[[Lane, RunMessage], None]

TIMEOUT_SECONDS = 10
"""A pass waits this long for any one piece of work that involves Service Bus."""

# A scan ends well within the shortest lock, and soon enough not to delay the next pass much.
_LONGEST_SCAN = timedelta(seconds=4)
_RECEIVE_SECONDS = 1


@dataclass
class ScanResult:
    """This is what a scan of a lane's messages has found."""

    unlocked: list[Seat] = field(default_factory=list)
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
            number = stored_number(message.sequence_number or 0, lane, pointer.binding)
            if not run or transitions.is_obsolete(run, lane, pointer):
                receiver.complete_message(needed.pop())
                log.info("Dropped a message that the run %s does not need", pointer.run)
            else:
                result.unlocked += [each for each in run.seats if each.message == number]
    finally:
        for message in needed:
            receiver.abandon_message(message)
    result.deliveries = max(((each.delivery_count or 0) + 1 for each in needed), default=0)
    return result


@contextmanager
def sending(
    open_bus: Callable[[], ServiceBusClient], queue_of: Callable[[Lane], str]
) -> Iterator[Send]:
    """Yield a function that sends to a lane. It connects only once there is something to send."""
    with ExitStack() as opened:

        @cache
        def sender(queue: str) -> ServiceBusSender:
            bus = opened.enter_context(open_bus())
            return opened.enter_context(bus.get_queue_sender(queue))

        def send(lane: Lane, message: RunMessage) -> None:
            send_one(sender(message.binding.name if message.binding else queue_of(lane)), message)

        yield send


def decode(message: ServiceBusReceivedMessage) -> RunMessage:
    return RunMessage.decode(body_of(message), message.application_properties or {})


def _run_of(message: ServiceBusReceivedMessage, runs: Runs) -> tuple[Run | None, RunMessage] | None:
    """Return the pair of the message's run, or None if that is deleted, and the decoded message.

    Return None in place of the pair if a worker must judge the message: it is a bare request, or
    its run has no record yet or is of a later release.
    """
    with suppress(SpotwakeError):
        pointer = decode(message)
        with suppress(UnknownRunError):
            run = runs.read(pointer.run)
            return None if pointer.is_of_a_deleted_namesake(run) else run, pointer
        if pointer.was_sent_by_spotwake and runs.is_gone(pointer.run):
            return None, pointer
    return None
