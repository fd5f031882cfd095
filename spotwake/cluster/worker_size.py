"""This module gives a worker's pod its size and its pools, for the stack and for the controller.

KEDA writes a ScaledJob back with canonical quantities, and without false or empty values. Any other
spelling would show as a change in every later preview.
"""

from collections.abc import Iterable, Mapping, Sequence

from spotwake import pod_environment
from spotwake.cluster import placement
from spotwake.cluster.objects import Json
from spotwake.model.connection import SizeOffer

SCRATCH_VOLUME, SHARED_MEMORY_VOLUME = "scratch", "shm"
# By default a pod stays bound to a dead node for five minutes before its Job replaces it.
_LEAVE_DEAD_NODES = [
    {
        "key": f"node.kubernetes.io/{state}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 5,
    }
    for state in ("unreachable", "not-ready")
]


def set_size(spec: Json, size: SizeOffer, pools: Sequence[str], taints: Iterable[str]) -> None:
    """Change a worker's pod spec in place. `pools` has their names in AKS, best first."""
    spec["affinity"] = placement.affinity(pools, ranked=True)
    spec["tolerations"] = [*placement.tolerations(taints), *_LEAVE_DEAD_NODES]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    volumes[SCRATCH_VOLUME]["emptyDir"] = {"sizeLimit": _bytes(size.disk_mib)}
    # The default 64 MB kills PyTorch's loader workers. It counts towards the limit.
    in_memory = {"medium": "Memory", "sizeLimit": _bytes(size.memory_mib // 2)}
    volumes[SHARED_MEMORY_VOLUME]["emptyDir"] = in_memory
    limits = {"memory": _bytes(size.memory_mib)}
    limits |= {"nvidia.com/gpu": str(size.gpus)} if size.gpus else {}
    requests = {**limits, "cpu": _cores(size.millicores)}
    spec["containers"][0]["resources"] = {"requests": requests, "limits": limits}
    variables = {
        pod_environment.DISK_MIB: str(size.disk_mib),
        pod_environment.MEMORY_MIB: str(size.memory_mib),
        # The cores are divided among the GPUs, since there is usually a rank for each. Left unset,
        # the count would depend on the node, and CPU results differ between thread counts.
        "OMP_NUM_THREADS": str(max(1, size.millicores // 1000 // max(1, size.gpus))),
    }
    set_variables(spec, variables | ({} if size.gpus else {pod_environment.ALLOW_CPU: "true"}))


def set_variables(spec: Json, variables: Mapping[str, object]) -> None:
    """Set a pod's environment. `valueFrom` variables stay first, so others can refer to them."""
    container = spec["containers"][0]
    values = {each["name"]: each["value"] for each in container["env"] if "value" in each}
    values |= variables
    container["env"] = [each for each in container["env"] if "valueFrom" in each]
    container["env"] += [{"name": name, "value": values[name]} for name in sorted(values)]


def _bytes(mib: int) -> str:
    units = (("Ti", 1024**2), ("Gi", 1024), ("Mi", 1))
    return next(f"{mib // size}{unit}" for unit, size in units if mib % size == 0)


def _cores(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)
