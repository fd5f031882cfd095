"""This task fills and empties the two queues on whose message counts Azure Monitor alerts.

A dead controller can send nothing. So a live one keeps scheduling messages for a little later, and
removes each as it falls due. Once it stops, they fall due and stay.
"""

from collections.abc import Callable
from datetime import timedelta

from azure.servicebus import ServiceBusClient, ServiceBusMessage

from spotwake.azure.service_bus import TIMEOUT_SECONDS
from spotwake.azure.timeouts import call_with_timeout
from spotwake.labels import CONTROLLER_DOWN, QUEUE_HELD
from spotwake.model.run import now
from spotwake_controller.views.last_pass import LastPass

_PERIODS_AHEAD = 10
_PERIODS_OF_SILENCE = 3
_BATCH = 100


def tend(
    open_bus: Callable[[], ServiceBusClient],
    last_pass: Callable[[], LastPass | None],
    period_seconds: float,
) -> list[str]:
    period, last = timedelta(seconds=period_seconds), last_pass()

    def work() -> None:
        with open_bus() as bus:
            due = now() + _PERIODS_AHEAD * period
            _send(bus, CONTROLLER_DOWN, ServiceBusMessage("tick", scheduled_enqueue_time_utc=due))
            if not last or now() - last.at > _PERIODS_OF_SILENCE * period:
                return  # a controller whose passes fail is as good as down
            _empty(bus, CONTROLLER_DOWN)
            if last.report.auto_pauses:
                _send(bus, QUEUE_HELD, ServiceBusMessage("tick"))
            else:
                _empty(bus, QUEUE_HELD)

    call_with_timeout(8 * TIMEOUT_SECONDS, work)
    return []


def _send(bus: ServiceBusClient, queue: str, message: ServiceBusMessage) -> None:
    with bus.get_queue_sender(queue) as sender:
        sender.send_messages(message, timeout=TIMEOUT_SECONDS)


def _empty(bus: ServiceBusClient, queue: str) -> None:
    with bus.get_queue_receiver(queue) as receiver:
        # One call can give fewer messages than there are.
        while messages := receiver.receive_messages(_BATCH, max_wait_time=2):
            for message in messages:
                receiver.complete_message(message)
