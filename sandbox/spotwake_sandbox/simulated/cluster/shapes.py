"""This module says what a pool's node looks like, and whether a pod fits on one."""

import re
from collections.abc import Sequence

from spotwake.azure.vm_sizes import ALL_SIZES, VmSize
from spotwake_sandbox.kube import Json

GPU = "nvidia.com/gpu"
_UNITS = {"": 1, "m": 1e-3, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def size_of(pool: Json) -> VmSize:
    # Only Azure knows an unlisted size, so it gets a shape that any pod fits.
    gpus = 8 if pool["vmSize"].startswith("Standard_N") else 0
    return ALL_SIZES.get(pool["vmSize"]) or VmSize(pool["vmSize"], 128, 2048, gpus, "unknown")


def labels(pool: Json, has_gpu: bool = True) -> dict[str, str]:
    of_aks = {
        "kubernetes.io/os": "linux",
        "kubernetes.azure.com/agentpool": pool["name"],
        "node.kubernetes.io/instance-type": pool["vmSize"],
    }
    if has_gpu and size_of(pool).gpus:
        of_aks |= {"kubernetes.azure.com/accelerator": "nvidia", "accelerator": "nvidia"}
    return {**pool.get("nodeLabels", {}), **of_aks}


def taints(pool: Json) -> list[Json]:
    parts = (re.split("[=:]", taint) for taint in pool.get("nodeTaints", []))
    return [{"key": key, "value": value, "effect": effect} for key, value, effect in parts]


def allocatable(pool: Json) -> dict[str, str]:
    """Return a node's room after AKS's largest reservations, with the GPUs that a plugin offers."""
    size, pods = size_of(pool), pool.get("maxPods", 250)
    return {
        "cpu": f"{size.vcpus * 1000 - 740}m",
        "memory": f"{size.memory_gib * 1024 - (20 * pods + 150)}Mi",
        "pods": str(pods),
        GPU: str(size.gpus),
    }


def fits_beside(
    pod: Json, others: Sequence[Json], pool: Json, more_taints: Sequence[Json] = ()
) -> bool:
    """Return whether a new node of the pool would hold the pod together with the others."""
    spec, its_taints = pod["spec"], [*taints(pool), *more_taints]
    if not _selects(spec, labels(pool)) or not all(_tolerates(spec, t) for t in its_taints):
        return False
    if any(_repels(a, b) for other in others for a, b in ((pod, other), (other, pod))):
        return False
    asked = [
        {"pods": "1", **each["spec"]["containers"][0].get("resources", {}).get("requests", {})}
        for each in (pod, *others)
    ]
    return all(
        sum(_quantity(each.get(name, "0")) for each in asked) <= _quantity(amount)
        for name, amount in allocatable(pool).items()
    )


def is_work(pod: Json) -> bool:
    """Return whether the pod keeps a node from being idle."""
    owners = [owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])]
    return "DaemonSet" not in owners


def asks_for_a_gpu(pod: Json) -> bool:
    return GPU in pod["spec"]["containers"][0].get("resources", {}).get("requests", {})


def _repels(pod: Json, other: Json) -> bool:
    anti_affinity = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    return any(
        term["labelSelector"]["matchLabels"].items() <= other["metadata"].get("labels", {}).items()
        for term in anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    )


def _selects(spec: Json, node_labels: dict[str, str]) -> bool:
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return spec.get("nodeSelector", {}).items() <= node_labels.items() and any(
        all(_matches(match, node_labels) for match in term.get("matchExpressions", []))
        for term in (required["nodeSelectorTerms"] if required else [{}])
    )


def _matches(match: Json, node_labels: dict[str, str]) -> bool:
    if match["operator"] in ("Exists", "DoesNotExist"):
        return bool((match["key"] in node_labels) == (match["operator"] == "Exists"))
    return bool((node_labels.get(match["key"]) in match["values"]) == (match["operator"] == "In"))


def _tolerates(spec: Json, taint: Json) -> bool:
    return taint["effect"] == "PreferNoSchedule" or any(
        each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in spec.get("tolerations", [])
    )


def _quantity(text: str) -> float:
    number = text.rstrip("mKMGTi")
    return float(number) * _UNITS[text.removeprefix(number)]
