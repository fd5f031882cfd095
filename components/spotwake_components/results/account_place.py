"""This module keeps the storage account's name and group, whatever the settings now say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi_azure_native import storage

from spotwake_components.home.resource_group import Home
from spotwake_components.settings.errors import is_not_found

# An account's name has at most 24 lowercase letters or digits, and Pulumi's random suffix takes 8.
_LONGEST_NAME = 16


@dataclass(frozen=True)
class AccountPlace:
    """An `AccountPlace` holds the names whose change would make Pulumi replace the account."""

    account: str
    """This is the account's Pulumi name."""
    group: str
    """This is the Pulumi name of the account's own group, or else an existing group's name."""
    owns_the_group: bool


def account_place(
    name: str, home: Home, previous: Mapping[str, Any], own_group: bool
) -> AccountPlace:
    """Return the deployed account's place, from the store's `previous` outputs, or a new one.

    With `own_group`, a new account gets its own resource group even if the home uses an existing
    one.
    """
    named, former = home.named(name), _letters(home.former_name(name))[:_LONGEST_NAME]
    account = former
    if named != home.former_name(name):
        # The component's name tells two platforms' accounts apart, so the front is cut instead.
        own = _letters(name).removeprefix("spotwake")[:_LONGEST_NAME]
        account = _letters(named.removesuffix(name))[: _LONGEST_NAME - len(own)] + own
    home.note_a_rename(account, former)
    if "place" in previous:
        return AccountPlace(**previous["place"])
    if _is_of_an_earlier_release(previous):
        _refuse_a_move(former, home, previous["containerUrl"])
        own_group = False
    if home.existing_group and not own_group:
        return AccountPlace(account, home.existing_group, owns_the_group=False)
    return AccountPlace(account, named, owns_the_group=True)


def refuse_to_delete_the_own_account(previous: Mapping[str, Any]) -> None:
    """Stop if attaching another account would delete the one that the stack has created."""
    is_unprotected = "place" in previous and not previous.get("retained")
    if _is_of_an_earlier_release(previous) or is_unprotected:
        raise pulumi.RunError(
            "spotwake:results.account: this would delete the stack's own account, with its stored "
            "runs. First run `pulumi up` without this setting, and with `retainResults: true`."
        )


def _is_of_an_earlier_release(previous: Mapping[str, Any]) -> bool:
    return previous.keys() == {"containerUrl"}


def _refuse_a_move(former_account: str, home: Home, container_url: str) -> None:
    """Stop if the name prefix or group has changed since an earlier release made the account."""
    deployed_group = home.first_resource_group or ""
    account = re.search(rf"/({former_account}[0-9a-z]*)", container_url)
    is_generated = re.fullmatch(
        rf"{re.escape(home.former_group_name)}[0-9a-f]{{8}}", deployed_group
    )
    is_same_group = bool(is_generated)
    if account and home.existing_group:
        # A group with a generated name may be another stack's, or this stack's own, which does not
        # hold the account.
        is_same_group = deployed_group.lower() == home.existing_group.lower() and (
            not is_generated or _is_in(deployed_group, account[1], home)
        )
    if not (account and is_same_group):
        raise pulumi.RunError(
            "This would delete the stored runs: namePrefix or resourceGroup has changed since an "
            "earlier release deployed the stack. Put the setting back, and run `pulumi up` to "
            "upgrade. After that it can be changed, and the runs stay where they are."
        )


def _is_in(group: str, account: str, home: Home) -> bool:
    options = pulumi.InvokeOptions(parent=home)
    try:
        storage.get_storage_account(account_name=account, resource_group_name=group, opts=options)
    except Exception as error:  # the SDK has no class for an invoke's error
        if is_not_found(error):
            return False
        raise
    return True


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
