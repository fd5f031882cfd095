"""These rules say what a platform team lets a spotwake stack declare.

Each takes a resource's properties, or all of a stack's resources, and yields what is wrong.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Properties = Mapping[str, Any]

ACCOUNT = "azure-native:storage:StorageAccount"
CLUSTER = "azure-native:containerservice:ManagedCluster"
LOCK = "azure-native:authorization:ManagementLockByScope"
POOL = "azure-native:containerservice:AgentPool"

_SIZES_BY_GPUS = {
    1: "NC4as_T4_v3 NC8as_T4_v3 NC16as_T4_v3 NV6ads_A10_v5 NV12ads_A10_v5 NV18ads_A10_v5 "
    "NV36ads_A10_v5 NV36adms_A10_v5 NC24ads_A100_v4 NC40ads_H100_v5",
    2: "NV72ads_A10_v5 NC48ads_A100_v4 NC80adis_H100_v5",
    4: "NC64as_T4_v3 NC96ads_A100_v4",
    8: "ND96asr_v4 ND96amsr_A100_v4 ND96isr_H100_v5 ND96isr_H200_v5",
}
GPUS_PER_NODE = {
    f"Standard_{size}": gpus for gpus, sizes in _SIZES_BY_GPUS.items() for size in sizes.split()
}
_MOST_GPUS_PER_NODE = max(_SIZES_BY_GPUS)


def too_many_gpus(pools: Sequence[Properties], most: int, *, spot: bool) -> Iterator[str]:
    """Object if the Spot pools, or the on-demand ones, can together have more than `most` GPUs."""
    counted = [pool for pool in pools if (pool.get("scaleSetPriority") == "Spot") == spot]
    gpus = {pool["agentPoolName"]: _most_gpus(pool) for pool in counted}
    if (total := sum(gpus.values())) > most:
        shares = ", ".join(f"{count} in {name}" for name, count in gpus.items() if count)
        kind = "Spot" if spot else "on-demand"
        yield (
            f"The stack can have {total} {kind} GPUs ({shares}), and the limit is {most:g}. "
            "Lower the pools' maxNodes, or have the limit raised."
        )


def _most_gpus(pool: Properties) -> int:
    """Return a pool's GPUs at its largest. A GPU size that is not listed counts as the largest."""
    size = pool["vmSize"].lower()
    listed = {name.lower(): gpus for name, gpus in GPUS_PER_NODE.items()}
    per_node = listed.get(size, _MOST_GPUS_PER_NODE if size.startswith("standard_n") else 0)
    # The autoscaler's limit also has room for evicted nodes, which cost nothing.
    stated = (pool.get("tags") or {}).get("spotwake-nodes")
    return per_node * int(stated or pool.get("maxCount") or pool.get("count") or 0)


def account_is_open(account: Properties) -> Iterator[str]:
    """Object to an account that lets anyone in without an Entra identity."""
    if account.get("allowSharedKeyAccess") is not False:
        yield "The account accepts its keys. Set allowSharedKeyAccess to false."
    if account.get("allowBlobPublicAccess"):
        yield "The account allows anonymous access. Set allowBlobPublicAccess to false."


def results_are_unprotected(resources: Sequence[tuple[str, Properties]]) -> Iterator[str]:
    """Object unless stored runs outlive `destroy`, and their account is locked against deletion."""
    tags = [each.get("tags") or {} for kind, each in resources if kind == ACCOUNT]
    fates = [each["spotwake-results"] for each in tags if "spotwake-results" in each]
    if any(fate != "kept" for fate in fates):
        yield "`destroy` would delete the stored runs. Set spotwake:retainResults to true."
    if len(fates) > sum(kind == LOCK for kind, _ in resources):
        yield "The account with the stored runs has no lock. Set spotwake:results.lock to true."


def cluster_is_open(cluster: Properties) -> Iterator[str]:
    """Object to a cluster with local accounts, or with an API server that is open to everyone."""
    if not cluster.get("disableLocalAccounts"):
        yield "The cluster has local accounts. Set spotwake:cluster.azureRbac to true."
    access = cluster.get("apiServerAccessProfile") or {}
    ranges = access.get("authorizedIPRanges") or ["0.0.0.0/0"]
    if not access.get("enablePrivateCluster") and any(each.endswith("/0") for each in ranges):
        yield (
            "The API server is open to the internet. Set spotwake:cluster.authorizedIpRanges, or "
            "privateCluster."
        )
