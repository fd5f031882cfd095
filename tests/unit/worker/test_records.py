"""Records that the ordinary path does not produce."""

import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from chaos.storm import had_two_writers
from spotwake.model import transitions
from spotwake.model.run import Snapshot, now
from spotwake_trainer.worker.attempt.claim import Ending, ReplacedError
from spotwake_trainer.worker.queue.dispatch import dispatch
from support.memory_blobs import an_attempt, next_claim, store_with_a_run


def deliver(store, cause_of_own_death=lambda _: None):
    """What the worker did with the run's message."""
    done = []
    delivery = SimpleNamespace(
        body=b'{"run": "run"}',
        queue="queue",
        sequence_number=1,
        enqueued=now(),
        lock_seconds=60,
        lock_lost=False,
        complete=lambda: done.append("completed"),
        release=lambda: done.append("released"),
        dead_letter=lambda _: done.append("dead-lettered"),
    )
    dispatch(
        delivery, store, an_attempt("next"), cause_of_own_death, lambda _: done.append("trained")
    )
    return done


def test_a_run_from_a_later_release_fails_and_does_not_wait_for_ever():
    store = store_with_a_run()
    later = {**store.read("run").model_dump(mode="json"), "format": 2}
    store.container.upload_blob("records/run.json", json.dumps(later).encode(), overwrite=True)
    assert deliver(store) == ["dead-lettered"]
    stored = json.loads(store.container.blobs["records/run.json"].data)
    assert "has format 2" in stored["reason"]
    assert stored == {**later, "state": "failed", "reason": stored["reason"]}


def test_a_sigterm_from_the_kubelet_for_using_too_much_spends_a_retry():
    store = store_with_a_run(retries=0)
    next_claim(store).end(Ending("evicted", "evicted (SIGTERM)"))
    assert deliver(store, lambda _: "too much disk") == ["completed"]
    assert (store.read("run").state, store.read("run").reason) == ("failed", "too much disk")


def test_cancel_ends_a_run_whose_worker_has_long_been_silent():
    def age(run):
        run.attempts[-1].heartbeat -= timedelta(minutes=5)

    claim = next_claim(store := store_with_a_run())
    assert store.update("run", transitions.cancel).state == "running"
    store.update("run", age)
    assert store.update("run", transitions.cancel).state == "cancelled"
    with pytest.raises(ReplacedError):
        claim.report(lambda _: None)


def test_the_storms_judge_sees_a_checkpoint_from_a_replaced_worker():
    store = store_with_a_run()
    next_claim(store)
    next_claim(store)
    run = store.read("run")
    assert not had_two_writers(run)
    late = run.attempts[0].heartbeat + timedelta(seconds=1)
    run.checkpoints = [Snapshot(prefix="data/run/000001/", manifest_sha256="", size=0, taken=late)]
    assert had_two_writers(run)
