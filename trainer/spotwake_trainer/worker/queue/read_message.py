"""This module finds the run that a message stands for."""

import json

from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.fields.files import is_local
from spotwake.model.formats import versions
from spotwake.model.lanes.message import RunMessage
from spotwake.model.request import Request
from spotwake.model.run import Run
from spotwake.storage.records.runs import Runs, UnknownRunError, no_such_run
from spotwake_trainer.worker.queue.message_lock import Delivery

_MAX_MESSAGE_BYTES = 192 * 1024
_MAX_REASON_CHARACTERS = 4000


class UnreadableMessageError(Exception):
    """No worker could ever do what the message asks."""


def run_for(runs: Runs, delivery: Delivery) -> tuple[Run, RunMessage]:
    """Return the run and its parsed message. A message that is itself a request gets a new run.

    Raises UnknownRunError if the run has been deleted.
    """
    # This id is the same on every delivery. The date tells apart two queues of the same name.
    own_id = f"{delivery.queue}-{delivery.sequence_number}-{delivery.enqueued:%Y%m%d-%H%M%S}"
    own = Run(id=own_id, request=None, submitted=delivery.enqueued, changed=delivery.enqueued)
    message = None
    try:
        if len(delivery.body) > _MAX_MESSAGE_BYTES:
            raise SpotwakeError("The message is larger than 192 KiB. Use `spotwake submit`.")
        if _points_at_a_run(delivery.body):
            message = RunMessage.decode(delivery.body, delivery.properties)
            run = _stored_run(runs, message.run, delivery)
            if message.is_of_a_deleted_namesake(run):
                raise no_such_run(run.id)
        else:
            own.request = _request_in(delivery)
            run, message = runs.open(own), RunMessage(run=own_id)
    except SpotwakeError as error:
        if isinstance(error, UnknownRunError) and (not message or message.was_sent_by_spotwake):
            raise
        transitions.fail(own, "unreadable", str(error)[:_MAX_REASON_CHARACTERS], delivery.enqueued)
        runs.open(own)
        raise UnreadableMessageError(f"{own.reason} (recorded as {own_id})") from None
    if run.request is None:
        raise UnreadableMessageError(run.reason)
    return run, message


def _stored_run(runs: Runs, run_id: str, delivery: Delivery) -> Run:
    try:
        return runs.read_or_open(run_id)
    except UnknownRunError:
        raise
    except SpotwakeError as error:
        # A later release most likely wrote the record. The run loses its message, so it must fail.
        reason = f"The stack's worker cannot read this run. {error}"
        runs.fail_unreadable(run_id, delivery.sequence_number, reason)
        raise


def _request_in(delivery: Delivery) -> Request:
    request = versions.parse(Request, delivery.body, "The message")
    paths = filter(None, [request.code, *request.inputs.values()])
    is_planned = request.max_cost or request.deadline or request.after or request.nodes > 1
    if any(map(is_local, paths)) or is_planned or request.gpus or request.image:
        raise SpotwakeError(
            "Local paths, nodes, gpus, image, max_cost, deadline and after need `spotwake submit`, "
            "not a bare message."
        )
    return request.model_copy(update={"queue": delivery.queue})


def _points_at_a_run(body: bytes) -> bool:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return False
    return isinstance(document, dict) and "run" in document
