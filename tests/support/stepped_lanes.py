"""These are the parts of a state machine of one queue with both lanes, its workers and controllers.

Messages, seats, claims, heartbeats and the agreement on saves are the product's. Training is a few
heartbeats, every second of which offers a part of a save.
"""

import itertools
from collections import Counter
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

from hypothesis.stateful import RuleBasedStateMachine, invariant

from spotwake.azure import retry
from spotwake.azure.retry import Retry
from spotwake.azure.service_bus import Counts
from spotwake.model import liveness
from spotwake.model.connection import LaneOffer
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.handover import reason_to_move
from spotwake.model.lanes.message import UNREADABLE, RunMessage, stored_number
from spotwake.model.liveness import Heartbeat
from spotwake.model.run import Ending, Offer, Seat, Snapshot, now
from spotwake.model.timers import Timers
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import last_report
from spotwake.storage.records.runs import Runs
from spotwake_controller import reconciler
from spotwake_controller.acting import lanes, lost_messages, queues, spare_lanes
from spotwake_controller.observing import observer, records
from spotwake_trainer.worker.queue import dispatch, seat
from spotwake_trainer.worker.saves.group import agreement
from support.clock import Clock
from support.memory_blobs import Wire
from support.received import received
from support.stepped import Receiver, Stepped, SteppedDelivery, decode, in_turn

LANES = {"queue": "main", "queue-od": "on-demand"}
HOUR = 3600
CLOCK = Clock()
SEEN = Counter()
"""This counts the events that a search has reached, so that a test can require some."""

_TIMERS = Timers()


class Link(Receiver):
    """A link is a controller's receiver or sender on one lane."""

    def __init__(self, owner, name):
        super().__init__(owner, owner.world.queues[name])
        self.name, self._has_peeked = name, False

    def send_messages(self, message, timeout):
        self.owner.is_about_to_send = True
        self.owner.wait_for_a_step()
        self.owner.is_about_to_send = False
        self.owner.world.send(self.name, RunMessage.model_validate_json(str(message)))

    def peek_messages(self, count):
        if self._has_peeked:
            return []
        self.owner.wait_for_a_step()
        self._has_peeked, letters = True, self.owner.world.dead_letters[self.name]
        return [received(each.body, each.number, reason=UNREADABLE) for each in letters]


class NoOutage:
    """With this tracker, a new controller has been watching for long enough to trust a silence."""

    observing = staticmethod(nullcontext)

    def __init__(self):
        self.watching_since = now() - timedelta(minutes=5)

    def note_end_of_pass(self):
        pass


class Watched(Stepped):
    """A watched actor tells the world of each call that it has made to storage."""

    def note_call(self, call, name):
        self.world.note_call(self, call, name)


class Controller(Watched):
    """This is the first pass of a controller that has just started."""

    def __init__(self, world):
        self.name, self.is_about_to_send = f"controller-{next(world.numbers)}", False
        super().__init__(world)

    def work(self, runs):
        def link(name, sub_queue=None):
            return nullcontext(Link(self, name))

        def count(name):
            return Counts(len(self.world.queues[name]), len(self.world.dead_letters[name]))

        bus = nullcontext(SimpleNamespace(get_queue_sender=link, get_queue_receiver=link))
        offers = {name: LaneOffer("queue", lane, []) for name, lane in LANES.items()}
        cluster, supply = self.world.cluster_for(self), self.world.supply
        reconciler.Controller(cluster, runs, lambda: bus, count, offers, supply=supply).reconcile()
        self.world.violations += last_report(self.world.runs.blobs).faults


class Worker(Watched, SteppedDelivery):
    """This is a worker with one message. A test sets its flags to give it bad luck."""

    def __init__(self, world, queue, message, binding=None):
        self.queue, self.binding, self.member_of = queue, binding, None
        self.lane = binding.lane if binding else LANES[queue]
        self.has_a_notice = self.will_crash = self.is_frozen = False
        super().__init__(world, world.queues[queue], message)

    def work(self, runs):
        named = dict.fromkeys(("worker", "node", "pod"), self.name)
        number = stored_number(self.sequence_number, self.lane, self.binding)
        own = Seat(**named, message=number, lane=self.lane, binding=self.binding, device="")
        pod = seat.Pod(
            train=self._train,
            has_a_notice=lambda: self.has_a_notice,
            cause_of_own_death=lambda _: None,
            timers=_TIMERS,
        )
        dispatch.dispatch(self, runs, own, pod)

    def must_go(self):
        return self.has_a_notice or self.lock_lost

    def _train(self, claim):
        self.member_of = claim.number
        claim.reports.append(partial(agreement.settle, quiet_seconds=5))
        try:
            verdict = self._verdict_after_training(claim)
            Retry()("end", partial(claim.end, verdict, must_leave=self.must_go))
        finally:
            SEEN["replaced"] += claim.replaced
            self.member_of = None

    def _verdict_after_training(self, claim):
        step = 0
        while step < self.world.steps:
            step += not self.world.is_in_a_long_step
            offer = partial(self._offer, claim, step)
            run = Retry()("beat", lambda offer=offer: claim.beat(Heartbeat(at=now()), offer))
            if verdict := self._cause_to_stop(run):
                if claim.has_peers and not verdict.follows:
                    Retry()("announce", partial(claim.announce, verdict))
                return verdict
        return Ending("succeeded")

    def _offer(self, claim, step, run):
        """Offer every second step's save. As in the product, a node has one offer open at once."""
        turn, save = claim.own_turn(run), claim.number * 100 + step // 2
        prefix = f"data/{run.id}/{claim.number}/{claim.node}-{step}"
        is_free = not turn.offer or turn.offer.is_spent or step == self.world.steps
        if claim.has_peers and step and step % 2 == 0 and is_free:
            part = Snapshot(prefix=prefix, manifest_sha256="", size=1, helper_save=save)
            if part not in claim.own_parts(run.checkpoints):
                if turn.offer and turn.offer.part.helper_save != save:
                    turn.earlier_offer = turn.offer
                turn.offer = Offer(part=part, began=now(), written=now())
        turn.has_moved_on = bool(turn.offer and turn.offer.part.helper_save < save)

    def _cause_to_stop(self, run):
        said = [turn.verdict for turn in members.turns_of(run) if turn.verdict]
        if self.must_go():
            return Ending("evicted", "why", "evicted")
        if run.cancelling:
            return Ending("cancelled", "why", "cancelled")
        if reason := reason_to_move(run, now()):
            return Ending("evicted", reason, "moved")
        if any(each.outcome != "succeeded" for each in said):
            return Ending("evicted", "why", "evicted", follows=True)
        failure = partial(Ending, "failed", "why", "command-failed", is_abrupt=True)
        killed = (actor.name for actor in self.world.actors if actor.killed)
        if any(members.node_of(run, name) is not None for name in killed):
            return failure(lost_a_peer=True)
        if self.will_crash:
            self.will_crash = False
            self.world.crashes.add((run.id, self.member_of))
            return failure(has_the_error=True)
        return None


class Lanes(RuleBasedStateMachine):
    """This holds the records and the messages, and checks every write of those who act on them."""

    supply = None

    def __init__(self, slots, run_ids, steps, spares=()):
        super().__init__()
        self.slots, self.run_ids, self.steps = slots, run_ids, steps
        self.runs = Runs(Blobs(wire := Wire()))
        self.container, self.numbers = wire.container, itertools.count(1)
        self.queues = {name: [] for name in (*LANES, *spares)}
        self.dead_letters = {name: [] for name in self.queues}
        self.sequences = {name: itertools.count(1) for name in self.queues}
        self.actors, self.violations, self.crashes = [], [], set()
        self.is_in_a_long_step = False
        """While this is set, training makes no progress, so only heartbeats are written."""
        self._beats, self._recent_beats = {}, {}

    @invariant()
    def nobody_breaks_a_rule(self):
        assert self.violations == [], self.violations

    @invariant()
    def an_open_lane_has_a_message_for_each_node(self):
        """A dead letter counts while it is not void, since the controller will replace it."""
        for run in self.unfinished():
            if not run.is_gang and run.this_round:
                assert not tickets.is_held(run), "no message, though it has begun"
            for queue, lane in LANES.items():
                if tickets.is_open(run, lane):
                    assert len(self._usable(run, queue)) >= run.nodes, f"too few in {queue}"

    def cluster_for(self, controller):
        scaled_jobs = {
            name: {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": slots}}
            for name, slots in self.slots.items()
        }
        return SimpleNamespace(
            scaled_jobs=lambda: scaled_jobs, jobs=dict, leases=dict, gpu_nodes=list
        )

    def run(self, run_id):
        """Return the stored record, without heartbeats. The caller must not change it."""
        return decode(self.container.blobs[paths.record(run_id)].data)

    def unfinished(self):
        return [run for run in map(self.run, self.run_ids) if not run.finished]

    def send(self, queue, pointer):
        number, body = next(self.sequences[queue]), pointer.model_dump_json().encode()
        self.queues[queue].append(
            SimpleNamespace(number=number, body=body, pointer=pointer, holder=None)
        )

    def free(self, queue):
        return [message for message in self.queues[queue] if not message.holder]

    def workers(self):
        return [each for each in self.actors if isinstance(each, Worker) and not each.done]

    def living(self, which):
        alive = [actor for actor in self.actors if not actor.done]
        return alive[which % len(alive) :][:1] if alive else []

    def start(self, actor, calls):
        self.actors.append(actor)
        if calls:
            actor.advance(calls)
        return actor

    def dead_letter_the_first_message(self, queue):
        """Do what a worker from before an upgrade does, but too seldom to make a run fail."""
        if len(self.dead_letters[queue]) < lost_messages.MOST_REPLACEMENTS:
            for message in self.free(queue)[:1]:
                self.queues[queue].remove(message)
                self.dead_letters[queue].append(message)

    def note_call(self, actor, call, name):
        """Remember whose heartbeats were recent when each actor last listed them."""
        is_a_heartbeat = any(name.startswith(paths.heartbeats(run)) for run in self.run_ids)
        if call == "list_blobs" and is_a_heartbeat:
            since = now() - liveness.SILENT / 2
            self._recent_beats[actor.name] = {w for w, at in self._beats.items() if at > since}
        elif is_a_heartbeat and call in ("upload_blob", "set_blob_metadata"):
            self._beats[actor.name] = actor.called_at
            for run in self.unfinished():
                own = seats.seat_of(run, actor.name)
                if own and not own.is_given_up and liveness.is_dead(own.heartbeat, now()):
                    SEEN["alive by heartbeats alone"] += 1

    def check_write(self, name, before):
        after, writer = self.run(before.id), next(a for a in self.actors if a.name == name)
        if number := getattr(writer, "member_of", None):
            if members.node_of(before, name) is None or len(before.attempts) != number:
                self.violations.append(f"{name} wrote though it was believed dead")
        elif after.checkpoints != before.checkpoints:
            self.violations.append(f"{name} changed the checkpoints from outside an attempt")
        earlier, later = ([each.worker for each in run.attempts] for run in (before, after))
        if later[: len(earlier)] != earlier:
            self.violations.append(f"{name} overwrote another's claim")
        if [each.outcome for each in after.attempts].count("running") > 1:
            self.violations.append(f"{name} opened a second attempt")
        for checkpoint in after.checkpoints:
            saves = [part.helper_save for part in checkpoint.parts.values()]
            if saves != saves[:1] * after.nodes:
                self.violations.append(f"{name} committed parts of different saves")
        self._check_the_members(name, before, after)
        SEEN["checkpoint"] += after.checkpoints != before.checkpoints
        SEEN["given back"] += after.given_back > before.given_back
        SEEN["dead letter replaced"] += any(
            self._counts(before, queue, each) and not self._counts(after, queue, each)
            for queue, lane in LANES.items()
            for each in self.dead_letters[queue]
            if tickets.is_open(after, lane) and after.round == before.round
        )
        SEEN["failed for a dead letter"] += after.code == "message-lost"
        if before.state == "running" and (last := after.attempts[len(earlier) - 1]).ended:
            SEEN[last.reason if last.moved else last.outcome] += 1
            self._check_the_ending(before, last, after)

    def _check_the_members(self, name, before, after):
        for worker in self.workers():
            was_in, is_in = (members.node_of(r, worker.name) is not None for r in (before, after))
            if is_in and not seats.seat_of(after, worker.name):
                self.violations.append(f"{name} unseated a member, whom nobody will give up now")
            has_beaten = worker.name in self._recent_beats.get(name, ())
            is_void = tickets.is_void(after, worker.lane, worker.message.pointer)
            is_excused = worker.name == name or worker.lock_lost or is_void
            if was_in and not is_in and has_beaten and not is_excused:
                self.violations.append(f"{name} gave up {worker.name}, which had just reported")

    def _check_the_ending(self, before, attempt, run):
        if attempt.outcome == "failed" and (run.id, attempt.number) not in self.crashes:
            self.violations.append(f"a retry was spent on {attempt.reason}, with no crash")
        names = {member.worker for member in attempt.members}
        has_left = any(each.must_go() for each in self.actors if each.name in names)
        is_excused = has_left or attempt.moved or attempt.outcome in ("lost", "cancelled")
        has_crashed = any(t.verdict and t.verdict.has_the_error for t in members.turns_of(before))
        if has_crashed and attempt.outcome != "failed" and not is_excused:
            self.violations.append("a crash spent no retry")
        failures = sum(each.outcome == "failed" for each in run.this_round)
        if (run.state == "failed") != (failures > run.request.retries) and not run.cancelling:
            self.violations.append(f"{run.id} is {run.state} after {failures} crashes")

    def _usable(self, run, queue):
        messages = self.queues[queue] + self.dead_letters[queue]
        return [each for each in messages if self._counts(run, queue, each)]

    def _counts(self, run, queue, message):
        return (
            message.pointer.run == run.id
            and not tickets.is_void(run, LANES[queue], message.pointer)
            and stored_number(message.number, LANES[queue]) not in run.spare_messages
        )


def take_time_out(monkeypatch):
    """Leave nothing to the real clock or to threads, so that a search can be repeated."""
    CLOCK.install(monkeypatch)
    SEEN.clear()
    monkeypatch.setattr(records, "in_parallel", in_turn)
    monkeypatch.setattr(observer, "OutageTracker", NoOutage)
    for module in (lanes, queues, spare_lanes):
        monkeypatch.setattr(module, "call_with_timeout", lambda _, call: call())
    stopped = SimpleNamespace(monotonic=lambda: now().timestamp(), sleep=lambda _: None)
    monkeypatch.setattr(seat, "time", stopped)
    racing = SimpleNamespace(monotonic=itertools.count(step=HOUR).__next__)
    monkeypatch.setattr(retry, "time", racing)
