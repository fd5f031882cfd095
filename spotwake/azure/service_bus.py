"""These functions connect to Service Bus, and send, read and count its messages."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from azure.core.credentials import TokenCredential
from azure.servicebus import (
    ServiceBusClient,
    ServiceBusMessage,
    ServiceBusReceivedMessage,
    ServiceBusSender,
    TransportType,
)
from azure.servicebus.amqp import AmqpMessageBodyType

from spotwake.azure.resource_manager import ResourceManager
from spotwake.model.connection import ServiceBusAddress
from spotwake.model.lanes.message import RunMessage

TIMEOUT_SECONDS = 15
_API = "2024-01-01"


@dataclass(frozen=True)
class Counts:
    """These are the numbers of a queue's active and dead-lettered messages."""

    active: int
    """This includes the messages that a worker has locked."""
    dead: int


def open_bus(address: ServiceBusAddress, credential: TokenCredential) -> ServiceBusClient:
    return ServiceBusClient(
        address.host,
        credential,
        custom_endpoint_address=address.custom_endpoint,
        transport_type=(
            TransportType.AmqpOverWebsocket if address.websockets else TransportType.Amqp
        ),
        # The HTTP clients and the Azure CLI honour this variable; the AMQP client must be told.
        connection_verify=os.environ.get("REQUESTS_CA_BUNDLE"),
        retry_total=2,
        try_timeout=TIMEOUT_SECONDS,
    )


def send(bus: ServiceBusClient, queue: str, messages: Iterable[RunMessage]) -> None:
    with bus.get_queue_sender(queue) as sender:
        for message in messages:
            send_one(sender, message)


def send_one(sender: ServiceBusSender, message: RunMessage) -> None:
    encoded = ServiceBusMessage(message.model_dump_json(), content_type="application/json")
    sender.send_messages(encoded, timeout=2 * TIMEOUT_SECONDS)


def body_of(message: ServiceBusReceivedMessage) -> bytes:
    if message.body_type == AmqpMessageBodyType.DATA:
        return b"".join(message.body)
    return message.body if isinstance(message.body, bytes) else str(message.body).encode()


def count_messages(arm: ResourceManager, namespace_id: str, queue: str) -> Counts:
    counts = arm.call("GET", f"{namespace_id}/queues/{queue}", _API)["properties"]["countDetails"]
    return Counts(int(counts["activeMessageCount"]), int(counts["deadLetterMessageCount"]))
