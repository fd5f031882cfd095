"""The worker: takes one request from the queue and sees it through one attempt."""

import logging
import time
import uuid

from azure.core.exceptions import AzureError
from azure.servicebus import ServiceBusReceiver

from spotwake.azure.credentials import sign_in
from spotwake.azure.retry import persist
from spotwake.azure.service_bus import open_bus
from spotwake.azure.timeouts import GaveUpError, unless, within
from spotwake.errors import SpotwakeError
from spotwake.model.run import Attempt
from spotwake.storage.runs import Store, open_container
from spotwake_trainer.worker.attempt.runner import Training
from spotwake_trainer.worker.config import WorkerConfig, read_config
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.kubernetes import GAVE_UP, Kubernetes
from spotwake_trainer.worker.queue.dispatch import dispatch
from spotwake_trainer.worker.queue.message_lock import Delivery

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 2
# Includes the time to connect and sign in, so it must not be much shorter.
_RECEIVE_SECONDS = 5
_HUNG_SECONDS = 90
_RELEASE_SECONDS = 2


def work(notices: Notices, kubernetes: Kubernetes, device: str) -> int:
    """The exit code is 0 whenever a fresh Job should follow with no back-off."""
    try:
        config = read_config()
        credential = sign_in()
        store = Store(open_container(config.connection, credential))
        # Never closed: closing can hang on a dead connection, and the process ends here anyway.
        receiver = open_bus(config.connection.service_bus, credential).get_queue_receiver(
            config.queue
        )
        notices.polled.wait(_FIRST_POLL_SECONDS)
        while delivery := _receive(receiver, config, notices):
            if not _serve(delivery, config, device, store, notices, kubernetes):
                break
    except (AzureError, SpotwakeError) as error:
        log.error("Giving up; any request stays in the queue: %s", error)
        return GAVE_UP
    return 0


def _receive(
    receiver: ServiceBusReceiver, config: WorkerConfig, notices: Notices
) -> Delivery | None:
    # KEDA counts locked messages too, so ours may still be held by a worker that has died.
    deadline = time.monotonic() + config.lock_seconds + _RECEIVE_SECONDS
    while not notices.notice and time.monotonic() < deadline:
        messages = persist(
            "receive from the queue",
            lambda: (
                []
                if notices.notice
                else within(_HUNG_SECONDS, lambda: receiver.receive_messages(1, _RECEIVE_SECONDS))
            ),
        )
        if messages:
            delivery = Delivery(receiver, messages[0], config.queue, config.lock_seconds)
            if not notices.notice:
                return delivery
            delivery.release()
    if notices.notice:
        log.info("Taking no request, because of a notice (%s)", notices.notice.cause)
    else:
        log.info("No request in the queue; nothing to train")
    return None


def _serve(
    delivery: Delivery,
    config: WorkerConfig,
    device: str,
    store: Store,
    notices: Notices,
    kubernetes: Kubernetes,
) -> bool:
    attempt = Attempt(
        number=0,
        worker=uuid.uuid4().hex,
        message=delivery.sequence_number,
        node=config.node,
        pod=config.pod,
        device=device,
        machine=config.machine,
    )
    try:
        return unless(
            lambda: notices.seconds_left < _RELEASE_SECONDS,
            lambda: dispatch(
                delivery,
                store,
                attempt,
                kubernetes.cause_of_own_death,
                lambda claim: Training(claim, delivery, notices, config).run(),
            ),
        )
    except GaveUpError:
        # Whatever storage is doing, the next worker should not have to wait for the lock to lapse.
        log.warning("The notice is running out; releasing the message")
        delivery.release()
        return False
