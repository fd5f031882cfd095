"""This module refuses a submitter whom a queue does not admit."""

from http import HTTPStatus

from azure.core.credentials import TokenCredential
from azure.core.exceptions import HttpResponseError

from spotwake.azure import permissions, service_bus
from spotwake.azure.errors import explained
from spotwake.azure.resource_manager import ResourceManager
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection

_SEND = "Microsoft.ServiceBus/namespaces/messages/send/action"


def require_the_right_to_send(
    connection: Connection, credential: TokenCredential, name: str
) -> None:
    """Ask Azure whether the user may send to a queue that is not open to every submitter.

    The controller sends a held run's messages, so the user's role would otherwise go unchecked.
    """
    if not connection.queues[name].is_restricted:
        return
    manager = ResourceManager(connection.cluster.resource_manager, credential)
    with explained(f"check your role on the queue {name}"):
        held = permissions.held_at(manager, f"{connection.service_bus_id}/queues/{name}")
        # The sender role can also read its queue, so a read is the test if Azure lists no roles.
        may_send = (
            permissions.allow(held, _SEND, on_data=True)
            if held
            else _reads(manager, connection, name)
        )
    if not may_send:
        raise SpotwakeError(
            f"queue: you are not among the `submitters` of {name}. Name another queue, or have "
            "yourself added in the stack."
        )


def _reads(manager: ResourceManager, connection: Connection, queue: str) -> bool:
    try:
        service_bus.count_messages(manager, connection.service_bus_id, queue)
    except HttpResponseError as error:
        if error.status_code != HTTPStatus.FORBIDDEN:
            raise
        return False
    return True
