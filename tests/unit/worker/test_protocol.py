"""Claim, commit and settle, with several workers stopped or killed between any two calls.

The workers run the product's own code, each in a thread that moves only when it is told to.
"""

import itertools
import json
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from azure.core.exceptions import ServiceResponseError
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from spotwake import Run
from spotwake.azure import retry
from spotwake.azure.retry import persist
from spotwake.model import transitions
from spotwake.model.run import now
from spotwake.storage import snapshots
from spotwake.storage.runs import Store
from spotwake_trainer.protocol import checkpoint_name
from spotwake_trainer.worker.attempt.claim import Ending
from spotwake_trainer.worker.checkpoints.pruning import prune
from spotwake_trainer.worker.checkpoints.publish import Checkpoints
from spotwake_trainer.worker.queue.dispatch import dispatch
from support.memory_blobs import an_attempt, store_with_a_run

STEPS = 4
RECORD = "records/run.json"
ANY = st.integers(0, 2)


class Killed(BaseException):
    pass


class Worker:
    """It is also its own Blob container and its own delivery, so that each call can wait."""

    queue, enqueued = "queue", now()

    def __init__(self, world, message, patient, evicted):
        self.world, self.message, self.evicted = world, message, evicted
        self.name = message.holder = f"worker-{next(world.numbers)}"
        self.sequence_number, self.body = message.number, message.body
        # An impatient one finds every heartbeat too old.
        self.lock_seconds = 3600 if patient else 0
        self.calls_left, self.killed, self.loses_a_reply, self.done = 0, False, False, False
        self.about_to_write = False
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._live, daemon=True).start()
        self._stopped.acquire()

    def advance(self, calls):
        if not self.done:
            self.calls_left = calls
            self._go.release()
            self._stopped.acquire()

    def kill(self):
        self.killed = True
        self.advance(1)

    def _wait(self):
        if self.calls_left == 0:
            self._stopped.release()
            self._go.acquire()
        self.calls_left -= 1
        if self.killed:
            raise Killed

    def _live(self):
        try:
            attempt = an_attempt(self.name, self.sequence_number)
            dispatch(self, Store(self), attempt, lambda _: None, self._train)
        except Killed:
            pass
        except Exception as error:
            self.world.violations.append(repr(error))
        self.done = True
        self._stopped.release()

    def _train(self, claim):
        folder = self.world.folder / self.name
        folder.mkdir()
        checkpoints = Checkpoints(claim, folder, self.world.folder / f"{self.name}-staging")
        persist("restore", lambda: checkpoints.restore(lambda: None))
        model = next((json.loads(file.read_text()) for file in folder.iterdir()), [])
        while len(model) < STEPS:
            model.append(len(model))
            for older in folder.iterdir():
                older.unlink()
            (folder / checkpoint_name(len(model))).write_text(json.dumps(model))
            persist("publish", lambda: checkpoints.publish_last(0, lambda: None))
            persist("prune", lambda: prune(claim))
            if self.evicted or claim.run.cancelling:
                return persist("end", lambda: claim.end(Ending("evicted")))
        files = {"model": next(folder.iterdir())}
        outputs = persist("store", lambda: snapshots.upload(claim.store, claim.prefix, files))
        return persist("end", lambda: claim.end(Ending("succeeded"), outputs))

    def __getattr__(self, call):
        def wait_and_call(*arguments, **options):
            self.about_to_write = writes = call == "upload_blob" and arguments[0] == RECORD
            self._wait()
            before = self.world.container.blobs[RECORD]
            result = getattr(self.world.container, call)(*arguments, **options)
            if writes:
                self.world.check_write(self.name, Run.model_validate_json(before.data))
            if self.loses_a_reply:
                self.loses_a_reply = False
                raise ServiceResponseError("lost")
            return result

        return wait_and_call

    @property
    def lock_lost(self):
        return self.message.holder != self.name

    def complete(self):
        self._wait()
        if not self.lock_lost:
            self.world.messages.remove(self.message)

    def release(self):
        self._wait()
        if not self.lock_lost:
            self.message.holder = None


class World(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = store_with_a_run(retries=0)
        self.container = self.store.container
        self.folder = Path(tempfile.mkdtemp())
        self.numbers = itertools.count(1)
        self.messages, self.workers, self.violations = [], [], []
        self.send()

    @property
    def run(self):
        return Run.model_validate_json(self.container.blobs[RECORD].data)

    def send(self, round_=0):
        body = json.dumps({"run": "run", "round": round_}).encode()
        self.messages.append(SimpleNamespace(number=next(self.numbers), body=body, holder=None))

    def check_write(self, writer, before):
        after = self.run
        earlier, later = ([each.worker for each in run.attempts] for run in (before, after))
        if later[: len(earlier)] != earlier:
            self.violations.append(f"{writer} overwrote another's claim")
        if before.state == "succeeded" and after != before:
            self.violations.append(f"{writer} changed a run that had succeeded")
        committed = (before.checkpoints, before.outputs) != (after.checkpoints, after.outputs)
        if committed and earlier[-1:] != [writer]:
            self.violations.append(f"{writer} committed to a run that was another's")

    def living(self, which):
        alive = [worker for worker in self.workers if not worker.done]
        return alive[which % len(alive) :][:1] if alive else []

    @initialize(calls=st.integers(0, 40))
    def the_first_worker_starts(self, calls):
        self.a_worker_starts(calls, patient=True, evicted=False)

    @rule(calls=st.integers(0, 20), patient=st.booleans(), evicted=st.booleans())
    def a_worker_starts(self, calls, patient, evicted):
        for message in [each for each in self.messages if not each.holder][:1]:
            self.workers.append(Worker(self, message, patient, evicted))
            if calls:
                self.workers[-1].advance(calls)

    @rule(which=ANY, calls=st.integers(1, 25), loses_a_reply=st.booleans())
    def a_worker_goes_on(self, which, calls, loses_a_reply):
        for worker in self.living(which):
            worker.loses_a_reply = loses_a_reply
            worker.advance(calls)

    @rule(which=ANY, overtaken=st.booleans())
    def a_worker_pauses_between_reading_the_record_and_writing_it(self, which, overtaken):
        for worker in self.living(which):
            worker.advance(1)
            while not (worker.about_to_write or worker.done):
                worker.advance(1)
        if overtaken:
            self.the_locks_lapse()
            self.a_worker_starts(5, patient=True, evicted=False)

    @rule(which=ANY)
    def a_worker_is_killed(self, which):
        for worker in self.living(which):
            worker.kill()

    @rule()
    def the_locks_lapse(self):
        for message in self.messages:
            message.holder = None

    @rule()
    def the_message_comes_twice(self):
        self.send(self.run.round)

    @rule(retried=st.booleans())
    def the_run_is_cancelled(self, retried):
        if self.store.update("run", transitions.cancel).state == "cancelled" and retried:
            self.send(round_ := self.run.round + 1)
            self.store.update("run", lambda run: transitions.reopen(run, round_))

    @invariant()
    def only_the_newest_attempt_writes(self):
        assert self.violations == []

    @invariant()
    def an_unfinished_run_has_a_message_that_can_train_it(self):
        run = self.run
        assert run.finished or any(m.number not in run.spare_messages for m in self.messages)

    @invariant()
    def all_that_the_record_names_is_stored(self):
        for snapshot in filter(None, [*self.run.checkpoints, self.run.outputs]):
            pieces = snapshots.read_manifest(self.store, snapshot).pieces
            assert all(piece.blob in self.container.blobs for piece in pieces)

    def teardown(self):
        """Left in peace, the run ends with the right model."""
        try:
            for worker in self.workers:
                worker.kill()
            self.the_locks_lapse()
            for _ in range(2 * len(self.messages)):
                self.a_worker_starts(1000, patient=True, evicted=False)
            run = self.run
            assert (self.messages, self.violations) == ([], [])
            succeeded = [each.outcome for each in run.attempts].count("succeeded")
            assert (run.state, succeeded) in [("succeeded", 1), ("cancelled", 0)]
            if succeeded:
                (model,) = snapshots.download(self.store, run.outputs, self.folder / "fetched")
                assert json.loads(model.read_text()) == list(range(STEPS))
        finally:
            shutil.rmtree(self.folder)


@pytest.fixture
def explore(monkeypatch):
    def in_turn(task, items):
        return list(map(task, items))

    monkeypatch.setattr(snapshots, "in_parallel", in_turn)
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: 0, sleep=int))
    limits = settings(
        max_examples=150,
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    return lambda: run_state_machine_as_test(seed(1)(World), settings=limits)


def test_no_run_is_lost_or_written_by_two_workers(explore):
    explore()


def test_the_search_finds_the_bug_when_the_write_is_not_conditional(explore, monkeypatch):
    def unconditional(store, run, etag):
        store.container.upload_blob(RECORD, run.model_dump_json().encode(), overwrite=bool(etag))

    monkeypatch.setattr(Store, "_write", unconditional)
    with pytest.raises(AssertionError, match=r"another's|had succeeded"):
        explore()
