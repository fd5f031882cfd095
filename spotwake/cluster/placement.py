"""These functions say which pools' nodes a pod may have, in Kubernetes' own JSON."""

from collections.abc import Iterable, Sequence

from spotwake.cluster.objects import Json
from spotwake.labels import POOL_LABEL, SURPLUS_TAINT

ON_SURPLUS_NODES = {"key": SURPLUS_TAINT, "operator": "Exists", "effect": "NoSchedule"}
"""Every pod but a worker has this toleration, so that a node is ready once its pool has room."""


def tolerations(taints: Iterable[str]) -> list[Json]:
    """Return a toleration for each taint, which is given as key=value:Effect."""
    tolerated = []
    for taint in sorted(set(taints)):
        pair, effect = taint.rsplit(":", 1)
        key, value = pair.split("=")
        tolerated.append({"key": key, "operator": "Equal", "value": value, "effect": effect})
    return tolerated


def affinity(pools: Sequence[str], *, ranked: bool = False) -> Json:
    """Return a node affinity that confines a pod to these pools.

    With `ranked`, the scheduler prefers running nodes of earlier pools. That does not affect which
    pool the autoscaler grows.
    """

    def among(names: Sequence[str]) -> Json:
        return {"matchExpressions": [{"key": POOL_LABEL, "operator": "In", "values": list(names)}]}

    rules: Json = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [among(pools)]}
    }
    if ranked and pools[1:]:
        rules["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": max(1, 100 * (len(pools) - rank) // len(pools)), "preference": among([name])}
            for rank, name in enumerate(pools[:-1])
        ]
    return {"nodeAffinity": rules}
