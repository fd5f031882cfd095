"""This module declares the Blob Storage for run records, checkpoints, logs and outputs."""

import re
from dataclasses import dataclass, field
from typing import Self

import pulumi
from pulumi_azure_native import resources, storage

from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.drift import unset_in
from spotwake_components.home import Home
from spotwake_components.settings import ResultsSettings, Settings

_CONTAINER = "runs"


@dataclass(frozen=True, kw_only=True)
class RunStoreArgs:
    """`RunStoreArgs` says how the storage account is protected, and if it outlives `destroy`."""

    home: Home
    retain: bool = False
    """If true, `destroy` leaves the account and its contents behind."""
    private: bool | None = None
    """True closes the account to the internet, False opens it, and None leaves it as it is."""
    settings: ResultsSettings = field(default_factory=ResultsSettings)

    @classmethod
    def of(cls, settings: Settings, home: Home) -> Self:
        return cls(
            home=home,
            retain=settings.retain_results,
            private=settings.private_endpoints,
            settings=settings.results,
        )


class RunStore(pulumi.ComponentResource):
    """`RunStore` is a storage account with the one container that holds all runs."""

    def __init__(
        self, name: str, args: RunStoreArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:RunStore", name, None, opts)
        options = pulumi.ResourceOptions(parent=self, retain_on_delete=args.retain)
        home, group = args.home, args.home.resource_group
        if not home.is_existing:
            # The account gets its own resource group, since deleting a group deletes all that is in
            # it, even a retained resource.
            group = resources.ResourceGroup(
                home.named(name), location=home.location, tags=home.tags, opts=options
            ).name
        wanted = _account(args, group)
        ignored = unset_in(wanted, within=["networkRuleSet"], ours=["accountName"])
        if not args.settings.redundancy:
            ignored.append("sku")
        # An account's name has at most 24 lowercase letters or digits, and Pulumi's random suffix
        # takes 8 of them.
        self.resource_name = re.sub(r"[^a-z0-9]", "", home.named(name).lower())[:16]
        account = storage.StorageAccount(
            self.resource_name,
            wanted,
            options.merge(pulumi.ResourceOptions(ignore_changes=ignored)),
        )
        if (days := args.settings.soft_delete_days) is not None:
            policy = storage.DeleteRetentionPolicyArgs(enabled=days > 0, days=days or None)
            service = storage.BlobServicePropertiesArgs(
                resource_group_name=group,
                account_name=account.name,
                blob_services_name="default",
                delete_retention_policy=policy,
                container_delete_retention_policy=policy,
            )
            ignoring = pulumi.ResourceOptions(ignore_changes=unset_in(service))
            storage.BlobServiceProperties(name, service, options.merge(ignoring))
        container = storage.BlobContainer(
            name,
            resource_group_name=group,
            account_name=account.name,
            container_name=_CONTAINER,
            opts=options,
        )
        self._logical_name = name
        self._retained = container if args.retain else None
        self.id = container.id
        self.account_id = account.id
        self.resource_group = group
        self.container_url = account.primary_endpoints.blob.apply(
            lambda endpoint: f"{endpoint.rstrip('/')}/{_CONTAINER}"
        )
        self.register_outputs({"containerUrl": self.container_url})

    def grant_write(self, principal: Principal) -> pulumi.Resource:
        # The account has no keys, so nobody could read retained results if `destroy` deleted
        # people's role assignments. `deleted_with` keeps those on `destroy`. Unlike
        # `retain_on_delete`, it still revokes the role of someone who is removed from the settings.
        kept_with = self._retained if principal.outlives_the_stack else None
        role = Role.STORAGE_BLOB_DATA_CONTRIBUTOR
        return grant(f"{self._logical_name}-write", role, principal, self.id, self, kept_with)


def _account(args: RunStoreArgs, group: pulumi.Input[str]) -> storage.StorageAccountArgs:
    wanted = storage.StorageAccountArgs(
        resource_group_name=group,
        location=args.home.location,
        tags=args.home.tags,
        kind="StorageV2",
        sku=storage.SkuArgs(name=f"Standard_{args.settings.redundancy or 'LRS'}"),
        allow_shared_key_access=False,
        default_to_o_auth_authentication=True,
        allow_blob_public_access=False,
        enable_https_traffic_only=True,
        minimum_tls_version="TLS1_2",
    )
    if args.private is not None:
        wanted.public_network_access = "Disabled" if args.private else "Enabled"
        action = storage.DefaultAction.DENY if args.private else storage.DefaultAction.ALLOW
        wanted.network_rule_set = storage.NetworkRuleSetArgs(
            default_action=action, bypass="AzureServices"
        )
    return wanted
