"""The Service Bus queue, and the message that claims a GPU for a run."""

import os
from collections.abc import Iterable

from azure.core.credentials import TokenCredential
from azure.servicebus import ServiceBusClient, ServiceBusMessage, TransportType
from pydantic import BaseModel, field_validator

from spotwake.model.connection import ServiceBusAddress
from spotwake.model.request import is_run_id

TIMEOUT_SECONDS = 15


class RunMessage(BaseModel, extra="forbid"):
    """Points at a stored run, so that a request's size is not bound by the queue's limit."""

    format: int = 1
    run: str
    round: int = 0

    @field_validator("run")
    @classmethod
    def _names_a_run(cls, run: str) -> str:
        if not is_run_id(run):
            raise ValueError("not a run id")
        return run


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
