"""The worker takes messages from the queue until one of them needs training."""

import logging
import time
import uuid
from functools import partial

from azure.core.exceptions import AzureError
from azure.servicebus import ServiceBusReceiver

from spotwake.azure.credentials import sign_in
from spotwake.azure.retry import Retry
from spotwake.azure.service_bus import open_bus
from spotwake.azure.timeouts import NoAnswerError, call_unless, call_with_timeout
from spotwake.errors import SpotwakeError
from spotwake.model.lanes.message import stored_number
from spotwake.model.run import Seat
from spotwake.storage.blobs import open_container
from spotwake.storage.limits import pod_limits
from spotwake.storage.records.runs import Runs
from spotwake_trainer.worker.attempt.preparing.kept_disk import KeptDisk
from spotwake_trainer.worker.attempt.resource_guard import spare_memory
from spotwake_trainer.worker.attempt.runner import Runner
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.config import WorkerConfig, read_config
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.kubernetes import GAVE_UP, Kubernetes
from spotwake_trainer.worker.queue.dispatch import dispatch
from spotwake_trainer.worker.queue.message_lock import Delivery
from spotwake_trainer.worker.queue.seat import Pod

log = logging.getLogger(__name__)

# Includes the time to connect and sign in, so it must not be much shorter.
_RECEIVE_SECONDS = 5
_HUNG_SECONDS = 90
_RELEASE_SECONDS = 2


def work(notices: Notices, kubernetes: Kubernetes, device: str) -> int:
    """Serve messages, and return the pod's exit code: 0 if a fresh Job needs no back-off."""
    try:
        config = read_config()
        credential = sign_in()
        limits = pod_limits(config.cores, partial(spare_memory, config))
        runs = Runs(open_container(config.connection.container_url, credential, limits))
        # Never closed: closing can hang on a dead connection, and the process ends here anyway.
        receiver = open_bus(config.connection.service_bus, credential).get_queue_receiver(
            config.queue
        )
        while delivery := _receive(receiver, config, notices):
            if not serve(delivery, config, device, runs, notices, kubernetes):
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
        messages = Retry()(
            "receive from the queue",
            lambda: (
                []
                if notices.notice
                else call_with_timeout(
                    _HUNG_SECONDS, lambda: receiver.receive_messages(1, _RECEIVE_SECONDS)
                )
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


def serve(
    delivery: Delivery,
    config: WorkerConfig,
    device: str,
    runs: Runs,
    notices: Notices,
    kubernetes: Kubernetes,
) -> bool:
    """Deal with one message. Return True if it needed no training, and so another may follow."""
    seat = Seat(
        address=config.address,
        worker=uuid.uuid4().hex,
        message=stored_number(delivery.sequence_number, config.offer.lane, config.binding),
        lane=config.offer.lane,
        binding=config.binding,
        node=config.node,
        pod=config.pod,
        device=device,
        machine=config.machine,
    )
    disk = KeptDisk(config.scratch, config.shared_memory)

    def train(claim: Claim) -> None:
        Runner(claim, lambda: delivery.lock_lost, notices, config, disk).run()

    pod = Pod(
        train=train,
        has_a_notice=lambda: notices.notice is not None,
        cause_of_own_death=kubernetes.cause_of_own_death,
        timers=config.connection.timers,
    )
    try:
        return call_unless(
            lambda: notices.seconds_left < _RELEASE_SECONDS,
            lambda: dispatch(delivery, runs, seat, pod),
        )
    except NoAnswerError:
        # Whatever storage is doing, the next worker should not have to wait for the lock to lapse.
        log.warning("The notice is running out; releasing the message")
        delivery.release()
        return False
