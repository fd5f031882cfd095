"""This module builds the pools' and queues' descriptions in the connection."""

from collections.abc import Collection

from spotwake.model.connection import Offer, PoolOffer, QueueOffer, SizeOffer
from spotwake.model.lanes.binding import OWN_SIZE, Lane
from spotwake_components.pools import placement, sizing
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.settings import QueueSettings


def pool_offers(pools: GpuPools, queues: Collection[QueueSettings]) -> dict[str, PoolOffer]:
    # Only `maxParallel` lets a queue use more of a spread pool than one zone holds.
    in_every_zone = {name for queue in queues if queue.max_parallel for name in queue.pools}
    nodes = {name: pool.max_nodes for name, pool in pools.settings.items()}
    for name in in_every_zone:
        nodes[name] = sizing.most_nodes(pools.settings[name])
    return {
        name: PoolOffer(
            vm_size=zone.vm_size,
            spot=zone.is_spot,
            gpus=zone.size.gpus,
            price_per_hour=zone.price_per_hour,
            on_demand_per_hour=zone.on_demand_per_hour,
            taints=placement.node_taints(zone),
            group=group,
            max_nodes=nodes[group],
            max_count=sizing.max_count(pools.settings[group]),
            node_limit=sizing.node_limit(group, pools.settings, queues),
            is_rationed=sizing.is_rationed(group, pools.settings, queues),
            spare_nodes=zone.spare_nodes,
        )
        for group in pools.settings
        for name, zone in pools.in_aks([group]).items()
    }


def queue_offer(queue: QueueSettings, pools: GpuPools, is_restricted: bool = False) -> QueueOffer:
    found = sizing.sizes(queue, pools.settings)
    sizes = {name: _size_offer(each, pools) for name, each in found.items()}
    own = sizes[OWN_SIZE].model_dump(include=set(Offer.model_fields))
    return QueueOffer(
        **own, sizes=sizes, max_parallel=queue.max_parallel, is_restricted=is_restricted
    )


def _size_offer(queue: QueueSettings, pools: GpuPools) -> SizeOffer:
    of_both = sizing.pools_of(queue, pools.settings)
    job = sizing.job_size(queue, of_both)
    lanes: list[Lane] = ["main", "on-demand"] if queue.on_demand_pools else ["main"]
    return SizeOffer(
        pools=list(pools.in_aks(queue.pools)),
        gpus=queue.gpus,
        on_demand_pools=list(pools.in_aks(queue.on_demand_pools)) or None,
        workers=sizing.most_workers(queue, pools.settings, "main"),
        on_demand_workers=sizing.most_workers(queue, pools.settings, "on-demand") or None,
        millicores=job.millicores,
        memory_mib=job.memory_mib,
        disk_mib=sizing.disk_mib(queue, of_both),
        slots={lane: sizing.jobs_at_once(queue, pools.settings, lane) for lane in lanes},
        gpus_taken={
            name: taken
            for name, pool in pools.in_aks(queue.pools + queue.on_demand_pools).items()
            if (taken := sizing.gpus_taken(job, pool)) > job.gpus
        },
    )
