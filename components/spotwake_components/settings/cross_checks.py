"""This module finds the mistakes that show only when several settings are taken together."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError

from spotwake.azure.vm_sizes import CPU_SIZES, VM_SIZES
from spotwake.model.connection import lane_name
from spotwake.model.lanes.binding import SPARE_PREFIX
from spotwake.validation import mistake, suggestion
from spotwake_components.pools.placement import overall_order
from spotwake_components.pools.sizing import disk_mib, job_size, usable, usable_disk_mib
from spotwake_components.settings.field_types import A_SIZE_FOR_EACH_GPU
from spotwake_components.settings.models import PoolSettings, QueueSettings

_RETIRED = r"(?i)Standard_(NC\d+r?(_Promo|s_v[23])?|ND\d+r?s|NV\d+(_Promo)?)"
_AMD = r"(?i)Standard_(NV\d+ah?s_v4|NG.*|.*_(V710|V620|MI\d+X)_.*)"
_ARM = r"(?i)Standard_[BDE]\d+p.*"
_CUDA_13 = r"(?i)cuda[:_-]?1[3-9]\b|cu1[3-9]\d\b"
# An ephemeral OS disk must fit the VM's local disk. Azure is left to judge the other sizes.
_LOCAL_DISK_GB = {
    "Standard_NC4as_T4_v3": 176,
    "Standard_NC8as_T4_v3": 352,
    "Standard_NC16as_T4_v3": 352,
    "Standard_NV6ads_A10_v5": 180,
    "Standard_NV12ads_A10_v5": 360,
    "Standard_NV18ads_A10_v5": 720,
    "Standard_NV36ads_A10_v5": 1440,
    "Standard_NC24ads_A100_v4": 960,
    "Standard_NC48ads_A100_v4": 1920,
}
_WRONG_KIND = {
    "pools": "a Regular pool here would serve every run; move it to onDemandPools",
    "onDemandPools": "this is a Spot pool; give it `priority: Regular`, or move it to pools",
}


def pool_mistakes(name: str, pool: PoolSettings) -> Iterator[str]:
    key = f"pools.{name}"
    if remedy := _size_remedy(pool):
        yield mistake(f"{key}.vmSize", pool.vm_size, remedy)
    if pool.os_disk_type == "Ephemeral" and pool.parks_nodes:
        yield mistake(
            f"{key}.osDiskType",
            pool.os_disk_type,
            "a deallocated node needs a persistent disk; use Managed, or Delete for both "
            "scaleDownMode and evictionPolicy",
        )
    room = _LOCAL_DISK_GB.get(pool.vm_size, pool.os_disk_size_gb)
    if pool.os_disk_type == "Ephemeral" and pool.os_disk_size_gb > room:
        remedy = (
            f"an ephemeral disk of {pool.vm_size} holds {room} GB; ask for less, or use Managed"
        )
        yield mistake(f"{key}.osDiskSizeGb", pool.os_disk_size_gb, remedy)
    if pool.spare_nodes and pool.scale_down_mode != "Deallocate":
        remedy = "a spare node is a parked one; set scaleDownMode to Deallocate, or remove this"
        yield mistake(f"{key}.spareNodes", pool.spare_nodes, remedy)
    if pool.zones and pool.spread_zones:
        yield mistake(f"{key}.zones", pool.zones, "spreadZones names the zones; remove this")
    if not pool.is_spot and pool.max_price != -1:
        yield mistake(f"{key}.maxPrice", pool.max_price, "only a Spot pool has one; remove it")
    if not pool.is_spot and pool.eviction_policy != "Delete":
        yield mistake(
            f"{key}.evictionPolicy", pool.eviction_policy, "only a Spot pool has one; remove it"
        )


def name_mistakes(
    pools: Mapping[str, PoolSettings], queues: Mapping[str, QueueSettings]
) -> Iterator[str]:
    """Find names that clash with those which spotwake derives."""
    made = Counter(part for name, pool in pools.items() for part in pool.in_aks(name))
    for name, pool in pools.items():
        derived = [
            ("spreadZones", pool.spread_zones, pool.by_zone(name)),
            ("spareNodes", pool.spare_nodes, pool.standby(name)),
        ]
        for key, value, parts in derived:
            for part in (part for part in parts if value and made[part] > 1):
                remedy = f"this makes a pool {part}, and there is another of that name; rename one"
                yield mistake(f"pools.{name}.{key}", value, remedy)
    for name, queue in queues.items():
        if name.startswith(SPARE_PREFIX):
            yield f"queues.{name}: names that begin with {SPARE_PREFIX} are taken; rename it"
        if queue.on_demand_pools and (second := lane_name(name, "on-demand")) in queues:
            remedy = f"this makes a queue {second}, and there is another of that name; rename one"
            yield mistake(f"queues.{name}.onDemandPools", queue.on_demand_pools, remedy)


def default_mistakes(queues: Mapping[str, QueueSettings]) -> Iterator[str]:
    marked = [name for name, queue in queues.items() if queue.default]
    for name in marked[1:]:
        yield f"queues.{name}.default: {marked[0]} is the default too; keep one"


def _size_remedy(pool: PoolSettings) -> str | None:
    if re.fullmatch(_RETIRED, pool.vm_size):
        return "Azure has retired this size; Standard_NC4as_T4_v3 is the smallest current one"
    if re.fullmatch(_AMD, pool.vm_size):
        return "this size has an AMD GPU; choose an NVIDIA one, such as Standard_NC8as_T4_v3"
    words = re.split(r"[_-]", pool.vm_size.upper())
    with_that_gpu = [size.name for size in VM_SIZES.values() if size.gpu in words]
    if with_that_gpu and not re.match(r"(?i)Standard_N[A-Z]\d", pool.vm_size):
        return f"this names a GPU; write a VM size that has it: {', '.join(with_that_gpu)}"
    has_gpus = pool.vm_size.lower().startswith("standard_n")
    if pool.hardware and has_gpus != bool(pool.hardware.gpus):
        return (
            "only Azure's N sizes have GPUs, and all of them do; correct this, or `hardware.gpus`"
        )
    if pool.hardware and has_gpus and not re.fullmatch(r"(?i)[a-z][\w -]{0,30}", pool.hardware.gpu):
        return "name its card's model in `hardware.gpu`, such as L40S"
    if re.fullmatch(_ARM, pool.vm_size):
        return "this size has Arm processors, which few images run on; choose Standard_D8s_v5, say"
    if not has_gpus:
        if pool.vm_size in CPU_SIZES or pool.hardware:
            return None
        return (
            f"not a listed size; {A_SIZE_FOR_EACH_GPU}, and a pool without GPUs takes one such as "
            "Standard_D8s_v5 (or describe it under `hardware`)"
        )
    if pool.vm_size not in VM_SIZES and not pool.hardware:
        return (
            f"not a listed size; {suggestion(pool.vm_size, VM_SIZES)} "
            "(or describe it under `hardware`)"
        )
    return None


def queue_mistakes(
    name: str,
    queue: QueueSettings,
    pools: Mapping[str, PoolSettings],
    unreadable: Iterable[str] = (),
) -> Iterator[str]:
    """Check a queue against its pools.

    `unreadable` names pools that exist, but whose settings have mistakes of their own.
    """
    key = f"queues.{name}"
    known = [*pools, *unreadable]
    for setting, names in (("pools", queue.pools), ("onDemandPools", queue.on_demand_pools)):
        if len(set(names)) < len(names):
            yield mistake(f"{key}.{setting}", names, "list each pool once")
        for pool_name in dict.fromkeys(names):
            if pool_name not in known:
                hint = suggestion(pool_name, known)
                yield mistake(f"{key}.{setting}", pool_name, f"no such pool; {hint}")
            elif (pool := pools.get(pool_name)) and not _size_remedy(pool):
                if pool.size.gpus:
                    yield from _fit_mistakes(key, queue, pool_name, pool)
                if queue.on_demand_pools and pool.is_spot != (setting == "pools"):
                    yield mistake(f"{key}.{setting}", pool_name, _WRONG_KIND[setting])
    own = [pools.get(pool_name) for pool_name in queue.pools]
    if all(pool and not _size_remedy(pool) and not pool.size.gpus for pool in own):
        remedy = f"none has a GPU, which a run gets by default; add one. {A_SIZE_FOR_EACH_GPU}"
        yield mistake(f"{key}.pools", queue.pools, remedy)


def _fit_mistakes(key: str, queue: QueueSettings, name: str, pool: PoolSettings) -> Iterator[str]:
    node, job = usable(pool.size), job_size(queue, [pool])
    where = f"a node of {name} ({pool.vm_size})"
    remedy = "ask for less, or use a larger size"
    if job.gpus > node.gpus:
        yield mistake(f"{key}.gpus", queue.gpus, f"{where} has {node.gpus}; {remedy}")
    if queue.cpu and job.millicores > node.millicores:
        cores = node.millicores // 1000
        yield mistake(f"{key}.cpu", queue.cpu, f"{where} can give {cores}; {remedy}")
    if queue.memory and job.memory_mib > node.memory_mib:
        asked, most = f"{job.memory_mib / 1024:g}Gi", node.memory_mib // 1024
        yield mistake(f"{key}.memory", asked, f"{where} can give {most}Gi; {remedy}")
    if queue.disk and (disk := disk_mib(queue, [pool])) > usable_disk_mib(pool):
        most = usable_disk_mib(pool) // 1024
        remedy = f"{where} can give {most}Gi; ask for less, or raise the pool's osDiskSizeGb"
        yield mistake(f"{key}.disk", f"{disk / 1024:g}Gi", remedy)
    if pool.size.gpu.upper() == "A10" and re.search(_CUDA_13, queue.image):
        yield mistake(
            f"{key}.image",
            queue.image,
            f"the driver on {where} runs CUDA up to 12.8; use a CUDA 12 image",
        )


def order_mistakes(queues: Mapping[str, QueueSettings]) -> Iterator[str]:
    orders = {
        f"queues.{name}.{setting}": list(dict.fromkeys(pools))
        for name, queue in queues.items()
        for setting, pools in zip(("pools", "onDemandPools"), queue.orders, strict=False)
    }
    try:
        overall_order(orders.values())
    except CycleError as error:
        cycle = set(error.args[1])
        involved = [
            f"{key} = [{', '.join(pools)}]"
            for key, pools in orders.items()
            if len(cycle.intersection(pools)) > 1
        ]
        yield (
            f"{' and '.join(involved)}: these orders conflict, and the autoscaler has one order "
            "for the whole cluster; list the pools in the same order, or give a queue its own"
        )
