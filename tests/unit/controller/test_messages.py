"""Which messages the controller drops, and which runs it fails."""

import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from spotwake import Request, Run
from spotwake.model import record, transitions
from spotwake.model.run import now
from spotwake.storage import paths
from spotwake.storage.records.runs import DELETED
from spotwake_controller.acting import messages
from support.memory_blobs import next_claim, runs_with_one
from support.received import received


class Receiver:
    def __init__(self, *bodies):
        self.waiting = [received(json.dumps(body).encode(), n + 1) for n, body in enumerate(bodies)]
        self.completed, self.abandoned = [], []

    def receive_messages(self, count, seconds):
        return [self.waiting.pop(0)] if self.waiting else []

    def complete_message(self, message):
        self.completed.append(message.sequence_number)

    def abandon_message(self, message):
        self.abandoned.append(message.sequence_number)


def test_only_a_finished_rounds_message_is_dropped():
    runs = runs_with_one()
    runs.update("run", lambda run: transitions.cancel(run, now()))
    runs.accept(Run(id="new", request=Request(command="train")))
    retried, unrecorded, bare = {"run": "run", "round": 1}, {"run": "new"}, {"command": "train"}
    receiver = Receiver(retried, unrecorded, {"run": "run"}, bare, "no request", {"run": "run"})
    messages.scan(receiver, runs, window=4)
    assert (receiver.completed, receiver.abandoned) == ([3], [1, 2, 4, 5])


@pytest.mark.parametrize("is_half_done", [True, False])
def test_the_message_of_a_deleted_run_is_dropped(is_half_done):
    runs = runs_with_one()
    runs.blobs.write(paths.record("run"), record.tombstone("run"), {DELETED: "1"})
    if not is_half_done:
        runs.blobs.delete(paths.record("run"))
    typed, ours = {"run": "run"}, {"format": 1, "run": "run", "round": 0}
    messages.scan(receiver := Receiver(ours, typed), runs, window=2)
    assert (receiver.completed, receiver.abandoned) == ([1], [2])


def test_a_dead_letter_of_a_deleted_run_does_not_fail_a_new_one_with_its_id():
    letter = received(b'{"run": "run", "round": 0}', submitted=b"1.000000")
    pages = [[], [letter]]
    dead_letters = SimpleNamespace(peek_messages=lambda _: pages.pop())
    messages.fail_dead_lettered(dead_letters, runs := runs_with_one(), ["run"])
    assert runs.read("run").state == "queued"


def test_an_attempt_has_lost_its_lock_only_if_its_own_message_can_be_had():
    next_claim(runs := runs_with_one())
    receiver = Receiver({"run": "run"}, {"run": "run"})
    assert [each.message for each in messages.scan(receiver, runs, 9).unlocked] == [1]


def dead_letter(runs, number=1, round_=0):
    body = json.dumps({"run": "run", "round": round_}).encode()
    pages = [[], [received(b"no request"), received(body, number, reason="TTLExpiredException")]]
    messages.fail_dead_lettered(SimpleNamespace(peek_messages=lambda _: pages.pop()), runs, ["run"])
    return runs.read("run")


def test_a_dead_lettered_run_fails_and_its_letter_does_not_fail_it_after_a_retry():
    run = dead_letter(runs := runs_with_one())
    assert run.state == "failed" and "TTLExpiredException" in run.reason
    runs.update("run", lambda run: transitions.reopen(run, 1, now()))
    assert dead_letter(runs).state == "queued"


@pytest.mark.parametrize(
    ("number", "silent_for", "state"), [(1, 2, "running"), (2, 99, "running"), (1, 99, "failed")]
)
def test_a_dead_letter_fails_no_run_that_is_alive_or_has_another_message(number, silent_for, state):
    def fall_silent(run):
        run.attempts[-1].heartbeat = now() - timedelta(seconds=silent_for)

    next_claim(runs := runs_with_one())
    runs.update("run", fall_silent)
    assert dead_letter(runs, number).state == state
