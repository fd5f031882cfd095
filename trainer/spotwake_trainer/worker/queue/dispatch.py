"""This module finds the run that a message is for, and has the worker join that run."""

import logging
from functools import partial

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.group import seats
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Run, Seat, now
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_trainer.worker.queue.message_lock import Delivery
from spotwake_trainer.worker.queue.read_message import UnreadableMessageError, run_for
from spotwake_trainer.worker.queue.seat import Pod, hold_a_seat

log = logging.getLogger(__name__)


def dispatch(delivery: Delivery, runs: Runs, seat: Seat, pod: Pod) -> bool:
    """Deal with one message. Return True if it needed no training, and so another may follow."""
    try:
        run, message = Retry()("read the run", lambda: run_for(runs, delivery))
        if message.binding != seat.binding:
            return _refuse(delivery, runs, message)
        seat = seat.model_copy(update={"round": message.round, "ticket": message.ticket})
        return hold_a_seat(delivery, runs, run, seat, pod)
    except UnreadableMessageError as error:
        log.error("Dead-lettering a message: %s", error)
        return delivery.dead_letter(str(error))
    except UnknownRunError:  # a run can be cancelled and deleted while its message is on its way
        log.info("Dropping the message of a run that has been deleted")
        return delivery.complete()


def _refuse(delivery: Delivery, runs: Runs, message: RunMessage) -> bool:
    """Refuse a message that was sent while this lane had another shape, so that it is sent anew.

    Return True if it was completed, and False if the run still needs it and it was released.
    """

    def is_needed(run: Run) -> bool:
        return bool(binding and not transitions.is_obsolete(run, binding.lane, message))

    def call_back(run: Run) -> None:
        if binding and is_needed(run):
            seats.call_back(run, binding, now())

    binding = message.binding
    log.info("Refusing the run %s, whose message is for other GPUs or another image", message.run)
    if not is_needed(Retry()("give the run back", partial(runs.update, message.run, call_back))):
        return delivery.complete()
    delivery.release()
    return False
