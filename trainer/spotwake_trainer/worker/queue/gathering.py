"""Holding a seat in a group, through all of the attempts that this node lives to see."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from azure.core.exceptions import AzureError

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Run, Seat, now
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots.pruning import prune_parts
from spotwake_trainer.worker.attempt.limits import over_budget
from spotwake_trainer.worker.attempt.runner import heartbeat_seconds
from spotwake_trainer.worker.claim import Claim, ReplacedError
from spotwake_trainer.worker.group.member_claim import MemberClaim
from spotwake_trainer.worker.group.silence import Silence
from spotwake_trainer.worker.queue.message_lock import Delivery

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25


def sit(
    delivery: Delivery,
    runs: Runs,
    run: Run,
    seat: Seat,
    cause_of_own_death: Callable[[str], str | None],
    train: Callable[[Claim], None],
    has_a_notice: Callable[[], bool],
) -> bool:
    """Deal with one of a group's messages. Return True if it was not needed."""
    deaths = _deaths(run, seat, cause_of_own_death)

    def take(run: Run) -> None:
        # Without the lock, this would take the seat away from the message's new holder.
        if not delivery.lock_lost:
            seats.take(run, seat.model_copy(update={"started": now()}), deaths, now())

    run = Retry()("take a seat", partial(runs.update, run.id, take))
    if taken := seats.seat_of(run, seat.worker):
        log.info("Holding node %s of %s for the run %s", taken.number, run.nodes, run.id)
        run = _stay(runs, run, seat.worker, train, lambda: delivery.lock_lost or has_a_notice())
        _prune_if_finished(runs, run, seat.worker)
    is_void = tickets.is_void(run, seat.lane, tickets.message_of(run, seat))
    if run.finished or is_void or seat.message in run.spare_messages:
        log.info("The run %s needs this node no more", run.id)
        return delivery.complete() and not taken
    if delivery.release():
        log.info("Released the message for the next worker")
    return False


def _stay(
    runs: Runs, run: Run, worker: str, train: Callable[[Claim], None], must_go: Callable[[], bool]
) -> Run:
    """Return the record once this worker has no seat in it."""
    silence = Silence()

    def beat(run: Run) -> None:
        silence.give_up_on_the_silent(run)
        seats.wait(run, worker, now())
        if run.state == "queued" and (spent := over_budget(run, now())):
            transitions.fail(run, spent.reason, now())

    while seat := seats.seat_of(run, worker):
        if members.node_of(run, worker) is not None:
            try:
                train(MemberClaim(runs, run, worker))
            except ReplacedError:
                log.warning("The group has gone on without this node; ending its ranks")
            call = partial(runs.read, run.id)
        elif must_go():
            call = partial(runs.update, run.id, lambda run: seats.leave(run, worker, now()))
        elif _is_due(run, seat):
            call = partial(runs.update, run.id, beat)
        else:
            time.sleep(_LOOK_SECONDS)
            call = partial(runs.read, run.id)
        run = Retry()("wait for the other nodes", call)
    return run


def _prune_if_finished(runs: Runs, run: Run, worker: str) -> None:
    """Only now is it known which of this node's parts the last checkpoints have."""
    for node, member in enumerate(run.attempts[-1].members if run.attempts else []):
        if run.finished and member.worker == worker:
            with suppress(AzureError):
                prune_parts(runs.blobs, run, len(run.attempts), node)


def _is_due(run: Run, seat: Seat) -> bool:
    is_whole = run.state == "queued" and len(seats.live_in(run, seat.lane, now())) == run.nodes
    return is_whole or (now() - seat.heartbeat).total_seconds() >= heartbeat_seconds(run.nodes)


def _deaths(run: Run, seat: Seat, cause_of: Callable[[str], str | None]) -> dict[str, str]:
    """Ask why this message's last holder has gone. A pod that takes too much seems evicted too."""
    in_doubt = [a for a in run.this_round[-1:] if a.outcome in ("running", "evicted", "lost")]
    pods = [each.pod for last in in_doubt for each in last.members if each.message == seat.message]
    return {pod: cause for pod in pods if (cause := cause_of(pod))}
