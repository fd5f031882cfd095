"""This module warns of what a change to a deployed platform does to people's runs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi.runtime.settings import get_root_resource
from pulumi_azure_native import servicebus
from pydantic import ValidationError

from spotwake.model.connection import Connection, lane_name
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.settings import Settings
from spotwake_components.state.previous import previous_outputs


def consequences(deployed: Mapping[str, Any], settings: Settings, bus: ServiceBus) -> Iterator[str]:
    """Yield a warning for each change that drops messages, the default queue or stored runs.

    `deployed` has the platform's outputs of the last `up`.
    """
    if not (before := _deployed_connection(deployed, bus)):
        return
    kept = {*settings.queues}
    kept |= {lane_name(key, "on-demand") for key in kept if settings.queues[key].on_demand_pools}
    is_replaced = _differs_in_azure(before, bus) if bus.is_replaced is None else bus.is_replaced
    for name in before.lanes:
        if is_replaced or name not in kept:
            change = "is made anew" if name in kept else "is removed"
            yield (
                f"The queue {name} {change}, and holds {_messages(before, name, bus)}. A waiting "
                "or running run has one for each node, and is stranded without them. Let the queue "
                "drain first: `spotwake list` shows its runs. `spotwake retry --queue` moves those "
                "that have failed."
            )
    if not settings.default_queue and (before.default_queue or len(before.queues) == 1):
        yield (
            "queues: requests that name no queue will now be refused. To keep them working, give "
            "one queue `default: true`."
        )
    days = settings.retention_days
    if days and days < (before.retention_days or float("inf")):
        yield f"retentionDays: every run that ended over {days:g} days ago will now be DELETED."


def _deployed_connection(deployed: Mapping[str, Any], bus: ServiceBus) -> Connection | None:
    if "offered" in deployed:
        return Connection.model_validate(deployed["offered"])
    # Earlier releases had no `Platform`, and their connection is only among the stack's outputs.
    if bus.deployed_endpoint and bus.is_replaced is None and (stack := get_root_resource()):
        with suppress(ValidationError):  # a program may export anything under that name
            exported = Connection.model_validate(previous_outputs(stack).get("connection"))
            if exported.service_bus.host == urlsplit(bus.deployed_endpoint).hostname:
                return exported
    return None


def _differs_in_azure(before: Connection, bus: ServiceBus) -> bool:
    """Return whether the deployed namespace has another region or tier than the declared one."""
    with suppress(Exception):  # Pulumi raises a bare Exception for a failed invoke
        found = servicebus.get_namespace(**_namespace_of(before, bus))
        is_premium = bool(found.sku and found.sku.name == "Premium")
        region = found.location.lower().replace(" ", "")
        return is_premium != bus.is_premium or bus.home.location not in (region, UNKNOWN)
    return False


def _messages(before: Connection, queue: str, bus: ServiceBus) -> str:
    counts = None
    with suppress(Exception):  # Pulumi raises a bare Exception for a failed invoke
        counts = servicebus.get_queue(queue_name=queue, **_namespace_of(before, bus)).count_details
    if not counts:
        return "an unknown number of messages"
    count = int(counts.active_message_count or 0)
    return f"{count:,} message{'s' * (count != 1)}"


def _namespace_of(before: Connection, bus: ServiceBus) -> dict[str, Any]:
    """Return the arguments of a look-up in the deployed namespace."""
    parts, options = before.service_bus_id.split("/"), pulumi.InvokeOptions(parent=bus)
    return {"resource_group_name": parts[4], "namespace_name": parts[-1], "opts": options}
