"""This module checks the pools that other stacks have on the same cluster."""

from collections.abc import Mapping
from typing import Any

import pulumi

from spotwake.validation import mistake, some_of
from spotwake_components.cluster.base import Aks, Pools
from spotwake_components.settings import STACK_TAG
from spotwake_components.settings.errors import refuse


def check_the_neighbours(
    cluster: Aks, namespace: str, deployed: Mapping[str, Any], parent: pulumi.Resource
) -> None:
    """Refuse a namespace that another stack uses on an existing cluster.

    If this stack owns the cluster, warn instead of the other stacks that have pools on it.
    `deployed` has this stack's pools and namespace as of the last `up`.
    """
    ours = deployed.get("pools", {}).values()

    def by_stack(pools: Pools) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for pool in pools:
            stack = (pool.tags or {}).get(STACK_TAG)
            is_ours = pool.name in ours or stack == deployed.get("namespace")
            if stack and pool.mode != "System" and not is_ours:
                found.setdefault(stack, []).append(pool.name)
        return found

    def warn_the_owner(pools: Pools) -> None:
        for stack, names in by_stack(pools).items():
            if stack != namespace:
                pulumi.log.warn(
                    f"{stack} has pools on this stack's cluster: {some_of(names)}. Destroying this "
                    "stack, or replacing its cluster, ends that stack's runs. Destroy it first.",
                    parent,
                )

    if isinstance(cluster.pools, pulumi.Output):
        cluster.pools.apply(warn_the_owner)
        return
    # Each stack also has a second namespace, for its device plugin.
    refuse(
        mistake(
            "spotwake:namespace",
            namespace,
            f"another stack uses {stack} on this cluster, for its pools {some_of(names)}; "
            "choose another",
        )
        for stack, names in by_stack(cluster.pools).items()
        if namespace in (stack, f"{stack}-gpu") or stack == f"{namespace}-gpu"
    )
