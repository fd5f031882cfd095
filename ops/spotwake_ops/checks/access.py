"""This module checks that the deployer may run `pulumi up`, and can get into the cluster."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from typing import Any

from azure.core.exceptions import HttpResponseError

from spotwake.azure.errors import first_line
from spotwake.azure.permissions import allow, held_at
from spotwake.azure.resource_manager import ResourceManager
from spotwake_ops.checks.findings import Finding

Json = dict[str, Any]

_DOCUMENTATION_RANGES = [
    IPv4Network(f"{start}.0/24") for start in ("192.0.2", "198.51.100", "203.0.113")
]


def permissions(
    arm: ResourceManager, subscription: str, needed: Iterable[tuple[str, str]]
) -> Iterator[Finding]:
    by_scope = defaultdict(list)
    for scope, action in needed:
        is_whole = scope.lower().startswith("/subscriptions/")
        by_scope[scope if is_whole else subscription + scope].append(action)
    for scope, actions in by_scope.items():
        yield _permissions_at(arm, scope, actions)


def _permissions_at(arm: ResourceManager, scope: str, actions: list[str]) -> Finding:
    try:
        held = held_at(arm, scope)
    except HttpResponseError as error:
        if error.status_code == 404:
            remedy = "Correct its name in the stack's settings, or create it."
            return Finding("problem", "permission", scope, "it does not exist", remedy)
        return Finding("note", "not-checked", scope, f"your rights: {first_line(error)}")
    if not (lacking := [each for each in actions if not allow(held, each)]):
        return Finding("ok", "permission", scope, "you may do all that the stack needs there")
    remedy = "Ask for Owner there, or for Contributor and User Access Administrator."
    if scope.count("/") == 2:
        remedy += " With `resourceGroup`, and no `budget`, Owner on that one group is enough."
    return Finding("problem", "permission", scope, f"you lack {', '.join(lacking)}", remedy)


def late_obstacles(needs: Json, deployer: str) -> Iterator[Finding]:
    """Yield problems that would stop `up` after it has built the cluster, and any manual steps."""
    if needs["kubelogin"] and not shutil.which("kubelogin"):
        evidence, remedy = "a cluster with Entra needs it", "Run `az aks install-cli`."
        yield Finding("problem", "kubelogin", "not installed", evidence, remedy)
    if needs["sole_admins"] and deployer not in needs["sole_admins"]:
        evidence = "you are not among cluster.admins, so the cluster would refuse your `up`"
        yield Finding("problem", "not-an-admin", deployer, evidence, "Add yourself, or a group.")
    ranges = needs["authorized_ranges"]
    examples = [
        each for each in ranges if any(map(IPv4Network(each).subnet_of, _DOCUMENTATION_RANGES))
    ]
    if examples:
        remedy = "Set cluster.authorizedIpRanges to the public addresses that you connect from."
        yield Finding("problem", "api-server", examples[0], "this is only an example", remedy)
    elif ranges or needs["private_cluster"]:
        place = ", ".join(ranges) or "the cluster's network"
        evidence = "`pulumi up` and operators must connect from there"
        yield Finding("note", "api-server", place, evidence)
    if needs["private_endpoints"]:
        evidence = "only the stack's network can submit, follow and fetch"
        yield Finding("note", "closed-network", "Blob and Service Bus", evidence)
    for address in needs["alert_emails"]:
        remedy = "Enter it within 30 minutes of `up`, or resend it from the action group."
        evidence = "a new address gets no alert until its one-time code is entered"
        yield Finding("note", "alert-address", address, evidence, remedy)
