"""What a stack needs of its subscription. `spotwake preflight` pipes `pulumi config` into this."""

import json
import sys
from typing import Any

import pulumi

from spotwake_components.settings.load import parse_settings, section
from spotwake_components.targets import target_for

_PROVIDERS = ["Compute", "ContainerService", "ManagedIdentity", "Network", "ServiceBus", "Storage"]


def needs(listed: dict[str, dict[str, Any]]) -> dict[str, Any]:
    config = {key: entry["value"] for key, entry in listed.items()}
    settings = parse_settings(config, "preflight", lambda key: bool(listed[key]["secret"]))
    provider, existing = section(config, "azure-native"), settings.existing_cluster
    pools = [
        _pool(name, pool.vm_size, pool.max_nodes, pool.is_spot, pool.zones)
        for name, pool in settings.pools.items()
    ]
    if not existing:
        system = settings.system_pool
        pools.append(_pool("system", system.vm_size, system.nodes + 1, False, []))
    providers = [*_PROVIDERS, "Insights"] if settings.dead_letter_emails else _PROVIDERS
    return {
        "resource_manager": target_for(settings, provider).resource_manager,
        "subscription": provider.get("subscriptionId"),
        "location": settings.location,
        "providers": [f"Microsoft.{name}" for name in providers],
        "pools": pools,
        "existing_cluster": existing
        and (
            f"/resourceGroups/{existing.resource_group}/providers/Microsoft.ContainerService"
            f"/managedClusters/{existing.name}"
        ),
    }


def _pool(name: str, vm_size: str, nodes: int, spot: bool, zones: list[str]) -> dict[str, Any]:
    return {"name": name, "vm_size": vm_size, "nodes": nodes, "spot": spot, "zones": zones}


if __name__ == "__main__":
    try:
        print(json.dumps(needs(json.load(sys.stdin))))
    except pulumi.RunError as error:
        sys.exit(str(error))
