"""Heartbeats are stored outside the record, and decide who counts as alive."""

import math
from datetime import timedelta
from unittest import mock

import pytest
from azure.core.exceptions import ResourceNotFoundError

from spotwake.model import liveness, transitions
from spotwake.model.group import seats
from spotwake.model.liveness import Heartbeat, Steps
from spotwake.model.run import Ending, now
from spotwake.storage.blobs import Blobs
from spotwake.storage.records import heartbeats
from spotwake.storage.records.runs import Runs
from spotwake_trainer.worker.claim import Claim, ReplacedError
from support.memory_blobs import Wire, a_worker, http_error, next_claim, runs_with_one
from support.offline import deliver

RECORD = "records/run.json"


def later(seconds):
    return now() + timedelta(seconds=seconds)


def at_step(step, attempt=1, **fields):
    return Heartbeat(at=now(), attempt=attempt, steps=Steps(first=0, last=step), **fields)


def seat(runs, worker, message, at=None):
    return runs.update(
        "run", lambda run: seats.take(run, a_worker(worker, message), {}, at or now())
    )


def test_the_heartbeats_of_32_nodes_write_no_record_and_all_are_seen():
    runs = runs_with_one(nodes=32)
    for node in range(32):
        run = seat(runs, f"worker-{node}", node + 1)
    claims = [Claim(runs, run, f"worker-{node}") for node in range(32)]
    etag, before = runs.blobs.describe(RECORD).etag, now()
    for step in (1, 2):
        for claim in claims:
            claim.beat(at_step(step))
    run = runs.read("run")
    assert (run.step, runs.blobs.describe(RECORD).etag) == (2, etag)
    assert min(each.heartbeat for each in run.seats) > before


def test_a_node_that_waits_is_paid_for_without_a_write_of_the_record():
    seat(runs := runs_with_one(nodes=2), "first", 1)
    etag, beat = runs.blobs.describe(RECORD).etag, Heartbeat(at=later(600))
    heartbeats.write(runs.blobs, "run", "first", beat)
    run = runs.update("run", lambda run: seats.wait(run, "first", beat.at))
    assert runs.blobs.describe(RECORD).etag == etag
    assert run.waits[0].seconds == pytest.approx(600, abs=30)


def test_a_worker_with_a_heartbeat_is_alive_however_old_its_record_is():
    next_claim(runs := runs_with_one())
    heartbeats.write(runs.blobs, "run", "worker-0", Heartbeat(at=later(3590)))
    assert seat(runs, "second", 2, later(3600)).spare_messages == [2]
    assert runs.update("run", lambda run: transitions.cancel(run, later(3600))).state == "running"


def test_a_second_message_takes_over_from_a_worker_that_is_dead():
    first = next_claim(runs := runs_with_one())
    run = seat(runs, "second", 2, now() + liveness.DEAD)
    assert [attempt.outcome for attempt in run.attempts] == ["lost", "running"]
    with pytest.raises(ReplacedError):
        first.write()


def test_the_heartbeats_of_a_replaced_worker_change_nothing():
    first = next_claim(runs := runs_with_one())
    next_claim(runs).beat(at_step(5, attempt=2))
    before = runs.read("run")
    with pytest.raises(ReplacedError):
        first.beat(at_step(900, metrics={"loss": 9}))
    assert runs.read("run") == before and before.step == 5


def test_an_older_heartbeat_does_not_undo_the_progress_that_a_node_ended_with():
    seat(runs := runs_with_one(nodes=2), "first", 1)
    claim = Claim(runs, seat(runs, "second", 2), "first")
    claim.beat(at_step(7))
    claim.end(Ending("succeeded"), lambda run: claim.note_progress(run, at_step(10)))
    assert (runs.read("run").state, runs.read("run").step) == ("running", 10)


def test_a_heartbeat_fits_a_blobs_metadata_and_the_record_gets_all_of_its_metrics():
    metrics = {"loss": 0.25} | {f"{'é' * 70} {number}": number / 3 for number in range(99)}
    claim = next_claim(runs := runs_with_one())
    claim.beat(at_step(3, metrics=metrics))
    (blob,) = runs.blobs.listing("heartbeats/")
    stored = "".join(key + value for key, value in blob.metadata.items())
    assert stored.isascii() and stored.isprintable() and len(stored) < 8000
    assert (runs.read("run").step, runs.read("run").loss) == (3, 0.25)
    claim.write()
    assert runs.read("run").metrics == metrics


def test_a_worker_that_leaves_deletes_its_predecessors_heartbeats():
    runs = runs_with_one(Wire())
    next_claim(runs).beat(at_step(1))
    assert deliver(runs) == ["trained", "released"]
    assert runs.blobs.names("heartbeats/") == []
    assert runs.read("run").attempts[0].last_step == 1


def test_a_worker_that_is_slow_to_leave_spares_the_heartbeat_of_a_newcomer():
    def a_newcomer_arrives(call, name):
        if call == "list_blob_names" and name.startswith("heartbeats/"):
            next_claim(Runs(Blobs(Wire(wire.container)))).beat(at_step(1, attempt=2))

    runs = runs_with_one(wire := Wire())
    wire.before = a_newcomer_arrives
    assert deliver(runs) == ["trained", "released"]
    assert runs.read("run").step == 1


def test_a_hung_connection_holds_a_heartbeat_up_for_less_than_a_silence():
    timeouts, container = {}, mock.MagicMock()
    container.get_blob_client().set_blob_metadata.side_effect = http_error(
        404, "BlobNotFound", ResourceNotFoundError
    )
    heartbeats.write(Blobs(container), "run", "worker", at_step(1))
    heartbeats.read(Blobs(container), "run")
    for name, _, options in container.mock_calls:
        timeouts[name.rpartition(".")[2]] = options.get("read_timeout", math.inf)
    slowest = max(timeouts[name] for name in ("set_blob_metadata", "upload_blob", "list_blobs"))
    assert slowest < liveness.SILENT.total_seconds() / 2
