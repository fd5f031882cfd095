"""This module declares the Blob Storage for run records, checkpoints, logs and outputs."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi_azure_native import resources, storage

from spotwake.model.formats import published
from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.home.resource_group import Home
from spotwake_components.results.account_place import (
    AccountPlace,
    account_place,
    refuse_to_delete_the_own_account,
)
from spotwake_components.results.destroy_tags import (
    retention_tag,
    stack_that_deletes,
    stack_that_deletes_the_group,
)
from spotwake_components.settings import ResourceReference, ResultsSettings, Settings
from spotwake_components.settings.errors import looking_up
from spotwake_components.state.drift import unset_in
from spotwake_components.state.previous import previous_outputs

_CONTAINER = "runs"
_GB_MONTH = {"LRS": 0.02, "ZRS": 0.025, "GRS": 0.04, "GZRS": 0.047}
_GB_BETWEEN_REGIONS, _GB_THROUGH_AN_ENDPOINT = 0.02, 0.01
_HOW_TO_MOVE = (
    "To move them, copy the container `runs` to a new account with azcopy, and name that in "
    "results.account."
)


@dataclass(frozen=True, kw_only=True)
class RunStoreArgs:
    """`RunStoreArgs` says how the storage account is protected, and if it outlives `destroy`."""

    home: Home
    retain: bool = True
    """If true, `destroy` leaves the account and its contents behind."""
    private: bool | None = None
    """True closes the account to the internet, False opens it, and None leaves it as it is."""
    settings: ResultsSettings = field(default_factory=ResultsSettings)
    own_group: bool = False
    """If true, the program deletes the home's existing group, so a new account gets its own."""

    @classmethod
    def of(cls, settings: Settings, home: Home) -> Self:
        return cls(
            home=home,
            retain=settings.retain_results,
            private=settings.private_endpoints,
            settings=settings.results,
        )


class RunStore(pulumi.ComponentResource):
    """`RunStore` is a storage account with the one container that holds all runs.

    Once created, the account keeps its name, region and resource group whatever the settings say,
    since Azure could change those only by replacing it.
    """

    resource_name: str
    account_id: pulumi.Output[str]
    account_name: pulumi.Output[str]
    resource_group: pulumi.Output[str]
    id: pulumi.Output[str]

    def __init__(
        self, name: str, args: RunStoreArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:RunStore", name, None, opts)
        self._logical_name, self._is_attached = name, False
        self._retained: pulumi.Resource | None = None
        previous, kept = previous_outputs(self), args.settings.account
        # An account that the settings name is never deleted, even if it is the stack's own.
        args = replace(args, retain=args.retain or bool(kept))
        remembered: dict[str, Any] = {}
        if kept and kept.name.lower() != previous.get("ownAccount"):
            refuse_to_delete_the_own_account(previous)
            args.home.refuse_an_own_group("results.account", kept.resource_group)
            self._is_attached = True
            endpoint, location = self._attach(kept)
            remembered["attached"] = kept.name
        else:
            place = self._place(name, args, previous)
            endpoint, location = self._create(name, args, place)
            remembered |= {"place": asdict(place), "ownAccount": self.account_name}
            # A failed `up` must not record this before the account and its container have it.
            remembered["retained"] = self.id.apply(lambda _: args.retain)
        self.container_url = endpoint.apply(lambda url: f"{url.rstrip('/')}/{_CONTAINER}")
        # Several stacks can be attached to one account, and each has settings of its own.
        self.settings_container = published.CONTAINER
        if self._is_attached:
            whose = f"{pulumi.get_project()} {pulumi.get_stack()} {name}"
            self.settings_container += f"-{hashlib.sha256(whose.encode()).hexdigest()[:12]}"
        self.settings_url = _beside(self.container_url, self.settings_container)
        self.settings_id = _beside(self.id, self.settings_container)
        is_far = location.apply(lambda region: self._warn_if_far(region, args.home))
        self.dollars_per_gb_written = is_far.apply(lambda far: _dollars_per_gb_written(args, far))
        self.register_outputs({"containerUrl": self.container_url, **remembered})

    def grant_write(self, principal: Principal) -> pulumi.Resource:
        role = Role.STORAGE_BLOB_DATA_CONTRIBUTOR
        if self._is_attached:
            # People may still have their role on the container, and Azure refuses a duplicate.
            scope = self.account_id if principal.outlives_the_stack else self.id
            return grant(f"{self._logical_name}-attached-write", role, principal, scope, self)
        # The account has no keys, so nobody could read retained results if `destroy` deleted
        # people's role assignments. `deleted_with` keeps those on `destroy`. Unlike
        # `retain_on_delete`, it still revokes the role of someone who is removed from the settings.
        kept_with = self._retained if principal.outlives_the_stack else None
        return grant(f"{self._logical_name}-write", role, principal, self.id, self, kept_with)

    def _place(self, name: str, args: RunStoreArgs, previous: Mapping[str, Any]) -> AccountPlace:
        """Return the account's place, keeping a new one out of an existing group that is deleted.

        Warn if the deployed account is already in a group that some `destroy` deletes.
        """
        theirs = args.home.existing_group
        is_doomed = args.own_group or bool(theirs and stack_that_deletes_the_group(theirs, self))
        place = account_place(name, args.home, previous, own_group=is_doomed)
        if place.owns_the_group or (place.group == theirs and not is_doomed):
            return place
        if args.own_group and place.group == theirs:
            if args.retain:
                pulumi.log.warn(
                    f"The stored runs are in {theirs}, which this program deletes on destroy with "
                    "all that is in it. To keep them, give that group `retain_on_delete`.",
                    self,
                )
        elif stack := stack_that_deletes_the_group(place.group, self):
            pulumi.log.warn(
                f"The stored runs are in {place.group}, which {stack} deletes on destroy with all "
                f"that is in it. {_HOW_TO_MOVE}",
                self,
            )
        return place

    def _create(
        self, name: str, args: RunStoreArgs, place: AccountPlace
    ) -> tuple[pulumi.Output[str], pulumi.Output[str]]:
        """Declare the account, and return its Blob endpoint and its region."""
        options = pulumi.ResourceOptions(parent=self, retain_on_delete=args.retain)
        group = pulumi.Output.from_input(place.group)
        if place.owns_the_group:
            # The account gets its own resource group, since deleting a group deletes all that is in
            # it, even a retained resource.
            stays = options.merge(pulumi.ResourceOptions(ignore_changes=["location"]))
            tags = args.home.tags | retention_tag(args.retain)
            group = resources.ResourceGroup(
                place.group, location=args.home.location, tags=tags, opts=stays
            ).name
        wanted = _account(args, group)
        ignored = ["location", *unset_in(wanted, within=["networkRuleSet"], ours=["accountName"])]
        if not args.settings.redundancy:
            ignored.append("sku")
        account = storage.StorageAccount(
            place.account, wanted, options.merge(pulumi.ResourceOptions(ignore_changes=ignored))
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
        self._retained = container if args.retain else None
        self.resource_name, self.resource_group, self.id = place.account, group, container.id
        self.account_id, self.account_name = account.id, account.name
        return account.primary_endpoints.blob, account.location

    def _attach(self, kept: ResourceReference) -> tuple[pulumi.Output[str], pulumi.Output[str]]:
        """Look up an account that was kept, and return its Blob endpoint and its region."""
        name, group, options = kept.name, kept.resource_group, pulumi.InvokeOptions(parent=self)
        with looking_up("results.account", f"the container {_CONTAINER} of {name} in {group}"):
            account = storage.get_storage_account(
                account_name=name, resource_group_name=group, opts=options
            )
            container = storage.get_blob_container(name, _CONTAINER, group, options)
        if stack := stack_that_deletes(account.tags) or stack_that_deletes_the_group(group, self):
            raise pulumi.RunError(
                f"spotwake:results.account: {stack} deletes {name} on destroy, with the stored "
                "runs. If the account is that stack's own, deploy that with `retainResults: true` "
                "first. Otherwise use an account in a group that you have created yourself."
            )
        known = pulumi.Output.from_input
        self.resource_name, self.resource_group, self.id = name, known(group), known(container.id)
        self.account_id, self.account_name = known(account.id), known(name)
        return known(account.primary_endpoints.blob), known(account.location)

    def _warn_if_far(self, region: str, home: Home) -> bool:
        is_far = home.location not in (region.lower().replace(" ", ""), UNKNOWN)
        if is_far:
            pulumi.log.warn(
                f"The stored runs stay in {region}, so nodes in {home.location} save more slowly, "
                f"and pay for the traffic. {_HOW_TO_MOVE}",
                self,
            )
        return is_far


def _beside(container: pulumi.Output[str], name: str) -> pulumi.Output[str]:
    """Return the URL or id of another container of the same account."""
    return container.apply(lambda own: f"{own.rpartition('/')[0]}/{name}")


def _dollars_per_gb_written(args: RunStoreArgs, is_far: bool) -> float:
    """Return the rough cost of writing a GB: soft delete and traffic, but not the requests.

    `is_far` means that the account is in another region than the nodes.
    """
    redundancy = args.settings.redundancy or "LRS"
    dollars = _GB_MONTH[redundancy] * (args.settings.soft_delete_days or 0) / 30
    dollars += _GB_BETWEEN_REGIONS * (redundancy.startswith("G") + is_far)
    return round(dollars + (_GB_THROUGH_AN_ENDPOINT if args.private else 0), 4)


def _account(args: RunStoreArgs, group: pulumi.Input[str]) -> storage.StorageAccountArgs:
    wanted = storage.StorageAccountArgs(
        resource_group_name=group,
        location=args.home.location,
        # Pulumi shows no change of `retain_on_delete` in a preview, but it shows this tag's.
        tags=args.home.tags | retention_tag(args.retain),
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
