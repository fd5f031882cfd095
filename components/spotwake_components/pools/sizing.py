"""This module works out how much of a node a run gets, and how many runs fit in a pool."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import get_args

from spotwake.azure.vm_sizes import VmSize
from spotwake.model.lanes.binding import OWN_SIZE, Lane
from spotwake_components.settings import PoolSettings, QueueSettings
from spotwake_components.settings.models import MOST_NODES, each_zone


@dataclass(frozen=True)
class JobSize:
    """A `JobSize` holds the GPUs, CPU and memory that one run gets on a node."""

    gpus: int
    millicores: int
    memory_mib: int


def usable(size: VmSize) -> JobSize:
    """Return what a node has left for runs after the kernel, AKS's reservations and DaemonSets."""
    cores = size.vcpus - (1 if size.vcpus <= 16 else 2)
    return JobSize(size.gpus, cores * 1000, (size.memory_gib * 9 // 10 - 2) * 1024)


def own_lanes(queue: QueueSettings, pools: Mapping[str, PoolSettings]) -> QueueSettings:
    """Return the queue's settings without the pools that have no GPU, which its lanes never use."""
    return _only(queue, {name for name, pool in pools.items() if pool.size.gpus})


def sizes(queue: QueueSettings, pools: Mapping[str, PoolSettings]) -> dict[str, QueueSettings]:
    """Return, for each size that a request can name, a queue that would give its runs that size."""
    hardware = {name: pools[name].size for name in queue.pools + queue.on_demand_pools}
    shared = queue.model_copy(update={"cpu": None, "memory": None, "disk": None})

    def giving(count: int, models: Collection[str]) -> QueueSettings:
        names = {
            n for n, each in hardware.items() if each.gpu.upper() in models and each.gpus >= count
        }
        return _only(shared.model_copy(update={"gpus": count}), names)

    found = {OWN_SIZE: own_lanes(queue, pools)}
    listed = [hardware[name] for name in queue.pools]
    if any(not each.gpus for each in listed):
        without = {name for name, each in hardware.items() if not each.gpus}
        found["0"] = _only(shared.model_copy(update={"gpus": 0}), without)
    for count in range(1, max(each.gpus for each in listed) + 1):
        models = list(dict.fromkeys(each.gpu.upper() for each in listed if each.gpus >= count))
        found |= {f"{model}:{count}": giving(count, [model]) for model in models}
        if models[1:]:
            found[str(count)] = giving(count, models)
    return found


def _only(queue: QueueSettings, names: Collection[str]) -> QueueSettings:
    kept = {
        "pools": [name for name in queue.pools if name in names],
        "on_demand_pools": [name for name in queue.on_demand_pools if name in names],
    }
    return queue.model_copy(update=kept)


def _share(amount: int, gpus: int, of_the_node: int) -> int:
    """Return a run's share of a node's `amount`: `gpus / of_the_node`, or all on a CPU node."""
    return amount * gpus // of_the_node if of_the_node else amount


def job_size(queue: QueueSettings, pools: Sequence[PoolSettings]) -> JobSize:
    nodes = [usable(pool.size) for pool in pools]
    return JobSize(
        gpus=queue.gpus,
        millicores=(
            round(queue.cpu * 1000)
            if queue.cpu
            else min(_share(node.millicores, queue.gpus, node.gpus) for node in nodes)
        ),
        memory_mib=(
            int(queue.memory.removesuffix("Mi"))
            if queue.memory
            else min(_share(node.memory_mib, queue.gpus, node.gpus) for node in nodes)
        ),
    )


def gpus_taken(job: JobSize, pool: PoolSettings) -> Fraction:
    """Return how many GPUs one Job occupies, counting those whose cores or memory it takes."""
    node = usable(pool.size)
    share = max(
        Fraction(job.millicores, node.millicores), Fraction(job.memory_mib, node.memory_mib)
    )
    return max(Fraction(job.gpus), share * node.gpus)


def usable_disk_mib(pool: PoolSettings) -> int:
    """Return the disk that is left for runs.

    The kubelet evicts pods when 15% is free, and the system and the images take about 40 GB.
    """
    return max(pool.os_disk_size_gb * 85 // 100 - 40, 2) * 1024


def disk_mib(queue: QueueSettings, pools: Sequence[PoolSettings]) -> int:
    if queue.disk:
        return int(queue.disk.removesuffix("Mi"))
    return min(_share(usable_disk_mib(pool), queue.gpus, pool.size.gpus) for pool in pools)


def pools_of(queue: QueueSettings, pools: Mapping[str, PoolSettings]) -> list[PoolSettings]:
    """Return the pools of both of a queue's lanes.

    Jobs get the same size in both lanes, since results on the CPU depend on the number of threads.
    """
    return [pools[key] for order in queue.orders for key in order]


def jobs_at_once(queue: QueueSettings, pools: Mapping[str, PoolSettings], lane: Lane) -> int:
    """Return how many Jobs KEDA may run at once in a lane.

    A pool that is spread over zones counts once, so that all of its runs fit into any one zone.
    """
    own = list(_of_lane(queue, pools, lane).values())
    # Regular pools count only in a lane without Spot pools. Otherwise they would take overflow,
    # when they are meant as a fallback for a shortage of Spot VMs.
    counted = [pool for pool in own if pool.is_spot] or own
    capacity = _capacity(job_size(queue, pools_of(queue, pools)), counted)
    at_once = queue.max_parallel or capacity
    # Deadlines are planned with the on-demand figure, so it must not exceed what fits.
    return at_once if lane == "main" else min(at_once, capacity)


def most_workers(queue: QueueSettings, pools: Mapping[str, PoolSettings], lane: Lane) -> int:
    """Return how many of the lane's Jobs can ever have a node at the same time."""
    everywhere = each_zone(_of_lane(queue, pools, lane)).values()
    capacity = _capacity(job_size(queue, pools_of(queue, pools)), everywhere)
    return min(jobs_at_once(queue, pools, lane), capacity)


def max_count(pool: PoolSettings) -> int:
    """Return the autoscaler's limit for a pool, or for each of its zones.

    An evicted node counts against that limit for minutes, and so does a spare node while it pulls
    its image. The limit has room for them, so KEDA or `node_limit` must keep runs from taking it.
    """
    usual = max(zone.max_nodes for zone in pool.by_zone("").values())
    return min(max(usual, pool.max_nodes + pool.extra_nodes), MOST_NODES)


def most_nodes(pool: PoolSettings) -> int:
    """Return on how many of a pool's nodes runs may train at once, in all of its zones."""
    return sum(zone.max_nodes for zone in pool.by_zone("").values())


def extra_nodes(pool: PoolSettings) -> int:
    """Return how many nodes beyond `most_nodes` can run while they are spare or being replaced."""
    in_the_zones = max_count(pool) * len(pool.by_zone("")) - most_nodes(pool)
    # A standby pool takes those replacements that the pool's own limit has no room for.
    return max(in_the_zones, pool.kept_nodes if pool.standby("") else 0)


def node_limit(
    name: str, pools: Mapping[str, PoolSettings], queues: Collection[QueueSettings]
) -> int | None:
    """Return `most_nodes` if neither KEDA nor the autoscaler would keep the runs within that."""
    pool = pools[name]
    asked_for = sum(_nodes_needed(name, pools, queue) for queue in queues)
    return most_nodes(pool) if extra_nodes(pool) and asked_for > most_nodes(pool) else None


def is_rationed(
    name: str, pools: Mapping[str, PoolSettings], queues: Collection[QueueSettings]
) -> bool:
    """Return whether a pool's queues take turns, so that an evicted run keeps its place there.

    A run that waits for its turn has no pod. It could therefore not fall back to a Regular pool,
    nor to another zone. Turns reach all queues that are linked through their pools, so no pool is
    rationed that is linked to such a one.
    """
    needs = [_nodes_needed(name, pools, queue) for queue in queues]
    choices = [size.pools for queue in queues for size in sizes(queue, pools).values()]
    linked = {name}
    for _ in pools:  # each round reaches the pools that are listed beside one that was found
        linked |= {key for each in choices if linked.intersection(each) for key in each}
    is_plain = all(pools[key].is_spot and not pools[key].spread_zones for key in linked)
    return is_plain and max(needs) < sum(needs) and bool(node_limit(name, pools, queues))


def _nodes_needed(name: str, pools: Mapping[str, PoolSettings], queue: QueueSettings) -> int:
    """Return how many of a pool's nodes a queue needs if all of its Jobs go to that pool."""
    needed = [0]
    for size, lane in product(sizes(queue, pools).values(), get_args(Lane)):
        if name in _of_lane(size, pools, lane):
            job = job_size(size, pools_of(size, pools))
            per_node = _jobs_per_node(job, usable(pools[name].size))
            needed.append(math.ceil(jobs_at_once(size, pools, lane) / per_node))
    return max(needed)


def _of_lane(
    queue: QueueSettings, pools: Mapping[str, PoolSettings], lane: Lane
) -> dict[str, PoolSettings]:
    return {key: pools[key] for key in (queue.pools if lane == "main" else queue.on_demand_pools)}


def _capacity(job: JobSize, pools: Iterable[PoolSettings]) -> int:
    return sum(pool.max_nodes * _jobs_per_node(job, usable(pool.size)) for pool in pools)


def _jobs_per_node(job: JobSize, node: JobSize) -> int:
    by_gpus = node.gpus // job.gpus if job.gpus else 1
    return min(by_gpus, node.millicores // job.millicores, node.memory_mib // job.memory_mib)
