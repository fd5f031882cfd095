"""These tests check which runs a dead letter fails, and which get new messages instead."""

import itertools
from types import SimpleNamespace

import pytest
from azure.core.exceptions import ServiceRequestError

from spotwake.model import transitions
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import UNREADABLE
from spotwake.model.run import Ending, now
from spotwake_controller.acting import lost_messages, run_actions
from support.clock import Clock
from support.memory_blobs import Wire, a_worker, next_claim, runs_with_one
from support.received import received

EXPIRED = "TTLExpiredException"


class Lane:
    """This is the main lane of the run "run", with its messages by number and its dead letters."""

    def __init__(self, nodes=1):
        self.wire, self.messages, self.numbers = Wire(), {}, itertools.count(1)
        self.runs = runs_with_one(self.wire, nodes=nodes)
        self.letters = [received(b"no request")]
        if self.run.is_gang:
            run_actions.open_lane(self.run, "main", self.runs, self.send)
        else:
            self.send("main", tickets.next_message(self.run, "main"))

    @property
    def run(self):
        return self.runs.read("run")

    def send(self, _, message):
        self.messages[next(self.numbers)] = message

    def seat(self, number):
        seat = a_worker(f"worker-{number}", number, ticket=self.messages[number].ticket)
        self.runs.update("run", lambda run: seats.take(run, seat, {}, now()))

    def dead_letter(self, number, reason=UNREADABLE):
        body = self.messages.pop(number).model_dump_json().encode()
        self.letters.append(received(body, number, reason=reason))

    def control(self, send=None):
        pages = [[], self.letters]
        receiver = SimpleNamespace(peek_messages=lambda _: pages.pop())
        letters = list(lost_messages.peek_at_dead_letters(receiver, "main"))
        lost_messages.handle_dead_letters(letters, ["run"], "main", self.runs, send or self.send)
        return self.run

    def valid(self):
        run = self.run
        kept = (number for number in self.messages if number not in run.spare_messages)
        return [each for each in kept if not tickets.is_void(run, "main", self.messages[each])]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock().install(monkeypatch)


def test_a_dead_lettered_run_fails_and_its_letter_does_not_fail_it_after_a_retry():
    (lane := Lane()).dead_letter(1, EXPIRED)
    run = lane.control()
    assert (run.state, run.code, lane.messages) == ("failed", "message-lost", {})
    assert EXPIRED in run.reason
    lane.runs.update("run", lambda run: transitions.reopen(run, 1, now()))
    assert lane.control().state == "queued"


@pytest.mark.parametrize(
    ("number", "silent_for", "state"), [(1, 2, "running"), (2, 99, "running"), (1, 99, "failed")]
)
def test_a_dead_letter_fails_no_run_that_is_alive_or_has_another_message(
    clock, number, silent_for, state
):
    lane = Lane()
    lane.send("main", lane.messages[1]), lane.seat(1), lane.dead_letter(number, EXPIRED)
    clock.advance(silent_for)
    assert lane.control().state == state


@pytest.mark.parametrize("reason", [EXPIRED, UNREADABLE])
def test_a_dead_letter_of_a_deleted_run_does_nothing_to_a_new_one_with_its_id(reason):
    lane, earlier = Lane(), {b"submitted": b"1.000000"}
    lane.letters.append(received(b'{"run": "run", "round": 0}', reason=reason, properties=earlier))
    assert (lane.control().state, list(lane.messages)) == ("queued", [1])


def test_a_group_fails_when_any_one_of_its_messages_is_dead_lettered():
    lane = Lane(nodes=3)
    lane.seat(1), lane.seat(2), lane.dead_letter(3, "MaxDeliveryCountExceeded")
    assert (lane.control().state, lane.run.seats) == ("failed", [])


def test_a_message_that_an_older_worker_could_not_read_is_replaced_once():
    (lane := Lane()).dead_letter(1)
    lane.control(), lane.control()
    assert (lane.run.state, list(lane.messages), lane.valid()) == ("queued", [2], [2])
    lane.seat(2)
    assert lane.run.state == "running"


def test_a_group_gets_a_new_message_for_each_node_and_its_earlier_ones_are_void():
    lane = Lane(nodes=3)
    lane.seat(1), lane.dead_letter(2), lane.dead_letter(3)
    assert (lane.control().seats, lane.valid()) == ([], [4, 5, 6])


def test_an_attempt_is_left_alone_while_it_lives_and_is_resumed_once_it_has_died(clock):
    lane = Lane()
    lane.seat(1), lane.dead_letter(1)
    assert (lane.control().state, lane.messages) == ("running", {})
    clock.advance(61)
    lane.control(), lane.seat(2)
    assert [attempt.outcome for attempt in lane.run.attempts] == ["lost", "running"]


@pytest.mark.parametrize("step", ["the send", "the write"])
def test_a_controller_that_dies_at_either_step_loses_no_run(step):
    def die(*_):
        raise ServiceRequestError("killed")

    (lane := Lane()).dead_letter(1)
    lane.wire.before = lambda call, _: call == "upload_blob" and die()
    with pytest.raises(ServiceRequestError):
        lane.control(send=die if step == "the send" else None)
    lane.wire.before = lambda *_: None
    lane.control()
    valid = lane.valid()
    assert valid and (lane.control().state, lane.valid()) == ("queued", valid)


def test_a_worker_that_takes_the_new_message_before_it_is_noted_keeps_its_attempt():
    def send_and_take(*message):
        lane.send(*message), lane.seat(2)

    (lane := Lane()).dead_letter(1)
    assert lane.control(send_and_take).state == "running"
    next_claim(lane.runs, message=2, ticket=1).end(Ending("evicted"))
    assert (lane.control().state, list(lane.messages)) == ("queued", [2])


def test_the_earlier_messages_stay_valid_if_a_new_one_has_been_dropped_as_a_spare():
    def send_and_take(*message):
        lane.send(*message), lane.seat(max(lane.messages))

    lane = Lane(nodes=2)
    lane.seat(1), lane.dead_letter(2)
    assert (lane.control(send_and_take).state, lane.valid()) == ("running", [1, 3])


def test_a_run_whose_new_messages_are_all_called_unreadable_fails_in_the_end():
    lane, states = Lane(), []
    while lane.messages and len(states) < 20:
        lane.dead_letter(max(lane.messages))
        states.append(lane.control().state)
    assert states == ["queued"] * lost_messages.MOST_REPLACEMENTS + ["failed"]
    assert UNREADABLE in lane.run.reason


def test_no_message_is_sent_for_a_run_that_is_held_or_cancelled():
    for change in (lambda run, at: tickets.close(run, "main", at), transitions.cancel):
        (lane := Lane()).dead_letter(1)
        state = lane.runs.update("run", lambda run, change=change: change(run, now())).state
        assert (lane.control().state, lane.messages) == (state, {})
