"""This module finds contradictions among the settings of a hardened stack.

Each check takes the raw settings as `given`, and the groups of them that could be parsed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Network
from itertools import combinations
from typing import Any

from pulumi.runtime.rpc import UNKNOWN

from spotwake.validation import mistake
from spotwake_components.settings.base import PersonSettings
from spotwake_components.settings.hardening import ClusterSettings, NetworkSettings

Given = Mapping[str, Any]

_RESERVED_BY_AKS = ("169.254.0.0/16", "172.30.0.0/16", "172.31.0.0/16", "192.0.2.0/24")
# Azure keeps five of a subnet's addresses. Endpoints and an upgrade's spare nodes need some too.
_SPARE_ADDRESSES = 16
LONGEST_NODE_GROUP = 80


def cluster_mistakes(
    given: Given, cluster: ClusterSettings, operators: Iterable[PersonSettings]
) -> Iterator[str]:
    if cluster.private_cluster and cluster.authorized_ip_ranges:
        remedy = "a private cluster has no public address to restrict; remove one of the two"
        yield mistake("cluster.authorizedIpRanges", cluster.authorized_ip_ranges, remedy)
    if cluster.private_cluster and "network" not in given:
        remedy = "nothing could reach it; set `network`, or use authorizedIpRanges"
        yield mistake("cluster.privateCluster", True, remedy)
    if cluster.kubernetes_version and cluster.upgrade_channel in ("stable", "rapid"):
        remedy = "it would upgrade past kubernetesVersion; use patch, or remove the version"
        yield mistake("cluster.upgradeChannel", cluster.upgrade_channel, remedy)
    if cluster.admins and not cluster.azure_rbac:
        yield "cluster.admins: admins need Entra sign-in; set cluster.azureRbac to true"
    if not cluster.azure_rbac:
        return
    if cluster.admins and not given.get("operators"):
        yield "operators: required with cluster.admins; list them"
    for person in operators:
        if person.principal_type == "User" and not person.user_principal_name:
            remedy = (
                "Kubernetes knows a user by name; add userPrincipalName, from `az ad user show "
                f"--id {person.id}`, or list a group"
            )
            yield mistake("operators", person.id, remedy)


def network_mistakes(given: Given, network: NetworkSettings, nodes: int) -> Iterator[str]:
    keys = keys_of(given, "network")
    if ("addressSpace" in keys) == ("subnetId" in keys):
        yield "network: give either addressSpace, for a new network, or subnetId"
    if "existingCluster" in given:
        for key in sorted(keys & {"addressSpace", "podCidr", "serviceCidr"}):
            yield f"network.{key}: an existing cluster has its network; give only its subnetId"
        if not is_on(given, "privateEndpoints"):
            yield "network: with existingCluster it is only for privateEndpoints; set that too"
        return
    if "privateEndpoints" not in given:
        # Taking the line out would delete the endpoints, and leave the account closed to everyone.
        yield "privateEndpoints: required with `network`; set it to true or false"
    ranges = {"podCidr": network.pod_cidr, "serviceCidr": network.service_cidr}
    ranges |= {"addressSpace": network.address_space} if network.address_space else {}
    for (key, one), (other_key, other) in combinations(ranges.items(), 2):
        if overlap(one, other):
            yield mistake(f"network.{key}", one, f"it overlaps {other_key}; change one of them")
    for key, cidr in ranges.items():
        if taken := next((each for each in _RESERVED_BY_AKS if overlap(cidr, each)), None):
            yield mistake(f"network.{key}", cidr, f"AKS reserves {taken}; choose another range")
    if not 12 < IPv4Network(network.service_cidr).prefixlen <= 26:
        yield mistake("network.serviceCidr", network.service_cidr, "use a size from /13 to /26")
    # Each node takes 256 of the pods' addresses, and one of the subnet's.
    for key, needed in (("podCidr", 256 * nodes), ("addressSpace", 2 * (nodes + _SPARE_ADDRESSES))):
        if key in ranges and IPv4Network(ranges[key]).num_addresses < needed:
            remedy = f"too small for {nodes} nodes; use a /{32 - (needed - 1).bit_length()}"
            yield mistake(f"network.{key}", ranges[key], remedy)


def other_mistakes(given: Given) -> Iterator[str]:
    if is_on(given, "privateEndpoints") and "network" not in given:
        yield mistake("privateEndpoints", True, "they need a network; set `network` too")
    if "dnsResourceGroupId" in keys_of(given, "network") and not is_on(given, "privateEndpoints"):
        yield "network.dnsResourceGroupId: it is only for privateEndpoints; set that too"
    if {"workspaceId", "retentionInDays"} <= keys_of(given, "logAnalytics"):
        yield "logAnalytics.retentionInDays: an existing workspace sets its own; remove it"
    in_the_vault = keys_of(given["keyVault"], "secrets") if keys_of(given, "keyVault") else set()
    for name in sorted(in_the_vault & keys_of(given, "secrets")):
        yield f"keyVault.secrets.{name}: it is in `secrets` too; remove one of the two"
    if (group := given.get("resourceGroup")) and UNKNOWN not in (group, given.get("location")):
        yield from _group_mistakes(given, str(group))


def _group_mistakes(given: Given, group: str) -> Iterator[str]:
    # AKS names the node resource group MC_GROUP_CLUSTER_REGION, and CLUSTER has two suffixes.
    cluster = len(f"{given.get('namePrefix', '')}-aks-abcd") + 8
    region = re.sub(r"\s", "", str(given.get("location", "")))
    excess = len(f"MC_{group}__{region}") + cluster - LONGEST_NODE_GROUP
    if excess > 0 and "existingCluster" not in given:
        remedy = f"AKS derives a name from it that is {excess} characters too long; use another"
        yield mistake("resourceGroup", group, remedy)


def keys_of(given: Given, group: str) -> set[str]:
    entries = given.get(group)
    if not isinstance(entries, dict):
        return set()
    return {key for key, value in entries.items() if value not in (None, "")}


def is_on(given: Given, key: str) -> bool:
    return str(given.get(key)).lower() in ("true", "yes", "on", "1")


def overlap(one: str, other: str) -> bool:
    return IPv4Network(one).overlaps(IPv4Network(other))
