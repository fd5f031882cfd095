"""This module publishes the stack's settings, so that a connection file needs only addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi_azure_native import storage

from spotwake.model.connection import Connection
from spotwake.model.formats import published
from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.results.run_store import RunStore
from spotwake_components.state.previous import previous_outputs


@dataclass(frozen=True, kw_only=True)
class PublishedSettingsArgs:
    """These arguments give the connection, the account that stores it, and who may read it."""

    store: RunStore
    connection: pulumi.Output[dict[str, Any]]
    readers: Sequence[Principal]


class PublishedSettings(pulumi.ComponentResource):
    """`PublishedSettings` is an empty container whose metadata has the stack's connection.

    People can only read it, so no submitter can change another's limits or addresses.
    """

    def __init__(
        self, name: str, args: PublishedSettingsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:PublishedSettings", name, None, opts)
        before = previous_outputs(self).get("metadata", {})
        whole = args.connection.apply(Connection.model_validate)
        metadata = whole.apply(lambda connection: _metadata(connection, before))
        container = storage.BlobContainer(
            name,
            resource_group_name=args.store.resource_group,
            account_name=args.store.account_name,
            container_name=args.store.settings_container,
            metadata=metadata,
            opts=pulumi.ResourceOptions(parent=self),
        )
        for reader in args.readers:
            grant(f"{name}-read", Role.STORAGE_BLOB_DATA_READER, reader, container.id, self)
        self.addresses = whole.apply(Connection.addresses)
        """This is the content of a connection file."""
        self.register_outputs({"metadata": metadata})


def _metadata(connection: Connection, before: dict[str, str]) -> dict[str, str]:
    # Another machine's zlib may give other bytes for the same settings, which would show as drift.
    if published.decode(before) == connection:
        return before
    if len(text := published.encode(connection)) > published.MOST_CHARACTERS:
        raise pulumi.RunError(
            f"The stack's queues, pools and secrets take {len(text):,} characters to describe, and "
            f"Azure has room for {published.MOST_CHARACTERS:,}. Split them over two stacks."
        )
    return {published.KEY: text}
