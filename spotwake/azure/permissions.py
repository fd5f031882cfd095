"""These functions ask Resource Manager what the caller's roles allow on a resource."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import Any

from azure.core.exceptions import HttpResponseError

from spotwake.azure.resource_manager import ResourceManager

Role = dict[str, Any]


def held_at(arm: ResourceManager, scope: str) -> list[Role]:
    """Return the permissions of each of the caller's roles at `scope`, also through groups."""
    try:
        return list(
            arm.items(f"{scope}/providers/Microsoft.Authorization/permissions", "2022-04-01")
        )
    except HttpResponseError as error:
        if error.status_code != HTTPStatus.FORBIDDEN:
            raise
        return []


def allow(roles: Iterable[Role], action: str, *, on_data: bool = False) -> bool:
    """Return whether any of the roles permits the action, which with `on_data` is a data action.

    A role's `notActions` limit only that role.
    """
    given, taken = ("dataActions", "notDataActions") if on_data else ("actions", "notActions")

    def lists(role: Role, key: str) -> bool:
        return any(fnmatchcase(action.lower(), each.lower()) for each in role.get(key) or [])

    return any(lists(role, given) and not lists(role, taken) for role in roles)
