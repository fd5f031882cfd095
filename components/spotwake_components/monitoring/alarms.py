"""This module declares the alerts for a controller that is down, and for a queue that it paused.

Azure Monitor cannot see into the cluster without an agent, but it counts a queue's messages. So
each alarm is a queue, which the controller keeps empty while all is well.
"""

from dataclasses import dataclass

import pulumi

from spotwake.labels import CONTROLLER_DOWN, QUEUE_HELD
from spotwake_components.monitoring.alerts import Watch, alert_on
from spotwake_components.queues.request_queue import RequestQueue, RequestQueueArgs
from spotwake_components.queues.service_bus import ServiceBus

_SAID = {
    CONTROLLER_DOWN: "spotwake's controller has not worked for several minutes.",
    QUEUE_HELD: "spotwake has paused a queue, since its workers cannot start.",
}
# The controller-down queue gets a message each minute. An upgrade lets fewer than this pile up.
_MOST_MESSAGES = 4


@dataclass(frozen=True, kw_only=True)
class AlarmsArgs:
    """These arguments name the Service Bus namespace, and the action group to notify."""

    bus: ServiceBus
    recipients: pulumi.Input[str]


class Alarms(pulumi.ComponentResource):
    """`Alarms` are two queues, each with an alert on its count of active messages."""

    def __init__(
        self, name: str, args: AlarmsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Alarms", name, None, opts)
        for queue, said in _SAID.items():
            subject = queue.partition(".")[2]
            wanted = RequestQueueArgs(bus=args.bus, queue_name=queue)
            RequestQueue(f"{name}-{subject}", wanted, pulumi.ResourceOptions(parent=self))
            text = f"{said} Run `spotwake doctor`."
            watch = Watch(subject, "ActiveMessages", queue, _MOST_MESSAGES, text)
            alert_on(f"{name}-{subject}", args.bus, args.recipients, watch, self)
        self.register_outputs({})
