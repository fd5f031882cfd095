"""Tickets void a run's messages, since Service Bus cannot take a message back.

Each lane of a run is open, and then has a message, or closed. A message carries a ticket number.
Closing a lane raises its number, which makes its messages void: whoever receives one drops it.
A lane is opened by sending a message first, and recording that afterwards, so no crash loses a run.
A run has a message for each of its nodes, all with one ticket.

The ticket of a run with a shape of its own also names the spare lane that its messages are in. If
two controllers have sent it to different ones, the first that is recorded voids the other.
"""

from datetime import datetime

from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Run, Seat, Ticket

OTHER: dict[Lane, Lane] = {"main": "on-demand", "on-demand": "main"}


def is_open(run: Run, lane: Lane) -> bool:
    if run.awaits:
        return False
    ticket = _this_rounds(run, lane)
    return ticket.is_open if ticket else _is_sent_by_the_client(run, lane)


def is_held(run: Run) -> bool:
    """Return whether the run waits for the controller to send its message."""
    return run.state == "queued" and not any(is_open(run, lane) for lane in OTHER)


def is_void(run: Run, lane: Lane, message: RunMessage) -> bool:
    binding = message.binding
    if not (binding.shape in run.shapes if binding else not run.sizes):
        return True  # it is in a lane of another shape
    if message.round > run.round:
        return False  # of a `retry` that has yet to reach the record
    # A spare lane may have been bound anew since the caller looked, so the message is believed.
    ticket = run.tickets.get(binding.lane if binding else lane)
    oldest_valid = (ticket.round, ticket.number) if ticket else (0, 0)
    if ticket and ticket.is_open and ticket.binding != binding:
        return True
    return bool(run.awaits) or (message.round, message.ticket) < oldest_valid


def binding_of(run: Run, lane: Lane) -> Binding | None:
    """Return the spare lane that the run's messages are in, if they are in one."""
    ticket = _this_rounds(run, lane)
    return ticket.binding if ticket else None


def begin_a_round(run: Run, at: datetime) -> None:
    """Void all messages of earlier rounds, and open the lane that `retry` has sent to, if any."""
    for lane in OTHER:
        is_open = _is_sent_by_the_client(run, lane)
        run.tickets[lane] = Ticket(round=run.round, number=0, is_open=is_open, at=at)


def next_message(run: Run, lane: Lane) -> RunMessage:
    ticket = _this_rounds(run, lane)
    return RunMessage.of(run, run.round, ticket.number if ticket else 0, binding_of(run, lane))


def message_of(run: Run, seat: Seat) -> RunMessage:
    return RunMessage(run=run.id, round=seat.round, ticket=seat.ticket, binding=seat.binding)


def resting_until(run: Run, lane: Lane) -> datetime | None:
    """Return when the back-off ends that a gang has in this lane after giving its nodes back."""
    ticket = _this_rounds(run, lane)
    return ticket.not_before if ticket else None


def note_a_message(run: Run, lane: Lane, message: RunMessage, at: datetime) -> None:
    """Open the lane, now that this message is known to be in it."""
    is_current = message.round == run.round and not is_void(run, lane, message)
    if is_current and not run.finished and not is_open(run, lane):
        note_replacements(run, lane, message, at)
        unseat_those_of_other_bindings(run, lane, message.binding)


def note_replacements(run: Run, lane: Lane, message: RunMessage, at: datetime) -> None:
    """Void the open lane's earlier messages, now that this one is in it for every node."""
    run.tickets[lane] = Ticket(
        round=run.round, number=message.ticket, is_open=True, at=at, binding=message.binding
    )


def unseat_those_of_other_bindings(run: Run, lane: Lane, binding: Binding | None) -> None:
    """Drop the lane's workers of any other binding, so that no group waits in two spare lanes."""
    run.seats = [seat for seat in run.seats if seat.lane != lane or seat.binding == binding]


def close(run: Run, lane: Lane, at: datetime) -> None:
    """Close the lane, unless an attempt runs in it, or a run that has begun would have no other."""
    is_in_use = run.state == "running" and run.attempts[-1].lane == lane
    is_the_last = bool(run.this_round) and not is_open(run, OTHER[lane])
    if is_open(run, lane) and not (run.finished or is_in_use or is_the_last):
        void(run, lane, at)


def void(run: Run, lane: Lane, at: datetime, not_before: datetime | None = None) -> None:
    """Close the lane in any case, and drop its workers from the run.

    `not_before` delays its reopening.
    """
    number = next_message(run, lane).ticket + 1
    run.tickets[lane] = Ticket(
        round=run.round, number=number, is_open=False, at=at, not_before=not_before
    )
    run.seats = [seat for seat in run.seats if seat.lane != lane]


def _this_rounds(run: Run, lane: Lane) -> Ticket | None:
    ticket = run.tickets.get(lane)
    return ticket if ticket and ticket.round == run.round else None


def _is_sent_by_the_client(run: Run, lane: Lane) -> bool:
    """Return whether `submit` and `retry` send this lane's message, unless they say otherwise.

    Only the controller sends a gang's messages, since two partial gangs could block each other.
    And only the controller knows the lane of a run that has a shape of its own.
    """
    return lane == "main" and not (run.is_gang or run.sizes)
