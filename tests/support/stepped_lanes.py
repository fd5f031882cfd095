"""For state machines: a queue with both lanes, and whole rounds of stepped controllers."""

import itertools
import json
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

from hypothesis.stateful import RuleBasedStateMachine, invariant

from spotwake.azure.service_bus import Counts
from spotwake.model import record
from spotwake.model.connection import LaneOffer
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage, stored_number
from spotwake.model.run import now
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import last_report
from spotwake.storage.records.runs import Runs
from spotwake_controller import reconciler
from spotwake_controller.acting import lanes, queues
from spotwake_controller.observing import observer, records
from spotwake_trainer.worker.queue import dispatch
from support.clock import Clock
from support.memory_blobs import Wire
from support.stepped import Receiver, Stepped, in_turn

LANES = {"queue": "main", "queue-od": "on-demand"}
HOUR = 3600
CLOCK = Clock()


class Link(Receiver):
    """A controller's receiver or sender."""

    def __init__(self, owner, name):
        super().__init__(owner, owner.world.queues[name])
        self.name = name

    def send_messages(self, message, timeout):
        self.owner._wait()
        beside = message.application_properties or {}
        self.owner.world.send(self.name, RunMessage(**json.loads(str(message)), **beside))


class NoOutage:
    """With this tracker, a new controller has been watching for long enough to trust a silence."""

    observing = staticmethod(nullcontext)

    def __init__(self):
        self.watching_since = now() - timedelta(minutes=5)

    def note_end_of_pass(self):
        pass


class Controller(Stepped):
    """One round of a controller that has just started."""

    def __init__(self, world):
        self.name = f"controller-{next(world.numbers)}"
        super().__init__(world)

    def work(self, runs):
        def link(name):
            return nullcontext(Link(self, name))

        scaled_jobs = {
            name: {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": slots}}
            for name, slots in self.world.slots.items()
        }
        cluster = SimpleNamespace(scaled_jobs=lambda: scaled_jobs, jobs=dict, leases=dict)
        bus = nullcontext(SimpleNamespace(get_queue_sender=link, get_queue_receiver=link))
        offers = {name: LaneOffer("queue", lane, []) for name, lane in LANES.items()}
        controller = reconciler.Controller(
            cluster, runs, lambda: bus, lambda name: Counts(len(self.world.queues[name]), 0), offers
        )
        controller.reconcile()
        self.world.violations += last_report(self.world.runs.blobs).faults


class Lanes(RuleBasedStateMachine):
    """The records, the messages, and all that act on them."""

    def __init__(self, slots):
        super().__init__()
        self.slots = slots
        self.runs = Runs(Blobs(wire := Wire()))
        self.container, self.numbers = wire.container, itertools.count(1)
        self.queues = {name: [] for name in LANES}
        self.sequences = {name: itertools.count(1) for name in LANES}
        self.actors, self.violations = [], []

    @invariant()
    def nobody_breaks_a_rule(self):
        assert self.violations == [], self.violations

    def run(self, run_id):
        return record.decode(self.container.blobs[paths.record(run_id)].data, run_id)

    def send(self, queue, pointer):
        number, body = next(self.sequences[queue]), pointer.model_dump_json().encode()
        message = SimpleNamespace(number=number, body=body, pointer=pointer, holder=None)
        message.ticket = pointer.ticket
        self.queues[queue].append(message)

    def living(self, which):
        alive = [actor for actor in self.actors if not actor.done]
        return alive[which % len(alive) :][:1] if alive else []

    def usable(self, run, queue):
        return [
            each
            for each in self.queues[queue]
            if each.pointer.run == run.id
            and not tickets.is_void(run, LANES[queue], each.pointer)
            and stored_number(each.number, LANES[queue]) not in run.spare_messages
        ]


def take_time_out(monkeypatch):
    """Leave nothing to the real clock or to threads, so that a search can be repeated."""
    CLOCK.install(monkeypatch)
    monkeypatch.setattr(records, "in_parallel", in_turn)
    monkeypatch.setattr(observer, "OutageTracker", NoOutage)
    for module in (lanes, queues):
        monkeypatch.setattr(module, "call_with_timeout", lambda _, call: call())
    monkeypatch.setattr(dispatch, "_STAND_BY_SECONDS", 0)
