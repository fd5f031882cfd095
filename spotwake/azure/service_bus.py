"""Connecting to Service Bus, and sending messages."""

import os
from collections.abc import Iterable

from azure.core.credentials import TokenCredential
from azure.servicebus import ServiceBusClient, ServiceBusMessage, TransportType

from spotwake.model.connection import ServiceBusAddress
from spotwake.model.message import RunMessage

TIMEOUT_SECONDS = 15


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
            encoded = ServiceBusMessage(message.model_dump_json(), content_type="application/json")
            sender.send_messages(encoded, timeout=2 * TIMEOUT_SECONDS)
