"""This module finds the run that a message is for, and has the worker take a seat in it."""

import logging

from spotwake.azure.retry import Retry
from spotwake.model.run import Seat
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_trainer.worker.queue.message_lock import Delivery
from spotwake_trainer.worker.queue.read_message import UnreadableMessageError, run_for
from spotwake_trainer.worker.queue.seat import Pod, hold_a_seat

log = logging.getLogger(__name__)


def dispatch(delivery: Delivery, runs: Runs, seat: Seat, pod: Pod) -> bool:
    """Deal with one message. Return True if it needed no training, and so another may follow."""
    try:
        run, message = Retry()("read the run", lambda: run_for(runs, delivery))
        seat = seat.model_copy(update={"round": message.round, "ticket": message.ticket})
        return hold_a_seat(delivery, runs, run, seat, pod)
    except UnreadableMessageError as error:
        log.error("Dead-lettering a message: %s", error)
        return delivery.dead_letter(str(error))
    except UnknownRunError:  # a run can be cancelled and deleted while its message is on its way
        log.info("Dropping the message of a run that has been deleted")
        return delivery.complete()
