"""Whole rounds of several controllers, and workers in both lanes, stopped between any two calls.

There are four runs on a queue with one slot: one with a deadline, one that comes after it, and two
plain ones. The claims and settlements are the product's. Training is a few heartbeats.
"""

import itertools
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from spotwake import Request, Run
from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.lanes.handover import reason_to_move
from spotwake.model.lanes.message import RunMessage, stored_number
from spotwake.model.run import now
from spotwake.model.transitions import Ending
from spotwake.storage.records import unfinished
from spotwake_controller.acting import run_actions
from spotwake_trainer.worker.queue import dispatch
from support.memory_blobs import an_attempt
from support.stepped import SteppedDelivery, search
from support.stepped_lanes import CLOCK, HOUR, LANES, Controller, Lanes, take_time_out

REQUESTS = {
    "plain": {},
    "due": {"deadline": 20 * HOUR, "expected_runtime": 10 * HOUR},
    "urgent": {"priority": "high"},
    "later": {"after": ["due"]},
}
BEATS = 12
MOVES_SEEN = set()
ANY, ANSWERS = st.integers(0, 3), st.sampled_from([9, 0, 3, 6])


class Worker(SteppedDelivery):
    lock_seconds = 60

    def __init__(self, world, queue, message, is_evicted):
        self.queue, self.is_evicted = queue, is_evicted
        super().__init__(world, world.queues[queue], message)

    def work(self, runs):
        number = stored_number(self.sequence_number, lane := LANES[self.queue])
        attempt = an_attempt(self.name, number, lane=lane, pod=self.name)
        dispatch.dispatch(self, runs, attempt, lambda _: None, self._train)

    def _train(self, claim):
        for beat in range(BEATS):
            run = Retry()("beat", claim.write)
            if run.cancelling or self.lock_lost or (self.is_evicted and beat):
                return claim.end(Ending("evicted"))
            if reason := reason_to_move(run, now()):
                return claim.end(Ending("evicted", reason, moved=True))
        return claim.end(Ending("succeeded"))


class World(Lanes):
    def __init__(self):
        super().__init__(dict.fromkeys(LANES, 1))
        for run_id, fields in REQUESTS.items():
            self.time_passes(1)
            request = Request(command="train", queue="queue", **fields)
            run = Run(id=run_id, request=request, awaits=request.after)
            run.deadline = request.deadline and now() + timedelta(seconds=request.deadline)
            if not run.awaits:
                self.send("queue", RunMessage(run=run_id))
            self.runs.open(run)

    def check_write(self, writer, before):
        after = self.run(before.id)
        earlier, later = ([each.worker for each in run.attempts] for run in (before, after))
        if later[: len(earlier)] != earlier:
            self.violations.append(f"{writer} overwrote another's claim")
        if [each.outcome for each in after.attempts].count("running") > 1:
            self.violations.append(f"{writer} trains beside another")
        if after.id == "later" and later and self.run("due").state != "succeeded":
            self.violations.append(f"{writer} began a run before the one that it comes after")
        MOVES_SEEN.update(each.reason for each in after.attempts if each.moved)

    @initialize(hours=st.sampled_from([9, 0, 12]), calls=st.integers(2, 5), answers=ANSWERS)
    def the_run_with_the_deadline_gets_a_node(self, hours, calls, answers):
        self.time_passes(hours * HOUR)
        self.a_controller_starts(1000)
        self.a_worker_starts("queue-od", calls, is_evicted=False)
        if answers:
            self.the_run_with_the_deadline_gets_another_node(0, calls, answers)

    @rule(seconds=st.sampled_from([1, 15, 90, HOUR, 9 * HOUR]))
    def time_passes(self, seconds):
        CLOCK.advance(seconds)

    @rule(calls=st.integers(1, 25) | st.just(1000))
    def a_controller_starts(self, calls):
        self.actors.append(Controller(self))
        self.actors[-1].advance(calls)

    @rule(queue=st.sampled_from(list(LANES)), calls=st.integers(0, 12), is_evicted=st.booleans())
    def a_worker_starts(self, queue, calls, is_evicted):
        for message in [each for each in self.queues[queue] if not each.holder][:1]:
            self.actors.append(Worker(self, queue, message, is_evicted))
            if calls:
                self.actors[-1].advance(calls)

    @rule(
        hours=st.sampled_from([0, 0, 10]),
        calls=st.integers(2, 5),
        answers=ANSWERS,
    )
    def the_run_with_the_deadline_gets_another_node(self, hours, calls, answers):
        """Without this, a handover would be too rare to be met."""
        training = [each for each in self.actors if isinstance(each, Worker) and not each.done]
        self.time_passes(hours * HOUR)
        for worker in training if hours else []:
            worker.advance(4)
        self.a_controller_starts(1000)
        for queue, waiting in self.queues.items():
            for message in [m for m in waiting if m.pointer.run == "due" and not m.holder][:1]:
                self.actors.append(Worker(self, queue, message, is_evicted=False))
                self.actors[-1].advance(calls + 1)
        for worker in training if answers else []:
            worker.advance(answers)

    @rule(which=ANY, calls=st.integers(1, 12))
    def one_goes_on(self, which, calls):
        for actor in self.living(which):
            actor.advance(calls)

    @rule(which=ANY)
    def one_is_killed(self, which):
        for actor in self.living(which):
            actor.kill()

    @rule()
    def the_locks_lapse(self):
        for message in itertools.chain(*self.queues.values()):
            message.holder = None

    @rule(run_id=st.sampled_from(list(REQUESTS)), calls=st.integers(0, 20))
    def a_run_is_cancelled_and_retried(self, run_id, calls):
        run = self.runs.update(run_id, lambda run: transitions.cancel(run, now()))
        if run.state in ("cancelled", "failed"):
            if not run.awaits:
                self.send("queue", RunMessage(run=run_id, round=run.round + 1))
            if calls:  # between the two steps of `retry`
                self.a_controller_starts(calls)
            self.runs.update(run_id, lambda now_: transitions.reopen(now_, run.round + 1, now()))

    @invariant()
    def each_open_lane_has_a_message_and_a_run_that_has_begun_has_an_open_lane(self):
        for run in (run for run in map(self.run, REQUESTS) if not run.finished):
            assert not (run.this_round and tickets.is_held(run)), "no message, though it has begun"
            for queue, lane in LANES.items():
                usable = self.usable(run, queue)
                assert usable or not tickets.is_open(run, lane), f"no message in {queue}"

    def _go_on_in_peace(self, queues, seconds):
        for _ in range(12):
            self.time_passes(seconds)
            unfinished.repair(self.runs.blobs)
            self.a_controller_starts(1000)
            for queue in queues:
                for _ in list(self.queues[queue]):
                    self.a_worker_starts(queue, 100, is_evicted=False)
            due = self.run("due")
            has_ended = all(self.run(run_id).finished for run_id in REQUESTS)
            if has_ended or (len(queues) == 1 and (due.finished or not due.deadline)):
                return

    def teardown(self):
        """Without any Spot the run with the deadline ends, and with Spot all the others do."""
        # An error below would hide one that has just been found.
        try:
            self.nobody_breaks_a_rule()
            self.each_open_lane_has_a_message_and_a_run_that_has_begun_has_an_open_lane()
        finally:
            for actor in self.actors:
                actor.kill()
        self.the_locks_lapse()
        self._go_on_in_peace(["queue-od"], 2 * HOUR)
        assert self.run("due").finished or not self.run("due").deadline, "it is stranded"
        self._go_on_in_peace(LANES, 90)
        assert all(self.run(run_id).finished for run_id in REQUESTS), "one is stranded"
        self.a_controller_starts(1000)
        assert (self.queues, self.violations) == ({name: [] for name in LANES}, [])


@pytest.fixture
def explore(monkeypatch):
    take_time_out(monkeypatch)
    return lambda: search(World, examples=100, steps=30)


def test_no_run_is_lost_stranded_or_trained_twice_at_once(explore):
    MOVES_SEEN.clear()
    explore()
    assert {"moved back to Spot", "moved on demand, for its deadline"} <= MOVES_SEEN


def test_the_search_finds_the_bug_when_a_lane_is_opened_before_the_send(explore, monkeypatch):
    def carelessly(run, lane, runs, send):
        message = tickets.next_message(run, lane)
        runs.update(run.id, lambda run: tickets.note_a_message(run, lane, message, now()))
        send(lane, message)

    monkeypatch.setattr(run_actions, "_open", carelessly)
    with pytest.raises(AssertionError, match="no message in"):
        explore()
