"""This program prints what a stack needs of its subscription, as JSON.

`spotwake preflight` pipes the output of `pulumi config` into it.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import pulumi

from spotwake_components.pools import sizing
from spotwake_components.settings import PoolSettings, ResourceReference, Settings
from spotwake_components.settings.load import parse_settings, section
from spotwake_components.targets import target_for

_PROVIDERS = ["Compute", "ContainerService", "ManagedIdentity", "Network", "ServiceBus", "Storage"]
_ASSIGN = "Microsoft.Authorization/roleAssignments/write"


def needs(listed: dict[str, dict[str, Any]]) -> dict[str, Any]:
    config = {key: entry["value"] for key, entry in listed.items()}
    settings = parse_settings(config, "preflight", lambda key: bool(listed[key]["secret"]))
    provider, existing = section(config, "azure-native"), settings.existing_cluster
    pools = [
        _pool(name, pool.vm_size, _most_vms(pool), pool.is_spot, pool.zones or pool.spread_zones)
        | {"nodes_at_once": pool.max_nodes, "surge_nodes": _surge_vms(pool)}
        for name, pool in settings.pools.items()
    ]
    if not existing:
        system = settings.system_pool
        pools.append(_pool("system", system.vm_size, system.nodes + 1, False, []))
    providers = list(_PROVIDERS)
    providers += ["Insights"] if settings.dead_letter_emails or settings.log_analytics else []
    providers += ["OperationalInsights"] if settings.log_analytics else []
    target, cluster = target_for(settings, provider), settings.cluster
    # Who is in a group cannot be told from here.
    has_a_group = any(each.principal_type == "Group" for each in cluster.admins)
    return {
        "resource_manager": target.resource_manager,
        "prices_url": target.prices_url,
        "has_subscription": target.has_subscription,
        "subscription": provider.get("subscriptionId"),
        "location": settings.location,
        "providers": [f"Microsoft.{name}" for name in providers],
        "permissions": list(_permissions(settings)),
        "encryption_at_host": cluster.encryption_at_host,
        "redundancy": settings.results.redundancy,
        "kubelogin": cluster.azure_rbac and target.needs_kubelogin,
        "sole_admins": [] if has_a_group else [each.id for each in cluster.admins],
        "authorized_ranges": cluster.authorized_ip_ranges or [],
        "private_cluster": cluster.private_cluster,
        "private_endpoints": bool(settings.private_endpoints),
        "alert_emails": settings.dead_letter_emails,
        "pools": pools,
        "existing_cluster": existing and _path(existing, "ContainerService/managedClusters"),
    }


def _most_vms(pool: PoolSettings) -> int:
    """Return how many of a pool's VMs can count against the quota at once.

    The zones of a spread pool share its runs, but deallocated nodes use quota in every zone.
    """
    counts = [each.kept_nodes for each in pool.by_zone("").values()]
    return sum(counts) if pool.parks_nodes else max(counts)


def _surge_vms(pool: PoolSettings) -> int:
    """Return how many further VMs the pool asks for while evicted ones still hold their quota."""
    kept = max(zone.kept_nodes for zone in pool.by_zone("").values())
    return max(0, sizing.max_count(pool) - kept)


def _permissions(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each scope with an action that the deployer needs there.

    A scope is a resource's id, or else the part of one that follows the stack's subscription.
    """
    home = f"/resourceGroups/{settings.resource_group}" if settings.resource_group else ""
    yield home, _ASSIGN
    yield home, "Microsoft.Storage/storageAccounts/write"
    if settings.results.lock:
        yield home, "Microsoft.Authorization/locks/write"
    if not home:
        yield "", "Microsoft.Resources/subscriptions/resourceGroups/write"
    if not home and settings.cluster.azure_rbac:
        yield "", "Microsoft.Authorization/roleDefinitions/write"
    if account := settings.results.account:
        yield _path(account, "Storage/storageAccounts"), _ASSIGN
    if settings.budget:
        yield "", "Microsoft.Consumption/budgets/write"
    if existing := settings.existing_cluster:
        cluster = _path(existing, "ContainerService/managedClusters")
        yield cluster, "Microsoft.ContainerService/managedClusters/agentPools/write"
    if settings.registry:
        yield _path(settings.registry, "ContainerRegistry/registries"), _ASSIGN
    for data in settings.datasets.values():
        account = ResourceReference(name=data.account, resource_group=data.resource_group)
        yield _path(account, "Storage/storageAccounts"), _ASSIGN
    if settings.key_vault:
        yield _path(settings.key_vault, "KeyVault/vaults"), _ASSIGN
    if (network := settings.network) and network.subnet_id:
        yield network.subnet_id, "Microsoft.Network/virtualNetworks/subnets/join/action"
        whole = "/".join(network.subnet_id.split("/")[:9])
        yield whole, "Microsoft.Network/virtualNetworks/read"
        if settings.private_endpoints and not network.dns_resource_group_id:
            yield whole, "Microsoft.Network/virtualNetworks/join/action"
        if not existing:
            yield whole if settings.cluster.private_cluster else network.subnet_id, _ASSIGN
    if network and network.dns_resource_group_id:
        yield network.dns_resource_group_id, "Microsoft.Network/privateDnsZones/join/action"
    if settings.log_analytics and (workspace := settings.log_analytics.workspace_id):
        yield workspace, "Microsoft.OperationalInsights/workspaces/sharedKeys/action"


def _path(resource: ResourceReference, kind: str) -> str:
    return f"/resourceGroups/{resource.resource_group}/providers/Microsoft.{kind}/{resource.name}"


def _pool(name: str, vm_size: str, nodes: int, spot: bool, zones: list[str]) -> dict[str, Any]:
    return {"name": name, "vm_size": vm_size, "nodes": nodes, "spot": spot, "zones": zones}


if __name__ == "__main__":
    try:
        print(json.dumps(needs(json.load(sys.stdin))))
    except pulumi.RunError as error:
        sys.exit(str(error))
