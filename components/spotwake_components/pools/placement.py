"""This module decides which pods go to which pools, and which pool the autoscaler grows first."""

import hashlib
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any

import yaml

from spotwake.cluster import placement as cluster_placement
from spotwake.labels import POOL_LABEL
from spotwake_components.settings import PoolSettings

_SPOT = "kubernetes.azure.com/scalesetpriority"


def shared_pool_name(pool: str, namespace: str) -> str:
    """Return a pool name that fits AKS's 12 characters, and differs between a cluster's stacks."""
    return pool[:8] + hashlib.sha256(f"{namespace}/{pool}".encode()).hexdigest()[:4]


# AKS adds the Spot label and taint itself and returns them. Leaving them out would read as drift,
# and an update without the taint is refused.
def node_labels(name: str, pool: PoolSettings) -> dict[str, str]:
    return {**pool.labels, POOL_LABEL: name, **({_SPOT: "spot"} if pool.is_spot else {})}


def node_taints(pool: PoolSettings) -> list[str]:
    spot = [f"{_SPOT}=spot:NoSchedule"] if pool.is_spot else []
    return list(dict.fromkeys([*pool.taints, *spot]))


def tolerations(pools: Iterable[PoolSettings]) -> Any:
    """Return the tolerations of a pod that must run on every node of these pools."""
    taints = (taint for pool in pools for taint in node_taints(pool))
    return [*cluster_placement.tolerations(taints), cluster_placement.ON_SURPLUS_NODES]


def affinity(names: Sequence[str]) -> Any:
    """Return a node affinity that confines a pod to these pools. The SDK takes it as plain JSON."""
    return cluster_placement.affinity(names)


def overall_order(preferences: Iterable[Sequence[str]]) -> list[str]:
    """Return one order of pools that agrees with every queue's, or raise `CycleError`."""
    order = TopologicalSorter[str]()
    for pools in preferences:
        order.add(pools[0])
        for better, worse in pairwise(pools):
            order.add(worse, better)
    return list(order.static_order())


def expander_priorities(preferences: Iterable[Sequence[str]]) -> str:
    """Return the autoscaler's priority expander configuration, as YAML.

    It maps priorities to patterns of scale set names, and the highest priority wins.
    """
    ranked = enumerate(reversed(overall_order(preferences)), start=2)
    priorities = {10 * rank: [f"^aks-{name}-[0-9]+-vmss$"] for rank, name in ranked}
    # A scale set that no pattern matches would be passed over.
    return yaml.safe_dump({10: [".*"], **priorities})
