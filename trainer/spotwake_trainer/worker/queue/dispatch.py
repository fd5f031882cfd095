"""From a message to an attempt, and then to the message's settlement."""

import logging
import time
from collections.abc import Callable
from typing import Literal

from spotwake.azure.retry import Retry
from spotwake.model import record
from spotwake.model.lanes import tickets
from spotwake.model.run import Attempt, Holder, Seat
from spotwake.model.transitions import Ending
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_trainer.worker.claim import Claim, ReplacedError, claim
from spotwake_trainer.worker.queue.gathering import sit
from spotwake_trainer.worker.queue.message_lock import Delivery
from spotwake_trainer.worker.queue.read_message import UnreadableMessageError, run_for

log = logging.getLogger(__name__)

_STAND_BY_SECONDS = 1


def dispatch(
    delivery: Delivery,
    runs: Runs,
    attempt: Attempt,
    cause_of_own_death: Callable[[str], str | None],
    train: Callable[[Claim], None],
    has_a_notice: Callable[[], bool] = lambda: False,
    address: str = "",
) -> bool:
    """Deal with one message. Return True if it needed no training, and so another may follow."""
    try:
        return _dispatch(delivery, runs, attempt, cause_of_own_death, train, has_a_notice, address)
    except UnknownRunError:  # a run can be cancelled and deleted while its message is on its way
        log.info("Dropping the message of a run that has been deleted")
        return delivery.complete()


def _dispatch(
    delivery: Delivery,
    runs: Runs,
    attempt: Attempt,
    cause_of_own_death: Callable[[str], str | None],
    train: Callable[[Claim], None],
    has_a_notice: Callable[[], bool],
    address: str,
) -> bool:
    try:
        run, message = Retry()("read the run", lambda: run_for(runs, delivery))
    except UnreadableMessageError as error:
        log.error("Dead-lettering a message: %s", error)
        return delivery.dead_letter(str(error))

    if run.nodes > 1 and not run.unknown_fields:
        holder = attempt.model_dump(include=Holder.model_fields.keys() - {"round"})
        seat = Seat(**holder, round=message.round, ticket=message.ticket, address=address)
        return sit(delivery, runs, run, seat, cause_of_own_death, train, has_a_notice)

    # The kubelet sends SIGTERM to a pod that takes too much, so that too can look like an eviction.
    in_doubt = (each for each in run.this_round[-1:] if each.outcome in ("running", "evicted"))
    deaths = {each.number: cause for each in in_doubt if (cause := cause_of_own_death(each.pod))}
    attempt = attempt.model_copy(update={"round": message.round})

    def try_to_claim() -> Claim | Literal["wait", False] | None:
        # Without the lock, a claim would take the run away from the message's new holder.
        if delivery.lock_lost:
            return False
        return claim(runs, run.id, attempt, delivery.lock_seconds, deaths, message.ticket)

    if (claimed := Retry()("claim the run", try_to_claim)) == "wait":
        log.info("Ready for the run %s, and waiting for its attempt to hand over", run.id)
    while isinstance(claimed, str):
        time.sleep(_STAND_BY_SECONDS)
        if has_a_notice():
            delivery.release()
            return False
        claimed = Retry()("claim the run", try_to_claim)
    if claimed is None:
        log.info("The run %s is finished, held back or in other hands", run.id)
        return delivery.complete()
    if not claimed:
        return False

    log.info("Claimed the run %s", run.id)
    try:
        if unknown := claimed.run.unknown_fields:
            # Training without them could give the wrong model, and call it a success.
            refusal = Ending("failed", record.refusal(f"the request's {', '.join(unknown)}"))
            log.error("Not training the run %s, since %s", run.id, refusal.reason)
            Retry()("refuse the run", lambda: claimed.end(refusal))
        else:
            train(claimed)
    except ReplacedError:
        log.warning("Another worker has taken over the run %s; stopping", run.id)
    # The message leaves the queue only once the run's final state is stored, or it has moved on.
    if claimed.run.finished or tickets.is_void(claimed.run, attempt.lane, message):
        delivery.complete()
    elif delivery.release():
        log.info("Released the message for the next worker")
    return False
