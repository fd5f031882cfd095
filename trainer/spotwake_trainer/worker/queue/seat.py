"""A worker holds a seat, its place in a run, through all attempts that its node takes part in."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from azure.core.exceptions import AzureError

from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.group import members, seats
from spotwake.model.group.silence import SilenceDetector
from spotwake.model.lanes import tickets
from spotwake.model.liveness import Heartbeat
from spotwake.model.run import Run, Seat, now
from spotwake.model.timers import Timers
from spotwake.storage.records import heartbeats
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots.pruning import prune
from spotwake_trainer.worker.attempt.limits import over_budget
from spotwake_trainer.worker.claim import Claim, ReplacedError
from spotwake_trainer.worker.queue.message_lock import Delivery

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class Pod:
    """These are the callbacks and timers with which a worker serves a run."""

    train: Callable[[Claim], None]
    """This runs one attempt, and returns once the claim has ended."""
    has_a_notice: Callable[[], bool]
    cause_of_own_death: Callable[[str], str | None]
    """Given another pod's name, this returns why that pod died, if it died by itself."""
    timers: Timers


def hold_a_seat(delivery: Delivery, runs: Runs, run: Run, seat: Seat, pod: Pod) -> bool:
    """Serve the run for as long as it needs this worker, and then settle the message.

    Return True if the message was not needed at all.
    """
    deaths = _deaths(run, seat, pod)

    def take(run: Run) -> None:
        # Without the lock, this would displace the worker that now has the message.
        if not delivery.lock_lost:
            seats.take(run, seat.model_copy(update={"started": now()}), deaths, now())

    run = Retry()("claim the run", partial(runs.update, run.id, take))
    if taken := seats.seat_of(run, seat.worker):
        log.info("Claimed the run %s, as node %s of %s", run.id, taken.number, run.nodes)
        run = _stay(delivery, runs, run, seat.worker, pod)
        # Under a notice the message must go back first, and the next attempt prunes instead.
        if run.finished or not pod.has_a_notice():
            _prune(runs, run, seat.worker)
    is_void = tickets.is_void(run, seat.lane, tickets.message_of(run, seat))
    # The message leaves the queue only if the run has finished, or the message is void or spare.
    if run.finished or is_void or seat.message in run.spare_messages:
        log.info("The run %s needs this worker no more", run.id)
        if delivery.complete() and not taken:
            return True
    elif delivery.release():
        log.info("Released the message for the next worker")
    if taken:
        with suppress(AzureError, SpotwakeError):
            runs.delete_unseated_heartbeats(run.id)
    return False


def _stay(delivery: Delivery, runs: Runs, run: Run, worker: str, pod: Pod) -> Run:
    """Run each attempt and wait between them. Return the run once this worker is out of it."""
    silence = SilenceDetector(pod.timers.silent_seconds)
    beat_at, at_the_last_beat = 0.0, None
    while seats.seat_of(run, worker):
        if members.node_of(run, worker) is not None:
            run = _train(runs, run, worker, pod)
            continue
        # A change of the state or the workers may let the next attempt begin, so act on it now.
        situation = (run.state, len(run.attempts), [seat.worker for seat in run.seats])
        if delivery.lock_lost or pod.has_a_notice():
            call = partial(runs.update, run.id, lambda run: seats.leave(run, worker, now()))
        elif situation != at_the_last_beat or time.monotonic() >= beat_at:
            beat_at = time.monotonic() + pod.timers.worker.heartbeat_seconds
            call, at_the_last_beat = partial(_beat, runs, run.id, worker, silence), situation
        else:
            time.sleep(_LOOK_SECONDS)
            call = partial(runs.read, run.id, known={})
        run = Retry()("wait for the run's other workers", call)
    return run


def _train(runs: Runs, run: Run, worker: str, pod: Pod) -> Run:
    claim = Claim(runs, run, worker, pod.timers)
    try:
        pod.train(claim)
    except ReplacedError:
        log.warning("Another worker has taken over the run %s; stopping", run.id)
        return Retry()("read the run", partial(runs.read, run.id))
    return claim.run


def _beat(runs: Runs, run_id: str, worker: str, silence: SilenceDetector) -> Run:
    """Store a waiting worker's heartbeat, drop silent workers, and begin an attempt if all came.

    A queued run that is over its budget is failed.
    """
    heartbeats.write(runs.blobs, run_id, worker, heartbeat := Heartbeat(at=now()))

    def wait(run: Run) -> None:
        silence.give_up_on_the_silent(run, now())
        seats.wait(run, worker, heartbeat.at)
        if run.state == "queued" and (spent := over_budget(run, now())):
            transitions.fail(run, spent.code, spent.reason, now())

    return runs.update(run_id, wait)


def _prune(runs: Runs, run: Run, worker: str) -> None:
    """Delete this node's uploads that the run's stored checkpoints and outputs do not use."""
    for node, member in enumerate(run.attempts[-1].members if run.attempts else []):
        if member.worker == worker:
            with suppress(AzureError):
                prune(runs.blobs, run, len(run.attempts), node)


def _deaths(run: Run, seat: Seat, pod: Pod) -> dict[str, str]:
    """Return the cause of death by pod name, if this message's last worker died by its own fault.

    The kubelet sends SIGTERM to a pod that takes too much, so that too can look like an eviction.
    """
    in_doubt = [a for a in run.this_round[-1:] if a.outcome in ("running", "evicted", "lost")]
    pods = [each.pod for last in in_doubt for each in last.members if each.message == seat.message]
    return {name: cause for name in pods if (cause := pod.cause_of_own_death(name))}
