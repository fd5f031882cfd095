"""This module mends the state of a cluster that was created without its system pool's version.

Pulumi resends the stored list of pools with every update of the cluster, since the list is ignored.
AKS refuses that list if only some of its pools have a version. One update without any list leaves
the pools as they are and takes the list out of the state, and later refreshes copy it in whole.
"""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi_azure_native import containerservice as aks

from spotwake_components.settings.errors import is_not_found

MARK = {"poolsHaveVersions": True}
"""A cluster whose stored list needs no mending has this among its component's outputs."""


def drop_the_stored_pools(
    wanted: aks.ManagedClusterArgs,
    name: str,
    previous: Mapping[str, Any],
    options: pulumi.InvokeOptions,
) -> bool:
    """Remove the pools from `wanted` if the cluster's state needs mending, and return whether so.

    `previous` has the component's last outputs. A cluster that is about to be created anew, under
    the Pulumi name `name` or another, keeps its list.
    """
    if "id" not in previous or MARK.items() <= previous.items():
        return False
    parts = previous["id"].split("/")
    group, cluster = parts[4], parts[-1]
    try:
        found = aks.get_managed_cluster(group, cluster, options)
    except Exception as error:  # the SDK has no class for an invoke's error
        if is_not_found(error):
            return False
        raise
    # Pulumi adds eight characters to a resource's name.
    if (cluster[:-8], found.location) != (name, wanted.location):
        return False
    pools = wanted.agent_pool_profiles
    wanted.agent_pool_profiles = pulumi.Output.from_input(wanted.resource_group_name).apply(
        lambda now: None if now.lower() == group.lower() else pools
    )
    return True
