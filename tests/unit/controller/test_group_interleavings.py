"""Groups' workers and whole rounds of several controllers, stopped between any two calls.

Two groups, of which one has a deadline, and a run of one node share three Spot nodes. Seats, claims
and the agreement on saves are the product's. Training is a few heartbeats that offer parts.
"""

import itertools
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule
from spotwake_trainer.worker.group.member_claim import MemberClaim

from spotwake import Request, Run
from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.group import members
from spotwake.model.lanes import tickets
from spotwake.model.lanes.handover import reason_to_move
from spotwake.model.lanes.message import RunMessage, stored_number
from spotwake.model.run import Offer, Snapshot, Verdict, now
from spotwake.model.transitions import Ending
from spotwake.storage.records import unfinished
from spotwake_controller.acting import run_actions
from spotwake_trainer.worker.queue import dispatch, gathering
from spotwake_trainer.worker.saves import agreement
from support.memory_blobs import an_attempt
from support.stepped import SteppedDelivery, search
from support.stepped_lanes import CLOCK, HOUR, LANES, Controller, Lanes, take_time_out

REQUESTS = {
    "pair": {"nodes": 2, "deadline": 20 * HOUR, "expected_runtime": 10 * HOUR},
    "trio": {"nodes": 3},
    "single": {},
}
RETRIES, STEPS = 1, 8
ANY = st.integers(0, 5)
FATES = st.sampled_from(["killed", "has_a_notice", "will_crash", "is_frozen", "loses_a_reply"])
SEEN = Counter()


class Worker(SteppedDelivery):
    lock_seconds = 60

    def __init__(self, world, queue, message):
        self.queue, self.member_of = queue, None
        self.has_a_notice = self.will_crash = self.is_frozen = False
        super().__init__(world, world.queues[queue], message)

    def work(self, runs):
        number = stored_number(self.sequence_number, lane := LANES[self.queue])
        attempt = an_attempt(self.name, number, lane=lane, pod=self.name)
        dispatch.dispatch(self, runs, attempt, lambda _: None, self._train, self._has_a_notice)

    def _has_a_notice(self):
        return self.has_a_notice

    def must_go(self):
        return self.has_a_notice or self.lock_lost

    def _train(self, claim):
        if not isinstance(claim, MemberClaim):
            Retry()("beat", claim.write)
            ending = Ending("evicted" if self.must_go() else "succeeded")
            return Retry()("end", partial(claim.end, ending))
        self.member_of = claim.number
        try:
            verdict = self._verdict_after_training(claim)
            Retry()("end", partial(claim.finish, verdict, lambda _: None, self.must_go))
        finally:
            SEEN["replaced"] += claim.replaced
            self.member_of = None

    def _verdict_after_training(self, claim):
        for step in range(1, STEPS + 1):
            run = Retry()("beat", partial(claim.write, partial(_offer, claim, step)))
            if verdict := self._cause_to_stop(run):
                if not verdict.follows:
                    Retry()("announce", partial(claim.announce, verdict))
                return verdict
        return Verdict(outcome="succeeded", at=now())

    def _cause_to_stop(self, run):
        verdict = partial(Verdict, at=now(), reason="why")
        said = [turn.verdict for turn in members.turns_of(run) if turn.verdict]
        if self.must_go():
            return verdict(outcome="evicted")
        if run.cancelling:
            return verdict(outcome="cancelled")
        if reason := reason_to_move(run, now()):
            return verdict(outcome="evicted", reason=reason, moved=True)
        if any(each.outcome != "succeeded" for each in said):
            return verdict(outcome="evicted", follows=True)
        if self.world.has_a_dead_member(run.id):
            return verdict(outcome="failed", lost_a_peer=True, is_abrupt=True)
        if self.will_crash:
            self.will_crash = False
            self.world.crashes.add((run.id, self.member_of))
            return verdict(outcome="failed", has_the_error=True, is_abrupt=True)
        return None


def _offer(claim, step, run):
    """Every second step is saved. As in the product, a node has one offer open at a time."""
    turn, save = claim.own_turn(run), claim.number * 100 + step // 2
    prefix = f"data/{run.id}/{claim.number}/{claim.node}-{step}"
    if step % 2 == 0 and (not turn.offer or turn.offer.is_spent or step == STEPS):
        part = Snapshot(prefix=prefix, manifest_sha256="", size=1, helper_save=save)
        if part not in claim.own_parts(run.checkpoints):
            if turn.offer and turn.offer.part.helper_save != save:
                turn.earlier_offer = turn.offer
            turn.offer = Offer(part=part, began=now(), written=now())
    turn.has_moved_on = bool(turn.offer and turn.offer.part.helper_save < save)


class World(Lanes):
    def __init__(self, opening):
        super().__init__({"queue": 3, "queue-od": 2})
        self.crashes, self.opening = set(), opening

    def workers(self):
        return [each for each in self.actors if isinstance(each, Worker) and not each.done]

    def one_of(self, which):
        return self.workers()[which % (len(self.workers()) or 1) :][:1]

    def has_a_dead_member(self, run_id):
        run = self.run(run_id)
        return any(members.node_of(run, a.name) is not None for a in self.actors if a.killed)

    def check_write(self, name, before):
        after, writer = self.run(before.id), next(a for a in self.actors if a.name == name)
        is_a_member = members.node_of(before, name) is not None
        if number := getattr(writer, "member_of", None):
            if not is_a_member or len(before.attempts) != number:
                self.violations.append(f"{name} wrote though it was believed dead")
        elif after.checkpoints != before.checkpoints:
            self.violations.append(f"{name} changed the checkpoints from outside an attempt")
        if [each.outcome for each in after.attempts].count("running") > 1:
            self.violations.append(f"{name} opened a second attempt")
        for checkpoint in after.checkpoints:
            saves = [part.helper_save for part in checkpoint.parts.values()]
            if saves != saves[:1] * after.nodes:
                self.violations.append(f"{name} committed parts of different saves")
        if members.turns_of(before) and (last := after.attempts[len(before.attempts) - 1]).ended:
            self._check_the_ending(before, last, after)
        SEEN["checkpoint"] += after.checkpoints != before.checkpoints
        SEEN["given back"] += after.given_back > before.given_back

    def _check_the_ending(self, before, attempt, run):
        SEEN["moved" if attempt.moved else attempt.outcome] += 1
        if attempt.outcome == "failed" and (run.id, attempt.number) not in self.crashes:
            self.violations.append(f"a retry was spent on {attempt.reason}, with no crash")
        names = {member.worker for member in attempt.members}
        has_left = any(each.must_go() for each in self.actors if each.name in names)
        is_excused = has_left or attempt.moved or attempt.outcome in ("lost", "cancelled")
        has_crashed = any(t.verdict and t.verdict.has_the_error for t in members.turns_of(before))
        if has_crashed and attempt.outcome != "failed" and not is_excused:
            self.violations.append("a crash spent no retry")
        failures = sum(each.outcome == "failed" for each in run.this_round)
        if (run.state == "failed") != (failures > RETRIES) and not run.cancelling:
            self.violations.append(f"{run.id} is {run.state} after {failures} crashes")

    @initialize(order=st.permutations(list(REQUESTS)), hours=st.sampled_from([0, 9, 12]))
    def the_runs_are_submitted(self, order, hours):
        for run_id in order:
            CLOCK.advance(1)
            fields = {"retries": RETRIES, "hold_nodes": 30} | REQUESTS[run_id]
            run = Run(id=run_id, request=Request(command="train", queue="queue", **fields))
            run.deadline = run.request.deadline and now() + timedelta(seconds=run.request.deadline)
            if run.nodes == 1:
                self.send("queue", RunMessage(run=run_id))
            self.runs.open(run)
        CLOCK.advance(hours * HOUR)
        self.opening(self)

    @rule(seconds=st.sampled_from([1, 16, 35, 90, 9 * HOUR]))
    def time_passes(self, seconds):
        CLOCK.advance(seconds)

    @rule(calls=st.integers(1, 25) | st.just(1000))
    def a_controller_starts(self, calls):
        self.actors.append(Controller(self))
        self.actors[-1].advance(calls)

    @rule(sent=st.integers(1, 2), is_killed=st.booleans())
    def a_controller_stops_in_mid_send(self, sent, is_killed):
        def count():
            return sum(map(len, self.queues.values()))

        self.actors.append(controller := Controller(self))
        enough = count() + sent
        while not controller.done and count() < enough:
            controller.advance(1)
        if is_killed:
            controller.kill()

    @rule(queue=st.sampled_from(list(LANES)), count=st.integers(1, 3), calls=st.integers(1, 6))
    def workers_start(self, queue, count, calls):
        room = self.slots[queue] - sum(each.queue == queue for each in self.workers())
        for message in [each for each in self.queues[queue] if not each.holder][: min(count, room)]:
            self.actors.append(Worker(self, queue, message))
            self.actors[-1].advance(calls)

    @rule(queue=st.sampled_from(list(LANES)), beats=st.integers(1, 2))
    def a_lane_fills(self, queue, beats):
        """Without this, most searches would end before any group has gathered."""
        for _ in range(2):
            self.a_controller_starts(1000)
            self.workers_start(queue, 3, calls=4)
        self.all_go_on(beats, calls=3)

    @rule(beats=st.sampled_from([1, 2, 9]), calls=st.integers(2, 4))
    def all_go_on(self, beats, calls):
        for _ in range(beats):
            CLOCK.advance(4)
            for worker in self.workers():
                if not worker.is_frozen:
                    worker.advance(calls)

    @rule(which=ANY, calls=st.integers(1, 12))
    def one_goes_on(self, which, calls):
        for actor in self.living(which):
            actor.is_frozen = False
            actor.advance(calls)

    @rule(which=ANY)
    def one_is_killed(self, which):
        for actor in self.living(which):
            actor.kill()

    @rule(which=ANY, fate=FATES, calls=st.integers(1, 4), beats=st.sampled_from([0, 1, 7]))
    def a_worker_has_bad_luck(self, which, fate, calls, beats):
        for worker in self.one_of(which):
            worker.advance(calls)
            setattr(worker, fate, True)
            if worker.killed:
                worker.kill()
        self.all_go_on(beats, calls=2)

    @rule(which=ANY, calls=st.integers(1, 2), beats=st.sampled_from([0, 1]))
    def a_frozen_worker_is_replaced_and_wakes(self, which, calls, beats):
        for worker in self.one_of(which):
            worker.advance(calls)
            if not worker.lock_lost and worker.message in self.queues[worker.queue]:
                self.actors.append(Worker(self, worker.queue, worker.message))
                self.actors[-1].advance(4)
            worker.is_frozen = True
            self.all_go_on(beats, calls=8)
            worker.is_frozen = False
            worker.advance(4)

    @rule(of_all=st.booleans())
    def the_locks_lapse(self, of_all):
        renewing = {a.name for a in self.actors if not (a.done or getattr(a, "is_frozen", False))}
        for message in itertools.chain(*self.queues.values()):
            if of_all or message.holder not in renewing:
                message.holder = None

    @rule(run_id=st.sampled_from(["pair", "trio"]), is_retried=st.booleans())
    def a_group_is_cancelled(self, run_id, is_retried):
        run = self.runs.update(run_id, lambda run: transitions.cancel(run, now()))
        if is_retried:
            self.runs.update(run_id, lambda now_: transitions.reopen(now_, run.round + 1, now()))

    @invariant()
    def an_open_lane_has_a_message_for_each_node(self):
        for run in map(self.run, REQUESTS):
            for queue, lane in LANES.items():
                if not run.finished and tickets.is_open(run, lane):
                    assert len(self.usable(run, queue)) >= run.nodes, f"too few in {queue}"

    def teardown(self):
        if not self.container.blobs:
            return
        try:
            self.nobody_breaks_a_rule()
            self.an_open_lane_has_a_message_for_each_node()
            self._go_on_in_peace()
        finally:
            for actor in self.actors:
                actor.kill()

    def _go_on_in_peace(self):
        """The workers that are still alive go on from where they are."""
        for actor in self.actors:
            actor.is_frozen = False
            if isinstance(actor, Controller):
                actor.kill()
        for _ in range(40):
            self.the_locks_lapse(of_all=False)
            unfinished.repair(self.runs.blobs)
            self.a_controller_starts(1000)
            for queue in LANES:
                self.workers_start(queue, 3, calls=6)
            self.all_go_on(beats=2, calls=10)
            self.nobody_breaks_a_rule()
            self.an_open_lane_has_a_message_for_each_node()
            if not (self.workers() or any(self.queues.values())):
                if all(self.run(run_id).finished for run_id in REQUESTS):
                    return
                CLOCK.advance(60)
        pytest.fail(f"stranded: {[(r.id, r.state, r.reason) for r in map(self.run, REQUESTS)]}")


def with_bad_luck(fate, world):
    world.a_lane_fills("queue", beats=1)
    world.a_worker_has_bad_luck(0, fate, calls=1, beats=0)
    world.all_go_on(beats=9, calls=4)


def with_a_member_believed_dead(world):
    world.a_lane_fills("queue", beats=1)
    world.a_frozen_worker_is_replaced_and_wakes(0, calls=1, beats=0)
    world.all_go_on(beats=2, calls=4)


def with_a_cancel(world):
    world.a_lane_fills("queue", beats=1)
    world.a_group_is_cancelled("pair", is_retried=False)
    world.all_go_on(beats=2, calls=4)


def with_no_replacement(world):
    world.a_lane_fills("queue", beats=1)
    world.a_worker_has_bad_luck(0, "has_a_notice", calls=1, beats=0)
    world.all_go_on(beats=15, calls=4)


def on_demand_until_spot_returns(world):
    world.time_passes(8.5 * HOUR)
    world.a_lane_fills("queue-od", beats=1)
    world.workers_start("queue", 3, calls=4)
    world.all_go_on(beats=3, calls=4)


# Chance alone seldom gets this far. Each search begins with what leads to the event in its key.
OPENINGS = {
    "succeeded": lambda _: None,
    "checkpoint": lambda world: world.a_lane_fills("queue", beats=1),
    "evicted": partial(with_bad_luck, "has_a_notice"),
    "lost": partial(with_bad_luck, "killed"),
    "replaced": with_a_member_believed_dead,
    "failed": partial(with_bad_luck, "will_crash"),
    "cancelled": with_a_cancel,
    "given back": with_no_replacement,
    "moved": on_demand_until_spot_returns,
}


@pytest.fixture
def explore(monkeypatch):
    take_time_out(monkeypatch)
    monkeypatch.setattr(gathering, "_LOOK_SECONDS", 0)
    return lambda event, examples=10: search(lambda: World(OPENINGS[event]), examples, steps=30)


@pytest.mark.parametrize("event", OPENINGS)
def test_groups_end_with_whole_checkpoints_and_only_crashes_spend_retries(explore, event):
    SEEN.clear()
    explore(event)
    assert SEEN[event]


def _noting_the_lane_after_one_message(run, lane, send):
    send(lane, message := tickets.next_message(run, lane))
    return message


def _checking_only_the_attempt(claim, run, check=MemberClaim._require_membership):
    if run.state != "running" or len(run.attempts) != claim.number:
        check(claim, run)


@pytest.mark.parametrize(
    ("owner", "name", "bug", "symptom", "event"),
    [
        (run_actions, "_send_all", _noting_the_lane_after_one_message, "too few in", "checkpoint"),
        (
            MemberClaim,
            "_require_membership",
            _checking_only_the_attempt,
            "believed dead",
            "replaced",
        ),
        (agreement, "_lagging", lambda *_: [], "different saves", "checkpoint"),
        (members, "_weight", lambda verdict: verdict.outcome != "failed", "with no crash", "lost"),
    ],
    ids=["one message", "no fence", "no agreement", "a lost peer counts as a crash"],
)
def test_the_search_finds_a_planted_bug(explore, monkeypatch, owner, name, bug, symptom, event):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=symptom):
        explore(event, examples=200)
