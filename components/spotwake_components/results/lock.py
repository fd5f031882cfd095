"""This module locks the storage account against deletion, and refuses what the lock would stop."""

import json
from collections.abc import Collection, Sequence

import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi_azure_native import authorization

from spotwake_components.results.run_store import RunStore
from spotwake_components.settings import Settings


def lock_results(
    name: str,
    store: RunStore,
    attached: Sequence[pulumi.Resource],
    options: pulumi.ResourceOptions,
) -> None:
    """Declare the lock. `attached` has the account's private endpoints and diagnostic settings.

    Azure also refuses to delete those, and the role assignments on the account, while it is locked.
    The lock depends on all of them, so that `destroy` takes it off first.
    """
    authorization.ManagementLockByScope(
        name,
        scope=store.account_id,
        lock_name="spotwake",
        level="CanNotDelete",
        notes="This account holds spotwake's stored runs.",
        opts=options.merge(pulumi.ResourceOptions(depends_on=[store, *attached])),
    )


def held_by_the_lock(settings: Settings) -> list[str]:
    """List the settings whose change or removal deletes something that the lock covers."""
    keys = {"location", "resource_group", "name_prefix"}
    values = settings.model_dump(include=keys, by_alias=True)
    if settings.private_endpoints and settings.network:
        values["privateEndpoints"] = True
        values["network"] = settings.network.subnet_id or settings.network.address_space
        values["network.dnsResourceGroupId"] = settings.network.dns_resource_group_id
    values["results.account"] = settings.results.account and settings.results.account.name
    if settings.log_analytics:
        values["logAnalytics"] = "set"
    people = [*settings.operators, *settings.all_submitters]
    return [
        *(f"{key} = {json.dumps(value)}" for key, value in values.items()),
        *(f"the access of the {person.principal_type} {person.id}" for person in people),
        *([] if settings.operators else ["the access of the first deployer"]),
    ]


def refuse_changes_under_the_lock(held: Collection[str], settings: Settings) -> None:
    """Stop an `up` that would fail on the lock. `held` is the last `up`'s `held_by_the_lock`."""
    now = held_by_the_lock(settings)
    if any(UNKNOWN in each for each in now):
        return  # this preview cannot tell, and `up` checks before it changes the platform
    if lost := [each for each in held if each not in now]:
        raise pulumi.RunError(
            f"The storage account is locked, and the stack no longer has {'; '.join(lost)}. "
            "Under the lock, Azure refuses to delete a role, an endpoint or a log setting of the "
            "account. Undo the change, set results.lock to false and run `pulumi up`. Then make "
            "the change and run it again, before you put the lock back."
        )
