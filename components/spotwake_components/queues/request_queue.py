"""This module declares a Service Bus queue of training requests."""

from dataclasses import dataclass

import pulumi
from pulumi_azure_native import servicebus

from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.state.drift import unset_in

# Each eviction spends a delivery. The worker counts real failures itself, in the run record.
_MAX_DELIVERIES = 2000


@dataclass(frozen=True, kw_only=True)
class RequestQueueArgs:
    """These arguments give the queue's namespace, and how long a worker's lock lasts."""

    bus: ServiceBus
    lock_seconds: int = 60
    queue_name: str | None = None
    """This is the queue's name in Service Bus. By default, it is the component's."""


class RequestQueue(pulumi.ComponentResource):
    """`RequestQueue` is a Service Bus queue, which can grant the roles to send and receive."""

    def __init__(
        self, name: str, args: RequestQueueArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:RequestQueue", name, None, opts)
        self.name = args.queue_name or name
        wanted = servicebus.QueueArgs(
            resource_group_name=args.bus.home.resource_group,
            namespace_name=args.bus.name,
            queue_name=self.name,
            lock_duration=_duration(args.lock_seconds),
            max_delivery_count=_MAX_DELIVERIES,
            dead_lettering_on_message_expiration=True,
        )
        options = pulumi.ResourceOptions(parent=self, ignore_changes=unset_in(wanted))
        queue = servicebus.Queue(name, wanted, options)
        self.id = queue.id
        self.bus = args.bus
        self.lock_seconds = args.lock_seconds
        self.register_outputs({"id": self.id})

    def grant_receive(self, principal: Principal) -> pulumi.Resource:
        role = Role.SERVICE_BUS_DATA_RECEIVER
        return grant(f"{self.pulumi_resource_name}-receive", role, principal, self.id, self)

    def grant_send(self, principal: Principal) -> pulumi.Resource:
        role = Role.SERVICE_BUS_DATA_SENDER
        return grant(f"{self.pulumi_resource_name}-send", role, principal, self.id, self)


def _duration(total_seconds: int) -> str:
    """Spell a duration as Azure returns it. PT60S would differ from PT1M after every refresh."""
    minutes, seconds = divmod(total_seconds, 60)
    return "PT" + (f"{minutes}M" if minutes else "") + (f"{seconds}S" if seconds else "")
