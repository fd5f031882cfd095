"""Blob Storage for run records, checkpoints, logs and outputs."""

import re
from dataclasses import dataclass

import pulumi
from pulumi_azure_native import resources, storage

from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.home import Home

_CONTAINER = "runs"


@dataclass(frozen=True, kw_only=True)
class RunStoreArgs:
    """Where the account goes, and whether it outlives `destroy`."""

    home: Home
    retain: bool = False
    """Leave the account and all in it behind on `destroy`."""


class RunStore(pulumi.ComponentResource):
    """A storage account with the one container that holds all runs."""

    def __init__(
        self, name: str, args: RunStoreArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:RunStore", name, None, opts)
        options = pulumi.ResourceOptions(parent=self, retain_on_delete=args.retain)
        # A group of its own: deleting a group deletes all that is in it, retained or not.
        group = resources.ResourceGroup(
            name, location=args.home.location, tags=args.home.tags, opts=options
        )
        account = storage.StorageAccount(
            # 24 lowercase letters or digits at most, of which Pulumi's random suffix takes 8.
            re.sub(r"[^a-z0-9]", "", name.lower())[:16],
            resource_group_name=group.name,
            location=args.home.location,
            tags=args.home.tags,
            kind="StorageV2",
            sku=storage.SkuArgs(name="Standard_LRS"),
            allow_shared_key_access=False,
            default_to_o_auth_authentication=True,
            allow_blob_public_access=False,
            enable_https_traffic_only=True,
            minimum_tls_version="TLS1_2",
            opts=options,
        )
        container = storage.BlobContainer(
            name,
            resource_group_name=group.name,
            account_name=account.name,
            container_name=_CONTAINER,
            opts=options,
        )
        self._logical_name = name
        self.id = container.id
        self.resource_group = group.name
        self.container_url = account.primary_endpoints.blob.apply(
            lambda endpoint: f"{endpoint.rstrip('/')}/{_CONTAINER}"
        )
        self.register_outputs({"containerUrl": self.container_url})

    def grant_write(self, principal: Principal) -> pulumi.Resource:
        role = Role.STORAGE_BLOB_DATA_CONTRIBUTOR
        return grant(f"{self._logical_name}-write", role, principal, self.id, self)
